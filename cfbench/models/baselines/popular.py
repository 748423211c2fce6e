"""The popularity baseline for ranking."""

from copy import replace
from typing import override

import numpy as np

from cfbench._arrays import Array, FloatArray, IndexArray
from cfbench.data.interactions import Pairs, Ratings, lookup
from cfbench.models.baselines.dummy import NonPersonalizedModel


class Popular(NonPersonalizedModel):
    """The item's number of training ratings: the same list for everyone.

    If `events` gives the event types different weights, each pair is weighted as by a ranker's
    `values: auto`. An unknown item scores 0.
    """

    tags = replace(NonPersonalizedModel.tags, gives_ratings=False)
    state_names = ("item_scores", "unknown_score")

    @override
    def fit(self, ratings: Ratings) -> None:
        self.item_scores = ratings.weighted_item_counts
        self.unknown_score = 0.0

    @override
    def predict(self, pairs: Pairs) -> FloatArray:
        return lookup(self.item_scores, pairs.items, self.unknown_score)

    @override
    def score_users(self, users: IndexArray, n_items: int) -> Array:
        return np.tile(self.item_scores, (len(users), 1))
