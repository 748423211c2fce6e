"""Ridge regression for each user or item, solved exactly by Cholesky factorisation."""

import numpy as np

from cfbench._arrays import BoolArray, Float32Array, FloatArray, IndexArray, IntArray
from cfbench._compute import cholesky
from cfbench._compute.cholesky import GATHER_ROW_COUNT, PREFETCH_DISTANCE
from cfbench._compute.jit import jit_kernel
from cfbench._compute.simd import (
    SIMD_WIDTH,
    load_vector,
    prefetch_address,
    store_vector,
    sum_lanes,
    zeros,
)

_MIN_PIVOT_RATIO = 1e-3
_MIN_PENALTY_RATIO, _MAX_CONDITION_NUMBER = 2e-5, 1e4
# For a row with fewer ratings, AAᵀ is faster to compute entry by entry than from a copy of Aᵀ.
_MIN_RATINGS_TO_TRANSPOSE = 24


@jit_kernel
def solve_ridge_rows(
    start: int,
    stop: int,
    indptr: IntArray,
    indices: IndexArray,
    targets: FloatArray,
    fixed_factors: Float32Array,
    rank: int,
    penalties: FloatArray,
    out: Float32Array,
    failed_mask: BoolArray,
    design_matrix: Float32Array,
    gram: Float32Array,
    inverse_diagonal: Float32Array,
    solution: Float32Array,
) -> None:
    """Set each row of `out[start:stop]` to (AᵀA + λI)⁻¹Aᵀy, or its dual form Aᵀ(AAᵀ + λI)⁻¹y.

    A is `fixed_factors` at the row's `indices`, y is its `targets`, and λ its entry of `penalties`.
    The smaller system is solved. `failed_mask` marks the rows whose factorisation lost too much
    precision. The last four arguments are per-thread buffers.
    """
    width = fixed_factors.shape[1]
    for row in range(start, stop):
        begin, end = indptr[row], indptr[row + 1]
        is_dual = end - begin < rank
        size = end - begin if is_dual else rank
        cholesky.clear_gram(gram, size, size)

        for entry in range(begin, end):
            j = indices[entry]
            prefetch_index = indices[min(entry + PREFETCH_DISTANCE, len(indices) - 1)]
            for f in range(0, width, SIMD_WIDTH):
                prefetch_address(fixed_factors, prefetch_index, f)
            # `n_gathered` is the number of rows of `design_matrix` that are ready for `gram`.
            k, n_gathered = entry - begin, 0
            if not is_dual:
                k %= GATHER_ROW_COUNT
                for f in range(0, width, SIMD_WIDTH):
                    store_vector(design_matrix, k, f, load_vector(fixed_factors, j, f))
                design_matrix[k, rank] = targets[entry]
                n_gathered = k + 1 if k == GATHER_ROW_COUNT - 1 or entry == end - 1 else 0
            elif size < _MIN_RATINGS_TO_TRANSPOSE:
                for i in range(k + 1):
                    products = zeros()
                    for f in range(0, width, SIMD_WIDTH):
                        a_i = load_vector(fixed_factors, indices[begin + i], f)
                        products += a_i * load_vector(fixed_factors, j, f)
                    gram[i, k] = sum_lanes(products)
            else:
                for f in range(rank):
                    design_matrix[f, k] = fixed_factors[np.uintp(j), f]
                n_gathered = rank if entry == end - 1 else 0
            if n_gathered:
                cholesky.update_gram(gram, np.intp(0), size, size, design_matrix, n_gathered, 1.0)
        if is_dual:
            for i in range(size):
                gram[i, size] = targets[begin + i]

        max_diagonal = 0.0
        for i in range(size):
            max_diagonal = max(max_diagonal, gram[i, i])
        failed_mask[row] = not cholesky.factorize_cholesky(
            gram, size, size, penalties[row], _MIN_PIVOT_RATIO, inverse_diagonal
        )
        if penalties[row] < _MIN_PENALTY_RATIO * max_diagonal:
            # The penalty does not bound the condition number, and the pivots can understate it.
            # ‖U⁻¹z‖² for a vector z of signs estimates the trace of the inverse.
            for i in range(size):
                solution[0, i] = 1 - 2 * (i % 2)
            cholesky.solve_upper_triangular(gram, size, inverse_diagonal, solution)
            inverse_trace = 0.0
            for i in range(size):
                inverse_trace += solution[0, i] ** 2
            failed_mask[row] |= max_diagonal * inverse_trace > _MAX_CONDITION_NUMBER
        for i in range(size):
            solution[0, i] = gram[i, size]
        cholesky.solve_upper_triangular(gram, size, inverse_diagonal, solution)
        if is_dual:
            for f in range(0, width, SIMD_WIDTH):
                x = zeros()
                for entry in range(begin, end):
                    x += solution[0, entry - begin] * load_vector(fixed_factors, indices[entry], f)
                store_vector(out, row, f, x)
        else:
            for f in range(rank):
                out[row, f] = solution[0, f]
