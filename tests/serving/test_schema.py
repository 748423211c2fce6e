"""Reading pairs and histories with the training table's schema."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import cfbench
from tests.serving.support import fit_counter, get_item_ids, read_output
from tests.support import IMPLICIT

FIT_COMMAND = ("fit", "--data", "ratings.csv", "-o", "model")


@pytest.mark.parametrize(
    "pairs",
    ["0,1\nnew,1\n0,1\n", "item;User ID\r\n1;0\r\n1;new\r\n1;0", "who,what\n0,1\nnew,1\n0,1\n"],
)
def test_predict_preserves_pair_order_and_duplicates_in_any_dialect(cli, ratings, pairs):
    ratings.rename(columns={"user": "who", "item": "what"}).to_csv("ratings.csv", index=False)
    Path("e.yaml").write_text("data: {path: x, columns: {user: who, item: what}}\nmodels: [mode]")
    cli(*FIT_COMMAND, "baseline-als", "--config", "e.yaml")
    Path("pairs.csv").write_text(pairs)
    assert "1 of 3 pairs" in cli("predict", "model", "pairs.csv", "-o", "out.csv").err
    assert read_output("out.csv")[["user", "item"]].to_numpy().tolist() == [
        ["0", "1"],
        ["new", "1"],
        ["0", "1"],
    ]


def test_pairs_may_use_the_training_time_column_name(ratings):
    renamed_ratings = ratings.rename(columns={"time": "when"})
    entry = {"name": "bayesian-mf", "params": {"n_sweeps": 10}}
    config = {"data": {"columns": {"time": "when"}}, "models": [entry]}
    model = cfbench.fit("bayesian-mf", config=config, data=renamed_ratings)
    assert model.predict(renamed_ratings).equals(model.predict(ratings))
    assert not model.predict(renamed_ratings).equals(
        model.predict(renamed_ratings[["user", "item"]])
    )


@pytest.mark.parametrize("header", [False, ["a", "b", "c"], ["user", "item", "rating"]])
def test_predict_reads_the_training_file_with_the_stored_columns(ratings, header):
    ratings[["item", "user", "rating"]].to_csv("swapped.csv", index=False, header=header)
    data = {"path": "swapped.csv", "columns": {"user": 2, "item": 1, "rating": 3}}
    cfbench.fit("baseline-als", config={"data": data, "models": "mode"}, save_to="model")
    model, expected = (
        cfbench.load("model"),
        cfbench.fit("baseline-als", data=ratings).predict(ratings),
    )
    assert model.predict("swapped.csv").equals(expected)
    if header != ["user", "item", "rating"]:
        ratings[["user", "item"]].to_csv("default_order.csv", index=False, header=False)
        assert model.predict("default_order.csv").equals(expected)
        assert model.predict(ratings).equals(expected)


@pytest.mark.parametrize("column", ["event_type", "step"])
def test_history_with_an_unknown_event_type_is_rejected(orders, column):
    log = orders.assign(**{column: np.resize(["view", "purchase"], len(orders))})
    reading = {**IMPLICIT, "events": {"view": 0, "purchase": 1}, "columns": {"event": column}}
    model = fit_counter(log, reading=reading, repeats=True)
    items = model.item_ids.to_pylist()[:2]

    def build_history(*event_types):
        return pd.DataFrame({"user": "new", "item": items[: len(event_types)], column: event_types})

    for history in (build_history("refund"), build_history("purchase", "refund")):
        with pytest.raises(cfbench.InputError, match="refund"):
            model.recommend(history=history)
    scores = dict(model.top(None, 200, build_history("view", "purchase")))
    assert [round(scores[item]) for item in items] == [0, 1]
    for name, event_types in [("other", ["view", "refund"]), ("type", ["refund"])]:
        with pytest.raises(cfbench.InputError, match=r"'refund'|the event type"):
            model.recommend(history=build_history(*event_types).rename(columns={column: name}))
    assert not model.top(None, history=build_history("view").drop(columns=column)).fallback


def test_model_of_one_event_type_rejects_other_types(orders):
    model = fit_counter(orders.assign(event="purchase"))
    with pytest.raises(cfbench.InputError, match="'view'"):
        model.recommend(history=orders[:1].assign(event="view"))


def test_saved_event_weights_apply_to_new_histories(orders):
    log = orders.assign(event=np.resize(["view", "view", "purchase"], len(orders)))
    reading = {**IMPLICIT, "events": {"view": 1, "purchase": 10}}
    cfbench.fit("ease", data=log, reading=reading, save_to="model")
    model, user = cfbench.load("model"), log["user"].mode()[0]
    cloned_history = log[log["user"] == user].assign(user="clone")
    assert dict(model.top(None, history=cloned_history)) == pytest.approx(dict(model.top(user)))
    assert model.top(None, history=cloned_history.assign(event="view")) != model.top(user)


@pytest.mark.parametrize("date_format", ["%d/%m/%Y", "%m/%d/%Y"])
def test_history_uses_the_training_day_month_order(orders, date_format):
    dates = pd.to_datetime(orders["time"], unit="s")
    log = orders.assign(time=dates.dt.strftime(date_format))
    resent_rows = log[(dates.dt.month == 12) & dates.dt.day.between(1, 9)]
    model = fit_counter(log)
    assert model.recommend(history=resent_rows).equals(
        model.recommend(resent_rows["user"].unique())
    )
    with pytest.raises(cfbench.InputError, match="day and month cannot be told apart"):
        fit_counter(orders).recommend(history=resent_rows)


def test_history_rows_with_missing_ids_are_dropped(orders):
    model = fit_counter(orders, reading={**IMPLICIT, "missing_ids": ["0"]})
    history = pd.DataFrame({"user": ["0", "1"], "item": "1"})
    assert model.recommend(history=history).attrs["unknown_users"] == ["0"]


def test_history_file_uses_the_training_columns_and_settings(cli, plays):
    plays.set_axis(["who", "sku", "units", "day"], axis=1).to_csv("train.csv", index=False)
    options = ["--feedback", "implicit", "--columns", "who,sku,units", "--invalid", "drop"]
    cli("fit", "ease", "--data", "train.csv", "--param", "values=raw", *options, "-o", "m.model")
    Path("new.csv").write_text("units,sku,who\n9,1,ada\n1,2,ada\n2,4,ada\nmany,3,ada\n")
    completed = cli("recommend", "m.model", "--history", "new.csv", "-o", "top.csv")
    assert "dropped 1 invalid" in completed.err
    expected = cfbench.load("m.model").top(None, history={1: 9, 2: 1, 4: 2})
    assert pd.read_csv("top.csv")["score"].tolist() == pytest.approx(
        [score for _, score in expected]
    )


def test_history_may_use_the_training_layout_or_rows():
    Path("s.txt").write_text(
        "".join(f"u{user} {user % 9} {user % 7 + 9} {user % 5 + 16}\n" for user in range(60))
    )
    model = cfbench.fit("ease", data="s.txt", reading={"layout": "sequences"})
    Path("lines.txt").write_text("ada 1 12\n")
    Path("rows.csv").write_text("user,item\nada,1\nada,12\n")
    for file in ("lines.txt", "rows.csv"):
        assert list(model.recommend(history=file)["item"]) == get_item_ids(
            model.top(history=[1, 12])
        )


def fit_on_item_lists(item_prefix):
    lines = []
    for user in range(60):
        items = [f"{item_prefix}{item}" for item in (user % 9, user % 7 + 9, user % 5 + 16)]
        lines.append(f"u{user} {' '.join(items)}\n")
    Path("lists.txt").write_text("".join(lines))
    return cfbench.fit("ease", data="lists.txt", reading={"layout": "sequences"})


def fit_on_matrix(ratings):
    prefixed = ratings.assign(user="u" + ratings["user"], item="i" + ratings["item"])
    prefixed.pivot(index="user", columns="item", values="rating").to_csv("matrix.csv")
    return cfbench.fit("baseline-als", data="matrix.csv", reading={"layout": "matrix"})


def recommend_from_text(model, content):
    Path("history.txt").write_text(content)
    return model.recommend(history="history.txt")


@pytest.mark.parametrize(
    ("item_prefix", "content", "expected_rows"),
    [
        ("i", "ada i1 i12\n", "user,item\nada,i1\nada,i12\n"),
        ("i", "ada,i1,3\nada,i12,1\n", "user,item,weight\nada,i1,3\nada,i12,1\n"),
        ("", "ada 1 12\nbob 2 13\n", "user,item\nada,1\nada,12\nbob,2\nbob,13\n"),
        ("", "user items\nada 1 5\n", "user,item\nada,1\nada,5\n"),
        ("", "ada,1,100\nada,12,200\n", "user,item,weight\nada,1,100\nada,12,200\n"),
        ("", "ada,1,3,2024-03-01\n", "user,item,weight,time\nada,1,3,2024-03-01\n"),
    ],
)
def test_lists_model_infers_the_layout_of_a_headerless_history(item_prefix, content, expected_rows):
    model = fit_on_item_lists(item_prefix)
    actual = recommend_from_text(model, content)
    assert "fallback" not in actual
    pd.testing.assert_frame_equal(actual, recommend_from_text(model, expected_rows))


@pytest.mark.parametrize("content", ["ada 1 5\n", "ada,1,12\nada,2,13\n", "ada,1,5\nbob,2,3\n"])
def test_lists_model_rejects_an_ambiguous_headerless_history(content):
    with pytest.raises(cfbench.InputError, match=r"has no header.*a header of `user` and `items`"):
        recommend_from_text(fit_on_item_lists(""), content)


@pytest.mark.parametrize(
    "content",
    [
        "ada,i1,5\nada,i2,3\nbob,i2,1\n",
        "bob,i2,1\nada,i1,5\nada,i2,3\n",
        ",i1,i2\nada,5,3\nbob,,1\n",
        "user,i1,i2\nada,5,3\nbob,,1\n",
        "who,i1,i2\nada,5,3\nbob,,1\n",
    ],
)
def test_matrix_model_infers_the_layout_of_a_history(ratings, content):
    model = fit_on_matrix(ratings)
    expected = recommend_from_text(model, "user,item,rating\nada,i1,5\nada,i2,3\nbob,i2,1\n")
    actual = recommend_from_text(model, content).sort_values(["user", "rank"], ignore_index=True)
    pd.testing.assert_frame_equal(actual, expected)


def test_matrix_model_rejects_an_ambiguous_headerless_history(ratings):
    with pytest.raises(cfbench.InputError, match="could be a header of items"):
        recommend_from_text(fit_on_matrix(ratings), "ada,new1,5\nbob,new2,3\n")
