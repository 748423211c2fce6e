"""Row filters: the latest rating of each pair, and the k-core of users and items."""

import numpy as np

from cfbench._arrays import Array, BoolArray, IndexArray, IntArray
from cfbench.data.dataset import Dataset
from cfbench.data.duplicates import find_latest_per_pair, index_duplicate_pairs
from cfbench.data.readers.records import Records
from cfbench.data.sparse import concatenate_ranges, group_rows
from cfbench.errors import InputError


def compute_latest_rating_mask(records: Records) -> BoolArray:
    """Return a mask of each pair's latest rating, where timestamps are unparsable or ambiguous.

    If `records` has no timestamps at all, every row is retained.

    Raises:
        InputError: If a pair's latest rating depends on how the timestamps are interpreted.
    """
    if (
        records.timestamps is None
        or (pairs := index_duplicate_pairs(records.user_indices, records.item_indices)) is None
    ):
        return np.ones(len(records.values), bool)
    is_retained = pairs < 0
    rows = np.flatnonzero(pairs >= 0)
    interpretations = [timestamps[rows] for timestamps in records.timestamps.interpretations]
    # An unparsable timestamp could be the earliest or the latest: both must give the same rating.
    latest_rows, *alternatives = (
        rows[find_latest_per_pair(pairs[rows], np.where(np.isnan(timestamps), fill, timestamps))]
        for timestamps in interpretations
        for fill in (-np.inf, 1e300 / (1 + rows))
    )
    for alternative_rows in alternatives:
        is_conflict = records.values[alternative_rows] != records.values[latest_rows]
        if is_conflict.any():
            user, item = records.get_id_pair(alternative_rows[is_conflict.argmax()])
            example = records.timestamps.error_example[:60]
            raise InputError(
                f"{records.source_name}: user '{user}' rated item '{item}' more than once, and "
                f"times such as '{example}' do not show which is the latest. Set `date_format`, "
                "or correct them. To keep the last in the file, set `columns: {time: null}` "
                "(--columns USER,ITEM,RATING,null)"
            )
    is_retained[latest_rows] = True
    return is_retained


def compute_k_core_mask(
    dataset: Dataset, train_rows: Array, min_rating_counts: tuple[int, int]
) -> BoolArray:
    """Iteratively drop the users and items that have too few distinct pairs in `train_rows`.

    Args:
        dataset: The rows to filter. A dropped item loses its rows outside `train_rows` too, and so
            does a dropped user if `dataset.filters_held_out_users`.
        train_rows: The rows that count towards the minimums.
        min_rating_counts: The minimum number of pairs per user, and per item.

    Returns:
        A mask of the retained rows of `dataset`.
    """
    is_counted, is_retained = np.zeros(len(dataset), bool), np.ones(len(dataset), bool)
    is_counted[dataset.merge_duplicates(train_rows)[0]] = True
    limits = zip((dataset.user_indices, dataset.item_indices), min_rating_counts, strict=True)
    counters = [_RatingCounter(indices, is_counted, n) for indices, n in limits if n > 1]
    # Each iteration checks only the rows that the previous one dropped, so that the total time is
    # linear even if there are many iterations.
    rows = np.arange(len(dataset) if counters else 0)
    while len(rows):
        rows = np.concatenate([counter.pop_rows_below_min_count(rows) for counter in counters])
        rows = np.unique(rows)
        rows = rows[is_retained[rows]]
        is_retained[rows] = False
        for counter in counters:
            np.subtract.at(counter.counts, counter.indices[rows], is_counted[rows].astype(np.int64))
    if not dataset.filters_held_out_users:
        items = dataset.item_indices
        has_item = np.isin(items, items[is_counted & is_retained]) | (min_rating_counts[1] <= 1)
        has_item[train_rows] = False
        is_retained |= has_item
    return is_retained


class _RatingCounter:
    """The number of remaining ratings of each user, or of each item, during k-core filtering."""

    def __init__(self, indices: IndexArray, is_counted: BoolArray, min_count: int) -> None:
        self.indices, self.min_count = indices, min_count
        self.counts = np.bincount(indices, is_counted).astype(np.int64)
        self.indptr, self.rows = group_rows(indices, len(self.counts))

    def pop_rows_below_min_count(self, candidate_rows: IntArray) -> IntArray:
        """Return all rows of each user (or item) of `candidate_rows` that is below `min_count`."""
        candidates = self.indices[candidate_rows]
        dropped = np.unique(candidates[self.counts[candidates] < self.min_count])
        self.counts[dropped] = np.iinfo(np.int64).max  # No later call returns these again.
        return self.rows[concatenate_ranges(self.indptr[dropped], self.indptr[dropped + 1])]
