"""Selection or concatenation of the tables in a directory, a zip or a workbook."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import PurePosixPath
from typing import override
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from cfbench._io.arrow import from_bytes, from_numpy
from cfbench.data.readers.byte_source import encode_utf8
from cfbench.data.readers.column_mapping import ColumnSpec
from cfbench.data.readers.table import Batch, InputTable, TableView, format_quoted_list
from cfbench.errors import InputError

_RATINGS_NAME_PATTERN = re.compile(r"ratings?(\.\w+)*|u\.data", re.IGNORECASE)
_MAX_INSPECTED_MEMBERS = 50  # With more members, none is opened to check its header.
# Spark's part-00000-<random>, Hive's 000000_0 and Arrow's <random>-0.
_PART_NAME_PATTERN = re.compile(
    r"part-(\w-)?\d.*|\d{6}_\d+(_copy_\d+)?(\..+)?|[0-9a-f]{32}-\d+\..+"
)
_NULL_PARTITION_VALUE = "__HIVE_DEFAULT_PARTITION__"
# A `MultiPartTable` line number is the part's index times this, plus the line number in the part.
_PART_LINE_STRIDE = 1 << 40


def select_table[Member](
    container_name: str,
    members: Mapping[str, Member],
    open_member: Callable[[Member], InputTable],
    column_spec: ColumnSpec,
) -> InputTable:
    """Open the ratings table among `members`.

    In order of preference, it is: all members if they are parts of one table, the member with a
    name such as ratings.csv, or the member whose header has the required columns.

    Args:
        container_name: The name of the directory, zip or workbook in messages.
        members: The files by relative path, or the sheets by title.
        open_member: Opens a value of `members`.
        column_spec: The columns to look for.

    Raises:
        InputError: No member matches, or several do.
    """
    names = sorted(members, key=_get_natural_sort_key)
    if len(set(map(_get_part_group_key, names))) == 1:
        parts = [
            _add_partition_columns(open_member(members[name]), name, column_spec) for name in names
        ]
        return MultiPartTable(container_name, parts) if len(parts) > 1 else parts[0]
    matches = [name for name in names if _RATINGS_NAME_PATTERN.fullmatch(PurePosixPath(name).name)]
    if not matches and len(names) <= _MAX_INSPECTED_MEMBERS:
        matches = [
            name
            for name in names
            if _has_required_columns(partial(open_member, members[name]), column_spec)
        ]
    if len(matches) != 1:
        raise InputError(
            f"{container_name}: cannot tell which of {format_quoted_list(matches or names)} holds "
            "the ratings. Name that table as a file of its own: unpack it from a zip, or save a "
            "sheet as CSV"
        )
    table = open_member(members[matches[0]])
    names.remove(matches[0])
    note = f"Read '{matches[0]}' from {container_name}, and not {format_quoted_list(names, 3)}"
    table.notes = [*table.notes, note]
    return table


def _get_natural_sort_key(name: str) -> str:
    """Zero-pad the numbers in `name`, so that part-2 sorts before part-10."""
    return re.sub(r"\d+", lambda match: match[0].zfill(20), name)


def _get_part_group_key(member_name: str) -> str:
    """Return a key that is equal for parts of one table, such as part-0.csv and part-1.csv."""
    path = PurePosixPath(member_name)
    # Parts may be in partition directories such as city=Reno, whose values differ.
    directories = [directory.partition("=")[0] for directory in path.parent.parts]
    if _PART_NAME_PATTERN.fullmatch(path.name):
        return re.sub(r"\d+", "0", "/".join([*directories, "part"]))
    if not path.suffix:
        return member_name  # Numbered sheets are separate tables.
    return re.sub(r"\d+", "0", "/".join([*directories, path.name]))


def _add_partition_columns(
    table: InputTable, member_name: str, column_spec: ColumnSpec
) -> InputTable:
    """Add a constant column to `table` for each directory such as rating=5 in `member_name`."""
    if column_spec.is_matrix_layout:
        return table
    header = table.header or []
    partition_values = {}
    for directory in PurePosixPath(member_name).parent.parts:
        key, equals_sign, value = map(unquote, directory.partition("="))
        # A key such as date=2024-01-31 must not compete with the file's own time column.
        has_role_conflict = any(
            column_spec.find_columns_by_name(role, [key])
            and column_spec.find_columns_by_name(role, header)
            for role in column_spec.default_names
        )
        if equals_sign and key not in header and not has_role_conflict:
            partition_values[key] = "" if value == _NULL_PARTITION_VALUE else value
    if table.is_exploded:
        if event_keys := [key for key in partition_values if column_spec.find_event_columns([key])]:
            raise InputError(
                f"{table.name}: its directory sets '{event_keys[0]}', but lists have no event "
                "types. Set `path` to the directory of one event type"
            )
        return table
    return _PartitionTable(table, partition_values) if partition_values else table


def _has_required_columns(open_table: Callable[[], InputTable], column_spec: ColumnSpec) -> bool:
    """Return whether the table opens, and has a header that names every required role."""
    with suppress(InputError):
        if header := open_table().header:
            return column_spec.is_matrix_layout or all(
                column_spec.find_columns_by_name(role, header)
                for role in column_spec.required_roles
            )
    return False


class _PartitionTable(TableView):
    """A view of `table` with a constant column appended for each of `partition_values`."""

    def __init__(self, table: InputTable, partition_values: Mapping[str, str]) -> None:
        super().__init__(table)
        self.constant_values = list(partition_values.values())
        self.format_description = table.format_description
        self.is_text = table.is_text
        if table.header:
            self.header = [*table.header, *partition_values]
            self.column_count = table.column_count + len(partition_values)
        else:
            self.header = None
            self.column_count = table.column_count
            self.partition_keys = list(partition_values)

    @override
    def get_sample_rows(self) -> list[list[str]]:
        rows = self.table.get_sample_rows()
        if not self.header:
            return rows
        return [row[: self.table.column_count] + self.constant_values for row in rows]

    @override
    def iter_batches(self, column_indices: Sequence[int]) -> Iterator[Batch]:
        # At least one column is read, for the row count.
        file_indices = [index for index in column_indices if index < self.table.column_count] or [0]
        for batch in self.table.iter_batches(file_indices):
            columns = dict(zip(file_indices, batch.columns, strict=True))
            zeros = from_numpy(np.zeros(len(batch.columns[0]), np.int8))
            for index, value in enumerate(self.constant_values, self.table.column_count):
                columns[index] = pa.chunked_array([from_bytes([encode_utf8(value)]).take(zeros)])
            selected_columns = [columns[index] for index in column_indices]
            yield Batch(selected_columns, batch.get_line_numbers, batch.malformed_rows)


class MultiPartTable(InputTable):
    """The concatenation of tables that have the same columns and column types."""

    def __init__(self, name: str, parts: Sequence[InputTable]) -> None:
        first_part = parts[0]
        self.name = name
        self.parts = parts
        self.header = first_part.header
        self.column_count = first_part.column_count
        self.has_decimal_comma = first_part.has_decimal_comma
        self.is_text = first_part.is_text
        self.is_exploded = first_part.is_exploded
        self.partition_keys = first_part.partition_keys
        self.uses_encoding = first_part.uses_encoding
        self.format_description = f"{len(parts):,} parts of {first_part.format_description}"
        self.notes = [f"Read {len(parts):,} files in {name} as parts of one table"]
        self.file_paths = [path for part in parts for path in part.file_paths]
        for part in parts:
            if (
                part.column_count != self.column_count
                or part.header not in (self.header, None)
                or part.partition_keys != self.partition_keys
            ):
                raise self._build_mismatch_error(part, part.describe_structure())

    @override
    def get_sample_rows(self) -> list[list[str]]:
        return next((rows for part in self.parts if (rows := part.get_sample_rows())), [])

    @override
    def format_location(self, line_number: int) -> str:
        part_index, part_line_number = divmod(line_number, _PART_LINE_STRIDE)
        return self.parts[part_index].format_location(part_line_number)

    @override
    def iter_batches(self, column_indices: Sequence[int]) -> Iterator[Batch]:
        expected_types = None
        for part_index, part in enumerate(self.parts):
            offset = part_index * _PART_LINE_STRIDE
            for batch in part.iter_batches(column_indices):
                types = [column.type for column in batch.columns]
                expected_types = expected_types or types
                if types != expected_types:
                    details = f"its types are {', '.join(map(str, types))}"
                    raise self._build_mismatch_error(part, details)
                get_line_numbers = partial(_offset_line_numbers, batch, offset)
                malformed_rows = [
                    (offset + line_number, cause) for line_number, cause in batch.malformed_rows
                ]
                yield Batch(batch.columns, get_line_numbers, malformed_rows)

    def _build_mismatch_error(self, part: InputTable, details: str) -> InputError:
        return InputError(
            f"{part.name}: its columns differ from those of {self.parts[0].name}; {details}. "
            "Write all parts with the same schema, or name one file"
        )


def _offset_line_numbers(batch: Batch, offset: int) -> list[int]:
    return [offset + line_number for line_number in batch.get_line_numbers()]
