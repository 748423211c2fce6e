"""`user-holdout` splits and `history` files."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import cfbench
from cfbench.splitting.validation import Validation
from tests.support import IMPLICIT, build_model, build_planned_split, get_only_directory

HOLDOUT = {"kind": "user-holdout", "cv": 0.1, "test": 0.2, "history": 0.7}
ITEM_BASED_KNN = [  # These share one neighbour search.
    {"name": name, "params": {"sim_options": {"user_based": False}}}
    for name in ("knn-basic", "knn-means")
]
FILES = {"kind": "predefined", "history": "history.csv", "test": "test.csv"}


@pytest.fixture
def timed_ratings():
    """Return 15 to 25 ratings of each of 100 users, most of whose variance is the user's bias."""
    rng = np.random.default_rng(0)
    rows = [
        (str(user), str(item), np.clip(round(bias + item % 3 - 1 + rng.normal(0, 0.3)), 1, 5))
        for user, bias in enumerate(rng.uniform(1.5, 4.5, 100))
        for item in rng.choice(60, rng.integers(15, 26), replace=False)
    ]
    times = 1_600_000_000 + 60 * rng.permutation(len(rows))
    return pd.DataFrame(rows, columns=["user", "item", "rating"]).assign(time=times)


def label_rows(frame, rows):
    parts = pd.Series("", frame.index)
    for name, part in rows._asdict().items():
        parts[part] += name
    return frame.assign(part=parts)


@pytest.mark.parametrize("has_times", [False, True])
def test_users_are_held_out_whole_with_a_share_of_their_rows_as_history(timed_ratings, has_times):
    frame = timed_ratings if has_times else timed_ratings.drop(columns="time")
    rows = label_rows(timed_ratings, build_planned_split(frame, HOLDOUT).event_rows)
    parts_by_user = rows.groupby("user")["part"].agg(lambda parts: " ".join(sorted(set(parts))))
    user_count = len(parts_by_user)
    assert parts_by_user.value_counts().to_dict() == pytest.approx(
        {
            "train": 0.7 * user_count,
            "history test": 0.2 * user_count,
            "cv history": 0.1 * user_count,
        },
        abs=1,
    )
    is_earliest = []
    for _, events in rows[rows["part"] != "train"].groupby("user"):
        is_history = events["part"] == "history"
        assert abs(is_history.sum() - 0.7 * len(events)) <= 0.5 + 1e-9
        is_earliest.append(events["time"][is_history].max() < events["time"][~is_history].min())
    assert all(is_earliest) == has_times
    other_seed = build_planned_split(frame, HOLDOUT, seed=1)
    assert set(other_seed.event_rows.test) != set(rows.index[rows["part"] == "test"])


def test_history_never_divides_a_basket_and_leaves_the_last_one_to_score():
    days = {"a": [1, 1, 2, 2, 2], "b": [1, 2], "c": [1, 1], "d": [1, 2, 2, 2, 3, 4]}
    rows = [
        (f"{name}{copy}", f"i{index}", f"2020-01-0{day}")
        for copy in range(9)
        for name, user_days in days.items()
        for index, day in enumerate(user_days)
    ]
    frame = pd.DataFrame(rows, columns=["user", "item", "time"])
    settings = {"kind": "user-holdout", "test": 0.5, "history": 0.5}
    parts = label_rows(frame, build_planned_split(frame, settings, data=IMPLICIT).event_rows)
    patterns = parts.query("part != 'train'").groupby("user")["part"].agg(lambda p: p.str[0].sum())
    assert {user[0] + pattern for user, pattern in patterns.items()} == {
        "ahhttt", "bht", "chh", "dhhhhtt"
    }  # fmt: skip


@pytest.mark.parametrize("name", ["baseline-als", "svd-als2", "bayesian-mf", "ease"])
def test_output_equals_that_of_a_saved_model_with_a_history(cli, timed_ratings, name):
    timed_ratings.to_csv("ratings.csv", index=False)
    Path("e.yaml").write_text(
        f"{{data: ratings.csv, split: {HOLDOUT}, ranking: {{}}, models: {name}}}"
    )
    result = cfbench.run("e.yaml")
    cli("data", "split", "e.yaml", "-o", "splits")
    directory = get_only_directory("splits")
    train, history, test = (directory / f"{part}.csv" for part in ("train", "history", "test"))
    model = cfbench.fit(name, config={"data": train, "split": HOLDOUT, "models": name})
    lists = result.lists.query("model == @name")
    served = model.recommend(list(lists["user"].unique()), n=10, history=history)
    if name != "ease":
        scored = result.predictions.query("split == 'test'")
        expected = model.predict(test, history=history)["prediction"]
        np.testing.assert_allclose(scored[name], expected, atol=1e-6)
        assert (scored["user_count"] > 0).all()
    assert lists["item"].tolist() == served["item"].tolist()


def test_exported_parts_give_the_same_scores_as_a_history_file(cli, timed_ratings):
    timed_ratings.to_csv("ratings.csv", index=False)
    models = ["svd-als2", *ITEM_BASED_KNN, "item-knn", "ensemble-ridge"]
    config = {"data": "ratings.csv", "split": HOLDOUT, "ranking": {"relevant": 4}, "models": models}
    Path("e.yaml").write_text(str(config))
    cli("data", "split", "e.yaml", "-o", "splits")
    paths = {path.stem: path for path in get_only_directory("splits").iterdir()}
    files = {"kind": "predefined"} | {part: paths[part] for part in ("history", "cv", "test")}
    held_out, predefined = map(
        cfbench.run, [config, config | {"data": paths["train"], "split": files}]
    )
    assert not held_out.failures
    assert_frame_equal(*(run.metrics.drop(columns="data") for run in (held_out, predefined)))
    assert_frame_equal(*(run.ranking.drop(columns="data") for run in (held_out, predefined)))
    rmse = held_out.metrics.query("split == 'test'").set_index("model")["rmse"]
    cold = cfbench.run(config | {"split": HOLDOUT | {"history": 0}})
    cold_rmse = cold.metrics.query("split == 'test'").set_index("model")["rmse"]
    assert not cold.failures
    assert (rmse < cold_rmse - 0.05).all()
    assert set(cold.ranking["warm_users"]) == {0}
    assert not any(model.ignored_history for model in held_out.runs[0].record.models)


def test_auto_learns_its_corrections_on_folded_in_users(timed_ratings, short_auto_fit):
    split = build_planned_split(timed_ratings, HOLDOUT)
    examples = build_model("auto")._build_fold_examples(split)
    errors = examples.features_by_kind["timed"].base_predictions - examples.ratings
    assert len(errors) == len(split.event_rows.test)
    assert errors.std() < 0.6 * examples.ratings.std()


@pytest.mark.parametrize(
    ("settings", "ranking", "expected_share"),
    [
        (HOLDOUT, {}, 0.7),
        (FILES, {}, 0.8),
        ({"kind": "predefined", "test": "test.csv"}, {"queries": "per-event"}, 0),
    ],
)
def test_validation_holds_out_users(timed_ratings, settings, ranking, expected_share):
    parts = label_rows(timed_ratings, build_planned_split(timed_ratings, HOLDOUT).event_rows)
    for name in ("history", "test"):
        timed_ratings[parts["part"] == name].to_csv(f"{name}.csv", index=False)
    frame = timed_ratings if settings is HOLDOUT else timed_ratings[parts["part"] == "train"]
    split = build_planned_split(frame, settings, ranking)
    validation, users = Validation.from_split(split), split.dataset.user_indices
    held_out_users = []
    for fold in validation.splits(4):
        rows = fold.event_rows
        assert sorted(np.concatenate(rows)) == sorted(split.event_rows.train)
        assert not set(users[rows.test]) & set(users[rows.train])
        share = len(rows.history) / (len(rows.history) + len(rows.test))
        assert share == pytest.approx(expected_share, abs=0.02)
        held_out_users += set(users[rows.test])
    assert sorted(held_out_users) == sorted(set(users[split.event_rows.train]))
    assert validation.is_time_based


def test_minimum_user_ratings_do_not_drop_held_out_users():
    Path("train.csv").write_text("user,item\na,x\na,y\nb,x\nb,y\nc,x\na,rare\n")
    Path("history.csv").write_text("user,item\nd,x\nd,rare\n")
    Path("test.csv").write_text("user,item\nd,y\n")
    data = IMPLICIT | {"min_user_ratings": 2, "min_item_ratings": 2}
    split = build_planned_split("train.csv", FILES, {}, data)
    assert [len(part) for part in split.event_rows] == [4, 0, 1, 1]


@pytest.mark.parametrize(
    ("experiment", "expected_message"),
    [
        ("split: {kind: user-holdout, cv: 0.5, test: 0.5}", "so that train is not empty"),
        ("split: {kind: user-holdout, history: 1}", "history must be < 1"),
        ("split: {kind: user-holdout, test: 0.999}", "train would be empty"),
        ("split: user-holdout\ndata: single.csv", "a held-out user needs two rows"),
        ("split: user-holdout\nmodels: [slope-one]", "slope-one cannot take a history"),
        ("split: {kind: predefined, history: known.csv, test: test.csv}", "are also in ratings"),
        ("split: {kind: predefined, history: test.csv, test: test.csv}", "both hold user 'new'"),
        ("split: {kind: predefined, history: other.csv, test: test.csv}", "no test user has a hi"),
    ],
)
def test_meaningless_split_is_refused(cli, timed_ratings, experiment, expected_message):
    timed_ratings.to_csv("ratings.csv", index=False)
    timed_ratings.assign(user=timed_ratings.index).to_csv("single.csv", index=False)
    first_row = timed_ratings[:1]
    first_row.assign(item="unseen").to_csv("known.csv", index=False)
    first_row.assign(user="new").to_csv("test.csv", index=False)
    first_row.assign(user="other").to_csv("other.csv", index=False)
    defaults = ("data: ratings.csv", "models: [baseline-als]")
    lines = [line for line in defaults if line.split()[0] not in experiment]
    Path("e.yaml").write_text("\n".join([*lines, experiment]))
    assert expected_message in cli.run_refused("run", "e.yaml")
