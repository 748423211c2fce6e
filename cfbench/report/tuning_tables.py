"""The tables of a tuning: its trials, and the test scores of the tuned and untuned model."""

import math
import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence

from cfbench._formatting.tables import (
    Cell,
    Table,
    format_config_value,
    make_count_cell,
    make_number_cell,
)
from cfbench._formatting.text import join_names
from cfbench.config.experiment import flatten_dict
from cfbench.metrics.registry import get_metric
from cfbench.report.footnotes import describe_cold_start, describe_warm_column, is_uninformative
from cfbench.report.model_result import TIMESTAMP_MARK, build_mark_legend, describe_setup
from cfbench.results.reader import TuningDirectory


def format_params(params: dict[str, object]) -> str:
    """Format `params` as in "reg = 0.1, n_factors = 5"."""
    return ", ".join(f"{name} = {format_config_value(value)}" for name, value in params.items())


def get_search_axes(
    parameter_names: Iterable[str], tied_names: Sequence[str]
) -> list[tuple[str, ...]]:
    """Return the parameter names on each axis of a search.

    Each parameter has its own axis, except `tied_names`, which share the last one.
    """
    axes: list[tuple[str, ...]] = [(name,) for name in parameter_names if name not in tied_names]
    return [*axes, tuple(tied_names)] if tied_names else axes


def build_trials_table(tuning: TuningDirectory) -> Table:
    """Tabulate each trial's parameters and validation scores."""
    train_metrics = ["rmse"] if tuning.has_rating_metrics else []
    metrics = list(dict.fromkeys([*train_metrics, tuning.metric]))
    headers = [
        "round",
        *tuning.parameter_names,
        *(f"train {get_metric(metric).title}" for metric in train_metrics),
        *(f"held-out {get_metric(metric).title}" for metric in metrics),
        "",
    ]
    best_cell = Cell("best", is_highlighted=True)
    rows = [
        [
            make_count_cell(int(trial["round"])),
            *(make_parameter_cell(trial[name]) for name in tuning.parameter_names),
            *(make_number_cell(trial[f"train_{metric}"]) for metric in train_metrics),
            *(make_number_cell(trial[f"{m}_mean"], trial[f"{m}_std"]) for m in metrics),
            best_cell if trial is tuning.best_trial else make_error_cell(trial["error"]),
        ]
        for trial in tuning.trials
    ]
    title = f"{tuning.dataset_name}: {tuning.model_label}, {tuning.record.search.validation}"
    note = ""
    if lambda_names := tuning.record.lambda_names:
        note = f"--lambda-grid searches {join_names(lambda_names)}, the strength of regularisation."
    return Table(title, headers, rows, note)


def make_error_cell(error: str) -> Cell:
    return Cell(error and f"failed: {textwrap.shorten(error, 60, placeholder='…')}")


def make_parameter_cell(text: str) -> Cell:
    """Format a parameter's `text` from trials.csv as an experiment file would have it."""
    try:
        return Cell(format_config_value(float(text)), float(text))
    except ValueError:
        return Cell(text.lower() if text in ("True", "False") else text or "null")


def build_best_trial_table(tuning: TuningDirectory, display_name: str = "") -> Table:
    """Tabulate the test scores of the model with its best parameters and with its untuned ones.

    `display_name` distinguishes the tuning from others with the same model label and data set name.
    """
    record, definition = tuning.record, get_metric(tuning.metric)
    metrics = [tuning.metric, *(["rmse", "r2"] if tuning.has_rating_metrics else [])]
    headers = {metric: f"test {get_metric(metric).title}" for metric in metrics}
    notes = [*_iter_warnings(tuning), *record.diagnostics]
    notes += [describe_cold_start(tuning)] if definition.required_output == "lists" else []
    if tuning.has_cold_users and f"warm_{tuning.metric}" in record.test_scores.tuned:
        headers[f"warm_{tuning.metric}"] = f"warm {definition.title}"
        notes.append(describe_warm_column(tuning))
    marks = [TIMESTAMP_MARK] if record.used_times else []
    title = " ".join([display_name or f"{tuning.dataset_name}: {tuning.model_label}", *marks])

    def build_row(name: str, scores: Mapping[str, float | None] | None, params: str) -> list[Cell]:
        return [Cell(name), *(_make_score_cell(scores, metric) for metric in headers), Cell(params)]

    return Table(
        f"{title}{':' if display_name else ''} on test, {describe_setup(tuning)}",
        ["model", *headers.values(), "chosen"],
        [
            build_row("tuned", record.test_scores.tuned, format_params(record.best_trial.params)),
            build_row("untuned", record.test_scores.untuned, ""),
        ],
        " ".join([*filter(None, notes), *build_mark_legend(marks)]),
    )


def _make_score_cell(scores: Mapping[str, float | None] | None, metric: str) -> Cell:
    if scores is None:
        return Cell("failed")
    return make_number_cell(math.nan if (score := scores[metric]) is None else score)


def _iter_warnings(tuning: TuningDirectory) -> Iterator[str]:
    """Yield sentences if validation could not rank the trials, or tuning worsens the test score."""
    metric, definition = tuning.metric, get_metric(tuning.metric)
    trials = [trial for trial in tuning.trials if not trial["error"]]
    if is_uninformative([trial[f"{metric}_mean"] for trial in trials], metric):
        yield f"Every trial has the same held-out {definition.title}, so the choice means nothing."
    scores = tuning.record.test_scores
    tuned, untuned = scores.tuned[metric], scores.untuned[metric] if scores.untuned else None
    if tuned is None or untuned is None:
        return
    if definition.to_loss(round(tuned, 4)) > definition.to_loss(round(untuned, 4)):
        yield (
            f"On test, the winner is worse than the untuned model: {definition.title} {tuned:.4f} "
            f"against {untuned:.4f}."
        )
        params, names = flatten_dict(tuning.record.model.params), tuning.parameter_names
        untuned_params = {name: params.get(name) for name in names}
        # Cells are compared, since trials.csv holds the values as text.
        cells = [make_parameter_cell(format_config_value(v)) for v in untuned_params.values()]
        if any([make_parameter_cell(trial[name]) for name in names] == cells for trial in trials):
            yield "Validation preferred it, and choosing by test would bias the score."
        else:
            yield (
                f"The untuned values ({format_params(untuned_params)}) were not among the trials; "
                "add them with `grid` (--param)."
            )
