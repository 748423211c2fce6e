"""The default evaluation protocol for an event log, shared by `init`, `run` and `fit`."""

from collections.abc import Iterator, Mapping

import numpy as np

from cfbench.config.split import BacktestSplit, LeaveLastOutSplit, RatioSplit, SplitSettings
from cfbench.data.dataset import Dataset
from cfbench.data.time_range import find_end_time, find_start_time
from cfbench.errors import InputError
from cfbench.splitting.event_queries import EventTimeline
from cfbench.splitting.splitters import split_dataset

_CANDIDATE_PERIODS = ("13w", "4w", "14d", "7d", "2d", "1d", "12h", "3h", "1h")
_BACKTEST_FOLDS = 4
_MIN_PERIODS_IN_SPAN = 16  # With this many, most of the log precedes the oldest fold.
_MIN_DUPLICATE_FRACTION = 0.1  # Above this fraction of the rows, lists include seen items.
_MIN_WARM_FRACTION = 0.1  # Below this fraction of the test rows, scores measure the fallback.


def choose_default_split(
    events: Dataset, target_event_types: list[str] | None = None, is_per_event: bool = False
) -> SplitSettings | None:
    """Choose a chronological split in which every fold has test rows to score.

    Args:
        events: The rows, with duplicates not yet merged.
        target_event_types: If given, only test rows of these event types count.
        is_per_event: Whether queries are per-event, so that test users need not be in train.

    Returns:
        None if no such split exists, if `events` has no chronological order, or if it has explicit
        ratings of which at most 1% are duplicates.
    """
    if events.has_sequence_layout:
        return LeaveLastOutSplit(cv=True)
    is_event_log = events.timestamps is not None and (
        events.is_implicit or events.n_duplicates > len(events) / 100
    )
    if not is_event_log:
        return None
    candidates = list(_iter_candidate_splits(events))
    for require_warm in (False,) if is_per_event else (True, False):
        for split in candidates:
            if _has_targets(events, split, target_event_types, require_warm):
                return split
    split = LeaveLastOutSplit()
    return split if _has_targets(events, split, target_event_types, require_warm=False) else None


def should_include_seen(events: Dataset) -> bool:
    """Return whether an ordered implicit log has enough duplicates to recommend seen items."""
    has_many_duplicates = events.n_duplicates > _MIN_DUPLICATE_FRACTION * len(events)
    is_ordered = events.has_sequence_layout or (
        events.timestamps is not None and np.ptp(events.timestamps) > 0
    )
    return bool(events.is_implicit and has_many_duplicates and is_ordered)


def has_mostly_cold_users(events: Dataset, split: SplitSettings) -> bool:
    """Return whether a temporal `split` has a mostly cold fold, as with short sessions."""
    return split.kind == "temporal" and not _has_targets(events, split, None, require_warm=True)


def is_session_log(events: Dataset) -> bool:
    """Return whether the users of a log are short sessions, which need per-event queries.

    That is so if nearly all users of the default test period are new, and they have later events.
    """
    split = choose_default_split(events, is_per_event=True)
    if split is None or split.kind != "temporal":
        return False
    rows = split_dataset(events, split, seed=0, fold=split.fold_indices[-1])
    is_warm = np.isin(events.user_indices[rows.test], events.user_indices[rows.train])
    has_history = EventTimeline.from_split_rows(events, rows).query_numbers > 0
    return bool(is_warm.mean() <= _MIN_WARM_FRACTION < has_history.mean())


def select_target_event_types(
    events: Dataset, event_weights: Mapping[str, float]
) -> list[str] | None:
    """Return the event types in `events` that have the maximum of `event_weights`.

    Types of weight 0 are ignored. Return None if all the others have the same weight.
    """
    weights = {
        event_type: weight
        for event_type, weight in event_weights.items()
        if weight and event_type in events.event_type_counts
    }
    target_types = [name for name, weight in weights.items() if weight == max(weights.values())]
    return target_types if len(target_types) < len(weights) else None


def _iter_candidate_splits(events: Dataset) -> Iterator[SplitSettings]:
    """Yield, by preference: a multi-fold back-test, single-fold back-tests, and an 80/20 split."""
    assert events.timestamps is not None
    span = find_end_time(events.timestamps) - find_start_time(events.timestamps)
    splits = [BacktestSplit(period=period, folds=_BACKTEST_FOLDS) for period in _CANDIDATE_PERIODS]
    for split in splits:
        if split.period_seconds * _MIN_PERIODS_IN_SPAN <= span:
            yield split
            break
    for split in splits:
        if split.period_seconds * 2 <= span:
            yield BacktestSplit(period=split.period)
    yield RatioSplit.from_raw({"kind": "temporal", "train": "0.8", "test": "0.2"}, "the split")


def _has_targets(
    events: Dataset, split: SplitSettings, target_event_types: list[str] | None, require_warm: bool
) -> bool:
    """Return whether every fold of `split` has a test row to score, so that an experiment can run.

    If `require_warm`, more than `_MIN_WARM_FRACTION` of those rows must have both their user and
    their item in train.
    """
    is_target = events.has_event_type(target_event_types) if target_event_types else None
    pairs = None if should_include_seen(events) else events.duplicate_pair_indices
    index_columns = (events.user_indices, events.item_indices) if require_warm else ()
    for fold in split.fold_indices:
        try:
            train, _, test, _ = split_dataset(events, split, seed=0, fold=fold)
        except InputError:
            return False
        if is_target is not None:
            test = test[is_target[test]]
        if pairs is not None:
            test = test[(pairs[test] < 0) | ~np.isin(pairs[test], pairs[train])]
        min_row_count = _MIN_WARM_FRACTION * len(test)
        for indices in index_columns:
            test = test[np.isin(indices[test], indices[train])]
        if len(test) <= min_row_count:
            return False
    return True
