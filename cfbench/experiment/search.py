"""Hyperparameter search on validation folds inside a split's training rows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

from cfbench.config.experiment import ModelEntry, RankingSettings, SearchSettings, flatten_dict
from cfbench.errors import InputError
from cfbench.execution.evaluation import TaskResult
from cfbench.execution.executor import Executor
from cfbench.execution.split_cache import SplitCache, SplitKey
from cfbench.execution.tasks import Task
from cfbench.experiment.search_space import create_sampler, get_lambda_names, select_search_space
from cfbench.metrics.registry import (
    DEFAULT_RANKING_METRIC,
    DEFAULT_RATING_METRIC,
    MeanStd,
    get_metric,
    normalize_metric_name,
)
from cfbench.models.spec import ModelSpec
from cfbench.splitting.validation import Validation
from cfbench.tuning.bayesian_optimization import TrialParams
from cfbench.tuning.space import SearchSpace

_UNDEFINED_SCORE = MeanStd()
# The original study's number of folds: the default for a λ grid under a random split.
_STUDY_FOLD_COUNT = 3


@dataclass(frozen=True)
class Trial:
    """One point of a search, with its scores over the validation folds.

    Attributes:
        round_number: The round that proposed it, from 1.
        params: The values of the searched parameters, by dotted name.
        error: Why it failed, or None. The scores of a failed trial are NaN.
        train_rmse: The mean RMSE on the folds' training rows.
        validation_rmse: The RMSE on the folds' held-out rows.
        validation_score: The search's metric on those rows.
        remarks: The remarks that the fits of all folds have in common.
    """

    round_number: int
    params: TrialParams
    error: str | None = None
    train_rmse: float = math.nan
    validation_rmse: MeanStd = _UNDEFINED_SCORE
    validation_score: MeanStd = _UNDEFINED_SCORE
    remarks: tuple[str, ...] = ()


@dataclass(eq=False)
class ParameterSearch:
    """The search of one model on one split, which `run_searches` carries out.

    Attributes:
        label: The model's label.
        spec: The untuned model.
        settings: The entry's `tune` settings.
        search_space: The ranges to sample from. It is empty for a grid.
        tied_param_names: The parameters that a λ grid sets to the same value.
        split_key: The split whose training rows are divided into folds.
        metric_name: The metric to optimise.
        ranking: The ranking settings if that metric needs lists, or else None.
        trials: The completed trials, in the order in which they were proposed.
        fold_keys: The validation folds, which `select_folds` sets.
        validation_description: A description of those folds, for reports.
    """

    label: str
    spec: ModelSpec
    settings: SearchSettings
    search_space: SearchSpace
    tied_param_names: tuple[str, ...]
    split_key: SplitKey
    metric_name: str
    ranking: RankingSettings | None
    trials: list[Trial] = field(default_factory=list)
    fold_keys: list[SplitKey] = field(default_factory=list)
    validation_description: str = ""

    @classmethod
    def from_entry(
        cls,
        entry: ModelEntry,
        spec: ModelSpec,
        split_key: SplitKey,
        ranking: RankingSettings | None,
        is_implicit: bool,
    ) -> ParameterSearch:
        """Create the search that `entry.tune` defines.

        `ranking` is the experiment's. A ranking metric uses it, with the metric's cutoff added.
        """
        assert entry.tune is not None
        label, settings = entry.label, entry.tune
        space = select_search_space(entry, spec, is_implicit)
        tied_names = get_lambda_names(entry, spec) if settings.lambda_grid else ()
        gives_ratings = spec.tags.gives_ratings
        default_metric = DEFAULT_RATING_METRIC if gives_ratings else DEFAULT_RANKING_METRIC
        metric = normalize_metric_name(settings.metric or default_metric)
        if get_metric(metric).required_output == "predictions":
            if not gives_ratings:
                raise InputError(f"{label} only ranks, so it has no {metric}; tune it for ndcg")
            return cls(label, spec, settings, space, tied_names, split_key, metric, ranking=None)
        ranking = ranking or RankingSettings()
        if k := metric.partition("@")[2]:
            ranking = RankingSettings.from_raw({**dict(ranking), "k": [*ranking.k, k]}, metric)
        return cls(label, spec, settings, space, tied_names, split_key, metric, ranking)

    @property
    def best_trial(self) -> Trial | None:
        """The first trial with the lowest loss, or None if no trial succeeded."""
        successful_trials = [trial for trial in self.trials if trial.error is None]
        return min(successful_trials, key=self.compute_loss, default=None)

    @property
    def failure_message(self) -> str:
        """The error to report if `best_trial` is None."""
        return f"all {len(self.trials)} trials failed; the first because {self.trials[0].error}"

    def to_record(self) -> dict[str, Any]:
        """Return the settings, with their defaults resolved, as run.json stores them."""
        return {
            **self.settings.model_dump(mode="json"),
            "metric": self.metric_name,
            "folds": len(self.fold_keys),
            "validation": self.validation_description,
            "ranges": list(self.search_space),
        }

    def select_folds(self, split_cache: SplitCache) -> None:
        """Set `fold_keys` and `validation_description`, or raise InputError for too few folds."""
        n_folds = self.settings.folds
        if split_cache.settings.validation == "cv":
            if n_folds and n_folds > 1:
                raise InputError(
                    f"{self.label}: `validation: cv` has one validation split, and `folds` is "
                    f"{n_folds}. Remove one of the two"
                )
        elif n_folds == 1 and not split_cache.settings.is_chronological:
            raise InputError(f"{self.label}: cross-validation needs at least 2 folds, got 1")
        elif self.settings.lambda_grid and split_cache.settings.kind == "random":
            n_folds = n_folds or _STUDY_FOLD_COUNT
        is_ranking = bool(self.ranking)
        self.fold_keys = split_cache.get_validation_keys(self.split_key, n_folds, is_ranking)
        split = split_cache[self.split_key]
        self.validation_description = Validation.from_split(split).format_description(n_folds)
        if len(self.fold_keys) < (n_folds if n_folds and not is_ranking else 1):
            raise InputError(
                f"{split_cache.dataset.name}: {len(split.train):,} training ratings are too few "
                f"to tune {self.label}" + (f" on {n_folds} folds" if n_folds else "")
            )

    def compute_loss(self, trial: Trial) -> float:
        """Return the trial's mean validation score as a value to minimise, or NaN if it failed."""
        return get_metric(self.metric_name).to_loss(trial.validation_score.mean)

    def build_spec(self, params: TrialParams) -> ModelSpec:
        """Return `spec` with a trial's `params` applied, or raise InputError."""
        return self.spec.with_params(params, self.label)

    def validate_params(self, params: TrialParams) -> TrialParams:
        """Return a trial's `params` with their validated values, or raise InputError."""
        validated_params = flatten_dict(self.build_spec(params).params)
        return {name: validated_params.get(name, value) for name, value in params.items()}

    def create_tasks(self, params: TrialParams) -> list[Task]:
        """Return a task per fold, or none if `params` are an invalid combination."""
        try:
            spec = self.build_spec(params)
        except InputError:
            return []
        return [Task(self.label, key, spec, ranking=self.ranking) for key in self.fold_keys]

    def build_trial(
        self, round_number: int, params: TrialParams, task_results: Sequence[TaskResult]
    ) -> Trial:
        """Aggregate the results of `create_tasks(params)`. A failure on any fold fails it."""
        try:
            params = self.validate_params(params)
        except InputError as error:
            return Trial(round_number, params, str(error))
        if errors := [result.error for result in task_results if result.error]:
            return Trial(round_number, params, errors[0])

        def aggregate_scores(part: str, metric: str) -> MeanStd:
            scores = [result.scores.get(part, {}).get(metric, math.nan) for result in task_results]
            return MeanStd.from_values(scores)

        score = aggregate_scores("test", self.metric_name)
        if math.isnan(score.mean):
            return Trial(round_number, params, f"{self.metric_name} is undefined on a fold")
        return Trial(
            round_number,
            params,
            train_rmse=aggregate_scores("train", DEFAULT_RATING_METRIC).mean,
            validation_rmse=aggregate_scores("test", DEFAULT_RATING_METRIC),
            validation_score=score,
            remarks=tuple(
                remark
                for remark in task_results[0].remarks
                if all(remark in result.remarks for result in task_results)
            ),
        )


def evaluate_trials(
    executor: Executor,
    proposals: Sequence[tuple[ParameterSearch, TrialParams]],
    round_number: int,
    description: str,
) -> list[Trial]:
    """Score each of `proposals` on the folds of its search, in one batch of tasks."""
    fold_tasks = [search.create_tasks(params) for search, params in proposals]
    # Grouped by split, so that each is built once even if the cache holds few of them.
    executor.run_tasks(sorted(chain(*fold_tasks), key=lambda task: task.split_key), description)
    return [
        search.build_trial(round_number, params, [executor.task_results[t.key] for t in tasks])
        for (search, params), tasks in zip(proposals, fold_tasks, strict=True)
    ]


def run_searches(executor: Executor, searches: Sequence[ParameterSearch]) -> None:
    """Run `searches` in lockstep, with one batch of tasks per round, and fill their `trials`."""
    samplers = {}
    for search in searches:
        search.select_folds(executor.split_cache)
        samplers[search] = create_sampler(
            search.label,
            search.spec,
            search.settings,
            search.search_space,
            search.tied_param_names,
            search.split_key.seed,
        )
    proposals = {search: next(samplers[search]) for search in searches}
    round_number = 1
    while proposals:
        pending = [(search, params) for search in proposals for params in proposals[search]]
        description = f"Tuning, round {round_number} ({len(pending)} trials)"
        new_trials = evaluate_trials(executor, pending, round_number, description)
        for (search, _), trial in zip(pending, new_trials, strict=True):
            search.trials.append(trial)
        for search in list(proposals):
            trials = (trial for trial in search.trials if trial.round_number == round_number)
            try:
                proposals[search] = samplers[search].send(list(map(search.compute_loss, trials)))
            except StopIteration:
                del proposals[search]
        round_number += 1
