"""Loading a `Dataset` from the `data` section of an experiment."""

from collections import Counter
from dataclasses import replace
from itertools import accumulate

import numpy as np
import pyarrow as pa

from cfbench._arrays import BoolArray, IndexArray, IntArray, concatenate_arrays
from cfbench._io.arrow import from_numpy, to_numpy
from cfbench._io.files import compute_file_hash
from cfbench.config.data import DataSettings
from cfbench.config.split import PredefinedSplit, SplitSettings
from cfbench.data.dataset import PREDEFINED_PARTS, Dataset
from cfbench.data.filters import compute_k_core_mask, compute_latest_rating_mask
from cfbench.data.id_map import reindex_by_first_appearance
from cfbench.data.predefined import validate_predefined_parts
from cfbench.data.readers.reader import InMemoryTable, TableSource, load_records
from cfbench.data.readers.records import Records
from cfbench.data.readers.timestamp_validation import validate_timestamps
from cfbench.data.readers.unused_settings import (
    describe_unmatched_settings,
    validate_no_unused_settings,
)
from cfbench.data.readers.validation import (
    detect_missing_value_sentinel,
    validate_id_formats,
    validate_no_placeholder_ids,
    validate_rating_column,
    validate_scalar_item_ids,
)
from cfbench.errors import InputError


def load_dataset(
    settings: DataSettings, split: SplitSettings | None = None, frame: InMemoryTable | None = None
) -> Dataset:
    """Read a data set with `read_events`, and apply `preprocess_dataset` to it."""
    return preprocess_dataset(read_events(settings, split, frame), settings, split)


def read_events(
    settings: DataSettings,
    split: SplitSettings | None = None,
    frame: InMemoryTable | None = None,
    *,
    warn_only: bool = False,
    models_use_timestamps: bool = False,
    is_per_event: bool = False,
) -> Dataset:
    """Read and validate the rows of a data set, including those that repeat a pair.

    Invalid timestamps are an error for implicit feedback, for a `split` that uses them and if
    `models_use_timestamps`. Otherwise the ratings are read without timestamps, with a note, except
    that an outlier is also an error if `split` is None.

    Args:
        settings: The `data` section of the experiment.
        split: The split, if known. A predefined one appends the rows of its other files.
        frame: A table to read instead of `settings.path`.
        warn_only: Whether to add a note, instead of raising InputError, for a rating that looks
            like a missing-value sentinel and for an event type that has no weight.
        models_use_timestamps: Whether a model of the experiment needs the timestamps.
        is_per_event: Whether the experiment has `ranking.queries: per-event`.
    """
    sources: dict[str, TableSource] = {"train": settings.path if frame is None else frame}
    if isinstance(split, PredefinedSplit):
        sources |= {name: path for name in PREDEFINED_PARTS[1:] if (path := getattr(split, name))}
    parts = [
        load_records(source, settings, "user", "item", "rating", warn_only=warn_only)
        for source in sources.values()
    ]
    # Otherwise Arrow's pool holds the memory of the raw text columns for the whole run.
    pa.default_memory_pool().release_unused()
    notes = [note for part in parts for note in part.notes]
    validate_no_unused_settings(parts, settings)
    notes += describe_unmatched_settings(parts, settings)
    for part in parts:
        validate_rating_column(part, settings)
        validate_no_placeholder_ids(part, settings)
    validate_scalar_item_ids(parts[0])
    validate_id_formats(parts)
    if sentinel_message := detect_missing_value_sentinel(parts, settings):
        if not warn_only:
            raise InputError(sentinel_message)
        notes.append(sentinel_message)

    dropped_counts = Counter({"invalid": 0, "repeated": 0})
    is_implicit = settings.feedback == "implicit"
    require_timestamps = is_implicit or models_use_timestamps or _uses_order(split, is_per_event)
    parts = [_select_usable_rows(part, settings, dropped_counts) for part in parts]
    results = [
        validate_timestamps(
            part, settings, require_timestamps=require_timestamps, raise_on_outliers=split is None
        )
        for part in parts
    ]
    dropped_counts["invalid"] += sum(
        len(part.values) - len(result.records.values)
        for part, result in zip(parts, results, strict=True)
    )
    parts = [result.records for result in results]
    notes += [note for result in results for note in result.notes]
    unusable_reason = next(filter(None, (result.unusable_reason for result in results)), "")
    if unusable_reason and not results[0].unusable_reason:
        source_name = next(r.records.source_name for r in results if r.unusable_reason)
        unusable_reason = f"in {source_name}, {unusable_reason.removeprefix(f'{source_name}, ')}"
        if _uses_order(split, is_per_event):
            raise InputError(
                f"{parts[0].source_name} has times, but {unusable_reason}. To use no times, set "
                "`columns: {time: null}`"
            )
    timestamps = None
    if not unusable_reason:
        timestamps = concatenate_arrays(
            [part.timestamps.interpretations[0] for part in parts if part.timestamps]
        )
    elif parts[0].timestamps or parts[0].time_column_error:
        notes.append(f"Its times are not used: {unusable_reason}")
    if timestamps is None and not is_implicit:
        parts = [
            _filter_records(part, compute_latest_rating_mask(part), "repeated", dropped_counts)
            for part in parts
        ]

    user_ids, user_indices = _concatenate_ids([(p.user_ids, p.user_indices) for p in parts])
    item_ids, item_indices = _concatenate_ids([(p.item_ids, p.item_indices) for p in parts])
    row_counts = {name: len(part.values) for name, part in zip(sources, parts, strict=True)}
    offsets = accumulate(row_counts.get(name, 0) for name in PREDEFINED_PARTS[:-1])
    event_type_bits = [part.event_type_bits for part in parts if part.event_type_bits is not None]
    dataset = Dataset(
        name=settings.display_name,
        user_ids=user_ids,
        item_ids=item_ids,
        user_indices=user_indices,
        item_indices=item_indices,
        values=concatenate_arrays([part.values for part in parts]),
        timestamps=timestamps,
        event_type_bits=np.concatenate(event_type_bits) if event_type_bits else None,
        event_types=tuple(settings.events),
        has_sequence_layout=settings.layout == "sequences",
        missing_timestamp_reason=unusable_reason,
        is_day_first=parts[0].timestamps.is_day_first if parts[0].timestamps else None,
        scale=None if is_implicit else settings.scale,
        dropped_counts=dict(dropped_counts),
        file_hashes=tuple(" ".join(map(compute_file_hash, part.file_paths)) for part in parts),
        detected_schema=parts[0].detected_schema,
        notes=notes,
        event_type_counts=dict(parts[0].event_type_counts),
        predefined_offsets=tuple(offsets) if len(parts) > 1 else None,
        is_implicit=is_implicit,
        has_event_weights=len(set(settings.events.values()) - {0}) > 1,
    )
    if len(parts) > 1:
        file_names = {name: part.source_name for name, part in zip(sources, parts, strict=True)}
        is_sequential = _uses_order(split, is_per_event) and dataset.is_ordered
        notes += validate_predefined_parts(dataset, file_names, is_sequential, is_per_event)
    return dataset


def _uses_order(split: SplitSettings | None, is_per_event: bool) -> bool:
    """Return whether `split` separates a user's earlier events from later ones, given an order."""
    return bool(split and (split.is_chronological or split.holds_out_users(is_per_event)))


def preprocess_dataset(
    events: Dataset,
    settings: DataSettings,
    split: SplitSettings | None,
    keep_duplicates: bool = False,
    is_per_event: bool = False,
) -> Dataset:
    """Merge duplicate pairs, apply the minimums of `settings`, and reindex the ids.

    Args:
        events: The result of `read_events`.
        settings: Supplies `min_rating`, `min_user_ratings` and `min_item_ratings`.
        split: One that uses the order of events keeps duplicates as separate events. A temporal one
            also defers the k-core filter to each fold, which counts only its own training rows.
        keep_duplicates: Whether to keep duplicates under any `split`.
        is_per_event: Whether the experiment has `ranking.queries: per-event`.
    """
    has_new_users = is_per_event or bool(split and split.holds_out_users(is_per_event))
    dataset = replace(events, filters_held_out_users=not has_new_users)
    dropped_counts = Counter(events.dropped_counts)
    min_counts = (settings.min_user_ratings, settings.min_item_ratings)
    if not (keep_duplicates or (_uses_order(split, is_per_event) and events.is_ordered)):
        # Merging before the split puts each pair in exactly one part.
        dropped_counts["repeated"] += dataset.n_duplicates
        if dataset.n_duplicates:
            dataset = _update_offsets(*dataset.merge_duplicates(np.arange(len(dataset))))
        dataset = replace(dataset, is_deduplicated=True)
    if settings.min_rating is not None:
        interactions = _convert_to_interactions(dataset, settings.min_rating)
        dropped_counts["below min_rating"] = len(dataset) - len(interactions)
        dataset = interactions
    n_unfiltered = len(dataset)
    if split and split.kind == "temporal":
        dataset = replace(dataset, min_rating_counts=min_counts)
    elif max(min_counts) > 1:
        rows = np.flatnonzero(compute_k_core_mask(dataset, dataset.main_file_rows, min_counts))
        if not len(rows):
            raise InputError(
                f"{dataset.name}: no ratings are left with min_user_ratings {min_counts[0]} and "
                f"min_item_ratings {min_counts[1]}; lower them"
            )
        if dataset.predefined_offsets:
            is_dropped = np.isin(np.arange(len(dataset)), rows, invert=True)
            masks = np.split(is_dropped, dataset.predefined_offsets)
            filtered_counts = {
                name: int(mask.sum()) for name, mask in zip(PREDEFINED_PARTS, masks, strict=True)
            }
            dataset = replace(dataset, filtered_counts_by_part=filtered_counts)
        dataset = _update_offsets(rows, dataset.select_rows(rows))
    user_ids, user_indices = _reindex_ids(dataset.user_ids, dataset.user_indices)
    item_ids, item_indices = _reindex_ids(dataset.item_ids, dataset.item_indices)
    dropped_counts["filtered"] = n_unfiltered - len(dataset)
    return replace(
        dataset,
        user_ids=user_ids,
        user_indices=user_indices,
        item_ids=item_ids,
        item_indices=item_indices,
        dropped_counts=dict(dropped_counts),
    )


def _convert_to_interactions(ratings: Dataset, min_rating: float) -> Dataset:
    """Return the rows of `ratings` from `min_rating` up, as interactions of weight 1."""
    rows = np.flatnonzero(ratings.values >= min_rating)
    if not len(rows):
        raise InputError(
            f"{ratings.name}: min_rating is {min_rating:g}, and the highest rating is "
            f"{ratings.values.max():g}; lower it"
        )
    selected = _update_offsets(rows, ratings.select_rows(rows))
    return replace(selected, values=np.ones(len(rows)), is_implicit=True, scale=None)


def _update_offsets(rows: IntArray, subset: Dataset) -> Dataset:
    """Correct the `predefined_offsets` that `subset` inherited when its `rows` were selected."""
    if subset.predefined_offsets is None:
        return subset
    offsets = np.searchsorted(rows, subset.predefined_offsets).tolist()
    return replace(subset, predefined_offsets=tuple(offsets))


def _filter_records(
    records: Records, is_retained: BoolArray, reason: str, dropped_counts: Counter[str]
) -> Records:
    """Return the rows where `is_retained`, and add the others to `dropped_counts[reason]`."""
    if n_dropped := len(is_retained) - int(is_retained.sum()):
        dropped_counts[reason] += n_dropped
    return records.select_rows(is_retained)


def _select_usable_rows(
    records: Records, settings: DataSettings, dropped_counts: Counter[str]
) -> Records:
    """Drop zero-weight interactions. Add them, and the reader's drops, to `dropped_counts`."""
    dropped_counts["invalid"] += records.n_invalid
    if records.n_missing:
        dropped_counts["missing"] += records.n_missing
    if settings.feedback == "implicit":
        records = _filter_records(records, records.values > 0, "of zero weight", dropped_counts)
        if not len(records.values):
            raise InputError(
                f"{records.source_name}: every weight is 0, so there are no interactions"
            )
    return records


def _concatenate_ids(
    columns: list[tuple[pa.StringArray, IndexArray]],
) -> tuple[pa.StringArray, IndexArray]:
    """Concatenate dictionary-encoded `columns`, each a tuple (unique_ids, indices), into one."""
    if len(columns) == 1:
        return columns[0]
    arrays = [pa.DictionaryArray.from_arrays(from_numpy(indices), ids) for ids, indices in columns]
    concatenated = pa.concat_arrays(arrays)
    return concatenated.dictionary, to_numpy(concatenated.indices)


def _reindex_ids(ids: pa.StringArray, indices: IndexArray) -> tuple[pa.StringArray, IndexArray]:
    """Order `ids` by first appearance and omit unused ones, so that dropped rows have no effect."""
    running_max = np.maximum.accumulate(indices)
    has_full_range = (running_max[0], running_max[-1]) == (0, len(ids) - 1)
    if has_full_range and np.diff(running_max).max(initial=0) <= 1:
        return ids, indices
    new_indices, old_indices = reindex_by_first_appearance(indices, len(ids))
    return ids.take(from_numpy(old_indices)), new_indices[indices]
