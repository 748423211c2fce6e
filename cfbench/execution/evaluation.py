"""Executing a group of tasks, and computing the metrics of their output."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from cfbench._arrays import Array, BoolArray, IndexArray
from cfbench._io.npz import LazyNpzReader
from cfbench._runtime.parallel import begin_stage
from cfbench.config.experiment import get_primary_cutoff
from cfbench.errors import ModelError
from cfbench.execution.fit_predict import ModelOutput, Predictor, fit_tasks
from cfbench.execution.split_cache import SplitCache
from cfbench.execution.tasks import Task
from cfbench.metrics.registry import METRICS, compute_ranking_metrics, compute_rating_metrics
from cfbench.models.fitting import convert_model_errors
from cfbench.splitting.queries import RankingTestSet


@dataclass
class TaskResult:
    """The metrics and the retained output of a task.

    Attributes:
        error: The message of a failure. If it is set, the other attributes have their defaults.
        scores: The metrics by part, then by name. "test" also has the ranking metrics: ndcg@10 for
            each cutoff, and ndcg for the primary one. Those over the users with a non-empty history
            are named warm_ndcg@10 and warm_ndcg.
        confusion_matrices: The counts by part.
        member_weights: For an ensemble, the weight of each member.
        has_used_timestamps: Whether the model uses the order of events, and the data has one.
        is_history_ignored: Whether the model could not use the queries' events outside train.
        remarks: The model's notes about its fit.
        fit_seconds: The duration of the fit.
        predict_seconds: The time to predict, or to recommend if the model gives no ratings.
        arrays: The predictions by part, and the recommendations as "lists".
            `CheckpointStore.save_result` moves them to disk.
        model: The fitted model, if the task's `retention` is "model".
    """

    error: str | None = None
    scores: dict[str, dict[str, float]] = field(default_factory=dict)
    confusion_matrices: dict[str, list[list[int]]] = field(default_factory=dict)
    member_weights: list[float] = field(default_factory=list)
    has_used_timestamps: bool = False
    is_history_ignored: bool = False
    remarks: list[str] = field(default_factory=list)
    fit_seconds: float = math.nan
    predict_seconds: float = math.nan
    arrays: dict[str, Array] = field(default_factory=dict)
    model: Any = None


def execute_tasks(
    tasks: Sequence[Task], split_cache: SplitCache, member_predictions: list[LazyNpzReader]
) -> list[TaskResult]:
    """Fit and evaluate one group of `group_tasks`. A failure becomes a result with an `error`.

    For an ensemble, `member_predictions` has the stored predictions of each member.
    """
    split = split_cache[tasks[0].split_key]
    results: list[TaskResult] = []
    shares_search = len(tasks) > 1 and bool(tasks[0].spec.neighbour_search_key)
    shares_fit = len(tasks) > 1 and not shares_search

    def begin_fit_stage() -> None:
        if len(results) < len(tasks):
            begin_stage(f"fit {len(results) + 1} of {len(tasks)}" if shares_fit else "fitting")

    def evaluate_next_task(predictor: Predictor) -> None:
        begin_stage("scoring")
        task, model = tasks[len(results)], predictor.model
        try:
            with convert_model_errors():
                result = _evaluate_output(task, predictor.compute_output(task), split_cache)
                if task.members:
                    result.member_weights = np.asarray(model.member_weights()).tolist()
                result.has_used_timestamps = model.tags.uses_times and split.train.is_ordered
                result.remarks = list(model.remarks())
                result.model = model if task.retention == "model" else None
        except ModelError as error:
            result = TaskResult(error=str(error))
        results.append(result)
        begin_fit_stage()

    try:
        begin_fit_stage()
        with convert_model_errors():
            fit_tasks(tasks, split, member_predictions, evaluate_next_task)
    except ModelError as error:
        if shares_search:  # Retry each alone, so that one failed fit does not fail the others.
            return [execute_tasks([task], split_cache, [])[0] for task in tasks]
        results += [TaskResult(error=str(error))] * (len(tasks) - len(results))
    # A plug-in's `fit_epochs` may return before it has yielded for every count.
    missing_result = TaskResult(error="fit_epochs yielded fewer times than it was given counts")
    return results + [missing_result] * (len(tasks) - len(results))


def _evaluate_output(task: Task, output: ModelOutput, split_cache: SplitCache) -> TaskResult:
    """Compute the metrics of `output`, and retain the arrays that `task.retention` selects."""
    split = split_cache[task.split_key]
    is_reported = task.retention in ("held-out", "all")
    result = TaskResult(fit_seconds=output.fit_seconds, predict_seconds=output.predict_seconds)
    for part, predictions in output.predictions.items():
        ratings = split.ratings[split.part_slices[part]]
        if task.retention == "all" or (is_reported and part != "train"):
            result.arrays[part] = predictions
        if task.spec.tags.gives_ratings:
            result.scores[part] = compute_rating_metrics(ratings, predictions)
            if is_reported:
                matrix = split_cache.rating_levels.compute_confusion_matrix(ratings, predictions)
                result.confusion_matrices[part] = matrix.tolist()
    if (recommendations := output.recommendations) is not None and task.ranking:
        scores = result.scores.setdefault("test", {})
        result.is_history_ignored = output.is_history_ignored
        test_set = split.get_ranking_test_set()
        is_warm = test_set.history_lengths > 0
        scores["users"] = len(np.unique(test_set.dataset_user_indices))
        scores["warm_users"] = len(np.unique(test_set.dataset_user_indices[is_warm]))
        if task.ranking.is_per_event:
            scores["queries"] = len(test_set)
        for k in task.ranking.k:
            scores_at_k = compute_ranking_metrics(test_set, recommendations, k)
            scores_at_k |= _score_warm_users(test_set, recommendations, is_warm, k, scores_at_k)
            scores |= {f"{name}@{k}": score for name, score in scores_at_k.items()}
            if k == get_primary_cutoff(task.ranking.k):
                scores |= scores_at_k
        if is_reported:
            result.arrays["lists"] = recommendations
    return result


def _score_warm_users(
    test_set: RankingTestSet,
    recommendations: IndexArray,
    is_warm: BoolArray,
    k: int,
    overall_scores: dict[str, float],
) -> dict[str, float]:
    """Return the per-user metrics over the queries where `is_warm`, keyed as warm_<metric>.

    `overall_scores`, the metrics over all queries, are reused if every query is warm.
    """
    scores = overall_scores
    if not is_warm.all():
        rows = np.flatnonzero(is_warm)
        scores = compute_ranking_metrics(test_set.select_rows(rows), recommendations[rows], k)
    return {f"warm_{name}": score for name, score in scores.items() if METRICS[name].is_per_user}
