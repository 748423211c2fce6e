"""The sentences that summarise a data set's results at the top of a report."""

import numpy as np

from cfbench._formatting.text import join_names
from cfbench.metrics.bootstrap import MIN_BOOTSTRAP_USERS
from cfbench.metrics.registry import get_metric
from cfbench.report.breakdowns import compute_scores_by_period
from cfbench.report.document import Conclusion
from cfbench.report.footnotes import describe_uninformative_scores, format_share
from cfbench.report.significance import DatasetResults, MetricComparison
from cfbench.report.study_comparison import describe_study_agreement

# The limit on naming models that are better or worse than the reference. Every tie is named.
_MAX_NAMES = 4


def build_conclusion(results: DatasetResults) -> Conclusion:
    """Summarise `results` by their first rating metric and their first ranking metric."""
    rating = next(iter(results.get_comparisons(is_ranking_metric=False)), None)
    ranking = next(iter(results.get_comparisons(is_ranking_metric=True)), None)
    lines = [f"Ratings: {_describe_comparison(rating)}"] if rating else []
    lines += [f"Lists: {_describe_comparison(ranking)}"] if ranking else []
    if rating and ranking and rating.has_best_model and ranking.has_best_model:
        lines += _compare_with_popular(rating, ranking)
    if agreement := describe_study_agreement(results.run_group.get_latest_results()):
        lines.append(f"The 2017 study: {agreement}")
    return Conclusion(results.run_group.dataset_name, lines or ["No model has a score."])


def _describe_comparison(comparison: MetricComparison) -> str:
    sentences = [describe_uninformative_scores(comparison.model_results, comparison.metric)]
    if comparison.has_best_model:
        sentences = [*_describe_best_single_model(comparison), *_describe_blends(comparison)]
    if comparison.has_warm_scores:
        sentences.append(_describe_warm_scores(comparison))
    return " ".join(filter(None, sentences))


def _describe_best_single_model(comparison: MetricComparison) -> list[str]:
    """Return sentences on the best single model's score and lead. Some may be empty."""
    results, best = comparison.model_results, comparison.best_single_result
    scores = {r.display_name: f"{r.get_score(comparison.metric).mean:.4f}" for r in results}
    name, score = best.display_name, scores.pop(best.display_name)
    if len(results) == 1:
        blend_note = " and a blend of several" if best.is_blend else ""
        return [f"{name}, the only model{blend_note}, has {comparison.title} {score}."]
    superlative = "highest" if get_metric(comparison.metric).higher_is_better else "lowest"
    has_blends = best.is_single_model and any(result.is_blend for result in results)
    scope = " of the single models" if comparison.best_single_model_index or has_blends else ""
    is_untested = np.isnan(comparison.differences.p_values).all()
    equal_names = [other_name for other_name in scores if scores[other_name] == score]
    describe_lead = describe_untested_reason if is_untested else _describe_differences
    return [
        f"{name} has the {superlative} {comparison.title}{scope}, {score}.",
        f"It shares that score with {join_names(equal_names)}."
        if equal_names and is_untested
        else "",
        _describe_period_leads(comparison, scope),
        describe_lead(comparison),
    ]


def _describe_blends(comparison: MetricComparison) -> list[str]:
    return [
        f"{result.display_name}, a blend of several models, has "
        f"{result.get_score(comparison.metric).mean:.4f}."
        for result in comparison.model_results
        if result.is_blend and len(comparison.model_results) > 1
    ]


def _describe_period_leads(comparison: MetricComparison, scope: str) -> str:
    """Count the back-test periods in which the best single model beat every other single model.

    `scope` is " of the single models" or "".
    """
    breakdown, best_index = compute_scores_by_period(comparison), comparison.best_single_model_index
    results = comparison.model_results
    other_indices = [i for i, r in enumerate(results) if r.is_single_model and i != best_index]
    if breakdown is None or not other_indices:
        return ""
    losses = np.vectorize(get_metric(comparison.metric).to_loss)(breakdown.scores.round(4))
    lead_count = int((losses[best_index] < losses[other_indices].min(axis=0)).sum())
    period_count = len(breakdown.group_labels)
    return f"It led{scope.removeprefix(' of')} in {lead_count} of {period_count} periods."


def _describe_warm_scores(comparison: MetricComparison) -> str:
    """Give the share of cold users, and the best single model's score on the other users.

    A single model with a higher score on those users is named too.
    """
    counts, results = comparison.newest_run.ranking_counts, comparison.model_results
    assert counts is not None
    cold_share = format_share(counts.cold_user_count, counts.list_count)
    scores = {r.display_name: r.get_warm_score(comparison.metric).mean for r in results}
    sentence = f"Cold users get {cold_share} of the lists"
    best_name = comparison.best_single_result.display_name
    if not comparison.has_best_model or np.isnan(score := scores[best_name]):
        return f"{sentence}."
    sentence += f"; on warm users, {best_name} has {score:.4f}"
    single_names = (result.display_name for result in results if result.is_single_model)
    better_names = [name for name in single_names if scores[name] > score]
    if best_warm_name := max(better_names, key=scores.__getitem__, default=None):
        sentence += f" and {best_warm_name} has {scores[best_warm_name]:.4f}"
    return f"{sentence}."


def describe_untested_reason(comparison: MetricComparison) -> str:
    """Explain why `comparison` lacks intervals and p-values."""
    has_hits = all(result.run.has_output("hits") for result in comparison.model_results)
    if comparison.is_ranking_metric and not has_hits:
        return "Lists from cfbench 0.1.0 cannot be tested; run them again for intervals."
    if not get_metric(comparison.metric).is_per_user:
        return f"{comparison.title} is computed over all lists together, so it has no intervals."
    return f"With fewer than {MIN_BOOTSTRAP_USERS} test users, no difference can be tested."


def _describe_differences(comparison: MetricComparison) -> str:
    """Name the models that the reference model is better than, tied with and worse than."""
    reference = comparison.reference_index
    is_requested = comparison.requested_reference_index is not None
    names = [result.display_name for result in comparison.model_results]
    significant_indices = [i for i in range(len(names)) if comparison.differences.is_significant(i)]
    worse_names = [names[i] for i in significant_indices if comparison.is_better(reference, i)]
    better_names = [names[i] for i in significant_indices if comparison.is_better(i, reference)]
    if not is_requested and len(worse_names) == len(names) - 1:
        return "Its lead is beyond sampling error."
    clauses = []
    if worse_names and is_requested:
        clauses.append(f"better than {join_names(worse_names, _MAX_NAMES)}")
    if comparison.tied_indices:
        clauses.append(f"tied with {join_names([names[i] for i in comparison.tied_indices])}")
    if better_names:
        clauses.append(f"worse than {join_names(better_names, _MAX_NAMES)}")
    subject = f"The reference, {names[reference]}," if is_requested else "It"
    return f"{subject} is {'; '.join(clauses)}." if clauses else ""


def _compare_with_popular(rating: MetricComparison, ranking: MetricComparison) -> list[str]:
    """Return a sentence if the best single model in `rating` is below `popular` in `ranking`."""
    name, results = rating.best_single_result.display_name, ranking.model_results
    index = ranking.find_model_index(name)
    popular_index = next((i for i, result in enumerate(results) if result.is_popular), None)
    if index is None or popular_index is None or not ranking.is_better(popular_index, index):
        return []
    is_reference = index == ranking.requested_reference_index
    reference, other = (index, popular_index) if is_reference else (popular_index, index)
    is_tied = ranking.compute_differences(reference).is_tied(other)
    tie_note = ", which is within sampling error" if is_tied else ""
    score, popular_score = ranking.bootstrap_scores.observed[[index, popular_index]]
    noun = "single predictor" if any(r.is_blend for r in rating.model_results) else "predictor"
    return [
        f"The best {noun}, {name}, ranks worse than {results[popular_index].display_name}: "
        f"{ranking.title} {score:.4f} against {popular_score:.4f}{tie_note}."
    ]
