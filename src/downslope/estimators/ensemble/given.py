"""Rows of X in the form in which the user gave them, for a scorer that looks at them."""

import importlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import _safe_indexing  # public, despite its name

from downslope._checks import Array
from downslope.data.columns.typed import Table, TypedColumns
from downslope.data.images.encoding import Images


def take_rows(X: Any, indices: Array) -> Any:
    """Some rows of X, in the form in which the user gave them."""
    if isinstance(X, Table | TypedColumns | Images):
        return X[indices]
    if isinstance(X, Mapping):
        return {name: take_rows(column, indices) for name, column in X.items()}
    return _safe_indexing(X.tocsr() if sparse.issparse(X) else X, indices)


def join_rows(parts: Sequence[Any]) -> Any:
    """The rows of each of several results of `take_rows`, in turn."""
    first = parts[0]
    if isinstance(first, TypedColumns | Images):
        return first.joined(parts)
    if isinstance(first, Mapping):
        return {name: join_rows([part[name] for part in parts]) for name in first}
    if sparse.issparse(first):
        return sparse.vstack(parts)
    if isinstance(first, np.ndarray):
        return np.concatenate(parts)
    if isinstance(first, list):
        return [row for part in parts for row in part]
    package = importlib.import_module(type(first).__module__.partition(".")[0])
    if package.__name__ == "pyarrow":
        return package.concat_tables([package.table(part) for part in parts])
    return package.concat(parts)  # pandas or Polars
