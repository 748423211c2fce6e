import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import cfbench
from cfbench.config.data import DataSettings
from cfbench.config.split import parse_split
from cfbench.data.loading import load_dataset
from tests.splitting.event_log import (
    BACK_TEST,
    LOG_DATA_YAML,
    split_event_log,
    write_event_log,
)
from tests.support import build_split


@pytest.fixture
def log():
    return write_event_log()


def test_back_test_periods_are_right_closed_and_end_at_the_last_event(log):
    for fold, end in enumerate([960, 1080, 1200]):
        train, cv, test, _ = split_event_log(log, BACK_TEST, fold).event_rows
        assert (train.tolist(), test.tolist()) == ([*range(end - 120)], [*range(end - 120, end)])
        assert not len(cv)


def test_date_cutoff_is_the_inclusive_start_of_the_test_set(log):
    for at in ("2021-01-11", "2021-01-11T02:00+02:00"):
        train, _, test, _ = split_event_log(log, {"kind": "temporal", "at": at}).event_rows
        assert (len(train), test[0], len(test)) == (119, 119, 1081)


def test_leave_last_out_with_cv_keeps_each_users_first_item_in_train():
    Path("s.txt").write_text("a 1 2 3 4\nb 3 1\nc 2\n")
    data, settings = (
        DataSettings(path="s.txt", layout="sequences"),
        {"kind": "leave-last-out", "cv": 1},
    )
    split = build_split(load_dataset(data, parse_split(settings)), settings)
    assert [part.tolist() for part in split.event_rows] == [[0, 1, 4, 6], [2], [3, 5], []]
    queries = split.get_ranking_test_set().queries
    ids = split.item_map.ids.to_pylist()
    assert [ids[item] for item in queries.histories.items] == ["1", "2", "3", "3"]
    assert queries.changed.tolist() == [True, False]


def test_per_user_split_applies_fractions_per_user_and_depends_on_the_seed(log):
    settings = {"kind": "per-user", "train": 0.6, "cv": 0.1, "test": 0.3}
    split, other = (split_event_log(log, settings, seed=seed) for seed in (0, 1))
    counts = np.bincount(split.dataset.user_indices)
    for part, fraction in zip(split.event_rows[:3], (0.6, 0.1, 0.3), strict=True):
        assert np.abs(np.bincount(split.dataset.user_indices[part]) - fraction * counts).max() <= 1
    assert len(split.rows) == len(log.drop_duplicates(["user", "item"]))
    assert set(split.event_rows.test) != set(other.event_rows.test)


@pytest.mark.parametrize("repeats", [False, True])
def test_duplicate_pairs_are_merged_within_each_part(log, repeats):
    split = split_event_log(log, BACK_TEST, 2, ranking={"repeats": repeats})
    before, after = (
        part.groupby(["user", "item"])["time"].agg(["size", "max"])
        for part in (log[:1080], log[1080:])
    )
    new = after if repeats else after[~after.index.isin(before.index)]
    for name, expected in [("train", before), ("test", new)]:
        rows = split.part_slices[name]
        actual = zip(split.ratings[rows], split.pairs.times[rows], strict=True)
        assert sorted(actual) == sorted(map(tuple, expected.to_numpy()))
    assert split.count_excluded_seen_events() == after["size"].sum() - new["size"].sum()
    assert len(split.train.histories.items) == 1080


def test_rating_updated_after_the_cutoff_keeps_its_train_value():
    rows = [
        ("a", "x", 1, 1),
        ("b", "x", 2, 2),
        ("a", "y", 3, 3),
        ("a", "x", 5, 4),
        ("b", "y", 4, 5),
    ]
    frame = pd.DataFrame(rows, columns=["user", "item", "rating", "time"])
    split = split_event_log(
        frame, {"kind": "temporal", "train": 0.6, "test": 0.4}, feedback="explicit"
    )
    assert split.ratings.tolist() == [1, 2, 3, 4]


def test_min_item_ratings_counts_only_train_rows_in_a_temporal_split(log):
    split = split_event_log(log, BACK_TEST, 0, min_item_ratings=8)
    counts = log[:840].drop_duplicates(["user", "item"])["item"].value_counts()
    assert set(split.item_map.ids.to_pylist()) == set(counts[counts >= 8].index)


@pytest.mark.parametrize(
    ("split", "expected"),
    [
        ("{kind: temporal, at: 2030-01-01}", "outside the data: the data runs from 2021-01-01"),
        ("{kind: temporal, period: 30d, folds: 4}", "nothing before it to train on"),
        ("{kind: temporal, period: 1h, folds: 2}", "has no test rows"),
        ("{kind: temporal, period: 14}", "as in 12h, 14d or 2w"),
        ("{kind: temporal, period: 2d, train: 0.8}", "takes one of"),
        ("{kind: temporal, perod: 2d}", "Did you mean 'period'"),
    ],
)
def test_infeasible_temporal_split_is_rejected(cli, log, split, expected):
    Path("e.yaml").write_text(f"{LOG_DATA_YAML}split: {split}\nmodels: popular")
    assert expected in cli.run_refused("run", "e.yaml")


def test_period_split_requires_timestamps(cli, log):
    Path("s.txt").write_text("a 1 2 3\nb 2 3 1\n")
    log[["user", "item"]].to_csv("log.csv", index=False)
    sequences = "data: {path: s.txt, layout: sequences}\n"
    for data, expected in [(sequences, "needs timestamps"), (LOG_DATA_YAML, "needs times")]:
        Path("e.yaml").write_text(f"{data}split: {json.dumps(BACK_TEST)}\nmodels: popular")
        assert expected in cli.run_refused("run", "e.yaml")


@pytest.mark.parametrize("outliers", [[6], [44], [44, 6, 55], [0]])
def test_rating_outliers_do_not_change_the_relevance_threshold(ratings, outliers):
    ratings.loc[: len(outliers) - 1, "rating"] = outliers
    result = cfbench.run({"split": {"kind": "kfold"}, "models": "popular"}, data=ratings)
    assert {split.relevant for split in result.runs[0].splits} == {4}


def test_mistyped_rating_does_not_change_the_relevance_threshold(find_real_data):
    config = {"split": {"kind": "kfold"}, "models": "popular"}
    result = cfbench.run(config, data=find_real_data("../logs/one-mistyped-rating.csv"))
    assert {split.relevant for split in result.runs[0].splits} == {4}
