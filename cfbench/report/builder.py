"""Assembly of a report's chapters and sections from the discovered results."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain, product
from statistics import fmean
from typing import NamedTuple

from cfbench._formatting.tables import Cell, Table
from cfbench.data.dataset import format_dropped_counts
from cfbench.metrics.registry import get_metric
from cfbench.report import confusion, leaderboard, plots, run_summary
from cfbench.report.breakdowns import (
    Breakdown,
    compute_ranking_scores_by_activity,
    compute_rmse_by_activity,
    compute_scores_by_period,
)
from cfbench.report.conclusions import build_conclusion
from cfbench.report.dataset_table import build_dataset_table, make_density_cell
from cfbench.report.discovery import DiscoveredResults
from cfbench.report.document import (
    Block,
    Chapter,
    CollapsibleBlock,
    MainTable,
    Paragraph,
    Plot,
    Section,
)
from cfbench.report.grouping import (
    RunGroup,
    build_tuning_names,
    get_model_order,
    select_latest_results,
)
from cfbench.report.main_table import build_main_table
from cfbench.report.model_result import ModelResult, describe_setup, format_footnote, get_k_values
from cfbench.report.per_user_scores import RatingOutputReader
from cfbench.report.plot_style import get_palette_colour
from cfbench.report.plots import ModelColours
from cfbench.report.reproduction import build_reproduction_block
from cfbench.report.sensitivity import build_sensitivity_table
from cfbench.report.significance import (
    DatasetResults,
    MetricComparison,
    ReportOptions,
    compare_models,
)
from cfbench.report.study_comparison import build_study_table
from cfbench.report.tuning_plots import build_sensitivity_plots, build_tuning_plots
from cfbench.report.tuning_tables import build_best_trial_table, build_trials_table
from cfbench.results.reader import RunDirectory, TuningDirectory

type _Blocks = Iterable[Block | None]

# What a model with a higher value of each diversity metric recommends.
_DIVERSITY_CAPTIONS = {
    "novelty": "items that fewer users have",
    "coverage": "more of the catalogue",
}
_REPEATS_NOTE = "Only the events include repeats. The other rows count a user and item pair once."


class Report(NamedTuple):
    """A report's content, with the tables that are also used outside its document."""

    chapters: list[Chapter]
    main_table: MainTable | None
    dataset_table: Table
    tuning_tables: list[Table]
    console_tables: list[Table]


def build_report(discovered: DiscoveredResults, options: ReportOptions) -> Report:
    """Build a summary chapter, a chapter per data set, and those for tunings and skipped runs."""
    run_groups, tunings = discovered.run_groups, discovered.tunings
    datasets = compare_models(options, run_groups)
    model_names, tuning_names = get_model_order(run_groups), build_tuning_names(tunings)
    colours = {name: get_palette_colour(index) for index, name in enumerate(model_names)}
    conclusions = list(map(build_conclusion, datasets))
    main_table = build_main_table(datasets, model_names)
    dataset_table = build_dataset_table(run_groups)
    tuning_sections = dict(zip(tuning_names, map(_build_tuning_blocks, tunings), strict=True))
    chapters = [
        _build_chapter("Summary", {"": [*conclusions, main_table, dataset_table]}),
        *(_build_dataset_chapter(dataset, colours) for dataset in datasets),
        _build_chapter("Tuning", tuning_sections),
        _build_chapter("Left out", {"": map(Paragraph, discovered.skip_reasons)}),
    ]
    conclusion_rows = [[Cell(c.dataset_name), Cell(line)] for c in conclusions for line in c.lines]
    tuning_tables = list(map(build_best_trial_table, tunings, tuning_names, strict=True))
    console_tables = [
        *(leaderboard.build_leaderboard(c) for dataset in datasets for c in dataset.comparisons),
        *(build_study_table(g.dataset_name, g.get_latest_results()) for g in run_groups),
        *tuning_tables,
        Table("Conclusions", ["data set", "conclusion"], conclusion_rows),
    ]
    chapters = [chapter for chapter in chapters if chapter.sections]
    return Report(chapters, main_table, dataset_table, tuning_tables, console_tables)


def _build_chapter(
    title: str, section_blocks: Mapping[str, _Blocks], subtitle: str = ""
) -> Chapter:
    """Build a section per title, omitting None, empty tables and then empty sections."""
    sections = (Section(name, [*filter(None, blocks)]) for name, blocks in section_blocks.items())
    return Chapter(title, subtitle, [section for section in sections if section.blocks])


def _build_dataset_chapter(dataset: DatasetResults, colours: ModelColours) -> Chapter:
    run_group, reader = dataset.run_group, dataset.rating_reader
    name, run, results = run_group.dataset_name, run_group.runs[0], run_group.get_latest_results()
    rating_results = [result for result in results if result.model_record.predicted_parts]
    rating_results.sort(key=lambda result: (result.get_score().mean, result.display_name))
    rating_comparisons = dataset.get_comparisons(is_ranking_metric=False)
    ranking_comparisons = dataset.get_comparisons(is_ranking_metric=True)

    rating_blocks = list(_iter_leaderboard_blocks(rating_comparisons, colours))
    ranking_blocks = list(_iter_leaderboard_blocks(ranking_comparisons, colours))
    if rating_results:
        scores_table = leaderboard.build_rating_scores_table(name, rating_results)
        rating_blocks.append(CollapsibleBlock("All scores", [scores_table]))
    if ranking_tables := _build_ranking_tables(run_group):
        ranking_blocks.append(CollapsibleBlock("All scores", ranking_tables))
    if last_blocks := ranking_blocks or rating_blocks:
        method_note = Paragraph(leaderboard.BOOTSTRAP_METHOD_NOTE)
        last_blocks.append(CollapsibleBlock("How models are compared", [method_note]))

    primary_rating = _select_primary_comparisons(rating_comparisons)
    primary_ranking = _select_primary_comparisons(ranking_comparisons)
    by_period = filter(None, map(compute_scores_by_period, primary_rating + primary_ranking))
    by_activity = chain.from_iterable(map(compute_ranking_scores_by_activity, primary_ranking))
    provenance_table = leaderboard.build_provenance_table(name, results)
    provenance = CollapsibleBlock("Times, engines and directories", [provenance_table])
    sections: dict[str, _Blocks] = {
        "Ratings": rating_blocks,
        "Beside the 2017 study": [build_study_table(name, results)],
        "Lists": ranking_blocks,
        "Period by period": _iter_breakdown_blocks(by_period, colours),
        "Lists by user and item": _iter_breakdown_blocks(by_activity, colours),
        "Accuracy and variety": _iter_diversity_plots(primary_ranking, colours),
        "Models that failed": [run_summary.build_failure_table(name, run_group.get_failures())],
        "Remarks": [run_summary.build_remarks_table(name, results)],
        "Data": _build_data_blocks(name, run),
        "Weights and tuned parameters": [
            leaderboard.build_ensemble_weights_table(name, results),
            run_summary.build_tuned_params_table(name, results),
        ],
        "Overfitting and time" if rating_results else "Time": [
            _build_overfitting_plot(name, rating_results, colours),
            _build_timing_plot(name, results, colours),
        ],
        "Error by activity": (
            _build_error_blocks(name, reader, rating_results, colours) if reader else []
        ),
        "Confusion matrices": _build_confusion_blocks(name, rating_results) if reader else [],
        "Reproduce": [
            provenance if results else None,
            *map(build_reproduction_block, run_group.runs),
        ],
    }
    return _build_chapter(name, sections, describe_setup(run))


def _iter_leaderboard_blocks(
    comparisons: Sequence[MetricComparison], colours: ModelColours
) -> Iterator[Block]:
    """Yield each comparison's leaderboard, and its plot if the models' scores differ."""
    for comparison in comparisons:
        yield leaderboard.build_leaderboard(comparison)
        name, model_count = comparison.dataset_name, len(comparison.model_results)
        if model_count > 1 and comparison.has_best_model:
            caption = (
                f"{name}: test {comparison.title} minus that of "
                f"{comparison.reference_result.display_name}, with simultaneous 95% intervals. "
                "Filled points are tied with it."
            )
            if omitted_count := model_count - len(plots.select_near_reference_indices(comparison)):
                caption += f" Too far away to show: {omitted_count} of the {model_count} models."
            draw_figure = partial(plots.plot_score_differences, comparison, colours)
            yield Plot(f"{name} {comparison.title} differences", caption, draw_figure)


def _select_primary_comparisons(comparisons: Sequence[MetricComparison]) -> list[MetricComparison]:
    """Return the `comparisons` on the first of their metrics that is a mean over users."""
    metrics = [c.metric for c in comparisons if get_metric(c.metric).is_per_user]
    return [comparison for comparison in comparisons if comparison.metric in metrics[:1]]


def _build_breakdown_plot(breakdown: Breakdown, colours: ModelColours) -> Plot | None:
    """Return a plot of the best models in `breakdown`, or None if there are too few to draw."""
    results = breakdown.model_results
    names = [results[index].display_name for index in plots.select_top_model_indices(breakdown)]
    # Errors differ more between groups than between models, so they are drawn as differences.
    is_relative = get_metric(breakdown.metric).required_output == "predictions"
    if len(names) < (2 if is_relative else 1):
        return None
    caption = breakdown.heading + (f", minus that of {names[0]}." if is_relative else ".")
    if len(names) < len(results):
        caption += f" It shows {len(names)} of the {len(results)} models."
    draw_figure = partial(plots.plot_breakdown, breakdown, colours, is_relative)
    return Plot(f"{breakdown.dataset_name} {breakdown.figure_name}", caption, draw_figure)


def _iter_breakdown_blocks(breakdowns: Iterable[Breakdown], colours: ModelColours) -> _Blocks:
    for breakdown in breakdowns:
        yield from breakdown.build_tables()
        yield _build_breakdown_plot(breakdown, colours)


def _iter_diversity_plots(
    comparisons: Sequence[MetricComparison], colours: ModelColours
) -> _Blocks:
    """Yield a plot of accuracy against each diversity metric that at least two models have."""
    for comparison, (metric, meaning) in product(comparisons, _DIVERSITY_CAPTIONS.items()):
        name, results = comparison.dataset_name, comparison.model_results
        metric_at_k = f"{metric}@{comparison.metric.partition('@')[2]}"
        if sum(result.has_score(metric_at_k) for result in results) > 1:
            yield Plot(
                f"{name} {comparison.title} against {metric}",
                f"{name}: test {comparison.title} against {metric}. Models further up are more "
                f"accurate, and those further right list {meaning}.",
                partial(plots.plot_accuracy_vs_diversity, comparison, metric_at_k, colours),
            )


def _build_ranking_tables(run_group: RunGroup) -> list[Table]:
    """Tabulate every ranking metric, for each ranking test set and cutoff in `run_group`."""
    tables = []
    for suffix, results in run_group.group_ranking_results().items():
        for k in get_k_values(results):
            latest = select_latest_results(r for r in results if k in r.run.k_values)
            tables += run_summary.build_ranking_tables(run_group.dataset_name + suffix, latest, k)
    return tables


def _build_overfitting_plot(
    dataset_name: str, model_results: Sequence[ModelResult], colours: ModelColours
) -> Plot | None:
    # External predictions may lack the train rows.
    results = [result for result in model_results if "train" in result.model_record.predicted_parts]
    caption = (
        f"{dataset_name}: train and test error, with the lowest test error on top. The longer a "
        "model's line, the more it overfits."
    )
    draw_figure = partial(plots.plot_train_test_rmse, dataset_name, results, colours)
    return Plot(f"{dataset_name} overfitting", caption, draw_figure) if results else None


def _build_timing_plot(
    dataset_name: str, model_results: Sequence[ModelResult], colours: ModelColours
) -> Plot | None:
    # External predictions have no timings.
    results = [result for result in model_results if not math.isnan(result.get_mean_seconds())]
    results.sort(key=ModelResult.get_mean_seconds)
    caption = (
        f"{dataset_name}: the fastest is on top. {leaderboard.TIMING_NOTE} An ensemble's time "
        "excludes its members'. Models share the cores, so short times are approximate."
    )
    draw_figure = partial(plots.plot_timings, dataset_name, results, colours)
    return Plot(f"{dataset_name} time", caption, draw_figure) if results else None


def _build_error_blocks(
    dataset_name: str,
    rating_reader: RatingOutputReader,
    model_results: Sequence[ModelResult],
    colours: ModelColours,
) -> _Blocks:
    """Return the plots and tables of RMSE by user activity and by item activity."""
    breakdowns = compute_rmse_by_activity(dataset_name, rating_reader, model_results)
    tables = [table for breakdown in breakdowns for table in breakdown.build_tables()]
    error_plots = [_build_breakdown_plot(breakdown, colours) for breakdown in breakdowns]
    return [*error_plots, CollapsibleBlock("Every model's errors", tables)]


def _build_confusion_blocks(dataset_name: str, model_results: Sequence[ModelResult]) -> _Blocks:
    """Return the first model's confusion matrices, and the others' in a collapsed block."""
    first, *others = (confusion.load_confusion_matrices(dataset_name, r) for r in model_results)
    note = Paragraph(format_footnote([confusion.CONFUSION_MATRIX_NOTE], model_results))
    return [note, first, CollapsibleBlock("The other models", others) if others else None]


def _build_data_blocks(dataset_name: str, run: RunDirectory) -> _Blocks:
    draw_figure = partial(plots.plot_rating_histogram, dataset_name, run)
    histogram = Plot(f"{dataset_name} histogram", f"{dataset_name}: all ratings.", draw_figure)
    return [
        _build_counts_table(dataset_name, run),
        None if run.is_implicit else histogram,
        run_summary.build_filter_table(run),
        run_summary.build_periods_table(run),
    ]


def _build_counts_table(dataset_name: str, run: RunDirectory) -> Table:
    """Tabulate the size of the data set and of its parts, and the share of cold test rows."""
    data, splits = run.record.data, run.splits
    dropped = format_dropped_counts({reason: n or 0 for reason, n in data.dropped_counts.items()})
    if None in data.dropped_counts.values():
        warning = "filtered rows were not recorded, so these counts are before filtering"
        dropped = "; ".join(filter(None, [dropped, warning]))
    may_have_repeats = data.pair_count != data.event_count
    values = {"events": f"{data.event_count:,}"} if may_have_repeats else {}
    if data.pair_count is not None:
        values["interactions" if run.is_implicit else "ratings"] = f"{data.pair_count:,}"
    values |= {"users": f"{data.user_count:,}", "items": f"{data.item_count:,}"}
    if data.pair_count is not None:
        values["density"] = make_density_cell(
            data.pair_count, data.user_count, data.item_count
        ).text
    mean_sizes = {p: fmean(s.row_counts[p] for s in splits) for p in ("train", "cv", "test")}
    sizes_label = "train / cv / test rows" + (", mean per split" if len(splits) > 1 else "")
    values |= {
        "rows dropped": dropped or "none",
        "split": describe_setup(run),
        sizes_label: " / ".join(f"{size:,.0f}" for size in mean_sizes.values()),
    }
    cold_counts = {
        "cold test rows": fmean(s.cold_row_count for s in splits),
        "with a cold user (not in train)": fmean(s.cold_user_row_count for s in splits),
        "with a cold item (not in train)": fmean(s.cold_item_row_count for s in splits),
    }
    values |= {label: f"{count / mean_sizes['test']:.1%}" for label, count in cold_counts.items()}
    rows = [[Cell(label), Cell(value)] for label, value in values.items()]
    note = _REPEATS_NOTE if may_have_repeats else ""
    return Table(f"{dataset_name}: counts", ["fact", "value"], rows, note)


def _build_tuning_blocks(tuning: TuningDirectory) -> _Blocks:
    trial_plots, sensitivity_table = build_tuning_plots(tuning), build_sensitivity_table(tuning)
    # The only slice of a grid with one axis is the plot of its trials.
    shows_sensitivity = tuning.has_sensitivity or len(trial_plots) > 1
    return [
        build_best_trial_table(tuning),
        run_summary.build_filter_table(tuning),
        *trial_plots.values(),
        CollapsibleBlock(f"All {len(tuning.trials)} trials", [build_trials_table(tuning)]),
        *(build_sensitivity_plots(tuning).values() if shows_sensitivity else []),
        CollapsibleBlock("All sensitivity scores", [sensitivity_table])
        if sensitivity_table
        else None,
        build_reproduction_block(tuning),
    ]
