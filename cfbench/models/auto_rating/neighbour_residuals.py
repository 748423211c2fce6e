"""A user's residuals on very similar items, which a low-rank model cannot distinguish.

Two items are similar if the same users rated them, as with a film and its sequel. The similarity is
the shrunk cosine between their sets of users.
"""

from collections.abc import Callable

import numpy as np

from cfbench._arrays import CsrArrays, FloatArray, IndexArray, IntArray
from cfbench._compute.cooccurrence import accumulate_row_product
from cfbench._compute.jit import jit_inline, jit_kernel
from cfbench._runtime.parallel import partition_by_cost, run_blocks_parallel
from cfbench.data.interactions import Pairs, Ratings
from cfbench.data.sparse import CsrMatrix, group_rows
from cfbench.models.neighbours.row_batching import CsrTransposePair

_SHRINKAGE = 5.0  # Added to each item's rating count in the cosine's denominator.
_DAMPING = np.array([0.1, 0.01])  # Added to the sums of similarity² and of similarity⁴.
# Pairs grouped by item (or by user): the indptr, each pair's user (or item), and its output row.
# With s as the similarity and r as the residual, that row is (Σ s²r, Σ s⁴r, Σ s², Σ s⁴).
type _GroupedPairs = tuple[IntArray, IndexArray, FloatArray]


def compute_neighbour_residuals(
    pairs: Pairs, train: Ratings, residuals: CsrMatrix
) -> tuple[FloatArray, FloatArray]:
    """Average the residuals of each pair's user on other items, weighted by item similarity.

    Args:
        pairs: The pairs to compute features for. One with an unknown user or item gets zeros.
        train: The ratings that define the similarities.
        residuals: A row of residuals per user.

    Returns:
        The damped weighted means, and the sums of the weights. Each has a row per pair, and two
        columns: for weights of similarity², and of similarity⁴.
    """
    rows = np.flatnonzero(pairs.known)
    users, items = pairs.users[rows], pairs.items[rows]
    by_item, by_user = train.by_item, train.by_user
    # An item's similarities cost one step per rating of each of its users. Similarity is symmetric,
    # so computing them for the pairs' items, or for their users' items, gives the same result.
    item_costs = by_item.sum_rows(by_user.row_lengths[by_item.others])
    user_costs = residuals.sum_rows(item_costs[residuals.others])
    user_costs[np.bincount(users, minlength=len(user_costs)) == 0] = 0
    item_costs[np.bincount(items, minlength=len(item_costs)) == 0] = 0
    kernel: Callable[..., None]
    if user_costs.sum() < item_costs.sum():
        kernel, group_indices, other_indices, costs = _accumulate_by_user, users, items, user_costs
    else:
        kernel, group_indices, other_indices, costs = _accumulate_by_item, items, users, item_costs
    indptr, order = group_rows(group_indices, len(costs))
    costs = costs + np.bincount(group_indices, residuals.row_lengths[users], len(costs))
    grouped_sums = np.zeros((len(rows), 4))
    run_blocks_parallel(
        partition_by_cost(costs, 2e6),
        kernel,
        (indptr, other_indices[order], grouped_sums),
        (by_item.arrays, by_user.arrays),
        residuals.arrays,
        1 / (train.item_counts + _SHRINKAGE),
        allocate_buffers=lambda: (np.zeros(train.n_items), np.empty(train.n_items + 1, np.int32)),
    )
    sums = np.zeros((len(pairs), 4))
    sums[rows[order]] = grouped_sums
    return sums[:, :2] / (sums[:, 2:] + _DAMPING), sums[:, 2:]


@jit_inline
def _increment_count(counts: FloatArray, item: int, _a: float, _b: float) -> bool:
    """Add 1 to `counts[item]`, and return whether it was 0."""
    counts[item] += 1
    return bool(counts[item] == 1)


@jit_inline
def _count_common_users(
    item: int, ratings: CsrTransposePair, counts: FloatArray, touched: IndexArray
) -> int:
    """Fill `counts` with the number of users that each other item has in common with `item`.

    Return the number of items that are listed in `touched`, which the caller must reset to zero.
    """
    by_item, by_user = ratings
    n_touched = accumulate_row_product(by_item, item, by_user, _increment_count, counts, touched)
    counts[item] = 0
    return n_touched


@jit_inline
def _compute_squared_cosine(n_common: float, inverse_i: float, inverse_j: float) -> float:
    """Return n_common² / (n_i · n_j), given the inverses of the two shrunk rating counts."""
    return n_common * (n_common * inverse_i * inverse_j)


@jit_kernel
def _accumulate_by_item(
    start: int,
    stop: int,
    pairs: _GroupedPairs,
    ratings: CsrTransposePair,
    residuals_by_user: CsrArrays,
    inverse_counts: FloatArray,
    weights: FloatArray,
    touched: IndexArray,
) -> None:
    """Fill the sums of the `pairs` whose item is in [start, stop), from that item's similarities.

    `weights` is a buffer of zeros with an entry per item, and `touched` lists the entries in use.
    """
    pair_indptr, pair_users, sums = pairs
    user_indptr, item_indices, residuals = residuals_by_user
    for i in range(start, stop):
        if pair_indptr[i] == pair_indptr[i + 1]:
            continue
        n_touched = _count_common_users(i, ratings, weights, touched)
        for k in range(n_touched):
            j = touched[k]
            weights[j] = _compute_squared_cosine(weights[j], inverse_counts[i], inverse_counts[j])
        for pair in range(pair_indptr[i], pair_indptr[i + 1]):
            u = pair_users[pair]
            sum_s2_r = sum_s4_r = sum_s2 = sum_s4 = 0.0
            for entry in range(user_indptr[u], user_indptr[u + 1]):
                s2 = weights[np.uintp(item_indices[entry])]
                sum_s2_r += s2 * residuals[entry]
                sum_s4_r += s2 * s2 * residuals[entry]
                sum_s2 += s2
                sum_s4 += s2 * s2
            sums[pair, 0], sums[pair, 1] = sum_s2_r, sum_s4_r
            sums[pair, 2], sums[pair, 3] = sum_s2, sum_s4
        for k in range(n_touched):
            weights[touched[k]] = 0


@jit_kernel
def _accumulate_by_user(
    start: int,
    stop: int,
    pairs: _GroupedPairs,
    ratings: CsrTransposePair,
    residuals_by_user: CsrArrays,
    inverse_counts: FloatArray,
    common_counts: FloatArray,
    touched: IndexArray,
) -> None:
    """Fill the sums of the `pairs` whose user is in [start, stop), one rated item at a time.

    `common_counts` is a buffer of zeros with an entry per item, and `touched` lists those in use.
    """
    pair_indptr, pair_items, sums = pairs
    user_indptr, item_indices, residuals = residuals_by_user
    for u in range(start, stop):
        if pair_indptr[u] == pair_indptr[u + 1]:
            continue
        for entry in range(user_indptr[u], user_indptr[u + 1]):
            j = item_indices[entry]
            n_touched = _count_common_users(j, ratings, common_counts, touched)
            for pair in range(pair_indptr[u], pair_indptr[u + 1]):
                i = np.uintp(pair_items[pair])
                s2 = _compute_squared_cosine(common_counts[i], inverse_counts[i], inverse_counts[j])
                sums[pair, 0] += s2 * residuals[entry]
                sums[pair, 1] += s2 * s2 * residuals[entry]
                sums[pair, 2] += s2
                sums[pair, 3] += s2 * s2
            for k in range(n_touched):
                common_counts[touched[k]] = 0
