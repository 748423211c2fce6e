import numpy as np
from scipy.special import softmax

from tests.models.rankers.support import (
    compute_dense_scores,
    generate_random_ratings,
    normalize_rows,
    to_dense,
)
from tests.support import build_fitted_model


def test_softmax_mf_matches_reference_adam_updates():
    train = generate_random_ratings(1500, 130, 40)  # Fewer items than negatives: no sampling.
    params = {"n_factors": 6, "temperature": 0.2, "popularity_power": 0.7, "learning_rate": 0.3}
    initial_model, x = (
        build_fitted_model("softmax-mf", train, n_epochs=0, **params),
        to_dense(train, 1),
    )
    factors = [
        matrix[:, :6].astype(float)
        for matrix in (initial_model.user_factors, initial_model.item_factors)
    ]
    momenta, variances = [0, 0], [0, 0]

    def compute_logits():
        return (1 + normalize_rows(factors[0]) @ normalize_rows(factors[1]).T) / 0.2 + 0.7 * np.log(
            x.sum(axis=0)
        )

    for step, learning_rate in enumerate([0.3, 0.3, 0.3, 0.15], 1):
        p, q = map(normalize_rows, factors)
        errors = x - x.sum(axis=1, keepdims=True) * softmax(compute_logits(), axis=1)
        for index, (unit_factors, unit_gradient) in enumerate([(p, errors @ q), (q, errors.T @ p)]):
            tangent_gradient = unit_gradient - unit_factors * (unit_gradient * unit_factors).sum(
                axis=1, keepdims=True
            )
            gradient = tangent_gradient / np.linalg.norm(factors[index], axis=1, keepdims=True)
            momenta[index] = 0.4 * momenta[index] + 0.6 * gradient
            variances[index] = 0.9 * variances[index] + 0.1 * (gradient**2).sum(
                axis=1, keepdims=True
            )
            gradient_rms = np.sqrt(variances[index] / (1 - 0.9**step))
            factors[index] = (
                factors[index] + learning_rate * momenta[index] / (1 - 0.4**step) / gradient_rms
            )
    model = build_fitted_model("softmax-mf", train, n_epochs=4, **params)
    np.testing.assert_allclose(compute_dense_scores(model, train), compute_logits(), atol=5e-3)
