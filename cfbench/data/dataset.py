"""The `Dataset`: events with their text ids, before any split."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from cfbench._arrays import Array, BoolArray, FloatArray, IndexArray, IntArray
from cfbench._io.arrow import get_string_buffers
from cfbench.data.duplicates import index_duplicate_pairs, merge_duplicate_pairs

NO_TIME_COLUMN_REASON = "it has no time column; name one with `columns`"
PREDEFINED_PARTS = ("train", "history", "cv", "test")  # In the order of their rows.
# The fields that have one entry per row. `Dataset.fingerprint` depends on their order.
_COLUMN_NAMES = ("user_indices", "item_indices", "values", "timestamps", "event_type_bits")
# How each column is aggregated over the interactions of one pair.
_REDUCTIONS: dict[str, np.ufunc] = {
    "values": np.add,
    "timestamps": np.maximum,
    "event_type_bits": np.bitwise_or,
}


class Fingerprint(NamedTuple):
    """The identity of a data set. Results before format 5 recorded only `row_hash`."""

    row_hash: str
    id_hash: str


@dataclass(frozen=True, eq=False)
class Dataset:
    """Events in file order. A (user, item) pair can have several rows until they are merged.

    Attributes:
        name: The display name.
        user_ids: The distinct user ids.
        item_ids: The distinct item ids.
        user_indices: Each row's index into `user_ids`.
        item_indices: Each row's index into `item_ids`.
        values: Each row's rating, or its positive weight if `is_implicit`.
        timestamps: Each row's time in Unix seconds, or None.
        event_type_bits: Each row's bit mask, in which bit k stands for `event_types[k]`, or None.
        event_types: The keys of the `events` setting.
        has_sequence_layout: Whether each user's rows are oldest first, without timestamps.
        is_deduplicated: Whether each pair is known to have exactly one row.
        missing_timestamp_reason: Why `timestamps` is None, as a clause for error messages.
        is_day_first: Whether the day precedes the month, if dates such as 25/01/2011 show it.
        scale: The rating scale, only if the experiment specifies one.
        min_rating_counts: The minimum ratings per user and per item that each split must enforce.
        filters_held_out_users: Whether a user below the minimum loses their held-out rows too.
        dropped_counts: The number of dropped rows, by reason.
        filtered_counts_by_part: The number of rows filtered from each of `PREDEFINED_PARTS`.
        file_hashes: For each input, the SHA-256 of its files, joined by spaces.
        detected_schema: The file format, and the column of each role.
        notes: Messages for the user about how the input was read.
        event_type_counts: The number of rows of each event type in the file.
        predefined_offsets: The rows at which history, cv and test start, under a predefined split.
        is_implicit: Whether the rows are interactions rather than ratings.
        has_event_weights: Whether `events` gives the event types different positive weights.
    """

    name: str
    user_ids: pa.StringArray
    item_ids: pa.StringArray
    user_indices: IndexArray
    item_indices: IndexArray
    values: FloatArray
    timestamps: FloatArray | None = None
    event_type_bits: Array | None = None
    event_types: tuple[str, ...] = ()
    has_sequence_layout: bool = False
    is_deduplicated: bool = False
    missing_timestamp_reason: str = NO_TIME_COLUMN_REASON
    is_day_first: bool | None = None
    scale: tuple[float, float] | None = None
    min_rating_counts: tuple[int, int] = (1, 1)
    filters_held_out_users: bool = True
    dropped_counts: dict[str, int] = field(default_factory=dict)
    filtered_counts_by_part: dict[str, int] = field(default_factory=dict)
    file_hashes: tuple[str, ...] = ()
    detected_schema: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    event_type_counts: dict[str, int] = field(default_factory=dict)
    predefined_offsets: tuple[int, ...] | None = None
    is_implicit: bool = False
    has_event_weights: bool = False

    def __len__(self) -> int:
        return len(self.values)

    @property
    def is_ordered(self) -> bool:
        """Whether each user's rows can be put in chronological order."""
        return self.timestamps is not None or self.has_sequence_layout

    @property
    def main_file_rows(self) -> IntArray:
        """The indices of all rows except those of predefined history, cv and test files."""
        return np.arange(self.predefined_offsets[0] if self.predefined_offsets else len(self))

    @cached_property
    def chronological_order(self) -> IntArray:
        """The row indices sorted by timestamp, with ties in file order."""
        assert self.timestamps is not None
        return np.argsort(self.timestamps, stable=True)

    def sort_rows_by_time(self, rows: Array) -> IntArray:
        """Return `rows` in chronological order, or in file order if there are no timestamps."""
        is_selected = np.zeros(len(self), bool)
        is_selected[rows] = True
        if self.timestamps is None:
            return np.flatnonzero(is_selected)
        return self.chronological_order[is_selected[self.chronological_order]]

    @cached_property
    def duplicate_pair_indices(self) -> IndexArray | None:
        """Each row's pair index, or -1 if its pair is unique. None if all pairs are unique."""
        if self.is_deduplicated:
            return None
        return index_duplicate_pairs(self.user_indices, self.item_indices)

    @property
    def n_duplicates(self) -> int:
        """The number of rows that repeat the pair of an earlier row."""
        pairs = self.duplicate_pair_indices
        return 0 if pairs is None else int((pairs >= 0).sum() - pairs.max() - 1)

    def has_event_type(self, event_types: Iterable[str]) -> BoolArray:
        """Return a mask of the rows that have any of `event_types`, a subset of the data set's."""
        bits = sum(1 << self.event_types.index(event_type) for event_type in set(event_types))
        return np.asarray(np.asarray(self.event_type_bits) & bits, bool)

    def select_rows(self, rows: Array) -> Dataset:
        """Return a data set of `rows`. The ids and the metadata are not updated."""
        columns = {name: getattr(self, name) for name in _COLUMN_NAMES}
        selected = {name: column[rows] for name, column in columns.items() if column is not None}
        return replace(self, **selected)

    def merge_duplicates(self, rows: IntArray) -> tuple[IntArray, Dataset]:
        """Merge the rows among `rows` that have the same (user, item) pair.

        A pair keeps its latest rating, or the sum of its weights, and its latest timestamp.

        Returns:
            One of `rows` for each pair, and a data set of those rows with their merged values.
        """
        if self.duplicate_pair_indices is None:
            return rows, self.select_rows(rows)
        pair_indices = self.duplicate_pair_indices[rows]
        if not self.is_implicit:
            timestamps = None if self.timestamps is None else self.timestamps[rows]
            rows = rows[merge_duplicate_pairs(pair_indices, [], timestamps)[0]]
            return rows, self.select_rows(rows)
        names = [name for name in _REDUCTIONS if getattr(self, name) is not None]
        is_retained, columns = merge_duplicate_pairs(
            pair_indices, [(getattr(self, name)[rows], _REDUCTIONS[name]) for name in names]
        )
        merged_columns: dict[str, Any] = dict(zip(names, columns, strict=True))
        rows = rows[is_retained]
        return rows, replace(self.select_rows(rows), **merged_columns)

    @cached_property
    def fingerprint(self) -> Fingerprint:
        """Hashes of the rows in order and of the ids, which do not depend on the file format."""
        digest, id_digest = hashlib.sha256(), hashlib.sha256()
        for ids in (self.user_ids, self.item_ids):
            offsets, utf8 = get_string_buffers(ids)
            id_digest.update(np.diff(offsets).data)
            id_digest.update(utf8[offsets[0] :].data)
        for name in _COLUMN_NAMES:
            if (column := getattr(self, name)) is not None:
                digest.update(np.ascontiguousarray(column).data)
        return Fingerprint(digest.hexdigest(), id_digest.hexdigest())

    def format_summary(self) -> str:
        """Return one line with the counts of rows, users, items, duplicates and dropped rows."""
        noun = "interactions" if self.is_implicit else "ratings"
        row_count_text = f"{len(self):,} {'events' if self.n_duplicates else noun}"
        clauses = [f"{row_count_text}, {len(self.user_ids):,} users, {len(self.item_ids):,} items"]
        dropped_counts = dict(self.dropped_counts)
        if self.n_duplicates:
            clauses.append(f"{self.n_duplicates:,} repeat an earlier pair")
        if self.is_implicit and (merged_count := dropped_counts.pop("repeated", 0)):
            clauses.append(f"added up {merged_count:,} repeated")
        if dropped_text := format_dropped_counts(dropped_counts):
            clauses.append(f"dropped {dropped_text}")
        return "; ".join(clauses)


def format_dropped_counts(dropped_counts: dict[str, int]) -> str:
    """Format the non-zero counts, as in "3 invalid, 12 repeated"."""
    return ", ".join(f"{count:,} {reason}" for reason, count in dropped_counts.items() if count)
