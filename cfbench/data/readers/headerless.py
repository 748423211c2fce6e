"""Assignment of roles to the columns of a table without a header, with plausibility checks."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from cfbench._arrays import FloatArray
from cfbench.config.data import DataSettings
from cfbench.data.readers.column_mapping import (
    IMPLICIT_FEEDBACK_HINT,
    LIST_LAYOUT_HINT,
    MATRIX_LAYOUT_HINT,
    ColumnSpec,
)
from cfbench.data.readers.dialect import is_zero_based_range
from cfbench.data.readers.parsing import normalize_ids, parse_numbers
from cfbench.data.readers.table import InputTable
from cfbench.data.readers.timestamps import SECONDS_PER_UNIT, is_date_column
from cfbench.errors import InputError

_MAX_TYPICAL_RATING = 10
_MAX_PLAUSIBLE_RATING = 100
_MIN_SAMPLE_ROWS = 20  # In fewer rows, consecutive ids or duplicate pairs may be chance.


def resolve_headerless_columns(
    table: InputTable, column_spec: ColumnSpec, settings: DataSettings
) -> dict[str, int]:
    """Return each role's column index: by name among the partition keys, or else by position.

    Raises:
        InputError: The column order is unknown, or the sample rows contradict the default order.
    """
    keys = table.partition_keys
    partition_columns = {}
    for role in column_spec.default_names:
        if role == "event":
            indices = column_spec.find_event_columns(keys)
        else:
            indices = column_spec.find_columns_by_name(role, keys)
        if indices and column_spec.get_configured_index(role) is None:
            partition_columns[role] = table.column_count + indices[0]
    configured_columns = {
        role: column
        for role, column in column_spec.configured_columns.items()
        if role not in partition_columns
    }
    required_roles = [role for role in column_spec.required_roles if role not in partition_columns]
    has_id_partition = partition_columns.keys() & {"user", "item"}
    if has_id_partition and not configured_columns.keys() >= set(required_roles):
        raise InputError(
            f"{table.name}: its directories set {', '.join(keys)}, so the column order of its "
            f"parts is unknown; {table.describe_structure()}. Name those keys in `columns`, with "
            "positions for the other roles"
        )
    file_spec = replace(
        column_spec, configured_columns=configured_columns, required_roles=required_roles
    )
    # A column in the files takes precedence over a partition key of the same role, such as a day.
    return partition_columns | _resolve_by_position(table, file_spec, settings)


def _resolve_by_position(
    table: InputTable, column_spec: ColumnSpec, settings: DataSettings
) -> dict[str, int]:
    """Return the configured indices, and those of the default order for the other roles.

    If every required role is configured, no other column is used.
    """
    sample = _HeaderlessSample(table, column_spec, settings)
    configured_columns = column_spec.configured_columns
    if all(role in configured_columns for role in column_spec.required_roles):
        column_by_role = column_spec.resolve_table_columns(table)
        return {role: index for role, index in column_by_role.items() if role in configured_columns}
    sample.validate_row_lengths()
    column_by_role = column_spec.resolve_table_columns(table)
    assumed_roles = [role for role in column_by_role if role not in configured_columns]
    if "rating" in assumed_roles and sample.is_timestamp_column(2):
        if "rating" in column_spec.required_roles:
            cause = "the third column looks like a time, not a rating"
            raise sample.build_error(cause, IMPLICIT_FEEDBACK_HINT)
        if table.column_count == 3 and "time" not in configured_columns:
            column_by_role["time"] = 2
        del column_by_role["rating"]
    elif "rating" in assumed_roles and column_spec.has_value_role:
        sample.validate_rating_column()
    if "time" in assumed_roles:
        if not any(sample.get_column(3)):
            del column_by_role["time"]
        elif not (sample.is_timestamp_column(3) or sample.is_strictly_increasing(3)):
            cause = "the fourth column is not a time, so the column order is ambiguous"
            raise sample.build_error(cause)
    if "user" in assumed_roles and column_spec.has_value_role and not table.is_long_format:
        sample.validate_user_column()
    return column_by_role


class _HeaderlessSample:
    """The sample rows of a table, with checks that they fit the order user, item, rating, time."""

    def __init__(self, table: InputTable, column_spec: ColumnSpec, settings: DataSettings) -> None:
        self.table = table
        self.column_spec = column_spec
        self.settings = settings
        self.rows = table.get_sample_rows()

    def build_error(self, cause: str, *hints: str) -> InputError:
        """Return an error with `cause`, the table's structure, how to set `columns` and `hints`."""
        message = f"{self.table.name}: {cause}; {self.table.describe_structure()}"
        return InputError(". ".join([message, *self.column_spec.build_hints(*hints)]))

    def get_column(self, column_index: int) -> list[str]:
        """Return the cells at `column_index` of the rows that have every column."""
        return [row[column_index] for row in self.rows if len(row) >= self.table.column_count]

    def parse_numeric_column(self, column_index: int) -> FloatArray:
        """Parse the non-empty cells at `column_index`, with NaN for those that are not numbers."""
        return parse_numbers(normalize_ids(filter(None, self.get_column(column_index))))

    def is_timestamp_column(self, column_index: int) -> bool:
        date_format = self.settings.date_format
        # Any number is valid in a time unit, so a unit applies only to the last column.
        if date_format in SECONDS_PER_UNIT and column_index < self.table.column_count - 1:
            date_format = None
        return is_date_column(list(filter(None, self.get_column(column_index))), date_format)

    def is_strictly_increasing(self, column_index: int) -> bool:
        """Return whether the column increases with every row, and so can serve as the time."""
        differences = np.diff(self.parse_numeric_column(column_index))
        return len(differences) > 1 and bool((differences > 0).all())

    def validate_row_lengths(self) -> None:
        """Raise InputError if many rows differ in length, or there are over four columns."""
        # A writer may omit trailing empty cells, so either length may be the regular one.
        lengths = [len(row) for row in self.rows]
        trimmed_lengths = [
            max((position for position, cell in enumerate(row, 1) if cell), default=0)
            for row in self.rows
        ]
        regular_count = max([0, *Counter(lengths).values(), *Counter(trimmed_lengths).values()])
        irregular_count = len(lengths) - regular_count
        if irregular_count > max(1, len(lengths) // 5) and self.settings.invalid == "refuse":
            raise InputError(
                f"{self.table.name}: the rows differ in length, from {min(trimmed_lengths)} to "
                f"{max(trimmed_lengths)} values, as in lists of each user's items; "
                f"{self.table.describe_structure()}. {LIST_LAYOUT_HINT}"
            )
        if self.table.column_count > 4 and "rating" not in self.column_spec.configured_columns:
            raise self.build_error(
                "only three or four columns are taken by position. Perhaps this is a matrix, or "
                "lists of each user's items, in rows that may differ in length",
                MATRIX_LAYOUT_HINT,
                LIST_LAYOUT_HINT,
            )

    def validate_user_column(self) -> None:
        """Raise InputError if the first row looks like a header, or column 1 like a row number."""
        if self.rows and not self.rows[0][0]:
            cause = "the first row has no user, like a matrix's header"
            raise self.build_error(cause, MATRIX_LAYOUT_HINT)
        numeric_users = self.parse_numeric_column(0)
        # A row 1,2,3 is a likely rating, unless the other user ids are text.
        has_text_ids = np.isnan(numeric_users).sum() * 2 > len(self.rows)
        prefixes: list[list[str]] = [[], ["0"]] if has_text_ids else [[]]
        if self.rows and any(is_zero_based_range(prefix + self.rows[0]) for prefix in prefixes):
            location = self.table.format_location(self.table.find_line_number(0, [0]))
            raise InputError(
                f"{location}: {','.join(self.rows[0])} looks like a header of column numbers. If "
                "it is, delete it. If it is data, give the positions with `columns` or "
                f"--columns {','.join('123'[: self.table.column_count])}"
            )
        differences = np.diff(numeric_users)
        is_consecutive = len(differences) >= _MIN_SAMPLE_ROWS and (differences == 1).all()
        if is_consecutive and not self._has_one_row_per_user():
            cause = "the first column looks like a row number, not a user"
            raise self.build_error(cause, MATRIX_LAYOUT_HINT)

    def _has_one_row_per_user(self) -> bool:
        """Return whether consecutive numbers in column 1 can be users, as in a leave-one-out file.

        If they were row numbers, column 3 would hold item ids instead of ratings or times.
        """
        if self.table.column_count < 3 or self.is_timestamp_column(2) or self.settings.scale:
            return True
        unique_values = np.unique(self.parse_numeric_column(2))
        are_ratings = bool((np.abs(unique_values) <= _MAX_TYPICAL_RATING).all())
        return are_ratings and len(set(self.get_column(1))) > len(unique_values)

    def validate_rating_column(self) -> None:
        """Raise InputError if the third column looks like text, ids or counts."""
        numbers = self.parse_numeric_column(2)
        missing_count = sum(cell in self.settings.missing for cell in self.get_column(2) if cell)
        if (np.isnan(numbers).sum() - missing_count) * 2 > len(numbers):
            label = self.column_spec.get_role_label("rating")
            raise self.build_error(f"the third column holds text, not a {label}")
        numbers = numbers[np.isfinite(numbers)]
        if self.column_spec.is_weighted or self.settings.scale or (numbers % 1).any():
            return
        # One or two large values may be sentinels, which `detect_missing_value_sentinel` reports.
        if len(np.unique(numbers[np.abs(numbers) > _MAX_PLAUSIBLE_RATING])) > 2:
            cause = "the third column looks like ids or counts"
            raise self.build_error(cause, IMPLICIT_FEEDBACK_HINT)
        first, second, third = map(self.get_column, range(3))
        third_completes_key = not (
            _compute_duplicate_fraction(first, third) and _compute_duplicate_fraction(second, third)
        )
        if (
            third_completes_key
            and len(first) >= _MIN_SAMPLE_ROWS
            and _compute_duplicate_fraction(first, second) > 0.2
        ):
            raise self.build_error("the third column looks like ids: the first two repeat as pairs")


def _compute_duplicate_fraction(left: Sequence[str], right: Sequence[str]) -> float:
    """Return the fraction of the pairs (left[i], right[i]) that repeat an earlier pair."""
    return 1 - len(set(zip(left, right, strict=True))) / max(len(left), 1)
