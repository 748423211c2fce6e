import numpy as np

from cfbench.models.rankers.optimizer import AdamW


def test_adamw_updates_only_selected_rows_and_converges():
    weights = AdamW(np.ones((3, 2)))
    for _ in range(500):
        weights.gradient[1, :2] = weights.values[1, :2] - [3, -2]
        weights.step(0.05, 0, np.array([1]))
    np.testing.assert_allclose(weights.values[:, :2], [[1, 1], [3, -2], [1, 1]], atol=0.02)
