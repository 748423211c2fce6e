import pytest

from cfbench.data.readers import byte_source
from tests.data.samples import (
    EXPECTED_RATINGS,
    LOG,
    ROWS,
    get_log_error,
    read_log,
    write_frame,
    write_rows,
)
from tests.support import load_test_dataset, to_rows


@pytest.mark.parametrize("chunk_bytes", [64, 1 << 20])
@pytest.mark.parametrize(
    "review", [r'"a \"b\", c"', r'"5\""', '"\\"a\\"\nb"', r'"\"a\" \\"', r'"C:\"']
)
def test_backslash_escapes_and_literal_backslashes_are_parsed(review, chunk_bytes, monkeypatch):
    monkeypatch.setattr(byte_source, "CHUNK_BYTES", chunk_bytes)
    rows = [("user", "text", "item", "rating"), *((u, review, i, r) for u, i, r in ROWS)]
    assert to_rows(load_test_dataset(write_rows(rows))) == EXPECTED_RATINGS


@pytest.mark.parametrize("notes", ["gift wrap: no\ndelivery slot: 1\nbag: paper", "a b 1\n" * 5])
def test_multiline_text_does_not_change_the_separator(notes):
    names = {"user_id": "Buyer code", "item_id": "Line name", "timestamp": "Placed on"}
    frame = LOG.assign(user_id="b" + LOG["user_id"].astype(str), notes=notes).rename(columns=names)
    frame["Placed on"] = "2024-03-01 09:49:00"
    path = write_frame(frame)
    assert "its columns are 'Buyer code', 'Line name', 'Placed on', 'notes'" in get_log_error(path)
    assert len(read_log(path, columns={"user": 1, "item": 2})) == 120
