import numpy as np
import pytest

from tests.data.samples import (
    EVENT_TYPES,
    EXPECTED_LOG_ROWS,
    EXPECTED_RATINGS,
    HEADER,
    IS_THIRD_ROW,
    LOG,
    TIMESTAMPED_FRAME,
    TIMESTAMPED_ROWS,
    format_rows,
    get_load_error,
    get_log_error,
    read_log,
    write_frame,
    write_rows,
    write_zip,
)
from tests.support import load_test_dataset, to_rows


def write_partitions(frame, key):
    for value, part in frame.groupby(key):
        write_frame(part.drop(columns=key), f"table/{key}={value}/000000_0", header=False)
    return "table"


def test_part_files_are_hashed_and_named_in_errors():
    write_rows("", "parts/_SUCCESS")
    write_rows([HEADER, *TIMESTAMPED_ROWS[:50]], "parts/part-00000-ab.csv")
    last_part = write_rows([HEADER, *TIMESTAMPED_ROWS[50:]], "parts/part-00001-cd.csv")
    original = load_test_dataset("parts")
    assert to_rows(original) == EXPECTED_RATINGS
    write_rows([HEADER, *TIMESTAMPED_ROWS[51:]], last_part)
    assert load_test_dataset("parts").file_hashes != original.file_hashes
    write_rows([HEADER, TIMESTAMPED_ROWS[50], (1, 2, "x", 3)], last_part)
    assert "part-00001-cd.csv, line 3" in get_load_error("parts")
    write_rows([HEADER[::-1], TIMESTAMPED_ROWS[50][::-1]], last_part)
    assert "columns differ" in get_load_error("parts")


@pytest.mark.parametrize(
    ("metadata_path", "format_name"),
    [
        ("_delta_log/0.json", "Delta Lake"),
        (".hoodie/hoodie.properties", "Hudi"),
        ("metadata/v1.metadata.json", "Iceberg"),
    ],
)
def test_transactional_table_formats_are_rejected(metadata_path, format_name):
    members = {
        "table/part-0.csv": format_rows([HEADER, *TIMESTAMPED_ROWS]),
        f"table/{metadata_path}": "{}",
    }
    for member, content in members.items():
        write_rows(content, member)
    for path in ("table", write_zip(members)):
        assert format_name in get_load_error(path)


@pytest.mark.parametrize("columns", [["rating"], ["user"], ["rating", "item"], ["date"]])
def test_partition_columns_are_read_from_directory_names(columns):
    frame = TIMESTAMPED_FRAME.assign(
        user="00/" + TIMESTAMPED_FRAME["user"].astype(str), date="2020-01-01"
    )
    frame = frame if columns == ["date"] else frame.drop(columns="date")
    for half in (frame[:60], frame[60:]):
        half.to_parquet("table", partition_cols=columns, index=False)
    dataset = load_test_dataset("table")
    assert sorted(to_rows(dataset)) == sorted((f"00/{u}", i, r) for u, i, r in EXPECTED_RATINGS)
    assert sorted(dataset.timestamps) == sorted(TIMESTAMPED_FRAME["timestamp"])


def test_hive_default_partition_is_an_empty_value():
    for rating in ("5", "__HIVE_DEFAULT_PARTITION__"):
        write_rows([HEADER[:2], (1, rating)], f"table/rating={rating}/part-0.csv")
    assert "line 2: the rating is empty" in get_load_error("table")


@pytest.mark.parametrize("separator", [",", "\x01"])
def test_hive_part_files_are_concatenated(separator):
    for name, start in [("000000_0", 0), ("000000_0_copy_1", 40), ("000001_0", 80)]:
        write_rows(TIMESTAMPED_ROWS[start : start + 40], f"table/{name}", separator)
    assert to_rows(load_test_dataset("table")) == EXPECTED_RATINGS


@pytest.mark.parametrize("key", ["event", "type"])
def test_headerless_event_partitions_are_weighted(key):
    path = write_partitions(LOG.assign(**{key: EVENT_TYPES}), key)
    assert f"'{key}' holds 3 event types" in get_log_error(path)
    weights = {"view": 0, "cart": 3, "purchase": 10}
    for columns in ({}, {"user": 1, "item": 2, "time": 3}, {"event": key}):
        events = read_log(path, events=weights, columns=columns)
        assert events.values.tolist() == [3] * 40 + [10] * 40
        assert sorted(events.timestamps) == LOG["timestamp"][~IS_THIRD_ROW].tolist()
    assert len(read_log(path, columns={"event": None})) == 120
    assert "lists have no event types" in get_log_error(path, layout="lists")


@pytest.mark.parametrize("columns", [["user_id", "item_id"], list(LOG)])
def test_headerless_rating_partitions_supply_the_rating(columns):
    frame = LOG.assign(user_id=np.arange(120) * 7 % 121)[columns].assign(
        rating=np.tile([1, 3, 5], 40)
    )
    events = read_log(write_partitions(frame, "rating"), feedback="explicit")
    assert events.values.tolist() == [1] * 40 + [3] * 40 + [5] * 40
    assert (events.timestamps is not None) == ("timestamp" in columns)


def test_headerless_user_partitions_require_column_positions():
    path = write_partitions(LOG, "user_id")
    assert "its directories set user_id" in get_log_error(path)
    events = read_log(path, columns={"user": "user_id", "item": 1, "time": 2})
    assert sorted(to_rows(events)) == sorted(EXPECTED_LOG_ROWS)


def test_date_partition_does_not_override_the_timestamp_column():
    path = write_partitions(LOG.assign(date=np.repeat(["2024-03-01", "2024-04-01"], 60)), "date")
    assert read_log(path).timestamps.tolist() == LOG["timestamp"].tolist()
