"""Detection of the time, event and quantity columns where their names alone are not enough."""

import re
from collections.abc import Collection, Mapping

import numpy as np

from cfbench._arrays import IndexArray
from cfbench.config.data import MAX_EVENT_TYPES, NO_COLUMN
from cfbench.data.readers.column_mapping import (
    GENERIC_EVENT_NAMES,
    ColumnSpec,
    format_columns_option,
    normalize_column_name,
)
from cfbench.data.readers.parsing import EncodedColumn
from cfbench.data.readers.table import InputTable, format_quoted_list
from cfbench.data.readers.timestamps import is_date_column

_EVENT_TYPE_PATTERN = re.compile(
    r"(page|product|item|detail)?"
    r"(view|click|purchase|order|(add(ed)?to)?(cart|basket|wishlist)|like|play|share)(e?d)?(item)?"
    r"|pv|fav|buy|impression|transaction|checkout|removefromcart"
)
# Stricter than `is_date_column`, which would also accept a column of large numeric ids.
_CALENDAR_DATE_PATTERN = re.compile(r"\d{4}[-/]\d\d?[-/]\d\d?\b|\d\d?[-/.]\d\d?[-/.]\d{4}\b")
_QUANTITY_NAME_PATTERN = re.compile(r".*(qty|quantity).*|units(sold)?|amount")


def get_unused_columns(table: InputTable, column_by_role: Mapping[str, int]) -> dict[int, str]:
    """Return the header names of the columns that have no role, keyed by column index."""
    used_indices = column_by_role.values()
    header = table.header or ()
    return {index: name for index, name in enumerate(header) if index not in used_indices}


def describe_time_column_conflict(
    table: InputTable,
    column_spec: ColumnSpec,
    column_by_role: Mapping[str, int],
    date_format: str | None,
) -> str:
    """Return an error message if several columns could be the time, or else an empty string.

    There is no conflict if `column_by_role` already has a time column that contains dates.
    """
    if table.header is None or "time" in column_spec.configured_columns:
        return ""
    reserved_indices = {index for role, index in column_by_role.items() if role != "time"}
    name_matches = column_spec.find_all_columns_by_name("time", table.header)
    candidates = [index for index in name_matches if index not in reserved_indices]
    if len(candidates) < 2:
        return ""
    samples = {index: table.get_sample_column(index) for index in candidates}
    date_columns = [index for index in candidates if is_date_column(samples[index], date_format)]
    if column_by_role.get("time") in date_columns:
        return ""
    # The column with the most unique values has the finest resolution.
    best_index = max(date_columns or candidates, key=lambda index: len(set(samples[index])))
    suggested_columns = {**column_by_role, "time": best_index}
    names = {role: table.header[index] for role, index in suggested_columns.items()}
    candidate_names = format_quoted_list([table.header[index] for index in candidates])
    return (
        f"{table.name}: {candidate_names} could each be the time. Name one, as in "
        f"`columns: {{time: {names['time']}}}` ({format_columns_option(names)}), "
        f"or {NO_COLUMN} for none"
    )


def find_unused_date_column(
    table: InputTable, column_spec: ColumnSpec, column_by_role: Mapping[str, int]
) -> str:
    """Return the name of a column of dates in an event log without a time column, or else ""."""
    if not column_spec.is_weighted or "time" in {*column_by_role, *column_spec.configured_columns}:
        return ""
    for index, name in get_unused_columns(table, column_by_role).items():
        cells = table.get_sample_column(index)
        if cells and all(map(_CALENDAR_DATE_PATTERN.match, cells)):
            return name
    return ""


def find_event_column(
    table: InputTable, column_by_role: Mapping[str, int], configured_event_types: Collection[str]
) -> tuple[int, bool] | None:
    """Find an unused column that may hold event types.

    Returns:
        Its index and whether its sampled values confirm it, or None. An unconfirmed column only
        has one of the `GENERIC_EVENT_NAMES`.
    """
    unused_columns = get_unused_columns(table, column_by_role)
    for index in unused_columns:
        cells = table.get_sample_column(index)
        if configured_event_types:
            # Numeric event types would match any column of small numbers.
            is_numeric = all(map(str.isdecimal, cells))
            is_match = set(cells) <= set(configured_event_types) and not is_numeric
        else:
            matches = map(_EVENT_TYPE_PATTERN.fullmatch, map(normalize_column_name, cells))
            is_match = sum(map(bool, matches)) * 2 > len(cells)
        if is_match:
            return index, True
    for index, name in unused_columns.items():
        if normalize_column_name(name) in GENERIC_EVENT_NAMES:
            return index, False
    return None


def is_event_type_column(column: EncodedColumn, users: EncodedColumn, items: EncodedColumn) -> bool:
    """Return whether `column` has few values and is not an attribute of the user or the item."""
    return len(column.unique_values) <= MAX_EVENT_TYPES and all(
        has_within_group_variation(ids.indices, column.indices) for ids in (users, items)
    )


def has_within_group_variation(group_indices: IndexArray, values: np.ndarray) -> bool:
    """Return whether two rows with equal `group_indices` have different `values`."""
    value_by_group = np.empty(group_indices.max(initial=0) + 1, values.dtype)
    value_by_group[group_indices] = values
    return bool((value_by_group[group_indices] != values).any())


def find_unused_quantity_column(table: InputTable, column_by_role: Mapping[str, int]) -> int | None:
    """Return the index of the first unused column with a name such as "qty", or None."""
    for index, name in get_unused_columns(table, column_by_role).items():
        if _QUANTITY_NAME_PATTERN.fullmatch(normalize_column_name(name)):
            return index
    return None
