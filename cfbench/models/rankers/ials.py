"""Implicit alternating least squares (iALS), solved by conjugate gradients."""

import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, override

import numpy as np
from pydantic import Field

from cfbench._arrays import Float32Array, FloatArray, IndexArray, IntArray
from cfbench._compute.cholesky import PREFETCH_DISTANCE
from cfbench._compute.jit import jit_inline, jit_kernel
from cfbench._compute.simd import (
    SIMD_WIDTH,
    allocate_padded_matrix,
    compute_padded_width,
    dot,
    load_vector,
    prefetch_address,
    store_vector,
    sum_lanes,
    zeros,
)
from cfbench._compute.svd import compute_truncated_svd
from cfbench._runtime.blas_threads import limit_blas_threads
from cfbench._runtime.parallel import partition_by_cost, run_blocks_parallel, track_progress
from cfbench.data.interactions import Ratings
from cfbench.data.sparse import CsrMatrix
from cfbench.models.base import IterativeFitMixin
from cfbench.models.factorization.base import create_n_epochs_field
from cfbench.models.rankers.base import RankerParameters, compute_row_sums
from cfbench.models.rankers.factor_base import FactorRanker
from cfbench.models.tags import Tags
from cfbench.tuning.space import Range

_RESIDUAL, _DIRECTION, _PRODUCT = range(3)  # The rows of the conjugate gradient buffer.
_DEFAULT_REG = 30.0
_MIN_SINGULAR_VALUE = 40.0  # Below this, _DEFAULT_REG would shrink the factors almost to zero.


class IalsParameters(RankerParameters):
    n_factors: int = Field(default=64, ge=1, le=4096, description="the rank")
    n_epochs: int = create_n_epochs_field(15)
    reg: float | None = Field(
        default=None, gt=0, description="λ, the L2 penalty on a row; unset: 30, less on tiny data"
    )
    alpha: float = Field(default=2, ge=0, description="an interaction's confidence is 1 + α·x")
    reg_power: float = Field(
        default=0, ge=0, le=1, description="a row's λ grows as its total confidence to this power"
    )
    cg_steps: int = Field(
        default=3, ge=1, le=10_000, description="conjugate gradient steps per row"
    )


class Ials(FactorRanker[IalsParameters], IterativeFitMixin[IalsParameters]):
    """p_u·q_i, minimising Σ c_ui (r_ui − p_u·q_i)² + λ Σ ‖row‖² over all pairs.

    r_ui is 1 for an interaction and 0 otherwise. The confidence c is 1 + α·x (Hu, Koren and
    Volinsky, 2008), and λ may grow with a row's total confidence (Rendle et al., 2022).
    docs/rankers.md converts their settings, and those of the implicit library, to these parameters.
    A user with no history gets the popular items.
    """

    Params = IalsParameters
    tags = Tags(
        least_score=1e-6,
        lambda_names=("reg",),
        lambda_powers=(-1, 3),
        search_space={
            "n_factors": Range(8, 256, log=True),
            "reg": Range(1.0, 300.0, log=True),
            "alpha": Range(0.3, 100.0, log=True),
        },
    )
    state_names = (*FactorRanker.state_names, "reg")

    @override
    def memory_needed(self, n_users: int, n_items: int, n_ratings: int) -> int:
        width = compute_padded_width(self.params.n_factors)
        return 4 * width * (n_users + n_items) + 16 * n_ratings

    @override
    def remarks(self) -> list[str]:
        maxima = (np.abs(factors).max() for factors in (self.user_factors, self.item_factors))
        if math.prod(maxima) > self.tags.least_score:
            return []
        return [f"reg = {self.reg:g} has shrunk the factors to zero. Lower `reg`."]

    @override
    def fit_epochs(self, ratings: Ratings, counts: Iterable[int]) -> Iterator[None]:
        params = self.params
        p, q = self.initialize_factors(ratings, params.n_factors)
        self.user_factors, self.item_factors = p, q
        by_user, by_item = params.build_confidence_matrices(ratings)
        self.reg = params.reg or self._compute_default_reg(by_user, ratings)
        half_epochs = [(by_item, p, q), (by_user, q, p)]
        for n_epochs in counts:
            for step in track_progress(2 * n_epochs):
                matrix, fixed, solution = half_epochs[step % 2]
                self._solve_factors(matrix, fixed, fixed.T @ fixed, solution, params.cg_steps)
            self.item_gram = q.T @ q
            yield

    def _compute_default_reg(self, by_user: CsrMatrix, ratings: Ratings) -> float:
        """Return _DEFAULT_REG, or σ / 2 if σ is below _MIN_SINGULAR_VALUE.

        σ is the largest singular value of the confidences. A λ above it shrinks all factors to 0.
        """
        max_degree = max(ratings.user_counts.max(), ratings.item_counts.max())
        confidences = 1 + self.params.alpha * by_user.values
        sigma = confidences.min() * math.sqrt(max_degree)  # A lower bound, which usually suffices.
        if sigma < _MIN_SINGULAR_VALUE:
            matrix = by_user.to_scipy(confidences.astype(np.float32), ratings.n_items)
            sigma = compute_truncated_svd(matrix, 1, self.seed, n_iterations=4).singular_values[0]
        return _DEFAULT_REG if sigma >= _MIN_SINGULAR_VALUE else float(sigma) / 2

    def _solve_factors(
        self,
        matrix: CsrMatrix,
        fixed: Float32Array,
        gram: Float32Array,
        solution: Float32Array,
        n_steps: int,
    ) -> None:
        """Update the factors of one side, users or items, with those of the other side fixed.

        Args:
            matrix: The interactions x, with a row for each row of `solution`.
            fixed: The factors of the columns of `matrix`.
            gram: fixed.T @ fixed.
            solution: The initial factors, which are updated in place.
            n_steps: The maximum number of conjugate gradient steps per row.
        """
        params = self.params
        width = fixed.shape[1]
        regs = np.full(len(matrix), float(self.reg))
        if params.reg_power:
            regs *= (1 + params.alpha * compute_row_sums(matrix) / len(fixed)) ** params.reg_power
        arguments = (*matrix.arrays, float(params.alpha), regs, fixed, gram, n_steps, solution)
        run_blocks_parallel(
            partition_by_cost((matrix.row_lengths + width) * (width * n_steps), 2e7),
            _run_conjugate_gradients,
            *arguments,
            allocate_buffers=lambda: (allocate_padded_matrix(3, width),),
        )

    @override
    def fold_in(self, histories: CsrMatrix) -> Float32Array:
        factors = allocate_padded_matrix(len(histories), self.params.n_factors)
        n_steps = min(self.params.n_factors, 30)
        self._solve_factors(histories, self.item_factors, self.item_gram, factors, n_steps)
        return factors

    @override
    def set_state(self, state: Mapping[str, Any], n_users: int, n_items: int) -> None:
        super().set_state(state, n_users, n_items)
        with limit_blas_threads():
            self.item_gram = self.item_factors.T @ self.item_factors


@jit_inline
def _add_scaled_row(a: Float32Array, i: int, scale: Any, b: Float32Array, j: int) -> None:
    """Add scale·b[j] to a[i]."""
    for f in range(0, a.shape[1], SIMD_WIDTH):
        store_vector(a, i, f, load_vector(a, i, f) + scale * load_vector(b, j, f))


@jit_inline
def _add_interaction_terms(
    indices: IndexArray,
    data: FloatArray,
    alpha: Any,
    r: Any,
    fixed: Float32Array,
    buffer: Float32Array,
) -> None:
    """Add Σ ((c − 1) y·direction − r·c) y to the product, for y in fixed[indices].

    c is 1 + alpha·data. `r` is 1 to subtract the system's right-hand side, and 0 otherwise.
    Entries are processed four at a time, so that the CPU can pipeline their dot products. The last
    group is padded with copies of its final entry, which get a coefficient of 0.
    """
    width, last = fixed.shape[1], len(indices) - 1
    for e0 in range(0, len(indices), 4):
        e1, e2, e3 = min(e0 + 1, last), min(e0 + 2, last), min(e0 + 3, last)
        y0, y1 = np.uintp(indices[e0]), np.uintp(indices[e1])
        y2, y3 = np.uintp(indices[e2]), np.uintp(indices[e3])
        for entry in range(e0 + PREFETCH_DISTANCE, min(e0 + PREFETCH_DISTANCE + 4, last + 1)):
            for f in range(0, width, SIMD_WIDTH):
                prefetch_address(fixed, indices[entry], f)
        d0 = d1 = d2 = d3 = zeros()
        for f in range(0, width, SIMD_WIDTH):
            direction = load_vector(buffer, _DIRECTION, f)
            d0 += load_vector(fixed, y0, f) * direction
            d1 += load_vector(fixed, y1, f) * direction
            d2 += load_vector(fixed, y2, f) * direction
            d3 += load_vector(fixed, y3, f) * direction
        s0 = alpha * np.float32(data[e0]) * (sum_lanes(d0) - r) - r
        s1 = (alpha * np.float32(data[e1]) * (sum_lanes(d1) - r) - r) * np.float32(e1 > e0)
        s2 = (alpha * np.float32(data[e2]) * (sum_lanes(d2) - r) - r) * np.float32(e2 > e1)
        s3 = (alpha * np.float32(data[e3]) * (sum_lanes(d3) - r) - r) * np.float32(e3 > e2)
        for f in range(0, width, SIMD_WIDTH):
            product = load_vector(buffer, _PRODUCT, f)
            product += s0 * load_vector(fixed, y0, f)
            product += s1 * load_vector(fixed, y1, f)
            product += s2 * load_vector(fixed, y2, f)
            product += s3 * load_vector(fixed, y3, f)
            store_vector(buffer, _PRODUCT, f, product)


@jit_kernel
def _run_conjugate_gradients(
    start_row: int,
    stop_row: int,
    indptr: IntArray,
    indices: IndexArray,
    data: FloatArray,
    alpha: float,
    regs: FloatArray,
    fixed: Float32Array,
    gram: Float32Array,
    n_steps: int,
    solution: Float32Array,
    buffer: Float32Array,
) -> None:
    """Solve (YᵀY + Σ (c − 1) y yᵀ + λI) x = Σ c y for each x in solution[start_row:stop_row].

    Y is `fixed`, λ is the row's entry of `regs`, and the sums are over the row's interactions.
    Each x starts from its current value.
    """
    width = fixed.shape[1]
    for row in range(start_row, stop_row):
        start, stop = indptr[row], indptr[row + 1]
        entries = indices[start:stop], data[start:stop]
        squared_norm = np.float32(0)
        for f in range(0, width, SIMD_WIDTH):
            store_vector(buffer, _DIRECTION, f, load_vector(solution, row, f))
        # Step 0 uses x as the direction, to compute the initial residual.
        for step in range(n_steps + 1):
            for f in range(0, width, SIMD_WIDTH):
                sum0 = regs[row] * load_vector(buffer, _DIRECTION, f)
                sum1 = sum2 = sum3 = zeros()
                for j in range(0, width, 4):
                    sum0 += buffer[_DIRECTION, j] * load_vector(gram, j, f)
                    sum1 += buffer[_DIRECTION, j + 1] * load_vector(gram, j + 1, f)
                    sum2 += buffer[_DIRECTION, j + 2] * load_vector(gram, j + 2, f)
                    sum3 += buffer[_DIRECTION, j + 3] * load_vector(gram, j + 3, f)
                store_vector(buffer, _PRODUCT, f, (sum0 + sum1) + (sum2 + sum3))
            rhs_weight = np.float32(step == 0)
            _add_interaction_terms(*entries, np.float32(alpha), rhs_weight, fixed, buffer)
            if step:
                step_size = squared_norm / dot(buffer, _DIRECTION, buffer, _PRODUCT)
                _add_scaled_row(solution, row, step_size, buffer, _DIRECTION)
                _add_scaled_row(buffer, _RESIDUAL, -step_size, buffer, _PRODUCT)
            else:
                for f in range(0, width, SIMD_WIDTH):
                    store_vector(buffer, _RESIDUAL, f, 0 - load_vector(buffer, _PRODUCT, f))
            previous_squared_norm = squared_norm
            squared_norm = dot(buffer, _RESIDUAL, buffer, _RESIDUAL)
            if squared_norm < 1e-18:
                break
            beta = squared_norm / previous_squared_norm if step else np.float32(0)
            for f in range(0, width, SIMD_WIDTH):
                momentum = beta * load_vector(buffer, _DIRECTION, f)
                store_vector(buffer, _DIRECTION, f, load_vector(buffer, _RESIDUAL, f) + momentum)
