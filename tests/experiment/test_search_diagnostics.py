import numpy as np

import cfbench

TUNE_ARGUMENTS = ("tune", "--data", "ratings.csv")


def test_optimum_at_the_grid_boundary_is_reported(ratings):
    [advice] = cfbench.tune(
        "baseline-regression", grid={"reg": [30, 100, 300]}, data=ratings
    ).advice
    assert advice.startswith("Edge of the grid: reg = 30 is the smallest")


def test_plateau_is_reported_only_for_its_grid_slice(ratings):
    grid = {"n_epochs": [1, 2, 5, 10], "n_factors": [0, 5]}
    config = {"models": [{"name": "svd-als1", "params": {"reg": 0.5}}]}
    [advice] = cfbench.tune("svd-als1", grid=grid, config=config, data=ratings).advice
    assert advice.startswith("Plateau: with n_factors = 0, n_epochs from 1 to 10")
    assert "does not matter" not in advice


def test_best_trial_worse_than_untuned_on_test_is_reported(cli, ratings):
    output = cli(*TUNE_ARGUMENTS, "baseline-regression", "--param", "reg=300,1000").out
    assert "On test, the winner is worse than the untuned model: RMSE" in output
    assert "The untuned values (reg = 4) were not among the trials" in output
    assert "the winner is worse" in cli("report", "results").out
    assert "worse" not in cli(*TUNE_ARGUMENTS, "baseline-regression", "--param", "reg=4,1000").out


def test_identical_trial_scores_are_reported(cli, ratings):
    assert (
        "the choice means nothing" in cli(*TUNE_ARGUMENTS, "svd-als1", "--param", "reg=500,900").out
    )
    assert "means nothing" not in cli(*TUNE_ARGUMENTS, "svd-als1", "--param", "reg=1,900").out


def test_plateau_reports_the_range_with_zero_factors(ratings):
    result = cfbench.tune("svd-als1", grid={"reg": [0.1, 100, 300, 1000]}, data=ratings)
    assert "At reg = 100 to 1000: Its factors are practically zero" in result.advice[0]
    for reg, is_zero in [(0.1, False), (100, True)]:
        model = cfbench.fit("svd-als1", data=ratings, params={"reg": reg}).model
        assert (np.abs(model.item_factors @ model.user_factors.T).max() < 1e-3) == is_zero
        assert bool(model.remarks()) == is_zero
