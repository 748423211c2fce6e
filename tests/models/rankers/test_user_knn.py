from copy import replace

import numpy as np
import pytest

from tests.models.rankers.support import (
    compute_dense_scores,
    keep_top_k_per_row,
    normalize_rows,
    to_dense,
)
from tests.support import build_fitted_model


@pytest.mark.parametrize(("k", "power", "item_power"), [(1000, 1, 0), (7, 2, 0.5)])
def test_user_knn_matches_weighted_sum_over_nearest_users(train, k, power, item_power):
    train = replace(train, values=np.random.default_rng(0).uniform(1, 5, len(train)))
    train = replace(train, history_loader=None)
    x = to_dense(train, train.values)
    unit_vectors = normalize_rows(x * train.item_counts ** (-item_power / 2))
    cosines = unit_vectors @ unit_vectors.T
    expected = keep_top_k_per_row(cosines, k) ** power @ x
    # Users with one item can tie at rank k.
    has_no_tie = np.isclose(cosines, -np.sort(-cosines)[:, [min(k, len(x)) - 1]]).sum(axis=1) == 1
    rows = has_no_tie if k < len(x) else slice(None)
    assert len(x[rows]) > len(x) / 2
    model = build_fitted_model(
        "user-knn", train, k=k, power=power, item_power=item_power, values="raw"
    )
    np.testing.assert_allclose(compute_dense_scores(model, train)[rows], expected[rows], rtol=1e-4)
