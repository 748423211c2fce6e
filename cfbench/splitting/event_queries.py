"""Per-event queries: each test basket is predicted from all that its user did before it."""

from dataclasses import dataclass

import numpy as np

from cfbench._arrays import BoolArray, IndexArray, IntArray
from cfbench.data.dataset import Dataset
from cfbench.data.duplicates import compute_pair_keys, find_latest_per_pair
from cfbench.data.histories import Histories, find_basket_starts
from cfbench.data.interactions import Ratings
from cfbench.data.prefix_queries import PrefixQueries
from cfbench.data.sparse import CsrMatrix, group_rows
from cfbench.splitting.protocol import EvaluationProtocol
from cfbench.splitting.queries import RankingTestSet, sample_users
from cfbench.splitting.splitters import SplitRows


@dataclass(frozen=True, eq=False)
class EventTimeline:
    """All events of the users who have a test event, by user and then oldest first.

    Attributes:
        rows: The data set's row of each event.
        user_starts: The index of the first event of each of the data set's users, as in CSR layout.
        train_counts: The number of events in train of each of the data set's users.
        test_events: The indices of the test events, which follow their user's other events.
        basket_starts: For each test event, the index of the first test event of its basket.
        query_numbers: For each test event, the number of its user's earlier test baskets.
        is_seen: For each test event, whether its user had the item before its basket.
    """

    rows: IntArray
    user_starts: IntArray
    train_counts: IntArray
    test_events: IntArray
    basket_starts: IntArray
    query_numbers: IntArray
    is_seen: BoolArray

    @classmethod
    def from_split_rows(cls, dataset: Dataset, event_rows: SplitRows) -> EventTimeline:
        users, n_users = dataset.user_indices, len(dataset.user_ids)
        test_counts = np.bincount(users[event_rows.test], minlength=n_users)
        earlier_rows = np.concatenate([event_rows.train, event_rows.history, event_rows.cv])
        earlier_rows = earlier_rows[test_counts[users[earlier_rows]] > 0]
        rows = np.concatenate([*map(dataset.sort_rows_by_time, (earlier_rows, event_rows.test))])
        user_starts, order = group_rows(users[rows], n_users)
        rows, test_events = rows[order], np.flatnonzero(order >= len(earlier_rows))

        test_starts = np.append(0, test_counts.cumsum())
        times = None if dataset.timestamps is None else dataset.timestamps[rows[test_events]]
        basket_starts = test_events[find_basket_starts(test_starts, times)]
        basket_numbers = np.cumsum(basket_starts == test_events)
        query_numbers = basket_numbers - basket_numbers[test_starts[:-1].repeat(test_counts)]

        pair_keys = compute_pair_keys(users[rows], dataset.item_indices[rows])
        _, first_events, pairs = np.unique(pair_keys, return_index=True, return_inverse=True)
        is_seen = first_events[pairs[test_events]] < basket_starts
        train_counts = np.bincount(users[event_rows.train], minlength=n_users)
        return cls(
            rows, user_starts, train_counts, test_events, basket_starts, query_numbers, is_seen
        )


def build_event_test_set(
    protocol: EvaluationProtocol,
    timeline: EventTimeline,
    relevance_threshold: float,
    train: Ratings,
    user_indices: IndexArray,
    item_indices: IndexArray,
) -> RankingTestSet:
    """Build a query for each test basket that has a relevant item.

    Args:
        protocol: The data set and the settings of the split.
        timeline: The events of the split's test users.
        relevance_threshold: The minimum rating, or summed weight, of a relevant item in a basket.
        train: The training ratings.
        user_indices: The model's index for each of the data set's users.
        item_indices: The model's index for each of the data set's items.
    """
    dataset, rows = protocol.dataset, timeline.rows
    targets = _find_targets(protocol, timeline, relevance_threshold)
    target_rows = rows[timeline.test_events[targets]]
    basket_starts, first_targets = np.unique(timeline.basket_starts[targets], return_index=True)
    relevant_items = CsrMatrix(
        np.append(first_targets, len(targets)),
        item_indices[dataset.item_indices[target_rows]],
        np.zeros(0),
    )
    query_rows = target_rows[first_targets]
    query_users = dataset.user_indices[query_rows].astype(np.int64)

    # A history omits the items that are not in train, so it has offsets of its own.
    items = item_indices[dataset.item_indices[rows]]
    offsets, known_rows = np.append(0, np.cumsum(items >= 0)), rows[items >= 0]
    events = Histories(
        starts=offsets[timeline.user_starts],
        items=items[items >= 0],
        values=dataset.values[known_rows],
        times=None if dataset.timestamps is None else dataset.timestamps[known_rows],
        is_implicit=dataset.is_implicit,
        may_have_duplicates=dataset.duplicate_pair_indices is not None,
        weight_unit=train.weight_unit,
    )
    starts, stops = events.starts[query_users], offsets[basket_starts]
    queries = PrefixQueries(
        users=user_indices[query_users],
        events=events,
        starts=starts,
        stops=stops,
        changed=stops - starts > timeline.train_counts[query_users],
        moments=None if dataset.timestamps is None else dataset.timestamps[query_rows],
        repeats=protocol.ranking.repeats,
    )
    query_numbers = timeline.query_numbers[targets[first_targets]]
    return RankingTestSet(query_users, queries, relevant_items, train, query_numbers)


def _find_targets(
    protocol: EvaluationProtocol, timeline: EventTimeline, relevance_threshold: float
) -> IntArray:
    """Return ascending indices into `timeline.test_events`: one per relevant item of each query."""
    dataset, ranking = protocol.dataset, protocol.ranking
    rows = timeline.rows[timeline.test_events]
    # The events of one item in one basket are merged, as the duplicates of a pair are.
    keys = compute_pair_keys(timeline.basket_starts, dataset.item_indices[rows])
    groups = np.unique(keys, return_inverse=True)[1]
    targets = find_latest_per_pair(groups)
    values = dataset.values[rows]
    merged_values = np.bincount(groups, values) if dataset.is_implicit else values[targets]
    is_relevant = merged_values >= relevance_threshold
    if ranking.events:
        is_relevant &= np.bincount(groups, dataset.has_event_type(ranking.events)[rows]) > 0
    if not ranking.repeats:
        is_relevant &= ~timeline.is_seen[targets]
    targets = np.sort(targets[is_relevant])
    users = dataset.user_indices[rows[targets]]
    if dataset.has_sequence_layout:  # Nothing precedes the first event of a session.
        has_history = timeline.basket_starts[targets] > timeline.user_starts[users]
        targets, users = targets[has_history], users[has_history]
    return targets[np.isin(users, sample_users(protocol, users))]
