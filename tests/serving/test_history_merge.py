"""Merging a request's history with the stored one: resent events, repeats and weights."""

import numpy as np
import pandas as pd
import pytest

import cfbench
from tests.serving.support import fit_counter
from tests.support import DAY, IMPLICIT


def find_most_repeated_pair(orders):
    counts = orders.groupby(["user", "item"]).size()
    assert counts.max() >= 5
    return *counts.idxmax(), counts.max()


@pytest.mark.parametrize("split", ["random", "temporal"])
def test_resent_event_is_ignored_and_new_event_is_added(orders, split):
    config = {"split": split, "models": "counter"}
    model = fit_counter(orders, config=config, repeats=True)
    user, item, count = find_most_repeated_pair(orders)
    purchases = orders[(orders["user"] == user) & (orders["item"] == item)]
    first_purchase, last_date = purchases[:1], orders[orders["user"] == user]["time"].max()
    assert dict(model.top(user, 200))[item] == count
    for history, added_count in [
        (first_purchase, 0),
        (purchases, 0),
        (first_purchase.assign(time=first_purchase["time"] + 1), 1),
        (first_purchase.drop(columns="time"), 1),
        ([item], 1),
        ({item: 2}, 2),
        ([{"item": item}], 1),
    ]:
        assert dict(model.top(user, 200, history))[item] == count + added_count
    earlier_rows = orders[(orders["user"] == user) & (orders["time"] < last_date)]
    last_basket = orders[(orders["user"] == user) & (orders["time"] == last_date)]
    earlier_item = next(
        item for item in earlier_rows["item"] if item not in set(last_basket["item"])
    )
    same_date = pd.DataFrame({"item": [earlier_item], "time": last_date})
    assert (
        dict(model.top(user, 200, same_date))[earlier_item]
        == dict(model.top(user, 200))[earlier_item] + 1
    )


def test_model_without_timestamps_adds_every_event(orders):
    model = fit_counter(orders.drop(columns="time"), repeats=True)
    user, item, count = find_most_repeated_pair(orders)
    history = pd.DataFrame({"item": [item], "time": orders["time"].max()})
    assert dict(model.top(user, 200, history))[item] == count + 1


@pytest.mark.parametrize("name", ["repeat", "markov", "auto-rank"])
@pytest.mark.parametrize("repeats", [True, False])
def test_resending_recent_events_does_not_change_recommendations(orders, name, repeats):
    model = cfbench.fit(name, data=orders, reading=IMPLICIT, repeats=repeats)
    resent_rows = orders[orders["time"] > orders["time"].max() - 30 * DAY]
    assert model.recommend(history=resent_rows).equals(
        model.recommend(resent_rows["user"].unique())
    )


@pytest.mark.parametrize("repeats", [True, False])
def test_view_and_purchase_weights_of_one_pair_are_summed(orders, repeats):
    log = orders.drop_duplicates(["user", "item"])
    log = log.assign(event=np.resize(["view", "purchase"], len(log)))
    reading = {**IMPLICIT, "events": {"view": 1, "purchase": 10}}
    model = fit_counter(log, reading=reading, repeats=repeats)
    view, purchase = log[:1], log[1:2]
    for history, expected_weight in [
        (purchase.assign(event="view", time=purchase["time"] + DAY), 11),
        (purchase.assign(event="view").drop(columns="time"), 11),
        (purchase, 10),
        (view.assign(event="purchase"), 11),
    ]:
        user, item = history.iloc[0, :2]
        assert model.top(user, 1, history, only=[item], repeats=True) == [(item, expected_weight)]


@pytest.mark.parametrize("name", ["ease", "ials", "rp3beta", "auto-rank", "svd-sgd", "bayesian-mf"])
def test_resending_a_rating_does_not_change_recommendations(ratings, plays, name):
    is_ranker = name not in ("svd-sgd", "bayesian-mf")
    params = {"values": "raw"} if is_ranker and name != "auto-rank" else {}
    data = plays if is_ranker else ratings
    model = cfbench.fit(name, data=data, params=params, reading=IMPLICIT if is_ranker else None)
    user = ratings["user"].mode()[0]
    user_rows = data[data["user"] == user][:3]
    assert model.top(user, history=dict(user_rows.iloc[:, 1:3].to_numpy())) == model.top(user)
    assert model.recommend(history=user_rows).equals(model.recommend(user))
    if params:  # auto-rank may use event order, and an item without a time sorts last.
        assert model.top(user, history=user_rows["item"]) == model.top(user)


def test_history_replaces_stored_weights(plays):
    model = cfbench.fit("ease", data=plays, params={"values": "raw"}, reading=IMPLICIT)
    user = plays["user"].mode()[0]
    weights = dict(plays[plays["user"] == user][["item", "plays"]].to_numpy())
    updated_weights = {next(iter(weights)): 40}
    actual, expected = (
        model.top(user, history=updated_weights),
        model.top(None, history=weights | updated_weights),
    )
    assert dict(actual) == pytest.approx(dict(expected))


def test_rows_without_a_weight_or_time_never_lower_a_known_weight(orders):
    user, item, count = find_most_repeated_pair(orders)
    options = {"params": {"values": "log"}, "reading": IMPLICIT, "repeats": False}
    model, row = cfbench.fit("item-knn", data=orders, **options), {"user": user, "item": item}
    assert model.top(user, history=pd.DataFrame([row])) == model.top(user)
    assert model.recommend(history=[row]).equals(model.recommend(user))
    assert model.top(user, history=[row] * (count + 3)) == model.top(
        user, history={item: count + 3}
    )
    assert model.top(user, history={item: 1}) != model.top(user)
