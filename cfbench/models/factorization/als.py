"""The original study's two matrix factorisations by alternating least squares (ALS)."""

from collections.abc import Iterable, Iterator
from copy import replace
from typing import Literal, NamedTuple, override

import numpy as np
from pydantic import Field

from cfbench._arrays import Float32Array, FloatArray
from cfbench._compute.simd import allocate_padded_matrix
from cfbench._runtime.parallel import track_progress
from cfbench.data.interactions import Ratings
from cfbench.models.base import EpochModel
from cfbench.models.baselines.regression import fit_ridge_biases
from cfbench.models.factorization.base import (
    FactorModel,
    NormalInitParameters,
    create_n_epochs_field,
)
from cfbench.models.factorization.ridge import CholeskyRidge, LsmrRidge
from cfbench.tuning.space import Range

_SOLVERS = {"cholesky": CholeskyRidge, "lsmr": LsmrRidge}
_ZERO_FACTOR_TOLERANCE = 1e-3  # Relative to the range of b_u + b_i.


class _AlsState(NamedTuple):
    """The solver and the parameters of the users, or of the items."""

    solver: CholeskyRidge
    bias: FloatArray
    factors: Float32Array


class AlsParameters(NormalInitParameters):
    """The parameters of svd-als1 and svd-als2."""

    n_epochs: int = create_n_epochs_field(5)
    reg: float = Field(default=4, gt=0, description="λ of each solve, not scaled by rating count")
    reg_bias: float = Field(default=4, ge=0, description="λ of the initial baseline-regression")
    solver: Literal["cholesky", "lsmr"] = Field(
        default="cholesky", description="lsmr is the study's slow solver, called once per row"
    )


class AlsWithFixedBiases(FactorModel[AlsParameters], EpochModel[AlsParameters]):
    """w₀ + b_u + b_i + p_u·q_i: baseline-regression, plus factors fitted to its residuals.

    Each epoch solves a ridge problem per item, then one per user. With zero epochs or zero factors
    it is the baseline. An unknown user or item has zero bias and zero factors.
    """

    Params = AlsParameters
    tags = replace(
        FactorModel.tags,
        lambda_names=("reg",),
        search_space={
            "n_factors": Range(2, 200, log=True),
            "n_epochs": Range(2, 15),
            "reg": Range(0.3, 100.0, log=True),
            "reg_bias": Range(0.3, 100.0, log=True),
        },
    )
    has_trainable_biases = False

    @override
    def fit_epochs(self, ratings: Ratings, counts: Iterable[int]) -> Iterator[None]:
        params = self.params
        # A trainable bias is the coefficient of an extra column, which is 1 in the fixed factors.
        rank = params.n_factors + (self.has_trainable_biases and params.n_factors > 0)
        self.set_biases(fit_ridge_biases(ratings, params.reg_bias))
        self.user_factors = params.initialize_factors(self.seed, 0, ratings.n_users, min_width=rank)
        self.item_factors = allocate_padded_matrix(ratings.n_items, rank)
        solver_class = _SOLVERS[params.solver]
        items = _AlsState(solver_class(ratings.by_item, rank), self.item_bias, self.item_factors)
        users = _AlsState(solver_class(ratings.by_user, rank), self.user_bias, self.user_factors)
        for n_epochs in counts:
            for step in track_progress(2 * n_epochs if rank else 0):
                self._update_factors(*((users, items) if step % 2 else (items, users)))
            self.user_factors[:, params.n_factors : rank] = 0
            yield

    @override
    def remarks(self) -> list[str]:
        rank = self.params.n_factors
        max_user_norm, max_item_norm = (
            np.sqrt(np.einsum("ij,ij->i", factors, factors).max())
            for factors in (self.user_factors[:, :rank], self.item_factors[:, :rank])
        )
        tolerance = _ZERO_FACTOR_TOLERANCE * (np.ptp(self.user_bias) + np.ptp(self.item_bias))
        # The product of the largest norms bounds every |p_u·q_i|.
        if rank and max_user_norm * max_item_norm < tolerance:
            return ["Its factors are practically zero, so it predicts from its biases alone."]
        return []

    def _update_factors(self, state: _AlsState, fixed: _AlsState) -> None:
        """Solve for `state.factors`, and for `state.bias` if it is trainable, given `fixed`."""
        ratings, bias_column = state.solver.ratings, self.params.n_factors
        targets = ratings.values - (self.offset + fixed.bias).take(ratings.others)
        if self.has_trainable_biases:
            fixed.factors[:, bias_column] = 1
        else:
            targets -= ratings.broadcast_rows(state.bias)
        penalties = np.full(len(ratings), float(self.params.reg))
        state.solver.solve_rows(targets, fixed.factors, penalties, out=state.factors)
        if self.has_trainable_biases:
            state.bias[:] = state.factors[:, bias_column]


class AlsWithBiases(AlsWithFixedBiases):
    """w₀ + b_u + b_i + p_u·q_i, initialised as in svd-als1, with the biases refitted.

    Each solve includes that item's or user's bias as one more penalised coefficient; w₀ stays
    fixed. An unknown user or item has zero bias and zero factors.
    """

    has_trainable_biases = True

    @property
    @override
    def rank(self) -> int:
        """`n_factors`, which excludes the column of ones that `item_factors` has for b_u."""
        return self.params.n_factors
