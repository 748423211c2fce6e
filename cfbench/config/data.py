"""The `data` section of an experiment."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self, override

from pydantic import Field, field_validator, model_serializer, model_validator

from cfbench.config.base import NULL_LITERALS, OneOrMore, Settings, create_optional_field
from cfbench.config.split import AnySplit

MAX_NAME_LENGTH = 100
# In `columns`, this means that the table has no column for a role. None means unspecified.
NO_COLUMN = "null"
ADJACENCY_LIST_LAYOUTS = ("lists", "sequences")
MAX_RATING = 1e15
MAX_EVENT_TYPES = 32  # Each event type is one bit of a uint32.

# YAML scalars are passed in as strings, so float must be tried before str.
_NumberOrString = Annotated[float | str, Field(union_mode="left_to_right")]
_EventWeight = Annotated[float, Field(ge=0, le=MAX_RATING)]


class ColumnSettings(Settings):
    """The column of each role, as a header name or a 1-based position. None means auto-detect."""

    user: str | None = None
    item: str | None = None
    rating: str | None = None
    time: str | None = None
    event: str | None = None

    @classmethod
    @override
    def expand_shorthand(cls, raw_value: Any) -> Any:
        """Replace an explicit null for an optional role by NO_COLUMN."""
        if not isinstance(raw_value, Mapping):
            return raw_value
        return {**raw_value} | {
            role: NO_COLUMN
            for role in ("rating", "time", "event")
            if raw_value.get(role, "") in (None, *NULL_LITERALS)
        }

    @model_serializer
    def to_dict(self) -> dict[str, str]:
        """Return only the specified roles, since a serialised null would load as NO_COLUMN."""
        return {role: column for role, column in self if column is not None}


class DataSettings(Settings):
    """The path of one data set, and how to parse and filter it."""

    path: Path
    name: str | None = Field(default=None, min_length=1, max_length=MAX_NAME_LENGTH)
    split: AnySplit | None = None  # Overrides the experiment's split.
    columns: ColumnSettings = Field(default_factory=ColumnSettings)
    layout: Literal["rows", "matrix", "lists", "sequences"] = "rows"
    feedback: Literal["explicit", "implicit"] = "explicit"
    events: dict[str, _EventWeight] = Field(default_factory=dict, max_length=MAX_EVENT_TYPES)
    scale: tuple[float, float] | None = None
    missing: Annotated[tuple[_NumberOrString, ...], OneOrMore] = ()
    missing_ids: Annotated[tuple[str, ...], OneOrMore] = ()
    encoding: str | None = None
    date_format: str | None = None
    invalid: Literal["refuse", "drop"] = "refuse"
    time_outliers: Literal["invalid", "keep"] = "invalid"
    min_rating: float | None = create_optional_field(None)
    min_user_ratings: int = Field(default=1, ge=0)
    min_item_ratings: int = Field(default=1, ge=0)

    @classmethod
    @override
    def expand_shorthand(cls, raw_value: Any) -> Any:
        """Accept a bare path, and derive `feedback` from an adjacency-list layout or `min_rating`.

        With `min_rating`, the file is read as ratings, and they become interactions later.
        """
        if isinstance(raw_value, str | Path):
            return {"path": raw_value}
        if not isinstance(raw_value, Mapping):
            return raw_value
        feedback, null_values = raw_value.get("feedback"), (None, *NULL_LITERALS)
        if raw_value.get("layout") in ADJACENCY_LIST_LAYOUTS and feedback in null_values:
            return {**raw_value, "feedback": "implicit"}
        if raw_value.get("min_rating") not in null_values and feedback == "implicit":
            return {**raw_value, "feedback": "explicit"}
        return raw_value

    @property
    def is_implicit(self) -> bool:
        """Whether models receive interactions: the file has them, or `min_rating` makes them."""
        return self.feedback == "implicit" or self.min_rating is not None

    @property
    def display_name(self) -> str:
        """The name in tables and directory names: `name`, or else the stem of `path`."""
        file_name = re.sub(r"(?i)(\.zip)?(\.(gz|zst|bz2|xz|lz4))?$", "", self.path.absolute().name)
        return self.name or Path(file_name).stem.lstrip(".")

    @model_validator(mode="after")
    def _validate_key_combinations(self) -> Self:
        """Reject conflicts between `layout`, `columns`, `feedback` and `events`."""
        roles = self.columns.to_dict().keys()
        is_adjacency_list = self.layout in ADJACENCY_LIST_LAYOUTS
        if is_adjacency_list and roles and roles != {"user", "item"}:
            raise ValueError(
                f"with `layout: {self.layout}`, `columns` must name the user and the item, and "
                "does not apply to other roles"
            )
        for key, is_set in (("columns", roles and not is_adjacency_list), ("events", self.events)):
            if is_set and self.layout != "rows":
                raise ValueError(
                    f"`{key}` does not apply to `layout: {self.layout}`; remove one of them"
                )
        if self.min_rating is not None and (is_adjacency_list or self.events):
            cause = "`events`" if self.events else f"`layout: {self.layout}`"
            raise ValueError(f"`min_rating` needs ratings, and data with {cause} has none")
        if is_adjacency_list and self.feedback == "explicit":
            raise ValueError(f"`layout: {self.layout}` holds no ratings; remove `feedback`")
        if self.events and self.feedback == "explicit":
            raise ValueError("`events` needs `feedback: implicit` (--feedback implicit)")
        if self.events and self.columns.event == NO_COLUMN:
            raise ValueError("`events` conflicts with `columns: {event: null}`; remove one of them")
        if self.events and not any(self.events.values()):
            raise ValueError("every weight in `events` is 0; give one event type a weight above 0")
        return self

    @field_validator("encoding")
    @classmethod
    def _validate_encoding(cls, encoding: str | None) -> str | None:
        try:
            "a".encode(encoding or "utf-8").decode(encoding or "utf-8")
        except LookupError:
            raise ValueError(f"'{encoding}' is not a text encoding; try cp1252 or utf-16") from None
        return encoding

    @field_validator("scale")
    @classmethod
    def _validate_scale(cls, scale: tuple[float, float] | None) -> tuple[float, float] | None:
        if scale and scale[0] >= scale[1]:
            raise ValueError(
                f"expected the lowest rating first, then the highest, as in [1, 5]; got {[*scale]}"
            )
        return scale
