from pathlib import Path

import numpy as np
import pytest

import cfbench
from cfbench.config.data import DataSettings
from cfbench.config.split import PredefinedSplit
from cfbench.data.loading import load_dataset
from tests.data.samples import (
    EXPECTED_RATINGS,
    LOG,
    ROWS,
    TIMESTAMPED_ROWS,
    get_load_error,
    get_log_error,
    read_log,
    write_frame,
    write_rows,
)
from tests.support import load_test_dataset, to_rows


def load_implicit_rows(rows, **settings):
    return load_test_dataset(write_rows(rows), feedback="implicit", **settings)


@pytest.mark.parametrize("header", [[], [("user", "item", "time")]])
def test_duplicate_pairs_sum_weights_and_keep_the_latest_timestamp(header):
    early, late = 1_500_000_000, 1_600_000_000
    dataset = load_implicit_rows(
        [*header, (1, 7, late), (2, 7, early), (1, 7, early), (1, 7, early)]
    )
    assert dataset.is_implicit
    assert to_rows(dataset) == [("2", "7", 1), ("1", "7", 3)]
    assert dataset.timestamps.tolist() == [early, late]
    assert dataset.format_summary() == "2 interactions, 2 users, 1 items; added up 2 repeated"


@pytest.mark.parametrize("name", [None, "weight", "Play_Count", "quantity", "rating"])
def test_weight_column_is_detected(name):
    assert (
        to_rows(load_implicit_rows([*[("user", "item", name)] * bool(name), *ROWS]))
        == EXPECTED_RATINGS
    )


def test_weight_column_is_optional():
    unit_weight_rows = [(user, item, 1) for user, item, _ in EXPECTED_RATINGS]
    assert to_rows(load_implicit_rows([row[:2] for row in ROWS])) == unit_weight_rows
    assert (
        to_rows(load_implicit_rows([("user", "item", "count"), *ROWS], columns={"rating": None}))
        == unit_weight_rows
    )
    assert (
        to_rows(load_implicit_rows([("user", "item", "n"), *ROWS], columns={"rating": "n"}))
        == EXPECTED_RATINGS
    )
    assert load_implicit_rows(TIMESTAMPED_ROWS).timestamps.tolist() == [
        row[3] for row in TIMESTAMPED_ROWS
    ]


def test_zero_weights_are_dropped_and_sentinel_detection_is_skipped():
    dataset = load_implicit_rows(
        [(u, i, [0, 0, 1, 2, 3, 255][n % 6]) for n, (u, i, _) in enumerate(ROWS)]
    )
    assert (len(dataset), dataset.dropped_counts["of zero weight"]) == (80, 40)


@pytest.mark.parametrize(
    ("rows", "expected_message"),
    [
        ([*ROWS, (1, 1, -2)], "line 121: the weight -2 is negative"),
        ([(1, 1, 0), (1, 2, 0)], "every weight is 0"),
        ([("user", "item", "plays", "count"), (1, 2, 3, 4)], "could each be the weight"),
        ([(u, i, "click") for u, i, _ in ROWS], "holds text"),
        ([(20, 12, 120), *ROWS], "line 1: this looks like the numbers"),
    ],
)
def test_invalid_implicit_tables_are_rejected(rows, expected_message):
    assert expected_message in get_load_error(write_rows(rows), feedback="implicit")


def test_pair_in_both_predefined_split_files_is_rejected():
    split = PredefinedSplit(kind="predefined", test=write_rows(ROWS[:3], "test.csv"))
    with pytest.raises(cfbench.InputError, match="both hold"):
        load_dataset(DataSettings(path=write_rows(ROWS), feedback="implicit"), split)


def test_info_and_init_accept_the_feedback_option(cli):
    write_rows([("who", "what", "plays"), *ROWS])
    options = ["file.csv", "--feedback", "implicit", "--columns", "who,what"]
    assert "their weights add up" in cli("data", "info", *options).out
    cli("init", *options)
    assert 'feedback: "implicit"' in Path("configs/file.yaml").read_text("utf-8")


def test_real_play_counts_require_implicit_feedback(find_real_data):
    assert "`feedback: implicit`" in get_load_error(find_real_data("lastfm-plays.tsv"))
    dataset = load_test_dataset(find_real_data("lastfm-plays.tsv"), feedback="implicit")
    assert (len(dataset), dataset.values[0]) == (92_834, 13_883)


@pytest.mark.parametrize("column", ["qty", "Order Qty", "units"])
def test_negative_quantities_are_invalid_rows(column):
    path = write_frame(LOG.assign(**{column: np.tile([2, 5, -3], 40)}))
    message = get_log_error(path)
    assert f"line 4: '{column}' is -3" in message
    assert "`columns: {rating: null}`" in message
    for columns in ({}, {"rating": None}):
        events = read_log(path, invalid="drop", columns=columns)
        assert (events.values.tolist(), events.dropped_counts["invalid"]) == ([1] * 80, 40)
    events = read_log(path, columns={"rating": None})
    assert len(events) == 120
    assert "negative in 40 rows" in events.notes[0]


def test_raw_retail_export_equals_its_cleaned_version(find_real_data):
    columns = {"user": "CustomerID", "item": "StockCode", "rating": None, "time": "InvoiceDate"}
    events = read_log(find_real_data("online-retail-raw.csv.gz"), columns=columns, invalid="drop")
    expected = read_log(find_real_data("online-retail.csv.gz"))
    assert len(events) == 397_924
    assert to_rows(events) == to_rows(expected)
    np.testing.assert_array_equal(events.timestamps, expected.timestamps)
