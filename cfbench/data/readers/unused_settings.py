"""Checks that each key set in a `data` section has an effect on the tables that were read."""

from collections.abc import Sequence

from cfbench.config.data import NO_COLUMN, DataSettings
from cfbench.data.readers.records import Records
from cfbench.data.readers.table import format_yaml_values
from cfbench.errors import InputError


def validate_no_unused_settings(parts: Sequence[Records], settings: DataSettings) -> None:
    """Raise InputError for a key of `settings` that can have no effect on any of `parts`."""
    source_name = parts[0].source_name
    if settings.feedback == "explicit" and settings.columns.rating == NO_COLUMN:
        raise InputError(
            f"{source_name}: `columns: {{rating: null}}` needs `feedback: implicit` "
            "(--feedback implicit)"
        )
    roles = {role for part in parts for role in part.detected_schema}
    has_time_column = "time" in roles or any(part.time_column_error for part in parts)
    # Each key, whether it is set without the column that it applies to, and that column's role.
    requirements = [
        ("date_format", settings.date_format and not has_time_column, "time"),
        ("time_outliers", settings.time_outliers == "keep" and not has_time_column, "time"),
        ("scale", settings.scale and not roles & {"rating", "weight"}, "weight"),
    ]
    for key, is_unused, role in requirements:
        if is_unused:
            hint = ", or name that column with `columns`" if settings.layout == "rows" else ""
            raise InputError(
                f"{source_name}: `{key}` has no effect, since no {role} column is read. "
                f"Remove `{key}`{hint}"
            )
    if settings.encoding and all(part.file_paths and not part.uses_encoding for part in parts):
        table_format = parts[0].detected_schema["form"]
        raise InputError(f"{source_name}: `encoding` has no effect on {table_format}. Remove it")


def describe_unmatched_settings(parts: Sequence[Records], settings: DataSettings) -> list[str]:
    """Return notes for the `settings` that are valid, but match nothing in any of `parts`."""
    source_name = parts[0].source_name
    unmatched_values = [
        value
        for value in settings.missing
        if all(value in part.unmatched_missing_values for part in parts)
    ]
    unmatched_ids = [
        id_text
        for id_text in settings.missing_ids
        if all(id_text in part.unmatched_missing_ids for part in parts)
    ]
    notes = []
    if unmatched_values:
        notes.append(
            f"{source_name}: `missing: [{format_yaml_values(unmatched_values)}]` matches no "
            "rating. To drop the rows of a user or an item, use `missing_ids` (--missing-ids)"
        )
    if unmatched_ids:
        id_list = format_yaml_values(unmatched_ids)
        notes.append(f"{source_name}: `missing_ids: [{id_list}]` matches no user or item")
    if settings.feedback == "explicit" and settings.columns.event not in (None, NO_COLUMN):
        notes.append(f"{source_name}: `columns.event` is ignored without `feedback: implicit`")
    return notes
