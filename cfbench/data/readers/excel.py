"""Conversion of an Excel workbook's sheets to CSV, which the delimited reader then parses."""

import csv
import io
import re
import warnings
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from cfbench._io.files import format_path
from cfbench.data.readers.archives import open_zip, validate_uncompressed_size
from cfbench.data.readers.byte_source import ByteSource
from cfbench.data.readers.parsing import UNCACHED_FORMULA_MARKER, normalize_id
from cfbench.errors import InputError

MAX_WORKBOOK_BYTES = 256 << 20
MAX_ROWS = 1 << 20
MAX_CELLS = 20_000_000  # Includes the empty cells above or to the left of a value.
_SAVE_AS_CSV_HINT = "Save the ratings as CSV"
# Excel keeps 15 significant digits, so a numeric id of this size or more has been rounded.
_MIN_ROUNDED_NUMBER = 1e15
_STRICT_NAMESPACE = b"http://purl.oclc.org/ooxml/spreadsheetml/main"
_FORMULA_TAG_PATTERN = re.compile(rb"[<:]f[ >]")


def read_sheets(path: Path) -> dict[str, ByteSource]:
    """Return each visible, non-empty sheet of the workbook at `path` as CSV, keyed by title."""
    import openpyxl

    name = format_path(path)
    content = _decompress_workbook(path)
    if _STRICT_NAMESPACE in content.getvalue():  # openpyxl finds no sheets in that namespace.
        raise InputError(
            f"{name}: the Strict Open XML format is not supported. Save it as "
            "'Excel Workbook (.xlsx)' or as CSV"
        )
    load_workbook = partial(openpyxl.load_workbook, content, read_only=True, keep_links=False)
    size_limiter = _SizeLimiter(name)
    csv_by_title = {}
    try:
        # openpyxl warns about styles and other features that are not used here.
        with warnings.catch_warnings(action="ignore"):
            has_formulas = _FORMULA_TAG_PATTERN.search(content.getvalue())
            formula_workbook = load_workbook(data_only=False) if has_formulas else None
            for sheet in load_workbook(data_only=True).worksheets:
                if sheet.sheet_state == "visible":
                    formula_sheet = formula_workbook[sheet.title] if formula_workbook else None
                    rows = _iter_row_values(sheet, formula_sheet)
                    csv_by_title[sheet.title] = _convert_to_csv(rows, size_limiter)
    except InputError, MemoryError:
        raise
    except Exception as error:  # openpyxl has no exception type for a corrupt file.
        raise InputError(
            f"{name}: cannot be read as a workbook ({error}). {_SAVE_AS_CSV_HINT}"
        ) from None
    if not any(csv_by_title.values()):
        raise InputError(f"{name}: the workbook is empty, and hidden sheets are not read")
    return {
        title: ByteSource.from_bytes(f"{name} (sheet '{title}')", csv_bytes)
        for title, csv_bytes in csv_by_title.items()
        if csv_bytes
    }


def _iter_row_values(sheet: Any, formula_sheet: Any | None) -> Iterator[Sequence[object]]:
    """Yield each row's values, with `UNCACHED_FORMULA_MARKER` for a formula without a result.

    Args:
        sheet: The sheet, loaded with the cached results of its formulas.
        formula_sheet: The same sheet loaded with the formulas, or None if there are none.
    """
    sheet.reset_dimensions()  # Some programs write incorrect dimensions.
    if formula_sheet is None:
        yield from sheet.iter_rows(values_only=True)
        return
    formula_sheet.reset_dimensions()
    for row, formula_row in zip(sheet.iter_rows(), formula_sheet.iter_rows(), strict=True):
        # A formula whose cached result is an empty string also has no value, but another type.
        yield [
            UNCACHED_FORMULA_MARKER
            if cell.value is None and (cell.data_type, formula_cell.data_type) == ("n", "f")
            else cell.value
            for cell, formula_cell in zip(row, formula_row, strict=True)
        ]


def _decompress_workbook(path: Path) -> io.BytesIO:
    """Copy the workbook to an uncompressed zip in memory, within the size limits.

    openpyxl reads each member in one call, which an incorrect declared size would not bound.
    """
    content = io.BytesIO()
    with open_zip(path) as archive, zipfile.ZipFile(content, "w") as output_archive:
        entries = {entry.filename: entry for entry in archive.infolist()}
        validate_uncompressed_size(
            path, list(entries.values()), MAX_WORKBOOK_BYTES, _SAVE_AS_CSV_HINT
        )
        for name, entry in entries.items():
            with archive.open(entry) as member, output_archive.open(name, "w") as output:
                while block := member.read(1 << 20):
                    # openpyxl holds a whole row in memory, at many times its size in XML.
                    if "worksheets/" in name and b"row>" not in block and block.count(b"<") > 1e5:
                        raise InputError(
                            f"{format_path(path)}: a row exceeds Excel's limit of cells. "
                            f"{_SAVE_AS_CSV_HINT}"
                        )
                    output.write(block)
    return content


@dataclass
class _SizeLimiter:
    """Limits the total size of a workbook's converted sheets.

    The file size does not bound it: a few bytes can refer to a distant cell, or to a long shared
    string many times.
    """

    workbook_name: str
    cell_count: int = 0
    character_count: int = 0

    def add_usage(self, cell_count: int, character_count: int = 0) -> None:
        """Add to the totals, and raise InputError if either exceeds its limit."""
        self.cell_count += cell_count
        self.character_count += character_count
        if self.cell_count > MAX_CELLS or self.character_count > MAX_WORKBOOK_BYTES:
            raise InputError(
                f"{self.workbook_name}: it expands past the limit of {MAX_CELLS:,} cells or "
                f"{MAX_WORKBOOK_BYTES >> 20} MB of text. {_SAVE_AS_CSV_HINT}"
            )


def _convert_to_csv(rows: Iterable[Sequence[object]], size_limiter: _SizeLimiter) -> bytes:
    """Return `rows` as CSV with one line per row, or b"" if they hold no values.

    Leading empty columns are removed, and non-empty rows are padded to the same length.
    """
    text_rows: list[list[str]] = []
    column_count = 0
    for row_number, row in enumerate(rows, 1):
        if row_number > MAX_ROWS:
            raise ValueError(f"a sheet exceeds Excel's limit of {MAX_ROWS:,} rows")
        cells = ["" if value is None else _format_cell(value) for value in row]
        size_limiter.add_usage(len(cells), sum(map(len, cells)))
        while cells and not cells[-1]:
            cells.pop()
        text_rows.append(cells)
        column_count = max(column_count, len(cells))
    size_limiter.add_usage(sum(column_count - len(cells) for cells in text_rows if cells))
    first_column = min(
        (next(index for index, cell in enumerate(cells) if cell) for cells in text_rows if cells),
        default=0,
    )
    output = io.StringIO()
    csv.writer(output).writerows(
        cells and cells[first_column:] + [""] * (column_count - len(cells)) for cells in text_rows
    )
    return output.getvalue().encode(errors="backslashreplace") if column_count else b""


def _format_cell(value: object) -> str:
    """Return `value` as one line of text, so that line numbers equal row numbers.

    A number that Excel has rounded gets an exponent, by which `find_id_errors` detects it.
    """
    if isinstance(value, int | float) and abs(value) >= _MIN_ROUNDED_NUMBER:
        return f"{value:.14E}"
    return normalize_id(value).replace("\r", " ").replace("\n", " ")
