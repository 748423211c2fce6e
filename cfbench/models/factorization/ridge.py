"""Solvers for a half-step of ALS: one small ridge regression per user or item."""

from collections.abc import Callable
from typing import override

import numpy as np
from scipy.sparse.linalg import lsmr

from cfbench._arrays import Array, Float32Array, FloatArray, IntArray
from cfbench._compute.cholesky import GATHER_ROW_COUNT, PANEL_SIZE
from cfbench._compute.simd import allocate_padded_matrix
from cfbench._runtime.parallel import partition_by_cost, partition_by_size, run_blocks_parallel
from cfbench.data.sparse import CsrMatrix
from cfbench.models.factorization.ridge_kernels import solve_ridge_rows


class CholeskyRidge:
    """Finds, for each row of `ratings`, the x that minimises ‖y − Ax‖² + λ‖x‖².

    A is the first `rank` columns of the fixed factors, at that row's column indices.
    """

    def __init__(self, ratings: CsrMatrix, rank: int) -> None:
        self.ratings, self.rank = ratings, rank
        sizes = np.minimum(ratings.row_lengths, rank)
        self.max_system_size = int(sizes.max())
        self.blocks = partition_by_cost(ratings.row_lengths * (sizes + 20.0) * (rank + 20), 2e7)

    def solve_rows(
        self,
        targets: FloatArray,
        fixed_factors: Float32Array,
        penalties: FloatArray,
        out: Float32Array,
    ) -> None:
        """Solve every row's problem. A row that is ill-conditioned in float32 is solved by SVD.

        Args:
            targets: y, with a value for each entry of `ratings`.
            fixed_factors: A padded row for each column of `ratings`.
            penalties: λ for each row of `ratings`.
            out: A padded matrix that receives each row's x.
        """
        failed_mask = np.zeros(len(self.ratings), bool)
        run_blocks_parallel(
            self.blocks,
            solve_ridge_rows,
            self.ratings.starts,
            self.ratings.others,
            targets,
            fixed_factors,
            self.rank,
            penalties,
            out,
            failed_mask,
            allocate_buffers=self._allocate_buffers,
        )
        failed_rows = np.flatnonzero(failed_mask)
        self._solve_in_float64(failed_rows, _solve_by_svd, targets, fixed_factors, penalties, out)

    def _allocate_buffers(self) -> tuple[Array, ...]:
        """Allocate one thread's buffers: the last four arguments of `solve_ridge_rows`."""
        width = self.max_system_size + 1
        return (
            allocate_padded_matrix(max(GATHER_ROW_COUNT, self.rank), width + PANEL_SIZE),
            allocate_padded_matrix(width + 16, width),
            np.zeros(width, np.float32),
            allocate_padded_matrix(1, width),
        )

    def _solve_in_float64(
        self,
        row_indices: IntArray,
        solve: Callable[[FloatArray, FloatArray, float], FloatArray],
        targets: FloatArray,
        fixed_factors: Float32Array,
        penalties: FloatArray,
        out: Float32Array,
    ) -> None:
        """Set each of `row_indices` in `out` to `solve(A, y, λ)`."""

        def solve_block(start: int, stop: int) -> None:
            for row in row_indices[start:stop]:
                entries = slice(*self.ratings.starts[row : row + 2])
                design = fixed_factors[self.ratings.others[entries], : self.rank].astype(np.float64)
                out[row, : self.rank] = solve(design, targets[entries], penalties[row])

        run_blocks_parallel(partition_by_size(len(row_indices), 100), solve_block)


class LsmrRidge(CholeskyRidge):
    """Solves the same problems with one LSMR call per row, as the original study did."""

    @override
    def solve_rows(
        self,
        targets: FloatArray,
        fixed_factors: Float32Array,
        penalties: FloatArray,
        out: Float32Array,
    ) -> None:
        all_rows = np.arange(len(self.ratings))
        self._solve_in_float64(all_rows, _solve_by_lsmr, targets, fixed_factors, penalties, out)


def _solve_by_svd(design: FloatArray, targets: FloatArray, penalty: float) -> FloatArray:
    """Solve one ridge problem, even if `penalty` is too small for a float32 Cholesky solve."""
    u, s, vt = np.linalg.svd(design, full_matrices=False)
    return np.asarray((targets @ u) * s / (s**2 + penalty) @ vt)


def _solve_by_lsmr(design: FloatArray, targets: FloatArray, penalty: float) -> FloatArray:
    return np.asarray(lsmr(design, targets, damp=np.sqrt(penalty))[0])
