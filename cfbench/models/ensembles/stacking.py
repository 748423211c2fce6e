"""Feature-weighted linear stacking, whose weights depend on user and item activity."""

from copy import replace
from typing import override

import numpy as np
from scipy.optimize import nnls

from cfbench._arrays import FloatArray, iter_chunks
from cfbench._runtime.parallel import parallel_map
from cfbench.models.base import Ensemble, EnsembleParameters, Evidence
from cfbench.models.ensembles.linear import compute_weighted_sum, fit_ridge_cv

_MAX_FIT_ROWS = 200_000  # A larger cv set is subsampled.
# All ridge features share one penalty, so a feature's scale acts as the prior size of its effect.
_GAIN_SCALE = 0.5  # Of the feature that scales the base blend about the mean rating.
_OFFSET_SCALE = 0.2  # Of the constant feature, in standard deviations of the ratings.
_META_FEATURE_SCALE = 0.5  # Of each standardised meta-feature.


class StackingEnsemble(Ensemble[EnsembleParameters]):
    """Σ w_m·(member m's prediction), with weights that vary with the user's and item's activity.

    It starts from the least-squares non-negative weights that sum to 1. A ridge regression, its
    penalty chosen by leave-one-out, then lets the weights and the intercept vary with the user's
    and the item's numbers of training ratings (feature-weighted linear stacking: Sill, Takács,
    Mackey and Lin, 2009).
    """

    state_names = (
        *("base_weights", "intercept", "weights"),
        *("mean", "sd", "meta_feature_means", "meta_feature_sds"),
    )
    tags = replace(Ensemble.tags, fit_imports=("sklearn.linear_model",))

    @override
    def fit(self, evidence: Evidence, ratings: FloatArray) -> None:
        rows = slice(None, None, len(ratings) // _MAX_FIT_ROWS + 1)
        evidence, ratings = evidence[rows], ratings[rows]
        self.base_weights = _solve_convex_weights(evidence.predictions - ratings[:, None])
        self.mean, self.sd = float(ratings.mean()), float(ratings.std())
        raw_meta_features = _compute_meta_features(evidence)
        self.meta_feature_means = raw_meta_features.mean(axis=0)
        self.meta_feature_sds = raw_meta_features.std(axis=0) + 0.1
        base_blend, terms, meta_features = self._compute_features(evidence)
        products = (terms[:, :, None] * meta_features[:, None, :]).reshape(len(base_blend), -1)
        self.intercept, weights = fit_ridge_cv(products, ratings - base_blend)
        self.weights = weights.reshape(terms.shape[1], meta_features.shape[1])

    @override
    def predict(self, evidence: Evidence) -> FloatArray:
        def predict_chunk(rows: slice) -> FloatArray:
            base_blend, terms, meta_features = self._compute_features(evidence[rows])
            corrections = [compute_weighted_sum(terms, weights) for weights in self.weights.T]
            return np.asarray(base_blend + self.intercept + sum(meta_features.T * corrections))

        chunks = parallel_map(predict_chunk, iter_chunks(len(evidence), 10_000))
        return np.concatenate([[], *chunks])

    @override
    def member_weights(self) -> FloatArray:
        """Return the effective weights at the mean meta-features of the cv rows."""
        *corrections, gain, _ = self.weights[:, 0]
        base_factor = 1 + _GAIN_SCALE * gain - sum(corrections)
        return np.asarray(self.base_weights * base_factor + corrections)

    def _compute_features(self, evidence: Evidence) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Compute the base blend, and the two sets of columns whose products correct it.

        Returns:
            The blend by `base_weights`; the terms, which are each member's deviation from that
            blend, the centred blend and a constant; and a column of ones followed by the
            standardised meta-features.
        """
        base_blend = compute_weighted_sum(evidence.predictions, self.base_weights)
        terms = [
            *(evidence.predictions.T - base_blend),
            _GAIN_SCALE * (base_blend - self.mean),
            np.full(len(base_blend), _OFFSET_SCALE * self.sd),
        ]
        centred = _compute_meta_features(evidence) - self.meta_feature_means
        z_scores = centred / self.meta_feature_sds
        meta_features = [np.ones(len(base_blend)), *(_META_FEATURE_SCALE * z_scores.T)]
        return base_blend, np.stack(terms).T, np.stack(meta_features).T


def _compute_meta_features(evidence: Evidence) -> FloatArray:
    """Return the columns log(1 + n) and 1 / (1 + n), where n is the user's or the item's count."""
    log_counts = [np.log1p(evidence.user_counts), np.log1p(evidence.item_counts)]
    inverse_counts = [1 / (1 + evidence.user_counts), 1 / (1 + evidence.item_counts)]
    return np.stack([*log_counts, *inverse_counts]).T


def _solve_convex_weights(errors: FloatArray) -> FloatArray:
    """Minimise ‖errors·w‖ over w ≥ 0 with Σw = 1.

    It solves a non-negative least-squares problem with Σw = 1 as an extra row. That solution
    differs from the constrained one only by a scale factor, which normalisation removes.
    """
    n_members = errors.shape[1]
    r_factor = np.linalg.qr(errors / (np.linalg.norm(errors) or 1), mode="r")
    system = np.vstack([r_factor, np.ones(n_members)])
    weights = nnls(system, np.append(np.zeros(len(r_factor)), 1), maxiter=100 * n_members)[0]
    return np.asarray(weights / weights.sum())
