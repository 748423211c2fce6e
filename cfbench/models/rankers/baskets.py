"""Histories as sequences of baskets, for the sequential rankers."""

import math
from copy import replace
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from cfbench._arrays import FloatArray, IntArray
from cfbench.data.histories import Histories
from cfbench.data.sparse import CsrMatrix
from cfbench.models.rankers.base import RankerParameters

UNORDERED_DATA_MESSAGE = (
    "No user has events at two different timestamps, so the model lists the popular items. "
    "It needs times, or `layout: sequences`."
)


def count_weighted_baskets(decay: float, min_weight: float) -> int | None:
    """Return a bound on the number of baskets n with `decay`^n >= `min_weight`, or None if 1."""
    if decay == 1:
        return None
    return int(math.log(min_weight) / math.log(decay)) + 2 if decay else 1


def compute_event_weights(
    params: RankerParameters,
    histories: Histories,
    query_timestamps: FloatArray | None,
    decay: float = 1,
) -> CsrMatrix:
    """Return each event's confidence times `decay`^(later baskets), with a row per history.

    Repeated events with one item remain separate entries.
    """
    unmerged = replace(histories, may_have_duplicates=False)
    events = params.compute_confidence_weights(unmerged, query_timestamps)
    return replace(events, values=events.values * float(decay) ** histories.steps_back)


@dataclass(frozen=True, eq=False)
class Baskets:
    """Each user's events, grouped by timestamp. Without timestamps, each event is a basket.

    Attributes:
        user_indptr: User u's baskets are `user_indptr[u]:user_indptr[u + 1]`, the oldest first.
        events: A row per basket, with its items and their weights.
    """

    user_indptr: IntArray
    events: CsrMatrix

    @classmethod
    def from_histories(cls, histories: Histories, event_weights: FloatArray) -> Baskets:
        is_basket_start = np.diff(histories.steps_back, prepend=-1) != 0
        is_basket_start[histories.starts[:-1][histories.event_counts > 0]] = True
        basket_indptr = np.append(np.flatnonzero(is_basket_start), len(is_basket_start))
        events = CsrMatrix(basket_indptr, histories.items, event_weights)
        return cls(basket_indptr.searchsorted(histories.starts), events)

    @cached_property
    def user_indices(self) -> IntArray:
        """The user index of each basket."""
        return np.arange(len(self.user_indptr) - 1).repeat(np.diff(self.user_indptr))

    @cached_property
    def size_normalization(self) -> FloatArray:
        """1 / √n for each event in a basket of n events, so that large baskets do not dominate."""
        return self.events.broadcast_rows(self.events.row_lengths**-0.5)
