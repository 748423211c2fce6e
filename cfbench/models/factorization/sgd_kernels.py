"""Stochastic gradient descent over the ratings, user by user, in the same order as Surprise."""

import math
from typing import NamedTuple

import numpy as np

from cfbench._arrays import CsrArrays, Float32Array, FloatArray
from cfbench._compute.cholesky import PREFETCH_DISTANCE
from cfbench._compute.jit import jit_kernel
from cfbench._compute.simd import (
    SIMD_WIDTH,
    allocate_padded_matrix,
    dot,
    load_vector,
    prefetch_address,
    store_vector,
    sum_lanes,
    zeros,
)
from cfbench._runtime.parallel import (
    Block,
    partition_by_cost,
    run_blocks_sequential,
    track_progress,
)
from cfbench.data.sparse import CsrMatrix

_CURRENT, _INITIAL = range(2)  # The rows of `y_sums`.
type BiasArrays = tuple[float, FloatArray, FloatArray]  # The offset, b_u and b_i.


class SgdRates(NamedTuple):
    """The hyperparameters for one term of the model, such as b_u or q_i."""

    learning_rate: float
    regularization: float


def create_user_blocks(by_user: CsrMatrix, n_factors: int) -> list[Block]:
    """Partition the users into blocks of similar cost, between which progress is reported."""
    return partition_by_cost(by_user.row_lengths * (n_factors + 20), 5e7)


def run_sgd(
    by_user: CsrMatrix,
    n_epochs: int,
    biases: BiasArrays,
    user_factors: Float32Array,
    item_factors: Float32Array,
    rates: tuple[SgdRates, ...],
    implicit_factors: Float32Array | None = None,
) -> None:
    """Run `n_epochs` epochs over `by_user`, updating the biases and all factors in place.

    `rates` are for b_u, b_i, p and q, in that order. For SVD++, pass y as `implicit_factors` and
    append its rates.
    """
    blocks = create_user_blocks(by_user, user_factors.shape[1])
    rate_matrix = np.array(rates, np.float64)
    arguments = (by_user.arrays, tuple(biases), user_factors, item_factors, rate_matrix)
    for _ in track_progress(n_epochs):
        if implicit_factors is None:
            run_blocks_sequential(blocks, _run_svd_steps, *arguments)
        else:
            y_sums = allocate_padded_matrix(2, implicit_factors.shape[1])
            run_blocks_sequential(blocks, _run_svdpp_steps, *arguments, implicit_factors, y_sums)


@jit_kernel
def _run_svd_steps(
    start: int,
    stop: int,
    by_user: CsrArrays,
    biases: BiasArrays,
    p: Float32Array,
    q: Float32Array,
    rates: FloatArray,
) -> None:
    """Take one gradient step for each rating of the users in [start, stop).

    `rates` has a row of (learning rate, regularisation) for each of b_u, b_i, p and q.
    """
    indptr, item_indices, ratings = by_user
    offset, user_bias, item_bias = biases
    bu_rate, bu_reg = rates[0]
    bi_rate, bi_reg = rates[1]
    p_rate, q_rate = np.float32(rates[2, 0]), np.float32(rates[3, 0])
    p_decay, q_decay = p_rate * rates[2, 1], q_rate * rates[3, 1]
    last_entry = len(item_indices) - 1
    for u in range(start, stop):
        for f in range(0, p.shape[1], SIMD_WIDTH):
            prefetch_address(p, min(u + PREFETCH_DISTANCE, len(p) - 1), f)
        b_u, dot_product = user_bias[u], dot(p, u, q, item_indices[indptr[u]])
        for entry in range(indptr[u], indptr[u + 1]):
            i = np.uintp(item_indices[entry])
            next_item = np.uintp(item_indices[min(entry + 1, last_entry)])
            prefetch_index = np.uintp(item_indices[min(entry + PREFETCH_DISTANCE, last_entry)])
            # Use float32: the next step depends on this one, so conversions would add latency.
            error = np.float32(ratings[entry] - offset - item_bias[i] - b_u) - dot_product
            b_u += bu_rate * (error - bu_reg * b_u)
            item_bias[i] += bi_rate * (error - bi_reg * item_bias[i])
            prefetch_address(item_bias[:, None], prefetch_index, 0)
            # One loop applies this update and computes the dot product for the next rating.
            products, p_step, q_step = zeros(), error * p_rate, error * q_rate
            for f in range(0, p.shape[1], SIMD_WIDTH):
                p_u, q_i = load_vector(p, u, f), load_vector(q, i, f)
                new_p_u = p_u - p_decay * p_u + p_step * q_i
                products += new_p_u * load_vector(q, next_item, f)
                store_vector(p, u, f, new_p_u)
                store_vector(q, i, f, q_i - q_decay * q_i + q_step * p_u)
                prefetch_address(q, prefetch_index, f)
            dot_product = sum_lanes(products)
        user_bias[u] = b_u


@jit_kernel
def _run_svdpp_steps(
    start: int,
    stop: int,
    by_user: CsrArrays,
    biases: BiasArrays,
    p: Float32Array,
    q: Float32Array,
    rates: FloatArray,
    y: Float32Array,
    y_sums: Float32Array,
) -> None:
    """Take one SVD++ gradient step for each rating of the users in [start, stop), in linear time.

    Each step applies the same affine update to all of the user's y_j. So only Σ y_j / √n is
    tracked, in the buffer `y_sums`, and the y_j are updated once, after the user's last rating.
    `rates` is as for `_run_svd_steps`, with a fifth row for y.
    """
    indptr, item_indices, ratings = by_user
    offset, user_bias, item_bias = biases
    bu_rate, bu_reg = rates[0]
    bi_rate, bi_reg = rates[1]
    p_rate, q_rate = np.float32(rates[2, 0]), np.float32(rates[3, 0])
    y_rate = np.float32(rates[4, 0])
    p_decay, q_decay, y_decay = p_rate * rates[2, 1], q_rate * rates[3, 1], y_rate * rates[4, 1]
    for u in range(start, stop):
        begin, end = indptr[u], indptr[u + 1]
        normalizer = 1 / math.sqrt(end - begin)
        for f in range(0, p.shape[1], SIMD_WIDTH):
            sums = zeros()
            for entry in range(begin, end):
                sums += load_vector(y, item_indices[entry], f)
                prefetch_index = item_indices[min(entry + PREFETCH_DISTANCE, len(item_indices) - 1)]
                prefetch_address(y, prefetch_index, f)
                prefetch_address(q, prefetch_index, f)
            store_vector(y_sums, _CURRENT, f, normalizer * sums)
            store_vector(y_sums, _INITIAL, f, normalizer * sums)
        y_scale = 1.0  # The cumulative weight decay of this user's y_j.
        for entry in range(begin, end):
            i, products = item_indices[entry], zeros()
            for f in range(0, p.shape[1], SIMD_WIDTH):
                user_vector = load_vector(p, u, f) + load_vector(y_sums, _CURRENT, f)
                products += user_vector * load_vector(q, i, f)
            residual = np.float32(ratings[entry] - offset - item_bias[i] - user_bias[u])
            error = residual - sum_lanes(products)
            user_bias[u] += bu_rate * (error - bu_reg * user_bias[u])
            item_bias[i] += bi_rate * (error - bi_reg * item_bias[i])
            y_scale *= 1 - y_decay
            for f in range(0, p.shape[1], SIMD_WIDTH):
                p_u, q_i = load_vector(p, u, f), load_vector(q, i, f)
                y_u = load_vector(y_sums, _CURRENT, f)
                store_vector(p, u, f, p_u - p_decay * p_u + error * (p_rate * q_i))
                store_vector(q, i, f, q_i - q_decay * q_i + q_rate * error * (p_u + y_u))
                store_vector(y_sums, _CURRENT, f, y_u - y_decay * y_u + y_rate * error * q_i)
        for f in range(0, p.shape[1], SIMD_WIDTH):
            y_u = load_vector(y_sums, _CURRENT, f)
            y_delta = normalizer * (y_u - y_scale * load_vector(y_sums, _INITIAL, f))
            for entry in range(begin, end):
                j = item_indices[entry]
                store_vector(y, j, f, y_scale * load_vector(y, j, f) + y_delta)
