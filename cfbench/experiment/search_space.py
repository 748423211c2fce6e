"""Search spaces, and the samplers that propose each round of parameter values."""

import itertools
import math
from collections.abc import Sequence

from cfbench.config.experiment import MAX_TRIALS, ModelEntry, SearchSettings, flatten_dict
from cfbench.errors import InputError
from cfbench.models import registry
from cfbench.models.spec import ModelSpec, get_class_tags
from cfbench.tuning.bayesian_optimization import (
    DEFAULT_TRIAL_COUNT,
    TrialGenerator,
    TrialParams,
    propose_bayesian_trials,
)
from cfbench.tuning.space import SearchSpace

# The second round of a λ grid tries these multiples of the first round's best λ.
_REFINEMENT_FACTORS = (0.2, 0.3, 0.5, 0.7, 2, 3, 5, 7)


def get_lambda_names(entry: ModelEntry, spec: ModelSpec) -> tuple[str, ...]:
    """Return the parameters that a λ grid sets: the `lambda_names` that `entry.params` omits.

    If it sets all of them, all are searched, since the λ grid was requested explicitly.
    """
    names = spec.tags.lambda_names
    return tuple(name for name in names if name not in flatten_dict(entry.params)) or names


def select_search_space(entry: ModelEntry, spec: ModelSpec, is_implicit: bool) -> SearchSpace:
    """Return the model's declared ranges for a Bayesian search, or none for a grid search.

    It omits the parameters that `entry.params` fixes, and those with no effect on the data.

    Raises:
        InputError: If no range remains, or if the grid has a parameter with no effect.
    """
    assert entry.tune is not None
    unused_names = spec.tags.explicit_only_params if is_implicit else ()
    if unused_in_grid := [name for name in entry.tune.grid if name in unused_names]:
        raise InputError(
            f"{entry.label}: {', '.join(unused_in_grid)} has no effect with `feedback: implicit`; "
            "remove it from the grid"
        )
    if entry.tune.is_grid:
        return {}
    space, fixed_params = spec.tags.search_space, flatten_dict(entry.params)
    searchable_names = [name for name in space if name not in unused_names]
    free_ranges = {name: space[name] for name in searchable_names if name not in fixed_params}
    if not free_ranges:
        raise InputError(
            f"{entry.label}: `params` sets every searchable parameter "
            f"({', '.join(searchable_names)}). Remove those that should be tuned"
        )
    return free_ranges


def validate_search(entry: ModelEntry, spec: ModelSpec) -> list[ModelSpec]:
    """Raise InputError if `entry.tune` does not apply to `spec`.

    Returns:
        The specs of a grid's first round, or none for a Bayesian search.
    """
    assert entry.tune is not None
    label, settings = entry.label, entry.tune
    if spec.is_ensemble:
        raise InputError(f"{label} is an ensemble, which is fitted on cv; tune its members instead")
    if spec.is_external:
        raise InputError(f"{label} is read from a file; tune it in the tool that wrote the file")
    if settings.lambda_grid and not spec.tags.lambda_names:
        hint = _format_tuning_hint(label, spec)
        raise InputError(f"{label} has no λ for `lambda_grid` (--lambda-grid). {hint}")
    if not settings.is_grid:
        if not spec.tags.search_space:
            raise InputError(f"{label} has no ranges to search. {_format_tuning_hint(label, spec)}")
        return []
    lambda_names = get_lambda_names(entry, spec) if settings.lambda_grid else ()
    if overlap := ", ".join(sorted(set(settings.grid) & set(lambda_names))):
        raise InputError(f"{label}: `lambda_grid` (--lambda-grid) already searches {overlap}")
    points = _expand_grid(label, spec, settings, lambda_names)
    return [spec.with_params(point, f"{label}: grid") for point in points]


def _format_tuning_hint(label: str, spec: ModelSpec) -> str:
    """List the parameters that a grid can search, and the built-in models that have a λ."""
    lambda_models = [
        name
        for name in registry.BUILT_IN_MODELS
        if get_class_tags(registry.find_model_class(name)).lambda_names
    ]
    names = ", ".join(flatten_dict(spec.params))
    hint = f"`grid` (--param) can search its {names}." if names else f"{label} has no parameters."
    return f"{hint} Models with a λ: {', '.join(lambda_models)}"


def create_sampler(
    label: str,
    spec: ModelSpec,
    search_settings: SearchSettings,
    search_space: SearchSpace,
    lambda_names: Sequence[str],
    seed: int,
) -> TrialGenerator:
    """Return a generator that yields each round's parameter values, and is sent their losses.

    `lambda_names` applies to a grid search, and `search_space` and `seed` to a Bayesian one.
    """
    if search_settings.is_grid:
        return _propose_grid_trials(label, spec, search_settings, lambda_names)
    trial_count = search_settings.trials or DEFAULT_TRIAL_COUNT
    return propose_bayesian_trials(search_space, flatten_dict(spec.params), seed, trial_count)


def _propose_grid_trials(
    label: str, spec: ModelSpec, settings: SearchSettings, lambda_names: Sequence[str]
) -> TrialGenerator:
    """Yield the whole grid and then, for a λ grid, a second round around the best λ."""
    points = _expand_grid(label, spec, settings, lambda_names)
    losses = yield points
    scored_indices = [index for index, loss in enumerate(losses) if not math.isnan(loss)]
    if lambda_names and scored_indices:
        best_point = points[min(scored_indices, key=losses.__getitem__)]
        best_lambda = best_point[lambda_names[0]]
        lambdas = [float(f"{best_lambda * factor:.3g}") for factor in _REFINEMENT_FACTORS]
        second_round = [best_point | dict.fromkeys(lambda_names, value) for value in lambdas]
        # The untuned λ is tried too, so that tuning cannot worsen the validation score.
        untuned = best_point | {name: flatten_dict(spec.params)[name] for name in lambda_names}
        yield second_round if untuned in points + second_round else [*second_round, untuned]


def _expand_grid(
    label: str, spec: ModelSpec, settings: SearchSettings, lambda_names: Sequence[str]
) -> list[TrialParams]:
    """Return the Cartesian product of `settings.grid` and, for `lambda_names`, powers of ten."""
    axes = [[{name: value} for value in values] for name, values in settings.grid.items()]
    if lambda_names:
        low, high = spec.tags.lambda_powers
        axes.append([dict.fromkeys(lambda_names, 10.0**power) for power in range(low, high + 1)])
    if (n_points := math.prod(map(len, axes))) > MAX_TRIALS:
        raise InputError(f"{label}: the grid has {n_points:,} points; the limit is {MAX_TRIALS:,}")
    return [
        {name: value for assignment in assignments for name, value in assignment.items()}
        for assignments in itertools.product(*axes)
    ]
