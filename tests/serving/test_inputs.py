"""Validation of a history's ids, values and timestamps."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import cfbench
from tests.serving.support import Spy, fit_counter
from tests.support import DAY, IMPLICIT


def test_float_formatted_ids_match_known_ids(orders):
    model, new_rows = fit_counter(orders), orders[-20:].assign(time=orders["time"].max() + DAY)
    new_rows.astype({"user": float, "item": float}).to_csv("floats.csv", index=False)
    assert model.recommend(history="floats.csv").equals(model.recommend(history=new_rows))
    Path("items.txt").write_text("3.0\n5.0\n")
    assert set(dict(model.top(None, only="items.txt"))) == {"3", "5"}
    assert set(dict(model.top(None, only=["3.0", "5"]))) == {"3", "5"}


def test_date_column_with_an_unrecognised_name_is_reported(cli, orders):
    dates = pd.to_datetime(orders["time"], unit="s")
    renamed = orders.drop(columns="time").assign(sold_on=dates)
    with pytest.raises(cfbench.InputError, match="'sold_on' holds dates"):
        fit_counter(orders).recommend(history=renamed[:5])
    renamed.to_csv("log.csv", index=False)
    assert "{time: sold_on}" in cli("init", "log.csv", "--feedback", "implicit").err


def test_future_timestamp_is_rejected_or_dropped(orders):
    history = orders[:1].assign(time=32_503_680_000)  # the year 3000
    with pytest.raises(cfbench.InputError, match="row 1: the time 3000-01-01 00:00 is in the"):
        fit_counter(orders).recommend(history=history)
    model = fit_counter(orders, reading={**IMPLICIT, "invalid": "drop"})
    assert model.recommend(history=history).equals(model.recommend(history["user"]))


def test_top_rejects_the_history_of_another_user(orders):
    with pytest.raises(cfbench.InputError, match="that of user '2', not of '1'"):
        fit_counter(orders).top("1", history=orders[orders["user"] == "2"])


def test_blank_timestamp_does_not_discard_the_others(plays):
    cfbench.register("spy", Spy)
    model = cfbench.fit("spy", data=plays, reading=IMPLICIT)
    Path("new.csv").write_text("user,item,time\nada,1,1500000009\nada,2,\nada,3,1500000000\n")
    model.recommend(history="new.csv")
    np.testing.assert_array_equal(
        Spy.last_queries.histories.times, [1500000000, 1500000009, np.nan]
    )
    assert Spy.last_queries.moments.tolist() == [1500000009]


@pytest.mark.parametrize("spelling", ["{:07d}", "{}.0"])
def test_plain_integers_match_ids_that_are_all_padded_or_all_floats(ratings, spelling):
    frame = ratings.astype({"user": int, "item": int})
    spelt = frame.assign(**{side: frame[side].map(spelling.format) for side in ("user", "item")})
    spelt.to_csv("spelt.csv", index=False)
    model, plain_model = (cfbench.fit("item-knn", data=data) for data in ("spelt.csv", frame))
    user, items = int(frame["user"][0]), frame["item"].unique()[-3:].tolist()
    history = pd.DataFrame({"user": user, "item": items, "rating": 5})
    expected = plain_model.top(user, 5, history)
    expected_items = [spelling.format(int(item)) for item, _ in expected]
    assert expected != plain_model.top(user, 5)
    assert expected != plain_model.top("new", 5, history.drop(columns="user"))
    assert model.recommend(n=5, history=history)["item"].tolist() == expected_items
    for user_id in (user, spelling.format(user)):
        for user_history in (history, dict.fromkeys(items, 5)):
            assert [item for item, _ in model.top(user_id, 5, user_history)] == expected_items


@pytest.mark.parametrize("history", [{"item": ["1"]}, {"item": 1, "rating": 5}, {"1": [5, 4]}])
def test_dict_that_is_not_ratings_by_item_is_rejected(ratings, history):
    with pytest.raises(cfbench.InputError, match=r"expected ratings by item id|not a number"):
        cfbench.fit("item-knn", data=ratings).top("new", history=history)
