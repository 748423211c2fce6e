"""A next-basket network whose input is exponentially decayed sums of the history's item factors."""

from collections.abc import Callable
from copy import replace
from typing import NamedTuple, override

import numpy as np
from pydantic import Field

from cfbench._arrays import Array, Float32Array, FloatArray, IndexArray, IntArray
from cfbench._compute.matmul import compute_inner_products
from cfbench._compute.simd import SIMD_WIDTH, allocate_padded_matrix, compute_padded_width
from cfbench._compute.svd import compute_truncated_svd
from cfbench._runtime.parallel import partition_by_cost, track_progress
from cfbench.data.histories import Queries
from cfbench.data.interactions import Ratings
from cfbench.data.sparse import CsrMatrix, concatenate_ranges
from cfbench.models.factorization.base import compute_cosine_similarities, create_n_epochs_field
from cfbench.models.rankers import recurrent_kernels as kernels
from cfbench.models.rankers.base import RankerParameters, WeightedRanker, validate_attribute_shape
from cfbench.models.rankers.baskets import UNORDERED_DATA_MESSAGE, Baskets, compute_event_weights
from cfbench.models.rankers.optimizer import AdamW, apply_softmax, compute_learning_rate_factor
from cfbench.models.tags import Tags
from cfbench.tuning.space import Range

_DECAYS = np.array([0, 0.6, 0.9, 0.98], np.float32)  # Each recurrence's multiplier per basket.
_BASKETS_PER_BATCH = 512
_ITEM_NORM = 0.4  # The fixed L2 norm of each item's factors.
_LAYER_LEARNING_RATE_RATIO = 0.3  # Relative to the learning rate of the item factors.
_LAYER_WEIGHT_DECAY = 0.05
_N_DROPOUT_MASKS = 4096  # They are drawn once per fit, and each batch starts at a random one.


class RecurrentParameters(RankerParameters):
    n_factors: int = Field(default=128, ge=1, le=1024, description="the rank")
    n_hidden: int = Field(default=128, ge=1, le=4096, description="the number of hidden units")
    n_epochs: int = create_n_epochs_field(6)
    learning_rate: float = Field(
        default=0.007, gt=0, le=1, description="Adam's step size for the item factors"
    )
    temperature: float = Field(default=0.1, ge=0.03, le=10, description="τ, of the softmax")
    dropout: float = Field(
        default=0.15, ge=0, lt=1, description="the dropout rate of a basket's factors in training"
    )
    n_negatives: int = Field(
        default=384, ge=1, le=16_384, description="the number of negative items sampled per batch"
    )
    max_baskets: int = Field(
        default=200, ge=2, description="the basket limit per history; the latest are used"
    )


class NetworkWeights(NamedTuple):
    """The trainable arrays, padded to multiples of SIMD_WIDTH. A layer has a row per output."""

    item_factors: Float32Array
    item_biases: Float32Array  # Only column 0 is used.
    skip_weights: Float32Array  # From the states to the user factors.
    hidden_weights: Float32Array  # From the states to the hidden units.
    output_weights: Float32Array  # From the hidden units to the user factors.


class Activations(NamedTuple):
    """The results of a forward pass, with a row per basket.

    Attributes:
        states: The decayed sums, each RMS-normalised.
        state_scales: The multiplier that normalised each decayed sum.
        hidden: The hidden units, after the ReLU.
        user_factors: The network's output, RMS-normalised.
        user_factor_scales: The multiplier that normalised each output.
    """

    states: Float32Array
    state_scales: Float32Array
    hidden: Float32Array
    user_factors: Float32Array
    user_factor_scales: Float32Array


class Recurrent(WeightedRanker[RecurrentParameters]):
    """The softmax of b_i + cos(q_i, f(h)) / τ, where h is four decayed sums of the history's q_j.

    Each sum is a linear recurrence over the baskets, as in LRURec (Yue et al., 2024), and f is a
    network with one hidden layer. It is trained with a sampled softmax to predict each basket from
    the earlier ones. A user with no history gets the popular items, as do all on unordered data.
    """

    Params = RecurrentParameters
    tags = Tags(
        uses_times=True,
        forecasts=True,
        search_space={
            "n_factors": Range(16, 128, log=True),
            "learning_rate": Range(0.002, 0.02, log=True),
            "temperature": Range(0.05, 0.3, log=True),
            "dropout": Range(0.0, 0.7),
        },
    )
    state_names = (*NetworkWeights._fields, "is_trained")

    @classmethod
    @override
    def resolve_tags(cls, params: RecurrentParameters) -> Tags:
        return replace(super().resolve_tags(params), max_history_baskets=params.max_baskets)

    @override
    def memory_needed(self, n_users: int, n_items: int, n_ratings: int) -> int:
        width = compute_padded_width(self.params.n_factors) + SIMD_WIDTH
        return 28 * width * n_items + 8 * width * n_users + 90 * n_ratings

    @override
    def remarks(self) -> list[str]:
        return [] if self.is_trained else [UNORDERED_DATA_MESSAGE]

    @override
    def fit(self, ratings: Ratings) -> None:
        queries = ratings.build_queries(np.arange(ratings.n_users, dtype=np.int32))
        baskets = self._build_baskets(queries)
        self.is_trained = bool(ratings.is_ordered and np.diff(baskets.user_indptr).max() > 1)
        trainer = _Trainer(self.params, baskets, ratings, np.random.default_rng(self.seed))
        if self.is_trained:
            trainer.train_network()
        vars(self).update(trainer.network._asdict())

    def _build_baskets(self, queries: Queries) -> Baskets:
        """Return the latest `max_baskets` baskets of each query's history."""
        recent = queries.histories.keeping(queries.histories.steps_back < self.params.max_baskets)
        event_weights = compute_event_weights(self.params, recent, queries.moments).values
        return Baskets.from_histories(recent, event_weights)

    @property
    def _network(self) -> NetworkWeights:
        """The weights, which are stored as separate attributes so that `get_state` saves them."""
        return NetworkWeights(*(getattr(self, name) for name in NetworkWeights._fields))

    @override
    def scores(self, queries: Queries) -> Float32Array:
        network = self._network
        baskets = self._build_baskets(queries)
        has_history = queries.histories.event_counts > 0
        no_dropout = np.ones((1, network.item_factors.shape[1]), np.float32)
        sums = _run_recurrence(network, baskets, np.arange(len(baskets.events)), no_dropout, 0)
        final_sums = allocate_padded_matrix(len(queries), sums.shape[1])
        final_sums[has_history] = sums[baskets.user_indptr[1:][has_history] - 1]
        user_factors = _run_forward_pass(network, final_sums, compute_inner_products).user_factors
        user_factors *= _compute_logit_scale(self.params)
        logits = compute_inner_products(user_factors, network.item_factors)
        logits += np.ascontiguousarray(network.item_biases[:, 0])
        logits[~(has_history & self.is_trained)] = 0
        return apply_softmax(logits)

    @override
    def similarities(self, items: IndexArray, train: Ratings) -> Array:
        return compute_cosine_similarities(self._network.item_factors, items)

    @override
    def validate_state(self, n_users: int, n_items: int) -> None:
        width = compute_padded_width(self.params.n_factors)
        n_hidden = compute_padded_width(self.params.n_hidden)
        n_states = len(_DECAYS) * width
        validate_attribute_shape(self, "item_factors", n_items=n_items, padded_rank=width)
        validate_attribute_shape(self, "item_biases", n_items=n_items, simd_width=SIMD_WIDTH)
        validate_attribute_shape(self, "skip_weights", padded_rank=width, n_states=n_states)
        validate_attribute_shape(self, "hidden_weights", n_hidden=n_hidden, n_states=n_states)
        validate_attribute_shape(self, "output_weights", padded_rank=width, n_hidden=n_hidden)


def _run_recurrence(
    network: NetworkWeights,
    baskets: Baskets,
    basket_indices: IntArray,
    dropout_masks: Float32Array,
    mask_offset: int,
) -> Float32Array:
    """Return the decayed sums after each of `basket_indices`, concatenated over _DECAYS.

    Each user's `basket_indices` must be consecutive, starting from their first basket.
    """
    sums = np.empty((len(basket_indices), network.skip_weights.shape[1]), np.float32)
    batch = (basket_indices, baskets.user_indices, baskets.events.starts, baskets.events.others)
    item_factors = network.item_factors
    kernels.compute_decayed_sums(batch, dropout_masks, mask_offset, _DECAYS, item_factors, sums)
    return sums


def _run_forward_pass(
    network: NetworkWeights, sums: Float32Array, inner_products: Callable[..., Float32Array]
) -> Activations:
    """Apply the network to `sums`, which is overwritten. `inner_products(a, b)` gives a @ b.T."""
    state_scales = np.empty(len(sums) * len(_DECAYS), np.float32)
    kernels.apply_rms_norm(sums.reshape(-1, len(network.skip_weights)), state_scales)
    hidden = inner_products(sums, network.hidden_weights)
    np.maximum(hidden, 0, out=hidden)
    user_factors = inner_products(sums, network.skip_weights)
    user_factors += inner_products(hidden, network.output_weights)
    user_factor_scales = np.empty(len(sums), np.float32)
    kernels.apply_rms_norm(user_factors, user_factor_scales)
    return Activations(sums, state_scales, hidden, user_factors, user_factor_scales)


def _compute_logit_scale(params: RecurrentParameters) -> np.float32:
    """Return the multiplier that converts (RMS-normalised user factors)·q_i to cos / τ."""
    width = compute_padded_width(params.n_factors)
    return np.float32(1 / (params.temperature * _ITEM_NORM * width**0.5))


class _Trainer:
    """Trains `network` by mini-batch AdamW on the sampled softmax loss of each next basket."""

    def __init__(
        self,
        params: RecurrentParameters,
        baskets: Baskets,
        ratings: Ratings,
        rng: np.random.Generator,
    ) -> None:
        self.params, self.baskets, self.rng = params, baskets, rng
        self.optimizers = [AdamW(weights) for weights in _initialize_network(params, ratings, rng)]
        self.network = NetworkWeights(*(optimizer.values for optimizer in self.optimizers))
        self.gradient = NetworkWeights(*(optimizer.gradient for optimizer in self.optimizers))
        events = baskets.events
        target_weights = events.values * baskets.size_normalization
        self.targets = CsrMatrix(events.starts, events.others, target_weights)
        sampling_weights = np.sqrt(ratings.item_counts)
        self.sampling_probabilities: FloatArray = sampling_weights / sampling_weights.sum()
        self.sampling_cdf = self.sampling_probabilities.cumsum()[:-1]
        self.negative_columns = np.full(ratings.n_items, -1, np.int32)
        is_kept = rng.random((_N_DROPOUT_MASKS, len(self.network.skip_weights))) >= params.dropout
        self.dropout_masks = is_kept.astype(np.float32)

    def train_network(self) -> None:
        """Run `n_epochs` over the users with two or more baskets, in batches of whole users."""
        params, indptr = self.params, self.baskets.user_indptr
        users = np.flatnonzero(np.diff(indptr) > 1)
        batches = []
        for _ in range(params.n_epochs):
            order = self.rng.permutation(users)
            blocks = partition_by_cost(indptr[order + 1] - indptr[order] - 1, _BASKETS_PER_BATCH)
            batches += [order[slice(*block)] for block in blocks]
        item_factors, item_biases, *layers = self.optimizers
        for step in track_progress(len(batches)):
            # A user's last basket is only a target, and never an input.
            inputs = concatenate_ranges(indptr[batches[step]], indptr[batches[step] + 1] - 1)
            items = self.accumulate_gradient(inputs, *self._sample_negatives())
            learning_rate = params.learning_rate * compute_learning_rate_factor(step, len(batches))
            kernels.remove_radial_gradient(items, item_factors.values, item_factors.gradient)
            item_factors.step(learning_rate, weight_decay=0, row_indices=items)
            kernels.set_row_norms(items, item_factors.values, _ITEM_NORM)
            item_biases.step(learning_rate, weight_decay=0, row_indices=items)
            for layer in layers:
                layer.step(_LAYER_LEARNING_RATE_RATIO * learning_rate, _LAYER_WEIGHT_DECAY)

    def _sample_negatives(self) -> tuple[IntArray, FloatArray]:
        """Return the distinct items of a stratified sample, and their importance weights."""
        n = self.params.n_negatives
        sample = self.sampling_cdf.searchsorted((np.arange(n) + self.rng.random(n)) / n)
        items, counts = np.unique(sample, return_counts=True)
        return items, counts / (n * self.sampling_probabilities[items])

    def accumulate_gradient(
        self, basket_indices: IntArray, negative_items: IntArray, importance_weights: FloatArray
    ) -> IntArray:
        """Compute `self.gradient` for predicting the basket after each of `basket_indices`.

        Args:
            basket_indices: The input baskets, as for `_run_recurrence`.
            negative_items: Distinct items, which are the negatives for the whole batch.
            importance_weights: The number of catalogue items that each negative represents.

        Returns:
            The items whose gradient may be non-zero.
        """
        network, gradient, baskets = self.network, self.gradient, self.baskets
        batch = (basket_indices, baskets.user_indices, baskets.events.starts, baskets.events.others)
        dropout = (self.dropout_masks, int(self.rng.integers(_N_DROPOUT_MASKS)))
        sums = _run_recurrence(network, baskets, basket_indices, *dropout)
        states, state_scales, hidden, outputs, output_scales = _run_forward_pass(
            network, sums, np.inner
        )
        logit_scale = _compute_logit_scale(self.params)
        user_factors = outputs * logit_scale

        # Score the negatives. Padding columns get a logit of -inf.
        n, width = len(negative_items), user_factors.shape[1]
        negative_factors = allocate_padded_matrix(compute_padded_width(n), width)
        negative_factors[:n] = network.item_factors[negative_items]
        offsets = np.full(len(negative_factors), -np.inf, np.float32)
        offsets[:n] = network.item_biases[negative_items, 0] + np.log(importance_weights)
        exp_logits = user_factors @ negative_factors.T
        exp_logits += offsets
        np.exp(exp_logits, out=exp_logits)
        self.negative_columns[negative_items] = np.arange(n)
        kernels.mask_seen_negatives(batch, self.negative_columns, exp_logits)
        self.negative_columns[negative_items] = -1

        # Backpropagate through the softmax.
        grad_outputs = np.zeros_like(user_factors)
        kernels.backpropagate_sampled_softmax(
            basket_indices,
            *self.targets.arrays,
            user_factors,
            network.item_factors,
            network.item_biases,
            gradient.item_factors,
            gradient.item_biases,
            exp_logits,
            grad_outputs,
        )
        grad_logits = exp_logits  # The kernel has overwritten it.
        grad_outputs += grad_logits @ negative_factors
        gradient.item_factors[negative_items] += (grad_logits.T @ user_factors)[:n]
        gradient.item_biases[negative_items, 0] += grad_logits.sum(axis=0)[:n]

        # Backpropagate through the layers and the recurrence.
        kernels.backpropagate_rms_norm(outputs, output_scales * logit_scale, grad_outputs)
        grad_hidden = grad_outputs @ network.output_weights
        grad_hidden *= hidden > 0
        np.matmul(grad_outputs.T, hidden, out=gradient.output_weights)
        np.matmul(grad_outputs.T, states, out=gradient.skip_weights)
        np.matmul(grad_hidden.T, states, out=gradient.hidden_weights)
        grad_states = grad_outputs @ network.skip_weights
        grad_states += grad_hidden @ network.hidden_weights
        kernels.backpropagate_rms_norm(
            states.reshape(-1, width), state_scales, grad_states.reshape(-1, width)
        )
        kernels.backpropagate_decayed_sums(
            batch, *dropout, _DECAYS, grad_states, gradient.item_factors
        )
        _, events = baskets.events.get_entry_indices(np.union1d(basket_indices, basket_indices + 1))
        return np.union1d(baskets.events.others[events], negative_items)


def _initialize_network(
    params: RecurrentParameters, ratings: Ratings, rng: np.random.Generator
) -> NetworkWeights:
    """Return item factors from an SVD of the interactions, and layers that nearly average h."""
    by_user, rank, n_hidden = ratings.by_user, params.n_factors, params.n_hidden
    degrees = by_user.broadcast_rows(by_user.row_lengths) * ratings.item_counts[by_user.others]
    adjacency = by_user.to_scipy(degrees**-0.5, ratings.n_items)
    svd_seed = int(rng.integers(2**31))
    item_factors = compute_truncated_svd(adjacency, rank, svd_seed, n_iterations=3).right_vectors
    item_factors[:, :rank] += rng.normal(0, 1e-4, (ratings.n_items, rank))  # Avoids norms of 0.
    item_factors *= _ITEM_NORM / np.linalg.norm(item_factors, axis=1, keepdims=True)
    item_biases = allocate_padded_matrix(ratings.n_items, 1)
    width = compute_padded_width(rank)
    skip = np.vstack([np.eye(width) / len(_DECAYS)] * len(_DECAYS), dtype=np.float32)
    hidden = allocate_padded_matrix(len(skip), n_hidden)
    hidden[:, :n_hidden] = rng.normal(0, len(skip) ** -0.5, (len(skip), n_hidden))
    output = allocate_padded_matrix(compute_padded_width(n_hidden), rank)
    output[:n_hidden, :rank] = rng.normal(0, 0.3 * n_hidden**-0.5, (n_hidden, rank))
    return NetworkWeights(item_factors, item_biases, skip.T, hidden.T, output.T)
