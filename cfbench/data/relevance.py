"""The default relevance threshold, for an experiment that does not set `ranking.relevant`."""

import numpy as np

from cfbench._arrays import Array, FloatArray


def infer_relevance_threshold(values: FloatArray, scale: tuple[float, float] | None) -> float:
    """Return the minimum rating in the top quarter of the scale, such as 4 of 5 stars.

    If `scale` is None, it is the range of `values` without outliers.
    """
    levels, counts = np.unique(values, return_counts=True)
    low, high = scale or _compute_trimmed_range(levels, counts)
    threshold = low + 0.75 * (high - low)
    for step in (1, 0.5):  # Round up to whole or half stars: 4 instead of 3.875.
        if not (levels % step).any():
            return float(np.ceil(threshold / step) * step)
    return threshold


def _compute_trimmed_range(levels: FloatArray, counts: Array) -> tuple[float, float]:
    """Return the range of the ratings without a few outliers, such as a mistyped 6 or 44.

    `levels` are the distinct ratings in ascending order, and `counts` their frequencies.
    """
    total = counts.sum()
    n_trimmed = max(min(total // 40, 5), total // 500)
    first, last = np.searchsorted(counts.cumsum(), [n_trimmed, total - 1 - n_trimmed], "right")
    # The lowest level of a real scale is often rare, so retain it if it is at most one step away.
    if 0 < first < last and levels[first] - levels[first - 1] <= levels[first + 1] - levels[first]:
        first -= 1
    return float(levels[first]), float(levels[last])
