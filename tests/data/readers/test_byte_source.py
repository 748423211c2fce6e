from compression import zstd
from pathlib import Path

import numpy as np

from cfbench.config.data import DataSettings
from cfbench.data.readers.byte_source import to_arrow_reader
from tests.data.samples import (
    EXPECTED_RATINGS,
    HEADER,
    TIMESTAMPED_ROWS,
    format_rows,
    get_load_error,
    write_zip,
)
from tests.support import load_test_dataset, to_rows


def test_zstandard_frames_are_decompressed_and_validated():
    content = format_rows([HEADER, *TIMESTAMPED_ROWS]).encode()
    compressed = zstd.compress(content[:100]) + zstd.compress(content[100:])
    Path("file.csv.zst").write_bytes(compressed)
    assert to_rows(load_test_dataset("file.csv.zst")) == EXPECTED_RATINGS
    assert DataSettings(path="file.csv.zst").display_name == "file"
    Path("file.csv.zst").write_bytes(compressed[:-9])
    assert "truncated" in get_load_error("file.csv.zst")
    Path("file.csv.zst").write_bytes(compressed[:4] + bytes(range(200, 250)))
    assert "corrupt" in get_load_error("file.csv.zst")
    assert "Unpack the zip" in get_load_error(write_zip({"a": compressed}))


def test_arrow_reader_copies_python_bytes():
    content = b"1,2,3"
    buffer = to_arrow_reader(content).read_buffer()
    assert buffer.to_pybytes() == content
    assert buffer.address != np.frombuffer(content, np.uint8).ctypes.data
