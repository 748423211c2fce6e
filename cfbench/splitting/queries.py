"""The queries and targets on which ranking is evaluated."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from cfbench._arrays import Array, IndexArray, IntArray
from cfbench.data.dataset import Dataset
from cfbench.data.histories import Histories, Queries
from cfbench.data.interactions import Ratings
from cfbench.data.prefix_queries import PrefixQueries
from cfbench.data.sparse import CsrMatrix, group_rows
from cfbench.data.time_range import find_end_time
from cfbench.splitting.protocol import EvaluationProtocol
from cfbench.splitting.splitters import SplitRows

# A sample takes at most this many queries of one user, so that one long session cannot fill it.
_MAX_SAMPLED_QUERIES_PER_USER = 200


@dataclass(frozen=True, eq=False)
class RankingTestSet:
    """The queries that are evaluated, with the items that are relevant to each.

    There is one query for each user or, under per-event queries, for each test basket.

    Attributes:
        dataset_user_indices: Each query's index into `Dataset.user_ids`, in ascending order. Unlike
            `queries.users`, these identify users: the hashed indices of unknown users can collide.
        query_source: The input of the model, which `queries` and `iter_batches` return.
        relevant_items: A row per query. An item with a negative index is not in train, so it always
            counts as a miss.
        train: The training ratings.
        query_numbers: Under per-event queries, the number of the user's earlier test baskets.
    """

    dataset_user_indices: IntArray
    query_source: Queries | PrefixQueries
    relevant_items: CsrMatrix
    train: Ratings
    query_numbers: IntArray | None = None

    def __len__(self) -> int:
        return len(self.dataset_user_indices)

    @cached_property
    def queries(self) -> Queries:
        """All the queries at once. Under per-event queries, this copies every history."""
        source = self.query_source
        return source if isinstance(source, Queries) else source.materialize()

    def iter_batches(self, max_baskets: int | None = None) -> Iterator[Queries]:
        """Yield `queries` in batches of bounded memory. See `PrefixQueries.iter_batches`."""
        source = self.query_source
        return iter([source]) if isinstance(source, Queries) else source.iter_batches(max_baskets)

    @property
    def history_lengths(self) -> IntArray:
        """The number of events in each query's history."""
        if isinstance(source := self.query_source, Queries):
            return source.histories.event_counts
        return source.stops - source.starts

    def select_rows(self, rows: Array) -> RankingTestSet:
        """Return the test set of the queries at the indices `rows`."""
        return RankingTestSet(
            self.dataset_user_indices[rows],
            self.query_source.select_rows(rows),
            self.relevant_items.select_rows(rows),
            self.train,
            None if self.query_numbers is None else self.query_numbers[rows],
        )

    def sample_queries(self, max_count: int, seed: int) -> RankingTestSet:
        """Return a random sample of the queries, for validation. A larger sample contains it."""
        order = np.random.default_rng(seed).permutation(len(self))
        users = self.dataset_user_indices[order]
        starts, by_user = group_rows(users, int(users.max(initial=-1)) + 1)
        is_surplus = np.arange(len(self)) - starts[users[by_user]] >= _MAX_SAMPLED_QUERIES_PER_USER
        return self.select_rows(np.sort(np.delete(order, by_user[is_surplus])[:max_count]))


def sample_users(protocol: EvaluationProtocol, user_indices: Array) -> IntArray:
    """Return the distinct `user_indices` in ascending order, or a sample of `ranking.users`."""
    users, max_users = np.flatnonzero(np.bincount(user_indices)), protocol.ranking.users
    if max_users and max_users < len(users):
        return np.sort(np.random.RandomState(protocol.seed).choice(users, max_users, replace=False))
    return users


def build_ranking_test_set(
    protocol: EvaluationProtocol,
    event_rows: SplitRows,
    relevant_rows: IndexArray,
    train: Ratings,
    user_indices: IndexArray,
    item_indices: IndexArray,
) -> RankingTestSet:
    """Build a query for each user of `relevant_rows`, or for a sample of `ranking.users` of them.

    Args:
        protocol: The data set and the settings of the split.
        event_rows: The data set's rows in each part, with duplicates not merged.
        relevant_rows: The data set's rows that are relevant test rows, one for each pair.
        train: The training ratings.
        user_indices: The model's index for each of the data set's users.
        item_indices: The model's index for each of the data set's items.
    """
    dataset = protocol.dataset
    relevant_users = dataset.user_indices[relevant_rows]
    query_users = sample_users(protocol, relevant_users)
    query_by_user = np.full(len(dataset.user_ids), -1, np.int32)
    query_by_user[query_users] = np.arange(len(query_users))
    has_query = query_by_user[relevant_users] >= 0
    starts, order = group_rows(query_by_user[relevant_users[has_query]], len(query_users))
    items = item_indices[dataset.item_indices[relevant_rows[has_query][order]]]

    def build_query_histories(rows: Array) -> Histories:
        return build_histories(dataset, rows, query_by_user, item_indices, train.weight_unit)

    users = user_indices[query_users]
    queries = _build_queries(protocol, event_rows, train, users, build_query_histories)
    return RankingTestSet(query_users, queries, CsrMatrix(starts, items, np.zeros(0)), train)


def _build_queries(
    protocol: EvaluationProtocol,
    event_rows: SplitRows,
    train: Ratings,
    user_indices: IndexArray,
    build_query_histories: Callable[[Array], Histories],
) -> Queries:
    """Build the queries of `user_indices`, with the events that precede the test part.

    Under a chronological split, a history has the train and cv events. Under any other split it has
    the train events, or a held-out user's history rows, and cv items are only excluded from lists.
    """
    settings, repeats = protocol.split_settings, protocol.ranking.repeats
    timestamps, n_queries = protocol.dataset.timestamps, len(user_indices)
    input_rows = np.concatenate([event_rows.train, event_rows.history])
    seen_rows = np.concatenate([input_rows, event_rows.cv])
    histories = seen_items = build_query_histories(seen_rows)
    if settings.is_chronological:
        input_rows = seen_rows
    elif len(event_rows.cv):
        histories = build_query_histories(input_rows)
    moments = None
    if timestamps is not None:
        end_time = find_end_time(timestamps[input_rows]) if settings.is_chronological else None
        moments = np.full(n_queries, train.end_timestamp if end_time is None else end_time)
        if protocol.holds_out_users or settings.kind == "leave-last-out":
            # The cutoff differs by user, so each query has the time of its own last event.
            assert histories.times is not None
            has_events = histories.event_counts > 0
            moments[has_events] = histories.times[histories.starts[1:][has_events] - 1]
    changed = np.zeros(n_queries, bool)
    if len(input_rows) > len(event_rows.train):
        changed = histories.event_counts > build_query_histories(event_rows.train).event_counts
    excluded = None if settings.is_chronological else seen_items
    return Queries(user_indices, histories, changed, moments, repeats, seen_items=excluded)


def build_histories(
    dataset: Dataset,
    rows: Array,
    user_indices: IndexArray,
    item_indices: IndexArray,
    weight_unit: float | None,
) -> Histories:
    """Group the events in `rows` by user, in chronological order.

    `user_indices` and `item_indices` map the data set's own indices to those of the result.
    Events that either maps to a negative index are omitted.
    """
    rows = rows[
        (user_indices[dataset.user_indices[rows]] >= 0)
        & (item_indices[dataset.item_indices[rows]] >= 0)
    ]
    rows = dataset.sort_rows_by_time(rows)
    n_users = int(user_indices.max(initial=-1)) + 1
    starts, order = group_rows(user_indices[dataset.user_indices[rows]], n_users)
    rows = rows[order]
    del order
    return Histories(
        starts=starts,
        items=item_indices[dataset.item_indices[rows]],
        values=dataset.values[rows],
        times=None if dataset.timestamps is None else dataset.timestamps[rows],
        is_implicit=dataset.is_implicit,
        may_have_duplicates=dataset.duplicate_pair_indices is not None,
        weight_unit=weight_unit,
    )
