"""`cfbench fit`: fitting one model on all rows of a data set."""

import math
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from cfbench._runtime.context import open_task_context
from cfbench._runtime.parallel import begin_stage, parallel_map
from cfbench._runtime.progress import ProgressListener
from cfbench._runtime.resources import get_available_memory
from cfbench.config.experiment import ModelEntry, apply_overrides, flatten_dict
from cfbench.config.loading import DEFAULT_ORIGIN
from cfbench.config.split import (
    DefaultSplit,
    LeaveLastOutSplit,
    RatioSplit,
    SplitSettings,
    UserHoldoutSplit,
)
from cfbench.errors import InputError, ModelError
from cfbench.execution.checkpoints import CheckpointStore
from cfbench.execution.executor import ExecutionOptions, open_executor
from cfbench.execution.split_cache import SplitCache, SplitKey
from cfbench.execution.tasks import Task
from cfbench.experiment.plan import ExperimentPlan
from cfbench.experiment.runner import ExperimentRunner
from cfbench.models.base import BaseRecommender
from cfbench.models.ensembles.fitted import EnsembleMember, FittedEnsemble
from cfbench.models.fitting import convert_model_errors, fit_model
from cfbench.models.scoring.factory import create_scorer
from cfbench.persistence.table_schema import TableSchema
from cfbench.report.tuning_tables import format_params
from cfbench.serving.recommender import Recommender
from cfbench.splitting.defaults import (
    has_mostly_cold_users,
    select_target_event_types,
    should_include_seen,
)
from cfbench.splitting.split import Split
from cfbench.splitting.validation import Validation


def build_fit_plan(
    plan: ExperimentPlan, model_label: str, params: Mapping[str, Any]
) -> ExperimentPlan:
    """Reduce `plan` to its first data set and seed, and to one model with `params` applied.

    The entry for `model_label` comes last in the returned plan, after an ensemble's members.
    """
    entry, plan = plan.resolve_entry(model_label), plan.get_dataset_plans()[0]
    overrides = flatten_dict(params)
    if entry.tune and (conflicts := sorted(overrides.keys() & entry.tune.grid.keys())):
        raise InputError(
            f"{entry.label}: {', '.join(conflicts)} is set in `params` (--param), and the entry's "
            "`tune.grid` would replace it. Remove it from one of the two"
        )
    entry = entry.model_copy(update={"params": apply_overrides(entry.params, overrides)})
    experiment, spec = plan.experiment, plan.build_spec(entry)
    members: list[ModelEntry] = []
    if spec.is_ensemble:
        members = [plan.resolve_entry(label) for label in spec.params["members"] or []] or [
            other_entry
            for other_entry, other_spec in zip(experiment.models, plan.specs.values(), strict=True)
            if other_spec.tags.gives_ratings
            and not other_spec.is_ensemble
            and not other_spec.is_external
        ]
    plan = replace(plan, is_all_train=not spec.is_ensemble).replace_settings(
        seed=experiment.seed[:1],
        split=_ensure_cv_split(experiment.split) if spec.is_ensemble else experiment.split,
        models=[*{member.label: member for member in members}.values(), entry],
    )
    for label, planned_spec in plan.specs.items():
        if planned_spec.is_external:
            raise InputError(f"{label} is another tool's predictions, which cannot be fitted")
    plan.validate_models()
    return plan


def _ensure_cv_split(split: SplitSettings) -> SplitSettings:
    """Return `split`, or a similar one that has the cv rows on which an ensemble is fitted."""
    if split.has_cv or split.kind == "predefined":
        return split
    if isinstance(split, LeaveLastOutSplit):
        return LeaveLastOutSplit(cv=True, ties=split.ties)
    if isinstance(split, UserHoldoutSplit):
        return split.model_copy(update={"cv": min(split.test, (1 - split.test) / 2)})
    return RatioSplit(kind="temporal" if split.is_chronological else "random")


def _load_data(
    plan: ExperimentPlan, repeats: bool | None, listener: ProgressListener
) -> tuple[ExperimentPlan, SplitCache]:
    """Read the data, and resolve the validation split and the `ranking` settings of `plan`.

    Without an experiment file, they are those that `init` would write, except that ratings with
    timestamps are validated on their latest rows, since a saved model predicts future events.
    """
    events, ranking = plan.read_events(), dict(plan.experiment.ranking or {})
    is_default_split = isinstance(plan.experiment.split, DefaultSplit)
    plan = plan.resolve_default_split(events)
    if plan.config_source == DEFAULT_ORIGIN:
        event_types = select_target_event_types(events, plan.experiment.data[0].events)
        ranking = {"repeats": should_include_seen(events), "events": event_types}
        if events.is_ordered and not plan.experiment.split.is_chronological:
            plan = plan.replace_settings(split=RatioSplit(kind="temporal"))
    split = plan.experiment.split
    is_per_user = is_default_split and not plan.experiment.is_per_event
    if is_per_user and events.is_implicit and has_mostly_cold_users(events, split):
        plan = plan.replace_settings(split=LeaveLastOutSplit())
    if repeats is not None:
        ranking["repeats"] = repeats
    if plan.experiment.ranking or any(ranking.values()):
        plan = plan.replace_settings(ranking=ranking)
    return plan.load_data(listener, events)


def fit_on_all_data(
    plan: ExperimentPlan, repeats: bool | None, n_jobs: int | None, listener: ProgressListener
) -> Recommender:
    """Fit the last model of `plan` on all rows, after any tuning or ensemble fit that it needs.

    Args:
        plan: The result of `build_fit_plan`.
        repeats: Overrides the plan's `ranking.repeats`, unless it is None.
        n_jobs: The number of cores, or None for all.
        listener: Receives progress and notes.
    """
    entry, [seed] = plan.experiment.models[-1], plan.experiment.seed
    params_text = format_params(plan.dump_settings()["models"][-1].get("params", {}))
    params_text = params_text or ("tuned parameters" if entry.tune else "its defaults")
    plan, splits = _load_data(plan, repeats, listener)
    dataset = splits.dataset
    listener.log_message(
        f"Settings: {plan.config_source} ({entry.label} with {params_text}; seed {seed})"
    )
    if splits.ranking.repeats:
        listener.log_message(
            "Recommendations may include a user's seen items; repeats=False (--no-repeats) "
            "excludes them"
        )
    if dataset.predefined_offsets:
        files = "test file is" if splits.settings.refit else "cv and test files are"
        listener.log_message(f"The predefined split's {files} left out of the fit")
    plan.validate_data(splits)
    split_key = SplitKey(seed, is_all_train=True)
    dropped_count = len(dataset.main_file_rows) - len(splits[split_key].event_rows.train)
    if dropped_count > 0:
        listener.log_message(
            f"min_user_ratings and min_item_ratings dropped {dropped_count:,} rows"
        )
    task, ensemble = Task(entry.label, split_key, plan.specs[entry.label]), None
    if entry.tune or task.spec.is_ensemble:
        task, ensemble = _select_model(plan, splits, n_jobs, listener)
    split, tasks = splits[split_key], task.members or [task]
    with open_task_context(f"Fitting {entry.label} on all rows", listener, n_jobs):
        models = _fit_final_models(tasks, split)
    for member_task, model in zip(tasks, models, strict=True):
        for remark in model.remarks():
            listener.log_message(f"{member_task.label}: {remark}")
    train, model = split.train, models[0]
    if ensemble is not None:
        clips = [member.spec.clip for member in tasks]
        members = list(map(EnsembleMember, models, clips, strict=True))
        model = FittedEnsemble(ensemble, members, train)

    # Store values and timestamps only if they are needed to merge a later history.
    histories, tags = train.histories, model.tags
    stores_values = tags.takes_history and tags.is_personal
    # In an event log, timestamps distinguish a resent event from a new one.
    is_log = histories.may_have_duplicates or len(dataset.event_types) > 1
    needs_timestamps = tags.uses_times or splits.ranking.repeats or is_log
    histories = replace(
        histories,
        values=histories.values if stores_values else np.zeros(len(histories.items)),
        times=histories.times if stores_values and needs_timestamps else None,
        weight_unit=histories.weight_unit if stores_values else None,
    )
    return Recommender(
        spec=task.spec,
        model=model,
        user_map=split.user_map,
        item_map=split.item_map,
        histories=histories,
        has_ratings=stores_values,
        scale=train.scale,
        dataset_name=dataset.name,
        schema=TableSchema.from_dataset(dataset, plan.experiment.data[0]),
        member_specs=tuple(member.spec for member in task.members),
        repeats=splits.ranking.repeats,
    )


def _fit_final_models(tasks: Sequence[Task], split: Split) -> list[BaseRecommender[Any]]:
    """Fit each task's model on `split.train`, in parallel if all of them fit in memory at once."""
    train = split.train

    def fit_task(task: Task) -> BaseRecommender[Any]:
        with convert_model_errors(f"{task.label}: "):
            model: BaseRecommender[Any] = task.spec.build_model(task.split_key.seed)
            fit_model(model, train, Validation.from_split(split))
            create_scorer(model, train).validate_on_train()
        return model

    for task in tasks:
        task.spec.import_libraries()
    begin_stage("fitting", is_composite=len(tasks) > 1)
    byte_count = sum(
        task.spec.estimate_memory(train.n_users, train.n_items, len(train)) for task in tasks
    )
    return parallel_map(fit_task, tasks, 1 if byte_count > get_available_memory() / 2 else math.inf)


def _select_model(
    plan: ExperimentPlan, split_cache: SplitCache, n_jobs: int | None, listener: ProgressListener
) -> tuple[Task, Any]:
    """Run the searches and the ensemble of `plan`, with checkpoints in a temporary directory.

    Returns:
        The task of the plan's last entry, and its fitted `Ensemble` or None.
    """
    with tempfile.TemporaryDirectory(prefix="cfbench-") as directory:
        options = ExecutionOptions(Path(directory), n_jobs, listener=listener)
        store = CheckpointStore(options.output_directory, "fit")
        with open_executor(split_cache, store, options) as executor:
            runner = ExperimentRunner(plan, executor, evaluate_ranking=False)
            task = _run_model_selection(runner, plan.experiment.models[-1].label, listener)
            return task, runner.get_task_result(task).model if task.members else None


def _run_model_selection(runner: ExperimentRunner, label: str, listener: ProgressListener) -> Task:
    """Tune the model `label`, or fit it if it is an ensemble, as `run` would. Return its task."""
    [split_key] = runner.plan.split_keys
    runner.tune_models()
    if not runner.ensemble_labels:
        if search := runner.searches.get((label, split_key)):
            if search.best_trial is None:
                raise ModelError(f"{label}: {search.failure_message}")
            params_text = format_params(search.best_trial.params)
            listener.log_message(f"Chosen by {search.validation_description}: {params_text}")
        return runner.create_model_task(label, split_key)
    runner.fit_models()
    runner.fit_ensembles(retention="model")
    for failed_label, cause in runner.failures.items():
        if failed_label == label:
            raise ModelError(f"{label}: {cause}")
        listener.log_message(f"{failed_label} failed and is left out: {cause}")
    task = runner.tasks[label][split_key]
    listener.log_message(f"Members: {', '.join(member.label for member in task.members)}")
    return task
