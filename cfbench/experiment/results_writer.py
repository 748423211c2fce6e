"""The writer of a run's results directory: its scores, confusion matrices and run.json."""

import hashlib
import json
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from cfbench.config.experiment import ModelEntry
from cfbench.config.split import BacktestSplit
from cfbench.data.time_range import find_end_time
from cfbench.execution.evaluation import TaskResult
from cfbench.execution.split_cache import SplitCache, SplitKey
from cfbench.execution.tasks import Task
from cfbench.experiment.experiment_writer import write_experiment_file
from cfbench.experiment.plan import ExperimentPlan
from cfbench.experiment.predictions_writer import open_predictions_writer
from cfbench.experiment.runner import ExperimentRunner
from cfbench.experiment.search_diagnostics import iter_search_diagnostics
from cfbench.experiment.search_space import get_lambda_names
from cfbench.experiment.split_statistics import FilterStatistics, count_ranking_test_set
from cfbench.metrics.registry import METRICS, RANKING_METRICS, RATING_METRICS
from cfbench.models import registry
from cfbench.models.plugins.loader import get_plugin_files
from cfbench.report.run_summary import format_run_summary
from cfbench.results.reader import RunDirectory, get_confusion_matrix_path
from cfbench.results.schema import (
    FitRecord,
    ModelRecord,
    RunRecord,
    SearchRecord,
    SplitRecord,
    SplitsRecord,
)
from cfbench.results.writer import build_provenance_fields, write_csv, write_record
from cfbench.splitting.split import Split
from cfbench.splitting.splitters import compute_test_period


def write_run_results(directory: Path, runner: ExperimentRunner) -> None:
    """Write every file of a run's results to the empty `directory`."""
    _write_scores(directory, runner)
    _write_confusion_matrices(directory, runner)
    with open_predictions_writer(directory, runner) as write_split:
        setup_fields = build_setup_fields(runner.plan, runner.executor.split_cache, write_split)
    record = RunRecord(
        kind="run",
        **setup_fields,
        **build_provenance_fields(directory),
        models=[_build_model_record(runner, entry) for entry in runner.plan.experiment.models],
        failures=runner.failures,
    )
    write_record(directory, record)
    write_experiment_file(directory / "experiment.yaml", runner.plan, record.experiment)
    (directory / "summary.md").write_text(format_run_summary(RunDirectory(directory)), "utf-8")


def build_setup_fields(
    plan: ExperimentPlan,
    split_cache: SplitCache,
    split_callback: Callable[[SplitKey], None] = lambda _: None,
) -> dict[str, Any]:
    """Return the `experiment`, `data`, `split` and `plugins` fields of a `ResultsRecord`.

    `split_callback` is called while each split is in memory, so that a large one is built once.
    """
    filter_statistics = FilterStatistics(split_cache.dataset, split_cache.settings)
    split_records, split_hash = [], hashlib.sha256()
    for key in plan.split_keys:
        split_callback(key)
        split = split_cache[key]
        row_counts = {part: rows.stop - rows.start for part, rows in split.part_slices.items()}
        split_record = _build_split_record(plan, key, split, row_counts)
        if filter_record := filter_statistics.add_split(split.event_rows, key.seed, key.fold):
            split_record.filter = filter_record
        split_records.append(split_record)
        split_hash.update(json.dumps(row_counts).encode())
        split_hash.update(split.rows.astype("<i8").data)
        split_hash.update(split.event_rows.history.astype("<i8").data)
        del split  # Free it before the next one is built.
    plugins = {
        spec.name: list(get_plugin_files(spec.name, spec.model_class))
        for spec in plan.specs.values()
        if spec.name not in registry.BUILT_IN_MODELS
    }
    return {
        "experiment": plan.dump_settings(),
        "data": filter_statistics.build_data_record(plan.dataset_index, split_cache.rating_levels),
        "split": SplitsRecord(hash=split_hash.hexdigest(), rows=split_records),
        "plugins": plugins,
    }


def _build_split_record(
    plan: ExperimentPlan, key: SplitKey, split: Split, row_counts: dict[str, int]
) -> SplitRecord:
    test_pairs, settings = split.pairs.select_rows(split.test), plan.experiment.split
    is_cold_user = split.count_user_items(split.test) == 0
    record = SplitRecord(
        seed=key.seed,
        fold=key.fold,
        train=row_counts["train"],
        cv=row_counts.get("cv", 0),
        test=row_counts["test"],
        cold_user_row_count=int(is_cold_user.sum()),
        cold_item_row_count=int((test_pairs.items < 0).sum()),
        cold_row_count=int((is_cold_user | (test_pairs.items < 0)).sum()),
    )
    if settings.is_chronological or split.protocol.holds_out_users:
        record.dates = split.get_time_ranges()
        record.repeats_left_out = split.count_excluded_seen_events()
    if split.protocol.holds_out_users:
        record.history = len(split.dataset.merge_duplicates(split.event_rows.history)[0])
        record.known_user_count = len(np.unique(test_pairs.users[test_pairs.users >= 0]))
    if isinstance(settings, BacktestSplit):
        assert split.dataset.timestamps is not None
        end_time = find_end_time(split.dataset.timestamps)
        record.dates["test"] = compute_test_period(settings, end_time, key.fold)
    if plan.experiment.ranking:
        threshold = split.relevance_threshold
        record.relevant = threshold if math.isfinite(threshold) else None
        record.ranking_counts = count_ranking_test_set(split.get_ranking_test_set())
    return record


def _write_scores(directory: Path, runner: ExperimentRunner) -> None:
    """Write metrics.csv, timings.csv and, with `ranking`, ranking.csv."""
    rating_columns = ["n", *RATING_METRICS]
    warm_columns = [f"warm_{name}" for name in RANKING_METRICS if METRICS[name].is_per_user]
    count_columns = ["users", "queries"] if runner.plan.experiment.is_per_event else ["users"]
    ranking_columns = [*count_columns, *RANKING_METRICS, "warm_users", *warm_columns]
    rating_rows, timing_rows, ranking_rows = [], [], []
    for label, tasks in runner.tasks.items():
        for key, task in tasks.items():
            result = runner.get_task_result(task)
            for part in result.confusion_matrices:
                scores = [result.scores[part][column] for column in rating_columns]
                rating_rows.append([label, part, key.seed, key.fold, *scores])
            seconds = [round(result.fit_seconds, 6), round(result.predict_seconds, 6)]
            timing_rows.append([label, key.seed, key.fold, *seconds])
            for k in task.ranking.k if task.ranking else ():
                test_scores = result.scores["test"]  # The counts have no cutoff.
                scores = [test_scores.get(f"{c}@{k}", test_scores[c]) for c in ranking_columns]
                ranking_rows.append([label, key.seed, key.fold, k, *scores])
    header = ["model", "split", "seed", "fold", *rating_columns]
    write_csv(directory / "metrics.csv", header, rating_rows)
    header = ["model", "seed", "fold", "fit_seconds", "predict_seconds"]
    write_csv(directory / "timings.csv", header, timing_rows)
    if runner.plan.experiment.ranking:
        header = ["model", "seed", "fold", "k", *ranking_columns]
        write_csv(directory / "ranking.csv", header, ranking_rows)


def _write_confusion_matrices(directory: Path, runner: ExperimentRunner) -> None:
    """Write a CSV file per model and part, with the counts summed over the splits."""
    (directory / "confusion").mkdir()
    levels = runner.executor.split_cache.rating_levels.labels
    for label, tasks in runner.tasks.items():
        results = [runner.get_task_result(task) for task in tasks.values()]
        for part in _get_predicted_parts(results):
            counts = np.sum([result.confusion_matrices[part] for result in results], axis=0)
            rows = [[level, *row] for level, row in zip(levels, counts.tolist(), strict=True)]
            path = directory / get_confusion_matrix_path(label, part)
            write_csv(path, ["actual", *levels], rows, escape_formulas=False)


def _get_predicted_parts(results: list[TaskResult]) -> list[str]:
    """Return the parts whose ratings were predicted in all of one model's `results`."""
    parts = results[0].confusion_matrices if results else ()
    return [part for part in parts if all(part in r.confusion_matrices for r in results)]


def _build_model_record(runner: ExperimentRunner, entry: ModelEntry) -> ModelRecord:
    spec = runner.plan.specs[entry.label]
    tasks = list(runner.tasks.get(entry.label, {}).values())
    results = [runner.get_task_result(task) for task in tasks]
    member_results = [runner.get_task_result(member) for task in tasks for member in task.members]
    search = runner.searches.get((entry.label, runner.plan.split_keys[0]))
    record = ModelRecord(
        label=entry.label,
        **spec.get_identity(),
        source_hash=runner.plan.compute_source_hash(entry.label),
        lambda_names=list(get_lambda_names(entry, spec)),
        is_ensemble=spec.is_ensemble,
        is_blend=spec.tags.is_blend,
        predicted_parts=_get_predicted_parts(results),
        has_ranking_metrics=bool(tasks) and all(task.ranking for task in tasks),
        used_times=any(result.has_used_timestamps for result in results + member_results),
        ignored_history=any(result.is_history_ignored for result in results),
        remarks=_merge_remarks(runner, tasks),
        tune=SearchRecord(**search.to_record()) if search else None,
    )
    if search or spec.is_ensemble:
        record.fits = [_build_fit_record(runner, task) for task in tasks]
    return record


def _merge_remarks(runner: ExperimentRunner, tasks: list[Task]) -> list[str]:
    """Return the distinct remarks of `tasks`. One that some split lacks names its seed or fold."""
    by_split = {task.split_key: runner.get_task_result(task).remarks for task in tasks}
    varying_fields = [f for f in ("seed", "fold") if len({getattr(k, f) for k in by_split}) > 1]
    merged_remarks = []
    for key, remarks in by_split.items():
        prefix = ", ".join(f"{name} {getattr(key, name)}" for name in varying_fields).capitalize()
        for remark in remarks:
            is_common = all(remark in other_remarks for other_remarks in by_split.values())
            merged_remarks.append(remark if is_common else f"{prefix}: {remark}")
    return list(dict.fromkeys(merged_remarks))


def _build_fit_record(runner: ExperimentRunner, task: Task) -> FitRecord:
    key = task.split_key
    if (search := runner.searches.get((task.label, key))) and search.best_trial:
        labels = [diagnostic.boundary_label for diagnostic in iter_search_diagnostics(search)]
        return FitRecord(
            seed=key.seed,
            fold=key.fold,
            best_params=search.best_trial.params,
            trial_count=len(search.trials),
            boundary_labels=list(filter(None, labels)),
        )
    labels = [member.label for member in task.members]
    weights = dict(zip(labels, runner.get_task_result(task).member_weights, strict=True))
    return FitRecord(seed=key.seed, fold=key.fold, weights=weights, in_sample_part="cv")
