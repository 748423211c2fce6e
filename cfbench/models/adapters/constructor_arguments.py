"""The constructor arguments of another library's model class, which have no declared types."""

import inspect
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from pydantic import TypeAdapter, ValidationError

from cfbench.config.base import NULL_LITERALS


def collect_constructor_defaults(
    model_class: type, root_class: type, root_defaults: Mapping[str, Any]
) -> dict[str, Any]:
    """Return the default of each constructor argument, following **kwargs to the base classes.

    Args:
        model_class: The class to inspect.
        root_class: The library's base class, whose constructor is not inspected.
        root_defaults: The arguments that `root_class` accepts.
    """
    defaults: dict[str, Any] = {}
    for base in model_class.__mro__:
        if base is root_class:
            return {**root_defaults, **defaults}
        if "__init__" in vars(base):
            params = inspect.signature(vars(base)["__init__"]).parameters.values()
            named_params = (param for param in params if "VAR" not in param.kind.name)
            defaults = {param.name: param.default for param in named_params} | defaults
            if not any(param.kind is param.VAR_KEYWORD for param in params):
                break
    return defaults


def parse_value(value: Any, default: Any = None) -> Any:
    """Parse the YAML strings in `value` as int, float, bool or None, where they are valid as such.

    If `default` is a string, `value` is not parsed. If it is a bool, it is not parsed as a number.
    """
    if isinstance(value, Mapping):
        return {key: parse_value(element) for key, element in value.items()}
    if isinstance(value, list):
        return [parse_value(element) for element in value]
    if not isinstance(value, str) or isinstance(default, str):
        return value
    for value_type in (bool,) if isinstance(default, bool) else (int, float, bool):
        with suppress(ValidationError):
            return TypeAdapter(value_type).validate_python(value)
    return None if value in NULL_LITERALS else value
