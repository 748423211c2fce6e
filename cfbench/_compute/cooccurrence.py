"""One row of the product of two sparse matrices, such as (item × user) @ (user × item).

Every model that compares items, or users, by co-occurrence uses this traversal. They differ in the
callback `accumulate(sums, column, left_value, right_value)`, which adds one term to `sums` and
returns whether it was the first term of that column.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from cfbench._arrays import Array, CsrArrays, IndexArray
from cfbench._compute.cholesky import PREFETCH_DISTANCE
from cfbench._compute.jit import jit_inline
from cfbench._compute.simd import prefetch_address

type Accumulator = Callable[[Any, Any, float, float], bool]
_MAX_PREFETCHED_ENTRIES = 64  # Per row; the hardware prefetcher loads the rest.


@jit_inline
def accumulate_product(sums: Array, column: int, a: float, b: float) -> bool:
    """Add `a * b` to `sums[column]`. This `Accumulator` never reports a column as new."""
    sums[column] += a * b
    return False


@jit_inline
def accumulate_scaled_row(
    right: CsrArrays,
    row: int,
    left_value: float,
    accumulate: Accumulator,
    sums: Any,
    touched_columns: IndexArray | None,
    touched_count: int,
) -> int:
    """Call `accumulate` for each term of `left_value * right[row]`.

    Unless `touched_columns` is None, append each new column after its first `touched_count`
    entries. Return the updated count.
    """
    indptr, indices, data = right
    # Unsigned indices remove numba's negative-index checks from the innermost loop.
    for entry in range(np.uintp(indptr[row]), np.uintp(indptr[row + 1])):
        column = np.uintp(indices[entry])
        is_new = accumulate(sums, column, left_value, data[entry])
        if touched_columns is not None:
            # The store is unconditional, since a branch on `is_new` would be mispredicted.
            touched_columns[np.uintp(touched_count)] = column
            touched_count += is_new
    return touched_count


@jit_inline
def accumulate_row_product(
    left: CsrArrays,
    row: int,
    right: CsrArrays,
    accumulate: Accumulator,
    sums: Any,
    touched_columns: IndexArray | None,
) -> int:
    """Call `accumulate` for each term of `left[row] @ right`.

    Return the number of new columns that were written to `touched_columns`, or 0 if it is None.
    """
    left_indptr, left_indices, left_data = left
    right_indptr, right_indices, right_data = right[0], right[1][:, None], right[2][:, None]
    touched_count = 0
    for entry in range(left_indptr[row], left_indptr[row + 1]):
        # In a large matrix, a cache miss on each row would take longer than the arithmetic.
        prefetch_row = left_indices[min(entry + PREFETCH_DISTANCE, len(left_indices) - 1)]
        start = right_indptr[prefetch_row]
        stop = min(right_indptr[prefetch_row + 1], start + _MAX_PREFETCHED_ENTRIES)
        for index in range(start, stop, 8):
            prefetch_address(right_indices, index, 0)
            prefetch_address(right_data, index, 0)
        right_row, left_value = left_indices[entry], left_data[entry]
        touched_count = accumulate_scaled_row(
            right, right_row, left_value, accumulate, sums, touched_columns, touched_count
        )
    return touched_count


@jit_inline
def count_product_terms(left: CsrArrays, row: int, right: CsrArrays) -> int:
    """Return the number of terms in `left[row] @ right`: the cost of `accumulate_row_product`."""
    term_count = 0
    for right_row in left[1][left[0][row] : left[0][row + 1]]:
        term_count += right[0][right_row + 1] - right[0][right_row]
    return term_count
