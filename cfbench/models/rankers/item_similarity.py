"""Sparse item-to-item weights: selecting the top k per item, and scoring histories with them."""

from typing import Any, ClassVar, override

import numpy as np
from scipy.sparse import csr_array

from cfbench._arrays import (
    Array,
    BoolArray,
    CsrArrays,
    Float32Array,
    FloatArray,
    IndexArray,
    IntArray,
)
from cfbench._compute.cooccurrence import accumulate_row_product, count_product_terms
from cfbench._compute.jit import jit_inline, jit_kernel
from cfbench._compute.selection import bisect_top_k_threshold
from cfbench._runtime.parallel import partition_by_cost, run_blocks_parallel
from cfbench.data.histories import Queries
from cfbench.data.interactions import Ratings
from cfbench.data.sparse import CsrMatrix
from cfbench.models.rankers.base import RankerParameters, WeightedRanker
from cfbench.models.rankers.kernels import add_sparse_product

_TERMS_PER_BLOCK = 2e6  # A term is one multiplication in a sparse product.
# With at least this many terms per output entry, a dense product is faster than a sparse one.
_MIN_DENSE_TERM_RATIO = 0.1
# With fewer output entries than this, a dense product is faster than constructing a scipy array.
_MIN_SPARSE_OUTPUT_SIZE = 150_000


class ItemSimilarityRanker[P: RankerParameters](WeightedRanker[P]):
    """Scores Σ_j x_uj·W_ji, where W is the sparse item-by-item matrix `weights`."""

    state_names: ClassVar[tuple[str, ...]] = ("weights",)
    weights: CsrMatrix

    @override
    def memory_needed(self, n_users: int, n_items: int, n_ratings: int) -> int:
        k: int = self.params.k  # type: ignore[attr-defined]
        return 12 * n_items * min(k, n_items) + 40 * n_ratings

    @override
    def scores(self, queries: Queries) -> Any:
        histories = self.params.compute_confidence_weights(queries.histories, queries.moments)
        return compute_sparse_product(histories, self.weights, len(self.weights))

    def select_neighbours(self, item_indices: IndexArray) -> CsrMatrix:
        """Return a row for each of `item_indices`, with its nearest items and their weights."""
        return self.weights.select_rows(item_indices)

    @override
    def similarities(self, items: IndexArray, train: Ratings) -> Array:
        neighbours = self.select_neighbours(items)
        similarities = np.full((len(items), train.n_items), -np.inf)
        similarities[neighbours.row_indices, neighbours.others] = neighbours.values
        return similarities

    @override
    def validate_state(self, n_users: int, n_items: int) -> None:
        self.weights.validate_structure(n_items, n_items, allow_empty_rows=True)


def compute_sparse_product(left: CsrMatrix, right: CsrMatrix, n_columns: int) -> Any:
    """Return left @ right in float32, as a scipy CSR array, or as a dense one if that is faster."""
    shape = (len(left), n_columns)
    size = len(left) * n_columns
    capacity = size if size < _MIN_SPARSE_OUTPUT_SIZE else _count_row_terms(left, right).sum()
    if capacity >= _MIN_DENSE_TERM_RATIO * size:
        product = np.zeros(shape, np.float32)
        add_sparse_product(np.arange(len(left)), left.arrays, right.arrays, product)
        return product
    indptr = np.zeros(len(left) + 1, np.int32)
    indices = np.empty(capacity, np.int32)
    data = np.empty(capacity, np.float32)
    buffers = _allocate_accumulator(n_columns)
    _multiply_into_csr(left.arrays, right.arrays, (indptr, indices, data), *buffers)
    return csr_array((data[: indptr[-1]], indices[: indptr[-1]], indptr), shape=shape)


def compute_top_k_similarities(
    left: CsrMatrix,
    right: CsrMatrix,
    k: int,
    row_norms: FloatArray,
    column_norms: FloatArray,
    shrinkage: float = 0,
    include_diagonal: bool = False,
) -> CsrMatrix:
    """Return the `k` largest positive entries in each row of a normalised product, unsorted.

    Entry (j, i) is (left @ right)[j, i] / (row_norms[j]·column_norms[i] + shrinkage). Lower column
    indices win ties. The time is proportional to the number of terms in the sparse product, and
    not to its rows times its columns.
    """
    n_columns = len(column_norms)
    term_counts = _count_row_terms(left, right)
    indptr = np.append(0, term_counts.clip(max=min(k, n_columns)).cumsum())
    indices = np.empty(indptr[-1], np.int32)
    data = np.zeros(indptr[-1])
    norms = (row_norms.astype(np.float32), column_norms.astype(np.float32), np.float32(shrinkage))

    def allocate_buffers() -> tuple[Array, ...]:
        similarities = np.empty(n_columns, np.float32)
        selection = (similarities, similarities.view(np.int32), np.empty(n_columns, np.int32))
        return *_allocate_accumulator(n_columns), *selection

    arguments = (left.arrays, right.arrays, *norms, include_diagonal, (indptr, indices, data))
    blocks = partition_by_cost(term_counts + 1, _TERMS_PER_BLOCK)
    run_blocks_parallel(blocks, _select_row_top_k, *arguments, allocate_buffers=allocate_buffers)
    top_k = csr_array((data, indices, indptr.astype(np.int32)), shape=(len(left), n_columns))
    top_k.eliminate_zeros()  # Rows with fewer than k positive entries have unused capacity.
    return CsrMatrix.from_scipy(top_k)


def _count_row_terms(left: CsrMatrix, right: CsrMatrix) -> IntArray:
    """Return the number of multiplications in each row of left @ right."""
    term_counts = np.zeros(len(left), np.int64)
    _count_row_terms_into(left.arrays, right.arrays, term_counts)
    return term_counts


def _allocate_accumulator(n_columns: int) -> tuple[Float32Array, BoolArray, IndexArray]:
    """Return `sums`, `is_touched` and `touched_columns`, the buffers for one row of a product."""
    sums, is_touched = np.zeros(n_columns, np.float32), np.zeros(n_columns, bool)
    return sums, is_touched, np.empty(n_columns + 1, np.int32)


@jit_kernel
def _count_row_terms_into(left: CsrArrays, right: CsrArrays, out: IntArray) -> None:
    for row in range(len(out)):
        out[row] = count_product_terms(left, row, right)


@jit_inline
def _accumulate_term(
    accumulator: tuple[Float32Array, BoolArray], column: int, a: float, b: float
) -> bool:
    """Add a·b to the sum of `column`, and return whether this is the column's first term."""
    sums, is_touched = accumulator
    sums[column] += a * b
    is_new = not is_touched[column]
    is_touched[column] = True
    return is_new


@jit_kernel
def _multiply_into_csr(
    left: CsrArrays,
    right: CsrArrays,
    out: CsrArrays,
    sums: Float32Array,
    is_touched: BoolArray,
    touched_columns: IndexArray,
) -> None:
    """Write left @ right to `out`, which must have the capacity. Columns are not sorted."""
    indptr, indices, data = out
    accumulator = (sums, is_touched)
    entry = 0
    for row in range(len(indptr) - 1):
        n = accumulate_row_product(left, row, right, _accumulate_term, accumulator, touched_columns)
        for column in touched_columns[:n]:
            indices[entry], data[entry] = column, sums[column]
            sums[column], is_touched[column] = 0, False
            entry += 1
        indptr[row + 1] = entry


@jit_kernel
def _select_row_top_k(
    start_row: int,
    stop_row: int,
    left: CsrArrays,
    right: CsrArrays,
    row_norms: Float32Array,
    column_norms: Float32Array,
    shrinkage: Any,
    include_diagonal: bool,
    out: CsrArrays,
    sums: Float32Array,
    is_touched: BoolArray,
    touched_columns: IndexArray,
    similarities: Float32Array,
    keys: IndexArray,
    tie_keys: IndexArray,
) -> None:
    """Write rows `start_row:stop_row` of `compute_top_k_similarities` to `out`.

    The `indptr` of `out` is an input, which sets each row's k. `keys` is an int32 view of
    `similarities`, since positive floats have the same order as their bit patterns. `tie_keys`
    holds n_columns − column for the entries at the threshold, so that lower columns win.
    """
    indptr, indices, data = out
    accumulator = (sums, is_touched)
    n_columns = len(sums)
    for row in range(start_row, stop_row):
        n = accumulate_row_product(left, row, right, _accumulate_term, accumulator, touched_columns)
        if not include_diagonal:
            sums[row] = 0
        for j in range(n):
            column = np.uintp(touched_columns[j])
            divisor = row_norms[row] * column_norms[column] + shrinkage
            similarities[j] = sums[column] / divisor if divisor else 0
            sums[column], is_touched[column] = 0, False
        entry, stop = indptr[row], indptr[row + 1]
        n_ties = tie_index = 0
        threshold = bisect_top_k_threshold(keys[:n], stop - entry)
        for j in range(n):
            if keys[j] > threshold:
                indices[entry], data[entry] = touched_columns[j], similarities[j]
                entry += 1
            elif keys[j] == threshold:
                tie_keys[n_ties] = n_columns - touched_columns[j]
                tie_index = j
                n_ties += 1
        tie_threshold = bisect_top_k_threshold(tie_keys[:n_ties], stop - entry)
        for tie_key in tie_keys[:n_ties]:
            if tie_key >= tie_threshold:
                indices[entry], data[entry] = n_columns - tie_key, similarities[tie_index]
                entry += 1
