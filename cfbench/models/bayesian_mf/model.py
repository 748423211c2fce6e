"""The bayesian-mf model: the Gibbs sampler's posterior mean, as factors and time effects."""

from collections.abc import Iterator
from copy import replace
from itertools import pairwise
from typing import Any, Self, override

import numpy as np
from pydantic import Field, model_validator

from cfbench._arrays import Array, FloatArray, IntArray
from cfbench._compute.simd import compute_padded_width
from cfbench._runtime.parallel import track_progress
from cfbench.data.interactions import Pairs, Ratings, lookup
from cfbench.data.sparse import group_rows
from cfbench.models.base import Model, Parameters
from cfbench.models.baselines.biases import BaselineRegressionParameters, solve_user_biases
from cfbench.models.baselines.regression import fit_ridge_biases
from cfbench.models.bayesian_mf.cold_start import compute_returning_user_offsets
from cfbench.models.bayesian_mf.extrapolation import (
    blend_predictions,
    create_default_extrapolation_weights,
    fit_extrapolation_weights,
)
from cfbench.models.bayesian_mf.gibbs_sampler import GibbsSampler
from cfbench.models.bayesian_mf.low_rank_accumulator import (
    compute_buffer_width,
    compute_truncation_rank,
)
from cfbench.models.bayesian_mf.posterior_mean import PosteriorMean
from cfbench.models.bayesian_mf.time_effects import (
    FoldInTimeEffect,
    compute_window_keys,
    lookup_by_key,
)
from cfbench.models.factorization.base import FactorModel, add_dot_products
from cfbench.models.tags import Tags
from cfbench.splitting.split import Split
from cfbench.tuning.space import Range

_MAX_WARMUP_SWEEPS = 20
_FOLD_IN_ITERATIONS = 12
# The validation model runs n_sweeps / this many sweeps, which suffices to compare three predictors.
_VALIDATION_SWEEP_DIVISOR = 4
_BASELINE_REG = BaselineRegressionParameters().reg


class BayesianParameters(Parameters):
    """The parameters of bayesian-mf."""

    n_factors: int = Field(default=14, ge=0, le=1000, description="the rank; 14 and 30 are fastest")
    n_sweeps: int = Field(default=200, ge=1, description="Gibbs sweeps; more give a smoother mean")
    burn_in: int | None = Field(
        default=None, ge=0, description="initial sweeps to discard; unset: n_sweeps / 5"
    )
    implicit: bool = Field(default=True, description="use implicit feedback, for users and items")
    time_effects: bool = Field(default=True, description="use timestamps, if the data has them")

    @model_validator(mode="after")
    def _validate_burn_in(self) -> Self:
        if self.burn_in is not None and self.burn_in >= self.n_sweeps:
            raise ValueError(
                f"burn_in must be below n_sweeps ({self.n_sweeps}), got {self.burn_in}"
            )
        return self


class BayesianMf(FactorModel[BayesianParameters]):
    """The posterior mean of μ + b_u + b_i + p_u·q_i + time effects, by Gibbs sampling.

    Every prior is learned, so it needs no tuning. A user's prior depends on how many items they
    rated and on which (implicit feedback), and an item's likewise (Rendle, Zhang and Koren, 2019).
    Each user and item has its own noise level. An unknown user or item is predicted like those with
    one rating or, after the training period, like those that first appeared late in it. Under a
    temporal split, such later predictions are blended with baseline-regression, with weights that
    are fitted on the latest training rows.
    """

    Params = BayesianParameters
    state_names = (
        *FactorModel.state_names,
        "time_effect_types",
        "time_indptr",
        "time_keys",
        "time_biases",
        "time_variances",
        "time_prior_variances",
        "user_variances",
        "item_variances",
        "user_noise_variances",
        "item_noise_multipliers",
        "max_train_timestamp",
        "cold_start_biases",
        "cold_start_factors",
        "returning_user_offsets",
        "extrapolation_weights",
        "validation_horizon",
        "baseline_user_bias",
        "baseline_item_intercepts",
    )
    tags = replace(
        FactorModel.tags,
        search_space={"n_factors": Range(2, 62, log=True), "implicit": (True, False)},
    )
    baseline_user_bias: FloatArray
    baseline_item_intercepts: FloatArray  # The last entry is for an unknown item.

    @classmethod
    @override
    def resolve_tags(cls, params: BayesianParameters) -> Tags:
        return replace(cls.tags, uses_times=params.time_effects)

    @override
    def memory_needed(self, n_users: int, n_items: int, n_ratings: int) -> int:
        rank = self.params.n_factors
        accumulator_width = compute_buffer_width(rank) + compute_truncation_rank(rank)
        column_count = accumulator_width + 6 * compute_padded_width(rank + 1) + 30
        return 4 * column_count * (n_users + n_items) + 100 * n_ratings

    @override
    def fit(self, ratings: Ratings) -> None:
        is_temporal = self.params.time_effects and self.validation.split_kind == "temporal"
        split = next(self.validation.splits(1), None) if is_temporal else None
        self._fit_posterior(ratings)
        if split is not None and "test" in split.part_slices:
            self._fit_extrapolation(ratings, split)

    def _fit_extrapolation(self, ratings: Ratings, split: Split) -> None:
        """Fit the baseline on `ratings`, and `extrapolation_weights` on the temporal `split`."""
        n_sweeps = self.params.n_sweeps // _VALIDATION_SWEEP_DIVISOR + 1
        params = self.params.model_copy(update={"n_sweeps": n_sweeps, "burn_in": None})
        validation_model = BayesianMf(params, self.seed)
        validation_model._fit_posterior(split.train)
        for model, train in [(validation_model, split.train), (self, ratings)]:
            offset, model.baseline_user_bias, item_bias = fit_ridge_biases(train, _BASELINE_REG)
            model.baseline_item_intercepts = offset + np.append(item_bias, 0)
        pairs = split.pairs.select_rows(split.test)
        self.extrapolation_weights = fit_extrapolation_weights(
            pairs, validation_model._predict_extrapolations(pairs), split.ratings[split.test]
        )
        self.validation_horizon = self.max_train_timestamp - validation_model.max_train_timestamp

    def _fit_posterior(self, ratings: Ratings) -> None:
        """Run the Gibbs sampler, and set the whole state from its means, on the rating scale."""
        params, std = self.params, float(ratings.values.std())
        timestamps = ratings.times if params.time_effects else None
        targets = (ratings.values - ratings.mean) / (std or 1)
        sampler = GibbsSampler(
            ratings, targets, params.n_factors, params.implicit, timestamps, self.seed
        )
        burn_in = params.n_sweeps // 5 if params.burn_in is None else params.burn_in
        for sweep in track_progress(params.n_sweeps):
            if sweep == burn_in:
                posterior = PosteriorMean(sampler, ratings, timestamps)
            sampler.run_sweep(is_warmup=sweep < min(_MAX_WARMUP_SWEEPS, burn_in))
            if sweep >= burn_in:
                posterior.add_sweep(is_last=sweep == params.n_sweeps - 1)
        get_mean, effects, variance = posterior.get_mean, sampler.time_effects, std**2

        offset = ratings.mean + std * float(get_mean("offset"))
        user_bias, item_bias = std * get_mean("user_bias"), std * get_mean("item_bias")
        p, q = posterior.compute_factors(std)
        self.set_biases((offset, user_bias[:-1], item_bias[:-1]))
        self.user_factors, self.item_factors = p[:-1], q[:-1]
        self.cold_start_biases = np.array([user_bias[-1], item_bias[-1]])
        self.cold_start_factors = np.array([p[-1], q[-1]])

        self.time_effect_types = np.array([effect.effect_type for effect in effects], np.int64)
        self.time_indptr, self.time_keys = _concatenate_keys([effect.keys for effect in effects])
        self.max_train_timestamp = np.inf if timestamps is None else ratings.end_timestamp
        self.time_biases = std * get_mean("time_biases")
        self.time_variances = variance * get_mean("time_variances")
        self.time_prior_variances = variance * get_mean("time_prior_variances")

        self.user_variances = variance * get_mean("user_variances")
        self.item_variances = variance * get_mean("item_variances")
        self.user_noise_variances = variance * get_mean("user_noise_variances")
        self.item_noise_multipliers = get_mean("item_noise_multipliers")

        mean_item = (ratings.item_counts / len(ratings)).astype(np.float32) @ self.item_factors
        self.returning_user_offsets = compute_returning_user_offsets(
            ratings.user_counts,
            effective_biases=self.user_bias + self.user_factors @ mean_item,
            prior_weights=get_mean("user_variances")[:-1] / get_mean("user_variances")[-1],
        )
        self.extrapolation_weights = create_default_extrapolation_weights()
        self.validation_horizon = 0.0
        self.baseline_user_bias, self.baseline_item_intercepts = np.zeros((2, 1))

    @override
    def predict(self, pairs: Pairs) -> FloatArray:
        predictions = self._predict_default(pairs)
        if pairs.times is not None and (is_future := pairs.times > self.max_train_timestamp).any():
            future_pairs = pairs.select_rows(is_future)
            elapsed_seconds = pairs.times[is_future] - self.max_train_timestamp
            predictions[is_future] = blend_predictions(
                future_pairs,
                self._predict_extrapolations(future_pairs),
                self.extrapolation_weights,
                validated_fraction=self.validation_horizon / elapsed_seconds,
            )
        return predictions

    def _predict_default(self, pairs: Pairs) -> FloatArray:
        """Predict from the biases, factors and time effects, without extrapolation."""
        defaults = np.zeros(len(self.time_effect_types))
        return super().predict(pairs) + self._sum_time_effects(pairs, self.time_biases, defaults)

    def _predict_extrapolations(self, pairs: Pairs) -> FloatArray:
        """Return the default, cold-start and baseline predictions for `pairs`, as three columns."""
        baseline = _lookup_or_last(self.baseline_item_intercepts, pairs.items)
        baseline += lookup(self.baseline_user_bias, pairs.users)
        default = self._predict_default(pairs)
        cold_start = default + self._compute_cold_start_offsets(pairs)
        return np.column_stack([default, cold_start, baseline])

    def _compute_cold_start_offsets(self, pairs: Pairs) -> FloatArray:
        """Compute what the priors for new ids and returning users add to each prediction."""
        offsets = lookup(self.returning_user_offsets, pairs.users)
        is_new_user, is_new_item = pairs.users < 0, pairs.items < 0
        offsets[is_new_user] += self.cold_start_biases[0]
        offsets[is_new_item] += self.cold_start_biases[1]
        # A new id uses row 0 of p or q. A known id gets -1, which `add_dot_products` skips.
        new_users, new_items = np.where(is_new_user, 0, -1), np.where(is_new_item, 0, -1)
        p, q = self.cold_start_factors[:1], self.cold_start_factors[1:]
        add_dot_products(offsets, Pairs(new_users, pairs.items), p, self.item_factors)
        add_dot_products(offsets, Pairs(pairs.users, new_items), self.user_factors, q)
        add_dot_products(offsets, Pairs(new_users, new_items), p, q)
        return offsets

    @override
    def with_history(self, history: Ratings, train: Ratings) -> Model[Any]:
        """Fold in the users of `history`, alternating between their rows and their time effects."""
        noise_variance = float(self.user_noise_variances[-1] * self.item_noise_multipliers[-1])
        fitted_effects = self._iter_time_effects(self.time_biases, self.time_variances)
        effects = [
            FoldInTimeEffect(history, variance, *fitted)
            for variance, fitted in zip(self.time_prior_variances, fitted_effects, strict=True)
        ]
        user_order = group_rows(history.users, history.n_users)[1]
        has_user_effects = any(effect.is_user_effect for effect in effects)
        for _ in range(_FOLD_IN_ITERATIONS if has_user_effects else 1):
            targets = history.values - sum(effect.get_row_biases() for effect in effects)
            by_user = replace(history.by_user, values=targets[user_order])
            model = self.fold_in_users(by_user, train, noise_variance)
            residuals = targets - FactorModel.predict(model, history)
            for effect in effects:
                residuals -= effect.update_biases(residuals, noise_variance)
        time_indptr, time_keys = _concatenate_keys([effect.keys for effect in effects])
        item_intercepts = _lookup_or_last(self.baseline_item_intercepts, np.arange(history.n_items))
        information = np.append(history.user_counts, 0) * self.user_variances[-1] / noise_variance
        return model.replaced(
            time_indptr=time_indptr,
            time_keys=time_keys,
            time_biases=np.concatenate([[], *(effect.biases for effect in effects)]),
            time_variances=np.concatenate([[], *(effect.variances for effect in effects)]),
            user_variances=self.user_variances[-1] / np.sqrt(1 + information),
            user_noise_variances=self.user_noise_variances[-1:].repeat(history.n_users + 1),
            returning_user_offsets=np.zeros(history.n_users),
            baseline_user_bias=solve_user_biases(history, item_intercepts, _BASELINE_REG),
        )

    def _iter_time_effects(self, *window_arrays: FloatArray) -> Iterator[tuple[Any, ...]]:
        """Yield each effect's type, its window keys, and its slice of each of `window_arrays`."""
        arrays, bounds = (self.time_keys, *window_arrays), pairwise(self.time_indptr)
        for effect_type, (start, stop) in zip(self.time_effect_types, bounds, strict=True):
            yield effect_type, *(array[start:stop] for array in arrays)

    def predict_noise_variance(self, pairs: Pairs) -> FloatArray:
        """Return each pair's noise variance: its user's variance times its item's multiplier."""
        variances = _lookup_or_last(self.user_noise_variances, pairs.users)
        return variances * _lookup_or_last(self.item_noise_multipliers, pairs.items)

    def predict_std(self, pairs: Pairs) -> FloatArray:
        """Return the predictive standard deviation of each pair's rating.

        It combines the noise with the posterior variances of the user, item and time effects.
        """
        variances = self.predict_noise_variance(pairs)
        variances += _lookup_or_last(self.user_variances, pairs.users)
        variances += _lookup_or_last(self.item_variances, pairs.items)
        variances += self._sum_time_effects(pairs, self.time_variances, self.time_prior_variances)
        return np.asarray(np.sqrt(variances))

    def _sum_time_effects(
        self, pairs: Pairs, window_values: FloatArray, defaults: FloatArray
    ) -> FloatArray | float:
        """Sum the values of each pair's windows over the effect types.

        Args:
            pairs: The pairs to look up. If they have no times, the result is the sum of `defaults`.
            window_values: A value for each of `time_keys`.
            defaults: For each effect type, the value of a window that has no training rating.
        """
        if pairs.times is None:
            return float(defaults.sum())
        sums, effects = np.zeros(len(pairs)), self._iter_time_effects(window_values)
        for (effect_type, keys, values), default in zip(effects, defaults, strict=True):
            sums += lookup_by_key(keys, values, compute_window_keys(pairs, effect_type), default)
        return sums


def _concatenate_keys(keys_by_effect: list[Array]) -> tuple[IntArray, IntArray]:
    """Return the window keys of all time effects in CSR form, as (indptr, keys)."""
    indptr = np.cumsum([0, *map(len, keys_by_effect)])
    return indptr, np.concatenate([np.zeros(0, np.int64), *keys_by_effect])


def _lookup_or_last(values: FloatArray, indices: Array) -> FloatArray:
    """Return `values[indices]`, with the last value for each negative (unknown) index."""
    return lookup(values, indices, unknown=values[-1])
