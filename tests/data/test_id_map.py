import pickle
import zlib

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cfbench.data.id_map import IdMap


@given(st.lists(st.integers(0, 400), max_size=60))
def test_get_indices_matches_list_index_for_any_query_size(numbers):
    known_ids = [f"u{number}" for number in range(300, 0, -1)]
    ids = [f"u{number}" for number in numbers]
    expected = [known_ids.index(id_) if id_ in known_ids else -1 for id_ in ids]
    assert IdMap(pa.array(known_ids)).get_indices(pa.array(ids, pa.string())).tolist() == expected


DATASET_IDS = pa.array(["a", "b", "c", "d"])
TRAIN_INDICES = np.array([2, 0, 2, 3, 0], np.int32)  # "b" has no training row.


@pytest.fixture
def id_map():
    return IdMap(pa.array(["c", "a", "d"]))


def compute_expected_hash(id_):
    return zlib.crc32(id_.encode()) // 4 - 2**31


def test_training_ids_are_indexed_in_first_appearance_order():
    id_map, indices = IdMap.from_training_rows(DATASET_IDS, TRAIN_INDICES)
    assert id_map.id_list == ["c", "a", "d"]
    assert (len(id_map), id_map.n_trained, id_map.n_cold) == (3, 3, 0)
    assert indices.tolist() == [1, compute_expected_hash("b"), 0, 2]
    assert id_map.encode(DATASET_IDS).tolist() == indices.tolist()


def test_extend_keeps_trained_indices_and_appends_cold_ids(id_map):
    extended = id_map.extend(pa.array(["z", "a", "b", "z"]))
    assert extended.index_by_id == {"c": 0, "a": 1, "d": 2, "z": 3, "b": 4}
    assert (extended.n_trained, extended.n_cold) == (3, 2)
    extended_twice = extended.extend(pa.array(["y", "b", "c"]))
    assert extended_twice.id_list == ["c", "a", "d", "z", "b", "y"]
    assert (extended_twice.n_trained, extended_twice.n_cold) == (3, 3)
    assert (id_map.id_list, id_map.n_cold) == (["c", "a", "d"], 0)


def test_encode_hashes_cold_and_unknown_ids(id_map):
    extended = id_map.extend(pa.array(["cold"]))
    ids = pa.array(["d", "cold", "unknown", "c"])
    assert extended.get_indices(ids).tolist() == [2, 3, -1, 0]
    expected = [2, compute_expected_hash("cold"), compute_expected_hash("unknown"), 0]
    assert extended.encode(ids).tolist() == expected
    assert id_map.encode(ids).tolist() == expected
    assert extended.encode(ids).dtype == np.int32


def test_decode_returns_trained_and_cold_ids(id_map):
    extended = id_map.extend(pa.array(["cold"]))
    assert extended.decode(np.array([3, 0, 2, 0])).to_pylist() == ["cold", "c", "d", "c"]
    assert extended.decode(np.array([], np.int32)).to_pylist() == []


def test_pickle_keeps_ids_and_cold_count_and_omits_cached_properties(id_map):
    extended = id_map.extend(pa.array(["cold"]))
    assert extended.index_by_id["cold"] == 3  # Populate the cached properties.
    restored = pickle.loads(pickle.dumps(extended))
    assert set(vars(restored)) == {"ids", "n_cold"}
    assert (restored.id_list, restored.n_cold) == (["c", "a", "d", "cold"], 1)


def test_integer_ids_of_mixed_spellings_match_exactly():
    id_map = IdMap(pa.array(["007", "12", "3.0"]))
    assert id_map.get_indices(pa.array(["7", "007", "12", "3"])).tolist() == [-1, 0, 1, -1]
    assert list(id_map.index_by_id) == ["007", "12", "3.0"]
