from copy import replace

import numpy as np
import pytest

from tests.models.rankers.support import (
    compute_dense_scores,
    get_item_weights,
    keep_top_k_per_row,
    to_dense,
)
from tests.support import build_fitted_model


@pytest.mark.parametrize(("alpha", "beta", "k"), [(1, 0.5, 1000), (0.6, 0, 1000), (0.8, 0.3, 7)])
def test_rp3beta_matches_three_step_random_walk(train, alpha, beta, k):
    x = to_dense(train, 1)
    weights = (x / x.sum(axis=0)).T ** alpha @ (x / x.sum(axis=1, keepdims=True)) ** alpha
    weights /= x.sum(axis=0) ** beta
    np.fill_diagonal(weights, 0)
    model = build_fitted_model("rp3beta", train, alpha=alpha, beta=beta, k=k)
    actual_weights = get_item_weights(model, train)
    np.testing.assert_allclose(np.sort(actual_weights)[:, -k:], np.sort(weights)[:, -k:], rtol=1e-5)
    np.testing.assert_allclose(
        compute_dense_scores(model, train), x @ (weights * (actual_weights > 0)), atol=1e-5
    )


@pytest.mark.parametrize("normalize", [False, True])
def test_dacrema_variant_matches_reference(train, normalize):
    # Use ratings without ties, so that the top k entries are unique.
    train = replace(train, values=np.random.default_rng(0).uniform(1, 5, len(train)))
    x, interactions = to_dense(train, train.values), to_dense(train, 1)
    weights = (interactions / interactions.sum(axis=0)).T ** 0.8 @ (
        x / x.sum(axis=1, keepdims=True)
    ) ** 0.8
    weights /= interactions.sum(axis=0) ** 0.3
    np.fill_diagonal(weights, 0)
    weights = keep_top_k_per_row(weights, 7)
    if normalize:
        weights /= weights.sum(axis=1, keepdims=True).clip(1e-30)
    params = {"alpha": 0.8, "beta": 0.3, "k": 7, "values": "raw", "normalize": normalize}
    actual_weights = get_item_weights(
        build_fitted_model("rp3beta", train, variant="dacrema", **params), train
    )
    np.testing.assert_allclose(
        np.sort(actual_weights.T), np.sort(keep_top_k_per_row(weights.T, 7)), rtol=1e-5
    )
    np.testing.assert_allclose(
        actual_weights[actual_weights > 0], weights[actual_weights > 0], rtol=1e-5
    )
