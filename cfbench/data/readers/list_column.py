"""Exploding a column of item lists to one row per (user, item) pair."""

from collections.abc import Iterator, Sequence
from typing import override

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cfbench._io.arrow import from_numpy, to_numpy
from cfbench.data.readers.adjacency_list import (
    infer_delimiter,
    is_bracketed,
    is_item_list,
    split_items,
)
from cfbench.data.readers.column_mapping import ColumnSpec
from cfbench.data.readers.parsing import encode_id_column
from cfbench.data.readers.table import Batch, InputTable, TableView
from cfbench.errors import InputError


def explode_list_column(table: InputTable, column_spec: ColumnSpec) -> InputTable:
    """Return `table` with its item lists exploded, or unchanged if it has one item per row."""
    column_by_role = column_spec.resolve_table_columns(table)
    user_column, items_column = column_by_role["user"], column_by_role["item"]
    users = table.get_sample_column(user_column)
    item_cells = table.get_sample_column(items_column)
    # In a table with one item per row, a delimiter may be part of an id, such as a title.
    has_row_per_user = len(set(users)) == len(users)
    starts_with_list = any(map(is_bracketed, item_cells[:1]))
    has_lists = starts_with_list or (has_row_per_user and any(map(is_item_list, item_cells)))
    if table.is_text or has_lists:
        return ListColumnTable(table, user_column, items_column, infer_delimiter(item_cells))
    return table


class ListColumnTable(TableView):
    """A view of `table` with one row for each entry of its item lists.

    The lists are Arrow lists, or strings that are split at `item_delimiter`.
    """

    is_long_format = is_exploded = True

    def __init__(
        self,
        table: InputTable,
        user_column_index: int,
        items_column_index: int,
        item_delimiter: str,
    ) -> None:
        super().__init__(table)
        # The user is last, because the delimited reader detects empty rows in the last column.
        self.source_column_indices = [items_column_index, user_column_index]
        self.item_delimiter = item_delimiter
        self.format_description = f"a list for each user in {table.format_description}"
        self.header = ["user", "item"]
        self.column_count = 2

    @override
    def get_column_name(self, column_index: int) -> str:
        return self.table.get_column_name(self.source_column_indices[1 - column_index])

    @override
    def iter_batches(self, column_indices: Sequence[int]) -> Iterator[Batch]:
        for batch in self.table.iter_batches(self.source_column_indices):
            cells, users = batch.columns
            lists = cells.combine_chunks() if is_list_type(cells.type) else self._split_cells(cells)
            lengths = pc.list_value_length(lists).fill_null(0)
            source_rows = np.repeat(np.arange(len(lists)), to_numpy(lengths))
            columns = [users.take(from_numpy(source_rows)), pa.chunked_array([lists.flatten()])]
            yield batch.expand_rows([columns[index] for index in column_indices], source_rows)

    def _split_cells(self, cells: pa.ChunkedArray) -> pa.Array:
        """Split each of `cells` at `item_delimiter` into a list of non-empty item ids."""
        column = encode_id_column(cells)
        if column.is_undecodable.any():
            raise InputError(
                f"{self.name}: '{self.get_column_name(1)}' is not valid in the file's encoding. "
                "Set `encoding` (for example cp1252), or save the file as UTF-8"
            )
        lists = [
            [item for item in split_items(text, self.item_delimiter) if item]
            for text in column.unique_values.to_pylist()
        ]
        return pa.array(lists, pa.list_(pa.string())).take(from_numpy(column.indices))


def is_list_type(data_type: pa.DataType) -> bool:
    return isinstance(data_type, pa.ListType | pa.LargeListType | pa.FixedSizeListType)
