"""Adaptive derivatives of many lines at once.

A few fits with array arithmetic settle every entry that is plainly smooth at an ordinary
scale. Each of the others gets a search of its own.
"""

import numpy as np

from downslope._checks import Array
from downslope.derivatives.adaptive.batch import BatchFits
from downslope.derivatives.adaptive.sampler import LineSampler, Sampling
from downslope.derivatives.adaptive.search import SearchResult, search
from downslope.derivatives.estimate import OK
from downslope.derivatives.lines import Derivatives, Lines

_SEARCHES_AT_ONCE = 2048  # bounds the memory of the suspended searches


def adaptive(lines: Lines, order: int, tolerance: Array) -> Derivatives:
    """Differentiate every output along every line; `tolerance` is an error that will do."""
    noise = np.zeros(lines.centre.shape[1])
    # For a single entry a search costs about as much as a batch, and gives more digits.
    if lines.centre.size == 1 and not tolerance[0]:
        derivatives, unsettled = Derivatives.unknown((1, 1)), np.ones((1, 1), bool)
    else:
        batch = BatchFits(lines, order, tolerance[:, None])
        (derivatives, unsettled), noise = batch.run(), batch.noise
    if not unsettled.any():
        return derivatives
    hidden_noise = _search(lines, order, tolerance, unsettled, derivatives, noise)
    if lines.related and hidden_noise.any():
        _share_noise(lines, order, tolerance, derivatives, hidden_noise)
    return derivatives


def _share_noise(
    lines: Lines, order: int, tolerance: Array, derivatives: Derivatives, found: Array
) -> None:
    """Look again at entries that seem free of the noise that several others of their output have.

    Along a faint variable, a function with float32 parts may sit on one tread of its rounding.
    """
    is_shared = (found > 0).sum(axis=0) > 1
    noise = np.zeros(found.shape[1])
    noise[is_shared] = np.nanmedian(np.where(found > 0, found, np.nan)[:, is_shared], axis=0)
    quiet = (derivatives.status == OK) & (derivatives.error * derivatives.step**order < noise)
    again = Derivatives.unknown(quiet.shape)
    _search(lines, order, tolerance, quiet, again, noise)
    quiet &= again.status == OK
    gap = np.abs(again.value - derivatives.value)
    derivatives.adopt(np.arange(len(quiet)), again, quiet & (gap > again.error / 3))
    # The other entries keep their value, which may be exact, with an error that covers both.
    derivatives.error[quiet] = (np.abs(again.value - derivatives.value) + again.error)[quiet]


def _search(
    lines: Lines,
    order: int,
    tolerance: Array,
    chosen: Array,
    derivatives: Derivatives,
    noise: Array,
) -> Array:
    """Search for the chosen entries, write them to `derivatives`, return the hidden noise."""
    hidden_noise = np.zeros(chosen.shape)
    entries = np.argwhere(chosen)
    for start in range(0, len(entries), _SEARCHES_AT_ONCE):
        group = entries[start : start + _SEARCHES_AT_ONCE]
        results = _search_together(lines, order, tolerance, noise, group.tolist())
        for column, found in zip(
            (*derivatives, hidden_noise), zip(*results, strict=True), strict=True
        ):
            column[tuple(group.T)] = found
    return hidden_noise


def _search_together(
    lines: Lines, order: int, tolerance: Array, noise: Array, entries: list[list[int]]
) -> list[SearchResult]:
    """Advance a search for each (line, output), with one call for the points of each round."""
    searches: dict[tuple[int, int], Sampling[SearchResult]] = {}
    for index, output in entries:
        place = (lines.origin, lines.centre[:, output], lines.lower, lines.upper, lines.scale)
        origin, centre, lower, upper, scale = (float(column[index]) for column in place)
        line = LineSampler(
            origin, centre, lower, upper, scale, lines.precision, lines.storage, order
        )
        line.noise = float(noise[output])
        searches[index, output] = search(line, float(tolerance[index]))
    results: dict[tuple[int, int], SearchResult] = {}
    requests: dict[tuple[int, int], list[float] | None] = dict.fromkeys(searches)
    known: dict[tuple[int, float], Array] = {}
    while requests:
        for (index, output), points in list(requests.items()):
            values = points and [known[index, point].item(output) for point in points]
            try:
                requests[index, output] = searches[index, output].send(values)  # type: ignore[arg-type]
            except StopIteration as finished:
                results[index, output] = finished.value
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
    return [results[entry] for entry in searches]
