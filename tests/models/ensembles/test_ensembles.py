"""Compare the ensemble models with reference implementations."""

import numpy as np
import pytest
from sklearn.ensemble import RandomForestRegressor
from sklearn.tree import DecisionTreeRegressor

from cfbench.models.base import Evidence
from tests.models.support import solve_ridge
from tests.support import build_model


def generate_evidence(n_rows=2000, seed=0):
    """Return (evidence, ratings). Member 0 is exact for active users, member 1 for the others."""
    rng = np.random.default_rng(seed)
    true_ratings, user_counts = rng.normal(3, 1, n_rows), rng.choice([0.0, 50.0], n_rows)
    errors = rng.normal(size=(n_rows, 3)) * np.column_stack(
        [user_counts == 0, user_counts > 0, np.ones(n_rows)]
    )
    evidence = Evidence(true_ratings[:, None] + 0.8 * errors, user_counts, np.ones(n_rows))
    return evidence, true_ratings + rng.normal(0, 0.2, n_rows)


def fit_ensemble(name, evidence, ratings, **params):
    ensemble = build_model(name, **params)
    ensemble.fit(evidence, ratings)
    return ensemble


def test_weighted_ensemble_weights_members_by_r2():
    evidence, ratings = generate_evidence()
    r2 = [1 - ((p - ratings) ** 2).mean() / ratings.var() for p in evidence.predictions.T]
    expected = np.average(evidence.predictions, axis=1, weights=r2)
    np.testing.assert_allclose(
        fit_ensemble("ensemble-weighted", evidence, ratings).predict(evidence), expected
    )


def test_ridge_ensemble_approaches_least_squares_with_many_rows():
    evidence, ratings = generate_evidence()
    design = np.column_stack([np.ones(len(ratings)), evidence.predictions])
    actual = fit_ensemble("ensemble-ridge", evidence, ratings).predict(evidence)
    np.testing.assert_allclose(actual, design @ solve_ridge(design, ratings, 0), atol=0.02)


def test_packed_forest_matches_scikit_learn_trees(monkeypatch):
    trees, original_fit = [], DecisionTreeRegressor.fit
    (evidence, ratings), (test_evidence, test_ratings) = (
        generate_evidence(),
        generate_evidence(seed=1),
    )

    def record_fit(tree, *args, **kwargs):
        trees.append(tree)
        return original_fit(tree, *args, **kwargs)

    with monkeypatch.context() as patch:
        patch.setattr(DecisionTreeRegressor, "fit", record_fit)
        actual = fit_ensemble("ensemble-forest", evidence, ratings, max_depth=9).predict(
            test_evidence
        )
    assert len(trees) == 50
    np.testing.assert_allclose(
        actual, np.mean([tree.predict(test_evidence.predictions) for tree in trees], axis=0)
    )
    forest = RandomForestRegressor(50, max_depth=9, random_state=0).fit(
        evidence.predictions, ratings
    )
    assert (actual - test_ratings).std() == pytest.approx(
        (forest.predict(test_evidence.predictions) - test_ratings).std(), abs=0.01
    )


def test_stack_learns_member_weights_from_user_activity():
    (evidence, ratings), (test_evidence, test_ratings) = (
        generate_evidence(),
        generate_evidence(seed=1),
    )
    stack, ridge = (
        fit_ensemble(name, evidence, ratings) for name in ("ensemble-stack", "ensemble-ridge")
    )
    assert (stack.predict(test_evidence) - test_ratings).std() < 0.21
    assert (ridge.predict(test_evidence) - test_ratings).std() > 0.35
    np.testing.assert_allclose(stack.member_weights(), [0.5, 0.5, 0], atol=0.05)
