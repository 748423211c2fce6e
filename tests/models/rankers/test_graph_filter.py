import numpy as np
import pandas as pd
import pytest

from cfbench.splitting.validation import Validation
from tests.models.rankers.support import compute_dense_scores, generate_random_ratings, to_dense
from tests.support import build_fitted_model, build_split, load_test_dataset


def test_graph_filter_matches_spectral_filter_of_gram_matrix():
    train = generate_random_ratings(900, 100, 24)  # With 24 items, the truncated SVD is exact.
    x = to_dense(train, 1)
    degrees = x.sum(axis=0)
    edges = x / x.sum(axis=1, keepdims=True) ** 0.3 / degrees**0.45
    gram = edges.T @ edges / np.linalg.norm(edges, 2) ** 2
    eigenvalues, eigenvectors = (array[..., -9:] for array in np.linalg.eigh(gram))
    matrix = gram + eigenvectors * (2 * eigenvalues[0] - 0.5 * eigenvalues) @ eigenvectors.T
    powers = {"user_power": 0.3, "item_power": 0.45}
    params = {"n_factors": 9, "boost": 2, "damping": 0.5, "popularity_power": 0.2}
    model = build_fitted_model("graph-filter", train, **powers, **params)
    expected = x * degrees**-0.1 @ matrix * degrees**0.2
    np.testing.assert_allclose(compute_dense_scores(model, train), expected, atol=1e-4)

    larger_model = build_fitted_model(
        "graph-filter", train, **powers, n_factors=20, boost=2, damping=0.5
    )
    np.testing.assert_allclose(
        compute_dense_scores(larger_model.copy_with_params(9, 0.2), train), expected, atol=1e-4
    )


@pytest.mark.parametrize("target_kind", ["popular", "rare"])
def test_popularity_power_is_selected_by_validation(target_kind):
    """Each history starts with mostly popular items, and ends with two of `target_kind`."""
    rng, popularity = np.random.default_rng(0), 1 / np.arange(3, 103)
    target_items = np.arange(10) if target_kind == "popular" else np.arange(70, 100)
    rows = []
    for user in range(400):
        first_items = rng.choice(100, 14, replace=False, p=popularity / popularity.sum())
        last_items = rng.choice(target_items, 2, replace=False)
        items = [*first_items[~np.isin(first_items, last_items)], *last_items]
        rows += [(user, item, 1_400_000_000 + day) for day, item in enumerate(items)]
    frame = pd.DataFrame(rows, columns=["user", "item", "time"]).assign(rating=5)
    split = build_split(load_test_dataset(frame), {"kind": "leave-last-out"})
    model = build_fitted_model("graph-filter", split.train, validation=Validation.from_split(split))
    assert np.sign(model.popularity_power) == (1 if target_kind == "popular" else -1)
    assert "popularity_power of" in model.remarks()[0]
    fixed_model = build_fitted_model(
        "graph-filter", split.train, popularity_power=model.popularity_power
    )
    np.testing.assert_array_equal(
        compute_dense_scores(model, split.train), compute_dense_scores(fixed_model, split.train)
    )
