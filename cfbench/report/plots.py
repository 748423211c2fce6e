"""The plots that compare models. Each has its data set's name as a title, for standalone use."""

import math
from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from cfbench._arrays import FloatArray
from cfbench.metrics.registry import get_metric
from cfbench.report.breakdowns import Breakdown
from cfbench.report.confusion import format_level_labels
from cfbench.report.model_result import ModelResult
from cfbench.report.plot_style import (
    BLUE,
    FOREGROUND_COLOUR,
    add_marker_legend,
    count_lines,
    create_figure,
    set_log_x_scale,
    wrap_label,
)
from cfbench.report.significance import MetricComparison
from cfbench.results.reader import RunDirectory

type ModelColours = Mapping[str, str]  # By display name.

MAX_PLOTTED_MODELS = 6
_MARKERS = "osD^vP"
_NAME_WIDTH = 22  # In characters.
# As a fraction of the reference's score. Plotting larger differences would compress the others.
_MAX_RELATIVE_DIFFERENCE = 0.06


def plot_rating_histogram(dataset_name: str, run: RunDirectory) -> Figure:
    levels = format_level_labels(run.record.data.levels)
    figure, [axes] = create_figure(2.8)
    axes.bar(range(len(levels)), run.record.data.histogram, color=BLUE)
    axes.set_xticks(range(len(levels)), levels, rotation=90 if sum(map(len, levels)) > 30 else 0)
    axes.set(xlabel="rating", ylabel="count")
    axes.yaxis.set_major_formatter("{x:,.0f}")
    axes.grid(False, axis="x")
    figure.suptitle(wrap_label(dataset_name))
    return figure


def _create_dot_plot(
    dataset_name: str, model_results: Sequence[ModelResult], x_label: str
) -> tuple[Figure, Any, FloatArray]:
    """Return a figure with a row per model, its axes, and the y coordinate of each row.

    The names are tick labels, so that they cannot overlap.
    """
    names = [wrap_label(result.marked_name, _NAME_WIDTH) for result in model_results]
    row_heights = np.array([0.06 + 0.17 * count_lines([name]) for name in names])
    figure, [axes] = create_figure(1.0 + row_heights.sum())
    y_values = row_heights.cumsum() - row_heights / 2
    axes.set_yticks(y_values, names)
    axes.set(ylim=(row_heights.sum(), 0), xlabel=wrap_label(x_label, 34))
    axes.locator_params(axis="x", nbins=4)
    figure.suptitle(wrap_label(dataset_name))
    return figure, axes, y_values


def select_near_reference_indices(comparison: MetricComparison) -> list[int]:
    """Return the indices of the models to show in `plot_score_differences`.

    For a ranking metric, that is all of them. Otherwise it is those within
    `_MAX_RELATIVE_DIFFERENCE` of the reference, or within 1.5 times the third nearest's distance.
    """
    scores = comparison.bootstrap_scores.observed
    reference_score = scores[comparison.reference_index]
    distances = np.abs(scores - reference_score)
    limit = max(_MAX_RELATIVE_DIFFERENCE * abs(reference_score), *1.5 * np.sort(distances)[:4])
    return [i for i in range(len(scores)) if distances[i] <= limit or comparison.is_ranking_metric]


def plot_score_differences(comparison: MetricComparison, colours: ModelColours) -> Figure:
    """Plot each model's difference from the reference with its interval, filled if it is tied."""
    indices, differences = select_near_reference_indices(comparison), comparison.differences
    results = [comparison.model_results[index] for index in indices]
    x_label = f"Δ test {comparison.title}"
    figure, axes, y_values = _create_dot_plot(comparison.dataset_name, results, x_label)
    for y, index, result in zip(y_values, indices, results, strict=True):
        colour = colours[result.display_name]
        axes.errorbar(
            differences.values[index],
            y,
            xerr=np.nan_to_num(differences.half_widths[index]),
            fmt="o",
            color=colour,
            markerfacecolor=colour if differences.is_tied(index) else "white",
        )
    axes.axvline(0, color=FOREGROUND_COLOUR, linewidth=0.8)
    return figure


def plot_train_test_rmse(
    dataset_name: str, model_results: Sequence[ModelResult], colours: ModelColours
) -> Figure:
    """Plot a line from each model's train RMSE to its test RMSE."""
    figure, axes, y_values = _create_dot_plot(dataset_name, model_results, "RMSE")
    add_marker_legend(axes, "test")
    train_rmse = [result.get_score(part="train").mean for result in model_results]
    test_rmse = [result.get_score(part="test").mean for result in model_results]
    row_colours = [colours[result.display_name] for result in model_results]
    axes.hlines(y_values, train_rmse, test_rmse, row_colours)
    axes.scatter(train_rmse, y_values, facecolors="white", edgecolors=row_colours, zorder=3)
    axes.scatter(test_rmse, y_values, color=row_colours, zorder=3)
    return figure


def plot_timings(
    dataset_name: str, model_results: Sequence[ModelResult], colours: ModelColours
) -> Figure:
    """Plot each model's mean seconds per split on a logarithmic axis."""
    figure, axes, y_values = _create_dot_plot(dataset_name, model_results, "seconds")
    seconds = [max(result.get_mean_seconds(), 1e-4) for result in model_results]
    row_colours = [colours[result.display_name] for result in model_results]
    axes.scatter(seconds, y_values, color=row_colours, zorder=3)
    set_log_x_scale(axes)
    min_exponent = math.floor(math.log10(min(seconds)))
    max_exponent = math.ceil(math.log10(max(seconds)))
    axes.set_xlim(0.8 * 10.0**min_exponent, 1.25 * 10.0**max_exponent)
    return figure


def select_top_model_indices(breakdown: Breakdown) -> list[int]:
    """Return the indices of the best `MAX_PLOTTED_MODELS` models that are not ensembles.

    If the `popular` baseline is not among them, it replaces the last.
    """
    results = breakdown.model_results
    indices = [index for index, result in enumerate(results) if not result.is_ensemble]
    baseline = [index for index in indices[MAX_PLOTTED_MODELS:] if results[index].is_popular][:1]
    return indices[: MAX_PLOTTED_MODELS - len(baseline)] + baseline


def _create_figure_with_legend(
    dataset_name: str, model_results: Sequence[ModelResult], colours: ModelColours
) -> tuple[Figure, Any, list[dict[str, Any]]]:
    """Return a figure with a legend of the models, its axes, and each model's line style."""
    names = [wrap_label(result.display_name, _NAME_WIDTH) for result in model_results]
    styles: list[dict[str, Any]] = [
        {"color": colours[result.display_name], "marker": marker, "markersize": 6, "linewidth": 0.8}
        for result, marker in zip(model_results, cycle(_MARKERS))
    ]
    figure, [axes] = create_figure(3.1 + 0.12 * count_lines(names))
    handles = [Line2D([], [], ls="", **style) for style in styles]
    figure.legend(handles, names, loc="outside lower center", ncols=2, columnspacing=1)
    figure.suptitle(wrap_label(dataset_name))
    return figure, axes, styles


def plot_breakdown(breakdown: Breakdown, colours: ModelColours, is_relative: bool) -> Figure:
    """Plot the best models' scores in each group, minus the first model's if `is_relative`."""
    indices, labels = select_top_model_indices(breakdown), breakdown.group_labels
    results, scores = [breakdown.model_results[i] for i in indices], breakdown.scores[indices]
    figure, axes, styles = _create_figure_with_legend(breakdown.dataset_name, results, colours)
    for index, model_scores in enumerate(scores - scores[0] if is_relative else scores):
        x_offset = 0.06 * (index - (len(indices) - 1) / 2)  # Keeps equal scores from overlapping.
        axes.plot(np.arange(len(labels)) + x_offset, model_scores, **styles[index])
    if breakdown.group_by == "period":
        # Dates are long, so at most four periods are labelled, each with its end only.
        ticks = range(len(labels) - 1, -1, -math.ceil(len(labels) / 4))
        end_dates = [labels[tick].split(" to ")[1].replace(" ", "\n") for tick in ticks]
        axes.set_xticks(ticks, [f"to\n{date}" for date in end_dates])
    else:
        axes.set_xticks(range(len(labels)), [wrap_label(label, 8) for label in labels])
    y_label = f"{'Δ ' if is_relative else ''}test {get_metric(breakdown.metric).title}"
    axes.set(xlabel=breakdown.group_by, ylabel=y_label)
    axes.grid(False, axis="x")
    return figure


def plot_accuracy_vs_diversity(
    comparison: MetricComparison, diversity_metric: str, colours: ModelColours
) -> Figure:
    """Plot `comparison.metric` against `diversity_metric`, with a point per model that has both."""
    metric = comparison.metric
    results = [result for result in comparison.model_results if result.has_score(diversity_metric)]
    figure, axes, styles = _create_figure_with_legend(comparison.dataset_name, results, colours)
    for result, style in zip(results, styles, strict=True):
        axes.plot(result.get_score(diversity_metric).mean, result.get_score(metric).mean, **style)
    axes.set(xlabel=get_metric(diversity_metric).title, ylabel=f"test {get_metric(metric).title}")
    return figure
