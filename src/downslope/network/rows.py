"""A network's inputs: dense and sparse rows, checked and laid out for the engine."""

import math
from typing import Any, NamedTuple, NoReturn

import numpy as np

from downslope._checks import Array, InputError, real_array, require_finite, sparse_parts
from downslope.engine.buffers import Shape
from downslope.inference.features import Features as Features

ALL_ROWS = np.empty(0, np.int64)


class Rows(NamedTuple):
    """Rows with dense columns, sparse ones or both. The network sees the sparse ones first."""

    numbers: Array
    sparse: tuple[Array, Array, Array, int] | None = None  # CSR: starts, columns, values, width
    subset: Array = ALL_ROWS  # which rows to use; targets keep the numbering of the whole

    @property
    def used(self) -> int:
        return len(self.subset) or len(self.numbers)

    @property
    def sparse_width(self) -> int:
        return 0 if self.sparse is None else self.sparse[3]

    @property
    def entries_in_a_row(self) -> float:
        return 0 if self.sparse is None else len(self.sparse[1]) / len(self.numbers)

    def indices(self, start: int = 0, stop: int | None = None, step: int = 1) -> Array:
        """The row numbers behind a slice of the rows in use."""
        if len(self.subset):
            return np.ascontiguousarray(self.subset[start:stop:step], np.int64)
        return np.arange(*slice(start, stop, step).indices(self.used), dtype=np.int64)


def _without_ones(shape: Shape) -> Shape:
    return tuple(side for side in shape if side != 1)


def is_one_row(X: Any, shape: Shape) -> bool:
    """Whether `X` is a flat row, or one image, whose single channel needs no axis."""
    if isinstance(X, Rows) or hasattr(type(X), "tocsr"):
        return False
    found = np.shape(X)
    return len(found) == 1 or (len(shape) > 1 and shape in (found, (*found, 1)) and found[0] > 1)


def as_rows(X: object, shape: Shape, features: Features | None, name: str = "X") -> Rows:
    """Check `X` against a network's input shape. Values are checked as they are read."""
    inputs = math.prod(shape)
    if isinstance(X, Rows):
        rows = X
    elif hasattr(type(X), "tocsr"):
        sparse = sparse_parts(X, name, np.float64)
        rows = Rows(np.empty((len(sparse[0]) - 1, 0), np.float32), sparse)
    else:
        numbers = real_array(X, name)
        if numbers.ndim == 1 and len(numbers):
            numbers = numbers.reshape((-1, 1) if inputs == 1 else (1, -1))
        elif len(shape) > 1 and is_one_row(numbers, shape):
            numbers = numbers[None]
        if numbers.ndim > 2 and len(numbers):
            if len(shape) > 1 and _without_ones(numbers.shape[1:]) != _without_ones(shape):
                raise InputError(
                    f"{name} holds images of shape {numbers.shape[1:]}, but the network takes"
                    f" {shape}, with the channels last"
                )
            numbers = numbers.reshape(len(numbers), -1)
        if numbers.ndim != 2 or not len(numbers):
            raise InputError(f"{name} is empty or has no rows: its shape is {numbers.shape}")
        rows = Rows(numbers)
    if not len(rows.numbers):
        raise InputError(f"{name} is empty: it has no rows")
    found = rows.numbers.shape[1] + rows.sparse_width
    expected = inputs if features is None else inputs - len(features.picks)
    if found != expected or (features and rows.numbers.shape[1] != len(features.centres)):
        raise InputError(f"{name} has {found} columns, but the network takes {expected}")
    return rows


def row_major(rows: Rows) -> Rows:
    """Shuffled rows of a column-major array would miss the cache on every element, so copy it.

    A memory map may be too large for that.
    """
    owner = numbers = rows.numbers
    if numbers.shape[1] < 2 or numbers.strides[1] == numbers.itemsize:
        return rows
    while isinstance(owner.base, np.ndarray):
        owner = owner.base
    return (
        rows
        if isinstance(owner, np.memmap)
        else rows._replace(numbers=np.ascontiguousarray(numbers))
    )


def given_arrays(rows: Rows, features: Features | None, dtype: np.dtype[Any]) -> dict[str, Array]:
    """The rows as the engine reads them, which for most dtypes is in place."""
    numbers, stored = rows.numbers, rows.numbers.dtype
    if stored.kind == "b":
        numbers = numbers.view(np.uint8)
    elif not stored.isnative or stored.char in "eg" or not numbers.flags.aligned:
        numbers = numbers.astype(np.float64 if stored.itemsize > 4 else dtype)
    given = {"numbers": numbers, **(features.for_engine(dtype) if features else {})}
    if rows.sparse is not None:
        starts, columns, values, _ = rows.sparse
        given["starts"] = np.ascontiguousarray(starts, np.int64)
        given["columns"] = np.ascontiguousarray(columns, np.int32)
        given["values"] = np.ascontiguousarray(values, dtype)
    return given


def dense_inputs(rows: Rows, features: Features | None, dtype: np.dtype[Any], name: str) -> Array:
    """All the inputs of the rows in use, as one matrix. Values that are not finite are refused."""
    chosen = rows.indices()
    numbers = rows.numbers[chosen]
    as_read = (numbers - features.centres if features else numbers).astype(dtype)
    if np.isinf(as_read).any() or (not features and np.isnan(as_read).any()):
        refuse_values(rows, features, dtype, name)
    dense = features.apply(numbers, dtype) if features else as_read
    if rows.sparse is None:
        return dense
    starts, columns, values, width = rows.sparse
    inputs = np.zeros((len(chosen), width + dense.shape[1]), dtype)
    inputs[:, width:] = dense
    for line, row in zip(inputs, chosen.tolist(), strict=True):
        line[columns[starts[row] : starts[row + 1]]] = values[starts[row] : starts[row + 1]]
    return inputs


def refuse_values(
    rows: Rows, features: Features | None, dtype: np.dtype[Any], name: str = "X"
) -> NoReturn:
    """Raise the error for inputs that a kernel found not to be finite."""
    require_finite(rows.numbers, name, allow_nan=features is not None)
    raise InputError(f"{name} has values too large for {dtype}; scale them down")
