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

_SUFFIX = re.compile(r"(?i)\.(png|jpe?g|jpe|jfif|webp|avif|bmp|tiff?|gif)$")
_SPLIT = re.compile(
    r"(?i)(?:.*[\W_])?(train|val|test)(?:ing|id|idation)?[\W_]?(?:set|data|images)?"
    r"(?P<more>[\W_].+)?"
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
    return not holds_idx_files(given) if given.is_dir() else bool(_SUFFIX.search(given.name))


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
                is_picture = _SUFFIX.search(name) and not _is_hidden(name)
                (pictures if is_picture else others).append(here / name)
        if not pictures:
            raise InputError(
                "the folder has no PNG, JPEG, WebP, AVIF, BMP, TIFF or GIF pictures, and no"
                " MNIST-format images, such as train-images-idx3-ubyte(.gz); for a table, give the"
                " file itself"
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
    labelled = _splits_and_classes([place[depth:] for place in places])
    classes = {label for split, label in labelled if split == "train" and label}
    if not classes:
        raise InputError(
            f"{path}: the pictures have no classes; put each class in its own subfolder"
        )
    # The subfolders of a split that has none of those classes, as in val/images, are no classes.
    usable = {split for split, label in labelled if split and label in classes}
    found: dict[str, LabelledFiles] = defaultdict(lambda: LabelledFiles([], []))
    for file, (split, label) in zip(files, labelled, strict=True):
        part = found[split if label and split in usable else ""]
        part.files.append(file)
        part.labels.append(label)
    notes += _left_out(found[""].files, top, "not in the subfolder of a class")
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


def _splits_and_classes(places: Sequence[tuple[str, ...]]) -> list[tuple[str, str]]:
    """Each picture's split and class. Either is empty if it has none."""
    split_of = _splits(places)
    if not split_of:
        return [("train", as_text(place[0]) if place[1:] else "") for place in places]
    inside = {top: [place[1:] for place in places if place[0] == top] for top in split_of}
    depths = {top: _wrapping_depth(inner) for top, inner in inside.items()}
    # Test pictures may all be of one class, whose folder is then no wrapping.
    deepest = max(depth for top, depth in depths.items() if split_of[top] == "train")
    inner = (place[1 + min(depths.get(place[0], 0), deepest) : -1] for place in places)
    return [
        (split_of.get(place[0], ""), as_text(folders[0]) if folders else "")
        for place, folders in zip(places, inner, strict=True)
    ]


def _splits(places: Sequence[tuple[str, ...]]) -> dict[str, str]:
    """The split that each top folder holds, or nothing if those folders are classes."""
    tops = {place[0] for place in places if place[1:]}
    matches = [match for match in map(_SPLIT.fullmatch, tops) if match]
    # train_dir/ is a split beside val_dir/, but train_station/ alone is a class.
    are_several = len({match[1].lower() for match in matches}) > 1
    splits = {m[0]: m[1].lower() for m in matches if are_several or not m["more"]}
    training = [place for place in places if splits.get(place[0]) == "train"]
    # Beside bus/ and car/, train/ is a class: its pictures are not in subfolders.
    return splits if _mostly_nested(training) or (training and tops == splits.keys()) else {}


def _mostly_nested(places: Sequence[tuple[str, ...]]) -> bool:
    return 2 * sum(len(place) > 2 for place in places) > len(places)


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"


def _left_out(paths: Sequence[Path], top: Path, reason: str) -> list[str]:
    names = [as_text(path.relative_to(top)) for path in paths]
    return [f"left out, as {reason}: {listed(names)}"] if names else []


def _raise(error: OSError) -> None:
    raise InputError(f"{error.filename}: {error.strerror}")
