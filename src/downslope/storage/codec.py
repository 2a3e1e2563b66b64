"""Records to trees of plain data, and back by their annotations.

A record is a dataclass or a NamedTuple. Its fields are the keys in a file, so renaming one changes
the format. A key that a file lacks takes the field's default. A class that is no plain record has
its own `to_tree` and `from_tree`.
"""

import dataclasses
import functools
import types
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar, Union, cast, get_args, get_origin, get_type_hints

import numpy as np

from downslope._checks import InputError

Record = TypeVar("Record")

_PLAIN = {str, int, float, bool, type(None)}
_LONG = 100  # A longer list of floats, such as a loss curve, would swell the file's header.


def to_tree(value: Any) -> Any:
    """Return dicts and lists, with arrays and plain values at their leaves."""
    if type(value) in _PLAIN:
        return value
    if hasattr(value, "to_tree"):
        return value.to_tree()
    if fields := _fields(cast(Any, type(value))):
        return {name: to_tree(getattr(value, name)) for name in fields}
    if isinstance(value, Mapping):
        return {key: to_tree(item) for key, item in value.items()}
    if isinstance(value, list) and len(value) > _LONG and set(map(type, value)) == {float}:
        return np.array(value)
    if isinstance(value, list | tuple | frozenset):
        items = sorted(value) if isinstance(value, frozenset) else value
        return list(items if _PLAIN.issuperset(map(type, items)) else map(to_tree, items))
    return value


def from_tree(kind: type[Record], tree: Any) -> Record:
    """Rebuild a record. Only the classes that its annotations name are ever made."""
    return cast(Record, _rebuilt(kind, tree))


def _rebuilt(kind: Any, tree: Any) -> Any:
    origin, arguments = get_origin(kind), get_args(kind)
    if origin in (Union, types.UnionType):
        return None if tree is None else _rebuilt(_member_for(arguments, tree), tree)
    if hasattr(kind, "from_tree"):
        return kind.from_tree(tree)
    if fields := _fields(kind):
        if unknown := tree.keys() - fields.keys():
            raise InputError(f"a {kind.__name__} has no part called {min(unknown)!r}")
        return kind(**{name: _rebuilt(fields[name], part) for name, part in tree.items()})
    if origin in (dict, Mapping):
        return {key: _rebuilt(arguments[1], item) for key, item in tree.items()}
    if origin is tuple and arguments[-1] is not ...:
        return tuple(_rebuilt(*pair) for pair in zip(arguments, tree, strict=True))
    if origin in (list, tuple, frozenset, Sequence):
        items = tree.tolist() if isinstance(tree, np.ndarray) else tree
        if arguments[0] not in _PLAIN:
            items = [_rebuilt(arguments[0], item) for item in items]
        return (list if origin is Sequence else origin)(items)
    return tree


def _member_for(members: Sequence[Any], tree: Any) -> Any:
    """Of the records in a union, the first that has all of the tree's keys."""
    keys = tree.keys() if isinstance(tree, dict) else set()
    return next((kind for kind in members if keys <= _fields(kind).keys()), members[0])


@functools.cache
def _fields(kind: Any) -> dict[str, Any]:
    """The annotation of each argument of a record. Any other type has none."""
    if dataclasses.is_dataclass(kind):
        names = [field.name for field in dataclasses.fields(kind) if field.init]
    else:
        names = getattr(kind, "_fields", [])
    hints = get_type_hints(kind) if names else {}
    return {name: hints[name] for name in names}
