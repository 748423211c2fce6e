"""Fitting the model of a group of tasks, and computing each task's raw output."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, override

import numpy as np

from cfbench._arrays import FloatArray, IndexArray, iter_chunks, map_chunks
from cfbench._io.npz import LazyNpzReader
from cfbench._runtime import timer
from cfbench.errors import ModelError
from cfbench.execution.external_predictions import read_predictions
from cfbench.execution.external_recommendations import read_recommendations
from cfbench.execution.split_cache import SplitKey
from cfbench.execution.tasks import Task
from cfbench.models.base import BaseRecommender, Evidence
from cfbench.models.ensembles.fitted import (
    EnsembleMember,
    FittedEnsemble,
    FoldInEnsemble,
    build_evidence,
)
from cfbench.models.fitting import fit_model
from cfbench.models.output_checks import predict_and_validate, validate_and_clip
from cfbench.models.scoring.factory import create_scorer
from cfbench.models.spec import ModelSpec
from cfbench.splitting.split import Split
from cfbench.splitting.validation import Validation

type PredictionsByPart = dict[str, FloatArray]
MAX_ENSEMBLE_FIT_ROWS = 4_000_000  # A larger cv part is subsampled.


@dataclass
class ModelOutput:
    """The predictions and recommendations of one task, before they are scored.

    `recommendations` has a row of item indices for each query of the ranking test set. The
    timings and `is_history_ignored` are as in `TaskResult`.
    """

    predictions: PredictionsByPart = field(default_factory=dict)
    recommendations: IndexArray | None = None
    is_history_ignored: bool = False
    fit_seconds: float = math.nan
    predict_seconds: float = math.nan


@dataclass(eq=False)
class Predictor:
    """Computes the output of a task from a fitted model. Subclasses cover the other sources."""

    model: Any
    split: Split
    fit_seconds: float

    def compute_output(self, task: Task) -> ModelOutput:
        """Compute the predictions and the recommendations that `task` needs, and time them."""
        output = ModelOutput(fit_seconds=self.fit_seconds)
        gives_ratings = task.spec.tags.gives_ratings
        start_time = timer.get_time()
        if gives_ratings or task.retention == "all":
            output.predictions = self._predict_parts(task)
        output.predict_seconds = timer.get_time() - start_time
        if task.ranking:
            test_set = self.split.get_ranking_test_set()
            if not len(test_set):
                raise ModelError("no user has a relevant test row, so there are no lists to score")
            scorer = create_scorer(self._get_recommender(task), self.split.train)
            start_time = timer.get_time()
            recommendations = scorer.recommend_for_test_set(test_set, max(task.ranking.k))
            output.predict_seconds += 0 if gives_ratings else timer.get_time() - start_time
            if test_set.history_lengths.any():
                scorer.validate_personalization(recommendations)
            output.recommendations = recommendations.item_indices
            takes_history = scorer.model.tags.takes_history
            output.is_history_ignored = (
                bool(test_set.query_source.changed.any()) and not takes_history
            )
        return output

    def _predict_parts(self, task: Task) -> PredictionsByPart:
        """Return the predictions for each non-empty part of the split."""
        split, predictions = self.split, self._predict_pairs(task.spec.clip)
        if held_out := split.held_out_histories:
            rows, pairs = held_out.select_pairs(
                split.pairs, np.arange(len(split.train), len(split.pairs))
            )
            scorer = create_scorer(self.model, split.train, task.spec.clip)
            predictions[rows] = scorer.predict(pairs, held_out.queries)
        return {part: predictions[rows] for part, rows in split.part_slices.items()}

    def _predict_pairs(self, clip: bool) -> FloatArray:
        """Predict `split.pairs`, clipped to the rating scale if `clip`."""
        return create_scorer(self.model, self.split.train, clip).predict(self.split.pairs)

    def _get_recommender(self, task: Task) -> BaseRecommender[Any]:
        """Return the model that makes the recommendation lists."""
        return self.model  # type: ignore[no-any-return]


@dataclass(eq=False)
class _SharedSearchPredictor(Predictor):
    """Predicts from a neighbour search that several k-NN models shared."""

    search_result: FloatArray
    search_seconds: float

    @override
    def _predict_pairs(self, clip: bool) -> FloatArray:
        timer.add_elapsed_time(self.search_seconds)  # Each model's time includes the whole search.
        scale = self.split.train.scale
        predictions: FloatArray = self.model.predict_from_neighbours(
            self.split.pairs, self.search_result
        )
        for rows in iter_chunks(len(predictions)):
            predictions[rows] = validate_and_clip(predictions[rows], scale, clip)
        return predictions


@dataclass(eq=False)
class _EnsemblePredictor(Predictor):
    """Predicts from the members' stored predictions, for the parts that all of them have."""

    member_predictions: list[LazyNpzReader]

    @override
    def _predict_parts(self, task: Task) -> PredictionsByPart:
        return {
            part: self._predict_part(part, task.spec.clip)
            for part in self.split.part_slices
            if all(part in reader for reader in self.member_predictions)
        }

    def _predict_part(self, part: str, clip: bool) -> FloatArray:
        rows, scale = self.split.part_slices[part], self.split.train.scale
        evidence = _iter_evidence(self.split, self.member_predictions, part)
        return map_chunks(
            rows.stop - rows.start,
            lambda _: predict_and_validate(self.model, next(evidence), scale, clip),
        )

    @override
    def _get_recommender(self, task: Task) -> FittedEnsemble:
        """Fit the members again: lists need their scores for every item, which were not stored."""
        seed, train = task.split_key.seed, self.split.train
        specs = [member.spec for member in task.members]
        members = [EnsembleMember(spec.build_model(seed), spec.clip) for spec in specs]
        takes_history = self.split.protocol.holds_out_users and all(
            spec.tags.takes_history for spec in specs
        )
        ensemble = (FoldInEnsemble if takes_history else FittedEnsemble)(self.model, members, train)
        fit_model(ensemble, train, Validation.from_split(self.split))
        return ensemble


class _ExternalPredictor(Predictor):
    """Validates and clips the output that another tool wrote for the split. It has no timings."""

    @override
    def compute_output(self, task: Task) -> ModelOutput:
        k = max(task.ranking.k) if task.ranking else 0
        output = read_external_output(task.spec, self.split, task.split_key, k)
        for part, values in output.predictions.items():
            output.predictions[part] = validate_and_clip(
                values, self.split.train.scale, task.spec.clip
            )
        return output


def read_external_output(spec: ModelSpec, split: Split, key: SplitKey, k: int) -> ModelOutput:
    """Read another tool's unclipped predictions for `split`, or its lists of length `k`."""
    [settings] = spec.get_input_files(split.dataset.name, key.seed, key.fold)
    if spec.tags.gives_ratings:
        return ModelOutput(read_predictions(settings, split.dataset, split.get_rows_by_part()))
    return ModelOutput(recommendations=read_recommendations(settings, split, k))


def fit_tasks(
    tasks: Sequence[Task],
    split: Split,
    member_predictions: list[LazyNpzReader],
    on_fitted: Callable[[Predictor], None],
) -> None:
    """Fit one group of `group_tasks`.

    Args:
        tasks: The group.
        split: The split of its tasks.
        member_predictions: For an ensemble, the stored predictions of each member.
        on_fitted: Called with the predictor of each task, in order. A shared fit continues after
            it returns, so it must use the predictor immediately.
    """
    spec = tasks[0].spec
    if len(tasks) > 1 and spec.neighbour_search_key:
        predictors = _fit_with_shared_search(tasks, split)
        while predictors:  # Popped, so that each search result is freed after its use.
            on_fitted(predictors.pop(0))
        return
    model = spec.build_model(tasks[0].split_key.seed)
    start_time, fit_seconds = timer.get_time(), 0.0

    def emit_predictor() -> None:
        nonlocal start_time, fit_seconds
        fit_seconds += timer.get_time() - start_time
        on_fitted(Predictor(model, split, fit_seconds))
        start_time = timer.get_time()

    if spec.is_external:
        on_fitted(_ExternalPredictor(model, split, math.nan))
    elif spec.is_ensemble:
        _fit_ensemble(model, split, member_predictions)
        fit_seconds = timer.get_time() - start_time
        on_fitted(_EnsemblePredictor(model, split, fit_seconds, member_predictions))
    else:
        epoch_counts = [task.spec.params["n_epochs"] for task in tasks] if len(tasks) > 1 else []
        fit_model(model, split.train, Validation.from_split(split), epoch_counts, emit_predictor)


def _fit_with_shared_search(tasks: Sequence[Task], split: Split) -> list[Predictor]:
    """Fit each k-NN model of `tasks`, and run one neighbour search for all of them."""
    predictors: list[Predictor] = []
    for task in tasks:
        fit_tasks([task], split, [], predictors.append)
    models = [predictor.model for predictor in predictors]
    start_time = timer.get_time()
    search_results = models[0].search_neighbours(split.pairs, models)
    search_seconds = timer.get_time() - start_time
    return [
        _SharedSearchPredictor(
            predictor.model, split, predictor.fit_seconds, result, search_seconds
        )
        for predictor, result in zip(predictors, search_results, strict=True)
    ]


@np.errstate(all="ignore")
def _fit_ensemble(ensemble: Any, split: Split, member_predictions: list[LazyNpzReader]) -> None:
    """Fit `ensemble` on the members' predictions for the cv rows."""
    ratings = split.ratings[split.part_slices["cv"]]
    step = math.ceil(len(ratings) / MAX_ENSEMBLE_FIT_ROWS)
    chunks = _iter_evidence(split, member_predictions, "cv")
    ensemble.fit(
        Evidence.from_chunks(chunk[::step] for chunk in chunks),
        np.concatenate([ratings[rows][::step] for rows in iter_chunks(len(ratings))]),
    )


def _iter_evidence(
    split: Split, member_predictions: list[LazyNpzReader], part: str
) -> Iterator[Evidence]:
    """Yield an ensemble's input in chunks, so that the predictions are never all in memory."""
    part_rows, train = split.part_slices[part], split.train
    pairs = split.pairs.select_rows(part_rows)
    readers = [reader.iter_chunks(part) for reader in member_predictions]
    for rows in iter_chunks(len(pairs)):
        with timer.pause_timer():
            columns = [next(reader) for reader in readers]
        evidence = build_evidence(
            pairs.select_rows(rows), columns, train.user_counts, train.item_counts
        )
        split_rows = slice(part_rows.start + rows.start, part_rows.start + rows.stop)
        yield replace(evidence, user_counts=split.count_user_items(split_rows))
