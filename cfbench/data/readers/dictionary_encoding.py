"""Dictionary encoding whose time stays linear in a column's length, even for millions of ids."""

import numpy as np
import pyarrow as pa

from cfbench._arrays import CHUNK_SIZE, Array, IndexArray, iter_chunks
from cfbench._io.arrow import from_numpy, to_numpy
from cfbench.data.id_map import reindex_by_first_appearance

_MIN_ROWS_TO_PARTITION = 1_000_000
_PARTITION_COUNT = 128


def dictionary_encode_column(column: pa.ChunkedArray) -> tuple[pa.Array, IndexArray]:
    """Return the unique values of `column` by first appearance, and each row's index in them."""
    is_text = column.type in (pa.binary(), pa.string()) and not column.null_count
    is_long_text = is_text and len(column) >= _MIN_ROWS_TO_PARTITION
    if is_long_text and len(column.slice(0, CHUNK_SIZE).unique()) > CHUNK_SIZE / 2:
        return _encode_partitioned(column)
    return _encode_unpartitioned(column)


def _encode_unpartitioned(column: pa.ChunkedArray) -> tuple[pa.Array, IndexArray]:
    encoded = column.dictionary_encode(null_encoding="encode").combine_chunks()
    return encoded.dictionary, to_numpy(encoded.indices)


def _encode_partitioned(column: pa.ChunkedArray) -> tuple[pa.Array, IndexArray]:
    """Dictionary-encode `column` in hash partitions, so that each hash table fits in the CPU cache.

    The result equals that of `_encode_unpartitioned`.
    """
    partitions: list[list[pa.Array]] = [[] for _ in range(_PARTITION_COUNT)]
    partition_by_row = np.empty(len(column), np.uint8)
    for rows in iter_chunks(len(column), 2 * CHUNK_SIZE):
        texts = column[rows].combine_chunks()
        partition_by_row[rows] = partition_indices = _compute_partition_indices(texts)
        sorted_texts = texts.take(from_numpy(partition_indices.argsort(kind="stable")))
        sizes = np.bincount(partition_indices).tolist()
        start = 0
        for partition, size in zip(partitions, sizes, strict=False):
            partition.append(sorted_texts.slice(start, size))
            start += size

    dictionaries, indices_by_partition, value_count = [], [], 0
    while partitions:
        # Popping releases each partition once it is encoded.
        values, indices = _encode_unpartitioned(pa.chunked_array(partitions.pop(0), column.type))
        dictionaries.append(values)
        indices_by_partition.append(indices + np.int32(value_count))
        value_count += len(values)

    # Scatter the indices back to row order by repeating each chunk's stable sort.
    indices = np.empty(len(column), np.int32)
    for rows in iter_chunks(len(column), 2 * CHUNK_SIZE):
        partition_indices = partition_by_row[rows]
        segments = []
        for partition_index, size in enumerate(np.bincount(partition_indices).tolist()):
            remaining_indices = indices_by_partition[partition_index]
            segments.append(remaining_indices[:size])
            indices_by_partition[partition_index] = remaining_indices[size:]
        indices[rows][partition_indices.argsort(kind="stable")] = np.concatenate(segments)
    new_indices, order = reindex_by_first_appearance(indices, value_count)
    return pa.concat_arrays(dictionaries).take(from_numpy(order)), new_indices[indices]


def _compute_partition_indices(texts: pa.Array) -> Array:
    """Hash the middle byte and the last two bytes of each of `texts` to a partition index."""
    _, offset_buffer, data_buffer = texts.buffers()
    offsets = np.frombuffer(offset_buffer, np.int32)[texts.offset :][: len(texts) + 1]
    offsets = offsets.astype(np.intp)
    first, last = offsets[:-1], offsets[1:] - 1
    content = np.frombuffer(data_buffer or b" ", np.uint8)
    hashes = np.zeros(len(texts), np.uint8)
    for byte_indices in ((first + last) // 2, np.maximum(last - 1, first), last):
        hashes = hashes * np.uint8(11) + content.take(byte_indices, mode="clip")
    hashes[last < first] = 0  # An empty string would otherwise hash its neighbours' bytes.
    return hashes % _PARTITION_COUNT
