"""Exact maximum inner product search, for models whose scores are products of factors."""

import math
from typing import Any

import numpy as np

from cfbench._arrays import BoolArray, CsrArrays, Float32Array, FloatArray, IndexArray, IntArray
from cfbench._compute.jit import jit_inline, jit_kernel
from cfbench._compute.selection import push_heap, sort_heap
from cfbench._compute.simd import allocate_padded_matrix, dot
from cfbench.data.histories import Queries
from cfbench.retrieval.top_k import SCAN_SIZE, TopK

type UserVectors = tuple[Float32Array, Float32Array]  # Each user's factors and score offset.
# The item indices in search order, and their factor norms and biases in that order.
type _SortedItems = tuple[IndexArray, Float32Array, Float32Array]
# Each query's excluded items, the allowed mask, a buffer for one query's excluded mask (all false
# between queries), and the minimum score.
type _Filters = tuple[CsrArrays, BoolArray, BoolArray, float]
# The rows of the unfinished queries, and for each query the position in the search order from which
# no item can enter its top k.
type _Progress = tuple[IntArray, IntArray]
type _SearchState = tuple[_SortedItems, UserVectors, _Filters, _Progress, TopK]

_BOUND_MARGIN = 1.001  # With float32 rounding, a product can slightly exceed its upper bound.
_SCORES_PER_TILE = 1 << 19
_SINGLE_QUERY_TILE_SIZE = 256  # Items per tile when there is only one query.


class InnerProductIndex:
    """Finds the top k items by scores of the form p_u·q_i + b_i + offset_u.

    Items are scored in tiles, in descending order of their upper bound for a typical user. Since
    p_u·q_i <= |p_u||q_i|, most queries finish long before the last tile.

    Args:
        user_factors: The vectors p_u, from which the typical norm is estimated. The columns from
            `rank` on must be zero.
        item_factors: The vectors q_i.
        item_biases: The biases b_i.
        rank: The number of factors, without padding.
        multiply: A function that returns `a @ b.T` for the arguments `a` and `b`.
    """

    @np.errstate(all="ignore")  # A diverged fit is detected later, from its scores.
    def __init__(
        self,
        user_factors: Float32Array,
        item_factors: Float32Array,
        item_biases: FloatArray,
        rank: int,
        multiply: Any,
    ) -> None:
        item_norms = np.linalg.norm(item_factors[:, :rank], axis=1)
        user_norms = np.linalg.norm(user_factors[:: len(user_factors) // 1000 + 1], axis=1)
        upper_bounds = item_biases + item_norms * user_norms.mean()
        self.is_finite = bool(np.isfinite(upper_bounds).all())
        order = np.argsort(-upper_bounds).astype(np.int32)
        self._sorted_factors = item_factors.take(
            order, axis=0, out=allocate_padded_matrix(*item_factors.shape), mode="clip"
        )
        self._sorted_items = (order, item_norms[order], item_biases[order].astype(np.float32))
        self._multiply = multiply

    def search_top_k(
        self, user_vectors: UserVectors, queries: Queries, min_score: float, out: TopK
    ) -> None:
        """Write the top items of each query, best first, to `out`.

        Args:
            user_vectors: The factors and the offset of each query's user.
            queries: The queries, which give the excluded and the allowed items.
            min_score: Items with a lower score may be omitted.
            out: Empty lists, as `allocate_top_k` returns them.
        """
        n_items, active_count = len(self._sorted_factors), len(queries)
        allowed_mask = queries.get_allowed_item_mask(n_items)
        filters = (queries.excluded_items.arrays, allowed_mask, np.zeros(n_items, bool), min_score)
        active_rows, search_stops = np.arange(active_count), np.array([n_items] * active_count)
        state = (self._sorted_items, user_vectors, filters, (active_rows, search_stops), out)
        if active_count == 1:  # A single query is the hot path in serving.
            products = np.empty((1, _SINGLE_QUERY_TILE_SIZE), np.float32)
            _search_single_query(self._sorted_factors, products, state)
            return
        tile_start = 0
        while active_count:
            rows = active_rows[:active_count]
            remaining_factors = self._sorted_factors[tile_start : search_stops[rows].max()]
            tile = remaining_factors[: _SCORES_PER_TILE // active_count]
            active_count = _merge_tile(
                self._multiply(user_vectors[0][rows], tile), tile_start, state
            )
            tile_start += len(tile)


@jit_inline
def _any_reaches_threshold(
    threshold: Any, scale: Any, values: Float32Array, biases: Float32Array, offset: Any
) -> bool:
    """Return whether any `scale * values[j] + biases[j] + offset` is >= `threshold`."""
    is_reached = False
    for j in range(len(values)):
        is_reached |= scale * values[j] + (biases[j] + offset) >= threshold
    return is_reached


@jit_kernel
def _merge_tile(products: Float32Array, tile_start: int, state: _SearchState) -> int:
    """Merge one tile of items into the top-k heap of each active query.

    A query finishes, and its heap is sorted, once no later item's upper bound reaches the score
    needed to enter the heap.

    Args:
        products: The inner products, with a row per active query and a column per item of the tile.
        tile_start: The position of the tile's first item in the search order.
        state: The search state, which is updated in place.

    Returns:
        The number of queries that are still active. Their rows are moved to the front.
    """
    (order, norms, biases), (user_factors, offsets), filters, progress, top_k = state
    (excluded_indptr, excluded_indices, _), allowed_mask, excluded_mask, min_score = filters
    active_rows, search_stops = progress
    top_items, top_scores = top_k
    tile_stop, active_count = min(tile_start + products.shape[1], len(order)), 0
    for i in range(len(products)):
        row = active_rows[i]
        heap_items, heap_scores, offset = top_items[row], top_scores[row], offsets[row]
        excluded_items = excluded_indices[excluded_indptr[row] : excluded_indptr[row + 1]]
        for item in excluded_items:
            excluded_mask[item] = True
        for start in range(tile_start, tile_stop, SCAN_SIZE):
            stop = min(start + SCAN_SIZE, tile_stop)
            chunk = products[i][start - tile_start : stop - tile_start]
            threshold = np.float32(max(heap_scores[0], min_score))
            if _any_reaches_threshold(threshold, np.float32(1), chunk, biases[start:], offset):
                for j in range(len(chunk)):
                    item, score = order[start + j], chunk[j] + (biases[start + j] + offset)
                    if score >= threshold and allowed_mask[item] and not excluded_mask[item]:
                        push_heap(heap_scores, heap_items, score, item)
        for item in excluded_items:
            excluded_mask[item] = False
        # Prune items from the end of the search order while their bounds are below the threshold.
        threshold = np.float32(max(heap_scores[0], min_score))
        user_norm = np.float32(_BOUND_MARGIN * math.sqrt(dot(user_factors, row, user_factors, row)))
        while search_stops[row] > tile_stop:
            start = max(search_stops[row] - 4 * SCAN_SIZE, tile_stop)
            item_norms = norms[start : search_stops[row]]
            if _any_reaches_threshold(threshold, user_norm, item_norms, biases[start:], offset):
                active_rows[active_count] = row
                active_count += 1
                break
            search_stops[row] = start
        else:
            sort_heap(heap_scores, heap_items)
    return active_count


@jit_kernel
def _search_single_query(
    sorted_factors: Float32Array, products: Float32Array, state: _SearchState
) -> None:
    """Run the whole search for one query. `products` is a buffer with shape (1, tile size)."""
    user_factors = state[1][0]
    for tile_start in range(0, len(sorted_factors), products.shape[1]):
        for j in range(min(products.shape[1], len(sorted_factors) - tile_start)):
            products[0, j] = dot(user_factors, 0, sorted_factors, tile_start + j)
        if not _merge_tile(products, tile_start, state):
            return
