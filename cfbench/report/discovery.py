"""Recursive discovery of the results directories that a report covers."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from cfbench._io.files import format_path
from cfbench.errors import InputError
from cfbench.report.grouping import RunGroup, group_comparable_runs
from cfbench.results.reader import (
    CHECKPOINT_DIRECTORY_NAME,
    RECORD_FILE_NAME,
    RunDirectory,
    TuningDirectory,
    open_results_directory,
)

# Any of these identifies a results directory, so that one without run.json is reported as damaged.
_MARKER_FILE_NAMES = {RECORD_FILE_NAME, "metrics.csv", "trials.csv", "predictions.parquet"}


@dataclass(frozen=True)
class DiscoveredResults:
    """The usable runs and tunings, and a message for each damaged or unfinished directory."""

    run_groups: list[RunGroup]
    tunings: list[TuningDirectory]
    skip_reasons: list[str]


def discover_results(root_directories: Sequence[Path]) -> DiscoveredResults:
    """Open every results directory below `root_directories`, and sort them newest first.

    Raises:
        InputError: A root is not a directory, or no usable run or tuning was found.
    """
    directories: list[RunDirectory | TuningDirectory] = []
    paths, skip_reasons = _find_results_paths(root_directories)
    for path in paths:
        try:
            directories.append(open_results_directory(path))
        except InputError as error:
            skip_reasons.append(str(error).replace(format_path(path), path.name))
    if not directories:
        message = (
            f"no finished run or tuning is below {', '.join(map(format_path, root_directories))}. "
            "Make one with `cfbench run configs/champaign.yaml` (`cfbench init` writes that file)"
        )
        raise InputError("\n".join([*skip_reasons, message]))
    directories.sort(key=lambda directory: directory.record.finished_at, reverse=True)
    runs = [directory for directory in directories if isinstance(directory, RunDirectory)]
    tunings = [directory for directory in directories if isinstance(directory, TuningDirectory)]
    return DiscoveredResults(group_comparable_runs(runs), tunings, skip_reasons)


def _find_results_paths(root_directories: Sequence[Path]) -> tuple[list[Path], list[str]]:
    """Return the distinct directories with a marker file, and a message per unfinished run."""
    paths, skip_reasons = [], []
    for root in root_directories:
        if not root.is_dir():
            raise InputError(
                f"{format_path(root)} is not a directory. `cfbench run` writes its results to "
                "results/"
            )
        for directory, subdirectories, file_names in os.walk(root.resolve()):
            if CHECKPOINT_DIRECTORY_NAME in subdirectories:
                skip_reasons += [
                    f"{path.name} is unfinished; run its command again with --resume"
                    for path in sorted(Path(directory, CHECKPOINT_DIRECTORY_NAME).iterdir())
                    if path.is_dir()
                ]
            subdirectories[:] = sorted(name for name in subdirectories if not name.startswith("."))
            if _MARKER_FILE_NAMES & set(file_names):
                paths.append(Path(directory))
    return list(dict.fromkeys(paths)), skip_reasons
