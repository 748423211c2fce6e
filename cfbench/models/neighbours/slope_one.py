"""The Slope One model, with item deviations computed on demand."""

from typing import override

import numpy as np

from cfbench._arrays import Array, FloatArray, IndexArray, IntArray, iter_chunks
from cfbench._compute.cooccurrence import accumulate_row_product
from cfbench._compute.jit import jit_inline, jit_kernel
from cfbench._runtime.parallel import partition_by_size, run_blocks_sequential
from cfbench.data.interactions import Pairs, Ratings, lookup
from cfbench.models.base import Model, Parameters
from cfbench.models.neighbours.row_batching import (
    CsrTransposePair,
    GroupedQueries,
    group_ratings_by_item,
    run_grouped_queries,
    validate_transpose_pair,
)
from cfbench.models.tags import Tags

_COUNT, _TOTAL = range(2)  # The last axis of `sums` and of `totals`.


class SlopeOne(Model[Parameters]):
    """The user's mean plus the mean deviation between this item and those that the user rated.

    A deviation is the mean difference of two items over the users who rated both (Lemire and
    Maclachlan, 2005). It predicts μ if the user or the item is unknown.
    """

    tags = Tags(surprise_class="SlopeOne", scores_per_block=4_000_000)
    state_names = ("mean", "by_user", "by_item", "user_means")

    @override
    def fit(self, ratings: Ratings) -> None:
        self.mean = ratings.mean
        self.by_user, self.by_item = ratings.by_user, ratings.by_item
        self.user_means = ratings.by_user.compute_row_means()

    @override
    def validate_state(self, n_users: int, n_items: int) -> None:
        validate_transpose_pair(self.by_user, self.by_item, n_users, n_items)

    @override
    def predict(self, pairs: Pairs) -> FloatArray:
        predictions = run_grouped_queries(
            x_indices=pairs.items,
            y_indices=pairs.users,
            ratings_by_x=self.by_item,
            ratings_by_y=self.by_user,
            query_kernel=_compute_mean_deviations,
            allocate_buffers=self._allocate_buffers,
        )
        for rows in iter_chunks(len(pairs)):
            chunk = pairs.select_rows(rows)
            means = np.where(chunk.known, lookup(self.user_means, chunk.users), self.mean)
            predictions[rows] = means + np.nan_to_num(predictions[rows])
        return predictions

    @override
    def score_users(self, users: IndexArray, n_items: int) -> Array:
        """Score all items by traversing the ratings from `users`, which is fast on sparse data."""
        indptr, rows, _ = group_ratings_by_item(users, self.by_user, n_items)
        totals = np.zeros((len(users), n_items, 2))
        ratings = (self.by_item.arrays, self.by_user.arrays)
        arguments = (indptr, rows, totals, ratings, *self._allocate_buffers())
        run_blocks_sequential(partition_by_size(n_items, 256), _accumulate_deviations, *arguments)
        means = lookup(self.user_means, users, self.mean)[:, None]
        return np.asarray(means + totals[..., _TOTAL] / np.maximum(totals[..., _COUNT], 1))

    def _allocate_buffers(self) -> tuple[Array, ...]:
        """Allocate the kernels' `sums`, and `touched`, which lists the rows of `sums` in use."""
        return np.zeros((len(self.by_item), 2)), np.empty(len(self.by_item) + 1, np.int32)


@jit_inline
def _add_difference(sums: FloatArray, j: int, r_i: float, r_j: float) -> bool:
    """Add one user's r_i − r_j to `sums[j]`. Return whether it is the first for item `j`."""
    sums[j, _COUNT] += 1
    sums[j, _TOTAL] += r_i - r_j
    return bool(sums[j, _COUNT] == 1)


@jit_kernel
def _compute_mean_deviations(
    start: int,
    stop: int,
    queries: GroupedQueries,
    out: FloatArray,
    ratings: CsrTransposePair,
    sums: FloatArray,
    touched: IndexArray,
) -> None:
    """Write to `out` the mean deviation between each query's item and its user's rated items.

    Only the queries of the items in [start, stop) are processed. The result is NaN if the item has
    no user in common with any of the rated items.
    """
    by_item, by_user = ratings
    user_indptr, item_indices, _ = by_user
    query_indptr, query_indices, query_users = queries
    for i in range(start, stop):
        if query_indptr[i] == query_indptr[i + 1]:
            continue
        n_touched = accumulate_row_product(by_item, i, by_user, _add_difference, sums, touched)
        for j in touched[:n_touched]:
            sums[j, _TOTAL] /= sums[j, _COUNT]
            sums[j, _COUNT] = 1
        for query in query_indices[query_indptr[i] : query_indptr[i + 1]]:
            u, total, count = query_users[query], 0.0, 0.0
            for entry in range(np.uintp(user_indptr[u]), np.uintp(user_indptr[u + 1])):
                total += sums[np.uintp(item_indices[entry]), _TOTAL]
                count += sums[np.uintp(item_indices[entry]), _COUNT]
            out[query] = total / count
        for j in touched[:n_touched]:
            sums[j, _COUNT] = sums[j, _TOTAL] = 0


@jit_kernel
def _accumulate_deviations(
    start: int,
    stop: int,
    item_indptr: IntArray,
    user_rows: IntArray,
    totals: FloatArray,
    ratings: CsrTransposePair,
    sums: FloatArray,
    touched: IndexArray,
) -> None:
    """Add every item's deviation from each item i in [start, stop) to the totals of i's users.

    `item_indptr` and `user_rows` list, in CSR form, the rows of `totals` whose users rated i.
    """
    by_item, by_user = ratings
    for i in range(start, stop):
        if item_indptr[i] == item_indptr[i + 1]:
            continue
        n_touched = accumulate_row_product(by_item, i, by_user, _add_difference, sums, touched)
        for entry in range(item_indptr[i], item_indptr[i + 1]):
            row = user_rows[entry]
            for j in touched[:n_touched]:
                totals[row, j, _COUNT] += 1
                totals[row, j, _TOTAL] -= sums[j, _TOTAL] / sums[j, _COUNT]
        for j in touched[:n_touched]:
            sums[j, _COUNT] = sums[j, _TOTAL] = 0
