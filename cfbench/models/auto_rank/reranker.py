"""The second stage of `auto-rank`: a linear model or a small network on the candidates' features.

A signal has two features, its score and its relative score. A hit is a relevant candidate.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg import solve

from cfbench._arrays import Array, BoolArray, Float32Array, FloatArray, IntArray
from cfbench._compute.matmul import compute_inner_products
from cfbench._compute.simd import allocate_padded_matrix
from cfbench._runtime.parallel import parallel_map, partition_by_size, raise_if_cancelled
from cfbench.metrics.ranking import Hits, compute_ndcg
from cfbench.models.auto_rank.candidates import Candidates
from cfbench.models.rankers.optimizer import AdamW, compute_learning_rate_factor

# A score's feature is linear below this fraction of its mean magnitude, and logarithmic above.
_FEATURE_SCALE_RATIO = 0.1
_PADDING_SCORE = np.float32(-1e4)  # Ranks the NO_ITEM padding below every candidate.

# The linear model.
_LINEAR_REG = 25.0  # The L2 penalty on the weights of standardised features.
_MAX_LINEAR_QUERIES = 6000
# A signal is retained if its log-likelihood gain reaches both of these.
_MIN_GAIN = 2.0
_MIN_GAIN_PER_TARGET_WEIGHT = 1e-3

# The network.
_MIN_NETWORK_QUERIES = 300
_N_FOLDS = 3  # One network is trained without each fold of the users.
_N_HIDDEN = 32
_QUERIES_PER_BATCH = 32
_N_EPOCHS = 8
_MAX_STEPS = 3000
_LEARNING_RATE = 0.01
_WEIGHT_DECAY = 0.1
# Loss weight of non-relevant candidates; smaller values emphasise the top ranks.
_NEGATIVE_WEIGHT = 0.1

# Hidden weights of shape (n_features, n_hidden), and output weights of shape (n_hidden,).
type _Network = tuple[Float32Array, Float32Array]


class TrainingExamples(NamedTuple):
    """The validation queries that have a hit among their candidates.

    Attributes:
        candidates: Each query's candidates and their features.
        is_hit: Whether each candidate is relevant.
        n_relevant: The number of each query's relevant items, whether or not they are candidates.
        dataset_user_indices: Each query's user. A user can have a query in each validation fold.
    """

    candidates: Candidates
    is_hit: BoolArray
    n_relevant: IntArray
    dataset_user_indices: IntArray

    @classmethod
    def concatenate(cls, chunks: Sequence[TrainingExamples]) -> TrainingExamples:
        candidate_chunks, *other_fields = zip(*chunks, strict=True)
        candidates = Candidates(*map(np.concatenate, zip(*candidate_chunks, strict=True)))
        return cls(candidates, *map(np.concatenate, other_fields))


class Reranker(NamedTuple):
    """Scores output_weights·relu(hidden_weights·features).

    A linear model f is stored as two hidden units, relu(f) − relu(−f).

    Attributes:
        feature_scales: The divisor of each signal's score, before the arcsinh.
        hidden_weights: A row per hidden unit, padded to a multiple of SIMD_WIDTH.
        output_weights: A weight per hidden unit.
    """

    feature_scales: Float32Array
    hidden_weights: Float32Array
    output_weights: Float32Array

    def score_candidates(self, candidates: Candidates) -> Float32Array:
        """Return a score for each entry of `candidates.items`."""
        features = _build_features(candidates, self.feature_scales)
        rows = allocate_padded_matrix(candidates.items.size, features.shape[2])
        rows[:, : features.shape[2]] = features.reshape(len(rows), -1)
        hidden = compute_inner_products(rows, self.hidden_weights)
        np.maximum(hidden, 0, out=hidden)
        hidden *= self.output_weights
        return np.asarray(hidden.sum(axis=1).reshape(candidates.items.shape))


class RerankerSelection(NamedTuple):
    """A trained reranker, the indices of the signals that it takes, and whether it is nonlinear."""

    reranker: Reranker
    signal_indices: list[int]
    is_network: bool


class _TrainingArrays(NamedTuple):
    """The inputs of the loss, indexed by query and then by candidate."""

    features: Float32Array  # Standardised.
    targets: Float32Array  # The weight of a hit, or 0 for any other candidate.
    padding_offsets: Float32Array  # Added to the scores: _PADDING_SCORE for NO_ITEM, or else 0.

    def select_rows(self, rows: Array | slice) -> _TrainingArrays:
        return _TrainingArrays(*(array[rows] for array in self))


def select_reranker(
    examples: TrainingExamples,
    k: int,
    seed: int,
    get_removable_signals: Callable[[list[int]], list[int]],
    get_unused_features: Callable[[list[int]], list[int]],
) -> RerankerSelection:
    """Drop the signals that give no gain, and return the linear model or the network.

    Args:
        examples: The training data.
        k: The cutoff of the cross-validated NDCG that decides between the two models.
        seed: The seed for sampling queries and for training the networks.
        get_removable_signals: Maps the indices of the retained signals to the removable ones.
        get_unused_features: Maps the indices of the retained signals to those of the context
            features that the reranker must ignore.
    """
    candidates, is_hit, n_relevant, user_indices = examples
    rng = np.random.default_rng(seed)
    scales = _FEATURE_SCALE_RATIO * np.abs(candidates.scores).mean(axis=(0, 1), dtype=float) + 1e-30
    scales = scales.astype(np.float32)
    n_signals = len(scales)
    features = _build_features(candidates, scales)
    means, std_devs = _standardize_features(features)
    # NDCG weights users equally, but a user with more relevant items provides more evidence.
    query_weights = (n_relevant * np.minimum(n_relevant, k) ** 0.6) ** -0.5
    targets = (is_hit * query_weights[:, None]).astype(np.float32)
    padding_offsets = np.where(candidates.items < 0, _PADDING_SCORE, np.float32(0))
    data = _TrainingArrays(features, targets, padding_offsets)

    # Select signals with a linear model, and then refit it on their features.
    sample = np.sort(rng.permutation(len(user_indices))[:_MAX_LINEAR_QUERIES])
    linear_weights, hessian = _fit_linear_model(data.select_rows(sample), np.zeros(len(means)))
    min_gain = max(_MIN_GAIN, _MIN_GAIN_PER_TARGET_WEIGHT * float(targets[sample].sum()))
    signals = _select_signals(linear_weights, hessian, n_signals, min_gain, get_removable_signals)
    columns = np.r_[signals, np.add(signals, n_signals), 2 * n_signals : len(means)]
    data = data._replace(features=np.ascontiguousarray(features[..., columns]))
    del features
    unused_columns = 2 * len(signals) + np.array(get_unused_features(signals), int)
    data.features[..., unused_columns] = 0
    linear_weights, _ = _fit_linear_model(data.select_rows(sample), linear_weights[columns])

    def compute_total_ndcg(scores: Float32Array) -> float:
        order = np.argsort(-(scores + padding_offsets), axis=1, stable=True)[:, :k]
        return float(compute_ndcg(Hits(np.take_along_axis(is_hit, order, 1), n_relevant, k)).sum())

    networks = [_convert_to_network(linear_weights)]
    if len(user_indices) >= _MIN_NETWORK_QUERIES:
        fold_indices = rng.integers(_N_FOLDS, size=user_indices.max() + 1)[user_indices]
        fold_networks, scores = _cross_validate(data, fold_indices, sample, linear_weights, seed)
        linear_ndcg, network_ndcg = map(compute_total_ndcg, scores)
        if network_ndcg > linear_ndcg:
            networks = fold_networks

    # Average the networks as one wider network, whose weights include the standardisation.
    hidden_weights = np.hstack([hidden for hidden, _ in networks]) / std_devs[columns, None]
    hidden_weights[unused_columns] = 0
    hidden_weights[-1] -= means[columns] @ hidden_weights
    output_weights = np.hstack([output for _, output in networks]) / len(networks)
    padded_weights = allocate_padded_matrix(len(output_weights), len(hidden_weights))
    padded_weights[:, : len(hidden_weights)] = hidden_weights.T
    reranker = Reranker(scales[signals], padded_weights, output_weights.astype(np.float32))
    return RerankerSelection(reranker, signals, is_network=len(networks) > 1)


def _build_features(candidates: Candidates, feature_scales: Float32Array) -> Float32Array:
    """Concatenate arcsinh(scores / feature_scales), the relative scores, the context and a 1."""
    _, scores, relative_scores, context = candidates
    bias = np.ones_like(context[..., :1])
    return np.concatenate(
        [np.arcsinh(scores / feature_scales), relative_scores, context, bias], axis=2
    )


def _standardize_features(features: Float32Array) -> tuple[FloatArray, FloatArray]:
    """Standardise `features` in place, except the bias. Return the means and standard deviations.

    A constant feature gets an infinite standard deviation, so that it is 0 for any later input too.
    """
    rows = features.reshape(-1, features.shape[2])
    means = rows.mean(axis=0, dtype=float)
    means[-1] = 0
    rows -= means.astype(np.float32)
    std_devs = np.sqrt(np.einsum("ij,ij->j", rows, rows, dtype=float) / len(rows))
    std_devs[std_devs < 1e-5] = np.inf
    rows /= std_devs.astype(np.float32)
    return means, std_devs


def _fit_linear_model(
    data: _TrainingArrays, weights: FloatArray, max_steps: int = 20
) -> tuple[FloatArray, FloatArray]:
    """Minimise the softmax cross-entropy over each query's candidates, by Newton's method.

    It starts from `weights`, and returns the fitted weights and the Hessian of the last step.
    """
    features, targets, padding_offsets = data
    rows = features.reshape(-1, len(weights))
    target_sums = targets.sum(axis=1, keepdims=True)

    def compute_loss(weights: FloatArray) -> tuple[float, Float32Array]:
        """Return the regularised loss, and each candidate's probability."""
        logits = (rows @ weights.astype(np.float32)).reshape(targets.shape) + padding_offsets
        logits -= logits.max(axis=1, keepdims=True)
        logits -= np.log(np.exp(logits).sum(axis=1, keepdims=True))
        penalty = _LINEAR_REG / 2 * weights @ weights
        return float(penalty - (targets * logits).sum(dtype=float)), np.exp(logits)

    loss, probabilities = compute_loss(weights)
    for _ in range(max_steps):
        raise_if_cancelled()
        gradient = (probabilities * target_sums - targets).ravel() @ rows + _LINEAR_REG * weights
        hessian = _LINEAR_REG * np.eye(len(weights))
        for start, stop in partition_by_size(len(features), 64):
            block, block_probabilities = features[start:stop], probabilities[start:stop]
            centered = block - block_probabilities[:, None] @ block
            centered *= np.sqrt(block_probabilities * target_sums[start:stop])[..., None]
            centered = centered.reshape(-1, len(weights))
            hessian += centered.T @ centered
        step = solve(hessian, gradient, assume_a="sym")
        # A backtracking line search.
        while (trial := compute_loss(weights - step))[0] > loss and step @ gradient > 1e-3:
            step /= 2
        weights = weights - step
        loss, probabilities = trial
        if step @ gradient < 0.5:
            break
    return weights, hessian


def _select_signals(
    weights: FloatArray,
    hessian: FloatArray,
    n_signals: int,
    min_gain: float,
    get_removable_signals: Callable[[list[int]], list[int]],
) -> list[int]:
    """Return the signals that remain after backward elimination of those below `min_gain`.

    A signal's gain is the increase in the loss if its two `weights` are fixed at 0. It is estimated
    from `hessian`, with no refit.
    """
    retained = list(range(n_signals))
    covariance = np.linalg.inv(hessian)

    def estimate_gain(signal: int) -> float:
        columns = [signal, n_signals + signal]
        block = covariance[np.ix_(columns, columns)]
        return float(weights[columns] @ np.linalg.solve(block, weights[columns]) / 2)

    while (removable := get_removable_signals(retained)) and (
        estimate_gain(signal := min(removable, key=estimate_gain)) < min_gain
    ):
        columns = [signal, n_signals + signal]
        coefficients = np.linalg.solve(covariance[np.ix_(columns, columns)], covariance[columns]).T
        weights = weights - coefficients @ weights[columns]
        covariance = covariance - coefficients @ covariance[columns]
        retained.remove(signal)
    return retained


def _convert_to_network(linear_weights: Array) -> _Network:
    """Return the network relu(f) − relu(−f), which equals the linear model f."""
    hidden_weights = np.column_stack([linear_weights, -linear_weights]).astype(np.float32)
    return hidden_weights, np.array([1, -1], np.float32)


def _cross_validate(
    data: _TrainingArrays,
    fold_indices: IntArray,
    linear_rows: IntArray,
    linear_weights: FloatArray,
    seed: int,
) -> tuple[list[_Network], Float32Array]:
    """Fit a linear model and a network without each fold, and score that fold with both.

    Args:
        data: All the queries.
        fold_indices: The fold of each query.
        linear_rows: The sample of queries that the linear models may be fitted on.
        linear_weights: The initial weights of each fold's linear model.
        seed: The seed of the networks.

    Returns:
        Each fold's network, and the out-of-fold scores: the linear models', then the networks'.
    """
    scores = np.zeros((2, *data.targets.shape), np.float32)

    def fit_fold(fold: int) -> _Network:
        is_train = fold_indices != fold
        sample = linear_rows[is_train[linear_rows]]
        fold_weights, _ = _fit_linear_model(data.select_rows(sample), linear_weights, max_steps=1)
        rng = np.random.default_rng([seed, fold])
        network = _fit_network(data, np.flatnonzero(is_train), fold_weights, rng)
        for rows in np.array_split(np.flatnonzero(~is_train), len(fold_indices) // 500 + 1):
            for index, (hidden, output) in enumerate([_convert_to_network(fold_weights), network]):
                scores[index, rows] = np.maximum(data.features[rows] @ hidden, 0) @ output
        return network

    return parallel_map(fit_fold, range(_N_FOLDS)), scores


def _fit_network(
    data: _TrainingArrays, rows: IntArray, linear_weights: FloatArray, rng: np.random.Generator
) -> _Network:
    """Train a network on `rows` of `data`, with a skip connection that starts as `linear_weights`.

    The loss is Σ target·log(1 + _NEGATIVE_WEIGHT·Σ e^negative / e^hit), summed over the hits.
    """
    n_features = len(linear_weights)
    hidden_layer = AdamW(rng.normal(0, n_features**-0.5, (n_features, _N_HIDDEN)))
    output_layer = AdamW(np.zeros((1, _N_HIDDEN)))
    skip_layer = AdamW(linear_weights[None])
    n_steps = min(_N_EPOCHS * len(rows) // _QUERIES_PER_BATCH, _MAX_STEPS)
    for step in range(n_steps):
        raise_if_cancelled()
        features, targets, padding_offsets = data.select_rows(rng.choice(rows, _QUERIES_PER_BATCH))
        features = features.reshape(-1, n_features)
        hidden = features @ hidden_layer.values
        np.maximum(hidden, 0, out=hidden)
        logits = hidden @ output_layer.values[0] + features @ skip_layer.values[0, :n_features]
        logits = logits.reshape(targets.shape) + padding_offsets
        exp_logits = np.exp(logits - logits.max(axis=1, keepdims=True))
        negatives = np.where(targets > 0, 0, _NEGATIVE_WEIGHT * exp_logits)
        negative_sums = negatives.sum(axis=1, keepdims=True)
        hit_weights = targets / (negative_sums + exp_logits + 1e-20)
        grad_negatives = negatives * hit_weights.sum(axis=1, keepdims=True)
        grad_logits = (grad_negatives - hit_weights * negative_sums).ravel()
        output_layer.gradient[0] = grad_logits @ hidden
        skip_layer.gradient[0, :n_features] = grad_logits @ features
        is_active = (hidden > 0).astype(np.float32)
        hidden_layer.gradient[:] = (features.T * grad_logits) @ is_active
        hidden_layer.gradient *= output_layer.values
        for layer in (hidden_layer, output_layer, skip_layer):
            layer.step(_LEARNING_RATE * compute_learning_rate_factor(step, n_steps), _WEIGHT_DECAY)
    skip_hidden, skip_output = _convert_to_network(skip_layer.values[0, :n_features])
    hidden_weights = np.hstack([hidden_layer.values, skip_hidden])
    return hidden_weights, np.append(output_layer.values, skip_output)
