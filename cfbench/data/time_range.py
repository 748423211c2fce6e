"""The start and end of a log, ignoring isolated timestamps at either end."""

import numpy as np

from cfbench._arrays import FloatArray

_DENSITY_RATIO = 50
_MAX_ISOLATED_ROWS = 2000


def find_end_time(timestamps: FloatArray) -> float:
    """Return the latest timestamp that is not isolated. Ages and periods count back from it.

    The last n rows are isolated if the gap before them is longer than the time that the 50·n rows
    before the gap span. Callers treat such rows as if they occurred at the returned time.
    """
    tail_size = min(len(timestamps), (_DENSITY_RATIO + 1) * _MAX_ISOLATED_ROWS + 1)
    latest = np.sort(np.partition(timestamps, -tail_size)[-tail_size:])[::-1]
    counts = np.arange(1, (tail_size - 1) // (_DENSITY_RATIO + 1) + 1)
    gaps = latest[counts - 1] - latest[counts]
    spans = latest[counts] - latest[counts * (_DENSITY_RATIO + 1)]
    return float(latest[counts[gaps > spans].max(initial=0)])


def find_start_time(timestamps: FloatArray) -> float:
    """Return the earliest timestamp that is not isolated, by the rule of `find_end_time`."""
    return -find_end_time(-timestamps)
