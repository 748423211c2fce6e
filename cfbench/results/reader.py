"""Readers for results directories. They need neither the data, nor the models, nor pandas."""

import csv
import hashlib
import json
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, Final, cast, override

import numpy as np
import pyarrow as pa
import pyarrow.parquet
from pydantic import ValidationError

from cfbench._arrays import IntArray
from cfbench._formatting.text import escape_file_name, escape_formula
from cfbench._io.files import compute_file_hash, format_path
from cfbench.config.experiment import get_primary_cutoff
from cfbench.config.paths import resolve_paths
from cfbench.errors import InputError
from cfbench.metrics.registry import (
    DEFAULT_RANKING_METRIC,
    DEFAULT_RATING_METRIC,
    MeanStd,
    get_metric,
    normalize_metric_name,
)
from cfbench.results.migrations import FORMAT_VERSION, migrate_record
from cfbench.results.schema import (
    ModelRecord,
    RankingCounts,
    ResultsRecord,
    RunRecord,
    SplitRecord,
    TuningRecord,
)

type TrialRow = dict[str, Any]  # A row of trials.csv or sensitivity.csv, by column.

RECORD_FILE_NAME = "run.json"
SENSITIVITY_FILE_NAME = "sensitivity.csv"
CHECKPOINT_DIRECTORY_NAME = ".partial"
# What parsed content of an unexpected structure can raise.
_STRUCTURE_ERRORS = (ValueError, LookupError, TypeError, AttributeError)


def get_confusion_matrix_path(label: str, part: str) -> Path:
    """Return the path of a confusion matrix, relative to its results directory."""
    return Path("confusion", f"{escape_file_name(label)}-{part}.csv")


def compute_content_hash(path: Path) -> str:
    """Return a file's SHA-256, ignoring CSV line endings, which version control may convert."""
    if path.suffix != ".csv":
        return compute_file_hash(path)
    return hashlib.sha256(path.read_text("utf-8").encode()).hexdigest()


def compute_record_checksum(stored_record: dict[str, Any]) -> str:
    """Return the SHA-256 of a parsed run.json, excluding its `checksum` key."""
    content = {key: value for key, value in stored_record.items() if key != "checksum"}
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def read_record(directory: Path) -> RunRecord | TuningRecord:
    """Parse, migrate and validate the run.json in `directory`, and verify its checksum.

    Raises:
        InputError: The file is missing, invalid or edited, or has a newer format.
    """
    with _translate_read_errors(directory):
        try:
            stored_record = json.loads((directory / RECORD_FILE_NAME).read_text("utf-8"))
        except ValueError as error:
            raise ValueError(f"{RECORD_FILE_NAME} is not valid JSON: {error}") from None
        if not isinstance(stored_record, dict):
            raise ValueError(f"{RECORD_FILE_NAME} is not a JSON object")
        version = stored_record.get("format_version")
        if not isinstance(version, int) or version <= FORMAT_VERSION:
            record = _validate_record(stored_record, directory)
            if stored_record.get("checksum") != compute_record_checksum(stored_record):
                raise ValueError(f"{RECORD_FILE_NAME} has changed")
            return record
    raise InputError(
        f"{format_path(directory)} has format {version}, from a newer cfbench; upgrade to read it"
    )


def _validate_record(stored_record: dict[str, Any], directory: Path) -> RunRecord | TuningRecord:
    """Convert a parsed run.json to its typed record, or raise a ValueError that names a field."""
    record_class = TuningRecord if stored_record.get("kind") == "tune" else RunRecord
    try:
        document = resolve_paths(migrate_record(stored_record), directory)
        return record_class.model_validate(document, extra="ignore")
    except ValidationError as error:
        cause = _list_field_errors(error)[0]
    except KeyError as error:
        cause = f"{error.args[0]}: Field required"
    except _STRUCTURE_ERRORS as error:
        # A value of the wrong type stopped the conversion. If the schema does not locate it in
        # the stored record, whose missing fields may only need migration, it is in `experiment`.
        cause = f"experiment: {error}"
        try:
            record_class.model_validate(stored_record, extra="ignore")
        except ValidationError as stored_error:
            [cause, *_] = [*_list_field_errors(stored_error, skip_missing=True), cause]
    raise ValueError(f"{RECORD_FILE_NAME}: {cause}")


def _list_field_errors(error: ValidationError, skip_missing: bool = False) -> list[str]:
    return [
        f"{'.'.join(map(str, details['loc']))}: {details['msg']}"
        for details in error.errors()
        if not (skip_missing and details["type"] == "missing")
    ]


@contextmanager
def _translate_read_errors(directory: Path) -> Iterator[None]:
    """Raise any failure to read a file in the block as an InputError that names `directory`."""
    try:
        yield
    except (*_STRUCTURE_ERRORS, OSError, csv.Error, pa.ArrowException) as error:
        cause = str(error) if type(error) is ValueError else f"{type(error).__name__}: {error}"
        if isinstance(error, FileNotFoundError):
            cause = f"{Path(error.filename or '').name or 'a file'} is missing"
        raise InputError(f"{format_path(directory)} is damaged ({cause})") from None


def _parse_float(text: str) -> float:
    return float(text) if text else math.nan


class ResultsDirectory[RecordT: ResultsRecord = ResultsRecord]:
    """The output of a run or a tuning.

    Args:
        path: The directory.
        record: Its run.json, if the caller has read it already.
    """

    def __init__(self, path: Path, record: RecordT | None = None) -> None:
        self.path, self.name = path, path.resolve().name
        self.record: Final = record or cast(RecordT, read_record(path))

    @override
    def __repr__(self) -> str:
        return f"{type(self).__name__}({str(self.path)!r})"

    def verify_integrity(self) -> None:
        """Raise InputError unless every file that a report reads is as it was written."""
        with _translate_read_errors(self.path):
            for name, expected_hash in self.record.output_hashes.items():
                if compute_content_hash(self.path / name) != expected_hash:
                    raise ValueError(f"{name} has changed")

    def read_csv_rows(self, relative_path: str | Path) -> list[dict[str, str]]:
        with (self.path / relative_path).open(encoding="utf-8-sig", newline="") as file:
            return list(csv.DictReader(file))

    @property
    def dataset_name(self) -> str:
        return self.record.data.name

    @property
    def experiment(self) -> dict[str, Any]:
        return self.record.experiment

    @property
    def splits(self) -> list[SplitRecord]:
        return self.record.split.rows

    @property
    def failures(self) -> dict[str, str]:
        """The error message of each failed model, by label. A tuning has none."""
        return self.record.failures if isinstance(self.record, RunRecord) else {}

    @property
    def is_implicit(self) -> bool:
        """Whether the data are interactions, whose values are weights and not ratings."""
        return any(split.is_implicit for split in self.splits)

    @cached_property
    def ranking_counts(self) -> RankingCounts | None:
        """The sum of the splits' counts. None without `ranking`, and before format 4."""
        counts = [split.ranking_counts for split in self.splits if split.ranking_counts]
        totals = {n: sum(getattr(c, n) for c in counts) for n in RankingCounts.model_fields}
        return RankingCounts.model_construct(None, **totals) if totals["user_count"] else None

    @property
    def has_cold_users(self) -> bool:
        """Whether a list is known to have been made for a user with an empty history."""
        return self.ranking_counts is not None and self.ranking_counts.cold_user_count > 0


class RunDirectory(ResultsDirectory[RunRecord]):
    """The output of `cfbench run` on one data set."""

    @cached_property
    def models(self) -> dict[str, ModelRecord]:
        """The models that did not fail, by label."""
        return {m.label: m for m in self.record.models if m.label not in self.failures}

    @property
    def k_values(self) -> list[int]:
        """The cutoffs that the lists were scored at. Empty without `ranking`."""
        return list(self.experiment.get("ranking", {}).get("k", []))

    @cached_property
    def _csv_rows(self) -> dict[tuple[str, str], list[dict[str, str]]]:
        """The rows of the score files, by escaped label and group.

        The group is the part in metrics.csv, k in ranking.csv, and "timings" in timings.csv.
        """
        rows: dict[tuple[str, str], list[dict[str, str]]] = {}
        for stem in ["metrics", "timings", "ranking"] if self.k_values else ["metrics", "timings"]:
            for row in self.read_csv_rows(f"{stem}.csv"):
                group = row.get("split", row.get("k", stem))
                rows.setdefault((row["model"], group), []).append(row)
        return rows

    def _read_column(
        self, label: str, group: str, column: str, fold: int | None = None, seed: int | None = None
    ) -> list[float]:
        """Return a value per split, or per split of that `fold` or `seed`. NaN if it is absent."""
        rows = self._csv_rows[escape_formula(label), group]
        if len(rows) != len(self.splits):
            raise ValueError(f"{label} has {len(rows)} {group} rows; expected {len(self.splits)}")
        return [
            _parse_float(row.get(column, ""))
            for row in rows
            if fold in (None, int(row["fold"])) and seed in (None, int(row["seed"]))
        ]

    def get_score(
        self,
        label: str,
        metric: str = DEFAULT_RATING_METRIC,
        part: str = "test",
        fold: int | None = None,
        seed: int | None = None,
    ) -> MeanStd:
        """Return a model's score over all splits, or over those of one `fold` or `seed`.

        It is NaN if the model has no such score. `part` applies only to rating metrics.
        """
        metric = normalize_metric_name(metric)
        column, _, k = metric.partition("@")
        if get_metric(metric).required_output == "predictions":
            group = part if part in self.models[label].predicted_parts else None
        else:
            group = self._get_ranking_group(label, k)
        if not group:
            return MeanStd()
        return MeanStd.from_values(self._read_column(label, group, column, fold, seed))

    def get_warm_score(self, label: str, metric: str) -> MeanStd:
        """Return a ranking metric for the users with a history, over the splits that have any."""
        column, _, k = normalize_metric_name(metric).partition("@")
        group = self._get_ranking_group(label, k)
        scores = self._read_column(label, group, f"warm_{column}") if group else []
        scores = [score for score in scores if not math.isnan(score)]
        return MeanStd.from_values(scores) if scores else MeanStd()

    def _get_ranking_group(self, label: str, k: str) -> str | None:
        """Return the `_csv_rows` group for cutoff `k`, or None if the model was not scored at it.

        An empty `k` stands for the primary cutoff.
        """
        if not self.models[label].has_ranking_metrics or (k and int(k) not in self.k_values):
            return None
        return k or str(get_primary_cutoff(self.k_values))

    def get_ranking_user_counts(self) -> list[float]:
        """Return the number of users with a list in each split."""
        return self._read_column(self.get_ranking_model_labels()[0], str(self.k_values[0]), "users")

    def get_mean_seconds(self, label: str) -> float:
        """Return the mean time to fit and predict one split."""
        columns = ("fit_seconds", "predict_seconds")
        return sum(
            MeanStd.from_values(self._read_column(label, "timings", c)).mean for c in columns
        )

    def get_rating_model_labels(self) -> list[str]:
        """Return the labels of the models that predicted ratings, by ascending test RMSE."""
        labels = [label for label, model in self.models.items() if model.predicted_parts]
        return sorted(labels, key=lambda label: (self.get_score(label).mean, label))

    def get_ranking_model_labels(self) -> list[str]:
        """Return the labels of the models with ranking metrics, by descending NDCG."""
        labels = [label for label, model in self.models.items() if model.has_ranking_metrics]
        return sorted(labels, key=lambda label: -self.get_score(label, DEFAULT_RANKING_METRIC).mean)

    def read_confusion_matrix(self, label: str, part: str) -> IntArray:
        """Return the counts, with a row per actual level and a column per predicted level."""
        path = self.path / get_confusion_matrix_path(label, part)
        with path.open(encoding="utf-8-sig") as file:
            rows = list(csv.reader(file))[1:]
        level_count = len(self.record.data.levels)
        return np.array([row[1:] for row in rows], np.int64).reshape(level_count, level_count)

    def has_output(self, output_name: str) -> bool:
        """Return whether the run wrote `<output_name>.parquet`.

        Format 1 lacks "hits", and formats 1 and 2 lack "lists" and "relevant".
        """
        return f"{output_name}.parquet" in self.record.output_hashes

    def read_output(self, output_name: str, columns: Sequence[str] | None = None) -> pa.Table:
        """Read `columns` of `<output_name>.parquet` in that order, or all columns if it is None."""
        table = pyarrow.parquet.ParquetFile(self.path / f"{output_name}.parquet").read(columns)
        return table if columns is None else table.select(columns)

    @override
    def verify_integrity(self) -> None:
        super().verify_integrity()
        with _translate_read_errors(self.path):
            for label in self.models:  # timings.csv has no hash, so it is checked by reading it.
                self.get_mean_seconds(label)


class TuningDirectory(ResultsDirectory[TuningRecord]):
    """The output of `cfbench tune`."""

    @property
    def model_label(self) -> str:
        return self.record.model.label

    @property
    def metric(self) -> str:
        return self.record.search.metric

    @property
    def has_rating_metrics(self) -> bool:
        return not math.isnan(self.best_trial["train_rmse"])

    @property
    def is_grid_search(self) -> bool:
        return bool(self.record.search.lambda_grid or self.record.search.grid)

    @property
    def parameter_names(self) -> list[str]:
        """The dotted names of the searched parameters."""
        return list(self.record.best_trial.params)

    @cached_property
    def trials(self) -> list[TrialRow]:
        """The rows of trials.csv. Parameters and `error` are text, and other columns are floats."""
        return self._read_trial_rows("trials.csv")

    @property
    def has_sensitivity(self) -> bool:
        return SENSITIVITY_FILE_NAME in self.record.output_hashes

    @cached_property
    def sensitivity_rows(self) -> list[TrialRow]:
        """The rows of sensitivity.csv, if any: as `trials`, with `parameter` instead of `round`."""
        return self._read_trial_rows(SENSITIVITY_FILE_NAME) if self.has_sensitivity else []

    def _read_trial_rows(self, file_name: str) -> list[TrialRow]:
        text_columns = [*self.parameter_names, "parameter", "error"]
        return [
            {key: text if key in text_columns else _parse_float(text) for key, text in row.items()}
            for row in self.read_csv_rows(file_name)
        ]

    @property
    def best_trial(self) -> dict[str, Any]:
        return self.trials[self.record.best_trial.index]


def open_results_directory(path: Path) -> RunDirectory | TuningDirectory:
    """Open a run or a tuning and verify its files. Raise InputError if it is damaged."""
    record = read_record(path)
    directory = (
        RunDirectory(path, record) if record.kind == "run" else TuningDirectory(path, record)
    )
    directory.verify_integrity()
    return directory
