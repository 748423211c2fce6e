"""Validation of experiment files and of their command-line overrides."""

from pathlib import Path

import pytest

from cfbench.config.yaml_loader import MAX_YAML_BYTES
from cfbench.experiment.plan import ExperimentPlan

ALIAS_BOMB = "a0: &a0 [x, x, x, x, x, x, x, x, x]\n" + "".join(
    f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 12)
)
OVERSIZED_GRID = dict.fromkeys(["n_epochs", "n_factors", "reg_all"], list(range(1, 31)))  # noqa: RUF024
INVALID_CONFIGS = {
    "modles: [mode]": "Did you mean 'models'",
    "data: {path: ratings.csv, scael: [1, 5]}\nmodels: [mode]": "Did you mean 'scale'",
    "data: {path: ratings.csv, columns: {usr: a}}\nmodels: [mode]": "Did you mean 'user'",
    "split: {kind: kflod}\nmodels: [mode]": "Did you mean 'kfold'",
    "split: {kind: kfold, flods: 3}\nmodels: [mode]": "Did you mean 'folds'",
    "engine: suprise\nmodels: [mode]": "'surprise'",
    "models: [svd-sdg]": "Did you mean 'svd-sgd'",
    "models: [{name: mode, lable: x}]": "Did you mean 'label'",
    "models: [{name: svd-sgd, params: {n_factor: 1}}]": "Did you mean 'n_factors'",
    "models: [{name: svd-sgd, params: {random_state: 1}}]": "unknown key 'random_state'",
    "models: [{name: knn-basic, params: {sim_options: {nme: msd}}}]": "Did you mean 'name'",
    "models: [{name: knn-basic, params: {sim_options: {name: cosin}}}]": "'cosine'",
    "models: [{name: svd-sgd, tune: {lamda_grid: true}}]": "Did you mean 'lambda_grid'",
    "models: [{name: svd-sgd, tune: {grid: {n_epoch: [1]}}}]": "Did you mean 'n_epochs'",
    "models: [mode, {name: ensemble-ridge, params: {members: [mod]}}]": "Did you mean 'mode'",
    "models: [{name: baseline-als, params: {bsl_options: {reg: 1}}}]": "no effect with method als",
    "seed: 1\nseed: 2\nmodels: [mode]": "line 3: the key 'seed' is given twice",
    "seed: [1, 1]\nmodels: [mode]": "listed twice",
    "seed: -1\nmodels: [mode]": "seed",
    "models: [mode, mode]": "own `label`",
    "models: [{name: mode, label: A}, {name: normal, label: a}]": "ignoring case",
    "models: [{name: mode, label: Rating}]": "result column",
    "models: [{name: svd-sgd, params: {n_factors: -1}}]": "n_factors",
    "models: [{name: svd-sgd, params: {n_factors: 1.5}}]": "integer",
    "models: [{name: svd-sgd, params: {lr_all: .nan}}]": "lr_all",
    "models: [{name: knn-basic, params: {k: 0}}]": "greater than or equal to 1",
    "split: {train: 0.6, cv: 0.2, test: 0.3}\nmodels: [mode]": "sum to 1.1",
    "data: {path: ratings.csv, scale: [5, 1]}\nmodels: [mode]": "lowest rating first",
    "data: {path: ratings.csv, encoding: base64}\nmodels: [mode]": "not a text encoding",
    "models: !!python/object/apply:os.mkdir [made]": "tags such as",
    "models: [os:system]": "not a subclass",
    "models: [subprocess:Popen]": "not a subclass",
    "models: &loop [*loop]": "nested more than",
    "models: [*nowhere]": "line 2: found undefined alias 'nowhere'",
    "models: [{<<: mode}]": "line 2: << can only merge mappings",
    "models: [{[a]: mode}]": "line 2: a key must be plain text",
    ALIAS_BOMB: "once aliases are expanded",
    "models: " + "[" * 5000: "nested more than",
    "#" * MAX_YAML_BYTES: "at most 256 KB",
    f"models: [{{name: svd-sgd, tune: {{grid: {OVERSIZED_GRID}}}}}]": "27,000 points",
    "models: [mode\n": "line 3",
    "models: []": "at least 1",
    "models: [mode]\n---\nmodels: [mode]": "line 3: expected a single document",
    "": "models: this is required",
}


@pytest.mark.parametrize(
    ("text", "expected"), INVALID_CONFIGS.items(), ids=[text[:60] for text in INVALID_CONFIGS]
)
def test_invalid_config_is_rejected(cli, ratings, text, expected):
    data = "" if "data:" in text else "data: ratings.csv\n"
    Path("experiment.yaml").write_text(data + text)
    message = cli.run_refused("run", "experiment.yaml")
    assert "experiment.yaml" in message
    assert expected in message


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (["--models", "mod"], "Did you mean 'mode'"),
        (["--seed", "x"], "seed"),
        (["--engine", "fast"], "'native'"),
        (["--jobs", "0"], "--jobs"),
        (["--out", "ratings.csv"], "cannot write"),
    ],
)
def test_invalid_command_line_override_is_rejected(cli, ratings, options, expected):
    Path("experiment.yaml").write_text("data: ratings.csv\nmodels: [mode]")
    assert expected in cli.run_refused("run", "experiment.yaml", *options)


def test_config_paths_resolve_against_the_file_and_overrides_against_the_cwd():
    Path("configs").mkdir()
    Path("configs/e.yaml").write_text("data: {path: ../a.csv, scale: [0, 1]}\nmodels: [mode]")
    assert (
        ExperimentPlan.from_config("configs/e.yaml").experiment.data[0].path == Path.cwd() / "a.csv"
    )
    [replaced] = ExperimentPlan.from_config("configs/e.yaml", data="b.csv").experiment.data
    assert (replaced.path, replaced.scale) == (Path.cwd() / "b.csv", (0, 1))


@pytest.mark.parametrize(
    ("experiment", "expected"),
    [
        ("data: [ratings.csv, b.csv]\nsplit: {kind: predefined, test: t.csv}", "its own `split`"),
        ("data: [{path: ratings.csv, name: A}, {path: b.csv, name: a}]", "the same `name`"),
    ],
)
def test_datasets_cannot_share_a_name_or_a_predefined_split(cli, ratings, experiment, expected):
    Path("e.yaml").write_text(f"{experiment}\nmodels: [mode]")
    assert expected in cli.run_refused("run", "e.yaml")
