"""Matrix factorisation by stochastic gradient descent (SGD): svd-sgd and svdpp."""

from collections.abc import Iterable, Iterator
from copy import replace
from typing import Any, override

import numpy as np
from pydantic import Field

from cfbench._arrays import Float32Array
from cfbench.data.interactions import Ratings
from cfbench.models.baselines.biases import Biases
from cfbench.models.factorization.base import (
    NormalInitParameters,
    create_n_epochs_field,
    create_n_factors_field,
)
from cfbench.models.factorization.rescaling import RescaledFactorModel, RescalingParameters
from cfbench.models.factorization.sgd_kernels import SgdRates, run_sgd
from cfbench.tuning.space import Range


def _create_override_field(shared_name: str, symbol: str) -> Any:
    """Return an optional field that overrides the parameter `shared_name` for the term `symbol`."""
    return Field(default=None, ge=0, description=f"overrides {shared_name} for {symbol}")


class SgdParameters(NormalInitParameters, RescalingParameters):
    """The parameters that svd-sgd and svdpp share."""

    n_epochs: int = create_n_epochs_field(20)
    lr_all: float = Field(default=0.005, ge=0, description="the learning rate")
    reg_all: float = Field(default=0.02, ge=0, description="λ, applied at each step")
    lr_bu: float | None = _create_override_field("lr_all", "b_u")
    lr_bi: float | None = _create_override_field("lr_all", "b_i")
    lr_pu: float | None = _create_override_field("lr_all", "p_u")
    lr_qi: float | None = _create_override_field("lr_all", "q_i")
    reg_bu: float | None = _create_override_field("reg_all", "b_u")
    reg_bi: float | None = _create_override_field("reg_all", "b_i")
    reg_pu: float | None = _create_override_field("reg_all", "p_u")
    reg_qi: float | None = _create_override_field("reg_all", "q_i")

    def resolve_rates(self, *suffixes: str) -> tuple[SgdRates, ...]:
        """Return (lr_<suffix>, reg_<suffix>) for each suffix, defaulting to lr_all and reg_all."""

        def get_value(prefix: str, suffix: str) -> float:
            value = getattr(self, f"{prefix}_{suffix}")
            return float(getattr(self, f"{prefix}_all") if value is None else value)

        return tuple(
            SgdRates(get_value("lr", suffix), get_value("reg", suffix)) for suffix in suffixes
        )


class SvdParameters(SgdParameters):
    """The parameters of svd-sgd."""

    biased: bool = Field(default=True, description="whether μ + b_u + b_i is added")


class SvdSgd(RescaledFactorModel[SvdParameters]):
    """μ + b_u + b_i + p_u·q_i, by stochastic gradient descent (Koren, Bell and Volinsky, 2009).

    An unknown user or item has zero bias and zero factors. Without biases, μ is predicted for it.
    """

    Params = SvdParameters
    tags = replace(
        RescaledFactorModel.tags,
        surprise_class="SVD",
        lambda_names=("reg_all",),
        lambda_powers=(-3, 1),
        search_space={
            "n_factors": Range(5, 200, log=True),
            "n_epochs": Range(10, 100, log=True),
            "lr_all": Range(0.002, 0.03, log=True),
            "reg_all": Range(0.01, 0.5, log=True),
            "init_std_dev": Range(0.005, 0.1, log=True),
        },
    )
    max_scale_range = 10

    @override
    def fit_rescaled_epochs(
        self, ratings: Ratings, biases: Biases, epoch_counts: Iterable[int]
    ) -> Iterator[tuple[Float32Array, Float32Array]]:
        params = self.params
        p = params.initialize_factors(self.seed, stream_index=0, row_count=ratings.n_users)
        q = params.initialize_factors(self.seed, stream_index=1, row_count=ratings.n_items)
        bias_rates = params.resolve_rates("bu", "bi") if params.biased else (SgdRates(0, 0),) * 2
        rates = bias_rates + params.resolve_rates("pu", "qi")
        for n_epochs in epoch_counts:
            run_sgd(ratings.by_user, n_epochs, biases, p, q, rates)
            yield p, q


class SvdppParameters(SgdParameters):
    """The parameters of svdpp."""

    n_factors: int = create_n_factors_field(20)
    lr_all: float = Field(default=0.007, ge=0, description="the learning rate")
    lr_yj: float | None = _create_override_field("lr_all", "y_j")
    reg_yj: float | None = _create_override_field("reg_all", "y_j")
    cache_ratings: bool = Field(default=False, description="speeds up the surprise engine only")


class Svdpp(RescaledFactorModel[SvdppParameters]):
    """μ + b_u + b_i + (p_u + Σ y_j / √|I_u|)·q_i, by stochastic gradient descent (Koren, 2008).

    The sum is over the items I_u that the user rated. An unknown user or item has zero bias and
    zero factors.
    """

    Params = SvdppParameters
    tags = replace(SvdSgd.tags, surprise_class="SVDpp")
    max_scale_range = 10

    @override
    def fit_rescaled_epochs(
        self, ratings: Ratings, biases: Biases, epoch_counts: Iterable[int]
    ) -> Iterator[tuple[Float32Array, Float32Array]]:
        params, by_user = self.params, ratings.by_user
        p, q, y = (
            params.initialize_factors(self.seed, stream, row_count)
            for stream, row_count in enumerate([ratings.n_users, ratings.n_items, ratings.n_items])
        )
        user_weights = by_user.row_lengths.astype(np.float32) ** -0.5
        implicit_feedback = by_user.to_scipy(by_user.broadcast_rows(user_weights), len(y))
        rates = params.resolve_rates("bu", "bi", "pu", "qi", "yj")
        for n_epochs in epoch_counts:
            run_sgd(by_user, n_epochs, biases, p, q, rates, implicit_factors=y)
            user_factors = implicit_feedback @ y
            user_factors += p
            yield user_factors, q
