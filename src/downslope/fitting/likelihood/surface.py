"""A quadratic by regression on noisy values at pairs of opposite points."""

import math

import numpy as np

from downslope._checks import Array
from downslope.descent.problem.objective import Point
from downslope.fitting.criterion import Criterion, Information, Optimum, Pairs, Surface, embed
from downslope.fitting.noise import is_jagged

_SPARE_PAIRS = 12  # beyond two for each entry of the Hessian


def rough_optimum(criterion: Criterion, point: Point, hessian: Array | None) -> Optimum | None:
    """The point with the errors that BFGS has guessed, if the function is jagged over those."""
    found = Optimum(point.x, point.value)
    if hessian is None or not criterion.is_beyond_rounding(found):
        return None
    at_bound, units = criterion.box.touches(point.x), np.sqrt(hessian.diagonal())
    inside = ~at_bound & (units > 0)
    values, vectors = np.linalg.eigh((hessian / units / units[:, None])[np.ix_(inside, inside)])
    axes = embed((vectors / np.sqrt(np.abs(values))).T / units[inside], inside)
    if not (np.isfinite(axes).all() and is_jagged(criterion, found, axes)):
        return None
    undetermined = ~(inside | at_bound)
    level = np.diag(criterion.sizes(point.x))[undetermined]
    return found._replace(information=Information(axes, level, undetermined, at_bound))


def pairs_needed(size: int) -> int:
    return size * (size + 1) + _SPARE_PAIRS


def quadratic_surface(pairs: Pairs, ahead: Array, behind: Array) -> Surface:
    """A pair's mean holds the curvature, and its difference the slope.

    Terms in the bends keep the walls of a curved valley out of the curvature along its floor.
    """
    offsets, bends = pairs.offsets, pairs.bends / pairs.bends.max()
    count, size = offsets.shape
    rows, columns = np.triu_indices(size)
    even = np.column_stack([offsets[:, rows] * offsets[:, columns], bends**2, np.ones(count)])
    odd = np.hstack([offsets, offsets * bends[:, None]])
    means = (ahead + behind) / 2
    weights = np.linalg.lstsq(even, means)[0]
    half = np.zeros((size, size))
    half[rows, columns] = weights[: len(rows)]
    noise = math.sqrt(2 * np.sum((means - even @ weights) ** 2) / (count - len(weights)))
    gradient = np.linalg.lstsq(odd, (ahead - behind) / 2)[0][:size]
    rise = float(np.sum(offsets**2)) / count / 2
    return Surface(gradient, half + half.T, noise, noise / rise)
