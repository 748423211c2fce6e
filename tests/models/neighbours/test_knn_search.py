"""Compare each neighbour search strategy with a brute-force search, including ties."""

import numpy as np
import pandas as pd
import pytest

from cfbench.models.neighbours import knn_kernels, knn_search
from tests.support import build_fitted_model, build_train_and_pairs


def generate_skewed_data(levels, n_users=300, n_items=120):
    rng = np.random.default_rng(0)
    probabilities = np.outer(rng.uniform(0.3, 1, n_users), np.geomspace(1, 0.02, n_items))
    users, items = np.nonzero(rng.random(probabilities.shape) < probabilities)
    ratings = rng.choice(levels, len(users))
    return build_train_and_pairs(
        pd.DataFrame({"user": users, "item": items, "rating": ratings}), 400
    )


def predict_brute_force(train, pairs, k, min_support):
    matrix = np.full((train.n_users, train.n_items), np.nan)
    matrix[train.users, train.items] = train.values
    for user, item in zip(pairs.users, pairs.items, strict=True):
        raters = train.users[train.items == item]
        squared_differences = np.square(matrix[raters] - matrix[user])
        counts = np.isfinite(squared_differences).sum(axis=1)
        similarity = (
            1
            / (np.nansum(squared_differences, axis=1) / counts.clip(1) + 1)
            * (counts >= min_support)
        )
        similarity[raters == user] = 1
        nearest = np.argsort(-similarity, kind="stable")[:k]
        weights = similarity[nearest]
        yield (
            weights @ matrix[raters[nearest], item] / weights.sum() if weights.any() else train.mean
        )


@pytest.mark.parametrize(("k", "min_support"), [(1, 1), (7, 1), (40, 4)])
@pytest.mark.parametrize(
    ("levels", "shape", "uses_dense_rows"),
    [
        (np.arange(1, 6), (300, 120), True),
        (np.arange(-4, 7) / 2, (300, 120), True),
        (np.arange(1, 6), (knn_kernels.TILE_SIZE + 500, 60), True),
        (np.array([1, 2, 11, 21, 30, 31]), (40, 3000), True),  # The sums exceed 16 bits.
        (np.arange(1, 20) / 4, (300, 120), False),
        (np.arange(0, 101, 10), (300, 120), False),
    ],
    ids=["integers", "half-steps", "two-tiles", "large-differences", "quarter-steps", "percent"],
)
def test_large_and_small_searches_match_brute_force(
    monkeypatch, levels, shape, uses_dense_rows, k, min_support
):
    train, pairs = generate_skewed_data(levels, *shape)
    pairs = pairs.select_rows(pairs.known)
    model = build_fitted_model("knn-basic", train, k=k, sim_options={"min_support": min_support})
    small_search_predictions = model.predict(pairs)
    np.testing.assert_allclose(
        small_search_predictions,
        list(predict_brute_force(train, pairs, k, min_support)),
        atol=1e-12,
    )

    dense_rows, build_dense_rows = [], knn_search._build_dense_rows
    monkeypatch.setattr(knn_search, "_LARGE_SEARCH_TERM_COUNT", 0)
    monkeypatch.setattr(knn_search, "_LARGE_SEARCH_QUERIES_PER_RATING", 0)
    monkeypatch.setattr(
        knn_search,
        "_build_dense_rows",
        lambda *args: dense_rows.append(build_dense_rows(*args)) or dense_rows[0],
    )
    np.testing.assert_array_equal(model.predict(pairs), small_search_predictions)
    assert (dense_rows[0] is not None) == uses_dense_rows


@pytest.mark.parametrize("similarity", ["msd", "pearson", "pearson_baseline"])
def test_large_search_matches_small_search_for_folded_in_users(monkeypatch, similarity):
    (train, _), (history, pairs) = (
        generate_skewed_data(np.arange(6)),
        generate_skewed_data(np.arange(6), 30, 40),
    )
    options = {"name": similarity, "user_based": False}
    model = build_fitted_model("knn-means", train, k=5, sim_options=options).with_history(
        history, train
    )
    expected = model.predict(pairs := pairs.select_rows(pairs.known))
    monkeypatch.setattr(knn_search, "_LARGE_SEARCH_TERM_COUNT", 0)
    monkeypatch.setattr(knn_search, "_LARGE_SEARCH_QUERIES_PER_RATING", 0)
    np.testing.assert_array_equal(model.predict(pairs), expected)
