"""The plan of an experiment: its settings, resolved models, split keys and fingerprint."""

import hashlib
import json
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from cfbench._formatting.text import escape_directory_name
from cfbench._io.files import compute_file_hash, format_path
from cfbench._runtime.progress import ProgressListener
from cfbench._runtime.resources import get_available_memory
from cfbench.config.experiment import Experiment, ModelEntry, apply_overrides
from cfbench.config.loading import EXAMPLE_DATA_PATH, ConfigSource, collect_paths, load_experiment
from cfbench.config.split import DefaultSplit, describe_split
from cfbench.data.dataset import PREDEFINED_PARTS, Dataset
from cfbench.data.loading import preprocess_dataset, read_events
from cfbench.errors import InputError, format_unknown_name, prefix_errors
from cfbench.execution.split_cache import SplitCache, SplitKey
from cfbench.experiment import validation
from cfbench.experiment.search import ParameterSearch
from cfbench.experiment.search_space import validate_search
from cfbench.models import registry
from cfbench.models.spec import ModelSpec
from cfbench.splitting.defaults import choose_default_split, select_target_event_types
from cfbench.version import __version__

IN_MEMORY_DATASET_NAME = "dataframe"


@dataclass(frozen=True, eq=False)
class ExperimentPlan:
    """An experiment's settings, with its models resolved and validated on demand.

    The methods that use data, splits or fingerprints require a plan with exactly one data set, as
    `get_dataset_plans` returns.

    Attributes:
        experiment: The validated settings, with absolute paths.
        config_source: The origin of the settings, for messages.
        in_memory_data: A table of ratings that is used instead of the data's path, or None.
        dataset_index: The data set's position in the original experiment, by which tables sort.
        is_all_train: Whether every row is a training row, as for a saved model. `experiment.split`
            then only determines the validation splits.
    """

    experiment: Experiment
    config_source: str
    in_memory_data: Any = None
    dataset_index: int = 0
    is_all_train: bool = False

    @classmethod
    def from_config(
        cls,
        config: ConfigSource | None,
        data: Any = None,
        data_options: Mapping[str, Any] | None = None,
        **overrides: Any,
    ) -> ExperimentPlan:
        """Load an experiment's settings, and return its plan.

        Args:
            config: The experiment file or settings, or None for the default.
            data: A path or an in-memory table that replaces the experiment's data.
            data_options: Keys that override those of the first `data` section.
            **overrides: Top-level keys that replace the experiment's.
        """
        frame = None if isinstance(data, str | Path) else data
        path = None if data is None else Path(data if frame is None else IN_MEMORY_DATASET_NAME)
        return cls(*load_experiment(config, path, data_options or {}, overrides), frame)

    def get_dataset_plans(self) -> list[ExperimentPlan]:
        """Return a plan per data set, whose `experiment.split` is the split of that data set."""
        return [
            replace(self, dataset_index=index).replace_settings(
                data=[data.model_copy(update={"split": None})],
                split=self.experiment.get_split_settings(data),
            )
            for index, data in enumerate(self.experiment.data)
        ]

    def replace_settings(self, **changes: Any) -> ExperimentPlan:
        """Return a plan with the top-level keys in `changes` replaced, and validated."""
        experiment = Experiment.from_raw({**dict(self.experiment), **changes}, self.config_source)
        return replace(self, experiment=experiment)

    def resolve_entry(self, label_or_name: str) -> ModelEntry:
        """Return the entry with this label, else the only one with this name, else a new entry."""
        entries = self.experiment.models
        matches = [entry for entry in entries if entry.label == label_or_name]
        matches = matches or [entry for entry in entries if entry.name == label_or_name]
        if len(matches) > 1:
            labels = ", ".join(entry.label for entry in matches)
            raise InputError(
                f"{self.config_source} lists {label_or_name} more than once; pick one of: {labels}"
            )
        if matches:
            return matches[0]
        # The built-in names are tested first, since listing the entry points is slow.
        if (
            ":" not in label_or_name
            and label_or_name not in registry.BUILT_IN_MODELS
            and label_or_name not in registry.list_model_names()
        ):
            valid_names = [*(entry.label for entry in entries), *registry.list_model_names()]
            message = format_unknown_name("model", label_or_name, dict.fromkeys(valid_names))
            raise InputError(message)
        return ModelEntry.from_raw(label_or_name, "the model")

    def build_spec(self, entry: ModelEntry) -> ModelSpec:
        """Resolve `entry` to a validated spec.

        An external model's file is read as lists if it has a rank column, or the data is implicit.
        """
        with prefix_errors(self.config_source):
            spec = ModelSpec.from_entry(entry, self.experiment.engine, self.experiment.plugins)
        if spec.is_external and spec.tags.gives_ratings:
            key = self.split_keys[0]
            dataset_name = escape_directory_name(self.experiment.data[0].display_name)
            has_ranks = spec.build_model(key.seed).has_recommendations(dataset_name, key.fold)
            if has_ranks or self._is_implicit:
                return spec.with_params({"columns.rank": "rank"}, entry.label)
        return spec

    @property
    def _is_implicit(self) -> bool:
        return self.experiment.data[0].is_implicit

    @cached_property
    def specs(self) -> dict[str, ModelSpec]:
        """The spec of each model entry, by label."""
        return {entry.label: self.build_spec(entry) for entry in self.experiment.models}

    @cached_property
    def split_keys(self) -> list[SplitKey]:
        """A key for each combination of seed and fold."""
        folds = [0] if self.is_all_train else self.experiment.split.fold_indices
        seeds = self.experiment.seed
        return [SplitKey(seed, fold, self.is_all_train) for seed in seeds for fold in folds]

    def create_search(self, entry: ModelEntry, split_key: SplitKey) -> ParameterSearch:
        """Return the search that `entry.tune` defines, inside the train of `split_key`."""
        return ParameterSearch.from_entry(
            entry, self.specs[entry.label], split_key, self.experiment.ranking, self._is_implicit
        )

    def validate_models(self) -> dict[str, list[ModelSpec]]:
        """Validate the models, their searches and the ensembles' members, without the data.

        Returns:
            For each label, its own spec followed by those of its grid's first round, if any.
        """
        specs_by_label = {label: [spec] for label, spec in self.specs.items()}
        base_labels = [label for label, spec in self.specs.items() if not spec.is_ensemble]
        with prefix_errors(self.config_source):
            validation.validate_ranking_events(self.experiment)
            validation.validate_relevance(self.experiment)
            validation.validate_refit(self.experiment, self.specs)
            for entry in self.experiment.models:
                spec = self.specs[entry.label]
                if self._is_implicit and spec.tags.gives_ratings:
                    has_minimum = self.experiment.data[0].min_rating is not None
                    setting = "min_rating" if has_minimum else "feedback: implicit"
                    raise InputError(
                        f"{entry.label} predicts ratings, and data with `{setting}` has none. Use "
                        "a model that only ranks, such as auto-rank"
                    )
                if entry.tune:
                    specs_by_label[entry.label] += validate_search(entry, spec)
                    self.create_search(entry, self.split_keys[0])
                for member in (spec.is_ensemble and spec.params["members"]) or []:
                    if member not in base_labels:
                        cause = format_unknown_name("base model", member, base_labels)
                        raise InputError(f"{entry.label}: members: {cause}")
        return specs_by_label

    def read_events(self) -> Dataset:
        """Read the data's events, without preprocessing them."""
        [settings], split = self.experiment.data, self.experiment.split
        uses_times = any(spec.tags.uses_times for spec in self.specs.values())
        return read_events(
            settings,
            split,
            self.in_memory_data,
            models_use_timestamps=uses_times,
            is_per_event=self.experiment.is_per_event,
        )

    def resolve_default_split(self, events: Dataset) -> ExperimentPlan:
        """Replace an unset `split` by the one that `init` would write, if `events` are implicit."""
        if isinstance(self.experiment.split, DefaultSplit) and events.is_implicit:
            event_types = select_target_event_types(events, self.experiment.data[0].events)
            split = choose_default_split(events, event_types, self.experiment.is_per_event)
            return self.replace_settings(split=split or self.experiment.split)
        return self

    def load_data(
        self, listener: ProgressListener, events: Dataset | None = None
    ) -> tuple[ExperimentPlan, SplitCache]:
        """Preprocess `events`, which are read if they are None, and log a summary to `listener`.

        Returns:
            The plan with its default split resolved, and the splits of its data.
        """
        events = events or self.read_events()
        plan = self.resolve_default_split(events)
        validation.validate_event_order(plan.experiment, events)
        [settings] = plan.experiment.data
        split, ranking = plan.experiment.split, plan.experiment.ranking
        # Without a test set, only validation can measure repeats, and it needs unmerged events.
        allows_repeats = bool(ranking and ranking.repeats)
        keep_repeats = self.is_all_train and events.is_implicit and allows_repeats
        dataset = preprocess_dataset(
            events, settings, split, keep_repeats, plan.experiment.is_per_event
        )
        source = format_path(settings.path) if self.in_memory_data is None else "in memory"
        name_text = f" as {settings.name}" if settings.name else ""
        listener.log_message(f"Data: {source}{name_text} ({dataset.format_summary()})")
        if settings.path.name == EXAMPLE_DATA_PATH.name:
            listener.log_message(
                "This is the synthetic example. For your own file, set `data` (--data FILE)"
            )
        for note in dataset.notes:
            listener.log_message(note)
        return plan, SplitCache(dataset, split, ranking)

    def validate_splits(self, split_cache: SplitCache) -> None:
        """Raise InputError if a split cannot be built, or its test rows cannot compare models."""
        if not self.is_all_train:
            validation.validate_test_sets(self.experiment, self.split_keys, split_cache)

    def validate_data(self, split_cache: SplitCache) -> None:
        """Raise InputError if the experiment cannot run on the data of `split_cache`.

        It checks the use of timestamps, the splits, the memory of each fit, the folds of each
        search and the files of external models.
        """
        experiment, dataset, first_key = self.experiment, split_cache.dataset, self.split_keys[0]
        validation.validate_forecasting_models(experiment, self.specs, dataset, self.is_all_train)
        validation.validate_half_lives(experiment, self.specs, dataset)
        self.validate_splits(split_cache)
        validation.validate_history_support(experiment, self.specs, split_cache[first_key])
        train, available_bytes = split_cache[first_key].train, get_available_memory()
        train_sizes = (train.n_users, train.n_items, len(train))
        specs_by_label = self.validate_models()
        for entry in experiment.models:
            for spec in specs_by_label[entry.label]:
                spec.validate_memory(entry.label, train_sizes, available_bytes)
            if entry.tune:
                self.create_search(entry, first_key).select_folds(split_cache)
            if (spec := self.specs[entry.label]).is_external:
                validation.validate_external_files(entry.label, spec, self.split_keys, split_cache)

    def get_input_paths(self) -> list[Path]:
        """Return the experiment file and the data and split files, which no output may replace."""
        sections = [*self.experiment.data, self.experiment.split]
        data_paths = (path for section in sections for path in collect_paths(section))
        return [Path(self.config_source), *data_paths]

    def compute_source_hash(self, label: str) -> str | None:
        """Hash an external model's files or a plug-in's code. Return None for any other model."""
        spec, dataset_name = self.specs[label], self.experiment.data[0].display_name
        file_hashes = [
            compute_file_hash(file.path)
            for key in self.split_keys
            for file in spec.get_input_files(dataset_name, key.seed, key.fold)
        ]
        return _hash_json(file_hashes) if file_hashes else spec.source_hash

    def build_directory_name(self, dataset: Dataset) -> str:
        """Return the name of the results directory: the data set's name and a fingerprint.

        The fingerprint covers everything that the results depend on, and therefore no path.
        """
        settings = self.experiment.model_dump(mode="json", exclude={"plugins"})
        del settings["data"][0]["path"]
        if dataset.predefined_offsets:
            for part in settings["split"].keys() & PREDEFINED_PARTS:
                settings["split"][part] = bool(settings["split"][part])
        for raw_entry, (label, spec) in zip(settings["models"], self.specs.items(), strict=True):
            params = {**spec.params, "path": None} if spec.is_external else spec.params
            raw_entry |= {"params": params, "source": self.compute_source_hash(label)}
        if not self.is_resumable:
            settings["nonce"] = uuid.uuid4().hex  # No other run may have this fingerprint.
        data_identity = [dataset.fingerprint, dataset.file_hashes]
        fingerprint = _hash_json([__version__, data_identity, settings])[:10]
        return f"{escape_directory_name(dataset.name)}-{fingerprint}"

    @cached_property
    def is_resumable(self) -> bool:
        """Whether each plug-in's hash covers all of its code."""
        return all(
            registry.find_plugin(spec.name, spec.plugin_directories).is_resumable
            for spec in self.specs.values()
            if spec.source_hash
        )

    def dump_settings(self) -> dict[str, Any]:
        """Return the experiment as JSON-compatible data that `run` accepts, with absolute paths."""
        settings = self.experiment.model_dump(mode="json", exclude_defaults=True)
        if all(":" not in entry.name for entry in self.experiment.models):
            settings.pop("plugins", None)
        for raw_entry, entry in zip(settings["models"], self.experiment.models, strict=True):
            if entry.label == entry.name:
                del raw_entry["label"]
            raw_entry["params"] = _select_user_params(entry.params, self.specs[entry.label].params)
            if not raw_entry["params"]:
                del raw_entry["params"]
        # These keys are written even at their defaults, so that a reader need not look them up.
        settings |= self.experiment.model_dump(
            mode="json", include={"split", "seed", "ranking"}, exclude_none=True
        )
        return {key: settings[key] for key in Experiment.model_fields if key in settings}


def describe_plans(plans: Sequence[ExperimentPlan]) -> str:
    """Return a one-line summary of the settings of one experiment's per-data-set `plans`."""
    source, experiment = plans[0].config_source, plans[0].experiment
    seeds = ", ".join(map(str, experiment.seed))
    splits = (plan.experiment.split.model_dump(mode="json") for plan in plans)
    split_text = " or ".join(dict.fromkeys(map(describe_split, splits)))
    return f"Settings: {source} ({split_text}; seed {seeds}; {experiment.engine} engine)"


def _hash_json(content: object) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def _select_user_params(
    user_params: Mapping[str, Any], validated_params: Mapping[str, Any]
) -> dict[str, Any]:
    """Return the keys of `user_params`, with their validated values instead of YAML strings."""
    nested = apply_overrides({}, user_params)  # Nest dotted names, so their siblings stay unset.
    selected = {key: value for key, value in validated_params.items() if key in nested}
    for key, value in selected.items():
        if isinstance(nested[key], Mapping):
            selected[key] = _select_user_params(nested[key], value)
    return selected
