"""A running sum of matrices PQᵀ, in memory that does not grow with their number.

Factors cannot be averaged across samples, because they are defined only up to a rotation. Their
products can. Each sample's columns are therefore appended to a buffer, and when the buffer is full
the sum is truncated to its leading singular vectors. What is discarded is mostly sampling noise.
"""

import numpy as np

from cfbench._arrays import Float32Array, FloatArray, IntArray
from cfbench._compute.simd import allocate_padded_matrix, compute_padded_width
from cfbench._runtime.parallel import partition_by_size, run_blocks_parallel

_SAMPLES_PER_TRUNCATION = 3
_ROWS_PER_BLOCK = 20_000


def compute_truncation_rank(n_factors: int) -> int:
    """Return the number of columns that remain after a truncation."""
    return compute_padded_width(4 * n_factors)


def compute_buffer_width(n_factors: int) -> int:
    """Return the number of columns for the truncated sum and the samples that follow it."""
    return compute_truncation_rank(n_factors) + _SAMPLES_PER_TRUNCATION * n_factors


class LowRankAccumulator:
    """A low-rank approximation of a sum of products `user_factors @ item_factors.T`.

    Attributes:
        row_scales: The square roots of the users' and the items' rating counts. They weight each
            row's truncation error by its frequency among the pairs that will be predicted.
        buffers: The users' and the items' factors, times `row_scales`.
        column_count: The number of columns in use in each buffer.
    """

    def __init__(self, user_counts: IntArray, item_counts: IntArray, n_factors: int) -> None:
        self.truncation_rank = compute_truncation_rank(n_factors)
        self.column_count = 0
        self.row_scales = [
            np.sqrt(counts, dtype=np.float32)[:, None] for counts in (user_counts, item_counts)
        ]
        width = compute_buffer_width(n_factors)
        self.buffers = [np.zeros((len(scales), width), np.float32) for scales in self.row_scales]

    def add_product(self, user_factors: Float32Array, item_factors: Float32Array) -> None:
        """Add `user_factors @ item_factors.T` to the sum."""
        n_factors = user_factors.shape[1]
        if self.column_count + n_factors > self.buffers[0].shape[1]:
            self._truncate_sum()
        columns = slice(self.column_count, self.column_count + n_factors)
        sample = (user_factors, item_factors)
        for buffer, scales, factors in zip(self.buffers, self.row_scales, sample, strict=True):
            np.multiply(factors, scales, out=buffer[:, columns])
        self.column_count += n_factors

    def compute_factors(self, multiplier: float) -> tuple[Float32Array, Float32Array]:
        """Return padded matrices P and Q such that PQᵀ is the sum times `multiplier`."""
        if self.column_count > self.truncation_rank:
            self._truncate_sum()
        p, q = (allocate_padded_matrix(len(buffer), self.column_count) for buffer in self.buffers)
        for factors, buffer, scales in zip((p, q), self.buffers, self.row_scales, strict=True):
            np.divide(buffer[:, : self.column_count], scales, out=factors[:, : self.column_count])
        q *= multiplier
        return p, q

    def _truncate_sum(self) -> None:
        """Replace the sum, in place, by its truncated SVD of rank `truncation_rank`."""
        rank = self.truncation_rank
        p, q = (buffer[:, : self.column_count] for buffer in self.buffers)
        p_root, q_root = _compute_gram_root(p), _compute_gram_root(q)
        u, s, vt = np.linalg.svd(p_root @ q_root.T)
        # This form inverts neither Gram matrix, since either may be singular.
        scales = np.where(s > 1e-6 * s[0], s, np.inf)[:rank] ** -0.5
        for factors, basis in [(p, q_root.T @ vt[:rank].T), (q, p_root.T @ u[:, :rank])]:
            blocks = partition_by_size(len(factors), _ROWS_PER_BLOCK)
            run_blocks_parallel(blocks, _project_rows, factors, (basis * scales).astype(np.float32))
        self.column_count = rank


def _compute_gram_root(matrix: Float32Array) -> FloatArray:
    """Return a square matrix R such that RᵀR = `matrix.T @ matrix`."""
    blocks = (matrix[start:stop] for start, stop in partition_by_size(len(matrix), _ROWS_PER_BLOCK))
    values, vectors = np.linalg.eigh(sum((block.T @ block).astype(float) for block in blocks))
    return np.asarray(np.sqrt(values.clip(0))[:, None] * vectors.T)


def _project_rows(start: int, stop: int, matrix: Float32Array, projection: Float32Array) -> None:
    """Overwrite the first columns of `matrix[start:stop]` with its product with `projection`."""
    matrix[start:stop, : projection.shape[1]] = matrix[start:stop] @ projection
