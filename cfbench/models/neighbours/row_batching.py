"""Processing queries one user or item at a time, so that no dense similarity matrix is built."""

from collections.abc import Callable
from typing import Any

import numpy as np

from cfbench._arrays import CsrArrays, FloatArray, IndexArray, IntArray
from cfbench._runtime.parallel import partition_by_cost, run_blocks_parallel
from cfbench.data.sparse import CsrMatrix, group_rows

# The same ratings with a row per x, and with a row per y.
type CsrTransposePair = tuple[CsrArrays, CsrArrays]
# The indptr of each x's queries, the query indices sorted by x, and each query's y (not sorted).
type GroupedQueries = tuple[IntArray, IndexArray, IndexArray]


def run_grouped_queries(
    x_indices: IndexArray,
    y_indices: IndexArray,
    ratings_by_x: CsrMatrix,
    ratings_by_y: CsrMatrix,
    query_kernel: Callable[..., None],
    *kernel_args: Any,
    allocate_buffers: Callable[[], tuple[Any, ...]],
    result_shape: tuple[int, ...] = (),
) -> FloatArray:
    """Group the queries (x, y) by x, and run `query_kernel` on blocks of xs in parallel.

    Args:
        x_indices: Each query's x, which is negative if it is unknown.
        y_indices: Each query's y, likewise.
        ratings_by_x: The ratings, with a row per x.
        ratings_by_y: Their transpose.
        query_kernel: Called with (start, stop, queries, out, ratings, *kernel_args, *buffers). It
            compares each x with all that share a y with it, then writes that x's results to `out`.
        *kernel_args: Further arguments of `query_kernel`.
        allocate_buffers: Called once per thread, to allocate `buffers`.
        result_shape: The shape of one query's result.

    Returns:
        An array of shape (*result_shape, number of queries), with NaN where nothing was written.
    """
    n_x = len(ratings_by_x)
    # Queries with an unknown index form an extra last group, which is skipped.
    indptr, query_indices = group_rows(
        np.where((x_indices >= 0) & (y_indices >= 0), x_indices, n_x), n_groups=n_x + 1
    )
    query_indices = query_indices.astype(np.int32)
    query_counts = np.diff(indptr[:-1])
    term_counts = ratings_by_x.sum_rows(ratings_by_y.row_lengths[ratings_by_x.others])
    query_costs = query_counts * (term_counts / ratings_by_x.row_lengths + 20)
    costs = np.where(query_counts > 0, term_counts, 0) + query_costs
    out = np.full((*result_shape, len(x_indices)), np.nan)
    run_blocks_parallel(
        partition_by_cost(costs, 2e6),
        query_kernel,
        (indptr, query_indices, y_indices),
        out,
        (ratings_by_x.arrays, ratings_by_y.arrays),
        *kernel_args,
        allocate_buffers=allocate_buffers,
    )
    return out


def group_ratings_by_item(
    user_indices: IndexArray, by_user: CsrMatrix, n_items: int
) -> tuple[IntArray, IntArray, IntArray]:
    """Group the ratings of `user_indices` by item.

    Returns:
        The indptr of the items' groups, the position of each rating's user in `user_indices`, and
        each rating's entry index in `by_user`.
    """
    counts, entry_indices = by_user.get_entry_indices(user_indices)
    indptr, order = group_rows(by_user.others[entry_indices], n_items)
    return indptr, np.repeat(np.arange(len(user_indices)), counts)[order], entry_indices[order]


def validate_transpose_pair(
    ratings_by_x: CsrMatrix,
    ratings_by_y: CsrMatrix,
    n_x: int,
    n_y: int,
    *aligned_arrays: FloatArray,
) -> None:
    """Check that the kernels, which have no bounds checks, can index these arrays safely.

    Raises:
        ValueError: If the matrices are not valid with shapes (n_x, n_y) and (n_y, n_x), or if they
            and `aligned_arrays` differ in their number of entries.
    """
    ratings_by_x.validate_structure(n_x, n_y)
    ratings_by_y.validate_structure(n_y, n_x)
    arrays = (*ratings_by_x.arrays[1:], *ratings_by_y.arrays[1:], *aligned_arrays)
    if len(shapes := {array.shape for array in arrays}) > 1:
        raise ValueError(f"expected rating arrays of equal length, got shapes {sorted(shapes)}")
