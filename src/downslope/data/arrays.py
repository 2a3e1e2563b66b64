"""Read MNIST folders and .npz files as arrays."""

import math
import re
import tokenize
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from downslope._checks import Array, InputError
from downslope.data.files.archives import open_archive
from downslope.data.files.streams import PathLike, about, read_chunks
from downslope.data.limits import MAX_ARRAY_COLUMNS, require_few_columns, require_loadable
from downslope.data.names import resolve_column

__all__ = ["Arrays", "holds_arrays", "read_arrays"]

_IDX_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_IDX_NAME = re.compile(r"(images|labels)([-_.]idx\d)?([-_.]ubyte)?(\.gz)?$", re.I)
_DEPTHS = ("*", "*/*", "*/*/*")
_ROLES = {
    "X": {"x", "data", "features", "images", "image", "imgs", "inputs", "input"},
    "y": {"y", "target", "targets", "labels", "label", "classes", "outputs", "output"},
}
_SPLITS = {"": "train", "train": "train", "training": "train", "test": "test", "t10k": "test"}


class Arrays(NamedTuple):
    """Examples as flat rows in their stored type, and the shape that each had, such as (28, 28)."""

    X: Array
    y: Array | None
    X_test: Array | None
    y_test: Array | None
    item_shape: tuple[int, ...]


def holds_arrays(path: PathLike) -> bool:
    """Whether `path` is for `read_arrays` rather than `read_table`."""
    name = Path(path).name.lower()
    return path != "-" and (Path(path).is_dir() or name.endswith((".npz", "ubyte", "ubyte.gz")))


def read_arrays(path: PathLike, target: str | None = None) -> Arrays:
    """Read a folder of MNIST-format files, one such file of images, or an .npz file.

    `target` names the labels in an .npz file. If there are test examples alone, they become `X`.
    """
    with about(path):
        given = Path(path)
        if given.is_dir():
            found = {role: _read_idx(file) for role, file in idx_files(given).items()}
        elif given.suffix.lower() == ".npz":
            found = _read_npz(given, target)
        else:
            found = {("X", "train"): _read_idx(given)}
            labels = given.with_name(given.name.replace("images", "labels").replace("idx3", "idx1"))
            if labels != given and labels.is_file():
                found["y", "train"] = _read_idx(labels)
        return _assembled(found)


def _assembled(found: Mapping[tuple[str, str], Array]) -> Arrays:
    splits = [split for split in ("train", "test") if ("X", split) in found]
    for role, split in found:
        if split not in splits:
            raise InputError(f"it has {split} labels ({role}), but no {split} examples")
    if len({("y", split) in found for split in splits}) > 1:
        unlabelled = next(split for split in splits if ("y", split) not in found)
        raise InputError(f"it has {unlabelled} examples, but no {unlabelled} labels")
    shapes = [found["X", split].shape[1:] for split in splits]
    if shapes[0] != shapes[-1]:
        raise InputError(
            f"training examples have shape {shapes[0]}, but test examples {shapes[-1]}"
        )
    pairs = [_pair(found["X", split], found.get(("y", split)), split) for split in splits]
    X_test, y_test = pairs[1] if len(pairs) > 1 else (None, None)
    return Arrays(*pairs[0], X_test, y_test, shapes[0])


def _pair(X: Array, y: Array | None, split: str) -> tuple[Array, Array | None]:
    if X.ndim == 0 or X.size == 0:
        raise InputError(f"it has no {split} examples: their shape is {X.shape}")
    require_few_columns("each example", X.size // len(X), MAX_ARRAY_COLUMNS)
    if y is not None:
        if y.ndim not in (1, 2) or len(y) != len(X):
            raise InputError(f"it has {len(X):,} {split} examples, but labels of shape {y.shape}")
        y = y[:, 0] if y.shape[1:] == (1,) else y
    return X.reshape(len(X), -1), y


def holds_idx_files(folder: Path) -> bool:
    """Whether `read_arrays` would find MNIST-format files in a folder."""
    return any(_IDX_NAME.search(f.name) and f.is_file() for p in _DEPTHS for f in folder.glob(p))


def idx_files(folder: Path) -> dict[tuple[str, str], Path]:
    """The files of a set, here or where torchvision and Kaggle put them, up to two folders down."""
    for pattern in _DEPTHS:
        found: dict[tuple[str, str], Path] = {}
        for file in sorted(folder.glob(pattern)):
            match = _IDX_NAME.search(file.name)
            split = re.search("train|t10k|test", file.name, re.I)
            if not match or not split or file.name.startswith(".") or not file.is_file():
                continue
            role = ("X" if match[1].lower() == "images" else "y", _SPLITS[split[0].lower()])
            earlier = found.setdefault(role, file)
            if _set_name(earlier) != _set_name(file):
                raise InputError(
                    f"it holds several data sets ({earlier.relative_to(folder)} and"
                    f" {file.relative_to(folder)}); give a folder that holds one"
                )
        if any(role == "X" for role, _ in found):
            return found
    raise InputError(
        "the folder has no MNIST-format images, such as train-images-idx3-ubyte(.gz); for a table,"
        " give the file itself"
    )


def _set_name(file: Path) -> tuple[Path, str]:
    return file.parent, _IDX_NAME.sub("", file.name)


def _read_idx(file: Path) -> Array:
    with about(file.name):
        chunks = read_chunks(file, in_memory=True)
        content = bytearray(next(chunks, b""))
        if len(content) < 4 or content[:2] != b"\0\0" or content[2] not in _IDX_TYPES:
            raise InputError("not an MNIST-format (IDX) file")
        dtype, start = np.dtype(_IDX_TYPES[content[2]]), 4 + 4 * content[3]
        if not 1 <= content[3] <= 8 or len(content) < start:
            raise InputError("its header is cut off or damaged")
        shape = np.frombuffer(content[4:start], ">u4").tolist()
        size = start + math.prod(shape) * dtype.itemsize
        require_loadable(size)
        # Memory follows the bytes that are there, never the size that the header claims.
        while len(content) <= size and (chunk := next(chunks, None)):
            content += chunk
        if len(content) != size:
            fault = "cut off" if len(content) < size else "longer than it should be"
            raise InputError(f"it is {fault}: its header promises an array of {tuple(shape)}")
        array = np.frombuffer(content, dtype, offset=start).reshape(shape)
        return array.astype(dtype.newbyteorder("="), copy=False)


def _read_npz(path: Path, target: str | None) -> dict[tuple[str, str], Array]:
    with path.open("rb") as file, open_archive(file) as archive:
        members = {m.filename[:-4]: m for m in archive.infolist() if m.filename.endswith(".npy")}
        keys = _npz_roles(list(members), target)
        return {role: _read_npy(archive, members[key]) for role, key in keys.items()}


def _npz_roles(keys: list[str], target: str | None) -> dict[tuple[str, str], str]:
    found = {} if target is None else {("y", "train"): resolve_column(target, keys, "array")}
    for key in keys:
        word = re.sub(r"[\W_]", "", key.lower())
        for role, spellings in _ROLES.items():
            for affix, split in _SPLITS.items():
                named = {word.removeprefix(affix), word.removesuffix(affix)} & spellings
                if named and affix in word and key not in found.values():
                    found.setdefault((role, split), key)
    rest = [key for key in keys if key not in found.values()]
    if not any(role == "X" for role, _ in found):
        if len(rest) == 1:
            found["X", "train"] = rest[0]
        elif keys == ["arr_0", "arr_1"]:
            found = {("X", "train"): keys[0], ("y", "train"): keys[1]}
        else:
            raise InputError(
                f"cannot tell the examples from the labels among the arrays {keys[:12]}; name them"
                " X and y, or x_train, y_train, x_test and y_test"
            )
    return found


def _read_npy(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> Array:
    npy = np.lib.format
    with about(member.filename), archive.open(member) as file:
        try:
            is_old = npy.read_magic(file) == (1, 0)
            read_header = npy.read_array_header_1_0 if is_old else npy.read_array_header_2_0
            shape, _, dtype = read_header(file)
        except (ValueError, TypeError, SyntaxError, tokenize.TokenError):
            raise InputError("its header is damaged") from None
        if dtype.kind not in "biufSUMm":
            found = "Python objects, which only pickle can load" if dtype.hasobject else dtype
            raise InputError(f"it holds {found}; save it as an array of numbers or of str")
        if math.prod(shape) * max(1, dtype.itemsize) != member.file_size - file.tell():
            raise InputError(f"it is cut off or damaged: its header promises an array of {shape}")
        file.seek(0)
        array: Array = npy.read_array(file, allow_pickle=False)
        return array.astype(dtype.newbyteorder("="), copy=False)
