"""The `split` section of an experiment, or of one of its data sets."""

import re
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, Literal, Self, override

from pydantic import BeforeValidator, Field, PlainSerializer, field_validator, model_validator

from cfbench.config.base import Settings, create_optional_field
from cfbench.errors import format_unknown_name

MAX_FOLDS = 100
CHRONOLOGICAL_SPLIT_KINDS = ("temporal", "leave-last-out")
SEED_DEPENDENT_SPLIT_KINDS = ("random", "per-user", "kfold", "user-holdout")
_SECONDS_PER_UNIT = {"h": 3600, "d": 86_400, "w": 604_800}
# Decimal, so that binary rounding error in 0.1 + 0.2 cannot round a row count up.
SplitRatio = Annotated[Decimal, Field(ge=0, le=1, decimal_places=20), PlainSerializer(float)]
FoldCount = Annotated[int, Field(ge=2, le=MAX_FOLDS)]


class _BaseSplit(Settings):
    """The settings and properties that every kind of split has.

    Attributes:
        validation: Where model selection gets its held-out rows: inside train, or the cv part.
        refit: Whether the final models are fitted on train and cv together.
    """

    kind: str
    validation: Literal["train", "cv"] = create_optional_field("train")
    refit: bool = create_optional_field(False)

    @property
    def is_chronological(self) -> bool:
        """Whether the held-out rows are later than the training rows."""
        return self.kind in CHRONOLOGICAL_SPLIT_KINDS

    @property
    def is_seed_dependent(self) -> bool:
        return self.kind in SEED_DEPENDENT_SPLIT_KINDS

    @property
    def has_cv(self) -> bool:
        """Whether the split holds out a cv set as well as a test set."""
        return bool(getattr(self, "cv", None))

    @property
    def has_history(self) -> bool:
        """Whether some rows of each held-out user are the model's input."""
        return bool(getattr(self, "history", None))

    @property
    def fold_indices(self) -> list[int]:
        """The indices of the folds to run."""
        return [0]

    def holds_out_users(self, is_per_event: bool) -> bool:
        """Return whether test users are new to the model, and validation must hold out users."""
        return False

    @model_validator(mode="after")
    def _validate_cv_usage(self) -> Self:
        if not self.has_cv and (self.refit or self.validation == "cv"):
            raise ValueError(
                f"`{'refit: true' if self.refit else 'validation: cv'}` needs a cv part, and this "
                "split has none. Use a split with a cv fraction, leave-last-out with `cv: true`, "
                "or a cv file"
            )
        return self


class RatioSplit(_BaseSplit):
    """Assigns a fraction of the rows to each of train, cv and test."""

    kind: Literal["random", "temporal", "per-user"] = "random"
    train: SplitRatio = Decimal("0.60")
    cv: SplitRatio = Decimal("0.16")
    test: SplitRatio = Decimal("0.24")

    @classmethod
    @override
    def expand_shorthand(cls, raw_value: Any) -> Any:
        """Default `cv` to 0 if both `train` and `test` are specified."""
        if isinstance(raw_value, Mapping) and "train" in raw_value and "test" in raw_value:
            return {"cv": 0, **raw_value}
        return raw_value

    @model_validator(mode="after")
    def _validate_ratios(self) -> Self:
        total = self.train + self.cv + self.test
        if total != 1:
            ratios = f"train {self.train}, cv {self.cv} and test {self.test}"
            raise ValueError(f"{ratios} sum to {total}; they must sum to 1")
        if not self.train or not self.test:
            raise ValueError(f"train and test must be > 0, got {self.train} and {self.test}")
        return self


class DefaultSplit(RatioSplit):
    """The 2017 study's random split, for an experiment with no `split`.

    If the data is an event log, a chronological split replaces it once the data has been read.
    """


class MultiFoldSplit(_BaseSplit):
    """A split with `folds` folds. If `fold` is set, only the fold with that index is run."""

    folds: int
    fold: int | None = Field(default=None, ge=0)

    @property
    @override
    def fold_indices(self) -> list[int]:
        return list(range(self.folds)) if self.fold is None else [self.fold]

    @model_validator(mode="after")
    def _validate_fold_index(self) -> Self:
        if self.fold is not None and self.fold >= self.folds:
            raise ValueError(
                f"fold must be below {self.folds}, since folds count from 0; got {self.fold}"
            )
        return self


class KFoldSplit(MultiFoldSplit):
    """K-fold cross-validation."""

    kind: Literal["kfold"] = "kfold"
    folds: FoldCount = 5


class BacktestSplit(MultiFoldSplit):
    """Tests on each of the last `folds` periods, after training on all earlier rows."""

    kind: Literal["temporal"] = "temporal"
    folds: int = Field(default=1, ge=1, le=MAX_FOLDS)
    period: str

    @property
    def period_seconds(self) -> float:
        return float(self.period[:-1]) * _SECONDS_PER_UNIT[self.period[-1]]

    @field_validator("period")
    @classmethod
    def _validate_period(cls, period: str) -> str:
        if not re.fullmatch(r"[0-9]{1,6}(\.[0-9]+)?[hdw]", period) or not float(period[:-1]):
            raise ValueError(f"expected hours, days or weeks, as in 12h, 14d or 2w; got '{period}'")
        return period


class DateSplit(_BaseSplit):
    """Splits the rows into train and test at the time `at`."""

    kind: Literal["temporal"] = "temporal"
    at: datetime

    @field_validator("at")
    @classmethod
    def _default_to_utc(cls, at: datetime) -> datetime:
        return at if at.tzinfo else at.replace(tzinfo=UTC)


class LeaveLastOutSplit(_BaseSplit):
    """Holds out each user's last event for test and, with `cv`, the previous one for cv."""

    kind: Literal["leave-last-out"] = "leave-last-out"
    cv: bool = False
    # A user's rows with equal timestamps are held out together, or individually in file order.
    ties: Literal["basket", "file-order"] = "basket"


class UserHoldoutSplit(_BaseSplit):
    """Holds out the fractions `cv` and `test` of the users, with all their rows.

    The fraction `history` of each such user's rows is the model's input, and the rest are scored.
    """

    kind: Literal["user-holdout"] = "user-holdout"
    cv: SplitRatio = Decimal("0.1")
    test: SplitRatio = Decimal("0.1")
    history: SplitRatio = Decimal("0.8")

    @classmethod
    @override
    def expand_shorthand(cls, raw_value: Any) -> Any:
        """Default `cv` to 0 if `test` is specified."""
        if isinstance(raw_value, Mapping) and "test" in raw_value:
            return {"cv": 0, **raw_value}
        return raw_value

    @override
    def holds_out_users(self, is_per_event: bool) -> bool:
        return True

    @model_validator(mode="after")
    def _validate_ratios(self) -> Self:
        if not self.test or self.cv + self.test >= 1:
            raise ValueError(
                "cv and test are fractions of the users: test must be > 0, and their sum < 1 so "
                f"that train is not empty; got cv {self.cv} and test {self.test}"
            )
        if self.history == 1:
            raise ValueError("history must be < 1, or a held-out user has no row to score")
        return self


class PredefinedSplit(_BaseSplit):
    """Trains on the data file, and reads the held-out rows from the files `test` and `cv`.

    The file `history` has the model's input for users who are not in train.
    """

    kind: Literal["predefined"] = "predefined"
    test: Path
    cv: Path | None = None
    history: Path | None = create_optional_field(None)

    @override
    def holds_out_users(self, is_per_event: bool) -> bool:
        return is_per_event or self.history is not None


SplitSettings = (
    RatioSplit
    | KFoldSplit
    | BacktestSplit
    | DateSplit
    | LeaveLastOutSplit
    | UserHoldoutSplit
    | PredefinedSplit
)
SPLIT_CLASS_BY_KIND: dict[str, type[SplitSettings]] = {
    "random": RatioSplit,
    "per-user": RatioSplit,
    "temporal": RatioSplit,
    "kfold": KFoldSplit,
    "leave-last-out": LeaveLastOutSplit,
    "user-holdout": UserHoldoutSplit,
    "predefined": PredefinedSplit,
}


def parse_split(raw_value: Any) -> SplitSettings:
    """Validate `raw_value`, a mapping or the name of a kind, as the matching split class."""
    if isinstance(raw_value, SplitSettings):
        return raw_value
    if not isinstance(raw_value, Mapping):
        raw_value = {"kind": raw_value}
    kind = str(raw_value.get("kind", "random"))
    if kind not in SPLIT_CLASS_BY_KIND:
        raise ValueError(format_unknown_name("kind", kind, SPLIT_CLASS_BY_KIND))
    if kind == "temporal":
        return _select_temporal_class(raw_value).model_validate(raw_value)
    return SPLIT_CLASS_BY_KIND[kind].model_validate(raw_value)


def _select_temporal_class(raw_split: Mapping[str, Any]) -> type[SplitSettings]:
    """Return the first temporal split class that has a field for every key of `raw_split`."""
    split_classes = (RatioSplit, BacktestSplit, DateSplit)
    valid_keys = dict.fromkeys(key for cls in split_classes for key in cls.model_fields)
    for key in raw_split.keys() - valid_keys:
        raise ValueError(format_unknown_name("key", key, valid_keys))
    for split_class in split_classes:
        if raw_split.keys() <= split_class.model_fields.keys():
            return split_class
    raise ValueError(
        "a temporal split takes one of: ratios (train, cv, test), a `period` with `folds`, or a "
        "date `at`"
    )


AnySplit = Annotated[SplitSettings, BeforeValidator(parse_split)]


def describe_split(split: Mapping[str, Any]) -> str:
    """Return a short description, such as "5-fold split", of the serialised settings `split`."""
    clauses = [
        _describe_parts(split),
        "validation on cv" if split.get("validation") == "cv" else "",
        "refit on train and cv" if split.get("refit") else "",
    ]
    return ", ".join(filter(None, clauses))


def _describe_parts(split: Mapping[str, Any]) -> str:
    kind = split["kind"]
    if kind == "user-holdout":
        cv, test, history = (100 * split[key] for key in ("cv", "test", "history"))
        return f"{kind} split {100 - cv - test:g}/{cv:g}/{test:g} with {history:g}% as history"
    if split.get("history"):
        return f"{kind} split with a history file"
    fold_prefix = "" if split.get("fold") is None else f"fold {split['fold']} of a "
    if "train" in split:
        percentages = (f"{100 * split[key]:g}" for key in ("train", "cv", "test"))
        return f"{kind} split {'/'.join(percentages)}"
    if "period" in split:
        return f"{fold_prefix}back-test of {split['folds']} × {split['period']}"
    if "at" in split:
        timestamp = datetime.fromisoformat(split["at"]).timestamp()
        return f"temporal split at {format_timestamp(timestamp)}"
    if kind == "kfold":
        return f"{fold_prefix}{split['folds']}-fold split"
    description = f"{kind} split with cv" if split.get("cv") is True else f"{kind} split"
    return description + (", ties in file order" if split.get("ties") == "file-order" else "")


def format_timestamp(timestamp: float) -> str:
    """Format Unix seconds as a UTC date and time, clamped to datetime's years 1 to 9999."""
    clamped_seconds = min(max(timestamp, -62_135_596_800), 253_402_300_799)
    utc_time = datetime(1970, 1, 1, tzinfo=UTC) + timedelta(seconds=clamped_seconds)
    return f"{utc_time:%Y-%m-%d %H:%M}"
