"""Adaptive derivatives of many lines at once.

A few sweeps with array arithmetic settle every entry that is plainly smooth at an ordinary
scale. Each of the others gets a search of its own.
"""

import numpy as np

from downslope._checks import Array
from downslope.derivatives.estimate import OK
from downslope.derivatives.line import Line, Sampling
from downslope.derivatives.lines import Lines, Slopes
from downslope.derivatives.search import Outcome, search
from downslope.derivatives.sweeps import Sweeps

_SEARCHES_AT_ONCE = 2048


def adaptive(lines: Lines, order: int, tolerance: Array) -> Slopes:
    """Differentiate every output along every line; `tolerance` is an error that will do."""
    # For a single entry a search costs about as much as a sweep, and gives more digits.
    if lines.centre.size == 1 and not tolerance[0]:
        slopes, unsettled = Slopes.unknown((1, 1)), np.ones((1, 1), bool)
    else:
        slopes, unsettled = Sweeps(lines, order, tolerance[:, None]).run()
    if not unsettled.any():
        return slopes
    no_noise = np.zeros(unsettled.shape[1])
    hidden_noise = _search(lines, order, tolerance, unsettled, slopes, no_noise)
    if lines.related and hidden_noise.any():
        _share_noise(lines, order, tolerance, slopes, hidden_noise)
    return slopes


def _share_noise(lines: Lines, order: int, tolerance: Array, slopes: Slopes, found: Array) -> None:
    """Look again at entries that seem free of the noise that several others of their output have.

    Along a faint variable, a function with float32 parts may sit on one tread of its rounding.
    """
    is_shared = (found > 0).sum(axis=0) > 1
    noise = np.zeros(found.shape[1])
    noise[is_shared] = np.nanmedian(np.where(found > 0, found, np.nan)[:, is_shared], axis=0)
    quiet = (slopes.status == OK) & (slopes.error * slopes.step**order < noise)
    again = Slopes.unknown(quiet.shape)
    _search(lines, order, tolerance, quiet, again, noise)
    quiet &= again.status == OK
    gap = np.abs(again.value - slopes.value)
    slopes.adopt(np.arange(len(quiet)), again, quiet & (gap > again.error / 3))
    # The other entries keep their value, which may be exact, with an error that covers both.
    slopes.error[quiet] = (np.abs(again.value - slopes.value) + again.error)[quiet]


def _search(
    lines: Lines, order: int, tolerance: Array, chosen: Array, slopes: Slopes, noise: Array
) -> Array:
    """Search for the chosen entries and write them into `slopes`; return the noise they hid."""
    hidden_noise = np.zeros(chosen.shape)
    entries = np.argwhere(chosen)
    for start in range(0, len(entries), _SEARCHES_AT_ONCE):
        group = entries[start : start + _SEARCHES_AT_ONCE]
        outcomes = _search_together(lines, order, tolerance, noise, group.tolist())
        for column, found in zip((*slopes, hidden_noise), zip(*outcomes, strict=True), strict=True):
            column[tuple(group.T)] = found
    return hidden_noise


def _search_together(
    lines: Lines, order: int, tolerance: Array, noise: Array, entries: list[list[int]]
) -> list[Outcome]:
    """Advance a search for each (line, output), with one call for the points of each round."""
    searches: dict[tuple[int, int], Sampling[Outcome]] = {}
    for index, output in entries:
        place = (lines.origin, lines.centre[:, output], lines.lower, lines.upper, lines.scale)
        origin, centre, lower, upper, scale = (float(column[index]) for column in place)
        line = Line(origin, centre, lower, upper, scale, lines.precision, lines.storage, order)
        line.noise = float(noise[output])
        searches[index, output] = search(line, float(tolerance[index]))
    outcomes: dict[tuple[int, int], Outcome] = {}
    requests: dict[tuple[int, int], list[float] | None] = dict.fromkeys(searches)
    known: dict[tuple[int, float], Array] = {}
    while requests:
        for (index, output), points in list(requests.items()):
            values = points and [known[index, point].item(output) for point in points]
            try:
                requests[index, output] = searches[index, output].send(values)  # type: ignore[arg-type]
            except StopIteration as finished:
                outcomes[index, output] = finished.value
                del requests[index, output]
        wanted = dict.fromkeys(
            (index, point)
            for (index, _), points in requests.items()
            for point in points or ()
            if (index, point) not in known
        )
        if wanted:
            numbers, places = map(np.array, zip(*wanted, strict=True))
            known.update(zip(wanted, lines.evaluate(numbers, places), strict=True))
    return [outcomes[entry] for entry in searches]
