"""Targets so far from all the others that they would decide the whole fit."""

from collections.abc import Iterable

import numpy as np

from downslope._checks import Array

OUTLIER_NOTE = "left out targets far from all the others"

_FEWEST_ROWS = 30  # Fewer say too little about their tail.
_TAIL_ROWS = 50  # the furthest of the rest, by which the tail's weight is judged
# In a tail that falls as a power, the logarithm of the ratio of the two furthest values is
# exponential, with Hill's estimate for its mean. So this many means come once in 8,000 tables.
_MEANS = 9.0
_LEAST_RATIO = 5.0  # of an outlier's distance from the median to that of the next value
# More far values than either of these are a kind of row, and there to be learned.
_MOST_ROWS = 10
_MOST_SHARE = 0.01
_MOST_CODED_SHARE = 0.05  # A code for a gap, such as 9999, may be commoner.
_NINES = [10.0**digits - 1 for digits in range(3, 16)]


def usual_range(parts: Iterable[Array], known: Array | None = None) -> Array | None:
    """Return the least and the greatest of each output, without its outliers.

    Each of `parts` is a random sample of the rows. The result includes a `known` range.
    """
    judged, ends = list[Array](), _MOST_ROWS + _TAIL_ROWS + 1
    for part in filter(len, parts):
        columns = part.reshape(len(part), -1)
        if judged and len(columns) > 2 * ends:  # The first part has already shown the middle.
            columns = np.delete(np.sort(columns, axis=0), slice(ends, -ends), axis=0)
        judged.append(columns)
    if not judged:
        return known
    known = judged[0][:0] if known is None else known
    kept = (
        np.r_[np.delete(column, _outliers(column)), earlier]
        for column, earlier in zip(np.concatenate([*judged, known]).T, known.T, strict=True)
    )
    return np.array([(values.min(), values.max()) for values in kept]).T


def _outliers(column: Array) -> Array:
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
            return furthest[:count]
    return none
