"""User-based k-nearest-neighbour ranking with a weighted cosine similarity."""

from copy import replace
from typing import Any, override

import numpy as np
from pydantic import Field

from cfbench.data.histories import Queries
from cfbench.data.interactions import Ratings
from cfbench.data.sparse import CsrMatrix
from cfbench.models.neighbours.row_batching import validate_transpose_pair
from cfbench.models.rankers.base import (
    RankerParameters,
    WeightedRanker,
    compute_row_sums,
    normalize_by_row_max,
    validate_attribute_shape,
)
from cfbench.models.rankers.item_similarity import (
    compute_sparse_product,
    compute_top_k_similarities,
)
from cfbench.models.tags import Tags
from cfbench.tuning.space import Range


class UserKnnParameters(RankerParameters):
    k: int = Field(default=200, ge=1, description="the number of neighbours per history")
    power: float = Field(
        default=2, gt=0, le=8, description="q, the similarity exponent; higher favours the nearest"
    )
    item_power: float = Field(
        default=0.5, ge=0, le=2, description="an item's weight is 1 / its user count to this power"
    )


class UserKnn(WeightedRanker[UserKnnParameters]):
    """Σ_v cos(x_u, x_v)^q·x_vi over the k users v who are nearest to the history (Aiolli, 2013).

    Rare items have more weight in the cosine. Items that are in no neighbour's history are ranked
    by popularity, as are all items for a user with no history.
    """

    Params = UserKnnParameters
    tags = Tags(
        scores_per_block=4_000_000,
        search_space={
            "k": Range(20, 1000, log=True),
            "power": Range(1.0, 6.0, log=True),
            "item_power": Range(0.0, 1.5),
        },
    )
    state_names = ("by_user", "by_item", "item_weights", "user_norms")

    @override
    def memory_needed(self, n_users: int, n_items: int, n_ratings: int) -> int:
        return 40 * n_ratings

    @override
    def fit(self, ratings: Ratings) -> None:
        self.by_user, self.by_item = self.params.build_confidence_matrices(ratings)
        self.item_weights = ratings.item_counts**-self.params.item_power
        self.user_norms = self._compute_norms(self.by_user)

    def _compute_norms(self, histories: CsrMatrix) -> Any:
        """Return the L2 norm of each history, with its squares weighted by `item_weights`."""
        squares = np.square(histories.values) * self.item_weights[histories.others]
        return np.sqrt(compute_row_sums(replace(histories, values=squares)))

    @override
    def scores(self, queries: Queries) -> Any:
        histories = self.params.compute_confidence_weights(queries.histories, queries.moments)
        histories = replace(histories, values=normalize_by_row_max(histories))
        weighted = replace(histories, values=histories.values * self.item_weights[histories.others])
        norms = (self._compute_norms(histories), self.user_norms)
        cosines = compute_top_k_similarities(
            weighted, self.by_item, self.params.k, *norms, include_diagonal=True
        )
        neighbour_weights = replace(cosines, values=cosines.values**self.params.power)
        return compute_sparse_product(neighbour_weights, self.by_user, len(self.by_item))

    @override
    def validate_state(self, n_users: int, n_items: int) -> None:
        validate_transpose_pair(self.by_user, self.by_item, n_users, n_items)
        validate_attribute_shape(self, "user_norms", n_users=n_users)
        validate_attribute_shape(self, "item_weights", n_items=n_items)
