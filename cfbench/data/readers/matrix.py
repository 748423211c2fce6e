"""Melting a user-by-item matrix to one row per rated cell."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import override

import numpy as np
import pyarrow as pa

from cfbench._arrays import Array
from cfbench._io.arrow import from_bytes, from_numpy
from cfbench.data.readers.column_mapping import ColumnSpec
from cfbench.data.readers.matrix_margins import find_margin_column, is_margin_name
from cfbench.data.readers.parsing import (
    NA_VALUES,
    cast_to_strings,
    encode_id_column,
    encode_text_column,
    match_values,
    normalize_ids,
    parse_numbers,
)
from cfbench.data.readers.table import Batch, InputTable, TableView
from cfbench.errors import InputError


class MatrixTable(TableView):
    """A long-format view of `wide_table`, whose header holds item ids and first column user ids.

    A cell in `NA_VALUES` or `missing_values` is unrated. Duplicate ids and margins (rows or
    columns of totals) raise InputError, in part only after the last batch.
    """

    def __init__(
        self, wide_table: InputTable, column_spec: ColumnSpec, missing_values: Sequence[float | str]
    ) -> None:
        super().__init__(wide_table)
        self.missing_values = missing_values
        self.unrated_values = [*NA_VALUES, *missing_values]
        self.format_description = f"a user-by-item matrix in {wide_table.format_description}"
        self.header = ["user", "item", "rating"]
        self.column_count = 3
        first_name, *self.item_ids = wide_table.header or [""]
        if not self.item_ids or np.isfinite(parse_numbers(normalize_ids([first_name]))).all():
            raise self._build_error("there is no header of items")
        if column_spec.find_columns_by_name("item", [first_name]):
            cause = f"the first column is '{first_name}', so the rows seem to be items"
            raise self._build_error(cause)
        if user_columns := column_spec.find_columns_by_name("user", self.item_ids):
            raise self._build_error(f"'{self.item_ids[user_columns[0]]}' is not the first column")
        self._validate_ids(self.item_ids, "the header")

    @override
    def get_column_name(self, column_index: int) -> str:
        return ("the first column", "the header", "the cells")[column_index]

    @override
    def iter_batches(self, column_indices: Sequence[int]) -> Iterator[Batch]:
        items = from_bytes([item.encode(errors="surrogatepass") for item in self.item_ids])
        user_ids: list[str] = []
        entries: list[tuple[Array, ...]] = []  # Per batch: rows, columns and values of rated cells.
        # The user is last, because the delimited reader detects empty rows in the last column.
        for batch in self.table.iter_batches([*range(1, len(items) + 1), 0]):
            *item_columns, users = batch.columns
            chunks = [_cast_to_binary(chunk) for column in item_columns for chunk in column.chunks]
            texts, text_indices, _ = encode_text_column(pa.chunked_array(chunks, pa.binary()))
            matched = (value for value in self.missing_values if match_values(texts, [value]).any())
            self.matched_missing_values = {*self.matched_missing_values, *matched}
            index_matrix = text_indices.reshape(len(items), len(users)).T
            rows, columns = np.nonzero(~match_values(texts, self.unrated_values)[index_matrix])
            rated_indices = index_matrix[rows, columns]
            entries.append((rows + len(user_ids), columns, parse_numbers(texts)[rated_indices]))
            unique_users, user_indices, _ = encode_id_column(users)
            user_ids += unique_users.take(from_numpy(user_indices)).to_pylist()
            long_columns = [
                users.take(from_numpy(rows)),
                pa.chunked_array([items.take(from_numpy(columns))]),
                pa.chunked_array([texts.take(from_numpy(rated_indices))]),
            ]
            yield batch.expand_rows([long_columns[index] for index in column_indices], rows)
        self._validate_ids(user_ids, "the first column")
        if entries:
            self._validate_no_margins(user_ids, *map(np.concatenate, zip(*entries, strict=True)))

    def _validate_no_margins(
        self, user_ids: list[str], rows: Array, columns: Array, values: Array
    ) -> None:
        """Raise InputError if the rated cells, in COO format, include a margin row or column."""
        is_number = np.isfinite(values)
        rows, columns, values = rows[is_number], columns[is_number], values[is_number]
        for axis_name, ids, margin_index in [
            ("column", self.item_ids, find_margin_column(rows, columns, values)),
            ("row", user_ids, find_margin_column(columns, rows, values)),
        ]:
            if margin_index is not None:
                raise self._build_error(
                    f"the {axis_name} '{ids[margin_index][:40]}' holds the count, sum or mean of "
                    "the others, so it is an aggregate; delete it"
                )

    def _validate_ids(self, ids: list[str], location: str) -> None:
        """Raise InputError if `ids` have a duplicate, or start or end with a name like "Total"."""
        for verb, edge_ids in (("ends", ids[-1:]), ("starts", ids[:1])):
            for name in filter(is_margin_name, edge_ids):
                cause = f"{location} {verb} with '{name}', which is an aggregate; delete it"
                raise self._build_error(cause)
        for id_text, count in Counter(filter(None, ids)).most_common(1):
            if count > 1:
                raise self._build_error(f"'{id_text[:40]}' is in {location} {count:,} times")

    def _build_error(self, cause: str) -> InputError:
        return InputError(
            f"{self.name}: {cause}; {self.table.describe_structure()}. `layout: matrix` needs "
            "a header that names each item once, and a first column that names each user once"
        )


def _cast_to_binary(values: pa.Array) -> pa.Array:
    return values if pa.types.is_binary(values.type) else cast_to_strings(values).cast(pa.binary())
