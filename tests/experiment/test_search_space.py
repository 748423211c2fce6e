import json
import re
from pathlib import Path

import pytest

import cfbench
from cfbench.models import registry
from tests.support import FITTED_MODEL_NAMES, get_only_directory


@pytest.mark.parametrize(
    "name",
    [name for name in FITTED_MODEL_NAMES if registry.find_model_class(name).tags.search_space],
)
def test_declared_search_space_is_valid(ratings, name):
    tags = registry.find_model_class(name).tags
    config = {"split": "random", "ranking": {"repeats": name == "repeat"}, "models": name}
    trials = cfbench.tune(name, trials=3, folds=2, config=config, data=ratings[:600]).trials
    assert set(tags.search_space) < set(trials)
    assert trials["error"].isna().sum() >= 2
    if tags.lambda_names:
        trials = cfbench.tune(name, lambda_grid=True, folds=2, data=ratings).trials
        assert trials.filter(like="_mean").iloc[:, -1].nunique() > 3
    else:
        assert "reg" not in " ".join(tags.search_space)


def test_tune_true_keeps_fixed_params_and_run_reports_a_boundary_optimum(cli, ratings):
    fixed_entry = "{name: baseline-als, params: {bsl_options: {reg_u: 15}}, tune: true}"
    boundary_entry = "{name: baseline-regression, tune: {grid: {reg: [30, 100]}}}"
    out = cli.run(f"models: [{fixed_entry}, {boundary_entry}, {{name: mode, tune: false}}]").out
    assert re.search(r"reg = 30 +reg \(low\)", out)
    assert "bsl_options.reg_i = " in out
    assert "reg_u" not in out
    cli("run", get_only_directory() / "experiment.yaml")
    assert json.loads((get_only_directory() / "run.json").read_text())["models"][0]["tune"]
    for entry, expected in [
        ("params: {reg: 1}, tune: true", "Remove those"),
        ("tune: all", "true, false"),
    ]:
        assert (
            expected in cli.run(f"models: [{{name: baseline-regression, {entry}}}]", status=2).err
        )


@pytest.mark.parametrize("command", ["run", "tune", "fit"])
def test_fixed_trial_count_search_keeps_fixed_params(cli, ratings, command):
    entry = {"name": "rp3beta", "params": {"beta": 0}, "tune": {"trials": 4}}
    config = {"data": "ratings.csv", "models": [entry]}
    if command == "fit":
        Path("e.yaml").write_text(json.dumps(config))
        [choice] = re.findall(
            "Chosen by .*", cli("fit", "rp3beta", "--config", "e.yaml", "-o", "m").err
        )
        assert re.findall(r"(\w+) = ", choice) == ["alpha", "k"]
        assert cfbench.load("m").spec.params["beta"] == 0
    elif command == "tune":
        assert set(cfbench.tune("rp3beta", config=config, trials=3).best_params) == {"alpha", "k"}
    else:
        [fit] = cfbench.run(config).runs[0].models["rp3beta"].fits
        assert set(fit.best_params) == {"alpha", "k"}


def test_lambda_grid_searches_unset_penalties_or_all_if_none_is_unset(cli, ratings):
    partly_fixed = "{name: baseline-als, params: {bsl_options.reg_u: 7}, tune: {lambda_grid: true}}"
    assert "reg_u" not in cli.run(f"models: [{partly_fixed}]").out
    output = cli("run", get_only_directory() / "experiment.yaml").out
    assert "bsl_options.reg_i = " in output
    assert "reg_u" not in output

    config = {"data": "ratings.csv", "models": {"name": "svd-als1", "params": {"reg": 7.5}}}
    assert {1, 7.5, 10} < set(
        cfbench.tune("svd-als1", config=config, lambda_grid=True).trials["reg"]
    )


@pytest.mark.parametrize(("name", "untuned_reg"), [("baseline-regression", 4), ("ease", 300)])
def test_lambda_grid_includes_the_untuned_value_once(ratings, name, untuned_reg):
    trials = cfbench.tune(name, lambda_grid=True, data=ratings).trials
    assert trials["reg"].tolist().count(untuned_reg) == 1


def test_ease_searches_target_only_for_explicit_feedback(ratings):
    assert "target" in cfbench.tune("ease", trials=4, data=ratings).trials
    implicit = {"data": ratings[["user", "item"]], "reading": {"feedback": "implicit"}}
    assert set(cfbench.tune("ease", trials=4, **implicit).best_params) == {"reg"}
    with pytest.raises(cfbench.InputError, match="target has no effect"):
        cfbench.tune("ease", grid={"target": ["all", "liked"]}, **implicit)
