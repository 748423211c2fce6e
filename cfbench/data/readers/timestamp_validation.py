"""Validation of the timestamps in a training table."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from cfbench._arrays import BoolArray, FloatArray
from cfbench._formatting.text import format_count
from cfbench.config.data import DataSettings
from cfbench.config.split import format_timestamp
from cfbench.data.dataset import NO_TIME_COLUMN_REASON
from cfbench.data.readers.records import Records
from cfbench.data.readers.timestamps import ParsedTimestamps, infer_numeric_date_format
from cfbench.data.readers.validation import MIN_ROWS_FOR_PATTERN
from cfbench.data.time_outliers import find_time_outliers
from cfbench.errors import InputError

_DROP_HINT = "set `invalid: drop` (--invalid drop) to drop such rows"
_KEEP_HINT = "If the times are correct, set `time_outliers: keep` (--time-outliers keep)"


class TimestampValidationResult(NamedTuple):
    """The outcome of `validate_timestamps`.

    Attributes:
        records: The input, without the rows that `invalid: drop` removes.
        unusable_reason: Why the timestamps cannot be used, or an empty string if they can.
        notes: Messages for the user.
    """

    records: Records
    unusable_reason: str = ""
    notes: Sequence[str] = ()


def validate_timestamps(
    records: Records, settings: DataSettings, *, require_timestamps: bool, raise_on_outliers: bool
) -> TimestampValidationResult:
    """Drop or reject the rows with invalid timestamps, or return why the column cannot be used.

    Args:
        records: The rows of one table.
        settings: The `data` section that they were read with.
        require_timestamps: Whether an invalid row or column raises InputError, instead of making
            the timestamps unusable.
        raise_on_outliers: Whether an outlier raises InputError even without `require_timestamps`.
    """

    def reject_timestamps(reason: str, is_fatal: bool) -> TimestampValidationResult:
        if is_fatal:
            raise InputError(reason)
        return TimestampValidationResult(records, reason)

    if records.time_column_error:
        return reject_timestamps(records.time_column_error, require_timestamps)
    if records.timestamps is None and settings.layout != "rows":
        return TimestampValidationResult(records, f"`layout: {settings.layout}` has no times")
    if name := records.unused_date_column:
        reason = (
            f"'{name}' is not a recognised name. If it is the time, set `columns: {{time: {name}}}`"
        )
        note = f"{records.source_name} has no time column: {reason}"
        return TimestampValidationResult(records, reason, [note])
    if records.timestamps is None:
        return TimestampValidationResult(records, NO_TIME_COLUMN_REASON)
    is_unparsable = np.isnan(records.timestamps.interpretations[0])
    # A column that is mostly unparsable has another format, or holds no times at all.
    is_mostly_parsed = bool(is_unparsable.mean() <= 0.5)
    can_drop = is_mostly_parsed or (require_timestamps and not is_unparsable.all())
    if can_drop and settings.invalid == "drop":
        records = records.select_rows(~is_unparsable)
    elif is_unparsable.any():
        is_configured = bool(settings.date_format or settings.columns.time)
        reason = _describe_unparsable_timestamps(records, is_unparsable, can_drop)
        return reject_timestamps(reason, require_timestamps if is_mostly_parsed else is_configured)

    assert records.timestamps is not None
    seconds, *other_interpretations = records.timestamps.interpretations
    if other_interpretations:
        return TimestampValidationResult(
            records,
            f"day and month cannot be told apart in '{records.timestamps.error_example}'; "
            "set `date_format`, for example to %d/%m/%Y",
        )
    notes = []
    if records.timestamps.has_unknown_unit:
        if reason := _describe_unknown_unit(records, seconds):
            return reject_timestamps(reason, require_timestamps)
        notes.append(
            f"{records.source_name}: the times in '{records.detected_schema['time']}' are not "
            "dates, and were read as seconds. For another unit, set `date_format: days` or "
            "`date_format: hours`"
        )
    if settings.time_outliers == "keep" or not (is_outlier := find_time_outliers(seconds)).any():
        return TimestampValidationResult(records, notes=notes)
    row_index = int(is_outlier.argmax())
    inliers = seconds[~is_outlier]
    example = format_timestamp(seconds[row_index])
    summary = (
        f"{format_count(int(is_outlier.sum()), 'row')} with an outlying time, such as {example}; "
        f"the other rows run from {format_timestamp(inliers.min())} to "
        f"{format_timestamp(inliers.max())}"
    )
    if settings.invalid == "drop":
        notes.append(f"{records.source_name}: dropped {summary}. {_KEEP_HINT}")
        return TimestampValidationResult(records.select_rows(~is_outlier), notes=notes)
    location = records.locate_row(row_index)
    reason = f"{location}: found {summary}. Correct the file, or {_DROP_HINT}. {_KEEP_HINT}"
    # An outlier must not decide which rating of a duplicate pair is the latest.
    masked_timestamps = ParsedTimestamps([np.where(is_outlier, np.nan, seconds)], example)
    records = replace(records, timestamps=masked_timestamps)
    return reject_timestamps(reason, require_timestamps or raise_on_outliers)


def _describe_unparsable_timestamps(
    records: Records, is_unparsable: BoolArray, can_drop: bool
) -> str:
    """Return an error message, which suggests `invalid: drop` only if `can_drop` is true."""
    assert records.timestamps is not None
    drop_hint = f", or {_DROP_HINT}" if can_drop else ""
    return (
        f"{records.locate_row(int(is_unparsable.argmax()))}: {is_unparsable.sum():,} of its times "
        f"cannot be read, such as '{records.timestamps.error_example[:60]}'. Correct them, or set "
        f"`date_format` (for example %d/%m/%Y){drop_hint}. To use no times, set "
        "`columns: {time: null}`"
    )


def _describe_unknown_unit(records: Records, numbers: FloatArray) -> str:
    """Return an error message if `numbers` are implausible as seconds, or else an empty string.

    Numbers without ties are accepted as a sequence counter.
    """
    if len(numbers) < MIN_ROWS_FOR_PATTERN:
        return ""
    unique_values = np.unique(numbers)
    date_format = infer_numeric_date_format(unique_values)
    low, high = np.quantile(numbers, [0.05, 0.95])
    if not date_format and (high - low >= 86_400 or len(unique_values) == len(numbers)):
        return ""
    example = date_format or "%y%m%d"
    return (
        f"{records.source_name}: the times in '{records.detected_schema['time']}' run from "
        f"{unique_values[0]:.15g} to {unique_values[-1]:.15g}, which are not Unix times. For "
        f'dates, set `date_format`, for example to "{example}" (--date-format {example}). For a '
        "counter, set its unit: `date_format: days` (--date-format days), hours or seconds. "
        "Otherwise name another time column with `columns`, or set `columns: {time: null}`"
    )
