"""Biases per time window, which model global drift, item age and short-term user variation."""

import numpy as np

from cfbench._arrays import Array, Float32Array, FloatArray, IntArray
from cfbench.data.interactions import Pairs
from cfbench.models.bayesian_mf.kernels import sample_window_biases
from cfbench.models.bayesian_mf.random_variates import (
    get_normal_table,
    sample_precision,
    sample_table_offsets,
)

_SECONDS_PER_DAY = 86_400
# Each entry is (scope, window length in seconds). A scope is "all", or the attribute of `Pairs` to
# group by. Within a scope, the longest window is first. Saved models store indices into this tuple.
TIME_EFFECT_TYPES = (
    ("all", 30 * _SECONDS_PER_DAY),
    ("items", 365 * _SECONDS_PER_DAY),
    ("users", 30 * _SECONDS_PER_DAY),
    ("users", _SECONDS_PER_DAY),
    ("users", 3600),
    ("users", 60),
)
_INITIAL_PRECISION = 100.0
_PRIOR_SUM_OF_SQUARES = 0.01


def compute_window_keys(pairs: Pairs, effect_type: int) -> IntArray:
    """Return a key per pair: its user or item index in the high 32 bits, plus its window number.

    `effect_type` is an index into `TIME_EFFECT_TYPES`. The key of a pair whose time is NaN matches
    no training row.
    """
    assert pairs.times is not None
    scope, window_seconds = TIME_EFFECT_TYPES[effect_type]
    group_indices = np.zeros(len(pairs), np.int32) if scope == "all" else getattr(pairs, scope)
    window_numbers = np.nan_to_num(pairs.times // window_seconds, nan=-(2**31)).astype(np.int64)
    return np.asarray((group_indices.astype(np.int64) << 32) + window_numbers)


def lookup_by_key(
    sorted_keys: IntArray, values: FloatArray, keys: IntArray, default: float
) -> FloatArray:
    """Return the entry of `values` for each of `keys`, or `default` if `sorted_keys` lacks it."""
    indices = np.searchsorted(sorted_keys, keys).clip(max=len(sorted_keys) - 1)
    return np.where(sorted_keys[indices] == keys, values[indices], default)


class FoldInTimeEffect:
    """One type of time effect, for the users of a history that is being folded in.

    A user effect is refitted, starting from zero. A global or item effect keeps `fitted_arrays`,
    which are its windows' keys, biases and variances.
    """

    def __init__(
        self, history: Pairs, prior_variance: float, effect_type: int, *fitted_arrays: Array
    ) -> None:
        self.keys, self.biases, self.variances = fitted_arrays
        times = np.full(len(history), np.nan) if history.times is None else history.times
        self.row_keys = compute_window_keys(Pairs(history.users, history.items, times), effect_type)
        self.prior_variance = prior_variance
        self.has_timestamp = ~np.isnan(times)
        self.is_user_effect = TIME_EFFECT_TYPES[effect_type][0] == "users"
        if self.is_user_effect:
            self.keys, self.window_indices = np.unique(self.row_keys, return_inverse=True)
            self.biases = np.zeros(len(self.keys))
            self.variances = np.full(len(self.keys), prior_variance)

    def get_row_biases(self) -> FloatArray:
        """Return the bias for each row of the history, or 0 if its window is unknown."""
        return lookup_by_key(self.keys, self.biases, self.row_keys, default=0)

    def update_biases(self, residuals: FloatArray, noise_variance: float) -> FloatArray | float:
        """Refit a user effect to `residuals`, and return the change in each row's prediction."""
        if not self.is_user_effect:
            return 0
        old_biases = self.biases[self.window_indices]
        counts = np.bincount(self.window_indices, self.has_timestamp)
        denominators = counts * self.prior_variance + noise_variance + 1e-300
        self.variances = noise_variance * self.prior_variance / denominators
        sums = np.bincount(self.window_indices, (residuals + old_biases) * self.has_timestamp)
        self.biases = sums * self.variances / (noise_variance + 1e-300)
        return np.asarray(self.biases[self.window_indices] - old_biases)


class TimeEffect:
    """The sampler state of one type of time effect: a bias per window key.

    The biases have a zero-mean normal prior with a learned precision. `biases` holds the current
    sample, and `means` and `variances` describe the conditional distribution that it came from.
    """

    def __init__(self, pairs: Pairs, effect_type: int) -> None:
        self.effect_type = effect_type
        self.keys, indices = np.unique(compute_window_keys(pairs, effect_type), return_inverse=True)
        self.window_indices = indices.astype(np.int32)
        shape = (4, len(self.keys))
        self.biases, self.means, self.variances, self._deltas = np.zeros(shape, np.float32)
        self.prior_precision = _INITIAL_PRECISION

    def sample_biases(
        self,
        residuals: Float32Array,
        noise_weights: Float32Array,
        noise_precision: float,
        targets: Float32Array,
        rng: np.random.Generator,
    ) -> None:
        """Sample `biases` and `prior_precision`. Update `residuals` and `targets` in place."""
        window_count = len(self.keys)
        sample_window_biases(
            self.window_indices,
            noise_weights,
            noise_precision,
            self.prior_precision,
            get_normal_table(),
            sample_table_offsets(rng, window_count),
            residuals,
            targets,
            self.biases,
            self.means,
            self.variances,
            self._deltas,
        )
        sum_of_squares = float(self.biases @ self.biases)
        self.prior_precision = float(
            sample_precision(sum_of_squares, window_count, _PRIOR_SUM_OF_SQUARES, rng)
        )


def select_identifiable_effects(pairs: Pairs, n_users: int, n_items: int) -> list[TimeEffect]:
    """Return the effects that `pairs` can distinguish from a coarser bias and from the noise.

    An effect needs over 1% more keys than the last selected one in its scope (at first, than the
    static bias), and over 1% fewer keys than there are pairs.
    """
    effects = []
    key_counts = {"all": 1, "users": n_users, "items": n_items}
    for effect_type, (scope, _) in enumerate(TIME_EFFECT_TYPES):
        effect = TimeEffect(pairs, effect_type)
        if 1.01 * key_counts[scope] < len(effect.keys) < 0.99 * len(pairs):
            effects.append(effect)
            key_counts[scope] = len(effect.keys)
    return effects
