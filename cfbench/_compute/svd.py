"""Truncated SVD of a sparse matrix, in time linear in its size.

The method is randomised subspace iteration (Halko, Martinsson and Tropp, 2011), with a spectral
shift that accelerates convergence on the flat spectra of interaction matrices.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import solve_triangular

from cfbench._arrays import Float32Array, FloatArray, iter_chunks
from cfbench._compute.matmul import multiply_sparse_dense
from cfbench._compute.simd import SIMD_WIDTH, allocate_padded_matrix
from cfbench._runtime.parallel import parallel_map, track_progress

_ROWS_PER_BLOCK = 4096
_JITTER = 1e-5  # Keeps the Gram matrix positive definite when columns are linearly dependent.
# Below this fraction of the largest singular value, a float32 result is only rounding error.
_MIN_SINGULAR_VALUE_RATIO = 1e-3


class SvdResult(NamedTuple):
    """matrix ≈ left_vectors · diag(singular_values) · right_vectorsᵀ, largest value first.

    The column count is padded to a multiple of SIMD_WIDTH. The padding, and any columns beyond the
    matrix's numerical rank, are zero.
    """

    left_vectors: Float32Array
    singular_values: Float32Array
    right_vectors: Float32Array


def compute_truncated_svd(
    matrix: Any, rank: int, seed: int = 0, n_iterations: int = 5
) -> SvdResult:
    """Compute the `rank` largest singular triplets of the scipy sparse array `matrix`.

    The smallest of them are the least accurate.
    """
    if matrix.shape[0] < matrix.shape[1]:
        return SvdResult(*compute_truncated_svd(matrix.T, rank, seed, n_iterations)[::-1])
    csr = matrix.tocsr().astype(np.float32)
    transposed_csr = matrix.T.tocsr().astype(np.float32)
    basis = allocate_padded_matrix(matrix.shape[1], min(rank + SIMD_WIDTH, matrix.shape[1]))
    np.random.default_rng(seed).random(dtype=np.float32, out=basis)
    basis -= 0.5
    projection = multiply_sparse_dense(csr, basis)
    next_basis = allocate_padded_matrix(*basis.shape)
    shift = 0.0
    for iteration in track_progress(n_iterations):
        multiply_sparse_dense(transposed_csr, projection, out=next_basis)
        basis *= np.float32(shift)
        next_basis -= basis
        min_singular_value = _orthonormalize_columns(next_basis, out=basis)
        if iteration:  # The shift needs an orthonormal basis, and the initial one is not.
            shift = max(shift, (shift + min_singular_value) / 2)
        multiply_sparse_dense(csr, basis, out=projection)
    eigenvalues, rotation = np.linalg.eigh(_compute_gram(projection))
    values = np.sqrt(eigenvalues[::-1][:rank].clip(0))
    values = values[values > _MIN_SINGULAR_VALUE_RATIO * values[0]]
    rotation = rotation[:, ::-1][:, : len(values)]
    left_vectors = allocate_padded_matrix(len(projection), rank)
    right_vectors = allocate_padded_matrix(len(basis), rank)
    _multiply_dense(projection, rotation / values, out=left_vectors)
    _multiply_dense(basis, rotation, out=right_vectors)
    padded_values = np.pad(values, (0, left_vectors.shape[1] - len(values))).astype(np.float32)
    return SvdResult(left_vectors, padded_values, right_vectors)


def _compute_gram(vectors: Float32Array) -> FloatArray:
    """Return `vectors.T @ vectors`, summing the products of row blocks in float64."""
    blocks = iter_chunks(len(vectors), max(_ROWS_PER_BLOCK, len(vectors) // 16))
    block_grams = parallel_map(lambda rows: vectors[rows].T @ vectors[rows], blocks)
    return np.asarray(np.sum(block_grams, axis=0, dtype=np.float64))


def _multiply_dense(left: Float32Array, right: FloatArray, out: Float32Array) -> None:
    """Write `left @ right`, computed in float32, to the leading columns of `out`."""
    right_float32 = right.astype(np.float32)
    parallel_map(
        lambda rows: np.matmul(left[rows], right_float32, out[rows, : right.shape[1]]),
        iter_chunks(len(left), _ROWS_PER_BLOCK),
    )


def _orthonormalize_columns(vectors: Float32Array, out: Float32Array) -> float:
    """Write the Q of a Cholesky QR of `vectors` to `out`. Return their smallest singular value."""
    gram = _compute_gram(vectors)
    norms = np.sqrt(np.where(gram.diagonal() > 0, gram.diagonal(), 1))
    identity = np.eye(len(gram))
    upper = np.linalg.cholesky(gram / np.outer(norms, norms) + _JITTER * identity, upper=True)
    _multiply_dense(vectors, solve_triangular(upper, identity) / norms[:, None], out)
    return float(np.sqrt(max(np.linalg.eigvalsh(gram)[0], 0)))
