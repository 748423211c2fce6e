"""Listing of the data files in a zip or a directory, with size limits and without extraction."""

import re
import zipfile
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import IO

from cfbench._io.files import format_path
from cfbench.data.readers.byte_source import (
    READ_ERRORS,
    YELP_IMPORT_HINT,
    ByteSource,
    detect_decompressor,
    translate_read_errors,
)
from cfbench.errors import InputError

ZIP_MAGIC = b"PK\x03\x04"
MAX_FILES = 10_000
MAX_ZIP_BYTES = 2 << 30
MAX_COMPRESSION_RATIO = 100  # Ratings typically compress by a factor of about 5.
RATIO_CHECK_MIN_BYTES = 32 << 20  # Smaller content may have any compression ratio.
_DOCUMENT_PREFIXES = ("readme", "license", "licence")
# These formats keep the files of deleted rows, and only their transaction log identifies them.
_VERSIONED_TABLE_PATTERNS = {
    "Delta Lake": r"(^|/)_delta_log/",
    "Apache Hudi": r"(^|/)\.hoodie/",
    "Apache Iceberg": r"(^|/)metadata/[^/]+\.metadata\.json$",
}


def list_directory_files(directory: Path) -> dict[str, Path]:
    """Return the files that could be tables, keyed by their path relative to `directory`."""
    name = format_path(directory)
    with translate_read_errors(name):
        paths = list(islice(directory.rglob("*"), MAX_FILES + 1))
        _validate_file_count(name, len(paths))
        files = {path.relative_to(directory).as_posix(): path for path in paths if path.is_file()}
        _validate_not_versioned_table(name, files)
        data_files = {
            member_name: path
            for member_name, path in files.items()
            if _is_data_file(member_name, path.stat().st_size)
        }
    if not data_files:
        raise InputError(f"{name}: this is not a regular file, but a directory with no table in it")
    return data_files


def list_zip_members(path: Path, encoding: str | None) -> dict[str, ByteSource]:
    """Return the members of the zip at `path` that could be tables, keyed by member name."""
    name = format_path(path)
    with open_zip(path) as archive:
        _validate_not_versioned_table(name, archive.namelist())
        entries = [
            entry for entry in archive.infolist() if _is_data_file(entry.filename, entry.file_size)
        ]
    hint = "Unpack it, and name the file of ratings"
    validate_uncompressed_size(path, entries, MAX_ZIP_BYTES, hint)
    if not entries:
        raise InputError(f"{name}: there is no table in this zip")
    return {
        entry.filename: ByteSource(
            f"{name} ({entry.filename})", partial(_open_member, path, entry), encoding
        )
        for entry in entries
    }


def is_workbook(path: Path) -> bool:
    """Return whether the zip at `path` is an Office Open XML package."""
    with open_zip(path) as archive:
        return "[Content_Types].xml" in archive.namelist()


def validate_uncompressed_size(
    path: Path, entries: Sequence[zipfile.ZipInfo], max_bytes: int, hint: str
) -> None:
    """Raise InputError if `entries` exceed the limits on count, size or compression ratio.

    The declared sizes can be trusted, because zipfile returns no more of a member than that.

    Args:
        path: The zip file.
        entries: The members that will be read.
        max_bytes: The limit on their total uncompressed size.
        hint: The remedy that ends the error message.
    """
    name = format_path(path)
    _validate_file_count(name, len(entries))
    if "yelp" in path.name.lower():
        hint += YELP_IMPORT_HINT
    total_bytes = sum(entry.file_size for entry in entries)
    ratio_limit_bytes = max(RATIO_CHECK_MIN_BYTES, MAX_COMPRESSION_RATIO * path.stat().st_size)
    if total_bytes > min(max_bytes, ratio_limit_bytes):
        raise InputError(
            f"{name}: it expands to {total_bytes >> 20:,} MB. The limit is {max_bytes >> 20:,} MB, "
            f"and above {RATIO_CHECK_MIN_BYTES >> 20} MB, {MAX_COMPRESSION_RATIO} times the "
            f"compressed size. {hint}"
        )
    # zipfile decompresses other methods without a bound on memory.
    supported_methods = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
    if any(entry.compress_type not in supported_methods for entry in entries):
        raise InputError(f"{name}: unsupported zip compression method; expected Deflate. {hint}")


@contextmanager
def open_zip(path: Path) -> Iterator[zipfile.ZipFile]:
    """Open the zip at `path`, and raise any read error in the block as an InputError."""
    name = format_path(path)
    try:
        with zipfile.ZipFile(path) as archive:
            validate_unique_member_names(archive)
            yield archive
    except InputError:
        raise
    # zipfile raises RuntimeError for encryption, and ValueError for a corrupt central directory.
    except (*READ_ERRORS, RuntimeError, ValueError) as error:
        raise InputError(
            f"{name}: this zip or workbook is corrupt, truncated or encrypted ({error}). "
            "Get a new copy, or save the ratings as CSV"
        ) from None


@contextmanager
def _open_member(path: Path, entry: zipfile.ZipInfo) -> Iterator[IO[bytes]]:
    """Open `entry`. A compressed member is rejected, since it would bypass the size limit."""
    with open_zip(path) as archive, archive.open(entry) as member:
        if detect_decompressor(member):
            raise InputError(
                f"{format_path(path)}: {entry.filename} is itself gzipped or otherwise compressed. "
                "Unpack the zip"
            )
        yield member


def validate_unique_member_names(archive: zipfile.ZipFile) -> None:
    """Raise InputError if two files in `archive` have the same name."""
    name_counts = Counter(name for name in archive.namelist() if not name.endswith("/"))
    for name, count in name_counts.most_common(1):
        if count > 1:
            raise InputError(
                f"{format_path(Path(str(archive.filename)))}: it holds {count} files named "
                f"'{name}'. Unpack the one that you mean, and name that file"
            )


def _validate_not_versioned_table(container_name: str, member_names: Iterable[str]) -> None:
    """Raise InputError if `member_names` include Delta Lake, Hudi or Iceberg metadata."""
    for member_name in member_names:
        for table_format, pattern in _VERSIONED_TABLE_PATTERNS.items():
            if re.search(pattern, member_name):
                raise InputError(
                    f"{container_name}: this is a table of {table_format}, whose files may hold "
                    "rows that were deleted or replaced. Export its current rows as Parquet or "
                    "CSV, in Spark with `table.write.parquet(DIRECTORY)`, and name that export"
                )


def _is_data_file(member_name: str, size_bytes: int) -> bool:
    """Return False for an empty file, a document, or metadata such as _SUCCESS or __MACOSX/."""
    path = PurePosixPath(member_name)
    is_hidden = any(part.startswith((".", "_")) for part in path.parts)
    return size_bytes > 0 and not is_hidden and not path.name.lower().startswith(_DOCUMENT_PREFIXES)


def _validate_file_count(container_name: str, file_count: int) -> None:
    if file_count > MAX_FILES:
        raise InputError(
            f"{container_name}: it holds over {MAX_FILES:,} files, the limit. Name one table"
        )
