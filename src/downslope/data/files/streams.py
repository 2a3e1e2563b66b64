"""Files, pipes and gzip to chunks of bytes, and bytes to UTF-8."""

import codecs
import gzip
import io
import os
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import IO, TypeAlias

from downslope._checks import InputError
from downslope.data.files.encodings import likely_encoding
from downslope.data.limits import require_unpackable
from downslope.data.notes import Notes

PathLike: TypeAlias = str | os.PathLike[str]

CHUNK_BYTES = 8 << 20


@contextmanager
def about(path: PathLike) -> Iterator[None]:
    """Start the message of any ValueError or failed read with the file's name."""
    name = "standard input" if path == "-" else os.fspath(path)
    try:
        yield
    except (TypeError, ValueError) as error:
        error.args = (f"{name}: {error}",)  # It keeps its traceback, in case it is a bug.
        raise
    except OSError as error:
        raise InputError(f"{name}: {error.strerror or error}") from None


def read_chunks(path: PathLike, *, in_memory: bool) -> Iterator[bytes]:
    """Yield the bytes of a file, or of standard input for "-", unpacked if they are gzip."""
    if path == "-":
        yield from _unpacked(sys.stdin.buffer, in_memory)
    else:
        with Path(path).open("rb") as file:
            yield from _unpacked(file, in_memory)


def as_utf8(
    chunks: Iterator[bytes], encoding: str | None, expected: str | None, notes: Notes
) -> tuple[str, Iterator[bytes]]:
    """Return the encoding, and the text as UTF-8 with plain line feeds.

    `expected` is the training file's encoding, which tells more than a few rows of a later file.
    """
    first = next(chunks, b"")
    if encoding is None and first.isascii() and b"\0" not in first:
        return "utf-8", _with_line_feeds(chain([first], _after_ascii(chunks, expected, notes)))
    encoding = encoding or likely_encoding(_whole_characters(first), expected)
    return encoding, _with_line_feeds(_transcoded(first, chunks, encoding))


def not_text(encoding: str) -> InputError:
    """The error for bytes that `encoding` cannot decode."""
    return InputError(f"not all of it is {encoding} text; set `encoding`")


class _Counted(io.RawIOBase):
    """A stream, maybe a pipe, with its first bytes put back, that counts what is read."""

    def __init__(self, start: bytes, rest: IO[bytes]) -> None:
        self.count = 0
        self._start = io.BytesIO(start)
        self._rest = rest

    def read(self, size: int = -1) -> bytes:
        data = self._start.read(size) or self._rest.read(size)
        self.count += len(data)
        return data


def _unpacked(file: IO[bytes], in_memory: bool) -> Iterator[bytes]:
    chunk = file.read(CHUNK_BYTES)
    packed = _Counted(chunk, file) if chunk.startswith(b"\x1f\x8b") else None
    stream = file if packed is None else gzip.GzipFile(fileobj=packed)
    size = 0
    try:
        if packed is not None:
            chunk = stream.read(CHUNK_BYTES)
        while chunk:
            size += len(chunk)
            require_unpackable(size, size if packed is None else packed.count, in_memory=in_memory)
            yield chunk
            chunk = stream.read(CHUNK_BYTES)
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(f"the gzip file is cut off or damaged ({error})") from None


def _whole_characters(start: bytes) -> bytes:
    """End a full chunk between two characters, whichever encoding it turns out to be in."""
    if len(start) < CHUNK_BYTES:
        return start
    ends = (end for end in range(len(start), len(start) // 2, -4) if start[end - 1] < 0x30)
    return start[: next(ends, len(start))]


def _after_ascii(chunks: Iterator[bytes], expected: str | None, notes: Notes) -> Iterator[bytes]:
    """ASCII is the same in every code page, so the first chunk that has more decides."""
    for chunk in chunks:
        if chunk.isascii():
            yield chunk
            continue
        if (encoding := likely_encoding(_whole_characters(chunk), expected)) != "utf-8":
            notes.add(f"its first rows are plain ASCII, and later ones are {encoding}")
        yield from _transcoded(chunk, chunks, encoding)


def _transcoded(first: bytes, rest: Iterator[bytes], encoding: str) -> Iterator[bytes]:
    if encoding in ("utf-8", "utf-8-sig"):
        yield from chain([first.removeprefix(codecs.BOM_UTF8)], rest)
        return
    try:
        for text in codecs.iterdecode(chain([first], rest), encoding):
            yield text.encode()
    except UnicodeError:
        raise not_text(encoding) from None


def _with_line_feeds(chunks: Iterator[bytes]) -> Iterator[bytes]:
    after_return = False
    for chunk in chunks:
        rest = chunk.removeprefix(b"\n") if after_return else chunk
        after_return = chunk.endswith(b"\r")
        yield rest.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in rest else rest
