"""Sparse matrix product kernels for the item-to-item rankers."""

import numpy as np

from cfbench._arrays import Array, CsrArrays, IntArray
from cfbench._compute.cooccurrence import accumulate_product, accumulate_row_product
from cfbench._compute.jit import jit_kernel


@jit_kernel
def add_sparse_product(
    row_indices: IntArray, left: CsrArrays, right: CsrArrays, out: Array
) -> None:
    """Add left[row_indices] @ right to the dense array `out`."""
    for out_row, row in enumerate(row_indices):
        accumulate_row_product(left, row, right, accumulate_product, out[out_row], None)


@jit_kernel
def add_sparse_dense_product(left: CsrArrays, right: Array, out: Array) -> None:
    """Add left @ right to the dense array `out`."""
    indptr, indices, data = left
    for row in range(len(out)):
        out_row = out[row]
        for entry in range(indptr[row], indptr[row + 1]):
            right_row, value = right[indices[entry]], np.float32(data[entry])
            for j in range(len(out_row)):
                out_row[j] += value * right_row[j]
