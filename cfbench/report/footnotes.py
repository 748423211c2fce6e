"""Footnotes for tables of scores: cold-start shares, ties, the best model and clipping."""

from collections.abc import Sequence

from cfbench._formatting.text import join_names
from cfbench.metrics.registry import get_metric
from cfbench.report.model_result import ModelResult, is_per_event, sort_by_score
from cfbench.results.reader import ResultsDirectory


def describe_cold_start(directory: ResultsDirectory) -> str:
    """Give the shares of cold users and of cold relevant items, pooled over the splits.

    Return "" before format 4, which did not record them.
    """
    if not (counts := directory.ranking_counts):
        return ""
    user_share = format_share(counts.cold_user_count, counts.list_count)
    item_share = format_share(counts.cold_item_count, counts.relevant_item_count)
    noun = "queries" if counts.query_count else "users"
    return (
        f"{user_share} of the {noun} are cold (their history is empty), and {item_share} of "
        "the relevant items cannot be listed (they are not in train)."
    )


def describe_warm_column(directory: ResultsDirectory) -> str:
    noun = "queries" if is_per_event(directory) else "users"
    return f"The warm score leaves out the cold {noun}." if directory.has_cold_users else ""


def format_share(part_count: int, total_count: int) -> str:
    """Format `part_count / total_count` as a percentage, which is 0% or 100% only if exact."""
    if part_count in (0, total_count):
        return "100%" if part_count else "0%"
    text = f"{part_count / total_count:.1%}"
    return {"0.0%": "under 0.1%", "100.0%": "over 99.9%"}.get(text, text)


def is_uninformative(scores: Sequence[float], metric: str) -> bool:
    """Return whether `scores`, at four decimals, are all equal or mean that no list has a hit."""
    distinct_scores = {round(float(score), 4) for score in scores}
    definition = get_metric(metric)
    is_ranking_accuracy = definition.required_output == "lists" and definition.is_per_user
    has_no_hit = is_ranking_accuracy and distinct_scores == {0}
    return has_no_hit or (len(scores) > 1 and len(distinct_scores) == 1)


def describe_uninformative_scores(model_results: Sequence[ModelResult], metric: str) -> str:
    """Say that there is no winner if `is_uninformative` holds. Otherwise return ""."""
    scores = [result.get_score(metric).mean for result in model_results]
    if not is_uninformative(scores, metric):
        return ""
    score = f"{get_metric(metric).title} {scores[0]:.4f}"
    if len(scores) == 1:
        return f"No winner: {model_results[0].display_name}, the only model, has {score}."
    return f"No winner: all models are tied at {score}, so this test cannot tell them apart."


def describe_best_model(model_results: Sequence[ModelResult], metric: str) -> str:
    """Say that there is no winner, or else name the best single model if there are blends."""
    if warning := describe_uninformative_scores(model_results, metric):
        return warning
    single_results = [r for r in model_results if r.is_single_model and r.has_score(metric)]
    if not single_results or not any(result.is_blend for result in model_results):
        return ""
    best = sort_by_score(single_results, metric)[0]
    score = f"{get_metric(metric).title} {best.get_score(metric).mean:.4f}"
    return f"The best single model is {best.display_name}, with {score}."


def describe_clipping(model_results: Sequence[ModelResult]) -> str:
    """Explain `clip` if any model that predicts ratings has `clip: false`. Otherwise return ""."""
    names = [
        result.display_name
        for result in model_results
        if result.model_record.predicted_parts and not result.model_record.clip
    ]
    if not names:
        return ""
    return (
        "Predictions outside the rating scale are clipped to its nearest end before scoring, "
        f"except with `clip: false`: {join_names(list(dict.fromkeys(names)))}."
    )
