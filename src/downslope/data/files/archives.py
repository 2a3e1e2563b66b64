"""Open the zip archive that an xlsx or .npz file is, within the limits."""

import lzma
import os
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

from downslope._checks import InputError
from downslope.data.limits import require_unpackable

_DAMAGE = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, OSError, RuntimeError)


@contextmanager
def open_archive(file: IO[bytes]) -> Iterator[zipfile.ZipFile]:
    """Yield the archive. zipfile holds each member to the size and checksum that it claims."""
    size = file.seek(0, os.SEEK_END)
    try:
        with zipfile.ZipFile(file) as archive:
            require_unpackable(sum(member.file_size for member in archive.infolist()), size)
            yield archive
    except InputError:
        raise
    except (*_DAMAGE, ValueError) as error:
        raise InputError(f"it is cut off, damaged or not what its name says ({error})") from None
