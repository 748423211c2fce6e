"""Conversions between numpy and Arrow at the buffer level.

pyarrow's own conversions import pandas, which takes a quarter of a small run's time.
"""

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa

from cfbench._arrays import Array, BoolArray


def from_numpy(array: Array) -> pa.Array:
    """Convert a one-dimensional numeric array to Arrow, without a copy if it is contiguous."""
    buffer = pa.py_buffer(np.ascontiguousarray(array))
    return pa.Array.from_buffers(pa.from_numpy_dtype(array.dtype), len(array), [None, buffer])


def to_numpy(array: pa.Array | pa.ChunkedArray) -> Array:
    """Convert a numeric Arrow array without nulls to a read-only numpy array."""
    is_chunked = isinstance(array, pa.ChunkedArray)
    return np.from_dlpack(array.combine_chunks() if is_chunked else array)


def to_mask(booleans: pa.Array) -> Array:
    """Convert a boolean Arrow array without nulls to a read-only numpy array."""
    return to_numpy(booleans.cast(pa.uint8())).view(bool)


def from_bytes(values: Sequence[bytes]) -> pa.Array:
    """Convert `values` to an Arrow binary array."""
    offsets = np.cumsum([0, *map(len, values)], dtype=np.int32)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(values))]
    return pa.Array.from_buffers(pa.binary(), len(values), buffers)


def from_strings(values: Sequence[str]) -> pa.Array:
    """Convert `values` to an Arrow string array."""
    return from_bytes([value.encode() for value in values]).cast(pa.string())


def build_list_array(values: pa.Array, valid_mask: BoolArray) -> pa.ListArray:
    """Group `values` into one list per row of `valid_mask`, with one value per true cell."""
    offsets = np.append(0, valid_mask.sum(axis=1).cumsum()).astype(np.int32)
    return pa.ListArray.from_arrays(from_numpy(offsets), values)


def build_table(columns: Mapping[str, pa.Array]) -> pa.Table:
    return pa.Table.from_arrays(list(columns.values()), list(columns))


def get_string_buffers(strings: pa.StringArray) -> tuple[Array, Array]:
    """Return views of the offsets of `strings`, and of the UTF-8 bytes up to the last offset."""
    _, offset_buffer, utf8_buffer = strings.buffers()
    offsets = np.frombuffer(offset_buffer, np.int32)[strings.offset :][: len(strings) + 1]
    return offsets, np.frombuffer(utf8_buffer, np.uint8)[: offsets[-1]]
