"""Checks of an experiment's settings against its data, which `ExperimentPlan` runs before any fit.

Each `experiment` here has exactly one data set, and `specs` are its models by label.
"""

import math
from collections.abc import Mapping, Sequence

from cfbench.config.experiment import Experiment, RankingSettings
from cfbench.config.split import DefaultSplit
from cfbench.data.dataset import Dataset
from cfbench.errors import InputError, format_unknown_name, prefix_errors
from cfbench.execution.fit_predict import read_external_output
from cfbench.execution.split_cache import SplitCache, SplitKey
from cfbench.models import registry
from cfbench.models.spec import ModelSpec
from cfbench.splitting.split import Split
from cfbench.splitting.splitters import split_dataset

_ID_FORMAT_HINT = "Check that train and test use the same id format"


def format_split_suffix(key: SplitKey, split_keys: Sequence[SplitKey]) -> str:
    """Return the text that identifies `key` in a message, or "" if it is the only split."""
    return f" (seed {key.seed}, fold {key.fold})" if len(split_keys) > 1 else ""


def validate_ranking_events(experiment: Experiment) -> None:
    """Raise InputError unless each type in `ranking.events` has a non-zero weight in the data."""
    weighted_types = [name for name, weight in experiment.data[0].events.items() if weight]
    for event_type in (experiment.ranking and experiment.ranking.events) or []:
        if not weighted_types:
            raise InputError("ranking.events: the data has no event types; list them in `events`")
        if event_type not in weighted_types:
            cause = format_unknown_name("event type", event_type, weighted_types)
            raise InputError(f"ranking.events: {cause}")


def validate_relevance(experiment: Experiment) -> None:
    """Raise InputError if `ranking.relevant` is set for ratings that `min_rating` has removed."""
    has_threshold = experiment.ranking and experiment.ranking.relevant is not None
    if has_threshold and experiment.data[0].min_rating is not None:
        raise InputError(
            "ranking.relevant: `min_rating` turns the ratings into interactions of weight 1, which "
            "are all relevant. Remove one of the two"
        )


def validate_refit(experiment: Experiment, specs: Mapping[str, ModelSpec]) -> None:
    """Raise InputError if the split has `refit`, and a model is an ensemble."""
    for label, spec in specs.items():
        if spec.is_ensemble and experiment.split.refit:
            raise InputError(
                f"{label} is fitted on its members' predictions for the cv rows, and with "
                "`refit: true` they are fitted on those rows. Remove `refit`, or the ensemble"
            )


def validate_event_order(experiment: Experiment, events: Dataset) -> None:
    """Raise InputError if queries are per-event, and the data or the split has no order."""
    if not experiment.is_per_event:
        return
    if not events.is_ordered:
        raise InputError(
            f"{events.name}: `queries: per-event` needs the order of each user's events, from "
            f"times or `layout: sequences`, but {events.missing_timestamp_reason}"
        )
    if not (
        experiment.split.is_chronological or experiment.split.holds_out_users(is_per_event=True)
    ):
        raise InputError(
            f"{events.name}: `queries: per-event` predicts each event from earlier ones, and a "
            f"{experiment.split.kind} split puts a user's later events in train. Set `split` to "
            "temporal, leave-last-out, user-holdout or predefined"
        )


def validate_history_support(
    experiment: Experiment, specs: Mapping[str, ModelSpec], split: Split
) -> None:
    """Raise InputError if a model cannot take a history, and would be scored on nothing else.

    That is so on held-out users, in test or in the validation splits of a search.
    """
    has_histories = experiment.split.has_history or experiment.is_per_event
    if not (split.protocol.holds_out_users and has_histories):
        return
    test_users = split.pairs.users[split.test]
    are_test_users_cold = len(test_users) > 0 and test_users.max() < 0
    is_test_held_out = len(split.event_rows.history) > 0 or are_test_users_cold
    for entry in experiment.models:
        spec = specs[entry.label]
        is_scored = is_test_held_out or entry.tune
        if (
            is_scored
            and spec.tags.is_personal
            and not (spec.tags.takes_history or spec.is_ensemble)
        ):
            engine_text = " on the surprise engine" if spec.engine == "surprise" else ""
            raise InputError(
                f"{entry.label} cannot take a history{engine_text}, and a held-out user has "
                "nothing else, so it would treat them all as cold. Remove it, or use a split whose "
                "test users are in train, such as per-user or leave-last-out"
            )


def validate_forecasting_models(
    experiment: Experiment, specs: Mapping[str, ModelSpec], dataset: Dataset, is_all_train: bool
) -> None:
    """Raise InputError if a model with the `forecasts` tag would be scored on the default split.

    That split is random. With `is_all_train`, only a model that is tuned is scored.
    """
    if not isinstance(experiment.split, DefaultSplit) or dataset.timestamps is None:
        return
    for entry in experiment.models:
        if specs[entry.label].tags.forecasts and (entry.tune or not is_all_train):
            raise InputError(
                f"{entry.label} predicts later events from earlier ones, and the default "
                f"random split of {dataset.name} would let it learn from the future. Set "
                "`split` in the experiment, such as {kind: temporal} or {kind: leave-last-out}"
            )


def validate_half_lives(
    experiment: Experiment, specs: Mapping[str, ModelSpec], dataset: Dataset
) -> None:
    """Raise InputError if a built-in model sets or searches `half_life` without timestamps."""
    if dataset.timestamps is not None:
        return
    for entry in experiment.models:
        is_set = "half_life" in entry.params and specs[entry.label].params["half_life"]
        is_searched = entry.tune and "half_life" in entry.tune.grid
        if entry.name in registry.BUILT_IN_MODELS and (is_set or is_searched):
            raise InputError(
                f"{entry.label}: `half_life` needs times, which {dataset.name} lacks: "
                f"{dataset.missing_timestamp_reason}. Otherwise remove `half_life`"
            )


def validate_external_files(
    label: str, spec: ModelSpec, split_keys: Sequence[SplitKey], split_cache: SplitCache
) -> None:
    """Read an external model's file for each of `split_keys`, and raise if one is invalid."""
    with prefix_errors(label):
        for key in split_keys:
            read_external_output(spec, split_cache[key], key, k=1)


def validate_test_sets(
    experiment: Experiment, split_keys: Sequence[SplitKey], split_cache: SplitCache
) -> None:
    """Raise InputError if a split cannot be built, or its test rows cannot compare models."""
    settings, ranking = experiment.split, experiment.ranking
    for fold in settings.fold_indices if settings.is_chronological else []:
        split_dataset(split_cache.dataset, settings, 0, fold)
    # Splits beyond the cache's capacity are not built here. They fail when a task first uses them.
    for key in split_keys[: split_cache.capacity if ranking else 1]:
        if cause := _diagnose_test_set(split_cache[key], ranking):
            suffix = format_split_suffix(key, split_keys)
            raise InputError(f"{split_cache.dataset.name}{suffix}: {cause}")


def _diagnose_test_set(split: Split, ranking: RankingSettings | None) -> str | None:
    """Return why the test rows of `split` cannot distinguish models, or None if they can."""
    if "test" not in split.part_slices:
        return "every test row repeats an earlier pair. To score those, set `ranking.repeats: true`"
    settings = split.protocol.split_settings
    if settings.has_history and not split.count_user_items(split.test).any():
        return (
            "no test user has a history with an item that is in train, so all would be cold. "
            "Check that the parts have the same users and use the same id format"
        )
    if not ranking:
        test_pairs = split.pairs.select_rows(split.test)
        if (test_pairs.users < 0).all() and (test_pairs.items < 0).all():
            return f"no test row has a user or an item that is in train. {_ID_FORMAT_HINT}"
        return None
    test_set = split.get_ranking_test_set()
    if not len(test_set):
        if ranking.is_per_event and split.dataset.has_sequence_layout:
            return (
                "no test event follows an earlier event of its user with another item, so there "
                "are no queries. Check `layout` and `ranking.repeats`"
            )
        event_types = " or ".join(ranking.events or [])
        row_text = f"test event of type {event_types}" if event_types else "test row"
        threshold = split.relevance_threshold
        threshold_text = f" of at least {threshold:g}" if threshold > -math.inf else ""
        return (
            f"no user has a {row_text}{threshold_text}, so there are no lists to score. Check "
            "`ranking.relevant`, `ranking.events` and `scale`"
        )
    if not (test_set.relevant_items.others >= 0).any():
        return (
            "no relevant test item is in train, so no list can contain one and every model would "
            f"score 0. {_ID_FORMAT_HINT}, or change `split`"
        )
    # With `history: 0`, cold users are what the experiment asks for.
    if test_set.history_lengths.any() or settings.kind == "user-holdout":
        return None
    if ranking.is_per_event:
        return (
            "no test basket follows an event with an item that is in train, so every model would "
            f"list the popular items. {_ID_FORMAT_HINT}, and that a user's events differ in time"
        )
    return (
        f"none of the {len(test_set):,} test users is in train, so every model would list the "
        f"popular items. {_ID_FORMAT_HINT}. For short sessions, set `ranking.queries: per-event`; "
        "for held-out users, give a `history` file"
    )
