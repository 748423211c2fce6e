"""Locating Yelp's review and business files in a zip, a tar or a directory, without extraction."""

import re
import tarfile
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO, Any

from cfbench._io.files import format_path
from cfbench.data.readers.archives import ZIP_MAGIC, validate_unique_member_names
from cfbench.data.readers.byte_source import ByteSource, translate_read_errors
from cfbench.errors import InputError

_FILE_NAME_PATTERNS = {
    file_type: re.compile(
        rf"(yelp_(\w+_)?)?{file_type}(s|es)?\.(json|jsonl|csv)(\.gz|\.zst|\.zip)?", re.IGNORECASE
    )
    for file_type in ("review", "business")
}
_TAR_NAME_PATTERN = re.compile(r"[^.].*\.(tar|tgz|tar\.gz|tar\.zst)|yelp_dataset", re.IGNORECASE)


class YelpFiles:
    """A Yelp download, given as one archive, one directory, or the review and business files."""

    def __init__(self, paths: Sequence[Path]) -> None:
        self.paths = paths
        self._open_file_and_size: tuple[IO[bytes], int] | None = None

    def get_source(self, file_type: str) -> ByteSource:
        """Return a source that streams the file of `file_type`: "review" or "business"."""
        path = self._find_path(file_type)
        suffix = "" if _matches_file_type(path.name, file_type) else f" ({file_type} file)"
        return ByteSource(format_path(path) + suffix, partial(self._open_stream, path, file_type))

    def get_read_fraction(self) -> float:
        """Return the read offset in the open file or archive, as a fraction of its size on disk."""
        file, size = self._open_file_and_size or (None, 0)
        return file.tell() / size if file and size and not file.closed else 0.0

    def list_input_paths(self) -> list[Path]:
        """Return `paths`, with each directory replaced by the candidate files under it."""
        files: list[Path] = []
        for path in self.paths:
            if not path.exists():
                raise InputError(f"{format_path(path)}: no such file or directory")
            files += sorted(filter(_is_candidate, path.rglob("*"))) if path.is_dir() else [path]
        return files

    def _find_path(self, file_type: str) -> Path:
        """Return the file of `file_type`, or else the archive that should contain it."""
        files = self.list_input_paths()
        name_matches = [file for file in files if _matches_file_type(file.name, file_type)] or [
            file for file in self.paths if file.is_file() and file_type in file.name.lower()
        ]
        untyped_files = [
            file
            for file in files
            if not any(type_name in file.name.lower() for type_name in _FILE_NAME_PATTERNS)
        ]
        # The complete archive may have been saved under a name such as yelp-reviews.zip.
        candidates = name_matches or untyped_files or list(filter(_is_archive, files))
        if len(candidates) != 1:
            locations = ", ".join(format_path(path) for path in candidates or self.paths)
            cause = "several files could be the" if candidates else "found no"
            raise InputError(
                f"{locations}: {cause} {file_type} file. Name Yelp's zip or tar, or its review and "
                "business files (yelp_academic_dataset_review.json and "
                "yelp_academic_dataset_business.json)"
            )
        return candidates[0]

    @contextmanager
    def _open_stream(self, path: Path, file_type: str) -> Iterator[IO[bytes]]:
        """Open `path`, or its member of `file_type` if it is an archive."""
        with ExitStack() as stack, translate_read_errors(format_path(path)):
            file = stack.enter_context(path.open("rb"))
            self._open_file_and_size = (file, path.stat().st_size)
            is_data_file = file_type in path.name.lower() and not _is_archive(path)
            stream = file if is_data_file else _open_member(file, file_type, stack)
            if stream is None:
                raise InputError(
                    f"{format_path(path)}: expected an archive with a Yelp {file_type} file"
                )
            yield stream


def _matches_file_type(name: str, file_type: str) -> bool:
    """Return whether the last component of `name` is a standard name for `file_type`."""
    return bool(_FILE_NAME_PATTERNS[file_type].fullmatch(PurePosixPath(name).name))


def _is_archive(path: Path) -> bool:
    return path.suffix.lower() == ".zip" or bool(_TAR_NAME_PATTERN.fullmatch(path.name))


def _is_candidate(path: Path) -> bool:
    """Return whether `path` is a file with the name of an archive, review file or business file."""
    return path.is_file() and (
        _is_archive(path)
        or any(_matches_file_type(path.name, file_type) for file_type in _FILE_NAME_PATTERNS)
    )


def _open_member(file: Any, file_type: str, stack: ExitStack) -> IO[bytes] | None:
    """Open the member of `file_type` in the zip or tar `file`, or return None if there is none.

    An archive inside a zip is searched recursively. `stack` closes the archives.
    """
    if file.peek(4).startswith(ZIP_MAGIC):
        archive = stack.enter_context(zipfile.ZipFile(file))
        validate_unique_member_names(archive)
        names = sorted(archive.namelist(), key=lambda name: not _matches_file_type(name, file_type))
        for name in names:
            is_match = _matches_file_type(name, file_type)
            if is_match and not _is_archive(Path(name)):
                return stack.enter_context(archive.open(name))
            if is_match or (_TAR_NAME_PATTERN.fullmatch(Path(name).name) and name[-1] != "/"):
                return _open_member(stack.enter_context(archive.open(name)), file_type, stack)
        return None
    try:
        tar = stack.enter_context(tarfile.open(fileobj=file))  # noqa: SIM115
    except tarfile.ReadError:
        return None
    # Stop at the first match: listing all members of a gzipped tar would decompress all of it.
    for member in tar:
        if member.isfile() and _matches_file_type(member.name, file_type):
            return tar.extractfile(member)
    return None
