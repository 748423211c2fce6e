import numpy as np
import pytest
from scipy.sparse import csr_array, issparse

from cfbench.data.sparse import CsrMatrix
from cfbench.models.rankers.item_similarity import (
    compute_sparse_product,
    compute_top_k_similarities,
)
from tests.models.rankers.support import keep_top_k_per_row


def to_csr(matrix):
    rows = csr_array(matrix)
    return CsrMatrix(rows.indptr, rows.indices, rows.data)


@pytest.mark.parametrize("k", [1, 4, 10**9])
@pytest.mark.parametrize("with_diagonal", [False, True])
def test_top_k_similarities_handle_ties_zeros_and_empty_rows(k, with_diagonal):
    rng = np.random.default_rng(k)
    left, right = (rng.choice([0] * 15 + [-1, 1, 1, 2], size) for size in [(60, 30), (30, 60)])
    left[[0, 7, 59]], ones = 0, np.ones(60)
    similarities = compute_top_k_similarities(
        to_csr(left), to_csr(right), k, ones, 2 * ones, 2, with_diagonal
    )
    product = (left @ right).clip(0) / 4
    if not with_diagonal:
        np.fill_diagonal(product, 0)
    similarities.validate_structure(60, 60, allow_empty_rows=True)
    np.testing.assert_array_equal(
        similarities.to_scipy(similarities.values, 60).toarray(), keep_top_k_per_row(product, k)
    )


def test_product_with_few_terms_is_sparse_and_equals_dense_product(monkeypatch):
    monkeypatch.setattr("cfbench.models.rankers.item_similarity._MIN_SPARSE_OUTPUT_SIZE", 0)
    rng = np.random.default_rng(0)
    weights, histories = (rng.random((n, 500)) for n in (500, 8))
    weights[weights < 0.99], histories[1:][histories[1:] < 0.99], histories[3] = 0, 0, 0
    dense_product, sparse_product = (
        compute_sparse_product(to_csr(rows), to_csr(weights), 500)
        for rows in (histories, histories[1:])
    )
    assert (issparse(dense_product), issparse(sparse_product)) == (False, True)
    np.testing.assert_allclose(dense_product, histories @ weights, rtol=1e-5)
    np.testing.assert_array_equal(sparse_product.toarray(), dense_product[1:])
