import numpy as np
import pytest

import cfbench
from tests.models.rankers.support import (
    compute_dense_scores,
    get_item_weights,
    keep_top_k_per_row,
    to_dense,
)
from tests.support import build_fitted_model


@pytest.mark.parametrize("variant", [{}, {"neighbours": "history"}], ids=["candidate", "history"])
@pytest.mark.parametrize(("k", "shrinkage"), [(1000, 0), (5, 10)])
def test_item_knn_matches_shrunk_cosine_similarity(train, k, shrinkage, variant):
    x = to_dense(train, train.values)
    norms = np.linalg.norm(x, axis=0)
    cosines = x.T @ x / (np.outer(norms, norms) + shrinkage)
    np.fill_diagonal(cosines, 0)
    model = build_fitted_model("item-knn", train, k=k, shrinkage=shrinkage, values="raw", **variant)
    actual_weights = get_item_weights(model, train)
    np.testing.assert_allclose(
        np.sort(actual_weights), np.sort(keep_top_k_per_row(cosines, k)), rtol=1e-5
    )
    is_neighbour = actual_weights > 0 if variant else actual_weights.T > 0
    np.testing.assert_allclose(
        compute_dense_scores(model, train), x @ (cosines * is_neighbour), atol=1e-4
    )


def test_ndcg_matches_recbole_on_movielens(find_real_data):
    data = {"path": find_real_data("published/u1.base"), "feedback": "implicit"}
    split = {"kind": "predefined", "test": find_real_data("published/u1.test")}
    result = cfbench.run({"data": data, "split": split, "models": "item-knn"})
    assert result.ranking.set_index("model")["ndcg"]["item-knn"] == pytest.approx(0.4938, abs=0.003)
