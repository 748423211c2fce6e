"""One split of a data set, with its duplicates merged and its ids mapped to indices."""

import threading
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from cfbench._arrays import Array, FloatArray, IndexArray, IntArray
from cfbench._runtime.cache import enable_cache
from cfbench.data.dataset import PREDEFINED_PARTS, Dataset
from cfbench.data.histories import Queries
from cfbench.data.id_map import IdMap
from cfbench.data.interactions import Pairs, Ratings, lookup
from cfbench.splitting.event_queries import EventTimeline, build_event_test_set
from cfbench.splitting.protocol import EvaluationProtocol
from cfbench.splitting.queries import RankingTestSet, build_histories, build_ranking_test_set
from cfbench.splitting.splitters import SCORED_PARTS, SplitRows, find_users


class HeldOutHistories(NamedTuple):
    """The histories that a model gets in order to predict the ratings of held-out users.

    Attributes:
        queries: A query for each user whose history has an item of train.
        query_indices: For each of `Split.pairs`, the row of its user in `queries`, or -1.
    """

    queries: Queries
    query_indices: IndexArray

    def select_pairs(self, pairs: Pairs, rows: IntArray) -> tuple[IntArray, Pairs]:
        """Return those `rows` of `Split.pairs` that have a query, and their pairs, by query row."""
        rows = rows[self.query_indices[rows] >= 0]
        return rows, replace(pairs.select_rows(rows), users=self.query_indices[rows])


class Split:
    """The train, cv and test parts of a data set, as a model receives them.

    Events are split first, and duplicates are then merged within each part, so a later part never
    changes an earlier one. `rows`, `pairs` and `ratings` concatenate the parts in order: the test
    rows are `pairs.select_rows(split.test)` and `ratings[split.test]`.

    Attributes:
        train: The `Ratings` to fit on.
        pairs: The `Pairs` of all parts, with the indices of `train`.
        ratings: The rating or weight of each of `pairs`.
        rows: The row in `dataset` of each of `pairs`.
        part_slices: The slice of each non-empty part, by name: "train", "cv" or "test".
        event_rows: The rows of `dataset` in each part, with duplicates not merged.
        cv_validation_rows: Under `validation: cv`, the one validation split: cv is its test part.
        held_out_histories: The input for predicting held-out users' ratings, if there is any.
        user_map: The mapping of the user ids in `train` to indices.
        item_map: The mapping of the item ids in `train` to indices.
        protocol: The settings of the split.
        dataset: The whole data set.
    """

    def __init__(
        self,
        protocol: EvaluationProtocol,
        event_rows: SplitRows,
        cv_validation_rows: SplitRows | None = None,
    ) -> None:
        dataset, ranking = protocol.dataset, protocol.ranking
        self.protocol, self.dataset = protocol, dataset
        self.cv_validation_rows = cv_validation_rows
        scored_rows = event_rows if ranking.repeats else _drop_seen_pairs(dataset, event_rows)
        self._n_seen_test_events = len(event_rows.test) - len(scored_rows.test)
        scored_parts = (getattr(scored_rows, name) for name in SCORED_PARTS)
        rows, parts = zip(*map(dataset.merge_duplicates, scored_parts), strict=True)
        part_ends = np.cumsum([len(part) for part in parts]).tolist()
        self.part_slices = {
            name: slice(end - len(part), end)
            for name, part, end in zip(SCORED_PARTS, parts, part_ends, strict=True)
            if len(part)
        }
        # `_user_indices` and `_item_indices` map the data set's own indices to the model's.
        self.user_map, self._user_indices = IdMap.from_training_rows(
            dataset.user_ids, parts[0].user_indices
        )
        self.item_map, self._item_indices = IdMap.from_training_rows(
            dataset.item_ids, parts[0].item_indices
        )
        self.rows: IndexArray = np.concatenate(rows, dtype=np.int32)
        self.ratings: FloatArray = np.concatenate([part.values for part in parts])
        has_timestamps = dataset.timestamps is not None
        self.pairs = Pairs(
            np.concatenate([self._user_indices[part.user_indices] for part in parts]),
            np.concatenate([self._item_indices[part.item_indices] for part in parts]),
            np.concatenate([part.timestamps for part in parts]) if has_timestamps else None,
        )
        self._has_target_type = parts[-1].has_event_type(ranking.events) if ranking.events else True
        del rows, parts
        if dataset.duplicate_pair_indices is None:
            # Nothing was merged, so views of `self.rows` avoid a second copy of the rows.
            event_rows = SplitRows(*np.split(self.rows, part_ends[:2]))._replace(
                history=event_rows.history
            )
        self.event_rows = event_rows
        self.train = self._build_train(slice(part_ends[0]))
        # Build these now, so that their cost is not in the fit time of the first model.
        _ = self.train.by_user, self.train.by_item
        enable_cache(self.train)
        self.held_out_histories = self._build_held_out_histories()
        self._ranking_test_set: RankingTestSet | None = None
        self._lock = threading.Lock()

    def _build_train(self, train_slice: slice) -> Ratings:
        """Return the training ratings, as views of `pairs` and `ratings`."""
        dataset, values = self.dataset, self.ratings[train_slice]
        weight_unit = float(np.median(values)) if dataset.has_event_weights else None
        index_maps = (self._user_indices, self._item_indices)
        return Ratings(
            **vars(self.pairs.select_rows(train_slice)),
            values=values,
            n_users=self.user_map.n_trained,
            n_items=self.item_map.n_trained,
            scale=dataset.scale or (float(values.min()), float(values.max())),
            has_explicit_scale=dataset.scale is not None,
            is_implicit=dataset.is_implicit,
            weight_unit=weight_unit,
            has_sequence_layout=dataset.has_sequence_layout,
            history_loader=partial(
                build_histories, dataset, self.event_rows.train, *index_maps, weight_unit
            ),
            user_map=self.user_map,
            item_map=self.item_map,
        )

    def _build_held_out_histories(self) -> HeldOutHistories | None:
        dataset, rows = self.dataset, self.event_rows.history
        users = find_users(dataset, rows[self._item_indices[dataset.item_indices[rows]] >= 0])
        if not len(users):
            return None
        query_by_user = np.full(len(dataset.user_ids), -1, np.int32)
        query_by_user[users] = np.arange(len(users))
        histories = build_histories(
            dataset, rows, query_by_user, self._item_indices, self.train.weight_unit
        )
        moments = None if histories.times is None else histories.times[histories.starts[1:] - 1]
        queries = Queries(self._user_indices[users], histories, np.ones(len(users), bool), moments)
        return HeldOutHistories(queries, query_by_user[dataset.user_indices[self.rows]])

    def count_user_items(self, rows: slice) -> FloatArray:
        """Return, for `rows` of `pairs`, the user's number of items in train or in history."""
        counts = lookup(self.train.user_counts, self.pairs.users[rows])
        if held_out := self.held_out_histories:
            history_counts = held_out.queries.histories.deduplicated.event_counts
            counts += lookup(history_counts, held_out.query_indices[rows])
        return counts

    @property
    def test(self) -> slice:
        """The slice of the test part in `rows`, `pairs` and `ratings`. It can be empty."""
        return self.part_slices.get("test", slice(0, 0))

    def get_rows_by_part(self) -> SplitRows:
        """Return `rows`, divided into train, cv and test."""
        slices = (self.part_slices.get(name, slice(0)) for name in SCORED_PARTS)
        return SplitRows(*(self.rows[part_slice] for part_slice in slices))

    def get_time_ranges(self) -> dict[str, tuple[float, float]]:
        """Return each part's first and last timestamp, or {} unless the split is by timestamp."""
        timestamps = self.dataset.timestamps
        if timestamps is None or not self.protocol.split_settings.is_chronological:
            return {}
        parts = {name: timestamps[rows] for name, rows in self.event_rows._asdict().items()}
        return {
            name: (float(times.min()), float(times.max()))
            for name, times in parts.items()
            if len(times)
        }

    @property
    def relevance_threshold(self) -> float:
        """The minimum rating of a relevant test row: the protocol's, or else that of `train`."""
        threshold = self.protocol.relevance_threshold
        return self.train.relevance_threshold if threshold is None else threshold

    def get_ranking_test_set(self) -> RankingTestSet:
        """Return the queries that have a relevant test row, including those of cold users.

        The result is built on the first call, and cached.
        """
        with self._lock:
            if self._ranking_test_set is None:
                self._ranking_test_set = self._build_ranking_test_set()
            return self._ranking_test_set

    def _build_ranking_test_set(self) -> RankingTestSet:
        protocol, threshold = self.protocol, self.relevance_threshold
        indexing = (self.train, self._user_indices, self._item_indices)
        if protocol.ranking.is_per_event:
            return build_event_test_set(protocol, self.build_timeline(), threshold, *indexing)
        is_relevant = (self.ratings[self.test] >= threshold) & self._has_target_type
        relevant_rows = self.rows[self.test][is_relevant]
        return build_ranking_test_set(protocol, self.event_rows, relevant_rows, *indexing)

    def build_timeline(self) -> EventTimeline:
        """Return the events of the test users, from which per-event queries are built."""
        return EventTimeline.from_split_rows(self.dataset, self.event_rows)

    def count_excluded_seen_events(self) -> int:
        """Return the number of test events that are not scored, since their user had the item."""
        ranking = self.protocol.ranking
        if ranking.is_per_event and not ranking.repeats:
            return int(self.build_timeline().is_seen.sum())
        return self._n_seen_test_events


def _drop_seen_pairs(dataset: Dataset, event_rows: SplitRows) -> SplitRows:
    """Return `event_rows` without the events whose (user, item) pair is in an earlier part."""
    if (pairs := dataset.duplicate_pair_indices) is None:
        return event_rows
    is_seen = np.zeros(pairs.max() + 2, bool)  # The last entry is for -1, the unique pairs.
    parts: dict[str, Array] = {}
    for name in PREDEFINED_PARTS:
        rows = getattr(event_rows, name)
        parts[name] = rows[~is_seen[pairs[rows]]] if parts else rows
        is_seen[pairs[rows]] = True
        is_seen[-1] = False
    return SplitRows(**parts)
