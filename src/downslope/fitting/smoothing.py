"""The optimum and the errors of a jagged function, from a surface fitted through its jumps.

Differences see only the tread between two jumps of an adaptive solver. A regression on pairs of
points that lie some standard errors apart sees the trend.
"""

import math

import numpy as np
from scipy.linalg import null_space

from downslope._checks import Array
from downslope.derivatives.vectors import largest
from downslope.descent.problem.box import Box
from downslope.fitting.criterion import Criterion, Information, Optimum, Pairs

_ROUNDS = 15
_FIRST_GUESS = 0.01  # at an unknown standard error, as a share of the variable's size
# The distance of the points in standard errors: at first, and its limits. Within those it is set so
# that the noise is about the first share of the signal. With over the second, there are no errors.
_FIRST_RADIUS, _LEAST_RADIUS, _MOST_RADIUS = 2.0, 1.0, 6.0
_WANTED_DOUBT, _MOST_DOUBT = 0.03, 0.4
_CONFIRMED_DOUBT = 0.2  # beyond this, one surface can agree with the last by chance
# A bound leaves no room for a surface within this many standard errors and this share of a
# variable's size, so there the variable is held on it.
_BOUND_ERRORS, _BOUND_SHARE = 1.5, 0.02
_WIDEST = 0.3  # move of a variable, as a share of its size: further out, a solver may hang
_LEAST_CURVATURE = 0.1  # so that an axis grows about three times in a round, at most
# A surface has settled if its curvatures are within this factor of the last, and its foot within
# this share of the radius. No step is longer than this many radii.
_SETTLED, _NEAR_FOOT, _LONGEST_STEP = 2.0, 0.5, 2.0
_ROUGHLY_SETTLED = 8  # with a larger curvature, the axes were too long to judge the noise by
_NEAREST = 0.5  # as a share of the radius; a range of distances tells curvature from a constant
_GROWS_ENOUGH = 1.3  # a radius that would grow by less is not worth another round


def smoothed(criterion: Criterion, found: Optimum) -> Optimum | None:
    """The foot of the trend around `found`, if the noise leaves one. It sets the noise floor."""
    x, information = found.x, found.information or _first_guess(criterion, found)
    axes, at_bound, radius, settled = information.axes, information.at_bound, _FIRST_RADIUS, 0
    random, box = np.random.default_rng(0), criterion.box
    multiple, _ = criterion.spread(found)
    for _ in range(_ROUNDS):
        errors = multiple * np.linalg.norm(axes, axis=0)
        margin = np.minimum(_BOUND_ERRORS * errors, _BOUND_SHARE * criterion.sizes(x))
        if (arrived := ~at_bound & (box.room(x) <= margin)).any() and np.isfinite(axes).all():
            x, axes = _held_on_bounds(box, x, axes, arrived)
            at_bound, settled = at_bound | arrived, 0
        if not (len(axes) and np.isfinite(axes).all()):
            return None
        here = Optimum(x, criterion.value(x))
        basis = criterion.spread(here)[0] * axes
        reach = np.minimum(_WIDEST * criterion.sizes(x), box.room(x))
        longest = float(np.nanmin(reach / np.linalg.norm(basis, axis=0), initial=math.inf))
        if not (radius := min(radius, longest)) > 0:
            return None
        offsets = radius * _directions(random, len(axes), criterion.surface_pairs(len(axes)))
        moves, by_ratio = offsets @ basis, _by_ratio(criterion, x, radius * basis)
        ahead, behind = (_moved(criterion, x, way * moves, by_ratio) for way in (1, -1))
        bends = np.sum((moves / criterion.sizes(x)) ** 2, axis=1)
        surface = criterion.surface(here, Pairs(ahead, behind, offsets, bends))
        if surface is None:
            return None
        curvatures, rotation = np.linalg.eigh(surface.hessian)
        firm = np.maximum(np.abs(curvatures), _LEAST_CURVATURE)
        step = -rotation @ (surface.gradient @ rotation / firm)
        length = float(np.linalg.norm(step)) / radius
        move = step @ basis / max(1.0, length / _LONGEST_STEP)
        share = min(box.reach(x, move), 1.0)
        x = _moved(criterion, x, share * move, by_ratio & (share == 1))
        axes = rotation.T @ axes / np.sqrt(firm)[:, None] * np.where(by_ratio, x / here.x, 1.0)
        wanted = radius * math.sqrt(surface.doubt / _WANTED_DOUBT)
        wanted = min(max(wanted, _LEAST_RADIUS), _MOST_RADIUS)
        is_settled = curvatures[0] > 1 / _SETTLED and curvatures[-1] < _SETTLED
        settled = settled + 1 if is_settled else 0
        is_sure = share == 1 and settled >= (2 if surface.doubt > _CONFIRMED_DOUBT else 1)
        if is_sure and length < _NEAR_FOOT and min(wanted, longest) < _GROWS_ENOUGH * radius:
            if not (surface.doubt < _MOST_DOUBT and math.isfinite(value := criterion.value(x))):
                return None
            criterion.noise_floor = surface.noise
            return Optimum(
                x, value, information._replace(axes=axes, at_bound=at_bound, is_smoothed=True)
            )
        radius = wanted if curvatures[-1] < _ROUGHLY_SETTLED else radius
    return None


def _first_guess(criterion: Criterion, found: Optimum) -> Information:
    """An axis for each variable that is off its bounds and has any effect."""
    x, at_bound = found.x, criterion.box.touches(found.x)
    moves = np.diag(criterion.box.inward(x, _FIRST_GUESS * criterion.sizes(x)))
    unused = ~at_bound & [criterion.value(x + move) == found.value for move in moves]
    axes = moves[~(at_bound | unused)] / criterion.spread(found)[0]
    return Information(axes, moves[unused], unused, at_bound)


def _held_on_bounds(box: Box, x: Array, axes: Array, held: Array) -> tuple[Array, Array]:
    """The point on those bounds, with the others following, and the axes that are left."""
    bounds = np.where(x - box.lower < box.upper - x, box.lower, box.upper)
    weights = np.linalg.lstsq(axes[:, held].T, (bounds - x)[held])[0]
    moved = np.where(held, bounds, box.clip(x + weights @ axes))
    return moved, null_space(axes[:, held].T).T @ axes * ~held


def _by_ratio(criterion: Criterion, x: Array, moves: Array) -> Array:
    """Which variables to move by ratios: none, unless that follows the longest valley better.

    Where the data fix products of rates, a valley that bends is straight in their logarithms.
    """
    sizes, none = criterion.sizes(x), np.zeros(len(x), bool)
    possible = np.linalg.norm(moves, axis=0) < np.abs(x)
    longest = max(moves, key=lambda move: largest(move / sizes))

    def height(by_ratio: Array) -> float:
        return sum(
            criterion.value(_moved(criterion, x, way * longest, by_ratio)) for way in (1, -1)
        )

    return min((none, possible), key=height)


def _moved(criterion: Criterion, x: Array, moves: Array, by_ratio: Array) -> Array:
    return criterion.box.clip(np.where(by_ratio, x * np.exp(moves / x), x + moves))


def _directions(random: np.random.Generator, size: int, count: int) -> Array:
    """At least `count` rows within the unit ball. Orthogonal frames cover all directions alike."""
    frames = random.standard_normal((math.ceil(count / size), size, size))
    rows = np.linalg.qr(frames).Q.reshape(-1, size)
    return np.asarray(rows * random.uniform(_NEAREST, 1, (len(rows), 1)))
