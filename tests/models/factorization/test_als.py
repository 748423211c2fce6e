"""Compare svd-als1 and svd-als2 with reference implementations."""

import numpy as np
import pytest

import cfbench
from tests.models.support import fit_regression_biases, predict_reference, solve_ridge
from tests.support import ROOT, build_fitted_model


@pytest.mark.parametrize("name", ["svd-als1", "svd-als2"])
@pytest.mark.parametrize(
    ("n_factors", "reg", "solver"),
    [(100, 4, "cholesky"), (3, 1, "cholesky"), (16, 0.3, "cholesky"), (8, 2, "lsmr")],
)
def test_als_matches_reference(example_data, name, n_factors, reg, solver):
    train, pairs = example_data
    params = {"n_factors": n_factors, "reg": reg, "reg_bias": 2, "solver": solver}
    offset, user_bias, item_bias = fit_regression_biases(train, 2)
    p = (
        build_fitted_model("svd-als1", train, **params, n_epochs=0)
        .user_factors[:, :n_factors]
        .astype(float)
    )
    q = np.zeros((train.n_items, n_factors))
    users, items = (train.users, user_bias, p), (train.items, item_bias, q)
    for (indices, bias, factors), (other_indices, other_bias, fixed_factors) in [
        (items, users),
        (users, items),
    ] * 3:
        for index in range(len(bias)):
            others = other_indices[indices == index]
            targets = train.values[indices == index] - offset - other_bias[others]
            if name == "svd-als1":
                factors[index] = solve_ridge(fixed_factors[others], targets - bias[index], reg)
            else:
                design = np.column_stack([np.ones(len(others)), fixed_factors[others]])
                bias[index], *factors[index] = solve_ridge(design, targets, reg)
    actual = build_fitted_model(name, train, **params, n_epochs=3).predict(pairs)
    np.testing.assert_allclose(
        actual, predict_reference(pairs, offset, user_bias, item_bias, p, q), atol=3e-4
    )


@pytest.mark.parametrize("name", ["svd-als1", "svd-als2"])
@pytest.mark.parametrize("params", [{"n_epochs": 0}, {"n_factors": 0}])
def test_als_without_epochs_or_factors_equals_the_baseline(example_data, name, params):
    train, pairs = example_data
    expected = build_fitted_model("baseline-regression", train).predict(pairs)
    np.testing.assert_array_equal(
        build_fitted_model(name, train, **params).predict(pairs), expected
    )


@pytest.mark.parametrize("saved_format", [None, 1, 2])
def test_svd_als2_similarity_excludes_biases(ratings, saved_format):
    if saved_format:
        saved = cfbench.load(ROOT / f"tests/fixtures/format-{saved_format}/families/svd-als2.model")
    else:
        saved = cfbench.fit("svd-als2", data=ratings, params={"n_factors": 3})
    factors = saved.model.item_factors[:, : saved.model.params.n_factors]
    norms = np.linalg.norm(factors, axis=1)
    damped = factors / (norms + norms.mean() / 2)[:, None]
    ids = saved.item_ids.to_pylist()
    similar = saved.similar(ids[0], n=3)
    expected = np.sort(damped[1:] @ damped[0])[::-1][:3]
    np.testing.assert_allclose(similar.iloc[:, -1], expected, rtol=1e-4)
