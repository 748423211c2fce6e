"""Fold-in: estimating a new user's factors and bias for any fitted factor model.

The trained users give a normal prior, whose mean depends on which items a user rated. With the
items held fixed, the posterior mean for a new user is then the solution of a ridge regression.
"""

from typing import NamedTuple

import numpy as np

from cfbench._arrays import Array, Float32Array, FloatArray
from cfbench._compute.simd import allocate_padded_matrix
from cfbench.data.interactions import Ratings
from cfbench.data.sparse import CsrMatrix
from cfbench.models.factorization.ridge import CholeskyRidge

_MAX_SAMPLED_USERS = 20_000
_RIDGE_PENALTY = 0.05  # Per user, on standardised features.
# Regularisation shrinks the fitted rows, so their covariance underestimates the true one.
_COVARIANCE_INFLATION = 1.5


class UserPrior(NamedTuple):
    """A normal prior over a user's row: the factors, followed by the bias.

    Attributes:
        item_features: Each item's factors, bias and log(rating count).
        feature_means: The weighted mean of the trained users' features.
        coefficients: The linear map from a user's centred features to the prior mean. The last
            row is the intercept.
        covariance_root: A matrix R such that RRᵀ is the prior covariance.
        design_matrix: Each item's factors, followed by 1 for the user's bias.
        whitened_design: `design_matrix @ covariance_root`, padded.
    """

    item_features: Float32Array
    feature_means: FloatArray
    coefficients: FloatArray
    covariance_root: FloatArray
    design_matrix: Float32Array
    whitened_design: Float32Array

    @classmethod
    def from_factors(
        cls,
        user_factors: Float32Array,
        user_bias: FloatArray,
        item_factors: Float32Array,
        item_bias: FloatArray,
        train: Ratings,
    ) -> UserPrior:
        """Estimate the prior by regressing a sample of the fitted users' rows on their features."""
        stride = len(user_factors) // _MAX_SAMPLED_USERS + 1
        user_indices = np.arange(0, len(user_factors), stride, dtype=np.int32)
        ratings = train.by_user.select_rows(user_indices)
        rows = np.column_stack([user_factors[user_indices], user_bias[user_indices]])
        log_counts = np.log(train.item_counts)
        item_features = np.column_stack([item_factors, item_bias, log_counts]).astype(np.float32)
        features = _compute_user_features(ratings, item_features)
        # The rows of users with more ratings are estimated more precisely.
        weights = np.sqrt(ratings.row_lengths)
        weights /= weights.sum()
        feature_means, mean_row = weights @ features, weights @ rows
        features, rows = features - feature_means, rows - mean_row
        gram = (features.T * weights) @ features
        gram += np.diag(_RIDGE_PENALTY * gram.diagonal() + 1e-12)
        slopes = np.linalg.solve(gram, (features.T * weights) @ rows)
        residuals = rows - features @ slopes
        eigenvalues, eigenvectors = np.linalg.eigh((residuals.T * weights) @ residuals)
        root = eigenvectors * np.sqrt(_COVARIANCE_INFLATION * eigenvalues.clip(0))
        design = np.column_stack([item_factors, np.ones(len(item_factors))]).astype(np.float32)
        whitened_design = allocate_padded_matrix(len(item_factors), len(root))
        whitened_design[:, : len(root)] = design @ root
        coefficients = np.vstack([slopes, mean_row])
        return cls(item_features, feature_means, coefficients, root, design, whitened_design)

    def compute_posterior_means(self, residuals: CsrMatrix, noise_variance: float) -> FloatArray:
        """Compute the posterior mean of each new user's factors and bias.

        Args:
            residuals: A row per user, of ratings minus the offset and the item biases.
            noise_variance: The variance of a rating around its prediction.
        """
        rank = len(self.covariance_root)
        features = _compute_user_features(residuals, self.item_features) - self.feature_means
        prior_means = features @ self.coefficients[:-1] + self.coefficients[-1]
        targets = residuals.values - np.einsum(
            "ij,ij->i", self.design_matrix[residuals.others], prior_means[residuals.row_indices]
        )
        solutions = allocate_padded_matrix(len(residuals), rank)
        penalties = np.full(len(residuals), noise_variance + 1e-12)
        solver = CholeskyRidge(residuals, rank)
        solver.solve_rows(targets, self.whitened_design, penalties, out=solutions)
        return np.asarray(prior_means + solutions[:, :rank] @ self.covariance_root.T)


def _compute_user_features(by_user: CsrMatrix, item_features: Float32Array) -> Array:
    """Return each user's mean of `item_features` over the rated items, and log(rating count)."""
    weights = by_user.broadcast_rows(1 / by_user.row_lengths)
    means = by_user.to_scipy(weights.astype(np.float32), len(item_features)) @ item_features
    return np.column_stack([means, np.log(by_user.row_lengths)])
