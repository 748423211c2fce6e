"""Scores in groups of the test data: by user activity, by item popularity or by period."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import batched

import numpy as np

from cfbench._arrays import FloatArray, IntArray
from cfbench._formatting.tables import Cell, Table, make_number_cell
from cfbench.config.split import format_timestamp
from cfbench.metrics.registry import get_metric
from cfbench.report.footnotes import describe_cold_start
from cfbench.report.model_result import (
    ModelResult,
    format_footnote,
    has_held_out_users,
    is_per_event,
)
from cfbench.report.per_user_scores import (
    RatingOutputReader,
    compute_per_user_scores,
    read_integer_column,
)
from cfbench.report.significance import MetricComparison

_MAX_GROUPS_PER_TABLE = 6
_SECONDS_PER_DAY = 86_400


@dataclass(frozen=True, eq=False)
class Breakdown:
    """One metric for each model in each group of the test data.

    Attributes:
        figure_name: The part of its figure's file name that follows `dataset_name`.
        group_by: What defines the groups, such as "period" in the heading "NDCG by period".
        scores: A row per `model_results`, and a column per `group_labels`.
        note: The footnote of its tables.
    """

    dataset_name: str
    figure_name: str
    metric: str
    metric_title: str
    group_by: str
    group_labels: Sequence[str]
    model_results: Sequence[ModelResult]
    scores: FloatArray
    note: str

    @property
    def heading(self) -> str:
        return f"{self.dataset_name}: test {self.metric_title} by {self.group_by}"

    def build_tables(self) -> list[Table]:
        """Tabulate `scores`, in several tables if the groups do not fit the width of a page."""
        is_single = np.array([[result.is_single_model] for result in self.model_results])
        single_scores = np.where(is_single, self.scores, np.nan)
        select_best = np.fmax if get_metric(self.metric).higher_is_better else np.fmin
        is_best = single_scores == select_best.reduce(single_scores)
        is_bold = is_best & (np.ptp(self.scores.round(4), axis=0) != 0)
        bold_note = "" if is_single.all() else "The best single model of each column is in bold."
        note = format_footnote([self.note, bold_note], self.model_results, self.metric)

        def build_cell(row: int, column: int) -> Cell:
            cell = make_number_cell(self.scores[row, column])
            return cell._replace(is_bold=bool(is_bold[row, column]))

        tables = []
        for columns in batched(range(len(self.group_labels)), _MAX_GROUPS_PER_TABLE, strict=False):
            headers = ["model", *(self.group_labels[column] for column in columns)]
            rows = [
                [Cell(result.format_marked_name(self.metric)), *(build_cell(i, j) for j in columns)]
                for i, result in enumerate(self.model_results)
            ]
            tables.append(Table(self.heading, headers, rows, note))
        return tables


class QuartileBins:
    """Rows binned by their training `counts`: one bin for 0, and the quartiles of the rest.

    Equal counts share a bin and empty bins are omitted, so there may be fewer than five.
    """

    def __init__(self, counts: IntArray) -> None:
        warm_counts = counts[counts > 0] if counts.any() else counts
        quartiles = np.quantile(warm_counts, [0.25, 0.5, 0.75], method="lower")
        bin_indices = np.searchsorted([0, *quartiles], counts)
        is_nonempty = np.bincount(bin_indices) > 0
        self._bin_indices = (is_nonempty.cumsum() - 1)[bin_indices]
        self.sizes = np.bincount(self._bin_indices)
        self.labels = [_format_bin(counts[self._bin_indices == i]) for i in range(len(self.sizes))]

    def compute_means(self, values: FloatArray) -> FloatArray:
        """Return each bin's mean of `values`, which has an element per row."""
        return np.bincount(self._bin_indices, values) / self.sizes

    def describe_sizes(self, row_noun: str, entity: str) -> str:
        """Return a footnote with the bins' sizes. `entity` is "user" or "item"."""
        sizes = "; ".join(f"{size:,}" for size in self.sizes)
        definition = "has no history" if entity == "user" else "is not in train"
        cold_note = f" A cold {entity} {definition}." if self.labels[0] == "cold" else ""
        return f"{row_noun} in each column, over all splits: {sizes}.{cold_note}"


def _format_bin(counts: IntArray) -> str:
    bounds = dict.fromkeys(f"{bound:,}" for bound in (counts.min(), counts.max()))
    return " to ".join(bounds) if counts.any() else "cold"


def _describe_activity(entity: str, result: ModelResult, is_ranking: bool) -> str:
    """Describe the training count of a "user" or an "item", in which repeats count once."""
    if entity == "user" and (
        has_held_out_users(result.run) or (is_ranking and is_per_event(result.run))
    ):
        return "the length of the user's history"
    if result.run.is_implicit:
        return "the user's items in train" if entity == "user" else "the item's users in train"
    return f"the {entity}'s training ratings"


def compute_rmse_by_activity(
    dataset_name: str, rating_reader: RatingOutputReader, model_results: Sequence[ModelResult]
) -> list[Breakdown]:
    """Break test RMSE down by the user's number of training ratings, and then by the item's."""
    entity_bins = {e: QuartileBins(rating_reader.get_train_counts(e)) for e in ("user", "item")}
    scores: dict[str, list[FloatArray]] = {entity: [] for entity in entity_bins}
    for result in model_results:
        squared_errors = np.square(rating_reader.read_predictions(result) - rating_reader.ratings)
        for entity, bins in entity_bins.items():
            scores[entity].append(np.sqrt(bins.compute_means(squared_errors)))
    return [
        Breakdown(
            dataset_name=dataset_name,
            figure_name=f"error by {entity} activity",
            metric="rmse",
            metric_title="RMSE",
            group_by=_describe_activity(entity, model_results[0], is_ranking=False),
            group_labels=bins.labels,
            model_results=model_results,
            scores=np.array(scores[entity]),
            note=bins.describe_sizes("Test rows", entity),
        )
        for entity, bins in entity_bins.items()
    ]


def compute_ranking_scores_by_activity(comparison: MetricComparison) -> list[Breakdown]:
    """Break `comparison.metric` down by user activity, and recall by item popularity.

    Runs without relevant.parquet are omitted.
    """
    results = [result for result in comparison.model_results if result.run.has_output("relevant")]
    if not results:
        return []
    run, k = results[0].run, int(comparison.metric.partition("@")[2])
    user_bins = QuartileBins(read_integer_column(run, "hits", "user_count"))
    item_bins = QuartileBins(read_integer_column(run, "relevant", "item_count"))

    def build_breakdown(
        metric: str, entity: str, bins: QuartileBins, values: Iterable[FloatArray], note: str
    ) -> Breakdown:
        title = get_metric(metric).title + comparison.title_suffix
        return Breakdown(
            dataset_name=comparison.dataset_name,
            figure_name=f"{title} by {entity} activity",
            metric=metric,
            metric_title=title,
            group_by=_describe_activity(entity, results[0], is_ranking=True),
            group_labels=bins.labels,
            model_results=results,
            scores=np.array([bins.compute_means(model_values) for model_values in values]),
            note=note,
        )

    # Generators, so that only one model's values are in memory at a time.
    user_scores = (compute_per_user_scores(result, comparison.metric) for result in results)
    model_ranks = (read_integer_column(result.run, "relevant", result.label) for result in results)
    item_hits = (((ranks > 0) & (ranks <= k)).astype(float) for ranks in model_ranks)
    user_note = user_bins.describe_sizes("Lists", "user")
    item_note = (
        "Here recall is the share of a column's relevant items that are in their user's list. "
        + item_bins.describe_sizes("Relevant items", "item")
    )
    return [
        build_breakdown(comparison.metric, "user", user_bins, user_scores, user_note),
        build_breakdown(f"recall@{k}", "item", item_bins, item_hits, item_note),
    ]


def compute_scores_by_period(comparison: MetricComparison) -> Breakdown | None:
    """Break `comparison.metric` down by back-test period. Return None without several periods."""
    results, metric = comparison.model_results, comparison.metric
    periods = {split.fold: split.dates["test"] for split in results[0].run.splits if split.dates}
    if len(periods) < 2:
        return None
    notes = ["Each period is predicted from all that came before it. Dates are in UTC."]
    notes += [describe_cold_start(comparison.newest_run)] if comparison.is_ranking_metric else []
    return Breakdown(
        dataset_name=comparison.dataset_name,
        figure_name=f"{comparison.title} by period",
        metric=metric,
        metric_title=comparison.title,
        group_by="period",
        group_labels=[_format_period(*period) for period in periods.values()],
        model_results=results,
        scores=np.array([[r.get_score(metric, fold=f).mean for f in periods] for r in results]),
        note=" ".join(filter(None, notes)),
    )


def _format_period(start: float, end: float) -> str:
    """Format a range of Unix seconds, with the time of day only if it is shorter than a day."""
    bounds = [format_timestamp(start), format_timestamp(end)]
    return " to ".join(bounds if end - start < _SECONDS_PER_DAY else (b.split()[0] for b in bounds))
