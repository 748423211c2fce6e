"""The plots of a tuning: its trials, and its sensitivity curves, against each parameter."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, MaxNLocator

from cfbench._formatting.text import join_names
from cfbench.metrics.registry import get_metric
from cfbench.report.document import Plot
from cfbench.report.plot_style import (
    BLUE,
    FOREGROUND_COLOUR,
    add_marker_legend,
    count_lines,
    create_figure,
    get_palette_colour,
    render_plot,
    set_log_x_scale,
    wrap_label,
)
from cfbench.report.sensitivity import (
    SensitivityCurve,
    get_plot_file_name,
    select_sensitivity_curves,
)
from cfbench.report.tuning_tables import format_params, get_search_axes, make_parameter_cell
from cfbench.results.reader import TrialRow, TuningDirectory

_MAX_COLOURED_SERIES = 10  # Series with worse scores are drawn in `_MUTED_COLOUR`.
_MUTED_COLOUR = "#c9ced5"
_SERIES_STYLE: dict[str, Any] = {"marker": "o", "markersize": 3.5, "linewidth": 1.2}
_BEST_STYLE: dict[str, Any] = {
    "marker": "*",
    "color": FOREGROUND_COLOUR,
    "markersize": 13,
    "linestyle": "",
    "zorder": 5,
}
# For the trials of a lambda grid's second round.
_REFINEMENT_STYLE: dict[str, Any] = {
    "marker": "D",
    "color": FOREGROUND_COLOUR,
    "fillstyle": "none",
    "linestyle": "",
}


def build_tuning_plots(tuning: TuningDirectory) -> dict[str, Plot]:
    """Return a plot by parameter name. Those that `lambda_grid` sets together share one."""
    dataset_name, label = tuning.dataset_name, tuning.model_label
    return {
        names[0]: Plot(
            f"{dataset_name} tuning {label} {names[0]}",
            f"{dataset_name}: {label} against {' and '.join(names)}. "
            "Bars are ± 1 SD over the folds, and the star is the best trial.",
            partial(_plot_validation_curve, tuning, names),
        )
        for names in get_search_axes(tuning.parameter_names, tuning.record.lambda_names)
    }


def build_sensitivity_plots(tuning: TuningDirectory) -> dict[str, Plot]:
    """Return the plot of each sensitivity curve, by its first parameter's name."""
    return {
        curve.param_names[0]: Plot(
            f"{tuning.dataset_name} sensitivity {tuning.model_label} {curve.param_names[0]}",
            _describe_sensitivity_curve(tuning, curve),
            partial(_plot_sensitivity_curve, tuning, curve),
        )
        for curve in select_sensitivity_curves(tuning)
    }


def save_tuning_plots(tuning: TuningDirectory) -> None:
    """Write the plots of the latest stage to the tuning directory.

    They are `sensitivity-<parameter>.png` if it has sensitivity.csv, and else `<parameter>.png`.
    """
    build_plots = build_sensitivity_plots if tuning.has_sensitivity else build_tuning_plots
    for name, plot in build_plots(tuning).items():
        path = tuning.path / get_plot_file_name(name, tuning.has_sensitivity)
        path.write_bytes(render_plot(plot, "png"))


def _describe_sensitivity_curve(tuning: TuningDirectory, curve: SensitivityCurve) -> str:
    names, best_params = curve.param_names, tuning.record.best_trial.params
    fixed = format_params({name: best_params[name] for name in best_params if name not in names})
    failed_values = [make_parameter_cell(p[names[0]]).text for p in curve.points if p["error"]]
    sentences = [
        f"{tuning.dataset_name}: sensitivity of {tuning.model_label} to {' = '.join(names)}"
        + (f", with {fixed}." if fixed else "."),
        f"Validation: {tuning.record.search.validation}.",
        "Bars are ± 1 SD over the folds." if tuning.record.search.folds > 1 else "",
        f"The star is the best trial, {format_params({n: best_params[n] for n in names})}.",
        f"The fit failed at {join_names(failed_values)}." if failed_values else "",
    ]
    return " ".join(filter(None, sentences))


def _plot_sensitivity_curve(tuning: TuningDirectory, curve: SensitivityCurve) -> Figure:
    """Plot the held-out score along `curve`. A failed point, whose score is NaN, leaves a gap."""
    name, best_trial = curve.param_names[0], tuning.best_trial
    mean_column, std_column = f"{tuning.metric}_mean", f"{tuning.metric}_std"
    figure, [axes] = create_figure(2.9)
    x_by_value = _configure_x_axis([point[name] for point in [*curve.points, best_trial]], [axes])
    points = sorted(curve.points, key=lambda point: x_by_value[point[name]])
    is_numeric = all(make_parameter_cell(value).numeric_value is not None for value in x_by_value)
    axes.errorbar(
        [x_by_value[point[name]] for point in points],
        [point[mean_column] for point in points],
        [point[std_column] for point in points],
        color=BLUE,
        linestyle="-" if is_numeric else "",
        elinewidth=0.5,
        **_SERIES_STYLE,
    )
    axes.plot(x_by_value[best_trial[name]], best_trial[mean_column], **_BEST_STYLE)
    axes.margins(x=0.05 if is_numeric else 0.3)
    axes.set_xlabel(wrap_label(" = ".join(curve.param_names), 44))
    axes.set_ylabel(f"held-out {get_metric(tuning.metric).title}")
    figure.suptitle(wrap_label(f"{tuning.model_label} on {tuning.dataset_name}"))
    return figure


def _plot_validation_curve(tuning: TuningDirectory, param_names: Sequence[str]) -> Figure:
    """Plot the held-out score against the value that `param_names` share.

    If the model predicts ratings, a second panel has its train and held-out RMSE.
    """
    param_name, metric = param_names[0], get_metric(tuning.metric)
    mean_column, std_column = f"{tuning.metric}_mean", f"{tuning.metric}_std"
    series = _group_trials(tuning, param_names)
    all_trials = [trial for trials in series.values() for trial in trials]
    by_loss = sorted(series, key=lambda k: min(metric.to_loss(t[mean_column]) for t in series[k]))
    coloured_labels = [label for label in series if label in by_loss[:_MAX_COLOURED_SERIES]]
    colours = {label: get_palette_colour(index) for index, label in enumerate(coloured_labels)}
    refined_trials = [t for t in all_trials if tuning.is_grid_search and t["round"] == 2]
    refined_names = tuning.record.lambda_names if refined_trials else []
    legend = _build_legend(colours, len(series) - len(colours), refined_names)

    panel_count = 2 if tuning.has_rating_metrics else 1
    height = 0.6 + 2.1 * panel_count + 0.21 * count_lines(legend)
    figure, panels = create_figure(height, row_count=panel_count)
    score_axes, rmse_axes = panels[0], panels[-1]
    x_by_value = _configure_x_axis([trial[param_name] for trial in all_trials], panels)

    def get_points(trials: Sequence[TrialRow], column: str) -> tuple[list[float], list[float]]:
        return [x_by_value[t[param_name]] for t in trials], [t[column] for t in trials]

    solid, dashed = ("-", "--") if tuning.is_grid_search else ("", "")
    for label, trials in series.items():
        trials.sort(key=lambda trial: x_by_value[trial[param_name]])
        colour, zorder = (colours[label], 3) if label in colours else (_MUTED_COLOUR, 2)
        style = {"color": colour, "zorder": zorder, **_SERIES_STYLE}
        x, y = get_points(trials, mean_column)
        score_axes.errorbar(
            x, y, [t[std_column] for t in trials], ls=solid, elinewidth=0.5, **style
        )
        if tuning.has_rating_metrics:
            rmse_axes.plot(*get_points(trials, "train_rmse"), ls=dashed, mfc="white", **style)
            rmse_axes.plot(*get_points(trials, "rmse_mean"), ls=solid, **style)
    score_axes.plot(*get_points(refined_trials, mean_column), zorder=4, **_REFINEMENT_STYLE)
    best_point = get_points([tuning.best_trial], mean_column)
    score_axes.plot(*best_point, **_BEST_STYLE)
    rmse_axes.set(xlabel=wrap_label(" = ".join(param_names), 44), ylabel="RMSE")
    if tuning.has_rating_metrics:
        add_marker_legend(rmse_axes, "held-out")
    score_axes.set_ylabel(f"held-out {metric.title}")  # With one panel, this replaces "RMSE".
    if legend:
        figure.legend(legend.values(), legend, loc="outside lower center")
    figure.suptitle(wrap_label(f"{tuning.model_label} on {tuning.dataset_name}"))
    return figure


def _build_legend(
    colours: dict[str, str], muted_count: int, refined_names: Sequence[str]
) -> dict[str, Line2D]:
    """Return the legend's handles by label.

    Args:
        colours: The colour of each series that gets its own entry, by label.
        muted_count: The number of other series.
        refined_names: The parameters that a second round refined, if there was one.
    """
    styles: dict[str, dict[str, Any]] = {
        wrap_label(label, 44): {"color": colour, **_SERIES_STYLE}
        for label, colour in colours.items()
        if label
    }
    if muted_count:
        styles[f"{muted_count} more, which score worse"] = {"color": _MUTED_COLOUR, **_SERIES_STYLE}
    if refined_names:
        label = f"round 2: finer values of {join_names(refined_names)}"
        styles[wrap_label(label, 44)] = _REFINEMENT_STYLE
    return {label: Line2D([], [], **style) for label, style in styles.items()}


def _group_trials(tuning: TuningDirectory, param_names: Sequence[str]) -> dict[str, list[TrialRow]]:
    """Group the successful trials into series, labelled by their values outside `param_names`.

    A search that is not a grid has one series, with the label "".
    """
    search_axes = get_search_axes(tuning.parameter_names, tuning.record.lambda_names)
    other_names = [a[0] for a in search_axes if a[0] not in param_names and tuning.is_grid_search]
    series: dict[str, list[TrialRow]] = {}
    for trial in tuning.trials:
        if not trial["error"]:
            label = ", ".join(f"{name} = {trial[name]}" for name in other_names)
            series.setdefault(label, []).append(trial)
    return series


def _configure_x_axis(values: list[str], panels: Any) -> dict[str, float]:
    """Set the x scale and ticks of `panels` for a parameter's `values`, and return each one's x.

    Numbers get a linear or logarithmic scale. Other values are categories, in order of appearance.
    """
    try:
        x_by_value = {value: float(value) for value in values}
    except ValueError:
        x_by_value = {value: index for index, value in enumerate(dict.fromkeys(values))}
        labels = [wrap_label(value or "null", 20) for value in x_by_value]
        for axes in panels:
            axes.set_xticks(list(x_by_value.values()), labels, rotation=15)
        return x_by_value
    min_x, max_x = min(x_by_value.values()), max(x_by_value.values())
    for axes in panels:
        if min_x > 0 and math.log10(max_x / min_x) >= 1.5:
            set_log_x_scale(axes)
            if max_x / min_x <= 100:  # Powers of ten alone could give a single tick.
                axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        elif all(value.lstrip("-").isdecimal() for value in values):
            locator = MaxNLocator("auto", integer=True, min_n_ticks=1, steps=[1, 2, 5, 10])
            axes.xaxis.set_major_locator(locator)
    return x_by_value
