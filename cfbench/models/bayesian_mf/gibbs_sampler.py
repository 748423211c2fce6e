"""The Markov chain over all the parameters of bayesian-mf."""

import numpy as np

from cfbench._arrays import FloatArray
from cfbench._runtime.parallel import partition_by_size, run_blocks_parallel
from cfbench.data.interactions import Pairs, Ratings
from cfbench.data.sparse import group_rows
from cfbench.models.bayesian_mf import kernels
from cfbench.models.bayesian_mf.factor_sampler import FactorSampler
from cfbench.models.bayesian_mf.random_variates import sample_precision
from cfbench.models.bayesian_mf.time_effects import select_identifiable_effects

# Intervals are in sweeps. The noise converges quickly and its gamma shape barely changes, so
# neither needs sampling in every sweep. Time effects do: they are correlated with the biases, and
# the chain would otherwise mix too slowly.
_NOISE_INTERVAL = 2
_GAMMA_SHAPE_INTERVAL = 10
# With fewer ratings, the user prior and the item prior are sampled on one thread.
_MIN_RATINGS_FOR_TWO_THREADS = 200_000


class GibbsSampler:
    """Samples the factors, biases, priors, time effects and noise, each given the others.

    Arrays with an entry per rating are in the order of `ratings.by_user`.

    Attributes:
        item_order: The permutation from that order to the order of `ratings.by_item`.
        adjusted_targets: The standardised ratings minus the current time effects.
        noise_weights: For each rating, the product of its user's and its item's noise weights.
    """

    def __init__(
        self,
        ratings: Ratings,
        targets: FloatArray,
        n_factors: int,
        use_implicit_feedback: bool,
        timestamps: FloatArray | None,
        seed: int,
    ) -> None:
        """Initialise the chain. `targets` are the standardised values of `ratings`."""
        self.rng, user_rng, item_rng = np.random.Generator(np.random.SFC64(seed)).spawn(3)
        by_user, by_item = ratings.by_user, ratings.by_item
        self.user_sampler = FactorSampler(
            by_user, by_item, n_factors, use_implicit_feedback, user_rng
        )
        self.item_sampler = FactorSampler(
            by_item, by_user, n_factors, use_implicit_feedback, item_rng
        )
        _, user_order = group_rows(ratings.users, ratings.n_users)
        inverse_user_order = np.empty(len(ratings), np.int32)
        inverse_user_order[user_order] = np.arange(len(ratings))
        self.item_order = inverse_user_order[group_rows(ratings.items, ratings.n_items)[1]]
        self.time_effects = []
        if timestamps is not None:
            pairs = Pairs(ratings.users[user_order], by_user.others, timestamps[user_order])
            self.time_effects = select_identifiable_effects(pairs, ratings.n_users, ratings.n_items)
        self.adjusted_targets = targets[user_order].astype(np.float32)
        self.adjusted_targets_by_item = self.adjusted_targets.take(self.item_order)
        self.residuals, self.noise_weights = np.empty((2, len(ratings)), np.float32)
        self.noise_precision = 1.0
        self.sweep_count = 0

    def run_sweep(self, is_warmup: bool) -> None:
        """Advance the chain by one sweep. `is_warmup` holds the factors' prior precision fixed."""
        users, items = self.user_sampler, self.item_sampler

        def sample_priors(start: int, stop: int) -> None:
            for sampler in (users, items)[start:stop]:
                sampler.sample_prior(is_warmup)

        items.sample_rows(users, self.adjusted_targets_by_item, self.noise_precision)
        users.sample_rows(items, self.adjusted_targets, self.noise_precision)
        is_small = len(self.residuals) < _MIN_RATINGS_FOR_TWO_THREADS
        run_blocks_parallel(partition_by_size(2, block_size=2 if is_small else 1), sample_priors)
        if self.time_effects or self.sweep_count % _NOISE_INTERVAL == 0:
            self._sample_time_effects_and_noise()
        self.sweep_count += 1

    def _sample_time_effects_and_noise(self) -> None:
        """Recompute `residuals`, then sample the time effects, noise weights and precision."""
        users, items = self.user_sampler, self.item_sampler
        residuals, targets = self.residuals, self.adjusted_targets
        indptr, item_indices = users.ratings.starts, users.ratings.others
        run_blocks_parallel(
            users.blocks,
            kernels.compute_residuals,
            indptr,
            item_indices,
            targets,
            users.rows,
            items.rows,
            users.rank,
            users.column_params,
            residuals,
            self.noise_weights,
        )
        for effect in self.time_effects:
            effect.sample_biases(
                residuals, self.noise_weights, self.noise_precision, targets, self.rng
            )
        if self.time_effects:
            targets.take(self.item_order, out=self.adjusted_targets_by_item, mode="wrap")

        # The sums are recomputed for the items, which depend on the users' new noise weights.
        resample_shape = self.sweep_count % _GAMMA_SHAPE_INTERVAL == 0
        for index, sampler in enumerate([users, items]):
            sums = (np.zeros(len(users.rows)), np.zeros(len(items.rows)))
            weights = (users.noise_weights, items.noise_weights)
            kernels.accumulate_squared_residuals(indptr, item_indices, residuals, *weights, *sums)
            sampler.sample_noise_weights(self.noise_precision * sums[index], resample_shape)
        sum_of_squares = float(sums[1] @ items.noise_weights)
        self.noise_precision = float(
            sample_precision(sum_of_squares, len(residuals), prior_sum_of_squares=0.1, rng=self.rng)
        )
