"""Random float32 matrices that do not depend on the number of threads.

Each value is one of 65,536 evenly spaced quantiles, selected by 16 random bits. That is several
times faster than numpy's normal generator, which takes longer than gradient descent on sparse data.
"""

from collections.abc import Sequence
from functools import cache

import numpy as np
from scipy.special import ndtri

from cfbench._arrays import Array, Float32Array
from cfbench._runtime.parallel import partition_by_size, run_blocks_parallel

_VALUES_PER_STREAM = 60_000  # Each block of about this size has its own random stream.
_QUANTILE_LEVELS = (np.arange(2**16) + 0.5) / 2**16


@cache
def get_normal_quantiles() -> Float32Array:
    """Return the 65,536 quantiles of the standard normal distribution, in ascending order."""
    return np.asarray(ndtri(_QUANTILE_LEVELS), np.float32)


def sample_uint16(bit_generator: np.random.BitGenerator, count: int) -> Array:
    """Sample `count` uniform uint16 values, four from each 64-bit output of `bit_generator`."""
    return np.asarray(bit_generator.random_raw(count // 4 + 1)).view(np.uint16)[:count]


def fill_normal(
    out: Float32Array, seed_key: Sequence[int], mean: float = 0, std: float = 1
) -> None:
    """Fill the matrix `out` with normal variates, which `seed_key` determines."""
    _fill_from_quantiles(out, seed_key, get_normal_quantiles() * np.float32(std) + np.float32(mean))


def fill_uniform(out: Float32Array, seed_key: Sequence[int], low: float, high: float) -> None:
    """Fill the matrix `out` with uniform variates in [low, high], which `seed_key` determines."""
    _fill_from_quantiles(out, seed_key, (low + (high - low) * _QUANTILE_LEVELS).astype(np.float32))


def _fill_from_quantiles(
    out: Float32Array, seed_key: Sequence[int], quantiles: Float32Array
) -> None:
    """Fill `out` with random entries of `quantiles`, seeding each block by its first row."""

    def fill_block(start: int, stop: int) -> None:
        block = out[start:stop]
        indices = sample_uint16(np.random.SFC64([*seed_key, start]), block.size)
        block[:] = quantiles.take(indices.reshape(block.shape), mode="wrap")

    rows_per_block = _VALUES_PER_STREAM // (out.shape[1] + 1) + 1
    run_blocks_parallel(partition_by_size(len(out), rows_per_block), fill_block)
