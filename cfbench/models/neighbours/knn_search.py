"""The nearest-neighbour search for (x, y) queries, which several k-NN models can share."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from cfbench._arrays import Array, FloatArray, IndexArray, iter_chunks
from cfbench.data.sparse import CsrMatrix
from cfbench.models.neighbours import knn_kernels
from cfbench.models.neighbours.knn_kernels import ACCUMULATOR_COUNTS, MSD, DenseRows, SimilaritySpec
from cfbench.models.neighbours.row_batching import run_grouped_queries

# A y with ratings from more than this fraction of the xs is faster to process as a dense row.
_MIN_DENSE_ROW_FRACTION = 0.05
# Dense rows allow at most this many steps between the lowest rating and the highest.
_MAX_RATING_STEPS = 30
# A search is large, and its ratings are preprocessed, if it reaches both thresholds. With fewer
# terms in all the similarity sums, compiling a second kernel would cost more than it saves.
_LARGE_SEARCH_QUERIES_PER_RATING = 0.01
_LARGE_SEARCH_TERM_COUNT = 2e8


class AggregationSpec(NamedTuple):
    """What one model averages over the nearest neighbours."""

    residuals: FloatArray  # One for each entry of `ratings_by_y`.
    k: int
    min_k: int


def compute_neighbour_means(
    x_indices: IndexArray,
    y_indices: IndexArray,
    ratings_by_x: CsrMatrix,
    ratings_by_y: CsrMatrix,
    similarity_spec: SimilaritySpec,
    aggregations: Sequence[AggregationSpec],
) -> list[FloatArray]:
    """Compute the similarity-weighted mean residual of the nearest neighbours of each query.

    A query is a pair of `x_indices` and `y_indices`. Its neighbours are the xs in row y of
    `ratings_by_y` that are most similar to its x.

    Returns:
        For each of `aggregations`, a mean per query. It is NaN if the query has an unknown index or
        too few neighbours.
    """
    order = sorted(range(len(aggregations)), key=lambda index: -aggregations[index].k)
    columns = [aggregations[index].residuals[:, None] for index in order]
    k_limits = np.array([aggregations[index][1:] for index in order], np.int64)
    n_x, y_counts = len(ratings_by_x), ratings_by_y.row_lengths
    term_count = y_counts @ y_counts
    is_large = term_count >= _LARGE_SEARCH_TERM_COUNT
    is_large &= len(x_indices) >= _LARGE_SEARCH_QUERIES_PER_RATING * y_counts.sum()
    dense_rows = None
    if is_large and similarity_spec[1] is None and term_count > n_x**2:
        dense_rows = _build_dense_rows(ratings_by_y, n_x)
    capacity = min(3 * int(k_limits[0, 0]), int(y_counts.max()) + 1)

    def allocate_buffers() -> tuple[Any, ...]:
        sums, similarities, touched = allocate_similarity_buffers(n_x, similarity_spec)
        sparse = None if dense_rows else (sums, touched)
        dense = dense_rows and (dense_rows, sums, sums.ravel(), *_allocate_tile_buffers(dense_rows))
        cutoffs = np.zeros(knn_kernels.N_SIZE_BUCKETS) if is_large else None
        entry_indices = np.empty(capacity, np.int64)
        return similarities, sparse, dense, cutoffs, entry_indices, *np.empty((2, capacity))

    means = run_grouped_queries(
        x_indices,
        y_indices,
        ratings_by_x,
        _sort_column_indices(ratings_by_y, n_x) if is_large and not dense_rows else ratings_by_y,
        knn_kernels.compute_query_means,
        ratings_by_y.others,
        similarity_spec,
        np.hstack(columns) if len(columns) > 1 else columns[0],
        k_limits,
        allocate_buffers=allocate_buffers,
        result_shape=(len(order),),
    )
    return [means[order.index(index)] for index in range(len(order))]


def allocate_similarity_buffers(
    n_x: int, similarity_spec: SimilaritySpec
) -> knn_kernels.SimilarityBuffers:
    """Allocate the buffers for computing the similarities between one x and all `n_x`."""
    _, correlation = similarity_spec
    sums = np.zeros((n_x, ACCUMULATOR_COUNTS[correlation[0] if correlation else MSD]))
    return sums, np.zeros(n_x), np.empty(n_x + 1, np.int32)


def _allocate_tile_buffers(dense_rows: DenseRows) -> tuple[Array, ...]:
    """Allocate a list of dense row indices, and the uint16 sums for one tile.

    The list's length is a multiple of 4, and small enough that the sums cannot overflow.
    """
    max_rows = (2**16 - 1) // max(int(dense_rows[1].max()) - 1, 1) ** 2
    return np.empty(max_rows // 4 * 4, np.int32), np.zeros((2, knn_kernels.TILE_SIZE), np.uint16)


def _sort_column_indices(by_y: CsrMatrix, n_x: int) -> CsrMatrix:
    """Return `by_y` with each row sorted by x, so that the sums are accessed sequentially."""
    return CsrMatrix.from_scipy(by_y.to_scipy(by_y.values, n_x).tocsc().tocsr())


def _build_dense_rows(by_y: CsrMatrix, n_x: int) -> DenseRows | None:
    """Encode the longest rows of `by_y` as a dense uint8 matrix of rating levels.

    Return None unless all ratings are multiples of 1 or 0.5, within `_MAX_RATING_STEPS` steps.
    """
    values, min_rating = by_y.values, by_y.values.min()
    valid_steps = (
        step
        for step in (1.0, 0.5)
        if values.max() - min_rating <= _MAX_RATING_STEPS * step
        and not any(np.modf(values[chunk] / step)[0].any() for chunk in iter_chunks(len(values)))
    )
    if (step := next(valid_steps, None)) is None:
        return None
    dense_ys = np.flatnonzero(by_y.row_lengths > _MIN_DENSE_ROW_FRACTION * n_x)
    row_by_y = np.full(len(by_y), -1, np.int32)
    row_by_y[dense_ys] = np.arange(len(dense_ys))
    levels = np.zeros((len(dense_ys) + 1, n_x), np.uint8)
    for row, y in enumerate(dense_ys):
        entries = slice(*by_y.starts[y : y + 2])
        levels[row, by_y.others[entries]] = (values[entries] - min_rating) / step + 1
    return row_by_y, levels, step
