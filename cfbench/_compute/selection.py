"""Selection kernels: the k largest values, and the latest event of each item in a history.

A bounded min-heap selects from a stream of scores, and builds every recommendation list. Neighbours
are selected from a buffer, by quickselect for float64 or by bisection for 32-bit keys. Bisection is
vectorised: with quickselect instead, item-knn and rp3beta take about 1.5 times as long to fit.
"""

from typing import Any

import numpy as np

from cfbench._arrays import Array, BoolArray, FloatArray, IndexArray, IntArray
from cfbench._compute.jit import jit_inline, jit_kernel


@jit_inline
def _ranks_below(score: float, item: int, other_score: float, other_item: int) -> bool:
    """Return whether `item` ranks below `other_item`. The lower index wins a tie."""
    return (score < other_score) | ((score == other_score) & (item > other_item))


@jit_inline
def replace_heap_root(
    scores: FloatArray, items: IndexArray, size: int, score: float, item: int
) -> None:
    """Replace the root of the min-heap in the first `size` entries, and sift the new entry down."""
    index = 0
    while 2 * index + 1 < size:
        child = 2 * index + 1
        if child + 1 < size:
            child += _ranks_below(scores[child + 1], items[child + 1], scores[child], items[child])
        if not _ranks_below(scores[child], items[child], score, item):
            break
        scores[index], items[index], index = scores[child], items[child], child
    scores[index], items[index] = score, item


@jit_inline
def push_heap(scores: FloatArray, items: IndexArray, score: float, item: int) -> None:
    """Insert `item` into the full min-heap, evicting the root, if `item` ranks above the root."""
    if _ranks_below(scores[0], items[0], score, item):
        replace_heap_root(scores, items, len(scores), score, item)


@jit_inline
def sort_heap(scores: FloatArray, items: IndexArray) -> None:
    """Sort the min-heap in place, by descending score."""
    for last in range(len(scores) - 1, 0, -1):
        root_score, root_item = scores[0], items[0]
        replace_heap_root(scores, items, last, scores[last], items[last])
        scores[last], items[last] = root_score, root_item


@jit_inline
def find_kth_largest(values: Array, n: int, k: int, buffer: Array) -> tuple[Any, int]:
    """Return the `k`-th largest of `values[:n]`, and how many of the top `k` are equal to it.

    This is quickselect with branchless inner loops. It overwrites up to `n` entries of `buffer`.
    """
    while True:
        pivot = values[n // 2]
        greater_count = equal_count = 0
        for j in range(n):
            greater_count += values[j] > pivot
            equal_count += values[j] == pivot
        if greater_count < k <= greater_count + equal_count:
            return pivot, k - greater_count
        sign = 1.0 if k <= greater_count else -1.0
        if k > greater_count:
            k -= greater_count + equal_count
        retained_count = 0
        for j in range(n):
            value = values[j]
            buffer[retained_count] = value
            retained_count += sign * value > sign * pivot
        values, n = buffer, retained_count


@jit_inline
def bisect_top_k_threshold(keys: IndexArray, k: int) -> int:
    """Return a positive threshold such that exactly `k` of `keys` are >= it, by bisection.

    If there is none, return the largest threshold that more than `k` keys reach, or else 1.
    """
    low, high = 1, 2**31 - 1
    while low < high:
        # int32 fits twice as many SIMD lanes as int64.
        middle, count = np.int32((low + high + 1) // 2), np.int32(0)
        for index in range(len(keys)):
            count = np.int32(count + (keys[index] >= middle))
        if count == k:
            return int(middle)
        low, high = (int(middle), high) if count > k else (low, int(middle) - 1)
    return low


@jit_kernel
def select_latest_events(
    indptr: IntArray,
    items: IndexArray,
    latest_events: IntArray,
    is_latest: BoolArray,
    sums: FloatArray,
) -> None:
    """Clear `is_latest` for each event whose item recurs in its row, and accumulate its `sums`.

    `latest_events` is a buffer with an entry per item. It need not be initialised, since an entry
    is used only if it points to an earlier event of the row that has this item.
    """
    for row in range(len(indptr) - 1):
        for event in range(indptr[row], indptr[row + 1]):
            previous = latest_events[items[event]]
            if indptr[row] <= previous < event and items[previous] == items[event]:
                is_latest[previous] = False
                sums[event] += sums[previous]
            latest_events[items[event]] = event
