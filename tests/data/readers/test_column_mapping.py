import uuid
from pathlib import Path

import pandas as pd
import pytest

from cfbench.config.data import DataSettings
from cfbench.data.readers.reader import load_records
from tests.data.samples import (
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
)
from tests.support import IMPLICIT, load_test_dataset, to_rows

ITEM_MEANS = pd.DataFrame(ROWS).groupby(1)[2].mean()

# Case: (rows, expected error, settings that resolve the ambiguity).
AMBIGUOUS_TABLES = {
    "six columns": (
        [(u, i, 7, r, 1, t) for u, i, r, t in TIMESTAMPED_ROWS],
        "`columns`",
        make_column_settings(1, 2, 4),
    ),
    "row numbers": (NUMBERED_ROWS, "fourth column is not a time", make_column_settings(2, 3, 4)),
    "a category": ([(u, i, 3, r) for u, i, r in ROWS], "not a time", make_column_settings(1, 2, 4)),
    "a comment": ([(*row, "fine") for row in ROWS], "not a time", make_column_settings(1, 2, 3)),
    "time third": (
        [(u, i, t, r) for u, i, r, t in TIMESTAMPED_ROWS],
        "like a time",
        make_column_settings(1, 2, 4),
    ),
    "rating second": ([(u, r, i) for u, i, r in ROWS], "like ids", make_column_settings(1, 3, 2)),
    "pivot": (pivot_rows(ROWS), "`layout: matrix`", {"layout": "matrix"}),
    "pivot, no corner": (pivot_rows(ROWS, corner=""), "`layout: matrix`", {"layout": "matrix"}),
    "named average": (
        [(*HEADER[:3], "my_rating"), *((u, i, 3.3, r) for u, i, r in ROWS)],
        "could each be the rating",
        {"columns": {"rating": "my_rating"}},
    ),
    "average": (
        [(*HEADER[:3], "vote"), *((u, i, ITEM_MEANS[i], r) for u, i, r in ROWS)],
        "same in all the rows of each item",
        {"columns": {"rating": "vote"}},
    ),
    "non-date time column": (
        [HEADER, (*ROWS[0][:2], 2.5, "Weekend"), *((*row, "Weekday") for row in ROWS)],
        "`columns: {time: null}`",
        {"columns": {"time": None}},
    ),
}

EQUIVALENT_TABLES = {
    "header repeated": [HEADER, *TIMESTAMPED_ROWS[:50], HEADER, *TIMESTAMPED_ROWS[50:]],
    "header repeated with a BOM": format_rows([HEADER, *TIMESTAMPED_ROWS[:50]])
    + "\ufeff"
    + format_rows([HEADER, *TIMESTAMPED_ROWS[50:]]),
    "typed header": [("user_id:token", "item_id:token", "rating:float"), *ROWS],
    "four numbered columns": [(0, 1, 2, 3), *TIMESTAMPED_ROWS],
    "comments": "# a, b\n% c, d, e\n" + format_rows(ROWS),
    "counter as timestamp": [(*row, n) for n, row in enumerate(ROWS)],
    **{
        name: [("user", name, "rating"), *ROWS] for name in ("parent_asin", "anime_id", "artist_id")
    },
    "item and artist columns": [(*HEADER[:3], "artist_id"), *((*row, 1) for row in ROWS)],
    "rating and average columns": [(*HEADER[:3], "avg_rating"), *((*row, 3.3) for row in ROWS)],
}


@pytest.mark.parametrize("header", [("who", "what"), ("V1", "V2"), ("_c0", "_c1")])
@pytest.mark.parametrize(
    "format_id", ["u{}".format, lambda n: uuid.uuid5(uuid.NAMESPACE_OID, str(n)).hex]
)
def test_header_with_unknown_names_is_not_read_as_data(header, format_id):
    pairs = [(format_id(user), format_id(item + 50)) for user, item, _ in ROWS]
    for rows in ([header, *pairs], [(format_id(900), format_id(901)), *pairs[1:]]):
        assert (
            len(load_test_dataset(write_rows(rows), columns={"user": 1, "item": 2}, **IMPLICIT))
            == 120
        )


def test_ambiguous_first_row_is_reported_in_a_note():
    write_rows([("who", "what"), ("ann", "tea"), ("bo", "coffee"), ("cyril", "ale")])
    dataset = load_test_dataset("file.csv", columns={"user": 1, "item": 2}, **IMPLICIT)
    assert "read as data: user 'who', item 'what'" in dataset.notes[0]


@pytest.mark.parametrize("case", AMBIGUOUS_TABLES)
def test_ambiguous_tables_are_rejected_until_settings_resolve_them(case):
    rows, expected_message, settings = AMBIGUOUS_TABLES[case]
    message = get_load_error(write_rows(rows))
    assert expected_message in message
    assert "invalid: drop" not in message
    assert to_rows(load_test_dataset("file.csv", **settings)) == EXPECTED_RATINGS


@pytest.mark.parametrize("case", EQUIVALENT_TABLES)
def test_header_variants_give_identical_ratings(case):
    assert to_rows(load_test_dataset(write_rows(EQUIVALENT_TABLES[case]))) == EXPECTED_RATINGS


@pytest.mark.parametrize("feedback", ["explicit", "implicit"])
def test_prediction_column_takes_precedence_over_rating(feedback):
    path = Path(write_rows([(*HEADER[:3], "est"), *((*row, -1) for row in ROWS)]))
    settings = DataSettings(path=path, feedback=feedback)
    records = load_records(path, settings, *HEADER[:3], rating=("prediction", "est", "rating"))
    assert records.values.tolist() == [-1] * 120
