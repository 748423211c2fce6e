"""The fast path for in-memory histories gives the same result as the general reader."""

from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import cfbench
from cfbench.serving.fast_path import FastHistoryReader
from cfbench.serving.inputs import parse_user_history
from cfbench.testing import make_example_ratings
from tests.support import DAY, IMPLICIT

START_TIME, ROW_COUNT = 1_400_000_000, 4
EVENT_WEIGHTS = {"view": 1, "purchase": 10}
IRREGULAR_CELLS = [
    None, float("nan"), float("inf"), True, -1, 0, -0.0, 2.5, 50, 1e30,
    45_000, 2024030109, 32_503_680_000, "", " 3", "3.0", "1e+3", "#N/A", "'=3", "[1, 2]",
    "unknown", "refund", "01/02/2014",
]  # fmt: skip


class DecliningReader:
    """Declines every table, so that the general reader reads it."""

    def read(self, table, user_id):
        return None


@pytest.fixture(scope="module", params=["rating", "weight", "event"])
def value_column(request):
    return request.param


@pytest.fixture(scope="module")
def model(value_column):
    ratings = make_example_ratings()
    if value_column == "rating":
        return cfbench.fit("baseline-als", data=ratings)
    if value_column == "weight":
        log = ratings.rename(columns={"rating": "weight"})
        return cfbench.fit("rp3beta", data=log, reading=IMPLICIT)
    log = ratings.drop(columns="rating").assign(event=np.resize(list(EVENT_WEIGHTS), len(ratings)))
    return cfbench.fit("rp3beta", data=log, reading={**IMPLICIT, "events": EVENT_WEIGHTS})


def generate_columns(rng, value_column):
    """Return a valid history as lists by column name, in random cell types and column order."""
    items = rng.integers(100, size=ROW_COUNT)  # Ids from 80 are unknown to the model.
    values = rng.integers(1, 6, size=ROW_COUNT)
    seconds = START_TIME + rng.integers(300 * DAY, size=ROW_COUNT)
    dates = pd.to_datetime(seconds, unit="s")
    options_by_name = {
        "user": [None, np.full(ROW_COUNT, "0"), np.zeros(ROW_COUNT, int)],
        "item": [items, items.astype(str)],
        value_column: (
            [rng.choice(list(EVENT_WEIGHTS), ROW_COUNT)]
            if value_column == "event"
            else [values, values.astype(float)]
        ),
        "time": [
            None,
            seconds,
            seconds * 1000,
            seconds + 0.5,
            dates,
            dates.tz_localize("Asia/Tokyo"),
            dates.strftime("%Y-%m-%dT%H:%M:%S+02:00"),
            dates.strftime("%Y-%m-%d"),
        ],
    }
    columns = {}
    for name in rng.permutation(list(options_by_name)).tolist():
        options = options_by_name[name]
        if (column := options[rng.integers(len(options))]) is not None:
            columns[name] = column.tolist()
    return columns


def build_tables(columns):
    """Return `columns` as a list of dicts, and as DataFrames with several dtypes."""
    rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    frame = pd.DataFrame(columns)
    return [
        rows,
        frame,
        frame.astype({"item": str}).astype({"item": "category"}),
        frame.convert_dtypes(),
    ]


def parse_or_get_error(model, table, reader):
    """Return the fields of the events in `table`, or the message of its InputError.

    Events with a negative item index are omitted, since the merge ignores them.
    """
    try:
        events = parse_user_history(model, table, "0", reader)
    except cfbench.InputError as error:
        return str(error)
    is_used = events.item_indices >= 0
    return [field[is_used] if isinstance(field, np.ndarray) else field for field in events]


def assert_readers_agree(model, table, fast_reader):
    parse = partial(parse_or_get_error, model, table)
    np.testing.assert_equal(parse(fast_reader), parse(DecliningReader()), err_msg=repr(table))


def test_regular_table_takes_the_fast_path_and_matches_the_general_reader(model, value_column):
    rng, fast_reader = np.random.default_rng(0), FastHistoryReader(model)
    for _ in range(16):
        for table in build_tables(generate_columns(rng, value_column)):
            assert fast_reader.read(table, "0") is not None, table
            assert not isinstance(parse_or_get_error(model, table, fast_reader), str)
            assert_readers_agree(model, table, fast_reader)


def test_irregular_cell_gives_the_events_or_error_of_the_general_reader(model, value_column):
    rng, fast_reader = np.random.default_rng(1), FastHistoryReader(model)
    for cell in IRREGULAR_CELLS:
        columns = generate_columns(rng, value_column)
        columns.pop("time", None)
        for name, column in columns.items():
            for table in build_tables({**columns, name: [*column[:-1], cell]})[:2]:
                assert_readers_agree(model, table, fast_reader)


def test_irregular_time_gives_the_events_or_error_of_the_general_reader(ratings):
    model = cfbench.fit("rp3beta", data=ratings.drop(columns="rating"), reading=IMPLICIT)
    fast_reader = FastHistoryReader(model)
    for cell in IRREGULAR_CELLS:
        regular_time = "2014-06-01" if isinstance(cell, str) else START_TIME
        rows = [{"item": "1", "time": regular_time}, {"item": "2", "time": cell}]
        assert_readers_agree(model, rows, fast_reader)


def test_fast_path_accepts_integer_categories(ratings):
    model = cfbench.fit("baseline-als", data=ratings)
    history = pd.DataFrame({"item": pd.Categorical([27, 67]), "rating": [1, 5]})
    fast_reader = FastHistoryReader(model)
    assert_readers_agree(model, history, fast_reader)
    assert fast_reader.read(history, "0") is not None


def test_top_does_not_call_the_general_reader_for_a_regular_table(model, value_column, monkeypatch):
    frame = pd.DataFrame(generate_columns(np.random.default_rng(2), value_column))
    frame.assign(user="0").to_csv("history.csv", index=False)
    expected = model.top("0", history="history.csv")
    assert expected != model.top("0")
    monkeypatch.delattr("cfbench.serving.inputs.read_history")
    assert model.top("0", history=frame) == expected


def test_datetime_that_overflows_microseconds_is_declined(model, value_column):
    frame = pd.DataFrame(generate_columns(np.random.default_rng(3), value_column))
    frame["time"] = np.full(ROW_COUNT, 2**60).astype("datetime64[s]")
    assert FastHistoryReader(model).read(frame, "0") is None


def test_fast_path_accepts_the_training_column_names(ratings):
    frame = ratings.set_axis(["who", "what", "score", "when"], axis=1)
    columns = {"user": "who", "item": "what", "rating": "score", "time": "when"}
    model = cfbench.fit("baseline-als", data=frame, reading={"columns": columns})
    history, fast_reader = frame[frame["who"] == "0"], FastHistoryReader(model)
    assert fast_reader.read(history, "0") is not None
    assert_readers_agree(model, history, fast_reader)


def test_fast_path_accepts_rows_for_a_model_of_sequences():
    Path("sequences.txt").write_text("0 1 2 3\n1 2 3 4\n2 1 4 5\n")
    model = cfbench.fit("rp3beta", data="sequences.txt", reading={"layout": "sequences"})
    history, fast_reader = pd.DataFrame({"item": ["4", "5"]}), FastHistoryReader(model)
    assert fast_reader.read(history, "0") is not None
    assert_readers_agree(model, history, fast_reader)
