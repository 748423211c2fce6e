"""Standard normal variates for kernels, at the cost of one random number per row.

A row's variates are a slice, at a random offset, of one shuffled table of normal quantiles. Rows
are independent, and each variate has the distribution of the quantiles.
"""

from functools import cache

import numpy as np

from cfbench._arrays import Array, Float32Array
from cfbench.models.factorization.initialization import get_normal_quantiles, sample_uint16

_MAX_SLICE_LENGTH = 4096


@cache
def get_normal_table() -> Float32Array:
    """Return the shuffled quantiles as one row, extended so that a slice can wrap around."""
    shuffled = np.random.RandomState(0).permutation(get_normal_quantiles())
    return np.append(shuffled, shuffled[:_MAX_SLICE_LENGTH])[None]


def sample_table_offsets(rng: np.random.Generator, count: int) -> Array:
    """Sample `count` uniform uint16 offsets into the normal table."""
    return sample_uint16(rng.bit_generator, count)


def sample_precision(
    sum_of_squares: Array | float, count: int, prior_sum_of_squares: float, rng: np.random.Generator
) -> Array:
    """Sample the precision of `count` zero-mean normal values, given their `sum_of_squares`.

    The prior is a weak gamma distribution, with shape 1 and rate `prior_sum_of_squares / 2`.
    """
    return np.asarray(rng.gamma(1 + count / 2, 2 / (prior_sum_of_squares + sum_of_squares)))
