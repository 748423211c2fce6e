"""The `because` column of `recommend(explain=True)`."""

import csv
import tracemalloc

import numpy as np
import pandas as pd
import pytest

import cfbench
from cfbench.testing import make_example_ratings
from tests.support import IMPLICIT


def test_because_quotes_ids_that_contain_its_separator():
    ratings = make_example_ratings()
    ratings["item"] += np.where(ratings["item"].astype(int) % 2, '|"x"', "")
    recommendations = cfbench.fit("ease", data=ratings).recommend(n=1, explain=True)
    reasons = [
        item for row in csv.reader(recommendations["because"], delimiter="|") for item in row
    ]
    assert any("|" in item for item in reasons)
    assert set(reasons) <= set(ratings["item"])


def test_explain_memory_is_linear_in_history_length(orders):
    model = cfbench.fit("repeat", data=orders, reading=IMPLICIT, repeats=True)
    history = pd.DataFrame({"user": "bot", "item": np.resize(orders["item"].unique(), 100_000)})
    tracemalloc.start()
    try:
        model.recommend(history=history, explain=True)
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak_bytes < 1000 * len(history)


@pytest.mark.parametrize("name", ["ease", "ials", "auto-rank", "svd-sgd"])
def test_removing_a_reason_lowers_the_score_more_than_removing_another_item(ratings, name):
    params = {"reg": 3} if name == "ials" else {}
    model, rng = cfbench.fit(name, data=ratings, params=params), np.random.default_rng(0)
    users = ratings["user"].value_counts().index[:6]
    history = ratings[ratings["user"].isin(users)].assign(user=lambda frame: "new" + frame["user"])
    history = history.drop(columns="time")
    recommendations = model.recommend(history=history, n=2, explain=True).query("because != ''")
    assert len(recommendations) >= 8
    margins = []
    for user, item, because in recommendations[["user", "item", "because"]].to_numpy():
        user_rows, reasons = history[history["user"] == user], because.split("|")
        assert set(reasons) <= set(user_rows["item"])
        other_item = rng.choice(sorted(set(user_rows["item"]) - set(reasons)))
        without_other, without_reason = (
            model.predict([(user, item)], history=user_rows[user_rows["item"] != removed_item])[
                "prediction"
            ][0]
            for removed_item in (other_item, reasons[0])
        )
        margins.append(without_other - without_reason)
    assert min(margins) >= 0 < np.mean(margins)
