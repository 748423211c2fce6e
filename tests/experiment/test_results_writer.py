import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics as sklearn_metrics

import cfbench
from tests.support import get_only_directory

UNSAFE_LABELS = ["<script>", "[red]", "a_b & 50%", "$x$", "=1+1", "../../x", "\x1b[2J", "é" * 150]


def test_results_files_match_scikit_learn_metrics(cli, ratings):
    completed = cli.run("seed: [0, 1]\nsplit: {kind: kfold, folds: 3}\nmodels: [mode, svd-sgd]")
    directory = get_only_directory(pattern="ratings-*")
    metrics, timings = (pd.read_csv(directory / f"{name}.csv") for name in ("metrics", "timings"))
    predictions = pd.read_parquet(directory / "predictions.parquet")
    assert list(metrics) == ["model", "split", "seed", "fold", "n", "rmse", "mae", "r2"]
    assert list(timings) == ["model", "seed", "fold", "fit_seconds", "predict_seconds"]
    assert (len(metrics), len(timings), len(predictions)) == (24, 12, 2 * len(ratings))
    assert not list(Path("results/.partial").iterdir())

    scores = metrics.query("model == 'svd-sgd' and split == 'test'").set_index(["seed", "fold"])
    for split_key, rows in predictions.groupby(["seed", "fold"]):
        functions = (
            sklearn_metrics.root_mean_squared_error,
            sklearn_metrics.mean_absolute_error,
            sklearn_metrics.r2_score,
        )
        expected = [function(rows["rating"], rows["svd-sgd"]) for function in functions]
        assert scores.loc[split_key, ["rmse", "mae", "r2"]].tolist() == pytest.approx(expected)
        for side in ("user", "item"):
            train_counts = ratings[side].value_counts() - rows[side].value_counts()
            assert (rows[f"{side}_count"] == rows[side].map(train_counts)).all()

    confusion = pd.read_csv(directory / "confusion/svd-sgd-test.csv", index_col="actual")
    rounded = np.floor(predictions["svd-sgd"] + 0.5)
    np.testing.assert_array_equal(
        confusion, sklearn_metrics.confusion_matrix(predictions["rating"], rounded)
    )
    formatted_rmse = f"{scores['rmse'].mean():.4f} ± {scores['rmse'].std():.4f}"
    assert formatted_rmse in completed.out
    assert formatted_rmse in (directory / "summary.md").read_text("utf-8")
    assert completed.out.index("svd-sgd") < completed.out.index("mode ")


def test_directory_name_depends_only_on_data_and_settings(cli, ratings):
    cli.run("models: [mode]")
    first = get_only_directory()
    (first / "notes.txt").write_text("mine")
    Path("elsewhere").mkdir()
    shutil.copy("ratings.csv", "elsewhere")
    cli.run("seed: 0\nmodels: [{name: mode}]", "--data", "elsewhere/ratings.csv", "--jobs", 1)
    cli("run", first / "experiment.yaml")
    assert get_only_directory() == first
    assert (first / "notes.txt").read_text() == "mine"
    cli.run("models: [mode]", "--seed", 1)
    cli.run("models: [{name: mode, clip: false}]")
    ratings[1:].to_csv("ratings.csv", index=False)
    cli.run("models: [mode]")
    assert len(list(Path("results").glob("ratings-*"))) == 4


def test_undefined_metrics_are_written_as_empty_fields(cli, ratings):
    ratings.assign(rating=0.1).to_csv("ratings.csv", index=False)
    assert "nan" not in cli.run("models: [mode, baseline-als]").out
    assert all(
        line.endswith(",")
        for line in (get_only_directory() / "metrics.csv").read_text().split()[1:]
    )
    assert "nan" not in cli("report", "results").out


def test_unsafe_labels_and_ids_are_escaped(cli, ratings):
    ratings.assign(user="=" + ratings["user"]).to_csv("ratings.csv", index=False)
    entries = [{"name": "mode", "label": label} for label in UNSAFE_LABELS]
    completed = cli.run(f"models: {json.dumps(entries)}")
    assert all(label in completed.out for label in UNSAFE_LABELS if label.isprintable())
    assert "\x1b" not in completed.out + completed.err
    directory = get_only_directory()
    other_files = {
        path for path in Path().rglob("*") if path.is_file() and directory not in path.parents
    }
    assert other_files == {Path("experiment.yaml"), Path("ratings.csv")}
    assert (directory / "confusion/%2E%2E%2F%2E%2E%2Fx-test.csv").exists()
    assert "\n'=1+1,train," in (directory / "metrics.csv").read_text("utf-8")
    predictions = pd.read_parquet(directory / "predictions.parquet")
    assert list(predictions)[-len(UNSAFE_LABELS) :] == UNSAFE_LABELS
    assert predictions["user"].str.fullmatch(r"=\d+").all()
    assert set(cfbench.run("experiment.yaml").metrics["model"]) == set(UNSAFE_LABELS)
