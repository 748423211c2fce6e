"""Item files: lists of item ids, and catalogues with titles and other metadata columns."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow as pa

from cfbench._io.arrow import build_table, from_numpy, from_strings
from cfbench.data.id_map import IdMap
from cfbench.data.readers.column_mapping import (
    DEFAULT_COLUMN_NAMES,
    FALLBACK_ITEM_NAMES,
    ColumnSpec,
    normalize_column_name,
)
from cfbench.data.readers.format_detection import open_table_path
from cfbench.data.readers.in_memory import open_in_memory_table
from cfbench.data.readers.parsing import encode_id_column, encode_text_column
from cfbench.data.readers.table import InputTable
from cfbench.errors import InputError


def read_item_ids(source: Any, item_column: str | None = None) -> tuple[pa.StringArray, list[str]]:
    """Read a file with one item id per line, or a table with a column of item ids.

    Args:
        source: A path or an in-memory table.
        item_column: The name of the item column in the training file, which is tried first.

    Returns:
        The ids, and the names of the other columns.

    Raises:
        InputError: If the table has a user column, or no unambiguous item column.
    """
    column_spec = replace(_build_column_spec(item_column), is_id_list=True)
    table = _open_table(source, column_spec)
    if column_spec.find_columns_by_name("user", table.header or []):
        raise InputError(
            f"{table.name} has a user column, but an item list applies to all users; "
            "list only the items"
        )
    ids, other_columns = _read_columns(table, column_spec)
    return ids, list(other_columns)


def join_item_details(
    table: pa.Table, join_column: str, source: Any, item_column: str | None = None
) -> tuple[pa.Table, int]:
    """Left-join the metadata columns of the catalogue `source` onto `table`, as text.

    Args:
        table: The table to extend. A metadata column whose name it has is prefixed with "item ".
        join_column: The column of `table` that holds item ids.
        source: A path or an in-memory table.
        item_column: The name of the item column in the training file, which is tried first.

    Returns:
        The joined table, and the number of its distinct items that `source` lacks.
    """
    column_spec = _build_column_spec(item_column)
    ids, metadata_columns = _read_columns(_open_table(source, column_spec), column_spec)
    encoded = table[join_column].dictionary_encode().combine_chunks()
    catalogue_indices = IdMap(ids).get_indices(encoded.dictionary)
    # The modulo maps -1 (not found) to the empty string that is appended to each column.
    rows = from_numpy(catalogue_indices % (len(ids) + 1)).take(encoded.indices)
    columns = {name: table[name] for name in table.column_names}
    for name, values in metadata_columns.items():
        name = f"item {name}" if name in columns else name
        columns[name] = pa.concat_arrays([values, from_strings([""])]).take(rows)
    return build_table(columns), int((catalogue_indices < 0).sum())


def _build_column_spec(item_column: str | None) -> ColumnSpec:
    """Return a spec that finds the item column by `item_column`, or else by the common names."""
    training_names = [normalize_column_name(item_column)] if item_column else []
    names = [training_names, DEFAULT_COLUMN_NAMES["item"], FALLBACK_ITEM_NAMES, ["sku"], ["id"]]
    return ColumnSpec(
        ["item"], default_names={**DEFAULT_COLUMN_NAMES, "item": ()}, fallback_names={"item": names}
    )


def _open_table(source: Any, column_spec: ColumnSpec) -> InputTable:
    if isinstance(source, str | Path):
        return open_table_path(Path(source), None, column_spec)
    return open_in_memory_table(source, column_spec)


def _read_columns(
    table: InputTable, column_spec: ColumnSpec
) -> tuple[pa.StringArray, dict[str, pa.StringArray]]:
    """Return the item ids, and the other columns by name. With no header, the ids are column 0."""
    id_positions = column_spec.find_columns_by_name("item", table.header) if table.header else [0]
    if len(id_positions) != 1:
        raise InputError(
            f"{table.name}: name one column item, item_id or movieId; {table.describe_structure()}"
        )
    positions = [i for i in range(table.column_count) if i not in id_positions] + id_positions
    batches = list(table.iter_batches(positions))
    for batch in batches:
        for row_number, cause in batch.malformed_rows:
            raise InputError(f"{table.format_location(row_number)}: {cause}")
    columns = {}
    for index, position in enumerate(positions):
        chunks = [chunk for batch in batches for chunk in batch.columns[index].chunks]
        encode_column = encode_id_column if position in id_positions else encode_text_column
        try:
            encoded = encode_column(pa.chunked_array(chunks or [from_strings([])]))
        except pa.ArrowNotImplementedError:
            continue  # A nested type, such as a list of tags, cannot be cast to text.
        columns[position] = encoded.unique_values.take(from_numpy(encoded.indices))
    if (ids := columns.pop(id_positions[0], None)) is None:
        raise InputError(f"{table.name}: the item column holds neither text nor numbers")
    return ids, {table.get_column_name(position): values for position, values in columns.items()}
