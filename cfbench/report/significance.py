"""Comparison of the models on each data set and metric, with bootstrap significance tests."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from cfbench.config.experiment import get_primary_cutoff
from cfbench.errors import InputError, format_unknown_name, prefix_errors
from cfbench.metrics.bootstrap import BootstrapScores, PairedDifferences
from cfbench.metrics.registry import DEFAULT_RANKING_METRIC, DEFAULT_RATING_METRIC, get_metric
from cfbench.report.footnotes import is_uninformative
from cfbench.report.grouping import RunGroup, select_latest_results
from cfbench.report.model_result import ModelResult, get_k_values, sort_by_score
from cfbench.report.per_user_scores import RankingOutputReader, RatingOutputReader
from cfbench.results.reader import RunDirectory

type _OutputReader = RatingOutputReader | RankingOutputReader

_DEFAULT_METRICS = (DEFAULT_RATING_METRIC, DEFAULT_RANKING_METRIC)


class ReportOptions(NamedTuple):
    """What a report compares.

    Attributes:
        metrics: The metrics of the main table. If it is empty, RMSE and NDCG are used.
        reference_model: The label or display name of the model to compare the others with. If it
            is None, the best single model is used.
    """

    metrics: Sequence[str] = ()
    reference_model: str | None = None


@dataclass(frozen=True, eq=False)
class MetricComparison:
    """The models' scores on one metric and one data set. Every index refers to `model_results`.

    Attributes:
        metric: Its name, which for a ranking metric includes the cutoff.
        title_suffix: Identifies the ranking test set, if the data set's runs have several.
        model_results: The models that have the metric, best first.
        requested_reference_index: That of `ReportOptions.reference_model`. None if no reference
            was requested, or it lacks the metric.
    """

    dataset_name: str
    metric: str
    title_suffix: str
    model_results: Sequence[ModelResult]
    bootstrap_scores: BootstrapScores
    requested_reference_index: int | None

    @property
    def title(self) -> str:
        return get_metric(self.metric).title + self.title_suffix

    @property
    def is_ranking_metric(self) -> bool:
        return get_metric(self.metric).required_output == "lists"

    @property
    def best_single_model_index(self) -> int:
        """The best model that is not an ensemble or a blend, or the best of all if all are."""
        return next((i for i, result in enumerate(self.model_results) if result.is_single_model), 0)

    @property
    def best_single_result(self) -> ModelResult:
        return self.model_results[self.best_single_model_index]

    @property
    def has_best_model(self) -> bool:
        """False if the scores are all equal, or no list has a hit."""
        scores = [result.get_score(self.metric).mean for result in self.model_results]
        return not is_uninformative(scores, self.metric)

    @property
    def newest_run(self) -> RunDirectory:
        """The run with the latest format, which records the most about the shared test rows."""
        return max((r.run for r in self.model_results), key=lambda run: run.record.format_version)

    @property
    def has_warm_scores(self) -> bool:
        """Whether the metric has a separate value on warm users."""
        is_per_user = get_metric(self.metric).is_per_user
        return self.is_ranking_metric and is_per_user and self.newest_run.has_cold_users

    @property
    def reference_index(self) -> int:
        """The model that the others are compared with: the requested or the best single one."""
        index = self.requested_reference_index
        return self.best_single_model_index if index is None else index

    @property
    def reference_result(self) -> ModelResult:
        return self.model_results[self.reference_index]

    @cached_property
    def differences(self) -> PairedDifferences:
        return self.compute_differences(self.reference_index)

    @property
    def tied_indices(self) -> list[int]:
        """The other models that do not differ significantly from the reference."""
        indices = range(len(self.model_results) if self.has_best_model else 0)
        return [i for i in indices if i != self.reference_index and self.differences.is_tied(i)]

    def find_model_index(self, display_name: str) -> int | None:
        names = [result.display_name for result in self.model_results]
        return names.index(display_name) if display_name in names else None

    def compute_differences(self, reference_index: int) -> PairedDifferences:
        """Test every model against one. Only a requested reference counts as prespecified."""
        is_prespecified = reference_index == self.requested_reference_index
        return self.bootstrap_scores.compute_differences(reference_index, is_prespecified)

    def is_better(self, index: int, other_index: int) -> bool:
        """Return whether the first model has the better observed score, significant or not."""
        to_loss, scores = get_metric(self.metric).to_loss, self.bootstrap_scores.observed
        return to_loss(scores[index]) < to_loss(scores[other_index])


@dataclass(frozen=True, eq=False)
class DatasetResults:
    """The comparisons on one data set.

    Attributes:
        rating_reader: None if no model predicted ratings.
        requested_comparisons: Those on `ReportOptions.metrics`.
        fallback_comparisons: Those on RMSE or NDCG, if no testable rating or ranking metric,
            respectively, is among the requested comparisons.
    """

    run_group: RunGroup
    rating_reader: RatingOutputReader | None
    requested_comparisons: list[MetricComparison]
    fallback_comparisons: list[MetricComparison]

    @property
    def comparisons(self) -> list[MetricComparison]:
        return self.requested_comparisons + self.fallback_comparisons

    def get_comparisons(self, is_ranking_metric: bool) -> list[MetricComparison]:
        return [c for c in self.comparisons if c.is_ranking_metric == is_ranking_metric]


def compare_models(options: ReportOptions, run_groups: Sequence[RunGroup]) -> list[DatasetResults]:
    """Compare the models within each of `run_groups`.

    Raises:
        InputError: No run has a requested metric, or the reference is unknown or ambiguous.
    """
    results = [result for run_group in run_groups for result in run_group.get_all_results()]
    with prefix_errors("metrics (--metrics)"):
        for metric in options.metrics:
            _validate_metric(metric, results)
    if options.reference_model is not None:
        with prefix_errors("reference (--reference)"):
            _validate_reference(options.reference_model, run_groups)
    return [_compare_run_group(options, run_group) for run_group in run_groups]


def _validate_metric(metric: str, model_results: Sequence[ModelResult]) -> None:
    is_ranking_metric = get_metric(metric).required_output == "lists"
    if not any(result.has_score(metric) for result in model_results):
        cutoffs = ", ".join(map(str, get_k_values(model_results)))
        hint = f". Their `ranking.k` has {cutoffs}" if cutoffs else ". Run them with `ranking:`"
        raise InputError(f"no run here has {metric}" + (hint if is_ranking_metric else ""))


def _match_reference(reference: str | None, run_group: RunGroup) -> list[str]:
    """Return the display name that equals `reference`, or else all those with that label."""
    results = run_group.get_latest_results()
    names = [r.display_name for r in results if reference in (r.display_name, r.label)]
    return [reference] if reference in names else names


def _validate_reference(reference: str, run_groups: Sequence[RunGroup]) -> None:
    matches = [_match_reference(reference, run_group) for run_group in run_groups]
    if not any(matches):
        names = dict.fromkeys(r.display_name for g in run_groups for r in g.get_latest_results())
        raise InputError(format_unknown_name("model", reference, names))
    if len(matching_names := max(matches, key=len)) > 1:
        choices = ", ".join(f"'{name}'" for name in matching_names)
        raise InputError(
            f"several models are labelled {reference}. Name one in full, or report on fewer "
            f"directories: {choices}"
        )


def _compare_run_group(options: ReportOptions, run_group: RunGroup) -> DatasetResults:
    reference_names = _match_reference(options.reference_model, run_group)
    rating_results = [r for r in run_group.get_all_results() if r.model_record.predicted_parts]
    rating_reader = RatingOutputReader(rating_results[0].run) if rating_results else None
    # The results that share a test set, with its title suffix and reader, by required output.
    test_sets: dict[str, list[tuple[str, list[ModelResult], _OutputReader]]] = {
        "predictions": [("", rating_results, rating_reader)] if rating_reader else [],
        "lists": [
            (suffix, results, RankingOutputReader())
            for suffix, results in run_group.group_ranking_results().items()
        ],
    }

    def iter_comparisons(metric_name: str) -> Iterator[MetricComparison]:
        """Yield a comparison for each test set on which a model has the metric."""
        required_output = get_metric(metric_name).required_output
        for suffix, results, reader in test_sets[required_output]:
            metric = metric_name
            if required_output == "lists" and "@" not in metric:
                metric += f"@{get_primary_cutoff(get_k_values(results))}"
            if results := select_latest_results(r for r in results if r.has_score(metric)):
                results = sort_by_score(results, metric)
                scores = (reader.compute_bootstrap_scores(result, metric) for result in results)
                matches = (i for i, r in enumerate(results) if r.display_name in reference_names)
                yield MetricComparison(
                    dataset_name=run_group.dataset_name,
                    metric=metric,
                    title_suffix=suffix,
                    model_results=results,
                    bootstrap_scores=BootstrapScores.from_model_scores(scores),
                    requested_reference_index=next(matches, None),
                )

    def build_comparisons(metrics: Sequence[str]) -> list[MetricComparison]:
        # Keyed by title, since "ndcg" and "ndcg@10" can be the same comparison.
        return list({c.title: c for metric in metrics for c in iter_comparisons(metric)}.values())

    requested = build_comparisons(options.metrics or _DEFAULT_METRICS)
    definitions = [get_metric(comparison.metric) for comparison in requested]
    tested_outputs = {metric.required_output for metric in definitions if metric.is_per_user}
    fallbacks = [m for m in _DEFAULT_METRICS if get_metric(m).required_output not in tested_outputs]
    return DatasetResults(run_group, rating_reader, requested, build_comparisons(fallbacks))
