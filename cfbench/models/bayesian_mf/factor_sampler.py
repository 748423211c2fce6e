"""The Gibbs updates for the users, or for the items: factors, prior and noise weights."""

import numpy as np
from scipy.linalg.blas import sgemm
from scipy.special import gammaln

from cfbench._arrays import Array, Float32Array, FloatArray
from cfbench._compute.cholesky import GATHER_ROW_COUNT
from cfbench._compute.simd import allocate_padded_matrix
from cfbench._runtime.parallel import partition_by_cost, run_blocks_parallel, run_blocks_sequential
from cfbench.data.sparse import CsrMatrix
from cfbench.models.bayesian_mf import kernels
from cfbench.models.bayesian_mf.kernels import BIAS_MASK, EXTRA_COLUMN_MASK, FACTOR_MASK, PRIOR_STD
from cfbench.models.bayesian_mf.random_variates import (
    get_normal_table,
    sample_precision,
    sample_table_offsets,
)
from cfbench.models.factorization.initialization import fill_normal

# Ratings are standardised, so these five values apply to any rating scale.
_INITIAL_STD = 0.1
_INITIAL_PRECISION = 15.0
_INITIAL_IMPLICIT_PRECISION = 150.0
_PRIOR_SUM_OF_SQUARES = 0.05
_IMPLICIT_PRIOR_SUM_OF_SQUARES = 0.01
# Implicit feedback from n ratings is multiplied by n / (n + _IMPLICIT_SHRINKAGE). It includes the
# item of a training pair but not that of a held-out pair, a mismatch that matters when n is small.
_IMPLICIT_SHRINKAGE = 20
# The candidate shapes of the noise weights' gamma prior. Below 8, noisy users get so little weight
# that the fit deviates from the conditional mean, which minimises RMSE.
_GAMMA_SHAPES = 2.0 ** np.arange(3, 10)


class FactorSampler:
    """The sampler state of the users, or of the items, with one row for each.

    A row's prior is normal. Its mean is a quadratic trend in log(n), plus Σ y_j / √n over the row's
    n ratings. Each column of the factors and of y has a learned precision, so implicit feedback
    has only as much weight as the ratings support.

    Attributes:
        rank: The number of sampled columns: the factors and the bias.
        rows: The current sample: the factors, the bias, and the square root of the noise weight.
        prior_residuals: `rows` minus their prior means.
        mean_sums: The sum over sweeps of each row's conditional mean. `PosteriorMean` resets it.
        column_params: The column masks and the prior's standard deviations, for the kernels.
        implicit_factors: y, with a row per column of `ratings`. None without implicit feedback.
        noise_weights: Each row's multiplier of the noise precision.
    """

    def __init__(
        self,
        ratings: CsrMatrix,
        transposed_ratings: CsrMatrix,
        n_factors: int,
        use_implicit_feedback: bool,
        rng: np.random.Generator,
    ) -> None:
        self.ratings = ratings
        self.transposed_ratings = transposed_ratings
        self.rng = rng
        self.rank = rank = n_factors + 1
        self.rating_counts = ratings.row_lengths
        self.blocks = partition_by_cost((self.rating_counts + 5.0) * (rank + 5) ** 2, 8e6)
        self.column_params = allocate_padded_matrix(4, rank + 1)
        self.column_params[FACTOR_MASK, :n_factors] = 1
        self.column_params[[BIAS_MASK, EXTRA_COLUMN_MASK], [n_factors, rank]] = 1
        self.rows, self.prior_residuals, self.mean_sums = (
            allocate_padded_matrix(len(ratings), rank + 1) for _ in range(3)
        )
        fill_normal(self.rows[:, :rank], [int(rng.integers(2**63))], std=_INITIAL_STD)
        self.prior_residuals[:] = self.rows
        self._set_prior_precision(np.full(rank, _INITIAL_PRECISION))

        log_counts = np.log(self.rating_counts)
        powers = np.vander((log_counts - log_counts.mean()) / max(log_counts.std(), 0.1), 3)
        self.trend_features = powers.astype(np.float32)
        self.trend_gram = powers.T @ powers
        self.trend_coefficients = allocate_padded_matrix(powers.shape[1], rank + 1)
        self.trend_covariance = np.linalg.inv(self.trend_gram + np.eye(powers.shape[1]))
        self.trend_cholesky = np.linalg.cholesky(self.trend_covariance)

        self.implicit_factors = None
        if use_implicit_feedback:
            self.implicit_factors = allocate_padded_matrix(len(transposed_ratings), rank + 1)
        self.implicit_precision = np.full(rank, _INITIAL_IMPLICIT_PRECISION)
        self.implicit_blocks = partition_by_cost(transposed_ratings.row_lengths * (rank + 5.0), 5e7)
        # The coefficient of Σ y_j in each row's prior mean: 1 / √n, with shrinkage.
        row_weights = np.sqrt(self.rating_counts) / (self.rating_counts + _IMPLICIT_SHRINKAGE)
        self.implicit_weights = row_weights.astype(np.float32).take(transposed_ratings.others)

        self._set_noise_weights(np.ones(len(ratings)))
        self.gamma_shape = float(_GAMMA_SHAPES[1])
        half_counts, frequencies = np.unique(self.rating_counts / 2, return_counts=True)
        self.shape_log_normalizers = [
            frequencies @ (gammaln(a + half_counts) - gammaln(a) + a * np.log(a))
            for a in _GAMMA_SHAPES
        ]

    def _set_prior_precision(self, precision: FloatArray) -> None:
        self.prior_precision = precision
        self.column_params[PRIOR_STD, : self.rank] = precision**-0.5

    def _set_noise_weights(self, weights: FloatArray) -> None:
        self.noise_weights = weights
        self.rows[:, self.rank] = np.sqrt(weights)

    def sample_rows(
        self, other_sampler: FactorSampler, targets: Float32Array, noise_precision: float
    ) -> None:
        """Sample `rows` given `other_sampler.rows`. `targets` are in the order of `ratings`."""
        run_blocks_parallel(
            self.blocks,
            kernels.sample_rows,
            self.ratings.starts,
            self.ratings.others,
            targets,
            other_sampler.rows,
            self.rank,
            self.column_params,
            noise_precision,
            get_normal_table(),
            sample_table_offsets(self.rng, len(self.rows)),
            self.rows,
            self.prior_residuals,
            self.mean_sums,
            allocate_buffers=self._allocate_buffers,
        )

    def _allocate_buffers(self) -> tuple[Array, ...]:
        """Allocate one thread's buffers: the last five arguments of `kernels.sample_rows`."""
        width = self.rank + 1
        return (
            allocate_padded_matrix(max(GATHER_ROW_COUNT, width), width),
            allocate_padded_matrix(width + 16, width + 1),
            np.zeros(width, np.float32),
            allocate_padded_matrix(2, width),
            allocate_padded_matrix(2, width),
        )

    def sample_prior(self, is_warmup: bool) -> None:
        """Sample the trend, the implicit factors and the precisions, given `rows`.

        If `is_warmup`, the factors keep their initial precision. Otherwise a column could be
        shrunk to zero before it fits any structure, and the chain would be slow to recover it.
        """
        old_trend, features = self.trend_coefficients, self.trend_features
        moments = features.T @ self.prior_residuals + self.trend_gram @ old_trend
        noise = self.rng.standard_normal(old_trend.shape) * self.column_params[PRIOR_STD]
        trend = (self.trend_covariance @ moments + self.trend_cholesky @ noise).astype(np.float32)
        # prior_residuals -= features @ (trend - old_trend), without a temporary matrix.
        sgemm(-1, (trend - old_trend).T, features.T, 1, self.prior_residuals.T, overwrite_c=True)
        self.trend_coefficients = trend
        if self.implicit_factors is not None:
            precision_ratios = allocate_padded_matrix(1, self.rank + 1) + 1
            precision_ratios[0, : self.rank] = self.implicit_precision / self.prior_precision
            run_blocks_sequential(
                self.implicit_blocks,
                kernels.sample_implicit_factors,
                self.transposed_ratings.starts,
                self.transposed_ratings.others,
                self.implicit_weights,
                precision_ratios,
                self.column_params,
                get_normal_table(),
                sample_table_offsets(self.rng, len(self.implicit_factors)),
                self.implicit_factors,
                self.prior_residuals,
            )
            self.implicit_precision = self._sample_precisions(
                [self.implicit_factors], _IMPLICIT_PRIOR_SUM_OF_SQUARES
            )
        precision = self._sample_precisions([self.prior_residuals, trend], _PRIOR_SUM_OF_SQUARES)
        if is_warmup:
            precision[:-1] = _INITIAL_PRECISION
        self._set_prior_precision(precision)

    def sample_noise_weights(
        self, weighted_squared_errors: FloatArray, resample_shape: bool
    ) -> None:
        """Sample `noise_weights`, which have a gamma prior with mean 1.

        Args:
            weighted_squared_errors: Each row's sum of squared errors. Each term is multiplied by
                the noise precision and by the other sampler's noise weight.
            resample_shape: Whether to sample the shape of the gamma prior first.
        """
        half_errors = weighted_squared_errors / 2
        half_counts = self.rating_counts / 2
        if resample_shape:
            losses = [(a + half_counts) @ np.log(a + half_errors) for a in _GAMMA_SHAPES]
            # The argmax of log-probabilities plus Gumbel noise is a categorical sample.
            noise = self.rng.gumbel(size=len(_GAMMA_SHAPES))
            shape_index = np.argmax(noise + self.shape_log_normalizers - losses)
            self.gamma_shape = float(_GAMMA_SHAPES[shape_index])
        variates = self.rng.standard_gamma(self.gamma_shape + half_counts)
        self._set_noise_weights(variates / (self.gamma_shape + half_errors))

    def estimate_prediction_variances(
        self, other_sampler: FactorSampler, noise_precision: float
    ) -> FloatArray:
        """Approximate the variance that each row's uncertainty adds to a prediction.

        The result has an extra last entry, for an unknown id.
        """
        params, other_counts = self.column_params, other_sampler.rating_counts
        design = other_sampler.rows * params[FACTOR_MASK] + params[BIAS_MASK]
        design *= np.sqrt(other_counts / other_counts.sum(), dtype=np.float32)[:, None]
        stds = params[PRIOR_STD]
        eigenvalues = np.linalg.eigvalsh(stds * (design.T @ design) * stds[:, None]).clip(0)
        information = np.append(noise_precision * self.noise_weights * self.rating_counts, 0)
        information = information.astype(np.float32)
        return np.asarray(sum(value / (1 + information * value) for value in eigenvalues))

    def _sample_precisions(
        self, matrices: list[Float32Array], prior_sum_of_squares: float
    ) -> FloatArray:
        """Sample each column's precision, given the rows of all `matrices`, whose mean is zero."""
        sums = sum(np.einsum("ij,ij->j", matrix, matrix).astype(float) for matrix in matrices)
        sums_of_squares = np.asarray(sums)[: self.rank]
        row_count = sum(map(len, matrices))
        return sample_precision(sums_of_squares, row_count, prior_sum_of_squares, self.rng)
