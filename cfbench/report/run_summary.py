"""The tables of one run, as the terminal and summary.md show them."""

from collections.abc import Mapping, Sequence

from cfbench._formatting.tables import Cell, Table, make_count_cell, make_number_cell
from cfbench.config.split import SEED_DEPENDENT_SPLIT_KINDS, describe_split, format_timestamp
from cfbench.metrics.registry import (
    DEFAULT_RANKING_METRIC,
    DEFAULT_RATING_METRIC,
    METRICS,
    RANKING_METRICS,
)
from cfbench.report.footnotes import (
    describe_best_model,
    describe_clipping,
    describe_cold_start,
    describe_warm_column,
    format_share,
)
from cfbench.report.model_result import (
    ModelResult,
    describe_aggregation,
    describe_candidates,
    describe_ranking_protocol,
    describe_setup,
    format_footnote,
    has_held_out_users,
    is_per_event,
    is_validated_on_cv,
)
from cfbench.report.study_comparison import build_study_table
from cfbench.report.tuning_tables import format_params
from cfbench.results.reader import ResultsDirectory, RunDirectory

_ENSEMBLE_NOTE = "Ensembles have also seen the cv ratings, and their cv scores are in-sample."
_REPEATS_NOTE = (
    "Test rows that repeat a pair of the user's history are left out, unless `ranking.repeats` "
    "is true."
)
_DIVERSITY_NOTE = (
    "Higher coverage, novelty and tail share, and a lower Gini, mean more varied lists."
)
_BOUNDARY_NOTE = (
    "A winner at the edge of a range or grid may do better beyond it: try such values in a `grid`."
)


def build_run_tables(run: RunDirectory) -> list[Table]:
    """Return every non-empty table of a run, in display order."""
    name, setup = run.dataset_name, describe_setup(run)
    results = [ModelResult(run, label, label) for label in run.models]
    rating_results = [ModelResult(run, label, label) for label in run.get_rating_model_labels()]
    ranking_results = [ModelResult(run, label, label) for label in run.get_ranking_model_labels()]
    base_results = [result for result in rating_results if not result.is_ensemble]
    ensemble_results = [result for result in rating_results if result.is_ensemble]
    notes = [describe_best_model(base_results, DEFAULT_RATING_METRIC), describe_aggregation(run)]
    tables = [
        build_filter_table(run),
        build_periods_table(run),
        _build_rating_table(f"{name}: {setup}", base_results, notes),
        _build_rating_table(f"{name}: ensembles, {setup}", ensemble_results, [_ENSEMBLE_NOTE]),
        build_study_table(name, results),
    ]
    for k in run.k_values if ranking_results else ():
        tables += build_ranking_tables(name, ranking_results, k)
    tables += [
        build_tuned_params_table(name, results),
        build_remarks_table(name, results),
        build_failure_table(name, run.failures),
    ]
    return list(filter(None, tables))


def format_run_summary(run: RunDirectory) -> str:
    """Return the content of summary.md."""
    return "\n".join(table.to_markdown() for table in build_run_tables(run))


def _build_rating_table(
    title: str, model_results: Sequence[ModelResult], notes: Sequence[str]
) -> Table:
    """Tabulate the RMSE, R² and time of `model_results`, numbered in their order."""
    columns = [(metric, part) for metric in ("rmse", "r2") for part in ("train", "test")]
    headers = ["#", "model", *(f"{part} {METRICS[m].title}" for m, part in columns), "seconds"]
    rows = [
        [
            make_count_cell(rank),
            Cell(result.marked_name),
            *(make_number_cell(*result.get_score(*column)) for column in columns),
            make_number_cell(result.get_mean_seconds(), format_spec=".2f"),
        ]
        for rank, result in enumerate(model_results, 1)
    ]
    note = format_footnote([*notes, describe_clipping(model_results)], model_results)
    return Table(title, headers, rows, note)


def build_filter_table(directory: ResultsDirectory) -> Table:
    """Tabulate what `min_user_ratings` and `min_item_ratings` drop and retain, by fold and part.

    A data set that was filtered before it was split gets one row.
    """
    filters = {split.fold: split.filter for split in directory.splits if split.filter}
    rows = []
    for fold, record in filters.items():
        by_part = record.dropped_counts or {}
        total = sum(by_part.values()) or directory.record.data.dropped_counts["filtered"] or 0
        for part, dropped_count in {**by_part, "all": total}.items():
            retained = record.retained_counts[part]
            if unfiltered_count := dropped_count + retained.event_count:
                label = f"fold {fold}, {part}" if by_part and len(filters) > 1 else part
                share = format_share(dropped_count, unfiltered_count)
                row = [Cell(label), make_count_cell(dropped_count)]
                row.append(Cell(share, dropped_count / unfiltered_count))
                counts = (retained.event_count, retained.user_count, retained.item_count)
                rows.append([*row, *map(make_count_cell, counts)])
        if not by_part:
            break
    [settings] = directory.experiment["data"]
    limit_names = ("min_user_ratings", "min_item_ratings")
    limits = [f"{name} = {settings[name]}" for name in limit_names if name in settings]
    keeps_users = has_held_out_users(directory) or is_per_event(directory)
    subject = "item passes" if keeps_users else "user and item pass"
    return Table(
        f"{directory.dataset_name}: filtered by {' and '.join(limits)}",
        ["part", "rows dropped", "share", "events left", "users left", "items left"],
        rows,
        f"The limits count train alone, so a held-out row is dropped unless its {subject}."
        if any(record.dropped_counts for record in filters.values())
        else "The limits count all rows, and are applied before the split.",
    )


def build_periods_table(directory: ResultsDirectory) -> Table:
    """Tabulate the size, dates and excluded repeats of each part of a split.

    It has rows only if the split is chronological or holds out users. Seeds that share a split
    appear once.
    """
    key = "seed" if directory.experiment["split"]["kind"] in SEED_DEPENDENT_SPLIT_KINDS else "fold"
    splits = {getattr(s, key): s for s in directory.splits if s.repeats_left_out is not None}
    has_dates = any(split.dates for split in splits.values())
    rows = []
    for index, split in splits.items():
        row_counts = {"train": split.train, "history": split.history, **split.row_counts}
        for part, row_count in row_counts.items():
            if not row_count:
                continue
            row = [make_count_cell(index), Cell(part), make_count_cell(row_count)]
            if has_dates:
                row.append(Cell(" to ".join(map(format_timestamp, split.dates[part]))))
            row.append(make_count_cell(split.repeats_left_out or 0) if part == "test" else Cell(""))
            rows.append(row)
    return Table(
        f"{directory.dataset_name}: {describe_split(directory.experiment['split'])}",
        [key, "part", "pairs", *(["dates (UTC)"] if has_dates else []), "repeats left out"],
        rows,
        _REPEATS_NOTE if any(split.repeats_left_out for split in splits.values()) else "",
    )


def build_ranking_tables(
    dataset_name: str, model_results: Sequence[ModelResult], k: int
) -> list[Table]:
    """Return a table of accuracy metrics and one of diversity metrics at cutoff `k`, by NDCG.

    The lists of all `model_results` must have been made for the same users.
    """
    first_run = model_results[0].run
    metrics = [m for m in RANKING_METRICS if any(r.has_score(m) for r in model_results)]
    # The two recalls are equal unless a list has over k relevant items.
    recalls = (
        [r.get_score(f"{m}@{k}").mean for m in ("recall", "capped_recall")] for r in model_results
    )
    if not any(recall < capped_recall for recall, capped_recall in recalls):
        metrics = [metric for metric in metrics if metric != "capped_recall"]
    sort_metric = f"{DEFAULT_RANKING_METRIC}@{k}"
    results = sorted(model_results, key=lambda result: -result.get_score(sort_metric).mean)
    # Runs before format 4 lack the cold-start counts, which are equal for all these results.
    run_with_counts = next((r.run for r in results if r.run.ranking_counts), first_run)

    def build_table(title: str, columns: list[str], notes: list[str], include_warm: bool) -> Table:
        rows = [
            [
                Cell(result.format_marked_name(DEFAULT_RANKING_METRIC)),
                *(make_number_cell(*result.get_score(f"{metric}@{k}")) for metric in columns),
                *([make_number_cell(*result.get_warm_score(sort_metric))] if include_warm else []),
            ]
            for result in results
        ]
        headers = ["model", *(METRICS[metric].title for metric in columns)]
        headers += [f"warm {METRICS[DEFAULT_RANKING_METRIC].title}"] if include_warm else []
        sentences = [*notes, describe_aggregation(first_run)]
        note = format_footnote(sentences, results, DEFAULT_RANKING_METRIC)
        return Table(f"{dataset_name}: {title}", headers, rows, note)

    accuracy_metrics = [metric for metric in metrics if METRICS[metric].is_per_user]
    diversity_metrics = [metric for metric in metrics if metric not in accuracy_metrics]
    cold_start_note = describe_cold_start(run_with_counts)
    accuracy_title = f"top {k} of {describe_candidates(first_run)}"
    accuracy_notes = [
        describe_best_model(results, sort_metric),
        describe_ranking_protocol(first_run),
        cold_start_note,
        describe_warm_column(run_with_counts),
    ]
    diversity_title = f"variety of the top {k}"
    diversity_notes = [_DIVERSITY_NOTE if len(diversity_metrics) > 1 else "", cold_start_note]
    has_cold_users = run_with_counts.has_cold_users
    return [
        build_table(accuracy_title, accuracy_metrics, accuracy_notes, include_warm=has_cold_users),
        build_table(diversity_title, diversity_metrics, diversity_notes, include_warm=False),
    ]


def build_tuned_params_table(dataset_name: str, model_results: Sequence[ModelResult]) -> Table:
    """Tabulate the best parameters of each tuned model on each split."""
    results = [result for result in model_results if result.model_record.tune]
    fits = [(result, fit) for result in results for fit in result.model_record.fits]
    has_boundaries = any(fit.boundary_labels for _, fit in fits)
    headers = ["model", "seed", "fold", "trials", "chosen"]
    headers += ["at an edge"] if has_boundaries else []
    rows = [
        [
            Cell(result.marked_name),
            *map(make_count_cell, (fit.seed, fit.fold, fit.trial_count)),
            Cell(format_params(fit.best_params)),
            *([Cell(", ".join(fit.boundary_labels))] if has_boundaries else []),
        ]
        for result, fit in fits
    ]
    note = format_footnote([_BOUNDARY_NOTE] if has_boundaries else [], results)
    uses_cv = any(is_validated_on_cv(result.run) for result in results)
    source = "on each split's validation rows" if uses_cv else "inside each split's train"
    return Table(f"{dataset_name}: parameters chosen {source}", headers, rows, note)


def build_remarks_table(dataset_name: str, model_results: Sequence[ModelResult]) -> Table:
    results = [result for result in model_results if result.model_record.remarks]
    rows = [[Cell(r.marked_name), Cell(text)] for r in results for text in r.model_record.remarks]
    note = format_footnote([], results)
    return Table(f"{dataset_name}: remarks", ["model", "remark"], rows, note)


def build_failure_table(dataset_name: str, failures: Mapping[str, str]) -> Table:
    rows = [[Cell(name), Cell(message)] for name, message in failures.items()]
    return Table(f"{dataset_name}: models that failed", ["model", "cause"], rows)
