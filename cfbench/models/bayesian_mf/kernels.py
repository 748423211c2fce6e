"""The compiled loops of the Gibbs sampler.

Each row of a sampler's `rows` holds the factors, then the bias (column `rank - 1`), then the square
root of the noise weight (column `rank`), so that one memory fetch gets all that a rating needs.
"""

import math

import numpy as np

from cfbench._arrays import Array, Float32Array, FloatArray, IndexArray, IntArray
from cfbench._compute import cholesky
from cfbench._compute.cholesky import PREFETCH_DISTANCE
from cfbench._compute.jit import jit_kernel
from cfbench._compute.simd import (
    SIMD_WIDTH,
    load_vector,
    prefetch_address,
    sqrt,
    store_vector,
    sum_lanes,
    zeros,
)

# The rows of `column_params`: masks that are 1 in the factor columns, in the bias column and in
# the column after it, and the prior's standard deviation for each column.
FACTOR_MASK, BIAS_MASK, EXTRA_COLUMN_MASK, PRIOR_STD = range(4)
# The rows of `solutions` and of `prior_rows`.
_MEAN, _SAMPLE = range(2)
# The dual system is cheaper for a row with fewer ratings than this fraction of the rank.
_MAX_DUAL_FRACTION = 0.6
_MIN_PIVOT_RATIO = 1e-5


@jit_kernel
def sample_rows(
    start: int,
    stop: int,
    indptr: IntArray,
    indices: IndexArray,
    targets: Float32Array,
    fixed_rows: Float32Array,
    rank: int,
    column_params: Float32Array,
    noise_precision: float,
    normal_table: Float32Array,
    table_offsets: Array,
    rows: Float32Array,
    prior_residuals: Float32Array,
    mean_sums: Float32Array,
    design_matrix: Float32Array,
    gram: Float32Array,
    inverse_diagonal: Float32Array,
    solutions: Float32Array,
    prior_rows: Float32Array,
) -> None:
    """Sample `rows[start:stop]` given `fixed_rows`, and add the conditional means to `mean_sums`.

    `indptr`, `indices` and `targets` are the ratings in CSR form. `rows - prior_residuals` is the
    prior mean, before and after the call. The last five arguments are per-thread buffers.

    A row with few ratings uses the dual form: ridge regression on the targets plus new noise,
    shrunk towards a sample from the prior.
    """
    width = rows.shape[1]
    for row in range(start, stop):
        begin, end = indptr[row], indptr[row + 1]
        offset, row_weight = np.intp(table_offsets[row]), rows[row, rank]
        noise_std = np.float32(1 / math.sqrt(noise_precision)) / row_weight
        is_dual = end - begin < _MAX_DUAL_FRACTION * rank
        size, last_column = (end - begin, end - begin + 1) if is_dual else (rank, rank)
        cholesky.clear_gram(gram, size, last_column)
        for f in range(0, width, SIMD_WIDTH):
            mean = load_vector(rows, row, f) - load_vector(prior_residuals, row, f)
            store_vector(prior_rows, _MEAN, f, mean)
            std = load_vector(column_params, PRIOR_STD, f)
            sample = mean + std * load_vector(normal_table, 0, offset + f)
            store_vector(prior_rows, _SAMPLE, f, sample)

        # Build the system. The right-hand sides are the columns of `gram` from `size` onwards.
        k = -1
        for entry in range(begin, end):
            j = indices[entry]
            prefetch_index = indices[min(entry + PREFETCH_DISTANCE, len(indices) - 1)]
            k = k + 1 if k + 1 < len(design_matrix) else 0
            weight = fixed_rows[j, rank]
            target = weight * (targets[entry] - fixed_rows[j, rank - 1])
            for f in range(0, width, SIMD_WIDTH):
                prefetch_address(fixed_rows, prefetch_index, f)
                factors = load_vector(fixed_rows, j, f) * load_vector(column_params, FACTOR_MASK, f)
                design = weight * (factors + load_vector(column_params, BIAS_MASK, f))
                mask = load_vector(column_params, EXTRA_COLUMN_MASK, f)
                store_vector(design_matrix, k, f, design + (0 if is_dual else target) * mask)
            if is_dual:
                mean_products, sample_products = zeros(), zeros()
                for f in range(0, width, SIMD_WIDTH):
                    design = load_vector(design_matrix, k, f)
                    mean_products += design * load_vector(prior_rows, _MEAN, f)
                    sample_products += design * load_vector(prior_rows, _SAMPLE, f)
                    std = load_vector(column_params, PRIOR_STD, f)
                    store_vector(design_matrix, k, f, design * std)
                gram[k, size] = target - sum_lanes(mean_products)
                noise = noise_std * normal_table[0, offset + width + k]
                gram[k, last_column] = target - sum_lanes(sample_products) + noise
                for i in range(k + 1):
                    terms = zeros()
                    for f in range(0, width, SIMD_WIDTH):
                        terms += load_vector(design_matrix, i, f) * load_vector(design_matrix, k, f)
                    gram[i, k] = sum_lanes(terms)
            elif k == len(design_matrix) - 1 or entry == end - 1:
                cholesky.update_gram(gram, np.intp(0), size, last_column, design_matrix, k + 1, 1.0)

        # Add the prior, and solve for the mean and the sample together.
        for i in range(0 if is_dual else size):
            penalty = (noise_std / column_params[PRIOR_STD, i]) ** 2
            gram[i, i] += penalty
            gram[i, last_column] += penalty * prior_rows[_MEAN, i]
        dual_penalty = noise_std**2 if is_dual else 0.0
        cholesky.factorize_cholesky(
            gram, size, last_column, dual_penalty, _MIN_PIVOT_RATIO, inverse_diagonal
        )
        for i in range(size):
            solutions[_MEAN, i] = gram[i, size]
            primal_noise = 0 if is_dual else noise_std * normal_table[0, offset + i]
            solutions[_SAMPLE, i] = gram[i, last_column] + primal_noise
        cholesky.solve_upper_triangular(gram, size, inverse_diagonal, solutions)

        for f in range(0, width, SIMD_WIDTH):
            if is_dual:
                mean, sample = zeros(), zeros()
                for k in range(size):
                    mean += solutions[_MEAN, k] * load_vector(design_matrix, k, f)
                    sample += solutions[_SAMPLE, k] * load_vector(design_matrix, k, f)
                std = load_vector(column_params, PRIOR_STD, f)
                mean = load_vector(prior_rows, _MEAN, f) + mean * std
                sample = load_vector(prior_rows, _SAMPLE, f) + sample * std
            else:
                mask = load_vector(column_params, EXTRA_COLUMN_MASK, f)
                mean = load_vector(solutions, _MEAN, f) + row_weight * mask
                sample = load_vector(solutions, _SAMPLE, f) + row_weight * mask
            store_vector(rows, row, f, sample)
            store_vector(prior_residuals, row, f, sample - load_vector(prior_rows, _MEAN, f))
            store_vector(mean_sums, row, f, load_vector(mean_sums, row, f) + mean)


@jit_kernel
def sample_implicit_factors(
    start: int,
    stop: int,
    indptr: IntArray,
    indices: IndexArray,
    implicit_weights: Float32Array,
    precision_ratios: Float32Array,
    column_params: Float32Array,
    normal_table: Float32Array,
    table_offsets: Array,
    implicit_factors: Float32Array,
    prior_residuals: Float32Array,
) -> None:
    """Sample each y_j in `implicit_factors[start:stop]` in turn, and update `prior_residuals`.

    `indptr`, `indices` and `implicit_weights` give, in CSR form, the rows whose prior mean contains
    y_j, and its coefficient in each. `precision_ratios` is y's prior precision over the rows'.
    """
    for j in range(start, stop):
        for f in range(0, implicit_factors.shape[1], SIMD_WIDTH):
            residual_sum, squared_weight_sum = zeros(), np.float32(0)
            for entry in range(indptr[j], indptr[j + 1]):
                prefetch_index = indices[min(entry + 2 * PREFETCH_DISTANCE, len(indices) - 1)]
                prefetch_address(prior_residuals, prefetch_index, f)
                weight = implicit_weights[entry]
                residual_sum += weight * load_vector(prior_residuals, indices[entry], f)
                squared_weight_sum += weight * weight
            old_y = load_vector(implicit_factors, j, f)
            precision = load_vector(precision_ratios, 0, f) + squared_weight_sum
            variates = load_vector(normal_table, 0, np.intp(table_offsets[j]) + f)
            noise = variates * load_vector(column_params, PRIOR_STD, f) * sqrt(precision)
            new_y = (residual_sum + squared_weight_sum * old_y + noise) / precision
            store_vector(implicit_factors, j, f, new_y)
            for entry in range(indptr[j], indptr[j + 1]):
                row = indices[entry]
                delta = implicit_weights[entry] * (new_y - old_y)
                store_vector(prior_residuals, row, f, load_vector(prior_residuals, row, f) - delta)


@jit_kernel
def compute_residuals(
    start: int,
    stop: int,
    indptr: IntArray,
    item_indices: IndexArray,
    targets: Float32Array,
    user_rows: Float32Array,
    item_rows: Float32Array,
    rank: int,
    column_params: Float32Array,
    residuals: Float32Array,
    noise_weights: Float32Array,
) -> None:
    """Fill `residuals` and `noise_weights` for the ratings of the users in [start, stop).

    A rating's noise weight is the product of its user's and its item's.
    """
    for u in range(start, stop):
        for entry in range(indptr[u], indptr[u + 1]):
            i = item_indices[entry]
            prefetch_index = item_indices[min(entry + PREFETCH_DISTANCE, len(item_indices) - 1)]
            products = zeros()
            for f in range(0, user_rows.shape[1], SIMD_WIDTH):
                prefetch_address(item_rows, prefetch_index, f)
                p_u = load_vector(user_rows, u, f) * load_vector(column_params, FACTOR_MASK, f)
                products += p_u * load_vector(item_rows, i, f)
            biases = user_rows[u, rank - 1] + item_rows[i, rank - 1]
            residuals[entry] = targets[entry] - biases - sum_lanes(products)
            noise_weights[entry] = (user_rows[u, rank] * item_rows[i, rank]) ** 2


@jit_kernel
def sample_window_biases(
    window_indices: IndexArray,
    noise_weights: Float32Array,
    noise_precision: float,
    prior_precision: float,
    normal_table: Float32Array,
    table_offsets: Array,
    residuals: Float32Array,
    targets: Float32Array,
    biases: Float32Array,
    means: Float32Array,
    variances: Float32Array,
    deltas: Float32Array,
) -> None:
    """Sample each time window's bias, and subtract its change from `residuals` and `targets`.

    `window_indices` has each rating's window. `means` and `variances` receive each window's
    conditional distribution, and `deltas` the change in `biases`.
    """
    for w in range(len(biases)):
        means[w] = variances[w] = 0
    for entry in range(len(window_indices)):
        window = np.uintp(window_indices[entry])
        means[window] += noise_weights[entry] * residuals[entry]
        variances[window] += noise_weights[entry]
    for w in range(len(biases)):
        information = np.float32(noise_precision) * variances[w]
        variances[w] = np.float32(1) / (information + np.float32(prior_precision))
        means[w] = (np.float32(noise_precision) * means[w] + information * biases[w]) * variances[w]
        sample = means[w] + normal_table[0, table_offsets[w]] * math.sqrt(variances[w])
        deltas[w] = sample - biases[w]
        biases[w] += deltas[w]
    for entry in range(len(window_indices)):
        residuals[entry] -= deltas[np.uintp(window_indices[entry])]
        targets[entry] -= deltas[np.uintp(window_indices[entry])]


@jit_kernel
def accumulate_squared_residuals(
    indptr: IntArray,
    item_indices: IndexArray,
    residuals: Float32Array,
    user_weights: FloatArray,
    item_weights: FloatArray,
    user_sums: FloatArray,
    item_sums: FloatArray,
) -> None:
    """Sum the squared `residuals` by user and by item.

    `user_sums` is set, with terms weighted by `item_weights`. `item_sums` is added to, with terms
    weighted by `user_weights`.
    """
    for u in range(len(user_sums)):
        user_sum = 0.0
        for entry in range(indptr[u], indptr[u + 1]):
            i = np.uintp(item_indices[entry])
            squared_residual = residuals[entry] * residuals[entry]
            user_sum += squared_residual * item_weights[i]
            item_sums[i] += squared_residual * user_weights[u]
        user_sums[u] = user_sum
