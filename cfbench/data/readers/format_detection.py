"""Selection of the reader for a file by its content, not by its extension."""

import re
from collections.abc import Collection
from contextlib import closing
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from cfbench._io.files import format_path
from cfbench.data.readers.adjacency_list import AdjacencyListTable
from cfbench.data.readers.archives import (
    ZIP_MAGIC,
    is_workbook,
    list_directory_files,
    list_zip_members,
)
from cfbench.data.readers.byte_source import (
    YELP_IMPORT_HINT,
    ByteSource,
    decode_utf8,
    translate_read_errors,
    validate_line_lengths,
)
from cfbench.data.readers.column_mapping import ColumnSpec
from cfbench.data.readers.delimited import (
    DelimitedTable,
    has_valid_quotes,
    normalize_escaped_quotes,
)
from cfbench.data.readers.dialect import DELIMITER_NAMES, sniff_dialect, sniff_id_list_dialect
from cfbench.data.readers.excel import read_sheets
from cfbench.data.readers.json_lines import JsonLinesTable, open_json_array
from cfbench.data.readers.multi_file import select_table
from cfbench.data.readers.parquet import ParquetTable
from cfbench.data.readers.table import InputTable
from cfbench.errors import InputError

_SAMPLE_BYTES = 64 << 10
_MAX_SAMPLE_LINES = 1000
# The non-printable byte excludes text that starts with an id such as PAR100.
_PARQUET_MAGIC_PATTERN = re.compile(rb"PAR1[^ -~\s]")
_OLE_MAGIC = b"\xd0\xcf\x11\xe0"  # The container of .xls files and of encrypted workbooks.


def open_table_path(path: Path, encoding: str | None, column_spec: ColumnSpec) -> InputTable:
    """Open the table in the file, zip, workbook or directory at `path`."""
    name = format_path(path)
    if path.is_dir():
        open_file = partial(open_table_path, encoding=encoding, column_spec=column_spec)
        return select_table(name, list_directory_files(path), open_file, column_spec)
    source = ByteSource.from_path(path, encoding)
    with translate_read_errors(name), path.open("rb") as file:
        is_zip = file.read(len(ZIP_MAGIC)) == ZIP_MAGIC
    if not is_zip:
        table = open_table_source(source, column_spec)
    elif is_workbook(path):
        open_sheet = partial(_open_sheet, column_spec=column_spec)
        table = select_table(name, read_sheets(path), open_sheet, column_spec)
    else:
        open_member = partial(open_table_source, column_spec=column_spec)
        table = select_table(name, list_zip_members(path, encoding), open_member, column_spec)
    table.file_paths = [path]
    return table


def open_table_source(source: ByteSource, column_spec: ColumnSpec) -> InputTable:
    """Open `source` as Parquet, a JSON array, JSON lines or delimited text.

    Raises:
        InputError: `source` is an archive, or in another binary format.
    """
    sample = _read_sample(source)
    if _PARQUET_MAGIC_PATTERN.match(sample):
        return ParquetTable(source)
    if sample.startswith(_OLE_MAGIC):
        raise InputError(
            f"{source.name}: this is a legacy (.xls) or encrypted Excel workbook. Save it as "
            ".xlsx or CSV"
        )
    if sample.startswith(ZIP_MAGIC) or sample[257:262] == b"ustar":
        hint = "Unpack it first" + (YELP_IMPORT_HINT if "yelp" in source.name.lower() else "")
        raise InputError(f"{source.name}: this is a tar, or an archive inside another. {hint}")
    if sample[:64].count(0) > 4:
        raise InputError(f"{source.name}: this is not UTF-8 text. If it is text, set `encoding`")
    prefix = b"".join(sample[:1000].split())
    if prefix.startswith(b'[{"'):
        return open_json_array(source, column_spec.preserve_nested)
    if prefix.startswith(b'{"'):
        return JsonLinesTable(source, _decode_lines(source, sample), column_spec.preserve_nested)
    sample = normalize_escaped_quotes(sample, "".join(DELIMITER_NAMES))
    return _open_text(source, sample, column_spec, DELIMITER_NAMES)


def _open_text(
    source: ByteSource, sample: bytes, column_spec: ColumnSpec, delimiters: Collection[str]
) -> InputTable:
    """Open `source`, which starts with `sample`, as an adjacency list or as delimited text."""
    lines = _decode_lines(source, sample)
    if column_spec.is_list_layout and "item" not in column_spec.configured_columns:
        return AdjacencyListTable(source, lines, column_spec)
    # Quoted prose has many spaces, which must not be mistaken for the delimiter.
    quote_delimiters = {
        delimiter for delimiter in delimiters if has_valid_quotes(sample, delimiter)
    }
    if quote_delimiters and " " not in quote_delimiters:
        delimiters = [delimiter for delimiter in delimiters if delimiter != " "]
    detect_dialect = sniff_id_list_dialect if column_spec.is_id_list else sniff_dialect
    return DelimitedTable(source, detect_dialect(source.name, lines, column_spec, delimiters))


def _open_sheet(sheet: ByteSource, column_spec: ColumnSpec) -> InputTable:
    """Open a `sheet` that `read_sheets` has converted to CSV."""
    table = _open_text(sheet, _read_sample(sheet), column_spec, delimiters=[","])
    table.format_description = "an Excel sheet"
    table.record_label = "row"
    table.uses_encoding = False
    return table


def _read_sample(source: ByteSource) -> bytes:
    """Return the first two chunks of `source`, since an unterminated last line is a chunk."""
    chunks: Any = source.iter_chunks(_SAMPLE_BYTES)
    with closing(chunks):
        return b"".join(islice(chunks, 2))


def _decode_lines(source: ByteSource, sample: bytes) -> list[str]:
    """Return the first lines of `sample` with their terminators, after checking their lengths."""
    validate_line_lengths(source.name, sample, first_line_number=1)
    return [decode_utf8(line) for line in sample.splitlines(keepends=True)[:_MAX_SAMPLE_LINES]]
