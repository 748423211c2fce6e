"""Bayesian optimisation over a model's declared ranges, for `tune: true` and `--trials`.

The first batch of trials is a Latin hypercube sample. Each later batch minimises the lower
confidence bound of a Gaussian process that is fitted to the ranks of the previous losses. Every
domain is normalised to [0, 1], so a trial is a point in the unit hypercube.
"""

import math
from collections.abc import Callable, Generator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from cfbench._arrays import FloatArray
from cfbench.tuning.space import Domain, Range, SearchSpace

type TrialParams = dict[str, Any]
# Yields a batch of trials, and is sent their losses: lower is better, and NaN is a failure.
type TrialGenerator = Generator[list[TrialParams], list[float]]

DEFAULT_TRIAL_COUNT = 60
# Batch sizes are independent of the number of cores, so that the proposals are too.
_MIN_BATCH_SIZE = 4
_TARGET_BATCH_COUNT = 50  # A long search uses larger batches, to need about this many at most.
_MAX_OBSERVATIONS = 300  # The Gaussian process is fitted to this many of the best trials.
_CANDIDATE_COUNT = 300  # Per batch, for each perturbation scale and for uniform sampling.
_PERTURBATION_STDS = (0.05, 0.2)  # Of the Gaussian noise that is added to the best points.
_LENGTH_SCALE = 0.5
_NOISE_VARIANCE = 0.01
_EXPLORATION_WEIGHT = 2.0  # The confidence bound is this many standard deviations below the mean.


def propose_bayesian_trials(
    search_space: SearchSpace,
    initial_params: Mapping[str, Any],
    seed: int,
    n_trials: int = DEFAULT_TRIAL_COUNT,
) -> TrialGenerator:
    """Yield batches of distinct trials. The caller must send the losses of each batch.

    Args:
        search_space: The domain of each parameter.
        initial_params: The untuned values, which are the first trial if all are in their domains.
        seed: The seed of the random number generator.
        n_trials: The maximum number of trials. The search ends earlier if no candidate is new.
    """
    rng = np.random.default_rng(seed)
    n_initial = max(n_trials // 3, min(n_trials, _MIN_BATCH_SIZE))
    max_batch_size = max(_MIN_BATCH_SIZE, n_trials // _TARGET_BATCH_COUNT)
    # A Latin hypercube: each domain is divided into equal strata, and each is sampled once.
    strata = np.column_stack([rng.permutation(n_initial) for _ in search_space])
    batch = _decode_points(search_space, (strata + 0.5) / n_initial)
    if all(
        name in initial_params and _is_in_domain(domain, initial_params[name])
        for name, domain in search_space.items()
    ):
        batch = [{name: initial_params[name] for name in search_space}, *batch[1:]]
    trials = _filter_new_trials(batch, [])
    losses = yield list(trials)
    while batch_size := min(max_batch_size, n_trials - len(trials)):
        best_indices = np.sort(np.argsort(losses, stable=True)[:_MAX_OBSERVATIONS])
        observed_points = _encode_trials(search_space, [trials[i] for i in best_indices])
        ranks = _compute_normalized_ranks([losses[i] for i in best_indices])
        best_points = observed_points[np.argsort(ranks, kind="stable")[:3]]
        candidates = _decode_points(search_space, _sample_candidates(best_points, rng))
        candidates = _filter_new_trials(candidates, trials)
        if not candidates:
            return
        selected_indices = _select_by_lower_confidence_bound(
            observed_points, ranks, _encode_trials(search_space, candidates), batch_size
        )
        batch = [candidates[i] for i in selected_indices]
        trials += batch
        losses = losses + (yield batch)


def minimize_loss(
    trial_generator: TrialGenerator, loss_function: Callable[[TrialParams], float]
) -> TrialParams:
    """Evaluate every trial on the calling thread, and return the one with the lowest loss.

    This is for a model that tunes its own components.
    """
    trials, losses, batch = [], [], next(trial_generator)
    with suppress(StopIteration):
        while True:
            trials += batch
            losses += (batch_losses := [loss_function(trial) for trial in batch])
            batch = trial_generator.send(batch_losses)
    return trials[int(np.argsort(losses, stable=True)[0])]


def normalize_value(bounds: Range, value: float) -> float:
    """Map `value` from `bounds` to [0, 1], on a logarithmic scale if `bounds.log` is true."""
    low, high, value = (math.log(x) if bounds.log else x for x in (bounds.low, bounds.high, value))
    return (value - low) / (high - low) if high > low else 0.5


def _is_in_domain(domain: Domain, value: Any) -> bool:
    if isinstance(domain, Range):
        return isinstance(value, int | float) and domain.low <= value <= domain.high
    return value in domain


def decode_value(domain: Domain, coordinate: float) -> Any:
    """Map `coordinate` from [0, 1] to `domain`. A float is rounded to 3 significant digits."""
    if not isinstance(domain, Range):
        return domain[min(int(coordinate * len(domain)), len(domain) - 1)]
    low, high = domain.low, domain.high
    value = low * (high / low) ** coordinate if domain.log else low + (high - low) * coordinate
    if isinstance(low, int) and isinstance(high, int):
        return round(value)
    return float(min(max(float(f"{value:.3g}"), low), high))


def _encode_value(domain: Domain, value: Any) -> float:
    """Map `value` from `domain` to [0, 1]. A discrete choice maps to the centre of its interval."""
    if isinstance(domain, Range):
        return normalize_value(domain, value)
    return (domain.index(value) + 0.5) / len(domain)


def _decode_points(space: SearchSpace, points: FloatArray) -> list[TrialParams]:
    """Convert each row of `points`, in the unit hypercube, to a trial's parameters."""
    return [
        {name: decode_value(space[name], x) for name, x in zip(space, point, strict=True)}
        for point in points.tolist()
    ]


def _encode_trials(space: SearchSpace, trials: list[TrialParams]) -> FloatArray:
    """Convert `trials` to points in the unit hypercube, with one row per trial."""
    points = [[_encode_value(space[name], trial[name]) for name in space] for trial in trials]
    return np.array(points)


def _filter_new_trials(
    trials: list[TrialParams], previous_trials: list[TrialParams]
) -> list[TrialParams]:
    """Return the distinct `trials` that are not in `previous_trials`, in order."""
    seen_keys = set(map(repr, previous_trials))
    return list({key: trial for trial in trials if (key := repr(trial)) not in seen_keys}.values())


def _compute_normalized_ranks(losses: list[float]) -> FloatArray:
    """Rank `losses` from -1 (best) to 1, with NaN last. Ranks are robust to an outlying loss."""
    values = np.where(np.isnan(losses), np.inf, losses)
    return np.asarray((values[:, None] > values).mean(1) - (values[:, None] < values).mean(1))


def _sample_candidates(best_points: FloatArray, rng: np.random.Generator) -> FloatArray:
    """Sample Gaussian perturbations of `best_points`, and uniform points, in the unit hypercube."""
    centers = best_points[rng.integers(len(best_points), size=_CANDIDATE_COUNT)]
    perturbed_points = [
        (centers + rng.normal(0, std, centers.shape)).clip(0, 1) for std in _PERTURBATION_STDS
    ]
    return np.concatenate([*perturbed_points, rng.random(centers.shape)])


def _select_by_lower_confidence_bound(
    observed_points: FloatArray, ranks: FloatArray, candidates: FloatArray, batch_size: int
) -> list[int]:
    """Return the indices of up to `batch_size` of `candidates`, selected greedily.

    The Gaussian process is fitted to `ranks` at `observed_points`. Each selected point then counts
    as observed in the posterior variance, but not in the mean, so that the batch is diverse.
    """

    def compute_covariance(a: FloatArray, b: FloatArray) -> FloatArray:
        """Evaluate the Matérn 5/2 kernel between the rows of `a` and those of `b`."""
        distance = np.sqrt(5 * np.square(a[:, None] - b).sum(axis=2)) / _LENGTH_SCALE
        return np.asarray(ranks.var() * (1 + distance + distance**2 / 3) * np.exp(-distance))

    selected_indices: list[int] = []
    for _ in range(min(batch_size, len(candidates))):
        points = np.concatenate([observed_points, candidates[selected_indices]])
        cross_covariance = compute_covariance(points, candidates)
        covariance = compute_covariance(points, points) + _NOISE_VARIANCE * np.eye(len(points))
        weights = np.linalg.solve(covariance, cross_covariance)
        if not selected_indices:
            posterior_mean = ranks @ weights
        posterior_std = np.sqrt((ranks.var() - (weights * cross_covariance).sum(axis=0)).clip(0))
        # Rounding keeps the selection independent of the linear algebra library's last digits.
        lower_bounds = (posterior_mean - _EXPLORATION_WEIGHT * posterior_std).round(8)
        lower_bounds[selected_indices] = np.inf
        selected_indices.append(int(lower_bounds.argmin()))
    return selected_indices
