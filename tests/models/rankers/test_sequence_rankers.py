"""Compare trending, repeat, markov and recurrent with reference implementations."""

from collections import Counter
from copy import replace

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

from cfbench.config.data import DataSettings
from cfbench.config.split import parse_split
from cfbench.data.loading import load_dataset
from cfbench.models.rankers import recurrent
from tests.support import DAY, build_fitted_model, build_model, build_split, load_test_dataset


def build_temporal_train(frame):
    settings = DataSettings(path="frame", feedback="implicit")
    return build_split(load_dataset(settings, parse_split("temporal"), frame), "temporal").train


@pytest.fixture(scope="module")
def orders():
    """Return events in baskets of a few items, with repeated purchases."""
    rng = np.random.default_rng(0)
    users, items, days = (rng.integers(n, size=700) for n in (25, 30, 12))
    return pd.DataFrame({"user": users, "item": items, "time": 1.5e9 + DAY * days})


@pytest.fixture(scope="module")
def train(orders):
    return build_temporal_train(orders)


def build_all_queries(train):
    return train.build_queries(np.arange(train.n_users, dtype=np.int32))


def compute_dense_scores(model, queries):
    scores = model.scores(queries)
    return scores.toarray() if scipy.sparse.issparse(scores) else scores


def get_baskets(train, user):
    history = train.histories.select_users(slice(user, user + 1))
    return [history.items[history.times == time].tolist() for time in np.unique(history.times)]


def test_trending_counts_only_the_latest_event_per_user_and_item(train):
    histories, expected = train.histories, np.zeros(train.n_items)
    events = zip(histories.users, histories.items, histories.times, strict=True)
    latest_times = {(user, item): time for user, item, time in events}
    for (_, item), time in latest_times.items():
        expected[item] += 0.5 ** ((train.end_timestamp - time) / DAY / 3)
    scores = build_fitted_model("trending", train, half_life=3).scores(build_all_queries(train))
    np.testing.assert_allclose(scores[5], expected / expected.sum(), rtol=1e-5)


def test_repeat_sums_decayed_event_counts_per_user(train):
    expected = np.zeros((train.n_users, train.n_items))
    for user in range(train.n_users):
        for basket_age, basket in enumerate(reversed(get_baskets(train, user))):
            np.add.at(expected[user], basket, 0.6**basket_age)
    model = build_fitted_model("repeat", train, decay=0.6)
    np.testing.assert_allclose(compute_dense_scores(model, build_all_queries(train)), expected)
    assert "repeats: true" in model.remarks()[0]


@pytest.mark.parametrize(("decay", "window", "reverse"), [(0.7, 8, 0.2), (0.9, 2, 0), (0, 3, 1)])
def test_markov_matches_reference_transition_counts(train, decay, window, reverse):
    transitions, histories = (
        np.zeros((train.n_items,) * 2),
        np.zeros((train.n_users, train.n_items)),
    )
    for user in range(train.n_users):
        baskets = get_baskets(train, user)
        for index, source_basket in enumerate(baskets):
            np.add.at(histories[user], source_basket, decay ** (len(baskets) - 1 - index))
            for gap, target_basket in enumerate(baskets[index + 1 : index + 1 + window]):
                weight = decay**gap / np.sqrt(len(source_basket) * len(target_basket))
                for (j, i), count in Counter(
                    (j, i) for j in source_basket for i in target_basket
                ).items():
                    transitions[j, i] += count * weight
                    transitions[i, j] += count * weight * reverse
    counts = 1 + np.bincount(train.histories.items)
    expected = histories @ (transitions / np.outer(counts**0.6, counts**0.2))
    model = build_fitted_model("markov", train, decay=decay, window=window, reverse=reverse)
    np.testing.assert_allclose(
        compute_dense_scores(model, build_all_queries(train)), expected, rtol=1e-4
    )


@pytest.mark.parametrize("name", ["repeat", "markov", "recurrent"])
def test_scores_are_invariant_to_item_order_within_baskets(train, name):
    queries, model = build_all_queries(train), build_fitted_model(name, train)
    histories = queries.histories
    order = np.lexsort(
        (np.random.default_rng(0).random(len(histories.items)), histories.times, histories.users)
    )
    shuffled = replace(queries, histories=replace(histories, items=histories.items[order]))
    assert (histories.items != histories.items[order]).any()
    np.testing.assert_allclose(
        compute_dense_scores(model, shuffled), compute_dense_scores(model, queries), rtol=1e-3
    )


@pytest.mark.parametrize("name", ["markov", "recurrent"])
def test_scores_are_zero_without_timestamps(orders, name):
    train = build_split(load_test_dataset(orders.drop(columns="time"), feedback="implicit")).train
    model = build_fitted_model(name, train)
    assert not compute_dense_scores(model, build_all_queries(train)).any()
    assert "needs times" in model.remarks()[0]


def test_recurrent_learns_second_order_transitions():
    """Each user steps through the items by +1 or by -1, modulo 40."""
    rng, rows = np.random.default_rng(0), []
    for user in range(400):
        start, direction = rng.integers(40), rng.choice([-1, 1])
        rows += [(user, (start + direction * step) % 40, 1.5e9 + step * DAY) for step in range(10)]
    settings = DataSettings(path="frame", feedback="implicit")
    frame = pd.DataFrame(rows, columns=["user", "item", "time"])
    split = build_split(
        load_dataset(settings, parse_split("leave-last-out"), frame), "leave-last-out"
    )
    test_set = split.get_ranking_test_set()
    model = build_fitted_model("recurrent", split.train, n_epochs=15, n_factors=32)
    scores, histories = model.scores(test_set.queries), test_set.queries.histories
    scores[histories.users, histories.items] = 0
    assert (scores.argmax(axis=1) == test_set.relevant_items.others).mean() > 0.95


def test_recurrent_gradient_matches_finite_differences(train):
    model = build_model("recurrent", n_factors=16, n_hidden=5, dropout=0, temperature=0.5)
    baskets = model._build_baskets(build_all_queries(train))
    trainer = recurrent._Trainer(model.params, baskets, train, np.random.default_rng(0))
    negatives, importance_weights = np.arange(0, 30, 2), np.linspace(1, 3, 15)

    def compute_loss(factors, biases, skip_weights, hidden_weights, output_weights):
        total = 0.0
        for user in range(3):
            user_baskets, sums = get_baskets(train, user), np.zeros((4, 16))
            for index, basket in enumerate(user_baskets[:-1]):
                basket_embedding = factors[basket].sum(axis=0) / np.sqrt(len(basket))
                sums = recurrent._DECAYS[:, None] * sums + basket_embedding
                states = (sums / np.sqrt(np.square(sums).mean(axis=1, keepdims=True))).ravel()
                user_factors = skip_weights @ states + output_weights @ np.maximum(
                    hidden_weights @ states, 0
                )
                exp_logits = np.exp(
                    factors @ user_factors / np.linalg.norm(user_factors) / 0.4 / 0.5 + biases[:, 0]
                )
                is_unseen = ~np.isin(negatives, np.concatenate(user_baskets[: index + 2]))
                negative_sum = exp_logits[negatives] @ (importance_weights * is_unseen)
                total += (
                    np.log1p(negative_sum / exp_logits[user_baskets[index + 1]]).sum()
                    / len(user_baskets[index + 1]) ** 0.5
                )
        return total

    basket_indices = np.setdiff1d(np.arange(baskets.user_indptr[3]), baskets.user_indptr[1:] - 1)
    trainer.accumulate_gradient(basket_indices, negatives, importance_weights)
    network, rng = [array.astype(float) for array in trainer.network], np.random.default_rng(1)
    for index, gradient in enumerate(trainer.gradient):
        step = 1e-6 * rng.normal(size=gradient.shape) * (gradient != 0).any(axis=0)
        loss_plus, loss_minus = (
            compute_loss(*network[:index], network[index] + sign * step, *network[index + 1 :])
            for sign in (1, -1)
        )
        assert (gradient * step).sum() == pytest.approx((loss_plus - loss_minus) / 2, rel=0.01)
