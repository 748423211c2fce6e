"""Matrix products in float32, on padded rows (see `simd.allocate_padded_matrix`).

Each entry is summed in a fixed order, so a row of a product depends neither on the other rows nor
on the number of cores.
"""

from typing import Any

import numpy as np

from cfbench._arrays import CsrArrays, Float32Array
from cfbench._compute.cholesky import PREFETCH_DISTANCE
from cfbench._compute.jit import HAS_AVX512, jit_inline, jit_kernel
from cfbench._compute.simd import (
    SIMD_WIDTH,
    allocate_padded_matrix,
    dot,
    load_vector,
    prefetch_address,
    store_vector,
    sum_lanes,
    zeros,
)
from cfbench._runtime.parallel import partition_by_cost, run_blocks_parallel

_FLOATS_PER_TILE = 1 << 16  # A tile of the right operand of this size fits in the CPU cache.


def multiply_sparse_dense(
    matrix: Any, dense: Float32Array, out: Float32Array | None = None
) -> Float32Array:
    """Return `matrix @ dense` for a float32 scipy CSR array, overwriting `out` if it is given."""
    return multiply_csr_dense((matrix.indptr, matrix.indices, matrix.data), dense, out)


def multiply_csr_dense(
    csr_arrays: CsrArrays, dense: Float32Array, out: Float32Array | None = None
) -> Float32Array:
    """Compute `multiply_sparse_dense` for a matrix that is given as (indptr, indices, data)."""
    indptr = csr_arrays[0]
    out = allocate_padded_matrix(len(indptr) - 1, dense.shape[1]) if out is None else out
    arguments = (csr_arrays, dense, out)
    if len(indptr) == 2:  # A single row is the hot path in serving.
        _multiply_csr_rows(0, 1, *arguments)
        return out
    blocks = partition_by_cost((np.diff(indptr) + 1.0) * dense.shape[1], cost_per_block=1e7)
    run_blocks_parallel(blocks, _multiply_csr_rows, *arguments)
    return out


def compute_inner_products(left: Float32Array, right: Float32Array) -> Float32Array:
    """Return `left @ right.T`, computed on the calling thread."""
    out = np.empty((len(left), len(right)), np.float32)
    tiled_row_count = len(left) - len(left) % 4
    if tiled_row_count:
        _compute_products_tiled(left[:tiled_row_count], right, out)
    if tiled_row_count < len(left):
        _compute_products_rowwise(left[tiled_row_count:], right, out[tiled_row_count:])
    return out


@jit_kernel
def _multiply_csr_rows(
    start: int, stop: int, csr_arrays: CsrArrays, dense: Float32Array, out: Float32Array
) -> None:
    """Write rows `start:stop` of the product of `csr_arrays` and `dense` to `out`."""
    indptr, indices, data = csr_arrays
    width, last_entry = dense.shape[1], len(indices) - 1
    for row in range(start, stop):
        for f in range(0, width, SIMD_WIDTH):
            store_vector(out, row, f, 0)
        for entry in range(indptr[row], indptr[row + 1]):
            column, value = indices[entry], data[entry]
            prefetch_row = indices[min(entry + PREFETCH_DISTANCE, last_entry)]
            for f in range(0, width, SIMD_WIDTH):
                prefetch_address(dense, prefetch_row, f)
                sums = load_vector(out, row, f) + value * load_vector(dense, column, f)
                store_vector(out, row, f, sums)


@jit_kernel
def _compute_products_rowwise(left: Float32Array, right: Float32Array, out: Float32Array) -> None:
    """Write `left @ right.T` to `out`, one inner product at a time."""
    for row in range(len(left)):
        for column in range(len(right)):
            out[row, column] = dot(left, row, right, column)


@jit_kernel
def _compute_products_tiled(left: Float32Array, right: Float32Array, out: Float32Array) -> None:
    """Write `left @ right.T` to `out`, four rows at a time, so that each load is reused.

    `len(left)` must be a multiple of 4. The result is identical to `_compute_products_rowwise`'s.
    """
    width, last_column = right.shape[1], len(right) - 1
    tile_size = (_FLOATS_PER_TILE // (width + 1) // 4 + 1) * 4
    for start in range(0, len(right), tile_size):
        for r in range(0, len(left), 4):
            # Four columns at a time need 16 accumulators, which fit only in AVX-512's registers.
            for c0 in range(start, min(start + tile_size, len(right)), 4 if HAS_AVX512 else 1):
                c1 = min(c0 + 1, last_column)
                c2 = min(c0 + 2, last_column)
                c3 = min(c0 + 3, last_column)
                s0 = s1 = s2 = s3 = t0 = t1 = t2 = t3 = zeros()
                u0 = u1 = u2 = u3 = v0 = v1 = v2 = v3 = zeros()
                for f in range(0, width, SIMD_WIDTH):
                    a0, a1 = load_vector(left, r, f), load_vector(left, r + 1, f)
                    a2, a3 = load_vector(left, r + 2, f), load_vector(left, r + 3, f)
                    b = load_vector(right, c0, f)
                    s0, s1, s2, s3 = s0 + a0 * b, s1 + a1 * b, s2 + a2 * b, s3 + a3 * b
                    if HAS_AVX512:
                        b = load_vector(right, c1, f)
                        t0, t1, t2, t3 = t0 + a0 * b, t1 + a1 * b, t2 + a2 * b, t3 + a3 * b
                        b = load_vector(right, c2, f)
                        u0, u1, u2, u3 = u0 + a0 * b, u1 + a1 * b, u2 + a2 * b, u3 + a3 * b
                        b = load_vector(right, c3, f)
                        v0, v1, v2, v3 = v0 + a0 * b, v1 + a1 * b, v2 + a2 * b, v3 + a3 * b
                _store_lane_sums(out, r, c0, s0, s1, s2, s3)
                if HAS_AVX512:
                    _store_lane_sums(out, r, c1, t0, t1, t2, t3)
                    _store_lane_sums(out, r, c2, u0, u1, u2, u3)
                    _store_lane_sums(out, r, c3, v0, v1, v2, v3)


@jit_inline
def _store_lane_sums(
    out: Float32Array, row: int, column: int, s0: Any, s1: Any, s2: Any, s3: Any
) -> None:
    """Write the lane sums of the vectors `s0` to `s3` to `out[row : row + 4, column]`."""
    c = np.uintp(column)
    out[np.uintp(row), c] = sum_lanes(s0)
    out[np.uintp(row + 1), c] = sum_lanes(s1)
    out[np.uintp(row + 2), c] = sum_lanes(s2)
    out[np.uintp(row + 3), c] = sum_lanes(s3)
