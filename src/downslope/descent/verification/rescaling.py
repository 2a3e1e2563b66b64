"""Ways off a plateau, from trying its variables at other magnitudes."""

import math
from collections.abc import Callable

import numpy as np

from downslope._checks import Array

# Multiples of a variable's value: smaller ones, and larger ones, which a solver may find harder.
_FACTORS = (0.3, 0.1, 0.03, 1e-2, 1e-3, 1e-4, 1e-6), (3, 10, 100, 1e3, 1e4)
# A variable that has no effect at any of those may be in units that are far off.
_FAR_FACTORS = (1e-8, 1e-9, 1e-10, 1e-12, 1e-15, 1e-18), (1e6, 1e9, 1e12, 1e15, 1e18)
_MOST_VARIABLES = 8


def rescaled_starts(
    f: Callable[[Array], float], x: Array, value: float, slack: float, chosen: Array
) -> list[Array]:
    """Points from which a descent may get below `value`, which is f at `x` to within `slack`.

    That is the lowest point of all, if it is lower. Otherwise they are the plateau's shoulders,
    where a variable that has no effect at `x` begins to have one.
    """
    groups = [np.arange(len(x)) == index for index in np.flatnonzero(chosen)[:_MOST_VARIABLES]]
    if len(groups) > 1:
        groups.append(chosen)
    lowest, floor, shoulders = None, value - slack, []
    for group in groups:
        changed: list[Array] = []
        is_saturated = False
        for factors in (*_FACTORS, *_FAR_FACTORS):
            if changed and factors in _FAR_FACTORS:
                break
            has_changed = False
            for factor in factors:
                moved = np.where(group, factor * np.where(x == 0, 1.0, x), x)
                if (height := f(moved)) < floor:
                    lowest, floor = moved, height
                if abs(height - value) <= slack:
                    is_saturated = True
                    continue
                if math.isfinite(height) and not has_changed:
                    changed.append(moved)
                has_changed = True
                if factor > 1 and not height < value:
                    break
        shoulders += changed if is_saturated else []
    return shoulders if lowest is None else [lowest]
