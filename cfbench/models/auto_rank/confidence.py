"""Quantile scaling of ratings and play counts, so that one set of penalties suits any data set."""

from copy import replace
from typing import NamedTuple

import numpy as np

from cfbench._arrays import FloatArray
from cfbench.data.histories import Histories
from cfbench.data.interactions import Ratings


class ConfidenceScaler(NamedTuple):
    """A piecewise linear map from a value to a confidence that grows with its percentile rank.

    The fields are in the order that `np.interp` takes them.

    Attributes:
        quantiles: Distinct training values, ascending.
        confidences: The confidence at each of `quantiles`.
    """

    quantiles: FloatArray
    confidences: FloatArray

    @classmethod
    def from_ratings(cls, ratings: Ratings) -> ConfidenceScaler:
        """Fit the map at up to 1,000 quantiles of `ratings.values`. Ties get their mean rank."""
        values = np.sort(ratings.values)
        quantiles = np.unique(values[np.linspace(0, len(values) - 1, 1000).astype(int)])
        rank_sums = values.searchsorted(quantiles, "left") + values.searchsorted(quantiles, "right")
        ranks = rank_sums / 2 / len(values)
        # Any implicit interaction indicates interest, whereas the lowest rating hardly does.
        return cls(quantiles, 0.4 + ranks if ratings.is_implicit else 0.05 + 1.6 * ranks)

    def transform_ratings(self, ratings: Ratings) -> Ratings:
        """Return `ratings` as confidences, with a scale under which the same rows are relevant."""
        min_relevant = ratings.values.min(
            initial=np.inf, where=ratings.values >= ratings.relevance_threshold
        )
        if min_relevant < np.inf:
            threshold = float(np.interp(min_relevant, *self))
        else:
            threshold = self.confidences[-1] + 1
        scale = (threshold - 1e-9,) * 2
        return ratings.map_values(
            lambda v: np.interp(v, *self), scale=scale, has_explicit_scale=True, history_loader=None
        )

    def transform_histories(self, histories: Histories) -> Histories:
        """Return `histories` with repeated items merged, and confidences as values."""
        distinct = histories.deduplicated
        return replace(distinct, values=np.interp(distinct.values, *self))
