"""The file format: safetensors, with a version, a checksum and JSON metadata in its header."""

import hashlib
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors
import safetensors.numpy

from downslope._checks import Array, InputError, InputTypeError
from downslope.storage.atomic import replacing
from downslope.storage.partial import scratch_folder

FORMAT_VERSION = 3
MAX_FILE_BYTES = 16 << 30

# One header entry holds everything: safetensors writes several in a random order, and the same
# model should give the same bytes.
_ENTRY = "downslope"
_SIGNATURE = b'{"__metadata__":{"downslope":'
_LENGTH_BYTES = 8
_SIGNS_OF_DAMAGE = (
    safetensors.SafetensorError,
    ValueError,
    KeyError,
    TypeError,
    AttributeError,
    RecursionError,
)


class StoredFile(NamedTuple):
    arrays: dict[str, Array]
    metadata: dict[str, Any]
    version: int


def write(
    path: str | os.PathLike[str], arrays: Mapping[str, Array], metadata: Mapping[str, Any]
) -> None:
    """Write numeric arrays and JSON metadata to `path`, replacing any earlier file atomically."""
    stored = {name: _storable(name, array) for name, array in arrays.items()}
    if sum(array.nbytes for array in stored.values()) > MAX_FILE_BYTES:
        raise InputError(f"a model file holds at most {MAX_FILE_BYTES >> 30} GiB")
    plain = json.loads(json.dumps(dict(metadata), default=_plain))
    entry = {"version": FORMAT_VERSION, "sha256": _checksum(stored, plain), "metadata": plain}
    try:
        content = safetensors.numpy.save(stored, {_ENTRY: json.dumps(entry)})
    except safetensors.SafetensorError as error:
        raise InputError(f"the model cannot be stored in one file ({error})") from None
    with replacing(path) as temporary:
        temporary.write_bytes(content)


def read(path: str | os.PathLike[str]) -> StoredFile:
    """Read a file of this format or an earlier one. A ValueError says why it cannot be trusted."""
    with Path(path).open("rb") as file:
        _require_model_file(path, start := file.read(_LENGTH_BYTES + len(_SIGNATURE)))
        if Path(path).is_file():
            return _checked(path, path)
        with scratch_folder() as folder:  # safetensors cannot read from a pipe.
            (folder / "copy").write_bytes(start + file.read())
            return _checked(folder / "copy", path)


def _checked(source: str | os.PathLike[str], path: object) -> StoredFile:
    """`path` is the name for errors."""
    try:
        # safetensors holds every size in the header against the bytes that are really there.
        with safetensors.safe_open(source, "numpy") as file:
            entry = json.loads(file.metadata()[_ENTRY])
            arrays = {name: file.get_tensor(name) for name in sorted(file.keys())}
        version = entry["version"]
        newer = version > FORMAT_VERSION
        whole = version in range(1, FORMAT_VERSION + 1) and entry["sha256"] == _checksum(
            arrays, entry["metadata"]
        )
    except _SIGNS_OF_DAMAGE:
        raise InputError(f"{path} is damaged: it is cut off or its header is broken") from None
    if newer:
        raise InputError(
            f"{path} was written by a newer Downslope (format {version}; this one reads up to"
            f" {FORMAT_VERSION}); upgrade Downslope to load it"
        )
    if not whole:
        raise InputError(f"{path} is damaged: its contents do not match its checksum")
    writable = {name: np.require(arrays[name], requirements=["A", "W"]) for name in sorted(arrays)}
    return StoredFile(writable, entry["metadata"], version)


def _require_model_file(path: str | os.PathLike[str], start: bytes) -> None:
    if not _SIGNATURE.startswith(start[_LENGTH_BYTES:]):
        raise InputError(f"{path} is not a Downslope model file")
    if len(start) <= _LENGTH_BYTES:
        raise InputError(f"{path} is damaged or not a Downslope model file: it is too short")
    if Path(path).stat().st_size > MAX_FILE_BYTES:
        raise InputError(f"{path} is over the limit of {MAX_FILE_BYTES >> 30} GiB for a model")


def _storable(name: str, values: Array) -> Array:
    array = np.asarray(values)
    if not isinstance(name, str) or name == "__metadata__":
        raise InputTypeError(f"{name!r} cannot be the name of a stored array")
    if array.dtype.kind not in "biuf" or array.itemsize > 8:
        raise InputTypeError(
            f"array {name!r} holds {array.dtype} values; only numbers can be stored"
        )
    return np.asarray(array, dtype=array.dtype.newbyteorder("<"), order="C")


def _plain(value: object) -> object:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    raise InputTypeError(f"metadata must be JSON data, but holds a {type(value).__name__}")


def _checksum(arrays: Mapping[str, Array], metadata: object) -> str:
    names = sorted(arrays)
    layout = [[name, arrays[name].dtype.name, arrays[name].shape] for name in names]
    digest = hashlib.sha256(json.dumps([metadata, layout]).encode())
    for name in names:
        digest.update(arrays[name].reshape(-1).view(np.uint8).data)
    return digest.hexdigest()
