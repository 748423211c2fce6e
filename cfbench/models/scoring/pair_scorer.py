"""Scoring with a `Model`, which predicts a number for any user and item."""

from collections.abc import Callable, Iterator
from copy import replace
from functools import partial
from typing import Any, NamedTuple, override

import numpy as np

from cfbench._arrays import Array, FloatArray, IndexArray, IntArray
from cfbench.data.histories import Queries
from cfbench.data.interactions import Pairs
from cfbench.models.base import Model
from cfbench.models.output_checks import (
    get_output_scale,
    predict_and_validate,
    to_score_matrix,
    validate_no_divergence,
)
from cfbench.models.scoring.base import Recommendations, Scorer, retrieve_top_k
from cfbench.retrieval.top_k import NO_ITEM, TopK, allocate_top_k, select_top_k

_MIN_SCORE = -1e30  # Lower than any valid prediction.


class _QueryGroup(NamedTuple):
    """A subset of the queries, the model that scores it, and its user indices in that model."""

    model: Model[Any]
    query_indices: IntArray
    user_indices: IndexArray


class PairScorer(Scorer[Model[Any]]):
    """Scores a query whose history has changed with a copy of the model that has folded it in."""

    @override
    def predict(self, pairs: Pairs, queries: Queries | None = None) -> FloatArray:
        predict = partial(predict_and_validate, scale=self.train.scale, clip=self.clip)
        if queries is None:
            return predict(self.model, pairs)
        return self.map_pairs(predict, pairs, queries)

    @override
    def score_users(self, user_indices: IndexArray) -> Array:
        scores = self.model.score_users(user_indices, self.train.n_items)
        scale = get_output_scale(self.model, self.train.scale)
        return scores.clip(*scale) if self.clip and scale else scores

    @override
    def score_items(self, queries: Queries, item_indices: IndexArray) -> Array:
        rows = np.arange(len(queries), dtype=np.int32).repeat(item_indices.shape[1])
        pairs = Pairs(rows, item_indices.ravel())
        scores = self.map_pairs(lambda model, subset: model.predict(subset), pairs, queries)
        return scores.reshape(item_indices.shape)

    @override
    @np.errstate(all="ignore")
    def recommend(self, queries: Queries, k: int) -> Recommendations:
        index, k = self._get_retrieval_index(queries), min(k, self.train.n_items)
        items, scores = allocate_top_k(len(queries), k)
        is_fallback = np.zeros(len(queries), bool)
        for model, rows, user_indices in self._group_queries(queries):
            group = queries if len(rows) == len(queries) else queries.select_rows(rows)
            group = replace(group, users=user_indices)
            score_all_items = partial(self._score_all_items, model, k)
            top_k = retrieve_top_k(model, index, group, k, _MIN_SCORE, score_all_items)
            items[rows], scores[rows] = top_k
            is_fallback[rows] = user_indices < 0
        scale = get_output_scale(self.model, self.train.scale)
        validate_no_divergence(scores[items != NO_ITEM], scale)
        return Recommendations(items, scores, is_fallback)

    @override
    def refine_scores(self, recommendations: Recommendations, queries: Queries) -> Recommendations:
        """Replace the float32 retrieval scores by those of `predict`, and sort each list again."""
        items, scores, is_fallback = recommendations
        rows, ranks = np.nonzero(items != NO_ITEM)
        pairs = Pairs(rows.astype(np.int32), items[rows, ranks])
        scores[rows, ranks] = replace(self, clip=False).predict(pairs, queries)
        order = np.lexsort((items, -scores))
        items, scores = np.take_along_axis(items, order, 1), np.take_along_axis(scores, order, 1)
        return Recommendations(items, scores, is_fallback)

    def map_pairs(
        self, function: Callable[[Any, Pairs], Array], pairs: Pairs, queries: Queries
    ) -> FloatArray:
        """Evaluate `function(model, pairs)` with the model that scores each pair's query.

        `pairs.users` are rows of `queries`.
        """
        values, user_indices = np.empty(len(pairs)), np.zeros(len(queries), np.int32)
        for group in self._group_queries(queries):
            user_indices[group.query_indices] = group.user_indices
            is_only_group = len(group.query_indices) == len(queries)
            rows = slice(None) if is_only_group else np.isin(pairs.users, group.query_indices)
            selected = pairs.select_rows(rows)
            selected = replace(selected, users=user_indices[selected.users])
            values[rows] = function(group.model, selected)
        return values

    def _group_queries(self, queries: Queries) -> Iterator[_QueryGroup]:
        """Yield the queries whose histories are folded in, and then the others."""
        model, rows = self.model, np.arange(len(queries))
        if model.tags.takes_history and model.tags.is_personal and queries.changed.any():
            changed, rows = rows[queries.changed], rows[~queries.changed]
            history = self.train.replace_histories(queries.histories.select_users(changed))
            folded_in = model.with_history(history, self.train)
            yield _QueryGroup(folded_in, changed, np.arange(len(changed), dtype=np.int32))
        if len(rows):
            yield _QueryGroup(model, rows, queries.users[rows])

    def _score_all_items(self, model: Model[Any], k: int, queries: Queries) -> TopK:
        """Return the top `k` of `model.score_users` for each query, without an index."""
        n_items, block_size = self.train.n_items, self.model.tags.scores_per_block

        def score_rows(rows: slice) -> Array:
            user_indices = np.array(queries.users[rows])
            with np.errstate(all="ignore"):
                scores = model.score_users(user_indices, n_items)
            return to_score_matrix(scores, (len(user_indices), n_items), "score_users")

        excluded_items = queries.excluded_items
        return select_top_k(score_rows, n_items, k, excluded_items, queries.allowed, block_size)
