"""The member models of `auto`, and the features that its residual models take."""

from copy import replace
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from cfbench._arrays import Array, Float32Array, FloatArray, IndexArray
from cfbench.data.interactions import Pairs, Ratings, lookup
from cfbench.data.sparse import CsrMatrix
from cfbench.models.auto_rating.neighbour_residuals import compute_neighbour_residuals
from cfbench.models.auto_rating.temporal_features import TemporalFeatureExtractor
from cfbench.models.baselines.biases import BaselineRegression
from cfbench.models.bayesian_mf.model import BayesianMf

# Replaces NaN in tree features. It is below every real value, so one split can isolate it.
_MISSING_VALUE = -1e30
_SLOPE_DAMPING = 2.5  # The ridge penalty on a residual slope, for a rating scale of 1 to 5.
# The linear features that remain valid after the training period: the difference from the baseline,
# the user's residuals on similar items (two columns), and the user's slope correction.
TIME_INVARIANT_COLUMNS = [1, 2, 3, 4]


class ResidualFeatures(NamedTuple):
    """The input of a residual model, with a row per pair.

    Attributes:
        base_predictions: The predictions of bayesian-mf, clipped to the rating scale.
        linear_features: Candidate corrections, of which ridge regression fits a weighted sum.
        tree_features: The features for the boosted trees. It has no columns if they are not needed.
    """

    base_predictions: FloatArray
    linear_features: FloatArray
    tree_features: Float32Array


class _RatingStatistics:
    """Summary statistics of the ratings of each user, or of each item."""

    def __init__(
        self,
        indices: IndexArray,
        ratings: Ratings,
        fitted_values: FloatArray,
        counterpart_log_counts: FloatArray,
    ) -> None:
        """Compute the statistics of `ratings`, grouped by `indices`.

        Args:
            indices: The user index, or item index, of each rating.
            ratings: The ratings to summarise.
            fitted_values: The prediction of bayesian-mf for each rating.
            counterpart_log_counts: For each rating, the log rating count of its item if `indices`
                are users, or of its user if they are items.
        """
        counts, values = np.bincount(indices), ratings.values
        low, high = ratings.scale

        def compute_means(row_values: Array) -> FloatArray:
            return np.asarray(np.bincount(indices, row_values) / counts)

        means = compute_means(values)
        self.mean_fitted_values = compute_means(fitted_values)
        min_values, max_values = np.full(len(counts), np.inf), np.full(len(counts), -np.inf)
        np.minimum.at(min_values, indices, values)
        np.maximum.at(max_values, indices, values)
        self.location_statistics = [means, min_values, max_values]
        self.distribution_statistics = [
            counts,
            np.sqrt(compute_means((values - means[indices]) ** 2)),
            compute_means(values == low),
            compute_means(values == high),
            compute_means(counterpart_log_counts),
        ]
        # Regress the residuals on the centred fitted values. A positive slope means that the
        # ratings vary more than the model predicts.
        deviations = fitted_values - self.mean_fitted_values[indices]
        damping = _SLOPE_DAMPING * ((high - low) / 4) ** 2 / counts
        covariances = compute_means(deviations * (values - fitted_values))
        self.residual_slopes = covariances / (compute_means(deviations**2) + damping + 1e-300)

    def compute_features(
        self, indices: IndexArray, predictions: FloatArray
    ) -> tuple[FloatArray, list[FloatArray]]:
        """Return the slope correction to `predictions`, and a list of tree features.

        For an unknown index, the correction is 0 and the tree features are NaN.
        """
        deviations = predictions - lookup(self.mean_fitted_values, indices, np.nan)
        locations = [
            lookup(values, indices, np.nan) - predictions for values in self.location_statistics
        ]
        statistics = [lookup(values, indices, np.nan) for values in self.distribution_statistics]
        correction = np.nan_to_num(deviations * lookup(self.residual_slopes, indices))
        return correction, [deviations, *locations, *statistics]


@dataclass(frozen=True, eq=False)
class MemberModels:
    """The fitted members of `auto`, with cached statistics for computing features.

    Attributes:
        bayesian: The model whose predictions are corrected.
        baseline: The baseline, whose difference from those predictions is a feature.
        train: The ratings that both were fitted on.
        original_members: After a fold-in, the members before it, which have the item statistics.
        history: After a fold-in, the ratings of the new users, who replace those of `train`.
    """

    bayesian: BayesianMf
    baseline: BaselineRegression
    train: Ratings
    original_members: MemberModels | None = None
    history: Ratings | None = None

    def fold_in_history(self, history: Ratings) -> MemberModels:
        """Return members with the same items, whose users are those of `history`."""
        bayesian = self.bayesian.with_history(history, self.train)
        baseline = self.baseline.with_history(history, self.train)
        return MemberModels(bayesian, baseline, self.train, self, history)  # type: ignore[arg-type]

    @property
    def _user_ratings(self) -> Ratings:
        """The ratings of the current users: `history` after a fold-in, and otherwise `train`."""
        return self.history or self.train

    @property
    def has_timestamps(self) -> bool:
        """Whether both `train` and, if there is one, `history` have timestamps."""
        return self.train.times is not None and self._user_ratings.times is not None

    @cached_property
    def _fitted_values(self) -> FloatArray:
        return self.bayesian.predict(self._user_ratings)

    def _compute_residuals(self) -> FloatArray:
        return self._user_ratings.values - self._fitted_values

    @cached_property
    def _residuals_by_user(self) -> CsrMatrix:
        return replace(self._user_ratings, values=self._compute_residuals()).by_user

    @cached_property
    def _user_statistics(self) -> _RatingStatistics:
        ratings = self._user_ratings
        log_counts = np.log(self.train.item_counts)[ratings.items]
        return _RatingStatistics(ratings.users, ratings, self._fitted_values, log_counts)

    @cached_property
    def _item_statistics(self) -> _RatingStatistics:
        if self.original_members:
            return self.original_members._item_statistics
        train = self.train
        log_counts = np.log(train.user_counts)[train.users]
        return _RatingStatistics(train.items, train, self._fitted_values, log_counts)

    @cached_property
    def _temporal_extractor(self) -> TemporalFeatureExtractor:
        return TemporalFeatureExtractor(self._user_ratings, self._compute_residuals())

    def compute_features(
        self, pairs: Pairs, include_temporal_features: bool, include_tree_features: bool
    ) -> ResidualFeatures:
        """Compute the features of `pairs`. Saved residual models depend on the column order."""
        bayesian, scale, users, items = self.bayesian, self.train.scale, pairs.users, pairs.items
        predictions = bayesian.predict(pairs).clip(*scale)
        residuals, weights = compute_neighbour_residuals(pairs, self.train, self._residuals_by_user)
        user_correction, user_features = self._user_statistics.compute_features(users, predictions)
        item_correction, item_features = self._item_statistics.compute_features(items, predictions)
        corrections = [
            predictions - self.train.mean,
            self.baseline.predict(pairs).clip(*scale) - predictions,
            *residuals.T,
            user_correction,
            item_correction,
        ]
        context = [*user_features, *item_features, *weights.T]
        if include_temporal_features:
            static_predictions = bayesian.predict(Pairs(users, items)).clip(*scale)
            extractor = self._temporal_extractor
            temporal_corrections, temporal_context = extractor.compute_features(pairs, predictions)
            corrections += [static_predictions - predictions, *temporal_corrections]
            context += temporal_context
        columns = np.zeros((0, len(pairs)), np.float32)
        if include_tree_features:
            context += [
                lookup(bayesian.user_bias, users, np.nan),
                lookup(bayesian.user_noise_variances, users, np.nan),
                lookup(bayesian.item_bias, items, np.nan),
                lookup(bayesian.item_noise_multipliers, items, np.nan),
            ]
            columns = np.array([*corrections, *context, bayesian.predict_std(pairs)], np.float32)
        tree_features = np.nan_to_num(columns, copy=False, nan=_MISSING_VALUE).T
        return ResidualFeatures(predictions, np.array(corrections).T, tree_features)
