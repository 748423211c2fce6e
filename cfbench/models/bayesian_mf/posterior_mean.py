"""Running means of the sampler's state over the sweeps after burn-in."""

from collections import defaultdict
from typing import Any

import numpy as np

from cfbench._arrays import Float32Array, FloatArray
from cfbench.data.interactions import Ratings
from cfbench.models.bayesian_mf.cold_start import NEW_ID, RARE_ID, compute_cold_start_weights
from cfbench.models.bayesian_mf.gibbs_sampler import GibbsSampler
from cfbench.models.bayesian_mf.low_rank_accumulator import LowRankAccumulator

# Factors rotate so little within a batch of this many sweeps that they can be averaged directly.
_SWEEPS_PER_BATCH = 5
_VARIANCE_INTERVAL = 10  # Sweeps between two estimates of the variances.


class PosteriorMean:
    """Accumulates the posterior means of a `GibbsSampler`'s parameters.

    Biases and factors are relative to those of a rare id, so zero bias and zero factors give the
    prediction for an unknown id. They have an extra last row, for an id that is new after the
    training period.
    """

    def __init__(
        self, sampler: GibbsSampler, ratings: Ratings, timestamps: FloatArray | None
    ) -> None:
        self.sampler = sampler
        self.n_factors = sampler.user_sampler.rank - 1
        samplers = {sampler.user_sampler: ratings.users, sampler.item_sampler: ratings.items}
        self.cold_start_weights = {
            factor_sampler: compute_cold_start_weights(indices, timestamps)
            for factor_sampler, indices in samplers.items()
        }
        user_counts, item_counts = (
            np.append(factor_sampler.rating_counts, 1) for factor_sampler in samplers
        )
        self.product_accumulator = LowRankAccumulator(user_counts, item_counts, self.n_factors)
        self._sums: dict[str, Any] = defaultdict(float)
        self._counts: dict[str, int] = defaultdict(int)
        self._sweep_count = self._batch_size = 0
        for factor_sampler in samplers:
            factor_sampler.mean_sums.fill(0)

    def get_mean(self, name: str) -> Any:
        """Return the mean of the statistic `name`, on the scale of the standardised ratings."""
        return self._sums[name] / self._counts[name]

    def compute_factors(self, multiplier: float) -> tuple[Float32Array, Float32Array]:
        """Return user and item factors whose product is the mean of PQᵀ times `multiplier`."""
        return self.product_accumulator.compute_factors(multiplier / self._sweep_count)

    def add_sweep(self, is_last: bool) -> None:
        """Add the sampler's current state to the means. `is_last` flushes an incomplete batch."""
        if self._sweep_count % _VARIANCE_INTERVAL == 0:
            self._add_statistics(self._estimate_variances())
        self._sweep_count += 1
        self._batch_size += 1
        means = [np.zeros(0, np.float32), *(effect.means for effect in self.sampler.time_effects)]
        self._add_statistics({"time_biases": np.concatenate(means)})
        if is_last or self._batch_size == _SWEEPS_PER_BATCH:
            self._add_statistics(self._flush_batch(), weight=self._batch_size)
            self._batch_size = 0

    def _add_statistics(self, statistics: dict[str, Any], weight: int = 1) -> None:
        for name, value in statistics.items():
            self._sums[name] += weight * np.asarray(value, float)
            self._counts[name] += weight

    def _flush_batch(self) -> dict[str, Any]:
        """Move the batch's factors into `product_accumulator`; return its offset and biases."""
        k = self.n_factors
        centred_sums, rare_id_rows = [], []
        for factor_sampler, weights in self.cold_start_weights.items():
            cold_start_sums = weights @ factor_sampler.mean_sums
            sums = np.vstack([factor_sampler.mean_sums, cold_start_sums[NEW_ID]])
            sums -= cold_start_sums[RARE_ID]
            centred_sums.append(sums)
            rare_id_rows.append(cold_start_sums[RARE_ID] / self._batch_size)
            factor_sampler.mean_sums.fill(0)
        p, q = centred_sums
        rare_user, rare_item = rare_id_rows
        self.product_accumulator.add_product(p[:, :k], np.divide(q[:, :k], self._batch_size))
        return {
            "offset": rare_user[:k] @ rare_item[:k] + rare_user[k] + rare_item[k],
            "user_bias": (p[:, k] + p[:, :k] @ rare_item[:k]) / self._batch_size,
            "item_bias": (q[:, k] + q[:, :k] @ rare_user[:k]) / self._batch_size,
        }

    def _estimate_variances(self) -> dict[str, Any]:
        """Return the current variances. The user and item arrays end with an unknown id's."""
        sampler = self.sampler
        users, items, effects = sampler.user_sampler, sampler.item_sampler, sampler.time_effects
        user_noise = 1 / (users.noise_weights * sampler.noise_precision)
        item_noise = 1 / items.noise_weights
        return {
            "time_variances": np.concatenate([[], *(effect.variances for effect in effects)]),
            "time_prior_variances": [1 / effect.prior_precision for effect in effects],
            "user_variances": users.estimate_prediction_variances(items, sampler.noise_precision),
            "item_variances": items.estimate_prediction_variances(users, sampler.noise_precision),
            "user_noise_variances": np.append(user_noise, user_noise.mean()),
            "item_noise_multipliers": np.append(item_noise, item_noise.mean()),
        }
