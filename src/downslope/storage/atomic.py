"""Replace a file all at once or not at all."""

import errno
import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from downslope.storage.partial import clear_abandoned, partial_file


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary path to write to, which takes the place of `path` if the block succeeds.

    A kill, an exception or a full disk leaves the earlier file whole. A symbolic link is followed,
    and an earlier file's permissions are kept. A pipe or device, such as /dev/stdout, cannot be
    replaced, so it is yielded as it is.
    """
    given = Path(path)
    if given.is_dir():
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), str(given))
    if given.exists() and not given.is_file():
        yield given
        return
    target = given.resolve()
    clear_abandoned(target.parent)
    with partial_beside(target) as temporary:
        yield temporary
        _flush(temporary, os.O_RDWR)
        temporary.replace(target)
    with suppress(OSError):  # Windows and some network file systems cannot flush a folder.
        _flush(target.parent, os.O_RDONLY)


@contextmanager
def partial_beside(target: Path) -> Iterator[Path]:
    """Yield an empty file that could replace `target`, or raise the error that says why not."""
    if target.exists() and not os.access(target, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), str(target))
    with ExitStack() as stack:
        try:
            # The suffix stays, because some writers choose their format by it.
            temporary = stack.enter_context(partial_file(target.parent, target.suffix[:16]))
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(target)) from None
        with suppress(OSError):  # There is no earlier file, or the file system has no permissions.
            shutil.copymode(target, temporary)
        yield temporary


def _flush(path: Path, flags: int) -> None:
    descriptor = os.open(path, flags)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
