import pandas as pd
import pytest

from tests.data.samples import (
    get_load_error,
)
from tests.support import IMPLICIT, load_test_dataset


@pytest.mark.parametrize("file_format", ["csv", "parquet"])
@pytest.mark.parametrize(
    ("true_value", "false_value"), [(1, 0), (1.0, 0.0), (True, False), ("Yes", "No")]
)
def test_boolean_column_requires_an_explicit_mapping(true_value, false_value, file_format):
    frame = pd.DataFrame(
        {"user": range(300), "item": 7, "liked": [true_value] * 250 + [false_value] * 50}
    )
    getattr(frame, f"to_{file_format}")("log", index=False)
    message = get_load_error("log", **IMPLICIT)
    assert "'liked' is true in 250 of 300 rows" in message
    assert "`columns: {rating: liked}`" in message
    assert len(load_test_dataset("log", columns={"rating": "liked"}, **IMPLICIT)) == 250
    assert len(load_test_dataset("log", columns={"rating": None}, **IMPLICIT)) == 300


@pytest.mark.parametrize("values", [[1] * 300, [0, 1] * 149 + [2, 3]])
def test_constant_and_non_boolean_columns_are_ignored(values):
    assert (
        len(
            load_test_dataset(
                pd.DataFrame({"user": range(300), "item": 7, "x": values}), **IMPLICIT
            )
        )
        == 300
    )
