"""The schema of run.json in the current format: `RunRecord`, `TuningRecord` and their parts.

A field with a default applies only to some records, and is stored only if it was set.
"""

import math
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

# JSON has no NaN, so it is stored as null.
_FloatOrNan = Annotated[float, BeforeValidator(lambda value: math.nan if value is None else value)]


class _Record(BaseModel):
    # With `defer_build`, a command builds validators only for the classes that it uses.
    model_config = ConfigDict(extra="forbid", validate_assignment=True, defer_build=True)


class DataRecord(_Record):
    """The data set. Its counts exclude the rows that were filtered out.

    Attributes:
        index: Its position in the experiment's `data` list.
        file_hashes: For each input, the SHA-256 of its files, joined by spaces.
        hash: The hash of the rows, from `Dataset.fingerprint`.
        id_hash: The hash of the ids, or None if an old format did not record it.
        event_count: The number of rows, including repeats of a user and item pair.
        pair_count: The number of distinct pairs, or None if an old format did not record it.
        dropped_counts: The number of dropped rows by reason. None stands for an unknown count.
        scale: The minimum and maximum rating, if the experiment sets `scale`.
        levels: The label of each rating level.
        histogram: The number of rows at each of `levels`.
    """

    name: str
    index: int
    file_hashes: list[str]
    hash: str
    id_hash: str | None
    event_count: int
    pair_count: int | None
    user_count: int
    item_count: int
    dropped_counts: dict[str, int | None]
    scale: tuple[float, float] | None
    levels: list[str]
    histogram: list[int]


class EventCounts(_Record):
    """The number of events in a set of rows, and of their distinct users and items."""

    event_count: int
    user_count: int
    item_count: int


class FilterRecord(_Record):
    """The effect of `min_user_ratings` and `min_item_ratings` on one split.

    Attributes:
        dropped_counts: The number of dropped rows by part, or None if the data set was filtered
            before it was split.
        retained_counts: The remaining rows by part, and their total under "all".
    """

    dropped_counts: dict[str, int] | None
    retained_counts: dict[str, EventCounts]


class RankingCounts(_Record):
    """The size of a ranking test set.

    Attributes:
        user_count: The number of users who get a list.
        cold_user_count: The number of lists whose history is empty.
        relevant_item_count: The number of relevant items, summed over the lists.
        cold_item_count: How many of those are not in train, and so cannot be recommended.
        query_count: Under per-event queries, the number of lists.
    """

    user_count: int
    cold_user_count: int
    relevant_item_count: int
    cold_item_count: int
    query_count: int = 0

    @property
    def list_count(self) -> int:
        return self.query_count or self.user_count


class SplitRecord(_Record):
    """The split for one seed and fold.

    Attributes:
        train: The number of rows in train; likewise `cv` and `test`.
        history: If users are held out, the number of pairs in their histories.
        known_user_count: If users are held out, the number of test users who are also in train.
        cold_user_row_count: The number of test rows whose user has no row in train or in history.
        cold_item_row_count: The number of test rows whose item is not in train.
        cold_row_count: The number of test rows whose user or item is cold.
        dates: Under a chronological split, each part's time range in Unix seconds. It is empty if
            the events have an order but no timestamps.
        repeats_left_out: Under a chronological split or with held-out users, the number of test
            events that were excluded because their item is in the user's history.
        relevant: With `ranking`, the minimum relevant rating, or None if every row is relevant.
        ranking_counts: Set with `ranking`, since format 4.
        filter: Set if the filter dropped any row, since format 4.
    """

    seed: int
    fold: int
    train: int
    cv: int
    test: int
    history: int | None = None
    known_user_count: int = 0
    cold_user_row_count: int
    cold_item_row_count: int
    cold_row_count: int
    dates: dict[str, tuple[float, float]] = {}
    repeats_left_out: int | None = None
    relevant: float | None = None
    ranking_counts: RankingCounts | None = None
    filter: FilterRecord | None = None

    @property
    def row_counts(self) -> dict[str, int]:
        """The number of rows by part."""
        return {"train": self.train, "cv": self.cv, "test": self.test}

    @property
    def is_implicit(self) -> bool:
        """Whether `relevant` is stored as null, which differs from being absent."""
        return self.relevant is None and "relevant" in self.model_fields_set


class SplitsRecord(_Record):
    """All splits: a `hash` of their row indices, and an entry in `rows` per seed and fold."""

    hash: str
    rows: Annotated[list[SplitRecord], Field(min_length=1)]


class SearchRecord(_Record):
    """A parameter search: its `SearchSettings`, with `folds` and `metric` resolved.

    Attributes:
        validation: A description of the rows that the trials were scored on.
        ranges: The parameters whose declared ranges were searched. Format 1 lacks it.
    """

    lambda_grid: bool
    grid: dict[str, list[Any]]
    trials: int | None
    folds: int
    metric: str
    validation: str
    ranges: list[str] = []


class FitRecord(_Record):
    """What a search selected, or an ensemble learnt, on one split.

    Attributes:
        best_params: The parameters of a search's best trial, by dotted name.
        trial_count: The number of trials in the search.
        boundary_labels: A label, such as "reg (high)", for each of `best_params` that lies at a
            boundary of the search space.
        weights: An ensemble's weight for each member's label.
        in_sample_part: The part that an ensemble was fitted on.
    """

    seed: int
    fold: int
    best_params: dict[str, Any] = {}
    trial_count: int = 0
    boundary_labels: list[str] = []
    weights: dict[str, _FloatOrNan] = {}
    in_sample_part: str | None = None


class ModelIdentity(_Record):
    """A model's label, and the fields of `ModelSpec.get_identity`."""

    label: str
    name: str
    engine: str
    params: dict[str, Any]
    clip: bool


class ModelRecord(ModelIdentity):
    """One model of a run, whether it finished or failed.

    Attributes:
        source_hash: The hash of a plug-in's code, or of the files of external predictions.
        lambda_names: The regularisation parameters that `lambda_grid` sets together.
        is_blend: Whether it combines several models internally, as `auto` does.
        predicted_parts: The parts whose ratings it predicted in every split.
        has_ranking_metrics: Whether its top-k lists were scored in every split.
        used_times: Whether it used timestamps or the order of events. None in format 1.
        ignored_history: Whether its lists were made without the users' events outside train.
        remarks: The messages of its `remarks` hook.
        tune: Its search on the first split, if it was tuned.
        fits: An entry per split, if it was tuned or is an ensemble.
    """

    source_hash: str | None
    lambda_names: list[str]
    is_ensemble: bool
    is_blend: bool
    predicted_parts: list[str]
    has_ranking_metrics: bool
    used_times: bool | None
    ignored_history: bool
    remarks: list[str]
    tune: SearchRecord | None
    fits: list[FitRecord] = []


class BestTrialRecord(_Record):
    """A tuning's best trial: its row `index` in trials.csv, and its `params` by dotted name."""

    index: int
    params: dict[str, Any]


class TuningScores(_Record):
    """Test scores by metric, with None for an undefined one. `untuned` is None if it failed."""

    tuned: dict[str, int | float | None]
    untuned: dict[str, int | float | None] | None


class ResultsRecord(_Record):
    """The fields that a run and a tuning share. run.json also has a `checksum` of all fields.

    Attributes:
        format_version: The format that the file was written in, which migration preserves.
        finished_at: The time in UTC, in ISO 8601 format.
        experiment: The output of `ExperimentPlan.dump_settings`. Its paths are relative in the
            file, and absolute in memory.
        plugins: The source files of each plug-in, by model name.
        versions: The versions of cfbench, Python and the libraries that were loaded.
        output_hashes: The `compute_content_hash` of each CSV and Parquet file, by relative path.
    """

    format_version: int
    kind: str
    finished_at: str
    experiment: dict[str, Any]
    data: DataRecord
    split: SplitsRecord
    plugins: dict[str, list[str]]
    versions: dict[str, str]
    output_hashes: dict[str, str]


class RunRecord(ResultsRecord):
    """The run.json of `cfbench run`. `failures` has each failed model's error message, by label."""

    kind: Literal["run"]
    models: list[ModelRecord]
    failures: dict[str, str]


class TuningRecord(ResultsRecord):
    """The run.json of `cfbench tune`.

    Attributes:
        model: The model with its untuned parameters.
        lambda_names: The parameters that `lambda_grid` set together. Empty without it.
        diagnostics: Messages that say whether the best trial lies at a boundary or on a plateau.
        used_times: Whether the model used timestamps or the order of events. None in format 1.
    """

    kind: Literal["tune"]
    model: ModelIdentity
    search: SearchRecord
    lambda_names: list[str]
    best_trial: BestTrialRecord
    test_scores: TuningScores
    diagnostics: list[str]
    used_times: bool | None
