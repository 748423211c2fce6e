"""The sensitivity curves of a tuning: one parameter varied, with the others at their best."""

from typing import NamedTuple

from cfbench._formatting.tables import Cell, Table, make_number_cell
from cfbench._formatting.text import escape_file_name
from cfbench.metrics.registry import get_metric
from cfbench.report.tuning_tables import get_search_axes, make_error_cell, make_parameter_cell
from cfbench.results.reader import TrialRow, TuningDirectory


class SensitivityCurve(NamedTuple):
    """The `points` at which `param_names` share a value, and all other parameters are the best."""

    param_names: tuple[str, ...]
    points: list[TrialRow]


def get_plot_file_name(param_name: str, is_sensitivity: bool) -> str:
    """Return the name of a parameter's plot in a tuning directory."""
    return f"{escape_file_name(f'sensitivity-{param_name}' if is_sensitivity else param_name)}.png"


def select_sensitivity_curves(tuning: TuningDirectory) -> list[SensitivityCurve]:
    """Return the curves of sensitivity.csv or else, for a grid, its slices through the best trial.

    A slice with one point is omitted.
    """
    names, best_trial = tuning.parameter_names, tuning.best_trial
    rows = tuning.sensitivity_rows or (tuning.trials if tuning.is_grid_search else [])
    curves = []
    for axis in get_search_axes(names, tuning.record.lambda_names):
        points = {
            row[axis[0]]: row
            for row in rows
            if not tuning.has_sensitivity or row["parameter"] == axis[0]
            if all(row[n] == (row[axis[0]] if n in axis else best_trial[n]) for n in names)
        }
        if len(points) > 1 or tuning.has_sensitivity:
            curves.append(SensitivityCurve(axis, list(points.values())))
    return curves


def build_sensitivity_table(tuning: TuningDirectory) -> Table:
    """Tabulate the validation score at each point of sensitivity.csv. It is empty without one."""
    metric, names = tuning.metric, tuning.parameter_names
    rows = [
        [
            Cell(" = ".join(curve.param_names)),
            make_parameter_cell(point[curve.param_names[0]]),
            make_number_cell(point[f"{metric}_mean"], point[f"{metric}_std"]),
            Cell("tuned", is_highlighted=True)
            if all(point[name] == tuning.best_trial[name] for name in names)
            else make_error_cell(point["error"]),
        ]
        for curve in (select_sensitivity_curves(tuning) if tuning.has_sensitivity else [])
        for point in curve.points
    ]
    return Table(
        f"{tuning.dataset_name}: sensitivity of {tuning.model_label}, "
        f"{tuning.record.search.validation}",
        ["parameter", "value", f"held-out {get_metric(metric).title}", ""],
        rows,
        "The other parameters have their tuned values. Points that were not trials had no part in "
        "the selection, so one may score better than the tuned value.",
    )
