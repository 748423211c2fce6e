"""Reading a table of pairs, or a history, with the schema that a saved model stores.

The reader's settings follow from the table's header and first rows. The table is then read once,
and any error is raised.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from cfbench._runtime.progress import NULL_LISTENER, ProgressListener
from cfbench.config.data import ADJACENCY_LIST_LAYOUTS, NO_COLUMN, DataSettings
from cfbench.data.id_map import IdMap
from cfbench.data.readers.column_mapping import (
    DEFAULT_COLUMN_NAMES,
    EVENT_NAMES,
    FALLBACK_ITEM_NAMES,
    GENERIC_EVENT_NAMES,
    ColumnSpec,
    normalize_column_name,
)
from cfbench.data.readers.format_detection import open_table_path
from cfbench.data.readers.in_memory import open_in_memory_table
from cfbench.data.readers.reader import load_records
from cfbench.data.readers.records import Records
from cfbench.data.readers.table import InputTable, format_quoted_list
from cfbench.data.readers.timestamps import is_date_column
from cfbench.errors import InputError
from cfbench.persistence.model_file import FittedModel
from cfbench.persistence.table_schema import TableSchema

type TableSource = Any  # A path, a DataFrame or a list of records.

_ID_ROLES = ("user", "item")
_MAX_HEADERLESS_COLUMNS = 4  # user, item, rating and time
_MIN_FULL_ROW_FRACTION = 0.9  # In the `rows` layout, more lines than this have every column.
_NUMBER_OR_DATE = re.compile(r"[-+]?[\d.][-+\d.,:/ TZ]*")
_USUAL_RATING = re.compile(r"(\d|10)(\.\d+)?")
_ROWS_HINT = "For one event per line, add a header such as `user,item,rating`"


def read_pairs(
    fitted_model: FittedModel,
    source: TableSource,
    data_options: Mapping[str, Any],
    listener: ProgressListener,
) -> Records:
    """Read users, items and any times. `data_options` are keys of `data` that take priority."""
    schema = fitted_model.schema
    source = Path(source) if isinstance(source, str) else source
    settings: dict[str, Any] = {"date_format": schema.date_format, **data_options}
    if "columns" not in settings:
        roles = (*_ID_ROLES, "time")
        stored = {role: name for role, name in schema.columns.items() if role in roles}
        column_spec = build_column_spec(stored)
        table = _open_table(source, settings.get("encoding"), column_spec)
        settings["columns"] = _resolve_columns(fitted_model, table, stored, column_spec)
    return _load_records(source, settings, _ID_ROLES, schema, listener)


def read_history_records(
    fitted_model: FittedModel, source: TableSource, listener: ProgressListener = NULL_LISTENER
) -> Records:
    """Read a history that has the training table's layout and columns, or the usual ones."""
    schema = fitted_model.schema
    source = Path(source) if isinstance(source, str) else source
    settings = schema.model_dump(exclude={"is_day_first", "min_rating"}, exclude_defaults=True)
    settings["feedback"] = "implicit" if fitted_model.histories.is_implicit else "explicit"
    column_spec = build_column_spec(schema.columns)
    if schema.layout != "rows":
        settings |= _resolve_layout(fitted_model, source, column_spec, listener)
    else:
        table = _open_table(source, None, column_spec)
        settings["columns"] = _resolve_columns(fitted_model, table, schema.columns, column_spec)
        if "event" not in settings["columns"] and not _has_event_column(table, column_spec, schema):
            settings["events"] = {}
    return _load_records(source, settings, (*_ID_ROLES, "rating"), schema, listener)


def build_column_spec(stored_columns: Mapping[str, str]) -> ColumnSpec:
    """Return a spec that finds each role by its usual names or its name in `stored_columns`."""
    usual_names = {**DEFAULT_COLUMN_NAMES, "event": (*EVENT_NAMES, *GENERIC_EVENT_NAMES)}
    names = {
        role: (*usual, normalize_column_name(stored_columns.get(role, role)))
        for role, usual in usual_names.items()
    }
    fallback_names = {"item": [FALLBACK_ITEM_NAMES]}
    return ColumnSpec(_ID_ROLES, default_names=names, fallback_names=fallback_names)


def has_named_id_columns(header: Sequence[str] | None, column_spec: ColumnSpec) -> bool:
    return all(column_spec.find_columns_by_name(role, header or ()) for role in _ID_ROLES)


def find_missing_user_column(schema: TableSchema, header: Sequence[str]) -> str | None:
    """Return a name for the user column if `header` has no such column, and otherwise None."""
    name = schema.get_column_name("user") or "user"
    return None if build_column_spec({"user": name}).find_columns_by_name("user", header) else name


def _open_table(source: Any, encoding: str | None, column_spec: ColumnSpec) -> InputTable:
    if isinstance(source, Path):
        return open_table_path(source, encoding, column_spec)
    return open_in_memory_table(source, column_spec)


def _load_records(
    source: Any,
    settings: Mapping[str, Any],
    required_roles: Sequence[str],
    schema: TableSchema,
    listener: ProgressListener,
) -> Records:
    """Read `source`, taking the order of day and month from `schema` where it is ambiguous."""
    data_settings = DataSettings.from_raw({**settings, "path": ""}, "the options")
    records = load_records(source, data_settings, *required_roles)
    for note in records.notes:
        listener.log_message(note)
    timestamps = records.timestamps
    if not timestamps or len(timestamps.interpretations) == 1 or schema.is_day_first is None:
        return records
    seconds = timestamps.interpretations[schema.is_day_first]
    return replace(records, timestamps=timestamps._replace(interpretations=[seconds]))


def _count_known(id_map: IdMap, ids: Iterable[str]) -> int:
    return sum(text in id_map.index_by_id for text in ids)


def _resolve_columns(
    fitted_model: FittedModel,
    table: InputTable,
    stored_columns: Mapping[str, str],
    column_spec: ColumnSpec,
) -> dict[str, str]:
    """Return the entries of `stored_columns` that apply to `table`.

    Stored positions do not apply if the header names the id columns, or if the usual column order
    gives more ids that the model knows.
    """
    stored_spec = replace(column_spec, configured_columns=stored_columns)
    positions = {
        role: position
        for role in stored_columns
        if (position := stored_spec.get_configured_index(role)) is not None
        and position < table.column_count
    }
    if has_named_id_columns(table.header, column_spec):
        positions = {}
    elif positions and table.column_count > 1:
        rows = [row for row in table.get_sample_rows() if len(row) > max(1, *positions.values())]

        def count_known_ids(user_position: int, item_position: int) -> int:
            user_count = _count_known(fitted_model.user_map, (row[user_position] for row in rows))
            item_count = _count_known(fitted_model.item_map, (row[item_position] for row in rows))
            return user_count + item_count

        stored_count = count_known_ids(positions.get("user", 0), positions.get("item", 1))
        if count_known_ids(0, 1) > stored_count:
            positions = {}

    def is_in_header(role: str) -> bool:
        is_name = stored_spec.get_configured_index(role) is None
        return is_name and bool(stored_spec.find_columns_by_name(role, table.header or ()))

    return {
        role: name
        for role, name in stored_columns.items()
        if name == NO_COLUMN or role in positions or is_in_header(role)
    }


def _has_event_column(table: InputTable, column_spec: ColumnSpec, schema: TableSchema) -> bool:
    """Return whether a column has an event column's name, or holds one of `schema.events`."""
    if column_spec.find_columns_by_name("event", table.header or ()):
        return True
    event_types = {name for name in schema.events if not name.isdecimal()}
    return bool(event_types) and any(map(event_types.intersection, table.get_sample_rows()))


def _resolve_layout(
    fitted_model: FittedModel, source: Any, column_spec: ColumnSpec, listener: ProgressListener
) -> dict[str, Any]:
    """Choose between the stored layout and `rows`, and return the settings to override."""
    schema, rows_settings = fitted_model.schema, {"layout": "rows", "columns": {}}
    is_list_layout = schema.layout in ADJACENCY_LIST_LAYOUTS
    try:
        table = _open_table(source, None, column_spec)
    except InputError:  # A file in the stored layout need not open as rows.
        return {}
    # Two columns are valid lists too, which may then have several items in a cell.
    min_column_count = 3 if is_list_layout else 2
    if table.column_count < min_column_count:
        return {}
    if has_named_id_columns(table.header, column_spec):
        return rows_settings
    if table.header is not None or table.column_count > _MAX_HEADERLESS_COLUMNS:
        return {}
    # Only text can be misread: any other table states whether it has a header or list cells.
    if not table.is_text or _resolve_columns(fitted_model, table, schema.columns, column_spec):
        return {}
    sample = table.get_sample_rows()
    rows = [row for row in sample if len(row) == table.column_count]
    if len(rows) <= _MIN_FULL_ROW_FRACTION * len(sample):
        return {}
    if is_list_layout:
        is_rows = _is_rows_not_lists(fitted_model, table.name, rows, listener)
    else:
        is_rows = _is_rows_not_matrix(fitted_model, table.name, rows, column_spec)
    return rows_settings if is_rows else {"columns": {}}


def _is_rows_not_lists(
    fitted_model: FittedModel, table_name: str, rows: list[list[str]], listener: ProgressListener
) -> bool:
    """Return whether headerless `rows` are (user, item, weight, time) rather than item lists.

    In lists, the cells after the second are items too, so the known ids among them decide. If
    those are numbers that could also be weights, the lines are taken as lists, with a note.

    Raises:
        InputError: The ids do not decide, but a user has several lines or the third column looks
            like ratings.
    """
    users, items, *extra_columns = zip(*rows, strict=True)
    if sum(bool(_NUMBER_OR_DATE.fullmatch(cell)) for cell in extra_columns[0]) <= len(rows) / 2:
        return False
    item_map, schema = fitted_model.item_map, fitted_model.schema
    known_counts = [_count_known(item_map, column) for column in extra_columns]
    if not known_counts[-1] and _count_known(item_map, items):
        # In a single line of numeric ids, an unknown number may just be a new item.
        if not any(known_counts) and (len(rows) > 1 or not _NUMBER_OR_DATE.fullmatch(items[0])):
            return True
        if is_date_column(extra_columns[-1], None) and not is_date_column(items, None):
            return True
    cause = (
        f"{table_name} has no header, so its first line, {format_quoted_list(rows[0])}, could be "
        f"a user's items (`layout: {schema.layout}`, as in training) or a user, item and weight"
    )
    if len(set(users)) < len(users) or all(map(_USUAL_RATING.fullmatch, extra_columns[0])):
        raise InputError(
            f"{cause}. {_ROWS_HINT}. For item lists, add a header of `user` and `items`, with the "
            "file's delimiter"
        )
    listener.log_message(f"{cause}. It was read as items. {_ROWS_HINT}")
    return False


def _is_rows_not_matrix(
    fitted_model: FittedModel, table_name: str, rows: list[list[str]], column_spec: ColumnSpec
) -> bool:
    """Return whether the first of `rows` is an event rather than a matrix's header of items.

    Raises:
        InputError: The ids that the model knows do not decide.
    """
    (first_cell, _, *extra_cells), *other_rows = rows
    if not first_cell or column_spec.find_columns_by_name("user", [first_cell]):
        return False
    users = [row[0] for row in other_rows]
    is_user = first_cell in users or first_cell in fitted_model.user_map.index_by_id
    if is_user or first_cell.isdecimal() or not other_rows:
        return True
    # Each layout has item ids in cells where the other has ratings.
    fits_rows = _count_known(fitted_model.item_map, (row[1] for row in other_rows)) > 0
    fits_matrix = _count_known(fitted_model.item_map, extra_cells) > 0
    if fits_rows == fits_matrix:
        raise InputError(
            f"{table_name}: its first line, {format_quoted_list(rows[0])}, could be a header of "
            "items (`layout: matrix`, as in training) or a user, item and rating. "
            f"{_ROWS_HINT}. For a matrix, name the first column `user`"
        )
    return fits_rows
