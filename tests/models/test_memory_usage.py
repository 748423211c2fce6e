import tracemalloc

import numpy as np
import pandas as pd
import pytest

from cfbench.config.split import RatioSplit
from cfbench.execution.split_cache import SplitCache, SplitKey
from tests.support import build_fitted_model, load_test_dataset


@pytest.fixture(scope="module")
def skewed_data():
    """Return (train, pairs), where one user has 20,000 ratings and one item has 200,000."""
    users = np.concatenate([np.arange(1, 200_001), np.zeros(20_000, int)])
    items = np.concatenate([np.zeros(200_000, int), np.arange(1, 20_001)])
    ratings = np.random.RandomState(0).randint(1, 6, len(users))
    dataset = load_test_dataset(pd.DataFrame({"user": users, "item": items, "rating": ratings}))
    split = SplitCache(dataset, RatioSplit(), None)[SplitKey(0, is_all_train=True)]
    return split.train, split.pairs.select_rows(slice(None, None, 1000))


@pytest.mark.parametrize(
    ("name", "params"),
    [
        ("knn-baseline", {}),
        ("knn-means", {"sim_options": {"name": "pearson", "user_based": False}}),
        ("slope-one", {}),
        ("svd-als2", {"n_factors": 20, "n_epochs": 1}),
        ("svdpp", {"n_epochs": 1}),
        ("bayesian-mf", {"n_sweeps": 2}),
    ],
)
def test_peak_memory_is_bounded_for_high_degree_users_and_items(skewed_data, name, params):
    train, pairs = skewed_data
    tracemalloc.start()
    try:
        predictions = build_fitted_model(name, train, **params).predict(pairs)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert np.isfinite(predictions).all()
    assert peak < 400e6  # one float32 matrix of the 20,000 items would be 1.6 GB
