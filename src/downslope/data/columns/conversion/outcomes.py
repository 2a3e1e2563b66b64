"""What reading a cell can give: a value, NaN for a gap, or `ODD` for neither."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from downslope._checks import Array, InputError
from downslope.data.columns.cells import Coded, Numeric
from downslope.data.columns.values import as_text, measure
from downslope.data.spelling import dates, numerals
from downslope.data.spelling.words import MISSING_MARKERS, word

ODD = math.inf
_ALIKE = {"number": "boolean", "boolean": "number", "time": "duration", "duration": "time"}


class Ambiguous(InputError):
    """Cells that can be read in two ways."""


class Gaps:
    """What marks a gap in one table: the usual words, and the user's own, `missing`."""

    def __init__(self, missing: Sequence[str]) -> None:
        self.missing = tuple(dict.fromkeys(missing))
        self.own_markers = set(map(word, missing))
        self.markers = MISSING_MARKERS | self.own_markers if missing else MISSING_MARKERS
        self.seen: set[str] = set()  # The markers that stood among numbers and dates.
        numbers = (numerals.read_number(marker, ".") for marker in self.own_markers)
        self.sentinels = [number[0] for number in numbers if number and not number[1]]

    def read_each(self, cells: Coded, kind: str, read: Callable[[str], float | None]) -> Array:
        """Return a value for each row. `read` gets each distinct text once."""
        values = [
            self._read_text(cell, read) if type(cell) is str else self._read(cell, kind, read)
            for cell in cells.distinct
        ]
        return cells.spread(values, np.nan, np.float64)

    def _read(self, cell: object, kind: str, read: Callable[[str], float | None]) -> float:
        stored, value = measure(cell)
        if stored == "text":
            return self._read_text(as_text(cell) or "", read)
        if (stored, kind) == ("number", "date"):
            return float(dates.from_numbers(np.array([value]))[0])
        return value if stored in (kind, "empty", _ALIKE.get(kind)) else ODD

    def _read_text(self, text: str, read: Callable[[str], float | None]) -> float:
        is_own_marker = self.missing and word(text) in self.own_markers
        if not is_own_marker and (value := read(text)) is not None:
            return value
        if (marker := word(text)) not in self.markers:
            return ODD
        self.seen.add(marker)
        return math.nan


def as_stored(cells: Numeric, kind: str) -> Array:
    """Return typed values as they are, or as odd if they are of another kind."""
    if cells.kind in (kind, _ALIKE.get(kind)):
        return cells.values
    return np.where(np.isnan(cells.values), np.nan, ODD)


def filled_in(bulk: Array, rows: Array, rest: Array) -> Array:
    """Return what was read in bulk, with the values of the rows that it left."""
    if not np.isnan(rest).all():
        bulk = bulk.copy()
        bulk[rows] = rest
    return bulk
