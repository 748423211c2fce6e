"""Item popularity with exponential time decay."""

from typing import override

import numpy as np
from pydantic import Field

from cfbench._arrays import Float32Array
from cfbench.data.histories import Queries
from cfbench.data.interactions import Ratings
from cfbench.models.rankers.base import RankerParameters, WeightedRanker, validate_attribute_shape
from cfbench.models.tags import Tags
from cfbench.tuning.space import Range


class TrendingParameters(RankerParameters):
    half_life: float = Field(default=7, gt=0, description="the half-life of a weight, in days")


class Trending(WeightedRanker[TrendingParameters]):
    """The item's fraction of Σ x_ui·2^(−age / half_life), which is the same for every user.

    A user counts once per item, at their latest event with it. This is popularity with exponential
    decay (see Ji et al., 2020). On data without timestamps it is plain popularity.
    """

    Params = TrendingParameters
    tags = Tags(
        is_personal=False, forecasts=True, search_space={"half_life": Range(0.1, 1000.0, log=True)}
    )
    state_names = ("item_scores",)

    @override
    def memory_needed(self, n_users: int, n_items: int, n_ratings: int) -> int:
        return 12 * n_items + 40 * n_ratings

    @override
    def fit(self, ratings: Ratings) -> None:
        _, by_item = self.params.build_confidence_matrices(ratings)
        item_totals = by_item.sum_rows(by_item.values)
        self.item_scores: Float32Array = (item_totals / (item_totals.sum() or 1)).astype(np.float32)

    @override
    def scores(self, queries: Queries) -> Float32Array:
        return self.item_scores[None].repeat(len(queries), axis=0)

    @override
    def validate_state(self, n_users: int, n_items: int) -> None:
        validate_attribute_shape(self, "item_scores", n_items=n_items)
