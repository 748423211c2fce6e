import json
from pathlib import Path

import pytest

from tests.data.samples import (
    EXPECTED_LOG_ROWS,
    LOG,
    get_load_error,
    get_log_error,
    read_log,
    write_rows,
)
from tests.support import load_test_dataset, to_rows


@pytest.mark.parametrize("line", [b'{"\xff": 1, "a": 2}', rb'{"a": 1, "\ud800": 2}'])
def test_undecodable_key_error_suggests_encoding(line):
    Path("file.json").write_bytes(line)
    assert "`encoding`" in get_load_error("file.json", layout="matrix")


def test_integral_float_ids_equal_integer_ids():
    users = [1, 1.0, 9780000000001.0]
    for order in (users, users[::-1]):
        write_rows(
            "".join(f'{{"user": {u}, "item": {n}, "rating": 1}}\n' for n, u in enumerate(order))
        )
        assert sorted(load_test_dataset("file.csv").user_ids.to_pylist()) == ["1", "9780000000001"]


@pytest.mark.parametrize("indent", [None, 2])
def test_json_array_is_read_and_validated(indent):
    records = LOG.to_dict("records")
    events = read_log(write_rows(json.dumps(records, indent=indent), "log.json"))
    assert (to_rows(events), events.timestamps.tolist()) == (
        EXPECTED_LOG_ROWS,
        LOG["timestamp"].tolist(),
    )
    records[4]["item_id"] = None
    path = write_rows(json.dumps(records, indent=indent), "log.json")
    assert "record 5: the item id is empty" in get_log_error(path)
    assert "not a complete JSON array" in get_log_error(write_rows(Path(path).read_text()[:-9]))
