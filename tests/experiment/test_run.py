import json
import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import cfbench
from tests.needs_surprise import ENGINES, needs_surprise
from tests.support import get_only_directory, read_deterministic_files


def test_each_dataset_has_its_own_name_and_split(cli, ratings):
    Path("lab").mkdir()
    ratings[:1000].to_csv("lab/ratings.csv", index=False)
    ratings[1000:].to_csv("lab/test.csv", index=False)
    Path("lab/e.yaml").write_text(
        """
data:
  - {path: ratings.csv, name: "A/B 1", split: {kind: predefined, test: test.csv}}
  - ../ratings.csv
  - {path: ../ratings.csv, split: temporal}
split: {kind: kfold, folds: 3}
seed: [0, 1]
models: [mode]
"""
    )
    out = cli("run", "lab/e.yaml").out
    for title in ["A/B 1: predefined split", "ratings: 3-fold split", "ratings-2: temporal split"]:
        assert title in out
    assert out.count("over 2 seeds, all on the same split") == 2
    assert out.count("over 6 splits") == 1
    directory = get_only_directory(pattern="A%2FB*")
    assert f"Wrote {directory}\n" in cli("run", directory / "experiment.yaml").err
    assert "A/B 1: " not in cli("run", "lab/e.yaml", "--data", "lab/ratings.csv").out
    assert "A/B 1: " in cli("tune", "baseline-als", "--config", "lab/e.yaml", "--lambda-grid").out


def test_results_are_independent_of_other_models_and_their_order(ratings):
    names = ["normal", "svd-sgd", "co-clustering", "svd-als2"]
    forward, backward, single = (
        cfbench.run(data=ratings, models=models).predictions
        for models in (names, names[::-1], names[1])
    )
    pd.testing.assert_frame_equal(forward, backward[forward.columns], check_exact=True)
    pd.testing.assert_frame_equal(forward[single.columns], single, check_exact=True)


@pytest.mark.parametrize("engine", ENGINES)
def test_model_failure_does_not_abort_other_models(cli, ratings, engine):
    ratings.assign(rating=ratings["rating"] - 3).to_csv("ratings.csv", index=False)
    experiment = "models: [{name: svd-sgd, params: {lr_all: 5}}, nmf, baseline-als]"
    completed = cli.run(experiment, "--engine", engine, status=1)
    assert "svd-sgd failed on ratings: the fit diverged" in completed.err
    assert "nmf failed on ratings: NMF cannot fit negative ratings" in completed.err
    assert set(pd.read_csv(get_only_directory() / "metrics.csv")["model"]) == {"baseline-als"}
    assert set(json.loads((get_only_directory() / "run.json").read_text())["failures"]) == {
        "svd-sgd",
        "nmf",
    }
    assert (
        "the fit diverged" in cli("report", "results").err + Path("results/report.html").read_text()
    )


def test_report_lists_failures_when_all_models_fail(cli, ratings):
    cli.run("models: [{name: svd-sgd, params: {lr_all: 5}}]", status=1)
    cli("report", "results")
    assert "Models that failed" in Path("results/report.html").read_text()


def test_report_omits_the_cold_start_column_without_cold_rows(cli):
    pairs = [(user, item, (user * item) % 5 + 1) for user in range(20) for item in range(20)]
    pd.DataFrame(pairs, columns=["user", "item", "rating"]).to_csv("ratings.csv", index=False)
    cli.run("models: [mode]")
    cli("report", "results", "--format", "md")
    report = Path("results/report.md").read_text("utf-8")
    assert "| mode |" in report
    assert "| model | cold |" not in report


def test_multiple_datasets_get_separate_results_directories(cli, ratings):
    ratings[:800].to_csv("half.csv", index=False)
    result = cfbench.run(
        {"data": ["ratings.csv", {"path": "half.csv"}], "models": "mode"}, out="out"
    )
    assert result.leaderboard["data"].tolist() == ["ratings", "half"]
    assert [directory.name.partition("-")[0] for directory in result.folders] == ["ratings", "half"]
    Path("e.yaml").write_text("data: [ratings.csv, missing.csv]\nmodels: [mode]")
    assert "missing.csv" in cli.run_refused("run", "e.yaml")


def test_suggested_commands_succeed(cli, ratings):
    Path("ratings.csv").rename("my ratings.csv")
    options = ["--data", "my ratings.csv", "--out", "my out", "--seed", "2,3"]
    suggested = cli.run("models: [mode, baseline-als]", *options).err.split("Next:\n")[1]
    commands = [shlex.split(line)[1:] for line in suggested.splitlines()]
    assert [command[0] for command in commands] == ["tune", "report"]
    for command in commands:
        assert "my ratings: " in cli(*command).out
    assert "seed 2" in Path("my out/report.html").read_text("utf-8")


@needs_surprise
def test_api_prints_nothing_and_writes_no_files(ratings, capfd):
    result = cfbench.run({"models": ["baseline-als"], "engine": "surprise"}, data=ratings)
    cfbench.tune("svd-sgd", trials=2, data=ratings)
    cfbench.fit("mode", data=ratings).recommend("unknown-user")
    assert capfd.readouterr() == ("", "")
    assert [path.name for path in Path().iterdir()] == ["ratings.csv"]
    assert result.confusion("baseline-als").to_numpy().sum() == 360


def test_dataframe_and_file_inputs_give_identical_predictions(ratings):
    directories = [
        cfbench.run(data=source, models="svd-sgd", out="out").folders[0]
        for source in (ratings, "ratings.csv")
    ]
    from_frame, from_file = map(read_deterministic_files, directories)
    assert from_frame[Path("predictions.parquet")] == from_file[Path("predictions.parquet")]


@pytest.mark.parametrize(
    ("experiment", "expected"),
    [
        ("split: {kind: kfold}\nmodels: [baseline-als, ensemble-ridge]", "with a cv fraction"),
        ("models: [mode, ensemble-forest]", "lower min_r2"),
        (
            "models: [{name: svd-sgd, params: {lr_all: 9}}, "
            "{name: ensemble-stack, params: {members: [svd-sgd]}}]",
            "its member svd-sgd failed",
        ),
    ],
)
def test_ensemble_failure_reports_its_cause(cli, ratings, experiment, expected):
    assert expected in cli.run(experiment, status=1).err


def test_default_members_exceed_min_r2_and_are_sorted_by_label(cli, ratings):
    out = cli.run("models: [ensemble-weighted, svd-sgd, mode, baseline-regression]").out
    [fit] = json.loads((get_only_directory() / "run.json").read_text())["models"][0]["fits"]
    assert list(fit["weights"]) == ["baseline-regression", "svd-sgd"]
    assert fit["in_sample_part"] == "cv"
    assert "in-sample" in out


def test_tables_mark_models_that_use_timestamps(cli, ratings):
    experiment = """
models:
  - {name: bayesian-mf, params: {n_sweeps: 9}}
  - {name: bayesian-mf, label: no-times, params: {n_sweeps: 9, time_effects: false}}
  - ensemble-ridge
"""
    assert re.findall(r"(\S+) †  ", cli.run(experiment).out) == ["bayesian-mf", "ensemble-ridge"]
    ratings.drop(columns="time").to_csv("ratings.csv", index=False)
    assert "†" not in cli.run(experiment).out


def test_remark_is_prefixed_with_its_split_unless_common_to_all_splits(ratings):
    class RemarkModel(cfbench.Model):
        def fit(self, ratings):
            pass

        def predict(self, pairs):
            return np.full(len(pairs), 3.0)

        def remarks(self):
            return ["It always says this.", f"It chose {2 * self.seed}."]

    cfbench.register("remarks", RemarkModel)
    [run] = cfbench.run(data=ratings, models="remarks", seed=[1, 2]).runs
    expected = ["It always says this.", "Seed 1: It chose 2.", "Seed 2: It chose 4."]
    assert run.models["remarks"].remarks == expected
