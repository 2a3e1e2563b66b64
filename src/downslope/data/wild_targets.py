"""Targets so far from all the others that they would decide the whole fit."""

import numpy as np

from downslope._checks import Array
from downslope.data.notes import Notes

WILD_NOTE = "left out targets far from all the others"

_FEWEST_ROWS = 30  # Fewer say too little about their tail.
_TAIL_ROWS = 50  # the furthest of the rest, by which the tail's weight is judged
# In a tail that falls as a power, the logarithm of the ratio of the two furthest values is
# exponential, with Hill's estimate for its mean. So this many means come once in 8,000 tables.
_MEANS = 9.0
_LEAST_RATIO = 5.0
_MOST_ROWS, _MOST_SHARE = 10, 0.01  # More than these are a kind of row, and there to be learned.
_MOST_CODED_SHARE = 0.05  # but a code for a gap, such as 9999, may be commoner
_NINES = [10.0**digits - 1 for digits in range(3, 16)]


def _wild_in(column: Array) -> Array:
    """The few rows beyond a gap that even a heavy tail, like that of the rest, would not leave."""
    rows, none = len(column), np.empty(0, np.intp)
    if rows < _FEWEST_ROWS:
        return none
    distances = abs(column / 2 - np.median(column / 2))  # Halves cannot overflow.
    coded = int(np.isin(abs(column[distances == distances.max()]), _NINES).sum())
    most = max(1, min(_MOST_ROWS, int(_MOST_SHARE * rows)))
    most += coded if 1 < coded <= _MOST_CODED_SHARE * rows else 0
    tail = min(_TAIL_ROWS, rows // 3)
    furthest = np.argpartition(distances, -(most + tail + 1))[-(most + tail + 1) :]
    furthest = furthest[np.argsort(-distances[furthest])]
    if not distances[furthest[-1]]:  # Nearly all are one value, so the others are what matters.
        return none
    logs = np.log(distances[furthest])
    gaps = logs[:most] - logs[1 : most + 1]
    for count in np.flatnonzero(gaps > np.log(_LEAST_RATIO))[::-1] + 1:
        hill = logs[count : count + tail].mean() - logs[count + tail]
        if gaps[count - 1] > _MEANS * hill:
            return np.sort(furthest[:count])
    return none


def wild_rows(y: Array, row_numbers: Array, notes: Notes) -> Array:
    """Return the positions of the rows with a wild number in `y`, and note them as left out."""
    columns = y.reshape(len(y), -1).T
    found = [_wild_in(column.astype(np.float64, copy=False)) for column in columns]
    wild = np.unique(np.concatenate(found))
    if len(wild):
        example = next(column[at[0]] for column, at in zip(columns, found, strict=True) if len(at))
        notes.rows(WILD_NOTE, row_numbers[wild], f"{example:.10g}")
    return wild
