"""Compare the predictions of native models with those of Surprise's classes."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from tests.models.support import assert_close, generate_frame
from tests.needs_surprise import needs_surprise
from tests.support import build_fitted_model, build_model, build_train_and_pairs


@pytest.fixture(
    scope="module", params=["stars", "half-stars", "champaign.csv", "ml-latest-small.csv"]
)
def data(request, find_real_data):
    if not request.param.endswith(".csv"):
        return build_train_and_pairs(generate_frame(request.param == "half-stars"))
    # Use a subset, to keep Surprise's dense matrices small.
    frame = pd.read_csv(find_real_data(request.param))
    return build_train_and_pairs(frame[:7000] if "stars" in frame else frame.query("movieId < 500"))


def assert_engines_agree(name, data, **params):
    train, pairs = data
    native_model, surprise_model = (
        build_fitted_model(name, train, engine, **params) for engine in ("native", "surprise")
    )
    assert_close(native_model.predict(pairs), surprise_model.predict(pairs), 1e-6)


@pytest.mark.parametrize(
    "options",
    [{}, {"reg_u": 2, "reg_i": 0, "n_epochs": 3}, {"method": "sgd"}, {"method": "sgd", "reg": 0.5}],
)
@needs_surprise
def test_baseline_matches_surprise(data, options):
    assert_engines_agree("baseline-als", data, bsl_options=options)


@pytest.mark.parametrize("user_based", [True, False])
@pytest.mark.parametrize("similarity", ["msd", "cosine", "pearson", "pearson_baseline"])
@pytest.mark.parametrize("name", ["knn-basic", "knn-means", "knn-baseline"])
@needs_surprise
def test_knn_matches_surprise(data, name, similarity, user_based):
    assert_engines_agree(
        name, data, k=12, sim_options={"name": similarity, "user_based": user_based}
    )


@pytest.mark.parametrize("name", ["knn-basic", "knn-means", "knn-baseline"])
@pytest.mark.parametrize(
    "params",
    [
        {},
        {"k": 1},
        {"k": 5, "min_k": 4, "sim_options": {"min_support": 3}},
        {"k": 2, "min_k": 3},
        {"sim_options": {"name": "pearson_baseline", "shrinkage": 7}, "bsl_options": {"reg_u": 1}},
    ],
)
@needs_surprise
def test_knn_options_match_surprise(name, params):
    assert_engines_agree(name, build_train_and_pairs(generate_frame(half_stars=True)), **params)


@pytest.mark.parametrize(
    ("name", "params"),
    [("slope-one", {}), ("co-clustering", {}), ("co-clustering", {"n_cltr_u": 5, "n_cltr_i": 2})],
)
@needs_surprise
def test_integer_only_models_match_surprise_on_doubled_ratings(data, name, params):
    train, pairs = data
    surprise_model = build_fitted_model(
        name, replace(train, values=2 * train.values), "surprise", **params
    )
    assert_close(
        build_fitted_model(name, train, **params).predict(pairs),
        surprise_model.predict(pairs) / 2,
        1e-6,
    )


class ReplayRandomState(np.random.RandomState):
    """A random state that returns `arrays` in order, to set Surprise's initial factors."""

    def __init__(self, arrays):
        super().__init__()
        self.arrays = iter(arrays)

    def normal(self, *_, size):
        return next(self.arrays)[:, : size[1]].astype(float)

    uniform = normal


@pytest.mark.parametrize(
    ("name", "params"),
    [
        ("svd-sgd", {}),
        ("svd-sgd", {"biased": False, "n_factors": 7, "init_mean": 0.3, "lr_all": 0.002}),
        ("svd-sgd", {"lr_bu": 0.02, "lr_qi": 0.01, "reg_bi": 0.3, "reg_pu": 0.1, "n_factors": 16}),
        ("svdpp", {"n_epochs": 10}),
        ("svdpp", {"n_epochs": 4, "n_factors": 5, "lr_yj": 0.02, "reg_yj": 0.3, "reg_qi": 0.1}),
        ("nmf", {}),
        ("nmf", {"n_factors": 20, "reg_pu": 0.2, "reg_qi": 0.01, "init_low": 0.1}),
        # Few epochs, so that no estimate goes negative.
        ("nmf-biased", {"n_epochs": 8, "init_high": 0.3, "reg_bu": 0.1, "lr_bi": 0.01}),
    ],
)
@needs_surprise
def test_factor_models_match_surprise_from_equal_initial_factors(data, name, params):
    train, pairs = data
    initial_model = build_fitted_model(name, train, **{**params, "n_epochs": 0})
    arrays = [initial_model.user_factors, initial_model.item_factors]
    if name == "svdpp":
        sizes = [train.n_users, train.n_items, train.n_items]
        arrays = [
            initial_model.params.initialize_factors(0, stream, n_rows)
            for stream, n_rows in enumerate(sizes)
        ]
    surprise_model = build_model(name, "surprise", **params)
    algorithm = surprise_model._create_algorithm()
    algorithm.random_state = ReplayRandomState(arrays)
    surprise_model._create_algorithm = lambda: algorithm
    surprise_model.fit(train)
    assert_close(
        build_fitted_model(name, train, **params).predict(pairs),
        surprise_model.predict(pairs),
        1e-3,
    )


@needs_surprise
def test_normal_samples_are_seeded_and_match_the_training_distribution():
    train, pairs = build_train_and_pairs(generate_frame(half_stars=False), max_pairs=10_000)
    global_state = np.random.get_state()[1].copy()
    for engine in ("native", "surprise"):
        first, same_seed, other_seed = (
            build_fitted_model("normal", train, engine, seed).predict(pairs) for seed in (1, 1, 2)
        )
        np.testing.assert_array_equal(first, same_seed)
        assert abs(np.corrcoef(first, other_seed)[0, 1]) < 0.05
        assert len(np.unique(first)) == len(pairs)
        assert_close([first.mean(), first.std()], [train.mean, train.values.std()], 0.06)
    np.testing.assert_array_equal(np.random.get_state()[1], global_state)
