"""Blending three predictors for pairs whose time is after the training period.

The predictors are the default prediction, the same with the priors for new ids and returning users,
and baseline-regression. Their weights are fitted on a validation split, separately for each pair
type: the four combinations of a known or unknown user and item.
"""

from itertools import product

import numpy as np

from cfbench._arrays import Array, FloatArray, IntArray
from cfbench.data.interactions import Pairs

DEFAULT_PREDICTOR, COLD_START_PREDICTOR, BASELINE_PREDICTOR = range(3)
# The horizon is the time after the training period that the validation split covered.
WITHIN_HORIZON, BEYOND_HORIZON = range(2)
_N_PAIR_TYPES = 4
_GRID_STEPS = 10  # Candidate weights are multiples of 1 / _GRID_STEPS.
# The penalty on unequal weights, in rows. It prevents overfitting to a few validation rows.
_UNEQUAL_WEIGHTS_PENALTY = 30


def create_default_extrapolation_weights() -> FloatArray:
    """Return weights, indexed by [horizon, pair type, predictor], for the cold-start predictor."""
    weights = np.zeros((2, _N_PAIR_TYPES, 3))
    weights[..., COLD_START_PREDICTOR] = 1
    return weights


def fit_extrapolation_weights(
    pairs: Pairs, predictions: FloatArray, ratings: FloatArray
) -> FloatArray:
    """Find the convex weights that minimise the penalised squared error, by grid search.

    Args:
        pairs: The validation pairs.
        predictions: A row per pair and a column per predictor.
        ratings: The true rating of each pair.

    Returns:
        Weights indexed by [horizon, pair type, predictor].
    """
    grid = product(range(_GRID_STEPS + 1), repeat=3)
    candidates = np.array([steps for steps in grid if sum(steps) == _GRID_STEPS]) / _GRID_STEPS
    errors = (predictions - ratings[:, None]) / (ratings.std() or 1)
    pair_types = _classify_pairs(pairs)
    weights = np.zeros((2, _N_PAIR_TYPES, 3))
    for pair_type in range(_N_PAIR_TYPES):
        type_errors = errors[pair_types == pair_type]
        losses = np.einsum("wi,ij,wj->w", candidates, type_errors.T @ type_errors, candidates)
        losses += _UNEQUAL_WEIGHTS_PENALTY * np.square(candidates - 1 / 3).sum(axis=1)
        weights[WITHIN_HORIZON, pair_type] = candidates[losses.argmin()]
    # Beyond the horizon there is no evidence, which suggests equal weights. But the priors for new
    # ids will be outdated by then, so their third goes to the baseline, which does not use them.
    weights[BEYOND_HORIZON, :, DEFAULT_PREDICTOR] = 1 / 3
    weights[BEYOND_HORIZON, :, BASELINE_PREDICTOR] = 2 / 3
    return weights


def blend_predictions(
    pairs: Pairs, predictions: FloatArray, weights: FloatArray, validated_fraction: Array
) -> FloatArray:
    """Interpolate between the blends of `predictions` for within and beyond the horizon.

    Args:
        pairs: Pairs whose time is after the training period.
        predictions: A row per pair and a column per predictor.
        weights: Indexed by [horizon, pair type, predictor].
        validated_fraction: The horizon, divided by each pair's time since the training period.
    """
    within, beyond = (
        (predictions * type_weights[_classify_pairs(pairs)]).sum(axis=1) for type_weights in weights
    )
    return np.asarray(beyond + np.minimum(validated_fraction, 1) * (within - beyond))


def _classify_pairs(pairs: Pairs) -> IntArray:
    """Return each pair's type: 2 if its user is unknown, plus 1 if its item is unknown."""
    return np.asarray(2 * (pairs.users < 0) + (pairs.items < 0))
