"""Test the behaviour that the collaborative rankers share."""

from copy import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_array

import cfbench
from cfbench._arrays import iter_chunks
from cfbench._runtime.context import open_core_pool
from cfbench._runtime.parallel import TaskProgress
from cfbench._runtime.progress import NULL_LISTENER
from tests.models.rankers.support import compute_dense_scores, generate_random_ratings, to_dense
from tests.support import build_fitted_model, build_model

RANKER_NAMES = [
    "ease",
    "ials",
    "rp3beta",
    "item-knn",
    "user-knn",
    "bpr",
    "graph-filter",
    "softmax-mf",
]


@pytest.fixture(scope="module")
def clustered_ratings():
    """Return two disjoint clusters (items a0 to a29 and b0 to b29), and one isolated user."""
    rng = np.random.default_rng(0)
    rows = [
        (f"{cluster}{user}", f"{cluster}{item}")
        for cluster in "ab"
        for user in range(150)
        for item in rng.choice(30, 8, replace=False)
    ]
    rows += [("isolated", "c0"), ("isolated", "c1")]
    return pd.DataFrame(rows, columns=["user", "item"]).assign(rating=5)


@pytest.mark.parametrize("name", RANKER_NAMES)
def test_recommendations_and_similar_items_stay_within_the_cluster(clustered_ratings, name):
    params = {"n_factors": 2, "reg": 1} if name == "ials" else {}
    cfbench.fit(name, data=clustered_ratings, params=params).save("model")
    model = cfbench.load("model")
    for cluster in "ab":
        anonymous_top = model.top(None, 5, [f"{cluster}{item}" for item in range(6)])
        assert {item[0] for item, _ in [*anonymous_top, *model.top(f"{cluster}0", 5)]} == {cluster}
        assert not anonymous_top.fallback
        if name != "user-knn":  # It has no item similarities.
            assert set(model.similar(f"{cluster}0", n=5)["similar"].str[0]) == {cluster}
    assert model.top("isolated").fallback


@pytest.mark.parametrize("name", RANKER_NAMES)
def test_scores_are_independent_of_core_count_and_batch_size(name):
    train = generate_random_ratings(60_000, 5000, 4500)
    params = {"max_items": 800} if name == "ease" else {}
    params |= {"n_epochs": 2} if name in ("ials", "bpr", "softmax-mf") else {}
    queries, results = train.build_queries(np.arange(10, dtype=np.int32)), []
    queries = replace(queries, changed=np.arange(10) % 2 == 0)
    for core_count, batch_size in [(1, 10), (3, 1)]:
        with open_core_pool(core_count, NULL_LISTENER) as cores, TaskProgress(cores).acquire_core():
            model = build_fitted_model(name, train, **params)
            batches = [
                csr_array(model.scores(queries.select_rows(rows)))
                for rows in iter_chunks(10, batch_size)
            ]
        results.append(np.vstack([batch.toarray() for batch in batches]))
    assert results[0].any()
    np.testing.assert_array_equal(*results)


@pytest.mark.parametrize("name", RANKER_NAMES)
def test_state_with_wrong_item_count_is_rejected(train, name):
    state = build_fitted_model(name, train).get_state()
    build_model(name).set_state(state, train.n_users, train.n_items)
    with pytest.raises(ValueError, match=r"expected|not a CSR matrix of shape"):
        build_model(name).set_state(state, train.n_users, train.n_items - 1)


@pytest.mark.parametrize("name", RANKER_NAMES)
@pytest.mark.parametrize("params", [{"half_life": 1e-3}, {"values": "raw"}])
def test_zero_confidence_weights_give_finite_scores(train, name, params):
    train = replace(train, values=np.where(train.users % 2, 0, train.values))
    model = build_fitted_model(name, train, **params)
    assert all(
        np.isfinite(compute_dense_scores(model, train, changed)).all() for changed in (False, True)
    )


@pytest.mark.parametrize("name", RANKER_NAMES)
def test_unknown_user_falls_back_to_popular_items(ratings, name):
    actual, expected = (
        cfbench.fit(model, data=ratings).recommend("new", n=20) for model in (name, "popular")
    )
    assert actual["item"].equals(expected["item"])


def test_implicit_feedback_is_evaluated_by_ranking_only(cli, ratings):
    ratings[["user", "item"]].to_csv("clicks.csv", index=False)
    config_path = cli("init", "clicks.csv", "--feedback", "implicit").err.split()[-1]
    stdout = cli("run", config_path).out
    assert "RMSE" not in stdout
    assert all(name in stdout for name in ["ease", "ials", "rp3beta", "auto-rank", "popular"])
    result = cfbench.run(config_path, models="popular")
    assert (
        result.ranking["users"][0] == result.predictions.query("split == 'test'")["user"].nunique()
    )
    assert "auto-rank" in cli("report", "results").out
    assert "has none" in cli.run_refused("run", config_path, "--models", "svd-sgd")
    assert "has none" in cli.run_refused("fit", "auto", "--config", config_path, "-o", "model")
    assert not Path("model").exists()


def test_history_matrix_supports_the_value_transforms_of_built_in_rankers(train):
    histories = train.histories
    raw, binary = (histories.matrix(train.n_items, values).toarray() for values in ("raw", "auto"))
    np.testing.assert_array_equal(raw, to_dense(train, train.values))
    np.testing.assert_array_equal(raw, histories.matrix(train.n_items).toarray())
    np.testing.assert_array_equal(binary, raw > 0)
    np.testing.assert_allclose(histories.matrix(train.n_items, "log").toarray(), np.log1p(raw))
