"""Reference implementations, data and assertions that several model packages' tests share."""

import numpy as np
import pandas as pd

from cfbench._runtime.blas_threads import limit_blas_threads
from cfbench.datasets.synthetic_ratings import DatasetShape, generate_ratings


def solve_ridge(design, targets, reg):
    stacked = np.vstack([design, np.sqrt(reg) * np.eye(design.shape[1])])
    with limit_blas_threads():  # BLAS threads slow down small systems.
        return np.linalg.lstsq(stacked, np.append(targets, np.zeros(design.shape[1])), rcond=1e-12)[
            0
        ]


def fit_regression_biases(train, reg):
    one_hot = [np.eye(train.n_users)[train.users], np.eye(train.n_items)[train.items]]
    weights = solve_ridge(np.hstack([np.ones((len(train), 1)), *one_hot]), train.values, reg)
    return weights[0], weights[1 : 1 + train.n_users], weights[1 + train.n_users :]


def predict_reference(pairs, offset, user_bias, item_bias, p=None, q=None):
    """Return offset + user bias + item bias + p·q for each pair. Unknown ids contribute 0."""
    return [
        offset
        + (user_bias[u] if u >= 0 else 0)
        + (item_bias[i] if i >= 0 else 0)
        + (p[u] @ q[i] if p is not None and min(u, i) >= 0 else 0)
        for u, i in zip(pairs.users, pairs.items, strict=True)
    ]


def generate_frame(half_stars):
    users, items, ratings = generate_ratings(DatasetShape(6000, 400, 150, user_sigma=1), seed=5)
    decrements = np.random.RandomState(0).randint(2, size=len(ratings)) / 2 * half_stars
    return pd.DataFrame({"user": users, "item": items, "rating": ratings - decrements})


def assert_close(actual, expected, tolerance):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance)
