import zipfile
from datetime import datetime

import openpyxl
import pandas as pd
import pytest

from tests.data.samples import (
    EXPECTED_RATINGS,
    HEADER,
    ROWS,
    TIMESTAMPED_ROWS,
    get_load_error,
    pivot_rows,
    write_rows,
    write_workbook,
    write_zip,
)
from tests.support import load_test_dataset, to_rows


def test_workbook_cells_are_parsed_and_validated():
    rows = [("", u, float(i), r, datetime(2020, 1, r)) for u, i, r in ROWS]
    sheets = {"About": [("A survey",)], "Votes": [("Title",), (), ("", *HEADER), *rows], "New": []}
    dataset = load_test_dataset(write_workbook(sheets))
    assert to_rows(dataset) == EXPECTED_RATINGS
    assert dataset.timestamps.min() == pd.Timestamp("2020-01-01").timestamp()
    assert (
        to_rows(load_test_dataset(write_workbook({"a": [("", *row) for row in ROWS]})))
        == EXPECTED_RATINGS
    )
    invalid_rows = [(*HEADER[:3], "text"), (1, 2, 3, "two\nlines"), (1, 3, "x")]
    assert "(sheet 'a'), row 3" in get_load_error(write_workbook({"a": invalid_rows}))
    assert "rounded" in get_load_error(
        write_workbook({"a": [HEADER[:3], (1, 1.2345678901234e17, 3)]})
    )


@pytest.mark.parametrize("error", ["#N/A", "#REF!", "#DIV/0!", "#NAME?", "#NV", "=A2"])
def test_cell_errors_are_invalid_ids(error):
    rows = [HEADER[:3], *((f"u{u}", f"i{i}", r) for u, i, r in ROWS), ("u1", error, 3)]
    paths = [write_workbook({"a": rows})] + ([] if error == "=A2" else [write_rows(rows)])
    for path in paths:
        assert ("no saved value" if error == "=A2" else "spreadsheet's error") in get_load_error(
            path
        )
        assert len(load_test_dataset(path, invalid="drop")) == 120


@pytest.mark.parametrize("state", ["hidden", "veryHidden"])
def test_hidden_sheets_are_skipped(state):
    workbook = openpyxl.load_workbook(
        write_workbook(
            {"New": [HEADER, *TIMESTAMPED_ROWS], "ratings": [HEADER, *TIMESTAMPED_ROWS[:50]]}
        )
    )
    workbook["ratings"].sheet_state = state
    workbook.save("file.xlsx")
    assert to_rows(load_test_dataset("file.xlsx")) == EXPECTED_RATINGS


def test_uncached_formulas_are_rejected_only_in_used_columns():
    header, *body = pivot_rows(ROWS)
    path = write_workbook({"a": [(*header, "x"), *((*row, "=AVERAGE(B2:M2)") for row in body)]})
    assert "row 2: the rating is a formula with no saved value" in get_load_error(
        path, layout="matrix"
    )
    path = write_workbook({"a": [(*HEADER[:3], "x"), *((*row, "=C2*2") for row in ROWS)]})
    assert to_rows(load_test_dataset(path)) == EXPECTED_RATINGS


def test_strict_open_xml_error_names_the_format():
    with zipfile.ZipFile(write_workbook({"a": [HEADER, *TIMESTAMPED_ROWS]})) as archive:
        members = {
            name: archive.read(name).replace(
                b"http://schemas.openxmlformats.org/spreadsheetml/2006/main",
                b"http://purl.oclc.org/ooxml/spreadsheetml/main",
            )
            for name in archive.namelist()
        }
    assert "Strict Open XML" in get_load_error(write_zip(members, "strict.xlsx"))
