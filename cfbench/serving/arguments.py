"""Validating the Python values that a caller passes to a Recommender."""

import os
from collections.abc import Container, Mapping, Sequence
from decimal import Decimal
from numbers import Integral, Real
from pathlib import Path
from typing import Any
from uuid import UUID

import numpy as np

from cfbench.data.readers.column_mapping import DEFAULT_COLUMN_NAMES, WEIGHT_NAMES, normalize_name
from cfbench.data.readers.parsing import normalize_id
from cfbench.errors import InputError

_ID_COLUMN_NAMES = (*DEFAULT_COLUMN_NAMES["item"], *DEFAULT_COLUMN_NAMES["user"])


def validate_count(value: object, parameter_name: str, min_value: int = 1) -> None:
    """Raise InputError unless `value` is an integer of at least `min_value`."""
    if type(value) is bool or not isinstance(value, int | np.integer):
        raise InputError(f"{parameter_name} must be an integer, got {value!r}")
    if value < min_value:
        raise InputError(f"{parameter_name} must be >= {min_value}, got {value}")


def validate_repeats(repeats: object) -> None:
    if repeats not in (None, True, False):
        raise InputError(f"repeats must be True, False or None, got {repeats!r}")


def parse_id(value: object, parameter_name: str) -> str:
    """Return `value` as an id. None and NaN give "", which no model knows."""
    if isinstance(value, str | bytes | UUID | None):
        return normalize_id(value)
    if isinstance(value, Real | Decimal) and not isinstance(value, bool):
        number = float(value)
        if isinstance(value, Integral) or number.is_integer() or np.isnan(number):
            return normalize_id(value)
    raise InputError(f"{parameter_name}: expected an id as text or an integer, got {value!r:.60}")


def parse_ids(values: Any, parameter_name: str) -> list[str]:
    """Return the ids in `values`, which is one id or a collection.

    An entry may be a row of one column, as a database cursor or an n×1 array gives, or an
    (item, score) pair, as `top` returns.
    """
    if isinstance(values, Mapping) or hasattr(values, "columns"):
        raise InputError(
            f"{parameter_name}: expected ids, got a {type(values).__name__}. Pass a list of them"
        )
    if hasattr(values, "iloc") and _is_indexed_by_ids(values):
        raise InputError(
            f"{parameter_name}: expected ids, got a Series of numbers by id. Pass its `.index`, or "
            "`.tolist()` if the numbers are the ids"
        )
    if hasattr(values, "tolist"):
        values = values.tolist()
    entries = [values] if _is_scalar(values) else list(values)
    if set(map(type, entries)) == {str}:  # The hot path of `top`: no Python code runs per entry.
        return list(map(str.strip, entries))
    return [parse_id(_unwrap_row(entry), parameter_name) for entry in entries]


def _is_indexed_by_ids(series: Any) -> bool:
    """Return whether `series` is like the result of `value_counts`, with the ids in its index."""
    if series.dtype.kind not in "biuf" or normalize_name(str(series.name)) in _ID_COLUMN_NAMES:
        return False
    index = series.index
    has_id_index = index.dtype.kind == "O" or normalize_name(str(index.name)) in _ID_COLUMN_NAMES
    return bool(len(series)) and (has_id_index or series.name == "count")


def _is_scalar(value: object) -> bool:
    return isinstance(value, str | bytes) or not np.iterable(value)


def _unwrap_row(entry: Any) -> object:
    """Return the id in a one-column row or an (item, score) pair, and any other `entry` as is."""
    if _is_scalar(entry) or not isinstance(entry, Sequence | np.ndarray):
        return entry
    is_scored_item = len(entry) == 2 and isinstance(entry[0], str) and type(entry[1]) is float
    return entry[0] if len(entry) == 1 or is_scored_item else entry


def resolve_path(value: object, item_ids: Container[str], parameter_name: str) -> Path | None:
    """Return the path that `value` names, or None if it is not a path.

    A string in `item_ids` is an id, whatever files exist. Any other string must name a file.
    """
    if isinstance(value, os.PathLike):
        return Path(value)
    if not isinstance(value, str) or value.strip() in item_ids:
        return None
    if not os.path.exists(value):  # noqa: PTH110  (Path("") would be the working directory)
        raise InputError(
            f"{parameter_name}: {value[:200]!r} is neither an item of the model nor a file. If it "
            "is an id that the model may not know, pass it in a list"
        )
    return Path(value)


def parse_history(history: Any) -> tuple[list[str], list[object]]:
    """Return the item ids in `history`, and the rating of each or None.

    `history` is one id, a collection of ids or (item, rating) pairs, a dict or a Series.
    """
    if isinstance(history, Mapping) or (hasattr(history, "iloc") and _has_ratings_by_item(history)):
        history = dict(history).items()
    items, ratings = [], []
    for entry in [history] if _is_scalar(history) else history:
        is_pair = isinstance(entry, tuple | list | np.ndarray) and len(entry) == 2
        item, rating = entry if is_pair else (entry, None)
        items.append(item)
        ratings.append(rating)
    return parse_ids(items, "history"), ratings


def _has_ratings_by_item(series: Any) -> bool:
    """Return whether `series` holds ratings indexed by item, rather than item ids.

    Raises:
        InputError: It could hold either.
    """
    if not len(series) or series.dtype.kind not in "biuf":
        return False
    name, index_name = normalize_name(str(series.name)), normalize_name(str(series.index.name))
    if name in DEFAULT_COLUMN_NAMES["item"]:
        return False
    has_rating_name = name in (*DEFAULT_COLUMN_NAMES["rating"], *WEIGHT_NAMES)
    if index_name in DEFAULT_COLUMN_NAMES["item"] or series.index.dtype.kind not in "iuf":
        return True
    if not has_rating_name and np.array_equal(series.index, np.arange(len(series))):
        return False
    raise InputError(
        "history: a Series of numbers could hold items, or ratings by item. Pass "
        "`series.tolist()` for items, or `series.to_dict()` for ratings"
    )
