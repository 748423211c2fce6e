"""The two linear ensembles of the original study: a weighted mean, and ridge regression."""

from copy import replace
from typing import override

import numpy as np

from cfbench._arrays import FloatArray
from cfbench.errors import ModelError
from cfbench.models.base import Ensemble, EnsembleParameters, Evidence


def compute_weighted_sum(columns: FloatArray, weights: FloatArray) -> FloatArray:
    """Compute `columns @ weights` so that no row's rounding depends on the other rows."""
    total = np.zeros(len(columns))
    for column, weight in zip(columns.T, weights, strict=True):
        total += weight * column
    return total


class LinearEnsemble(Ensemble[EnsembleParameters]):
    """Base class of ensembles that predict intercept + Σ w_m·(member m's prediction)."""

    state_names = ("intercept", "weights")
    intercept: float
    weights: FloatArray

    @override
    def predict(self, evidence: Evidence) -> FloatArray:
        return self.intercept + compute_weighted_sum(evidence.predictions, self.weights)

    @override
    def member_weights(self) -> FloatArray:
        return self.weights


class WeightedMeanEnsemble(LinearEnsemble):
    """The mean of the members' predictions, weighted by their cv R².

    A model in `members` whose cv R² is negative has weight 0.
    """

    @override
    def fit(self, evidence: Evidence, ratings: FloatArray) -> None:
        mses = np.array([np.square(column - ratings).mean() for column in evidence.predictions.T])
        explained_variances = np.maximum(ratings.var() - mses, 0)
        if ratings.min() == ratings.max():  # R² is undefined, so the weights are equal.
            explained_variances[:] = 1
        if not explained_variances.any():
            raise ModelError("no member has a cv R² above 0; list a better model in `members`")
        self.intercept = 0.0
        self.weights = explained_variances / explained_variances.sum()


class RidgeEnsemble(LinearEnsemble):
    """Ridge regression on the members' predictions, its penalty chosen by leave-one-out on cv."""

    tags = replace(LinearEnsemble.tags, fit_imports=("sklearn.linear_model",))

    @override
    def fit(self, evidence: Evidence, ratings: FloatArray) -> None:
        self.intercept, self.weights = fit_ridge_cv(evidence.predictions, ratings)


def fit_ridge_cv(features: FloatArray, targets: FloatArray) -> tuple[float, FloatArray]:
    """Return (intercept, weights) of a ridge regression, its penalty chosen by leave-one-out."""
    from sklearn.linear_model import RidgeCV

    if len(targets) < 2:
        raise ModelError(
            f"expected at least 2 cv rows to choose the ridge penalty, got {len(targets)}; "
            "increase the cv fraction of `split`"
        )
    penalties = np.logspace(-2, 6, 17) * (targets.var() or 1)
    ridge = RidgeCV(alphas=penalties).fit(features, targets)
    return float(ridge.intercept_), ridge.coef_
