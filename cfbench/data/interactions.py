"""The inputs of a model: training ratings and pairs to predict, with ids as integer indices."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, override

import numpy as np

from cfbench._arrays import Array, BoolArray, Float32Array, FloatArray, IndexArray, IntArray
from cfbench.data.histories import Histories, Queries
from cfbench.data.id_map import IdMap
from cfbench.data.relevance import infer_relevance_threshold
from cfbench.data.sparse import CsrMatrix, freeze_array_fields, group_rows
from cfbench.data.time_range import find_end_time
from cfbench.data.weights import transform_values


def lookup(values: Array, indices: IndexArray, unknown: float = 0.0) -> FloatArray:
    """Return `values[indices]`, with a default for the ids that are not in the training data.

    Args:
        values: A 1-D array with one value per training user, or one per training item.
        indices: User or item indices, such as `pairs.items`. An unknown id has a negative index.
        unknown: The value to return for a negative index.

    Returns:
        A float64 array with the shape of `indices`.
    """
    return np.where(indices >= 0, values.take(indices, mode="clip"), np.float64(unknown))


@dataclass(frozen=True, eq=False)
class Pairs:
    """The (user, item) pairs to predict, as read-only arrays of length `len(pairs)`.

    An id that is not in the training data has a large negative index, so indexing an array with it
    raises IndexError: use `lookup` or `known`. Different unknown ids have different indices, except
    for rare hash collisions.

    Attributes:
        users: Each pair's user index (int32).
        items: Each pair's item index (int32).
        times: Each pair's time in Unix seconds (float64), with NaN where it is unknown. None if
            there are no timestamps.
    """

    users: IndexArray
    items: IndexArray
    times: FloatArray | None = None

    def __post_init__(self) -> None:
        freeze_array_fields(self, users=np.int32, items=np.int32, times=np.float64)

    @staticmethod
    def from_product(user_indices: IndexArray, n_items: int) -> Pairs:
        """Pair each of `user_indices` with every item in `range(n_items)`, in user-major order."""
        item_indices = np.arange(n_items, dtype=np.int32)
        return Pairs(np.repeat(user_indices, n_items), np.tile(item_indices, len(user_indices)))

    def __len__(self) -> int:
        return len(self.users)

    def select_rows(self, rows: Array | slice) -> Pairs:
        """Return the `Pairs` at `rows`, which is an integer array, a boolean mask or a slice."""
        times = None if self.times is None else self.times[rows]
        return Pairs(self.users[rows], self.items[rows], times)

    @property
    def known(self) -> BoolArray:
        """A mask of the pairs whose user and item are both in the training data."""
        return (self.users >= 0) & (self.items >= 0)


@dataclass(frozen=True, eq=False, kw_only=True)
class Ratings(Pairs):
    """The training data, with one row per (user, item) pair.

    Users and items are indexed from 0 by first appearance. A duplicated pair has its latest rating,
    or the sum of its weights; `histories` has the separate events. Models share the arrays and the
    cached properties, and must not modify them.

    Attributes:
        users: Each row's user index, in `range(n_users)` (int32).
        items: Each row's item index, in `range(n_items)` (int32).
        times: Each row's time in Unix seconds (float64), or None if there are no timestamps. The
            history that `with_history` takes has NaN for an event without a time.
        values: Each row's rating, or its weight if `is_implicit` (float64).
        n_users: The number of users.
        n_items: The number of items.
        scale: The minimum and maximum rating: the `scale` setting, or else the range of `values`.
        is_implicit: Whether `values` are weights of interactions, such as play counts.
        weight_unit: The median of `values` if the `events` setting gives event types different
            weights, or else None. If it is set, rankers with `values: auto` use the weights.
        has_explicit_scale: Whether `scale` comes from the `scale` setting.
        has_sequence_layout: Whether `histories` are chronological although `times` is None.
        history_loader: Builds `histories` on first access. If None, they are built from the rows.
        user_map: The mapping of user ids to indices. None if the rows do not come from a split,
            such as the history that `with_history` takes.
        item_map: The mapping of item ids to indices, or None if the ids are not available.
    """

    values: FloatArray
    n_users: int
    n_items: int
    scale: tuple[float, float]
    is_implicit: bool = False
    weight_unit: float | None = None
    has_explicit_scale: bool = False
    has_sequence_layout: bool = False
    history_loader: Callable[[], Histories] | None = None
    user_map: IdMap | None = None
    item_map: IdMap | None = None

    @override
    def __post_init__(self) -> None:
        super().__post_init__()
        freeze_array_fields(self, values=np.float64)

    @property
    def user_ids(self) -> list[str] | None:
        """The id of each user index. It is None for the history that `with_history` takes."""
        return None if self.user_map is None else self.user_map.id_list[: self.n_users]

    @property
    def item_ids(self) -> list[str] | None:
        """The id of each item index, for joining item metadata. None if `item_map` is None."""
        return None if self.item_map is None else self.item_map.id_list[: self.n_items]

    @cached_property
    def mean(self) -> float:
        """The mean of `values`."""
        return float(self.values.mean())

    @cached_property
    def variance(self) -> float:
        """The population variance of `values`."""
        return float(self.values.var())

    @cached_property
    def relevance_threshold(self) -> float:
        """The minimum rating in the top quarter of the scale, or -inf for implicit feedback.

        It does not depend on the `ranking.relevant` setting.
        """
        if self.is_implicit:
            return -np.inf
        scale = self.scale if self.has_explicit_scale else None
        return infer_relevance_threshold(self.values, scale)

    @property
    def is_ordered(self) -> bool:
        """Whether the order of the events in `histories` is chronological."""
        return self.times is not None or self.has_sequence_layout

    @cached_property
    def histories(self) -> Histories:
        """Each user's events, oldest first, with any duplicates that the split preserved."""
        if self.history_loader:
            return self.history_loader()
        order = slice(None) if self.times is None else np.argsort(self.times, stable=True)
        sorted_pairs = self.select_rows(order)
        return Histories.from_events(
            sorted_pairs.users,
            self.n_users,
            sorted_pairs.items,
            self.values[order],
            sorted_pairs.times,
            is_implicit=self.is_implicit,
            may_have_duplicates=False,
            weight_unit=self.weight_unit,
        )

    @cached_property
    def end_timestamp(self) -> float:
        """The reference time for event ages, in Unix seconds, or NaN if there are no timestamps.

        It is the latest timestamp that is not isolated from the rest. Later rows have age 0.
        """
        timestamps = np.zeros(0) if self.times is None else self.times[~np.isnan(self.times)]
        return find_end_time(timestamps) if len(timestamps) else np.nan

    def build_queries(self, user_indices: IndexArray) -> Queries:
        """Build a query at `end_timestamp` for each of `user_indices`, with its history here."""
        moments = None if self.times is None else np.full(len(user_indices), self.end_timestamp)
        changed = np.zeros(len(user_indices), bool)
        return Queries(user_indices, self.histories.select_users(user_indices), changed, moments)

    def map_values(self, function: Callable[[FloatArray], FloatArray], **changes: Any) -> Ratings:
        """Return a copy with transformed `values`, which shares the index arrays of this one.

        Args:
            function: An elementwise function. It is applied to `by_user` and `by_item` too, so that
                they need not be sorted again, but not to the result of `history_loader`.
            **changes: Other attributes to replace.
        """
        mapped = replace(self, values=function(self.values), **changes)
        for name, matrix in [("by_user", self.by_user), ("by_item", self.by_item)]:
            vars(mapped)[name] = replace(matrix, values=function(matrix.values))
        return mapped

    @cached_property
    def binarized(self) -> Ratings:
        """A copy in which every entry of `values` is 1."""
        return self.map_values(np.ones_like)

    def replace_histories(self, histories: Histories) -> Ratings:
        """Return the ratings in `histories`, a user for each, with this item index and scale."""
        merged = histories.deduplicated
        return replace(
            self,
            users=merged.users.astype(np.int32),
            items=merged.items,
            times=merged.times,
            values=merged.values,
            n_users=len(merged),
            user_map=None,
            history_loader=lambda: histories,
        )

    @cached_property
    def weighted_item_counts(self) -> FloatArray:
        """`item_counts`, where a row counts log2(1 + value / `weight_unit`) if that is set."""
        if self.weight_unit is None:
            return self.item_counts.astype(float)
        weights = transform_values(self.values, "auto", self.weight_unit)
        return np.asarray(np.bincount(self.items, weights, self.n_items), float)

    @cached_property
    def popularity(self) -> Float32Array:
        """`weighted_item_counts / n_users`: if unweighted, the fraction of users with each item."""
        return (self.weighted_item_counts / self.n_users).astype(np.float32)

    @cached_property
    def items_by_count(self) -> IndexArray:
        """The item indices by descending `item_counts`, with ties in index order."""
        return np.argsort(-self.item_counts, stable=True).astype(np.int32)

    @cached_property
    def items_by_popularity(self) -> IndexArray:
        """The item indices by descending `popularity`, with ties in index order."""
        return np.argsort(-self.popularity, stable=True).astype(np.int32)

    @cached_property
    def by_user(self) -> CsrMatrix:
        """The ratings as a CSR matrix with a row per user. Its `others` are item indices."""
        starts, rows = group_rows(self.users, self.n_users)
        return CsrMatrix(starts, self.items[rows], self.values[rows])

    @cached_property
    def by_item(self) -> CsrMatrix:
        """The ratings as a CSR matrix with a row per item. Its `others` are user indices."""
        starts, rows = group_rows(self.items, self.n_items)
        return CsrMatrix(starts, self.users[rows], self.values[rows])

    @cached_property
    def user_counts(self) -> IntArray:
        """The number of rows of each user, up to the last user that has a row."""
        return np.bincount(self.users, minlength=self.n_users)

    @cached_property
    def item_counts(self) -> IntArray:
        """The number of rows of each item."""
        return np.bincount(self.items, minlength=self.n_items)
