"""The `min_ratings`, `only` and `exclude` arguments, which select the candidate items."""

import re
import warnings
from collections.abc import Callable
from functools import partial
from itertools import repeat
from pathlib import Path
from typing import Any

import numpy as np

from cfbench._arrays import BoolArray, IndexArray
from cfbench._io.files import format_path
from cfbench.data.catalogue import read_item_ids
from cfbench.data.id_map import IdMap
from cfbench.data.readers.table import format_quoted_list
from cfbench.errors import InputError
from cfbench.persistence.model_file import FittedModel
from cfbench.serving.arguments import parse_ids, resolve_path, validate_count

type WarningHandler = Callable[[str], None]

# Attributes a warning to the first caller outside this package.
_warn_caller = partial(warnings.warn, skip_file_prefixes=(str(Path(__file__).parent),))


def get_item_indices(item_map: IdMap, item_ids: list[str]) -> IndexArray:
    """Return the index of each of `item_ids`, or -1. For a few ids, this is faster than Arrow."""
    index_by_id = item_map.index_by_id
    indices = np.fromiter(map(index_by_id.get, item_ids, repeat(-1), strict=False), np.int32)
    for row in np.flatnonzero(indices < 0).tolist():  # A column of floats gives ids such as 7.0.
        indices[row] = index_by_id.get(item_ids[row].removesuffix(".0"), -1)
    return indices


def build_candidate_mask(
    fitted_model: FittedModel,
    min_ratings: int,
    only: Any = None,
    exclude: Any = None,
    warn: WarningHandler = _warn_caller,
) -> BoolArray:
    """Return which items have `min_ratings` training ratings and pass `only` and `exclude`.

    Raises:
        InputError: No item does.
    """
    validate_count(min_ratings, "min_ratings (--min-ratings)", min_value=0)
    rating_counts = fitted_model.train.item_counts
    if rating_counts.max() < min_ratings:
        raise InputError(
            f"min_ratings (--min-ratings): no item has {min_ratings:,} ratings; the maximum is "
            f"{rating_counts.max():,}"
        )
    allowed_mask = rating_counts >= min_ratings
    if (filter_mask := build_filter_mask(fitted_model, only, exclude, warn)) is not None:
        allowed_mask &= filter_mask
    if not allowed_mask.any():
        raise InputError("`only` and `exclude` leave none of the model's items to list")
    return allowed_mask


def build_filter_mask(
    fitted_model: FittedModel, only: Any, exclude: Any, warn: WarningHandler = _warn_caller
) -> BoolArray | None:
    """Return which items pass `only` and `exclude`, or None if both are None."""
    allowed_mask = None if only is None else _build_item_mask(fitted_model, only, "only", warn)
    if exclude is None:
        return allowed_mask
    excluded_mask = _build_item_mask(fitted_model, exclude, "exclude", warn)
    return ~excluded_mask if allowed_mask is None else allowed_mask & ~excluded_mask


def _build_item_mask(
    fitted_model: FittedModel, source: Any, parameter_name: str, warn: WarningHandler
) -> BoolArray:
    """Return which items are in `source`: ids, a DataFrame or a path."""
    item_map = fitted_model.item_map
    path = resolve_path(source, item_map.index_by_id, parameter_name)
    if path is None and not hasattr(source, "columns"):
        indices = get_item_indices(item_map, parse_ids(source, parameter_name))
    else:
        column_name = fitted_model.schema.get_column_name("item")
        column, ignored_columns = read_item_ids(path or source, column_name)
        ids = item_map.restore_format(column).to_pylist()
        indices = get_item_indices(item_map, ids)
        unknown_ids = [ids[row] for row in np.flatnonzero(indices < 0)]
        if path and unknown_ids:
            location = f"{parameter_name}: {format_path(path)}"
            _validate_filter_file(item_map, location, unknown_ids, len(ids))
            warn(f"{parameter_name}: {len(unknown_ids):,} of its {len(ids):,} items are unknown")
        if ignored_columns:
            warn(
                f"{parameter_name}: every row of the table counts, and these columns are ignored: "
                f"{format_quoted_list(ignored_columns)}"
            )
    mask = np.zeros(len(item_map) + 1, bool)  # The extra entry absorbs the index -1.
    mask[indices] = True
    return mask[:-1]


def _validate_filter_file(
    item_map: IdMap, location: str, unknown_ids: list[str], id_count: int
) -> None:
    """Raise InputError if `unknown_ids` suggest a misread file, which would filter nothing."""
    remedy = "Write one id on each line, or a table whose header names the column `item`"
    separators = r"[,;|\t#]" if any(" " in item for item in item_map.id_list) else r"[,;|#\s]"
    for line in unknown_ids:
        fields = [field.strip(" \"'") for field in re.split(separators, line)]
        if item := next((field for field in fields if field in item_map.index_by_id), None):
            raise InputError(
                f"{location}: '{line[:80]}' is not an id, but contains the item '{item}'. {remedy}"
            )
    if len(unknown_ids) == id_count:
        raise InputError(
            f"{location}: the model knows none of its {id_count:,} ids, such as "
            f"{format_quoted_list(unknown_ids, 3)}. Expected ids like "
            f"{format_quoted_list(item_map.id_list[:3])}. {remedy}"
        )
