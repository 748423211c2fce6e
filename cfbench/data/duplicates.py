"""Detection and merging of rows that have the same (user, item) pair."""

from collections.abc import Sequence

import numpy as np

from cfbench._arrays import Array, BoolArray, FloatArray, IndexArray, IntArray, iter_chunks


def compute_pair_keys(user_indices: Array, item_indices: Array) -> IntArray:
    """Pack each pair of non-negative indices into an int64, with the user in the high 32 bits."""
    return np.asarray(user_indices.astype(np.int64) << 32 | item_indices)


def index_duplicate_pairs(user_indices: Array, item_indices: Array) -> IndexArray | None:
    """Assign consecutive indices from 0 to the pairs that have more than one row.

    Returns:
        Each row's pair index, or -1 if its pair is unique. None if all pairs are unique.
    """
    sorted_keys = compute_pair_keys(user_indices, item_indices)
    sorted_keys.sort()
    duplicate_keys = np.unique(sorted_keys[1:][sorted_keys[1:] == sorted_keys[:-1]])
    del sorted_keys
    if not len(duplicate_keys):
        return None
    pair_indices = np.empty(len(user_indices), np.int32)
    for rows in iter_chunks(len(user_indices)):
        keys = compute_pair_keys(user_indices[rows], item_indices[rows])
        order = keys.argsort()  # Binary searches in key order have fewer CPU cache misses.
        indices = np.searchsorted(duplicate_keys, keys[order])
        is_duplicate = duplicate_keys.take(indices, mode="clip") == keys[order]
        pair_indices[rows][order] = np.where(is_duplicate, indices, -1)
    return pair_indices


def find_latest_per_pair(pair_indices: Array, timestamps: FloatArray | None = None) -> IntArray:
    """Return the position in `pair_indices` of each pair's latest entry, in pair order.

    If `timestamps` is None or tied, the last entry is the latest.
    """
    count = len(pair_indices)
    order = np.arange(count) if timestamps is None else np.argsort(timestamps, stable=True)
    last_positions = np.full(pair_indices.max(initial=-1) + 1, -1)
    np.maximum.at(last_positions, pair_indices[order], np.arange(count))
    return order[last_positions[last_positions >= 0]]


def merge_duplicate_pairs(
    pair_indices: IndexArray,
    reductions: Sequence[tuple[Array, np.ufunc]],
    timestamps: FloatArray | None = None,
) -> tuple[BoolArray, list[Array]]:
    """Merge the rows of each (user, item) pair into its latest row.

    Args:
        pair_indices: For each row, what `index_duplicate_pairs` returned.
        reductions: Columns to aggregate over each pair's rows, each with its ufunc.
        timestamps: The rows' times. Without them, the last row of a pair is its latest.

    Returns:
        A mask of the retained rows, and each aggregated column at those rows.
    """
    is_retained = pair_indices < 0
    duplicate_rows = np.flatnonzero(pair_indices >= 0)
    pairs = pair_indices[duplicate_rows]
    latest = find_latest_per_pair(pairs, None if timestamps is None else timestamps[duplicate_rows])
    is_retained[duplicate_rows[latest]] = True
    retained_pairs = pair_indices[is_retained]
    is_merged = retained_pairs >= 0
    columns = []
    for column, ufunc in reductions:
        initial = -np.inf if ufunc.identity is None else ufunc.identity
        aggregates = np.full(pairs.max(initial=0) + 1, initial, column.dtype)
        ufunc.at(aggregates, pairs, column[duplicate_rows])
        columns.append(column[is_retained])
        columns[-1][is_merged] = aggregates[retained_pairs[is_merged]]
    return is_retained, columns
