"""`cfbench run`: evaluation of every model on every split of every data set."""

from collections.abc import Sequence
from itertools import product
from pathlib import Path

from cfbench._io.files import format_path
from cfbench.config.experiment import ModelEntry, RankingSettings
from cfbench.errors import InputError
from cfbench.execution.checkpoints import CheckpointStore
from cfbench.execution.executor import ExecutionOptions, open_executor
from cfbench.execution.split_cache import SplitCache
from cfbench.experiment.plan import ExperimentPlan, describe_plans
from cfbench.experiment.results_writer import write_run_results
from cfbench.experiment.runner import ExperimentRunner
from cfbench.results.reader import RunDirectory


def run_experiment(
    plan: ExperimentPlan, execution_options: ExecutionOptions, model_labels: Sequence[str] = ()
) -> list[RunDirectory]:
    """Run `plan`, and return a results directory for each data set.

    Every data set is loaded and validated before the first model is fitted.

    Args:
        plan: The experiment.
        execution_options: How to execute the tasks, and where to write the results.
        model_labels: The models to run instead of the plan's: labels in the plan, or names of
            other models, which get their default parameters.
    """
    entries = [plan.resolve_entry(label) for label in model_labels]
    plan = plan.replace_settings(models=entries or plan.experiment.models)
    plans = [_add_ranking_defaults(dataset_plan) for dataset_plan in plan.get_dataset_plans()]
    for dataset_plan in plans:
        dataset_plan.validate_models()
    pending = [dataset_plan.load_data(execution_options.listener) for dataset_plan in plans]
    plans = [dataset_plan for dataset_plan, _ in pending]
    _reject_shared_external_files(plans)
    execution_options.listener.log_message(describe_plans(plans))
    for dataset_plan, split_cache in pending:
        dataset_plan.validate_data(split_cache)
    # Popped, so that each data set's splits are freed before the next data set runs.
    return [_run_dataset(*pending.pop(0), execution_options) for _ in plans]


def _add_ranking_defaults(plan: ExperimentPlan) -> ExperimentPlan:
    """Enable `ranking` if a model only ranks, and add the `popular` baseline if it is enabled."""
    entries, ranking = plan.experiment.models, plan.experiment.ranking
    if not ranking and all(spec.tags.gives_ratings for spec in plan.specs.values()):
        return plan
    if all("popular" not in (entry.name, entry.label.casefold()) for entry in entries):
        entries = [*entries, ModelEntry.from_raw("popular", "ranking")]
    return plan.replace_settings(models=entries, ranking=ranking or RankingSettings())


def _reject_shared_external_files(plans: Sequence[ExperimentPlan]) -> None:
    """Raise InputError if one external file would be scored on splits with different rows.

    The model that wrote it was fitted on one split's train, which has other splits' test rows.
    """
    split_id_by_path: dict[Path, object] = {}
    for plan in plans:
        [data], split = plan.experiment.data, plan.experiment.split
        data_id = (
            data.path,
            data.min_user_ratings,
            data.min_item_ratings,
            data.missing,
            data.min_rating,
        )
        for (label, spec), key in product(plan.specs.items(), plan.split_keys):
            split_id = (data_id, split, key.fold, key.seed if split.is_seed_dependent else None)
            for file in spec.get_input_files(data.display_name, key.seed, key.fold):
                if split_id_by_path.setdefault(file.path, split_id) != split_id:
                    raise InputError(
                        f"{label}: {format_path(file.path)} would be scored on several splits, and "
                        "its model has seen the test rows of all but one. Write a file for each "
                        "split, and put {data}, {seed} and {fold} in `path`"
                    )


def _run_dataset(
    plan: ExperimentPlan, split_cache: SplitCache, options: ExecutionOptions
) -> RunDirectory:
    """Run the plan of one data set, unless `options.resume` finds its results complete."""
    directory_name = plan.build_directory_name(split_cache.dataset)
    store = CheckpointStore(options.output_directory, directory_name, plan.is_resumable)
    if options.resume and store.is_complete(options.listener):
        return RunDirectory(store.results_directory)
    with open_executor(split_cache, store, options) as executor:
        runner = ExperimentRunner(plan, executor)
        runner.tune_models()
        runner.fit_models()
        runner.fit_ensembles()
        with store.publish_results(options.listener) as directory:
            write_run_results(directory, runner)
    return RunDirectory(store.written_directory)
