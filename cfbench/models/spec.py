"""A validated description of a model, from which any thread or worker can build it."""

import importlib
from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from cfbench._formatting.text import escape_directory_name
from cfbench.config.data import DataSettings
from cfbench.config.experiment import Engine, ModelEntry, apply_overrides
from cfbench.errors import InputError, prefix_errors
from cfbench.models import registry
from cfbench.models.adapters.external_predictions import ExternalPredictions
from cfbench.models.base import BaseRecommender, Ensemble, Estimator, NeighbourModel
from cfbench.models.tags import Tags


@dataclass(frozen=True, eq=False)
class ModelSpec:
    """A model class with its validated settings.

    Attributes:
        name: The registry name, or `module:Class`.
        model_class: A subclass of `Estimator`, of `surprise.AlgoBase` or of Cornac's `Recommender`.
        source_hash: The hash of a plug-in's code, or None for a built-in model.
        engine: The engine that runs this model, which may differ from the experiment's.
        clip: Whether predicted ratings are clipped to the rating scale.
        plugin_directories: The directories that are searched for a plug-in's module.
        params: The validated parameters. Those of an `Estimator` include the defaults.
    """

    name: str
    model_class: Any
    source_hash: str | None
    engine: Engine | Literal["cornac"]
    clip: bool = True
    plugin_directories: tuple[Path, ...] = ()
    params: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def from_entry(
        cls, entry: ModelEntry, engine: Engine = "native", plugin_directories: Sequence[Path] = ()
    ) -> ModelSpec:
        """Resolve and validate `entry`. `engine` applies only to a model that supports both."""
        directories = tuple(plugin_directories)
        model_class, source_hash = registry.find_model_class_and_hash(entry.name, directories)
        model_engine: Engine | Literal["cornac"] = engine
        if registry.is_surprise_class(model_class):
            model_engine = "surprise"
        elif registry.is_cornac_class(model_class):
            model_engine = "cornac"
        elif not get_class_tags(model_class).surprise_class:
            model_engine = "native"
        if model_engine == "surprise":
            _import_surprise_engine()
        spec = cls(entry.name, model_class, source_hash, model_engine, entry.clip, directories)
        return spec.with_params(entry.params, location=f"{entry.label}: params")

    @cached_property
    def tags(self) -> Tags:
        """The model's tags for these parameters and this engine."""
        model_class = registry.adapt_model_class(self.model_class)
        if not issubclass(model_class, Estimator):
            return get_class_tags(model_class)
        params = model_class.Params.model_validate(self.params)
        native_tags: Tags = model_class.resolve_tags(params)
        if self.engine != "surprise":
            return native_tags
        return replace(native_tags, takes_history=False, finds_similar=False, fits_by_epoch=False)

    @property
    def is_ensemble(self) -> bool:
        return issubclass(self.model_class, Ensemble)

    @property
    def is_external(self) -> bool:
        """Whether the model's output is read from files that another tool wrote."""
        return self.model_class is ExternalPredictions

    @property
    def can_recommend(self) -> bool:
        """Whether it can produce lists. External predictions cover only the split's own pairs."""
        return not (self.is_external and self.tags.gives_ratings)

    def get_input_files(self, dataset_name: str, seed: int, fold: int) -> list[DataSettings]:
        """Return the files that hold an external model's output for one split, if it is one."""
        if not self.is_external:
            return []
        directory_name = escape_directory_name(dataset_name)
        return [self.build_model(seed).build_data_settings(directory_name, fold)]

    @property
    def neighbour_search_key(self) -> Hashable | None:
        """A key that is equal for models that can share a neighbour search, or else None.

        It is None for a plug-in, which may have overridden `predict`.
        """
        is_built_in = self.engine == "native" and self.name in registry.BUILT_IN_MODELS
        can_share_search = is_built_in and issubclass(self.model_class, NeighbourModel)
        return self.build_model(seed=0).get_search_key() if can_share_search else None

    def with_params(self, overrides: Mapping[str, Any], location: str) -> ModelSpec:
        """Return a copy with `overrides` applied to the parameters, and validated.

        Args:
            overrides: Values by parameter name. A nested parameter may have a dotted name.
            location: The prefix of error messages.
        """
        raw_params = apply_overrides(self.params, overrides)
        if registry.is_surprise_class(self.model_class):
            from cfbench.models.adapters.surprise_arguments import validate_arguments

            return replace(self, params=validate_arguments(self.model_class, raw_params, location))
        model_class = registry.adapt_model_class(self.model_class)
        params = model_class.Params.from_raw(raw_params, location)
        if self.engine == "cornac":
            with prefix_errors(location):
                model_class(params).validate_setup()
        return replace(self, params=params.model_dump(mode="json"))

    def get_identity(self) -> dict[str, Any]:
        """Return the settings that, together with the model's code, determine its results."""
        return {"name": self.name, "engine": self.engine, "params": self.params, "clip": self.clip}

    def import_libraries(self) -> None:
        """Import the modules that the model's fit needs.

        Call it before a worker thread builds the model, since concurrent imports can fail.
        """
        if self.engine == "surprise":
            _import_surprise_engine()
        for module_name in self.tags.fit_imports:
            importlib.import_module(module_name)

    def build_model(self, seed: int) -> Any:
        """Return a new, unfitted model. On the surprise engine, it is a `SurpriseModel`."""
        model_class = registry.adapt_model_class(self.model_class)
        native_model = None
        if not registry.is_surprise_class(model_class):
            native_model = model_class(model_class.Params.model_validate(self.params), seed)
        if self.engine != "surprise":
            return native_model
        surprise_engine = _import_surprise_engine()
        return surprise_engine.SurpriseModel(native_model or model_class, self.params, seed)

    def estimate_memory(self, n_users: int, n_items: int, n_ratings: int) -> int:
        """Return the model's `memory_needed` in bytes, or 0 if it has no estimate."""
        # An error in a plug-in's constructor is reported later, under its label, when it is fitted.
        with suppress(Exception):
            if isinstance(model := self.build_model(seed=0), BaseRecommender):
                return int(model.memory_needed(n_users, n_items, n_ratings))
        return 0

    def validate_memory(
        self, label: str, dataset_sizes: tuple[int, int, int], available_bytes: int
    ) -> None:
        """Raise InputError if a fit would exceed `available_bytes`.

        Only a parameter can cause that, so it is an error in the experiment. The surprise engine
        checks each fit instead. `dataset_sizes` is (n_users, n_items, n_ratings).
        """
        if self.engine == "surprise":
            return
        if (required_bytes := self.estimate_memory(*dataset_sizes)) > available_bytes:
            size_params = [name for name in ("n_factors", "max_items") if name in self.params]
            raise InputError(
                f"{label}: the fit would need {required_bytes / 1e9:,.1f} GB, and "
                f"{available_bytes / 1e9:,.1f} GB of memory is free"
                + "".join(f". Lower {name}" for name in size_params)
            )


def get_class_tags(model_class: type) -> Tags:
    """Return the tags of `model_class`, or the defaults for a Surprise class, which has none."""
    model_class = registry.adapt_model_class(model_class)
    return model_class.tags if issubclass(model_class, Estimator) else Tags()


def _import_surprise_engine() -> Any:
    """Return the `surprise_engine` module, or raise InputError if Surprise is not installed."""
    try:
        return importlib.import_module("cfbench.models.adapters.surprise_engine")
    except ImportError as error:
        raise InputError(
            f"the surprise engine needs scikit-surprise ({error}). It is installed with cfbench "
            "on Python 3.14. Where it has no wheel, `pip install scikit-surprise` needs a C "
            "compiler. Or use the native engine"
        ) from None
