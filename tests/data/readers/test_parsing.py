import uuid
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from cfbench.data.readers.parsing import normalize_ids
from tests.data.samples import (
    ROWS,
    TIMESTAMPED_FRAME,
    get_load_error,
    write_rows,
)
from tests.support import load_test_dataset, to_rows


@pytest.mark.parametrize("dtype", [float, np.float32, object, "category", "Float64"])
def test_float_ids_are_normalized_for_each_dtype(dtype):
    users = pd.Series([1.0, 2.5, 2.0**23]).astype(dtype)
    expected = ["1", "2.5", str(2**23)]
    frame = pd.DataFrame({"user": users, "item": "a", "rating": 1})
    assert load_test_dataset(frame).user_ids.to_pylist() == expected
    assert normalize_ids(users.unique()).to_pylist() == expected


def test_normalize_ids_converts_scalars_to_strings():
    ones = [1, 1.0, np.int8(1), np.float32(1), Decimal("1.0"), " 1 ", np.str_("1"), b"1"]
    others = ["1.0", "007", None, float("nan")]
    assert normalize_ids(ones + others).to_pylist() == ["1"] * len(ones) + ["1.0", "007", "", ""]


@pytest.mark.parametrize(
    ("offset", "dtype"), [(2**53, float), (2**24, np.float32), (2**60, object), (2**60, "category")]
)
def test_float_ids_beyond_exact_integer_range_are_rejected(offset, dtype):
    frame = TIMESTAMPED_FRAME.assign(item=(TIMESTAMPED_FRAME["item"] + float(offset)).astype(dtype))
    assert "too large to be exact" in get_load_error(frame)
    if dtype is not np.float32:
        frame.to_csv("file.csv", index=False)
        write_rows(
            "".join(f'{{"user": {u}, "item": {i + offset}.0, "rating": 1}}\n' for u, i, _ in ROWS),
            "j",
        )
        assert all("rounded" in get_load_error(path) for path in ("file.csv", "j"))
    assert (
        len(load_test_dataset(TIMESTAMPED_FRAME.assign(item=TIMESTAMPED_FRAME["item"] + offset)))
        == 120
    )


def test_parquet_uuids_are_read_as_strings():
    users = [uuid.UUID(int=user << 100) for user, _, _ in ROWS]
    column = pa.array([user.bytes for user in users], pa.uuid())
    pq.write_table(pa.table({**TIMESTAMPED_FRAME, "user": column}), "file.parquet")
    assert [row[0] for row in to_rows(load_test_dataset("file.parquet"))] == list(map(str, users))
