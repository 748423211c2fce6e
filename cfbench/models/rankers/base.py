"""The base class and parameters of the rankers, which convert interactions to confidences.

An interaction's confidence is its rating or weight, transformed by `values` and decayed by
`half_life`. The rankers' formulas write it as x_ui.
"""

from copy import replace
from functools import partial
from typing import override

import numpy as np
from pydantic import Field

from cfbench._arrays import FloatArray
from cfbench.data.histories import Histories
from cfbench.data.interactions import Ratings
from cfbench.data.sparse import CsrMatrix
from cfbench.data.weights import ValueMode, transform_values
from cfbench.errors import ModelError
from cfbench.models.base import Parameters, Ranker
from cfbench.models.tags import Tags

SECONDS_PER_DAY = 86_400


class RankerParameters(Parameters):
    """The parameters that define an interaction's confidence."""

    values: ValueMode = Field(
        default="auto",
        description="ones, log or raw: v counts as 1, log(1 + v) or v; auto: by `events`",
    )
    half_life: float | None = Field(
        default=None, gt=0, description="the half-life of a weight, in days; unset: no decay"
    )

    def compute_confidence_weights(
        self, histories: Histories, query_timestamps: FloatArray | None
    ) -> CsrMatrix:
        """Return the confidence of each distinct item of each history, with a row per history.

        Ages are measured from `query_timestamps`. Without timestamps there is no decay.
        """
        distinct = histories.deduplicated
        confidences = transform_values(distinct.values, self.values, distinct.weight_unit)
        if self.half_life and distinct.times is not None and query_timestamps is not None:
            ages = query_timestamps.repeat(distinct.event_counts) - distinct.times
            confidences = confidences * compute_time_decay(ages, self.half_life)
        return CsrMatrix(distinct.starts, distinct.items, confidences)

    def build_confidence_matrices(self, ratings: Ratings) -> tuple[CsrMatrix, CsrMatrix]:
        """Return the confidences at `ratings.end_timestamp`, by user and by item."""
        transform = partial(transform_values, mode=self.values, weight_unit=ratings.weight_unit)
        if not self.half_life or ratings.times is None:
            weighted = ratings.map_values(transform)
        else:
            decay = compute_time_decay(ratings.end_timestamp - ratings.times, self.half_life)
            weighted = replace(ratings, values=transform(ratings.values) * decay)
        return weighted.by_user, weighted.by_item


class WeightedRanker[P: RankerParameters](Ranker[P]):
    """A ranker that weights interactions by its `values` and `half_life` parameters."""

    @classmethod
    @override
    def resolve_tags(cls, params: P) -> Tags:
        has_decay = params.half_life is not None
        is_binary = params.values in ("auto", "ones") and not has_decay
        return replace(
            cls.tags,
            uses_times=cls.tags.uses_times or has_decay,
            is_additive=cls.tags.is_additive and is_binary,
        )

    @override
    def validate_ratings(self, ratings: Ratings) -> None:
        if self.params.values in ("log", "raw") and (min_rating := ratings.values.min()) < 0:
            raise ModelError(
                f"`values: {self.params.values}` cannot use negative ratings as weights, "
                f"got a rating of {min_rating:g}; use `values: ones`"
            )


def compute_time_decay(age_seconds: FloatArray, half_life_days: float) -> FloatArray:
    """Return 2^(−age / half-life). An age that is NaN or negative is treated as 0."""
    return np.asarray(np.exp2(np.fmax(age_seconds, 0) / (-SECONDS_PER_DAY * half_life_days)))


def compute_row_sums(matrix: CsrMatrix) -> FloatArray:
    """Return the sum of each row. Unlike `CsrMatrix.sum_rows`, this allows empty rows."""
    return _reduce_rows(np.add, matrix.values, matrix)


def normalize_by_row_max(matrix: CsrMatrix) -> FloatArray:
    """Return `matrix.values` divided by the largest magnitude in each row.

    The result does not depend on the scale of a history's weights, or on the history's age.
    """
    row_max = _reduce_rows(np.maximum, np.abs(matrix.values), matrix)
    return np.asarray(matrix.values / matrix.broadcast_rows(np.where(row_max > 0, row_max, 1)))


def _reduce_rows(operation: np.ufunc, entry_values: FloatArray, matrix: CsrMatrix) -> FloatArray:
    """Reduce `entry_values` within each row of `matrix`. An empty row gives 0."""
    results = np.zeros(len(matrix))
    is_nonempty = matrix.starts[1:] > matrix.starts[:-1]
    results[is_nonempty] = operation.reduceat(entry_values, matrix.starts[:-1][is_nonempty])
    return results


def validate_attribute_shape(owner: object, name: str, **axis_sizes: int) -> None:
    """Raise ValueError unless the shape of `owner`'s attribute `name` is `axis_sizes`, in order."""
    if (shape := getattr(owner, name).shape) != tuple(axis_sizes.values()):
        expected = ", ".join(f"{axis}={size}" for axis, size in axis_sizes.items())
        raise ValueError(f"{name} has shape {shape}; expected ({expected})")
