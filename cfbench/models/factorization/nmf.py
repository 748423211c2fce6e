"""Non-negative matrix factorisation by multiplicative updates."""

from collections.abc import Iterable, Iterator
from copy import replace
from typing import Self, override

import numpy as np
from pydantic import Field, model_validator

from cfbench._arrays import CsrArrays, Float32Array, FloatArray
from cfbench._compute.cholesky import PREFETCH_DISTANCE
from cfbench._compute.jit import jit_kernel
from cfbench._compute.simd import (
    SIMD_WIDTH,
    allocate_padded_matrix,
    load_vector,
    prefetch_address,
    select_if_greater,
    store_vector,
    sum_lanes,
    zeros,
)
from cfbench._runtime.parallel import run_blocks_sequential, track_progress
from cfbench.data.interactions import Ratings
from cfbench.errors import ModelError
from cfbench.models.baselines.biases import Biases
from cfbench.models.factorization.base import create_n_epochs_field, create_n_factors_field
from cfbench.models.factorization.initialization import fill_uniform
from cfbench.models.factorization.rescaling import RescaledFactorModel, RescalingParameters
from cfbench.models.factorization.sgd_kernels import BiasArrays, create_user_blocks
from cfbench.tuning.space import Range

# Factors up to this value are set to 0: their products would be subnormal, and many times slower.
_EPSILON = np.float32(1e-18)
_NUMERATOR, _DENOMINATOR = range(2)  # The rows of `p_sums`.


class NmfParameters(RescalingParameters):
    """The parameters of nmf."""

    n_factors: int = create_n_factors_field(15)
    n_epochs: int = create_n_epochs_field(50)
    biased: bool = Field(default=False, description="whether μ + b_u + b_i is added")
    reg_pu: float = Field(default=0.06, ge=0, description="λ for p_u, per rating")
    reg_qi: float = Field(default=0.06, ge=0, description="λ for q_i, per rating")
    reg_bu: float = Field(default=0.02, ge=0, description="if biased: the penalty on b_u")
    reg_bi: float = Field(default=0.02, ge=0, description="if biased: the penalty on b_i")
    lr_bu: float = Field(default=0.005, ge=0, description="if biased: the learning rate for b_u")
    lr_bi: float = Field(default=0.005, ge=0, description="if biased: the learning rate for b_i")
    init_low: float = Field(default=0, ge=0, description="the lower bound of the initial factors")
    init_high: float = Field(default=1, gt=0, description="the upper bound of the initial factors")

    @model_validator(mode="after")
    def _validate_init_range(self) -> Self:
        if self.init_low > self.init_high:
            raise ValueError(
                f"init_low must not exceed init_high ({self.init_high}), got {self.init_low}"
            )
        return self


class Nmf(RescaledFactorModel[NmfParameters]):
    """p_u·q_i with non-negative factors, by multiplicative updates (Luo et al., 2014).

    It predicts μ if the user or the item is unknown. Ratings must not be negative.
    """

    Params = NmfParameters
    tags = replace(
        RescaledFactorModel.tags,
        surprise_class="NMF",
        lambda_names=("reg_pu", "reg_qi"),
        lambda_powers=(-3, 1),
        search_space={
            "n_factors": Range(2, 60, log=True),
            "n_epochs": Range(10, 150, log=True),
            "reg_pu": Range(0.01, 3.0, log=True),
            "reg_qi": Range(0.01, 3.0, log=True),
        },
    )
    max_scale_range = 6

    @override
    def validate_ratings(self, ratings: Ratings) -> None:
        if (min_rating := ratings.values.min()) < 0:
            raise ModelError(
                f"NMF cannot fit negative ratings (the lowest is {min_rating:g}); shift the scale"
            )

    @override
    def fit_rescaled_epochs(
        self, ratings: Ratings, biases: Biases, epoch_counts: Iterable[int]
    ) -> Iterator[tuple[Float32Array, Float32Array]]:
        params, rank = self.params, self.params.n_factors
        p = allocate_padded_matrix(ratings.n_users, rank)
        q = allocate_padded_matrix(ratings.n_items, rank)
        for stream, factors in enumerate([p, q]):
            fill_uniform(factors[:, :rank], (self.seed, stream), params.init_low, params.init_high)
        rates = np.array([[params.lr_bu, params.reg_bu], [params.lr_bi, params.reg_bi]], float)
        rates = rates if params.biased else np.zeros_like(rates)
        item_penalties = (params.reg_qi * ratings.by_item.row_lengths).astype(np.float32)[:, None]
        numerators, denominators = (allocate_padded_matrix(ratings.n_items, rank) for _ in range(2))
        sums = (allocate_padded_matrix(2, rank), numerators, denominators)
        arguments = (ratings.by_user.arrays, tuple(biases), p, q, rates, float(params.reg_pu), sums)
        blocks = create_user_blocks(ratings.by_user, rank)
        for n_epochs in epoch_counts:
            for _ in track_progress(n_epochs):
                numerators.fill(0)
                np.multiply(item_penalties, q, out=denominators)
                run_blocks_sequential(blocks, _update_users, *arguments)
                q *= numerators / np.maximum(denominators, _EPSILON)
                q[q <= _EPSILON] = 0
            yield p, q


class BiasedNmfParameters(NmfParameters):
    """The parameters of nmf-biased."""

    biased: bool = Field(default=True, description="whether μ + b_u + b_i is added")


class BiasedNmf(Nmf):
    """μ + b_u + b_i + p_u·q_i with non-negative factors; the biases by gradient descent.

    An unknown user or item has zero bias and zero factors. Unlike in Surprise, the estimate in the
    update's denominators is clipped at 0: a negative one would make factors negative and diverge.
    """

    Params = BiasedNmfParameters


@jit_kernel
def _update_users(
    start: int,
    stop: int,
    by_user: CsrArrays,
    biases: BiasArrays,
    p: Float32Array,
    q: Float32Array,
    rates: FloatArray,
    reg_pu: float,
    sums: tuple[Float32Array, Float32Array, Float32Array],
) -> None:
    """Update `biases` and `p[start:stop]` in place, and accumulate the terms of q's update.

    `rates` has a row of (learning rate, regularisation) for b_u and one for b_i. `sums` is a buffer
    for one user's numerator and denominator, then the items' numerators and their denominators.
    """
    indptr, item_indices, ratings = by_user
    offset, user_bias, item_bias = biases
    p_sums, numerators, denominators = sums
    for u in range(start, stop):
        begin, end = indptr[u], indptr[u + 1]
        for f in range(0, p.shape[1], SIMD_WIDTH):
            store_vector(p_sums, _NUMERATOR, f, 0)
            store_vector(p_sums, _DENOMINATOR, f, reg_pu * (end - begin) * load_vector(p, u, f))
        for entry in range(begin, end):
            i, rating = item_indices[entry], ratings[entry]
            prefetch_index = item_indices[min(entry + PREFETCH_DISTANCE, len(item_indices) - 1)]
            products = zeros()
            for f in range(0, p.shape[1], SIMD_WIDTH):
                products += load_vector(p, u, f) * load_vector(q, i, f)
                prefetch_address(q, prefetch_index, f)
                prefetch_address(numerators, prefetch_index, f)
                prefetch_address(denominators, prefetch_index, f)
            estimate = offset + user_bias[u] + item_bias[i] + sum_lanes(products)
            user_bias[u] += rates[0, 0] * (rating - estimate - rates[0, 1] * user_bias[u])
            item_bias[i] += rates[1, 0] * (rating - estimate - rates[1, 1] * item_bias[i])
            clipped = 0.0 if estimate < 0 else estimate
            for f in range(0, p.shape[1], SIMD_WIDTH):
                p_u, q_i = load_vector(p, u, f), load_vector(q, i, f)
                numerator = load_vector(p_sums, _NUMERATOR, f) + rating * q_i
                store_vector(p_sums, _NUMERATOR, f, numerator)
                denominator = load_vector(p_sums, _DENOMINATOR, f) + clipped * q_i
                store_vector(p_sums, _DENOMINATOR, f, denominator)
                store_vector(numerators, i, f, load_vector(numerators, i, f) + rating * p_u)
                store_vector(denominators, i, f, load_vector(denominators, i, f) + clipped * p_u)
        for f in range(0, p.shape[1], SIMD_WIDTH):
            denominator = load_vector(p_sums, _DENOMINATOR, f)
            denominator = select_if_greater(denominator, _EPSILON, _EPSILON)
            new_p_u = load_vector(p, u, f) * (load_vector(p_sums, _NUMERATOR, f) / denominator)
            store_vector(p, u, f, select_if_greater(new_p_u, _EPSILON, 0))
