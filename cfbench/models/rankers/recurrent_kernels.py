"""Forward and backward kernels of `recurrent`. Row t of a batch is basket `basket_indices[t]`."""

import math

import numpy as np

from cfbench._arrays import Float32Array, FloatArray, IndexArray, IntArray
from cfbench._compute.jit import jit_kernel
from cfbench._compute.simd import SIMD_WIDTH, dot, load_vector, store_vector, sum_lanes, zeros

# The batch's basket indices, every basket's user, and the CSR indptr and items of all baskets.
type Batch = tuple[IntArray, IntArray, IntArray, IndexArray]


@jit_kernel
def compute_decayed_sums(
    batch: Batch,
    dropout_masks: Float32Array,
    mask_offset: int,
    decays: Float32Array,
    item_factors: Float32Array,
    sums: Float32Array,
) -> None:
    """Set sums[t] = decay·sums[t − 1] + mask·Σ q_j / √n, over the n items j of the basket.

    A row of `sums` has one block of columns for each of `decays`. The sums restart at each user.
    Row t uses row `mask_offset` + t of `dropout_masks`, cyclically.
    """
    basket_indices, users, indptr, items = batch
    width = item_factors.shape[1]
    for t, basket in enumerate(basket_indices):
        has_previous = t > 0 and users[basket_indices[t - 1]] == users[basket]
        mask_row = (mask_offset + t) % len(dropout_masks)
        scale = (indptr[basket + 1] - indptr[basket]) ** -0.5
        for f in range(0, width, SIMD_WIDTH):
            x = zeros()
            for event in range(indptr[basket], indptr[basket + 1]):
                x += load_vector(item_factors, items[event], f)
            x = x * load_vector(dropout_masks, mask_row, f) * scale
            for k, decay in enumerate(decays):
                previous = load_vector(sums, t - 1, k * width + f) if has_previous else zeros()
                store_vector(sums, t, k * width + f, decay * previous + x)


@jit_kernel
def backpropagate_decayed_sums(
    batch: Batch,
    dropout_masks: Float32Array,
    mask_offset: int,
    decays: Float32Array,
    grad_sums: Float32Array,
    grad_item_factors: Float32Array,
) -> None:
    """Add the gradient of `compute_decayed_sums` to `grad_item_factors`. Overwrite `grad_sums`."""
    basket_indices, users, indptr, items = batch
    width = grad_item_factors.shape[1]
    for t in range(len(basket_indices) - 1, -1, -1):
        basket = basket_indices[t]
        has_next = t + 1 < len(basket_indices) and users[basket_indices[t + 1]] == users[basket]
        mask_row = (mask_offset + t) % len(dropout_masks)
        scale = (indptr[basket + 1] - indptr[basket]) ** -0.5
        for f in range(0, width, SIMD_WIDTH):
            grad_x = zeros()
            for k, decay in enumerate(decays):
                grad_next = load_vector(grad_sums, t + 1, k * width + f) if has_next else zeros()
                grad_sum = load_vector(grad_sums, t, k * width + f) + decay * grad_next
                store_vector(grad_sums, t, k * width + f, grad_sum)
                grad_x += grad_sum
            grad_x = grad_x * load_vector(dropout_masks, mask_row, f) * scale
            for event in range(indptr[basket], indptr[basket + 1]):
                j = items[event]
                store_vector(grad_item_factors, j, f, load_vector(grad_item_factors, j, f) + grad_x)


@jit_kernel
def apply_rms_norm(rows: Float32Array, scales: Float32Array) -> None:
    """Scale each of `rows` in place to a mean square of 1, and write its multiplier to `scales`."""
    for row in range(len(rows)):
        scales[row] = 1 / math.sqrt(dot(rows, row, rows, row) / rows.shape[1] + 1e-6)
        for f in range(0, rows.shape[1], SIMD_WIDTH):
            store_vector(rows, row, f, scales[row] * load_vector(rows, row, f))


@jit_kernel
def backpropagate_rms_norm(
    rows: Float32Array, scales: Float32Array, gradient: Float32Array
) -> None:
    """Convert `gradient`, in place, from that of `apply_rms_norm`'s output to that of its input.

    `rows` and `scales` are as `apply_rms_norm` left them.
    """
    for row in range(len(rows)):
        radial = dot(rows, row, gradient, row) / rows.shape[1]
        for f in range(0, rows.shape[1], SIMD_WIDTH):
            tangential = load_vector(gradient, row, f) - radial * load_vector(rows, row, f)
            store_vector(gradient, row, f, scales[row] * tangential)


@jit_kernel
def remove_radial_gradient(
    row_indices: IntArray, vectors: Float32Array, gradient: Float32Array
) -> None:
    """Subtract from each gradient[row] its projection on vectors[row], which changes the norm."""
    for row in row_indices:
        radial = dot(vectors, row, gradient, row) / dot(vectors, row, vectors, row)
        for f in range(0, vectors.shape[1], SIMD_WIDTH):
            tangential = load_vector(gradient, row, f) - radial * load_vector(vectors, row, f)
            store_vector(gradient, row, f, tangential)


@jit_kernel
def set_row_norms(row_indices: IntArray, vectors: Float32Array, norm: float) -> None:
    """Scale each row of vectors[row_indices], in place, to an L2 norm of `norm`."""
    for row in row_indices:
        scale = norm / math.sqrt(dot(vectors, row, vectors, row))
        for f in range(0, vectors.shape[1], SIMD_WIDTH):
            store_vector(vectors, row, f, scale * load_vector(vectors, row, f))


@jit_kernel
def mask_seen_negatives(
    batch: Batch, negative_columns: IndexArray, exp_logits: Float32Array
) -> None:
    """Set exp_logits[t] to 0 for the items in row t's history or target basket.

    `negative_columns` maps an item to its column of `exp_logits`, or to -1 if it was not sampled.
    """
    basket_indices, users, indptr, items = batch
    user_stop_row = len(basket_indices)
    for t in range(len(basket_indices) - 1, -1, -1):
        basket = basket_indices[t]
        is_first = t == 0 or users[basket_indices[t - 1]] != users[basket]
        for event in range(indptr[basket if is_first else basket + 1], indptr[basket + 2]):
            if negative_columns[items[event]] >= 0:
                for row in range(t, user_stop_row):
                    exp_logits[row, negative_columns[items[event]]] = 0
        if is_first:
            user_stop_row = t


@jit_kernel
def backpropagate_sampled_softmax(
    basket_indices: IntArray,
    indptr: IntArray,
    item_indices: IndexArray,
    target_weights: FloatArray,
    p: Float32Array,
    q: Float32Array,
    item_biases: Float32Array,
    grad_q: Float32Array,
    grad_item_biases: Float32Array,
    exp_logits: Float32Array,
    grad_p: Float32Array,
) -> None:
    """Differentiate Σ_i weight_i·log(1 + Σ exp_logits[t] / e^logit_i), for each row t.

    The sum is over the items i of the next basket, and logit_i is p[t]·q[i] + item_biases[i].
    The gradient through those logits is added to `grad_p`, `grad_q` and `grad_item_biases`.
    `exp_logits` holds e^logit of the negatives, and is overwritten by the gradient of their logits.
    """
    for t, basket in enumerate(basket_indices):
        lane_sums = zeros()
        for column in range(0, exp_logits.shape[1], SIMD_WIDTH):
            lane_sums += load_vector(exp_logits, t, column)
        negative_sum = sum_lanes(lane_sums)
        grad_negative_sum = 0.0
        for event in range(indptr[basket + 1], indptr[basket + 2]):
            i = item_indices[event]
            logit = dot(p, t, q, i) + item_biases[i, 0]
            weight = target_weights[event] / (negative_sum + math.exp(np.float64(logit)))
            grad_negative_sum += weight
            g = weight * negative_sum  # −∂loss / ∂logit
            grad_item_biases[i, 0] -= g
            for f in range(0, p.shape[1], SIMD_WIDTH):
                store_vector(grad_p, t, f, load_vector(grad_p, t, f) - g * load_vector(q, i, f))
                store_vector(grad_q, i, f, load_vector(grad_q, i, f) - g * load_vector(p, t, f))
        for column in range(0, exp_logits.shape[1], SIMD_WIDTH):
            grad_logits = grad_negative_sum * load_vector(exp_logits, t, column)
            store_vector(exp_logits, t, column, grad_logits)
