from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import cfbench
from cfbench.report.sensitivity import select_sensitivity_curves
from cfbench.report.tuning_plots import build_sensitivity_plots
from tests.support import get_only_directory


class ShiftParameters(cfbench.Parameters):
    shift: float = 0
    scale: float = 1
    source: str = "item"


class ShiftedMean(cfbench.Model[ShiftParameters]):
    """Records the parameters of each fit, and fails at the upper bound of `shift`."""

    Params = ShiftParameters
    search_space = {
        "shift": cfbench.Range(-1.0, 1.0),
        "scale": cfbench.Range(0.1, 10.0, log=True),
        "source": ("item", "$none$"),
    }
    fits = []

    def fit(self, ratings):
        self.fits.append(self.params)
        if self.params.shift == 1:
            raise ValueError("shift is 1")
        self.mean = ratings.mean
        self.offsets = np.bincount(ratings.items, ratings.values - self.mean) / ratings.item_counts

    def predict(self, pairs):
        offsets = cfbench.lookup(self.offsets, pairs.items, unknown=0) * (
            self.params.source == "item"
        )
        return self.mean + self.params.shift + self.params.scale * offsets


@pytest.fixture
def tune(ratings):
    cfbench.register("shifted", ShiftedMean)
    ShiftedMean.fits.clear()
    return lambda **options: cfbench.tune("shifted", **{"data": ratings, "folds": 2, **options})


def test_curves_equal_separate_grid_searches_and_leave_the_search_unchanged(tune):
    plain, result = tune(trials=5), tune(trials=5, sensitivity=True, jobs=2)
    assert plain.sensitivity is None
    assert result.trials.equals(plain.trials)
    assert (result.best_params, result.test_scores) == (plain.best_params, plain.test_scores)
    for name, curve in result.sensitivity.groupby("parameter"):
        grid = {n: [value] for n, value in result.best_params.items()} | {name: list(curve[name])}
        expected = tune(grid=grid).trials.drop(columns="round")
        pd.testing.assert_frame_equal(curve[expected.columns].reset_index(drop=True), expected)
    shifts = result.sensitivity.query("parameter == 'shift'")["shift"]
    assert list(shifts) == sorted({*np.linspace(-1, 1, 9), result.best_params["shift"]})

    plot = build_sensitivity_plots(result.tuning)["shift"]
    assert f"with scale = {result.best_params['scale']:g}, source = " in plot.caption
    assert "The fit failed at 1." in plot.caption
    [line, *_, star] = plot.draw_figure().axes[0].lines
    scores = result.sensitivity.query("parameter == 'shift'")["rmse_mean"]
    np.testing.assert_allclose(line.get_xydata().astype(float), np.column_stack([shifts, scores]))
    assert star.get_ydata() == pytest.approx(result.trials["rmse_mean"].min())


def test_held_out_ratings_do_not_affect_the_curves(tune, ratings):
    [directory] = cfbench.write_splits(data=ratings, out="splits")
    train = pd.read_csv(directory / "train.csv", dtype=str).set_index(["user", "item"])
    is_train = ratings.astype(str).set_index(["user", "item"]).index.isin(train.index)
    changed = ratings.assign(rating=ratings["rating"].where(is_train, 6 - ratings["rating"]))
    first, second = (tune(trials=2, sensitivity=True, data=data) for data in (ratings, changed))
    assert first.test_scores != second.test_scores
    assert first.sensitivity.equals(second.sensitivity)


def test_grid_slices_need_no_fit(tune):
    grid = {"shift": [0.5, -0.5, 0], "scale": [0.5, 2]}
    plain = tune(grid=grid)
    curves = select_sensitivity_curves(plain.tuning)
    fit_count = len(ShiftedMean.fits)
    result = tune(grid=grid, sensitivity=True)
    assert len(ShiftedMean.fits) == 2 * fit_count
    scores = [sorted(point["rmse_mean"] for point in curve.points) for curve in curves]
    assert list(map(len, scores)) == [3, 2]
    groups = result.sensitivity.groupby("parameter", sort=False)["rmse_mean"]
    for expected, (_, actual) in zip(scores, groups, strict=True):
        assert sorted(actual) == pytest.approx(expected)


def test_resume_adds_curves_without_repeating_the_search(cli, ratings, monkeypatch):
    monkeypatch.setattr("cfbench.report.tuning_plots.render_plot", lambda *_: b"")
    command = ["tune", "baseline-als", "--data", "ratings.csv", "--folds", 2, "--lambda-grid"]
    command += ["--param", "bsl_options.n_epochs=1,4"]
    cli(*command)
    directory = get_only_directory()

    def raise_interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr("cfbench.experiment.sensitivity.write_trial_rows", raise_interrupt)
        cli(*command, "--resume", "--sensitivity", status=130)
    completed = cli(*command, "--resume", "--sensitivity")
    assert "Tuning, round" not in completed.err
    assert "Sensitivity (1 more point): 2 of 2 fits were already done" in completed.err
    assert "sensitivity of baseline-als" in completed.out
    assert (directory / "sensitivity-bsl_options.n_epochs.png").exists()
    assert "Sensitivity" not in cli(*command, "--resume", "--sensitivity").err

    with (directory / "sensitivity.csv").open("a") as file:
        file.write("\n")
    assert "sensitivity.csv has changed" in cli("report", "results", status=2).err
    (directory / "sensitivity-notes.png").touch()
    cli(*command)
    assert [path.name for path in directory.glob("sensitivity*")] == ["sensitivity-notes.png"]


def test_latex_report_has_a_pdf_of_each_curve(ratings):
    cfbench.tune("baseline-regression", data=ratings, trials=2, sensitivity=True, out="results")
    cfbench.write_report("results", format="latex")
    path = Path("results/report-figures/dataframe-sensitivity-baseline-regression-reg.pdf")
    assert path.read_bytes().startswith(b"%PDF")
