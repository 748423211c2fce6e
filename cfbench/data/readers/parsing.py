"""Conversion of columns to ids and numbers, which processes each unique value only once."""

import math
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from decimal import Decimal
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cfbench._arrays import BoolArray, FloatArray, IndexArray
from cfbench._io.arrow import from_bytes, from_numpy, from_strings, to_mask, to_numpy
from cfbench.data.readers.dictionary_encoding import dictionary_encode_column

_NUMBER_PATTERN = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"
# The strings that pandas, R and spreadsheets write for a missing value.
NA_VALUES = ("", "NA", "N/A", "#N/A", "n/a", "NaN", "nan", "null", "NULL")
# The text that replaces a workbook's formula if it was saved without its result.
UNCACHED_FORMULA_MARKER = "#formula!"
# From this magnitude on, float64 cannot distinguish consecutive integers.
FLOAT64_EXACT_INTEGER_LIMIT = 2**53


class EncodedColumn(NamedTuple):
    """A dictionary-encoded column of trimmed strings: row r holds `unique_values[indices[r]]`."""

    unique_values: pa.StringArray
    indices: IndexArray
    is_undecodable: BoolArray  # For each unique value, whether it was invalid UTF-8.

    def get_value(self, row_index: int) -> str:
        return str(self.unique_values[int(self.indices[row_index])].as_py())

    def to_row_mask(self, value_mask: BoolArray) -> BoolArray:
        """Expand a mask over `unique_values` to one over the rows. An all-false mask is fast."""
        return value_mask[self.indices] if value_mask.any() else np.zeros(len(self.indices), bool)

    def match_pattern(self, pattern: str) -> BoolArray:
        """Return the mask of the `unique_values` that contain a match of the regex `pattern`."""
        return to_mask(pc.match_substring_regex(self.unique_values, pattern))


def normalize_id(value: object) -> str:
    """Convert `value` to an id: 1, 1.0 and " 1" all become "1", and None and NaN become ""."""
    if isinstance(value, str):
        return value.strip()
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace").strip()
    if isinstance(value, bool | np.bool_):
        return str(value).lower()  # As Arrow and JSON write it.
    if isinstance(value, float | np.floating | Decimal):
        if math.isnan(value):
            return ""
        limit = math.inf if isinstance(value, Decimal) else FLOAT64_EXACT_INTEGER_LIMIT
        is_exact = abs(float(value)) < limit
        return str(int(value) if is_exact and value == int(value) else float(value))
    return "" if value is None else str(value).strip()


def normalize_ids(values: Iterable[object]) -> pa.StringArray:
    """Apply `normalize_id` to each of `values`, and return an Arrow array."""
    texts = [normalize_id(value).encode(errors="backslashreplace") for value in values]
    return from_bytes(texts).view(pa.string())


def encode_id_column(column: pa.ChunkedArray) -> EncodedColumn:
    """Dictionary-encode `column`, formatting floats and decimals as `normalize_id` does."""
    return encode_text_column(column, _cast_to_id_strings)


def _cast_to_id_strings(values: pa.Array) -> pa.StringArray:
    if pa.types.is_floating(values.type) or pa.types.is_decimal(values.type):
        return normalize_ids(values.to_pylist())
    return cast_to_strings(values)


def cast_to_strings(values: pa.Array) -> pa.StringArray:
    """Cast `values` to strings. Floats that are all exact integers get no exponent."""
    if pa.types.is_floating(values.type):
        max_magnitude = pc.max(pc.abs(values.cast(pa.float64()))).as_py() or 0
        if max_magnitude < FLOAT64_EXACT_INTEGER_LIMIT:
            with suppress(pa.ArrowInvalid):
                values = values.cast(pa.int64())
    return values.cast(pa.string())


def encode_text_column(
    column: pa.ChunkedArray, to_strings: Callable[[pa.Array], pa.StringArray] = cast_to_strings
) -> EncodedColumn:
    """Dictionary-encode `column`, converting its unique values with `to_strings`.

    Whitespace is trimmed, nulls become empty strings, and invalid UTF-8 becomes backslash escapes.
    """
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    raw_values, indices = dictionary_encode_column(column)
    is_undecodable = np.zeros(len(raw_values), bool)
    try:
        texts = to_strings(raw_values)
    except pa.ArrowInvalid:
        byte_strings = [value or b"" for value in raw_values.to_pylist()]
        decoded = [value.decode(errors="backslashreplace") for value in byte_strings]
        pairs = zip(byte_strings, decoded, strict=True)
        is_undecodable = np.array([value != text.encode() for value, text in pairs])
        texts = from_strings(decoded)
    empty_string = from_strings([""])[0]  # Passing a Python "" to Arrow would import pandas.
    trimmed = pc.utf8_trim_whitespace(texts.fill_null(empty_string))
    if trimmed.equals(texts) and not is_undecodable.any() and not raw_values.null_count:
        return EncodedColumn(trimmed, indices, is_undecodable)
    # The conversion may have made some unique values equal.
    merged = trimmed.dictionary_encode()
    merged_indices = to_numpy(merged.indices)
    is_undecodable = np.bincount(merged_indices, is_undecodable, len(merged.dictionary)) > 0
    return EncodedColumn(merged.dictionary, merged_indices[indices], is_undecodable)


def match_values(texts: pa.StringArray, values: Sequence[float | str]) -> BoolArray:
    """Return the mask of the `texts` in `values`. Numbers match by value, so 0 matches "0.0"."""
    strings = from_strings([value for value in values if isinstance(value, str)])
    numbers = [value for value in values if not isinstance(value, str)]
    is_match: BoolArray = to_mask(pc.is_in(texts, value_set=strings))
    return is_match | np.isin(parse_numbers(texts), numbers) if numbers else is_match


def parse_numbers(texts: pa.StringArray) -> FloatArray:
    """Parse `texts` as floats, with NaN for non-numbers. A comma is a decimal separator."""
    normalized = pc.replace_substring(pc.replace_substring(texts, ",", "."), "−", "-")
    valid_indices = np.flatnonzero(to_mask(pc.match_substring_regex(normalized, _NUMBER_PATTERN)))
    numbers = np.full(len(texts), np.nan)
    numbers[valid_indices] = to_numpy(normalized.take(from_numpy(valid_indices)).cast(pa.float64()))
    numbers += 0.0  # Converts -0.0 to 0.0.
    return numbers
