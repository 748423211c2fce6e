"""Base classes of the matrix factorisation rankers."""

from abc import abstractmethod
from typing import ClassVar, override

import numpy as np

from cfbench._arrays import Array, Float32Array, IndexArray
from cfbench._compute.jit import jit_kernel
from cfbench._compute.matmul import compute_inner_products, multiply_csr_dense
from cfbench._compute.simd import (
    SIMD_WIDTH,
    allocate_padded_matrix,
    compute_padded_width,
    dot,
    load_vector,
    store_vector,
)
from cfbench.data.histories import Queries
from cfbench.data.interactions import Ratings
from cfbench.data.sparse import CsrMatrix
from cfbench.models.factorization.base import NormalInitParameters, compute_cosine_similarities
from cfbench.models.rankers.base import (
    RankerParameters,
    WeightedRanker,
    normalize_by_row_max,
    validate_attribute_shape,
)
from cfbench.retrieval.inner_product_index import InnerProductIndex, UserVectors

_FOLD_IN_REG = 0.1  # The L2 penalty on `fold_in_projection`.
_INITIAL_NORM = 0.1  # The expected norm of a row of randomly initialised factors.


class FactorRanker[P: RankerParameters](WeightedRanker[P]):
    """Scores p_u·q_i. For a history that is not in the training data, `fold_in` computes p_u."""

    state_names: ClassVar[tuple[str, ...]] = ("user_factors", "item_factors")
    # Rows are zero-padded to a multiple of SIMD_WIDTH.
    user_factors: Float32Array
    item_factors: Float32Array

    @abstractmethod
    def fold_in(self, histories: CsrMatrix) -> Float32Array:
        """Return the user factors for each row of confidences. An empty row gets zeros."""

    def initialize_factors(
        self, ratings: Ratings, n_factors: int
    ) -> tuple[Float32Array, Float32Array]:
        """Return user factors and item factors drawn from a normal distribution."""
        std_dev = _INITIAL_NORM / n_factors**0.5
        initializer = NormalInitParameters(n_factors=n_factors, init_std_dev=std_dev)
        return (
            initializer.initialize_factors(self.seed, 0, ratings.n_users),
            initializer.initialize_factors(self.seed, 1, ratings.n_items),
        )

    def get_user_vectors(self, queries: Queries) -> UserVectors:
        """Return each query's factors, folded in if its history changed, and offsets of 0."""
        vectors = self.user_factors.take(queries.users, axis=0, mode="clip")
        vectors[queries.users < 0] = 0
        if len(rows := queries.changed.nonzero()[0]):
            changed = queries if len(rows) == len(queries) else queries.select_rows(rows)
            confidences = self.params.compute_confidence_weights(changed.histories, changed.moments)
            vectors[rows] = self.fold_in(confidences)
        return vectors, np.zeros(len(vectors), np.float32)

    @override
    def scores(self, queries: Queries) -> Float32Array:
        return compute_inner_products(self.get_user_vectors(queries)[0], self.item_factors)

    @override
    def build_retrieval_index(self) -> InnerProductIndex | None:
        if type(self).scores is not FactorRanker.scores:  # The index would bypass the override.
            return None
        p, q = self.user_factors, self.item_factors
        return InnerProductIndex(p, q, np.zeros(len(q)), q.shape[1], compute_inner_products)

    @override
    def similarities(self, items: IndexArray, train: Ratings) -> Array:
        return compute_cosine_similarities(self.item_factors, items)

    @override
    def validate_state(self, n_users: int, n_items: int) -> None:
        width = compute_padded_width(self.params.n_factors)  # type: ignore[attr-defined]
        validate_attribute_shape(self, "user_factors", n_users=n_users, padded_rank=width)
        validate_attribute_shape(self, "item_factors", n_items=n_items, padded_rank=width)


class RidgeFoldInRanker[P: RankerParameters](FactorRanker[P]):
    """A factor ranker whose loss has no closed-form solution for a new user's factors.

    Fold-in applies a linear map, `fold_in_projection`, to the sum of the history's item factors.
    """

    state_names = (*FactorRanker.state_names, "fold_in_projection")

    def fit_fold_in_projection(self, by_user: CsrMatrix, ratings: Ratings) -> None:
        """Fit the projection to the trained users by ridge regression, as the last step of a fit.

        A user who shares no item with another has uninformative factors. Those are first set to
        zero, so that the user gets the popular items.
        """
        self.user_factors[by_user.sum_rows(ratings.item_counts[by_user.others] - 1) == 0] = 0
        pooled = self._pool_item_factors(by_user)
        gram = (pooled.T @ pooled).astype(np.float64) + _FOLD_IN_REG * np.eye(pooled.shape[1])
        weights = np.linalg.solve(gram, pooled.T @ normalize_rows(self.user_factors))
        self.fold_in_projection = np.ascontiguousarray(weights.T, np.float32)

    def _pool_item_factors(self, histories: CsrMatrix) -> Float32Array:
        """Return the weighted sum of each history's item factors, scaled to unit norm."""
        weights = normalize_by_row_max(histories).astype(np.float32)
        sums = multiply_csr_dense((histories.starts, histories.others, weights), self.item_factors)
        return normalize_rows(sums)

    @override
    def fold_in(self, histories: CsrMatrix) -> Float32Array:
        return normalize_rows(
            compute_inner_products(self._pool_item_factors(histories), self.fold_in_projection)
        )

    @override
    def validate_state(self, n_users: int, n_items: int) -> None:
        super().validate_state(n_users, n_items)
        width = self.item_factors.shape[1]
        validate_attribute_shape(self, "fold_in_projection", n_rows=width, n_columns=width)


def normalize_rows(rows: Float32Array) -> Float32Array:
    """Return a copy of `rows` with unit L2 norms. A row of zeros is unchanged."""
    out = allocate_padded_matrix(*rows.shape)
    _normalize_rows_into(rows, out)
    return out


@jit_kernel
def _normalize_rows_into(rows: Float32Array, out: Float32Array) -> None:
    for row in range(len(rows)):
        scale = 1 / np.sqrt(dot(rows, row, rows, row) + np.float32(1e-30))
        for f in range(0, rows.shape[1], SIMD_WIDTH):
            store_vector(out, row, f, scale * load_vector(rows, row, f))
