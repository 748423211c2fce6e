"""Matrix factorisation with a sampled softmax loss on cosine similarities."""

import math
from typing import override

import numpy as np
from pydantic import Field

from cfbench._arrays import Array, Float32Array, IntArray, iter_chunks
from cfbench._compute.jit import jit_kernel
from cfbench._compute.matmul import compute_inner_products, multiply_sparse_dense
from cfbench._compute.simd import (
    SIMD_WIDTH,
    allocate_padded_matrix,
    compute_padded_width,
    load_vector,
    store_vector,
    sum_lanes,
    zeros,
)
from cfbench._compute.svd import compute_truncated_svd
from cfbench._runtime.parallel import (
    partition_by_size,
    raise_if_cancelled,
    run_blocks_parallel,
    track_progress,
)
from cfbench.data.histories import Queries
from cfbench.data.interactions import Ratings
from cfbench.models.factorization.base import create_n_epochs_field
from cfbench.models.rankers.base import RankerParameters, validate_attribute_shape
from cfbench.models.rankers.factor_base import RidgeFoldInRanker, normalize_rows
from cfbench.models.rankers.interaction_graph import InteractionGraph
from cfbench.models.tags import Tags
from cfbench.tuning.space import Range

_N_SVD_ITERATIONS = 3
_BETA_1 = 0.4  # The decay rate of Adam's first moment.
_BETA_2 = 0.9  # The decay rate of Adam's second moment.
_USERS_PER_CHUNK = 256
_ROWS_PER_BLOCK = 4096
_N_SQUARINGS = 6  # exp(x) is computed as exp(x / 2^n), squared n times.


class SoftmaxMfParameters(RankerParameters):
    n_factors: int = Field(default=128, ge=1, le=4096, description="the rank")
    n_epochs: int = create_n_epochs_field(40)
    temperature: float | None = Field(
        default=None, ge=0.03, le=10, description="τ; unset: 0.3 for 1,000 items, down to 0.1"
    )
    n_negatives: int = Field(
        default=1024, ge=16, le=65_536, description="the approximate number of items per softmax"
    )
    popularity_power: float = Field(
        default=0.5, ge=0, le=2, description="γ, the weight of log popularity in a score"
    )
    learning_rate: float = Field(
        default=0.6, gt=0, le=10, description="Adam's step size, for vectors of unit norm"
    )

    def resolve_temperature(self, n_items: int) -> float:
        """Return `temperature`, or else a default that decreases as `n_items` grows."""
        return self.temperature or min(max(1.7 / math.sqrt(math.sqrt(n_items)), 0.1), 0.3)


class SoftmaxMf(RidgeFoldInRanker[SoftmaxMfParameters]):
    """(1 + cos(p_u, q_i)) / τ + γ·log n_i, as the logits of a softmax over the items.

    The factors are initialised by an SVD, and maximise the likelihood of each user's items under a
    sampled softmax (Wu et al., 2022). An epoch is one full-batch step of Adam. A user with no
    history gets the popular items.
    """

    Params = SoftmaxMfParameters
    tags = Tags(
        scores_per_block=4_000_000,
        search_space={
            "temperature": Range(0.07, 0.5, log=True),
            "popularity_power": Range(0.0, 1.0),
        },
    )
    state_names = (*RidgeFoldInRanker.state_names, "item_biases")

    @override
    def memory_needed(self, n_users: int, n_items: int, n_ratings: int) -> int:
        width = compute_padded_width(self.params.n_factors)
        return 24 * width * (n_users + n_items) + 60 * n_ratings

    @override
    def fit(self, ratings: Ratings) -> None:
        params = self.params
        by_user = params.build_confidence_matrices(ratings)[0]
        graph = InteractionGraph(by_user, ratings.n_items)
        users, items = self._initialize_embeddings(graph)
        priors = (graph.item_degrees**params.popularity_power).astype(np.float32)
        self._train_embeddings(graph, priors, users, items)
        self.user_factors, self.item_factors = users.vectors, items.vectors
        temperature = params.resolve_temperature(ratings.n_items)
        self.item_biases = np.log(priors) + np.float32(1 / temperature)
        self.fit_fold_in_projection(by_user, ratings)

    def _initialize_embeddings(self, graph: InteractionGraph) -> tuple[_Embeddings, _Embeddings]:
        """Return user and item embeddings from an SVD of the normalised adjacency matrix."""
        adjacency = graph.build_normalized_adjacency(user_power=0.5, item_power=0.5)
        left, singular_values, right = compute_truncated_svd(
            adjacency, self.params.n_factors, self.seed, _N_SVD_ITERATIONS
        )
        return _Embeddings(left * singular_values), _Embeddings(right * singular_values)

    def _train_embeddings(
        self, graph: InteractionGraph, priors: Float32Array, users: _Embeddings, items: _Embeddings
    ) -> None:
        """Run `n_epochs` of gradient ascent on the log-likelihood. `priors` holds n_i^γ.

        The gradient is that of the observed interactions, minus that of the expected ones.
        """
        params = self.params
        rng = np.random.default_rng(self.seed)
        by_user = graph.build_normalized_adjacency(user_power=0, item_power=0)
        by_item = by_user.T.tocsr()
        user_totals = by_user.sum(axis=1)
        n_groups = max(round(len(priors) / params.n_negatives), 1)
        temperature = params.resolve_temperature(len(priors))

        def process_group(
            group: int, _stop: int, user_groups: list[Array], item_groups: list[Array]
        ) -> None:
            indices = (user_groups[group], item_groups[group])
            _subtract_expected_gradient(users, items, *indices, user_totals, priors, temperature)

        for epoch in track_progress(params.n_epochs):
            multiply_sparse_dense(by_user, items.vectors, out=users.gradients)
            multiply_sparse_dense(by_item, users.vectors, out=items.gradients)
            # Each user group has its own item group, so no two threads write to one gradient row.
            groups = [np.array_split(rng.permutation(n), n_groups) for n in by_user.shape]
            run_blocks_parallel(partition_by_size(n_groups, 1), process_group, *groups)
            # The rate decays to 0 over the second half, which averages out the sampling noise.
            learning_rate = params.learning_rate * min(1, 2 * (1 - epoch / params.n_epochs))
            users.apply_gradients(learning_rate, epoch + 1)
            items.apply_gradients(learning_rate, epoch + 1)

    @override
    def scores(self, queries: Queries) -> Float32Array:
        vectors, _ = self.get_user_vectors(queries)
        temperature = self.params.resolve_temperature(len(self.item_factors))
        scores = compute_inner_products(vectors / np.float32(temperature), self.item_factors)
        scores += self.item_biases
        scores[~vectors.any(axis=1)] = 0
        return scores

    @override
    def validate_state(self, n_users: int, n_items: int) -> None:
        super().validate_state(n_users, n_items)
        validate_attribute_shape(self, "item_biases", n_items=n_items)


class _Embeddings:
    """Unit vectors with their gradients and Adam's state, which has one variance per vector."""

    def __init__(self, initial_vectors: Float32Array) -> None:
        self.vectors = normalize_rows(initial_vectors)
        self.gradients = allocate_padded_matrix(*initial_vectors.shape)
        self.momenta = allocate_padded_matrix(*initial_vectors.shape)
        self.norms = np.ones(len(initial_vectors))
        self.variances = np.zeros(len(initial_vectors))

    def apply_gradients(self, learning_rate: float, step: int) -> None:
        """Take one Adam ascent step. `step` counts from 1, for the bias correction."""
        learning_rate *= (1 - _BETA_2**step) ** 0.5 / (1 - _BETA_1**step)
        state = (self.vectors, self.norms, self.gradients, self.momenta, self.variances)
        blocks = partition_by_size(len(self.vectors), _ROWS_PER_BLOCK)
        run_blocks_parallel(blocks, _apply_adam_step, learning_rate, *state)


def _subtract_expected_gradient(
    users: _Embeddings,
    items: _Embeddings,
    user_indices: IntArray,
    item_indices: IntArray,
    user_totals: Float32Array,
    priors: Float32Array,
    temperature: float,
) -> None:
    """Subtract the softmax normaliser's term from the gradients of `users` and `items`.

    For each of `user_indices`, the softmax is over `item_indices`, and is weighted by the user's
    total edge weight in `user_totals`.
    """
    n_negatives = len(item_indices)
    negatives = allocate_padded_matrix(compute_padded_width(n_negatives), items.vectors.shape[1])
    negatives[:n_negatives] = items.vectors[item_indices]
    negative_priors = allocate_padded_matrix(1, n_negatives)
    negative_priors[0, :n_negatives] = priors[item_indices]
    item_gradients = np.zeros_like(negatives)
    for chunk in iter_chunks(len(user_indices), _USERS_PER_CHUNK):
        raise_if_cancelled()
        batch = user_indices[chunk]
        user_vectors = users.vectors[batch]
        expected_counts = user_vectors @ negatives.T
        _apply_scaled_softmax(user_totals[batch], expected_counts, negative_priors, temperature)
        users.gradients[batch] -= expected_counts @ negatives
        item_gradients += expected_counts.T @ user_vectors
    items.gradients[item_indices] -= item_gradients[:n_negatives]


@jit_kernel
def _apply_scaled_softmax(
    row_totals: Float32Array, cosines: Float32Array, priors: Float32Array, temperature: float
) -> None:
    """Replace each row of `cosines` by row_totals[row]·softmax(cos / τ + log priors[0])."""
    scale = 1 / (temperature * 2**_N_SQUARINGS)
    for row in range(len(cosines)):
        lane_sums = zeros()
        for column in range(0, cosines.shape[1], SIMD_WIDTH):
            # x is small enough for a Taylor series. The shift by 0.5 cancels in the softmax.
            x = (load_vector(cosines, row, column) - 0.5) * scale
            exp_logits = 1 + x * (1 + x * (1 / 2 + x * (1 / 6 + x * (1 / 24))))
            for _ in range(_N_SQUARINGS):
                exp_logits = exp_logits * exp_logits
            exp_logits = exp_logits * load_vector(priors, 0, column)
            lane_sums += exp_logits
            store_vector(cosines, row, column, exp_logits)
        row_scale = row_totals[row] / sum_lanes(lane_sums)
        for column in range(0, cosines.shape[1], SIMD_WIDTH):
            store_vector(cosines, row, column, row_scale * load_vector(cosines, row, column))


@jit_kernel
def _apply_adam_step(
    start_row: int,
    stop_row: int,
    learning_rate: float,
    vectors: Float32Array,
    norms: Array,
    gradients: Float32Array,
    momenta: Float32Array,
    variances: Array,
) -> None:
    """Take an Adam ascent step on each norms[row]·vectors[row], and split it into those again.

    The norms grow with the steps, which lowers the effective learning rate of the unit vectors.
    """
    width = vectors.shape[1]
    for row in range(start_row, stop_row):
        products = gradient_squares = vector_squares = zeros()
        for f in range(0, width, SIMD_WIDTH):
            products += load_vector(gradients, row, f) * load_vector(vectors, row, f)
        radial, norm = sum_lanes(products), norms[row]
        for f in range(0, width, SIMD_WIDTH):
            tangential = load_vector(gradients, row, f) - radial * load_vector(vectors, row, f)
            g = tangential * (1 / norm)
            gradient_squares += g * g
            momentum = _BETA_1 * load_vector(momenta, row, f) + (1 - _BETA_1) * g
            store_vector(momenta, row, f, momentum)
        variances[row] = _BETA_2 * variances[row] + (1 - _BETA_2) * sum_lanes(gradient_squares)
        step_size = learning_rate / (np.sqrt(variances[row]) + 1e-5)
        for f in range(0, width, SIMD_WIDTH):
            updated = norm * load_vector(vectors, row, f) + step_size * load_vector(momenta, row, f)
            vector_squares += updated * updated
            store_vector(vectors, row, f, updated)
        norms[row] = np.sqrt(sum_lanes(vector_squares)) or 1.0
        for f in range(0, width, SIMD_WIDTH):
            store_vector(vectors, row, f, load_vector(vectors, row, f) * (1 / norms[row]))
