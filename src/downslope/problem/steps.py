"""Finding a step for differences, with no knowledge of a variable's units."""

import math
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

_Measured = TypeVar("_Measured")

FEWEST_ULPS = 8  # in a step, so that its points differ
_ATTEMPTS = 14
_LARGEST_CHANGE = 1e3  # in one attempt, so that together they span some forty decades
VISIBLE = 10  # A difference stands clear of the noise at this multiple of it.
CLOSE_ENOUGH = 5  # a step within this factor of the best loses about a digit at most
RETREAT = 0.01  # the factor for a step that left the function's domain
_BLIND_GROWTH = 1e3  # the factor for one that showed no change at all
_WIDEST_BLIND = 0.5  # of x, so that its sign stays
_ALMOST_ZERO = 1e-6  # an x this small that shows nothing may say nothing about its scale


def tune_step(
    measure: Callable[[float], tuple[_Measured, float]], step: float, widest: float
) -> tuple[_Measured, float]:
    """Return a measurement at a good step, and that step.

    `measure` takes a step, and returns what it found and the factor by which to change the step.
    """
    too_short, too_long = 0.0, math.inf
    step, kept = min(step, widest), None
    for _ in range(_ATTEMPTS):
        found, factor = measure(step)
        if 1 / CLOSE_ENOUGH <= factor <= CLOSE_ENOUGH:
            return found, step
        if factor > 1:
            too_short = step
        else:
            too_long = step
        if factor > 1 or not too_short:
            kept = found, step
        step *= min(max(factor, 1 / _LARGEST_CHANGE), _LARGEST_CHANGE)
        if not too_short < step < too_long:
            step = math.sqrt(too_short) * math.sqrt(too_long)
        if too_long < 2 * too_short or too_short >= widest or not step:
            break
        step = min(step, widest)
    assert kept is not None
    return kept


def blind_growth(step: Any, x: Any) -> Any:
    """The factor for a step that showed nothing. It stops growing short of the size of x.

    A variable may have no effect at all, and a change of its sign could make a model hang.
    """
    size = np.where(np.abs(x) > _ALMOST_ZERO, np.abs(x), 1.0)
    return np.maximum(np.minimum(_WIDEST_BLIND * size / step, _BLIND_GROWTH), 1.0)
