"""Parsing of a time column to Unix seconds, with detection of its format or unit."""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cfbench._arrays import BoolArray, FloatArray
from cfbench._io.arrow import from_numpy, to_mask, to_numpy
from cfbench.data.readers.parsing import encode_text_column, normalize_ids, parse_numbers
from cfbench.errors import InputError

_TIME_OF_DAY_FORMATS = (
    "", " %H:%M:%S", " %H:%M", " %I:%M:%S %p", " %I:%M %p", " %H:%M:%S %z", " %H:%M:%S.%f",
)  # fmt: skip
_UNAMBIGUOUS_DATE_FORMATS = (
    "%Y/%m/%d",
    "%d-%b-%Y",
    "%d-%b-%y",
    "%d %b %Y",
    "%b %d, %Y",
    "%d %B %Y",
    "%B %d, %Y",
    "%b %d %Y",
)
# Formats that are not a date, a space and a time: those of tweets, C's ctime and web server logs.
_DATETIME_FORMATS = ("%b %d %H:%M:%S %z %Y", "%b %d %H:%M:%S %Y", "%d/%b/%Y:%H:%M:%S %z")
# A weekday, a name for UTC, or the time zone name that JavaScript appends to an offset.
_REDUNDANT_TEXT_PATTERN = r"^(Mon|Tue|Wed|Thu|Fri|Sat|Sun)[a-z]*,? | ?(UTC|GMT)| \([\pL ]+\)$"
# The formats of `str(datetime)` and `str(date)`, which a workbook's date cells are converted to.
_PYTHON_STR_FORMATS = ("%Y-%m-%d %H:%M:%S", "%Y-%m-%d %H:%M:%S.%f", "%Y-%m-%d")
_MONTH_FIRST_FORMATS, _DAY_FIRST_FORMATS = (
    [separator.join([*fields, year]) for year in ("%Y", "%y") for separator in "/.-"]
    for fields in (("%m", "%d"), ("%d", "%m"))
)
# Dates that consist of digits only, and are too ambiguous to parse without `date_format`.
_NUMERIC_DATE_FORMATS = ("%Y%m", "%y%m%d", "%d%m%Y", "%m%d%Y", "%y%m%d%H", "%d%m%y", "%m%d%y")
# A spreadsheet's rounding to six digits or fewer, as in 1.7E+09. Unlike an id, a time is usable
# with more digits than that, even if it is not exact.
_ROUNDED_TIMESTAMP_PATTERN = r"^\d[.,]\d{1,5}E\+\d+$"
_MAX_UNIX_SECONDS = 1e11  # The year 5138. Larger numbers are in a smaller unit.
_MIN_UNIX_SECONDS = 1e8  # The year 1973. Smaller numbers are more likely to be counters.
# The values of `date_format` that specify the unit of a counter.
SECONDS_PER_UNIT = {"seconds": 1, "minutes": 60, "hours": 3600, "days": 86_400, "weeks": 604_800}
_UNITS_PER_SECOND = (1, 1e3, 1e6, 1e9)
PLAUSIBLE_TIMESTAMP_RANGE = (6e8, 2.5e9)  # 1989 to 2049, in Unix seconds.
# Spreadsheet serial dates from 1982 to 2064. As seconds, they would all be on 1970-01-01.
_SERIAL_DATE_RANGE = (30_000, 60_000)
_UNIX_EPOCH_SERIAL_DATE = 25_569
_SAMPLE_SIZE = 200


class ParsedTimestamps(NamedTuple):
    """A time column in Unix seconds.

    Attributes:
        interpretations: One array, with NaN for unparsable values. If the order of day and month
            is ambiguous, two arrays: month first, and day first.
        error_example: An unparsable value, or else an ambiguous one.
        has_unknown_unit: Whether the values are numbers that are not dates, read as seconds.
        is_day_first: Whether the day precedes the month, or None if the values do not show it.
    """

    interpretations: list[FloatArray]
    error_example: str = ""
    has_unknown_unit: bool = False
    is_day_first: bool | None = None


def parse_timestamps(column: pa.ChunkedArray, date_format: str | None) -> ParsedTimestamps:
    """Parse `column` to Unix seconds. A time without a zone is UTC.

    Args:
        column: Strings, numbers or Arrow temporal values.
        date_format: A strptime format, a key of `SECONDS_PER_UNIT`, or None to detect the format.
            It is ignored for temporal values.
    """
    if not date_format and not column.null_count:
        seconds = _parse_uniform_column(column)
        if seconds is not None:
            return ParsedTimestamps([seconds], has_unknown_unit=_has_unknown_unit(column, seconds))
    texts, indices, _ = encode_text_column(column)
    is_day_first = None
    if not date_format or pa.types.is_temporal(column.type):
        interpretations, is_day_first = _parse_with_inferred_format(texts)
    elif date_format in SECONDS_PER_UNIT:
        seconds = parse_numbers(texts) * SECONDS_PER_UNIT[date_format]
        seconds[np.abs(seconds) > _MAX_UNIX_SECONDS] = np.nan
        interpretations = [seconds]
    else:
        padded_texts = _restore_leading_zeros(texts, date_format)
        interpretations = [_parse_with_formats(padded_texts, [date_format, *_PYTHON_STR_FORMATS])]
    error_mask = np.isnan(interpretations[0])
    if len(interpretations) > 1 and not error_mask.any():
        error_mask = interpretations[0] != interpretations[1]
    error_example = texts[int(error_mask.argmax())].as_py() if error_mask.any() else ""
    interpretations = [interpretation[indices] for interpretation in interpretations]
    has_unknown_unit = not date_format and _has_unknown_unit(column, interpretations[0])
    return ParsedTimestamps(interpretations, error_example, has_unknown_unit, is_day_first)


def _get_sample_stride(length: int) -> int:
    """Return the stride that selects at most `_SAMPLE_SIZE` of `length` rows."""
    return length // _SAMPLE_SIZE + 1


def _has_unknown_unit(column: pa.ChunkedArray, seconds: FloatArray) -> bool:
    """Return whether most of a sample of `column` is small numbers that were left unconverted."""
    rows = np.arange(0, len(seconds), _get_sample_stride(len(seconds)))
    if (np.abs(seconds[rows]) < _MIN_UNIX_SECONDS).sum() * 2 <= len(rows):
        return False
    sample = encode_text_column(column.take(from_numpy(rows)))
    return bool((parse_numbers(sample.unique_values)[sample.indices] == seconds[rows]).any())


def is_date_column(cells: Sequence[str], date_format: str | None) -> bool:
    """Return whether most `cells` are dates or Unix times, rather than other numbers or text."""
    texts = normalize_ids(cells)
    numbers = parse_numbers(texts)
    if (numbers < 1000).sum() * 2 >= len(texts) and not date_format:
        return False
    seconds = parse_timestamps(pa.chunked_array([texts]), date_format).interpretations[0]
    is_converted = np.isfinite(seconds) & ((seconds != numbers) | bool(date_format))
    is_date = (seconds >= _MIN_UNIX_SECONDS) | is_converted
    return bool(is_date.sum() * 2 > len(texts)) or infer_numeric_date_format(numbers) is not None


def infer_numeric_date_format(values: FloatArray) -> str | None:
    """Return a `date_format` that makes over 90% of a sample of `values` plausible, or None."""
    sample = values[:: _get_sample_stride(len(values))]
    for date_format in _NUMERIC_DATE_FORMATS:
        digit_count = _get_digit_count(date_format)
        if ((sample >= 10 ** (digit_count - 2)) & (sample < 10**digit_count)).mean() <= 0.9:
            continue
        texts = _restore_leading_zeros(normalize_ids(sample.tolist()), date_format)
        seconds = _parse_with_formats(texts, [date_format])
        if _is_plausible_timestamp(seconds, units_per_second=1).mean() > 0.9:
            return date_format
    return None


def _get_digit_count(date_format: str) -> int:
    return len(datetime(2000, 1, 1).strftime(date_format))


def _restore_leading_zeros(texts: pa.StringArray, date_format: str) -> pa.StringArray:
    """Pad digits to the width of `date_format`: stored as a number, 01022024 became 1022024."""
    if not re.fullmatch(r"%[ymd](%[YymdHMS])+", date_format):
        return texts
    unpadded_pattern = rf"^(\d{{{_get_digit_count(date_format) - 1}}})$"
    return pc.replace_substring_regex(texts, unpadded_pattern, r"0\1")


def _parse_uniform_column(column: pa.ChunkedArray) -> FloatArray | None:
    """Parse a `column` of only integers or only ISO 8601 times by a fast cast, or return None."""
    if pa.types.is_integer(column.type) or pa.types.is_binary(column.type):
        with suppress(pa.ArrowInvalid):
            column.slice(0, 10).cast(pa.int64())  # Fails early on dates.
            seconds = _convert_to_seconds(to_numpy(column.cast(pa.int64())).astype(float))
            return None if np.isnan(seconds).any() else seconds
    for time_zone in (None, "UTC"):
        with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
            values = column.cast(pa.string()) if pa.types.is_binary(column.type) else column
            return to_numpy(values.cast(pa.timestamp("us", time_zone)).cast(pa.int64())) / 1e6
    return None


def _convert_to_seconds(numbers: FloatArray) -> FloatArray:
    """Convert compact dates, spreadsheet serial dates or Unix times in any unit to seconds.

    Infinite `numbers` are replaced by NaN in place.
    """
    numbers[np.isinf(numbers)] = np.nan
    sample = numbers[:: _get_sample_stride(len(numbers))]
    if np.isfinite(_parse_compact_dates(sample)).sum() * 2 > np.isfinite(sample).sum():
        return _parse_compact_dates(numbers)
    is_serial_date = (sample >= _SERIAL_DATE_RANGE[0]) & (sample <= _SERIAL_DATE_RANGE[1])
    if is_serial_date.sum() > 0.9 * np.isfinite(sample).sum():
        # Spreadsheets keep milliseconds. Without rounding, 12:00 could become 11:59:59.999999.
        return np.round((numbers - _UNIX_EPOCH_SERIAL_DATE) * 86_400, 3)
    min_value = np.fmin.reduce(numbers, initial=np.inf)
    max_value = np.fmax.reduce(numbers, initial=0)
    if max(max_value, -min_value) <= _MAX_UNIX_SECONDS:
        return numbers
    seconds = numbers / _infer_units_per_second(numbers, min_value, max_value)
    seconds[np.abs(seconds) > _MAX_UNIX_SECONDS] = np.nan
    return seconds


def _is_plausible_timestamp(values: FloatArray, units_per_second: float) -> BoolArray:
    """Return the mask of the `values` within `PLAUSIBLE_TIMESTAMP_RANGE`, in the given unit."""
    low, high = (bound * units_per_second for bound in PLAUSIBLE_TIMESTAMP_RANGE)
    return (values > low) & (values < high)


def _infer_units_per_second(
    numbers: FloatArray, min_value: float, max_value: float
) -> float | FloatArray:
    """Return the divisor that converts `numbers`, from `min_value` to `max_value`, to seconds.

    It is an array if no single unit fits, but over 90% of the positive numbers are plausible in
    some unit. Failing that, it is the smallest power of 1000 that keeps every number within
    `_MAX_UNIX_SECONDS`.
    """
    for unit in _UNITS_PER_SECOND:
        if _is_plausible_timestamp(np.array([min_value, max_value]), unit).all():
            return unit
    unit_masks = [_is_plausible_timestamp(numbers, unit) for unit in _UNITS_PER_SECOND]
    counts = np.count_nonzero(unit_masks, axis=1)
    if counts.sum() > 0.9 * np.count_nonzero(numbers > 0):  # 0 and -1 are placeholders.
        # Concatenated logs keep their own units, and any other value gets the most frequent unit.
        return np.select(unit_masks, _UNITS_PER_SECOND, _UNITS_PER_SECOND[int(counts.argmax())])
    return float(1000 ** np.ceil(np.log10(max(max_value, -min_value) / _MAX_UNIX_SECONDS) / 3))


def _parse_compact_dates(numbers: FloatArray) -> FloatArray:
    """Convert `numbers` of the form YYYYMMDD[HH[MM[SS]]] to seconds, and any other to NaN."""
    multipliers = np.select([numbers < 1e8, numbers < 1e10, numbers < 1e12], [1e6, 1e4, 100], 1)
    padded = numbers * multipliers
    is_in_range = (padded >= 1900e10) & (padded < 2100e10) & (numbers == np.floor(numbers))
    digits = np.where(is_in_range, padded, 0).astype(np.int64)
    month, day, hour, minute, second = (digits // 10**power % 100 for power in (8, 6, 4, 2, 0))
    months = ((digits // 10**10 - 1970) * 12 + month - 1).astype("datetime64[M]")
    days = months.astype("datetime64[D]") + (day - 1)
    is_valid_date = (month >= 1) & (month <= 12) & (days.astype("datetime64[M]") == months)
    is_valid_time = (hour < 24) & (minute < 60) & (second < 60)
    seconds = days.astype(np.int64) * 86_400 + hour * 3600 + minute * 60 + second
    return np.where(is_in_range & is_valid_date & is_valid_time, seconds, np.nan)


def _parse_with_inferred_format(texts: pa.StringArray) -> tuple[list[FloatArray], bool | None]:
    """Return the `interpretations` and `is_day_first` of `ParsedTimestamps` for `texts`."""
    numbers = parse_numbers(texts)
    if np.isfinite(numbers).sum() * 2 > len(texts):
        numbers[to_mask(pc.match_substring_regex(texts, _ROUNDED_TIMESTAMP_PATTERN))] = np.nan
        return [_convert_to_seconds(numbers)], None
    texts = pc.replace_substring_regex(texts, r"\p{Zs}", " ")  # Such as no-break spaces.
    texts = pc.replace_substring_regex(texts, _REDUNDANT_TEXT_PATTERN, "")
    texts = pc.replace_substring_regex(texts, r"(:\d\d)([+-]\d\d:?\d\d)$", r"\1 \2")
    formats = ["ISO8601", *_DATETIME_FORMATS, *_append_time_formats(_UNAMBIGUOUS_DATE_FORMATS)]
    seconds = _parse_with_formats(texts, formats)
    is_unparsed = np.isnan(seconds)
    month_first, day_first = (
        np.where(is_unparsed, _parse_with_formats(texts, _append_time_formats(dates)), seconds)
        for dates in (_MONTH_FIRST_FORMATS, _DAY_FIRST_FORMATS)
    )
    month_first_failures = np.isnan(month_first).sum()
    day_first_failures = np.isnan(day_first).sum()
    if day_first_failures < month_first_failures:
        return [day_first], True
    if month_first_failures < day_first_failures:
        return [month_first], False
    are_equal = np.array_equal(month_first, day_first, equal_nan=True)
    return [month_first] if are_equal else [month_first, day_first], None


def _append_time_formats(date_formats: Sequence[str]) -> list[str]:
    """Return each of `date_formats` alone, and followed by each format for the time of day."""
    return [date_format + suffix for date_format in date_formats for suffix in _TIME_OF_DAY_FORMATS]


def _parse_with_formats(texts: pa.StringArray, formats: list[str]) -> FloatArray:
    """Parse each of `texts` to seconds with the first of `formats` that matches it, or to NaN.

    For speed, a format is skipped if it matches nothing in a sample of the unparsed values.
    """
    import pandas as pd

    epoch = pd.Timestamp(0, tz="UTC").as_unit("s")  # Nanoseconds would overflow after 2262.
    series = texts.to_pandas()
    seconds = np.full(len(texts), np.nan)

    def parse_rows(rows: np.ndarray, date_format: str) -> FloatArray:
        try:
            times = pd.to_datetime(series.iloc[rows], format=date_format, errors="coerce", utc=True)
        except ValueError as error:
            raise InputError(f"date_format: {error}") from None
        return np.asarray((times - epoch).dt.total_seconds(), np.float64)

    for date_format in formats:
        unparsed_rows = np.flatnonzero(np.isnan(seconds))
        sample_rows = unparsed_rows[:: _get_sample_stride(len(unparsed_rows))]
        if len(sample_rows) and not np.isnan(parse_rows(sample_rows, date_format)).all():
            seconds[unparsed_rows] = parse_rows(unparsed_rows, date_format)
    return seconds
