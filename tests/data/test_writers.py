from pathlib import Path

import pytest

from tests.data.samples import (
    get_load_error,
)
from tests.support import load_test_dataset

MAGIC_NUMBERS = {
    "gz": b"\x1f\x8b",
    "GZ": b"\x1f\x8b",
    "bz2": b"BZh",
    "lz4": b"\x04\x22\x4d\x18",
    "xz": b"\xfd7zXZ",
    "Zst": b"\x28\xb5\x2f\xfd",
}


@pytest.mark.parametrize("suffix", MAGIC_NUMBERS)
def test_compressed_output_round_trips(cli, suffix):
    path = Path(f"ratings.csv.{suffix}")
    for _ in range(2):  # The second run overwrites the output of the first without --force.
        cli("data", "synth", "-o", path)
    assert path.read_bytes().startswith(MAGIC_NUMBERS[suffix])
    dataset = load_test_dataset(path)
    assert (dataset.name, len(dataset)) == ("ratings", 20_571)
    path.write_bytes(path.read_bytes()[:-1000])
    assert "cannot be read" in get_load_error(path)
