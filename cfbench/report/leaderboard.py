"""The tables that compare the models on one data set."""

import math
from collections.abc import Sequence

import numpy as np

from cfbench._formatting.tables import Cell, Table, make_number_cell
from cfbench._formatting.text import get_natural_sort_key
from cfbench.metrics.bootstrap import RESAMPLE_COUNT, PairedDifferences
from cfbench.metrics.registry import METRICS, RATING_METRICS, get_metric
from cfbench.report.conclusions import describe_untested_reason
from cfbench.report.footnotes import (
    describe_clipping,
    describe_cold_start,
    describe_uninformative_scores,
    describe_warm_column,
)
from cfbench.report.model_result import (
    ModelResult,
    describe_aggregation,
    describe_ranking_protocol,
    describe_setup,
    format_footnote,
)
from cfbench.report.significance import MetricComparison

TIMING_NOTE = (
    "Seconds are the time to fit one split and predict its ratings, or make its lists if the "
    "model only ranks."
)
BOOTSTRAP_METHOD_NOTE = (
    f"Intervals come from {RESAMPLE_COUNT:,} resamples of the test users, each with all their "
    "rows, since one user's errors are correlated. Differences are paired. Their intervals and "
    "p-values hold for all pairs of models in a table at once (max-T), so selecting the best "
    "afterwards does not bias them; with a reference, they hold for all comparisons with it. They "
    "cover the sampling of test users, not the randomness of a fit. Tied means p > 0.05: the data "
    "cannot separate the two, which does not prove them equal."
)


def build_leaderboard(comparison: MetricComparison) -> Table:
    """Tabulate each model's score, its interval and its difference from the reference model.

    Single models come first, and then blends and ensembles.
    """
    results, metric, run = comparison.model_results, comparison.metric, comparison.newest_run
    reference, has_best_model = comparison.reference_index, comparison.has_best_model
    intervals = comparison.bootstrap_scores.compute_intervals()
    role = "best" if comparison.requested_reference_index is None else "reference"
    is_mixed = results[reference].is_single_model and not all(r.is_single_model for r in results)
    role_label = "best single" if role == "best" and is_mixed else role
    # For sorting, the reference has a difference of 0 and a p-value of 1.
    reference_cells = [Cell(role_label, 0), Cell("", 0), Cell("", 1)]
    highlighted_indices = [reference, *comparison.tied_indices] if has_best_model else []
    headers = ["model", f"test {comparison.title}", "95% interval"]
    headers += [f"Δ from {role}", "its interval", "p"] if has_best_model else []
    headers += [f"warm {get_metric(metric).title}"] if comparison.has_warm_scores else []

    rows = []
    for index, result in sorted(enumerate(results), key=lambda pair: not pair[1].is_single_model):
        row = [
            Cell(result.format_marked_name(metric), is_highlighted=index in highlighted_indices),
            make_number_cell(*result.get_score(metric)),
            _make_interval_cell(intervals[index, 0], intervals[index, 1], ".4f"),
        ]
        if has_best_model and index == reference:
            row += reference_cells
        elif has_best_model:
            row += _make_difference_cells(comparison.differences, index)
        if comparison.has_warm_scores:
            row.append(make_number_cell(*result.get_warm_score(metric)))
        rows.append(row)

    notes = [describe_uninformative_scores(results, metric)]
    if comparison.is_ranking_metric:
        notes += [describe_ranking_protocol(run), describe_cold_start(run)]
    reference_name = results[reference].display_name
    notes += [
        describe_warm_column(run) if comparison.has_warm_scores else "",
        describe_aggregation(run),
        f"Δ is the score minus that of {reference_name}." if has_best_model else "",
        describe_untested_reason(comparison) if np.isnan(intervals).any() else "",
        "" if comparison.is_ranking_metric else describe_clipping(results),
    ]
    title = f"{comparison.dataset_name}: {describe_setup(run)}"
    return Table(title, headers, rows, format_footnote(notes, results, metric))


def _make_difference_cells(differences: PairedDifferences, index: int) -> list[Cell]:
    """Return the cells for one model's difference, its interval and its p-value."""
    difference, half_width, p_value = (float(column[index]) for column in differences)
    p_text = "< 0.001" if p_value < 0.001 else f"{p_value:.3f}"
    if differences.is_tied(index):
        p_text += " tied"
    return [
        make_number_cell(difference, format_spec="+.4f"),
        _make_interval_cell(difference - half_width, difference + half_width, "+.4f"),
        Cell("" if math.isnan(p_value) else p_text, p_value),
    ]


def _make_interval_cell(low: float, high: float, format_spec: str) -> Cell:
    text = "" if math.isnan(low) else f"{low:{format_spec}} to {high:{format_spec}}"
    return Cell(text, float(low))


def build_rating_scores_table(dataset_name: str, model_results: Sequence[ModelResult]) -> Table:
    """Tabulate every rating metric on test and on train."""
    columns = [(metric, part) for metric in RATING_METRICS for part in ("test", "train")]
    return Table(
        f"{dataset_name}: every score of the predicted ratings",
        ["model", *(f"{part} {METRICS[metric].title}" for metric, part in columns)],
        [
            [Cell(r.marked_name), *(make_number_cell(*r.get_score(*column)) for column in columns)]
            for r in model_results
        ],
        format_footnote([describe_aggregation(model_results[0].run)], model_results),
    )


def build_provenance_table(dataset_name: str, model_results: Sequence[ModelResult]) -> Table:
    """Tabulate each model's mean time, engine and results directory."""
    return Table(
        f"{dataset_name}: each model's time, engine and results directory",
        ["model", "seconds", "engine", "directory"],
        [
            [
                Cell(result.marked_name),
                make_number_cell(result.get_mean_seconds(), format_spec=".3f"),
                Cell(result.model_record.engine),
                Cell(result.run.name),
            ]
            for result in model_results
        ],
        format_footnote([TIMING_NOTE], model_results),
    )


def build_ensemble_weights_table(dataset_name: str, model_results: Sequence[ModelResult]) -> Table:
    """Tabulate each member's mean weight over the splits, with 0 where it was not selected."""
    ensembles = [result for result in model_results if result.is_ensemble]
    members = {
        label: ModelResult(ensemble.run, label, label)
        for ensemble in ensembles
        for fit in ensemble.model_record.fits
        for label in fit.weights
    }

    def make_weight_cell(ensemble: ModelResult, label: str) -> Cell:
        fits = ensemble.model_record.fits
        weights = [fit.weights[label] for fit in fits if label in fit.weights]
        mean_weight = sum(weights) / len(fits) if weights else math.nan
        return make_number_cell(mean_weight, format_spec=".3f")

    note = (
        "A forest's weights are feature importances, and a stack's are its mean weights over the "
        "cv rows."
    )
    return Table(
        f"{dataset_name}: the ensembles' members and weights",
        ["member", *(ensemble.marked_name for ensemble in ensembles)],
        [
            [Cell(members[label].marked_name), *(make_weight_cell(e, label) for e in ensembles)]
            for label in sorted(members, key=get_natural_sort_key)
        ],
        format_footnote([note], [*ensembles, *members.values()]),
    )
