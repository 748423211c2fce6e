"""Features from a user's ratings near a given time, since consecutive ratings are correlated."""

import numpy as np

from cfbench._arrays import Array, FloatArray
from cfbench.data.interactions import Pairs, Ratings

_WINDOW_RADII = (0, 10, 100, 1000, 100_000)  # Seconds before and after a pair's time.
_DAMPING = 3  # Added to a window's rating count, to shrink its mean residual towards 0.


class TemporalFeatureExtractor:
    """Ratings and their residuals, sorted by user and time, with prefix sums for window queries."""

    def __init__(self, ratings: Ratings, residuals: FloatArray) -> None:
        assert ratings.times is not None
        self.unique_timestamps = np.unique(ratings.times)
        keys = _pack_keys(ratings.users, np.searchsorted(self.unique_timestamps, ratings.times))
        order = np.argsort(keys, kind="stable")
        self.sort_keys, self.timestamps = keys[order], ratings.times[order]
        self.rating_values, self.residuals = ratings.values[order], residuals[order]
        self.rating_prefix_sums = np.append(0, self.rating_values.cumsum())
        self.residual_prefix_sums = np.append(0, self.residuals.cumsum())

    def _find_windows(self, pairs: Pairs, radius: float) -> tuple[Array, Array]:
        """Return the start and stop index of the user's ratings within `radius` of each pair."""
        assert pairs.times is not None
        start_ranks = np.searchsorted(self.unique_timestamps, pairs.times - radius)
        stop_ranks = np.searchsorted(self.unique_timestamps, pairs.times + radius, "right")
        starts = self.sort_keys.searchsorted(_pack_keys(pairs.users, start_ranks))
        return starts, self.sort_keys.searchsorted(_pack_keys(pairs.users, stop_ranks))

    def compute_features(
        self, pairs: Pairs, predictions: FloatArray
    ) -> tuple[list[Array], list[Array]]:
        """Compute the temporal features of `pairs`, whose base predictions are `predictions`.

        Returns:
            The corrections: the damped mean residual in each window.
            The context features for trees: each window's count and mean rating, the user's two
            previous and two next ratings, and the fraction of the user's ratings that are earlier.
            A feature is NaN if there is no such rating.
        """
        assert pairs.times is not None
        corrections, context = [], []
        for radius in _WINDOW_RADII:
            starts, stops = self._find_windows(pairs, radius)
            counts = stops - starts
            rating_sums = self.rating_prefix_sums[stops] - self.rating_prefix_sums[starts]
            residual_sums = self.residual_prefix_sums[stops] - self.residual_prefix_sums[starts]
            corrections.append(residual_sums / (counts + _DAMPING))
            context += [counts, rating_sums / np.where(counts, counts, np.nan) - predictions]
        starts, stops = self._find_windows(pairs, radius=0)
        user_starts, user_stops = self._find_windows(pairs, radius=np.inf)
        for lag in (1, 2):
            for indices in (starts - lag, stops + lag - 1):
                is_valid = (user_starts <= indices) & (indices < user_stops)
                indices = indices.clip(0, len(self.sort_keys) - 1)
                features = [self.rating_values[indices] - predictions, self.residuals[indices]]
                features += [np.abs(self.timestamps[indices] - pairs.times)] if lag == 1 else []
                context += [np.where(is_valid, feature, np.nan) for feature in features]
        context.append((starts - user_starts) / np.maximum(user_stops - user_starts, 1))
        return corrections, context


def _pack_keys(user_indices: Array, time_ranks: Array | int) -> Array:
    """Return int64 keys that sort by user, then by the index into `unique_timestamps`."""
    return (user_indices.astype(np.int64) << 32) + time_ranks
