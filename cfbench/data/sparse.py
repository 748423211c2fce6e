"""The CSR (compressed sparse row) matrices that kernels take."""

from copy import replace
from dataclasses import dataclass
from typing import Any

import numpy as np

from cfbench._arrays import Array, CsrArrays, FloatArray, IndexArray, IntArray, map_chunks


def freeze_array_fields(instance: object, **dtypes: Any) -> None:
    """Convert the named fields of `instance` to read-only contiguous arrays of `dtypes`.

    Models share these arrays, and a kernel is compiled once for each dtype and memory layout.
    """
    for name, dtype in dtypes.items():
        if (value := getattr(instance, name)) is not None:
            array = np.ascontiguousarray(value, dtype).view()
            array.setflags(write=False)
            object.__setattr__(instance, name, array)


def group_rows(group_indices: Array, n_groups: int) -> tuple[IntArray, IntArray]:
    """Sort rows by `group_indices`, with ties in row order.

    Returns:
        (starts, order), such that the rows of group g are `order[starts[g]:starts[g + 1]]`.
    """
    starts = np.zeros(n_groups + 1, np.int64)
    np.cumsum(np.bincount(group_indices, minlength=n_groups), out=starts[1:])
    # Sorting (group, row) packed into one integer is several times faster than a stable argsort.
    keys = map_chunks(
        len(group_indices),
        lambda rows: group_indices[rows].astype(np.int64) << 32 | np.arange(rows.start, rows.stop),
        np.int64,
    )
    keys.sort()
    keys &= 0xFFFFFFFF
    return starts, keys


def concatenate_ranges(starts: IntArray, stops: IntArray) -> IntArray:
    """Concatenate `range(starts[i], stops[i])` for every i."""
    lengths = stops - starts
    return np.asarray(np.arange(lengths.sum()) + np.repeat(stops - lengths.cumsum(), lengths))


@dataclass(frozen=True, eq=False)
class CsrMatrix:
    """A read-only sparse matrix. The entries of row u are at `starts[u]:starts[u + 1]`.

    Rows are not sorted by column: in `Ratings.by_user` and `by_item` they are in training order.
    `len(matrix)` is the number of rows.

    Attributes:
        starts: The offset of each row, followed by the number of entries (scipy's `indptr`, int64).
        others: Each entry's column index, such as the item in a user's row (`indices`, int32).
        values: Each entry's value (`data`, float64). Empty if only the sparsity pattern is stored.
    """

    starts: IntArray
    others: IndexArray
    values: FloatArray

    def __post_init__(self) -> None:
        freeze_array_fields(self, starts=np.int64, others=np.int32, values=np.float64)

    @classmethod
    def from_scipy(cls, sparse_array: Any) -> CsrMatrix:
        """Convert a scipy CSR array. A CSC array gives its transpose."""
        return cls(sparse_array.indptr, sparse_array.indices, sparse_array.data)

    def __len__(self) -> int:
        return len(self.starts) - 1

    @property
    def arrays(self) -> CsrArrays:
        """The tuple (starts, others, values), to pass to a kernel."""
        return self.starts, self.others, self.values

    @property
    def row_lengths(self) -> IntArray:
        """The number of entries in each row."""
        return np.diff(self.starts)

    @property
    def row_indices(self) -> IndexArray:
        """The row of each entry."""
        return self.broadcast_rows(np.arange(len(self), dtype=np.int32))

    def broadcast_rows(self, row_values: Array) -> Array:
        """Repeat each element of `row_values` once for each entry of its row."""
        return np.repeat(row_values, self.row_lengths)

    def sum_rows(self, entry_values: Array) -> Array:
        """Sum `entry_values` within each row. No row may be empty, as in training ratings."""
        return np.add.reduceat(entry_values, self.starts[:-1])

    def compute_row_means(self) -> FloatArray:
        """Return the mean of `values` in each row. No row may be empty."""
        return self.sum_rows(self.values) / self.row_lengths

    def to_scipy(self, entry_values: Array, n_columns: int) -> Any:
        """Return a scipy CSR array with this sparsity pattern, and `entry_values` as its data."""
        from scipy.sparse import csr_array

        starts = self.starts.astype(np.int32)  # Otherwise scipy copies `others` to int64.
        return csr_array((entry_values, self.others, starts), shape=(len(self), n_columns))

    def transpose(self) -> CsrMatrix:
        """Return the transpose of a square matrix."""
        return CsrMatrix.from_scipy(self.to_scipy(self.values, len(self)).tocsc())

    def validate_structure(
        self, n_rows: int, n_columns: int, allow_empty_rows: bool = False
    ) -> None:
        """Raise ValueError unless the arrays form a valid matrix of shape (n_rows, n_columns).

        By default no row may be empty, and `values` may be. `allow_empty_rows` reverses both rules.
        """
        starts, others = self.starts, self.others
        is_ascending = np.greater_equal if allow_empty_rows else np.greater
        if (
            (starts.shape, starts[0], (starts[-1],)) != ((n_rows + 1,), 0, others.shape)
            or self.values.shape not in (others.shape, others.shape if allow_empty_rows else (0,))
            or not is_ascending(starts[1:], starts[:-1]).all()
            or not 0 <= others.min(initial=0) <= others.max(initial=0) < n_columns
        ):
            raise ValueError(
                f"starts, others and values are not a CSR matrix of shape ({n_rows}, {n_columns})"
            )

    def get_entry_indices(self, row_indices: IndexArray) -> tuple[IntArray, IntArray]:
        """Return the length of each row in `row_indices`, and the indices of those rows' entries.

        A negative index selects an empty row.
        """
        starts, stops = (self.starts.take(row_indices + offset, mode="clip") for offset in (0, 1))
        return stops - starts, concatenate_ranges(starts, stops)

    def select_rows(self, row_indices: IndexArray) -> CsrMatrix:
        """Return a matrix of the rows at `row_indices`. A negative index selects an empty row."""
        row_lengths, entry_indices = self.get_entry_indices(row_indices)
        starts = np.append(0, row_lengths.cumsum())
        values = self.values[entry_indices] if len(self.values) else self.values
        return replace(self, starts=starts, others=self.others[entry_indices], values=values)
