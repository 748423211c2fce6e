"""Next-item ranking from decayed item-to-item transition counts."""

from copy import replace
from typing import Any, override

import numpy as np
from pydantic import Field

from cfbench._runtime.parallel import partition_by_cost, track_progress
from cfbench.data.histories import Queries
from cfbench.data.interactions import Ratings
from cfbench.data.sparse import CsrMatrix
from cfbench.models.rankers.base import RankerParameters
from cfbench.models.rankers.baskets import (
    UNORDERED_DATA_MESSAGE,
    Baskets,
    compute_event_weights,
    count_weighted_baskets,
)
from cfbench.models.rankers.item_similarity import (
    ItemSimilarityRanker,
    compute_sparse_product,
    compute_top_k_similarities,
)
from cfbench.models.tags import Tags
from cfbench.tuning.space import Range

_MIN_BASKET_WEIGHT = 0.005  # Scoring skips the baskets whose decayed weight is below this.
_PAIRS_PER_BLOCK = 4e6  # Pairs of an event and a basket within `window` of it.


class MarkovParameters(RankerParameters):
    decay: float = Field(
        default=0.7, ge=0, le=1, description="the weight multiplier per intervening basket"
    )
    window: int = Field(
        default=8, ge=1, le=100, description="the maximum distance of a transition, in baskets"
    )
    reverse: float = Field(
        default=0.2, ge=0, le=1, description="the relative weight of a reversed transition"
    )
    alpha: float = Field(default=0.6, ge=0, le=2, description="the earlier item's count exponent")
    beta: float = Field(default=0.2, ge=0, le=2, description="the later item's count exponent")
    k: int = Field(default=200, ge=1, description="the number of weights kept per item")


class Markov(ItemSimilarityRanker[MarkovParameters]):
    """Σ_j decay^(later baskets)·T_ji / ((1 + n_j)^α·(1 + n_i)^β), over the history's items j.

    T_ji counts the transitions from j to i, each multiplied by `decay` per intervening basket. It
    differs from the sequential rules of Ludewig and Jannach (2018), which use only the last item
    and weight a pair by 1 / distance. Events with the same timestamp form an unordered basket.
    Items with no transition from the history are ranked by popularity.
    """

    Params = MarkovParameters
    tags = Tags(
        uses_times=True,
        forecasts=True,
        search_space={
            "decay": Range(0.1, 0.95),
            "reverse": Range(0.0, 1.0),
            "alpha": Range(0.2, 1.0),
            "beta": Range(0.0, 0.6),
        },
    )

    @classmethod
    @override
    def resolve_tags(cls, params: MarkovParameters) -> Tags:
        basket_count = count_weighted_baskets(params.decay, _MIN_BASKET_WEIGHT)
        return replace(super().resolve_tags(params), max_history_baskets=basket_count)

    @override
    def memory_needed(self, n_users: int, n_items: int, n_ratings: int) -> int:
        return super().memory_needed(n_users, n_items, n_ratings) + 60 * n_ratings

    @override
    def remarks(self) -> list[str]:
        return [] if len(self.weights.others) else [UNORDERED_DATA_MESSAGE]

    @override
    def fit(self, ratings: Ratings) -> None:
        params = self.params
        queries = ratings.build_queries(np.arange(ratings.n_users, dtype=np.int32))
        event_weights = compute_event_weights(params, queries.histories, queries.moments).values
        baskets = Baskets.from_histories(queries.histories, event_weights)
        by_basket = replace(baskets.events, values=event_weights * baskets.size_normalization)
        by_item = by_basket.to_scipy(baskets.size_normalization, ratings.n_items).T.tocsr()
        item_counts = 1 + np.bincount(by_basket.others, event_weights, ratings.n_items)
        distances = np.arange(1, params.window + 1 if ratings.is_ordered else 1)
        offsets = np.append(distances, -distances)
        offset_weights = np.outer([1, params.reverse], params.decay ** (distances - 1.0)).ravel()
        padded_users = np.pad(baskets.user_indices, params.window, constant_values=-1)

        def compute_transition_weights(source_items: slice) -> CsrMatrix:
            """Link each item to the baskets within `window` of its events, then to their items."""
            events = by_item[source_items]
            target_baskets = events.indices[:, None] + offsets
            source_users = baskets.user_indices[events.indices, None]
            is_same_user = padded_users[target_baskets + params.window] == source_users
            is_valid = is_same_user & (offset_weights > 0)
            item_to_basket = CsrMatrix(
                np.append(0, is_valid.sum(axis=1).cumsum())[events.indptr],
                target_baskets[is_valid],
                np.outer(events.data, offset_weights)[is_valid],
            )
            norms = (item_counts[source_items] ** params.alpha, item_counts**params.beta)
            return compute_top_k_similarities(
                item_to_basket, by_basket, params.k, *norms, include_diagonal=True
            )

        blocks = partition_by_cost(np.diff(by_item.indptr) * len(offsets), _PAIRS_PER_BLOCK)
        chunks = [
            compute_transition_weights(slice(*blocks[index]))
            for index in track_progress(len(blocks))
        ]
        self.weights = CsrMatrix(
            np.concatenate([[0], *(chunk.row_lengths for chunk in chunks)]).cumsum(),
            np.concatenate([chunk.others for chunk in chunks]),
            np.concatenate([chunk.values for chunk in chunks]),
        )

    @override
    def scores(self, queries: Queries) -> Any:
        histories, decay = queries.histories, self.params.decay
        histories = histories.keeping(decay**histories.steps_back >= _MIN_BASKET_WEIGHT)
        events = compute_event_weights(self.params, histories, queries.moments, decay)
        return compute_sparse_product(events, self.weights, len(self.weights))
