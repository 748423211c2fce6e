"""Parallel, deterministic inversion of a large symmetric positive definite matrix.

With LAPACK's threading, rounding would depend on the thread count. This is blocked Gauss-Jordan
elimination on the lower triangle, with a fixed block size and one matrix product per block.
"""

import numpy as np

from cfbench._arrays import Array
from cfbench._runtime.parallel import Block, partition_by_size, run_blocks_parallel, track_progress

BLOCK_SIZE = 384


def invert_matrix_in_place(matrix: Array) -> None:
    """Overwrite the symmetric positive definite `matrix` with its inverse."""
    blocks = partition_by_size(len(matrix), BLOCK_SIZE)
    for index in track_progress(len(blocks)):
        _eliminate_block(matrix, slice(*blocks[index]), blocks)
    # Elimination leaves the negated inverse in the lower triangle.
    for start, stop in blocks:
        matrix[start:stop, :stop] *= -1
        matrix[:start, start:stop] = matrix[start:stop, :start].T


def _eliminate_block(matrix: Array, pivots: slice, blocks: list[Block]) -> None:
    """Apply one elimination step, on the diagonal block `pivots`, to every row block."""
    pivot_columns = np.vstack([matrix[pivots, : pivots.start].T, matrix[pivots.start :, pivots]])
    pivot_inverse = np.linalg.inv(matrix[pivots, pivots].astype(np.float64)).astype(matrix.dtype)

    def update_rows(start: int, stop: int) -> None:
        if start == pivots.start:
            matrix[pivots, :start] = pivot_inverse @ pivot_columns[:start].T
            matrix[pivots, pivots] = -pivot_inverse
            return
        multipliers = pivot_columns[start:stop] @ pivot_inverse
        matrix[start:stop, :stop] -= multipliers @ pivot_columns[:stop].T
        if start > pivots.start:
            matrix[start:stop, pivots] = multipliers

    run_blocks_parallel(blocks[::-1], update_rows)
