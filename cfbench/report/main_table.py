"""The report's main table: a row per model, and a group of columns per data set."""

import math
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from itertools import groupby

import numpy as np

from cfbench._formatting.tables import Cell, Table, make_number_cell
from cfbench._formatting.text import join_names
from cfbench.metrics.bootstrap import RESAMPLE_COUNT
from cfbench.metrics.registry import get_metric
from cfbench.report.document import MainTable
from cfbench.report.footnotes import describe_clipping, describe_cold_start
from cfbench.report.improvement import SIGNIFICANCE_MARK, Improvement, compute_improvement
from cfbench.report.model_result import (
    ModelResult,
    build_mark_legend,
    describe_aggregation,
    describe_candidates,
    describe_relevance,
    describe_setup,
    is_per_event,
    is_validated_on_cv,
)
from cfbench.report.significance import DatasetResults, MetricComparison
from cfbench.results.reader import RunDirectory

TIE_MARK = "≈"
MISSING_CELL, _FAILED_CELL = Cell("–", math.nan), Cell("failed", math.nan)
# The number of score columns that fit the width of a page.
_MAX_COLUMNS_WITH_STD, _MAX_COLUMNS_WITHOUT_STD = 6, 8


def build_main_table(
    datasets: Sequence[DatasetResults], model_names: Sequence[str]
) -> MainTable | None:
    """Tabulate the requested comparisons of `datasets`, or return None if there are none.

    `model_names` has every model's display name, in the order of the rows.
    """
    datasets = [dataset for dataset in datasets if dataset.requested_comparisons]
    comparisons = [c for dataset in datasets for c in dataset.requested_comparisons]
    if not comparisons:
        return None
    name_marks = _find_common_marks(comparisons)
    cells = {
        comparison: dict.fromkeys(dataset.run_group.get_failures(), _FAILED_CELL)
        | _build_column(comparison, name_marks)
        for dataset in datasets
        for comparison in dataset.requested_comparisons
    }
    # With a reference, no other model replaces it in a column where it has no score.
    with_reference = [c for c in comparisons if c.requested_reference_index is not None]
    improvements = {c: i for c in with_reference or comparisons if (i := compute_improvement(c))}
    improvement_label = "Improv." if with_reference else "Best vs. 2nd"

    def build_subtable(columns: list[MetricComparison]) -> Table:
        rows = [
            [
                Cell(" ".join([name, *name_marks.get(name, [])])),
                *(cells[column].get(name, MISSING_CELL) for column in columns),
            ]
            for name in model_names
            if any(name in cells[column] for column in columns)
        ]
        groups = [(name, len([*group])) for name, group in groupby(c.dataset_name for c in columns)]
        footer = [improvements[c].to_cell() if c in improvements else MISSING_CELL for c in columns]
        footer_rows = [[Cell(improvement_label), *footer]] if improvements.keys() & columns else []
        headers = ["model", *(c.title for c in columns)]
        return Table("", headers, rows, column_groups=groups, footer_rows=footer_rows)

    results = [result for comparison in comparisons for result in comparison.model_results]
    has_std = any(len(result.run.splits) > 1 for result in results)
    max_columns = _MAX_COLUMNS_WITH_STD if has_std else _MAX_COLUMNS_WITHOUT_STD
    column_groups = [dataset.requested_comparisons for dataset in datasets]
    subtables = list(map(build_subtable, _partition_columns(column_groups, max_columns)))
    rating_results = [r for c in comparisons if not c.is_ranking_metric for r in c.model_results]
    sentences = [
        *_describe_setups(datasets),
        *_describe_ranking_protocols(comparisons),
        *_describe_searches(results),
        describe_clipping(rating_results),
    ]
    legend = _build_legend(comparisons, subtables)
    if improvements:
        legend += _describe_improvements(improvement_label, improvements, comparisons)
    return MainTable(subtables, legend, " ".join(filter(None, sentences)))


def _find_common_marks(comparisons: Sequence[MetricComparison]) -> dict[str, list[str]]:
    """Return the marks that apply to all of a model's scores, by display name."""
    common_marks: dict[str, list[str]] = {}
    for comparison in comparisons:
        for result in comparison.model_results:
            name, marks = result.display_name, result.get_marks(comparison.metric)
            common_marks[name] = [mark for mark in common_marks.get(name, marks) if mark in marks]
    return common_marks


def _build_column(
    comparison: MetricComparison, name_marks: Mapping[str, list[str]]
) -> dict[str, Cell]:
    """Return each model's cell by display name, marked with what is not in its `name_marks`."""
    cells, scores = {}, comparison.bootstrap_scores.observed
    best_score = scores[comparison.best_single_model_index]
    has_best_model, tied_indices = comparison.has_best_model, comparison.tied_indices
    for index, result in enumerate(comparison.model_results):
        name = result.display_name
        marks = [TIE_MARK] if index in tied_indices else []
        marks += [m for m in result.get_marks(comparison.metric) if m not in name_marks[name]]
        is_best = has_best_model and result.is_single_model and bool(scores[index] == best_score)
        cell = make_number_cell(*result.get_score(comparison.metric))
        cells[name] = cell._replace(is_bold=is_best, superscript="".join(marks))
    return cells


def _partition_columns[T](groups: Sequence[list[T]], max_columns: int) -> list[list[T]]:
    """Distribute `groups` of columns over the fewest subtables, with about equal widths.

    A group is split only if it has more than `max_columns` columns.
    """
    chunks = [g[i : i + max_columns] for g in groups for i in range(0, len(g), max_columns)]

    def pack_chunks(width: int) -> list[list[T]]:
        subtables = [chunks[0]]
        for chunk in chunks[1:]:
            if len(subtables[-1]) + len(chunk) <= width:
                subtables[-1] = subtables[-1] + chunk
            else:
                subtables.append(chunk)
        return subtables

    # Of the widths that need the fewest subtables, `min` takes the first, which is the most even.
    return min(map(pack_chunks, range(1, max_columns + 1)), key=len)


def _build_legend(comparisons: Sequence[MetricComparison], subtables: Sequence[Table]) -> list[str]:
    """Return the sentences that explain the table's bold type, marks and dashes."""
    are_all_single = all(r.is_single_model for c in comparisons for r in c.model_results)
    best_phrase = "the best" if are_all_single else "the best single model"
    legend = [
        f"{c.title} on {c.dataset_name} has no winner: its scores cannot tell the models apart."
        for c in comparisons
        if not c.has_best_model
    ]
    if informative_comparisons := [c for c in comparisons if c.has_best_model]:
        column_phrase = "each other column" if legend else "each column"
        legend.append(f"{best_phrase.capitalize()} of {column_phrase} is in bold.")
        legend += _describe_ties(informative_comparisons, best_phrase)
    legend += build_mark_legend(
        mark for c in comparisons for r in c.model_results for mark in r.get_marks(c.metric)
    )
    if any(cell is MISSING_CELL for table in subtables for row in table.rows for cell in row):
        legend.append("A dash means that the model has no such score.")
    return legend


def join_names_by_key(pairs: Iterable[tuple[str, str]]) -> dict[str, str]:
    """Group (key, name) `pairs` by key, and join each key's distinct names as in a sentence."""
    names_by_key: dict[str, dict[str, None]] = {}
    for key, name in pairs:
        names_by_key.setdefault(key, {})[name] = None
    return {key: join_names(list(names)) for key, names in names_by_key.items()}


def _describe_setups(datasets: Sequence[DatasetResults]) -> list[str]:
    """Describe each distinct split and set of seeds, with the data sets that use it."""
    runs = {dataset.run_group.dataset_name: dataset.run_group.runs[0] for dataset in datasets}
    setups = join_names_by_key(
        (f"({describe_setup(run)}). {describe_aggregation(run)}", name)
        for name, run in runs.items()
    )
    return [f"Test scores on {names} {setup}".strip() for setup, names in setups.items()]


def _describe_ranking_protocols(comparisons: Sequence[MetricComparison]) -> list[str]:
    """Describe each distinct ranking protocol, and then each data set's cold-start shares."""
    runs = {
        c.dataset_name + c.title_suffix: c.newest_run for c in comparisons if c.is_ranking_metric
    }

    def describe_protocol(run: RunDirectory) -> str:
        max_users = run.experiment["ranking"].get("users")
        users = f"up to {max_users:,} users" if max_users else "the users"
        users = f"each test basket of {users}" if is_per_event(run) else users
        return f"rank {describe_candidates(run)} for {users} with {describe_relevance(run)}."

    protocols = join_names_by_key((describe_protocol(run), name) for name, run in runs.items())
    sentences = [
        f"On {names}, lists {protocol}" if len(protocols) > 1 else f"Lists {protocol}"
        for protocol, names in protocols.items()
    ]
    cold_starts = join_names_by_key((describe_cold_start(run), name) for name, run in runs.items())
    return sentences + [f"On {names}, {text}" for text, names in cold_starts.items() if text]


def _describe_searches(model_results: Sequence[ModelResult]) -> list[str]:
    """Name the tuned models, in a sentence per metric and kind of validation."""
    names_by_search = join_names_by_key(
        (
            f"{get_metric(result.model_record.tune.metric).title} "
            + (
                "on each split's cv"
                if is_validated_on_cv(result.run)
                else "inside each split's training"
            ),
            result.display_name,
        )
        for result in model_results
        if result.model_record.tune
    )
    return [f"Tuned for {search} rows: {names}." for search, names in names_by_search.items()]


def _join_column_names(
    all_columns: Sequence[MetricComparison], columns: Sequence[MetricComparison]
) -> str:
    """Name `columns`, by metric alone where they include it on every data set of `all_columns`."""
    partial_titles = {column.title for column in all_columns if column not in columns}
    titles = join_names_by_key(
        (c.dataset_name if c.title in partial_titles else "", c.title) for c in columns
    )
    if list(titles) == [""]:
        return titles[""]
    return ", and ".join(f"{text} on {name or 'every data set'}" for name, text in titles.items())


def _describe_improvements(
    row_label: str,
    improvements: Mapping[MetricComparison, Improvement],
    comparisons: Sequence[MetricComparison],
) -> list[str]:
    """Say which models the row of `improvements` compares, and how their difference was tested."""
    join_column_names = partial(_join_column_names, comparisons)
    columns_by_baseline: dict[str, list[MetricComparison]] = {}
    for column, improvement in improvements.items():
        columns_by_baseline.setdefault(improvement.baseline_name, []).append(column)
    baselines = "; ".join(
        f"{name} for {join_column_names(columns)}" if len(columns_by_baseline) > 1 else name
        for name, columns in columns_by_baseline.items()
    )
    if next(iter(improvements)).requested_reference_index is None:
        models = "each column's best single model over the second best"
        test_family = "all pairs of models in the column, since both are selected by their scores"
    else:
        reference = " or ".join(
            dict.fromkeys(c.reference_result.display_name for c in improvements)
        )
        models = f"{reference} over the best other single model"
        test_family = (
            f"all the column's comparisons with {reference}, since the other model is selected by "
            "its score"
        )
    sentences = [
        f"{row_label}: the improvement of {models} ({baselines}), as a percentage of the latter's "
        "unrounded score. Positive is better for every metric."
    ]
    if len(improvements) < len(comparisons):
        sentences.append("It is missing where a column has no such pair of models, or no winner.")
    if not all(improvement.is_relative for improvement in improvements.values()):
        sentences.append("Δ The absolute improvement, since the latter's score is not positive.")
    untested = [column for column, improvement in improvements.items() if not improvement.is_tested]
    if len(untested) < len(improvements):
        sentences.append(
            f"{SIGNIFICANCE_MARK} The two scores differ: p ≤ 0.05 in a two-sided paired bootstrap "
            f"over test users, with a max-T correction for {test_family}."
        )
    if untested:
        sentences.append(f"The improvement in {join_column_names(untested)} has no test.")
    return sentences


def _describe_ties(comparisons: Sequence[MetricComparison], best_phrase: str) -> list[str]:
    """Explain `TIE_MARK`, and name the columns that have another reference or are untested.

    `best_phrase` is "the best" or "the best single model".
    """
    join_column_names = partial(_join_column_names, comparisons)
    with_reference = [c for c in comparisons if c.requested_reference_index is not None]
    names = [*dict.fromkeys(c.reference_result.display_name for c in with_reference or comparisons)]
    if with_reference:
        reference = " or ".join(names)
    elif all(comparison.reference_result.is_single_model for comparison in comparisons):
        reference = f"{names[0]}, {best_phrase}" if len(names) == 1 else best_phrase
    else:
        reference = f"{best_phrase}, or with the best in a column that has none"
    test_family = (
        "the column's comparisons with it"
        if with_reference
        else "all pairs of models in the column"
    )
    sentences = [
        f"{TIE_MARK} Tied with {reference}: p > 0.05 in a paired bootstrap over test users "
        f"({RESAMPLE_COUNT:,} resamples), corrected for {test_family}."
    ]
    without_reference = [c for c in comparisons if c not in with_reference]
    if with_reference and without_reference:
        sentences.append(
            f"For {join_column_names(without_reference)}, which {reference} lacks, ties are with "
            f"{best_phrase}, corrected for all pairs."
        )
    if untested := [c for c in comparisons if np.isnan(c.differences.p_values).any()]:
        sentences.append(f"Not all differences in {join_column_names(untested)} could be tested.")
    return sentences
