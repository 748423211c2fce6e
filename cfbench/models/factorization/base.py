"""The base class of the models that predict offset + b_u + b_i + p_u·q_i."""

from copy import replace
from typing import Any, Self, override

import numpy as np
from pydantic import Field

from cfbench._arrays import Array, Float32Array, FloatArray, IndexArray
from cfbench._compute.cholesky import PREFETCH_DISTANCE
from cfbench._compute.jit import jit_kernel
from cfbench._compute.simd import (
    SIMD_WIDTH,
    allocate_padded_matrix,
    compute_padded_width,
    load_vector,
    prefetch_address,
    sum_lanes,
    zeros,
)
from cfbench._runtime.parallel import partition_by_size, run_blocks_parallel
from cfbench.data.histories import Queries
from cfbench.data.interactions import Pairs, Ratings, lookup
from cfbench.data.sparse import CsrMatrix
from cfbench.models.base import Model, Parameters
from cfbench.models.baselines.biases import BiasModel
from cfbench.models.factorization.fold_in import UserPrior
from cfbench.models.factorization.initialization import fill_normal
from cfbench.retrieval.inner_product_index import InnerProductIndex, UserVectors

MAX_FACTORS = 100_000
# The noise variance for fold-in: the fraction of the rating variance that a typical fit leaves.
_UNEXPLAINED_VARIANCE_FRACTION = 0.7


def create_n_factors_field(default: int, min_value: int = 0) -> int:
    """Return the pydantic field for an `n_factors` parameter."""
    return Field(default=default, ge=min_value, le=MAX_FACTORS, description="the rank")


def create_n_epochs_field(default: int) -> int:
    """Return the pydantic field for an `n_epochs` parameter."""
    return Field(default=default, ge=0, description="passes over the training ratings")


class NormalInitParameters(Parameters):
    """The parameters of a model whose factors are initialised from a normal distribution."""

    n_factors: int = create_n_factors_field(100)
    init_mean: float = Field(default=0, description="the mean of the initial factors")
    init_std_dev: float = Field(default=0.1, ge=0, description="their standard deviation")

    def initialize_factors(
        self, seed: int, stream_index: int, row_count: int, min_width: int = 0
    ) -> Float32Array:
        """Return a zero-padded matrix whose first `n_factors` columns are random.

        Args:
            seed: The model's seed.
            stream_index: Selects an independent random stream for each of the model's matrices.
            row_count: The number of users or items.
            min_width: The minimum number of columns before padding.
        """
        factors = allocate_padded_matrix(row_count, max(min_width, self.n_factors))
        seed_key = (seed, stream_index)
        fill_normal(factors[:, : self.n_factors], seed_key, self.init_mean, self.init_std_dev)
        return factors


class FactorModel[P: Parameters](BiasModel[P]):
    """A model that predicts offset + b_u + b_i + p_u·q_i.

    An unknown user or item has zero bias and zero factors, unless `cold_prediction` is set.

    Attributes:
        user_factors: A row per user, padded with zeros to a multiple of `SIMD_WIDTH`.
        item_factors: A row per item, padded likewise.
        cold_prediction: For a model without biases, the prediction for an unknown user or item.
    """

    state_names = (*BiasModel.state_names, "user_factors", "item_factors", "cold_prediction")
    user_factors: Float32Array
    item_factors: Float32Array
    cold_prediction: float | None = None
    # The prior of the last fold-in, with the training ratings that it was estimated from.
    _cached_prior: tuple[Ratings, UserPrior] | None = None

    @property
    def rank(self) -> int:
        """The number of columns of `item_factors` that hold factors or zero padding."""
        return int(self.item_factors.shape[1])

    @override
    def predict(self, pairs: Pairs) -> FloatArray:
        predictions = super().predict(pairs)
        add_dot_products(predictions, pairs, self.user_factors, self.item_factors)
        if self.cold_prediction is not None:
            predictions[~pairs.known] = self.cold_prediction
        return predictions

    def get_user_vectors(self, queries: Queries) -> UserVectors:
        """Return the factors and offsets of `queries.users`, for the retrieval index."""
        return self._lookup_user_vectors(queries.users)

    def _lookup_user_vectors(self, user_indices: IndexArray) -> UserVectors:
        """Return p_u and offset + b_u. The latter is −∞ where `cold_prediction` applies."""
        factors = self.user_factors.take(user_indices, axis=0, mode="clip")
        factors[user_indices < 0] = 0
        unknown_bias = 0 if self.cold_prediction is None else -np.inf
        offsets = self.offset + lookup(self.user_bias, user_indices, unknown_bias)
        return factors, offsets.astype(np.float32)

    @override
    def score_users(self, users: IndexArray, n_items: int) -> Array:
        factors, offsets = self._lookup_user_vectors(users)
        scores = _multiply_factors(factors, self.item_factors)
        _add_biases(scores, offsets, self.item_bias.astype(np.float32))
        if self.cold_prediction is not None:
            scores[users < 0] = self.cold_prediction
        return scores

    @override
    def build_retrieval_index(self) -> InnerProductIndex | None:
        if type(self).score_users is not FactorModel.score_users:
            return None
        return InnerProductIndex(
            self.user_factors, self.item_factors, self.item_bias, self.rank, _multiply_factors
        )

    @override
    def with_history(self, history: Ratings, train: Ratings) -> Model[Any]:
        noise_variance = _UNEXPLAINED_VARIANCE_FRACTION * train.variance
        return self.fold_in_users(history.by_user, train, noise_variance)

    def fold_in_users(self, by_user: CsrMatrix, train: Ratings, noise_variance: float) -> Self:
        """Return a copy with user factors and biases fitted to `by_user`, and the same items.

        Args:
            by_user: The ratings of the new users, with a row for each.
            train: The ratings that this model was fitted on, for estimating the users' prior.
            noise_variance: The assumed variance of a rating around its prediction.
        """
        if self._cached_prior is None or self._cached_prior[0] is not train:
            prior = UserPrior.from_factors(
                self.user_factors, self.user_bias, self.item_factors, self.item_bias, train
            )
            self._cached_prior = (train, prior)
        targets = by_user.values - (self.offset + self.item_bias[by_user.others])
        residuals = replace(by_user, values=targets)
        rows = self._cached_prior[1].compute_posterior_means(residuals, noise_variance)
        factors = np.ascontiguousarray(rows[:, :-1], np.float32)
        return self.replaced(user_factors=factors, user_bias=rows[:, -1])

    @override
    def similarities(self, items: IndexArray, train: Ratings) -> Array:
        factors = self.item_factors[:, : self.rank]
        if not factors.size:
            return super().similarities(items, train)
        return compute_cosine_similarities(factors, items)

    @override
    def validate_state(self, n_users: int, n_items: int) -> None:
        width = compute_padded_width(self.item_factors.shape[-1])
        shapes = (self.user_factors.shape, self.item_factors.shape, self.item_bias.shape)
        if shapes != (expected_shapes := ((n_users, width), (n_items, width), (n_items,))):
            raise ValueError(
                f"user_factors, item_factors and item_bias have shapes {shapes}; "
                f"expected {expected_shapes}"
            )

    @override
    def memory_needed(self, n_users: int, n_items: int, n_ratings: int) -> int:
        width = compute_padded_width(getattr(self.params, "n_factors", 0))
        return 4 * width * (n_users + 3 * n_items)


def _multiply_factors(user_factors: Float32Array, item_factors: Float32Array) -> Float32Array:
    """Return `user_factors @ item_factors.T`, skipping the zero padding columns."""
    rank = len(np.trim_zeros(user_factors.any(axis=0), "b"))
    return user_factors[:, :rank] @ item_factors[:, :rank].T


def compute_cosine_similarities(factors: Float32Array, item_indices: IndexArray) -> Float32Array:
    """Compute the damped cosine between each row in `item_indices` and every row of `factors`.

    Half the mean norm is added to each norm, because rows with a small norm are mostly noise.
    """
    norms = np.linalg.norm(factors, axis=1)
    norms += 0.5 * norms.mean() or 1
    return np.asarray((factors[item_indices] / norms[item_indices, None]) @ factors.T / norms)


def add_dot_products(
    predictions: FloatArray, pairs: Pairs, user_factors: Float32Array, item_factors: Float32Array
) -> None:
    """Add p_u·q_i to `predictions`, in place, for each of `pairs` whose user and item are known."""
    blocks = partition_by_size(len(pairs), 32_768)
    run_blocks_parallel(
        blocks, _add_products, predictions, pairs.users, pairs.items, user_factors, item_factors
    )


@jit_kernel
def _add_biases(scores: Float32Array, user_biases: Float32Array, item_biases: Float32Array) -> None:
    """Add `user_biases` to the rows of `scores` and `item_biases` to its columns, in place."""
    for user in range(len(scores)):
        row, user_bias = scores[user], user_biases[user]
        for item in range(len(row)):
            row[item] += item_biases[item] + user_bias


@jit_kernel
def _add_products(
    start: int,
    stop: int,
    out: FloatArray,
    user_indices: IndexArray,
    item_indices: IndexArray,
    p: Float32Array,
    q: Float32Array,
) -> None:
    """Add p_u·q_i to `out[start:stop]`, skipping pairs with an index that is out of range."""
    for row in range(start, stop):
        u, i = user_indices[row], item_indices[row]
        prefetch_row = min(row + PREFETCH_DISTANCE, stop - 1)
        if 0 <= u < len(p) and 0 <= i < len(q):
            products = zeros()
            for f in range(0, min(p.shape[1], q.shape[1]) - SIMD_WIDTH + 1, SIMD_WIDTH):
                products += load_vector(p, u, f) * load_vector(q, i, f)
                prefetch_address(p, max(user_indices[prefetch_row], 0), f)
                prefetch_address(q, max(item_indices[prefetch_row], 0), f)
            out[row] += sum_lanes(products)
