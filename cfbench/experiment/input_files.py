"""Lookup of an experiment's input files after it has been moved to another machine."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from cfbench._formatting.text import escape_directory_name
from cfbench._io.files import format_path
from cfbench.config.base import Settings
from cfbench.config.paths import expand_home
from cfbench.errors import InputError
from cfbench.experiment.plan import ExperimentPlan
from cfbench.models.adapters.external_predictions import (
    ExternalPredictions,
    ExternalPredictionsParameters,
)
from cfbench.report.labels import shorten_paths
from cfbench.results.reader import RECORD_FILE_NAME, ResultsDirectory, read_record


def locate_input_files(
    plan: ExperimentPlan,
    data_directory: str | Path | None,
    data_override: Any,
    model_labels: Sequence[str],
) -> ExperimentPlan:
    """Return `plan` with the data, split and prediction files that `data_directory` has.

    A file is matched by the longest trailing part of its path that exists there. That part includes
    the directories that distinguish it from the other inputs, as the report lists them.

    Args:
        plan: The experiment.
        data_directory: The directory to search, or None to keep every path.
        data_override: The caller's replacement for the experiment's data, or None.
        model_labels: The models that will run, or none for all. Others' files may be missing.

    Raises:
        InputError: Files are missing, and `data_directory` was given or the experiment is that of
            a results directory. Otherwise the readers report a missing file.
    """
    experiment = plan.experiment
    if data_directory is None and not _is_stored_experiment(plan):
        return plan
    data_paths = plan.get_input_paths()[1:]
    prediction_paths = {
        entry.label: path
        for entry in experiment.models
        if entry.name == "predictions" and isinstance(path := entry.params.get("path"), Path)
    }
    suffixes = shorten_paths(map(str, [*data_paths, *prediction_paths.values()]))
    if data_override is not None:
        data_paths.remove(experiment.data[0].path)
    new_paths = {path: path for path in [*data_paths, *prediction_paths.values()]}
    if data_directory is not None:
        directory = Path(expand_home(data_directory)).resolve()
        if not directory.is_dir():
            raise InputError(
                f"data_directory (--data-directory): {format_path(directory)} is not a directory"
            )
        new_paths = {p: _find_path(plan, p, suffixes[str(p)], directory) for p in new_paths}
    labels = [plan.resolve_entry(label).label for label in model_labels] or prediction_paths
    required_paths = data_paths + [p for label, p in prediction_paths.items() if label in labels]
    if missing := [p for p in dict.fromkeys(required_paths) if not _has_file(plan, new_paths[p])]:
        cause = f"{data_directory} lacks" if data_directory else "cannot find"
        lines = (f"\n  {suffixes[str(path)]} (not at {format_path(path)})" for path in missing)
        raise InputError(
            f"{plan.config_source}: {cause} these input files. Put them in one directory, and pass "
            f"it as data_directory (--data-directory):{''.join(lines)}"
        )
    return replace(plan, experiment=_replace_paths(experiment, new_paths))


def describe_changed_inputs(plan: ExperimentPlan, results: ResultsDirectory) -> str:
    """Return a warning if `plan` is a stored experiment, and `results` are of other data files."""
    if not _is_stored_experiment(plan):
        return ""
    with suppress(InputError):  # A damaged run.json does not prevent a rerun.
        original = read_record(Path(plan.config_source).parent)
        if original.data.file_hashes != results.record.data.file_hashes:
            return (
                f"Warning: the data files are not those with which {plan.config_source} was "
                "written (their SHA-256 differs), so the scores may differ"
            )
    return ""


def _is_stored_experiment(plan: ExperimentPlan) -> bool:
    """Return whether the experiment was read from a results directory."""
    return (Path(plan.config_source).parent / RECORD_FILE_NAME).exists()


def _find_path(plan: ExperimentPlan, path: Path, min_suffix: str, directory: Path) -> Path:
    """Return the longest suffix of `path` that exists in `directory`, or else `path`."""
    max_start = len(path.parts) - len(Path(min_suffix).parts)
    candidates = (directory.joinpath(*path.parts[start:]) for start in range(1, max_start + 1))
    return next((candidate for candidate in candidates if _has_file(plan, candidate)), path)


def _has_file(plan: ExperimentPlan, path: Path) -> bool:
    """Return whether `path` exists, as it is or with the placeholders of the first split filled."""
    first_plan = plan.get_dataset_plans()[0]
    key, name = first_plan.split_keys[0], first_plan.experiment.data[0].display_name
    model = ExternalPredictions(ExternalPredictionsParameters(path=path), key.seed)
    settings = model.build_data_settings(escape_directory_name(name), key.fold)
    return path.exists() or settings.path.exists()


def _replace_paths(value: Any, new_paths: dict[Path, Path]) -> Any:
    """Return a copy of nested settings in which each key of `new_paths` is replaced."""
    if isinstance(value, Settings):
        fields = _replace_paths(dict(value), new_paths)
        return value.model_copy(update={k: fields[k] for k, old in value if fields[k] != old})
    if isinstance(value, dict):
        return {key: _replace_paths(element, new_paths) for key, element in value.items()}
    if isinstance(value, list):
        return [_replace_paths(element, new_paths) for element in value]
    return new_paths.get(value, value) if isinstance(value, Path) else value
