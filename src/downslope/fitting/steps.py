"""Finding a step for differences, with no knowledge of a variable's units."""

import math
from collections.abc import Callable
from typing import TypeVar

_Measured = TypeVar("_Measured")

FEWEST_ULPS = 8  # in a step, so that its points differ
_ATTEMPTS, _LARGEST_CHANGE = 14, 1e3  # together they span some forty decades
_CLOSE_ENOUGH = 5  # a step within this factor of the best loses about a digit at most
# The factors for a step that left the function's domain, and for one that showed no change at all.
RETREAT, _BLIND_GROWTH = 0.01, 1e3
_WIDEST_BLIND = 0.5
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
        if 1 / _CLOSE_ENOUGH <= factor <= _CLOSE_ENOUGH:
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


def blind_growth(step: float, x: float) -> float:
    """The factor for a step that showed nothing. It stops growing short of the size of x.

    A variable may have no effect at all, and a change of its sign could make a model hang.
    """
    return max(
        min(_BLIND_GROWTH, _WIDEST_BLIND * (abs(x) if abs(x) > _ALMOST_ZERO else 1.0) / step), 1.0
    )
