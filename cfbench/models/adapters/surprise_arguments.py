"""Validation of a Surprise class's arguments. Surprise has no types, and ignores unknown names."""

import copy
from collections.abc import Mapping
from typing import Any

import surprise

from cfbench.config.base import Settings
from cfbench.errors import InputError, format_unknown_name
from cfbench.models.adapters.constructor_arguments import collect_constructor_defaults, parse_value
from cfbench.models.baselines.biases import BaselineOptions
from cfbench.models.neighbours.knn import SimilarityOptions

_OPTION_GROUPS: dict[str, type[Settings]] = {
    "sim_options": SimilarityOptions,
    "bsl_options": BaselineOptions,
}
# Constructor parameters that a user cannot set.
_RESERVED_ARGUMENTS = ("self", "random_state", "verbose")


def get_constructor_defaults(algorithm_class: type) -> dict[str, Any]:
    """Return the default of each constructor argument, following **kwargs to the base classes."""
    root_defaults: dict[str, Any] = {group: {} for group in _OPTION_GROUPS}
    return collect_constructor_defaults(algorithm_class, surprise.AlgoBase, root_defaults)


def get_configurable_defaults(algorithm_class: type) -> dict[str, Any]:
    """Return the default of each constructor argument that a user can set."""
    defaults = get_constructor_defaults(algorithm_class)
    return {name: value for name, value in defaults.items() if name not in _RESERVED_ARGUMENTS}


def validate_arguments(
    algorithm_class: type, user_params: Mapping[str, Any], location: str
) -> dict[str, Any]:
    """Convert `user_params` to typed constructor arguments of `algorithm_class`.

    Raises:
        InputError: If a name is unknown, or a value is invalid. `location` prefixes the message.
    """
    defaults = get_configurable_defaults(algorithm_class)
    arguments: dict[str, Any] = {}
    for key, value in user_params.items():
        if key not in defaults:
            raise InputError(f"{location}: {format_unknown_name('key', key, defaults)}")
        if key in _OPTION_GROUPS:
            options = _OPTION_GROUPS[key].from_raw(value, f"{location}.{key}")
            arguments[key] = options.model_dump(exclude_unset=True)
        else:
            arguments[key] = parse_value(value, defaults[key])
    try:
        algorithm_class(**copy.deepcopy(arguments))
    except Exception as error:
        class_name = algorithm_class.__name__
        raise InputError(f"{location}: invalid arguments for {class_name}: {error}") from error
    return arguments
