"""Confidence intervals and significance tests for metrics, by a cluster bootstrap over users.

One user's errors are correlated, so resampling rows would give intervals that are too narrow.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cfbench._arrays import Array, FloatArray

CONFIDENCE_LEVEL = 0.95
RESAMPLE_COUNT = 2000
MIN_BOOTSTRAP_USERS = 10  # With fewer users, intervals and p-values are NaN.
# More users than this are assigned at random to this many groups, which are resampled instead.
_MAX_GROUPS = 2000


class PairedDifferences(NamedTuple):
    """Each model's score minus a reference model's, with simultaneous intervals and p-values.

    Where no test was possible, the p-value is NaN, and `is_tied` and `is_significant` are false.
    """

    values: FloatArray
    half_widths: FloatArray
    p_values: FloatArray

    def is_tied(self, model_index: int) -> bool:
        """Return whether the model was tested, and does not differ significantly."""
        return bool(self.p_values[model_index] > 1 - CONFIDENCE_LEVEL)

    def is_significant(self, model_index: int) -> bool:
        """Return whether the model differs significantly from the reference."""
        return bool(self.p_values[model_index] <= 1 - CONFIDENCE_LEVEL)


@dataclass(frozen=True, eq=False)
class BootstrapScores:
    """The bootstrap distribution of one metric for several models.

    Attributes:
        observed: Each model's score on the original sample.
        resamples: The scores with shape (n_resamples, n_models), which may be NaN.
    """

    observed: FloatArray
    resamples: FloatArray

    @classmethod
    def from_model_scores(cls, scores_by_model: Iterable[FloatArray]) -> BootstrapScores:
        """Combine the arrays that one `ClusterBootstrap` returned for each model."""
        scores = np.column_stack(list(scores_by_model))
        return cls(scores[0], scores[1:])

    def compute_intervals(self) -> FloatArray:
        """Return percentile confidence intervals, with a row of (low, high) per model."""
        tail = (1 - CONFIDENCE_LEVEL) / 2
        return np.asarray(np.quantile(self.resamples, [tail, 1 - tail], axis=0).T)

    def compute_differences(
        self, reference_index: int, is_prespecified: bool = False
    ) -> PairedDifferences:
        """Compare each model with a reference, corrected by Westfall and Young's max-T method.

        The null distribution is that of the largest studentised difference in each resample.

        Args:
            reference_index: The index of the reference model.
            is_prespecified: Whether the reference was chosen in advance, so that the maximum is
                over only its pairs. A reference that was chosen for its score needs all pairs.
        """
        deviations = self.resamples - self.observed
        max_statistics = np.zeros(len(deviations))
        for model_index in [reference_index] if is_prespecified else range(deviations.shape[1]):
            paired_deviations = deviations - deviations[:, [model_index]]
            null_statistics = _compute_abs_t(paired_deviations, paired_deviations.std(axis=0))
            max_statistics = np.fmax(max_statistics, np.fmax.reduce(null_statistics, axis=1))
        differences = self.observed - self.observed[reference_index]
        std_errors = (deviations - deviations[:, [reference_index]]).std(axis=0)
        statistics = np.where(std_errors > 0, _compute_abs_t(differences, std_errors), np.inf)
        statistics[differences == 0] = 0
        exceedance_counts = (max_statistics[:, None] >= statistics).sum(axis=0)
        half_widths = np.quantile(max_statistics, CONFIDENCE_LEVEL) * std_errors
        p_values = (exceedance_counts + 1) / (len(max_statistics) + 1)
        p_values[np.isnan(std_errors)] = np.nan
        return PairedDifferences(differences, half_widths, p_values)


def _compute_abs_t(differences: FloatArray, std_errors: FloatArray) -> FloatArray:
    """Return the absolute t statistics, with 0 where a standard error is not positive."""
    return np.abs(differences) / np.where(std_errors > 0, std_errors, np.inf)


class ClusterBootstrap:
    """Resamples users with replacement, and computes a score as its mean over the splits.

    Each method returns the observed score, followed by the score in each of RESAMPLE_COUNT
    resamples. A user is drawn for all splits at once, since splits share users and even rows.

    Args:
        user_indices: The user of each test row, or of each list, as consecutive indices from 0.
        split_indices: The split of each, likewise.
        seed: The seed of the random number generator.
    """

    def __init__(self, user_indices: Array, split_indices: Array, seed: int = 0) -> None:
        self._n_users = int(user_indices.max()) + 1
        n_groups, n_splits = min(self._n_users, _MAX_GROUPS), int(split_indices.max()) + 1
        rng = np.random.default_rng(seed)
        self._shape = (n_groups, n_splits)
        group_by_user = rng.permutation(self._n_users) % n_groups
        self._cell_indices = group_by_user[user_indices] * n_splits + split_indices
        draws = rng.integers(n_groups, size=(RESAMPLE_COUNT, n_groups))
        draw_counts = [np.bincount(draw, minlength=n_groups) for draw in draws]
        self._group_weights = np.array([np.ones(n_groups), *draw_counts])
        # A resample can contain none of the users of a small split.
        self._row_counts = _mask_nonpositive(self._compute_split_sums(None))

    def resample_mean(self, values: FloatArray) -> FloatArray:
        """Bootstrap the mean of `values`, which has one value per test row or list."""
        return self._average_over_splits(self._compute_split_means(values))

    def resample_rating_metric(
        self, metric: str, ratings: FloatArray, predictions: FloatArray
    ) -> FloatArray:
        """Bootstrap `metric`, which is "mae", "rmse" or "r2"."""
        errors = predictions - ratings
        if metric == "mae":
            return self.resample_mean(np.abs(errors))
        mse = self._compute_split_means(np.square(errors))
        if metric == "rmse":
            return self._average_over_splits(np.sqrt(mse))
        assert metric == "r2"
        centered = ratings - ratings.mean()
        second_moments = self._compute_split_means(np.square(centered))
        variances = second_moments - np.square(self._compute_split_means(centered))
        return self._average_over_splits(1 - mse / _mask_nonpositive(variances))

    def _compute_split_sums(self, values: FloatArray | None) -> FloatArray:
        """Sum `values`, or count rows if it is None, with shape (1 + RESAMPLE_COUNT, n_splits)."""
        cell_sums = np.bincount(self._cell_indices, values, self._shape[0] * self._shape[1])
        return np.asarray(self._group_weights @ cell_sums.reshape(self._shape))

    def _compute_split_means(self, values: FloatArray) -> FloatArray:
        return self._compute_split_sums(values) / self._row_counts

    def _average_over_splits(self, scores: FloatArray) -> FloatArray:
        """Average each row of `scores`, ignoring NaN. With too few users, resamples become NaN."""
        means = np.nansum(scores, axis=1) / _mask_nonpositive(np.isfinite(scores).sum(axis=1))
        if self._n_users < MIN_BOOTSTRAP_USERS:
            means[1:] = np.nan
        return np.asarray(means)


def pad_missing_resamples(score: float) -> FloatArray:
    """Return `score` followed by NaN resamples, for a metric that has no per-user values."""
    return np.array([score, *[np.nan] * RESAMPLE_COUNT])


def _mask_nonpositive(values: Array) -> FloatArray:
    """Replace `values` that are <= 0 by NaN, so that dividing by them gives NaN."""
    return np.where(values > 0, values, np.nan)
