import gzip
import tracemalloc
import zipfile
from pathlib import Path

import pytest

from tests.data.samples import (
    CSV_TEXT,
    EXPECTED_RATINGS,
    FRAME,
    HEADER,
    ROWS,
    TIMESTAMPED_ROWS,
    format_rows,
    get_load_error,
    write_workbook,
    write_zip,
)
from tests.support import load_test_dataset, to_rows


def write_sheet_xml(content):
    with zipfile.ZipFile(write_workbook({"a": ROWS})) as workbook:
        members = {name: workbook.read(name) for name in workbook.namelist()}
    return write_zip(members | {"xl/worksheets/sheet1.xml": content}, "file.xlsx")


def format_sheet_xml(rows):
    namespace = "http://schemas.openxmlformats.org/spreadsheetml/2006/main"
    return f'<worksheet xmlns="{namespace}"><sheetData>{rows}</sheetData></worksheet>'


def falsify_member_size(path):
    """Set the worksheet's uncompressed size to 100 bytes in the zip's central directory."""
    content = bytearray(Path(path).read_bytes())
    entry = content.rindex(b"PK\x01\x02", 0, content.rindex(b"xl/worksheets/sheet1.xml"))
    content[entry + 24 : entry + 28] = (100).to_bytes(4, "little")
    Path(path).write_bytes(content)
    return path


EXPANDED_BYTES = 40 << 20

OVERSIZED_ARCHIVES = {
    "zip": (lambda: write_zip({"a.csv": b"1,2,3\n" * (EXPANDED_BYTES // 6)}), "limit"),
    "gzip in a zip": (lambda: write_zip({"a": gzip.compress(bytes(EXPANDED_BYTES))}), "gzipped"),
    "bzip2": (lambda: write_zip({"a": CSV_TEXT}, method=zipfile.ZIP_BZIP2), "Deflate"),
    "workbook": (lambda: write_sheet_xml(b" " * EXPANDED_BYTES), "limit"),
    "incorrect member size": (
        lambda: falsify_member_size(write_sheet_xml(b" " * EXPANDED_BYTES)),
        "corrupt",
    ),
    "large row index": (
        lambda: write_sheet_xml(format_sheet_xml('<row r="999999999"><c><v>1</v></c></row>')),
        "limit",
    ),
    "large column index": (
        lambda: write_sheet_xml(format_sheet_xml('<row><c r="XFD1"/></row>' * 2000)),
        "limit",
    ),
    "long row": (
        lambda: write_sheet_xml(format_sheet_xml(f"<row>{'<c/>' * 600_000}</row>")),
        "limit",
    ),
    "XML entities": (
        lambda: write_sheet_xml('<!DOCTYPE a [<!ENTITY b "c">]>' + format_sheet_xml("")),
        "cannot be",
    ),
}


@pytest.mark.parametrize(
    "members",
    [
        {"any.txt": CSV_TEXT, "__MACOSX/._any.txt": "x", "README": "a, b"},
        {
            "ml/u.data": format_rows(TIMESTAMPED_ROWS, "\t"),
            "ml/u1.base": format_rows(TIMESTAMPED_ROWS[:9], "\t"),
            "ml/u.item": "1|a",
        },
        {"ml/ratings.dat": format_rows(TIMESTAMPED_ROWS, "::"), "ml/movies.dat": "1::a::b"},
        {"books.csv": "isbn,title\n1,a\n", "votes.csv": CSV_TEXT},
        {
            "part-2.csv": format_rows([HEADER, *TIMESTAMPED_ROWS[:9]]),
            "part-10.csv": format_rows([HEADER, *TIMESTAMPED_ROWS[9:]]),
        },
        {"table": FRAME.to_parquet()},
    ],
)
def test_ratings_table_is_found_among_zip_members(members):
    assert to_rows(load_test_dataset(write_zip(members))) == EXPECTED_RATINGS


@pytest.mark.parametrize("case", OVERSIZED_ARCHIVES)
def test_oversized_archives_are_rejected_with_bounded_memory(case, monkeypatch):
    monkeypatch.setattr("cfbench.data.readers.excel.MAX_CELLS", 100_000)
    monkeypatch.setattr("cfbench.data.readers.excel.MAX_ROWS", 10_000)
    write_archive, expected_message = OVERSIZED_ARCHIVES[case]
    path = write_archive()
    tracemalloc.start()
    try:
        assert expected_message in get_load_error(path)
        assert tracemalloc.get_traced_memory()[1] < EXPANDED_BYTES / 4
    finally:
        tracemalloc.stop()


@pytest.mark.filterwarnings("ignore:Duplicate name")
def test_duplicate_member_names_are_rejected():
    with zipfile.ZipFile("file.zip", "w") as archive:
        for rows in (TIMESTAMPED_ROWS[:60], TIMESTAMPED_ROWS[60:]):
            archive.writestr("ratings.csv", format_rows([HEADER, *rows]))
    assert "2 files named 'ratings.csv'" in get_load_error("file.zip")
