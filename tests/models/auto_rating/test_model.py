import numpy as np
import pandas as pd

import cfbench


def test_auto_outperforms_bayesian_mf_on_correlated_item_groups():
    rng = np.random.default_rng(0)
    users, item_groups = np.nonzero(rng.random((400, 150)) < 0.06)
    group_ratings = rng.normal(size=len(users))
    frames = [
        pd.DataFrame({"user": users, "item": 3 * item_groups + offset, "rating": group_ratings})
        for offset in range(3)
    ]
    ratings = pd.concat(frames).assign(
        rating=lambda frame: frame["rating"] + rng.normal(0, 0.3, len(frame))
    )
    leaderboard = cfbench.run(data=ratings, models=["auto", "bayesian-mf"]).leaderboard
    assert leaderboard["model"][0] == "auto"
    assert leaderboard["test_rmse"][0] < leaderboard["test_rmse"][1] - 0.05


def test_auto_outperforms_the_best_published_rmse_on_flixster(find_real_data):
    train, test = (find_real_data(f"published/flixster-{part}.csv") for part in ("train", "test"))
    config = {"split": {"kind": "predefined", "test": test}, "models": "auto"}
    assert cfbench.run(config, data=train).leaderboard["test_rmse"][0] < 0.872
