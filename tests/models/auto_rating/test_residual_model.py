"""Test the residual model, and its use of a private attribute of scikit-learn's trees."""

import numpy as np
import pytest
from sklearn.ensemble import HistGradientBoostingRegressor

from cfbench.errors import ModelError
from cfbench.models.auto_rating.features import ResidualFeatures
from cfbench.models.auto_rating.residual_model import ResidualModel, _extract_trees
from cfbench.models.ensembles.trees import PackedTrees

FEATURES = np.random.default_rng(0).normal(size=(500, 3)).astype(np.float32)


TARGETS = FEATURES[:, 0] * FEATURES[:, 1]


@pytest.fixture
def regressor():
    return HistGradientBoostingRegressor(max_iter=5).fit(FEATURES, TARGETS)


def test_extracted_trees_match_scikit_learn(regressor):
    sums = PackedTrees.from_trees(_extract_trees(regressor, FEATURES[:50])).sum_predictions(
        FEATURES
    )
    np.testing.assert_allclose(sums + TARGETS.mean(), regressor.predict(FEATURES), atol=1e-6)


@pytest.mark.parametrize("change", ["renamed", "rescaled"])
def test_unsupported_tree_layout_raises_model_error(regressor, change):
    predictions = regressor.predict(FEATURES)
    regressor.predict = lambda _: predictions
    if change == "renamed":
        del regressor._predictors
    else:
        regressor._predictors[0][0].nodes["value"] *= 10
    with pytest.raises(ModelError, match=r"scikit-learn .* cannot read"):
        _extract_trees(regressor, FEATURES)


@pytest.mark.parametrize("signal", [1, 0])
def test_residual_model_fits_signal_but_not_noise(signal):
    rng = np.random.default_rng(0)
    columns, context = rng.normal(size=(12_000, 2)), rng.normal(size=(12_000, 4))
    expected = signal * (0.5 * columns[:, 0] + (context[:, 0] > 0) * np.sign(context[:, 1]))
    features = ResidualFeatures(np.zeros(12_000), columns, context.astype(np.float32))
    model = ResidualModel.fit(features, expected + rng.normal(size=12_000), np.arange(12_000), 0)
    restored = ResidualModel.from_state(model.get_state())
    assert np.std(restored.predict(features) - expected) < (0.25 if signal else 0.04)
