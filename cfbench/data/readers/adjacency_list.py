"""Reader for text in which each line holds a user id followed by that user's item ids."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, dropwhile
from typing import override

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cfbench._arrays import IntArray
from cfbench._io.arrow import from_bytes, from_numpy, to_numpy
from cfbench.data.readers import byte_source
from cfbench.data.readers.byte_source import ByteSource, decode_utf8, encode_utf8
from cfbench.data.readers.column_mapping import ColumnSpec, format_columns_option
from cfbench.data.readers.dialect import COMMENT_PATTERN, DELIMITER_NAMES, create_csv_reader
from cfbench.data.readers.table import SAMPLE_ROW_COUNT, Batch, InputTable, format_quoted_list
from cfbench.errors import InputError

# The characters around the items of a Python or JSON list literal.
_LIST_PUNCTUATION = "[]'\" "
_MAX_PREAMBLE_LINES = 5  # Only this many lines are searched for a title or a header.
_MIN_LINES_BELOW_TITLE = 3
_MIN_LINES_FOR_COUNT_CHECK = 10  # In fewer lines, user ids may equal item counts by chance.
# A run of characters other than delimiters and list punctuation.
_TOKEN_PATTERN = re.compile(r"""(?:(?!::)[^\s,;|\x01\[\]'"])+""")


class AdjacencyListTable(InputTable):
    """Presents a file with one line per user as a table with one row per (user, item) pair.

    Attributes:
        delimiter: The delimiter after the user id.
        item_delimiter: The delimiter inside a cell that holds several items, or None if each
            cell holds one.
        skip_line_count: The number of comment, title and header lines above the data.
    """

    is_long_format = is_exploded = True

    def __init__(
        self, source: ByteSource, sample_lines: list[str], column_spec: ColumnSpec
    ) -> None:
        self.source = source
        self.name = source.name
        self.header = ["user", "item"]
        self.column_count = 2
        lines = self._index_lines(sample_lines)
        rows = self._split_lines(lines)
        preamble_end = self._find_header(rows, column_spec)
        if not preamble_end and (preamble_end := self._find_title(lines)):
            data_lines = {number: line for number, line in lines.items() if number > preamble_end}
            rows = self._split_lines(data_lines)
        self.skip_line_count = preamble_end or min(rows) - 1
        self.sample_rows = [row for number, row in rows.items() if number > self.skip_line_count]
        self.item_delimiter = self._infer_item_delimiter()
        self._validate_no_count_prefix()
        delimiter_name = DELIMITER_NAMES[self.delimiter]
        self.format_description = f"a line for each user, separated by {delimiter_name}"

    def _index_lines(self, sample_lines: list[str]) -> dict[int, str]:
        """Return the non-empty `sample_lines` below any leading comments, keyed by line number."""
        numbered_lines = enumerate(map(str.strip, sample_lines[:SAMPLE_ROW_COUNT]), 1)
        non_empty_lines = ((number, line) for number, line in numbered_lines if line)
        lines = dict(dropwhile(lambda entry: COMMENT_PATTERN.match(entry[1]), non_empty_lines))
        if not lines:
            raise InputError(f"{self.name}: the file is empty")
        for line_number, line in lines.items():
            if line.startswith('{"'):
                raise InputError(
                    f"{self.format_location(line_number)}: this is JSON, but the lines above it "
                    "are not. Delete those lines"
                )
        return lines

    def _split_lines(self, lines: dict[int, str]) -> dict[int, list[str]]:
        """Set `delimiter` from `lines`, and return their cells without trailing empty ones."""
        self.delimiter = infer_delimiter(_iter_first_delimiters(lines.values()))
        rows = {number: self._split_line(line, number) for number, line in lines.items()}
        for row in rows.values():
            while len(row) > 1 and not row[-1]:
                row.pop()
        return rows

    def _find_header(self, rows: dict[int, list[str]], column_spec: ColumnSpec) -> int:
        """Return the line number of the header, which may be below a title, or 0 if there is none.

        Raises:
            InputError: The header does not start with the user, or has a rating or time column.
        """
        find_user_columns = partial(column_spec.find_columns_by_name, "user")
        top_numbers = list(rows)[:_MAX_PREAMBLE_LINES]
        header_numbers = [number for number in top_numbers if find_user_columns(rows[number][:1])]
        if not header_numbers:
            first_number, first_row = next(iter(rows.items()))
            if self.delimiter != " " and (user_columns := find_user_columns(first_row)):
                other_columns = set(range(len(first_row))) - set(user_columns)
                item_column = max(other_columns, key=lambda index: (bool(first_row[index]), index))
                names = {"user": first_row[user_columns[0]], "item": first_row[item_column]}
                raise InputError(
                    f"{self.format_location(first_number)}: the header is "
                    f"{format_quoted_list(first_row)}, so the first column is an index or another "
                    "attribute, not the user. Name the user and the item lists with `columns` "
                    f"({format_columns_option(names)})"
                )
            return 0
        line_number = header_numbers[-1]
        header = rows[line_number]
        if any(column_spec.find_columns_by_name(role, header) for role in ("rating", "time")):
            raise InputError(
                f"{self.name}: the header {format_quoted_list(header)} is that of a table, not of "
                "lists of each user's items. Remove `layout`, or name the user and the item lists "
                "with `columns` (--columns USER,ITEMS)"
            )
        if line_number > min(rows):
            self.notes = [f"{self.format_location(line_number)} was read as a header below a title"]
        return line_number

    def _find_title(self, lines: dict[int, str]) -> int:
        """Return the number of the last title line, or 0 if there is no title.

        A title line has a token without digits, and is above ids that all contain digits.

        Raises:
            InputError: Only the line's first token lacks digits, so it could also be data.
        """
        digit_masks = {
            number: list(map(_has_digit, _TOKEN_PATTERN.findall(line)))
            for number, line in lines.items()
        }
        title_numbers = [number for number in lines if not all(digit_masks[number])]
        top_numbers = list(lines)[:-_MIN_LINES_BELOW_TITLE][:_MAX_PREAMBLE_LINES]
        # A title has no data line above it.
        if not title_numbers or title_numbers != top_numbers[: len(title_numbers)]:
            return 0
        for number in title_numbers:
            if digit_masks[number][1:] and all(digit_masks[number][1:]):
                raise InputError(
                    f"{self.format_location(number)}: '{lines[number][:60]}' could be a title or "
                    "a user's items. If it is a title, delete it. If it is data, add a header "
                    "line that starts with `user`"
                )
        last_number = title_numbers[-1]
        location = self.format_location(last_number)
        self.notes = [f"{location} was skipped as a title: '{lines[last_number][:60]}'"]
        return last_number

    def _infer_item_delimiter(self) -> str | None:
        """Return the delimiter inside item cells, as in `u1,7 8 9` or `1 7,8,9`, or else None."""
        item_rows = [row[1:] for row in self.sample_rows if row[1:]]
        delimiter = infer_delimiter(map(" ".join, item_rows))
        if self.delimiter != " " and any(len(cells) > 1 for cells in item_rows):
            self._validate_no_extra_columns()
        elif any(delimiter in cell for cells in item_rows for cell in cells):
            return delimiter
        # In `u1,[7, 8]` the items are already split, but `split_items` must strip the brackets.
        return self.delimiter if all(cells[0].startswith("[") for cells in item_rows) else None

    def _validate_no_extra_columns(self) -> None:
        """Raise InputError if most rows have a cell with an item list and further cells."""
        list_length_by_column = Counter[int]()  # In characters.
        list_row_count = 0
        for row in (row for row in self.sample_rows if len(row) > 2):
            list_lengths = {
                index: len(cell) for index, cell in enumerate(row) if index and is_item_list(cell)
            }
            list_length_by_column.update(list_lengths)
            list_row_count += bool(list_lengths)
        if list_row_count * 2 <= len(self.sample_rows):
            return
        [(item_column, _)] = list_length_by_column.most_common(1)
        has_row_numbers = item_column > 1 and all(row[0].isdecimal() for row in self.sample_rows)
        positions = {"user": "2" if has_row_numbers else "1", "item": str(item_column + 1)}
        raise InputError(
            f"{self.name}: column {item_column + 1} holds item lists, so the other columns are not "
            f"items; the first row is {format_quoted_list(self.sample_rows[0])}. Give the "
            "positions of the user and the item lists with `columns`, as in "
            f"{format_columns_option(positions)}"
        )

    def _validate_no_count_prefix(self) -> None:
        """Raise InputError if each line starts with its item count instead of a user id."""
        is_count = [row[0] == str(sum(map(bool, row[1:]))) for row in self.sample_rows]
        if len(is_count) >= _MIN_LINES_FOR_COUNT_CHECK and all(is_count):
            raise InputError(
                f"{self.name}: each line starts with its number of items, and not with a user. "
                "Replace that count with the line number"
            )

    @override
    def get_sample_rows(self) -> list[list[str]]:
        return self.sample_rows

    @override
    def get_column_name(self, column_index: int) -> str:
        return ("the first value of each line", "the other values")[column_index]

    @override
    def iter_batches(self, column_indices: Sequence[int]) -> Iterator[Batch]:
        line_count = item_count = 0
        for chunk in self.source.iter_chunks(byte_source.CHUNK_BYTES):
            byte_source.validate_line_lengths(self.name, chunk, line_count + 1)
            lines = chunk.splitlines()
            skip_count = min(max(self.skip_line_count - line_count, 0), len(lines))
            first_line_number = line_count + skip_count + 1
            line_count += len(lines)
            lines = [line.strip(b" ") for line in lines[skip_count:]]
            cells, offsets = self._parse_lines(lines, first_line_number)
            is_item = to_numpy(pc.binary_length(cells)) > 0
            is_item[offsets[:-1]] = False
            line_indices = np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))[is_item]
            cell_indices = [offsets[line_indices], np.flatnonzero(is_item)]  # Users, then items.
            columns = [
                pa.chunked_array([cells.take(from_numpy(cell_indices[index]))])
                for index in column_indices
            ]
            item_count += len(line_indices)
            yield Batch(columns, partial(np.ndarray.tolist, line_indices + first_line_number))
        if not item_count:
            raise InputError(f"{self.name}: no line has an item after its user")

    def _parse_lines(self, lines: list[bytes], first_line_number: int) -> tuple[pa.Array, IntArray]:
        """Return the flattened cells of `lines`, and each line's offset into them.

        An empty line has one empty cell.
        """
        if self.item_delimiter or any(b'"' in line for line in lines):
            numbered_lines = enumerate(lines, first_line_number)
            rows = [self._parse_line(line, number) for number, line in numbered_lines]
            return from_bytes(list(chain(*rows))), np.cumsum([0, *map(len, rows)])
        lists = pc.split_pattern(from_bytes(lines), self.delimiter)
        cells = pc.ascii_trim_whitespace(lists.flatten().view(pa.string())).view(pa.binary())
        return cells, to_numpy(lists.offsets)

    def _parse_line(self, line: bytes, line_number: int) -> list[bytes]:
        """Return the user id of `line`, followed by its item ids."""
        user, *items = self._split_line(decode_utf8(line), line_number)
        if self.item_delimiter:
            items = [item for cell in items for item in split_items(cell, self.item_delimiter)]
        return list(map(encode_utf8, [user, *items]))

    def _split_line(self, line: str, line_number: int) -> list[str]:
        """Split `line` at `delimiter`, with CSV quoting, into at least one stripped cell."""
        # The reader consumes the extra empty line only if a quote is still open.
        reader = create_csv_reader([line, ""], self.delimiter)
        cells = [cell.strip() for cell in next(reader)]
        if reader.line_num > 1:
            raise InputError(
                f"{self.format_location(line_number)}: a quote is never closed. Close or remove it"
            )
        return cells or [""]


def split_items(cell: str, delimiter: str) -> list[str]:
    """Split `cell` at `delimiter`, and strip brackets, quotes and spaces from each item."""
    return [item.strip(_LIST_PUNCTUATION) for item in cell.split(delimiter)]


def is_bracketed(cell: str) -> bool:
    return cell.startswith("[") and cell.endswith("]")


def is_item_list(cell: str) -> bool:
    """Return whether `cell` is in brackets, or has several tokens that each contain a digit."""
    tokens = _TOKEN_PATTERN.findall(cell)
    return is_bracketed(cell) or (len(tokens) > 1 and all(map(_has_digit, tokens)))


def _has_digit(text: str) -> bool:
    return any(map(str.isdecimal, text))


def _iter_first_delimiters(lines: Iterable[str]) -> Iterator[str]:
    """Yield the text around the delimiter after the user id, for each of `lines` that has one.

    An id may contain spaces, so a space precedes other delimiters only after a numeric id.
    """
    for line in lines:
        unquoted = re.sub(r'"[^"]*"', "", line)
        if match := re.search(r"^\d+ +[\d\[]|\t|::|[;|,]", unquoted) or re.search(" ", unquoted):
            yield match[0]


def infer_delimiter(texts: Iterable[str]) -> str:
    """Return the delimiter found in the most `texts`, or a space if none is in over 10% of them.

    A space is only the default, because ids may contain spaces when another delimiter is used.
    """
    texts = list(texts)
    counts = {
        delimiter: sum(delimiter in text for text in texts)
        for delimiter in DELIMITER_NAMES
        if delimiter != " "
    }
    most_common = max(counts, key=lambda delimiter: counts[delimiter])
    return most_common if counts[most_common] * 10 > len(texts) else " "
