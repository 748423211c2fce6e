"""Writing tables as Parquet, or as CSV that is quoted only where necessary."""

import lzma
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from cfbench._formatting.text import FORMULA_PREFIX_PATTERN, PLAIN_ID_PATTERN
from cfbench._io.arrow import from_strings
from cfbench._io.files import write_atomically
from cfbench.data.readers.byte_source import ByteSource

_ARROW_CODECS = {".gz": "gzip", ".bz2": "bz2", ".lz4": "lz4", ".zst": "zstd"}


def write_tables(tables: Iterable[pa.Table], path: Path, escape_formulas: bool = False) -> None:
    """Write the concatenation of `tables` to `path` atomically.

    Args:
        tables: Chunks with the same schema.
        path: Its suffix selects Parquet (.parquet), or else the compression of the CSV.
        escape_formulas: Whether to escape CSV cells that a spreadsheet would run as formulas.
    """
    with write_atomically(path) as temp_path, ExitStack() as stack:
        writer = None
        for table in tables:
            if path.suffix.lower() == ".parquet":
                from pyarrow.parquet import ParquetWriter

                writer = writer or stack.enter_context(ParquetWriter(temp_path, table.schema))
                writer.write_table(table)
                continue
            if writer is None:
                writer = stack.enter_context(_open_output_stream(temp_path))
                names = table.column_names
                header = pa.Table.from_arrays([from_strings([name]) for name in names], names)
                _write_csv_rows(header, writer, escape_formulas)
            _write_csv_rows(table, writer, escape_formulas)


def _open_output_stream(path: Path) -> Any:
    """Open `path` for binary writing, with the compression that its suffix names."""
    suffix = path.suffix.lower()
    if suffix == ".xz":  # Arrow has no xz codec.
        return lzma.open(path, "wb")
    return pa.output_stream(path, compression=_ARROW_CODECS.get(suffix))


def make_header_matcher(*headers: str) -> Callable[[Path], bool]:
    """Return a predicate for files that `write_tables` could have written with one of `headers`.

    Each header is comma-separated. One that ends in a comma may be followed by more columns.
    """

    def matches_header(actual: str) -> bool:
        return any(
            actual == expected or (expected.endswith(",") and f"{actual},".startswith(expected))
            for expected in headers
        )

    def matches_file(path: Path) -> bool:
        if path.suffix.lower() == ".parquet":
            from pyarrow.parquet import read_schema

            schema = read_schema(path)
            return matches_header(",".join(schema.names)) and not schema.metadata
        with ByteSource.from_path(path).open_stream() as stream:
            first_line = stream.read(10_000).partition(b"\n")[0]
            return matches_header(first_line.decode().replace('"', ""))

    return matches_file


def _write_csv_rows(table: pa.Table, stream: pa.NativeFile, escape_formulas: bool) -> None:
    """Write `table` without a header. Text is quoted only if some cell of `table` requires it."""
    columns = [
        _escape_formulas(column) if escape_formulas and column.type == pa.string() else column
        for column in table.columns
    ]
    needs_quotes = any(
        pc.any(pc.match_substring_regex(column, '[",\r\n]')).as_py()
        for column in columns
        if column.type == pa.string()
    )
    options = pyarrow.csv.WriteOptions(
        include_header=False, quoting_style="needed" if needs_quotes else "none"
    )
    pyarrow.csv.write_csv(pa.Table.from_arrays(columns, table.column_names), stream, options)


def _escape_formulas(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Prefix formula-like cells with an apostrophe: a vectorised `text.escape_formula`."""
    has_prefix = pc.match_substring_regex(column, FORMULA_PREFIX_PATTERN)
    if not pc.any(has_prefix).as_py():
        return column
    is_formula = pc.and_not(has_prefix, pc.match_substring_regex(column, PLAIN_ID_PATTERN))
    return pc.if_else(is_formula, pc.utf8_replace_slice(column, 0, 0, "'"), column)
