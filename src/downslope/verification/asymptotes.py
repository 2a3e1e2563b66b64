"""Variables that run away: f has no minimum, and only levels off as they grow."""

import math

import numpy as np

from downslope._checks import Array
from downslope.derivatives.vectors import largest
from downslope.verification.criterion import Criterion, Optimum

_ESCAPE_DECADES = 9  # by which a variable has grown or shrunk, in a search that found no end
_GREW = 1.5  # A variable that grew by this factor may be on an asymptote.
_FURTHER = 3  # It is tried this much further out,
_FAR_OUT = 1e4  # unless it has grown so much that rounding could defeat the trial.
_NEAR_START = 0.1  # It is also tried at this power of its growth: the start may be singular.
_BACK = 100  # If it came from 0, it is tried smaller by this factor, and within 1.


def has_escaped(criterion: Criterion, x: Array) -> bool:
    start = criterion.parameters.start
    growth = np.where(start == 0, np.maximum(np.abs(x), 1.0), np.abs(x / start))
    return largest(np.log10(growth[x != 0])) > _ESCAPE_DECADES


def with_asymptote(criterion: Criterion, best: Optimum) -> Optimum:
    """Is f higher back where a variable came from, and no higher much further out?"""
    x, start = best.x, criterion.parameters.start
    if best.kind in ("asymptote", "unbounded", "saddle", "kink"):
        return best
    chosen = best.suspects if best.information else np.ones(len(x), bool)
    assert chosen is not None
    growth = np.where(chosen & (x != start), np.abs(x / start), 0.0)
    grown, ceiling = growth > _GREW, best.value + best.resolution

    def is_level(index: int, entry: float) -> bool:
        free = np.arange(len(x)) != index
        if not best.box.holds(alone := np.where(free, x, entry)):
            return False
        together = best.box.clip(np.where(grown, x * (entry / x[index]), x))
        return any(
            criterion.value(guess) <= ceiling or criterion.refit(best, guess, free).value <= ceiling
            for guess in sorted((alone, together), key=criterion.value)
        )

    if not grown.any():
        return best
    # From a start at 0 the growth is infinite, and the size decides.
    index = int(np.lexsort((np.abs(x), growth))[-1])
    back = math.copysign(min(abs(x[index]) / _BACK, 1), x[index])
    if start[index] * x[index] > 0:
        back = start[index] * growth[index] ** _NEAR_START
    is_far_out = best.undetermined[index] and abs(x[index]) > _FAR_OUT * (abs(start[index]) or 1.0)
    if (is_far_out or is_level(index, _FURTHER * x[index])) and not is_level(index, back):
        return best._replace(kind="asymptote", suspects=chosen if best.information else grown)
    return best
