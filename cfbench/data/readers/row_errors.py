"""Checks that find the rows with an invalid id, rating, weight or quantity."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from cfbench._arrays import BoolArray, FloatArray
from cfbench.config.data import MAX_RATING
from cfbench.data.readers.parsing import UNCACHED_FORMULA_MARKER, EncodedColumn, parse_numbers

_THOUSANDS_PATTERN = r"^[+-]?[1-9]\d{0,2},\d{3}$"
# An exponent of 11 or more, with too few digits before it to represent the whole integer.
# Smaller exponents are valid, since an id is text and may look like 1E+5.
_ROUNDED_ID_PATTERN = r"^\d(([.,]\d{1,10})?[eE]\+1[1-4]|([.,]\d{1,14})?[eE]\+(1[5-9]|[2-9]\d))$"
_LARGE_FLOAT_PATTERN = r"^-?(\d{16,}\.0+|\d\.\d+[eE]\+\d\d)$"
# #N/A in several languages, errors such as #REF! and #NAME?, and LibreOffice's Err:502.
_CELL_ERROR_PATTERN = r"^(#(N/[ABD]|NV|[¡¿]?[\p{Lu}/0]{3,7}[!?])|Err:5\d\d)$"
_UNCACHED_FORMULA_PATTERN = f"^{UNCACHED_FORMULA_MARKER}$"
_ANY_INVALID_ID_PATTERN = (
    f"^(?:^$|{_ROUNDED_ID_PATTERN}|{_LARGE_FLOAT_PATTERN}|{_CELL_ERROR_PATTERN}"
    f"|{_UNCACHED_FORMULA_PATTERN})"
)
_PLACEHOLDER_ID_PATTERN = (
    r"(?i)^[(<]?(n/?a|nan|null|nil|none|\\N|undefined|unknown|missing|anonymous|guest|[-?.])[)>]?$"
)
_INTEGER_OR_EMPTY_PATTERN = r"^(-?\d+(\.0+)?)?$"
_MIN_NUMERIC_IDS = 3  # Fewer do not show that a column's ids are numeric.


class RowError(NamedTuple):
    """One type of error, and the rows that have it, which may be none.

    Attributes:
        row_mask: True for each row that has the error.
        format_message: Returns the cause, given the index of one of those rows.
        suggested_missing_values: The values that `missing` could list to drop those rows.
        hint: A remedy that is specific to this error.
    """

    row_mask: BoolArray
    format_message: Callable[[int], str]
    suggested_missing_values: tuple[str, ...] = ()
    hint: str = ""


def _build_row_error(
    column: EncodedColumn, value_mask: BoolArray, template: str, suggest_missing: bool = False
) -> RowError:
    """Return the error for the rows of `column` that hold an invalid value.

    Args:
        column: The column that was checked.
        value_mask: True for each invalid entry of `column.unique_values`.
        template: The cause, with `{}` for the invalid value.
        suggest_missing: Whether the invalid values may be suggested for `missing`.
    """
    suggested_indices = np.flatnonzero(value_mask)[:5].tolist() if suggest_missing else []
    return RowError(
        column.to_row_mask(value_mask),
        lambda row_index: template.format(column.get_value(row_index)[:60]),
        tuple(str(column.unique_values[index]) for index in suggested_indices),
    )


def find_id_errors(role: str, ids: EncodedColumn, data_type: pa.DataType) -> list[RowError]:
    """Find the `ids` that are empty, rounded, spreadsheet errors or formulas without a result.

    `role` is "user" or "item", and `data_type` is the type of the column before encoding.
    """
    if pa.types.is_dictionary(data_type):
        data_type = data_type.value_type
    # Nearly every file has no such id, which a single pass over millions of ids can show.
    if not pa.types.is_floating(data_type) and not ids.match_pattern(_ANY_INVALID_ID_PATTERN).any():
        return []
    is_rounded = ids.match_pattern(_ROUNDED_ID_PATTERN)
    is_cell_error = ids.match_pattern(_CELL_ERROR_PATTERN)
    return [
        find_empty_values(f"{role} id", ids),
        _build_row_error(
            ids,
            is_rounded,
            f"the {role} id '{{}}' is a long number that a spreadsheet has rounded, which merges "
            "different ids. Export the file again with that column as text",
        ),
        _build_row_error(
            ids,
            _find_inexact_floats(ids, data_type) & ~is_rounded,
            f"the {role} id '{{}}' is a float, and too large to be exact, so different ids may "
            "have been rounded into one. Export the ids again as integers or text",
        ),
        _build_row_error(ids, is_cell_error, f"the {role} id '{{}}' is a spreadsheet's error"),
        _find_uncached_formulas(f"{role} id", ids),
    ]


def _find_inexact_floats(ids: EncodedColumn, data_type: pa.DataType) -> BoolArray:
    """Return the mask of the unique `ids` that are floats beyond the range of exact integers."""
    if pa.types.is_floating(data_type):
        is_float = np.ones(len(ids.unique_values), bool)
        mantissa_bits = np.finfo(f"f{data_type.byte_width}").nmant
    else:
        is_float = ids.match_pattern(_LARGE_FLOAT_PATTERN)
        mantissa_bits = np.finfo(np.float64).nmant
    if not is_float.any():
        return is_float
    return is_float & (np.abs(parse_numbers(ids.unique_values)) >= 2.0 ** (mantissa_bits + 1))


def find_placeholder_ids(role: str, ids: EncodedColumn) -> RowError:
    """Find placeholders such as NULL among otherwise numeric `ids`. Among text, they are valid."""
    is_placeholder = ids.match_pattern(_PLACEHOLDER_ID_PATTERN)
    if is_placeholder.any():
        is_numeric = ids.match_pattern(_INTEGER_OR_EMPTY_PATTERN)
        if is_numeric.sum() < _MIN_NUMERIC_IDS or not (is_placeholder | is_numeric).all():
            is_placeholder = np.zeros_like(is_placeholder)
    template = f"the {role} id '{{}}' seems to mark a missing id: all the others are numbers"
    return _build_row_error(ids, is_placeholder, template, suggest_missing=True)


def find_negative_quantities(column_name: str, quantities: EncodedColumn) -> RowError:
    """Find the negative `quantities`, including the accounting formats `1-` and `(1)`."""
    escaped_name = column_name.replace("{", "{{").replace("}", "}}")
    template = f"'{escaped_name}' is {{}}, so the row is a return and not a purchase"
    is_accounting_negative = quantities.match_pattern(r"^([\d.,]+ ?-|\([\d.,]+\))$")
    is_negative = (parse_numbers(quantities.unique_values) < 0) | is_accounting_negative
    return _build_row_error(quantities, is_negative, template)


def find_empty_values(label: str, texts: EncodedColumn) -> RowError:
    """Find the rows in which `texts` is empty. `label` names the column in the message."""
    return _build_row_error(texts, texts.match_pattern("^$"), f"the {label} is empty")


def _find_uncached_formulas(label: str, texts: EncodedColumn) -> RowError:
    """Find the workbook formulas that were saved without a result."""
    return _build_row_error(
        texts,
        texts.match_pattern(_UNCACHED_FORMULA_PATTERN),
        f"the {label} is a formula with no saved value. Open the workbook in a spreadsheet program "
        "and save it, or delete the formulas",
    )


def find_undecodable_ids(role: str, ids: EncodedColumn) -> RowError:
    template = f"the {role} id '{{}}' is not valid in the file's encoding"
    return _build_row_error(ids, ids.is_undecodable, template)


def find_ambiguous_commas(ratings: EncodedColumn) -> RowError:
    """Find `ratings` such as 1,234, unless another one shows that commas are decimal separators."""
    is_ambiguous = ratings.match_pattern(_THOUSANDS_PATTERN)
    if is_ambiguous.any() and (ratings.match_pattern(r"^[+-]?\d*,\d+$") & ~is_ambiguous).any():
        is_ambiguous = np.zeros_like(is_ambiguous)
    template = "the comma in the rating '{}' could mark decimals or thousands"
    return _build_row_error(ratings, is_ambiguous, template)


def find_value_errors(
    label: str,
    texts: EncodedColumn,
    numbers: FloatArray,
    scale: tuple[float, float] | None,
    is_skipped: BoolArray,
) -> list[RowError]:
    """Find the invalid ratings or weights. Each value gets only the first error that applies.

    Args:
        label: "rating" or "weight". Only a weight must not be negative.
        texts: The column.
        numbers: The parsed `texts.unique_values`, with NaN for non-numbers.
        scale: The valid range, or None for ±`MAX_RATING`.
        is_skipped: True for each of `texts.unique_values` that is not checked.
    """
    low, high = scale or (-MAX_RATING, MAX_RATING)
    bounds = f"`scale` [{low:g}, {high:g}]" if scale else f"the limit of ±{MAX_RATING:g}"
    mask_by_cause = {
        "is empty": texts.match_pattern("^$"),
        "'{}' is not a finite number": ~np.isfinite(numbers),
        "{} is negative": (numbers < 0) & (label == "weight"),
        f"{{}} is outside {bounds}": (numbers < low) | (numbers > high),
    }
    row_errors = [_find_uncached_formulas(label, texts)]
    is_handled = is_skipped | texts.match_pattern(_UNCACHED_FORMULA_PATTERN)
    for cause, value_mask in mask_by_cause.items():
        template = f"the {label} {cause}"
        error = _build_row_error(texts, value_mask & ~is_handled, template, suggest_missing=True)
        row_errors.append(error)
        is_handled = is_handled | value_mask
    return row_errors
