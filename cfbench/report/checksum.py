"""A checksum comment that distinguishes a generated report from a hand-written or edited file."""

import zlib
from pathlib import Path

from cfbench._io.files import write_atomically

_COMMENT_TEMPLATES = {".html": "<!-- {} -->", ".md": "[//]: # ({})", ".tex": "% {}"}


def _append_checksum(text: str, suffix: str) -> str:
    checksum = f"cfbench checksum {zlib.crc32(text.encode()):08x}"
    return f"{text}\n\n{_COMMENT_TEMPLATES[suffix].format(checksum)}\n"


def write_with_checksum(path: Path, text: str) -> None:
    """Write `text` atomically, followed by its checksum in a comment of the file's format."""
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(_append_checksum(text.rstrip(), path.suffix), "utf-8")


def has_valid_checksum(path: Path) -> bool:
    """Return whether the file is unchanged since `write_with_checksum` wrote it."""
    text = path.read_text("utf-8")
    return text == _append_checksum(text.rpartition("\n\n")[0], path.suffix)
