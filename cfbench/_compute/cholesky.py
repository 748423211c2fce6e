"""Inline functions for kernels that solve many small positive definite systems.

A matrix is stored as its upper triangle, augmented with the right-hand sides as extra columns, so
the factorisation also performs the forward substitution.
"""

import math
from typing import Any

import numpy as np

from cfbench._arrays import Float32Array
from cfbench._compute.jit import HAS_AVX512, jit_inline
from cfbench._compute.simd import SIMD_WIDTH, load_vector, store_vector, zeros

GATHER_ROW_COUNT = 64  # Rows gathered at a time; this many fit in the L1 cache.
PANEL_SIZE = 8  # Rows updated together, so that each load is used in several multiplications.
PREFETCH_DISTANCE = 8  # The number of sparse entries between a prefetch and its use.
# Eight accumulators would occupy every AVX2 or NEON register. The count does not affect results.
_ACCUMULATOR_COUNT = PANEL_SIZE if HAS_AVX512 else PANEL_SIZE // 2


@jit_inline
def update_gram(
    gram: Float32Array,
    start_row: Any,
    stop_row: int,
    last_column: int,
    a: Float32Array,
    row_count: int,
    sign: float,
) -> None:
    """Add `sign` · AᵀA to the upper triangle of `gram`, where A is `a[:row_count]`.

    It updates rows `start_row:stop_row` and the columns up to `last_column` inclusive. Rows may be
    rounded up to a whole panel, and columns are rounded outwards to whole SIMD vectors.
    """
    for r in range(start_row, stop_row, _ACCUMULATOR_COUNT):
        for c in range(r - r % SIMD_WIDTH, last_column + 1, SIMD_WIDTH):
            s0 = s1 = s2 = s3 = s4 = s5 = s6 = s7 = zeros()
            for j in range(row_count):
                vector = load_vector(a, j, c)
                s0 += a[j, r] * vector
                s1 += a[j, r + 1] * vector
                s2 += a[j, r + 2] * vector
                s3 += a[j, r + 3] * vector
                if _ACCUMULATOR_COUNT == PANEL_SIZE:
                    s4 += a[j, r + 4] * vector
                    s5 += a[j, r + 5] * vector
                    s6 += a[j, r + 6] * vector
                    s7 += a[j, r + 7] * vector
            for i, sums in enumerate((s0, s1, s2, s3, s4, s5, s6, s7)):
                if i < _ACCUMULATOR_COUNT:
                    store_vector(gram, r + i, c, load_vector(gram, r + i, c) + sign * sums)


@jit_inline
def clear_gram(gram: Float32Array, size: int, last_column: int) -> None:
    """Zero the upper triangle of the first `size` rows of `gram`, up to `last_column` inclusive."""
    for r in range(size):
        for c in range(r - r % SIMD_WIDTH, last_column + 1, SIMD_WIDTH):
            store_vector(gram, r, c, 0)


@jit_inline
def factorize_cholesky(
    gram: Float32Array,
    size: int,
    last_column: int,
    reg: float,
    min_pivot_ratio: float,
    inverse_diagonal: Float32Array,
) -> bool:
    """Factorise `gram` + `reg` · I = UᵀU in place, and forward-substitute the right-hand sides.

    Args:
        gram: The augmented matrix. Its entries above the diagonal are overwritten with U's.
        size: The order of the system.
        last_column: The index of the last right-hand side's column.
        reg: The value to add to the diagonal.
        min_pivot_ratio: A pivot below this fraction of its diagonal entry has lost too much float32
            precision, and is clamped to that fraction.
        inverse_diagonal: Receives the reciprocals of U's diagonal.

    Returns:
        Whether no pivot was clamped.
    """
    is_exact = True
    for r in range(size):
        inverse_diagonal[r] = gram[r, r] + reg
    for r in range(size):
        panel_start = r - r % PANEL_SIZE
        if r == panel_start > 0:
            update_gram(gram, r, min(r + PANEL_SIZE, size), last_column, gram, r, -1.0)
        pivot = gram[r, r] + np.float32(reg)
        for j in range(panel_start, r):
            pivot -= gram[j, r] * gram[j, r]
        if pivot < np.float32(min_pivot_ratio) * inverse_diagonal[r]:
            pivot, is_exact = np.float32(min_pivot_ratio) * inverse_diagonal[r], False
        inverse_diagonal[r] = inverse = np.float32(1) / math.sqrt(pivot)
        for c in range(r - r % SIMD_WIDTH, last_column + 1, SIMD_WIDTH):
            vector = load_vector(gram, r, c)
            for j in range(panel_start, r):
                vector -= gram[j, r] * load_vector(gram, j, c)
            store_vector(gram, r, c, inverse * vector)
    return is_exact


@jit_inline
def solve_upper_triangular(
    gram: Float32Array, size: int, inverse_diagonal: Float32Array, x: Float32Array
) -> None:
    """Replace each row y of `x` by U⁻¹y, with U as `factorize_cholesky` stored it."""
    for r in range(size - 1, -1, -1):
        for i in range(len(x)):
            x[i, r] = solution = x[i, r] * inverse_diagonal[r]
            for j in range(r):
                x[i, j] -= gram[j, r] * solution
