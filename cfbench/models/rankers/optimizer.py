"""AdamW, its learning rate schedule and the softmax, for the small neural networks."""

import numpy as np

from cfbench._arrays import Array, Float32Array, IntArray
from cfbench._compute.jit import jit_kernel
from cfbench._compute.simd import (
    SIMD_WIDTH,
    allocate_padded_matrix,
    load_vector,
    sqrt,
    store_vector,
)

_N_WARMUP_STEPS = 20  # The warm-up replaces Adam's bias correction.


class AdamW:
    """A trainable matrix with its optimiser state. Rows are padded to a multiple of SIMD_WIDTH.

    Attributes:
        values: The current weights.
        gradient: The gradient of the loss, which the caller accumulates before each `step`.
    """

    def __init__(self, initial_values: Array) -> None:
        self.values, self.gradient, self._first_moments, self._second_moments = (
            allocate_padded_matrix(*initial_values.shape) for _ in range(4)
        )
        self.values[:, : initial_values.shape[1]] = initial_values

    def step(
        self, learning_rate: float, weight_decay: float, row_indices: IntArray | None = None
    ) -> None:
        """Update the rows in `row_indices` (by default, all), and reset their gradient to 0."""
        row_indices = np.arange(len(self.values)) if row_indices is None else row_indices
        state = (self.values, self.gradient, self._first_moments, self._second_moments)
        _apply_adamw_step(row_indices, float(learning_rate), float(weight_decay), *state)


def compute_learning_rate_factor(step: int, n_steps: int) -> float:
    """Return the learning rate's multiplier: a warm-up to 1, and a second-half decay to 0."""
    return min(1, (step + 1) / _N_WARMUP_STEPS, 2 * (1 - step / n_steps))


def apply_softmax(logits: Float32Array) -> Float32Array:
    """Replace each row of `logits` by its softmax, in place, and return it.

    A row of zeros stays zero, since it marks a query that the model cannot score.
    """
    row_max = logits.max(axis=1, keepdims=True)
    logits -= row_max
    np.exp(logits, out=logits)
    logits /= np.where(row_max == 0, np.inf, logits.sum(axis=1, keepdims=True))
    return logits


@jit_kernel
def _apply_adamw_step(
    row_indices: IntArray,
    learning_rate: float,
    weight_decay: float,
    values: Float32Array,
    gradient: Float32Array,
    first_moments: Float32Array,
    second_moments: Float32Array,
) -> None:
    """Apply AdamW with β₁ = 0.9 and β₂ = 0.99 to `row_indices`, and zero their gradient."""
    for row in row_indices:
        for f in range(0, values.shape[1], SIMD_WIDTH):
            g, x = load_vector(gradient, row, f), load_vector(values, row, f)
            m = 0.9 * load_vector(first_moments, row, f) + 0.1 * g
            v = 0.99 * load_vector(second_moments, row, f) + 0.01 * g * g
            update = m / (sqrt(v) + 1e-6) + weight_decay * x
            store_vector(values, row, f, x - learning_rate * update)
            store_vector(first_moments, row, f, m)
            store_vector(second_moments, row, f, v)
            store_vector(gradient, row, f, 0)
