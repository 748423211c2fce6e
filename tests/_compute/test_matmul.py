"""Compare the matrix products, the truncated SVD and the inverse with NumPy's."""

import numpy as np
import pytest
from scipy import sparse

from cfbench._compute.inverse import invert_matrix_in_place
from cfbench._compute.matmul import compute_inner_products, multiply_sparse_dense
from cfbench._compute.simd import allocate_padded_matrix
from cfbench._compute.svd import compute_truncated_svd
from cfbench._runtime.parallel import CorePool, TaskProgress


def generate_padded_matrix(n_rows, width):
    rows = allocate_padded_matrix(n_rows, width)
    rows[:, :width] = np.random.default_rng([n_rows, width]).normal(size=(n_rows, width))
    return rows


def generate_sparse_matrix(shape, density):
    return sparse.random_array(shape, density=density, format="csr", dtype=np.float32, rng=0)


@pytest.mark.parametrize(("m", "k", "n"), [(1, 1, 1), (7, 20, 33), (18, 300, 501), (8, 64, 64)])
def test_inner_products_match_numpy_for_any_batch(m, k, n):
    left, right = generate_padded_matrix(m, k), generate_padded_matrix(n, k)
    products = compute_inner_products(left, right)
    np.testing.assert_allclose(products, left @ right.T, atol=1e-4)
    single_row_products = [
        compute_inner_products(left[row : row + 1], right)[0] for row in range(m)
    ]
    np.testing.assert_array_equal(products, single_row_products)


@pytest.mark.parametrize(("n_rows", "density"), [(1, 0.5), (40, 0), (300, 0.02)])
def test_sparse_dense_product_matches_scipy(n_rows, density):
    matrix, dense = generate_sparse_matrix((n_rows, 50), density), generate_padded_matrix(50, 20)
    product = multiply_sparse_dense(matrix, dense, out=generate_padded_matrix(n_rows, 20))
    np.testing.assert_allclose(product, matrix @ dense, atol=1e-5)


@pytest.mark.parametrize("shape", [(400, 150), (150, 400)])
def test_truncated_svd_finds_the_largest_singular_triplets(shape):
    matrix = generate_sparse_matrix(shape, 0.05) * np.geomspace(1, 0.05, shape[1])
    left, values, right = compute_truncated_svd(matrix, 10, n_iterations=8)
    u, s, vt = np.linalg.svd(matrix.toarray())
    np.testing.assert_allclose(values[:10], s[:10], rtol=1e-3)
    np.testing.assert_allclose(left * values @ right.T, u[:, :10] * s[:10] @ vt[:10], atol=5e-3)
    np.testing.assert_allclose(right[:, :10].T @ right[:, :10], np.eye(10), atol=1e-4)


@pytest.mark.parametrize(("shape", "rank"), [((1, 1), 1), ((5, 3), 3), ((90, 70), 4), ((9, 9), 0)])
def test_truncated_svd_is_exact_for_low_rank_matrices(shape, rank):
    matrix = generate_padded_matrix(shape[0], rank) @ generate_padded_matrix(shape[1], rank).T
    left, values, right = compute_truncated_svd(sparse.csr_array(matrix), 20)
    assert np.count_nonzero(values) == rank
    assert not right[:, rank:].any()
    np.testing.assert_allclose(left * values @ right.T, matrix, atol=2e-3)


def test_truncated_svd_is_independent_of_core_count():
    matrix, results = generate_sparse_matrix((12_000, 9000), 0.003), []
    for core_count in (1, 3):
        with TaskProgress(CorePool(core_count)).acquire_core():
            results.append(compute_truncated_svd(matrix, 24, n_iterations=2))
    np.testing.assert_equal(*map(tuple, results))


@pytest.mark.parametrize("size", [1, 384, 385, 1000])
def test_blocked_inverse_matches_numpy(size):
    rows = np.random.default_rng(size).normal(size=(size, size))
    matrix = rows @ rows.T + np.eye(size)
    invert_matrix_in_place(inverse := matrix.copy())
    np.testing.assert_allclose(inverse, np.linalg.inv(matrix), atol=1e-9)
