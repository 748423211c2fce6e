"""The rows of trials.csv and sensitivity.csv."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from cfbench.experiment.search import Trial
from cfbench.results.reader import TrialRow
from cfbench.results.writer import write_csv


def build_trial_row(trial: Trial, metric: str) -> TrialRow:
    """Return the parameters, the RMSE columns, two more for any other `metric`, and the error."""
    row: dict[str, Any] = {**trial.params, "train_rmse": trial.train_rmse}
    for name, score in {"rmse": trial.validation_rmse, metric: trial.validation_score}.items():
        row |= {f"{name}_mean": score.mean, f"{name}_std": score.std}
    return row | {"error": trial.error}


def write_trial_rows(path: Path, key_column: str, rows: Sequence[tuple[object, TrialRow]]) -> None:
    """Write (key, row) pairs whose rows have the same columns, with the keys in `key_column`."""
    columns = list(rows[0][1])
    write_csv(path, [key_column, *columns], ([key, *map(row.get, columns)] for key, row in rows))
