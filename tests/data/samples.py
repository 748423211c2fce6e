"""Sample ratings and event logs, with functions that write and load them."""

import re
import shlex
import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest

import cfbench
from cfbench.config.data import DataSettings
from cfbench.config.split import parse_split
from cfbench.data.loading import read_events
from cfbench.data.readers.reader import load_records
from tests.support import DAY, load_test_dataset

HEADER = ("user", "item", "rating", "timestamp")


def _generate_rows():
    rng = np.random.default_rng(0)
    pairs = [(u, i) for u in range(1, 21) for i in sorted(rng.choice(12, 6, replace=False))]
    return [
        (user, int(item) + 1, int(rng.integers(1, 6)), int(rng.integers(1.5e9, 1.6e9)))
        for user, item in pairs
    ]


TIMESTAMPED_ROWS = _generate_rows()
ROWS = [row[:3] for row in TIMESTAMPED_ROWS]
EXPECTED_RATINGS = [(str(user), str(item), rating) for user, item, rating in ROWS]


def format_rows(rows, separator=","):
    return "".join(separator.join(map(str, row)) + "\n" for row in rows)


def write_rows(rows, name="file.csv", separator=","):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(rows if isinstance(rows, str) else format_rows(rows, separator), "utf-8")
    return name


def pivot_rows(rows, fill_value="", corner="user"):
    cells = {(user, item): rating for user, item, rating in rows}
    users, items = (sorted({pair[axis] for pair in cells}) for axis in (0, 1))
    return [
        (corner, *items),
        *((u, *(cells.get((u, i), fill_value) for i in items)) for u in users),
    ]


def write_zip(members, name="file.zip", method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(name, "w", method) as archive:
        for member, content in members.items():
            archive.writestr(member, content)
    return name


def write_workbook(sheets, name="file.xlsx"):
    workbook = openpyxl.Workbook(write_only=True)
    for title, rows in sheets.items():
        sheet = workbook.create_sheet(title)
        for row in rows:
            sheet.append([None if cell == "" else cell for cell in row])
    workbook.save(name)
    return name


def get_load_error(source, **settings):
    with pytest.raises(cfbench.InputError) as raised:
        load_test_dataset(source, **settings)
    return str(raised.value)


def _generate_log():
    rng = np.random.default_rng(1)
    times = np.sort(rng.integers(LOG_START, LOG_START + 45 * DAY, 120) // 60 * 60)
    users, items = rng.integers(1, 16, 120), rng.integers(100, 120, 120)
    return pd.DataFrame({"user_id": users, "item_id": items, "timestamp": times})


LOG_START = 1_709_251_200  # 2024-03-01
LOG = _generate_log()


def format_times(seconds, date_format="%Y-%m-%d %H:%M:%S"):
    return pd.to_datetime(seconds, unit="s").dt.strftime(date_format)


def write_frame(frame, name="log.csv", **options):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    frame.to_csv(name, **{"index": False, **options})
    return name


def read_log(path, split=None, **settings):
    """Return the unmerged events of `path`, read with implicit feedback unless stated otherwise."""
    parsed = DataSettings.from_raw({"path": path, "feedback": "implicit", **settings}, "data")
    return read_events(parsed, split and parse_split(split))


def get_log_error(path, split=None, **settings):
    with pytest.raises(cfbench.InputError) as raised:
        read_log(path, split, **settings)
    return str(raised.value)


def extract_option(message, name):
    """Return the arguments of the last option `name` in `message`, as a shell would split them."""
    return shlex.split(re.findall(rf'{name} (?:"[^"]*"|[^\s)]+)', message)[-1])


CSV_TEXT = format_rows([HEADER, *TIMESTAMPED_ROWS])
FRAME = pd.DataFrame(ROWS, columns=HEADER[:3])
TIMESTAMPED_FRAME = pd.DataFrame(TIMESTAMPED_ROWS, columns=HEADER)
IMPLICIT_OPTIONS = ("--feedback", "implicit")
IS_THIRD_ROW = np.arange(120) % 3 == 0
EVENT_TYPES = np.tile(["view", "cart", "purchase"], 40)
EXPECTED_LOG_ROWS = [(str(user), str(item), 1) for user, item, _ in LOG.to_numpy()]
NUMBERED_ROWS = [(n, *row) for n, row in enumerate(ROWS)]


def read_records(path, warn_only=False, **settings):
    parsed = DataSettings.from_raw({"path": path, **settings}, "data")
    return load_records(parsed.path, parsed, "user", "item", "rating", warn_only=warn_only)


def make_column_settings(*positions):
    """Return settings that map user, item, rating and time to the 1-based `positions`."""
    return {"columns": dict(zip(("user", "item", "rating", "time"), positions, strict=False))}


def replace_timestamps(replacements, frame=LOG):
    """Return a copy of `frame` with `replacements`, a {row index: timestamp} dict, applied."""
    times = frame["timestamp"].astype(object)
    times[list(replacements)] = list(replacements.values())
    return frame.assign(timestamp=times)


def load_with_times(times, users="abcdefgh", ratings=range(1, 9), **settings):
    """Write timed.csv, with one rating of item "x" per entry of `times`, and load it."""
    lines = [f'{user},x,{r},"{t}"' for user, r, t in zip(users, ratings, times, strict=False)]
    Path("timed.csv").write_text("\n".join(["user,item,rating,date", *lines]))
    return load_test_dataset("timed.csv", **settings)
