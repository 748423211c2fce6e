import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import cfbench
from tests.needs_surprise import needs_surprise
from tests.support import get_only_directory

EXTERNAL_ENTRY = (
    '{name: predictions, label: external, params: {path: "external/{data}-{seed}-{fold}.csv"}}'
)


def read_part(path):
    return pd.read_csv(path, dtype={"user": str, "item": str})


@pytest.mark.parametrize("split", ["random", "{kind: kfold, folds: 2}", "temporal"])
@needs_surprise
def test_standalone_surprise_predictions_match_the_surprise_engine(cli, ratings, split):
    Path("lab/external").mkdir(parents=True)
    Path("lab/e.yaml").write_text(
        f"data: ../ratings.csv\nsplit: {split}\nseed: [3, 4]\nengine: surprise\n"
        f"models: [svd-sgd, {EXTERNAL_ENTRY}]"
    )
    cli("data", "split", "lab/e.yaml", "-o", "splits")
    script = Path(__file__).with_name("run_surprise.py")
    subprocess.run([sys.executable, script, "splits", "lab/external"], check=True)
    cli("run", "lab/e.yaml")
    predictions = pd.read_parquet(get_only_directory() / "predictions.parquet")
    assert predictions["external"].tolist() == pytest.approx(
        predictions["svd-sgd"].tolist(), abs=1e-12
    )
    engine_path, external_path = (
        get_only_directory() / f"confusion/{m}-test.csv" for m in ("svd-sgd", "external")
    )
    assert engine_path.read_text() == external_path.read_text()
    assert "tied" in cli("report", "results").out
    assert str(Path.cwd()) not in Path("results/report.html").read_text("utf-8")


@pytest.fixture
def parts(cli, ratings):
    """The default split's parts, with predictions linear in the rating and formula-like ids."""
    ratings.assign(user="@" + ratings["user"]).to_csv("ratings.csv", index=False)
    [directory] = cfbench.write_splits(data="ratings.csv", out="splits")
    Path("external").mkdir()
    frames = {part: read_part(directory / f"{part}.csv") for part in ("train", "cv", "test")}
    return {
        part: frame.assign(prediction=frame["rating"] / 2 + 1.75) for part, frame in frames.items()
    }


def write_predictions(*frames):
    pd.concat(frames)[::-1].to_csv("external/ratings-0-0.csv", index=False)


@pytest.mark.parametrize("part_names", [["test"], ["cv", "test"], ["train", "cv", "test"]])
def test_external_predictions_join_ensembles_only_with_cv_rows(cli, parts, part_names):
    write_predictions(*map(parts.get, part_names))
    cli.run(f"ranking: {{}}\nmodels: [baseline-regression, {EXTERNAL_ENTRY}, ensemble-ridge]")
    metrics = pd.read_csv(get_only_directory() / "metrics.csv").set_index(["model", "split"])
    assert metrics.loc["external"].index.tolist() == part_names
    assert (metrics.loc[("ensemble-ridge", "test"), "rmse"] < 0.01) == ("cv" in part_names)
    assert "external" not in (get_only_directory() / "ranking.csv").read_text()
    for report_format in ("html", "md"):
        assert "external" in cli("report", "results", "--format", report_format).out


def test_fingerprint_depends_on_file_content_and_not_on_path(cli, parts):
    write_predictions(parts["test"])
    cli.run(f"models: [{EXTERNAL_ENTRY}]")
    Path("external/ratings-0-0.csv").rename("moved.csv")
    cli.run("models: [{name: predictions, label: external, params: {path: moved.csv}}]")
    cli("run", get_only_directory() / "experiment.yaml")
    write_predictions(parts["test"].assign(prediction=3))
    cli.run(f"models: [{EXTERNAL_ENTRY}]", "--resume")
    assert len(list(Path("results").glob("ratings-*"))) == 2


def test_invalid_predictions_and_unsupported_commands_are_rejected(cli, parts):
    test, cv = parts["test"], parts["cv"]
    Path("e.yaml").write_text(f"data: ratings.csv\nmodels: [{EXTERNAL_ENTRY}]")
    assert "ratings-0-0.csv" in cli.run_refused("run", "e.yaml")
    example = f"such as user '{test['user'][0][1:]}' with item '{test['item'][0]}'"
    for frames, expected in [
        ([test[3:]], f"3 of the 360 test pairs are missing, {example}"),
        ([test, test[:1]], f"1 of the 360 test pairs is repeated, {example}"),
        ([test, cv[:5]], "235 of the 240 cv pairs are missing"),
        ([test.drop(columns="prediction")], "needs the columns user, item and prediction"),
    ]:
        write_predictions(*frames)
        assert expected in cli.run_refused("run", "e.yaml")
    assert "cannot be fitted" in cli.run_refused(
        "fit", "external", "--config", "e.yaml", "-o", "model"
    )
    assert "tune it in" in cli.run_refused(
        "tune", "external", "--config", "e.yaml", "--lambda-grid"
    )


@pytest.mark.parametrize("split_yaml", ["seed: [0, 1]", "split: {kind: kfold, folds: 2}"])
def test_single_predictions_file_is_rejected_for_multiple_splits(cli, ratings, split_yaml):
    ratings.rename(columns={"rating": "prediction"}).to_csv("all.csv", index=False)
    models_yaml = "models: {name: predictions, params: {path: all.csv}}"
    Path("e.yaml").write_text(f"data: ratings.csv\n{split_yaml}\n{models_yaml}")
    assert "{seed} and {fold}" in cli.run_refused("run", "e.yaml")
    # A temporal split is the same for all seeds.
    cli.run(f"seed: [0, 1]\nsplit: temporal\n{models_yaml}")


def test_predictions_far_outside_the_scale_fail_only_their_own_model(cli, parts):
    write_predictions(parts["test"].assign(prediction=1000))
    output = cli.run(f"models: [mode, {EXTERNAL_ENTRY}]", status=1)
    assert "it predicts 1000" in output.out + output.err
    assert set(pd.read_csv(get_only_directory() / "metrics.csv")["model"]) == {"mode"}
