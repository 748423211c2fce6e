"""Loading of the columns that have a role into memory."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa

from cfbench.data.readers.column_mapping import LIST_LAYOUT_HINT, ColumnSpec
from cfbench.data.readers.list_column import is_list_type
from cfbench.data.readers.parsing import EncodedColumn, encode_id_column, encode_text_column
from cfbench.data.readers.table import InputTable
from cfbench.data.readers.timestamps import parse_timestamps
from cfbench.errors import InputError

ID_ROLES = ("user", "item")
# The last column must be one that is never empty, since the delimited reader detects empty rows
# there and then takes its slow path.
_READ_ORDER = ("quantity", "time", "event", *ID_ROLES, "rating")


class LoadedTable:
    """The columns of `table` that have a role, read in full but not yet validated.

    Attributes:
        column_by_role: The column index of each role.
        column_indices: The indices that were passed to `table.iter_batches`.
        columns: The raw column of each role, and the unused quantity column under "quantity".
        encoded_columns: The dictionary-encoded user, item, event and rating columns.
        timestamps: The parsed time column, or None.
        malformed_counts: The number of rows that could not be split into columns, by cause.
        first_malformed_row: The line number and the cause of the first such row, or None.
    """

    def __init__(
        self,
        table: InputTable,
        column_spec: ColumnSpec,
        column_by_role: dict[str, int],
        date_format: str | None,
        quantity_column_index: int | None,
    ) -> None:
        self.table = table
        self.column_spec = column_spec
        self.column_by_role = column_by_role
        index_by_role = dict(column_by_role)
        if quantity_column_index is not None:
            index_by_role["quantity"] = quantity_column_index
        roles = [role for role in _READ_ORDER if role in index_by_role]
        self.column_indices = [index_by_role[role] for role in roles]
        self.malformed_counts: Counter[str] = Counter()
        self.first_malformed_row: tuple[int, str] | None = None
        try:
            self.columns = columns = dict(zip(roles, self._read_columns(), strict=True))
            for role, column in columns.items():
                self._validate_scalar_type(index_by_role[role], role, column.type)
            with ThreadPoolExecutor(2) as pool:
                futures = {
                    role: pool.submit(encode_id_column, columns[role])
                    for role in (*ID_ROLES, "event")
                    if role in columns
                }
                if "rating" in columns:
                    futures["rating"] = pool.submit(encode_text_column, columns["rating"])
                self.timestamps = (
                    parse_timestamps(columns["time"], date_format) if "time" in columns else None
                )
                self.encoded_columns: dict[str, EncodedColumn] = {
                    role: future.result() for role, future in futures.items()
                }
        except pa.ArrowNotImplementedError as error:
            raise InputError(
                f"{table.name}: a column holds neither text nor numbers ({error})"
            ) from None

    def __len__(self) -> int:
        return len(self.columns["user"])

    @property
    def n_malformed(self) -> int:
        """The number of rows that could not be split into columns. `len` excludes them."""
        return self.malformed_counts.total()

    def count_malformed_rows(self, cause: str) -> int:
        """Count the malformed rows with the same `cause`, ignoring its parenthesised details."""
        return self.malformed_counts[_strip_details(cause)]

    def find_line_number(self, row_index: int) -> int:
        """Return the line number of row `row_index`, by parsing the table again."""
        return self.table.find_line_number(row_index, self.column_indices)

    def format_row(self, row_index: int) -> str:
        """Return row `row_index` as it was parsed, such as "user 'u1', item 'i7', rating '4'"."""
        cells = {
            self.column_spec.get_role_label(role): column.get_value(row_index)
            for role, column in self.encoded_columns.items()
        }
        if "time" in self.columns:
            time_cell = self.columns["time"].slice(row_index, 1)
            cells["time"] = encode_text_column(time_cell).get_value(0)
        return ", ".join(f"{label} '{text[:40]}'" for label, text in cells.items())

    def _read_columns(self) -> list[pa.ChunkedArray]:
        """Concatenate the table's batches, and record their malformed rows."""
        chunks_by_column: list[list[pa.Array]] = [[] for _ in self.column_indices]
        for batch in self.table.iter_batches(self.column_indices):
            for chunks, column in zip(chunks_by_column, batch.columns, strict=True):
                chunks += column.chunks
            self.malformed_counts.update(_strip_details(cause) for _, cause in batch.malformed_rows)
            if batch.malformed_rows and not self.first_malformed_row:
                self.first_malformed_row = batch.malformed_rows[0]
        if not any(map(len, chunks_by_column[0])) and not self.n_malformed:
            raise InputError(f"{self.table.name}: there is a header, but no rows below it")
        return [
            pa.chunked_array(chunks, None if chunks else pa.binary()) for chunks in chunks_by_column
        ]

    def _validate_scalar_type(self, column_index: int, role: str, data_type: pa.DataType) -> None:
        """Raise InputError if `data_type` is nested, as lists and objects are."""
        if not pa.types.is_nested(data_type):
            return
        is_list = is_list_type(data_type)
        is_scalar_list = is_list and not pa.types.is_nested(data_type.value_type)
        if is_scalar_list:
            content = "lists"
        else:
            content = "lists of objects" if is_list or self.table.is_exploded else "objects"
        hint = "Flatten the table to one row per event, as pandas.json_normalize does"
        if is_scalar_list and role == "item" and not self.column_spec.is_list_layout:
            hint = LIST_LAYOUT_HINT
        elif role in ("time", "event"):
            hint += f", or set `columns: {{{role}: null}}`"
        raise InputError(
            f"{self.table.name}: '{self.table.get_column_name(column_index)}' holds {content}, "
            f"which are neither text nor numbers. {hint}"
        )


def _strip_details(cause: str) -> str:
    """Remove the parenthesised suffix of `cause`, which differs from row to row."""
    return cause.partition(" (")[0]
