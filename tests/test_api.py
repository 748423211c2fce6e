"""The functions of the Python API, and the results that they return."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import cfbench

SURROGATE = "a\ud800"


def test_run_and_write_splits_accept_reading(ratings):
    frame = ratings.set_axis(["a", "b", "c", "d"], axis=1)[["c", "b", "a"]]
    reading = {"columns": {"user": "a", "item": "b", "rating": "c"}}
    result = cfbench.run(data=frame, reading=reading, models="baseline-als")
    expected = cfbench.run(data=ratings, models="baseline-als")
    assert result.metrics.equals(expected.metrics)
    [directory] = cfbench.write_splits(data=frame, reading=reading, out="splits")
    test_users = expected.predictions.query("split == 'test'")["user"]
    assert set(pd.read_csv(directory / "test.csv", dtype=str)["user"]) == set(test_users)


def test_leaderboard_orders_rankers_by_ndcg(ratings):
    result = cfbench.run(data=ratings, models=["item-knn", "ease"])
    expected = result.ranking.sort_values("ndcg", ascending=False)
    assert result.leaderboard["model"].tolist() == expected["model"].tolist()
    np.testing.assert_allclose(result.leaderboard["ndcg@10"], expected["ndcg"])
    assert "test_rmse" not in result.leaderboard


def test_leaderboard_lists_rankers_after_rating_models(ratings):
    leaderboard = cfbench.run(data=ratings, models=["popular", "mode", "baseline-als"]).leaderboard
    assert leaderboard["model"].tolist() == ["baseline-als", "mode", "popular"]
    assert leaderboard["test_rmse"].isna().tolist() == [False, False, True]
    assert leaderboard["ndcg@10"].notna().all()


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["mdoe"], "Did you mean 'mode'"),
        (["popular"], "predicts no ratings"),
        (["mode", "valid"], "unknown split 'valid'"),
        (["mode", "test", 1], "data must be an index from 0 to 0, got 1"),
    ],
)
def test_confusion_rejects_invalid_arguments(ratings, arguments, expected):
    result = cfbench.run(data=ratings, models=["mode", "popular"])
    with pytest.raises(cfbench.InputError, match=expected):
        result.confusion(*arguments)


def test_write_report_accepts_results(ratings):
    run = cfbench.run(data=ratings, models="mode", out="results")
    tuning = cfbench.tune("baseline-regression", data=ratings, grid={"reg": [1, 9]}, out="tunings")
    path = cfbench.write_report(run, tuning, format="md")
    assert path.parent == run.folders[0]
    assert "baseline-regression" in path.read_text("utf-8")


def test_write_report_rejects_arguments_without_a_directory(ratings):
    for arguments, expected in [
        ([cfbench.run(data=ratings, models="mode")], "pass `out`"),
        ([], "at least one"),
        ([None], "got NoneType"),
    ]:
        with pytest.raises(cfbench.InputError, match=expected):
            cfbench.write_report(*arguments)


def test_tune_result_repr_shows_the_best_params(ratings):
    tuning = cfbench.tune("baseline-regression", data=ratings, grid={"reg": [1, 9]})
    assert f"reg = {tuning.best_params['reg']:g}" in repr(tuning)


def test_temporary_results_are_removed_silently_at_exit(ratings):
    program = (
        "import cfbench, os\n"
        "os.result = result = cfbench.run(data='ratings.csv', models='mode')\n"
        "print(result.runs[0].path)"
    )
    command = [sys.executable, "-W", "error::ResourceWarning", "-c", program]
    completed = subprocess.run(command, capture_output=True, text=True, check=True)
    assert completed.stderr == ""
    assert not Path(completed.stdout.strip()).exists()


@pytest.mark.skipif(sys.platform == "win32", reason="Windows allows surrogates in paths")
@pytest.mark.parametrize(
    "call",
    [
        lambda: cfbench.run(data=SURROGATE, models="mode"),
        lambda: cfbench.run(data=[{"user": 1, "item": 1, SURROGATE: 1}], models="mode"),
        lambda: cfbench.run(data="ratings.csv", models="mode", out=SURROGATE),
        lambda: cfbench.tune("svd-sgd", data="ratings.csv", grid={SURROGATE: [1]}),
        lambda: cfbench.fit("mode", data="ratings.csv", reading={"missing": SURROGATE}),
        lambda: cfbench.write_splits(data="ratings.csv", out=SURROGATE),
        lambda: cfbench.write_report(SURROGATE),
        lambda: cfbench.load(SURROGATE),
    ],
)
def test_lone_surrogate_raises_input_error(ratings, call):
    with pytest.raises(cfbench.InputError, match=r"a\\ud800"):
        call()


def test_lone_surrogate_in_a_failure_message_does_not_stop_the_run(ratings):
    class Failing(cfbench.Model):
        def fit(self, ratings):
            raise ValueError(SURROGATE)

        def predict(self, pairs):
            return np.zeros(len(pairs))

    cfbench.register("failing", Failing)
    result = cfbench.run(data=ratings, models=["failing", "mode"], out="results")
    assert result.failures == {"failing": f"ValueError: {SURROGATE}"}
    assert "failing" in cfbench.write_report("results").read_text("utf-8")
