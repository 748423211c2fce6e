"""Priors for users and items that have few training ratings, or none.

Within the training period, an id is unknown because it is rare. After that period, it is unknown
because it is new, and it may well be an active one.
"""

import numpy as np

from cfbench._arrays import BoolArray, Float32Array, FloatArray, IndexArray, IntArray

RARE_ID, NEW_ID = range(2)
# With this many proxy ids, they have the same total weight as the uniform smoothing term.
_PROXY_SMOOTHING_COUNT = 30
# An id is recent if all its ratings are in this last fraction of the training ratings.
_RECENT_FRACTION = 0.5
# The number of further ratings that a returning user is assumed to give.
_EXPECTED_NEW_RATINGS = 2


def compute_cold_start_weights(indices: IndexArray, timestamps: FloatArray | None) -> Float32Array:
    """Compute the weights of the known ids whose mean represents an unknown id.

    Args:
        indices: The user index, or item index, of each training rating.
        timestamps: The time of each rating. If None, every id counts as recent.

    Returns:
        A column per known id, and two rows that each sum to 1. Row `RARE_ID` favours ids with one
        rating, and row `NEW_ID` favours recent ids.
    """
    counts = np.bincount(indices)
    is_recent = np.ones(len(counts), bool)
    if timestamps is not None:
        is_recent[indices[timestamps <= np.quantile(timestamps, 1 - _RECENT_FRACTION)]] = False
    # An active new id contributes more of the pairs to predict, so it is weighted by its count.
    weights = np.array([_smooth_weights(counts == 1), _smooth_weights(is_recent) * counts])
    return np.asarray(weights / weights.sum(axis=1, keepdims=True), np.float32)


def _smooth_weights(is_proxy: BoolArray) -> FloatArray:
    """Return `is_proxy` plus a uniform weight, which is larger when there are fewer proxy ids.

    This prevents a single outlier from dominating the weighted mean.
    """
    uniform_weight = _PROXY_SMOOTHING_COUNT**2 / max(int(is_proxy.sum()), 1) / len(is_proxy)
    return np.asarray(is_proxy + uniform_weight)


def compute_returning_user_offsets(
    rating_counts: IntArray, effective_biases: FloatArray, prior_weights: FloatArray
) -> FloatArray:
    """Compute the change in each user's bias if the user rates again after the training period.

    Users with a single rating often rate high, and the prior has learned that. A returning user
    is not one of them, so the prior's part of the bias is moved to a higher rating count, along a
    quadratic trend in log(count).

    Args:
        rating_counts: Each user's number of training ratings.
        effective_biases: Each user's bias, plus the user's factors times the mean item's.
        prior_weights: The fraction of each user's bias that comes from the prior.
    """
    log_counts = np.log(rating_counts)
    new_log_counts = np.log(np.minimum(rating_counts + _EXPECTED_NEW_RATINGS, rating_counts.max()))
    trend = np.linalg.lstsq(np.vander(log_counts, 3), effective_biases)[0]
    bias_changes = np.polyval(trend, new_log_counts) - np.polyval(trend, log_counts)
    return np.asarray(prior_weights * bias_changes)
