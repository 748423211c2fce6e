"""RP3β: three-step random walks from a user to an item, with a popularity penalty."""

from copy import replace
from typing import Literal, override

import numpy as np
from pydantic import Field
from scipy.sparse import eye_array

from cfbench.data.interactions import Ratings
from cfbench.data.sparse import CsrMatrix
from cfbench.models.rankers.base import RankerParameters, compute_row_sums
from cfbench.models.rankers.item_similarity import ItemSimilarityRanker, compute_top_k_similarities
from cfbench.models.tags import Tags
from cfbench.tuning.space import Range


class Rp3BetaParameters(RankerParameters):
    alpha: float = Field(default=1, ge=0, le=5, description="the transition probability exponent")
    beta: float = Field(default=0.4, ge=0, le=5, description="the popularity penalty exponent")
    k: int = Field(default=200, ge=1, description="the number of weights kept per item")
    variant: Literal["plain", "dacrema"] = Field(
        default="plain", description="dacrema: as Ferrari Dacrema et al., pruning rows and columns"
    )
    normalize: bool = Field(default=False, description="scale each item's weights to a sum of 1")


class Rp3Beta(ItemSimilarityRanker[Rp3BetaParameters]):
    """Σ_j x_uj·W_ji, with W_ji = Σ_v p(v | j)^α·p(i | v)^α / n_i^β (Paudel et al., 2016).

    Each row of W keeps its k largest off-diagonal weights. In the variant of Ferrari Dacrema et al.
    (2019), p(v | j) is uniform over the users of j, and each column is then also pruned to its k
    largest weights. Items that no walk reaches are ranked by popularity, as are all items for a
    user with no history.
    """

    Params = Rp3BetaParameters
    tags = Tags(
        is_additive=True,
        scores_per_block=4_000_000,
        search_space={
            "alpha": Range(0.2, 1.5),
            "beta": Range(0.0, 1.0),
            "k": Range(20, 1000, log=True),
        },
    )

    @override
    def memory_needed(self, n_users: int, n_items: int, n_ratings: int) -> int:
        n_copies = 4 if self.params.variant == "dacrema" else 1 + self.params.normalize
        return n_copies * super().memory_needed(n_users, n_items, n_ratings)

    @override
    def fit(self, ratings: Ratings) -> None:
        params = self.params
        by_user, by_item = params.build_confidence_matrices(ratings)
        if params.variant == "dacrema":
            by_item = replace(by_item, values=np.ones(len(ratings)))
        item_to_user = _normalize_by_row_sum(by_item, params.alpha)
        user_to_item = _normalize_by_row_sum(by_user, params.alpha)
        ones = np.ones(ratings.n_items)
        penalties = ratings.item_counts.astype(float) ** params.beta
        weights = compute_top_k_similarities(item_to_user, user_to_item, params.k, ones, penalties)
        if params.normalize:
            weights = _normalize_by_row_sum(weights)
        if params.variant == "dacrema":
            # The top k of each row of I·Wᵀ are the top k of each column of W.
            identity = CsrMatrix.from_scipy(eye_array(ratings.n_items, format="csr"))
            pruned = compute_top_k_similarities(identity, weights.transpose(), params.k, ones, ones)
            weights = pruned.transpose()
        self.weights = weights


def _normalize_by_row_sum(matrix: CsrMatrix, power: float = 1) -> CsrMatrix:
    """Return `matrix` with each value replaced by (value / row sum)^`power`."""
    row_sums = compute_row_sums(matrix)
    values = matrix.broadcast_rows(np.where(row_sums > 0, row_sums, 1))
    np.divide(matrix.values, values, out=values)
    values **= power
    return replace(matrix, values=values)
