"""The `cornac` engine: derives a cfbench model class from a Cornac class."""

import inspect
from functools import cache
from typing import Any

import cornac

from cfbench.models.adapters import cornac_models
from cfbench.models.adapters.cornac_parameters import (
    build_parameters_class,
    get_constructor_defaults,
)
from cfbench.models.adapters.cornac_profiles import get_profile
from cfbench.models.base import Model


@cache
def build_adapter_class(algorithm_class: type) -> type[cornac_models.CornacAdapter]:
    """Return the model class that runs `algorithm_class`, or raise InputError if none can."""
    profile = get_profile(algorithm_class)
    base: Any = cornac_models.CornacFoldInModel if profile.fold_in else cornac_models.CornacModel
    if issubclass(algorithm_class, cornac.models.NextItemRecommender):
        base = cornac_models.CornacNextItemRanker
    elif issubclass(algorithm_class, cornac.models.NextBasketRecommender):
        base = cornac_models.CornacNextBasketRanker
    gives_ratings = profile.gives_ratings and issubclass(base, Model)
    has_values = (
        issubclass(base, Model)
        and not gives_ratings
        and "values" not in get_constructor_defaults(algorithm_class)
    )
    params_class = build_parameters_class(algorithm_class, profile, has_values)
    search_space = {
        name: domain
        for name, domain in profile.search_space.items()
        if name in params_class.model_fields
    }
    docstring = inspect.getdoc(algorithm_class) or ""
    attributes = {
        "__module__": __name__,
        # The rest of Cornac's docstring lists the parameters, including the reserved ones.
        "__doc__": docstring.partition("\nParameters\n")[0].strip(),
        "algorithm_class": algorithm_class,
        "profile": profile,
        "has_values": has_values,
        "Params": params_class,
        "gives_ratings": gives_ratings,
        "is_personal": profile.is_personal,
        "search_space": search_space,
    }
    return type(algorithm_class.__name__, (base,), attributes)
