"""The interface that every input format implements, and formatting of tables for messages."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import override

import pyarrow as pa

from cfbench._arrays import IntArray

SAMPLE_ROW_COUNT = 200  # The number of leading rows that format and column detection inspect.
_MAX_LISTED_VALUES = 8


@dataclass(frozen=True)
class Batch:
    """Consecutive rows of a table.

    Attributes:
        columns: The requested columns, in the requested order.
        get_line_numbers: Returns the line (or row) number of each row. It may parse the input
            again, so call it only to report an error.
        malformed_rows: The line number and the cause for each row that could not be split into
            columns. These rows are not in `columns`.
    """

    columns: list[pa.ChunkedArray]
    get_line_numbers: Callable[[], Sequence[int]]
    malformed_rows: list[tuple[int, str]] = field(default_factory=list)

    def expand_rows(self, columns: list[pa.ChunkedArray], source_rows: IntArray) -> Batch:
        """Return a batch of `columns` whose row i has the line number of row `source_rows[i]`."""

        def get_line_numbers() -> list[int]:
            line_numbers = self.get_line_numbers()
            return [line_numbers[row] for row in source_rows.tolist()]

        return Batch(columns, get_line_numbers, self.malformed_rows)


class InputTable(ABC):
    """A table in any input format, whose columns are read in batches.

    Attributes:
        name: The name of the source in messages.
        format_description: The detected format, as shown to the user.
        header: The column names, or None if there is no header.
        column_count: The number of columns, without `partition_keys`.
        record_label: The unit that line numbers count, such as "line" or "row".
        has_decimal_comma: Whether a comma in a number is always a decimal separator.
        is_long_format: Whether the format guarantees one (user, item) pair per row, so that the
            table is not a matrix and its first row is not a header.
        is_exploded: Whether the rows come from item lists. The columns are "user" and "item".
        uses_encoding: False if the format defines its own text encoding.
        is_text: Whether this is delimited text, whose cells are untyped.
        notes: Messages for the user about how the table was opened.
        file_paths: The files on disk that the table is read from.
        matched_missing_values: The entries of `missing` for which `iter_batches` skipped cells.
        partition_keys: The keys of partition directories such as event=view, if there is no
            header. Their column indices start at `column_count`.
    """

    name: str
    format_description: str
    header: list[str] | None
    column_count: int
    record_label = "line"
    has_decimal_comma = False
    is_long_format = False
    is_exploded = False
    uses_encoding = True
    is_text = False
    notes: Sequence[str] = ()
    file_paths: Sequence[Path] = ()
    matched_missing_values: Collection[float | str] = ()
    partition_keys: Sequence[str] = ()

    @abstractmethod
    def get_sample_rows(self) -> list[list[str]]:
        """Return the first data rows as text, with all their cells."""

    @abstractmethod
    def iter_batches(self, column_indices: Sequence[int]) -> Iterator[Batch]:
        """Yield the columns at the zero-based `column_indices`, without empty rows."""

    @cached_property
    def _cached_sample_rows(self) -> list[list[str]]:
        return self.get_sample_rows()

    def get_sample_column(self, column_index: int) -> list[str]:
        """Return the non-empty cells at `column_index` in the sample rows."""
        rows = self._cached_sample_rows
        return [row[column_index] for row in rows if column_index < len(row) and row[column_index]]

    def find_line_number(self, record_index: int, column_indices: Sequence[int]) -> int:
        """Return the line number of row `record_index` of `iter_batches(column_indices)`."""
        for batch in self.iter_batches(column_indices):
            if record_index < len(batch.columns[0]):
                return batch.get_line_numbers()[record_index]
            record_index -= len(batch.columns[0])
        raise IndexError(record_index)

    def get_column_name(self, column_index: int) -> str:
        """Return the column's header name or partition key, or else "column N"."""
        if column_index >= self.column_count:
            return self.partition_keys[column_index - self.column_count]
        return self.header[column_index] if self.header else f"column {column_index + 1}"

    def format_location(self, line_number: int) -> str:
        """Return the prefix for a message about one row, such as "ratings.csv, line 7"."""
        return f"{self.name}, {self.record_label} {line_number}"

    def describe_structure(self) -> str:
        """Describe the columns and the first row, for an error message."""
        columns = describe_columns(self.header, self.column_count)
        rows = self.get_sample_rows()
        return columns + (f", and its first row is {format_quoted_list(rows[0])}" if rows else "")


class TableView(InputTable):
    """A transformation of `table` that keeps its metadata, its sample rows and its line numbers."""

    def __init__(self, table: InputTable) -> None:
        self.table = table
        self.name = table.name
        self.has_decimal_comma = table.has_decimal_comma
        self.uses_encoding = table.uses_encoding
        self.notes = table.notes
        self.file_paths = table.file_paths

    @override
    def get_sample_rows(self) -> list[list[str]]:
        return self.table.get_sample_rows()

    @override
    def format_location(self, line_number: int) -> str:
        return self.table.format_location(line_number)


def describe_columns(header: Sequence[str] | None, column_count: int) -> str:
    """List the names in `header` for an error message, or give `column_count` if there are none."""
    if not header:
        return f"it has {column_count:,} columns and no header"
    return f"its columns are {format_quoted_list(header, 40)}"


def format_yaml_values(values: Sequence[float | str]) -> str:
    """Format `values` as the entries of a YAML flow sequence, without the brackets."""

    def format_value(value: float | str) -> str:
        if not isinstance(value, str):
            return f"{value:.15g}"
        return value if re.fullmatch(r"-?\w[\w.]*", value) else f"'{value[:40]}'"

    return ", ".join(map(format_value, values))


def format_quoted_list(texts: Sequence[str], max_count: int = _MAX_LISTED_VALUES) -> str:
    """Quote and join the first `max_count` of `texts`, each truncated, and count the others."""
    suffix = f" and {len(texts) - max_count:,} more" if len(texts) > max_count else ""
    return ", ".join(f"'{text[:40]}'" for text in texts[:max_count]) + suffix
