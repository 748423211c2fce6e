"""A `Parameters` class for a Cornac model, derived from its constructor and its docstring."""

import inspect
import json
import re
from typing import Annotated, Any, override

import cornac
from pydantic import BeforeValidator, Field, create_model

from cfbench.config.base import OneOrMore
from cfbench.models.adapters.constructor_arguments import collect_constructor_defaults, parse_value
from cfbench.models.adapters.cornac_profiles import Profile
from cfbench.models.base import Parameters
from cfbench.models.rankers.base import RankerParameters

_NO_VALIDATION_SET = "Cornac gets no validation set. Search the number of epochs with `tune.grid`"
# The constructor arguments that a user cannot set, and the reason for each.
_RESERVED_ARGUMENTS = {
    "name": "use the entry's `label`",
    "seed": "it is the experiment's `seed`",
    "verbose": "Cornac's output is discarded",
    "num_threads": "Cornac runs on one thread, so that its results are reproducible",
    **dict.fromkeys(("trainable", "init_params", "init_par"), "each split needs its own fit"),
    **dict.fromkeys(("cap_priors", "use_quantity"), "Cornac gets the interactions alone"),
    **dict.fromkeys(("early_stopping", "patience", "model_selection"), _NO_VALIDATION_SET),
    **dict.fromkeys(("val_eval_every", "val_k", "val_metric"), _NO_VALIDATION_SET),
}
# Some models default to a GPU, where results would depend on the machine.
_DEFAULT_OVERRIDES = {"use_gpu": False}
_COUNT_NAME = re.compile(r"^(n|num)_|_(size|dim|iter)$")
_DOCSTRING_ENTRY = re.compile(r"^(\w+) ?: *([^,\n]*).*\n +(\S.*(?:\n +\S.*)*)", re.MULTILINE)


class CornacParameters(Parameters):
    """Base class of the generated classes. Each field but `values` is a constructor argument."""

    @classmethod
    @override
    def expand_shorthand(cls, raw_value: Any) -> Any:
        for name in raw_value if isinstance(raw_value, dict) else ():
            if name in _RESERVED_ARGUMENTS:
                raise ValueError(f"{name} cannot be set: {_RESERVED_ARGUMENTS[name]}")
        return raw_value


def get_constructor_defaults(algorithm_class: type) -> dict[str, Any]:
    """Return the default of each constructor argument of a Cornac class."""
    defaults = collect_constructor_defaults(algorithm_class, cornac.models.Recommender, {})
    if algorithm_class.__init__ is cornac.models.Recommender.__init__:  # type: ignore[misc]
        return {"name": inspect.Parameter.empty}
    return {name: default for name, default in defaults.items() if name != "self"}


def build_parameters_class(
    algorithm_class: type, profile: Profile, has_values: bool
) -> type[CornacParameters]:
    """Return a class with a field for each constructor argument that a user can set.

    With `has_values`, it also has the `values` field of the built-in rankers.
    """
    entries = {
        name: (type_name.strip(), " ".join(description.split()))
        for base in reversed(algorithm_class.__mro__)
        for name, type_name, description in _DOCSTRING_ENTRY.findall(inspect.getdoc(base) or "")
    }
    fields: dict[str, Any] = {}
    for name, default in get_constructor_defaults(algorithm_class).items():
        if name in _RESERVED_ARGUMENTS or name in profile.fitted_arguments:
            continue
        type_name, description = entries.get(name, ("", ""))
        if default is inspect.Parameter.empty:
            fields[name] = (_infer_type(None), Field(description=description))
        elif _is_json_value(default):
            default = _DEFAULT_OVERRIDES.get(name, json.loads(json.dumps(default)))
            is_integer = type_name == "int" or bool(_COUNT_NAME.search(name))
            field = Field(default=default, description=description)
            fields[name] = (_infer_type(default, is_integer), field)
    if has_values:
        shared = RankerParameters.model_fields["values"]
        field = Field(default=profile.values, description=shared.description)
        fields["values"] = (shared.annotation, field)
    class_name = f"{algorithm_class.__name__}Parameters"
    return create_model(class_name, __base__=CornacParameters, **fields)


def _infer_type(default: Any, is_integer: bool = False) -> Any:
    """Return the type of an argument with this `default`.

    Some real-valued arguments have an int as their default, so that needs `is_integer` too.
    """
    match default:
        case bool() | float() | str():
            return type(default)
        case int() if is_integer:
            return int
        case int():
            return Annotated[Any, BeforeValidator(_parse_number)]
        case [int() | float() | str() as element, *_]:
            return Annotated[list[type(element)], OneOrMore]  # type: ignore[misc]
    return Annotated[Any, BeforeValidator(lambda value: parse_value(value))]


def _parse_number(value: Any) -> Any:
    """Parse `value` as an int if it is one, and otherwise as a finite float."""
    number = parse_value(value)
    if not isinstance(number, int | float) or not _is_json_value(number):
        raise ValueError(f"expected a number, got {str(value)[:60]!r}")
    return number


def _is_json_value(value: Any) -> bool:
    """Return whether run.json can record `value`."""
    try:
        json.dumps(value, allow_nan=False)
    except TypeError, ValueError:
        return False
    return True
