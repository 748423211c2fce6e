"""Handling of invalid rows: dropping them, or reporting the first one with a remedy."""

from functools import reduce

import numpy as np

from cfbench._arrays import BoolArray
from cfbench.config.data import DataSettings
from cfbench.data.readers.column_mapping import LIST_LAYOUT_HINT, normalize_name
from cfbench.data.readers.loaded_table import LoadedTable
from cfbench.data.readers.row_errors import RowError
from cfbench.data.readers.table import format_yaml_values
from cfbench.errors import InputError

_MAX_SUGGESTED_MISSING_VALUES = 3
_MAX_HEADER_CANDIDATES = 1000  # The number of invalid rows that are compared with the header.


def validate_rows(
    rows: LoadedTable, row_errors: list[RowError], settings: DataSettings
) -> BoolArray:
    """Return the mask of the rows that have any of `row_errors`, and are to be dropped.

    Raises:
        InputError: A row is invalid or malformed, and `settings.invalid` is not "drop". Even with
            "drop", if most rows are malformed, none is valid, or one is a reordered header.
    """
    is_invalid = _combine_row_masks(row_errors, len(rows))
    if not is_invalid.any() and not rows.n_malformed:
        return is_invalid
    header_candidates = np.flatnonzero(is_invalid)[:_MAX_HEADER_CANDIDATES].tolist()
    if any(_is_reordered_header(rows, row_index) for row_index in header_candidates):
        hint = "A second header has its columns in another order. Use one order throughout"
    elif settings.invalid == "drop" and not is_invalid.all() and rows.n_malformed < len(rows):
        return is_invalid
    else:
        hint = _build_hint(rows, int(is_invalid.sum()), row_errors, settings)
    raise_first_error(rows, row_errors, hint, include_malformed=True)
    return is_invalid


def raise_first_error(
    rows: LoadedTable, row_errors: list[RowError], hint: str, include_malformed: bool = False
) -> None:
    """Raise InputError for the first row that has any of `row_errors`, if there is one.

    Args:
        rows: The table.
        row_errors: The errors to report. The message counts the rows with the same error.
        hint: The remedy that ends the message.
        include_malformed: Whether to report rows that could not be split into columns too.
    """
    row_errors = [error for error in row_errors if error.row_mask.any()]
    candidates = []  # Tuples of line number, cause and the number of rows with that cause.
    total_count = 0
    if row_errors:
        first_error = min(row_errors, key=lambda error: int(error.row_mask.argmax()))
        row_index = int(first_error.row_mask.argmax())
        total_count = int(_combine_row_masks(row_errors, len(rows)).sum())
        cause = f"{first_error.format_message(row_index)} (read as {rows.format_row(row_index)})"
        count = int(first_error.row_mask.sum())
        candidates.append((rows.find_line_number(row_index), cause, count))
    if include_malformed and rows.first_malformed_row:
        line_number, cause = rows.first_malformed_row
        candidates.append((line_number, cause, rows.count_malformed_rows(cause)))
        total_count += rows.n_malformed
    if candidates:
        line_number, cause, count = min(candidates)
        summary = "It is the only such row" if count == 1 else f"There are {count:,} such rows"
        if total_count > count:
            summary += f", among {total_count:,} invalid rows in all"
        raise InputError(f"{rows.table.format_location(line_number)}: {cause}. {summary}. {hint}")


def _combine_row_masks(row_errors: list[RowError], row_count: int) -> BoolArray:
    row_masks = (error.row_mask for error in row_errors)
    return reduce(np.logical_or, row_masks, np.zeros(row_count, bool))


def _is_reordered_header(rows: LoadedTable, row_index: int) -> bool:
    """Return whether row `row_index` holds names from the header, but in other columns."""
    header = list(map(normalize_name, rows.table.header or ()))
    name_by_index = {
        rows.column_by_role[role]: normalize_name(column.get_value(row_index))
        for role, column in rows.encoded_columns.items()
    }
    is_header = all(name and name in header for name in name_by_index.values())
    return is_header and any(header[index] != name for index, name in name_by_index.items())


def _build_hint(
    rows: LoadedTable, invalid_count: int, row_errors: list[RowError], settings: DataSettings
) -> str:
    """List the remedies that apply to `row_errors`, which affect `invalid_count` of the `rows`."""
    row_count = len(rows) + rows.n_malformed
    if rows.n_malformed > max(2, row_count // 10) or not len(rows):
        return (
            "This many malformed rows suggest another layout: give every row the same columns. "
            f"{LIST_LAYOUT_HINT}"
        )
    suggested_values = dict.fromkeys(
        value
        for error in row_errors
        if error.row_mask.any()
        for value in error.suggested_missing_values
    )
    remedies = ["Correct the file"]
    if rows.column_spec.has_value_role and (invalid_count + rows.n_malformed) * 2 <= row_count:
        remedies.append("set `invalid: drop` under `data`")
    elif suggested_values:
        remedies.append("check `columns` and `scale`")
    if 0 < len(suggested_values) <= _MAX_SUGGESTED_MISSING_VALUES and invalid_count < len(rows):
        value_list = format_yaml_values([*settings.missing, *suggested_values])
        remedies.append(f"to drop rows that have no value there, set `missing: [{value_list}]`")
    remedies += dict.fromkeys(error.hint for error in row_errors if error.hint)
    return ", or ".join(remedies)
