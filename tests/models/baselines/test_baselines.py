"""Compare the baseline models with reference implementations."""

import statistics

import numpy as np
import pandas as pd
import pytest

from tests.models.support import fit_regression_biases, predict_reference
from tests.support import build_fitted_model


def test_mode_predicts_the_most_frequent_rating(example_data):
    train, pairs = example_data
    assert set(build_fitted_model("mode", train).predict(pairs)) == {statistics.mode(train.values)}


def test_popular_predicts_item_counts(example_data):
    train, pairs = example_data
    counts = np.array([(train.items == item).sum() for item in pairs.items])
    np.testing.assert_allclose(build_fitted_model("popular", train).predict(pairs), counts)


def test_baseline_mean_matches_group_means(example_data):
    train, pairs = example_data
    values, mean = pd.Series(train.values), train.values.mean()
    biases = [values.groupby(indices).mean() - mean for indices in (train.users, train.items)]
    expected = predict_reference(pairs, mean, *biases)
    np.testing.assert_allclose(
        build_fitted_model("baseline-mean", train).predict(pairs), expected, atol=1e-12
    )


@pytest.mark.parametrize("reg", [0, 1e-4, 0.01, 4, 1000])
def test_baseline_regression_matches_ridge_regression(example_data, reg):
    train, pairs = example_data
    actual = build_fitted_model("baseline-regression", train, reg=reg).predict(pairs)
    np.testing.assert_allclose(
        actual, predict_reference(pairs, *fit_regression_biases(train, reg)), atol=1e-6
    )
