"""Find the pictures in a folder, and the class and the split that each one's place gives it."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from downslope._checks import InputError
from downslope.data.arrays import holds_idx_files
from downslope.data.files.streams import PathLike, about
from downslope.data.names import listed

__all__ = ["LabelledFiles", "PictureFolder", "find_labelled", "find_pictures", "holds_pictures"]

_SUFFIXES = (".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".webp", ".bmp", ".tif", ".tiff", ".gif")
_SPLIT = re.compile(
    r"(?i)(?:.*[\W_])?(train|val|test)(?:ing|id|idation)?[\W_]?(?:set|data|images)?"
)


class LabelledFiles(NamedTuple):
    files: list[Path]
    labels: list[str]


class PictureFolder(NamedTuple):
    """`test` is empty unless the folder has test pictures of its own. `notes` name all left out."""

    training: LabelledFiles
    test: LabelledFiles
    notes: list[str]


def holds_pictures(path: PathLike) -> bool:
    """Whether `path` is a picture, or a folder other than one of MNIST-format files."""
    given = Path(path)
    return not holds_idx_files(given) if given.is_dir() else given.suffix.lower() in _SUFFIXES


def as_text(name: PathLike) -> str:
    """A name as it is typed: macOS stores Hangul and accents in pieces, and bytes may be stray."""
    return unicodedata.normalize("NFC", os.fsencode(name).decode(errors="replace"))


def find_pictures(path: PathLike) -> tuple[list[Path], list[str]]:
    """Return the pictures at any depth in a folder, by name, and a note of all else in it."""
    if not (top := Path(path)).is_dir():
        return [top], []
    pictures, others, visited = list[Path](), list[Path](), set[Path]()
    with about(path):
        for folder, inner, names in os.walk(top, onerror=_raise, followlinks=True):
            here = Path(folder)
            visited.add(here.resolve())  # Links could lead round in a circle.
            hidden = [n for n in inner if _is_hidden(n) or (here / n).resolve() in visited]
            inner[:] = sorted(set(inner) - set(hidden))
            others += [here / name for name in hidden]
            for name in sorted(names):
                is_picture = name.lower().endswith(_SUFFIXES) and not _is_hidden(name)
                (pictures if is_picture else others).append(here / name)
        if not pictures:
            raise InputError(
                "the folder has no PNG, JPEG, WebP, BMP, TIFF or GIF pictures, and no MNIST-format"
                " images, such as train-images-idx3-ubyte(.gz); for a table, give the file itself"
            )
    return pictures, _left_out(others, top, "hidden, or no picture of a kind that is read")


def find_labelled(path: PathLike) -> PictureFolder:
    """Find the pictures of a folder that has a subfolder for each class.

    Those may be inside train/, test/ and val/. The last is for training too, unless there is no
    test/ with classes in it.
    """
    if not Path(path).is_dir():
        raise InputError(f"{path} is not a folder; give one with a subfolder for each class")
    files, notes = find_pictures(path)
    top, places = Path(path), [file.relative_to(path).parts for file in files]
    depth = _wrapping_depth(places)
    split_of = _splits([place[depth:] for place in places])
    found: dict[str, LabelledFiles] = defaultdict(lambda: LabelledFiles([], []))
    loose = []
    for file, place in zip(files, places, strict=True):
        folders, split = place[depth:-1], "train"
        if split_of and folders:
            folders, split = folders[1:], split_of.get(folders[0], "")
        if folders and split:
            found[split].files.append(file)
            found[split].labels.append(as_text(folders[0]))
        else:
            loose.append(file)
    if not found:
        raise InputError(
            f"{path}: the pictures have no classes; put each class in its own subfolder"
        )
    notes += _left_out(loose, top, "not in the subfolder of a class")
    training, validation, test = found["train"], found["val"], found["test"]
    if not test.files:
        return PictureFolder(training, validation, notes)
    if validation.files:
        notes.append(f"the {len(validation.files):,} validation pictures join those for training")
    joined = LabelledFiles(training.files + validation.files, training.labels + validation.labels)
    return PictureFolder(joined, test, notes)


def _wrapping_depth(places: Sequence[tuple[str, ...]]) -> int:
    """How many folders hold nothing but another folder, as an unpacked archive often does."""
    depth = 0
    while True:
        inner = [place[depth:] for place in places if len(place) > depth + 1]
        if len({place[0] for place in inner}) != 1 or not _mostly_nested(inner):
            return depth
        depth += 1


def _splits(places: Sequence[tuple[str, ...]]) -> dict[str, str]:
    """The split that each top folder holds, or nothing if those folders are classes."""
    matches = {name: _SPLIT.fullmatch(name) for name in {place[0] for place in places}}
    splits = {name: match[1].lower() for name, match in matches.items() if match}
    # Beside bus/ and car/, train/ is a class: its pictures are not in subfolders.
    training = [place for place in places if splits.get(place[0]) == "train"]
    if _mostly_nested(training):
        return splits
    if training and {splits.get(p[0]) for p in places if len(p) > 1} <= {"train", "val", "test"}:
        return splits  # These are no classes either, so every picture lacks one.
    return {}


def _mostly_nested(places: Sequence[tuple[str, ...]]) -> bool:
    return 2 * sum(len(place) > 2 for place in places) > len(places)


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"


def _left_out(paths: Sequence[Path], top: Path, reason: str) -> list[str]:
    names = [as_text(path.relative_to(top)) for path in paths]
    return [f"left out, as {reason}: {listed(names)}"] if names else []


def _raise(error: OSError) -> None:
    raise InputError(f"{error.filename}: {error.strerror}")
