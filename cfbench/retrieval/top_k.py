"""Top-k selection: the highest-scoring items of each row, among those that are not excluded."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from cfbench._arrays import Array, BoolArray, Float32Array, FloatArray, IndexArray, IntArray
from cfbench._compute.jit import jit_kernel
from cfbench._compute.selection import push_heap, replace_heap_root, sort_heap
from cfbench._runtime.parallel import partition_by_size, run_blocks_parallel
from cfbench.data.interactions import Ratings
from cfbench.data.sparse import CsrMatrix

type TopK = tuple[IndexArray, FloatArray]  # A row of items and a row of their scores per query.
NO_ITEM = -1
# A backfilled item scores its popularity times this, so that it follows every scored item.
BACKFILL_SCALE = np.float32(1e-20)
SCAN_SIZE = 64  # Scores per vectorised comparison with the threshold.
_EMPTY_INDICES = np.zeros(0, np.int64)


class Backfill(NamedTuple):
    """Ranks the items whose absolute score is at most `threshold` by popularity in `train`."""

    threshold: float
    train: Ratings

    def fill_scores(self, scores: Array) -> Array:
        """Return dense `scores` with each uninformative entry replaced by its backfill score."""
        is_uninformative = np.abs(scores) <= self.threshold
        return np.where(is_uninformative, BACKFILL_SCALE * self.train.popularity, scores)


def select_top_k(
    score_rows: Callable[[slice], Any],
    n_items: int,
    k: int,
    excluded_items: CsrMatrix,
    allowed_mask: BoolArray | None,
    scores_per_block: int,
    backfill: Backfill | None = None,
) -> TopK:
    """Select the `k` best items for each query, scoring the queries in parallel blocks.

    Args:
        score_rows: Returns the scores of a slice of the queries for every item: a dense array that
            may be overwritten or, with `backfill`, a scipy CSR array.
        n_items: The number of columns that `score_rows` returns.
        k: The length of each list.
        excluded_items: For each query, a row of the items that its list must omit.
        allowed_mask: The items that any list may contain, or None for all.
        scores_per_block: The approximate number of scores to compute at once.
        backfill: How to rank the items that have no informative score.

    Returns:
        The items, best first and padded with NO_ITEM, and their scores. Lower indices win ties.
    """
    top_items, top_scores = allocate_top_k(len(excluded_items), min(k, n_items))
    disallowed_items = _EMPTY_INDICES if allowed_mask is None else (~allowed_mask).nonzero()[0]

    def select_block(start: int, stop: int) -> None:
        scores = score_rows(slice(start, stop))
        out = block_items, block_scores = top_items[start:stop], top_scores[start:stop]
        excluded = (excluded_items.starts[start:], excluded_items.others)
        if backfill and not isinstance(scores, np.ndarray):
            threshold, train = backfill
            csr = CsrMatrix.from_scipy(scores).arrays
            fallback = (train.items_by_popularity, train.popularity, float(BACKFILL_SCALE))
            allowed = np.ones(n_items, bool) if allowed_mask is None else allowed_mask
            visited = np.zeros(n_items, np.int32)
            select_top_k_sparse(*csr, threshold, *fallback, *excluded, allowed, *out, visited)
            return
        select_top_k_dense(scores, *excluded, disallowed_items, *out)
        if backfill and not block_scores.min() > backfill.threshold:
            rows = np.flatnonzero((np.abs(block_scores) <= backfill.threshold).any(axis=1))
            if len(rows):
                scores[rows] = backfill.fill_scores(scores[rows])
                block_items[:], block_scores[:] = NO_ITEM, -np.inf
                select_top_k_dense(scores, *excluded, disallowed_items, *out)

    run_row_blocks(len(excluded_items), scores_per_block // n_items, select_block)
    return top_items, top_scores


def allocate_top_k(n_queries: int, k: int) -> TopK:
    """Return `n_queries` empty lists of length `k`: items of NO_ITEM, with scores of -inf."""
    top_items, top_scores = np.empty((n_queries, k), np.int32), np.empty((n_queries, k))
    top_items.fill(NO_ITEM)  # For one query, `np.full` takes over twice as long.
    top_scores.fill(-np.inf)
    return top_items, top_scores


def run_row_blocks(n_rows: int, max_block_rows: int, function: Callable[[int, int], None]) -> None:
    """Call `function(start, stop)` in parallel, on blocks of at most `max_block_rows + 1` rows."""
    if n_rows == 1:  # This is the hot path in serving, where scheduling overhead would dominate.
        function(0, 1)
    else:
        # Make at least a few blocks, so that a small job also uses several cores.
        block_size = min(max_block_rows, n_rows // 4) + 1
        run_blocks_parallel(partition_by_size(n_rows, block_size), function)


@jit_kernel
def select_top_k_dense(
    scores: Array,
    excluded_indptr: IntArray,
    excluded_items: IndexArray,
    disallowed_items: IntArray,
    top_items: IndexArray,
    top_scores: FloatArray,
) -> None:
    """Write the best items of each row of `scores` to `top_items` and `top_scores`, best first.

    It stops at the first NaN score, which it stores in `top_scores` for the caller to detect.

    Args:
        scores: A row per query. Excluded and disallowed entries are overwritten with -inf.
        excluded_indptr: The CSR row pointers of `excluded_items`.
        excluded_items: The items to omit from each row.
        disallowed_items: The items to omit from every row.
        top_items: The output items, initialised by `allocate_top_k`.
        top_scores: The output scores, likewise.
    """
    for row in range(len(scores)):
        row_scores, heap_scores, heap_items = scores[row], top_scores[row], top_items[row]
        for entry in range(excluded_indptr[row], excluded_indptr[row + 1]):
            row_scores[excluded_items[entry]] = -np.inf
        for item in disallowed_items:
            row_scores[item] = -np.inf
        for start in range(0, len(row_scores), SCAN_SIZE):
            # Most chunks have no score above the threshold, and this test is vectorised.
            chunk = row_scores[start : start + SCAN_SIZE]
            threshold = scores.dtype.type(heap_scores[0])
            has_candidate = False
            for j in range(len(chunk)):
                has_candidate |= not chunk[j] <= threshold
            for j in range(len(chunk) if has_candidate else 0):
                score = chunk[j]
                if not score <= heap_scores[0]:
                    if math.isnan(score):
                        heap_scores[0], heap_items[0] = score, start + j
                        return
                    replace_heap_root(heap_scores, heap_items, len(heap_scores), score, start + j)
        sort_heap(heap_scores, heap_items)


@jit_kernel
def select_top_k_sparse(
    indptr: IntArray,
    item_indices: IndexArray,
    scores: FloatArray,
    score_threshold: float,
    fallback_items: IndexArray,
    fallback_scores: Float32Array,
    fallback_scale: float,
    excluded_indptr: IntArray,
    excluded_items: IndexArray,
    allowed_mask: BoolArray,
    top_items: IndexArray,
    top_scores: FloatArray,
    last_visited_row: IndexArray,
) -> None:
    """Write the best items of each row of a CSR score matrix to `top_items` and `top_scores`.

    Args:
        indptr: The row pointers of the score matrix.
        item_indices: Its column indices.
        scores: Its values.
        score_threshold: Scores at or below this are ignored.
        fallback_items: The items that fill a short list, in order of preference.
        fallback_scores: The score of each item as a fallback, by item index.
        fallback_scale: The multiplier of `fallback_scores`.
        excluded_indptr: The CSR row pointers of `excluded_items`.
        excluded_items: The items to omit from each row.
        allowed_mask: The items that any list may contain.
        top_items: The output items, initialised by `allocate_top_k`.
        top_scores: The output scores, likewise.
        last_visited_row: A zeroed buffer. For each item, it records the last row, counted from 1,
            that excluded the item or had it as a candidate.
    """
    for row in range(len(top_items)):
        heap_scores, heap_items = top_scores[row], top_items[row]
        for entry in range(excluded_indptr[row], excluded_indptr[row + 1]):
            last_visited_row[excluded_items[entry]] = row + 1
        for entry in range(indptr[row], indptr[row + 1]):
            item, score = item_indices[entry], scores[entry]
            if score > score_threshold and allowed_mask[item] and last_visited_row[item] <= row:
                last_visited_row[item] = row + 1
                push_heap(heap_scores, heap_items, score, item)
        for item in fallback_items:
            if heap_items[0] != NO_ITEM:
                break
            if allowed_mask[item] and last_visited_row[item] <= row:
                fallback_score = np.float32(fallback_scale) * fallback_scores[item]
                push_heap(heap_scores, heap_items, fallback_score, item)
        sort_heap(heap_scores, heap_items)
