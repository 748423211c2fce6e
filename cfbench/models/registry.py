"""Lookup of built-in and plug-in model classes by name. Each is imported on first use."""

import hashlib
import importlib
import inspect
import re
import sys
import uuid
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from cfbench.errors import InputError, format_unknown_name
from cfbench.models.base import BaseRecommender, Ensemble, EnsembleParameters, Parameters
from cfbench.models.plugins.loader import import_plugin
from cfbench.models.plugins.source_hash import hash_installed_packages, read_snapshot

ENTRY_POINT_GROUP = "cfbench.models"
_MODULE_ALIASES = {"cornac": "cornac.models"}  # Cornac's top-level module exports no model.

# Each value is `module:Class`, relative to cfbench.models.
BUILT_IN_MODELS = {
    "mode": "baselines.dummy:ModePredictor",
    "normal": "baselines.dummy:NormalPredictor",
    "baseline-mean": "baselines.biases:BaselineMean",
    "baseline-regression": "baselines.biases:BaselineRegression",
    "baseline-als": "baselines.biases:BaselineAls",
    "svd-als1": "factorization.als:AlsWithFixedBiases",
    "svd-als2": "factorization.als:AlsWithBiases",
    "svd-sgd": "factorization.sgd:SvdSgd",
    "svdpp": "factorization.sgd:Svdpp",
    "nmf": "factorization.nmf:Nmf",
    "nmf-biased": "factorization.nmf:BiasedNmf",
    "knn-basic": "neighbours.knn:KnnBasic",
    "knn-means": "neighbours.knn:KnnMeans",
    "knn-baseline": "neighbours.knn:KnnBaseline",
    "slope-one": "neighbours.slope_one:SlopeOne",
    "co-clustering": "co_clustering:CoClustering",
    "bayesian-mf": "bayesian_mf.model:BayesianMf",
    "auto": "auto_rating.model:AutoRating",
    "popular": "baselines.popular:Popular",
    "ease": "rankers.ease:Ease",
    "ials": "rankers.ials:Ials",
    "rp3beta": "rankers.rp3beta:Rp3Beta",
    "item-knn": "rankers.item_knn:ItemKnn",
    "user-knn": "rankers.user_knn:UserKnn",
    "bpr": "rankers.bpr:Bpr",
    "graph-filter": "rankers.graph_filter:GraphFilter",
    "softmax-mf": "rankers.softmax_mf:SoftmaxMf",
    "trending": "rankers.trending:Trending",
    "markov": "rankers.markov:Markov",
    "repeat": "rankers.repeat:Repeat",
    "recurrent": "rankers.recurrent:Recurrent",
    "auto-rank": "auto_rank.model:AutoRank",
    "predictions": "adapters.external_predictions:ExternalPredictions",
    "ensemble-weighted": "ensembles.linear:WeightedMeanEnsemble",
    "ensemble-ridge": "ensembles.linear:RidgeEnsemble",
    "ensemble-forest": "ensembles.forest:RandomForestEnsemble",
    "ensemble-stack": "ensembles.stacking:StackingEnsemble",
}


class Plugin(NamedTuple):
    """A plug-in's model class, and the identity of its code.

    Attributes:
        model_class: The validated class.
        source_hash: A hash of its source files, and of the installed packages that define it.
        is_in_memory: Whether it was registered or defined in `__main__`, so that the code that
            runs may differ from its files.
        is_resumable: Whether `source_hash` covers all of its code, apart from libraries.
    """

    model_class: type
    source_hash: str
    is_in_memory: bool
    is_resumable: bool


_registered: dict[str, Plugin] = {}


def register(name: str, model_class: type) -> None:
    """Register a plug-in under `name`, for experiments and saved models in this process.

    The class is used as it is in memory, and is not imported again from its files. Registering a
    name again replaces the class. Results that use a registered class cannot be resumed.

    Args:
        name: The model name. It takes precedence over an entry point of the same name.
        model_class: A concrete subclass of `Model`, `Ranker`, `Ensemble`, `surprise.AlgoBase` or
            `cornac.models.Recommender`.

    Raises:
        InputError: If `name` is that of a built-in model, if `model_class` is not such a subclass,
            or if its `Params` has the wrong base class.
    """
    if name in BUILT_IN_MODELS:
        raise InputError(f"'{name}' is a built-in model; register the plug-in under another name")
    _registered[name] = _describe_loaded_class(_validate_model_class(name, model_class))


@cache
def _load_entry_points() -> dict[str, str]:
    """Return the `module:Class` target of each installed plug-in, by model name."""
    from importlib.metadata import entry_points

    return {point.name: point.value for point in entry_points(group=ENTRY_POINT_GROUP)}


def list_model_names() -> list[str]:
    """Return the names of the built-in, installed and registered models, in that order."""
    return list({**BUILT_IN_MODELS, **_load_entry_points(), **_registered})


def find_model_class(name: str, plugin_directories: Sequence[Path] = ()) -> type:
    """Return the class for a model name or `module:Class`. See `find_plugin` for plug-ins."""
    return find_model_class_and_hash(name, plugin_directories)[0]


def find_model_class_and_hash(
    name: str, plugin_directories: Sequence[Path] = ()
) -> tuple[type, str | None]:
    """Return the class for `name`, and its source hash, which is None for a built-in model."""
    if name in BUILT_IN_MODELS:
        module_name, class_name = BUILT_IN_MODELS[name].split(":")
        return getattr(importlib.import_module(f"cfbench.models.{module_name}"), class_name), None
    return find_plugin(name, plugin_directories)[:2]


def find_plugin(name: str, plugin_directories: Sequence[Path] = ()) -> Plugin:
    """Return the plug-in for a registered name, an entry point's name or `module:Class`.

    A module is searched for among the installed packages, and then in `plugin_directories`.
    """
    if name in _registered:
        return _registered[name]
    if name not in _load_entry_points() and ":" not in name:
        raise InputError(format_unknown_name("model", name, list_model_names()))
    return _import_target(_load_entry_points().get(name, name), plugin_directories)


def resolve_registered_name(name: str) -> str:
    """Map a name from a model file to that of a built-in, installed or registered model.

    Any other name raises InputError, so that a model file cannot cause an arbitrary import.
    """
    if name in BUILT_IN_MODELS:
        return name
    aliases = {target: alias for alias, target in _load_entry_points().items()}
    for alias, (model_class, *_) in _registered.items():
        aliases[f"{model_class.__module__}:{model_class.__qualname__}"] = alias
    if name not in list_model_names() and name not in aliases:
        raise InputError(
            f"the plug-in '{name}' is not registered here. Install its package, call "
            "cfbench.register first, or pass --plugin MODULE:CLASS"
        )
    return name if name in list_model_names() else aliases[name]


def is_surprise_class(candidate: type) -> bool:
    """Return whether `candidate` subclasses `surprise.AlgoBase`, without importing Surprise."""
    return _is_library_subclass(candidate, "surprise", "AlgoBase")


def is_cornac_class(candidate: type) -> bool:
    """Return whether `candidate` subclasses Cornac's `Recommender`, without importing Cornac."""
    return _is_library_subclass(candidate, "cornac.models", "Recommender")


def _is_library_subclass(candidate: type, module_name: str, class_name: str) -> bool:
    # A subclass cannot exist before its base class is imported.
    base = getattr(sys.modules.get(module_name), class_name, None)
    return base is not None and issubclass(candidate, base)


def adapt_model_class(model_class: type) -> Any:
    """Return the cfbench model class that runs a Cornac class, and any other class as it is."""
    if not is_cornac_class(model_class):
        return model_class
    from cfbench.models.adapters.cornac_engine import build_adapter_class

    return build_adapter_class(model_class)


def _import_target(target: str, plugin_directories: Sequence[Path]) -> Plugin:
    """Import, validate and hash the class that `target` names as `module:Class`."""
    if not re.fullmatch(r"\w+(\.\w+)*:\w+", target):
        raise InputError(f"'{target}' is not a model name; write a plug-in as package.module:Class")
    module_name, class_name = target.split(":")
    try:
        import_name = _MODULE_ALIASES.get(module_name, module_name)
        module, snapshot = import_plugin(import_name, plugin_directories)
    except (Exception, SystemExit) as error:
        if isinstance(error, ModuleNotFoundError) and str(error.name).split(".")[0] == "cornac":
            raise InputError(
                f"{target} needs Cornac ({error}). Install it with `pip install cornac`, or with "
                '`pip install ".[cornac]"` in a clone of cfbench'
            ) from None
        raise InputError(f"cannot import {target}: {type(error).__name__}: {error}") from error
    if not hasattr(module, class_name) or inspect.ismodule(getattr(module, class_name)):
        class_names = [name for name, value in vars(module).items() if _is_model_class(value)]
        raise InputError(
            f"{module_name}: {format_unknown_name('model class', class_name, class_names)}"
        )
    model_class = _validate_model_class(target, getattr(module, class_name))
    if not snapshot.contents and not snapshot.is_complete():  # For example, __main__:Class.
        return _describe_loaded_class_once(model_class)
    source_hash = _hash_text(snapshot.compute_hash() + _describe_libraries(model_class))
    return Plugin(model_class, source_hash, is_in_memory=False, is_resumable=snapshot.is_complete())


def _describe_loaded_class(model_class: type) -> Plugin:
    """Return the Plugin for a class that the calling program has already loaded.

    Its hash only distinguishes versions in reports, and is random if it has no source file.
    """
    class_name = model_class.__qualname__
    module = sys.modules.get(model_class.__module__)
    root_name = model_class.__module__.partition(".")[0]
    script_path = getattr(module, "__file__", None) if root_name == "__main__" else None
    snapshot = read_snapshot(Path(script_path).stem if script_path else root_name, [])
    version = snapshot.compute_hash() + _describe_libraries(model_class) + class_name
    has_source = bool(snapshot.contents) or snapshot.is_complete()
    if not has_source or getattr(module, class_name, None) is not model_class:
        version = uuid.uuid4().hex
    return Plugin(model_class, _hash_text(version), is_in_memory=True, is_resumable=False)


# Cached, so that every lookup of a class returns the same hash, even a random one.
_describe_loaded_class_once = cache(_describe_loaded_class)


def _describe_libraries(model_class: type) -> str:
    """Identify the packages that define `model_class` and, for Cornac, those that it runs on."""
    description = hash_installed_packages(model_class)
    if is_cornac_class(model_class):
        from cfbench.models.adapters.cornac_libraries import get_library_versions

        description += repr(get_library_versions(model_class))
    return description


def _hash_text(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def _is_model_class(candidate: Any) -> bool:
    return isinstance(candidate, type) and (
        issubclass(candidate, BaseRecommender | Ensemble)
        or is_surprise_class(candidate)
        or is_cornac_class(candidate)
    )


def _validate_model_class(name: str, candidate: Any) -> type:
    """Return `candidate` if it is a concrete model class with valid `Params`, or else raise."""
    if not _is_model_class(candidate):
        raise InputError(
            f"{name} is not a subclass of cfbench.Model, cfbench.Ranker, cfbench.Ensemble, "
            "surprise.AlgoBase or cornac.models.Recommender"
        )
    if missing_methods := getattr(candidate, "__abstractmethods__", None):
        raise InputError(f"{name} must define {' and '.join(sorted(missing_methods))}")
    expected_base = EnsembleParameters if issubclass(candidate, Ensemble) else Parameters
    adapted_class = adapt_model_class(candidate)
    if not is_surprise_class(candidate) and not issubclass(adapted_class.Params, expected_base):
        raise InputError(f"{name}: its Params must subclass cfbench.{expected_base.__name__}")
    return candidate  # type: ignore[no-any-return]
