import numpy as np
import pandas as pd

from cfbench.data.interactions import Pairs
from cfbench.models.auto_rating import neighbour_residuals
from cfbench.models.auto_rating.neighbour_residuals import compute_neighbour_residuals
from cfbench.testing import make_example_ratings
from tests.support import build_train_and_pairs


def test_neighbour_residuals_match_dense_reference():
    train, pairs = build_train_and_pairs(make_example_ratings())
    interactions, residuals = np.zeros((2, train.n_users, train.n_items))
    interactions[train.users, train.items], residuals[train.users, train.items] = 1, train.values
    counts = interactions.sum(axis=0) + 5
    similarity = (
        (interactions.T @ interactions)
        / np.sqrt(np.outer(counts, counts))
        * (1 - np.eye(train.n_items))
    )
    means, _ = compute_neighbour_residuals(pairs, train, train.by_user)
    for column, (power, damping) in enumerate([(2, 0.1), (4, 0.01)]):
        expected = (residuals @ similarity**power) / (interactions @ similarity**power + damping)
        known_pairs = pairs.select_rows(pairs.known)
        np.testing.assert_allclose(
            means[pairs.known, column], expected[known_pairs.users, known_pairs.items]
        )
    assert not means[~pairs.known].any()


def test_single_user_results_equal_batch_results():
    train, _ = build_train_and_pairs(make_example_ratings())
    users, items = np.indices((train.n_users, train.n_items), np.int32).reshape(2, -1)
    batch_results = compute_neighbour_residuals(Pairs(users, items), train, train.by_user)
    for user in range(train.n_users):
        is_user_row = users == user
        user_results = compute_neighbour_residuals(
            Pairs(users[is_user_row], items[is_user_row]), train, train.by_user
        )
        np.testing.assert_array_equal(user_results, [array[is_user_row] for array in batch_results])


def test_cost_for_one_user_is_not_quadratic_in_the_longest_history(monkeypatch):
    long_history = pd.DataFrame(
        {"user": "1000", "item": [f"x{n}" for n in range(3000)], "rating": 3}
    )
    train, _ = build_train_and_pairs(
        pd.concat([make_example_ratings()[list(long_history)], long_history])
    )
    total_costs, partition_by_cost = [], neighbour_residuals.partition_by_cost
    monkeypatch.setattr(
        neighbour_residuals,
        "partition_by_cost",
        lambda costs, budget: total_costs.append(costs.sum()) or partition_by_cost(costs, budget),
    )
    items = np.arange(train.n_items, dtype=np.int32)
    user = np.full_like(items, np.argsort(train.user_counts)[-2])
    compute_neighbour_residuals(Pairs(user, items), train, train.by_user)
    assert total_costs[0] < train.user_counts.max() ** 2 / 10
