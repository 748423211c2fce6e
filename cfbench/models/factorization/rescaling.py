"""Rescaling for models whose default hyperparameters assume ratings from 1 to 5."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator
from copy import replace
from typing import ClassVar, override

import numpy as np
from pydantic import Field

from cfbench._arrays import Float32Array
from cfbench.data.interactions import Ratings
from cfbench.models.base import EpochModel, Parameters
from cfbench.models.baselines.biases import Biases
from cfbench.models.factorization.base import FactorModel


class RescalingParameters(Parameters):
    """The parameters of a `RescaledFactorModel`."""

    rescale: bool = Field(
        default=True, description="native engine: map a much wider or narrower scale to 1 to 5"
    )


class RescaledFactorModel[P: RescalingParameters](FactorModel[P], EpochModel[P]):
    """A factor model that maps an unsuitable rating scale to [1, 5], and the fitted model back.

    Attributes:
        min_scale_range: A narrower scale is rescaled.
        max_scale_range: A scale that is wider, once extended to include zero, is rescaled.
    """

    min_scale_range: ClassVar[float] = 2
    max_scale_range: ClassVar[float]

    @abstractmethod
    def fit_rescaled_epochs(
        self, ratings: Ratings, biases: Biases, epoch_counts: Iterable[int]
    ) -> Iterator[tuple[Float32Array, Float32Array]]:
        """Run each of `epoch_counts` more epochs, yielding the user and item factors after each.

        `ratings` are already rescaled, and `biases` must be updated in place.
        """

    @override
    def fit_epochs(self, ratings: Ratings, counts: Iterable[int]) -> Iterator[None]:
        low, high = ratings.scale
        # rating = intercept + slope * rescaled rating
        rescaled, intercept, slope = ratings, 0.0, 1.0
        is_suitable_scale = (
            high - low >= self.min_scale_range
            and max(high, 0) - min(low, 0) <= self.max_scale_range
        )
        if self.params.rescale and not is_suitable_scale:
            slope = (high - low) / 4
            intercept = low - slope
            values = 1 + (ratings.values - low) / (slope or 1)
            rescaled = replace(ratings, values=values, scale=(1, 5))
        is_biased = getattr(self.params, "biased", True)
        offset = rescaled.mean if is_biased else 0.0
        biases = Biases(offset, np.zeros(ratings.n_users), np.zeros(ratings.n_items))
        self.cold_prediction = None if is_biased else ratings.mean
        for p, q in self.fit_rescaled_epochs(rescaled, biases, counts):
            self.offset = intercept + slope * offset
            self.user_bias, self.item_bias = slope * biases.user_bias, slope * biases.item_bias
            self.user_factors = p
            self.item_factors = q if slope == 1 else q * np.float32(slope)
            yield
