"""Atomic file writes, validation of output paths, and file hashes."""

import hashlib
import os
import shutil
import sys
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import chain
from pathlib import Path

from cfbench.errors import InputError


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path, and rename it to `path` atomically if the block succeeds.

    If `path` is a symbolic link, its target is replaced. An existing file's permissions are kept.
    """
    target = path.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    # Some writers choose their format by the suffix.
    temporary_path = target.with_name(f".{uuid.uuid4().hex}{path.suffix}")
    try:
        if target.exists():
            # The target may be private, so its new content must be too.
            temporary_path.touch(0o600)
        yield temporary_path
        if target.exists():
            _copy_permissions(target, temporary_path)
        temporary_path.replace(target)
    finally:
        temporary_path.unlink(missing_ok=True)


def _copy_permissions(source: Path, destination: Path) -> None:
    """Copy the group, owner and mode of `source` to `destination`, as far as is permitted."""
    if sys.platform != "win32":
        source_stat = source.stat()
        with suppress(OSError):  # Setting the group needs membership, and the owner needs root.
            os.chown(destination, -1, source_stat.st_gid)
            os.chown(destination, source_stat.st_uid, -1)
    with suppress(PermissionError):  # Some file systems, such as FAT, have no modes.
        shutil.copymode(source, destination)


def compute_file_hash(path: Path) -> str:
    """Return the SHA-256 digest of the file's content, in hexadecimal."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def format_path(path: Path) -> str:
    """Format `path` for a message: relative if it is in the working directory, or else absolute."""
    real_path, cwd = Path(os.path.realpath(path)), Path.cwd()
    return str(real_path.relative_to(cwd) if real_path.is_relative_to(cwd) else real_path)


def validate_output_path(
    output_path: Path,
    *input_paths: Path,
    is_replaceable: Callable[[Path], bool] = lambda _: False,
    force: bool = False,
) -> None:
    """Raise InputError if `output_path` is not writable, or if writing would destroy a user's file.

    Args:
        output_path: The file that will be written.
        input_paths: Files and directories that must not be overwritten, even with `force`.
        is_replaceable: Returns whether an existing file is an earlier output of the same type.
        force: Whether to overwrite a non-empty file that is not replaceable.
    """
    if output_path.exists():
        if any(_contains_file(path, output_path) for path in input_paths):
            raise InputError(
                f"{format_path(output_path)} is also an input, and would be overwritten; choose "
                "another output path"
            )
        if not output_path.is_file():
            raise InputError(
                f"{format_path(output_path)} is not a regular file; choose another output path"
            )
        if output_path.stat().st_size and not force and not _test_file(is_replaceable, output_path):
            raise InputError(
                f"{format_path(output_path)} exists and is not an output of this command, so its "
                "content would be lost. Move it, choose another output path, or overwrite it with "
                "force=True (--force)"
            )
    directory = next(parent for parent in output_path.resolve().parents if parent.exists())
    if not directory.is_dir() or not os.access(directory, os.W_OK):
        raise InputError(
            f"cannot write {format_path(output_path)}: {format_path(directory)} is not a writable "
            "directory"
        )


def _contains_file(path: Path, file: Path) -> bool:
    """Return whether `path` is `file`, or a directory with `file` or a link to it at any depth."""
    return any(entry.exists() and entry.samefile(file) for entry in chain([path], path.rglob("*")))


def _test_file(predicate: Callable[[Path], bool], path: Path) -> bool:
    """Return `predicate(path)`, or False if the predicate cannot read or parse the file."""
    try:
        return predicate(path)
    except OSError, ValueError:
        return False
