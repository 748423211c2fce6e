"""Each user's events in chronological order, and the queries that a ranker scores."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from cfbench._arrays import Array, BoolArray, FloatArray, IndexArray, IntArray
from cfbench.data.sparse import CsrMatrix, concatenate_ranges, group_rows
from cfbench.data.weights import ValueMode, transform_values


@dataclass(frozen=True, eq=False)
class Histories:
    """The events of several users in CSR layout, with each user's oldest event first.

    The events of user u are at `starts[u]:starts[u + 1]` of `items`, `values` and `times`. A
    history can be empty, and can contain an item more than once. `len(histories)` is the number of
    users. Models share the arrays, and must not modify them.

    Attributes:
        starts: The offset of each user's first event, followed by the number of events (int64).
        items: Each event's item index (int32).
        values: Each event's rating, or its weight if `is_implicit` (float64).
        times: Each event's time in Unix seconds (float64), with NaN where it is unknown. None if
            the data has no timestamps.
        is_implicit: Whether `values` are weights, which are summed when duplicates are merged.
        may_have_duplicates: False if no history contains an item twice. True if one might.
        weight_unit: The same as `Ratings.weight_unit`.
    """

    starts: IntArray
    items: IndexArray
    values: FloatArray
    times: FloatArray | None = None
    is_implicit: bool = False
    may_have_duplicates: bool = True
    weight_unit: float | None = None

    @classmethod
    def from_events(
        cls,
        user_indices: Array,
        n_users: int,
        item_indices: IndexArray,
        values: FloatArray,
        timestamps: FloatArray | None,
        **metadata: Any,
    ) -> Histories:
        """Group events by user. They must already be in chronological order.

        Args:
            user_indices: Each event's user, in `range(n_users)`.
            n_users: The number of histories.
            item_indices: Each event's item.
            values: Each event's rating or weight.
            timestamps: Each event's time in Unix seconds, or None.
            **metadata: Any of `is_implicit`, `may_have_duplicates` and `weight_unit`.
        """
        starts, order = group_rows(user_indices, n_users)
        timestamps = None if timestamps is None else timestamps[order]
        return cls(starts, item_indices[order], values[order], timestamps, **metadata)

    def __len__(self) -> int:
        return len(self.starts) - 1

    @property
    def event_counts(self) -> IntArray:
        """The number of events in each history."""
        return self.starts[1:] - self.starts[:-1]

    @property
    def users(self) -> IntArray:
        """The index of the history that each event belongs to."""
        return np.arange(len(self)).repeat(self.event_counts)

    def select_users(self, user_indices: Array | slice) -> Histories:
        """Return the histories at `user_indices`, in that order.

        Args:
            user_indices: An integer array, in which a negative index selects an empty history, or
                a slice with an explicit start and stop.
        """
        if not isinstance(user_indices, slice) and len(user_indices) == 1 and user_indices[0] >= 0:
            # A single user is the hot path of `Recommender.top`, and a slice avoids copies.
            user_index = int(user_indices[0])
            user_indices = slice(user_index, user_index + 1)
        if isinstance(user_indices, slice):
            bounds = self.starts[user_indices.start : user_indices.stop + 1]
            return self._select_events(bounds - bounds[0], slice(bounds[0], bounds[-1]))
        starts, stops = (self.starts.take(user_indices + offset, mode="clip") for offset in (0, 1))
        return self.select_ranges(starts, stops)

    def select_ranges(self, starts: IntArray, stops: IntArray) -> Histories:
        """Return a history for each range `starts[i]:stops[i]` of the events. They may overlap."""
        new_starts = np.append(0, (stops - starts).cumsum())
        return self._select_events(new_starts, concatenate_ranges(starts, stops))

    def keeping(self, event_mask: BoolArray) -> Histories:
        """Return the same users' histories with only the events where `event_mask` is true."""
        return self._select_events(np.append(0, event_mask.cumsum())[self.starts], event_mask)

    def _select_events(self, starts: IntArray, events: Array | slice) -> Histories:
        """Return histories of the selected `events`, with `starts` as their new offsets."""
        times = None if self.times is None else self.times[events]
        metadata = (self.is_implicit, self.may_have_duplicates, self.weight_unit)
        return Histories(starts, self.items[events], self.values[events], times, *metadata)

    @property
    def deduplicated(self) -> Histories:
        """The latest event per (user, item) pair, with its latest rating or its summed weights."""
        return self._merged_histories if self.may_have_duplicates else self

    @cached_property
    def _merged_histories(self) -> Histories:
        # Imported here, so that a report loads no numba. Every model has already imported it.
        from cfbench._compute.selection import select_latest_events

        is_latest, sums = np.ones(len(self.items), bool), np.array(self.values, np.float64)
        latest_events = np.empty(self.items.max(initial=0) + 1, np.int64)
        starts, items = np.array(self.starts, np.int64), np.array(self.items, np.int32)
        select_latest_events(starts, items, latest_events, is_latest, sums)
        if is_latest.all():
            return replace(self, may_have_duplicates=False)
        values = sums if self.is_implicit else self.values
        return replace(self, values=values, may_have_duplicates=False).keeping(is_latest)

    def matrix(self, n_items: int, values: ValueMode = "raw") -> Any:
        """Return a scipy CSR array with a row per user, with duplicates merged.

        Args:
            n_items: The number of columns.
            values: How to transform v, a pair's latest rating or summed weights: "raw" (v), "ones"
                (1), "log" (log(1 + v)) or "auto" (log2(1 + v / `weight_unit`), or 1 if that is
                None). The built-in rankers' parameter of this name defaults to "auto".
        """
        merged = self.deduplicated
        matrix = CsrMatrix(merged.starts, merged.items, merged.values)
        return matrix.to_scipy(transform_values(matrix.values, values, self.weight_unit), n_items)

    @cached_property
    def steps_back(self) -> IndexArray:
        """For each event, the number of later baskets in its history: 0 for the latest basket.

        A basket is a user's events with the same timestamp. An event without a timestamp is a
        basket by itself.
        """
        return count_later_baskets(self.starts, self.times)


def count_later_baskets(starts: IntArray, timestamps: FloatArray | None) -> IndexArray:
    """Compute `Histories.steps_back` for the histories with these `starts` and `timestamps`."""
    basket_indices = np.arange(starts[-1])
    if timestamps is not None:
        basket_indices = np.cumsum(np.diff(timestamps, prepend=np.nan) != 0)
    last_events = (starts[1:] - 1).repeat(starts[1:] - starts[:-1])
    return np.asarray(basket_indices[last_events] - basket_indices, np.int32)


def find_basket_starts(starts: IntArray, timestamps: FloatArray | None) -> IntArray:
    """Return, for each event of histories with these `starts`, the index of its basket's first."""
    event_indices = np.arange(starts[-1])
    if timestamps is None:
        return event_indices
    is_first = np.diff(timestamps, prepend=np.nan) != 0
    is_first[starts[starts < starts[-1]]] = True
    return np.maximum.accumulate(event_indices * is_first)


@dataclass(frozen=True, eq=False)
class Queries:
    """A batch of recommendation requests, each with a user, a history and a request time.

    `len(queries)` is the number of requests. A ranker only scores items: cfbench then removes
    `excluded_items` and `disallowed_items` from the lists.

    Attributes:
        users: Each query's user index in the training data, or a negative one for an unknown user.
        histories: One history per query, with the events that came after the fit too. Events with
            items that are not in the training data are omitted.
        changed: For each query, whether its history differs from the one in the training data.
        moments: Each query's request time in Unix seconds, or None if the data has no timestamps.
        repeats: Whether a list may contain items that its user has already seen.
        allowed: A boolean mask of the items that any list may contain, or None to allow all items.
        seen_items: The events whose items are excluded unless `repeats` is true, or None to use
            `histories`. Under a non-chronological split it adds the cv rows to `histories`. A model
            must not use those for scoring.
    """

    users: IndexArray
    histories: Histories
    changed: BoolArray
    moments: FloatArray | None = None
    repeats: bool = False
    allowed: BoolArray | None = None
    seen_items: Histories | None = None

    def __len__(self) -> int:
        return len(self.users)

    def select_rows(self, rows: Array | slice) -> Queries:
        """Return the queries at `rows`: an integer array, or a slice with a start and a stop."""
        if isinstance(rows, slice) and rows == slice(0, len(self)):
            return self  # The hot path of `Recommender.top`.
        return Queries(
            users=self.users[rows],
            histories=self.histories.select_users(rows),
            changed=self.changed[rows],
            moments=None if self.moments is None else self.moments[rows],
            repeats=self.repeats,
            allowed=self.allowed,
            seen_items=None if self.seen_items is None else self.seen_items.select_users(rows),
        )

    def get_allowed_item_mask(self, n_items: int) -> BoolArray:
        """Return `allowed`, or an all-true mask of length `n_items` if it is None."""
        return np.ones(n_items, bool) if self.allowed is None else self.allowed

    @property
    def disallowed_items(self) -> IntArray:
        """The indices of the items where `allowed` is false."""
        return np.zeros(0, np.int64) if self.allowed is None else np.flatnonzero(~self.allowed)

    @cached_property
    def excluded_items(self) -> CsrMatrix:
        """The seen items to omit from each query's list, as a CSR matrix without values.

        Every row is empty if `repeats` is true. `disallowed_items` are omitted in addition.
        """
        seen = self.histories if self.seen_items is None else self.seen_items
        starts = np.zeros(len(self) + 1, np.int64) if self.repeats else seen.starts
        return CsrMatrix(starts, seen.items[: starts[-1]], seen.values[:0])
