"""Metrics of top-k lists with binary relevance: per user, or aggregated over all lists."""

import math
from dataclasses import dataclass

import numpy as np

from cfbench._arrays import BoolArray, FloatArray, IndexArray, IntArray
from cfbench.data.interactions import Ratings
from cfbench.splitting.queries import RankingTestSet

_HEAD_FRACTION = 0.2  # This fraction of the items, the most popular, is not in the long tail.


@dataclass(frozen=True, eq=False)
class Hits:
    """The input of the per-user metrics.

    Attributes:
        hit_mask: Whether each rank of each user's list has a relevant item. It has `k` columns,
            or fewer if there are fewer items.
        n_relevant: The number of relevant items of each user.
        k: The cutoff.
    """

    hit_mask: BoolArray
    n_relevant: IntArray
    k: int


@dataclass(frozen=True, eq=False)
class ItemExposure:
    """The input of the aggregate metrics: how many lists contain each item of `train`."""

    recommendation_counts: IntArray
    train: Ratings


def compute_hits(test_set: RankingTestSet, top_items: IndexArray, k: int) -> Hits:
    """Find the relevant items in `top_items[:, :k]`, which is padded with negative indices."""
    top_items = top_items[:, :k]
    rows = np.arange(len(top_items))
    relevant, n_items = test_set.relevant_items, test_set.train.n_items
    # Each (row, item) pair is encoded as one integer. A cold item has a negative index.
    keys = relevant.broadcast_rows(rows) * n_items + relevant.others
    relevant_keys = keys[relevant.others >= 0]
    hit_mask = np.isin(rows[:, None] * n_items + top_items, relevant_keys) & (top_items >= 0)
    return Hits(hit_mask, relevant.row_lengths, k)


def compute_exposure(test_set: RankingTestSet, top_items: IndexArray, k: int) -> ItemExposure:
    """Count each item in `top_items[:, :k]`, which is padded with negative indices."""
    items = top_items[:, :k][top_items[:, :k] >= 0]
    return ItemExposure(np.bincount(items, minlength=test_set.train.n_items), test_set.train)


def compute_precision(hits: Hits) -> FloatArray:
    """Return each user's hit count divided by k."""
    return np.asarray(hits.hit_mask.sum(axis=1) / hits.k)


def compute_recall(hits: Hits) -> FloatArray:
    """Return each user's hit count divided by n_relevant."""
    return np.asarray(hits.hit_mask.sum(axis=1) / hits.n_relevant)


def compute_capped_recall(hits: Hits) -> FloatArray:
    """Return each user's hit count divided by min(n_relevant, k), as Liang et al. (2018) do."""
    return np.asarray(hits.hit_mask.sum(axis=1) / np.minimum(hits.n_relevant, hits.k))


def compute_ndcg(hits: Hits) -> FloatArray:
    """Return each user's DCG, divided by that of an ideal list with min(n_relevant, k) hits."""
    discounts = 1 / np.log2(np.arange(hits.k) + 2)
    ideal_dcg = np.cumsum(discounts)[np.minimum(hits.n_relevant, hits.k) - 1]
    return np.asarray((hits.hit_mask * discounts[: hits.hit_mask.shape[1]]).sum(axis=1) / ideal_dcg)


def compute_average_precision(hits: Hits) -> FloatArray:
    """Return each user's sum of the precision at each hit, divided by min(n_relevant, k)."""
    precisions = hits.hit_mask.cumsum(axis=1) / np.arange(1, hits.hit_mask.shape[1] + 1)
    precision_sums = (precisions * hits.hit_mask).sum(axis=1)
    return np.asarray(precision_sums / np.minimum(hits.n_relevant, hits.k))


def compute_reciprocal_rank(hits: Hits) -> FloatArray:
    """Return 1 / the rank of each user's first hit, or 0 if there is none."""
    return np.asarray(hits.hit_mask.any(axis=1) / (hits.hit_mask.argmax(axis=1) + 1))


def compute_hit_rate(hits: Hits) -> FloatArray:
    """Return 1 for each user who has a hit, and 0 for the others."""
    return np.asarray(hits.hit_mask.any(axis=1), float)


def compute_coverage(exposure: ItemExposure) -> float:
    """Return the fraction of the training items that are in at least one list."""
    return float(np.mean(exposure.recommendation_counts > 0))


def compute_novelty(exposure: ItemExposure) -> float:
    """Return the mean, over recommendations, of −log₂(the fraction of users with the item)."""
    self_information = -np.log2(exposure.train.item_counts / exposure.train.n_users)
    return _compute_weighted_mean(self_information, exposure.recommendation_counts)


def compute_tail_share(exposure: ItemExposure) -> float:
    """Return the fraction of the recommendations that are of long-tail items."""
    train = exposure.train
    is_in_tail = np.ones(train.n_items)
    is_in_tail[train.items_by_count[: math.ceil(_HEAD_FRACTION * train.n_items)]] = 0
    return _compute_weighted_mean(is_in_tail, exposure.recommendation_counts)


def compute_gini(exposure: ItemExposure) -> float:
    """Return the Gini coefficient of the counts: 0 if all are equal, near 1 if a few dominate."""
    n_items = len(exposure.recommendation_counts)
    centered_ranks = (2 * np.arange(1, n_items + 1) - n_items - 1) / n_items
    return _compute_weighted_mean(centered_ranks, np.sort(exposure.recommendation_counts))


def _compute_weighted_mean(values: FloatArray, weights: IntArray) -> float:
    """Return the weighted mean of `values`, or NaN if all `weights` are 0."""
    return float(np.average(values, weights=weights)) if weights.any() else math.nan
