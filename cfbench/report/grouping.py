"""Grouping of comparable runs, and the display names of their data sets and models."""

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from cfbench._formatting.tables import format_config_value
from cfbench._formatting.text import format_count, get_natural_sort_key, join_names
from cfbench.config.experiment import flatten_dict
from cfbench.config.split import describe_split
from cfbench.report.labels import (
    AttributeLabels,
    add_version_suffixes,
    disambiguate_names,
    shorten_paths,
)
from cfbench.report.model_result import (
    ModelResult,
    describe_relevance,
    describe_seeds,
    get_relevance_thresholds,
    is_per_event,
    is_validated_on_cv,
)
from cfbench.results.reader import ResultsDirectory, RunDirectory, TuningDirectory
from cfbench.results.schema import ModelIdentity, ModelRecord, SearchRecord

type _DisplayNames = dict[tuple[RunDirectory, str], str]  # By run and model label.


@dataclass(frozen=True, eq=False)
class RunGroup:
    """Runs on the same ratings, scale and splits, newest first.

    Attributes:
        display_names: By run and then by label. Two are equal only for the same model with the
            same settings.
    """

    dataset_name: str
    runs: list[RunDirectory]
    display_names: dict[RunDirectory, dict[str, str]]

    def get_all_results(self) -> list[ModelResult]:
        """Return a result per finished model of each run, newest run first."""
        return [
            ModelResult(run, label, self.display_names[run][label])
            for run in self.runs
            for label in run.models
        ]

    def get_latest_results(self) -> list[ModelResult]:
        """Return the newest result for each display name."""
        return select_latest_results(self.get_all_results())

    def get_failures(self) -> dict[str, str]:
        """Return the newest error message of each model that no run finished, by display name."""
        finished_names = {result.display_name for result in self.get_all_results()}
        messages = {
            self.display_names[run][label]: message
            for run in reversed(self.runs)
            for label, message in run.failures.items()
        }
        return {name: message for name, message in messages.items() if name not in finished_names}

    def group_ranking_results(self) -> dict[str, list[ModelResult]]:
        """Group the results with ranking metrics by their test users and relevant items.

        Each key is a title suffix that says how its group differs, or "" if there is one group.
        """
        results = [r for r in self.get_all_results() if r.model_record.has_ranking_metrics]
        attributes = [_get_ranking_attributes(result.run) for result in results]
        thresholds = [get_relevance_thresholds(result.run) for result in results]
        suffixes = disambiguate_names([""] * len(results), attributes)
        suffixes = add_version_suffixes(suffixes, "threshold", thresholds)
        groups: dict[str, list[ModelResult]] = {}
        for result, suffix in zip(results, suffixes, strict=True):
            groups.setdefault(suffix, []).append(result)
        return groups


def select_latest_results(model_results: Iterable[ModelResult]) -> list[ModelResult]:
    """Keep the first result for each display name. `model_results` must be newest first."""
    latest_results: dict[str, ModelResult] = {}
    for result in model_results:
        latest_results.setdefault(result.display_name, result)
    return list(latest_results.values())


def group_comparable_runs(runs: Sequence[RunDirectory]) -> list[RunGroup]:
    """Group `runs`, which are newest first, and sort the groups as their experiments list them."""
    keys = list(map(_get_comparison_key, runs))
    # A run of an old format has no hash of its ids, and joins the newest run on the same rows.
    newest_id_hashes = {task: id_hash for task, id_hash in reversed(keys) if id_hash}
    runs_by_key: dict[tuple[str, str | None], list[RunDirectory]] = {}
    for run, (task, id_hash) in zip(runs, keys, strict=True):
        runs_by_key.setdefault((task, id_hash or newest_id_hashes.get(task)), []).append(run)
    model_names = _build_model_names(runs)
    dataset_names = _build_dataset_names([group_runs[0] for group_runs in runs_by_key.values()])
    groups = [
        RunGroup(name, group_runs, _disambiguate_within_group(group_runs, model_names))
        for name, group_runs in zip(dataset_names, runs_by_key.values(), strict=True)
    ]
    groups.sort(key=lambda g: (g.runs[0].record.data.index, get_natural_sort_key(g.dataset_name)))
    return groups


def get_model_order(run_groups: Sequence[RunGroup]) -> list[str]:
    """Return every display name, starting with the order of the run that has the most models."""
    names_by_run = [
        names.values() for group in run_groups for names in group.display_names.values()
    ]
    names_by_run.sort(key=len, reverse=True)
    return list(dict.fromkeys(name for names in names_by_run for name in names))


def build_tuning_names(tunings: Sequence[TuningDirectory]) -> list[str]:
    """Return a unique display name for each of `tunings`, such as "ease on ratings"."""
    dataset_names = _build_dataset_names(tunings)
    names = [f"{t.model_label} on {name}" for t, name in zip(tunings, dataset_names, strict=True)]
    records = [tuning.record for tuning in tunings]
    attributes = [_get_model_attributes(r.model, r.search, r.lambda_names) for r in records]
    names = disambiguate_names(names, attributes)
    return add_version_suffixes(names, "search", [tuning.path for tuning in tunings])


def _get_comparison_key(directory: ResultsDirectory) -> tuple[str, str | None]:
    """Return a key that is equal for directories whose test scores are comparable."""
    record = directory.record
    # Equal rows are a different task on another scale, which determines clipping and relevance,
    # or if their order is significant.
    is_ordered = record.experiment["data"][0].get("layout") == "sequences"
    task = [directory.is_implicit, record.data.scale, is_ordered]
    rows = [record.data.hash, record.split.hash, sorted(record.experiment["seed"])]
    return json.dumps([rows, task]), record.data.id_hash  # A plug-in's scores can depend on ids.


def _format_settings(settings: Mapping[str, Any]) -> dict[str, str]:
    """Format each setting as "key = value", or as "" if its value is None."""
    return {
        key: "" if value is None else f"{key} = {format_config_value(value)}"
        for key, value in settings.items()
    }


def _build_dataset_names(directories: Sequence[ResultsDirectory]) -> list[str]:
    """Return each directory's data set name, with a suffix where different ones share a name."""
    data_settings = [flatten_dict(directory.experiment["data"][0]) for directory in directories]
    short_paths = shorten_paths(settings["path"] for settings in data_settings)
    keys = [key for settings in data_settings for key in settings if key not in ("path", "name")]
    attributes = [
        {
            **_format_settings({key: settings.get(key) for key in keys}),
            "split": describe_split(directory.experiment["split"]),
            "seeds": describe_seeds(directory),
            "path": short_paths[settings["path"]],
        }
        for directory, settings in zip(directories, data_settings, strict=True)
    ]
    names = disambiguate_names([directory.dataset_name for directory in directories], attributes)
    return add_version_suffixes(names, "data", list(map(_get_comparison_key, directories)))


def _get_ranking_attributes(run: RunDirectory) -> AttributeLabels:
    max_users = run.experiment["ranking"].get("users")
    users = f"{max_users:,} users" if max_users else "all users"
    queries = "per-event queries" if is_per_event(run) else "per-user queries"
    return {"relevance": describe_relevance(run), "users": users, "queries": queries}


def _get_model_attributes(
    model: ModelIdentity, search: SearchRecord | None, lambda_names: list[str]
) -> dict[str, str]:
    """Label the settings that can distinguish two models with the same label.

    A search's `folds` and `validation` are omitted, since they depend on the data set.
    """
    searched_names, search_settings = [], {}
    if search:
        searched_names = [
            *search.grid,
            *search.ranges,
            *(lambda_names if search.lambda_grid else []),
        ]
        search_settings = search.model_dump(exclude={"folds", "validation"}, exclude_unset=True)
    settings = {k: v for k, v in flatten_dict(model.params).items() if k not in searched_names}
    settings |= {"engine": model.engine, "clip": model.clip}
    settings |= flatten_dict({"tune": {k: v or None for k, v in search_settings.items()}})
    return {
        "model": model.name,
        "is tuned": "tuned" if search else "untuned",
        **({"searched": f"over {join_names(searched_names)}"} if searched_names else {}),
        **_format_settings(settings),
    }


def _build_model_names(runs: Sequence[RunDirectory]) -> _DisplayNames:
    """Name each model of `runs` by its label, with a suffix where its settings or code differ.

    A model has one name on all data sets, so that it has one row in the main table.
    """
    models = {(run, model.label): model for run in runs for model in run.record.models}
    short_paths = shorten_paths(m.params["path"] for m in models.values() if _is_external(m))
    attributes = {k: _get_model_attributes(m, m.tune, m.lambda_names) for k, m in models.items()}
    code_hashes = {key: None if _is_external(m) else m.source_hash for key, m in models.items()}
    candidates = {key: _get_candidate_members(key[0], model) for key, model in models.items()}
    for key, model in models.items():
        if _is_external(model):
            attributes[key]["path"] = f"path = {short_paths[model.params['path']]}"
        if model.is_ensemble:
            attributes[key]["pool"] = f"of {format_count(len(candidates[key]), 'model')}"

    def get_settings_key(run: RunDirectory, label: str) -> object:
        """Return a model's settings, with the settings and code of an ensemble's members."""
        members = [(get_settings_key(run, m), code_hashes[run, m]) for m in candidates[run, label]]
        return set(filter(None, attributes[run, label].values())), members

    names = disambiguate_names([label for _, label in models], list(attributes.values()))
    names = add_version_suffixes(names, "code", list(code_hashes.values()))
    names = add_version_suffixes(names, "settings", [get_settings_key(*key) for key in models])
    return dict(zip(models, names, strict=True))


def _get_candidate_members(run: RunDirectory, model: ModelRecord) -> list[str]:
    """Return the labels that an ensemble could select its members from, or [] for another model."""
    if not model.is_ensemble:
        return []
    base_labels = (m.label for m in run.record.models if not m.is_ensemble and m.name != "popular")
    return sorted(model.params.get("members") or base_labels)


def _disambiguate_within_group(
    runs: Sequence[RunDirectory], names: _DisplayNames
) -> dict[RunDirectory, dict[str, str]]:
    """Return `names` by run and label, with version suffixes where equal settings differ in result.

    On one data set, that happens if the split's `validation` differs, if a file of external
    predictions was rewritten, or if tuning selected other values.
    """
    keys = [(run, label) for run in runs for label in run.models]
    source_hashes, best_params = [], []
    for run, label in keys:
        fits = run.models[label].fits
        members = sorted({member for fit in fits for member in fit.weights})
        source_hashes.append([run.models[member].source_hash for member in [label, *members]])
        best_params.append([fit.best_params for fit in fits])
    # A model that does not validate has the same scores under either setting, and keeps one name.
    scores_by_name: defaultdict[tuple[str, bool], set[str]] = defaultdict(set)
    for run, label in keys:
        scores = [run.get_score(label, metric).mean for metric in ("rmse", "ndcg")]
        scores_by_name[names[run, label], is_per_event(run)].add(repr(scores))
    has_varying_scores = {name for (name, _), scores in scores_by_name.items() if len(scores) > 1}
    attributes = [
        {
            "validation": f"validation on {'cv' if is_validated_on_cv(run) else 'train'}"
            * (names[run, label] in has_varying_scores),
            "queries": "tuned per event" * (is_per_event(run) and bool(run.models[label].tune)),
        }
        for run, label in keys
    ]
    versioned_names = disambiguate_names([names[key] for key in keys], attributes)
    versioned_names = add_version_suffixes(versioned_names, "file", source_hashes)
    versioned_names = add_version_suffixes(versioned_names, "tuning", best_params)
    names = names | dict(zip(keys, versioned_names, strict=True))
    return {run: {m.label: names[run, m.label] for m in run.record.models} for run in runs}


def _is_external(model: ModelRecord) -> bool:
    return model.name == "predictions"
