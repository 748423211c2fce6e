import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import cfbench
from cfbench.config.data import DataSettings
from cfbench.data.loading import load_dataset
from tests.data.samples import (
    EXPECTED_RATINGS,
    FRAME,
    ROWS,
    TIMESTAMPED_ROWS,
)
from tests.support import load_test_dataset, to_rows


def load_object(data, **settings):
    return load_dataset(DataSettings(path="data", **settings), frame=data)


@pytest.mark.parametrize(
    "data",
    [
        ROWS,
        TIMESTAMPED_ROWS,
        [[*row, None] for row in ROWS],
        FRAME.to_dict("records"),
        list(FRAME.itertuples(index=False)),
        scipy.sparse.csr_array((FRAME["rating"], (FRAME["user"], FRAME["item"]))),
        scipy.sparse.coo_matrix((FRAME["rating"] / 1, (FRAME["user"], FRAME["item"]))),
    ],
)
def test_records_and_sparse_matrices_are_loaded(data):
    assert to_rows(load_object(data)) == EXPECTED_RATINGS


def test_first_record_is_never_a_header():
    assert to_rows(load_object([(0, 1, 2), *ROWS])) == [("0", "1", 2), *EXPECTED_RATINGS]


@pytest.mark.parametrize(
    ("data", "expected_message"),
    [
        ([], "empty"),
        ([(1, 2, 3), (1, 2)], "row 2"),
        (["abc"], "row 1"),
        ([(1, 2, 3), (None, 2, 3)], "user id is empty"),
        ([([1], 2, 3)], "neither text nor numbers"),
        (scipy.sparse.csr_array((2, 2)), "entries"),
        ({1, 2}, "not set"),
    ],
)
def test_invalid_objects_are_rejected(data, expected_message):
    with pytest.raises(cfbench.InputError, match=expected_message):
        load_object(data)


def test_numeric_dataframe_ids_are_converted_to_strings():
    frame = pd.DataFrame({0: [1, 10**17], 1: [2.0, 1e15], 2: np.float32([4.1, 3])})
    assert to_rows(load_test_dataset(frame)) == [
        ("1", "2", 4.1),
        ("100000000000000000", "1000000000000000", 3),
    ]
    with pytest.raises(cfbench.InputError, match="row 2: the user id is empty"):
        load_test_dataset(pd.DataFrame({"user": [1, None], "item": ["a", 2], "rating": [1, 2]}))
