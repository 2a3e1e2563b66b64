"""What marks a gap, and the reading of a cell as a value, as NaN for a gap, or as `ODD`."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from downslope._checks import Array
from downslope.data.columns.cells import Cells, Numeric
from downslope.data.columns.values import as_text, measure
from downslope.data.spelling import dates, numerals
from downslope.data.spelling.words import MISSING_MARKERS, word

ODD = math.inf  # for a cell that is neither a gap nor of its column's kind
_ALIKE = {"number": "boolean", "boolean": "number", "time": "duration", "duration": "time"}

Parser = Callable[[str], float | None]


class Gaps:
    """What marks a gap in one table: the usual words, and the user's own, `missing`."""

    def __init__(self, missing: Sequence[str]) -> None:
        self.missing = tuple(dict.fromkeys(missing))
        self.own_markers = set(map(word, missing))
        self.markers = MISSING_MARKERS | self.own_markers if missing else MISSING_MARKERS
        self.seen: set[str] = set()  # The markers that stood among numbers and dates.
        numbers = {marker: numerals.read_number(marker, ".") for marker in self.own_markers}
        self.sentinels = [number[0] for number in numbers.values() if number and not number[1]]
        # A marker such as "$0" is known by its text, which a bulk step does not look at.
        unsure = (marker for marker, number in numbers.items() if not number or number[1])
        self.allow_bulk = not any(map(str.isdigit, "".join(unsure)))

    def read(self, cells: Cells, kind: str, parse: Parser) -> Array:
        """Return a value for each row. `parse` gets each distinct text once."""
        if isinstance(cells, Numeric):
            return self._typed(cells.kind, cells.values, kind)
        values = [self._cell(cell, kind, parse) for cell in cells.coded.distinct]
        return cells.coded.spread(values, np.nan, np.float64)

    def without_sentinels(self, numbers: Array) -> Array:
        """Return numbers with NaN for those, such as -999, that the user says are gaps."""
        if not self.sentinels:
            return numbers
        return np.where(np.isin(numbers, self.sentinels), np.nan, numbers)

    def _typed(self, stored: str, values: Array, kind: str) -> Array:
        values = self.without_sentinels(values) if stored == "number" else values
        if stored == kind or stored == _ALIKE.get(kind):
            return values
        if (stored, kind) == ("number", "date"):
            return dates.from_numbers(values)
        return np.where(np.isnan(values), np.nan, ODD)

    def _cell(self, cell: object, kind: str, parse: Parser) -> float:
        if type(cell) is not str:
            stored, size = measure(cell)
            if stored == kind != "number":
                return size
            if stored != "text":
                return float(self._typed(stored, np.array([size]), kind)[0])
            cell = str(as_text(cell))
        is_own_marker = self.missing and word(cell) in self.own_markers
        if not is_own_marker and (value := parse(cell)) is not None:
            return value
        if (marker := word(cell)) not in self.markers:
            return ODD
        self.seen.add(marker)
        return math.nan
