"""The result of reading a table: its valid rows, and what was detected about its schema."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa

from cfbench._arrays import BoolArray, FloatArray, IndexArray
from cfbench.data.readers.event_types import EventTypeBits
from cfbench.data.readers.timestamps import ParsedTimestamps


@dataclass(frozen=True, eq=False)
class Records:
    """The valid rows of a table, in file order. Pairs may repeat, and some ids may have no row.

    Attributes:
        source_name: The name of the table in messages.
        user_ids: The unique user ids.
        item_ids: The unique item ids.
        user_indices: Each row's index into `user_ids`.
        item_indices: Each row's index into `item_ids`.
        values: Each row's rating or weight.
        timestamps: The parsed time column, or None if none is read.
        n_invalid: The number of rows that `invalid: drop` removed.
        detected_schema: The format description under "form", and each role's column name.
        n_missing: The number of rows removed for a value in `missing` or `missing_ids`.
        unused_columns: The names of the columns that have no role.
        notes: Messages for the user about how the table was read.
        file_paths: The files on disk that were read.
        event_type_bits: For each row, 1 << the index of its type in the `events` setting.
        event_type_counts: The number of rows of each event type, as read.
        time_column_error: A message if `timestamps` is None because the time column is ambiguous.
        unused_date_column: The name of a column of dates in an event log without a time column.
        unmatched_missing_values: The entries of `missing` that match no row.
        unmatched_missing_ids: The entries of `missing_ids` that match no row.
        uses_encoding: False if the format defines its own text encoding.
        locate_row: Maps a row index to its file and line. It parses the table again, so call it
            only to report an error.
    """

    source_name: str
    user_ids: pa.StringArray
    item_ids: pa.StringArray
    user_indices: IndexArray
    item_indices: IndexArray
    values: FloatArray
    timestamps: ParsedTimestamps | None
    n_invalid: int
    detected_schema: dict[str, str]
    n_missing: int = 0
    unused_columns: Sequence[str] = ()
    notes: Sequence[str] = ()
    file_paths: Sequence[Path] = ()
    event_type_bits: EventTypeBits | None = None
    event_type_counts: Mapping[str, int] = field(default_factory=dict)
    time_column_error: str = ""
    unused_date_column: str = ""
    unmatched_missing_values: Sequence[float | str] = ()
    unmatched_missing_ids: Sequence[str] = ()
    uses_encoding: bool = True
    locate_row: Callable[[int], str] = str

    def select_rows(self, row_mask: BoolArray) -> Records:
        """Return the rows in `row_mask`, with the ids and the counts unchanged."""
        if row_mask.all():
            return self
        timestamps = self.timestamps and self.timestamps._replace(
            interpretations=[seconds[row_mask] for seconds in self.timestamps.interpretations]
        )
        event_type_bits = None if self.event_type_bits is None else self.event_type_bits[row_mask]
        return replace(
            self,
            user_indices=self.user_indices[row_mask],
            item_indices=self.item_indices[row_mask],
            values=self.values[row_mask],
            timestamps=timestamps,
            event_type_bits=event_type_bits,
            locate_row=partial(_locate_selected_row, self.locate_row, row_mask),
        )

    def get_id_pair(self, row_index: int) -> tuple[str, str]:
        """Return the user id and the item id of row `row_index`."""
        user_id = self.user_ids[self.user_indices[row_index]]
        item_id = self.item_ids[self.item_indices[row_index]]
        return str(user_id), str(item_id)


def _locate_selected_row(
    locate_row: Callable[[int], str], row_mask: BoolArray, row_index: int
) -> str:
    """Apply `locate_row` to the original index of row `row_index` of the selection `row_mask`."""
    return locate_row(int(np.flatnonzero(row_mask)[row_index]))
