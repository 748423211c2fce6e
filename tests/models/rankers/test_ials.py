import numpy as np
import pytest

from tests.models.rankers.support import compute_dense_scores, to_dense
from tests.support import ROOT, build_fitted_model


def fit_reference_ials(p, interactions, unobserved_weight, observed_weight, target, regs, n_epochs):
    """Return the scores after `n_epochs` of ALS, in the parametrisation of other libraries.

    Each row solves (unobserved_weight·YᵀY + Σ observed_weight·y yᵀ + λI) x = Σ target·y.
    """
    user_regs, item_regs = regs

    def solve_factors(fixed_factors, interactions, regs):
        return np.array(
            [
                np.linalg.solve(
                    fixed_factors.T * (unobserved_weight + observed_weight * row) @ fixed_factors
                    + reg * np.eye(fixed_factors.shape[1]),
                    target * row @ fixed_factors,
                )
                for row, reg in zip(interactions, regs, strict=True)
            ]
        )

    for _ in range(n_epochs):
        q = solve_factors(p, interactions.T, item_regs)
        p = solve_factors(q, interactions, user_regs)
    return p @ q.T


@pytest.mark.parametrize(
    "source_params",
    [{"alpha0": 0.3, "reg": 0.02, "nu": 1}, {"alpha0": 0.1, "reg": 0.1, "nu": 0.5}, {"alpha": 5}],
)
def test_documented_parameter_conversions_match_reference(train, source_params):
    """Execute the conversion functions in docs/rankers.md."""
    page, namespace = (ROOT / "docs/rankers.md").read_text("utf-8"), {}
    exec(page[page.index("def from_rendle") :].split("```")[0], namespace)
    interactions = to_dense(train, 1)
    if "alpha0" in source_params:
        alpha0, reg, nu = source_params.values()
        params = namespace["from_rendle"](alpha0, reg, nu, *interactions.shape)
        regs = [
            reg * (x.sum(axis=1) + alpha0 * x.shape[1]) ** nu
            for x in (interactions, interactions.T)
        ]
        # Convert the initial factors to the scale of Rendle's loss.
        factor_scale = (1 + alpha0) ** -0.5 * (train.n_users / train.n_items) ** (nu / 4)
        problem, score_scale = (alpha0, 1, 1, regs), 1 + alpha0
    else:
        params = namespace["from_implicit"](alpha=5, regularization=3)
        problem, factor_scale, score_scale = (
            (1, 5 - 1, 5, [np.full(n, 3) for n in interactions.shape]),
            1,
            1,
        )
    initial_factors = build_fitted_model("ials", train, n_factors=5, n_epochs=0).user_factors[:, :5]
    model = build_fitted_model("ials", train, n_factors=5, n_epochs=3, cg_steps=12, **params)
    expected = score_scale * fit_reference_ials(
        factor_scale * initial_factors, interactions, *problem, n_epochs=3
    )
    assert expected.max() > 0.3
    np.testing.assert_allclose(compute_dense_scores(model, train), expected, atol=2e-3)


@pytest.mark.parametrize("reg_power", [0, 0.5])
def test_ials_matches_weighted_alternating_least_squares(train, reg_power):
    params = {"n_factors": 5, "reg": 2, "alpha": 3, "values": "log", "reg_power": reg_power}
    p = build_fitted_model("ials", train, n_epochs=0, **params).user_factors[:, :5]
    interactions, confidence = to_dense(train, 1), 1 + 3 * to_dense(train, np.log1p(train.values))

    def solve_factors(fixed_factors, interactions, confidence):
        regs = 2 * confidence.mean(axis=1) ** reg_power
        rows = zip(interactions, confidence, regs, strict=True)
        return np.array(
            [
                np.linalg.solve(
                    fixed_factors.T * weights @ fixed_factors + reg * np.eye(5),
                    (weights * row) @ fixed_factors,
                )
                for row, weights, reg in rows
            ]
        )

    for _ in range(3):
        q = solve_factors(p, interactions.T, confidence.T)
        p = solve_factors(q, interactions, confidence)
    model = build_fitted_model("ials", train, n_epochs=3, cg_steps=12, **params)
    np.testing.assert_allclose(compute_dense_scores(model, train), p @ q.T, atol=2e-3)
    np.testing.assert_allclose(compute_dense_scores(model, train, changed=True), p @ q.T, atol=2e-3)
