"""A results directory holds its plug-ins' source, and reruns on another machine."""

import shutil
import subprocess
from pathlib import Path

import pytest

import cfbench
from tests.support import CFBENCH_COMMAND, get_only_directory, read_deterministic_files

EXPERIMENT = """
data: {path: data/train/ratings.csv, name: Named}
split: {kind: predefined, test: data/test/ratings.csv}
models:
  - {name: "moved_plugin:Flat", label: flat}
  - {name: predictions, label: theirs, params: {path: "theirs/{data}/{seed}.csv"}}
"""
PLUGIN = """
import pathlib, numpy as np, cfbench
from moved_package.levels import LEVEL
pathlib.Path("imported").touch()
class Offset(cfbench.Parameters):
    offset: float = 0
class Flat(cfbench.Model[Offset]):
    Params = Offset
    def fit(self, ratings): pass
    def predict(self, pairs): return np.full(len(pairs), LEVEL + self.params.offset)
"""


def write_files(directory, contents):
    for name, text in contents.items():
        Path(directory, name).parent.mkdir(parents=True, exist_ok=True)
        Path(directory, name).write_text(text)


def list_stored_files(directory):
    source = Path(directory, "plugin-source")
    return sorted(p.relative_to(source).as_posix() for p in source.rglob("*") if p.is_file())


@pytest.fixture
def project(ratings):
    test = ratings[:200]
    contents = {
        "e.yaml": EXPERIMENT,
        "moved_plugin.py": PLUGIN,
        "moved_package/__init__.py": "",
        "moved_package/levels.py": "LEVEL = 3.25",
        "moved_package/weights.csv": "data",
        "moved_package/.venv/library.py": "",
        "credentials.py": "TOKEN = 1",
        ".env": "TOKEN=1",
        "data/train/ratings.csv": ratings[200:].to_csv(index=False),
        "data/test/ratings.csv": test.to_csv(index=False),
        "theirs/Named/0.csv": test[["user", "item"]].assign(prediction=3).to_csv(index=False),
    }
    write_files("project", contents)
    return Path("project")


def test_moved_run_and_tuning_give_the_same_scores_without_the_original_plugin(project):
    [original] = cfbench.run(project / "e.yaml", out=project / "results").folders
    tuning = cfbench.tune(
        "flat", config=project / "e.yaml", grid={"offset": [0.1, 2]}, out=project / "results"
    )
    expected_scores = tuning.test_scores["tuned"]
    machine = Path("other/machine")
    write_files(machine, {"moved_plugin.py": "raise SystemExit('an edited copy')"})
    moved, moved_tuning = (shutil.move(d, machine / d.name) for d in (original, tuning.folder))
    for name in ("data/train", "data/test", "theirs/Named"):
        shutil.copytree(project / name, machine / "inputs" / Path(name).name)
    shutil.rmtree(project)
    expected_files = ["moved_package/__init__.py", "moved_package/levels.py", "moved_plugin.py"]
    assert list_stored_files(moved) == list_stored_files(moved_tuning) == expected_files

    command = ["run", f"{moved.name}/experiment.yaml", "--data-directory", "inputs"]
    subprocess.run([*CFBENCH_COMMAND, *command], cwd=machine, check=True, capture_output=True)
    rerun = machine / "results" / moved.name  # The same fingerprint.
    old_files, new_files = map(read_deterministic_files, (moved, rerun))
    assert [p.name for p in old_files if old_files[p] != new_files[p]] == ["experiment.yaml"]
    result = cfbench.run(moved_tuning / "best.yaml", data_directory=machine / "inputs")
    assert result.leaderboard["test_rmse"].tolist() == pytest.approx([expected_scores["rmse"]])


def test_missing_inputs_are_listed_and_changed_ones_give_a_warning(cli, project):
    [original] = cfbench.run(project / "e.yaml", out=project / "results").folders
    config = original.rename("moved") / "experiment.yaml"
    message = cli.run_refused("run", config)
    for expected in ["--data-directory", "train/ratings.csv", "test/ratings.csv", "{data}/{seed}"]:
        assert expected in message
    # ratings.csv in the working directory is neither the training nor the test file.
    assert ". lacks these" in cli.run_refused("run", config, "--data-directory", ".")
    options = ["--data-directory", project / "data"]
    assert cli.run_refused("run", config, *options).count("not at") == 1
    assert "SHA-256" not in cli("run", config, *options, "--models", "flat").err
    with (project / "data/train/ratings.csv").open("a") as file:
        file.write("\n")
    assert "SHA-256 differs" in cli("run", config, *options, "--models", "flat").err
    assert "not a directory" in cli.run_refused("run", config, "--data-directory", "absent")


def test_opening_and_reporting_do_not_import_the_stored_source(project):
    [directory] = cfbench.run(project / "e.yaml", out="results").folders
    Path("imported").unlink()
    program = (
        "import cfbench, cfbench.report.render as render; render.render_plot = lambda *_: b''\n"
        f"result = cfbench.load_results({str(directory)!r}); result._repr_html_()\n"
        "print(cfbench.write_report(result).read_text('utf-8').encode())"
    )
    page = subprocess.check_output([CFBENCH_COMMAND[0], "-c", program], text=True)
    assert not Path("imported").exists()
    assert f"cfbench run {directory.name}/experiment.yaml --data-directory DIR" in page
    assert "plugin-source/" in page


def test_dynamic_import_does_not_copy_unrelated_modules(project):
    dynamic_imports = "import importlib; importlib.import_module('computed_' + 'name')\n"
    dynamic_imports += "def load_later(): importlib.import_module('literal_name')\n"
    contents = {"computed_name.py": "", "literal_name.py": ""}
    write_files(project, {"moved_plugin.py": PLUGIN + dynamic_imports, **contents})
    [directory] = cfbench.run(project / "e.yaml", out="results").folders
    top_level_files = [name for name in list_stored_files(directory) if "/" not in name]
    assert top_level_files == [*contents, "moved_plugin.py"]


def test_copy_is_the_code_that_ran_if_the_file_changes_during_the_run(project):
    # Each import appends a character to the file.
    edit = "pathlib.Path(__file__).write_text(pathlib.Path(__file__).read_text() + '#')\n"
    write_files(project, {"moved_plugin.py": PLUGIN + edit})
    [directory] = cfbench.run(project / "e.yaml", out="results", models="flat").folders
    stored, current = (d / "moved_plugin.py" for d in (directory / "plugin-source", project))
    assert stored.read_text().startswith(PLUGIN + edit)
    assert len(stored.read_text()) < len(current.read_text()) - 1


def test_results_inside_the_package_do_not_change_its_fingerprint(project):
    output_directory = project / "moved_package/results"
    for _ in range(2):
        cfbench.run(project / "e.yaml", out=output_directory)
    assert len(list_stored_files(get_only_directory(output_directory))) == 3
