"""Archives of arrays with a JSON header, in numpy's .npz format. Nothing is ever unpickled."""

import encodings.cp437  # noqa: F401  (or zipfile would import it in a worker thread)
import json
import math
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any

import numpy as np

from cfbench._arrays import CHUNK_SIZE, Array
from cfbench._io.files import write_atomically

_HEADER_NAME = "header.json"
# The exceptions that zipfile, numpy and json raise for a corrupt or truncated archive.
CORRUPT_ARCHIVE_ERRORS = (
    OSError, ValueError, KeyError, EOFError, RuntimeError, SyntaxError, TypeError,
    TokenError, zipfile.BadZipFile, zlib.error,
)  # fmt: skip


def write_npz(path: Path, header: Mapping[str, Any], arrays: Mapping[str, Array]) -> None:
    """Write `header`, as JSON, and `arrays` to an uncompressed archive, atomically."""
    with write_atomically(path) as temporary_path, zipfile.ZipFile(temporary_path, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_HEADER_NAME), json.dumps(header))
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


def read_npz_header(file: Path | IO[bytes]) -> Any:
    """Return the archive's parsed JSON header, without reading its arrays."""
    with _open_archive(file) as archive:
        return json.loads(archive.read(_HEADER_NAME))


def read_npz_arrays(file: Path | IO[bytes]) -> dict[str, Array]:
    """Return the archive's arrays by name, verifying their sizes and zip checksums."""
    arrays = {}
    with _open_archive(file) as archive:
        for name in set(archive.namelist()) - {_HEADER_NAME}:
            with archive.open(name) as member:
                # numpy allocates the declared shape, so a corrupt one would raise MemoryError.
                np.lib.format.read_magic(member)
                shape, _, dtype = np.lib.format.read_array_header_1_0(member)
                if math.prod(shape) * dtype.itemsize > archive.getinfo(name).compress_size:
                    raise ValueError(f"{name} has too few bytes for its shape {shape}")
                member.seek(0)
                arrays[name.removesuffix(".npy")] = np.lib.format.read_array(member)
                if member.read(1):
                    raise ValueError(f"{name} has too many bytes for its shape {shape}")
    return arrays


class LazyNpzReader:
    """Reads arrays on demand from an archive that this process wrote, without size checks."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with _open_archive(path) as archive:
            self._member_names = archive.namelist()

    def __contains__(self, name: str) -> bool:
        return f"{name}.npy" in self._member_names

    def __getitem__(self, name: str) -> Array:
        with _open_archive(self.path) as archive, archive.open(f"{name}.npy") as member:
            return np.asarray(np.lib.format.read_array(member))

    def iter_chunks(self, name: str, chunk_size: int = CHUNK_SIZE) -> Iterator[Array]:
        """Yield the one-dimensional array `name` in chunks of at most `chunk_size` elements."""
        with _open_archive(self.path) as archive, archive.open(f"{name}.npy") as member:
            np.lib.format.read_magic(member)
            *_, dtype = np.lib.format.read_array_header_1_0(member)
            while content := member.read(chunk_size * dtype.itemsize):
                yield np.frombuffer(content, dtype)


def _open_archive(file: Path | IO[bytes]) -> zipfile.ZipFile:
    """Open `file` for reading. Raise ValueError for a compressed member: it may be a zip bomb."""
    archive = zipfile.ZipFile(file)
    if any(member.compress_type != zipfile.ZIP_STORED for member in archive.infolist()):
        archive.close()
        raise ValueError("the archive is compressed, and cfbench writes only uncompressed archives")
    return archive
