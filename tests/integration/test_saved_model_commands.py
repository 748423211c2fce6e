"""Fitting and saving a model, and the commands that use it: `predict`, `recommend`, `similar`."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import cfbench
from tests.needs_surprise import needs_surprise
from tests.serving.support import Spy, get_item_ids, read_output
from tests.support import DAY, IMPLICIT, generate_orders, get_only_directory

FIT_COMMAND = ("fit", "--data", "ratings.csv", "-o", "model")


@pytest.fixture
def plays(ratings):
    return ratings.rename(columns={"rating": "plays"})


@pytest.fixture(scope="module")
def orders():
    """Order lines with dates and many repeated purchases."""
    frame = generate_orders()
    return frame.assign(time=frame["time"] // DAY * DAY)


def test_fit_uses_the_best_params_from_tune(cli, ratings):
    cli("tune", "baseline-regression", "--data", "ratings.csv", "--param", "reg=2,70")
    completed = cli(
        "fit", "baseline-regression", "--config", get_only_directory() / "best.yaml", "-o", "model"
    )
    assert "reg = 2" in completed.err
    cli("predict", "model", "ratings.csv", "-o", "out.csv")
    expected = cfbench.fit("baseline-regression", data=ratings, params={"reg": 2}).predict(ratings)
    pd.testing.assert_frame_equal(read_output("out.csv"), expected)
    assert expected[["user", "item"]].equals(ratings[["user", "item"]])


def test_fit_tunes_an_entry_with_a_tune_section(ratings):
    config = {"models": [{"name": "baseline-regression", "tune": {"grid": {"reg": [900, 2]}}}]}
    assert cfbench.fit("baseline-regression", config=config, data=ratings).spec.params["reg"] == 2


def test_ensemble_weights_are_fitted_on_cv_and_members_on_all_rows(ratings):
    members = ["baseline-regression", "svd-sgd"]
    config = {"models": [*members, "mode", "ensemble-weighted"]}
    [fit] = cfbench.run(config, data=ratings).runs[0].models["ensemble-weighted"].fits
    member_predictions = {
        name: cfbench.fit(name, data=ratings).predict(ratings)["prediction"] for name in members
    }
    ensemble_predictions = cfbench.fit("ensemble-weighted", config=config, data=ratings).predict(
        ratings
    )
    np.testing.assert_allclose(
        ensemble_predictions["prediction"],
        sum(member_predictions[member] * weight for member, weight in fit.weights.items()),
    )


def test_recommend_ranks_unseen_items_for_known_and_unknown_users(cli, ratings):
    cli(*FIT_COMMAND, "popular")
    user, item_counts = ratings["user"].mode()[0], ratings["item"].value_counts()
    options = ["--user", user, "--user", "new", "-n", 999, "--min-ratings", 20]
    assert "User 'new' is unknown" in cli("recommend", "model", *options, "-o", "top.csv").err
    top = read_output("top.csv")
    assert list(top) == ["user", "rank", "item", "score", "fallback"]
    # Ties are broken by first appearance.
    items_by_count = sorted(ratings["item"].unique(), key=lambda item: -item_counts[item])
    expected = items_by_count[: (item_counts >= 20).sum()]
    seen_items = set(ratings["item"][ratings["user"] == user])
    assert top.query("user == 'new'")["item"].tolist() == expected
    assert top[top["user"] == user]["item"].tolist() == [
        item for item in expected if item not in seen_items
    ]
    assert top.query("user == 'new'")["rank"].tolist() == list(range(1, len(expected) + 1))
    assert (
        len(cli("recommend", "model", "-n", 2).out.splitlines())
        == 4 + 2 * ratings["user"].nunique()
    )
    assert cfbench.load("model").recommend(["new", user]).attrs["unknown_users"] == ["new"]


def test_ids_are_verbatim_in_parquet_and_formula_escaped_in_csv(cli):
    ids = ["=1+1", "@SUM(A1)", "-2+3", "-Ab_9", "007", "NA", 'a,"b"', "zoë"]
    pd.DataFrame({"user": ids, "item": ids[::-1], "rating": 3}).to_csv("ratings.csv", index=False)
    cli(*FIT_COMMAND, "mode")
    for output in ("out.csv", "out.parquet"):
        cli("predict", "model", "ratings.csv", "-o", output)
    assert pd.read_parquet("out.parquet")["user"].tolist() == ids
    assert read_output("out.csv")["user"].tolist() == [f"'{user}" for user in ids[:3]] + ids[3:]


@needs_surprise
def test_unsavable_models_and_invalid_options_are_rejected(cli, ratings):
    Path("e.yaml").write_text("data: ratings.csv\nengine: surprise\nmodels: [svd-sgd]")
    assert "cannot be saved" in (
        message := cli.run_refused(*FIT_COMMAND, "svd-sgd", "--config", "e.yaml")
    )
    assert "Data:" not in message
    assert "cannot be saved" in cli.run_refused(*FIT_COMMAND, "surprise:KNNWithZScore")
    assert "also an input" in cli.run_refused(
        "fit", "mode", "--data", "ratings.csv", "-o", "ratings.csv"
    )
    cli(*FIT_COMMAND, "mode")
    assert "also an input" in cli.run_refused(
        "predict", "model", "ratings.csv", "-o", "ratings.csv"
    )
    assert "also an input" in cli.run_refused("recommend", "model", "-o", "model")
    assert ">= 1, got 0" in cli.run_refused("recommend", "model", "-n", 0)
    assert "no item has" in cli.run_refused("recommend", "model", "--min-ratings", 9999)


def test_diverged_model_is_not_saved(cli, ratings):
    Path("e.yaml").write_text("data: ratings.csv\nmodels: [{name: svd-sgd, params: {lr_all: 9}}]")
    assert "diverged" in cli(*FIT_COMMAND, "svd-sgd", "--config", "e.yaml", status=1).err
    assert not Path("model").exists()


def test_predict_reads_the_output_of_recommend(cli, ratings):
    ratings.assign(user="@" + ratings["user"], item="=" + ratings["item"]).to_csv(
        "ratings.csv", index=False
    )
    cli(*FIT_COMMAND, "baseline-als")
    cli("recommend", "model", "-n", 2, "-o", "top.csv")
    assert "has not seen" not in cli("predict", "model", "top.csv", "-o", "out.csv").err
    top, predictions = read_output("top.csv"), read_output("out.csv")
    assert predictions["prediction"].tolist() == top["score"].clip(1, 5).tolist()
    assert predictions[["user", "item"]].equals(top[["user", "item"]])


def test_fit_and_init_infer_the_same_repeats_setting(cli, orders):
    for rows, expected in [(orders, True), (orders.drop_duplicates(["user", "item"]), False)]:
        rows.to_csv(f"{expected}.csv", index=False)
        cli("init", f"{expected}.csv", "--feedback", "implicit")
        assert f"repeats: {str(expected).lower()}" in Path(f"configs/{expected}.yaml").read_text()
        cli("fit", "rp3beta", "--data", f"{expected}.csv", "--feedback", "implicit", "-o", "model")
        assert cfbench.load("model").repeats is expected
    cli(
        "fit", "ease", "--data", "True.csv", "--feedback", "implicit", "--no-repeats", "-o", "model"
    )
    assert not cfbench.load("model").repeats


def test_fit_of_a_time_aware_model_rejects_an_outlying_timestamp(ratings):
    ratings.loc[7, "time"] = 4_070_908_800  # 2099
    with pytest.raises(cfbench.InputError, match="row 8: found 1 row with an outlying time"):
        cfbench.fit("trending", data=ratings)


def test_fit_validation_split_defaults_to_temporal(plays):
    cfbench.register("spy", Spy)
    cfbench.fit("spy", data=plays, reading=IMPLICIT)
    assert Spy.validation_kind == "temporal"
    cfbench.fit("spy", data=plays, config={"data": IMPLICIT, "split": "random", "models": "spy"})
    assert Spy.validation_kind == "kfold"


def test_fit_excludes_a_predefined_test_file(ratings):
    ratings[:1200].to_csv("train.csv", index=False)
    ratings[1200:].to_csv("test.csv", index=False)
    config = {
        "data": "train.csv",
        "split": {"kind": "predefined", "test": "test.csv"},
        "models": "mode",
    }
    with_split, train_only = (
        cfbench.fit("baseline-als", **options)
        for options in ({"config": config}, {"data": "train.csv"})
    )
    assert with_split.predict("test.csv").equals(train_only.predict("test.csv"))


def test_saved_model_keeps_the_repeats_setting(cli, plays):
    cfbench.register("spy", Spy)
    cfbench.fit("spy", data=plays, reading=IMPLICIT, repeats=True).save("m.model")
    model, (user, item) = cfbench.load("m.model"), plays.iloc[0, :2]
    assert item in get_item_ids(model.top(user, 80))
    assert item not in get_item_ids(model.top(user, 80, repeats=False))
    model.top(user, history=[item, item])  # Two more purchases.
    assert len(Spy.last_queries.histories.items) == (plays["user"] == user).sum() + 2
    cli("recommend", "m.model", "--user", user, "-n", 80, "--no-repeats", "-o", "top.csv")
    assert int(item) not in pd.read_csv("top.csv")["item"].tolist()


def test_all_users_option_adds_known_users_to_history_users(cli, ratings):
    cli("fit", "ease", "--data", "ratings.csv", "--jobs", 1, "-o", "m.model")
    Path("new.csv").write_text("user,item,rating\nada,1,5\n0,2,5\n")
    cli("recommend", "m.model", "--history", "new.csv", "--all-users", "-n", 1, "-o", "top.csv")
    assert sorted(pd.read_csv("top.csv")["user"]) == sorted({*ratings["user"], "ada"})


@pytest.mark.parametrize(
    ("catalogue", "column"),
    [
        ('movieId,title,score\n3,"=Up, up",9\n5,Amélie,8\n', "title"),
        ("3::=Up, up::a\n5::Amélie::b\n", "column 2"),
    ],
)
def test_items_option_joins_catalogue_columns_as_text(cli, ratings, catalogue, column):
    cli("fit", "ease", "--data", "ratings.csv", "-o", "model")
    Path("movies").write_text(catalogue, "utf-8")
    for command, key in [
        (["recommend", "model", "--user", "new"], "item"),
        (["similar", "model", "--item", 1], "similar"),
    ]:
        assert "Amélie" in cli(*command, "-n", 99, "--items", "movies").out
        for _ in range(2):
            assert (
                "(--items) lacks"
                in cli(*command, "-n", 99, "--items", "movies", "-o", f"{key}.csv").err
            )
        titles = pd.read_csv(f"{key}.csv").set_index(key)[column].dropna()
        assert titles.to_dict() == {3: "'=Up, up", 5: "Amélie"}
    assert "has not seen the item 'x'" in cli.run_refused("similar", "model", "--item", "x")
