"""Array type aliases, and chunked iteration over long arrays."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[Any]
type IndexArray = NDArray[np.int32]
type IntArray = NDArray[np.int64]
type FloatArray = NDArray[np.float64]
type Float32Array = NDArray[np.float32]
type BoolArray = NDArray[np.bool_]
type CsrArrays = tuple[Array, IndexArray, Array]  # A CSR matrix as (indptr, indices, data).

# Temporary arrays of this length fit in the CPU cache, and add little to peak memory.
CHUNK_SIZE = 1 << 17


def iter_chunks(length: int, chunk_size: int = CHUNK_SIZE) -> Iterator[slice]:
    """Yield consecutive slices of at most `chunk_size` rows that cover `range(length)`."""
    return (slice(start, min(start + chunk_size, length)) for start in range(0, length, chunk_size))


def map_chunks(
    length: int, compute_chunk: Callable[[slice], Array], dtype: Any = np.float64
) -> Array:
    """Evaluate `compute_chunk(slice(0, length))` in chunks. The function must be elementwise."""
    result = np.empty(length, dtype)
    for rows in iter_chunks(length):
        result[rows] = compute_chunk(rows)
    return result


def concatenate_arrays(arrays: list[FloatArray]) -> FloatArray:
    """Concatenate one or more `arrays`. A single array is returned without a copy."""
    return np.concatenate(arrays) if arrays[1:] else arrays[0]
