"""Dense reference operations and data for the ranker tests."""

from copy import replace

import numpy as np

from cfbench.data.interactions import Ratings


def to_dense(train, values):
    matrix = np.zeros((train.n_users, train.n_items))
    matrix[train.users, train.items] = values
    return matrix


def compute_dense_scores(model, train, changed=False):
    queries = train.build_queries(np.arange(train.n_users, dtype=np.int32))
    scores = model.scores(replace(queries, changed=np.full(len(queries), changed)))
    return scores if isinstance(scores, np.ndarray) else scores.toarray()


def get_item_weights(model, train):
    return model.similarities(np.arange(train.n_items, dtype=np.int32), train).clip(0)


def keep_top_k_per_row(matrix, k):
    """Zero all but the `k` largest entries of each row. Ties keep the lowest column index."""
    return matrix * (np.argsort(np.argsort(-matrix, stable=True)) < k)


def normalize_rows(rows):
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def generate_random_ratings(n_ratings, n_users, n_items):
    """Generate random ratings, with at least one for each user and each item."""
    rng, rows = np.random.default_rng(0), np.arange(max(n_users, n_items))
    covering_pairs = rows % n_users * n_items + rows % n_items
    pairs = np.union1d(covering_pairs, rng.choice(n_users * n_items, n_ratings, replace=False))
    ratings, sizes = rng.integers(1, 6, len(pairs)), {"n_users": n_users, "n_items": n_items}
    return Ratings(*np.divmod(pairs, n_items), values=ratings, scale=(1, 5), **sizes)
