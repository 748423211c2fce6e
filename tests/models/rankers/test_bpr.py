import numpy as np
from scipy.special import expit

from tests.models.rankers.support import compute_dense_scores, generate_random_ratings
from tests.support import build_fitted_model


def test_bpr_matches_reference_sgd_updates():
    train, params = (
        generate_random_ratings(900, 60, 50),
        {"n_factors": 5, "learning_rate": 0.5, "reg": 0.02},
    )
    initial_model, rng = (
        build_fitted_model("bpr", train, n_epochs=0, **params),
        np.random.default_rng(0),
    )
    p, q = (
        matrix[:, :5].astype(float)
        for matrix in (initial_model.user_factors, initial_model.item_factors)
    )
    users = rng.permutation(60)
    indptr, items, _ = train.by_user.select_rows(users).arrays
    for _ in range(3):
        negatives = rng.integers(50, size=len(train), dtype=np.int32)
        for row, u in enumerate(users):
            user_slice = slice(indptr[row], indptr[row + 1])
            for i, j in zip(items[user_slice], negatives[user_slice], strict=True):
                if j not in items[user_slice]:
                    loss_derivative = expit(-p[u] @ (q[i] - q[j]))
                    factors = np.array([p[u], q[i], q[j]])
                    gradients = loss_derivative * np.array([q[i] - q[j], p[u], -p[u]])
                    p[u], q[i], q[j] = factors + 0.5 * (gradients - 0.02 * factors)
    model = build_fitted_model("bpr", train, n_epochs=3, **params)
    np.testing.assert_allclose(compute_dense_scores(model, train), p @ q.T, atol=1e-3)
