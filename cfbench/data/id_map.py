"""The mapping between ids, which are text, and the integer indices that models use."""

import zlib
from dataclasses import dataclass
from functools import cached_property
from typing import override

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cfbench._arrays import Array, IndexArray, iter_chunks
from cfbench._formatting.text import FORMULA_PREFIX_PATTERN
from cfbench._io.arrow import from_numpy, to_mask, to_numpy

_INTEGER_PATTERN = r"^0*(\d+)(?:\.0)?$"
_NOT_FOUND = from_numpy(np.array([-1], np.int32))[0]


@dataclass(frozen=True, eq=False)
class IdMap:
    """The ids of users, or of items, in index order.

    The set of ids is open. The trained ids come first, so their indices address a model's
    parameters, and `extend` appends cold ids without changing any index.

    Attributes:
        ids: Distinct ids. The index of an id is its position here.
        n_cold: The number of ids at the end of `ids` that have no training row.
    """

    ids: pa.StringArray
    n_cold: int = 0

    @classmethod
    def from_training_rows(
        cls, dataset_ids: pa.StringArray, train_indices: Array
    ) -> tuple[IdMap, IndexArray]:
        """Index the ids of the training rows by first appearance.

        Args:
            dataset_ids: All the user ids, or item ids, of a data set.
            train_indices: The position in `dataset_ids` of each training row's id.

        Returns:
            The map, and `encode(dataset_ids)`, which is computed without hashing the trained ids.
        """
        indices, trained = reindex_by_first_appearance(train_indices, len(dataset_ids))
        return cls(dataset_ids.take(from_numpy(trained))), _hash_unknown_ids(indices, dataset_ids)

    def __len__(self) -> int:
        return len(self.ids)

    @override
    def __reduce__(self) -> tuple[type[IdMap], tuple[pa.StringArray, int]]:
        """Leave the cached properties out of a pickled copy."""
        return IdMap, (self.ids, self.n_cold)

    @property
    def n_trained(self) -> int:
        """The number of ids that have a training row."""
        return len(self.ids) - self.n_cold

    @cached_property
    def id_list(self) -> list[str]:
        """`ids` as Python strings."""
        return list(self.ids.to_pylist())

    @cached_property
    def index_by_id(self) -> dict[str, int]:
        """A dictionary, which looks up a few ids faster than `get_indices` does.

        It also has the plain spelling of ids that `restore_format` would pad or suffix.
        """
        index_by_id = {text: index for index, text in enumerate(self.id_list)}
        if self._integer_format:
            plain_ids = pc.replace_substring_regex(self.ids, _INTEGER_PATTERN, r"\1").to_pylist()
            index_by_id |= {text: index for index, text in enumerate(plain_ids)}
        return index_by_id

    @cached_property
    def _integer_format(self) -> tuple[int, str] | None:
        """The width and suffix of the integer ids, if all are zero-padded or all end in ".0"."""
        if not pc.any(pc.or_(pc.starts_with(self.ids, "0"), pc.ends_with(self.ids, ".0"))).as_py():
            return None
        integers = self.ids.filter(pc.match_substring_regex(self.ids, _INTEGER_PATTERN))
        if not len(integers):
            return None
        if pc.all(pc.match_substring_regex(integers, r"^(0|[1-9]\d*)\.0$")).as_py():
            return 0, ".0"
        widths = pc.utf8_length(integers).unique().to_pylist()
        is_padded = len(widths) == 1 and pc.all(pc.ascii_is_decimal(integers)).as_py()
        return (widths[0], "") if is_padded else None

    def extend(self, ids: pa.Array) -> IdMap:
        """Return a map that also has, as cold ids, those of `ids` that this one lacks."""
        extended = pa.concat_arrays([self.ids, self.restore_format(ids)]).unique()
        return IdMap(extended, len(extended) - self.n_trained)

    def get_indices(self, ids: pa.Array) -> IndexArray:
        """Return the index of each of `ids`, trained or cold, or -1 if the map lacks it."""
        return self._find_exact(self.restore_format(ids))

    def encode(self, ids: pa.Array) -> IndexArray:
        """Return the indices that a model takes: an id that is not trained gets a negative hash."""
        indices = self.get_indices(ids)
        return _hash_unknown_ids(np.where(indices < self.n_trained, indices, np.int32(-1)), ids)

    def decode(self, indices: Array) -> pa.Array:
        """Return the id at each of `indices`, which must not be negative."""
        return self.ids.take(from_numpy(indices))

    def restore_format(self, ids: pa.Array) -> pa.Array:
        """Undo the changes that a CSV round trip makes to `ids`, if more of them then match.

        cfbench puts an apostrophe before an id that looks like a formula. pandas writes an
        integer as 7.0 if its column has an empty cell, and reads 007 as 7. If the map spells all
        its integer ids in one of those two ways, plain integers are given that spelling.
        """
        pattern = rf"^'({FORMULA_PREFIX_PATTERN[1:]})|^(\d+)\.0+$"
        restored = pc.replace_substring_regex(ids, pattern, r"\1\2")
        if self._integer_format:
            width, suffix = self._integer_format
            padded = pc.if_else(
                pc.ascii_is_decimal(restored), pc.ascii_lpad(restored, width, "0"), restored
            )
            restored = pc.replace_substring_regex(padded, r"^(\d+)$", rf"\1{suffix}")
        if restored.equals(ids):
            return ids
        return max(ids, restored, key=lambda texts: int((self._find_exact(texts) >= 0).sum()))

    def _find_exact(self, ids: pa.Array) -> IndexArray:
        if len(ids) < len(self) // 10:  # Hashing these few is faster than hashing the whole map.
            found = np.flatnonzero(to_mask(pc.is_in(self.ids, value_set=ids))).astype(np.int32)
            found_indices = pc.index_in(ids, value_set=self.decode(found))
            return to_numpy(from_numpy(found).take(found_indices).fill_null(_NOT_FOUND))
        return to_numpy(pc.index_in(ids, value_set=self.ids).fill_null(_NOT_FOUND))


def hash_ids(ids: pa.Array) -> IndexArray:
    """Return a negative index for each id, which depends on its text alone.

    It is out of any array's range, so indexing with it by mistake raises IndexError.
    """
    hashes = np.fromiter(map(zlib.crc32, ids.cast(pa.binary()).to_pylist()), np.int64, len(ids))
    return ((hashes >> 2) - 2**31).astype(np.int32)


def _hash_unknown_ids(indices: IndexArray, ids: pa.Array) -> IndexArray:
    """Replace each -1 in `indices`, in place, by its id's negative index from `hash_ids`."""
    unknown = np.flatnonzero(indices < 0)
    indices[unknown] = hash_ids(ids.take(from_numpy(unknown)))
    return indices


def reindex_by_first_appearance(indices: Array, n_ids: int) -> tuple[IndexArray, Array]:
    """Return the new index of each old one (-1 if it is absent), and the old index of each new."""
    first_rows = np.full(n_ids, len(indices), np.int32)
    for rows in iter_chunks(len(indices)):
        np.minimum.at(first_rows, indices[rows], np.arange(rows.start, rows.stop, dtype=np.int32))
    old_indices = indices[np.sort(first_rows[first_rows < len(indices)])]
    new_indices = np.full(n_ids, -1, np.int32)
    new_indices[old_indices] = np.arange(len(old_indices))
    return new_indices, old_indices
