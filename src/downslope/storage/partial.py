"""Files that are still being written, and clearing away those whose writers were killed.

Beside each is an empty file that its writer keeps locked. The lock ends with the process.
"""

import os
import re
import secrets
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from shutil import rmtree

_PARTIAL = re.compile(r"(\.partial-[0-9a-f]{16})(-lock|\.[^.]*)?")


@contextmanager
def partial_file(folder: Path, suffix: str) -> Iterator[Path]:
    """Yield a new, empty file, and remove it afterwards if it is still there."""
    while True:
        stem = folder / f".partial-{secrets.token_hex(8)}"
        lock, partial = Path(f"{stem}-lock"), Path(f"{stem}{suffix}")
        holder = lock.open("xb")
        try:
            with holder:
                with suppress(OSError):  # Where there are no locks, nothing is cleared away.
                    _lock(holder.fileno(), wait=True)
                if lock.exists():  # Otherwise another save came by just before it was locked.
                    partial.touch(exist_ok=False)
                    yield partial
                    return
        finally:
            partial.unlink(missing_ok=True)
            with suppress(OSError):
                lock.unlink()


def clear_abandoned(folder: Path) -> None:
    """Remove the partial files in `folder` that nothing is writing."""
    with suppress(OSError), os.scandir(folder) as entries:
        for found in filter(None, [_PARTIAL.fullmatch(entry.name) for entry in entries]):
            with suppress(OSError):  # It is in use, or another user's.
                with suppress(FileNotFoundError):
                    _remove_unless_held(folder / f"{found[1]}-lock")
                (folder / found[0]).unlink()


if sys.platform == "win32":

    def _lock(descriptor: int, wait: bool) -> None:
        """Windows removes no file that is open."""

    def _remove_unless_held(lock: Path) -> None:
        lock.unlink()

else:
    import fcntl

    def _lock(descriptor: int, wait: bool) -> None:
        fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))

    def _remove_unless_held(lock: Path) -> None:
        with lock.open("r+b") as holder:
            _lock(holder.fileno(), wait=False)
            lock.unlink()


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """As `tempfile.TemporaryDirectory`, which takes Windows' refusal for a clash and tries on."""
    folder = Path(tempfile.gettempdir(), f"downslope-{secrets.token_hex(8)}")
    folder.mkdir(mode=0o700)
    try:
        yield folder
    finally:
        rmtree(folder, ignore_errors=True)
