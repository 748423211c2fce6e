"""Queries whose histories are views of shared events, as the prefixes of a session are."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from cfbench._arrays import Array, BoolArray, FloatArray, IndexArray, IntArray
from cfbench._runtime.parallel import partition_by_cost, track_progress
from cfbench.data.duplicates import compute_pair_keys
from cfbench.data.histories import Histories, Queries, find_basket_starts

_EVENTS_PER_BATCH = 2e6


@dataclass(frozen=True, eq=False)
class PrefixQueries:
    """Queries that each read the range `starts[i]:stops[i]` of `events`.

    Their memory is linear in the number of events. A model receives them as `Queries`, in batches.
    `users`, `changed`, `moments` and `repeats` are as in that class.
    """

    users: IndexArray
    events: Histories
    starts: IntArray
    stops: IntArray
    changed: BoolArray
    moments: FloatArray | None
    repeats: bool

    def __len__(self) -> int:
        return len(self.users)

    def select_rows(self, rows: Array | slice) -> PrefixQueries:
        """Return the queries at `rows`, which share `events` with these."""
        return replace(
            self,
            users=self.users[rows],
            starts=self.starts[rows],
            stops=self.stops[rows],
            changed=self.changed[rows],
            moments=None if self.moments is None else self.moments[rows],
        )

    def materialize(self) -> Queries:
        """Return the queries with a copy of each history."""
        histories = self.events.select_ranges(self.starts, self.stops)
        return Queries(self.users, histories, self.changed, self.moments, self.repeats)

    def iter_batches(self, max_baskets: int | None) -> Iterator[Queries]:
        """Yield consecutive queries, in batches of bounded memory.

        Args:
            max_baskets: The number of latest baskets that each history retains, or None for all.
                Every seen item is excluded in either case.
        """
        recent = (
            self if max_baskets is None else replace(self, starts=self._find_starts(max_baskets))
        )
        costs = recent.stops - recent.starts + 1
        seen = None if max_baskets is None or self.repeats else self.drop_repeats()
        if seen is not None:
            costs += seen.stops - seen.starts
        blocks = partition_by_cost(costs, _EVENTS_PER_BATCH)
        for index in track_progress(len(blocks)):
            rows = slice(*blocks[index])
            seen_items = None if seen is None else seen.select_rows(rows).materialize().histories
            yield replace(recent.select_rows(rows).materialize(), seen_items=seen_items)

    def _find_starts(self, max_baskets: int) -> IntArray:
        """Return the index of the first event of each query's latest `max_baskets` baskets."""
        basket_starts = np.unique(find_basket_starts(self.events.starts, self.events.times))
        first_baskets = (basket_starts.searchsorted(self.stops) - max_baskets).clip(0)
        return np.asarray(np.append(basket_starts, 0)[first_baskets].clip(self.starts, self.stops))

    def drop_repeats(self) -> PrefixQueries:
        """Return the same queries with only the first event of each item in their histories."""
        events = replace(self.events, may_have_duplicates=False)
        is_first = np.zeros(len(events.items), bool)
        is_first[np.unique(compute_pair_keys(events.users, events.items), return_index=True)[1]] = (
            True
        )
        offsets = np.append(0, is_first.cumsum())
        starts, stops = offsets[self.starts], offsets[self.stops]
        return replace(self, events=events.keeping(is_first), starts=starts, stops=stops)
