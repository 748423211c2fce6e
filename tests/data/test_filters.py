import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import cfbench
from cfbench.data.dataset import Dataset
from cfbench.data.filters import compute_k_core_mask
from tests.support import load_test_dataset, to_rows


def test_min_rating_filters_iterate_to_a_fixed_point():
    pairs = ["a1", "a2", "b1", "b2", "c2", "c3", "d3", "d4"]
    frame = pd.DataFrame([(*pair, 1) for pair in pairs], columns=["user", "item", "rating"])
    dataset = load_test_dataset(frame, min_user_ratings=2, min_item_ratings=2)
    assert [user + item for user, item, _ in to_rows(dataset)] == pairs[:4]
    assert dataset.dropped_counts["filtered"] == 4
    with pytest.raises(cfbench.InputError, match="no ratings are left"):
        load_test_dataset(frame, min_user_ratings=3)


@given(
    pairs=st.sets(st.tuples(st.integers(0, 9), st.integers(0, 9)), min_size=1, max_size=60),
    min_counts=st.tuples(st.integers(0, 4), st.integers(0, 4)),
)
def test_k_core_mask_matches_iterative_filtering(pairs, min_counts):
    frame = remaining = pd.DataFrame(sorted(pairs), dtype=np.int32)
    previous_row_count = None
    while len(remaining) != previous_row_count:
        previous_row_count = len(remaining)
        remaining = remaining[(remaining[0].map(remaining[0].value_counts()) >= min_counts[0])]
        remaining = remaining[(remaining[1].map(remaining[1].value_counts()) >= min_counts[1])]
    dataset = Dataset("pairs", None, None, *frame.to_numpy().T, np.ones(len(frame)))
    mask = compute_k_core_mask(dataset, dataset.main_file_rows, min_counts)
    assert np.flatnonzero(mask).tolist() == remaining.index.tolist()
