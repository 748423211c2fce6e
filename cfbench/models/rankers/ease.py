"""EASE: a closed-form ridge regression of each item on all the other items."""

from typing import Any, Literal, override

import numpy as np
from pydantic import Field

from cfbench._arrays import Array, BoolArray, Float32Array, IndexArray, IntArray
from cfbench._compute.inverse import BLOCK_SIZE, invert_matrix_in_place
from cfbench._runtime.parallel import partition_by_size, run_blocks_parallel
from cfbench.data.histories import Queries
from cfbench.data.interactions import Ratings
from cfbench.data.sparse import CsrMatrix
from cfbench.models.rankers.base import RankerParameters, WeightedRanker, validate_attribute_shape
from cfbench.models.rankers.kernels import add_sparse_dense_product, add_sparse_product
from cfbench.models.tags import Tags
from cfbench.tuning.space import Range

# Below this ratio of λ to the largest entry of XᵀX, a float32 inverse loses too many digits.
_MIN_REG_RATIO_FOR_FLOAT32 = 1e-3
_ROWS_PER_BLOCK = 512


class EaseParameters(RankerParameters):
    reg: float = Field(default=300, gt=0, description="λ, the L2 penalty on the weights")
    max_items: int = Field(
        default=15_000, ge=1, le=200_000, description="the item limit; the most rated are kept"
    )
    target: Literal["all", "liked"] = Field(
        default="all", description="liked: predict only ratings in the top quarter of the scale"
    )


class Ease(WeightedRanker[EaseParameters]):
    """Σ_j x_uj·B_ji, where B minimises ‖X − XB‖² + λ‖B‖² with a zero diagonal (Steck, 2019).

    B is dense, so only the `max_items` most rated items are kept, and the others score 0. A user
    with none of them gets the popular items.
    """

    Params = EaseParameters
    tags = Tags(
        is_additive=True,
        least_score=1e-7,
        lambda_names=("reg",),
        lambda_powers=(0, 4),
        search_space={"reg": Range(3.0, 10_000.0, log=True), "target": ("all", "liked")},
        explicit_only_params=("target",),
    )
    state_names = ("n_items", "retained_items", "weights")

    @override
    def memory_needed(self, n_users: int, n_items: int, n_ratings: int) -> int:
        params = self.params
        n = min(n_items, params.max_items)
        # XᵀX is not known yet, but if X is binary its entries cannot exceed the number of users.
        max_gram_entry = min(n_users, n_ratings) if params.values in ("auto", "ones") else np.inf
        itemsize: int = np.dtype(_select_dtype(params.reg, max_gram_entry)).itemsize
        invert_row_bytes = itemsize * (n + 4 * BLOCK_SIZE + (2 * n_users if 2 * n_users < n else 0))
        # Solving holds the inverse, XᵀY and the weights, unless those can overwrite the inverse.
        solve_row_bytes = itemsize * (2 * n + 4 * _ROWS_PER_BLOCK) + 4 * n
        if params.target == "all":
            solve_row_bytes = (itemsize + 4) * n if itemsize > 4 else 0
        return n * max(invert_row_bytes, solve_row_bytes) + 60 * n_ratings

    @override
    def remarks(self) -> list[str]:
        if len(self.retained_items) == self.n_items:
            return []
        counts = f"{len(self.retained_items):,} most rated of {self.n_items:,}"
        return [f"It kept the {counts} items. Raise max_items for more."]

    @override
    def fit(self, ratings: Ratings) -> None:
        self.n_items = ratings.n_items
        most_rated = ratings.items_by_count[: self.params.max_items]
        self.retained_items: IntArray = np.sort(most_rated).astype(np.int64)
        confidences, by_item = self.params.build_confidence_matrices(ratings)
        by_user = self._select_retained_columns(confidences)
        inverse = _invert_regularized_gram(by_user, by_item, self.retained_items, self.params.reg)
        inverse_diagonal = inverse.diagonal().copy()
        if self.params.target == "all":
            inverse /= -inverse_diagonal
            self.weights = inverse.astype(np.float32, copy=False)
        else:
            is_relevant = ratings.by_user.values >= ratings.relevance_threshold
            targets = self._select_retained_columns(confidences, is_relevant)
            covariances = _multiply_to_dense(by_item, self.retained_items, targets, inverse.dtype)
            self.weights = _solve_weights(inverse, covariances, inverse_diagonal)
        np.fill_diagonal(self.weights, 0)

    def _select_retained_columns(
        self, by_user: CsrMatrix, entry_mask: BoolArray | bool = True
    ) -> CsrMatrix:
        """Return the entries in `entry_mask`, with a column for each of `retained_items` only."""
        column_by_item = np.full(self.n_items, -1, np.int32)
        column_by_item[self.retained_items] = np.arange(len(self.retained_items))
        is_selected = (column_by_item >= 0)[by_user.others] & entry_mask
        cumulative_counts = np.zeros(len(is_selected) + 1, np.int32)
        np.cumsum(is_selected, out=cumulative_counts[1:])
        indptr = cumulative_counts[by_user.starts].astype(np.int64)
        columns = column_by_item[by_user.others[is_selected]]
        return CsrMatrix(indptr, columns, by_user.values[is_selected])

    @override
    def scores(self, queries: Queries) -> Float32Array:
        confidences = self.params.compute_confidence_weights(queries.histories, queries.moments)
        histories = self._select_retained_columns(confidences)
        scores = np.zeros((len(queries), len(self.retained_items)), np.float32)
        add_sparse_dense_product(histories.arrays, self.weights, scores)
        return self._expand_to_all_items(scores)

    def _expand_to_all_items(self, scores: Float32Array, fill_value: float = 0) -> Float32Array:
        """Return `scores` with a column of `fill_value` for each item that is not retained."""
        if len(self.retained_items) == self.n_items:
            return scores
        expanded = np.full((len(scores), self.n_items), fill_value, np.float32)
        expanded[:, self.retained_items] = scores
        return expanded

    @override
    def similarities(self, items: IndexArray, train: Ratings) -> Array:
        rows = np.searchsorted(self.retained_items, items).clip(max=len(self.retained_items) - 1)
        is_retained = self.retained_items[rows] == items
        similarities = np.where(is_retained[:, None], self.weights[rows], -np.inf)
        return self._expand_to_all_items(similarities, fill_value=-np.inf)

    @override
    def validate_state(self, n_users: int, n_items: int) -> None:
        n_retained = len(self.retained_items)
        validate_attribute_shape(self, "weights", n_rows=n_retained, n_columns=n_retained)
        if self.n_items != n_items:
            raise ValueError(f"expected n_items={n_items}, got {self.n_items}")


def _select_dtype(reg: float, max_gram_entry: float) -> Any:
    """Return the narrowest float type in which XᵀX + `reg`·I can be inverted accurately."""
    return np.float32 if reg >= _MIN_REG_RATIO_FOR_FLOAT32 * max_gram_entry else np.float64


def _multiply_to_dense(left: CsrMatrix, rows: IntArray, right: CsrMatrix, dtype: Any) -> Array:
    """Return left[rows] @ right, which must be square, as a dense array."""
    product = np.zeros((len(rows),) * 2, dtype)

    def multiply_block(start: int, stop: int) -> None:
        add_sparse_product(rows[start:stop], left.arrays, right.arrays, product[start:stop])

    run_blocks_parallel(partition_by_size(len(rows), 32), multiply_block)
    return product


def _invert_regularized_gram(
    by_user: CsrMatrix, by_item: CsrMatrix, retained_items: IntArray, reg: float
) -> Array:
    """Return (XᵀX + λI)⁻¹, or its dual form (I − Xᵀ(XXᵀ + λI)⁻¹X) / λ if users are far fewer.

    Args:
        by_user: X, with a column for each of `retained_items`.
        by_item: The transposed confidences, with a row for every item.
        retained_items: The rows of `by_item` that form Xᵀ.
        reg: λ.
    """
    n_users = len(by_user)
    max_gram_entry = by_item.sum_rows(np.square(by_item.values))[retained_items].max()
    dtype = _select_dtype(reg, max_gram_entry)
    is_dual = 2 * n_users < len(retained_items)
    if is_dual:
        by_item = by_item.select_rows(retained_items.astype(np.int32))
        inverse = _multiply_to_dense(by_user, np.arange(n_users), by_item, dtype)
    else:
        inverse = _multiply_to_dense(by_item, retained_items, by_user, dtype)
    inverse[np.diag_indices_from(inverse)] += reg
    invert_matrix_in_place(inverse)
    if is_dual:
        transposed = by_item.to_scipy(by_item.values.astype(dtype), n_users)
        inverse = transposed @ np.ascontiguousarray((transposed @ inverse).T)
        inverse[np.diag_indices_from(inverse)] -= 1
        inverse /= -reg
    return inverse


def _solve_weights(inverse: Array, covariances: Array, inverse_diagonal: Array) -> Float32Array:
    """Return the B with a zero diagonal that minimises ‖Y − XB‖² + λ‖B‖².

    `inverse` is (XᵀX + λI)⁻¹, and `covariances` is XᵀY.
    """
    weights = np.empty(covariances.shape, np.float32)
    lagrange_multipliers = np.einsum("ij,ij->j", inverse, covariances) / inverse_diagonal

    def solve_block(start: int, stop: int) -> None:
        block = inverse[start:stop]
        weights[start:stop] = block @ covariances - block * lagrange_multipliers

    run_blocks_parallel(partition_by_size(len(weights), _ROWS_PER_BLOCK), solve_block)
    return weights
