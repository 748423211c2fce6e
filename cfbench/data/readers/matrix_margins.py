"""Detection of matrix margins: rows or columns of aggregates, such as each user's mean rating."""

import re

import numpy as np

from cfbench._arrays import BoolArray, FloatArray, IntArray
from cfbench.data.readers.column_mapping import normalize_name

_MARGIN_NAME_PATTERN = re.compile(
    r"(grand|row|col|column|user|item|ratings?)?"
    r"(total|sum|all|average|avg|mean|median|count|std|stdev)s?(of)?(ratings?|scores?)?"
)
_MAX_MARGINS_PER_EDGE = 4
_MIN_NONZERO_VALUES = 5  # Fewer could equal an aggregate by chance.
_TOLERANCE = 0.0501  # The error of rounding to one decimal.


def is_margin_name(name: str) -> bool:
    """Return whether `name` labels an aggregate, as "Total" and "Average rating" do."""
    return bool(_MARGIN_NAME_PATTERN.fullmatch(normalize_name(name)))


def find_margin_column(
    row_indices: IntArray, column_indices: IntArray, values: FloatArray
) -> int | None:
    """Return the index of a column near either edge that aggregates the inner columns, or None.

    The arguments are the rated cells in COO format. Swap `row_indices` and `column_indices` to
    find a margin row.
    """
    if not len(values):
        return None
    last_column = int(column_indices.max())
    for offset in range(min(_MAX_MARGINS_PER_EDGE, last_column // 2)):
        left, right = offset, last_column - offset
        for column, inner_mask in ((right, column_indices < right), (left, column_indices > left)):
            if _is_row_aggregate(row_indices, values, column_indices == column, inner_mask):
                return column
    return None


def _is_row_aggregate(
    row_indices: IntArray, values: FloatArray, margin_mask: BoolArray, inner_mask: BoolArray
) -> bool:
    """Return whether the `margin_mask` cells are each row's count, sum or mean of `inner_mask`."""
    row_count = int(row_indices.max()) + 1
    margin_rows, margin_values = row_indices[margin_mask], values[margin_mask]
    inner_rows = row_indices[inner_mask]
    counts = np.bincount(inner_rows, minlength=row_count)
    # A margin has a value for every row with ratings. A sparse or constant match could be chance.
    is_sparse = counts[margin_rows].sum() < counts.sum()
    if is_sparse or np.count_nonzero(margin_values) < _MIN_NONZERO_VALUES:
        return False
    if not np.ptp(margin_values):
        return False
    sums = np.bincount(inner_rows, values[inner_mask], row_count)
    means = sums / np.maximum(counts, 1)
    aggregates = [counts, sums]
    # If every row is constant, every column equals the mean.
    if (values[inner_mask] != means[inner_rows]).any():
        aggregates.append(means)
    return any(
        np.abs(margin_values - aggregate[margin_rows]).max() <= _TOLERANCE
        for aggregate in aggregates
    )
