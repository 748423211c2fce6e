"""Fold-in, concurrent calls and similar items, for each model family that takes a history."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

import cfbench
from tests.support import ROOT

ITEM_BASED_PARAMS = {"sim_options.user_based": False, "k": 3}
FOLD_IN_MODELS = {
    **{name: {} for name in ["baseline-mean", "baseline-als", "svd-als2", "svdpp", "nmf"]},
    **{name: {} for name in ["ease", "ials", "rp3beta", "auto-rank", "auto"]},
    "bayesian-mf": {"n_sweeps": 40},
    "knn-basic": ITEM_BASED_PARAMS,
    "knn-baseline": ITEM_BASED_PARAMS,
}


@pytest.fixture(scope="module")
def clustered_ratings():
    """Two clusters: users rate items of their own parity more often, and higher."""
    rng = np.random.default_rng(0)
    is_same_cluster = np.add.outer(np.arange(150), np.arange(40)) % 2 == 0
    users, items = np.nonzero(
        rng.random(is_same_cluster.shape) < np.where(is_same_cluster, 0.5, 0.12)
    )
    values = np.where(is_same_cluster[users, items], 4, 1) + rng.integers(2, size=len(users))
    frame = pd.DataFrame({"user": users, "item": items, "rating": values}).astype(
        {"user": str, "item": str}
    )
    return frame.assign(time=1_400_000_000 + 86_400 * rng.integers(3, size=len(frame)))


@pytest.fixture(scope="module", params=FOLD_IN_MODELS)
def model(request, clustered_ratings, tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "model"
    cfbench.fit(
        request.param, data=clustered_ratings, params=FOLD_IN_MODELS[request.param], save_to=path
    )
    return cfbench.load(path)


def build_history(user, parity):
    positive_rows = [(user, str(item + parity), 5) for item in range(0, 12, 2)]
    return [*positive_rows, (user, str(1 - parity), 1), (user, "unknown item", 3)]


def test_new_user_gets_items_from_the_cluster_of_their_history(model):
    before = model.recommend(n=2)
    history = [*build_history("even", 0), *build_history("odd", 1), ("cold", "unknown item", 5)]
    top = model.recommend(n=4, history=history)
    assert top.attrs["unknown_users"] == ["cold"]
    assert top["fallback"].equals(top["user"] == "cold")
    assert not set(zip(top["user"], top["item"], strict=True)) & {row[:2] for row in history}
    for parity, user in enumerate(["even", "odd"]):
        user_rows = top[top["user"] == user]
        if "baseline-" not in model.spec.name:
            assert (user_rows["item"].astype(int) % 2 == parity).all()
        top_items = model.top(
            user, 4, history={item: rating for _, item, rating in build_history(user, parity)}
        )
        assert [score for _, score in top_items] == pytest.approx(
            user_rows["score"].tolist(), abs=1e-4
        )
    predicted = model.predict(top[["user", "item"]], history=history)["prediction"]
    expected = top["score"].clip(1, 5) if model.spec.tags.gives_ratings else top["score"]
    assert predicted.tolist() == pytest.approx(expected.tolist(), abs=1e-5)
    assert model.recommend(n=2).equals(before)


def test_known_user_history_is_merged_with_stored_ratings(model, clustered_ratings):
    stored_rows = clustered_ratings.query("user == '0'")
    updated_row = (
        stored_rows[:1].assign(rating=stored_rows["rating"].iloc[0] % 5 + 1).drop(columns="time")
    )
    new_rows = pd.concat([updated_row, model.recommend("0", 1)[["user", "item"]].assign(rating=5)])
    merged = model.recommend(["0", "1"], history=new_rows)
    expected = model.recommend(history=pd.concat([stored_rows[1:], new_rows]).assign(user="clone"))
    assert merged["score"][:10].tolist() == pytest.approx(expected["score"].tolist(), abs=1e-4)
    assert merged[10:].reset_index(drop=True).equals(model.recommend("1"))


def test_concurrent_top_calls_match_recommend(model):
    users = [*map(str, range(30)), "new"]
    model.save("copy.model")
    # A newly loaded model has empty caches, which the threads then race to fill.
    loaded_model, barrier = cfbench.load("copy.model"), threading.Barrier(6)
    with ThreadPoolExecutor(6, initializer=barrier.wait) as pool:
        lists = list(pool.map(lambda user: loaded_model.top(user, 5), users * 3))
    assert lists == [model.top(user, 5) for user in users] * 3
    expected = model.recommend(users, n=80).groupby("user")
    for user, top_items in zip(users, lists, strict=False):
        user_rows = expected.get_group(user).set_index("item")["score"]
        assert [score for _, score in top_items] == pytest.approx(user_rows[:5].tolist(), abs=1e-4)
        assert dict(top_items) == pytest.approx(
            user_rows[list(dict(top_items))].to_dict(), abs=1e-4
        )


def test_similar_items_are_in_the_same_cluster(model):
    if model.spec.name.startswith("baseline-"):
        with pytest.raises(cfbench.InputError, match=f"{model.spec.name} cannot list similar"):
            model.similar("1")
        return
    similar = model.similar(n=3)
    assert list(similar) == ["item", "rank", "similar", "score"]
    assert (similar["item"] != similar["similar"]).all()
    assert ((similar["item"].astype(int) - similar["similar"].astype(int)) % 2 == 0).mean() > 0.9


@pytest.mark.parametrize("name", ["slope-one", "knn-means", "co-clustering", "ensemble-ridge"])
def test_model_without_fold_in_rejects_a_history(cli, ratings, name):
    cli("fit", name, "--data", "ratings.csv", "-o", "model")
    assert f"{name} cannot take a history" in cli.run_refused(
        "recommend", "model", "--history", "ratings.csv"
    )


def test_invalid_history_and_format_1_model_are_rejected(clustered_ratings):
    model = cfbench.fit("svd-sgd", data=clustered_ratings)
    for history, expected in [({"1": 50}, "a rating of 50"), (["1"], "maps items to ratings")]:
        with pytest.raises(cfbench.InputError, match=expected):
            model.top("new", history=history)
    format_1_model = cfbench.load(ROOT / "tests/fixtures/format-1/families/svdpp.model")
    with pytest.raises(cfbench.InputError, match="fit it again"):
        format_1_model.top("new", history={"1": 5})
    assert len(format_1_model.similar(n=1)) == len(format_1_model.item_ids)


def test_fold_in_rmse_is_close_to_refit_rmse(find_real_data):
    ratings = pd.read_csv(
        find_real_data("ml-100k.data"), sep="\t", names=["user", "item", "rating", "time"]
    )
    is_new, is_test = ratings["user"] % 5 == 3, ratings.index % 5 == 0
    test, history = ratings[is_new & is_test], ratings[is_new & ~is_test]
    refit = cfbench.fit("bayesian-mf", data=ratings[~is_test]).predict(test)
    folded_in = cfbench.fit("bayesian-mf", data=ratings[~is_new & ~is_test]).predict(
        test, history=history
    )
    rmses = [
        np.sqrt(np.mean((frame["prediction"] - test["rating"].to_numpy()) ** 2))
        for frame in (refit, folded_in)
    ]
    assert rmses[1] < rmses[0] + 0.01
