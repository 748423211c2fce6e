"""A synthetic event log with evenly spaced timestamps, so that fold boundaries are row indices."""

import numpy as np
import pandas as pd

from cfbench.config.data import DataSettings
from cfbench.config.split import parse_split
from cfbench.data.loading import load_dataset
from tests.support import build_split

START_TIME = 1_609_459_200  # 2021-01-01
BACK_TEST = {"kind": "temporal", "period": "10d", "folds": 3}
LOG_DATA_YAML = "data: {path: log.csv, feedback: implicit}\n"


def write_event_log():
    """Write log.csv and return it: one event per two hours for 100 days, with duplicate pairs."""
    rng = np.random.default_rng(0)
    users, items = rng.integers(50, size=1200), (80 * rng.random(1200) ** 2).astype(int)
    frame = pd.DataFrame({"user": users, "item": items}).astype(str)
    frame["time"] = START_TIME + 7200 * np.arange(1, 1201)
    frame.to_csv("log.csv", index=False)
    return frame


def split_event_log(frame, split, fold=0, seed=0, ranking=None, **data):
    settings = DataSettings.from_raw({"path": "frame", "feedback": "implicit", **data}, "")
    dataset = load_dataset(settings, parse_split(split), frame)
    return build_split(dataset, split, seed, fold, **(ranking or {}))
