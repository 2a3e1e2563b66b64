"""What a fit minimises, and what is known about an optimum of it."""

import math
from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from downslope._checks import Array
from downslope.descent.problem.function import CountedFunction

# A variable takes part in a level direction if its share of it, in units of like effect on the
# fit, is above this and above the direction's own error.
_LEAST_SHARE = 1e-6
_LARGEST_DOUBT = 0.01  # however poorly the direction is known
_WIDEST_NOISY_STEP = 0.2  # as a share of a variable's size
# Coarse noise counts if it is this many times what has been allowed for.
NEW_NOISE = 30
PLAIN_ROUNDING = 1e-12  # the relative noise that a formula in float64 seldom passes
_HALVINGS = 10  # of a Newton step; one that needs more has met noise
_CLEARLY = 10  # times the resolution, which a lucky value of a noisy function does not reach


class Information(NamedTuple):
    """How closely the data pin down each direction. Directions are rows, in the units of x.

    Attributes:
        axes: Uncorrelated directions, each one standard error long if the data have unit variance.
            So the covariance is `axes.T @ axes`.
        level: Directions along which the fit does not change.
        undetermined: Which variables move along those.
        at_bound: Which variables were held on a bound. No direction moves them.
        is_smoothed: Whether the axes are those of a surface fitted through a jagged function.
    """

    axes: Array
    level: Array
    undetermined: Array
    at_bound: Array
    is_smoothed: bool = False


class Optimum(NamedTuple):
    """Where a local search ended. It has `information` only if it verified a minimum there.

    If it gave up in a valley without an end, `runaway` marks the variables that were leaving.
    """

    x: Array
    value: float
    information: Information | None = None
    runaway: Array | None = None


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
        noise: The scatter around it, in the units of the function's result.
        doubt: That scatter as a share of the change that the surface explains.
    """

    gradient: Array
    hessian: Array
    noise: float
    doubt: float


class Criterion(ABC):
    """Half a sum of squares, or a negative log-likelihood, of the free variables.

    Attributes:
        all_free: The mask for a search that holds no variable.
        box: The caller's bounds, and any edges of the function's domain that were met.
        best: The lowest point seen, for when the budget runs out.
        noise_floor: Noise that shows only over long steps, in the units of the function's result.
        obstacle: What the function raised at an edge that stopped the search. It may be a bug.
    """

    takes_second_differences = False  # which faint jumps spoil far more than first ones

    def __init__(self, function: CountedFunction) -> None:
        self.function, self.parameters = function, function.parameters
        self.box = self.parameters.box
        self.all_free = np.ones(len(self.parameters.start), bool)
        self._start_sizes = np.abs(self.parameters.start)
        self.best = Optimum(self.parameters.start, math.inf)
        self.noise_floor = 0.0
        self.obstacle: ValueError | None = None

    @abstractmethod
    def value(self, x: Array) -> float:
        """Infinite outside the bounds or the function's domain."""

    @abstractmethod
    def optimize(self, x: Array, *, cautious: bool = False) -> Optimum:
        """Search from `x` for a verified optimum. A `cautious` search takes another route."""

    @abstractmethod
    def refit(self, x: Array, free: Array) -> Optimum:
        """A quick search of the `free` variables from near an optimum, for its value alone."""

    @abstractmethod
    def resolution(self, optimum: Optimum) -> float:
        """The least difference from this optimum's value that means anything."""

    @abstractmethod
    def coarse_noise(self, x: Array) -> float:
        """The noise of many small jumps around `x`, as from an adaptive solver; or 0."""

    @abstractmethod
    def spread(self, optimum: Optimum) -> tuple[float, float]:
        """About how many axes make a standard error, and how much the value rises over one."""

    @abstractmethod
    def standardized(self, optimum: Optimum, x: Array) -> Array | float:
        """The function's result at `x`, in units of its change over a standard error."""

    @abstractmethod
    def curvature(self, optimum: Optimum, move: Array) -> float:
        """The squared length of `move` in standard errors, from the results at ± `move`."""

    @abstractmethod
    def surface_pairs(self, size: int) -> int:
        """How many pairs of points a surface over this many axes needs."""

    @abstractmethod
    def surface(self, centre: Optimum, pairs: Pairs) -> Surface | None:
        """The trend around `centre`, unless a point is outside the domain."""

    @abstractmethod
    def is_noisy(self) -> bool:
        """Whether noise left the last derivatives only a few digits."""

    @abstractmethod
    def is_beyond_rounding(self, optimum: Optimum) -> bool:
        """Whether the measured noise is more than plain arithmetic leaves, as it is in a solver."""

    def widest_steps(self, x: Array, is_noisy: bool) -> Array:
        """Limits for differences. Noise asks for ever wider ones, at which a solver may hang."""
        widest: Array = self.box.widths / 4
        return np.minimum(widest, _WIDEST_NOISY_STEP * self.sizes(x)) if is_noisy else widest

    def sizes(self, x: Array) -> Array:
        """The magnitude of each variable, as far as `x` and the start show it."""
        sizes: Array = np.maximum(np.abs(x), self._start_sizes)
        if np.count_nonzero(sizes) < len(sizes):
            sizes[sizes == 0] = 1.0
        return np.minimum(sizes, self.box.widths) if self.box.is_bounded else sizes

    def undetermined_and_at_bound(self, optimum: Optimum) -> tuple[Array, Array]:
        """A mask of each, even where the search verified nothing."""
        if optimum.information:
            return optimum.information.undetermined, optimum.information.at_bound
        none = np.zeros(len(optimum.x), bool)
        return none if optimum.runaway is None else optimum.runaway, self.box.touches(optimum.x)

    def advance(self, x: Array, move: Array, ceiling: float) -> Optimum | None:
        """The end of `move`, halved until the value there is not above `ceiling`."""
        for halvings in range(_HALVINGS if move.any() else 0):
            end = self.box.clip(x + move / 2**halvings)
            if (value := self.value(end)) <= ceiling:
                return Optimum(end, value)
        return None

    def is_beaten(self, optimum: Optimum) -> bool:
        """Whether a clearly lower point was seen."""
        return self.best.value < optimum.value - _CLEARLY * self.resolution(optimum)

    def _seen(self, x: Array, value: float) -> float:
        if not math.isfinite(value):
            return math.inf
        if value < self.best.value:
            self.best = Optimum(x, value)
        return value


def taking_part(level: Array, doubt: float) -> Array:
    """Which variables move along these orthonormal directions, which may be off by `doubt`."""
    share = np.linalg.norm(level, axis=0)
    return np.asarray(share > np.clip(doubt, _LEAST_SHARE, _LARGEST_DOUBT))


def embed(rows: Array, chosen: Array) -> Array:
    """Directions among the chosen variables, as directions among all."""
    full = np.zeros((len(rows), len(chosen)))
    full[:, chosen] = rows
    return full
