"""A results directory stores relative paths, so that a project can be moved and shared."""

import json
import shutil
from pathlib import Path

import pytest

import cfbench
from cfbench.results.reader import compute_record_checksum, open_results_directory
from tests.support import get_only_directory

EXPERIMENT = """
data: data/train.csv
split: {kind: predefined, cv: data/cv.csv, test: data/test.csv}
models:
  - baseline-als
  - {name: "relative_plugin:CustomBaseline", label: custom}
  - {name: predictions, label: external, params: {path: "data/external-{seed}.csv"}}
"""
PLUGIN = """
from cfbench.models.baselines.biases import BaselineAls
class CustomBaseline(BaselineAls): pass
"""


@pytest.fixture
def project(cli, ratings):
    directory = Path("alice/project")
    [split] = cfbench.write_splits(data=ratings, out=directory)
    data = split.rename(directory / "data")
    test = (data / "test.csv").read_text()
    (data / "external-0.csv").write_text(test.replace("rating", "prediction"))
    (directory / "relative_plugin.py").write_text(PLUGIN)
    (directory / "e.yaml").write_text(EXPERIMENT)
    output_options = ["--out", directory / "results"]
    cli("run", directory / "e.yaml", *output_options)
    cli(
        "tune",
        "custom",
        "--config",
        directory / "e.yaml",
        "--param",
        "bsl_options.reg_i=1,9",
        *output_options,
    )
    return directory


def find_files_containing(text, directory):
    files = [file for file in Path(directory).rglob("*") if file.is_file()]
    assert files
    return [file.name for file in files if text.encode() in file.read_bytes()]


def test_results_and_reports_omit_parent_directory_names(cli, project):
    for report_format in ("html", "md", "latex"):
        cli("report", project / "results", "--format", report_format)
    assert find_files_containing("alice", project / "results") == []


def test_moved_project_runs_from_any_directory(cli, project):
    results = project.rename("moved") / "results"
    run_directory = get_only_directory(results, "train-*")
    cli("run", run_directory / "experiment.yaml", "--out", "rerun")
    assert get_only_directory("rerun").name == run_directory.name
    cli(
        "fit",
        "custom",
        "--config",
        get_only_directory(results, "tune-*") / "best.yaml",
        "-o",
        "model",
    )


def test_results_outside_the_home_directory_omit_its_path(cli, project, monkeypatch):
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(project.parent.absolute()))
    cli("run", project / "e.yaml", "--out", "scratch")
    assert find_files_containing("alice", "scratch") == []
    cli("run", get_only_directory("scratch") / "experiment.yaml", "--out", "rerun")
    assert get_only_directory("rerun").name == get_only_directory("scratch").name


def test_record_with_absolute_paths_groups_with_a_relative_one(cli, project):
    relative_directory = get_only_directory(project / "results", "train-*")
    absolute_directory = shutil.copytree(relative_directory, project / "results/archive/old")
    record = open_results_directory(relative_directory).record.model_dump(exclude_unset=True)
    assert Path(record["experiment"]["data"][0]["path"]).is_absolute()
    (absolute_directory / "run.json").write_text(
        json.dumps(record | {"checksum": compute_record_checksum(record)})
    )
    completed = cli("report", project / "results")
    assert "2 runs" in completed.err
    assert "external" in completed.out
    assert "external (" not in completed.out
