"""Error metrics of predicted ratings."""

import math

import numpy as np

from cfbench._arrays import FloatArray, iter_chunks


def _compute_mean_loss(loss: np.ufunc, ratings: FloatArray, predictions: FloatArray) -> float:
    """Return the mean of `loss(predictions - ratings)`, computed in chunks to limit memory."""
    sums = (loss(predictions[rows] - ratings[rows]).sum() for rows in iter_chunks(len(ratings)))
    return math.fsum(sums) / len(ratings)


def compute_rmse(ratings: FloatArray, predictions: FloatArray) -> float:
    return math.sqrt(_compute_mean_loss(np.square, ratings, predictions))


def compute_mae(ratings: FloatArray, predictions: FloatArray) -> float:
    return _compute_mean_loss(np.abs, ratings, predictions)


def compute_r2(ratings: FloatArray, predictions: FloatArray) -> float:
    """Return the coefficient of determination, or NaN if all `ratings` are equal."""
    # Testing the variance would fail: rounding makes it 1e-32 for ratings that are all 0.1.
    if ratings.min() == ratings.max():
        return math.nan
    mean_predictions = np.broadcast_to(ratings.mean(), ratings.shape)
    variance = _compute_mean_loss(np.square, ratings, mean_predictions)
    return 1 - _compute_mean_loss(np.square, ratings, predictions) / variance
