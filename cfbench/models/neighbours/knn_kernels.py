"""Kernels for similarities and nearest neighbours.

x is the entity that is compared (users or items), z is another of the same type, and y is the other
entity. Similarities are float64, and their sums are never reordered: ties decide the top k often
enough to change the fourth digit of RMSE.
"""

import math

import numpy as np
from numba.cpython.unsafe.numbers import leading_zeros, trailing_zeros

from cfbench._arrays import Array, CsrArrays, FloatArray, IndexArray, IntArray
from cfbench._compute.cooccurrence import (
    Accumulator,
    accumulate_row_product,
    accumulate_scaled_row,
    count_product_terms,
)
from cfbench._compute.jit import jit_inline, jit_kernel
from cfbench._compute.selection import find_kth_largest
from cfbench.models.neighbours.row_batching import CsrTransposePair, GroupedQueries

MSD, COSINE, PEARSON, PEARSON_BASELINE = range(4)
# The columns of `sums`, over the ys that x and z share. a is x's rating and b is z's.
COUNT, SUM_AB, SUM_AA, SUM_BB, SUM_A, SUM_B = range(6)
SUM_SQUARED_DIFFERENCES = SUM_AB
ACCUMULATOR_COUNTS = {MSD: 2, COSINE: 4, PEARSON: 6, PEARSON_BASELINE: 4}
# The last axis of `totals`, which has an entry for each user and item.
NEIGHBOUR_COUNT, WEIGHT_SUM, WEIGHTED_RESIDUAL_SUM = range(3)

_MASK_BITS = 62  # The number of candidates in one int64 bit mask.
TILE_SIZE = 4096  # The number of xs whose sums fit in the L1 cache.
N_SIZE_BUCKETS = 64  # The ys are bucketed by rating count, with a factor of √2 between buckets.
_ONE_MINUS_EPSILON = 1 - 2.0**-52

# The type and the shrinkage of any similarity except MSD. With None, only MSD is compiled.
type CorrelationSpec = tuple[int, float] | None
type SimilaritySpec = tuple[int, CorrelationSpec]  # min_support, then the correlation.
# The ratings of the most-rated ys, as a dense matrix, in three parts:
# - for each y, its row in that matrix, or -1 if it has none;
# - the matrix: each x's rating as a level from 1, or 0 if there is none. Its last row is all zeros;
# - the rating difference between two consecutive levels.
type DenseRows = tuple[IndexArray, Array, float]
# For comparing one x: the sums and the similarity for every z, and the list of the zs touched.
type SimilarityBuffers = tuple[FloatArray, FloatArray, IndexArray]


@jit_inline
def _compute_msd_similarity(sum_squared_differences: float, count: float) -> float:
    """Return 1 / (mean squared difference + 1)."""
    return 1 / (sum_squared_differences / count + 1)


@jit_inline
def _compute_correlation(
    sums: FloatArray, z: np.uintp, similarity_type: int, shrinkage: float
) -> float:
    """Return the cosine, Pearson or shrunk Pearson-baseline similarity from `sums[z]`."""
    n, ab, aa, bb = sums[z, COUNT], sums[z, SUM_AB], sums[z, SUM_AA], sums[z, SUM_BB]
    if similarity_type == PEARSON:
        a, b = sums[z, SUM_A], sums[z, SUM_B]
        ab, aa, bb = n * ab - a * b, n * aa - a * a, n * bb - b * b
    correlation = ab / math.sqrt(aa * bb) if aa * bb > 0 else 0.0
    if similarity_type == PEARSON_BASELINE:
        correlation *= (n - 1) / (n - 1 + shrinkage)
    return float(correlation)


@jit_inline
def _add_msd_terms(sums: FloatArray, z: int, a: float, b: float) -> bool:
    """Add the ratings `a` and `b` to `sums[z]`. Return whether they are the first for `z`."""
    sums[z, COUNT] += 1
    sums[z, SUM_SQUARED_DIFFERENCES] += (a - b) * (a - b)
    return bool(sums[z, COUNT] == 1)


@jit_inline
def _add_correlation_terms(sums: FloatArray, z: int, a: float, b: float) -> bool:
    """Add the ratings `a` and `b` to `sums[z]`. Return whether they are the first for `z`."""
    sums[z, COUNT] += 1
    sums[z, SUM_AB] += a * b
    sums[z, SUM_AA] += a * a
    sums[z, SUM_BB] += b * b
    if sums.shape[1] > SUM_B:  # Only Pearson has these columns.
        sums[z, SUM_A] += a
        sums[z, SUM_B] += b
    return bool(sums[z, COUNT] == 1)


@jit_inline
def _accumulate_sums(
    x: int, ratings: CsrTransposePair, add_terms: Accumulator, sums: FloatArray, touched: IndexArray
) -> int:
    """Fill `sums` for each z that shares a y with `x`. List them in `touched`; return the count."""
    by_x, by_y = ratings
    if 2 * count_product_terms(by_x, x, by_y) <= len(sums):
        return accumulate_row_product(by_x, x, by_y, add_terms, sums, touched)
    # Most zs will be touched, so it is faster to list them in a separate pass.
    n_touched = accumulate_row_product(by_x, x, by_y, add_terms, sums, None)
    for z in range(len(sums)):
        touched[np.uintp(n_touched)] = z
        n_touched += sums[np.uintp(z), COUNT] > 0
    return n_touched


@jit_inline
def _compute_similarities(
    x: int,
    ratings: CsrTransposePair,
    min_support: int,
    correlation: CorrelationSpec,
    buffers: SimilarityBuffers,
) -> int:
    """Compute the similarity of `x` to each z that shares a y with it, and return their count.

    The similarities and the list of zs are written to `buffers`, whose sums are reset to zero. The
    caller must reset the similarities.
    """
    sums, similarities, touched = buffers
    if correlation is None:
        n_touched = _accumulate_sums(x, ratings, _add_msd_terms, sums, touched)
    else:
        n_touched = _accumulate_sums(x, ratings, _add_correlation_terms, sums, touched)
    for j in range(n_touched):
        z = np.uintp(touched[j])
        if correlation is None:
            similarity = _compute_msd_similarity(sums[z, SUM_SQUARED_DIFFERENCES], sums[z, COUNT])
        else:
            similarity = _compute_correlation(sums, z, *correlation)
            sums[z, SUM_AA] = sums[z, SUM_BB] = 0
            if correlation[0] == PEARSON:
                sums[z, SUM_A] = sums[z, SUM_B] = 0
        similarities[z] = similarity if sums[z, COUNT] >= min_support else 0.0
        sums[z, COUNT] = sums[z, SUM_AB] = 0
    similarities[x] = 1
    return n_touched


@jit_inline
def _square_difference(x_level: int, z_level: int) -> int:
    """Return (z_level − x_level)², or 0 if z has no rating. int8 allows 32 SIMD lanes."""
    difference = np.int8(z_level - x_level if z_level > 0 else 0)
    return int(difference * difference)


@jit_inline
def _compute_dense_similarities(
    x: int,
    ratings: CsrTransposePair,
    min_support: int,
    similarities: FloatArray,
    dense_rows: DenseRows,
    sums: FloatArray,
    flat_sums: FloatArray,
    rated_rows: IndexArray,
    tile_sums: Array,
) -> None:
    """Fill all of `similarities` with the MSD similarity to `x`, using `dense_rows` for speed.

    The ratings are on evenly spaced levels, so their sums are exact in any order. The dense rows
    that x has a rating in are listed in `rated_rows` and summed in `tile_sums`. The other ys are
    summed in `sums`, of which `flat_sums` is a one-dimensional view.
    """
    (x_indptr, y_indices, x_ratings), by_y = ratings
    row_by_y, levels, step = dense_rows
    counts, squared_differences = tile_sums[0], tile_sums[1]
    n_rows = 0
    for entry in range(x_indptr[x], x_indptr[x + 1]):
        y, a = y_indices[entry], x_ratings[entry]
        if row_by_y[y] >= 0 and n_rows < len(rated_rows):
            rated_rows[n_rows] = row_by_y[y]
            n_rows += 1
        else:
            accumulate_scaled_row(by_y, y, a, _add_msd_terms, sums, None, 0)
    while n_rows % 4:  # Pad with the row of zeros, since the loop below takes four rows at a time.
        rated_rows[n_rows] = len(levels) - 1
        n_rows += 1
    for start in range(0, len(similarities), TILE_SIZE):
        tile, sparse_sums = similarities[start : start + TILE_SIZE], flat_sums[2 * start :]
        for r in range(0, n_rows, 4):
            b0, b1 = levels[rated_rows[r]][start:], levels[rated_rows[r + 1]][start:]
            b2, b3 = levels[rated_rows[r + 2]][start:], levels[rated_rows[r + 3]][start:]
            a0, a1 = levels[rated_rows[r], x], levels[rated_rows[r + 1], x]
            a2, a3 = levels[rated_rows[r + 2], x], levels[rated_rows[r + 3], x]
            for j in range(len(tile)):
                counts[j] += np.uint8((b0[j] > 0) + (b1[j] > 0) + (b2[j] > 0) + (b3[j] > 0))
                squared_differences[j] += (
                    _square_difference(a0, b0[j])
                    + _square_difference(a1, b1[j])
                    + _square_difference(a2, b2[j])
                    + _square_difference(a3, b3[j])
                )
        # These loops are vectorised only if they are separate.
        for j in range(len(tile)):
            count = sparse_sums[2 * j] + counts[j]
            total = sparse_sums[2 * j + 1] + squared_differences[j] * (step * step)
            similarity = _compute_msd_similarity(total, count)
            tile[j] = similarity if count >= min_support else 0.0
        for j in range(len(tile)):
            counts[j] = squared_differences[j] = 0
        for j in range(2 * len(tile)):
            sparse_sums[j] = 0
    similarities[x] = 1


@jit_inline
def _select_top_k(
    weights: FloatArray, entry_indices: IntArray, n: int, k: int, buffer: FloatArray
) -> float:
    """Move the `k` largest of `weights[:n]` to the front, and return the smallest of them.

    `entry_indices` are moved with them. Their order is preserved, and ties go to the earliest.
    """
    cutoff, remaining_ties = find_kth_largest(weights, n, k, buffer)
    n_selected = 0
    for j in range(n):
        weight, is_tie = weights[j], weights[j] == cutoff
        weights[n_selected], entry_indices[n_selected] = weight, entry_indices[j]
        n_selected += (weight > cutoff) | (is_tie & (remaining_ties > 0))
        remaining_ties -= is_tie
    return float(cutoff)


@jit_inline
def _compute_weighted_mean(
    weights: FloatArray, entry_indices: IntArray, n: int, residuals: FloatArray, column: int
) -> float:
    """Return the mean of `residuals[entry_indices[:n], column]`, weighted by `weights[:n]`."""
    total = total_weight = 0.0
    for j in range(n):
        total += weights[j] * residuals[np.uintp(entry_indices[j]), column]
        total_weight += weights[j]
    return total / total_weight


@jit_inline
def _estimate_cutoff(cutoffs: FloatArray, bucket: int) -> float:
    """Return a probable lower bound on the k-th largest similarity for a y in `bucket`, or 0.

    It is just below the cutoff that was recorded for a y with about half as many ratings, or fewer.
    """
    for smaller_bucket in range(bucket - 2, -1, -1):
        if cutoffs[smaller_bucket]:
            return float(cutoffs[smaller_bucket] * _ONE_MINUS_EPSILON)
    return 0.0


@jit_kernel
def compute_query_means(
    block_start: int,
    block_stop: int,
    queries: GroupedQueries,
    out: FloatArray,
    ratings: CsrTransposePair,
    x_indices: IndexArray,
    similarity_spec: SimilaritySpec,
    residuals_by_y: FloatArray,
    k_limits: IntArray,
    similarities: FloatArray,
    sparse_buffers: tuple[FloatArray, IndexArray] | None,
    dense_buffers: tuple[DenseRows, FloatArray, FloatArray, IndexArray, Array] | None,
    cutoffs: FloatArray | None,
    entry_indices: IntArray,
    weights: FloatArray,
    selection_buffer: FloatArray,
) -> None:
    """Compute each query's weighted mean of each residual column over its k nearest neighbours.

    The branch for an argument that is None is not compiled.

    Args:
        block_start: The first x whose queries are processed.
        block_stop: One past the last such x.
        queries: The queries, grouped by x.
        out: Receives the means at [column, query]. Unchanged if there are too few neighbours.
        ratings: The values to compute similarities from. Each y's entries may be in any order.
        x_indices: Each y's xs in training order, which breaks ties.
        similarity_spec: The similarity measure.
        residuals_by_y: A row for each entry of `x_indices`, and a column per model.
        k_limits: Each column's (k, min_k), in descending order of k.
        similarities: A buffer of zeros, with an entry for every x.
        sparse_buffers: The buffers for `_compute_similarities`, if `dense_buffers` is None.
        dense_buffers: The last five arguments of `_compute_dense_similarities`, or None.
        cutoffs: A buffer for the k-th largest similarity in each size bucket, or None to search
            without estimated cutoffs.
        entry_indices: A buffer for the candidate neighbours' indices in `x_indices`.
        weights: A buffer of the same length, for their similarities.
        selection_buffer: A buffer of the same length, for `_select_top_k`.
    """
    y_indptr = ratings[1][0]
    query_indptr, query_indices, query_ys = queries
    min_support, correlation = similarity_spec
    # A correlation has no exact upper bound, because rounding can make it exceed 1.
    max_similarity = 1.0 if correlation is None else np.inf
    k = k_limits[0, 0]
    for x in range(block_start, block_stop):
        if query_indptr[x] == query_indptr[x + 1]:
            continue
        if sparse_buffers is not None:
            sums, touched = sparse_buffers
            buffers = (sums, similarities, touched)
            n_touched = _compute_similarities(x, ratings, min_support, correlation, buffers)
        if dense_buffers is not None:
            _compute_dense_similarities(x, ratings, min_support, similarities, *dense_buffers)

        for position in range(query_indptr[x], query_indptr[x + 1]):
            query, cutoff = query_indices[position], 0.0
            begin, end = y_indptr[query_ys[query]], y_indptr[query_ys[query] + 1]
            if cutoffs is not None:
                bucket = 63 - leading_zeros((end - begin) * (end - begin))
                cutoff = _estimate_cutoff(cutoffs, bucket) if end - begin > k else 0.0
            # Collect the candidates above `cutoff`. When the buffer is full, keep the top k and
            # raise `cutoff`. Stop early once k candidates have the maximum similarity.
            start, n, n_maximal = begin, 0, 0
            while start < end and n_maximal < k:
                # Building a bit mask before any store lets the loads overlap.
                mask, length = 0, min(end - start, _MASK_BITS)
                for j in range(length):
                    mask |= (similarities[np.uintp(x_indices[np.uintp(start + j)])] > cutoff) << j
                while mask and n_maximal < k:
                    entry = np.uintp(start + trailing_zeros(mask))
                    mask &= mask - 1
                    weights[n] = weight = similarities[np.uintp(x_indices[entry])]
                    entry_indices[n] = entry
                    n += 1
                    n_maximal += weight >= max_similarity
                    if n == len(weights):
                        cutoff = _select_top_k(weights, entry_indices, n, k, selection_buffer)
                        n = k
                start += length
                if start == end and n < k and cutoff > 0:  # The estimate was too high: restart.
                    start, n, n_maximal, cutoff = begin, 0, 0, 0.0
            for column in range(len(k_limits)):
                column_k = k_limits[column, 0]
                if n > column_k or (n == k and column == 0):
                    cutoff = _select_top_k(weights, entry_indices, n, column_k, selection_buffer)
                    n = column_k
                    if cutoffs is not None and column_k == k:
                        cutoffs[bucket] = cutoff
                if n > 0 and n >= k_limits[column, 1]:
                    out[column, query] = _compute_weighted_mean(
                        weights, entry_indices, n, residuals_by_y, column
                    )

        if cutoffs is not None:
            for bucket in range(len(cutoffs)):
                cutoffs[bucket] = 0
        if sparse_buffers is not None:
            for j in range(n_touched):
                similarities[touched[j]] = 0


@jit_inline
def _add_neighbour(totals: FloatArray, row: int, item: int, weight: float, residual: float) -> None:
    """Add one neighbour to `totals[row, item]` if its similarity, `weight`, is positive."""
    if weight > 0:
        totals[row, item, NEIGHBOUR_COUNT] += 1
        totals[row, item, WEIGHT_SUM] += weight
        totals[row, item, WEIGHTED_RESIDUAL_SUM] += weight * residual


@jit_kernel
def accumulate_user_based_scores(
    start: int,
    stop: int,
    user_indices: IndexArray,
    residuals_by_x: FloatArray,
    totals: FloatArray,
    ratings: CsrTransposePair,
    similarity_spec: SimilaritySpec,
    buffers: SimilarityBuffers,
) -> None:
    """Add the residuals of all similar users to `totals[start:stop]`, with no limit of k.

    Row r of `totals` is for the user `user_indices[r]`. Unknown users are skipped.
    """
    min_support, correlation = similarity_spec
    _, similarities, touched = buffers
    indptr, item_indices, _ = ratings[0]
    for row in range(start, stop):
        x = user_indices[row]
        if x < 0:
            continue
        for j in range(_compute_similarities(x, ratings, min_support, correlation, buffers)):
            z = touched[j]
            for entry in range(indptr[z], indptr[z + 1]):
                item = item_indices[entry]
                _add_neighbour(totals, row, item, similarities[z], residuals_by_x[entry])
            similarities[z] = 0


@jit_kernel
def accumulate_item_based_scores(
    start: int,
    stop: int,
    residuals_by_item: CsrArrays,
    totals: FloatArray,
    ratings: CsrTransposePair,
    similarity_spec: SimilaritySpec,
    buffers: SimilarityBuffers,
) -> None:
    """Add the residuals of each item in [start, stop) to the `totals` of all similar items.

    `residuals_by_item` has a row per item, and its column indices are rows of `totals`. There is no
    limit of k.
    """
    indptr, user_rows, residuals = residuals_by_item
    min_support, correlation = similarity_spec
    _, similarities, touched = buffers
    for x in range(start, stop):
        if indptr[x] == indptr[x + 1]:
            continue
        n_touched = _compute_similarities(x, ratings, min_support, correlation, buffers)
        for entry in range(indptr[x], indptr[x + 1]):
            row, residual = user_rows[entry], residuals[entry]
            for j in range(n_touched):
                _add_neighbour(totals, row, touched[j], similarities[touched[j]], residual)
        for j in range(n_touched):
            similarities[touched[j]] = 0


@jit_kernel
def fill_similarity_columns(
    x_indices: IndexArray,
    out: FloatArray,
    ratings: CsrTransposePair,
    similarity_spec: SimilaritySpec,
    buffers: SimilarityBuffers,
) -> None:
    """Write the similarities of each of `x_indices` to its column of `out`, which must be zeros."""
    min_support, correlation = similarity_spec
    _, similarities, touched = buffers
    for column, x in enumerate(x_indices):
        for j in range(_compute_similarities(x, ratings, min_support, correlation, buffers)):
            out[touched[j], column] = similarities[touched[j]]
            similarities[touched[j]] = 0


@jit_kernel
def compute_top_k_means(
    weights: FloatArray,
    residuals: FloatArray,
    k: int,
    min_k: int,
    out: FloatArray,
    entry_indices: IntArray,
    selection_buffer: FloatArray,
) -> None:
    """Set `out[x]` to the weighted mean of `residuals` over the top `k` positive `weights[x]`.

    `residuals` has one column, and a row per column of `weights`, which is overwritten. `out[x]` is
    unchanged if fewer than max(min_k, 1) neighbours are selected. The last two arguments are
    buffers of the same length as `residuals`.
    """
    for x in range(len(weights)):
        similarities, n = weights[x], 0
        for entry in range(len(similarities)):
            weight = similarities[entry]
            similarities[n], entry_indices[n] = weight, entry
            n += weight > 0
        if n > k:
            _select_top_k(similarities, entry_indices, n, k, selection_buffer)
            n = k
        if n >= max(min_k, 1):
            out[x] = _compute_weighted_mean(similarities, entry_indices, n, residuals, 0)
