"""Scoring with a `Ranker`, which scores every item for a query."""

from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any, override

import numpy as np
import scipy.sparse

from cfbench._arrays import Array, FloatArray, IndexArray, iter_chunks
from cfbench._runtime.parallel import partition_by_size, run_blocks_parallel
from cfbench.data.histories import Queries
from cfbench.data.interactions import Pairs
from cfbench.data.prefix_queries import PrefixQueries
from cfbench.data.sparse import group_rows
from cfbench.errors import ModelError
from cfbench.models.base import Ranker
from cfbench.models.output_checks import to_score_matrix, validate_no_divergence, validate_shape
from cfbench.models.scoring.base import Recommendations, Scorer, retrieve_top_k
from cfbench.retrieval.top_k import BACKFILL_SCALE, NO_ITEM, Backfill, TopK, select_top_k
from cfbench.splitting.queries import RankingTestSet

_SCORES_PER_PREDICTION_BLOCK = 1_000_000
_MIN_INCREMENTAL_LENGTH = 50  # Shorter histories, on average, are cheaper to score in full.


class QueryScorer(Scorer[Ranker[Any]]):
    """Ranks the items that the ranker does not score by popularity. An unknown item scores 0."""

    @override
    def predict(self, pairs: Pairs, queries: Queries | None = None) -> FloatArray:
        select_queries = self.train.build_queries if queries is None else queries.select_rows
        known_rows, predictions = np.flatnonzero(pairs.items >= 0), np.zeros(len(pairs))
        # All unknown users share one query.
        users, query_indices = np.unique(pairs.users[known_rows].clip(-1), return_inverse=True)
        indptr, order = group_rows(query_indices, len(users))

        def predict_block(start: int, stop: int) -> None:
            block = order[indptr[start] : indptr[stop]]
            scores = self._score_backfilled(select_queries(users[start:stop]))
            rows = known_rows[block]
            predictions[rows] = scores[query_indices[block] - start, pairs.items[rows]]

        block_size = _SCORES_PER_PREDICTION_BLOCK // self.train.n_items + 1
        run_blocks_parallel(partition_by_size(len(users), block_size), predict_block)
        validate_no_divergence(predictions, None)
        return predictions

    @override
    def score_users(self, user_indices: IndexArray) -> Array:
        return self._score_backfilled(self.train.build_queries(user_indices))

    @override
    def score_items(self, queries: Queries, item_indices: IndexArray) -> Array:
        scores = np.zeros(item_indices.shape)
        chunk_size = self.model.tags.scores_per_block // self.train.n_items + 1
        for rows in iter_chunks(len(queries), chunk_size):
            all_scores = self._score_queries(queries.select_rows(rows))
            scores[rows] = np.take_along_axis(all_scores, item_indices[rows], 1)
        return scores

    @override
    def recommend(self, queries: Queries, k: int) -> Recommendations:
        index, k = self._get_retrieval_index(queries), min(k, self.train.n_items)
        threshold = max(self.model.tags.least_score, float(BACKFILL_SCALE))
        score_all_items = partial(self._score_all_items, k)
        items, scores = retrieve_top_k(self.model, index, queries, k, threshold, score_all_items)
        is_fallback = queries.histories.event_counts == 0
        if not (scores.size and threshold < scores.min() and scores.max() < np.inf):
            is_listed = items != NO_ITEM
            validate_no_divergence(scores[is_listed], None)
            is_all_backfill = ~(is_listed & (np.abs(scores) > threshold)).any(axis=1)
            fallback_mask = is_listed & is_all_backfill[:, None]
            scores[fallback_mask] = self.train.popularity[items[fallback_mask]]
            is_fallback |= is_all_backfill
        return Recommendations(items, scores, is_fallback)

    @override
    def recommend_for_test_set(self, test_set: RankingTestSet, k: int) -> Recommendations:
        source = test_set.query_source
        # With event weights, a repeat changes an item's confidence, so scores are not additive.
        is_additive = self.model.tags.is_additive and self.train.weight_unit is None
        if not (is_additive and isinstance(source, PrefixQueries)):
            return super().recommend_for_test_set(test_set, k)
        scorer = _IncrementalScorer(self.model, self.train)
        test_set = replace(test_set, query_source=source.drop_repeats())
        return Scorer.recommend_for_test_set(scorer, test_set, k)

    @override
    def validate_personalization(self, recommendations: Recommendations) -> None:
        if self.model.tags.is_personal and recommendations.is_fallback.all():
            advice = self.model.remarks() or [
                "The regularisation may be too strong for this data, or no users share items."
            ]
            raise ModelError(" ".join(["every list is the fallback of popular items.", *advice]))

    def _score_queries(self, queries: Queries, keep_sparse: bool = False) -> Any:
        """Return the ranker's validated scores, as a writable array or a scipy CSR array."""
        shape = (len(queries), self.train.n_items)
        with np.errstate(all="ignore"):
            scores = self.model.scores(queries)
        if not scipy.sparse.issparse(scores):
            return to_score_matrix(scores, shape, "scores")
        validate_shape(scores, shape, "scores")
        scores = scores.tocsr()
        validate_no_divergence(scores.data, None)
        return scores if keep_sparse else scores.toarray()

    def _score_backfilled(self, queries: Queries) -> Array:
        """Return dense scores. A query with no informative score gets the items' popularity."""
        backfill = Backfill(self.model.tags.least_score, self.train)
        scores, excluded = self._score_queries(queries), queries.excluded_items
        is_informative = ~(np.abs(scores) <= backfill.threshold)
        is_informative[excluded.row_indices, excluded.others] = False
        is_personal = is_informative.any(axis=1, keepdims=True)
        return np.where(is_personal, backfill.fill_scores(scores), self.train.popularity)

    def _score_all_items(self, k: int, queries: Queries) -> TopK:
        """Return the top `k` backfilled scores for each query, without an index."""
        return select_top_k(
            lambda rows: self._score_queries(queries.select_rows(rows), keep_sparse=True),
            self.train.n_items,
            k,
            queries.excluded_items,
            queries.allowed,
            self.model.tags.scores_per_block,
            Backfill(self.model.tags.least_score, self.train),
        )


class _IncrementalScorer(QueryScorer):
    """Scores an additive ranker on per-event queries whose histories have no repeated items.

    A history that extends the previous query's gets that query's scores, plus those of its new
    items.
    """

    @override
    def _score_queries(self, queries: Queries, keep_sparse: bool = False) -> Any:
        histories = queries.histories
        if len(histories.items) < _MIN_INCREMENTAL_LENGTH * len(queries):
            return super()._score_queries(queries, keep_sparse)
        starts, stops = histories.starts[:-1].copy(), histories.starts[1:]
        rows = np.split(histories.items, starts[1:])
        extensions = [
            row
            for row, (previous, items) in enumerate(pairwise(rows), 1)
            if np.array_equal(previous, items[: len(previous)])
        ]
        starts[extensions] += histories.event_counts[np.array(extensions, int) - 1]
        scores = super()._score_queries(
            replace(queries, histories=histories.select_ranges(starts, stops))
        )
        for row in extensions:
            scores[row] += scores[row - 1]
        return scores
