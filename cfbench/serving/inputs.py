"""Converting a `history` argument to events with a fitted model's item indices."""

import time
from collections.abc import Mapping
from typing import Any

import numpy as np

from cfbench._arrays import BoolArray, FloatArray, IndexArray
from cfbench._runtime.progress import NULL_LISTENER, ProgressListener
from cfbench.config.split import format_timestamp
from cfbench.data.readers.records import Records
from cfbench.errors import InputError
from cfbench.persistence.model_file import FittedModel
from cfbench.serving.arguments import parse_history, resolve_path
from cfbench.serving.fast_path import FastHistoryReader, HistoryColumns
from cfbench.serving.history_merge import NewEvents
from cfbench.serving.item_filters import get_item_indices
from cfbench.serving.request import HistoryTable
from cfbench.serving.schema import (
    TableSource,
    build_column_spec,
    find_missing_user_column,
    read_history_records,
)

# How far an event's time may exceed both the current time and the end of the training data.
_MAX_SECONDS_AHEAD = 28 * 86_400


def read_history(
    fitted_model: FittedModel, source: TableSource, listener: ProgressListener = NULL_LISTENER
) -> HistoryTable:
    """Read and validate a table of events of any users, and log the rows that are not used."""
    is_implicit = fitted_model.histories.is_implicit
    has_timestamps = fitted_model.histories.times is not None
    records = read_history_records(fitted_model, source, listener)
    if is_implicit:
        records = records.select_rows(records.values > 0)
    items = encode_items(fitted_model, records)
    if records.n_invalid:
        listener.log_message(f"{records.source_name}: dropped {records.n_invalid:,} invalid rows")
    if unknown_count := int((items < 0).sum()):
        listener.log_message(
            f"{unknown_count:,} of the history's {len(items):,} rows have an unknown item"
        )
    # A log needs its timestamps, or resent events would count twice.
    timestamps = get_valid_timestamps(records, is_implicit and has_timestamps, listener)
    if timestamps is None:
        timestamps = np.full(len(items), np.nan)
    elif has_timestamps:
        items = np.where(
            _find_invalid_times(fitted_model, records, timestamps, listener), -1, items
        )
    has_values = not is_implicit or bool(records.detected_schema.keys() & {"weight", "event"})
    values = records.values if has_values else np.full(len(items), _get_default_value(fitted_model))
    _validate_values(fitted_model, values)
    user_ids = fitted_model.user_map.restore_format(records.user_ids)
    events = NewEvents(records.user_indices, items, values, timestamps, has_values)
    return HistoryTable(user_ids, events)


def parse_user_history(
    fitted_model: FittedModel, history: Any, user_id: str, fast_reader: FastHistoryReader
) -> NewEvents | None:
    """Return the events in any form of `history` that `top` takes, or None if it is empty."""
    if path := resolve_path(history, fitted_model.item_map.index_by_id, "history"):
        return _read_user_table(fitted_model, path, user_id)
    is_records = isinstance(history, list | tuple) and history and isinstance(history[0], Mapping)
    if not is_records and not hasattr(history, "columns"):
        return _parse_item_collection(fitted_model, history)
    if not len(history):
        return None
    columns = fast_reader.read(history, user_id)
    if columns is None or _has_future_time(fitted_model, columns.timestamps):
        table = _add_user_column(fitted_model, history, user_id or "visitor")
        return _read_user_table(fitted_model, table, user_id)
    return _build_user_events(fitted_model, columns)


def _read_user_table(fitted_model: FittedModel, source: TableSource, user_id: str) -> NewEvents:
    """Read a table of one user's events, who must be `user_id` if the model knows that id."""
    user_ids, events = read_history(fitted_model, source)
    if len(user_ids) > 1:
        raise InputError(f"the history has {len(user_ids):,} users; `top` takes one user's")
    index_by_id = fitted_model.user_map.index_by_id
    if user_id in index_by_id and index_by_id.get(str(user_ids[0])) != index_by_id[user_id]:
        raise InputError(f"the history is that of user '{user_ids[0]}', not of '{user_id}'")
    return events


def _add_user_column(fitted_model: FittedModel, table: Any, user_id: str) -> Any:
    """Add a column of `user_id` to a DataFrame or a list of dicts that has no user column."""
    is_frame = hasattr(table, "columns")
    header = list(map(str, table.columns if is_frame else table[0]))
    name = find_missing_user_column(fitted_model.schema, header)
    if name is None:
        return table
    if is_frame:
        return table.assign(**{name: user_id})
    return [{**row, name: user_id} if isinstance(row, Mapping) else row for row in table]


def _parse_item_collection(fitted_model: FittedModel, history: Any) -> NewEvents | None:
    """Return the events in item ids or ratings by item, or None if there are none."""
    item_ids, ratings = parse_history(history)
    if not item_ids:
        return None
    if isinstance(history, Mapping) and _is_record(fitted_model, item_ids):
        raise InputError(
            f"history: expected ratings by item id, got a dict with the keys {item_ids}. Pass a "
            "list of such records, or a DataFrame"
        )
    if fitted_model.spec.tags.gives_ratings and any(rating is None for rating in ratings):
        raise InputError(f"{fitted_model.spec.name} needs a history that maps items to ratings")
    default = _get_default_value(fitted_model)
    try:
        values = np.fromiter((default if value is None else value for value in ratings), float)
    except (TypeError, ValueError) as error:
        raise InputError(f"a rating in the history is not a number: {error}") from None
    is_click_sequence = all(rating is None for rating in ratings)
    columns = HistoryColumns(item_ids, values, timestamps=None)
    return _build_user_events(fitted_model, columns, is_click_sequence)


def _is_record(fitted_model: FittedModel, keys: list[str]) -> bool:
    """Return whether a dict's `keys` are column names, and not item ids."""
    if any(key in fitted_model.item_map.index_by_id for key in keys):
        return False
    return bool(build_column_spec(fitted_model.schema.columns).find_columns_by_name("item", keys))


def _build_user_events(
    fitted_model: FittedModel, columns: HistoryColumns, is_click_sequence: bool = False
) -> NewEvents:
    """Validate one user's `columns`, and convert them to the events of query 0."""
    item_ids, values, timestamps = columns
    items = get_item_indices(fitted_model.item_map, item_ids)
    has_values = values is not None
    if values is None:
        values = np.full(len(items), _get_default_value(fitted_model))
    if timestamps is None:
        timestamps = np.full(len(items), np.nan)
    if fitted_model.histories.is_implicit:
        items[values == 0] = -1  # As in a file, a weight of 0 is not an interaction.
    _validate_values(fitted_model, values)
    query_indices = np.zeros(len(items), np.int32)
    return NewEvents(query_indices, items, values, timestamps, has_values, is_click_sequence)


def _get_default_value(fitted_model: FittedModel) -> float:
    """Return the value of an event that states none: the median weight, or the highest rating."""
    histories, min_rating = fitted_model.histories, fitted_model.schema.min_rating
    if min_rating is not None:
        return max(min_rating, 1)  # A positive rating that passes the minimum.
    return (histories.weight_unit or 1) if histories.is_implicit else fitted_model.scale[1]


def _validate_values(fitted_model: FittedModel, values: FloatArray) -> None:
    """Raise InputError for a non-finite value, a negative weight, or a rating far off the scale."""
    low, high = fitted_model.scale
    margin = (high - low) / 4  # The scale may be only the range of the training ratings.
    is_implicit = fitted_model.histories.is_implicit
    min_value, max_value = (0, np.inf) if is_implicit else (low - margin, high + margin)
    for value in values[~(np.isfinite(values) & (min_value <= values) & (values <= max_value))]:
        raise InputError(
            f"the history has a {'weight' if is_implicit else 'rating'} of {value:g}, and the "
            f"model was fitted on {low:g} to {high:g}"
        )


def _compute_max_timestamp(fitted_model: FittedModel) -> float:
    return max(time.time(), fitted_model.train.end_timestamp) + _MAX_SECONDS_AHEAD


def _has_future_time(fitted_model: FittedModel, timestamps: FloatArray | None) -> bool:
    return timestamps is not None and float(timestamps.max()) > _compute_max_timestamp(fitted_model)


def _find_invalid_times(
    fitted_model: FittedModel, records: Records, timestamps: FloatArray, listener: ProgressListener
) -> BoolArray:
    """Return the rows that `invalid: drop` removes for a missing or future time.

    Raises:
        InputError: Without that setting, a time is in the future. It would age all the user's
            other events.
    """
    is_future = timestamps > _compute_max_timestamp(fitted_model)
    if fitted_model.schema.invalid == "drop":
        is_invalid = is_future | (np.isnan(timestamps) & ~np.isnan(timestamps).all())
        if is_invalid.any():
            listener.log_message(
                f"{records.source_name}: dropped {is_invalid.sum():,} rows with an invalid time"
            )
        return is_invalid
    if is_future.any():
        row = int(is_future.argmax())
        raise InputError(
            f"{records.locate_row(row)}: the time {format_timestamp(timestamps[row])} is in the "
            "future. Correct it, or remove the row"
        )
    return is_future


def encode_items(fitted_model: FittedModel, records: Records) -> IndexArray:
    """Return the model's item index for each of `records`, which is negative if it is unknown."""
    return fitted_model.item_map.encode(records.item_ids)[records.item_indices]


def get_valid_timestamps(
    records: Records, is_required: bool, listener: ProgressListener
) -> FloatArray | None:
    """Return the timestamps of `records`, with NaN for a blank cell, or None if there are none.

    Ambiguous or unreadable times raise InputError if `is_required`, and are otherwise logged.
    """
    interpretations = records.timestamps.interpretations if records.timestamps else []
    example = records.timestamps.error_example if records.timestamps else ""
    source_name, error = records.source_name, records.time_column_error
    if name := records.unused_date_column:
        error = f"{source_name}: '{name}' holds dates, but is not named like a time column"
    if len(interpretations) > 1:
        error = f"{source_name}: day and month cannot be told apart in '{example}'"
    elif interpretations and example and np.isnan(interpretations[0]).any():
        error = f"{source_name}: some times cannot be read, such as '{example[:60]}'"
    if error and is_required:
        raise InputError(
            f"{error}. Give the history one column `time`, with values like 2024-03-01 09:30"
        )
    if error:
        listener.log_message(f"{error}. Those times are not used")
    return interpretations[0] if len(interpretations) == 1 else None
