"""Reader for delimited text. pyarrow parses regular chunks, and the csv module the others."""

import csv
import re
from collections.abc import Iterator, Sequence
from functools import partial
from typing import override

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from cfbench._io.arrow import from_bytes
from cfbench.data.readers import byte_source
from cfbench.data.readers.byte_source import (
    MAX_LINE_BYTES,
    ByteSource,
    count_lines,
    decode_utf8,
    encode_utf8,
)
from cfbench.data.readers.dialect import DELIMITER_NAMES, UNIT_SEPARATOR, Dialect, create_csv_reader
from cfbench.data.readers.table import Batch, InputTable
from cfbench.errors import InputError


class DelimitedTable(InputTable):
    """CSV or similar text, in a `dialect` that has already been detected."""

    is_text = True

    def __init__(self, source: ByteSource, dialect: Dialect) -> None:
        self.source = source
        self.dialect = dialect
        self.name = source.name
        self.header = dialect.header
        self.column_count = dialect.column_count
        delimiter_name = DELIMITER_NAMES.get(dialect.delimiter, "line ends")
        header_description = "with a header" if dialect.header else "no header"
        self.format_description = f"text separated by {delimiter_name}, {header_description}"
        self.has_decimal_comma = dialect.delimiter == ";"
        self.parser_delimiter = UNIT_SEPARATOR if dialect.delimiter == "::" else dialect.delimiter

    @override
    def get_sample_rows(self) -> list[list[str]]:
        return self.dialect.sample_rows

    @override
    def iter_batches(self, column_indices: Sequence[int]) -> Iterator[Batch]:
        line_number = 1
        remainder = b""  # A record whose quoted value continues in the next chunk.
        for source_chunk in self.source.iter_chunks(byte_source.CHUNK_BYTES):
            chunk = remainder + source_chunk
            byte_source.validate_line_lengths(self.name, chunk, line_number)
            while chunk and line_number <= self.dialect.skip_line_count:
                first_line = chunk[: MAX_LINE_BYTES + 2].splitlines(keepends=True)[0]
                chunk = chunk[len(first_line) :]
                line_number += 1
            chunk = self._remove_repeated_headers(chunk)
            chunk = normalize_escaped_quotes(chunk, self.parser_delimiter)
            result = self._parse_with_arrow(chunk, line_number, column_indices)
            batch, remainder = result or self._parse_with_csv(chunk, line_number, column_indices)
            line_number += count_lines(chunk) - count_lines(remainder)
            if len(remainder) > MAX_LINE_BYTES:
                break
            yield batch
        if remainder:
            raise self._build_unclosed_quote_error(remainder.splitlines()[0], line_number)

    def _remove_repeated_headers(self, chunk: bytes) -> bytes:
        """Blank the header lines that concatenated files repeat, preserving line numbers."""
        header = encode_utf8(self.dialect.header_line)
        if not header or header not in chunk:
            return chunk
        line_pattern = rb"(?<![^\r\n])(?:\xef\xbb\xbf)?%b(?![^\r\n])" % re.escape(header)
        return re.sub(line_pattern, b"", chunk)

    def _parse_with_arrow(
        self, chunk: bytes, first_line_number: int, column_indices: Sequence[int]
    ) -> tuple[Batch, bytes] | None:
        """Parse `chunk` on the fast path.

        Returns:
            The complete records and the unparsed remainder, or None if `chunk` has irregular
            quotes, a malformed row, or an empty cell in the last of `column_indices`.
        """
        delimiter = self.parser_delimiter
        has_quotes = b'"' in chunk
        end = _find_last_record_end(chunk, delimiter) if has_quotes else len(chunk)
        if not end or (has_quotes and delimiter == " "):
            return None
        records = chunk[:end]
        names = [str(index) for index in range(self.dialect.raw_column_count)]
        selected_names = [names[index] for index in column_indices]
        trailing_names = names[self.column_count :]
        included_names = selected_names + trailing_names
        try:
            table = pyarrow.csv.read_csv(
                byte_source.to_arrow_reader(self._normalize_delimiters(records)),
                pyarrow.csv.ReadOptions(column_names=names, block_size=2 * MAX_LINE_BYTES),
                pyarrow.csv.ParseOptions(delimiter=delimiter, newlines_in_values=has_quotes),
                pyarrow.csv.ConvertOptions(
                    include_columns=included_names,
                    column_types=dict.fromkeys(included_names, pa.binary()),
                ),
            )
        except pa.ArrowInvalid:
            return None
        last_column = table[selected_names[-1]].cast(pa.string(), safe=False)
        if pc.min(pc.binary_length(pc.ascii_trim_whitespace(last_column))).as_py() == 0:
            return None  # The whole row may be empty.
        if any(pc.max(pc.binary_length(table[name])).as_py() for name in trailing_names):
            return None
        reparse = partial(self._parse_with_csv, records, first_line_number, column_indices)
        batch = Batch(table.columns[: len(selected_names)], lambda: reparse()[0].get_line_numbers())
        return batch, chunk[end:]

    def _normalize_delimiters(self, records: bytes) -> bytes:
        """Replace `::`, or each run of spaces, by the one-character `parser_delimiter`."""
        if self.dialect.delimiter == "::":
            return records.replace(b"::", UNIT_SEPARATOR.encode())
        if self.parser_delimiter != " ":
            return records
        while b"  " in records:
            records = records.replace(b"  ", b" ")
        # The csv module skips a line's leading space, where Arrow would read an empty cell.
        return records.removeprefix(b" ").replace(b"\n ", b"\n").replace(b"\r ", b"\r")

    def _parse_with_csv(
        self, chunk: bytes, first_line_number: int, column_indices: Sequence[int]
    ) -> tuple[Batch, bytes]:
        """Parse `chunk` row by row. Return the complete records and the unparsed remainder."""
        lines = chunk.splitlines(keepends=True)
        # A record that consumes the extra empty line is still inside a quote.
        reader = create_csv_reader([*map(decode_utf8, lines), "\n"], self.dialect.delimiter)
        columns: list[list[bytes]] = [[] for _ in column_indices]
        line_numbers: list[int] = []
        malformed_rows: list[tuple[int, str]] = []
        start = 0
        for cells in reader:
            end = reader.line_num
            if end > len(lines):
                break
            line_number = first_line_number + start
            if end > start + 1 and not self._has_closed_quotes(lines[start:end]):
                raise self._build_unclosed_quote_error(lines[start], line_number)
            start = end
            if not "".join(cells).strip():
                continue
            if len(cells) < self.column_count or "".join(cells[self.column_count :]).strip():
                problem = "too few" if len(cells) < self.column_count else "too many"
                details = f"expected {self.column_count}, got {len(cells)}"
                malformed_rows.append((line_number, f"the row has {problem} values ({details})"))
                continue
            line_numbers.append(line_number)
            for column, index in zip(columns, column_indices, strict=True):
                column.append(encode_utf8(cells[index]))
        arrays = [pa.chunked_array([from_bytes(column)]) for column in columns]
        return Batch(arrays, lambda: line_numbers, malformed_rows), b"".join(lines[start:])

    def _has_closed_quotes(self, lines: list[bytes]) -> bool:
        """Return False if the record in `lines` only ends at an opening quote of a later row."""
        try:
            list(create_csv_reader(map(decode_utf8, lines), self.dialect.delimiter, strict=True))
        except csv.Error:
            return False
        return True

    def _build_unclosed_quote_error(self, line: bytes, line_number: int) -> InputError:
        return InputError(
            f"{self.name}, line {line_number}: a quote opens in the row that starts here and is "
            f"never closed ({decode_utf8(line).strip()[:60]!r}). Close it, or remove it"
        )


def normalize_escaped_quotes(chunk: bytes, delimiters: str) -> bytes:
    """Convert Spark's backslash-escaped quotes to doubled ones, if more of `chunk` then parses."""
    if b'\\"' not in chunk:
        return chunk
    doubled = re.sub(rb'\\[\\"]', lambda match: b'""' if match[0] == b'\\"' else match[0], chunk)
    return max(chunk, doubled, key=lambda text: _find_last_record_end(text, delimiters))


def has_valid_quotes(sample: bytes, delimiter: str) -> bool:
    """Return whether `sample` has quotes, and each pair of them encloses a whole value."""
    return b'"' in sample and _find_last_record_end(sample, delimiter) > sample.index(b'"')


def _find_last_record_end(chunk: bytes, delimiters: str) -> int:
    """Return the offset at which the last complete record of `chunk` ends.

    It is 0 if a quoted value is not bounded by line terminators or characters of `delimiters`.
    """
    content = np.frombuffer(chunk, np.uint8)
    quote_offsets = np.flatnonzero(content == ord('"'))
    is_boundary = np.zeros(256, bool)
    is_boundary[list(f'"\r\n{delimiters}'.encode())] = True
    # With mode="clip", a quote at either end of the chunk is its own neighbour, and so is valid.
    neighbor_offsets = np.concatenate([quote_offsets[::2] - 1, quote_offsets[1::2] + 1])
    if not is_boundary[content.take(neighbor_offsets, mode="clip")].all():
        return 0
    end = len(chunk)
    while (quote_count := int(np.searchsorted(quote_offsets, end))) % 2:
        open_quote = quote_offsets[quote_count - 1]
        end = max(chunk.rfind(b"\n", 0, open_quote), chunk.rfind(b"\r", 0, open_quote)) + 1
    return end
