import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import cfbench
from cfbench.data.duplicates import index_duplicate_pairs, merge_duplicate_pairs
from tests.data.samples import load_with_times
from tests.support import load_test_dataset, to_rows


def test_duplicate_pairs_keep_the_latest_rating():
    dataset = load_with_times([30, 20, 10, 20, 5], users="ababc")
    assert to_rows(dataset) == [("a", "x", 1), ("b", "x", 4), ("c", "x", 5)]
    assert dataset.dropped_counts["repeated"] == 2
    frame_without_timestamps = pd.DataFrame({"user": list("aba"), "item": "x", "rating": [1, 2, 3]})
    assert to_rows(load_test_dataset(frame_without_timestamps)) == [("b", "x", 2), ("a", "x", 3)]


@pytest.mark.parametrize("times", [["1/2/2011", "2/1/2011"], ["2011-01-02", ""]])
def test_conflicting_duplicates_with_unusable_timestamps_are_rejected(times):
    with pytest.raises(cfbench.InputError, match="which is the latest"):
        load_with_times(times, users="aa")
    assert len(load_with_times(times, users="aa", ratings=[3, 3])) == 1


# (user, item, timestamp, weight, event bits). Small ranges make duplicates and ties frequent.
ROW_STRATEGY = st.tuples(
    st.integers(0, 3), st.integers(0, 3), st.integers(-2, 2), st.integers(-5, 5), st.integers(0, 15)
)


def merge_with_dict(rows, use_timestamps):
    """Return (latest row index, weight sum, max timestamp, bit union) per pair, in row order."""
    merged = {}
    for index, (user, item, timestamp, weight, bits) in enumerate(rows):
        latest_index, weight_sum, max_timestamp, bit_union = merged.get(
            (user, item), (index, 0, timestamp, 0)
        )
        if not use_timestamps or timestamp >= max_timestamp:
            latest_index = index
        merged[user, item] = (
            latest_index,
            weight_sum + weight,
            max(max_timestamp, timestamp),
            bit_union | bits,
        )
    return sorted(merged.values())


@given(rows=st.lists(ROW_STRATEGY, min_size=1, max_size=60), use_timestamps=st.booleans())
@example(rows=[(0, 1, 0, 1, 1), (1, 0, 0, 2, 2)], use_timestamps=True)
@example(rows=[(0, 0, -1, 1, 1), (0, 0, -1, 2, 3), (0, 0, -2, 4, 4)], use_timestamps=True)
def test_merge_duplicate_pairs_matches_a_dict_implementation(rows, use_timestamps):
    users, items, timestamps, weights, bits = np.array(rows, np.int32).T
    timestamps, weights, bits = (
        timestamps.astype(float),
        weights.astype(float),
        bits.astype(np.uint32),
    )
    expected = merge_with_dict(rows, use_timestamps)
    pair_indices = index_duplicate_pairs(users, items)
    assert (pair_indices is None) == (len(expected) == len(rows))
    if pair_indices is None:
        pair_indices = np.full(len(rows), -1, np.int32)
    reductions = [(weights, np.add), (timestamps, np.maximum), (bits, np.bitwise_or)]
    is_retained, columns = merge_duplicate_pairs(
        pair_indices, reductions, timestamps if use_timestamps else None
    )
    assert list(zip(np.flatnonzero(is_retained), *columns, strict=True)) == expected
    assert [column.dtype for column in columns] == [np.float64, np.float64, np.uint32]
