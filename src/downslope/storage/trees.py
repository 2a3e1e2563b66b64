"""Nested dicts and lists with arrays at their leaves, stored as arrays plus JSON."""

import os
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from downslope._checks import Array, InputError
from downslope.storage.container import FORMAT_VERSION, read, write

Migration = Callable[[dict[str, Any]], dict[str, Any]]

_REFERENCE, _OBJECTS = "$array", "$objects"


def write_tree(path: str | os.PathLike[str], tree: Mapping[str, Any]) -> None:
    """Each array is named by its path in the tree, and {"$array": name} takes its place."""
    arrays: dict[str, Array] = {}

    def detach(node: Any, name: str) -> Any:
        if isinstance(node, np.ndarray):
            if node.dtype.hasobject:
                return {_OBJECTS: node.tolist()}
            if node.dtype.kind in "SUMm":  # safetensors has no text or times, so store their bytes.
                arrays[name] = np.frombuffer(node.tobytes(), np.uint8)
                return {_REFERENCE: name, "dtype": node.dtype.str}
            arrays[name] = node
            return {_REFERENCE: name}
        if isinstance(node, Mapping):
            return {key: detach(value, f"{name}/{key}") for key, value in node.items()}
        if isinstance(node, list | tuple):
            return [detach(value, f"{name}/{index}") for index, value in enumerate(node)]
        return node

    metadata = detach(tree, "")
    write(path, arrays, metadata)


def read_tree(
    path: str | os.PathLike[str], migrations: Mapping[int, Migration] | None = None
) -> dict[str, Any]:
    """`migrations[n]` takes a tree of format n to the next. With none, the tree is as written."""
    arrays, metadata, version = read(path)

    def attach(node: Any) -> Any:
        if isinstance(node, dict):
            if _REFERENCE in node:
                array = arrays[node[_REFERENCE]]
                return array.view(node["dtype"]) if "dtype" in node else array
            if _OBJECTS in node:
                return np.array(node[_OBJECTS], dtype=object)
            return {key: attach(value) for key, value in node.items()}
        return [attach(value) for value in node] if isinstance(node, list) else node

    tree: dict[str, Any] = attach(metadata)
    if migrations is not None:
        for step in range(version, FORMAT_VERSION):
            try:
                tree = migrations[step](tree)
            except ValueError as error:
                raise InputError(f"{path} is damaged: {error}") from None
    return tree
