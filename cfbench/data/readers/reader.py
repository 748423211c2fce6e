"""The entry point that reads a file or an in-memory table as a `data` section specifies."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from cfbench.config.data import ADJACENCY_LIST_LAYOUTS, NO_COLUMN, DataSettings
from cfbench.data.readers.column_mapping import (
    DEFAULT_COLUMN_NAMES,
    EVENT_NAMES,
    FALLBACK_ITEM_NAMES,
    FALLBACK_TIME_NAMES,
    ITEM_LIST_NAMES,
    WEIGHT_NAMES,
    ColumnSpec,
    normalize_name,
)
from cfbench.data.readers.format_detection import open_table_path
from cfbench.data.readers.in_memory import open_in_memory_table
from cfbench.data.readers.list_column import explode_list_column
from cfbench.data.readers.matrix import MatrixTable
from cfbench.data.readers.record_parser import parse_records
from cfbench.data.readers.records import Records

# A DataFrame, a scipy sparse matrix or a list of records. scipy has no type stubs.
type InMemoryTable = Any
type TableSource = Path | InMemoryTable


def load_records(
    table: TableSource,
    settings: DataSettings,
    *required_roles: str,
    warn_only: bool = False,
    **column_names: Sequence[str],
) -> Records:
    """Read `table`, and return its valid rows in their original order.

    Args:
        table: A path, a DataFrame, a sparse matrix or a list of records.
        settings: How to read it. `settings.path` is not used.
        *required_roles: The roles that must have a column. With implicit feedback, "rating" is
            an optional weight and event types are detected, unless `column_names` has "rating".
        warn_only: Whether an event type without a weight gets a note and weight 1, instead of
            raising InputError.
        **column_names: For a role, names that replace its default ones, in order of preference.
    """
    column_spec = _build_column_spec(settings, required_roles, column_names)
    if isinstance(table, Path):
        input_table = open_table_path(table, settings.encoding, column_spec)
    else:
        input_table = open_in_memory_table(table, column_spec)
    if column_spec.is_matrix_layout and not input_table.is_long_format:
        input_table = MatrixTable(input_table, column_spec, settings.missing)
    if column_spec.is_list_layout and not input_table.is_exploded:
        input_table = explode_list_column(input_table, column_spec)
    if input_table.is_exploded:
        column_spec = replace(column_spec, configured_columns={"time": NO_COLUMN})
    return parse_records(input_table, column_spec, settings, warn_only)


def _build_column_spec(
    settings: DataSettings, required_roles: Sequence[str], column_names: Mapping[str, Sequence[str]]
) -> ColumnSpec:
    """Translate the arguments of `load_records` to a `ColumnSpec`."""
    has_default_rating = "rating" in required_roles and "rating" not in column_names
    is_weighted = settings.feedback == "implicit" and has_default_rating
    default_names = {**DEFAULT_COLUMN_NAMES, **dict.fromkeys(column_names, ())}
    configured_columns = settings.columns.to_dict()
    if is_weighted:
        default_names["rating"] += WEIGHT_NAMES
        default_names["event"] = EVENT_NAMES
        required_roles = [role for role in required_roles if role != "rating"]
    else:
        configured_columns.pop("event", None)
    if "rating" in required_roles and configured_columns.get("rating") == NO_COLUMN:
        del configured_columns["rating"]
    if is_list_layout := settings.layout in ADJACENCY_LIST_LAYOUTS:
        configured_columns["time"] = NO_COLUMN
    fallback_names: dict[str, Sequence[Sequence[str]]] = {
        "item": [FALLBACK_ITEM_NAMES, ITEM_LIST_NAMES if is_list_layout else ()],
        "time": [FALLBACK_TIME_NAMES],
    }
    for role, names in column_names.items():
        # One group per name makes an earlier name take precedence.
        fallback_names[role] = [[normalize_name(name)] for name in names]
    return ColumnSpec(
        required_roles,
        configured_columns,
        default_names,
        fallback_names,
        is_weighted=is_weighted,
        is_matrix_layout=settings.layout == "matrix",
        is_list_layout=is_list_layout,
        preserve_nested=True,
    )
