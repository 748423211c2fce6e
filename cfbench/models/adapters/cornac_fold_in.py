"""Fold-in for the Cornac models whose scores are a function of the user's interaction vector.

Each function takes a fitted model and a CSR matrix with a row per user. It returns a shallow copy
of the model whose own `score` reads that matrix in place of the training matrix.
"""

import copy
from types import SimpleNamespace
from typing import Any

import numpy as np
from cornac.models.knn.recom_knn import _mean_centered

from cfbench._arrays import iter_chunks

_USERS_PER_BATCH = 256


def fold_in_ease(algorithm: Any, matrix: Any) -> Any:
    return _replace_users(algorithm, matrix, U=matrix)


def fold_in_sansa(algorithm: Any, matrix: Any) -> Any:
    return _replace_users(algorithm, matrix, X=matrix.astype(np.float32))


def fold_in_vaecf(algorithm: Any, matrix: Any) -> Any:
    return _replace_users(algorithm, matrix, r_mat=matrix)


def fold_in_recvae(algorithm: Any, matrix: Any) -> Any:
    return _replace_users(algorithm, matrix, mydata=SimpleNamespace(matrix=matrix))


def fold_in_item_knn(algorithm: Any, matrix: Any) -> Any:
    """Centre each row on its mean, unless all training ratings were equal, as the fit does."""
    user_means = np.zeros(matrix.shape[0])
    if algorithm.min_rating != algorithm.max_rating:
        matrix, user_means = _mean_centered(matrix)
    return _replace_users(algorithm, matrix, ui_mat=matrix, mean_arr=user_means)


def fold_in_bivaecf(algorithm: Any, matrix: Any) -> Any:
    """Encode each binarized row, as the last step of the fit does."""
    import torch

    network, user_means = copy.copy(algorithm.bivae), []
    with torch.no_grad():
        for rows in iter_chunks(matrix.shape[0], _USERS_PER_BATCH):
            batch = (matrix[rows] != 0).toarray()
            inputs = torch.tensor(batch, dtype=torch.float32, device=algorithm.device)
            user_means.append(network.encode_user(inputs)[0])
    network.mu_theta = torch.cat(user_means)
    return _replace_users(algorithm, matrix, bivae=network)


def _replace_users(algorithm: Any, matrix: Any, **attributes: Any) -> Any:
    """Return a shallow copy of `algorithm` with a user per row of `matrix`, and `attributes`."""
    algorithm_copy = copy.copy(algorithm)
    vars(algorithm_copy).update(attributes, num_users=matrix.shape[0])
    return algorithm_copy
