import tracemalloc

import numpy as np
import pytest

import cfbench
from cfbench._runtime.parallel import CorePool, TaskProgress
from tests.models.rankers.support import compute_dense_scores, generate_random_ratings, to_dense
from tests.support import build_fitted_model


@pytest.mark.parametrize(
    "params", [{"reg": 20}, {"reg": 1e-3}, {"target": "liked", "values": "raw", "reg": 50}]
)
def test_ease_matches_per_item_ridge_regression(train, params):
    x = to_dense(train, train.values if "values" in params else 1)
    targets = x * to_dense(train, train.values >= 4) if "target" in params else x
    scores = compute_dense_scores(build_fitted_model("ease", train, **params), train)
    for item in range(0, train.n_items, 9):
        other_columns = np.delete(x, item, axis=1)
        gram = other_columns.T @ other_columns + params["reg"] * np.eye(train.n_items - 1)
        expected = other_columns @ np.linalg.solve(gram, other_columns.T @ targets[:, item])
        np.testing.assert_allclose(scores[:, item], expected, atol=2e-4)


@pytest.mark.parametrize("n_users", [400, 3000])
@pytest.mark.parametrize("target", ["all", "liked"])
@pytest.mark.parametrize("reg", [300, 0.01])
def test_memory_estimate_bounds_peak_memory(n_users, target, reg):
    train, params = generate_random_ratings(12_000, n_users, 1800), {"reg": reg, "target": target}
    # Exclude compilation from the peak.
    build_fitted_model("ease", generate_random_ratings(50, 10, 10), **params)
    tracemalloc.start()
    with TaskProgress(CorePool(1)).acquire_core():
        model = build_fitted_model("ease", train, **params)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak <= model.memory_needed(n_users, 1800, len(train)) < 2 * peak


def test_max_items_keeps_the_most_rated_items_and_is_reported(cli, ratings):
    completed = cli(
        "fit", "ease", "--data", "ratings.csv", "--param", "max_items=10", "-o", "model"
    )
    assert "kept the 10 most rated of 80 items" in completed.err
    recommendations = cfbench.load("model").recommend(n=80)
    personalized = recommendations.groupby("user").filter(
        lambda rows: (rows["score"].abs() < 1e-15).any()
    )
    most_rated = ratings["item"].value_counts().index[:10]
    assert set(personalized.query("abs(score) > 1e-15")["item"]) == set(most_rated)
