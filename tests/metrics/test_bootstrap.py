"""Interval coverage and false positive rates, simulated with errors correlated within users."""

import numpy as np
import pytest

from cfbench.metrics import bootstrap
from cfbench.metrics.bootstrap import BootstrapScores, ClusterBootstrap, pad_missing_resamples
from cfbench.metrics.ranking import Hits
from cfbench.metrics.registry import METRICS, RATING_METRICS

SIMULATION_COUNT = 300


@pytest.fixture(autouse=True)
def _reduce_resample_count(monkeypatch):
    monkeypatch.setattr(bootstrap, "RESAMPLE_COUNT", 400)


def bootstrap_rmse(users, splits, squared_errors, seed=0):
    resampler = ClusterBootstrap(users, splits, seed)
    return BootstrapScores.from_model_scores(
        resampler.resample_rating_metric("rmse", 0 * errors, errors**0.5)
        for errors in squared_errors
    )


def simulate_squared_errors(rng, extra_sds, user_count=400):
    """Return (users, squared errors per model). The true RMSE is √(1.25 + extra_sd²)."""
    users = np.repeat(np.arange(user_count), rng.integers(1, 16, user_count))
    shared_errors = rng.normal(0, 1, user_count)[users] + rng.normal(0, 0.5, len(users))
    return users, [(shared_errors + rng.normal(0, sd, user_count)[users]) ** 2 for sd in extra_sds]


@pytest.mark.parametrize("max_groups", [2000, 150])
def test_rmse_intervals_have_nominal_coverage_by_user_but_not_by_row(monkeypatch, max_groups):
    monkeypatch.setattr(bootstrap, "_MAX_GROUPS", max_groups)
    rng, coverage_flags = np.random.default_rng(0), []
    for seed in range(SIMULATION_COUNT):
        users, errors = simulate_squared_errors(rng, [0])
        clusterings = (users, np.arange(len(users)))
        bounds = [
            bootstrap_rmse(clusters, 0 * users, errors, seed).compute_intervals()[0]
            for clusters in clusterings[: 1 + (seed < 60)]
        ]
        coverage_flags.append([low < 1.25**0.5 < high for low, high in bounds])
    assert np.mean([flags[0] for flags in coverage_flags]) == pytest.approx(0.95, abs=0.035)
    assert np.mean([flags[1] for flags in coverage_flags[:60]]) < 0.75


def test_false_positive_rate_is_nominal_against_the_post_hoc_best_model():
    rng, false_positives = np.random.default_rng(1), []
    for seed in range(SIMULATION_COUNT):
        users, errors = simulate_squared_errors(rng, [0.3] * 6)
        resampled = bootstrap_rmse(users, 0 * users, errors, seed)
        differences, half_widths, p_values = resampled.compute_differences(
            resampled.observed.argmin()
        )
        false_positives.append((p_values <= 0.05).any())
        is_far_from_threshold = np.abs(p_values - 0.05) > 0.01
        assert ((differences > half_widths) == (p_values <= 0.05))[is_far_from_threshold].all()
    assert 0.015 < np.mean(false_positives) < 0.085


def test_true_difference_is_detected_and_covered():
    rng, coverage_flags, detections = np.random.default_rng(2), [], []
    for seed in range(SIMULATION_COUNT):
        users, errors = simulate_squared_errors(rng, [0, 0.6])
        resampled = bootstrap_rmse(users, 0 * users, errors, seed)
        difference, half_width, p_value = (values[1] for values in resampled.compute_differences(0))
        coverage_flags.append(abs(difference - (1.61**0.5 - 1.25**0.5)) < half_width)
        detections.append(p_value <= 0.05)
    assert np.mean(coverage_flags) == pytest.approx(0.95, abs=0.035)
    assert np.mean(detections) > 0.95


def test_repeating_a_split_does_not_narrow_the_interval():
    users, [errors] = simulate_squared_errors(np.random.default_rng(3), [0])
    single_split = bootstrap_rmse(users, 0 * users, [errors])
    repeated_splits = bootstrap_rmse(
        np.tile(users, 3), np.repeat([0, 1, 2], len(users)), [np.tile(errors, 3)]
    )
    np.testing.assert_allclose(
        repeated_splits.compute_intervals(), single_split.compute_intervals()
    )


def test_identical_models_tie_and_too_few_users_give_no_interval():
    users, [errors] = simulate_squared_errors(np.random.default_rng(4), [0])
    identical = bootstrap_rmse(users, 0 * users, [errors, errors])
    assert identical.compute_differences(0).p_values.tolist() == [1, 1]
    three_users = bootstrap_rmse(users % 3, 0 * users, [errors, 2 * errors])
    assert np.isnan(
        [*three_users.compute_intervals().ravel(), *three_users.compute_differences(0)[2]]
    ).all()


def simulate_ranking_scores(rng, metric, hit_multipliers, user_count=400):
    """Return per-user scores for each model. Hit probabilities are low and vary by user."""
    relevant_counts = rng.geometric(0.25, user_count)
    hit_probabilities = rng.beta(0.6, 12, (user_count, 1)) * np.linspace(1.5, 0.5, 10)
    scores = []
    for multiplier in hit_multipliers:
        is_hit = rng.random((user_count, 10)) < multiplier * hit_probabilities
        is_hit &= is_hit.cumsum(axis=1) <= relevant_counts[:, None]
        scores.append(METRICS[metric].compute(Hits(is_hit, relevant_counts, 10)))
    return scores


def bootstrap_ranking_scores(scores, seed):
    users = np.arange(len(scores[0]))
    return BootstrapScores.from_model_scores(
        map(ClusterBootstrap(users, 0 * users, seed).resample_mean, scores)
    )


@pytest.mark.parametrize("metric", ["ndcg", "recall", "hit_rate"])
def test_ranking_intervals_cover_the_true_score_and_difference(metric):
    rng, hit_multipliers, coverage_flags, detections = np.random.default_rng(5), [1, 1.8], [], []
    population_scores = np.mean(
        simulate_ranking_scores(rng, metric, hit_multipliers, 200_000), axis=1
    )
    for seed in range(SIMULATION_COUNT):
        resampled = bootstrap_ranking_scores(
            simulate_ranking_scores(rng, metric, hit_multipliers), seed
        )
        (low, high), differences = (
            resampled.compute_intervals()[0],
            resampled.compute_differences(0),
        )
        difference_error = abs(
            differences.values[1] - (population_scores[1] - population_scores[0])
        )
        coverage_flags.append(
            [low < population_scores[0] < high, difference_error < differences.half_widths[1]]
        )
        detections.append(differences.is_significant(1))
    assert np.mean(coverage_flags, axis=0) == pytest.approx(0.95, abs=0.035)
    assert np.mean(detections) > 0.8


def test_ranking_false_positive_rate_is_nominal_against_the_best_or_a_reference():
    rng, false_positives = np.random.default_rng(6), []
    for seed in range(SIMULATION_COUNT):
        resampled = bootstrap_ranking_scores(simulate_ranking_scores(rng, "ndcg", [1] * 6), seed)
        best_index = resampled.observed.argmax()
        comparisons = [(best_index, False), (0, True), (best_index, True)]
        false_positives.append(
            [
                resampled.compute_differences(*comparison).p_values.min() <= 0.05
                for comparison in comparisons
            ]
        )
    rate_vs_best, rate_vs_reference, uncorrected_rate_vs_best = np.mean(false_positives, axis=0)
    assert 0.015 < rate_vs_best < 0.085
    assert 0.015 < rate_vs_reference < 0.085
    assert uncorrected_rate_vs_best > 0.1


@pytest.mark.parametrize("metric", RATING_METRICS)
def test_rating_metric_intervals_have_nominal_coverage(metric):
    def sample_ratings(user_count):
        users = np.repeat(np.arange(user_count), rng.integers(1, 16, user_count))
        ratings, errors = (
            rng.normal(0, sd, user_count)[users] + rng.normal(0, sd, len(users)) for sd in (1, 0.5)
        )
        return users, ratings + 3, ratings + 3 + errors

    rng, coverage_flags = np.random.default_rng(7), []
    population_score = METRICS[metric].compute(*sample_ratings(100_000)[1:])
    for seed in range(SIMULATION_COUNT):
        users, *values = sample_ratings(300)
        resampled = BootstrapScores.from_model_scores(
            [ClusterBootstrap(users, 0 * users, seed).resample_rating_metric(metric, *values)]
        )
        assert resampled.observed[0] == pytest.approx(METRICS[metric].compute(*values))
        [(low, high)] = resampled.compute_intervals()
        coverage_flags.append(low < population_score < high)
    assert np.mean(coverage_flags) == pytest.approx(0.95, abs=0.035)


def test_score_without_resamples_does_not_change_other_p_values():
    users = np.arange(400)
    scores = simulate_ranking_scores(np.random.default_rng(8), "ndcg", [1, 1.2])
    by_model = list(map(ClusterBootstrap(users, 0 * users).resample_mean, scores))
    mixed = BootstrapScores.from_model_scores(
        [*by_model, pad_missing_resamples(0.5)]
    ).compute_differences(0)
    assert (
        mixed.p_values[1]
        == BootstrapScores.from_model_scores(by_model).compute_differences(0).p_values[1]
    )
    assert not mixed.is_tied(2)
    assert not mixed.is_significant(2)
