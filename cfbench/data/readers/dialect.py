"""Detection of a delimited file's delimiter, header and column count from its first lines."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

from cfbench.data.readers.byte_source import MAX_LINE_BYTES
from cfbench.data.readers.column_mapping import ColumnSpec
from cfbench.data.readers.table import SAMPLE_ROW_COUNT
from cfbench.errors import InputError

# The order breaks ties between delimiters with equal scores.
DELIMITER_NAMES = {
    "\t": "tabs",
    "::": "::",
    ";": "semicolons",
    "|": "bars",
    ",": "commas",
    "\x01": "Ctrl-A",  # Hive's default.
    " ": "spaces",
}
# The parsers accept only one-character delimiters, so this replaces `::`.
UNIT_SEPARATOR = "\x1f"
COMMENT_PATTERN = re.compile(r"[#%] |%%|[#%]\s*$")
_MIN_UNIQUE_VALUES_FOR_PATTERN = 3
_NUMBER_PATTERN = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?")


@dataclass(frozen=True)
class Dialect:
    """The detected structure of a delimited file.

    Attributes:
        delimiter: A key of `DELIMITER_NAMES`, or `UNIT_SEPARATOR` if lines are not split.
        header: The column names, or None if there is no header.
        skip_line_count: The number of lines above the data, including the header.
        column_count: The number of columns, without the empty cells of trailing delimiters.
        raw_column_count: The number of columns, with those cells.
        sample_rows: The first data rows.
        header_line: The text of the header, by which its repetitions are removed.
    """

    delimiter: str
    header: list[str] | None
    skip_line_count: int
    column_count: int
    raw_column_count: int
    sample_rows: list[list[str]]
    header_line: str = ""


class _ScoredDialect(NamedTuple):
    """A candidate dialect. Scores are compared lexicographically, and the highest is selected."""

    score: tuple[float, ...]
    dialect: Dialect


@dataclass(frozen=True)
class _Row:
    """A non-empty sample row, which may span several lines."""

    cells: list[str]
    last_line_number: int
    first_line: str

    @property
    def column_count(self) -> int:
        """The number of cells, without trailing empty ones."""
        return max(index for index, cell in enumerate(self.cells) if cell) + 1

    @property
    def is_range_header(self) -> bool:
        """Whether this is pandas' default header 0,1,2,3. A row 0,1,2 could also be a rating."""
        return len(self.cells) > 3 and is_zero_based_range(self.cells[not self.cells[0] :])


def create_csv_reader(lines: Iterable[str], delimiter: str, strict: bool = False) -> Any:
    """Return a `csv.reader` over `lines` that also accepts long fields and the delimiter `::`."""
    csv.field_size_limit(max(csv.field_size_limit(), 64 * MAX_LINE_BYTES))
    if delimiter == "::":
        lines = (line.replace("::", UNIT_SEPARATOR) for line in lines)
        delimiter = UNIT_SEPARATOR
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)


def sniff_dialect(
    source_name: str, lines: list[str], column_spec: ColumnSpec, delimiters: Iterable[str]
) -> Dialect:
    """Parse `lines` with each of `delimiters`, and return the dialect that best fits `column_spec`.

    Raises:
        InputError: The text is empty, has too few columns, or is not a single table.
    """
    samples = {delimiter: _parse_sample(lines, delimiter) for delimiter in delimiters}
    if not samples.get(",", any(samples.values())):
        raise InputError(f"{source_name}: the file is empty")
    candidates = [
        _score_matrix_dialect(delimiter, rows)
        if column_spec.is_matrix_layout
        else _score_dialect(delimiter, rows, column_spec)
        for delimiter, rows in samples.items()
        if rows
    ]
    dialect = max(candidates, key=lambda candidate: candidate.score).dialect
    _validate_table_structure(source_name, samples[dialect.delimiter], dialect)
    required_roles = column_spec.required_roles
    if dialect.column_count < 2 and not (dialect.header and len(required_roles) == 1):
        raise InputError(
            f"{source_name}: found no columns in {lines[0].strip()[:60]!r}. Separate "
            f"{', '.join(required_roles)} with one of: {', '.join(DELIMITER_NAMES.values())}"
        )
    return dialect


def sniff_id_list_dialect(
    source_name: str, lines: list[str], column_spec: ColumnSpec, delimiters: Collection[str]
) -> Dialect:
    """Return a dialect in which each line is one id, unless `lines` are clearly a table.

    An id such as a title may contain commas, so a delimiter alone does not indicate a table.
    """

    def has_id_name(row: _Row) -> bool:
        return any(column_spec.find_columns_by_name(role, row.cells) for role in ("item", "user"))

    for delimiter in (delimiter for delimiter in delimiters if delimiter != " "):
        rows = _parse_sample(lines, delimiter)
        split_rows = [row for row in rows if len(row.cells) > 1]
        if not split_rows:
            continue
        has_header = split_rows[0] in rows[:5] and has_id_name(split_rows[0])
        is_unambiguous = delimiter in ("\t", "::") or len(delimiters) == 1
        numeric_id_pattern = rf"\d+{re.escape(delimiter)}\S"
        has_numeric_ids = all(re.match(numeric_id_pattern, row.first_line) for row in rows)
        if has_header or has_numeric_ids or (is_unambiguous and split_rows == rows):
            return sniff_dialect(source_name, lines, column_spec, [delimiter])
    first_row = next(_iter_rows(lines, UNIT_SEPARATOR), None)
    header_row = first_row if first_row and has_id_name(first_row) else None
    return Dialect(
        UNIT_SEPARATOR,
        header=header_row.cells if header_row else None,
        skip_line_count=header_row.last_line_number if header_row else 0,
        column_count=1,
        raw_column_count=1,
        sample_rows=[],
    )


def _parse_sample(lines: list[str], delimiter: str) -> list[_Row]:
    return list(islice(_iter_rows(lines, delimiter), SAMPLE_ROW_COUNT))


def _iter_rows(lines: list[str], delimiter: str) -> Iterator[_Row]:
    """Yield the non-empty rows of `lines`, with their cells stripped."""
    reader = create_csv_reader(lines, delimiter)
    start = 0
    for cells in reader:
        if any(stripped_cells := [cell.strip() for cell in cells]):
            yield _Row(stripped_cells, reader.line_num, lines[start].rstrip("\r\n"))
        start = reader.line_num


def _score_dialect(delimiter: str, rows: list[_Row], column_spec: ColumnSpec) -> _ScoredDialect:
    """Detect the dialect of `rows` as a long-format table, and score it.

    The score is, in order: the number of required roles that the header names, the fraction of
    rows with a numeric rating, the fraction with the most common length, and whether there are
    several columns.
    """
    required_roles = column_spec.required_roles
    match_counts = [
        sum(bool(column_spec.find_columns_by_name(role, row.cells)) for role in required_roles)
        if len(row.cells) > 1
        else 0
        for row in rows[:50]
    ]
    match_count = max(match_counts) if max(match_counts) >= min(len(required_roles), 2) else 0
    if match_count:
        start, has_header = match_counts.index(match_count), True
    else:
        start, has_header = _find_table_start(rows, column_spec)
    header = rows[start].cells[: rows[start].column_count] if has_header else None
    data_start = start + has_header
    data_rows = rows[data_start:]
    modal_length, modal_row_count = _find_mode(row.column_count for row in data_rows or rows)
    modal_raw_length, _ = _find_mode(len(row.cells) for row in data_rows or rows)
    column_count = len(header) if header else modal_length
    row_above = rows[data_start - 1] if data_start else None
    header_row = row_above if row_above and (has_header or row_above.is_range_header) else None
    dialect = Dialect(
        delimiter,
        header,
        skip_line_count=row_above.last_line_number if row_above else 0,
        column_count=column_count,
        raw_column_count=max(column_count, modal_raw_length),
        sample_rows=[row.cells for row in data_rows],
        header_line=header_row.first_line if header_row else "",
    )
    numeric_fraction = 0.0
    if "rating" in column_spec.default_names and (
        indices := column_spec.find_candidate_columns("rating", header, column_count)
    ):
        numeric_fraction = sum(_is_numeric_cell(row, indices[0]) for row in data_rows) / len(rows)
    numeric_fraction *= numeric_fraction > 0.5  # Prose has an occasional number in any column.
    regular_fraction = modal_row_count / len(rows) if modal_length >= len(required_roles) else 0
    score = (match_count, round(numeric_fraction, 1), round(regular_fraction, 1), column_count > 1)
    return _ScoredDialect(score, dialect)


def _score_matrix_dialect(delimiter: str, rows: list[_Row]) -> _ScoredDialect:
    """Detect the dialect of `rows` as a user-by-item matrix, and score it.

    The first row below any title is the header, even if its item ids are numbers.
    """
    header_row, *data_rows = rows[_count_title_rows(rows) :]
    header = header_row.cells[: header_row.column_count]
    max_length = max((row.column_count for row in data_rows), default=0)
    if header_row.cells[0] and max_length == len(header_row.cells) + 1:
        header = ["", *header]  # R writes no header cell for the row names.
    modal_raw_length, modal_row_count = _find_mode(len(row.cells) for row in data_rows or rows)
    cells = [cell for row in data_rows for cell in row.cells[1:] if cell]
    numeric_count = sum(bool(_NUMBER_PATTERN.fullmatch(cell)) for cell in cells)
    numeric_fraction = numeric_count / max(len(cells), 1)
    regular_fraction = modal_row_count / len(rows) if 1 < len(header) <= modal_raw_length else 0
    dialect = Dialect(
        delimiter,
        header,
        skip_line_count=header_row.last_line_number,
        column_count=len(header),
        raw_column_count=max(len(header), modal_raw_length),
        sample_rows=[row.cells for row in data_rows],
        header_line=header_row.first_line,
    )
    score = (round(regular_fraction, 1), round(numeric_fraction, 1), len(header) > 1)
    return _ScoredDialect(score, dialect)


def _count_title_rows(rows: list[_Row]) -> int:
    """Count the leading `rows` that are comments or single cells. Return 0 if all of them are."""
    for index, row in enumerate(rows):
        if sum(map(bool, row.cells)) > 1 and not COMMENT_PATTERN.match(row.first_line):
            return index
    return 0


def _find_table_start(rows: list[_Row], column_spec: ColumnSpec) -> tuple[int, bool]:
    """Return the index of the table's first row, and whether it is a header.

    This is the heuristic for `rows` in which too few column names match `column_spec`.
    """
    start = _count_title_rows(rows)
    first_row, *other_rows = rows[start:]
    if other_rows and first_row.is_range_header:
        return start + 1, False
    # Each non-empty cell of the first row, with the cells below it.
    columns = [
        (cell, [row.cells[index] for row in other_rows if index < len(row.cells)])
        for index, cell in enumerate(first_row.cells)
        if cell
    ]
    first_cell, first_column = columns[0]
    if first_cell not in first_column and any(
        column_spec.find_columns_by_name(role, [first_cell]) for role in column_spec.required_roles
    ):
        return start, True
    if any(_NUMBER_PATTERN.fullmatch(cell) or cell in values for cell, values in columns):
        return start, False
    is_above_number = any(values and _NUMBER_PATTERN.fullmatch(values[0]) for _, values in columns)
    has_role_name = any(
        column_spec.find_columns_by_name(role, first_row.cells)
        for role in column_spec.default_names
    )
    pattern_matches = {_matches_column_pattern(cell, values) for cell, values in columns} - {None}
    return start, is_above_number or has_role_name or pattern_matches == {False}


def _matches_column_pattern(cell: str, values: list[str]) -> bool | None:
    """Return whether `cell` has the first feature that all `values` share, or None without one."""
    feature_extractors: list[Callable[[str], object]] = [
        lambda text: re.sub(r"\d+", "0", text),  # The same template, as in u7 and u12.
        len,  # The same length, as hashes have.
        lambda text: bool(re.search(r"\d", text)),
    ]
    if len(set(values)) < _MIN_UNIQUE_VALUES_FOR_PATTERN:
        return None
    for extract_feature in feature_extractors:
        if len(features := set(map(extract_feature, values))) == 1 and features != {False}:
            return extract_feature(cell) in features
    return None


def is_zero_based_range(cells: list[str]) -> bool:
    """Return whether `cells` are "0", "1", "2" and so on."""
    return cells == [str(number) for number in range(len(cells))]


def _validate_table_structure(source_name: str, rows: list[_Row], dialect: Dialect) -> None:
    """Raise InputError for `N:` blocks or an unnamed column, which `columns` cannot correct."""
    heading = next((row for row in rows if re.fullmatch(r"\d+:", row.first_line.strip())), None)
    if heading and not dialect.header:
        raise InputError(
            f"{source_name}, line {heading.last_line_number}: '{heading.first_line}' starts a "
            "block of rows, like the `N:` lines of the Netflix Prize files. Write that id in each "
            "row of its block"
        )
    data_rows = [row for row in rows if row.last_line_number > dialect.skip_line_count]
    has_extra_column = all(row.column_count == dialect.column_count + 1 for row in data_rows)
    if dialect.header and len(data_rows) > 1 and has_extra_column:
        raise InputError(
            f"{source_name}, line {data_rows[0].last_line_number}: the rows have one value more "
            f"than the header has names, as in {data_rows[0].first_line[:60]!r}. Give that column "
            "a name. If it holds R's row names, write the file with `row.names = FALSE`, or for a "
            "user-by-item matrix set `layout: matrix`"
        )


def _is_numeric_cell(row: _Row, index: int) -> bool:
    return index < len(row.cells) and bool(_NUMBER_PATTERN.fullmatch(row.cells[index]))


def _find_mode(values: Iterable[int]) -> tuple[int, int]:
    """Return the most common of `values`, and its count."""
    return Counter(values).most_common(1)[0]
