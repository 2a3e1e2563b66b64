"""The optimum and the errors of a jagged function, from a surface fitted through its jumps.

Differences see only the smooth stretch between two jumps of an adaptive solver. A regression on
pairs of points that lie some standard errors apart sees the trend.
"""

import math
from typing import Any, NamedTuple, Protocol

import numpy as np

from downslope._checks import Array
from downslope.derivatives.vectors import largest
from downslope.problem.box import Box
from downslope.problem.parameters import Parameters
from downslope.problem.steps import VISIBLE
from downslope.problem.values import Sample
from downslope.verification.criterion import Information, Optimum, without

_ROUNDS = 20
_FIRST_GUESS = 0.01  # at an unknown standard error, as a share of the variable's size
_FIRST_RADIUS = 2.0  # the distance of the points from the centre, in standard errors
_MOST_RADIUS = 6.0  # further out, few functions are still quadratic
# The scatter around a surface, as a share of the change that it explains:
_WANTED_SCATTER = 0.03  # the radius grows until this is reached
_CONFIRMED_SCATTER = 0.2  # beyond this, one surface can agree with the last by chance
_MOST_SCATTER = 0.4  # beyond this, the errors would have no digit
# A variable is held on a bound that leaves no room for a surface, by both of these measures.
_BOUND_ERRORS = 1.5  # standard errors
_BOUND_SHARE = 0.02  # of its size
_WIDEST = 0.3  # move of a variable, as a share of its size: further out, a solver may hang
_LEAST_CURVATURE = 0.1  # so that an axis grows about three times in a round, at most
_SETTLED = 2.0  # the factor within which a surface's curvatures must repeat those of the last
_NEAR_MINIMUM = 0.5  # the share of the radius within which its minimum must lie
_LONGEST_STEP = 2.0  # radii
_NEAREST = 0.5  # as a share of the radius; a range of distances tells curvature from a constant
_GROWS_ENOUGH = 1.3  # a radius that would grow by less is not worth another round


class Pairs(NamedTuple):
    """Points on opposite sides of a centre, one pair to a row.

    Attributes:
        offsets: From the centre, in standard errors along each axis.
        bends: The squared length of each offset, as a share of the variables' sizes.
    """

    ahead: Array
    behind: Array
    offsets: Array
    bends: Array


class Surface(NamedTuple):
    """A quadratic through noisy values, in units where the expected Hessian is the identity.

    Attributes:
        noise: Around it, in the units of the function's result.
        scatter: That noise as a share of the change that the surface explains.
    """

    gradient: Array
    hessian: Array
    noise: float
    scatter: float


class Fit(Protocol):
    """A criterion that has standard errors."""

    parameters: Parameters

    def value(self, x: Array) -> float: ...

    def result(self, x: Array) -> Any: ...

    def spread(self, value: float) -> tuple[float, float]:
        """About how many axes make a standard error, and how much the value rises over one."""

    def surface_pairs(self, size: int) -> int:
        """How many pairs of points a surface over this many axes needs."""

    def surface(self, centre: Sample, pairs: Pairs) -> Surface | None:
        """The trend around `centre`, unless a point is outside the domain."""


def smoothed(fit: Fit, found: Optimum) -> Optimum | None:
    """The minimum of the trend around `found`, if the noise leaves one."""
    x, information = found.x, found.information or _first_guess(fit, found)
    axes, at_bound, radius, settled = information.axes, information.at_bound, _FIRST_RADIUS, 0
    random, box = np.random.default_rng(0), found.box
    multiple, rise = fit.spread(found.value)
    for _ in range(_ROUNDS):
        errors = multiple * np.linalg.norm(axes, axis=0)
        margin = np.minimum(_BOUND_ERRORS * errors, _BOUND_SHARE * fit.parameters.sizes(x))
        if (arrived := ~at_bound & (box.room(x) <= margin)).any() and np.isfinite(axes).all():
            x, axes = _held_on_bounds(box, x, axes, arrived)
            at_bound, settled = at_bound | arrived, 0
        if not (len(axes) and np.isfinite(axes).all()):
            return None
        here = Sample(x, fit.value(x))
        basis = fit.spread(here.value)[0] * axes
        reach = np.minimum(_WIDEST * fit.parameters.sizes(x), box.room(x))
        longest = float(np.nanmin(reach / np.linalg.norm(basis, axis=0), initial=math.inf))
        if not (radius := min(radius, longest)) > 0:
            return None
        offsets = radius * _directions(random, len(axes), fit.surface_pairs(len(axes)))
        moves, by_ratio = offsets @ basis, _by_ratio(fit, x, radius * basis)
        ahead, behind = (_moved(fit, x, way * moves, by_ratio) for way in (1, -1))
        bends = np.sum((moves / fit.parameters.sizes(x)) ** 2, axis=1)
        surface = fit.surface(here, Pairs(ahead, behind, offsets, bends))
        if surface is None:
            return None
        curvatures, rotation = np.linalg.eigh(surface.hessian)
        firm = np.maximum(np.abs(curvatures), _LEAST_CURVATURE)
        step = -rotation @ (surface.gradient @ rotation / firm)
        length = float(np.linalg.norm(step)) / radius
        move = step @ basis / max(1.0, length / _LONGEST_STEP)
        share = min(box.reach(x, move), 1.0)
        x = _moved(fit, x, share * move, by_ratio & (share == 1))
        axes = rotation.T @ axes / np.sqrt(firm)[:, None] * np.where(by_ratio, x / here.x, 1.0)
        wanted = min(radius * math.sqrt(surface.scatter / _WANTED_SCATTER), _MOST_RADIUS)
        is_settled = curvatures[0] > 1 / _SETTLED and curvatures[-1] < _SETTLED
        settled = settled + 1 if is_settled else 0
        is_sure = share == 1 and settled >= (2 if surface.scatter > _CONFIRMED_SCATTER else 1)
        if is_sure and length < _NEAR_MINIMUM and min(wanted, longest) < _GROWS_ENOUGH * radius:
            if not (surface.scatter < _MOST_SCATTER and math.isfinite(value := fit.value(x))):
                return None
            information = information._replace(axes=axes, at_bound=at_bound, is_smoothed=True)
            resolution = max(found.resolution, VISIBLE * rise * surface.scatter * radius)
            return found._replace(
                x=x,
                value=value,
                kind="minimum",
                resolution=resolution,
                information=information,
                suspects=information.undetermined,
                floor=surface.noise,
            )
        radius = max(radius, wanted)  # A smaller surface could lie between two jumps.
    return None


def _first_guess(fit: Fit, found: Optimum) -> Information:
    """An axis for each variable that is off its bounds and has any effect."""
    x, at_bound = found.x, found.box.touches(found.x)
    moves = np.diag(found.box.inward(x, _FIRST_GUESS * fit.parameters.sizes(x)))
    unused = ~at_bound & [fit.value(x + move) == found.value for move in moves]
    axes = moves[~(at_bound | unused)] / fit.spread(found.value)[0]
    return Information(axes, moves[unused], unused, at_bound)


def _held_on_bounds(box: Box, x: Array, axes: Array, held: Array) -> tuple[Array, Array]:
    """The point on those bounds, with the others following, and the axes that are left."""
    bounds = box.nearest(x)
    weights = np.linalg.lstsq(axes[:, held].T, (bounds - x)[held])[0]
    moved = np.where(held, bounds, box.clip(x + weights @ axes))
    return moved, without(axes, held)


def _by_ratio(fit: Fit, x: Array, moves: Array) -> Array:
    """Which variables to move by ratios: none, unless that follows the longest valley better.

    Where the data fix products of rates, a valley that bends is straight in their logarithms.
    """
    sizes, none = fit.parameters.sizes(x), np.zeros(len(x), bool)
    possible = np.linalg.norm(moves, axis=0) < np.abs(x)
    longest = max(moves, key=lambda move: largest(move / sizes))

    def height(by_ratio: Array) -> float:
        return sum(fit.value(_moved(fit, x, way * longest, by_ratio)) for way in (1, -1))

    return min((none, possible), key=height)


def _moved(fit: Fit, x: Array, moves: Array, by_ratio: Array) -> Array:
    return fit.parameters.box.clip(np.where(by_ratio, x * np.exp(moves / x), x + moves))


def _directions(random: np.random.Generator, size: int, count: int) -> Array:
    """At least `count` rows within the unit ball. Orthogonal frames cover all directions alike."""
    frames = random.standard_normal((math.ceil(count / size), size, size))
    rows = np.linalg.qr(frames).Q.reshape(-1, size)
    return np.asarray(rows * random.uniform(_NEAREST, 1, (len(rows), 1)))
