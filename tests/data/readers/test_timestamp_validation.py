from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import cfbench
from cfbench.config.data import DataSettings
from cfbench.config.split import RatioSplit
from cfbench.data.loading import read_events
from tests.data.samples import (
    IMPLICIT_OPTIONS,
    LOG,
    LOG_START,
    extract_option,
    format_times,
    get_log_error,
    load_with_times,
    read_log,
    replace_timestamps,
    write_frame,
)
from tests.support import DAY

LOG_TIMESTAMPS = LOG["timestamp"].tolist()

TIME_COLUMN_PAIRS = {
    "dwell time": {"time": np.arange(120) * 7 % 400, "created_at": LOG_TIMESTAMPS},
    "time of day": {"time": format_times(LOG["timestamp"], "%H:%M"), "order_date": LOG_TIMESTAMPS},
    "date and timestamp": {
        "event_date": format_times(LOG["timestamp"], "%Y%m%d"),
        "event_timestamp": LOG["timestamp"] * 10**6,
    },
}


@pytest.mark.parametrize("value", ["", "0000-00-00 00:00:00", "soon"])
def test_unparsable_event_timestamp_is_rejected_or_dropped(cli, value):
    path = write_frame(
        replace_timestamps({9: value}, LOG.assign(timestamp=format_times(LOG["timestamp"])))
    )
    for command in (["init"], ["data", "info"], ["fit", "trending", "-o", "model", "--data"]):
        assert "line 11: " in cli.run_refused(*command, path, *IMPLICIT_OPTIONS)
        completed = cli(*command, path, *IMPLICIT_OPTIONS, "--invalid", "drop")
        assert "not used" not in completed.out + completed.err
    assert "period" in Path("configs/log.yaml").read_text()
    assert (
        read_log(path, invalid="drop").timestamps.tolist()
        == LOG_TIMESTAMPS[:9] + LOG_TIMESTAMPS[10:]
    )


@pytest.mark.parametrize("value", ["", 0])
def test_invalid_timestamps_are_ignored_for_ratings_with_a_random_split(value):
    frame = replace_timestamps({9: value}).assign(user_id=range(120), rating=[1, 2, 3, 4] * 30)
    path = write_frame(frame)
    events = read_log(path, "random", feedback="explicit")
    assert (len(events), events.timestamps) == (120, None)
    assert "Its times are not used: log.csv, line 11: " in events.notes[0]
    assert "line 11: " in get_log_error(path, "temporal", feedback="explicit")
    with pytest.raises(cfbench.InputError, match="line 11: "):
        read_events(DataSettings(path=path), RatioSplit(), models_use_timestamps=True)
    assert len(read_log(path, "random", feedback="explicit", invalid="drop").timestamps) == 119


@pytest.mark.parametrize("outlier", [5, -1, 99_999_999_999_999])
def test_outlier_does_not_change_mixed_epoch_units(outlier):
    mixed = LOG.assign(timestamp=LOG["timestamp"] * np.tile([1, 1000], 60))
    path = write_frame(replace_timestamps({0: outlier}, mixed))
    assert "line 2: " in get_log_error(path)
    assert read_log(path, invalid="drop").timestamps.tolist() == LOG_TIMESTAMPS[1:]


def test_zero_does_not_prevent_excel_serial_date_detection():
    days = LOG.assign(timestamp=LOG["timestamp"] / DAY + 25_569)
    assert (
        read_log(write_frame(replace_timestamps({0: 0}, days)), invalid="drop").timestamps.tolist()
        == LOG_TIMESTAMPS[1:]
    )


@pytest.mark.parametrize("case", TIME_COLUMN_PAIRS)
def test_two_time_columns_error_suggests_a_valid_columns_option(cli, case):
    columns = TIME_COLUMN_PAIRS[case]
    path = write_frame(LOG.drop(columns="timestamp").assign(**columns))
    message = cli.run_refused("init", path, *IMPLICIT_OPTIONS)
    assert all(f"'{name}'" in message for name in columns)
    info = cli("data", "info", path, *IMPLICIT_OPTIONS, *extract_option(message, "--columns")).out
    assert format_times(LOG["timestamp"], "%Y-%m-%d %H:%M").max() in info


def test_preferred_time_column_takes_precedence():
    assert (
        read_log(write_frame(LOG.assign(created_at="2020-01-01"))).timestamps.tolist()
        == LOG_TIMESTAMPS
    )


def test_date_and_hour_digits_are_parsed():
    path = write_frame(LOG.assign(timestamp=format_times(LOG["timestamp"], "%Y%m%d%H")))
    assert read_log(path).timestamps.tolist() == [time // 3600 * 3600 for time in LOG_TIMESTAMPS]


@pytest.mark.parametrize("has_header", [True, False])
@pytest.mark.parametrize("date_format", ["%y%m%d", "%Y%m", "%d%m%Y", "%m%d%Y"])
def test_ambiguous_date_digits_require_date_format(date_format, has_header):
    texts = format_times(LOG["timestamp"], date_format)
    path = write_frame(LOG.assign(timestamp=texts.astype(int)), header=has_header)
    assert (
        extract_option(get_log_error(path).partition("For a counter")[0], "--date-format")[1]
        == date_format
    )
    expected = [time.timestamp() for time in pd.to_datetime(texts, format=date_format)]
    assert read_log(path, date_format=date_format).timestamps.tolist() == expected


def test_day_counter_requires_date_format_days():
    days = (LOG["timestamp"] - LOG_START) // DAY
    path = write_frame(LOG.assign(timestamp=days))
    assert "`date_format: days`" in get_log_error(path)
    assert read_log(path, date_format="days").timestamps.tolist() == (days * DAY).tolist()


@pytest.mark.parametrize("times", [range(120), LOG["timestamp"] - LOG_START])
def test_sequence_numbers_and_elapsed_seconds_are_read_with_a_note(times):
    events = read_log(write_frame(LOG.assign(timestamp=times)))
    assert events.timestamps.tolist() == list(times)
    assert "read as seconds" in events.notes[0]


def test_ambiguous_dates_fail_only_time_based_splits(cli):
    dates = [f"{n}/{9 - n}/2011" for n in range(1, 9)]
    assert load_with_times(dates).timestamps is None
    assert "times are not used" in cli.run("data: timed.csv\nmodels: [mode]").err
    for kind in ("temporal", "leave-last-out"):
        message = cli.run(f"data: timed.csv\nsplit: {{kind: {kind}}}\nmodels: [mode]", status=2).err
        assert "`date_format`" in message
    assert (np.diff(load_with_times(dates, date_format="%d/%m/%Y").timestamps) < 0).all()
