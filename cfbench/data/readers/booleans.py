"""Boolean columns. In an event log, one may mark the rows that are not interactions."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cfbench._arrays import BoolArray, FloatArray
from cfbench.data.readers.parsing import (
    NA_VALUES,
    encode_text_column,
    match_values,
    normalize_ids,
    parse_numbers,
)
from cfbench.data.readers.table import InputTable
from cfbench.errors import InputError

_MIN_SAMPLE_ROWS = 3  # In two rows, a row index column also holds only 0 and 1.


def parse_weights(texts: pa.StringArray) -> FloatArray:
    """Parse `texts` as numbers, with 1 for true or yes, 0 for false or no, and NaN otherwise."""
    weights = parse_numbers(texts)
    lowercase_texts = pc.ascii_lower(texts)
    weights[match_values(lowercase_texts, ["true", "t", "yes", "y"])] = 1
    weights[match_values(lowercase_texts, ["false", "f", "no", "n"])] = 0
    return weights


def validate_no_unused_boolean_column(table: InputTable, column_by_role: dict[str, int]) -> None:
    """Raise InputError if a boolean column outside `column_by_role` is true in only some rows."""
    sample_rows = [row for row in table.get_sample_rows() if len(row) >= table.column_count]
    candidates = [
        index
        for index in range(table.column_count)
        if index not in column_by_role.values()
        and _parse_booleans(normalize_ids(row[index] for row in sample_rows)) is not None
    ]
    if not candidates or len(sample_rows) < _MIN_SAMPLE_ROWS:
        return
    # In a sorted file, the first false value may be far below the sample.
    batches = list(table.iter_batches([*candidates, column_by_role["user"]]))
    for index_in_batch, column_index in enumerate(candidates):
        chunks = [chunk for batch in batches for chunk in batch.columns[index_in_batch].chunks]
        column = encode_text_column(pa.chunked_array(chunks))
        is_true = _parse_booleans(column.unique_values)
        if is_true is None:
            continue
        row_count = len(column.indices)
        true_count = int(column.to_row_mask(is_true).sum())
        if 0 < true_count < row_count:
            selector = table.header[column_index] if table.header else column_index + 1
            raise InputError(
                f"{table.name}: '{table.get_column_name(column_index)}' is true in {true_count:,} "
                f"of {row_count:,} rows, so the others may not be interactions. To count only the "
                f"true rows, set `columns: {{rating: {selector}}}` (--columns USER,ITEM,"
                f"{selector}). To ignore that column, set `columns: {{rating: null}}` "
                "(--columns USER,ITEM,null), or name the weight column there"
            )


def _parse_booleans(texts: pa.StringArray) -> BoolArray | None:
    """Return which `texts` are true, or None unless some are booleans and the others are NA.

    Both 0 and -1 are false.
    """
    weights = parse_weights(texts)
    is_boolean = np.isin(weights, (1, 0, -1))
    if is_boolean.any() and (is_boolean | match_values(texts, NA_VALUES)).all():
        return np.equal(weights, 1)
    return None
