"""ONNX's few operators on strings, for columns of symbols."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from downslope.export.operators import take
from downslope.export.symbols import Symbol


def matches(text: Any, pattern: str) -> Any:
    return text.emit("RegexFullMatch", [text], [True], pattern=pattern)


def pieces(text: Any, delimiter: str, count: int) -> Any:
    """The first `count`, with "0" for those that a text lacks."""
    padded = text.emit("StringConcat", [text, f"{delimiter}0" * count], text.example)
    example = np.zeros((1, count + 1), str)
    first = text.emit("StringSplit", [padded], example, delimiter=delimiter)[:, :count]
    # With no rows, the split has no columns either, so its shape is restored.
    return first.emit("Reshape", [first, [-1, count]], first.example)


def looked_up(given: Symbol, keys: Iterable[Any], values: Iterable[int], otherwise: int) -> Any:
    """The value for each string or whole number, or `otherwise` for one that is no key."""
    pairs = [*zip(keys, values, strict=True)]
    # Keys are slow to load, so those that change nothing are left out. But one must stay.
    keys, found = zip(*[pair for pair in pairs if pair[1] != otherwise] or pairs[:1], strict=True)
    return given.emit(
        "LabelEncoder",
        [given],
        np.zeros(given.example.shape, np.int64),
        values_int64s=found,
        default_int64=otherwise,
        **{"keys_strings" if given.dtype.kind == "U" else "keys_int64s": keys},
    )


def required(holds: Any, message: str) -> Symbol:
    """Zeros, to be added to a value that is used. The run fails unless `holds` for every row.

    ONNX has no assertion, but an index out of range is an error that shows the node's name.
    """
    return take(np.zeros(1), (~holds).astype(np.int64), label=message)
