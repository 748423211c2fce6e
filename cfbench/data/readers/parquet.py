"""Reader for Parquet files."""

import io
import os
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, override

import pyarrow as pa

from cfbench._io.arrow import from_numpy
from cfbench.data.readers.byte_source import ByteSource, to_arrow_reader
from cfbench.data.readers.dictionary_encoding import dictionary_encode_column
from cfbench.data.readers.parsing import normalize_id, normalize_ids
from cfbench.data.readers.table import SAMPLE_ROW_COUNT, Batch, InputTable
from cfbench.errors import InputError


class ParquetTable(InputTable):
    """A Parquet file, read as one batch whose columns keep their types."""

    format_description = "Parquet"
    record_label = "row"
    uses_encoding = False
    header: list[str]

    def __init__(self, source: ByteSource) -> None:
        self.source = source
        self.name = source.name
        with self._open_file() as file:
            self.header = file.schema_arrow.names
        self.column_count = len(self.header)

    @override
    def get_sample_rows(self) -> list[list[str]]:
        with self._open_file() as file:
            first_batch = next(file.iter_batches(SAMPLE_ROW_COUNT), None)
            columns = first_batch.columns if first_batch else []
            text_columns = [map(normalize_id, column.to_pylist()) for column in columns]
            return list(map(list, zip(*text_columns, strict=True)))

    @override
    def iter_batches(self, column_indices: Sequence[int]) -> Iterator[Batch]:
        names = [self.header[index] for index in column_indices]
        with self._open_file() as file:
            table = file.read(names)
            metadata = (file.schema_arrow.pandas_metadata or {}).get("columns", [])
            dtypes = {column.get("name"): str(column.get("numpy_type")) for column in metadata}
            columns = [_convert_extension_type(table[name], dtypes.get(name, "")) for name in names]
        yield Batch(columns, lambda: range(1, len(table) + 1))

    @contextmanager
    def _open_file(self) -> Iterator[Any]:
        """Open the source as a `ParquetFile`, and raise a parsing error as an InputError."""
        import pyarrow.parquet

        with self.source.open_stream() as stream:
            # Arrow's threads must hold no Python object: see `to_arrow_reader`.
            if isinstance(getattr(stream, "raw", None), io.FileIO):
                arrow_file = pa.OSFile(os.fsencode(stream.name))
            else:
                arrow_file = to_arrow_reader(stream.read())
            with arrow_file:
                try:
                    yield pyarrow.parquet.ParquetFile(arrow_file)
                except (pa.ArrowException, KeyError, ValueError, OverflowError) as error:
                    raise InputError(f"{self.name}: not a valid Parquet file ({error})") from None


def _convert_extension_type(column: pa.ChunkedArray, pandas_dtype: str) -> pa.ChunkedArray:
    """Convert UUIDs to strings and pandas periods to start times. Other types are unchanged."""
    if column.type == pa.uuid():
        unique_values, indices = dictionary_encode_column(column.cast(column.type.storage_type))
        uuids = (value and uuid.UUID(bytes=value) for value in unique_values.to_pylist())
        return pa.chunked_array([normalize_ids(uuids).take(from_numpy(indices))])
    if pandas_dtype.startswith("period["):
        import pandas as pd

        ordinals = column.cast(pa.int64()).fill_null(pd.NaT.value).to_numpy()
        periods = pd.PeriodIndex.from_ordinals(ordinals, freq=pandas_dtype[len("period[") : -1])
        return pa.chunked_array([pa.array(periods.start_time)])
    return column
