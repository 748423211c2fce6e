"""Confusion matrices of ratings against rounded predictions."""

from dataclasses import dataclass
from decimal import Decimal
from itertools import pairwise

import numpy as np

from cfbench._arrays import FloatArray, IntArray, iter_chunks

MAX_LEVELS = 21
N_BINS = 10


@dataclass(frozen=True, eq=False)
class RatingLevels:
    """A discretisation of the rating scale.

    Attributes:
        labels: The name of each level, in ascending order.
        thresholds: The boundaries between levels. A value at a boundary is in the upper level.
    """

    labels: list[str]
    thresholds: FloatArray

    @classmethod
    def from_ratings(
        cls, ratings: FloatArray, scale: tuple[float, float] | None = None
    ) -> RatingLevels:
        """Infer the evenly spaced levels of `ratings` on `scale`, which defaults to their range.

        If that would need more than MAX_LEVELS levels, use N_BINS bins of equal width.
        """
        low, high = scale or (float(ratings.min()), float(ratings.max()))
        if low == high:
            return cls([f"{low:g}"], np.zeros(0))
        unique_ratings = np.unique(ratings)
        normalized_ratings = (unique_ratings - low) / (high - low)
        if len(unique_ratings) <= MAX_LEVELS:
            # Try steps of 1 and 0.5 first, so that ratings of only 1, 3 and 5 give five levels.
            preferred = [int(n) for n in (high - low, 2 * (high - low)) if n in range(MAX_LEVELS)]
            for step_count in [*preferred, *range(1, MAX_LEVELS)]:
                steps = normalized_ratings * step_count
                if np.allclose(steps, np.round(steps), rtol=0, atol=1e-5):
                    points = _compute_decimal_grid(low, high, 2 * step_count)
                    return cls([f"{point:.10g}" for point in points[::2]], points[1::2])
        edges = _compute_decimal_grid(low, high, N_BINS)
        return cls([f"{a:.6g} to {b:.6g}" for a, b in pairwise(edges)], edges[1:-1])

    def assign_levels(self, values: FloatArray) -> IntArray:
        """Return the index of each value's nearest level. Ties round up."""
        levels = np.zeros(len(values), np.int8)
        for threshold in self.thresholds:  # With so few, this is faster than a binary search.
            levels += values >= threshold
        return levels.astype(np.int64)

    def compute_histogram(self, ratings: FloatArray) -> IntArray:
        """Return the number of `ratings` at each level."""
        return np.bincount(self.assign_levels(ratings), minlength=len(self.labels))

    def compute_confusion_matrix(self, ratings: FloatArray, predictions: FloatArray) -> IntArray:
        """Return counts with a row per actual level and a column per predicted level."""
        n = len(self.labels)
        counts = np.zeros(n * n, np.int64)
        for rows in iter_chunks(len(ratings)):
            cells = self.assign_levels(ratings[rows]) * n + self.assign_levels(predictions[rows])
            counts += np.bincount(cells, minlength=n * n)
        return counts.reshape(n, n)


def _compute_decimal_grid(low: float, high: float, step_count: int) -> FloatArray:
    """Return `step_count + 1` evenly spaced points from `low` to `high`.

    Decimal arithmetic makes the midpoint of 0.1 and 0.2 equal to the literal 0.15.
    """
    start, width = Decimal(str(low)), Decimal(str(high)) - Decimal(str(low))
    return np.array([float(start + width * step / step_count) for step in range(step_count + 1)])
