from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from cfbench.config.data import DataSettings
from cfbench.data.readers.reader import load_records
from cfbench.data.time_outliers import find_time_outliers
from tests.data.samples import (
    IMPLICIT_OPTIONS,
    LOG,
    LOG_START,
    extract_option,
    get_log_error,
    read_log,
    replace_timestamps,
    write_frame,
)
from tests.support import DAY

YEAR = 365 * DAY
YEAR_2099 = 4_070_908_800

OUTLIERS = {
    "one year late": {60: LOG_START + YEAR},
    "one year early": {60: LOG_START - YEAR},
    "zero": {60: 0},
    "year 2099": {60: YEAR_2099},
    "both ends": {60: 0, 61: LOG_START + 2 * YEAR, 70: LOG_START + 18 * YEAR, 80: YEAR_2099},
    "frequent placeholder": dict.fromkeys(range(60, 90), 0),
}


@pytest.mark.parametrize("split", [None, "random", "temporal", "leave-last-out"])
@pytest.mark.parametrize("case", OUTLIERS)
def test_outliers_are_rejected_with_a_line_number_or_dropped(case, split):
    path = write_frame(replace_timestamps(OUTLIERS[case]))
    assert "log.csv, line 62: " in get_log_error(path, split)
    events = read_log(path, split, invalid="drop")
    assert events.timestamps.tolist() == LOG["timestamp"].drop(list(OUTLIERS[case])).tolist()
    assert events.dropped_counts["invalid"] == len(OUTLIERS[case])


def test_outlier_line_number_accounts_for_dropped_rows():
    frame = replace_timestamps({60: 0}).assign(weight=[0] * 10 + [1] * 110)
    frame.loc[20:29, "user_id"] = 0
    assert "line 62: " in get_log_error(write_frame(frame), missing_ids=[0])


def test_time_outliers_keep_retains_outliers(cli):
    path = write_frame(replace_timestamps({60: LOG_START + YEAR}))
    option = extract_option(cli.run_refused("init", path, *IMPLICIT_OPTIONS), "--time-outliers")
    cli("init", path, *IMPLICIT_OPTIONS, *option)
    assert 'time_outliers: "keep"' in Path("configs/log.yaml").read_text()
    assert len(read_log(path, time_outliers="keep", invalid="drop")) == 120


def test_load_records_does_not_check_for_outliers():
    path = Path(write_frame(replace_timestamps({60: YEAR_2099})))
    records = load_records(
        path, DataSettings(path=path, feedback="implicit"), "user", "item", "rating"
    )
    assert records.timestamps.interpretations[0].max() == YEAR_2099


@pytest.mark.parametrize(
    "days",
    [
        -400 * np.log(np.linspace(1e-4, 1, 500)),  # a sparse end
        6000 + 400 * np.log(np.linspace(1e-4, 1, 500)),  # a sparse start
        [*range(30), *range(900, 1000)],  # two collection periods
        [0, *np.linspace(1000, 2000, 5000)],  # a first row years before the rest
        [*np.linspace(0, 1, 200), 5],  # a gap of a few days
        [0, 1, 2, 900],  # too few rows for outlier detection
    ],
)
def test_irregular_logs_are_accepted(days):
    times = 1_000_000_000 + (np.array(days) * DAY).astype(int)
    frame = pd.DataFrame({"user": range(len(times)), "item": 1, "time": times})
    assert len(read_log(write_frame(frame), invalid="drop")) == len(times)


@pytest.mark.parametrize(
    "name",
    ["amazon-music.dat.gz", "ml-latest-small.csv", "online-retail.csv.gz", "news/reads.csv.gz"],
)
def test_real_logs_and_their_samples_have_no_outliers(find_real_data, name):
    times, rng = read_log(find_real_data(name)).timestamps, np.random.default_rng(0)
    for row_count in (30, 120, 1000, 10_000):
        samples = [times[:row_count], np.sort(times)[:row_count], np.sort(times)[-row_count:]]
        samples += [rng.choice(times, row_count) for _ in range(20)]
        assert not any(find_time_outliers(sample).any() for sample in samples)
    for outlier in (0, YEAR_2099):
        assert np.flatnonzero(find_time_outliers(np.append(times, outlier))) == [len(times)]


def test_row_one_year_after_a_real_log_is_rejected(find_real_data):
    frame = pd.read_csv(find_real_data("online-retail.csv.gz"))
    frame.loc[len(frame)] = [17850, "71053", "2012-12-09 12:50:00"]
    assert "line 397926: " in get_log_error(write_frame(frame))
