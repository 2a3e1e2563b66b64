"""Files, pipes and gzip to chunks of bytes."""

import gzip
import io
import os
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import IO, TypeAlias

from downslope._checks import InputError
from downslope.data.limits import require_unpackable

PathLike: TypeAlias = str | os.PathLike[str]

CHUNK_BYTES = 8 << 20
FIRST_BYTES = 1 << 20  # Enough to tell the format by, after which Polars may read the file itself.


@contextmanager
def about(path: PathLike) -> Iterator[None]:
    """Start the message of any bad input or failed read with the file's name."""
    name = "standard input" if path == "-" else os.fspath(path)
    try:
        yield
    except InputError as error:
        error.args = (f"{name}: {error}",)
        raise
    except OSError as error:
        raise InputError(f"{name}: {error.strerror or error}") from None


def read_chunks(path: PathLike, *, in_memory: bool) -> Iterator[bytes]:
    """Yield the bytes of a file, or of standard input for "-", unpacked if they are gzip."""
    with nullcontext(sys.stdin.buffer) if path == "-" else Path(path).open("rb") as file:
        chunk = file.read(min(CHUNK_BYTES, FIRST_BYTES))
        packed = _Counted(chunk, file) if chunk.startswith(b"\x1f\x8b") else None
        stream = file if packed is None else gzip.GzipFile(fileobj=packed)
        size = 0
        try:
            if packed is not None:
                chunk = stream.read(CHUNK_BYTES)
            while chunk:
                size += len(chunk)
                require_unpackable(size, packed.count if packed else size, in_memory=in_memory)
                yield chunk
                chunk = stream.read(CHUNK_BYTES)
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise InputError(f"the gzip file is cut off or damaged ({error})") from None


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
