"""k-nearest-neighbour models, user-based or item-based.

As in Surprise, x is the entity that is compared and y is the other: users and items if
`sim_options.user_based` is true, and items and users otherwise.
"""

from collections.abc import Callable, Hashable, Sequence
from copy import replace
from typing import Any, ClassVar, Literal, Self, override

import numpy as np
from pydantic import Field

from cfbench._arrays import Array, FloatArray, IndexArray, iter_chunks, map_chunks
from cfbench._runtime.parallel import partition_by_size, run_blocks_sequential
from cfbench.data.interactions import Pairs, Ratings, lookup
from cfbench.data.sparse import CsrMatrix
from cfbench.models.base import Model, NeighbourModel, Parameters
from cfbench.models.baselines.biases import (
    BASELINE_SEARCH_SPACE,
    BaselineOptions,
    fit_baseline,
    solve_user_biases,
)
from cfbench.models.neighbours import knn_kernels
from cfbench.models.neighbours.knn_search import (
    AggregationSpec,
    allocate_similarity_buffers,
    compute_neighbour_means,
)
from cfbench.models.neighbours.row_batching import group_ratings_by_item, validate_transpose_pair
from cfbench.models.tags import Tags
from cfbench.tuning.space import Range, SearchSpace

_SIMILARITY_TYPES = {
    "msd": knn_kernels.MSD,
    "cosine": knn_kernels.COSINE,
    "pearson": knn_kernels.PEARSON,
    "pearson_baseline": knn_kernels.PEARSON_BASELINE,
}
_SEARCH_SPACE: SearchSpace = {
    "k": Range(5, 200, log=True),
    "min_k": Range(1, 10),
    "sim_options.name": tuple(_SIMILARITY_TYPES),
    "sim_options.user_based": (True, False),
    "sim_options.min_support": Range(1, 5),
}
_MAX_COUNT = 2**31
_MAX_SIMILARITY_MATRIX_SIZE = 30_000_000  # The number of similarities in memory at once.


class SimilarityOptions(Parameters):
    """The `sim_options` of the k-NN models."""

    name: Literal["msd", "cosine", "pearson", "pearson_baseline"] = Field(
        default="msd", description="the similarity measure"
    )
    user_based: bool = Field(default=True, description="compare users; false compares items")
    min_support: int = Field(
        default=1, ge=1, le=_MAX_COUNT, description="with fewer shared ratings, similarity is 0"
    )
    shrinkage: float = Field(default=100, ge=0, description="the shrinkage of pearson_baseline")


class KnnParameters(Parameters):
    """The parameters of knn-basic, knn-means and knn-baseline."""

    k: int = Field(default=40, ge=1, le=_MAX_COUNT, description="the maximum number of neighbours")
    min_k: int = Field(
        default=1, ge=0, le=_MAX_COUNT, description="with fewer neighbours, predict the fallback"
    )
    sim_options: SimilarityOptions = Field(default_factory=SimilarityOptions)
    bsl_options: BaselineOptions = Field(default_factory=BaselineOptions)


class KnnBasic(NeighbourModel[KnnParameters]):
    """Σ sim·r / Σ sim over the k most similar users who rated the item (or items, by the user).

    Only positive similarities count, and a user who rated the item is their own neighbour. It
    predicts μ if the user or the item is unknown, or there are fewer than min_k neighbours.
    """

    Params = KnnParameters
    tags = Tags(surprise_class="KNNBasic", scores_per_block=4_000_000, search_space=_SEARCH_SPACE)
    state_names: ClassVar[tuple[str, ...]] = (
        "mean",
        "ratings_by_x",
        "ratings_by_y",
        "residuals_by_x",
        "residuals_by_y",
    )
    # The values that similarities are computed from: ratings or, for pearson_baseline, ratings
    # minus the baseline. The residuals, which are averaged, are aligned with their entries.
    ratings_by_x: CsrMatrix
    ratings_by_y: CsrMatrix

    @classmethod
    @override
    def resolve_tags(cls, params: KnnParameters) -> Tags:
        is_item_based = not params.sim_options.user_based
        return replace(cls.tags, takes_history=is_item_based, finds_similar=is_item_based)

    def _order_as_xy[T](self, user_value: T, item_value: T) -> tuple[T, T]:
        """Reorder (user, item) as (x, y). The same swap converts (x, y) to (user, item)."""
        is_user_based = self.params.sim_options.user_based
        return (user_value, item_value) if is_user_based else (item_value, user_value)

    @override
    def fit(self, ratings: Ratings) -> None:
        self.mean = ratings.mean
        by_x, by_y = self._order_as_xy(ratings.by_user, ratings.by_item)
        self.ratings_by_x, self.ratings_by_y = by_x, by_y
        self._fit_centres(ratings)
        self.residuals_by_y = _centre_ratings(by_y, lambda y, x: self._compute_centres(x, y))
        self.residuals_by_x = np.zeros(0)
        if self.params.sim_options.user_based:  # Only user-based `score_users` reads them.
            self.residuals_by_x = _centre_ratings(by_x, self._compute_centres)
        if self.params.sim_options.name == "pearson_baseline":
            x_bias, y_bias = self._fit_biases(ratings)

            def predict_baseline(x_indices: Array, y_indices: Array) -> FloatArray:
                return np.asarray(self.mean + y_bias[y_indices] + x_bias[x_indices])

            self.ratings_by_x = replace(by_x, values=_centre_ratings(by_x, predict_baseline))
            values_by_y = _centre_ratings(by_y, lambda y, x: predict_baseline(x, y))
            self.ratings_by_y = replace(by_y, values=values_by_y)

    @override
    def get_search_key(self) -> Hashable:
        options = self.params.sim_options
        return options, options.name == "pearson_baseline" and self.params.bsl_options

    @override
    def search_neighbours(self, pairs: Pairs, models: Sequence[Self]) -> list[FloatArray]:
        """Return, for each of `models`, the neighbours' mean residual for each of `pairs`.

        The models share the similarities, and differ only in their residuals, `k` and `min_k`.
        """
        aggregations = [
            AggregationSpec(model.residuals_by_y, model.params.k, model.params.min_k)
            for model in models
        ]
        x_indices, y_indices = self._order_as_xy(pairs.users, pairs.items)
        spec = self._get_similarity_spec()
        return compute_neighbour_means(
            x_indices, y_indices, self.ratings_by_x, self.ratings_by_y, spec, aggregations
        )

    @override
    def predict_from_neighbours(self, pairs: Pairs, search_result: FloatArray) -> FloatArray:
        for rows in iter_chunks(len(pairs)):
            xy_indices = self._order_as_xy(pairs.users[rows], pairs.items[rows])
            residuals = np.nan_to_num(search_result[rows], nan=self._fallback_residual)
            search_result[rows] = self._compute_centres(*xy_indices) + residuals
        return search_result

    @override
    def score_users(self, users: IndexArray, n_items: int) -> Array:
        """Score all items by traversing the ratings from `users`, which is fast on sparse data.

        The traversal sums over all neighbours, so a pair with more than k is predicted again.
        """
        is_user_based = self.params.sim_options.user_based
        by_user, _ = self._order_as_xy(self.ratings_by_x, self.ratings_by_y)
        # On dense data, most pairs have more than k neighbours and the traversal would be wasted.
        if len(by_user.others) > self.params.k * len(by_user):
            n_rated = by_user.get_entry_indices(users)[0].sum()
            is_small_batch = n_rated <= min(n_items, _MAX_SIMILARITY_MATRIX_SIZE // n_items)
            if is_small_batch and not is_user_based:
                return np.array([self._score_user_item_based(user, n_items) for user in users])
            return super().score_users(users, n_items)
        totals = np.zeros((len(users), n_items, 3))
        arguments = (totals, *self._create_similarity_arguments())
        if is_user_based:
            run_blocks_sequential(
                partition_by_size(len(users), 16),
                knn_kernels.accumulate_user_based_scores,
                users,
                self.residuals_by_x,
                *arguments,
            )
        else:
            indptr, rows, entry_indices = group_ratings_by_item(users, self.ratings_by_y, n_items)
            run_blocks_sequential(
                partition_by_size(n_items, 256),
                knn_kernels.accumulate_item_based_scores,
                (indptr, rows, self.residuals_by_y[entry_indices]),
                *arguments,
            )
        counts, weight_sums, residual_sums = np.moveaxis(totals, 2, 0)
        scores = np.full(counts.shape, self._fallback_residual)
        np.divide(residual_sums, weight_sums, out=scores, where=counts >= max(self.params.min_k, 1))
        all_items = np.arange(n_items, dtype=np.int32)
        scores += self._compute_centres(*self._order_as_xy(users[:, None], all_items))
        rows, items = np.nonzero(counts > self.params.k)
        scores[rows, items] = self.predict(Pairs(users[rows], items.astype(np.int32)))
        return scores

    def _score_user_item_based(self, user: int, n_items: int) -> FloatArray:
        """Score all items for one user of an item-based model.

        Similarity is symmetric, so only the similarities of the user's rated items are computed.
        """
        _, entry_indices = self.ratings_by_y.get_entry_indices(np.array([user], np.int32))
        scores = np.full(n_items, self._fallback_residual)
        buffers = np.empty(len(entry_indices), np.int64), np.empty(len(entry_indices))
        weights = self._compute_similarity_columns(self.ratings_by_y.others[entry_indices])
        residuals = self.residuals_by_y[entry_indices, None]
        knn_kernels.compute_top_k_means(
            weights, residuals, self.params.k, self.params.min_k, scores, *buffers
        )
        scores += self._compute_centres(np.arange(n_items, dtype=np.int32), np.array([user]))
        return scores

    def _compute_similarity_columns(self, x_indices: IndexArray) -> FloatArray:
        """Return similarities with a row for every x and a column for each of `x_indices`."""
        columns = np.zeros((len(self.ratings_by_x), len(x_indices)))
        arguments = self._create_similarity_arguments()
        knn_kernels.fill_similarity_columns(x_indices, columns, *arguments)
        return columns

    @override
    def similarities(self, items: IndexArray, train: Ratings) -> Array:
        similarities = self._compute_similarity_columns(items).T
        return np.where(similarities > 0, similarities, -np.inf)

    @override
    def with_history(self, history: Ratings, train: Ratings) -> Model[Any]:
        """Return a copy of this item-based model with the users of `history` before the others.

        Their ratings are not added to `ratings_by_x`, so no similarity changes.
        """
        old, new = self.ratings_by_y, history.by_user
        model = self.replaced(**self._fold_in_centres(history))
        shifted_users = self.ratings_by_x.others + np.int32(len(new))
        model.ratings_by_x = replace(self.ratings_by_x, others=shifted_users)
        model.ratings_by_y = CsrMatrix(
            np.append(new.starts, new.starts[-1] + old.starts[1:]),
            np.append(new.others, old.others),
            np.append(new.values, old.values),
        )
        residuals = new.values - model._compute_centres(new.others, new.row_indices)
        model.residuals_by_y = np.append(residuals, self.residuals_by_y)
        return model

    def _fold_in_centres(self, history: Ratings) -> dict[str, FloatArray]:
        """Return the attributes to replace so that the centres cover the users of `history`."""
        return {}

    @override
    def validate_state(self, n_users: int, n_items: int) -> None:
        residuals = [self.residuals_by_y]
        if self.params.sim_options.user_based:
            residuals.append(self.residuals_by_x)
        validate_transpose_pair(
            self.ratings_by_x, self.ratings_by_y, *self._order_as_xy(n_users, n_items), *residuals
        )

    def _fit_centres(self, ratings: Ratings) -> None:
        """Fit the attributes that `_compute_centres` reads."""

    def _compute_centres(self, x_indices: Array, y_indices: Array) -> FloatArray | float:
        """Return the value that is subtracted from a rating before averaging, and added back after.

        knn-basic uses 0, not the global mean, with which rounding error could move a prediction of
        exactly 2.5 to another class of the confusion matrix.
        """
        return 0.0

    @property
    def _fallback_residual(self) -> float:
        """The value in place of the neighbours' mean residual if there are too few neighbours."""
        return self.mean

    def _fit_biases(self, ratings: Ratings) -> tuple[FloatArray, FloatArray]:
        """Fit the baseline that `bsl_options` specifies, and return the biases of x and of y."""
        biases = fit_baseline(ratings, self.params.bsl_options)
        return self._order_as_xy(biases.user_bias, biases.item_bias)

    def _get_similarity_spec(self) -> knn_kernels.SimilaritySpec:
        """Return `sim_options` in the form that the kernels take."""
        options = self.params.sim_options
        min_support = max(options.min_support, 2 if options.name == "pearson_baseline" else 1)
        correlation = (_SIMILARITY_TYPES[options.name], float(options.shrinkage))
        return min_support, None if options.name == "msd" else correlation

    def _create_similarity_arguments(self) -> tuple[Any, ...]:
        """Return the kernel arguments `ratings`, `similarity_spec` and new `buffers`."""
        by_x, by_y, spec = self.ratings_by_x, self.ratings_by_y, self._get_similarity_spec()
        return (by_x.arrays, by_y.arrays), spec, allocate_similarity_buffers(len(by_x), spec)


def _centre_ratings(
    ratings: CsrMatrix, compute_centres: Callable[[Array, Array], FloatArray | float]
) -> FloatArray:
    """Return `ratings.values` minus `compute_centres(row indices, column indices)`."""
    rows, columns = ratings.row_indices, ratings.others
    return map_chunks(
        len(rows),
        lambda chunk: ratings.values[chunk] - compute_centres(rows[chunk], columns[chunk]),
    )


class KnnMeans(KnnBasic):
    """The user's mean plus Σ sim·(r − the neighbour's mean) / Σ sim, with knn-basic's neighbours.

    If item-based, it uses the items' means. It predicts μ if the user or the item is unknown.
    """

    tags = replace(KnnBasic.tags, surprise_class="KNNWithMeans")
    state_names = (*KnnBasic.state_names, "x_means")
    _fallback_residual = 0.0

    @override
    def _fit_centres(self, ratings: Ratings) -> None:
        self.x_means = self.ratings_by_x.compute_row_means()

    @override
    def _compute_centres(self, x_indices: Array, y_indices: Array) -> FloatArray:
        return np.where(y_indices >= 0, lookup(self.x_means, x_indices, self.mean), self.mean)


class KnnBaseline(KnnBasic):
    """baseline-als plus Σ sim·(r − its baseline) / Σ sim, with knn-basic's neighbours.

    It predicts the baseline alone if the user or the item is unknown (Koren, 2010).
    """

    tags = replace(
        KnnBasic.tags,
        surprise_class="KNNBaseline",
        lambda_names=tuple(BASELINE_SEARCH_SPACE),
        search_space={**_SEARCH_SPACE, **BASELINE_SEARCH_SPACE},
    )
    state_names = (*KnnBasic.state_names, "x_bias", "y_bias")
    _fallback_residual = 0.0

    @override
    def _fit_centres(self, ratings: Ratings) -> None:
        self.x_bias, self.y_bias = self._fit_biases(ratings)

    @override
    def _fold_in_centres(self, history: Ratings) -> dict[str, FloatArray]:
        biases = solve_user_biases(history, self.mean + self.x_bias, self.params.bsl_options.reg_u)
        return {"y_bias": np.append(biases, self.y_bias)}

    @override
    def _compute_centres(self, x_indices: Array, y_indices: Array) -> FloatArray:
        return self.mean + lookup(self.x_bias, x_indices) + lookup(self.y_bias, y_indices)
