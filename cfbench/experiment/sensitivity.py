"""Sensitivity analysis of a finished tuning: each parameter varied, with the others at their best.

It starts from the published tuning directory, so it cannot affect the search or its trial count.
"""

import shutil
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from cfbench._formatting.text import format_count
from cfbench.errors import InputError
from cfbench.execution.checkpoints import CheckpointStore
from cfbench.execution.executor import ExecutionOptions, Executor, open_executor
from cfbench.execution.split_cache import SplitCache
from cfbench.experiment.search import ParameterSearch, evaluate_trials
from cfbench.experiment.trials_writer import build_trial_row, write_trial_rows
from cfbench.report.sensitivity import get_plot_file_name
from cfbench.report.tuning_tables import get_search_axes
from cfbench.results.reader import (
    SENSITIVITY_FILE_NAME,
    TrialRow,
    TuningDirectory,
    compute_content_hash,
)
from cfbench.results.writer import write_record
from cfbench.tuning.bayesian_optimization import TrialParams, decode_value
from cfbench.tuning.space import Range

# The number of evenly spaced values of a range, including both bounds.
_RANGE_POINT_COUNT = 9


def add_sensitivity(
    tuning: TuningDirectory,
    search: ParameterSearch,
    split_cache: SplitCache,
    execution_options: ExecutionOptions,
    is_resumable: bool,
    save_plots: Callable[[TuningDirectory], None],
) -> TuningDirectory:
    """Score the sensitivity curves on the search's validation folds, and add them to `tuning`.

    Args:
        tuning: The published results of `search`.
        search: Supplies the model, the search space and the folds. Its `trials` are not used.
        split_cache: The splits of the tuning's data.
        execution_options: Where to run the fits.
        is_resumable: Whether the model's code has a fingerprint.
        save_plots: Called with the staged directory, before its files are published.
    """
    # With checkpoints of its own, an interruption leaves the search complete for `resume`.
    store = CheckpointStore(tuning.path.parent, f"{tuning.path.name}-sensitivity", is_resumable)
    store.results_directory = store.written_directory = tuning.path
    with open_executor(split_cache, store, execution_options) as executor:
        rows = _compute_rows(executor, search, tuning)
        with store.publish_results(execution_options.listener) as directory:
            path = directory / SENSITIVITY_FILE_NAME
            write_trial_rows(path, "parameter", rows)
            shutil.copyfile(tuning.path / "trials.csv", directory / "trials.csv")
            hashes = tuning.record.output_hashes | {path.name: compute_content_hash(path)}
            write_record(directory, tuning.record.model_copy(update={"output_hashes": hashes}))
            save_plots(TuningDirectory(directory))
    return TuningDirectory(tuning.path)


def remove_sensitivity_files(directory: Path, param_names: Iterable[str]) -> None:
    """Delete an earlier analysis from a tuning `directory` whose search has been rerun."""
    plot_names = (get_plot_file_name(name, is_sensitivity=True) for name in param_names)
    for file_name in [SENSITIVITY_FILE_NAME, *plot_names]:
        (directory / file_name).unlink(missing_ok=True)


def _compute_rows(
    executor: Executor, search: ParameterSearch, tuning: TuningDirectory
) -> list[tuple[object, TrialRow]]:
    """Return (varied parameter, scores) for each point. Successful trials are not fitted again."""
    names, best_params = tuning.parameter_names, tuning.record.best_trial.params

    def get_key(params: TrialParams) -> tuple[str, ...]:
        """Return the values as trials.csv has them."""
        return tuple("" if params[name] is None else str(params[name]) for name in names)

    points: dict[tuple[str, tuple[str, ...]], TrialParams] = {}
    for axis in get_search_axes(names, search.tied_param_names):
        changes = [dict.fromkeys(axis, value) for value in _list_values(search, tuning, axis)]
        curve = [_normalize_params(search, best_params | change) for change in changes]
        curve.append(best_params)
        if all(isinstance(params[axis[0]], int | float) for params in curve):
            curve.sort(key=lambda params: params[axis[0]])
        points |= {(axis[0], get_key(params)): params for params in curve}
    rows = {
        get_key(trial): {column: trial[column] for column in trial if column != "round"}
        for trial in tuning.trials
        if not trial["error"]
    }
    pending = {key: params for (_, key), params in points.items() if key not in rows}
    search.select_folds(executor.split_cache)
    description = f"Sensitivity ({format_count(len(pending), 'more point')})"
    trials = evaluate_trials(executor, [(search, p) for p in pending.values()], 0, description)
    for key, trial in zip(pending, trials, strict=True):
        rows[key] = build_trial_row(trial, search.metric_name)
    return [(name, rows[key] | params) for (name, key), params in points.items()]


def _list_values(
    search: ParameterSearch, tuning: TuningDirectory, axis: tuple[str, ...]
) -> list[Any]:
    """Return the values for the parameters in `axis`: those of the grid, or of their domain."""
    name = axis[0]
    if name in search.tied_param_names:  # The untuned trial can have unequal penalties.
        return [float(t[name]) for t in tuning.trials if t[name] and len({t[n] for n in axis}) == 1]
    if search.settings.is_grid:
        return search.settings.grid[name]
    if isinstance(domain := search.search_space[name], Range):
        interval_count = _RANGE_POINT_COUNT - 1
        return [decode_value(domain, i / interval_count) for i in range(_RANGE_POINT_COUNT)]
    return list(domain)


def _normalize_params(search: ParameterSearch, params: TrialParams) -> TrialParams:
    """Return `params` as the model validates them, or unchanged if it rejects them."""
    try:
        return search.validate_params(params)
    except InputError:
        return params
