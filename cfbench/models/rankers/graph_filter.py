"""A spectral graph filter that smooths a history over the user-item graph."""

from typing import Self, override

import numpy as np
from pydantic import Field

from cfbench._arrays import Array, CsrArrays, Float32Array, IndexArray
from cfbench._compute.cooccurrence import (
    accumulate_product,
    accumulate_row_product,
    accumulate_scaled_row,
)
from cfbench._compute.jit import jit_kernel
from cfbench._compute.matmul import compute_inner_products, multiply_csr_dense
from cfbench._compute.simd import allocate_padded_matrix, compute_padded_width
from cfbench._compute.svd import compute_truncated_svd
from cfbench.data.histories import Queries
from cfbench.data.interactions import Ratings
from cfbench.data.sparse import CsrMatrix
from cfbench.metrics.ranking import compute_hits, compute_ndcg
from cfbench.models.rankers.base import (
    RankerParameters,
    WeightedRanker,
    normalize_by_row_max,
    validate_attribute_shape,
)
from cfbench.models.rankers.interaction_graph import InteractionGraph
from cfbench.models.scoring.factory import create_scorer
from cfbench.models.tags import Tags
from cfbench.splitting.queries import RankingTestSet
from cfbench.tuning.space import Range

_N_SVD_ITERATIONS = 4

# Limits on the default rank.
_INTERACTIONS_PER_FACTOR = 2500
_ITEMS_PER_FACTOR = 20
_MIN_RANK = 16
_MAX_RANK = 512
_MAX_EIGENVECTOR_ENTRIES = 13_000_000  # Every query reads all of them.

# The search for `popularity_power`. The smallest magnitudes come first, so that they win ties.
_POPULARITY_POWERS = sorted(np.arange(-5, 6) / 10, key=abs)
_MIN_VALIDATION_QUERIES = 200
_MAX_VALIDATION_QUERIES = 3000
_N_CANDIDATES = 300  # The number of top items that each power reorders.
_VALIDATION_K = 20  # The NDCG cutoff. Smaller cutoffs give noisier scores.


class GraphFilterParameters(RankerParameters):
    n_factors: int | None = Field(
        default=None, ge=1, le=4096, description="k, the rank; unset: 16 to 512, by the data's size"
    )
    boost: float = Field(default=3, ge=0, description="b, the gain of the first k eigenvectors")
    damping: float = Field(
        default=0.75, ge=0, le=2, description="c, the fraction subtracted from their eigenvalues"
    )
    user_power: float = Field(
        default=0.35, ge=0, le=1, description="an edge is divided by user degree to this power"
    )
    item_power: float = Field(
        default=0.4, ge=0, le=1, description="an edge is divided by item degree to this power"
    )
    history_power: float = Field(
        default=0.1, ge=-1, le=1, description="h: above 0, a history's popular items weigh less"
    )
    popularity_power: float | None = Field(
        default=None, ge=-1, le=1, description="γ, the popularity exponent; unset: by validation"
    )

    def resolve_rank(self, n_items: int, n_ratings: int) -> int:
        """Return `n_factors`, or else the default for data of this size, capped at `n_items`."""
        size_limit = min(
            n_ratings // _INTERACTIONS_PER_FACTOR,
            n_items // _ITEMS_PER_FACTOR,
            _MAX_EIGENVECTOR_ENTRIES // n_items,
        )
        return min(self.n_factors or min(max(size_limit, _MIN_RANK), _MAX_RANK), n_items)


class GraphFilter(WeightedRanker[GraphFilterParameters]):
    """x_u·D^−h·(P + V·diag(b·λ_k − c·λ)·Vᵀ)·D^γ, after GF-CF (Shen et al., 2021).

    P = AᵀA, where A is the interaction matrix divided by powers of the user and item degrees, and
    scaled so that P's largest eigenvalue is 1. V and λ are P's first k eigenvectors and
    eigenvalues, and D holds the item degrees. Unless γ is set, it is selected on a validation split
    of the training data. A history that is connected to no other item gets the popular items.
    """

    Params = GraphFilterParameters
    tags = Tags(
        is_additive=True,
        scores_per_block=4_000_000,
        search_space={
            "n_factors": Range(8, 512, log=True),
            "boost": Range(1.0, 8.0, log=True),
            "damping": Range(0.0, 1.0),
            "popularity_power": Range(-0.5, 0.5),
        },
    )
    state_names = (
        "by_user",
        "by_item",
        "eigenvectors",
        "eigenvalues",
        "item_degrees",
        "popularity_power",
    )

    @override
    def memory_needed(self, n_users: int, n_items: int, n_ratings: int) -> int:
        width = compute_padded_width(self.params.resolve_rank(n_items, n_ratings) + 16)
        return 12 * width * (n_users + n_items) + 200 * width**2 + 200 * n_ratings

    @override
    def remarks(self) -> list[str]:
        if self.params.popularity_power is not None or not self.popularity_power:
            return []
        return [f"Validation chose a popularity_power of {self.popularity_power:g}."]

    @override
    def fit(self, ratings: Ratings) -> None:
        power = self.params.popularity_power
        self.popularity_power = self._tune_popularity_power() if power is None else power
        self._fit_graph(ratings)

    def _tune_popularity_power(self) -> float:
        """Return the best power on one validation split, or 0 if it has too few queries."""
        for split in self.validation.splits(1):
            test_set = split.get_ranking_test_set()
            if len(test_set) >= _MIN_VALIDATION_QUERIES:
                model = self.replaced(popularity_power=0.0)
                model._fit_graph(split.train)
                sample = test_set.sample_queries(_MAX_VALIDATION_QUERIES, self.seed)
                return model.select_popularity_power(sample, _VALIDATION_K)
        return 0.0

    def select_popularity_power(self, test_set: RankingTestSet, k: int) -> float:
        """Return the power with the best NDCG@`k` on `test_set`.

        The queries are scored once, with a power of 0, and each power reorders their top items.
        """
        scorer = create_scorer(self.replaced(popularity_power=0.0), test_set.train)
        items, scores, _ = scorer.recommend_for_test_set(test_set, max(k, _N_CANDIDATES))

        def evaluate_power(power: float) -> float:
            order = np.argsort(-scores * self.item_degrees[items] ** power)[:, :k]
            hits = compute_hits(test_set, np.take_along_axis(items, order, axis=1), k)
            return float(compute_ndcg(hits).mean())

        return float(max(_POPULARITY_POWERS, key=evaluate_power))

    def _fit_graph(self, ratings: Ratings) -> None:
        """Compute all the state except `popularity_power`."""
        params = self.params
        graph = InteractionGraph(params.build_confidence_matrices(ratings)[0], ratings.n_items)
        adjacency = graph.build_normalized_adjacency(params.user_power, params.item_power)
        rank = params.resolve_rank(ratings.n_items, len(ratings))
        _, singular_values, self.eigenvectors = compute_truncated_svd(
            adjacency, rank, self.seed, _N_SVD_ITERATIONS
        )
        spectral_norm = singular_values[0] or np.float32(1)
        self.eigenvalues = (singular_values[singular_values > 0] / spectral_norm) ** 2
        self.by_user = adjacency / spectral_norm
        self.by_item = self.by_user.T.tocsr()
        self.item_degrees = graph.item_degrees.astype(np.float32)

    def copy_with_params(self, max_rank: int, popularity_power: float) -> Self:
        """Return a fitted copy, truncated to `max_rank` and using `popularity_power`."""
        updates = {"n_factors": max_rank, "popularity_power": popularity_power}
        params = self.params.model_copy(update=updates)
        model = self.replaced(params=params, popularity_power=popularity_power)
        if max_rank < len(self.eigenvalues):
            model.eigenvalues = self.eigenvalues[:max_rank]
            model.eigenvectors = allocate_padded_matrix(len(self.eigenvectors), max_rank)
            model.eigenvectors[:, :max_rank] = self.eigenvectors[:, :max_rank]
        return model

    @override
    def scores(self, queries: Queries) -> Float32Array:
        histories = self.params.compute_confidence_weights(queries.histories, queries.moments)
        return self._apply_filter(histories)

    def _apply_filter(self, histories: CsrMatrix) -> Float32Array:
        """Evaluate the class's formula with each row of `histories` as x_u."""
        params = self.params
        weights = normalize_by_row_max(histories)
        weights *= self.item_degrees[histories.others] ** -params.history_power
        signals = (histories.starts, histories.others, weights.astype(np.float32))
        spectra = multiply_csr_dense(signals, self.eigenvectors)
        gains = params.boost * self.eigenvalues.min(initial=1) - params.damping * self.eigenvalues
        spectra[:, : len(gains)] *= gains
        scores = compute_inner_products(spectra, self.eigenvectors)
        by_item, by_user = ((m.indptr, m.indices, m.data) for m in (self.by_item, self.by_user))
        user_sums, item_sums = (np.zeros(size, np.float32) for size in self.by_user.shape)
        _add_two_hop_scores(signals, by_item, by_user, user_sums, item_sums, scores)
        if self.popularity_power:
            scores *= self.item_degrees**self.popularity_power
        return scores

    @override
    def similarities(self, items: IndexArray, train: Ratings) -> Array:
        return self._apply_filter(CsrMatrix(np.arange(len(items) + 1), items, np.ones(len(items))))

    @override
    def validate_state(self, n_users: int, n_items: int) -> None:
        if (formats := (self.by_user.format, self.by_item.format)) != ("csr", "csr"):
            raise ValueError(f"expected by_user and by_item in CSR format, got {formats}")
        validate_attribute_shape(self, "by_user", n_users=n_users, n_items=n_items)
        validate_attribute_shape(self, "by_item", n_items=n_items, n_users=n_users)
        validate_attribute_shape(self, "item_degrees", n_items=n_items)
        width = compute_padded_width(self.eigenvectors.shape[-1])
        validate_attribute_shape(self, "eigenvectors", n_items=n_items, padded_rank=width)
        if len(self.eigenvalues) > width:
            raise ValueError(f"expected at most {width} eigenvalues, got {len(self.eigenvalues)}")


@jit_kernel
def _add_two_hop_scores(
    signals: CsrArrays,
    by_item: CsrArrays,
    by_user: CsrArrays,
    user_sums: Float32Array,
    item_sums: Float32Array,
    scores: Float32Array,
) -> None:
    """Add signals @ by_item @ by_user to `scores`, and zero each row that reaches no new item.

    `user_sums` and `item_sums` are buffers, which are zero on entry and on return.
    """
    indptr, history_items, _ = signals
    for row in range(len(scores)):
        accumulate_row_product(signals, row, by_item, accumulate_product, user_sums, None)
        for user in range(len(user_sums)):
            if user_sums[user]:
                accumulate_scaled_row(
                    by_user, user, user_sums[user], accumulate_product, item_sums, None, 0
                )
                user_sums[user] = 0
        n_new_items = 0
        for entry in range(indptr[row], indptr[row + 1]):
            if item_sums[history_items[entry]]:
                n_new_items -= 1
        for item in range(len(item_sums)):
            if item_sums[item]:
                n_new_items += 1
            scores[row, item] += item_sums[item]
            item_sums[item] = 0
        if not n_new_items:
            for item in range(len(item_sums)):
                scores[row, item] = 0
