"""The `predict`, `recommend` and `top` methods of a fitted model."""

import pickle

import numpy as np
import pandas as pd
import pytest

import cfbench
from cfbench.testing import make_example_ratings
from tests.support import IMPLICIT

USER = "0"


@pytest.mark.parametrize("name", ["popular", "trending"])
def test_non_personalised_list_is_flagged_as_fallback(name):
    model = cfbench.fit(name, data=make_example_ratings())
    assert model.top(USER).fallback
    assert model.recommend(USER)["fallback"].all()


@pytest.mark.parametrize("name", ["ials", "svd-sgd", "auto-rank", "knn-basic", "ensemble-ridge"])
def test_recommender_can_be_pickled_after_use(name):
    model = cfbench.fit(name, data=make_example_ratings())
    expected = model.top(USER, exclude=["3"])
    assert pickle.loads(pickle.dumps(model)).top(USER, exclude=["3"]) == expected


def test_ranking_uses_unclipped_scores(ratings):
    scores = cfbench.fit("baseline-mean", data=ratings).recommend(n=3)["score"]
    assert scores.max() > 5


@pytest.mark.parametrize("dtype", [float, object, "category"])
def test_float_ids_match_the_training_ids(ratings, dtype):
    float_ratings = ratings.astype({"user": float, "item": float}).astype(
        {"user": dtype, "item": dtype}
    )
    model, reference_model = (
        cfbench.fit("baseline-als", data=data) for data in (float_ratings, ratings)
    )
    assert model.recommend(float_ratings["user"].unique()).equals(reference_model.recommend())
    assert model.predict(float_ratings).equals(reference_model.predict(ratings))


def test_auto_rank_learns_repeats_without_timestamps(orders):
    model = cfbench.fit("auto-rank", data=orders[["user", "item"]], reading=IMPLICIT, repeats=True)
    recommendations = model.recommend(n=3).merge(orders[["user", "item"]].drop_duplicates())
    assert len(recommendations) > 0.5 * 3 * orders["user"].nunique()


@pytest.mark.parametrize("name", ["repeat", "auto-rank"])
def test_predict_matches_recommend_scores_with_repeats(orders, name):
    model = cfbench.fit(name, data=orders, reading=IMPLICIT, repeats=True)
    recommendations = model.recommend(orders["user"].unique()[:40], n=5)
    predicted = model.predict(recommendations[["user", "item"]])["prediction"]
    np.testing.assert_allclose(predicted, recommendations["score"], rtol=1e-4)


@pytest.mark.parametrize("name", ["ease", "ials", "rp3beta"])
def test_user_without_co_occurrences_gets_the_popularity_fallback(ratings, name):
    isolated_row = pd.DataFrame(
        {"user": ["isolated"], "item": ["rare"], "rating": 5, "time": 1.4e9}
    )
    params = {"reg": 3, "n_factors": 8} if name == "ials" else {}
    model = cfbench.fit(name, data=pd.concat([ratings, isolated_row]), params=params)
    top_items, active_user = model.top("isolated"), ratings["user"].mode()[0]
    assert (top_items.fallback, model.top(active_user).fallback) == (True, False)
    assert top_items == model.top("unknown")
    assert model.recommend(["isolated", active_user], n=1)["fallback"].tolist() == [True, False]
