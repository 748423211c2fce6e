"""Item-based k-nearest-neighbour ranking with a shrunk cosine similarity."""

from typing import Literal, override

import numpy as np
from pydantic import Field

from cfbench._arrays import Array, IndexArray
from cfbench.data.interactions import Ratings
from cfbench.data.sparse import CsrMatrix
from cfbench.models.rankers.base import RankerParameters
from cfbench.models.rankers.item_similarity import (
    ItemSimilarityRanker,
    compute_sparse_product,
    compute_top_k_similarities,
)
from cfbench.models.tags import Tags
from cfbench.tuning.space import Range

_DEFAULT_SHRINKAGE = 10


class ItemKnnParameters(RankerParameters):
    k: int = Field(default=100, ge=1, description="the number of neighbours kept per item")
    shrinkage: float = Field(
        default=_DEFAULT_SHRINKAGE, ge=0, description="h, which shrinks rare items' similarities"
    )
    neighbours: Literal["candidate", "history"] = Field(
        default="candidate", description="use the k nearest of each candidate, or each history item"
    )


class ItemKnn(ItemSimilarityRanker[ItemKnnParameters]):
    """Σ_j x_uj·s_ji, with s_ji = x_j·x_i / (‖x_j‖·‖x_i‖ + h) (Deshpande and Karypis, 2004).

    The sum is over the k items j that are most similar to the candidate i, as in RecBole. With
    `neighbours: history`, each history item j contributes to its own k nearest items instead. Items
    that score 0 are ranked by popularity, as are all items for a user with no history.
    """

    Params = ItemKnnParameters
    tags = Tags(
        is_additive=True,
        scores_per_block=4_000_000,
        search_space={"k": Range(5, 1000, log=True), "shrinkage": Range(0.5, 1000.0, log=True)},
    )

    @override
    def fit(self, ratings: Ratings) -> None:
        params = self.params
        by_user, by_item = params.build_confidence_matrices(ratings)
        norms = np.sqrt(by_item.sum_rows(np.square(by_item.values)))
        top_k = compute_top_k_similarities(
            by_item, by_user, params.k, norms, norms, params.shrinkage
        )
        self.weights = top_k.transpose() if params.neighbours == "candidate" else top_k

    @override
    def select_neighbours(self, item_indices: IndexArray) -> CsrMatrix:
        if self.params.neighbours == "history":
            return super().select_neighbours(item_indices)
        weights = self.weights.to_scipy(self.weights.values, len(self.weights))
        return CsrMatrix.from_scipy(weights[:, item_indices].tocsc())


def compute_item_cosines(item_indices: IndexArray, train: Ratings) -> Array:
    """Return a row of s_ji for each j in `item_indices`, with -inf where items share no user.

    s is the similarity of `ItemKnn` on binary interactions, with the default shrinkage.
    """
    binary = train.binarized
    item_rows = binary.by_item.select_rows(item_indices)
    counts = compute_sparse_product(item_rows, binary.by_user, train.n_items)
    counts = counts if isinstance(counts, np.ndarray) else counts.toarray()
    norms = np.sqrt(train.item_counts, dtype=np.float32)
    cosines = counts / (np.outer(norms[item_indices], norms) + _DEFAULT_SHRINKAGE)
    return np.where(counts > 0, cosines, -np.inf)
