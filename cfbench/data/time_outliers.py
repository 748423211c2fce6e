"""Detection of timestamps that are isolated from the rest of a table."""

import numpy as np

from cfbench._arrays import BoolArray, FloatArray
from cfbench.data.readers.timestamps import PLAUSIBLE_TIMESTAMP_RANGE

_MIN_GAP_SECONDS = 28 * 86_400
_MIN_IMPLAUSIBLE_GAP_TO_SPAN_RATIO = 0.5
_MIN_LATE_GAP_TO_SPAN_RATIO = 0.25
_MIN_EARLY_GAP_TO_SPAN_RATIO = 4  # Real logs often start with a few rows, years before the rest.
_MIN_GAP_TO_INNER_GAP_RATIO = 10


def find_time_outliers(timestamps: FloatArray) -> BoolArray:
    """Return a mask of the `timestamps` (no NaN) that an outlier gap separates from the core.

    The core excludes 1% of the rows at each end (up to 5 rows in a small table). If the median is
    within `PLAUSIBLE_TIMESTAMP_RANGE`, it also excludes any number of rows outside that range,
    since placeholders such as 1970-01-01 can be frequent.
    """
    sorted_times, row_count = np.sort(timestamps), len(timestamps)
    if row_count < 3 or np.diff(sorted_times).max() <= _MIN_GAP_SECONDS:
        return np.zeros(row_count, bool)
    tail_count = max(row_count // 100, min(5, row_count // 20))
    low, high = PLAUSIBLE_TIMESTAMP_RANGE
    if not low <= sorted_times[row_count // 2] <= high:
        low, high = -np.inf, np.inf
    start = max(tail_count, int(np.searchsorted(sorted_times, low)))
    stop = min(row_count - tail_count, int(np.searchsorted(sorted_times, high, "right")))
    core_start, core_end = sorted_times[start], sorted_times[stop - 1]
    latest = _find_last_inlier(sorted_times[start:], core_end, high, _MIN_LATE_GAP_TO_SPAN_RATIO)
    negated_times = -sorted_times[:stop][::-1]
    earliest = -_find_last_inlier(negated_times, -core_start, -low, _MIN_EARLY_GAP_TO_SPAN_RATIO)
    return (timestamps < earliest) | (timestamps > latest)


def _find_last_inlier(
    sorted_times: FloatArray, core_end: float, max_plausible_time: float, min_span_ratio: float
) -> float:
    """Return the time before the first outlier gap after `core_end`, or else the last time.

    A gap is compared with the span before it, which makes the test independent of the table's
    duration, and with the largest gap before it, which accepts sparse tails and bursty logs. A gap
    that ends after `max_plausible_time` only needs `_MIN_IMPLAUSIBLE_GAP_TO_SPAN_RATIO`.
    """
    gaps = np.diff(sorted_times)
    for index in np.flatnonzero((gaps > _MIN_GAP_SECONDS) & (sorted_times[:-1] >= core_end)):
        gap, span = gaps[index], sorted_times[index] - sorted_times[0]
        if sorted_times[index + 1] > max_plausible_time:
            is_outlier_gap = gap > _MIN_IMPLAUSIBLE_GAP_TO_SPAN_RATIO * span
        else:
            is_outlier_gap = gap > min_span_ratio * span > 0 and (
                gap > _MIN_GAP_TO_INNER_GAP_RATIO * gaps[:index].max()
            )
        if is_outlier_gap:
            return float(sorted_times[index])
    return float(sorted_times[-1])
