"""The range of each column in training, and later values that lie far outside it."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from downslope._checks import Array, InputError
from downslope.data.columns.values import largest
from downslope.data.notes import Notes

_FAR = 2  # In widths of the range. New rows of a skewed column often pass it by less.
_LARGEST = float(np.finfo(np.float32).max)
_ARRAY_CELLS = 1 << 18
_ARRAY_COLUMNS = 256


@dataclass(frozen=True)
class Ranges:
    """The least and the greatest of some columns, or None for those that had no values."""

    ends: Sequence[Sequence[float] | None] = ()

    @classmethod
    def of(cls, columns: Sequence[Array]) -> Self:
        ends = [
            [float(np.fmin.reduce(column)), float(np.fmax.reduce(column))] for column in columns
        ]
        return cls([pair if np.isfinite(pair).all() else None for pair in ends])

    @cached_property
    def limits(self) -> Array:
        """A lower and an upper limit for each column. A constant one has none but float32's."""
        low, high = np.array([pair or (0, 0) for pair in self.ends], float).reshape(-1, 2).T
        margin = np.where(high > low, _FAR * (high - low), np.inf)
        # Half, so that centring cannot overflow.
        return np.array([low - margin, high + margin]).clip(-_LARGEST / 2, _LARGEST / 2)

    @cached_property
    def _listed_limits(self) -> list[list[float]]:
        """A service asks for one row, and for that Python's numbers are quicker than NumPy's."""
        return [row.tolist() for row in self.limits]

    def hold(self, row: Sequence[float]) -> bool:
        """Whether one row is within the limits."""
        lows, highs = self._listed_limits
        return not (any(map(operator.lt, row, lows)) or any(map(operator.gt, row, highs)))

    def survey(self, array: Array) -> None:
        """Warn of far values in a numeric array."""
        if not self.ends or (len(array) == 1 and self.hold(array[0].tolist())):
            return
        rows, notes = surveyed_rows(array), Notes()
        part = array[: rows.stop : rows.step]
        for at in self.passed_by(part):
            self.note(at, f"x{at}", part[:, at], np.array(rows), notes)
        notes.warn()

    def passed_by(self, matrix: Array) -> list[int]:
        """The columns in which any value is beyond its limits."""
        far = _beyond(matrix, self.limits)
        return np.flatnonzero(far.any(axis=0)).tolist() if np.count_nonzero(far) else []

    def note(self, position: int, name: str, values: Array, rows: Array, notes: Notes) -> None:
        """Note the rows in which one column passes its limits."""
        far = np.flatnonzero(_beyond(values, self.limits[:, position]))
        if len(far) and (pair := self.ends[position]) and pair[0] < pair[1]:
            text = f"{name!r} has values far outside those seen in training"
            notes.rows(text, rows[far])


def _beyond(values: Array, limits: Array) -> Array:
    """Whether each value passes the lower or the upper one of `limits`. A gap does not."""
    far: Array = (values < limits[0]) | (values > limits[1])
    return far


def surveyed_rows(array: Array) -> range:
    """Return the rows of a numeric array that are looked at: all, or evenly spaced ones.

    Pixels and other wide rows have no columns that mean anything alone.
    """
    if array.shape[1] > _ARRAY_COLUMNS or array.dtype.itemsize == 1:
        return range(0)
    return range(0, len(array), array.size // _ARRAY_CELLS + 1)


def require_float32(name: str, values: Array, rows: Array) -> None:
    """Refuse numbers that a network cannot hold."""
    if largest(values) > _LARGEST / 2:
        first = np.argmax(np.abs(values) > np.float64(_LARGEST / 2))
        raise InputError(
            f"column {name!r} contains {values[first]:g} in row {rows[first]}, too large"
            " for float32; rescale it"
        )
