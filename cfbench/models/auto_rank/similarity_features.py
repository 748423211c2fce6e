"""Reranker features that measure a candidate's similarity to the nearest items of a history.

A member's score sums over the whole history, so it cannot distinguish one similar item from many
dissimilar ones. These features raise each similarity to a power, so that the nearest items
dominate. They are computed for the candidates only.
"""

from typing import Any

import numpy as np

from cfbench._arrays import CsrArrays, Float32Array, IndexArray
from cfbench._compute.cooccurrence import accumulate_row_product
from cfbench._compute.jit import jit_inline, jit_kernel
from cfbench._compute.simd import dot
from cfbench.data.histories import Queries
from cfbench.models.rankers.item_similarity import ItemSimilarityRanker


def compute_similarity_features(
    model: Any, queries: Queries, candidate_items: IndexArray
) -> tuple[Float32Array, Float32Array]:
    """Return each candidate's sum of terms over the history, and the largest term's fraction.

    Args:
        model: An `ItemSimilarityRanker`, or a ranker whose `item_factors` have unit norms.
        queries: The queries, with one history per row of `candidate_items`.
        candidate_items: Shape (n_queries, n_candidates), which is also that of both results.
    """
    histories = model.params.compute_confidence_weights(queries.histories, queries.moments).arrays
    sums, maxima = np.zeros((2, *candidate_items.shape), np.float32)
    if isinstance(model, ItemSimilarityRanker):
        weights = model.weights.arrays
        column_by_item = np.full(len(model.weights), -1, np.int32)
        _sum_squared_weights(histories, weights, candidate_items, column_by_item, sums, maxima)
    else:
        _sum_cosine_powers(histories, model.item_factors, candidate_items, sums, maxima)
    return sums, maxima / np.where(sums > 0, sums, 1)


@jit_inline
def _accumulate_squared_weight(
    accumulator: tuple[IndexArray, Float32Array, Float32Array],
    item: int,
    confidence: float,
    weight: float,
) -> bool:
    """Include confidence·weight² in the sum and the maximum of `item`, if it is a candidate."""
    column_by_item, sums, maxima = accumulator
    column = column_by_item[item]
    term = confidence * weight * weight
    if column >= 0:
        sums[column] += term
        maxima[column] = max(maxima[column], term)
    return False


@jit_kernel
def _sum_squared_weights(
    histories: CsrArrays,
    weights: CsrArrays,
    candidate_items: IndexArray,
    column_by_item: IndexArray,
    sums: Float32Array,
    maxima: Float32Array,
) -> None:
    """Compute the sum and the maximum of x_j·W_ji² over history items j, for each candidate i.

    `column_by_item` is a buffer, which holds -1 on entry and on return.
    """
    for row, items in enumerate(candidate_items):
        for column, item in enumerate(items):
            if item >= 0:
                column_by_item[item] = column
        accumulator = (column_by_item, sums[row], maxima[row])
        accumulate_row_product(
            histories, row, weights, _accumulate_squared_weight, accumulator, None
        )
        for item in items:
            column_by_item[item] = -1


@jit_kernel
def _sum_cosine_powers(
    histories: CsrArrays,
    item_factors: Float32Array,
    candidate_items: IndexArray,
    sums: Float32Array,
    maxima: Float32Array,
) -> None:
    """Compute each candidate's sum and maximum of x_j·((1 + cosine) / 2)¹⁶ over history items j."""
    indptr, history_items, confidences = histories
    for row in range(len(candidate_items)):
        for entry in range(indptr[row], indptr[row + 1]):
            for column, candidate in enumerate(candidate_items[row]):
                cosine = dot(item_factors, history_items[entry], item_factors, max(candidate, 0))
                term = confidences[entry] * (0.5 + 0.5 * cosine) ** 16
                sums[row, column] += term
                maxima[row, column] = max(maxima[row, column], term)
