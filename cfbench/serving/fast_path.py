"""Reading one user's in-memory history for `top` in microseconds, without the general reader.

The fast path accepts only tables that the general reader would read without an error, a dropped
row or a changed id, and gives the same events. It declines any other table, so the general reader
remains the only source of errors.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import date
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from cfbench._arrays import Array, FloatArray
from cfbench._io.arrow import to_numpy
from cfbench.config.data import ADJACENCY_LIST_LAYOUTS, MAX_RATING
from cfbench.data.readers.adjacency_list import is_item_list
from cfbench.data.readers.column_mapping import FALLBACK_TIME_NAMES, normalize_column_name
from cfbench.data.readers.timestamps import PLAUSIBLE_TIMESTAMP_RANGE
from cfbench.errors import InputError
from cfbench.persistence.model_file import FittedModel
from cfbench.serving.schema import (
    build_column_spec,
    find_missing_user_column,
    has_named_id_columns,
    read_history_records,
)

_MAX_CACHED_HEADERS = 64
# The dtypes whose Python values have the same text as the general reader gives them.
_NUMPY_DTYPES = frozenset(map(np.dtype, "bBhHiIqQdO"))
_EXTENSION_DTYPES = frozenset(["str", "string", "Int8", "Int16", "Int32", "Int64", "Float64"])
# An id that is neither padded, a spreadsheet error, an escaped formula, a list nor a float.
_PLAIN_ID = re.compile(
    r"(?![\s#'\[]|Err:|-?\d[\d.,]*(?:\.0+|[eE]\+\d+)$)[^\x00-\x1f\ud800-\udfff]+(?<!\s)"
)
_INTEGER, _NO_DIGITS = re.compile(r"-?\d+"), re.compile(r"\D+")
_UTC_OFFSET = re.compile(r":\d\d(\.\d+)?(Z|[+-]\d\d:?\d\d)$")
_UNITS_PER_SECOND = (1, 1e3, 1e6, 1e9)
# Numbers from 0 to here are counters. Larger ones may be a spreadsheet's serial days.
_MAX_COUNTER = 30_000
# Numbers in this range may be dates, written as YYYYMMDDHH, instead of Unix seconds.
_COMPACT_DATE_RANGE = (1.9e9, 2.1e9)

# Returns the column that has a given name: a list, or a datetime64 array.
type _ColumnGetter = Callable[[str], Any]


class HistoryColumns(NamedTuple):
    """One user's events. `values` and `timestamps` are None if the table does not state them."""

    item_ids: list[str]
    values: FloatArray | None
    timestamps: FloatArray | None


class _UnsupportedTableError(Exception):
    """The table needs the general reader."""


class FastHistoryReader:
    """Reads a DataFrame or a list of dicts for one model, with column roles cached by header."""

    def __init__(self, fitted_model: FittedModel) -> None:
        self._model, self._schema = fitted_model, fitted_model.schema
        self._missing_values = {*self._schema.missing, *self._schema.missing_ids}
        self._get_roles = lru_cache(_MAX_CACHED_HEADERS)(self._resolve_roles)

    def read(self, table: Any, user_id: str) -> HistoryColumns | None:
        """Return the events of `user_id` in a non-empty `table`, or None to decline it."""
        try:
            header, get_column = _open_table(table)
            _require(set(map(type, header)) == {str} and len(set(header)) == len(header))
            column_by_role = self._get_roles(header)
            if column_by_role is None:
                return None
            columns = {role: get_column(name) for role, name in column_by_role.items()}
            self._check_user(columns.get("user"), user_id)
            item_ids, values = self._parse_items(columns["item"]), self._parse_values(columns)
            if "time" not in columns:
                return HistoryColumns(item_ids, values, None)
            _require(not self._schema.date_format)
            return HistoryColumns(item_ids, values, _parse_timestamps(columns["time"]))
        except _UnsupportedTableError, OverflowError:
            return None

    def _resolve_roles(self, header: tuple[str, ...]) -> dict[str, str] | None:
        """Return the column name for each role, or None if the roles could depend on the cells.

        The general reader resolves them, on a row of placeholder values.
        """
        column_spec = build_column_spec(self._schema.columns)
        row = dict.fromkeys(header, "1")
        if user_column := find_missing_user_column(self._schema, header):
            row[user_column] = "1"
        if not has_named_id_columns(list(row), column_spec):
            return None
        for index in column_spec.find_columns_by_name("event", header):
            row[header[index]] = next(iter(self._schema.events), "1")
        schema = self._schema.model_copy(update={"missing": (), "missing_ids": ()})
        model = replace(self._model, schema=schema)
        try:
            records = read_history_records(model, [row])
        except InputError:
            return None
        # A log's other columns may hold event types, returns or dates. Beside ratings, only a
        # second time column matters.
        time_names = {*column_spec.default_names["time"], *FALLBACK_TIME_NAMES}
        if records.time_column_error or any(
            model.histories.is_implicit or normalize_column_name(name) in time_names
            for name in records.unused_columns
        ):
            return None
        roles = {role: name for role, name in records.detected_schema.items() if role != "form"}
        if user_column:
            del roles["user"]
        return roles if set(roles.values()) <= set(header) else None

    def _check_user(self, column: Any, user_id: str) -> None:
        """Require one user in `column`, who is `user_id` if the model knows that id."""
        if column is None:
            self._parse_ids([user_id or "visitor"])
            return
        _require(len(set(map(type, column))) == 1 and type(column[0]) in (str, int))
        _require(column.count(column[0]) == len(column))
        [table_user_id] = self._parse_ids(column[:1])
        _require(table_user_id == user_id or user_id not in self._model.user_map.index_by_id)

    def _parse_ids(self, column: Any) -> list[str]:
        types = set(map(type, column))
        if types == {int}:
            ids = list(map(str, column))
        else:
            _require(types == {str} and all(map(_PLAIN_ID.fullmatch, column)))
            ids = column
        _require(not self._missing_values or self._missing_values.isdisjoint(ids))
        return ids

    def _parse_items(self, column: Any) -> list[str]:
        ids = self._parse_ids(column)
        # Among integer ids, a word such as "unknown" may stand for a missing one.
        _require(not (any(map(_NO_DIGITS.fullmatch, ids)) and any(map(_INTEGER.fullmatch, ids))))
        _require(not (self._schema.layout in ADJACENCY_LIST_LAYOUTS and is_item_list(ids[0])))
        return ids

    def _parse_values(self, columns: dict[str, Any]) -> FloatArray | None:
        """Return each row's rating, or its weight times the weight of its event type."""
        values = None
        if (numbers := columns.get("rating", columns.get("weight"))) is not None:
            min_value = 0 if "weight" in columns else -MAX_RATING
            _require(set(map(type, numbers)) <= {int, float})
            _require(all(min_value <= number <= MAX_RATING for number in numbers))
            _require(self._missing_values.isdisjoint(numbers))
            values = np.array(numbers, float) + 0.0  # Adding 0.0 turns -0.0 into 0.0.
        if (event_types := columns.get("event")) is None:
            return values
        _require(set(map(type, event_types)) in ({str}, {int}))
        weights = list(map(self._schema.events.get, map(str, event_types)))
        _require(None not in weights)
        return np.asarray(np.array(weights, float) * (1.0 if values is None else values))


def _require(condition: bool) -> None:
    if not condition:
        raise _UnsupportedTableError


def _open_table(table: Any) -> tuple[tuple[str, ...], _ColumnGetter]:
    """Return the header and the column getter of a DataFrame, or of dicts with the same keys."""
    import pandas as pd

    if isinstance(table, pd.DataFrame):
        # `table[name]` builds a Series and takes 20 times as long as this private method. If
        # pandas removes it, frames go to the general reader.
        get_array = getattr(table, "_get_column_array", None)
        if get_array is None:
            raise _UnsupportedTableError
        header = tuple(_to_list(table.columns.array))
        return header, lambda name: _read_array(get_array(header.index(name)))
    _require(isinstance(table, list | tuple) and set(map(type, table)) == {dict})
    keys = table[0].keys()
    _require(all(row.keys() == keys for row in table))
    return tuple(keys), lambda name: [row[name] for row in table]


def _read_array(array: Any) -> Any:
    """Return a DataFrame's column as a list of Python values, or as a datetime64 array in UTC."""
    dtype = array.dtype
    if isinstance(array, np.ndarray):
        _require(dtype in _NUMPY_DTYPES)
        return array.tolist()
    if dtype.kind == "M":
        _require(hasattr(array, "asi8"))  # An Arrow-backed column does not have it.
        return array.asi8.view(f"datetime64[{array.unit}]")
    if dtype.name == "category":
        _require(dtype.categories.dtype.kind in "iO" and array.codes.min() >= 0)
        if dtype.categories.dtype.kind == "i":
            return np.asarray(array).tolist()
        return _to_list(dtype.categories.array.take(array.codes))
    _require(dtype.name in _EXTENSION_DTYPES)
    return _to_list(array)


def _to_list(array: Any) -> list[Any]:
    """Convert a pandas array. For strings in Arrow, `tolist` is several times slower."""
    is_arrow = getattr(array.dtype, "storage", None) == "pyarrow"
    return list(array.__arrow_array__().to_pylist() if is_arrow else array.tolist())


def _parse_timestamps(column: Any) -> FloatArray:
    """Return Unix seconds from datetimes, numbers in one unit, or ISO 8601 text."""
    if isinstance(column, np.ndarray):
        return _convert_datetimes(column)
    types = set(map(type, column))
    if types in ({int}, {float}):
        return _convert_numbers(column)
    _require(types == {str} or all(issubclass(cell_type, date) for cell_type in types))
    texts = list(map(str, column))
    timestamp_type = pa.timestamp("us", "UTC" if _UTC_OFFSET.search(texts[0]) else None)
    try:
        timestamps = pa.array(texts, pa.string()).cast(timestamp_type)
    except ValueError:
        raise _UnsupportedTableError from None
    return to_numpy(timestamps.view(pa.int64())) / 1e6


def _convert_datetimes(datetimes: Array) -> FloatArray:
    microseconds = datetimes.astype("datetime64[us]")
    # The round trip fails for NaT or a fraction of a microsecond.
    _require(bool((microseconds.astype(datetimes.dtype) == datetimes).all()))
    return np.asarray(microseconds.view(np.int64) / 1e6)


def _convert_numbers(numbers: Sequence[float]) -> FloatArray:
    """Convert counters, or Unix times that are all plausible in one unit."""
    low, high = min(numbers), max(numbers)
    _require(all(low <= number <= high for number in numbers))  # False for NaN.
    if low >= 0 and high < _MAX_COUNTER:
        return np.abs(np.array(numbers, float))  # -0.0 becomes 0.0.
    _require(high < _COMPACT_DATE_RANGE[0] or low >= _COMPACT_DATE_RANGE[1])
    min_seconds, max_seconds = PLAUSIBLE_TIMESTAMP_RANGE
    for unit in _UNITS_PER_SECOND:
        if (min_seconds + 1) * unit < low and high < (max_seconds - 1) * unit:
            return np.asarray(np.array(numbers, float) / unit)
    raise _UnsupportedTableError
