"""Saving and loading a model file, including corrupt and tampered ones."""

import pickle
import sys
import zipfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

import cfbench
from cfbench._io.npz import read_npz_arrays, read_npz_header, write_npz
from cfbench.persistence import model_file
from cfbench.persistence.model_file import _compute_checksum

MODEL_PATH = Path("model")


@pytest.fixture(autouse=True)
def model(ratings):
    return cfbench.fit("knn-baseline", data=ratings, save_to=MODEL_PATH)


def tamper_with_model(mutate):
    """Apply `mutate(header, arrays)` to the model file, and recompute its checksum."""
    header, arrays = read_npz_header(MODEL_PATH), read_npz_arrays(MODEL_PATH)
    del header["checksum"]
    mutate(header, arrays)
    write_npz(MODEL_PATH, {**header, "checksum": _compute_checksum(header, arrays)}, arrays)


def test_corrupted_byte_is_rejected_or_does_not_affect_predictions(model, ratings):
    content, expected = MODEL_PATH.read_bytes(), model.predict(ratings)
    rng, rejected_count = np.random.default_rng(0), 0
    boundary_offsets = [*range(0, 120, 3), *range(len(content) - 900, len(content), 9)]
    for offset in [*rng.integers(len(content), size=100), *boundary_offsets]:
        MODEL_PATH.write_bytes(
            content[:offset] + bytes([content[offset] ^ 0x55]) + content[offset + 1 :]
        )
        try:
            assert cfbench.load(MODEL_PATH).predict(ratings).equals(expected)
        except cfbench.InputError:
            rejected_count += 1
    assert rejected_count > 100


@pytest.mark.parametrize("content", [b"", b"user,item\n", pickle.dumps({"a": 1}), None])
def test_non_model_and_truncated_files_are_rejected(cli, content):
    MODEL_PATH.write_bytes(MODEL_PATH.read_bytes()[:5000] if content is None else content)
    assert "damaged, or is not a model" in cli.run_refused("recommend", MODEL_PATH)


def test_newer_format_version_is_rejected(cli):
    tamper_with_model(lambda header, _: header.update(format_version=99))
    assert "newer cfbench" in cli.run_refused("recommend", MODEL_PATH)


def test_load_does_not_import_modules_named_in_the_file(cli):
    Path("untrusted.py").write_text("raise SystemExit(7)")
    tamper_with_model(lambda header, _: header["models"][0].update(name="untrusted:Model"))
    assert "not registered here" in cli.run_refused("recommend", MODEL_PATH)
    assert "untrusted" not in sys.modules


def test_load_does_not_unpickle(cli):
    with zipfile.ZipFile(MODEL_PATH, "a") as archive, archive.open("extra.npy", "w") as member:
        np.save(member, np.array([{}]), allow_pickle=True)
    assert "allow_pickle" in cli.run_refused("recommend", MODEL_PATH)


@pytest.mark.parametrize(
    "mutate",
    [
        lambda _, arrays: arrays["0.ratings_by_y.others"].fill(10**9),
        lambda _, arrays: arrays["shared.histories.others"].fill(-5),
        lambda _, arrays: np.add.at(arrays["0.ratings_by_x.starts"], -1, 2**32),
        lambda _, arrays: arrays.update({"0.residuals_by_y": np.zeros(3)}),
        lambda _, arrays: arrays["user_ids.offsets"].fill(10**8),
        lambda header, _: header["models"][0]["state"].update(predict={"kind": "value"}),
    ],
)
def test_state_that_would_index_out_of_bounds_is_rejected(cli, mutate):
    tamper_with_model(mutate)
    assert "damaged" in cli.run_refused("recommend", MODEL_PATH)


def test_failed_save_keeps_the_existing_file(model, monkeypatch):
    original_contents = {path: path.read_bytes() for path in Path().iterdir()}
    monkeypatch.setattr(np.lib.format, "write_array", lambda *_, **__: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        model.save(MODEL_PATH)
    assert {path: path.read_bytes() for path in Path().iterdir()} == original_contents


def test_load_is_consistent_when_the_file_is_replaced(model, ratings, monkeypatch):
    cfbench.fit("knn-baseline", data=ratings.assign(rating=6 - ratings["rating"]), save_to="refit")

    def replace_and_read(file):
        with suppress(PermissionError):  # Windows cannot replace a file that is open.
            Path("refit").replace(MODEL_PATH)
        return read_npz_arrays(file)

    monkeypatch.setattr(model_file, "read_npz_arrays", replace_and_read)
    assert cfbench.load(MODEL_PATH).predict(ratings).equals(model.predict(ratings))


def test_out_of_memory_is_not_reported_as_damage(cli, monkeypatch):
    def fail_to_allocate(*_):
        raise MemoryError

    monkeypatch.setattr(np.lib.format, "read_array", fail_to_allocate)
    assert "out of memory while loading model" in cli("recommend", MODEL_PATH, status=1).err


def test_corrupt_shape_is_reported_as_damage(cli):
    header = {"descr": "<f8", "fortran_order": False, "shape": (10**15,)}
    with zipfile.ZipFile(MODEL_PATH, "a") as archive, archive.open("extra.npy", "w") as member:
        np.lib.format.write_array_header_1_0(member, header)
    assert "damaged" in cli.run_refused("recommend", MODEL_PATH)


def test_invalid_schema_is_reported_as_damage(cli):
    tamper_with_model(lambda header, _: header["schema"].update(columns=5))
    assert "damaged" in cli.run_refused("recommend", MODEL_PATH)


def test_loaded_ensemble_can_be_pickled(ratings):
    params = {"members": ["baseline-mean", "baseline-als"]}
    cfbench.fit("ensemble-ridge", data=ratings, params=params, save_to="ensemble")
    ensemble = cfbench.load("ensemble")
    assert pickle.loads(pickle.dumps(ensemble)).predict(ratings).equals(ensemble.predict(ratings))
