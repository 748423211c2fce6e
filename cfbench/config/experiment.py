"""The top level of an experiment file, and its `models`, `tune` and `ranking` sections."""

import itertools
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Self, override

from pydantic import (
    Field,
    TypeAdapter,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)

from cfbench.config.base import OneOrMore, Settings, create_optional_field
from cfbench.config.data import DataSettings
from cfbench.config.split import MAX_FOLDS, AnySplit, DefaultSplit, SplitSettings

MAX_TRIALS = 10_000
MAX_SEEDS = 1_000
MAX_LABEL_LENGTH = 200
MAX_RANKING_K = 1_000
MAX_CUTOFF_COUNT = 20

RESULT_COLUMNS = ("user", "item", "rating", "split", "seed", "fold", "user_count", "item_count")
_RESERVED_LABELS = (*RESULT_COLUMNS, "n_relevant", "data", "model", "rmse", "mae", "r2")
DEFAULT_K = 10

Engine = Literal["native", "surprise"]
Cutoff = Annotated[int, Field(ge=1, le=MAX_RANKING_K)]
Seed = Annotated[int, Field(ge=0, lt=2**32)]
_Cutoffs = Annotated[list[Cutoff], OneOrMore, Field(min_length=1, max_length=MAX_CUTOFF_COUNT)]
_GridValues = Annotated[list[Any], OneOrMore, Field(min_length=1)]


class SearchSettings(Settings):
    """The `tune` section of a model: a grid search, or else a search of its declared ranges.

    Attributes:
        lambda_grid: Whether to search the model's predefined regularisation grid.
        grid: The values to try for each parameter. Nested parameters have dotted names.
        trials: The number of trials in a search of the declared ranges.
        folds: The number of validation folds. The default depends on the data.
        metric: The metric to optimise. The default is RMSE, or NDCG for a model that only ranks.
    """

    lambda_grid: bool = False
    grid: dict[str, _GridValues] = Field(default_factory=dict)
    trials: int | None = Field(default=None, ge=1, le=MAX_TRIALS)
    folds: int | None = Field(default=None, ge=1, le=MAX_FOLDS)
    metric: str | None = None

    @property
    def is_grid(self) -> bool:
        return bool(self.lambda_grid or self.grid)

    @field_validator("grid", mode="before")
    @classmethod
    def _flatten_grid(cls, grid: Any) -> Any:
        return flatten_dict(grid) if isinstance(grid, Mapping) else grid

    @model_validator(mode="after")
    def _validate_search_method(self) -> Self:
        """Reject a grid together with `trials`, and a grid of more than MAX_TRIALS points."""
        if self.trials and self.is_grid:
            raise ValueError(
                "search either a grid (lambda_grid and grid; --lambda-grid and --param) "
                "or a number of trials (trials; --trials)"
            )
        point_count = math.prod(map(len, self.grid.values()))
        if point_count > MAX_TRIALS:
            raise ValueError(f"the grid has {point_count:,} points; the limit is {MAX_TRIALS:,}")
        return self


class RankingSettings(Settings):
    """The `ranking` section, which configures the evaluation of top-k lists.

    Attributes:
        k: The cutoffs, in ascending order.
        relevant: The minimum relevant rating. By default, the top quarter of the scale is relevant.
        users: The number of test users to sample, or None for all.
        repeats: Whether a user's seen items can be recommended, and can be relevant.
        events: The event types that make an item relevant.
        queries: Whether each test user gets one list, or each of their test baskets does.
    """

    k: _Cutoffs = [DEFAULT_K]
    relevant: float | None = None
    users: int | None = Field(default=None, ge=1)
    repeats: bool = False
    events: Annotated[list[str], OneOrMore, Field(min_length=1)] | None = None
    queries: Literal["per-user", "per-event"] = create_optional_field("per-user")

    @property
    def is_per_event(self) -> bool:
        return self.queries == "per-event"

    @field_validator("k")
    @classmethod
    def _sort_cutoffs(cls, cutoffs: list[int]) -> list[int]:
        return sorted(set(cutoffs))


def get_primary_cutoff(cutoffs: Sequence[int]) -> int:
    """Return the cutoff that applies to a metric name without "@k": DEFAULT_K, or the first."""
    return DEFAULT_K if DEFAULT_K in cutoffs else cutoffs[0]


class ModelEntry(Settings):
    """One entry of the `models` section."""

    name: str = Field(min_length=1)
    label: str = Field(min_length=1, max_length=MAX_LABEL_LENGTH)
    params: dict[str, Any] = Field(default_factory=dict)
    clip: bool = True
    tune: SearchSettings | None = None

    @field_validator("tune", mode="before")
    @classmethod
    def _expand_tune_flag(cls, value: Any) -> Any:
        """Convert `tune: true` to the default search settings, and `tune: false` to None."""
        if not isinstance(value, bool | str):
            return value
        try:
            return {} if TypeAdapter(bool).validate_python(value) else None
        except ValidationError:
            raise ValueError(f"expected true, false or `key: value` pairs, got {value!r}") from None

    @classmethod
    @override
    def expand_shorthand(cls, raw_value: Any) -> Any:
        """Accept a bare model name, and default `label` to `name`."""
        if isinstance(raw_value, str):
            raw_value = {"name": raw_value}
        has_name = isinstance(raw_value, Mapping) and "name" in raw_value
        if has_name and raw_value.get("label") is None:
            return {**raw_value, "label": raw_value["name"]}
        return raw_value


class Experiment(Settings):
    """A validated experiment file."""

    data: Annotated[list[DataSettings], OneOrMore, Field(min_length=1)]
    split: AnySplit = Field(default_factory=DefaultSplit)
    seed: Annotated[list[Seed], OneOrMore, Field(min_length=1, max_length=MAX_SEEDS)] = [0]
    engine: Engine = "native"
    ranking: RankingSettings | None = None
    plugins: Annotated[list[Path], OneOrMore] = Field(default_factory=list)
    models: Annotated[list[ModelEntry], OneOrMore, Field(min_length=1)]

    @property
    def is_per_event(self) -> bool:
        return bool(self.ranking and self.ranking.is_per_event)

    def get_split_settings(self, data_settings: DataSettings) -> SplitSettings:
        """Return the data set's own split, or else the experiment's."""
        return data_settings.split or self.split

    @field_validator("data")
    @classmethod
    def _assign_unique_names(cls, sections: list[DataSettings]) -> list[DataSettings]:
        """Reject duplicate explicit names, and append -2, -3, ... to duplicate file stems."""
        named_sections = []
        used_names = [section.name.casefold() for section in sections if section.name]
        if len(set(used_names)) < len(used_names):
            raise ValueError("two data sets have the same `name`, ignoring case")
        for section in sections:
            if not section.name:
                stem = section.display_name
                candidates = (f"{stem}-{n}" if n > 1 else stem for n in itertools.count(1))
                name = next(name for name in candidates if name.casefold() not in used_names)
                used_names.append(name.casefold())
                section = section if name == stem else section.model_copy(update={"name": name})
            named_sections.append(section)
        return named_sections

    @field_validator("seed")
    @classmethod
    def _validate_unique_seeds(cls, seeds: list[int]) -> list[int]:
        if len(set(seeds)) < len(seeds):
            raise ValueError(
                "a seed is listed twice, which would understate the standard deviation"
            )
        return seeds

    @field_validator("models")
    @classmethod
    def _validate_labels(cls, entries: list[ModelEntry], info: ValidationInfo) -> list[ModelEntry]:
        """Reject reserved and duplicate labels."""
        ranking = info.data.get("ranking")
        reserved_labels = _RESERVED_LABELS + (
            ("query",) if ranking and ranking.is_per_event else ()
        )
        seen_labels: dict[str, str] = {}
        for entry in entries:
            # Labels are used as file names, and some file systems are case-insensitive.
            key = entry.label.casefold()
            if key in reserved_labels:
                raise ValueError(
                    f"the label '{entry.label}' is reserved for a result column; choose another"
                )
            if key in seen_labels:
                raise ValueError(
                    f"'{seen_labels[key]}' and '{entry.label}' are the same label, ignoring case; "
                    "give each entry its own `label`"
                )
            seen_labels[key] = entry.label
        return entries


def flatten_dict(nested: Mapping[str, Any]) -> dict[str, Any]:
    """Flatten {"a": {"b": 1}} to {"a.b": 1}."""
    flat: dict[str, Any] = {}
    for key, value in nested.items():
        if isinstance(value, Mapping):
            flat |= {f"{key}.{subkey}": leaf for subkey, leaf in flatten_dict(value).items()}
        else:
            flat[key] = value
    return flat


def apply_overrides(params: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Return a copy of the nested `params`, with each dotted name in `overrides` set."""
    result = dict(params)
    for name, value in overrides.items():
        key, _, subkey = name.partition(".")
        nested = result[key] if isinstance(result.get(key), Mapping) else {}
        result[key] = apply_overrides(nested, {subkey: value}) if subkey else value
    return result
