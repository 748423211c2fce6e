"""Byte streams of input files: decompression, transcoding to UTF-8 and chunking by line."""

import bz2
import codecs
import gzip
import io
import lzma
import re
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from compression import zstd
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa

from cfbench._io.files import format_path
from cfbench.errors import InputError

MAX_LINE_BYTES = 1 << 20
CHUNK_BYTES = 16 << 20
# The keys are regular expressions for each format's magic number.
_DECOMPRESSORS: dict[bytes, Callable[[Any], Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"\x28\xb5\x2f\xfd": zstd.open,
    rb"\x50\x2a\x4d\x18": zstd.open,  # The skippable frame that pzstd writes before the data.
    rb"BZh[1-9]1AY&SY": bz2.open,
    rb"\xfd7zXZ\x00": lzma.open,
    rb"\x04\x22\x4d\x18": lambda raw: io.BufferedReader(pa.CompressedInputStream(raw, "lz4")),
}
_ENCODING_BY_BOM = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
YELP_IMPORT_HINT = "; for Yelp's download, use `cfbench data yelp`"
READ_ERRORS = (
    OSError,
    EOFError,
    zlib.error,
    zstd.ZstdError,
    lzma.LZMAError,
    zipfile.BadZipFile,
    tarfile.TarError,
)


@dataclass(frozen=True)
class ByteSource:
    """A file, an archive member or a buffer, which can be opened more than once.

    Attributes:
        name: The name of the source in messages.
        opener: Opens the raw bytes as a stream that supports `peek`.
        encoding: The text encoding, or None for UTF-8. A byte order mark overrides it.
    """

    name: str
    opener: Callable[[], AbstractContextManager[IO[bytes]]]
    encoding: str | None = None

    @classmethod
    def from_path(cls, path: Path, encoding: str | None = None) -> ByteSource:
        """Create a source for a regular file. A pipe is rejected: it can be read only once."""
        if path.exists() and not path.is_file():
            raise InputError(f"{format_path(path)}: this is not a regular file; name one")
        return cls(format_path(path), lambda: path.open("rb"), encoding)

    @classmethod
    def from_bytes(cls, name: str, content: bytes) -> ByteSource:
        """Create a source for UTF-8 `content` that is already in memory."""
        return cls(name, lambda: io.BufferedReader(io.BytesIO(content)))

    @contextmanager
    def open_stream(self) -> Iterator[Any]:
        """Open the bytes, decompressing them if needed. A read error becomes an InputError."""
        with translate_read_errors(self.name), self.opener() as raw_stream:
            decompress = detect_decompressor(raw_stream)
            yield decompress(raw_stream) if decompress else raw_stream

    def iter_chunks(self, chunk_size: int) -> Iterator[bytes]:
        """Yield the text as UTF-8, in chunks of whole lines of about `chunk_size` bytes.

        Only a line of over `MAX_LINE_BYTES` is split between chunks.
        """
        with self.open_stream() as stream:
            read = self._create_utf8_reader(stream)
            remainder = b""
            block = read(chunk_size).removeprefix(codecs.BOM_UTF8)
            while block:
                # A final CR may be the first half of a CRLF.
                end = (block.rfind(b"\n") + 1) or (block.rfind(b"\r", 0, -1) + 1) or None
                if end or len(remainder) + len(block) > MAX_LINE_BYTES:
                    yield b"".join([remainder, memoryview(block)[:end]])
                    remainder = block[end:] if end else b""
                else:
                    remainder += block
                block = read(chunk_size)
            if remainder:
                yield remainder

    def _create_utf8_reader(self, stream: Any) -> Callable[[int], bytes]:
        """Return a `read(size)` function that transcodes `stream` to UTF-8."""
        prefix = stream.peek(4)
        bom_encodings = (name for bom, name in _ENCODING_BY_BOM.items() if prefix.startswith(bom))
        default_encoding = None if prefix.startswith(codecs.BOM_UTF8) else self.encoding
        encoding = next(bom_encodings, default_encoding)
        if encoding is None:
            return stream.read  # type: ignore[no-any-return]
        # Undecodable bytes pass through, since they are an error only in a column that is used.
        text_stream = io.TextIOWrapper(stream, encoding, errors="surrogateescape", newline="")
        return lambda size: encode_utf8(text_stream.read(size))


def detect_decompressor(stream: Any) -> Callable[[Any], Any] | None:
    """Return the decompressor that matches the magic number of `stream`, or None."""
    prefix = stream.peek(10)
    matches = (opener for magic, opener in _DECOMPRESSORS.items() if re.match(magic, prefix))
    return next(matches, None)


@contextmanager
def translate_read_errors(source_name: str) -> Iterator[None]:
    """Raise an I/O, decompression or decoding error in the block as an InputError."""
    try:
        yield
    except UnicodeError as error:
        raise InputError(f"{source_name}: cannot be decoded ({error}); check `encoding`") from None
    except READ_ERRORS as error:
        cause = getattr(error, "strerror", None) or f"it is corrupt or truncated ({error})"
        raise InputError(f"{source_name}: cannot be read: {cause}") from None


def to_arrow_reader(content: bytes) -> pa.BufferReader:
    """Return a reader over a copy of `content` that Arrow owns.

    Arrow's threads may release their input after a read has returned. Releasing a Python bytes
    object acquires the GIL, which aborts the process if the interpreter is already exiting.
    """
    buffer = pa.allocate_buffer(len(content))
    pa.FixedSizeBufferWriter(buffer).write(content)
    return pa.BufferReader(buffer)


def decode_utf8(content: bytes) -> str:
    """Decode `content`, keeping invalid bytes as surrogates that `encode_utf8` restores."""
    return content.decode("utf-8", "surrogateescape")


def encode_utf8(text: str) -> bytes:
    """Encode `text`, restoring the invalid bytes that `decode_utf8` escaped."""
    return text.encode("utf-8", "surrogateescape")


def count_lines(chunk: bytes) -> int:
    """Count the line terminators (LF, CRLF or CR) in `chunk`."""
    lone_cr_count = chunk.count(b"\r") - chunk.count(b"\r\n") if b"\r" in chunk else 0
    return int(np.count_nonzero(np.frombuffer(chunk, np.uint8) == ord("\n"))) + lone_cr_count


def validate_line_lengths(source_name: str, chunk: bytes, first_line_number: int) -> None:
    """Raise InputError if a line of `chunk` is longer than `MAX_LINE_BYTES`."""
    start = 0
    while len(chunk) - start > MAX_LINE_BYTES:
        window = (start, start + MAX_LINE_BYTES + 1)
        end = chunk.rfind(b"\n", *window) + 1 or chunk.rfind(b"\r", *window) + 1
        if not end:
            line_number = first_line_number + count_lines(chunk[:start])
            raise InputError(
                f"{source_name}, line {line_number}: longer than the limit of "
                f"{MAX_LINE_BYTES >> 20} MB. The file should hold one record per line"
            )
        start = end
