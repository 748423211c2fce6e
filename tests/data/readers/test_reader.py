"""In any layout and container, a table is read correctly or rejected with its cause."""

import shutil
from pathlib import Path
from random import Random

import hypothesis
import pytest
from hypothesis import given
from hypothesis import strategies as st

import cfbench
from cfbench.config.data import DataSettings
from cfbench.config.split import PredefinedSplit
from cfbench.data.loading import load_dataset
from tests.data.samples import (
    CSV_TEXT,
    EXPECTED_RATINGS,
    HEADER,
    NUMBERED_ROWS,
    ROWS,
    TIMESTAMPED_ROWS,
    format_rows,
    get_load_error,
    make_column_settings,
    pivot_rows,
    write_rows,
    write_workbook,
    write_zip,
)
from tests.support import IMPLICIT, load_test_dataset, to_rows

COLUMN_LAYOUTS = {
    "rows": lambda rows: rows,
    "no time": lambda rows: [row[:3] for row in rows],
    "no rating": lambda rows: [(u, i, t) for u, i, _, t in rows],
    "time before rating": lambda rows: [(u, i, t, r) for u, i, r, t in rows],
    "row numbers": lambda rows: [(n, *row[:3]) for n, row in enumerate(rows)],
    "row numbers and time": lambda rows: [(n, *row) for n, row in enumerate(rows)],
    "category": lambda rows: [(u, i, i % 3, r, t) for u, i, r, t in rows],
}
COLUMN_NAMES = ("user_id:token", "anime_id", "Score", "date")


def write_container(table, container, separator, header):
    if container == "workbook":
        return write_workbook({"a": header + table})
    if container == "parts":
        shutil.rmtree("parts", ignore_errors=True)
        write_rows(header + table[:7], "parts/part-0.csv", separator)
        return Path(write_rows(header + table[7:], "parts/part-1.csv", separator)).parent
    repeated_header = header if container == "concatenated" else []
    content = format_rows(header + table[:7] + repeated_header + table[7:], separator)
    return write_zip({"a.csv": content}) if container == "zip" else write_rows(content)


# File name: (settings, expected error or None, corrective settings, expected row count).
EXPORTED_LOG_CASES = {
    "shown-and-clicked.csv": (IMPLICIT, "'click'", {"columns": {"rating": "click"}}, 30),
    "anonymous.csv": ({}, "`missing: [NA]`", {"missing": ["NA"]}, 90),
    "failed-lookups.xlsx": ({}, "'#N/A'", {"invalid": "drop"}, 108),
    "long-ids-as-floats.parquet": ({}, "float", None, None),
    "delta": ({}, "Delta Lake", None, None),
    "partitioned": ({}, None, {}, 120),
    "hidden-old-sheet.xlsx": ({}, None, {}, 120),
    "matrix-with-average.csv": ({"layout": "matrix"}, "'Avg'", None, None),
    "time-with-utc.csv": (IMPLICIT, None, {}, 120),
    "time-as-in-tweets.csv": (IMPLICIT, None, {}, 120),
    "events.csv": (IMPLICIT, "`events: ", {"events": {"view": 0, "cart": 3, "purchase": 10}}, 36),
}

MALFORMED_TABLES = {
    "headerless matrix": ([row[1:] for row in pivot_rows(ROWS, 0)[1:]], "12 columns and no header"),
    "a narrow matrix": ([("", 7, 8), ("a", 1, 2), ("b", 3, 4)], "`layout: matrix`"),
    "lists of items": ([(u, *range(u % 4 + 1)) for u in range(40)], "differ in length"),
    "no rating": ([(u, i, t) for u, i, _, t in TIMESTAMPED_ROWS], "`feedback: implicit`"),
    "dates for ratings": ([(u, i, "2019-08-24") for u, i, _ in ROWS], "`feedback: implicit`"),
    "pairs": ([row[:2] for row in ROWS], "`feedback: implicit`"),
    "counts": ([(u, i, 100 * i + u) for u, i, _ in ROWS], "ids or counts"),
    "named times": (
        [HEADER[:3], *((u, i, t) for u, i, _, t in TIMESTAMPED_ROWS)],
        "look like Unix times",
    ),
    "row numbers, no rating": ([row[:3] for row in NUMBERED_ROWS[1:]], "row number"),
    "numbered header": ([(0, 1, 2), *ROWS], "line 1: 0,1,2"),
    "header from 1": ([(1, 2, 3), *((f"u{u}", i, r) for u, i, r in ROWS)], "line 1: 1,2,3"),
    "sizes": ([(20, 12, 120), *ROWS], "line 1: this looks like the numbers"),
    "sizes, count first": ([(120, 20, 12), *ROWS], "line 1: this looks like the numbers"),
    "sizes of a longer file": ([(943, 1682, 100000), *ROWS], "line 1: this looks like the numbers"),
    "Matrix Market": (
        "%%MatrixMarket a b\n% c d\n" + format_rows([(20, 12, 120), *ROWS], " "),
        "line 3",
    ),
    "row names": ([HEADER[:3], *NUMBERED_ROWS], "row.names = FALSE"),
    "Netflix blocks": ("1:\n" + format_rows((u, r, "2019-08-24") for u, _, r in ROWS), "Netflix"),
    "rounded ids": ([HEADER[:3], *((u, "9.78E+12", r) for u, _, r in ROWS)], "spreadsheet"),
    "conflicting header": ([HEADER[:3], *ROWS, ("item", "user", "rating"), *ROWS], "second header"),
    "mostly non-numeric ratings": (
        [HEADER[:3], (1, 1, 1), *((u, i, "good") for u, i, _ in ROWS)],
        "'good'",
    ),
    "many long rows": ([HEADER[:3], *ROWS[:90], *TIMESTAMPED_ROWS[90:]], "layout"),
    "mixed integer and float ids": (
        [HEADER[:3], *ROWS, *((u / 1, 99, 3) for u in range(5))],
        "'1.0'",
    ),
}

REJECTED_FILES = {
    "adjacency.txt": ("differ in length", None),
    "category-before-rating.txt": ("`columns`", make_column_settings(1, 2, 4, 6)),
    "empty-rating.csv": ("line 2", None),
    "index-no-header.csv": ("not a time", make_column_settings(2, 3, 4)),
    "item-average-beside-user-rating.csv": ("could each be", make_column_settings(1, 2, 4)),
    "item-blocks.txt": ("Netflix", None),
    "matrix-market-commented.mtx": ("line 3", None),
    "no-rating.tsv": ("`feedback: implicit`", None),
    "numbered-header.csv": ("line 1", None),
    "r-write-table.txt": ("row names", None),
    "size-line.txt": ("line 1", None),
    "spreadsheet-rounded-ids.csv": ("spreadsheet", None),
    "wide-zeros.txt": ("20 columns and no header", None),
}


def test_multiple_candidate_tables_are_rejected():
    assert "'test.csv', 'train.csv'" in get_load_error(
        write_zip({"train.csv": CSV_TEXT, "test.csv": CSV_TEXT})
    )
    sheets = {"Sheet1": [HEADER, *TIMESTAMPED_ROWS], "Sheet2": [HEADER, *TIMESTAMPED_ROWS]}
    assert "'Sheet1', 'Sheet2'" in get_load_error(write_workbook(sheets))
    for directory in ("train", "test"):
        write_rows(CSV_TEXT, f"both/{directory}/part-0.csv")
    assert "cannot tell" in get_load_error("both")


@hypothesis.settings(max_examples=150)
@given(
    layout=st.sampled_from([*COLUMN_LAYOUTS, "matrix", "matrix", "headerless matrix"]),
    first_row=st.sampled_from(["names", "names", "none", "none", "numbers", "sizes"]),
    sentinel=st.sampled_from([None, None, 0, -1, 99, 255]),
    container=st.sampled_from(["text", "concatenated", "zip", "workbook", "parts"]),
    separator=st.sampled_from([",", "\t", ";", "|", "::"]),
    use_settings=st.booleans(),
    rng=st.integers(0, 99).map(Random),
)
def test_generated_layouts_are_read_correctly_or_rejected(
    layout, first_row, sentinel, container, separator, use_settings, rng
):
    data_settings = {} if sentinel is None else {"missing": [sentinel]}
    if "matrix" in layout:
        names, *table = pivot_rows(ROWS, "" if sentinel is None else sentinel)
        header, data_settings = [names], data_settings | {"layout": "matrix"}
        if layout == "headerless matrix":
            header, table = [], [row[1:] for row in table]
    else:
        unrated = [
            (u, i, sentinel, TIMESTAMPED_ROWS[0][3]) for u in range(1, 21) for i in (13, 14, 15, 16)
        ]
        rows = TIMESTAMPED_ROWS + ([] if sentinel is None else unrated)
        table = COLUMN_LAYOUTS[layout](rng.sample(rows, len(rows)))
        has_names = first_row == "names" and layout != "category"
        header = COLUMN_LAYOUTS[layout]([COLUMN_NAMES]) if has_names else []
        if first_row == "numbers":
            header = [tuple(range(len(table[0])))]
        elif first_row == "sizes":
            table = [(20, 16, len(table)), *table]
    path = write_container(table, container, separator, header)
    is_readable = layout == "matrix" or (
        first_row == "names" and layout not in ("no rating", "category", "headerless matrix")
    )
    try:
        dataset = load_test_dataset(path, **(data_settings if use_settings else {}))
    except cfbench.InputError:
        assert not (is_readable and use_settings)
    else:
        assert sorted(to_rows(dataset)) == sorted(EXPECTED_RATINGS)


@pytest.mark.parametrize("name", EXPORTED_LOG_CASES)
def test_exported_logs_are_read_correctly_or_rejected(find_real_data, name):
    path, (settings, expected_message, corrective_settings, row_count) = (
        find_real_data(f"../logs/{name}"),
        EXPORTED_LOG_CASES[name],
    )
    if expected_message:
        assert expected_message in get_load_error(path, **settings)
    if corrective_settings is not None:
        dataset = load_test_dataset(path, **settings, **corrective_settings)
        assert len(dataset) == row_count
    if not expected_message:
        reference = load_test_dataset(find_real_data("../logs/clean.csv"))
        fields = slice(2 if dataset.is_implicit else 3)
        assert sorted(row[fields] for row in to_rows(dataset)) == sorted(
            row[fields] for row in to_rows(reference)
        )
        assert sorted(dataset.timestamps) == sorted(reference.timestamps)


@pytest.mark.parametrize("case", MALFORMED_TABLES)
def test_malformed_table_errors_name_the_cause(case):
    rows, expected_message = MALFORMED_TABLES[case]
    message = get_load_error(write_rows(rows))
    assert expected_message in message
    assert "invalid: drop" not in message


def test_invalid_drop_does_not_suppress_layout_errors():
    for case in ("conflicting header", "row names"):
        rows, expected_message = MALFORMED_TABLES[case]
        assert expected_message in get_load_error(write_rows(rows), invalid="drop")
    assert "layout" in get_load_error(
        write_rows([HEADER[:3], *ROWS[:9], *NUMBERED_ROWS]), invalid="drop"
    )
    write_rows([HEADER[:3], *ROWS, ("User", "Item", "Rating")])
    assert to_rows(load_test_dataset("file.csv", invalid="drop")) == EXPECTED_RATINGS


def test_regression_files_are_read_correctly_or_rejected(find_real_data):
    def load_case(name, **settings):
        return load_test_dataset(find_real_data(f"../cases/{name}"), **settings)

    reference = load_case("clean.csv")
    for name, (expected_message, settings) in REJECTED_FILES.items():
        assert expected_message in get_load_error(find_real_data(f"../cases/{name}"))
        assert not settings or to_rows(load_case(name, **settings)) == to_rows(reference)
    for name in [
        "download.zip",
        "spark-parts",
        "header-repeated.csv",
        "typed-header.inter",
        "parent-asin.csv",
    ]:
        assert load_case(name).values.tolist() == reference.values.tolist()
    assert (
        load_case("compact-dates.csv").timestamps == reference.timestamps // 86_400 * 86_400
    ).all()
    assert "assumed" in load_case("item-first.csv").notes[0]
    for name, settings, row_count in [
        ("wide-named.csv", {"layout": "matrix"}, 717),
        ("wide-pivot-zeros.csv", {"layout": "matrix", "missing": [0]}, 717),
        ("minus-one-is-unrated.csv", {"missing": [-1]}, 93),
        ("zero-is-unrated.csv", {"missing": [0]}, 44),
        ("time-is-a-word.csv", {"columns": {"time": None}}, 120),
    ]:
        assert f"`{next(iter(settings))}: " in get_load_error(find_real_data(f"../cases/{name}"))
        dataset = load_case(name, **settings)
        assert len(dataset) == row_count
        assert row_count != 717 or dataset.values.mean() == pytest.approx(3.0126, abs=1e-4)
    split = PredefinedSplit(kind="predefined", test=find_real_data("../cases/float-ids-test.csv"))
    with pytest.raises(cfbench.InputError, match=r"'1\.0'.*'1'"):
        load_dataset(DataSettings(path=find_real_data("../cases/float-ids-train.csv")), split)
