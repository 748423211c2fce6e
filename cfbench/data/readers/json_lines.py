"""Reader for JSON lines. pyarrow parses regular chunks, and the json module the others."""

import json
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any, override

import pyarrow as pa
import pyarrow.json

from cfbench._io.arrow import from_bytes
from cfbench.data.readers import byte_source
from cfbench.data.readers.byte_source import MAX_LINE_BYTES, ByteSource, count_lines, decode_utf8
from cfbench.data.readers.parsing import cast_to_strings, normalize_id
from cfbench.data.readers.table import SAMPLE_ROW_COUNT, Batch, InputTable
from cfbench.errors import InputError

_ARROW_TYPES = {int: pa.int64(), float: pa.float64()}
_OBJECT_TYPE = pa.struct([])
_TEXT_LIST_TYPE = pa.list_(pa.binary())


class JsonLinesTable(InputTable):
    """One JSON object per line. The columns are the keys that occur in the sample records."""

    format_description = "JSON lines"
    header: list[str]

    def __init__(self, source: ByteSource, sample_lines: list[str], preserve_nested: bool) -> None:
        self.source = source
        self.name = source.name
        self.preserve_nested = preserve_nested
        records = list(filter(None, map(_parse_record, sample_lines[:SAMPLE_ROW_COUNT])))
        if not records:
            raise InputError(f"{self.name}: JSON must hold one complete object per line")
        self.sample_records = records
        self.header = list(dict.fromkeys(key for record in records for key in record))
        self.column_count = len(self.header)

    @override
    def get_sample_rows(self) -> list[list[str]]:
        return [
            [normalize_id(record.get(key)) for key in self.header] for record in self.sample_records
        ]

    @override
    def iter_batches(self, column_indices: Sequence[int]) -> Iterator[Batch]:
        keys = [self.header[index] for index in column_indices]
        first_record = self.sample_records[0]
        types = [_ARROW_TYPES.get(type(first_record.get(key)), pa.string()) for key in keys]
        with byte_source.translate_read_errors(self.name):  # A key may not be valid UTF-8.
            schema = pa.schema(zip(keys, types, strict=True))
        parse_options = pyarrow.json.ParseOptions(
            explicit_schema=schema, unexpected_field_behavior="ignore"
        )
        read_options = pyarrow.json.ReadOptions(block_size=2 * MAX_LINE_BYTES)
        nested_types = {key: self._infer_nested_type(key) for key in keys}
        line_number = 1
        for chunk in self.source.iter_chunks(byte_source.CHUNK_BYTES):
            byte_source.validate_line_lengths(self.name, chunk, line_number)
            parse_chunk = partial(_parse_with_json, chunk, line_number, nested_types)
            try:
                table = pyarrow.json.read_json(
                    byte_source.to_arrow_reader(chunk), read_options, parse_options
                )
            except pa.ArrowInvalid:
                yield parse_chunk()
            else:
                columns = [cast_to_strings(column).cast(pa.binary()) for column in table.columns]
                yield Batch(columns, partial(lambda parse: parse().get_line_numbers(), parse_chunk))
            line_number += count_lines(chunk)

    def _infer_nested_type(self, key: str) -> pa.DataType | None:
        """Return the Arrow type of `key` if its sampled values are nested and to be preserved."""
        values = [record.get(key) for record in self.sample_records] if self.preserve_nested else []
        lists = [value for value in values if isinstance(value, list)]
        if any(isinstance(entry, dict) for entries in lists for entry in entries):
            return pa.list_(_OBJECT_TYPE)
        if any(isinstance(value, dict) for value in values):
            return _OBJECT_TYPE
        return _TEXT_LIST_TYPE if lists else None


def open_json_array(source: ByteSource, preserve_nested: bool) -> InputTable:
    """Open a top-level array of objects. It is parsed in memory and converted to JSON lines."""
    try:
        records = json.loads(decode_utf8(b"".join(source.iter_chunks(byte_source.CHUNK_BYTES))))
        lines = [f"{json.dumps(record)}\n" for record in records]
    except (json.JSONDecodeError, RecursionError) as error:
        raise InputError(f"{source.name}: not a complete JSON array ({error})") from None
    lines_source = ByteSource.from_bytes(source.name, "".join(lines).encode())
    table = JsonLinesTable(lines_source, lines, preserve_nested)
    table.format_description = "a JSON array"
    table.record_label = "record"
    return table


def _parse_record(line: str, **number_parsers: Any) -> dict[str, Any] | None:
    """Return the JSON object in `line`, or None. `number_parsers` are passed to `json.loads`."""
    try:
        record = json.loads(line, **number_parsers)
    except ValueError, RecursionError:
        return None
    return record if isinstance(record, dict) else None


def _parse_with_json(
    chunk: bytes, first_line_number: int, nested_types: Mapping[str, pa.DataType | None]
) -> Batch:
    """Parse `chunk` line by line, into a column for each key of `nested_types`."""
    columns: dict[str, list[Any]] = {key: [] for key in nested_types}
    line_numbers: list[int] = []
    malformed_rows: list[tuple[int, str]] = []
    for line_number, line in enumerate(chunk.splitlines(), first_line_number):
        if not line.strip():
            continue
        record = _parse_record(decode_utf8(line), parse_int=str, parse_constant=str)
        if record is None:
            malformed_rows.append((line_number, "this is not one complete JSON object"))
            continue
        line_numbers.append(line_number)
        for key, column in columns.items():
            column.append(record.get(key))
    arrays = [
        pa.chunked_array([_build_array(columns[key], nested_type)])
        for key, nested_type in nested_types.items()
    ]
    return Batch(arrays, lambda: line_numbers, malformed_rows)


def _build_array(values: list[Any], nested_type: pa.DataType | None) -> pa.Array:
    """Convert `values` to an array of `nested_type`, or to a binary array if that is None.

    Objects become empty placeholders, since their column is rejected by its type alone.
    """
    if nested_type is None:
        return from_bytes(list(map(_encode_cell, values)))
    if nested_type != _TEXT_LIST_TYPE:
        return pa.array([{} if nested_type == _OBJECT_TYPE else [{}]] * len(values), nested_type)
    lists = (
        value if isinstance(value, list) else [value] * (value is not None) for value in values
    )
    return pa.array([list(map(_encode_cell, entries)) for entries in lists], nested_type)


def _encode_cell(value: Any) -> bytes:
    return _format_cell(value).encode("utf-8", "surrogatepass")


def _format_cell(value: Any) -> str:
    """Return a scalar as text, a list as its comma-separated strings, and anything else as ""."""
    if isinstance(value, list):
        return ", ".join(entry for entry in value if isinstance(entry, str))
    if isinstance(value, bool | float):
        return normalize_id(value)
    return value if isinstance(value, str) else ""
