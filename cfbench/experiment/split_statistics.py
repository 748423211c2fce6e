"""Counts for run.json: of the data set, the minimum-ratings filter and the ranking test set."""

from dataclasses import replace

import numpy as np

from cfbench._arrays import Array
from cfbench.config.split import SplitSettings
from cfbench.data.dataset import Dataset
from cfbench.metrics.confusion import RatingLevels
from cfbench.results.schema import DataRecord, EventCounts, FilterRecord, RankingCounts
from cfbench.splitting.queries import RankingTestSet
from cfbench.splitting.splitters import SCORED_PARTS, SplitRows, split_dataset


class FilterStatistics:
    """Accumulates the effect of `min_user_ratings` and `min_item_ratings` over a run's splits.

    A temporal split filters each fold by its own train. Every other split gets a data set that is
    already filtered.
    """

    def __init__(self, dataset: Dataset, settings: SplitSettings) -> None:
        self._dataset, self._settings = dataset, settings
        self._is_per_fold = max(dataset.min_rating_counts) > 1
        self._unfiltered_dataset = replace(dataset, min_rating_counts=(1, 1))
        mask_size = len(dataset) if self._is_per_fold else 0
        # Whether each row is in any part of any split, before and after filtering.
        self._is_assigned, self._is_retained = np.zeros((2, mask_size), bool)

    def add_split(self, event_rows: SplitRows, seed: int, fold: int) -> FilterRecord | None:
        """Accumulate a split's filtered `event_rows`. Return None if no row was dropped."""
        dataset, dropped_counts = self._dataset, self._dataset.filtered_counts_by_part
        if not self._is_per_fold and not dataset.dropped_counts.get("filtered"):
            return None
        if self._settings.refit:  # The filter is applied before cv joins train.
            event_rows = split_dataset(dataset, self._settings, seed, fold)
        parts = {name: rows for name, rows in event_rows._asdict().items() if name in SCORED_PARTS}
        if len(event_rows.history):
            parts["history"] = event_rows.history
        if self._is_per_fold:
            unfiltered_rows = split_dataset(self._unfiltered_dataset, self._settings, seed, fold)
            dropped_counts = {
                name: len(getattr(unfiltered_rows, name)) - len(rows)
                for name, rows in parts.items()
            }
            self._is_assigned[np.concatenate(unfiltered_rows)] = True
            self._is_retained[np.concatenate(event_rows)] = True
        if not any(dropped_counts.values()) and not dataset.dropped_counts.get("filtered"):
            return None
        rows_by_part = {"all": np.concatenate(event_rows), **parts}
        return FilterRecord(
            dropped_counts={name: dropped_counts[name] for name in parts}
            if dropped_counts
            else None,
            retained_counts={p: _count_events(dataset, rows) for p, rows in rows_by_part.items()},
        )

    def build_data_record(self, dataset_index: int, levels: RatingLevels) -> DataRecord:
        """Describe the data set, without the rows that every split containing them dropped.

        Call it after `add_split` has been called for each split.
        """
        dataset = self._dataset
        rows = self._is_retained | ~self._is_assigned if self._is_per_fold else slice(None)
        counts = _count_events(dataset, rows)
        pair_count = counts.event_count
        if dataset.duplicate_pair_indices is not None:
            pair_indices = dataset.duplicate_pair_indices[rows]
            pair_indices = pair_indices[pair_indices >= 0]
            pair_count -= len(pair_indices) - _count_distinct(pair_indices)
        unfiltered_count = len(dataset) + dataset.dropped_counts.get("filtered", 0)
        filtered_count = unfiltered_count - counts.event_count
        return DataRecord(
            name=dataset.name,
            index=dataset_index,
            file_hashes=list(dataset.file_hashes),
            hash=dataset.fingerprint.row_hash,
            id_hash=dataset.fingerprint.id_hash,
            **dict(counts),
            pair_count=pair_count,
            dropped_counts={**dataset.dropped_counts, "filtered": filtered_count},
            scale=dataset.scale,
            levels=levels.labels,
            histogram=levels.compute_histogram(dataset.values[rows]).tolist(),
        )


def count_ranking_test_set(test_set: RankingTestSet) -> RankingCounts:
    """Count the users, their lists and their relevant items, and the cold ones among those."""
    counts = RankingCounts(
        user_count=_count_distinct(test_set.dataset_user_indices),
        cold_user_count=int(np.count_nonzero(test_set.history_lengths == 0)),
        relevant_item_count=len(test_set.relevant_items.others),
        cold_item_count=int(np.count_nonzero(test_set.relevant_items.others < 0)),
    )
    if test_set.query_numbers is not None:
        counts.query_count = len(test_set)
    return counts


def _count_events(dataset: Dataset, rows: Array | slice) -> EventCounts:
    user_indices = dataset.user_indices[rows]
    return EventCounts(
        event_count=len(user_indices),
        user_count=_count_distinct(user_indices),
        item_count=_count_distinct(dataset.item_indices[rows]),
    )


def _count_distinct(indices: Array) -> int:
    return int(np.count_nonzero(np.bincount(indices)))
