"""`cfbench tune`: one model's parameter search on one split, written to a tuning directory."""

from collections.abc import Callable
from typing import Any

from cfbench._formatting.text import escape_file_name
from cfbench.config.experiment import ModelEntry, SearchSettings, apply_overrides
from cfbench.config.split import MultiFoldSplit
from cfbench.errors import ModelError
from cfbench.execution.checkpoints import CheckpointStore
from cfbench.execution.executor import ExecutionOptions, open_executor
from cfbench.execution.split_cache import SplitCache
from cfbench.execution.tasks import Task
from cfbench.experiment.experiment_writer import write_experiment_file
from cfbench.experiment.plan import ExperimentPlan, describe_plans
from cfbench.experiment.results_writer import build_setup_fields
from cfbench.experiment.search import run_searches
from cfbench.experiment.search_diagnostics import iter_search_diagnostics
from cfbench.experiment.sensitivity import add_sensitivity, remove_sensitivity_files
from cfbench.experiment.trials_writer import build_trial_row, write_trial_rows
from cfbench.results.reader import TuningDirectory
from cfbench.results.schema import (
    BestTrialRecord,
    ModelIdentity,
    SearchRecord,
    TuningRecord,
    TuningScores,
)
from cfbench.results.writer import build_provenance_fields, write_record


def tune_model(
    plan: ExperimentPlan,
    model_label: str,
    search_options: dict[str, Any],
    execution_options: ExecutionOptions,
    save_plots: Callable[[TuningDirectory], None],
    sensitivity: bool = False,
) -> TuningDirectory:
    """Search a model's parameters inside the train of the first split, and score the best on test.

    Args:
        plan: The experiment. Only its first data set, seed and fold are used.
        model_label: A label in `plan`, or the name of a registered model.
        search_options: The keys of a `tune:` section. A value of None is ignored.
        execution_options: Where to run the fits and write the results.
        save_plots: Called with the staged directory, before it is published.
        sensitivity: Whether to add a sensitivity analysis after the search.

    Raises:
        ModelError: Every trial failed, or the best parameters failed on all of train.
    """
    listener = execution_options.listener
    entry = plan.resolve_entry(model_label)
    entry = entry.model_copy(update={"tune": _merge_search_settings(entry, search_options)})
    full_plan, plan = plan, _select_first_split(plan).replace_settings(models=[entry])
    plan.validate_models()
    if ranking := plan.create_search(entry, plan.split_keys[0]).ranking:
        plan = plan.replace_settings(ranking=ranking)
    plan, split_cache = plan.load_data(listener)
    split_count = max(len(plan.split_keys), len(full_plan.get_dataset_plans()[0].split_keys))
    plan = _select_first_split(plan)  # Loading can select a default split with several folds.
    [key] = plan.split_keys
    listener.log_message(describe_plans([plan]))
    if len(full_plan.experiment.data) > 1 or split_count > 1:
        listener.log_message(
            "The experiment has several splits; tune uses only the first data file, seed and "
            "fold. Its validation rows may be test rows of other splits: to tune inside each, put "
            "`tune:` in the model's entry and use `cfbench run`."
        )
    plan.validate_data(split_cache)

    suffix = plan.build_directory_name(split_cache.dataset)
    directory_name = f"tune-{escape_file_name(entry.label)[:80]}-{suffix}"
    store = CheckpointStore(execution_options.output_directory, directory_name, plan.is_resumable)
    if not (execution_options.resume and store.is_complete(listener)):
        _run_search(plan, split_cache, store, execution_options, save_plots)
    tuning = TuningDirectory(store.results_directory)
    if not sensitivity or tuning.has_sensitivity:
        return tuning
    search = plan.create_search(entry, key)
    return add_sensitivity(
        tuning, search, split_cache, execution_options, plan.is_resumable, save_plots
    )


def _run_search(
    plan: ExperimentPlan,
    split_cache: SplitCache,
    store: CheckpointStore,
    execution_options: ExecutionOptions,
    save_plots: Callable[[TuningDirectory], None],
) -> None:
    """Tune the only model of `plan` on its only split, and publish the results to `store`."""
    [entry], [key] = plan.experiment.models, plan.split_keys
    search = plan.create_search(entry, key)
    with open_executor(split_cache, store, execution_options) as executor:
        run_searches(executor, [search])
        if (best_trial := search.best_trial) is None:
            raise ModelError(f"{entry.label}: {search.failure_message}")
        specs = [search.build_spec(best_trial.params), search.spec]
        tasks = [Task(entry.label, key, spec, ranking=search.ranking) for spec in specs]
        tuned, untuned = executor.run_tasks(tasks, "Scoring the tuned and untuned models on test")
        if tuned.error:
            raise ModelError(f"{entry.label}: on all of train, {tuned.error}")

        best_params = apply_overrides(entry.params, best_trial.params)
        best_entry = entry.model_copy(update={"params": best_params, "tune": None})
        best_plan = plan.replace_settings(models=[best_entry])
        with store.publish_results(execution_options.listener) as directory:
            rows = [(t.round_number, build_trial_row(t, search.metric_name)) for t in search.trials]
            write_trial_rows(directory / "trials.csv", "round", rows)
            write_experiment_file(directory / "best.yaml", plan, best_plan.dump_settings())
            best_index = search.trials.index(best_trial)
            test_scores = {"tuned": tuned.scores["test"], "untuned": untuned.scores.get("test")}
            record = TuningRecord(
                kind="tune",
                **build_setup_fields(plan, split_cache),
                **build_provenance_fields(directory),
                model=ModelIdentity(label=entry.label, **search.spec.get_identity()),
                search=SearchRecord(**search.to_record()),
                lambda_names=list(search.tied_param_names),
                best_trial=BestTrialRecord(index=best_index, params=best_trial.params),
                test_scores=TuningScores.model_validate(test_scores),
                diagnostics=[diagnostic.message for diagnostic in iter_search_diagnostics(search)],
                used_times=tuned.has_used_timestamps,
            )
            write_record(directory, record)
            save_plots(TuningDirectory(directory))
        remove_sensitivity_files(store.results_directory, best_trial.params)


def _merge_search_settings(entry: ModelEntry, search_options: dict[str, Any]) -> SearchSettings:
    """Apply `search_options` over `entry.tune`. A search method in them replaces the entry's."""
    overrides = {key: value for key, value in search_options.items() if value is not None}
    inherited = dict(entry.tune or {})
    if overrides.keys() & {"lambda_grid", "grid", "trials"}:
        inherited = {key: inherited[key] for key in ("folds", "metric") if key in inherited}
    return SearchSettings.from_raw(inherited | overrides, f"tune {entry.label}")


def _select_first_split(plan: ExperimentPlan) -> ExperimentPlan:
    """Return `plan` restricted to its first data set, seed and fold."""
    dataset_plan = plan.get_dataset_plans()[0]
    split = dataset_plan.experiment.split
    if isinstance(split, MultiFoldSplit):
        split = split.model_copy(update={"fold": split.fold_indices[0]})
    return dataset_plan.replace_settings(seed=plan.experiment.seed[:1], split=split)
