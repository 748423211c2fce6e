"""Checks that the files of a predefined split do not give a model its own test rows."""

from collections.abc import Mapping
from itertools import combinations, pairwise, starmap

import numpy as np

from cfbench._arrays import Array, IntArray
from cfbench.config.split import format_timestamp
from cfbench.data.dataset import PREDEFINED_PARTS, Dataset
from cfbench.data.duplicates import compute_pair_keys
from cfbench.data.sparse import concatenate_ranges, group_rows
from cfbench.errors import InputError


def validate_predefined_parts(
    dataset: Dataset, file_names: Mapping[str, str], is_sequential: bool, is_per_event: bool
) -> list[str]:
    """Raise InputError if the files of `dataset` overlap, or are out of chronological order.

    Args:
        dataset: The rows of all the files, with `predefined_offsets`.
        file_names: The file of each part that has one, in the order of `PREDEFINED_PARTS`.
        is_sequential: Whether the rows are ordered events, so that a later file can repeat a pair.
        is_per_event: Whether a user's rows in earlier files are the history of their test events.

    Returns:
        Notes for the user.
    """
    files = _PredefinedFiles(dataset, file_names)
    if "history" in file_names:
        files.validate_history_users()
    if is_sequential and dataset.timestamps is None:
        files.validate_sequences()
    else:
        files.validate_pairs(dataset.timestamps if is_sequential else None)
    if is_sequential and (disorder := files.describe_time_disorder()):
        if is_per_event:
            raise InputError(
                f"{disorder}. With `queries: per-event`, the model would know that user's future: "
                "split each user's events by time, or use per-user queries"
            )
        return [f"The files are not in time order, so the task is not a forecast: {disorder}"]
    if not is_per_event:
        return []
    if not len(shared_users := files.find_shared_users("train", "test")):
        return []
    return [
        f"{len(shared_users):,} users of {file_names['test']}, such as "
        f"'{dataset.user_ids[shared_users[0]]}', are also in {file_names['train']}, so their "
        "histories start with those rows. Different sessions need different ids"
    ]


class _PredefinedFiles:
    """The rows of a data set, with the file that each came from."""

    def __init__(self, dataset: Dataset, file_names: Mapping[str, str]) -> None:
        assert dataset.predefined_offsets is not None
        self._dataset, self._file_names = dataset, file_names
        bounds = [0, *dataset.predefined_offsets, len(dataset)]
        self._slices = dict(zip(PREDEFINED_PARTS, starmap(slice, pairwise(bounds)), strict=True))
        self._part_indices = np.arange(len(PREDEFINED_PARTS), dtype=np.int8).repeat(np.diff(bounds))

    def find_shared_users(self, part: str, other_part: str) -> Array:
        users = self._dataset.user_indices
        return np.intersect1d(users[self._slices[part]], users[self._slices[other_part]])

    def validate_history_users(self) -> None:
        if len(shared_users := self.find_shared_users("train", "history")):
            raise InputError(
                f"{self._file_names['history']}: {len(shared_users):,} users of `history`, such as "
                f"'{self._dataset.user_ids[shared_users[0]]}', are also in "
                f"{self._file_names['train']}. `history` is for held-out users, who have no row "
                "in train: move each user's rows to one of the two files"
            )

    def validate_pairs(self, timestamps: Array | None) -> None:
        """Reject a pair that is in two files, unless `timestamps` show that it is a later event."""
        dataset = self._dataset
        pair_keys = compute_pair_keys(dataset.user_indices, dataset.item_indices)
        rows, later_rows = self._find_file_transitions(pair_keys, timestamps)
        if timestamps is not None:
            is_invalid = timestamps[later_rows] <= timestamps[rows]
            rows, later_rows = rows[is_invalid], later_rows[is_invalid]
        if len(rows):
            row = rows[0]
            exception = "" if timestamps is None else ", unless a later file has it at a later time"
            raise InputError(
                f"{self._get_file_name(row)} and {self._get_file_name(later_rows[0])} both hold "
                f"user '{dataset.user_ids[dataset.user_indices[row]]}' with item "
                f"'{dataset.item_ids[dataset.item_indices[row]]}' ({len(rows):,} shared pairs in "
                "all). A model would be scored on pairs that it was given: keep each pair in one "
                f"file{exception}"
            )

    def describe_time_disorder(self) -> str:
        """Describe a user's event that precedes one of theirs in an earlier file, or return ""."""
        dataset = self._dataset
        if (timestamps := dataset.timestamps) is None:
            return ""
        rows, later_rows = self._find_file_transitions(dataset.user_indices, timestamps)
        if not len(invalid := np.flatnonzero(timestamps[later_rows] < timestamps[rows])):
            return ""
        row, later_row = rows[invalid[0]], later_rows[invalid[0]]
        return (
            f"user '{dataset.user_ids[dataset.user_indices[row]]}' has an event at "
            f"{format_timestamp(timestamps[later_row])} in {self._get_file_name(later_row)}, and a "
            f"later one at {format_timestamp(timestamps[row])} in {self._get_file_name(row)} "
            f"({len(invalid):,} such cases in all)"
        )

    def validate_sequences(self) -> None:
        """Reject a file in which each user's line starts with their line of an earlier file."""
        for part, later_part in combinations(self._file_names, 2):
            users = self.find_shared_users(part, later_part)
            starts, lengths, items = self._get_sequences(part, users)
            later_starts, later_lengths, later_items = self._get_sequences(later_part, users)
            if lengths.max(initial=0) < 2 or (later_lengths < lengths).any():
                continue
            prefixes = later_items[concatenate_ranges(later_starts, later_starts + lengths)]
            if np.array_equal(prefixes, items[concatenate_ranges(starts, starts + lengths)]):
                raise InputError(
                    f"{self._file_names[later_part]}: the line of each user who is also in "
                    f"{self._file_names[part]} starts with their whole line of that file. A model "
                    "would be scored on events that it was given: list only the later events"
                )

    def _get_sequences(self, part: str, users: Array) -> tuple[IntArray, IntArray, Array]:
        """Return the offset and length of each of `users` in the items of `part`, and the items."""
        dataset, rows = self._dataset, self._slices[part]
        starts, order = group_rows(dataset.user_indices[rows], len(dataset.user_ids))
        return starts[users], np.diff(starts)[users], dataset.item_indices[rows][order]

    def _find_file_transitions(self, keys: Array, timestamps: Array | None) -> tuple[Array, Array]:
        """Return a key's last row in each file, and its first row in the next file that has it."""
        parts = self._part_indices
        if timestamps is None:
            order = np.argsort(keys, stable=True)
        else:
            order = np.lexsort((timestamps, parts, keys))
        is_transition = (np.diff(keys[order]) == 0) & (np.diff(parts[order]) != 0)
        return order[:-1][is_transition], order[1:][is_transition]

    def _get_file_name(self, row: int) -> str:
        return self._file_names[PREDEFINED_PARTS[self._part_indices[row]]]
