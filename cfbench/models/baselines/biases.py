"""Models of the form offset + b_u + b_i."""

from copy import replace
from typing import Any, ClassVar, Literal, NamedTuple, Self, override

import numpy as np
from pydantic import Field, model_validator

from cfbench._arrays import Array, FloatArray, IndexArray
from cfbench._runtime.cache import cache_by_arguments
from cfbench._runtime.parallel import track_progress
from cfbench.data.interactions import Pairs, Ratings, lookup
from cfbench.models.base import Model, Parameters
from cfbench.models.baselines.regression import fit_ridge_biases
from cfbench.models.factorization.sgd_kernels import SgdRates, run_sgd
from cfbench.models.output_checks import validate_no_divergence
from cfbench.models.tags import Tags
from cfbench.tuning.space import Range


class Biases(NamedTuple):
    """The terms of offset + b_u + b_i, with one bias per training user and item."""

    offset: float
    user_bias: FloatArray
    item_bias: FloatArray


class BiasModel[P: Parameters](Model[P]):
    """Predicts offset + b_u + b_i, where an unknown user or item has zero bias."""

    state_names: ClassVar[tuple[str, ...]] = ("offset", "user_bias", "item_bias")
    tags = Tags(predicts_in_pieces=True)

    def set_biases(self, biases: tuple[float, FloatArray, FloatArray]) -> None:
        """Set `offset`, `user_bias` and `item_bias`, in that order."""
        self.offset, self.user_bias, self.item_bias = biases

    @override
    def predict(self, pairs: Pairs) -> FloatArray:
        return (
            self.offset + lookup(self.user_bias, pairs.users) + lookup(self.item_bias, pairs.items)
        )

    @override
    def score_users(self, users: IndexArray, n_items: int) -> Array:
        return np.add.outer(self.offset + lookup(self.user_bias, users), self.item_bias)

    @property
    def user_reg(self) -> float:
        """The L2 penalty on b_u that `with_history` uses."""
        return 0

    @override
    def with_history(self, history: Ratings, train: Ratings) -> Model[Any]:
        user_bias = solve_user_biases(history, self.offset + self.item_bias, self.user_reg)
        return self.replaced(user_bias=user_bias)


def solve_user_biases(ratings: Ratings, item_baselines: FloatArray, reg: float) -> FloatArray:
    """Return the b_u that minimise Σ (r − item_baselines[i] − b_u)² + reg · Σ b_u²."""
    residual_sums = np.bincount(ratings.users, ratings.values - item_baselines[ratings.items])
    return np.asarray(residual_sums / (ratings.user_counts + reg))


class BaselineMean(BiasModel[Parameters]):
    """μ + b_u + b_i, where each bias is that user's or item's mean rating minus μ.

    An unknown user or item has zero bias.
    """

    @override
    def fit(self, ratings: Ratings) -> None:
        user_bias = ratings.by_user.compute_row_means() - ratings.mean
        item_bias = ratings.by_item.compute_row_means() - ratings.mean
        self.set_biases((ratings.mean, user_bias, item_bias))

    @override
    def with_history(self, history: Ratings, train: Ratings) -> Model[Any]:
        return self.replaced(user_bias=history.by_user.compute_row_means() - self.offset)


class BaselineRegressionParameters(Parameters):
    reg: float = Field(default=4, ge=0, description="λ, the penalty on w₀ and every bias")


class BaselineRegression(BiasModel[BaselineRegressionParameters]):
    """w₀ + b_u + b_i, by ridge regression on the one-hot design, solved with LSMR.

    The intercept w₀ has the same penalty as the biases. An unknown user or item has zero bias.
    """

    Params = BaselineRegressionParameters
    tags = replace(
        BiasModel.tags, lambda_names=("reg",), search_space={"reg": Range(0.1, 100.0, log=True)}
    )

    @override
    def fit(self, ratings: Ratings) -> None:
        self.set_biases(fit_ridge_biases(ratings, self.params.reg))

    @property
    @override
    def user_reg(self) -> float:
        return self.params.reg


class BaselineOptions(Parameters):
    """The settings of `fit_baseline`, which are those of Surprise's `bsl_options`."""

    method: Literal["als", "sgd"] = Field(default="als", description="how the biases are fitted")
    n_epochs: int | None = Field(default=None, ge=0, description="unset: 10 for als, 20 for sgd")
    reg_u: float = Field(default=15, ge=0, description="als: the penalty on user biases")
    reg_i: float = Field(default=10, ge=0, description="als: the penalty on item biases")
    reg: float = Field(default=0.02, ge=0, description="sgd: the penalty on all biases")
    learning_rate: float = Field(default=0.005, ge=0, description="sgd: the learning rate")

    @model_validator(mode="after")
    def _reject_unused_options(self) -> Self:
        unused_names = ("reg", "learning_rate") if self.method == "als" else ("reg_u", "reg_i")
        for name in unused_names:
            if getattr(self, name) != type(self).model_fields[name].default:
                raise ValueError(f"{name} has no effect with method {self.method}")
        return self


@cache_by_arguments
def fit_baseline(ratings: Ratings, options: BaselineOptions) -> Biases:
    """Fit Surprise's baseline estimates by ALS or SGD. The offset is the training mean."""
    biases = Biases(ratings.mean, np.zeros(ratings.n_users), np.zeros(ratings.n_items))
    mean, user_bias, item_bias = biases
    by_user, by_item = ratings.by_user, ratings.by_item
    if options.method == "sgd":
        empty_factors: Any = np.zeros((max(ratings.n_users, ratings.n_items), 0), np.float32)
        rates = SgdRates(options.learning_rate, options.reg)
        n_epochs = 20 if options.n_epochs is None else options.n_epochs
        run_sgd(by_user, n_epochs, biases, empty_factors, empty_factors, (rates,) * 4)
        # Checked here, since k-NN would treat NaN similarities as an absence of neighbours.
        validate_no_divergence(mean + np.append(user_bias, item_bias), ratings.scale)
        return biases
    item_sums = by_item.sum_rows(by_item.values - mean)
    user_sums = by_user.sum_rows(by_user.values - mean)
    item_denominators = options.reg_i + by_item.row_lengths
    user_denominators = options.reg_u + by_user.row_lengths
    for _ in track_progress(10 if options.n_epochs is None else options.n_epochs):
        item_residuals = item_sums - by_item.sum_rows(user_bias.take(by_item.others))
        item_bias[:] = item_residuals / item_denominators
        user_residuals = user_sums - by_user.sum_rows(item_bias.take(by_user.others))
        user_bias[:] = user_residuals / user_denominators
    return biases


class BaselineAlsParameters(Parameters):
    bsl_options: BaselineOptions = Field(default_factory=BaselineOptions)


BASELINE_SEARCH_SPACE = {
    "bsl_options.reg_u": Range(0.3, 100.0, log=True),
    "bsl_options.reg_i": Range(0.3, 100.0, log=True),
}


class BaselineAls(BiasModel[BaselineAlsParameters]):
    """μ + b_u + b_i, by alternating closed-form updates, items first (Koren, 2010).

    An unknown user or item has zero bias.
    """

    Params = BaselineAlsParameters
    tags = replace(
        BiasModel.tags,
        surprise_class="BaselineOnly",
        lambda_names=tuple(BASELINE_SEARCH_SPACE),
        search_space=BASELINE_SEARCH_SPACE,
    )

    @override
    def fit(self, ratings: Ratings) -> None:
        self.set_biases(fit_baseline(ratings, self.params.bsl_options))

    @property
    @override
    def user_reg(self) -> float:
        return self.params.bsl_options.reg_u
