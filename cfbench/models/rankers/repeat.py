"""Repeat consumption: ranking a user's own items by frequency and recency."""

from copy import replace
from typing import Any, override

from pydantic import Field

from cfbench.data.histories import Queries
from cfbench.data.interactions import Ratings
from cfbench.models.rankers.base import RankerParameters, WeightedRanker
from cfbench.models.rankers.baskets import compute_event_weights, count_weighted_baskets
from cfbench.models.tags import Tags
from cfbench.tuning.space import Range

_MIN_BASKET_WEIGHT = 1e-20  # Scoring skips the baskets whose decayed weight is below this.


class RepeatParameters(RankerParameters):
    decay: float = Field(
        default=0.95, ge=0, le=1, description="an event's weight multiplier per later basket"
    )


class Repeat(WeightedRanker[RepeatParameters]):
    """Σ x·decay^(later baskets) over the user's own events with the item.

    This is personal item frequency (Hu et al., 2020). It needs `ranking: {repeats: true}`. Other
    items are ranked by popularity, as are all items for a user with no history.
    """

    Params = RepeatParameters
    tags = Tags(uses_times=True, forecasts=True, search_space={"decay": Range(0.3, 1.0)})
    state_names = ("n_items", "is_ordered")
    _excludes_repeats = False

    @classmethod
    @override
    def resolve_tags(cls, params: RepeatParameters) -> Tags:
        basket_count = count_weighted_baskets(params.decay, _MIN_BASKET_WEIGHT)
        return replace(super().resolve_tags(params), max_history_baskets=basket_count)

    @override
    def fit(self, ratings: Ratings) -> None:
        self.n_items = ratings.n_items
        self.is_ordered = ratings.is_ordered
        self._excludes_repeats = not self.validation.ranking.repeats

    @override
    def remarks(self) -> list[str]:
        remark = "Without `ranking: {repeats: true}`, it can list only the popular items."
        return [remark] if self._excludes_repeats else []

    @override
    def scores(self, queries: Queries) -> Any:
        decay = self.params.decay if self.is_ordered else 1
        histories = queries.histories
        histories = histories.keeping(decay**histories.steps_back >= _MIN_BASKET_WEIGHT)
        events = compute_event_weights(self.params, histories, queries.moments, decay)
        scores = events.to_scipy(events.values, self.n_items).copy()
        scores.sum_duplicates()
        return scores

    @override
    def validate_state(self, n_users: int, n_items: int) -> None:
        if self.n_items != n_items:
            raise ValueError(f"expected n_items={n_items}, got {self.n_items}")
