import json
import shutil
from pathlib import Path

import pytest

import cfbench
from cfbench.report.discovery import discover_results
from tests.fixtures.write_release_files import generate_ratings
from tests.support import ROOT, get_only_directory


def test_runs_are_grouped_by_ratings_and_splits(cli, ratings):
    ratings.to_parquet("same.parquet")
    cli.run("models: [mode, svd-sgd, nmf]")
    cli.run("models: [mode, {name: svd-sgd, params: {n_factors: 2}}]", "--data", "same.parquet")
    cli.run("models: [mode]", "--seed", 1)
    other_seed, same_splits = discover_results([Path("results")]).run_groups
    assert [model_result.display_name for model_result in other_seed.get_latest_results()] == [
        "mode"
    ]
    sources = sorted(
        (model_result.label, model_result.run.dataset_name)
        for model_result in same_splits.get_latest_results()
    )
    assert sources == [
        ("mode", "same"),
        ("nmf", "ratings"),
        ("svd-sgd", "ratings"),
        ("svd-sgd", "same"),
    ]
    names = {model_result.display_name for model_result in same_splits.get_latest_results()}
    assert names == {"mode", "nmf", "svd-sgd (n_factors = 2)", "svd-sgd (n_factors = 100)"}


def truncate_file(path):
    path.write_bytes(path.read_bytes()[:-30])


def make_record_editor(edit_record):
    return lambda path: path.write_text(json.dumps(edit_record(json.loads(path.read_text()))))


@pytest.mark.parametrize(
    ("file_name", "corrupt_file"),
    [
        *(
            (name, truncate_file)
            for name in ["run.json", "metrics.csv", "predictions.parquet", "timings.csv"]
        ),
        ("metrics.csv", lambda path: path.write_text(path.read_text().replace(",1.", ",0."))),
        ("confusion/mode-test.csv", truncate_file),
        ("confusion/mode-train.csv", Path.unlink),
        ("run.json", Path.unlink),
        ("run.json", make_record_editor(lambda record: {**record, "format_version": 99})),
        ("run.json", make_record_editor(lambda record: {**record, "data": {}})),
        ("run.json", make_record_editor(lambda record: [])),
    ],
)
def test_corrupt_run_is_reported_and_skipped(cli, ratings, file_name, corrupt_file):
    cli.run("models: [mode]")
    corrupt_directory = get_only_directory()
    corrupt_file(corrupt_directory / file_name)
    assert corrupt_directory.name in cli("report", "results", status=2).err
    cli.run("models: [normal]")
    discovered = discover_results([Path("results")])
    assert [
        model_result.display_name for model_result in discovered.run_groups[0].get_latest_results()
    ] == ["normal"]
    assert corrupt_directory.name in discovered.skip_reasons[0]


def test_missing_results_and_unknown_format_errors_suggest_a_fix(cli):
    Path("results").mkdir()
    assert "cfbench run" in cli.run_refused("report", "results")
    assert "cfbench run" in cli.run_refused("report", "missing")
    assert "Did you mean 'latex'" in cli.run_refused("report", "results", "--format", "tex")


def test_runs_on_equal_rows_with_different_ids_are_not_grouped(ratings):
    for frame in (ratings, ratings.assign(item="b" + ratings["item"].astype(str))):
        cfbench.run(data=frame, models=["mode"], out="results")
    groups = discover_results([Path("results")]).run_groups
    assert [len(group.runs) for group in groups] == [1, 1]
    assert groups[0].dataset_name != groups[1].dataset_name


def test_released_run_is_grouped_with_a_new_run_on_the_same_data():
    [released] = (ROOT / "tests/fixtures/format-3/results").glob("ratings-*")
    shutil.copytree(released, Path("results", released.name))
    generate_ratings().to_csv("ratings.csv", index=False)
    cfbench.run({"data": "ratings.csv", "seed": [0, 1], "models": ["mode"]}, out="results")
    assert [len(group.runs) for group in discover_results([Path("results")]).run_groups] == [2]
