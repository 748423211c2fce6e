"""Readers for DataFrames, sparse matrices and lists of records."""

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, override

import numpy as np
import pyarrow as pa

from cfbench.data.readers.column_mapping import ColumnSpec
from cfbench.data.readers.parsing import normalize_id, normalize_ids
from cfbench.data.readers.table import SAMPLE_ROW_COUNT, Batch, InputTable
from cfbench.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

_LIST_TYPES = (list, np.ndarray)


class DataFrameTable(InputTable):
    """A pandas DataFrame. The default column labels 0, 1, 2, ... count as no header."""

    record_label = "row"

    def __init__(self, frame: pd.DataFrame, name: str, format_description: str) -> None:
        self.frame = frame
        self.name = name
        self.format_description = format_description
        self.column_count = frame.shape[1]
        has_default_labels = np.array_equal(frame.columns, np.arange(self.column_count))
        self.header = None if has_default_labels else list(map(normalize_id, frame.columns))

    @override
    def get_sample_rows(self) -> list[list[str]]:
        head = self.frame.head(SAMPLE_ROW_COUNT).astype(object)
        return [list(map(normalize_id, row)) for row in head.where(head.notna(), None).to_numpy()]

    @override
    def iter_batches(self, column_indices: Sequence[int]) -> Iterator[Batch]:
        try:
            columns = [_to_arrow_column(self.frame.iloc[:, index]) for index in column_indices]
        except (TypeError, UnicodeError, pa.ArrowException) as error:
            raise InputError(
                f"{self.name}: a column holds neither text nor numbers ({error})"
            ) from None
        yield Batch(columns, lambda: range(1, len(self.frame) + 1))


def open_in_memory_table(data: Any, column_spec: ColumnSpec) -> InputTable:
    """Open `data`, which must be a DataFrame, a scipy sparse matrix or a list of records."""
    import pandas as pd
    import scipy.sparse

    if isinstance(data, pd.DataFrame):
        frame = _reset_user_index(data, column_spec) if column_spec.is_matrix_layout else data
        return DataFrameTable(frame, "the DataFrame", "a pandas DataFrame")
    if scipy.sparse.issparse(data):
        return _open_sparse_matrix(data)
    if isinstance(data, list | tuple):
        return _open_record_list(data)
    raise InputError(
        "the data must be a path, a pandas DataFrame, a scipy sparse matrix or a list of "
        f"(user, item, rating) records, not {type(data).__name__}"
    )


def _to_arrow_column(series: pd.Series[Any]) -> pa.ChunkedArray:
    """Convert `series` to Arrow. Periods become start times, and Python objects become strings."""
    import pandas as pd

    if isinstance(series.dtype, pd.PeriodDtype):
        series = series.dt.start_time
    if series.dtype.kind != "O" or isinstance(series.dtype, pd.StringDtype):
        return pa.table({"values": series}).column(0)
    if any(isinstance(cell, _LIST_TYPES) for cell in series.head(SAMPLE_ROW_COUNT)):
        lists = (
            cell if isinstance(cell, _LIST_TYPES) else [cell] * (cell is not None)
            for cell in series.where(series.notna(), None)
        )
        id_lists = [[normalize_id(entry) for entry in entries] for entries in lists]
        return pa.chunked_array([pa.array(id_lists, pa.list_(pa.string()))])
    # Arrow cannot infer one type for a column of mixed Python objects.
    indices, unique_values = pd.factorize(series)
    texts = normalize_ids(unique_values).take(pa.array(indices, mask=indices < 0))
    return pa.chunked_array([texts])


def _reset_user_index(frame: pd.DataFrame, column_spec: ColumnSpec) -> pd.DataFrame:
    """Move the index of `frame` to the first column if it holds the users, as in a pivot table."""
    index = frame.index
    is_default_index = index.name is None and np.array_equal(index, np.arange(len(frame)))
    first_label = list(map(str, frame.columns[:1]))
    if is_default_index or column_spec.find_columns_by_name("user", first_label):
        return frame
    return frame.reset_index(allow_duplicates=True)


def _open_sparse_matrix(matrix: Any) -> InputTable:
    """Return a table of the stored entries of `matrix`, with row and column indices as the ids."""
    import pandas as pd

    if matrix.ndim != 2 or not matrix.nnz:
        raise InputError(
            "the sparse matrix needs a row per user, a column per item and at least one entry, "
            f"got shape {matrix.shape} with {matrix.nnz:,} entries"
        )
    entries = matrix.tocoo()
    values = entries.data.astype(np.uint8) if entries.dtype == bool else entries.data
    frame = pd.DataFrame({"user": entries.row, "item": entries.col, "rating": values})
    table = DataFrameTable(frame, "the sparse matrix", "a scipy sparse matrix")
    table.record_label = "entry"
    table.is_long_format = True
    return table


def _open_record_list(records: Sequence[Any]) -> InputTable:
    """Return a table of `records`, which must all be mappings, or sequences of one length."""
    import pandas as pd

    name = "the list of records"
    if not records:
        raise InputError(f"{name} is empty")
    are_mappings = isinstance(records[0], Mapping)
    for row_number, record in enumerate(records, 1):
        has_expected_type = isinstance(record, Mapping if are_mappings else (tuple, list))
        if not has_expected_type or not (are_mappings or len(record) == len(records[0])):
            raise InputError(
                f"{name}, row {row_number}: got {str(record)[:60]}. Make each record a tuple such "
                "as (user, item, rating), all of one length, or make each a dict"
            )
    # Without dtype=object, a None among long integer ids would round them to floats.
    table = DataFrameTable(pd.DataFrame(list(records), dtype=object), name, "a list of records")
    table.is_long_format = True
    return table
