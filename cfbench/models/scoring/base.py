"""The interface through which evaluation, validation and serving use any fitted model."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sized
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from cfbench._arrays import Array, BoolArray, FloatArray, IndexArray, concatenate_arrays
from cfbench.data.histories import Queries
from cfbench.data.interactions import Pairs, Ratings
from cfbench.data.sparse import CsrMatrix
from cfbench.models.base import BaseRecommender
from cfbench.models.output_checks import to_score_matrix
from cfbench.retrieval.inner_product_index import InnerProductIndex
from cfbench.retrieval.top_k import TopK, allocate_top_k, run_row_blocks, select_top_k
from cfbench.splitting.queries import RankingTestSet

# Smaller batches score every item instead of building a retrieval index.
_MIN_QUERIES_TO_BUILD_INDEX = 100
_QUERIES_PER_INDEX_SEARCH = 500
_SIMILARITIES_PER_BLOCK = 4_000_000
# The maximum sizes of the samples that `validate_on_train` scores.
_SAMPLE_ROW_COUNT = 100_000
_SAMPLE_USER_COUNT = 100


class Recommendations(NamedTuple):
    """A top-k list for each query.

    Attributes:
        item_indices: A row per query, best first, padded with NO_ITEM.
        scores: The unclipped score of each listed item.
        is_fallback: Whether each list is non-personalised: it uses no data about its user.
    """

    item_indices: IndexArray
    scores: FloatArray
    is_fallback: BoolArray


@dataclass(frozen=True, eq=False)
class Scorer[M: BaseRecommender[Any]](ABC):
    """A fitted model, with its output validated. `create_scorer` picks the subclass.

    Attributes:
        model: The fitted model.
        train: The ratings that it was fitted on.
        clip: Whether predicted ratings are clipped to `train.scale`.
        retrieval_index: The model's index, for a caller that requests a few lists at a time.
            Without it, one is built for each large batch.
    """

    model: M
    train: Ratings
    clip: bool = False
    retrieval_index: InnerProductIndex | None = None

    @abstractmethod
    def predict(self, pairs: Pairs, queries: Queries | None = None) -> FloatArray:
        """Return a rating, or a ranking score, for each of `pairs`.

        `pairs.users` are rows of `queries` if it is given, and otherwise users of `train`.
        """

    @abstractmethod
    def score_users(self, user_indices: IndexArray) -> Array:
        """Return what `predict` would for every item, in a row for each user of `train`."""

    @abstractmethod
    def score_items(self, queries: Queries, item_indices: IndexArray) -> Array:
        """Return the model's raw scores for `item_indices`, which has a row for each query."""

    @abstractmethod
    def recommend(self, queries: Queries, k: int) -> Recommendations:
        """Return each query's `k` best items by unclipped score."""

    def recommend_for_test_set(self, test_set: RankingTestSet, k: int) -> Recommendations:
        """Return `recommend` for the queries of `test_set`, which it takes in batches."""
        tags = self.model.tags
        scorer = replace(self, retrieval_index=self._get_retrieval_index(test_set))
        batches = test_set.iter_batches(tags.max_history_baskets if tags.is_personal else 1)
        columns = zip(*(scorer.recommend(queries, k) for queries in batches), strict=True)
        return Recommendations._make(concatenate_arrays(list(column)) for column in columns)

    def refine_scores(self, recommendations: Recommendations, queries: Queries) -> Recommendations:
        """Return `recommendations` with the precision of `predict`, if that is higher."""
        return recommendations

    def validate_personalization(self, recommendations: Recommendations) -> None:
        """Raise ModelError if a personalised ranker gave every query the popularity fallback."""

    def find_similar_items(
        self, item_indices: IndexArray, k: int, allowed_mask: BoolArray | None
    ) -> TopK:
        """Return the `k` most similar other items in `allowed_mask` for each of `item_indices`."""
        n_items = self.train.n_items

        def score_rows(rows: slice) -> Array:
            items = np.array(item_indices[rows])
            similarities = np.array(self.model.similarities(items, self.train))
            return to_score_matrix(similarities, (len(items), n_items), "similarities")

        diagonal = CsrMatrix(np.arange(len(item_indices) + 1), item_indices, np.zeros(0))
        return select_top_k(score_rows, n_items, k, diagonal, allowed_mask, _SIMILARITIES_PER_BLOCK)

    def validate_on_train(self) -> None:
        """Raise ModelError if the output for a sample of `train` shows that the fit failed."""
        train = self.train
        if self.model.tags.gives_ratings:
            self.predict(train.select_rows(slice(None, None, len(train) // _SAMPLE_ROW_COUNT + 1)))
            return
        # The sample spans all activity levels. It allows repeats, since a later call may do so.
        users = np.argsort(-train.user_counts, stable=True).astype(np.int32)
        queries = train.build_queries(users[:: train.n_users // _SAMPLE_USER_COUNT + 1])
        if (queries.histories.deduplicated.event_counts < train.n_items).any():
            self.validate_personalization(self.recommend(replace(queries, repeats=True), 1))

    def _get_retrieval_index(self, queries: Sized) -> InnerProductIndex | None:
        """Return `retrieval_index`, or build an index if `queries` is a large enough batch."""
        if self.retrieval_index is None and len(queries) >= _MIN_QUERIES_TO_BUILD_INDEX:
            return self.model.build_retrieval_index()
        return self.retrieval_index


def retrieve_top_k(
    model: Any,
    index: InnerProductIndex | None,
    queries: Queries,
    k: int,
    min_score: float,
    score_all_items: Callable[[Queries], TopK],
) -> TopK:
    """Search `index` for each query's top `k`, with the user vectors of `model`.

    `score_all_items` handles the queries that have fewer than `k` scores above `min_score`, and
    all of them if there is no usable index.
    """
    if index is None or not index.is_finite:
        return score_all_items(queries)
    top_items, top_scores = allocate_top_k(len(queries), k)

    def search_block(start: int, stop: int) -> None:
        block = queries.select_rows(slice(start, stop))
        out = (top_items[start:stop], top_scores[start:stop])
        index.search_top_k(model.get_user_vectors(block), block, min_score, out)

    run_row_blocks(len(queries), _QUERIES_PER_INDEX_SEARCH, search_block)
    if not top_scores.min(initial=np.inf) > min_score:
        rows = np.flatnonzero(top_scores[:, -1] <= min_score)
        top_items[rows], top_scores[rows] = score_all_items(queries.select_rows(rows))
    return top_items, top_scores
