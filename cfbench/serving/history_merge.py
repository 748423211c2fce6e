"""Merging events that came after the fit into the histories that a saved model holds."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import starmap
from typing import NamedTuple

import numpy as np

from cfbench._arrays import BoolArray, FloatArray, IndexArray, IntArray
from cfbench.data.duplicates import compute_pair_keys
from cfbench.data.histories import Histories, Queries
from cfbench.errors import InputError
from cfbench.persistence.model_file import FittedModel


class NewEvents(NamedTuple):
    """The events of a `history` argument, in input order.

    Attributes:
        query_indices: The query that each event belongs to. An event with -1 is ignored.
        item_indices: The model's index of each item. An event with a negative one is ignored.
        values: The rating or weight of each event.
        timestamps: Unix seconds, or NaN for an event without a time.
        has_values: Whether the input stated `values`. Otherwise they are the default.
        is_click_sequence: Whether the events were bare item ids, which stand for the user's
            latest interactions, oldest first.
    """

    query_indices: IndexArray
    item_indices: IndexArray
    values: FloatArray
    timestamps: FloatArray
    has_values: bool
    is_click_sequence: bool = False


def require_capability(is_supported: bool, fitted_model: FittedModel, action: str) -> None:
    """Raise InputError, saying that the model cannot do `action`, unless `is_supported`."""
    if not is_supported:
        raise InputError(
            f"{fitted_model.spec.name} cannot {action}. The factor models, bayesian-mf, "
            "item-based k-NN, auto and the rankers can"
        )


def require_stored_ratings(fitted_model: FittedModel) -> None:
    """Raise InputError if a personalised model lacks its training ratings, as in format 1."""
    if fitted_model.model.tags.is_personal and not fitted_model.has_ratings:
        raise InputError(
            f"this {fitted_model.spec.name} was saved without its ratings; fit it again"
        )


def merge_new_events(fitted_model: FittedModel, queries: Queries, new_events: NewEvents) -> Queries:
    """Return `queries`, which hold training histories, with `new_events` merged into them.

    In an event log, an event that the fit already has is ignored and any other is appended. That
    applies to a model that was fitted with `repeats` or on several event types, and to events with
    a timestamp if the training log has duplicate pairs. Any other entry is a rating or a total
    weight, and replaces the user's earlier value for that item.
    """
    require_capability(fitted_model.model.tags.takes_history, fitted_model, "take a history")
    require_stored_ratings(fitted_model)
    new = _group_by_query(new_events, queries)
    if (min_rating := fitted_model.schema.min_rating) is None:
        return _merge_histories(fitted_model, queries, new, new_events)
    # An item whose latest rating is too low leaves the history, but still counts as seen.
    ratings = replace(new, is_implicit=False).deduplicated
    low_keys = _compute_keys(ratings)[ratings.values < min_rating]
    old = queries.histories.keeping(~np.isin(_compute_keys(queries.histories), low_keys))
    new = new.keeping((new.values >= min_rating) & ~np.isin(_compute_keys(new), low_keys))
    new = replace(new, values=np.ones(len(new.items)))
    merged = _merge_histories(fitted_model, replace(queries, histories=old), new, new_events)
    return replace(
        merged,
        changed=merged.changed | (old.event_counts < queries.histories.event_counts),
        seen_items=_concatenate_histories(merged.histories, ratings),
    )


def _merge_histories(
    fitted_model: FittedModel, queries: Queries, new: Histories, new_events: NewEvents
) -> Queries:
    """Merge `new`, which is `new_events` grouped by query, as `merge_new_events` describes."""
    old, tags = queries.histories, fitted_model.model.tags
    is_click_sequence = new_events.is_click_sequence
    if len(old.items):
        if is_click_sequence and not fitted_model.repeats:
            new = _copy_old_values(new, old)
        is_log = old.is_implicit and old.may_have_duplicates and old.times is not None
        has_event_types = len(fitted_model.schema.events) > 1
        appends_all = fitted_model.repeats or (has_event_types and not is_click_sequence)
        is_appended = appends_all | (is_log & ~np.isnan(_get_timestamps(new)))
        is_ignored = is_appended & _find_resent_events(old, new, has_event_types)
        if not is_appended.all():
            updates, old_keys = new.keeping(~is_appended), _compute_keys(old)
            unchanged = old_keys[:0]
            if not is_click_sequence:
                unchanged = _find_unchanged_keys(old, updates, new_events.has_values)
            is_ignored |= ~is_appended & np.isin(_compute_keys(new), unchanged)
            old = old.keeping(~np.isin(old_keys, np.setdiff1d(_compute_keys(updates), unchanged)))
        new = new.keeping(~is_ignored)
    histories = _concatenate_histories(old, new)
    is_changed = new.event_counts > 0
    # Clicks that only reorder a history do not change it for a model that ignores the order.
    if is_click_sequence and len(old.items) and not tags.uses_times:
        is_changed &= _find_changed_users(queries.histories, histories)
    if not is_changed.any():
        return queries
    if queries.moments is not None:
        np.fmax.at(queries.moments, new.users, _get_timestamps(new))
    return Queries(queries.users, histories, is_changed, queries.moments)


def _group_by_query(events: NewEvents, queries: Queries) -> Histories:
    """Return the usable `events` of each query, oldest first. Those without a time come last."""
    rows = np.flatnonzero(np.minimum(events.item_indices, events.query_indices) >= 0)
    rows = rows[np.argsort(events.timestamps[rows], stable=True)]
    return Histories.from_events(
        events.query_indices[rows],
        len(queries),
        events.item_indices[rows],
        events.values[rows],
        events.timestamps[rows],
        is_implicit=queries.histories.is_implicit,
    )


def _compute_keys(histories: Histories) -> IntArray:
    """Return an integer key for the (user, item) pair of each event."""
    return compute_pair_keys(histories.users, histories.items)


def _get_timestamps(histories: Histories) -> FloatArray:
    return np.full(len(histories.items), np.nan) if histories.times is None else histories.times


def _match_pairs(old: Histories, new: Histories) -> tuple[IntArray, IntArray, IntArray]:
    """Return the keys that two deduplicated histories share, and their rows in each."""
    return np.intersect1d(_compute_keys(old), _compute_keys(new), return_indices=True)


def _copy_old_values(clicks: Histories, old: Histories) -> Histories:
    """Deduplicate `clicks`, which state no values, and give each pair in `old` its old value."""
    clicks, old = clicks.deduplicated, old.deduplicated
    _, old_rows, click_rows = _match_pairs(old, clicks)
    values = clicks.values.copy()
    values[click_rows] = old.values[old_rows]
    return replace(clicks, values=values)


def _find_resent_events(old: Histories, new: Histories, has_event_types: bool) -> BoolArray:
    """Return which events of `new` have the user, item and timestamp of an event in `old`.

    A different rating is a correction and does not match. Nor, with `has_event_types`, does an
    event with a larger weight, such as a purchase on the date of a view.
    """
    if old.times is None or np.isnan(_get_timestamps(new)).all():
        return np.zeros(len(new.items), bool)

    def iter_events(histories: Histories) -> Iterator[tuple[int, float, float]]:
        keys = _compute_keys(histories).tolist()
        milliseconds = np.round(_get_timestamps(histories) * 1000).tolist()  # NaN matches nothing.
        return zip(keys, milliseconds, histories.values.tolist(), strict=True)

    old_values: dict[tuple[int, float], list[float]] = {}
    candidates = old.keeping(np.isin(_compute_keys(old), _compute_keys(new)))
    for key, timestamp, value in iter_events(candidates):
        old_values.setdefault((key, timestamp), []).append(value)

    def is_resent(key: int, timestamp: float, value: float) -> bool:
        values = old_values.get((key, timestamp), [])
        if not old.is_implicit:
            return value in values
        return bool(values) and not (has_event_types and value > sum(values))

    return np.fromiter(starmap(is_resent, iter_events(new)), bool)


def _find_unchanged_keys(old: Histories, new: Histories, has_values: bool) -> IntArray:
    """Return the keys of the pairs in `new` that have their old value, and no different time.

    Without `has_values`, a total weight is only a count of rows, which never lowers the old one.
    """
    old, new = old.deduplicated, new.deduplicated
    keys, old_rows, new_rows = _match_pairs(old, new)
    has_new_time = np.abs(_get_timestamps(old)[old_rows] - _get_timestamps(new)[new_rows]) > 0
    compare = np.equal if has_values else np.greater_equal
    return np.asarray(keys[compare(old.values[old_rows], new.values[new_rows]) & ~has_new_time])


def _find_changed_users(old: Histories, new: Histories) -> BoolArray:
    """Return which users have different items or values in `old` and `new`, ignoring order."""
    old, new = old.deduplicated, new.deduplicated
    _, old_rows, new_rows = _match_pairs(old, new)
    is_equal = old.values[old_rows] == new.values[new_rows]
    equal_counts = np.bincount(old.users[old_rows], is_equal, len(old))
    return np.asarray((equal_counts != old.event_counts) | (equal_counts != new.event_counts))


def _concatenate_histories(old: Histories, new: Histories) -> Histories:
    """Add `new` to `old` in time order. If `old` has no timestamps, append and drop the times."""
    columns = ((part.users, part.items, part.values, _get_timestamps(part)) for part in (old, new))
    users, items, values, timestamps = map(np.concatenate, zip(*columns, strict=True))
    has_timestamps = old.times is not None
    order = np.argsort(timestamps, stable=True) if has_timestamps else slice(None)
    return Histories.from_events(
        users[order],
        len(old),
        items[order],
        values[order],
        timestamps[order] if has_timestamps else None,
        is_implicit=old.is_implicit,
        weight_unit=old.weight_unit,
    )
