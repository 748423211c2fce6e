import pytest

from cfbench.data.readers import byte_source
from tests.data.samples import (
    EXPECTED_RATINGS,
    FRAME,
    HEADER,
    ROWS,
    get_load_error,
    pivot_rows,
    write_rows,
    write_workbook,
)
from tests.support import load_test_dataset, to_rows


def test_matrix_layout_is_read_from_each_format(monkeypatch):
    monkeypatch.setattr(byte_source, "CHUNK_BYTES", 100)
    header, *body = pivot_rows(ROWS, "NA")
    pivot = FRAME.pivot(index="user", columns="item", values="rating")
    pivot.rename(columns=str).reset_index().to_parquet("file.parquet")
    for table in (
        write_rows([header[1:], *body], "from-r.txt", " "),
        write_rows([("A title",), *pivot_rows(ROWS)], separator=";"),
        write_workbook({"a": pivot_rows(ROWS, corner="")}),
        "file.parquet",
        pivot,
        pivot.reset_index(),
    ):
        assert to_rows(load_test_dataset(table, layout="matrix")) == EXPECTED_RATINGS
    assert "line 22: the rating 'x'" in get_load_error(
        write_rows([header, *body, (21, *"x" * 12)]), layout="matrix"
    )


@pytest.mark.parametrize(
    ("rows", "expected_message"),
    [
        ([HEADER[:3], *ROWS], "in the first column 6 times"),
        (pivot_rows(ROWS)[1:], "no header of items"),
        (pivot_rows(ROWS, corner="movieId"), "rows seem to be items"),
        ([*pivot_rows(ROWS), ("Grand Total", *range(12))], "ends with 'Grand Total'"),
        ([("", "user", "a"), (0, 1, 2)], "'user' is not the first column"),
        ([("user", "a", "a"), (1, 2, 3)], "in the header 2 times"),
    ],
)
def test_invalid_matrices_are_rejected(rows, expected_message):
    assert expected_message in get_load_error(write_rows(rows), layout="matrix")
