"""The schema of the training table, which a saved model stores to read later tables with."""

from typing import Literal, Self

from pydantic import BaseModel, Field

from cfbench.config.base import create_optional_field
from cfbench.config.data import ColumnSettings, DataSettings
from cfbench.data.dataset import Dataset


class TableSchema(BaseModel, frozen=True, defer_build=True):
    """How the training table was read. Except for `is_day_first`, these are keys of `data`.

    Attributes:
        columns: The column of each role: a name, a position from 1, or NO_COLUMN.
        events: The weight of each event type.
        is_day_first: Whether the day preceded the month, or None if the dates did not show it.
    """

    columns: dict[str, str] = Field(default_factory=dict)
    layout: Literal["rows", "matrix", "lists", "sequences"] = "rows"
    events: dict[str, float] = Field(default_factory=dict)
    missing: tuple[float | str, ...] = ()
    missing_ids: tuple[str, ...] = ()
    invalid: Literal["refuse", "drop"] = "refuse"
    date_format: str | None = None
    is_day_first: bool | None = None
    min_rating: float | None = create_optional_field(None)

    @classmethod
    def from_dataset(cls, dataset: Dataset, settings: DataSettings) -> Self:
        """Combine `settings` with what was detected when they were used to read `dataset`."""
        columns = settings.columns.to_dict()
        for role in ColumnSettings.model_fields if settings.layout == "rows" else ():
            key = "weight" if settings.feedback == "implicit" and role == "rating" else role
            # Prefer the name: a position does not carry over to a table with another header.
            name = dataset.detected_schema.get(key, "")
            if name and not name.removeprefix("column ").isdecimal():
                columns[role] = name
        # A log with one event type needs no `events`. Listing that type rejects any other later.
        events = settings.events or dict.fromkeys(dataset.event_type_counts, 1.0)
        detected = {"columns": columns, "events": events, "is_day_first": dataset.is_day_first}
        return cls.model_validate(settings.model_dump(include=set(cls.model_fields)) | detected)

    def get_column_name(self, role: str) -> str | None:
        """Return the header name of the column for `role`, or None if no name is stored."""
        name = self.columns.get(role)
        return None if name is None or name.isdecimal() else name
