"""Check where a run will write before it does any work."""

import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

from downslope._checks import InputError
from downslope.data.arrays import idx_files
from downslope.storage.atomic import partial_beside


def require_writable(outputs: Mapping[str, Path | None], inputs: Iterable[object]) -> None:
    """Refuse outputs, by option, that cannot be written or would replace an input or each other."""
    paths = [os.fspath(given) for given in inputs if isinstance(given, str | os.PathLike)]
    read = {identity for given in paths for identity in _identities(given)}
    taken: dict[Path, str] = {}
    for option, path in outputs.items():
        if path is None or (path.exists() and not path.is_file() and not path.is_dir()):
            continue  # A pipe or a device has nothing to lose.
        if path.is_dir():
            raise InputError(f"{option} {path} is a folder; name a file")
        if path.exists() and _identity(path.stat()) in read:
            raise InputError(f"{option} {path} would overwrite an input; choose another name")
        if (other := taken.setdefault(path.resolve(), option)) != option:
            raise InputError(f"{other} and {option} are the same file, {path}; give each its own")
        if not path.resolve().parent.is_dir():
            raise InputError(f"cannot write {path}: the folder {path.parent} does not exist")
        with writing(path), partial_beside(path.resolve()):
            pass


def _identity(status: os.stat_result) -> tuple[int, int]:
    return status.st_dev, status.st_ino


def _identities(given: str) -> Iterator[tuple[int, int]]:
    with suppress(OSError, InputError):  # The reader has the better message for a missing input.
        if given == "-":
            yield _identity(os.fstat(sys.stdin.fileno()))
        elif Path(given).is_dir():
            yield from (_identity(file.stat()) for file in idx_files(Path(given)).values())
        else:
            yield _identity(Path(given).stat())


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Name the file in the error for a full disk or a refusal."""
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror or error}") from None


def unused(path: Path) -> Path:
    """`path`, or if that exists, the first of name-2, name-3… that does not."""
    numbered = (path.with_stem(f"{path.stem}-{n}") if n > 1 else path for n in count(1))
    return next(candidate for candidate in numbered if not os.path.lexists(candidate))


def new_model_path(data: str) -> Path:
    """A file in the current folder that is named after the data, and does not exist yet."""
    stem = "" if data == "-" else Path(data).resolve().name.partition(".")[0]
    return unused(Path(f"{stem or 'model'}.downslope"))
