"""Conversion of an `InputTable` to `Records`: resolving its columns and validating its rows."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from cfbench._arrays import BoolArray, FloatArray
from cfbench.config.data import DataSettings
from cfbench.data.readers.booleans import parse_weights, validate_no_unused_boolean_column
from cfbench.data.readers.column_mapping import ColumnSpec
from cfbench.data.readers.event_types import (
    count_event_types,
    describe_unweighted_event_types,
    encode_event_types,
)
from cfbench.data.readers.headerless import resolve_headerless_columns
from cfbench.data.readers.invalid_rows import raise_first_error, validate_rows
from cfbench.data.readers.loaded_table import ID_ROLES, LoadedTable
from cfbench.data.readers.optional_columns import (
    describe_time_column_conflict,
    find_event_column,
    find_unused_date_column,
    find_unused_quantity_column,
    get_unused_columns,
    is_event_type_column,
)
from cfbench.data.readers.parsing import (
    encode_text_column,
    match_values,
    normalize_ids,
    parse_numbers,
)
from cfbench.data.readers.records import Records
from cfbench.data.readers.row_errors import (
    RowError,
    find_ambiguous_commas,
    find_empty_values,
    find_id_errors,
    find_negative_quantities,
    find_placeholder_ids,
    find_undecodable_ids,
    find_value_errors,
)
from cfbench.data.readers.table import InputTable
from cfbench.errors import InputError


def parse_records(
    table: InputTable, column_spec: ColumnSpec, settings: DataSettings, warn_only: bool
) -> Records:
    """Read `table`, and return its valid rows.

    Args:
        table: The table to read.
        column_spec: The roles to read. If it has no value role, every value is 0.
        settings: The rules for missing values, invalid rows, times and event types.
        warn_only: Whether an event type without a weight gets a note instead of an error.
    """
    column_by_role, is_event_confirmed = _resolve_columns(table, column_spec, settings)
    date_format = settings.date_format
    if time_error := describe_time_column_conflict(table, column_spec, column_by_role, date_format):
        column_by_role.pop("time", None)
    quantity_column_index = (
        find_unused_quantity_column(table, column_by_role) if column_spec.is_weighted else None
    )
    rows = LoadedTable(table, column_spec, column_by_role, date_format, quantity_column_index)
    columns = rows.encoded_columns
    users, items = columns["user"], columns["item"]
    if not is_event_confirmed and not is_event_type_column(columns["event"], users, items):
        del column_by_role["event"], columns["event"]

    id_errors, has_missing_id = _validate_ids(rows, settings)
    quantity_errors, quantity_notes = _validate_quantities(rows, quantity_column_index, settings)
    values, value_errors, has_missing_value = _parse_values(rows, settings)
    row_errors = [
        error._replace(row_mask=error.row_mask & ~has_missing_id)
        for error in id_errors + value_errors + quantity_errors
        if error.row_mask.any()
    ]
    is_invalid = validate_rows(rows, row_errors, settings)
    is_missing = has_missing_id | has_missing_value
    is_retained = ~(is_invalid | is_missing)
    if not is_retained.any():
        raise InputError(
            f"{table.name}: no ratings are left without those that `missing` or `missing_ids` lists"
        )
    if column_spec.is_weighted and "rating" not in column_spec.configured_columns:
        validate_no_unused_boolean_column(table, column_by_role)

    column_names = {
        column_spec.get_role_label(role): table.get_column_name(index)
        for role, index in column_by_role.items()
    }
    notes = [*table.notes, *_build_first_row_notes(rows), *quantity_notes]
    event_type_bits, event_type_counts = None, {}
    if events := columns.get("event"):
        event_type_counts = count_event_types(events, is_retained)
        if message := describe_unweighted_event_types(
            column_names["event"], event_type_counts, settings.events
        ):
            if not warn_only:
                raise InputError(f"{table.name}: {message}")
            notes.append(f"{table.name}: {message}")
        if settings.events:
            weights, event_type_bits = encode_event_types(events, settings.events)
            values = np.where(is_retained, values, 0) * weights
    date_column = "" if time_error else find_unused_date_column(table, column_spec, column_by_role)
    return Records(
        source_name=table.name,
        user_ids=users.unique_values,
        item_ids=items.unique_values,
        user_indices=users.indices,
        item_indices=items.indices,
        values=values,
        timestamps=rows.timestamps,
        n_invalid=int(is_invalid.sum()) + rows.n_malformed,
        detected_schema={"form": table.format_description, **column_names},
        n_missing=int((is_missing & ~is_invalid).sum()),
        unused_columns=list(get_unused_columns(table, column_by_role).values()),
        notes=notes,
        file_paths=table.file_paths,
        event_type_bits=event_type_bits,
        event_type_counts=event_type_counts,
        time_column_error=time_error,
        unused_date_column=date_column,
        uses_encoding=table.uses_encoding,
        unmatched_missing_values=[
            value for value in settings.missing if not _contains_missing_value(rows, value)
        ],
        unmatched_missing_ids=[
            id_text for id_text in settings.missing_ids if not _contains_id(rows, id_text)
        ],
        locate_row=partial(_locate_table_row, table, rows.column_indices),
    ).select_rows(is_retained)


def _resolve_columns(
    table: InputTable, column_spec: ColumnSpec, settings: DataSettings
) -> tuple[dict[str, int], bool]:
    """Return each role's column index, and False if the event column only has a generic name."""
    if table.header is None:
        column_by_role = resolve_headerless_columns(table, column_spec, settings)
    else:
        column_by_role = column_spec.resolve_table_columns(table)
    if not column_spec.has_value_role:
        column_by_role.pop("rating", None)
    is_event_confirmed = True
    if (
        column_spec.is_weighted
        and "event" not in {*column_by_role, *column_spec.configured_columns}
        and (candidate := find_event_column(table, column_by_role, settings.events))
    ):
        column_by_role["event"], is_event_confirmed = candidate
    if settings.events and column_spec.is_weighted and "event" not in column_by_role:
        raise InputError(
            f"{table.name}: `events` is set, but no column looks like the event type; "
            f"{table.describe_structure()}. {column_spec.build_hints()[0]}"
        )
    return column_by_role, is_event_confirmed or bool(settings.events)


def _validate_ids(rows: LoadedTable, settings: DataSettings) -> tuple[list[RowError], BoolArray]:
    """Check the user, item and event columns.

    Returns:
        Their row errors, and the mask of the rows with an id in `missing` or `missing_ids`.

    Raises:
        InputError: An id is not valid in the file's encoding.
    """
    encoding_errors = [find_undecodable_ids(role, rows.encoded_columns[role]) for role in ID_ROLES]
    hint = "Set `encoding` (for example cp1252 or latin-1), or save the file as UTF-8"
    raise_first_error(rows, encoding_errors, hint)
    # A number in `missing` applies only to ratings, since it may also be a valid id.
    missing_ids = [value for value in settings.missing if isinstance(value, str)]
    missing_ids += [text for id_text in settings.missing_ids for text in _list_id_formats(id_text)]
    row_errors = []
    is_missing = np.zeros(len(rows), bool)
    for role in ID_ROLES:
        ids = rows.encoded_columns[role]
        row_errors += find_id_errors(role, ids, rows.columns[role].type)
        if rows.column_spec.has_value_role:
            row_errors.append(find_placeholder_ids(role, ids))
        if missing_ids:
            is_missing |= ids.to_row_mask(match_values(ids.unique_values, missing_ids))
    if events := rows.encoded_columns.get("event"):
        row_errors.append(find_empty_values("event type", events))
    return row_errors, is_missing


def _validate_quantities(
    rows: LoadedTable, column_index: int | None, settings: DataSettings
) -> tuple[list[RowError], list[str]]:
    """Return the row errors and the notes for negative values in an unused quantity column.

    Such rows are product returns. They get a note instead of an error if `columns.rating` is set
    and `invalid` is not `drop`.
    """
    if column_index is None:
        return [], []
    name = rows.table.get_column_name(column_index)
    error = find_negative_quantities(name, encode_text_column(rows.columns["quantity"]))
    is_rating_configured = "rating" in rows.column_spec.configured_columns
    if not error.row_mask.any() or not is_rating_configured or settings.invalid == "drop":
        return [error._replace(hint="to count returns too, set `columns: {rating: null}`")], []
    note = (
        f"{rows.table.name}: '{name}' is negative in {error.row_mask.sum():,} rows, which count as "
        "interactions. If they are returns, set `invalid: drop` (--invalid drop)"
    )
    return [], [note]


def _parse_values(
    rows: LoadedTable, settings: DataSettings
) -> tuple[FloatArray, list[RowError], BoolArray]:
    """Parse the rating or weight column. Without one, weights are 1 and ratings are 0.

    Returns:
        Each row's value, the row errors, and the mask of the rows with a value in `missing`.

    Raises:
        InputError: A comma in a value is ambiguous, or the first row is a size header.
    """
    column_spec = rows.column_spec
    column = rows.encoded_columns.get("rating")
    if column is None:
        return np.full(len(rows), float(column_spec.is_weighted)), [], np.zeros(len(rows), bool)
    numbers = (parse_weights if column_spec.is_weighted else parse_numbers)(column.unique_values)
    is_missing_value = match_values(column.unique_values, settings.missing)
    values = numbers[column.indices]
    is_missing_row = column.to_row_mask(is_missing_value)
    if not rows.table.has_decimal_comma:
        hint = "Write the ratings without that comma"
        raise_first_error(rows, [find_ambiguous_commas(column)], hint)
    if rows.table.header is None and not settings.scale:
        _validate_no_size_header(rows, np.where(is_missing_row, np.nan, values))
    label = column_spec.get_role_label("rating")
    row_errors = find_value_errors(label, column, numbers, settings.scale, is_missing_value)
    return values, row_errors, is_missing_row


def _validate_no_size_header(rows: LoadedTable, values: FloatArray) -> None:
    """Raise InputError if the first row holds the user, item and rating counts.

    Matrix Market files start with such a line. `values` are the ratings, with NaN if missing.
    """
    data_row_count = len(rows) - 1
    if data_row_count < 6:
        return
    columns = rows.encoded_columns
    first_row = normalize_ids(columns[role].get_value(0) for role in (*ID_ROLES, "rating"))
    sizes = parse_numbers(first_row)
    min_id_count = min(len(columns[role].unique_values) for role in ID_ROLES) - 1
    if not (sizes >= min_id_count).all():
        return
    has_row_count = data_row_count in sizes and data_row_count <= sizes.prod() / data_row_count
    if rows.column_spec.is_weighted:
        is_size_header = has_row_count and values[0] == data_row_count
    else:
        max_rating = np.fmax.reduce(values[1:])
        is_size_header = values[0] > max_rating * (1 if has_row_count else 10) > 0
    if is_size_header and all(size.is_integer() for size in sizes.tolist()):
        raise InputError(
            f"{rows.table.format_location(rows.find_line_number(0))}: this looks like the numbers "
            f"of users, items and ratings, not a rating (read as {rows.format_row(0)}). Delete "
            "that line, or if it is a rating, set `scale`"
        )


def _build_first_row_notes(rows: LoadedTable) -> list[str]:
    """Return a note with the first row if the column order or the lack of a header was inferred."""
    table = rows.table
    if table.header is not None:
        return []
    if not rows.column_by_role.keys() <= rows.column_spec.configured_columns.keys():
        return [
            f"{table.name} has no header, so the order of its columns was assumed. Its first row "
            f"is {rows.format_row(0)}. If that is wrong, set `columns`"
        ]
    # A column name is not a number, and does not occur again in its column.
    could_be_header = not table.is_long_format and all(
        np.isnan(parse_numbers(normalize_ids([column.get_value(0)]))[0])
        and column.indices[0] not in column.indices[1:]
        for column in rows.encoded_columns.values()
    )
    if could_be_header:
        return [
            f"{table.name}: its first row was read as data: {rows.format_row(0)}. If it is a "
            "header, give `columns` by name"
        ]
    return []


def _list_id_formats(id_text: str) -> list[str]:
    """Return `id_text`, and its float format if it is an integer.

    A column of integer ids with empty cells is often exported as floats, such as 0.0.
    """
    return [id_text, f"{id_text}.0"] if id_text.removeprefix("-").isdecimal() else [id_text]


def _contains_id(rows: LoadedTable, id_text: str) -> bool:
    """Return whether `id_text`, in any of its formats, is a user id or an item id of `rows`."""
    texts = _list_id_formats(id_text)
    return any(
        match_values(rows.encoded_columns[role].unique_values, texts).any() for role in ID_ROLES
    )


def _contains_missing_value(rows: LoadedTable, value: float | str) -> bool:
    """Return whether `value`, an entry of `missing`, matches a rating, a matrix cell or an id."""
    ratings = rows.encoded_columns.get("rating")
    if ratings and match_values(ratings.unique_values, [value]).any():
        return True
    if value in rows.table.matched_missing_values:
        return True
    return isinstance(value, str) and _contains_id(rows, value)


def _locate_table_row(table: InputTable, column_indices: Sequence[int], row_index: int) -> str:
    """Return the file and line of a row. Unlike a `LoadedTable` method, this retains no columns."""
    return table.format_location(table.find_line_number(row_index, column_indices))
