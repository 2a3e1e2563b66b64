"""Frames, arrays and sparse matrices to the float matrices that a network reads."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any, NamedTuple, Self

import numpy as np

from downslope._checks import Array, sparse_parts
from downslope.data.cells import Columns, array_columns, frame_columns
from downslope.data.features import Column, learn_column
from downslope.data.limits import MAX_ARRAY_COLUMNS, MAX_INDICATORS, require_few_columns

__all__ = ["Column", "Encoded", "Encoder", "Indicators"]

_CACHED_ELEMENTS = 1 << 16


class Indicators(NamedTuple):
    """Sparse rows in CSR form, with sorted indices below `width`."""

    indptr: Array
    indices: Array
    values: Array
    width: int


class Encoded(NamedTuple):
    """Unscaled numbers with NaN in the gaps, and the one-hot or sparse columns if there are any."""

    numbers: Array
    indicators: Indicators | None


class Encoder:
    """Turns rows into numbers in the way that `Encoder.fit` learned from the training rows.

    `layout` is "dense" for a numeric array, which passes through untouched, "sparse" for a SciPy
    matrix, and "table" for anything that is converted column by column.
    """

    def __init__(
        self, layout: str, n_features: int, columns: Sequence[Column] = (), named: bool = False
    ) -> None:
        self.layout = layout
        self.n_features = n_features
        self.names = [column.name for column in columns] if named else None
        self._columns = list(columns)
        self.number_width = sum(column.width for column in columns if column.kind != "category")
        self.indicator_width = sum(column.width for column in columns) - self.number_width
        if self.indicator_width > MAX_INDICATORS:
            raise ValueError(
                f"X has {self.indicator_width:,} categories in all; the limit is {MAX_INDICATORS:,}"
            )
        if layout == "dense":
            self.number_width = n_features
        elif layout == "sparse":
            self.indicator_width = n_features

    @classmethod
    def fit(cls, X: Any) -> Self:
        """Learn each column's kind, centre and categories."""
        rows = _rows(X)
        shape = _shape(rows)
        for count, unit in zip(shape, ("sample", "feature"), strict=True):
            if count == 0:
                raise ValueError(
                    f"X is empty: it has 0 {unit}(s) (shape={shape}) while a minimum of 1 is"
                    " required."
                )
        if _is_sparse(rows) or _is_numeric(rows):
            require_few_columns("X", shape[1], MAX_ARRAY_COLUMNS)
            return cls("sparse" if _is_sparse(rows) else "dense", shape[1])
        require_few_columns("X", shape[1])
        untyped = isinstance(rows, np.ndarray) and rows.dtype.kind in "SUT"
        table = _table(rows)
        names = table.names or _default_names(table.width)
        _require_distinct(names, names)
        columns = []
        for position, name in enumerate(names):
            try:
                columns.append(learn_column(name, table.cells(position), untyped=untyped))
            except (TypeError, ValueError, OverflowError) as error:
                raise _naming(name, error) from None
        return cls("table", table.width, columns, named=table.names is not None)

    @property
    def columns(self) -> list[Column]:
        """The input columns in training order. Those of an array are called x0, x1 and so on."""
        return self._columns or [Column(name, "number") for name in _default_names(self.n_features)]

    def transform(self, X: Any) -> Encoded:
        """Encode rows. Frames are matched by name if the training rows had names."""
        rows = _rows(X)
        positions = self._positions(rows)
        if _is_sparse(rows):
            if self.layout == "sparse":
                return _from_sparse(rows)
            rows = rows.toarray()
        if self.layout == "table" or not _is_numeric(rows):
            encoded = self._encode(_table(rows), positions)
        else:
            encoded = Encoded(rows, None)
        return _sparse_from_dense(encoded.numbers) if self.layout == "sparse" else encoded

    def to_dict(self) -> dict[str, Any]:
        """Return everything learned, as JSON data."""
        columns = [
            asdict(column) | {"categories": list(column.categories), "cycles": list(column.cycles)}
            for column in self._columns
        ]
        return {
            "layout": self.layout,
            "n_features": self.n_features,
            "columns": columns,
            "named": self.names is not None,
        }

    @classmethod
    def from_dict(cls, state: Mapping[str, Any]) -> Self:
        """Rebuild an encoder from `to_dict`."""
        columns = [
            Column(**saved | {key: tuple(saved[key]) for key in ("categories", "cycles")})
            for saved in state["columns"]
        ]
        return cls(state["layout"], state["n_features"], columns, state["named"])

    def _positions(self, rows: Any) -> Sequence[int]:
        if self.names is None or not isinstance(rows, Columns) or rows.names is None:
            width = _shape(rows)[1]
            if width != self.n_features:
                raise ValueError(
                    f"X has {width} features, but Downslope is expecting {self.n_features} features"
                    " as input, as in training"
                )
            if isinstance(rows, Columns) and rows.names:
                _require_distinct(rows.names, rows.names)
            return range(width)
        if rows.names == self.names:
            return range(self.n_features)
        _require_distinct(rows.names, self.names)
        position_of = {name: position for position, name in enumerate(rows.names)}
        if absent := [name for name in self.names if name not in position_of]:
            more = f" and {len(absent) - 10} more" if len(absent) > 10 else ""
            listed = ", ".join(map(repr, absent[:10]))
            raise ValueError(f"X is missing columns seen in training: {listed}{more}")
        return [position_of[name] for name in self.names]

    def _encode(self, table: Columns, positions: Sequence[int]) -> Encoded:
        numbers: list[Array] = []
        slots: list[Array] = []
        first_slot = 0
        for column, position in zip(self.columns, positions, strict=True):
            try:
                if column.kind == "category":
                    slots.append(column.slots(table.cells(position), first_slot))
                    first_slot += column.width
                else:
                    numbers += column.numbers(table.cells(position))
            except (TypeError, ValueError, OverflowError) as error:
                raise _naming(column.name, error) from None
        matrix = _side_by_side(numbers, table.height, np.float32)
        if not slots:
            return Encoded(matrix, None)
        return Encoded(matrix, _one_hot(_side_by_side(slots, table.height, np.int32), first_slot))


def _rows(X: Any) -> Any:
    """Return `X` as a sparse matrix, a 2-D array or `Columns`."""
    if not _is_sparse(X):
        if (columns := frame_columns(X)) is not None:
            return columns
        X = _array(X)
        if X.dtype.names and X.ndim == 1:
            return array_columns(X)
    if X.ndim != 2:
        raise ValueError(
            f"X must be 2-D, with one row for each example, but has shape {X.shape}. Reshape your"
            " data with X.reshape(len(X), -1), or with X.reshape(1, -1) if it is a single example"
        )
    if X.dtype.kind == "c":
        raise ValueError("Complex data not supported: X must hold real numbers")
    return X


def _array(X: Any) -> Array:
    if isinstance(X, np.ma.MaskedArray) and np.ma.is_masked(X):
        numeric = X.dtype.kind in "biuf"
        return np.where(X.mask, np.nan, X.data if numeric else X.data.astype(object))
    if isinstance(X, np.memmap):
        return X
    try:
        array = np.asarray(X)
    except ValueError:
        raise ValueError("the rows of X must all have the same length") from None
    if array.dtype.kind in "SU" and isinstance(X, list | tuple):
        return np.array(X, dtype=object)  # NumPy has turned the numbers among the text into text.
    return array


def _is_sparse(rows: Any) -> bool:
    return hasattr(type(rows), "tocsr")


def _is_numeric(rows: Any) -> bool:
    return isinstance(rows, np.ndarray) and rows.dtype.kind in "biuf"


def _shape(rows: Any) -> tuple[int, int]:
    return (rows.height, rows.width) if isinstance(rows, Columns) else rows.shape


def _table(rows: Any) -> Columns:
    return rows if isinstance(rows, Columns) else array_columns(rows)


def _default_names(count: int) -> list[str]:
    return [f"x{position}" for position in range(count)]


def _require_distinct(names: list[str], needed: list[str]) -> None:
    counts = Counter(names)
    for name in needed:
        if counts[name] > 1:
            raise ValueError(f"X has duplicate columns named {name!r}; give each its own name")


def _naming(name: str, error: Exception) -> Exception:
    if isinstance(error, OverflowError):
        return ValueError(f"column {name!r} holds a number too large for float32; rescale it")
    return (TypeError if isinstance(error, TypeError) else ValueError)(f"column {name!r} {error}")


def _side_by_side(columns: list[Array], height: int, dtype: type) -> Array:
    """Interleave columns a block of rows at a time, so that the strided writes stay in cache."""
    matrix: Array = np.empty((height, len(columns)), dtype)
    if columns:
        block = max(256, _CACHED_ELEMENTS // len(columns))
        for start in range(0, height, block):
            rows = slice(start, start + block)
            matrix[rows] = np.array([column[rows] for column in columns]).T
    return matrix


def _one_hot(slots: Array, width: int) -> Indicators:
    if slots.min(initial=0) >= 0:
        indptr, indices = np.arange(len(slots) + 1, dtype=np.int64) * slots.shape[1], slots.ravel()
    else:
        filled = slots >= 0
        indptr, indices = _row_starts(filled), slots[filled]
    return Indicators(indptr, indices, np.ones(len(indices), np.float32), width)


def _row_starts(filled: Array) -> Array:
    return np.concatenate(([0], filled.sum(axis=1).cumsum()), dtype=np.int64)


def _from_sparse(matrix: Any) -> Encoded:
    no_numbers = np.empty((matrix.shape[0], 0), np.float32)
    return Encoded(no_numbers, Indicators(*sparse_parts(matrix, "X", np.float32)))


def _sparse_from_dense(numbers: Array) -> Encoded:
    from scipy.sparse import csr_array

    return _from_sparse(csr_array(numbers))
