"""The adapters' output, compared with Cornac models that are fitted on Cornac's own data sets."""

from copy import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import cfbench
from cfbench.config.data import DataSettings
from cfbench.config.split import LeaveLastOutSplit
from cfbench.data.loading import load_dataset
from cfbench.errors import ModelError
from cfbench.models.scoring.factory import create_scorer
from cfbench.testing import make_example_ratings
from tests.needs_cornac import needs_torch
from tests.support import (
    IMPLICIT,
    build_fitted_model,
    build_split,
    generate_orders,
    load_test_dataset,
    to_rows,
)

cornac = pytest.importorskip("cornac", reason="needs the cornac extra")
SMALL_NETWORK = {"n_epochs": 1, "n_sample": 8, "batch_size": 32}


def torch_case(*values):
    return pytest.param(*values, marks=needs_torch)


@pytest.fixture(scope="module")
def split():
    return build_split(load_test_dataset(make_example_ratings()))


@pytest.fixture(scope="module")
def orders():
    """Return order lines that are not in time order."""
    return generate_orders()[:600].sample(frac=1, random_state=0)


@pytest.fixture(scope="module")
def order_split(orders):
    dataset = load_dataset(DataSettings(path="frame", **IMPLICIT), LeaveLastOutSplit(), orders)
    return build_split(dataset, "leave-last-out", repeats=True)


def score_all_items(model, train, queries):
    items = np.tile(np.arange(train.n_items, dtype=np.int32), (len(queries), 1))
    return create_scorer(model, train).score_items(queries, items)


def as_unknown_users(queries):
    return replace(queries, users=np.full_like(queries.users, -9), changed=queries.users >= 0)


def fit_reference(name, split, **params):
    rows = to_rows(split.dataset)
    dataset = cornac.data.Dataset.from_uir([rows[row] for row in split.event_rows.train], seed=0)
    return getattr(cornac.models, name)(seed=0, verbose=False, **params).fit(dataset)


@pytest.mark.parametrize(
    ("name", "params"),
    [
        *((name, {}) for name in ("MF", "SVD", "PMF", "NMF", "BaselineOnly", "UserKNN", "ItemKNN")),
        ("NMF", {"use_bias": True}),
    ],
)
def test_predictions_equal_cornac_rate(split, name, params):
    model = build_fitted_model(f"cornac:{name}", split.train, **params)
    reference, rows = fit_reference(name, split, **params), to_rows(split.dataset)
    pairs = split.pairs.select_rows(split.part_slices["test"])
    predictions = create_scorer(model, split.train, clip=True).predict(pairs)
    assert (pairs.users < 0).any()
    for row, prediction in zip(split.rows[split.part_slices["test"]], predictions, strict=True):
        user = reference.uid_map.get(rows[row][0], reference.num_users)
        item = reference.iid_map.get(rows[row][1], reference.num_items)
        if name == "BaselineOnly" and user == reference.num_users and item < reference.num_items:
            expected = reference.global_mean + reference.i_biases[item]  # Its `rate` raises.
        else:
            expected = reference.rate(user, item)
        assert prediction == pytest.approx(expected, abs=1e-6)

    users, n_items = np.array([0, 7, -5], np.int32), split.train.n_items
    by_pair = model.predict(cfbench.Pairs.from_product(users, n_items)).reshape(3, n_items)
    assert_allclose(model.score_users(users, n_items), by_pair, atol=1e-5)


def test_bpr_scores_equal_cornac_score_and_unknown_users_get_the_fallback(split):
    train, reference = split.train, fit_reference("BPR", split)
    model = build_fitted_model("cornac:BPR", train)
    assert not model.tags.gives_ratings
    assert not model.tags.takes_history
    queries = train.build_queries(np.array([3, -5], np.int32))
    expected = reference.score(reference.uid_map[train.user_ids[3]])
    item_order = [reference.iid_map[item] for item in train.item_ids]
    assert_array_equal(score_all_items(model, train, queries)[0], expected[item_order])
    top = create_scorer(model, train).recommend(queries, 5)
    assert top.is_fallback.tolist() == [False, True]
    assert_array_equal(top.item_indices[1], train.items_by_popularity[:5])


@pytest.mark.parametrize("values", ["auto", "raw"])
def test_ease_has_the_lists_and_metrics_of_the_native_ease(ratings, values):
    models = [
        {"name": "ease", "params": {"reg": 50, "values": values}},
        {"name": "cornac:EASE", "params": {"lamb": 50, "posB": False, "values": values}},
    ]
    # The cv events change the histories, so this covers fold-in too.
    config = {"split": {"kind": "leave-last-out", "cv": True}, "ranking": {"k": 5}}
    result = cfbench.run({**config, "models": models}, data=ratings)
    for frame in (result.lists, result.ranking):
        native, adapted = (
            frame[frame["model"] == model["name"]].drop(columns="model").reset_index(drop=True)
            for model in models
        )
        assert len(native)
        pd.testing.assert_frame_equal(adapted, native)


@pytest.mark.parametrize(
    ("name", "params"),
    [
        ("EASE", {"values": "log"}),
        ("ItemKNN", {}),
        ("SPop", {}),
        ("GPTop", {}),
        ("TIFUKNN", {"n_neighbors": 5}),
        torch_case("VAECF", {"n_epochs": 1}),
        torch_case("BiVAECF", {"n_epochs": 1}),
        torch_case("RecVAE", {"n_epochs": 1, "hidden_dim": 8, "latent_dim": 4}),
        torch_case("SASRec", {**SMALL_NETWORK, "embedding_dim": 8, "max_len": 5}),
        torch_case("GRU4Rec", {**SMALL_NETWORK, "layers": [8]}),
    ],
)
def test_history_of_an_unknown_user_reproduces_the_training_user_scores(split, name, params):
    train = split.train
    model = build_fitted_model(f"cornac:{name}", train, **params)
    assert model.tags.takes_history
    queries = train.build_queries(np.array([40, 2, 17], np.int32))
    expected = score_all_items(model, train, queries)
    assert not np.allclose(expected[0], expected[1], rtol=1e-4)
    actual = score_all_items(model, train, as_unknown_users(queries))
    assert_allclose(actual, expected, rtol=1e-5, atol=1e-7)
    assert_array_equal(score_all_items(model, train, queries), expected)

    empty = train.build_queries(np.array([-5], np.int32))
    changed_empty = replace(empty, changed=np.ones(1, bool))
    fallback = np.full(train.n_items, train.mean) if name == "ItemKNN" else train.popularity
    assert_allclose(score_all_items(model, train, changed_empty)[0], fallback)


def select_training_orders(orders):
    is_train = orders["time"] < orders.groupby("user")["time"].transform("max")
    is_train |= orders.groupby("user")["time"].transform("nunique") == 1
    return orders[is_train].sort_values("time", kind="stable")


def test_tifuknn_scores_equal_cornac_score_on_baskets(orders, order_split):
    train, events = order_split.train, select_training_orders(orders)
    rows = [(user, (user, time), item) for user, item, time in events.itertuples(index=False)]
    reference = cornac.models.TIFUKNN(n_neighbors=5).fit(cornac.data.BasketDataset.from_ubi(rows))
    model = build_fitted_model("cornac:TIFUKNN", train, n_neighbors=5, alpha=1)
    reference.alpha = 1  # Otherwise ties between neighbours shift all scores by a constant.
    item_order = [reference.iid_map[item] for item in train.item_ids]
    user_order = [reference.uid_map[user] for user in train.user_ids]
    expected_vectors = reference.user_vectors[np.ix_(user_order, item_order)]
    assert_array_equal(model.algorithm.user_vectors, expected_vectors)
    queries = train.build_queries(np.arange(train.n_users, dtype=np.int32))
    for user, scores in zip(train.user_ids, score_all_items(model, train, queries), strict=True):
        baskets = events[events["user"] == user].groupby("time")["item"]
        history = [[reference.iid_map[item] for item in basket] for _, basket in baskets]
        assert_array_equal(scores, reference.score(0, history)[item_order])


class NegativeScores(cornac.models.NextItemRecommender):
    """Scores the latest item 0, and each other item minus its cyclic distance from that one."""

    def score(self, user_idx, history_items, **kwargs):
        return -((np.arange(self.total_items) - history_items[-1]) % self.total_items)


def test_sequences_are_in_time_order_and_zero_and_negative_scores_rank(orders, order_split):
    cfbench.register("negative", NegativeScores)
    train = order_split.train
    model = build_fitted_model("negative", train)
    dataset, expected = model.algorithm.train_set, select_training_orders(orders)
    sequences = {
        dataset.user_ids[user]: [dataset.item_ids[item] for item in items]
        for [user], _, _, [[items]] in dataset.usi_iter()
    }
    assert sequences == expected.groupby("user")["item"].agg(list).to_dict()
    queries = order_split.get_ranking_test_set().queries
    top = create_scorer(model, train).recommend(as_unknown_users(queries), 3)
    latest = queries.histories.items[queries.histories.starts[1:] - 1]
    assert_array_equal(top.item_indices, (latest[:, None] + np.arange(3)) % train.n_items)
    assert (top.scores == [0, -1, -2]).all()
    assert not top.is_fallback.any()


@needs_torch
def test_fpmc_batches_equal_single_scores_for_known_and_unknown_users(order_split):
    train = order_split.train
    model = build_fitted_model("cornac:FPMC", train, **SMALL_NETWORK)
    queries = replace(train.build_queries(np.array([4, 4], np.int32)), users=np.array([4, -9]))
    history = train.histories.select_users(np.array([4])).items
    expected = [model.algorithm.score(user, history) for user in (4, train.n_users)]
    assert_allclose(model.scores(queries), expected, atol=1e-6)


@pytest.mark.parametrize(
    ("name", "params", "message"),
    [
        ("SPop", {}, "needs the order of the events"),
        ("EASE", {"values": "raw"}, "`values: raw` needs positive ratings, got a rating of 0"),
    ],
)
def test_unsuitable_ratings_fail_the_fit(ratings, name, params, message):
    frame = ratings.drop(columns="time").assign(rating=ratings["rating"] - 1)
    with pytest.raises(ModelError, match=message):
        build_fitted_model(f"cornac:{name}", build_split(load_test_dataset(frame)).train, **params)


@needs_torch
def test_gru4rec_rejects_a_batch_size_above_the_sequence_count(split):
    with pytest.raises(ModelError, match=r"batch_size must be at most \d+, .* got 512"):
        build_fitted_model("cornac:GRU4Rec", split.train)
