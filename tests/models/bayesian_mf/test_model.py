import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm

import cfbench
from cfbench.splitting.validation import Validation
from tests.support import ROOT, build_fitted_model, build_split, load_test_dataset

NOISE_SD = 0.6


def sample_ratings(seed, density, day_effect_sd=0.0):
    """Sample ratings from the generative model that bayesian-mf assumes."""
    rng = np.random.default_rng(seed)
    n_users, n_items = 500, 200
    users, items = np.nonzero(rng.random((n_users, n_items)) < density)
    p, q = rng.normal(0, 0.55, (n_users, 4)), rng.normal(0, 0.55, (n_items, 4))
    biases = rng.normal(0, 0.4, n_users)[users] + rng.normal(0, 0.5, n_items)[items]
    days = rng.integers(3, size=len(users))
    day_effects = rng.normal(0, day_effect_sd, (n_users, 3))[users, days]
    values = (
        3
        + biases
        + (p[users] * q[items]).sum(1)
        + day_effects
        + rng.normal(0, NOISE_SD, len(users))
    )
    times = 1_400_000_000 + 86_400 * 45 * days
    return pd.DataFrame({"user": users, "item": items, "rating": values, "time": times})


def fit_and_evaluate(frame, **params):
    """Fit on the default split, and return (model, test_pairs, test_errors)."""
    split = build_split(load_test_dataset(frame))
    model, pairs = (
        build_fitted_model("bayesian-mf", split.train, **params),
        split.pairs.select_rows(split.test),
    )
    return model, pairs, model.predict(pairs) - split.ratings[split.test]


@pytest.mark.parametrize(
    ("seed", "density", "day_effect_sd"), [(0, 0.4, 0), (1, 0.15, 0), (2, 0.3, 0.4)]
)
def test_noise_estimate_and_predictive_intervals_are_calibrated(seed, density, day_effect_sd):
    model, pairs, errors = fit_and_evaluate(
        sample_ratings(seed, density, day_effect_sd), n_sweeps=600
    )
    assert np.sqrt(model.predict_noise_variance(pairs).mean()) == pytest.approx(NOISE_SD, rel=0.04)
    for level in (0.5, 0.8, 0.95):
        is_covered = np.abs(errors) < norm.ppf((1 + level) / 2) * model.predict_std(pairs)
        assert is_covered.mean() == pytest.approx(level, abs=0.025)


def test_time_effects_reduce_error_on_time_dependent_ratings():
    frame = sample_ratings(3, density=0.3, day_effect_sd=0.5)
    sd_with_effects, sd_without_effects = (
        fit_and_evaluate(frame, time_effects=enabled)[2].std() for enabled in (True, False)
    )
    assert sd_with_effects < sd_without_effects - 0.06


def test_errors_scale_with_the_ratings():
    frame = sample_ratings(4, density=0.1)
    scaled = frame.assign(rating=1024 * frame["rating"])
    errors, scaled_errors = (fit_and_evaluate(data, n_sweeps=20)[2] for data in (frame, scaled))
    np.testing.assert_allclose(scaled_errors / 1024, errors, atol=1e-4)


def test_state_size_is_independent_of_n_sweeps():
    frame = sample_ratings(5, density=0.05)
    models = [fit_and_evaluate(frame, n_sweeps=n_sweeps)[0] for n_sweeps in (30, 120)]
    short_chain_bytes, long_chain_bytes = (
        sum(getattr(value, "nbytes", 0) for value in vars(model).values()) for model in models
    )
    assert short_chain_bytes == long_chain_bytes


def test_predict_returns_standard_deviations(ratings):
    model = cfbench.fit("bayesian-mf", data=ratings, params={"n_sweeps": 40})
    pairs = pd.DataFrame({"user": [ratings["user"].mode()[0], "new"], "item": "0"})
    known_user_sd, unknown_user_sd = model.predict(pairs, sd=True)["sd"]
    assert 0.5 < known_user_sd < unknown_user_sd < 2
    with pytest.raises(cfbench.InputError, match="bayesian-mf does"):
        cfbench.fit("mode", data=ratings).predict(pairs, sd=True)


@pytest.mark.parametrize(
    ("name", "max_rmse"),
    [
        ("champaign.csv", 1.299),  # The SD across sampler seeds is 0.0006.
        ("ml-100k.data", 0.893),
        ("ml-latest-small.csv", 0.836),
        ("movietweetings-100k.dat", 1.548),
    ],
)
def test_default_rmse_on_real_data(find_real_data, name, max_rmse):
    result = cfbench.run(data=find_real_data(name), models="bayesian-mf")
    assert result.leaderboard["test_rmse"][0] <= max_rmse


@pytest.mark.parametrize(("scale", "offset"), [(25, -25), (0.01, 0)])
def test_best_config_fits_any_rating_scale(ratings, scale, offset):
    rescaled = ratings.assign(rating=ratings["rating"] * scale + offset)
    result = cfbench.run(ROOT / "configs/best.yaml", data=rescaled)
    assert not result.failures
    assert result.leaderboard.set_index("model")["test_r2"]["auto"] > 0.15


@pytest.mark.parametrize("name", ["ml-100k.data", "ml-latest-small.csv", "movietweetings-100k.dat"])
def test_rmse_is_no_worse_than_baseline_on_temporal_splits(find_real_data, name):
    config = {"split": "temporal", "models": ["bayesian-mf", "baseline-regression"]}
    result = cfbench.run(config, data=find_real_data(name))
    rmse = result.leaderboard.set_index("model")["test_rmse"]
    assert rmse["bayesian-mf"] < rmse["baseline-regression"] + 0.005


def test_cold_start_prediction_is_robust_to_an_outlier_user():
    frame = sample_ratings(6, density=0.3)
    with_outlier = pd.concat([frame, frame[:1].assign(user=-1, rating=-2)])
    cold_start_pairs = pd.DataFrame({"user": "new", "item": [*range(200), "new"]})
    for data in (frame, with_outlier):
        model = cfbench.fit("bayesian-mf", data=data, params={"n_sweeps": 60})
        predictions = model.predict(cold_start_pairs)["prediction"]
        assert predictions.mean() == pytest.approx(frame["rating"].mean(), abs=0.1)


def test_cold_start_prediction_after_training_follows_recent_users():
    frame = sample_ratings(7, density=0.1)
    frame["time"] = 1_400_000_000 + 3600 * frame["user"]
    frame["rating"] += 1.5 * (frame["user"] >= 250)  # The global mean includes half of this shift.
    model = cfbench.fit("bayesian-mf", data=frame, params={"n_sweeps": 60})
    cold_start_pairs = pd.DataFrame({"user": "new", "item": range(200)})
    future_pairs = cold_start_pairs.assign(time=frame["time"].max() + 3600)
    future, without_times = (model.predict(pairs) for pairs in (future_pairs, cold_start_pairs))
    assert 0.4 < (future["prediction"] - without_times["prediction"]).mean() < 1


def test_temporal_validation_detects_the_end_of_a_cold_start_shift():
    """Users 260 to 419 have a bias of -2. Users who arrive later have no bias."""
    rng, row_indices = np.random.default_rng(0), np.arange(6000)
    users = row_indices // 10
    values = 3.5 - 2 * ((users >= 260) & (users < 420)) + rng.normal(0, 0.5, 6000)
    frame = pd.DataFrame(
        {"user": users, "item": row_indices * 7 % 40, "rating": values, "time": row_indices}
    )
    config = {"split": {"kind": "temporal", "train": 0.92, "test": 0.08}, "models": "bayesian-mf"}
    split = build_split(load_test_dataset(frame), config["split"])
    pairs, ratings = split.pairs.select_rows(split.test), split.ratings[split.test]
    validated_mae, default_mae = (
        np.abs(
            build_fitted_model("bayesian-mf", split.train, validation=validation).predict(pairs)
            - ratings
        ).mean()
        for validation in (Validation.from_split(split), None)
    )
    assert validated_mae < default_mae - 0.1


@pytest.mark.parametrize("split", ["temporal", "leave-last-out"])
def test_rmse_is_no_worse_than_baseline_under_rating_drift(find_real_data, split):
    config = {"split": split, "models": ["bayesian-mf", "baseline-regression"]}
    result = cfbench.run(config, data=find_real_data("amazon-music.dat.gz"))
    leaderboard = result.leaderboard.set_index("model")
    assert (
        leaderboard["test_rmse"]["bayesian-mf"]
        < leaderboard["test_rmse"]["baseline-regression"] + 0.005
    )
