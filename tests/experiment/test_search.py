import pandas as pd

import cfbench
from cfbench.tuning.bayesian_optimization import DEFAULT_TRIAL_COUNT


def test_fixed_trial_count_search_depends_on_the_seed_and_not_on_jobs(ratings):
    runs = [(0, 1), (0, 2), (1, 2)]
    serial, parallel, other_seed = (
        cfbench.tune("nmf", trials=14, data=ratings, seed=seed, jobs=jobs).trials
        for seed, jobs in runs
    )
    pd.testing.assert_frame_equal(serial, parallel, check_exact=True)
    assert len(serial) == 14
    assert serial["reg_pu"].tolist() != other_seed["reg_pu"].tolist()


def test_default_search_depends_on_the_seed_and_not_on_jobs(ratings):
    serial, parallel, other_seed = (
        cfbench.tune("baseline-als", data=ratings, seed=seed, jobs=jobs).trials
        for seed, jobs in [(0, 1), (0, 2), (1, 2)]
    )
    pd.testing.assert_frame_equal(serial, parallel, check_exact=True)
    evaluated = serial.filter(like="bsl_options")
    assert len(evaluated.drop_duplicates()) == DEFAULT_TRIAL_COUNT
    assert evaluated.iloc[0].tolist() == [15, 10]  # The untuned parameters.
    assert not evaluated.equals(other_seed[evaluated.columns])


def test_tuned_svd_reaches_the_reference_rmse_on_u1(find_real_data):
    split = {"kind": "predefined", "test": find_real_data("published/u1.test")}
    config = {"split": split, "models": [{"name": "svd-sgd", "tune": True}]}
    [rmse] = cfbench.run(config, data=find_real_data("published/u1.base")).leaderboard["test_rmse"]
    assert rmse <= 0.925
