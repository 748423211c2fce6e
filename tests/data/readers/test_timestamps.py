import subprocess
from datetime import datetime

import numpy as np
import pandas as pd
import pytest

from tests.data.samples import (
    HEADER,
    ROWS,
    TIMESTAMPED_FRAME,
    TIMESTAMPED_ROWS,
    load_with_times,
    write_rows,
    write_workbook,
)
from tests.support import CFBENCH_COMMAND, load_test_dataset

FRAME_DATETIMES = pd.to_datetime(TIMESTAMPED_FRAME["timestamp"], unit="s", utc=True)
DATETIMES = pd.to_datetime(["2011-01-26 10:00", "2009-12-03 08:30", "2011-01-05 23:15"], utc=True)
SECONDS = np.array([timestamp.timestamp() for timestamp in DATETIMES])


@pytest.mark.parametrize(
    ("date_format", "time_zone"),
    [
        ("%Y-%m-%d %H:%M:%S UTC", "UTC"),
        ("%Y-%m-%d %H:%M:%S.%f UTC", "UTC"),
        ("%Y-%m-%d %H:%M:%S %z UTC", "Asia/Tokyo"),
        ("%m/%d/%Y %H:%M:%S GMT", "UTC"),
        ("%m/%d/%Y %I:%M:%S\u202f%p", "UTC"),
        ("%a %b %d %H:%M:%S %z %Y", "Europe/Paris"),
        ("%a %b %d %H:%M:%S UTC %Y", "UTC"),
        ("%a, %d %b %Y %H:%M:%S GMT", "UTC"),
        ("%a, %d %b %Y %H:%M:%S %z", "Europe/Paris"),
        ("%a %b %d %Y %H:%M:%S GMT%z (Japan Standard Time)", "Asia/Tokyo"),
        ("%d/%b/%Y:%H:%M:%S %z", "Asia/Tokyo"),
    ],
)
def test_formats_with_time_zones_are_parsed(date_format, time_zone):
    formatted = FRAME_DATETIMES.dt.tz_convert(time_zone).dt.strftime(date_format)
    for name in ("event_time", "created_at"):
        dataset = load_test_dataset(
            TIMESTAMPED_FRAME.drop(columns="timestamp").assign(**{name: formatted})
        )
        assert dataset.timestamps.tolist() == TIMESTAMPED_FRAME["timestamp"].tolist()


@pytest.mark.parametrize(
    "milliseconds",
    [np.linspace(0, 3e11, 120), np.geomspace(1, 1.6e12, 120)],
)
def test_epoch_unit_is_inferred_per_column(milliseconds):
    times = np.array(milliseconds).astype(int)
    assert (
        load_test_dataset(TIMESTAMPED_FRAME.assign(timestamp=times)).timestamps.tolist()
        == (times / 1000).tolist()
    )


def test_excel_serial_dates_are_rounded_to_seconds():
    seconds = 1_710_288_000 + 1200 * np.arange(len(TIMESTAMPED_FRAME))
    days = (seconds / 86_400 + 25_569).round(10)  # Excel writes 15 significant digits.
    assert (
        load_test_dataset(TIMESTAMPED_FRAME.assign(timestamp=days)).timestamps.tolist()
        == seconds.tolist()
    )


def test_single_outlier_does_not_change_the_epoch_unit():
    dataset = load_test_dataset(
        TIMESTAMPED_FRAME.assign(
            timestamp=[*TIMESTAMPED_FRAME["timestamp"][1:], 99_999_999_999_999]
        )
    )
    assert (
        "1 of its times cannot be read, such as '99999999999999'"
        in dataset.missing_timestamp_reason
    )


def test_date_format_applies_only_to_text_cells():
    rows = [HEADER, (1, 1, 1, datetime(2020, 3, 4, 5, 6)), (1, 2, 1, "04/03/2020")]
    times = load_test_dataset(write_workbook({"a": rows}), date_format="%d/%m/%Y").timestamps
    assert times.tolist() == [pd.Timestamp(f"2020-03-04 {t}").timestamp() for t in ("5:06", "0:00")]


@pytest.mark.parametrize("unit", ["D", "W", "M"])
def test_pandas_periods_are_read_as_start_times(unit):
    frame = TIMESTAMPED_FRAME.assign(
        timestamp=FRAME_DATETIMES.dt.tz_localize(None).dt.to_period(unit)
    )
    frame.to_parquet("file.parquet")
    starts = [period.start_time for period in frame["timestamp"]]
    for table in (frame, "file.parquet"):
        assert load_test_dataset(table).timestamps.tolist() == [
            start.timestamp() for start in starts
        ]
    if unit == "M":  # In a new process, pandas has not registered its Arrow extension type.
        info = subprocess.check_output(
            [*CFBENCH_COMMAND, "data", "info", "file.parquet"], text=True
        )
        assert str(min(starts).date()) in info


@pytest.mark.parametrize("date_format", ["%Y%m%d", "%Y%m%d%H%M", "%Y%m%d%H%M%S"])
def test_dates_without_separators_are_parsed(date_format):
    formatted = pd.to_datetime([row[3] for row in TIMESTAMPED_ROWS], unit="s").strftime(date_format)
    dataset = load_test_dataset(
        write_rows([(*row, time) for row, time in zip(ROWS, formatted, strict=True)])
    )
    assert dataset.timestamps.tolist() == [
        t.timestamp() for t in pd.to_datetime(formatted, format=date_format)
    ]


def test_date_beyond_the_nanosecond_range_is_parsed():
    dataset = load_test_dataset(write_rows([HEADER, (1, 1, 1, "26/01/3990")]))
    assert dataset.timestamps[0] == np.datetime64("3990-01-26", "s").astype(int)


@pytest.mark.parametrize(
    "times",
    [
        SECONDS.astype(int),
        SECONDS,
        (SECONDS * 1000).astype(int),
        (SECONDS * [1, 1000, 1]).astype(int),
        [timestamp.tz_convert("Asia/Tokyo").isoformat() for timestamp in DATETIMES],
        *(
            DATETIMES.strftime(date_format)
            for date_format in [
                "%Y-%m-%d %H:%M:%S",
                " %Y-%m-%dT%H:%M:%SZ",
                "%m/%d/%Y %H:%M",
                "%d.%m.%Y %H:%M:%S",
                "%m/%d/%y %I:%M %p",
            ]
        ),
    ],
)
def test_epoch_and_datetime_formats_are_parsed(times):
    np.testing.assert_array_equal(load_with_times(times).timestamps, SECONDS)


@pytest.mark.parametrize(
    "dates",
    [
        ["2011-01-26", "2009-12-03", "2011-01-05"],
        [40569, 40150, 40548],
        ["1/26/2011", "12/3/2009", "1/5/2011"],
        ["26/1/2011", "3/12/2009", "5/1/2011"],
        ["26-Jan-11", "3-Dec-09", "5-Jan-11"],
        ["2011-01-26 00:00:00", "2009-12-03", "Jan 5, 2011"],
    ],
)
def test_date_formats_are_parsed(dates):
    np.testing.assert_array_equal(load_with_times(dates).timestamps, SECONDS // 86_400 * 86_400)


def test_datetime_and_date_dtypes_are_converted():
    frame = pd.DataFrame({"user": [1, 2, 3], "item": 1, "rating": 1, "date": DATETIMES})
    np.testing.assert_array_equal(load_test_dataset(frame).timestamps, SECONDS)
    np.testing.assert_array_equal(
        load_test_dataset(frame.assign(date=DATETIMES.date)).timestamps, SECONDS // 86400 * 86400
    )


def test_min_and_max_calendar_years_are_printed(cli):
    write_rows([HEADER, (1, 1, 1, "0001-01-01 00:00:00"), (1, 2, 1, "9999-12-31 23:59:59")])
    assert "0001-01-01 00:00 to 9999-12-31 23:59" in cli("data", "info", "file.csv").out
