import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cfbench.data.readers import dictionary_encoding


@given(st.lists(st.lists(st.text("ab1 é", max_size=4), max_size=20), min_size=1), st.booleans())
def test_partitioned_encoding_preserves_first_appearance_order(chunks, as_bytes):
    arrow_type = pa.binary() if as_bytes else pa.string()
    column = pa.chunked_array([["sliced off", "x"], *chunks], pa.string()).cast(arrow_type)[1:]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(dictionary_encoding, "CHUNK_SIZE", 4)
        values, indices = dictionary_encoding._encode_partitioned(column)
    assert values.to_pylist() == list(dict.fromkeys(column.to_pylist()))
    assert [values[index] for index in indices.tolist()] == list(column)


def test_only_high_cardinality_columns_are_partitioned(monkeypatch):
    partitioned_columns, encode_partitioned = [], dictionary_encoding._encode_partitioned
    monkeypatch.setattr(
        dictionary_encoding,
        "_encode_partitioned",
        lambda c: partitioned_columns.append(c) or encode_partitioned(c),
    )
    for n_ids in (5, 300_007):
        column = pa.chunked_array([[f"u{row * 7919 % n_ids}" for row in range(1_000_000)]])
        values, indices = dictionary_encoding.dictionary_encode_column(column)
        assert (len(values), len(partitioned_columns)) == (n_ids, n_ids > 5)
        assert values.take(indices).equals(column.chunk(0))
