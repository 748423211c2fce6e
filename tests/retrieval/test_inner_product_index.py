"""Check that indexed and sparse retrieval give the same lists as scoring every item."""

from copy import replace

import numpy as np
import pytest

from cfbench.data.interactions import Ratings
from cfbench.datasets.synthetic_ratings import DatasetShape, generate_ratings
from cfbench.errors import ModelError
from cfbench.models.rankers.ials import Ials
from cfbench.models.scoring import pair_scorer, query_scorer
from cfbench.models.scoring.factory import create_scorer
from cfbench.retrieval import inner_product_index
from tests.support import build_fitted_model

FACTOR_MODELS = ["ials", "bpr", "svd-als1", "svd-als2", "svd-sgd", "svdpp", "nmf", "bayesian-mf"]


# Each case is (n, allowed_fraction, repeats).
QUERY_CASES = [(1, 1, False), (10, 1, False), (10, 1, True), (10, 0.005, False), (10**6, 1, False)]


@pytest.fixture(scope="module")
def train():
    users, items, ratings = generate_ratings(DatasetShape(12_000, 400, 900, 3), seed=0)
    return Ratings(users, items, values=ratings, n_users=400, n_items=900, scale=(1, 5))


def build_filtered_queries(train, allowed_fraction=1, repeats=False):
    """Build queries for an unknown user and 60 known users, some with changed histories."""
    queries = train.build_queries(np.arange(-1, 60, dtype=np.int32))
    allowed = np.random.default_rng(0).random(train.n_items) < allowed_fraction
    return replace(queries, changed=queries.users % 7 == 3, allowed=allowed, repeats=repeats)


@pytest.mark.parametrize("name", FACTOR_MODELS)
@pytest.mark.parametrize("scores_per_tile", [1100, 10**6])
def test_indexed_retrieval_matches_exhaustive_scoring(train, name, scores_per_tile, monkeypatch):
    monkeypatch.setattr(inner_product_index, "_SCORES_PER_TILE", scores_per_tile)
    model = build_fitted_model(name, train, n_factors=4)
    index = model.build_retrieval_index()
    for n, *filters in QUERY_CASES:
        queries = build_filtered_queries(train, *filters)
        expected = create_scorer(model, train).recommend(queries, n)
        actual = create_scorer(model, train, retrieval_index=index).recommend(queries, n)
        np.testing.assert_allclose(actual.scores, expected.scores, rtol=1e-6, atol=1e-7)
        np.testing.assert_array_equal(actual.is_fallback, expected.is_fallback)
        # BLAS can round the last digit differently, which can swap two items of a long list.
        np.testing.assert_array_equal(actual.item_indices[:, :10], expected.item_indices[:, :10])
        single_query_result = create_scorer(model, train, retrieval_index=index).recommend(
            queries.select_rows(slice(5, 6)), n
        )
        np.testing.assert_array_equal(
            single_query_result.item_indices[0, :10], expected.item_indices[5, :10]
        )


@pytest.mark.parametrize("name", ["ials", "svdpp"])
def test_index_prunes_most_items(train, name, monkeypatch):
    model, score_counts, merge_tile = (
        build_fitted_model(name, train, n_factors=4),
        [],
        inner_product_index._merge_tile,
    )

    def count_scores(products, *args):
        score_counts.append(products.size)
        return merge_tile(products, *args)

    monkeypatch.setattr(inner_product_index, "_SCORES_PER_TILE", 5000)
    monkeypatch.setattr(inner_product_index, "_merge_tile", count_scores)
    for module in (pair_scorer, query_scorer):
        monkeypatch.delattr(module, "select_top_k")
    top_items = (
        create_scorer(model, train)
        .recommend(train.build_queries(np.arange(400, dtype=np.int32)), 3)
        .item_indices
    )
    assert (top_items >= 0).all()
    assert 0 < sum(score_counts) < 400 * 900 / 3


def test_ties_are_broken_by_lowest_item_index(train):
    model = build_fitted_model("svd-sgd", train, n_factors=0)
    model.item_bias = np.arange(900) % 3.0
    top_items = (
        create_scorer(model, train, retrieval_index=model.build_retrieval_index())
        .recommend(build_filtered_queries(train, repeats=True), 3)
        .item_indices
    )
    assert (top_items == [2, 5, 8]).all()


@pytest.mark.parametrize("name", ["ials", "svd-sgd"])
@pytest.mark.parametrize("side", ["user_factors", "item_factors"])
def test_nan_factors_raise_model_error(train, name, side):
    model = build_fitted_model(name, train, n_factors=4)
    getattr(model, side)[200, 0] = np.nan
    with pytest.raises(ModelError, match="diverged"):
        create_scorer(model, train).recommend(
            train.build_queries(np.arange(400, dtype=np.int32)), 3
        )


@pytest.mark.parametrize("name", ["user_factors", "item_factors", "item_bias"])
def test_truncated_factor_arrays_are_rejected(train, name):
    model = build_fitted_model("svd-sgd", train, n_factors=4)
    for truncation in (np.s_[:-1], np.s_[..., :5]):
        with pytest.raises(ValueError, match=r"have shapes .*; expected"):
            model.replaced().set_state(
                model.get_state() | {name: getattr(model, name)[truncation]}, 400, 900
            )


def test_overridden_scores_method_bypasses_the_index(train):
    class NegatedIals(Ials):
        def scores(self, queries):
            return -super().scores(queries)

    model, queries = NegatedIals(), train.build_queries(np.arange(400, dtype=np.int32))
    model.fit(train)
    top_items = (
        create_scorer(model, train).recommend(replace(queries, repeats=True), 1).item_indices
    )
    np.testing.assert_array_equal(top_items[:, 0], model.scores(queries).argmax(axis=1))


@pytest.mark.parametrize("name", ["item-knn", "rp3beta", "user-knn"])
def test_sparse_and_dense_scores_give_equal_recommendations(train, name, monkeypatch):
    model = build_fitted_model(name, train, k=2)
    for n, *filters in QUERY_CASES:
        dense = create_scorer(model, train).recommend(build_filtered_queries(train, *filters), n)
        with monkeypatch.context() as patch:
            patch.setattr("cfbench.models.rankers.item_similarity._MIN_SPARSE_OUTPUT_SIZE", 0)
            patch.setattr("cfbench.models.rankers.item_similarity._MIN_DENSE_TERM_RATIO", np.inf)
            sparse = create_scorer(model, train).recommend(
                build_filtered_queries(train, *filters), n
            )
        np.testing.assert_equal(tuple(sparse), tuple(dense))
