"""`validation: cv` and `refit: true`."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import cfbench
from cfbench.splitting.validation import Validation
from tests.support import build_planned_split

SPLITS = [
    {"kind": "random"},
    {"kind": "temporal"},
    {"kind": "leave-last-out", "cv": True},
    {"kind": "user-holdout"},
]


@pytest.fixture
def frame(ratings):
    times = 1_600_000_000 + 60 * np.random.default_rng(0).permutation(len(ratings))
    return ratings.assign(time=times)


@pytest.mark.parametrize("refit", [False, True])
@pytest.mark.parametrize("settings", SPLITS, ids=lambda settings: settings["kind"])
def test_cv_is_the_only_validation_split_and_refit_adds_it_to_train(frame, settings, refit):
    original = build_planned_split(frame, settings).event_rows
    split = build_planned_split(frame, settings | {"validation": "cv", "refit": refit})
    [fold] = Validation.from_split(split).splits(3)
    assert fold.event_rows.train.tolist() == original.train.tolist()
    assert fold.event_rows.test.tolist() == original.cv.tolist()
    # A model that validates inside this fold must not get cv again.
    for nested_fold in Validation.from_split(fold).splits():
        assert set(np.concatenate(nested_fold.event_rows)) <= set(original.train)
    expected_train = set(original.train)
    if refit:
        # Without a history, every row of a cv user is in cv, even if they have only one.
        no_history = {"history": 0} if settings["kind"] == "user-holdout" else {}
        expected_train |= set(build_planned_split(frame, settings | no_history).event_rows.cv)
    assert set(split.event_rows.train) == expected_train
    assert split.event_rows.test.tolist() == original.test.tolist()


def test_search_scores_are_cv_scores_and_the_final_fit_has_cv(frame):
    train, cv, test = frame[:1000], frame[1000:1250], frame[1250:]
    for name, part in [("train", train), ("cv", cv), ("test", test), ("both", frame[:1250])]:
        part.to_csv(f"{name}.csv", index=False)
    files = {"kind": "predefined", "cv": "cv.csv", "test": "test.csv"}
    config = {"data": "train.csv", "split": files | {"validation": "cv", "refit": True}}
    entry = {"name": "baseline-regression", "tune": {"grid": {"reg": [1, 300]}}}
    tuning = cfbench.tune("baseline-regression", config=config | {"models": [entry]})

    def compute_rmse(path, split, reg, part):
        models = [{"name": "baseline-regression", "params": {"reg": reg}}]
        metrics = cfbench.run({"data": path, "split": split, "models": models}).metrics
        return metrics.set_index("split")["rmse"][part]

    expected = [compute_rmse("train.csv", files, reg, "cv") for reg in (1, 300)]
    assert tuning.trials["rmse_mean"].tolist() == pytest.approx(expected)
    best_reg, test_only = tuning.best_params["reg"], {"kind": "predefined", "test": "test.csv"}
    expected_rmse = compute_rmse("both.csv", test_only, best_reg, "test")
    assert tuning.test_scores["tuned"]["rmse"] == pytest.approx(expected_rmse)
    model = cfbench.fit("baseline-regression", config=config | {"models": [entry]})
    errors = model.predict(test)["prediction"].to_numpy() - test["rating"].to_numpy()
    assert np.sqrt(np.mean(errors**2)) == pytest.approx(expected_rmse)


def test_report_keeps_runs_apart_that_differ_only_in_validation(cli, ratings):
    for validation in ("train", "cv"):
        tuned = "{name: baseline-regression, label: tuned, tune: {lambda_grid: true}}"
        cli.run(f"split: {{validation: {validation}}}\nmodels: [mode, {tuned}]")
    output = cli("report", "results", "--format", "latex").out
    assert "tuned (validation on cv)" in output
    assert "tuned (validation on train)" in output
    assert "mode (" not in output
    assert "on each split's cv rows" in Path("results/table.tex").read_text()


def test_exported_refit_file_has_the_rows_of_the_final_fit(cli, frame):
    settings = {"kind": "user-holdout", "refit": True}
    frame.to_csv("ratings.csv", index=False)
    Path("e.yaml").write_text(f"data: ratings.csv\nsplit: {settings}\nmodels: mode")
    cli("data", "split", "e.yaml", "-o", "splits")
    counts = {path.stem: len(pd.read_csv(path)) for path in Path("splits").glob("*/*.csv")}
    assert counts.pop("refit") == len(build_planned_split(frame, settings).train)
    assert sum(counts.values()) == len(frame)


@pytest.mark.parametrize(
    ("split", "model", "expected_message"),
    [
        ("{kind: kfold, validation: cv}", "mode", "`validation: cv` needs a cv part"),
        ("{train: 0.8, test: 0.2, refit: true}", "mode", "`refit: true` needs a cv part"),
        ("{refit: true}", "ensemble-ridge", "Remove `refit`, or the ensemble"),
        ("{validation: cv}", "{name: svd-sgd, tune: {folds: 3}}", "has one validation split"),
    ],
)
def test_setting_that_cannot_take_effect_is_refused(cli, ratings, split, model, expected_message):
    Path("e.yaml").write_text(f"data: ratings.csv\nsplit: {split}\nmodels: [nmf, {model}]")
    assert expected_message in cli.run_refused("run", "e.yaml")
