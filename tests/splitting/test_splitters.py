from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.model_selection import KFold, train_test_split

import cfbench
from cfbench.config.split import KFoldSplit, LeaveLastOutSplit, RatioSplit
from cfbench.splitting.splitters import split_dataset, split_randomly
from tests.data.samples import load_with_times
from tests.support import load_test_dataset


def test_temporal_split_error_quotes_the_unparsable_timestamp():
    dataset = load_with_times(["2011-01-26", "soon", "2011-01-05"])
    with pytest.raises(cfbench.InputError, match="1 of its times cannot be read, such as 'soon'"):
        split_dataset(dataset, RatioSplit(kind="temporal"), seed=0)


@given(row_count=st.integers(10, 3000), seed=st.integers(0, 2**32 - 1))
def test_random_split_matches_scikit_learn(row_count, seed):
    train, held_out = train_test_split(
        np.arange(row_count), test_size=-(-row_count * 2 // 5), random_state=seed
    )
    cv, test = train_test_split(held_out, test_size=-(-len(held_out) * 3 // 5), random_state=seed)
    for actual, expected in zip(
        split_randomly(np.arange(row_count), RatioSplit(), seed)[:3], (train, cv, test), strict=True
    ):
        np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize(
    ("row_count", "fractions", "expected_sizes"),
    [
        (20_571, {}, [12_342, 3_291, 4_938]),
        (10, {"train": 0.7, "cv": 0.1, "test": 0.2}, [7, 1, 2]),
        (100, {"train": 0.8, "cv": 0, "test": 0.2}, [80, 0, 20]),
        (100, {"train": 0.9, "test": 0.1}, [90, 0, 10]),
    ],
)
def test_random_split_sizes_follow_the_fractions(row_count, fractions, expected_sizes):
    assert (
        list(map(len, split_randomly(np.arange(row_count), RatioSplit(**fractions), 0)[:3]))
        == expected_sizes
    )


def test_kfold_matches_scikit_learn(ratings):
    dataset = load_test_dataset(ratings[:1003])
    for fold, (train, test) in enumerate(KFold(5, shuffle=True, random_state=4).split(range(1003))):
        rows = split_dataset(dataset, KFoldSplit(), 4, fold)
        assert [part.tolist() for part in rows[:3]] == [train.tolist(), [], test.tolist()]


def test_temporal_split_does_not_separate_tied_timestamps():
    fractions = RatioSplit(kind="temporal", train=0.5, cv=0.25, test=0.25)
    rows = split_dataset(load_with_times([5, 1, 5, 5, 0, 9, 5, 5]), fractions, seed=0)
    assert [part.tolist() for part in rows[:3]] == [[4, 1], [0, 2, 3, 6, 7], [5]]


def test_leave_last_out_holds_out_the_latest_rows_per_user():
    frame = pd.DataFrame(
        {"user": list("aabbbc"), "item": range(6), "rating": 1, "time": [2, 1, 3, 3, 1, 9]}
    )
    rows = split_dataset(load_test_dataset(frame), LeaveLastOutSplit(), seed=0)
    assert [part.tolist() for part in rows[:3]] == [[1, 4, 5], [], [0, 2, 3]]
    rows = split_dataset(load_test_dataset(frame), LeaveLastOutSplit(ties="file-order"), seed=0)
    assert [part.tolist() for part in rows[:3]] == [[1, 2, 4, 5], [], [0, 3]]


def test_predefined_split_uses_its_files_and_rejects_overlap(cli, ratings):
    parts = {"train": ratings[:900], "cv": ratings[900:1100], "test": ratings[1100:]}
    for name, part in parts.items():
        part.to_csv(f"{name}.csv", index=False)
    config = {"data": "train.csv", "models": ["mode"]}
    for files in [{"test": "test.csv"}, {"test": "test.csv", "cv": "cv.csv"}]:
        held_out = cfbench.run({**config, "split": {"kind": "predefined", **files}}).predictions
        assert set(held_out["split"]) == set(files)
        for name, actual in held_out.groupby("split"):
            columns = ["user", "item", "rating"]
            assert actual[columns].to_numpy().tolist() == parts[name][columns].to_numpy().tolist()

    ratings[899:].to_csv("test.csv", index=False)
    experiment = "data: train.csv\nsplit: {kind: predefined, test: test.csv}\nmodels: [mode]"
    message = cli.run(experiment, status=2).err
    assert f"train.csv and test.csv both hold user '{ratings['user'][899]}'" in message


@pytest.mark.parametrize(("row_count", "split"), [(1, "random"), (3, "temporal"), (4, "kfold")])
def test_too_few_rows_are_rejected(cli, ratings, row_count, split):
    ratings[: row_count - (split == "temporal")].to_csv("ratings.csv", index=False)
    assert "too few ratings" in cli.run(f"split: {{kind: {split}}}\nmodels: [mode]", status=2).err
    assert not Path("results").exists()


@pytest.mark.parametrize("test_fraction", ["0.07", "0.28", "0.14", "0.55", "0.3"])
def test_held_out_rows_match_scikit_learn_for_any_fraction(test_fraction):
    fractions = RatioSplit(train=1 - Decimal(test_fraction), test=Decimal(test_fraction))
    for row_count in range(25, 1000, 25):
        expected = train_test_split(
            np.arange(row_count), test_size=float(test_fraction), random_state=0
        )[1]
        assert (
            split_randomly(np.arange(row_count), fractions, seed=0).test.tolist()
            == expected.tolist()
        )
