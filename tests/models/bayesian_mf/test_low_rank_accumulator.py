import numpy as np

from cfbench.models.bayesian_mf.low_rank_accumulator import LowRankAccumulator


def test_sum_of_products_is_exact_for_rotated_factors():
    rng = np.random.default_rng(0)
    p, q = rng.normal(size=(60, 3)), rng.normal(size=(40, 3))
    accumulator = LowRankAccumulator(rng.integers(1, 50, 60), rng.integers(1, 50, 40), n_factors=3)
    for _ in range(50):
        rotation = np.linalg.qr(rng.normal(size=(3, 3)))[0]
        accumulator.add_product(p @ rotation, q @ rotation)
    left, right = accumulator.compute_factors(1 / 50)
    np.testing.assert_allclose(left @ right.T, p @ q.T, atol=2e-3)
