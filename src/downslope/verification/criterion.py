"""What `minimize` or a fit minimises, and what is known about an optimum of it."""

from abc import ABC, abstractmethod
from typing import Any, Literal, NamedTuple

import numpy as np

from downslope._checks import Array
from downslope.problem.box import Box
from downslope.problem.function import CountedFunction
from downslope.problem.values import Sample

Kind = Literal[
    "minimum",
    "shelf",  # f rises on one side, and stays level on the other
    "flat",  # in every direction
    "blurred",  # a bowl whose bottom is hidden by rounding
    "slope",
    "saddle",  # or a maximum, or an inflection
    "kink",
    "edge",  # of f's domain
    "crawl",  # f all but stopped falling
    "asymptote",  # f only levels off as variables run away
    "unbounded",
    "wrong",  # the caller's gradient is
    "max_steps",
    "max_evaluations",
    "stopped",  # by the callback
]

# A variable takes part in a level direction if its share of it, in units of like effect on f, is
# above the direction's own error. That error is taken to lie between these two.
_LEAST_SHARE = 1e-6
_LARGEST_ERROR = 0.01


class Information(NamedTuple):
    """How closely f pins down each direction. Directions are rows, in the units of x.

    Attributes:
        axes: Uncorrelated directions, each one standard error long if the data have unit variance.
            So the covariance is `axes.T @ axes`.
        level: Directions along which f does not change.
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
    """Where a local search ended.

    Attributes:
        box: The caller's bounds, and any edges of the function's domain that were met.
        resolution: The least difference from this value that means anything.
        information: Only if no way further down was found.
        suspects: The variables that might do better elsewhere; for an asymptote, those that leave.
        widths: The distance along each variable within which the value was seen to rise.
        noise: In the function's result.
        floor: Noise that shows only over long steps, if the search allowed for any.
        is_noisy: Whether noise left the derivatives only a few digits.
        is_local: Whether the function was seen to fall without end elsewhere.
        obstacle: What the function raised just beyond a point that is no minimum. It may be a bug.
        state: What the search knew there, for `refit` to start from.
    """

    x: Array
    value: float
    kind: Kind
    box: Box
    resolution: float = 0.0
    information: Information | None = None
    suspects: Array | None = None
    widths: Array | None = None
    noise: float = 0.0
    floor: float = 0.0
    is_noisy: bool = False
    is_local: bool = False
    obstacle: ValueError | None = None
    state: Any = None

    @property
    def undetermined(self) -> Array:
        if self.kind == "asymptote" and self.suspects is not None:
            return self.suspects
        return self.information.undetermined if self.information else np.zeros(len(self.x), bool)

    @property
    def at_bound(self) -> Array:
        return self.information.at_bound if self.information else self.box.touches(self.x)


class Criterion(ABC):
    """A function of the free variables, with a local search that suits it.

    Attributes:
        first: What `result` gives at the start.
        prefers_verified: Whether a local minimum is a better answer than a fall without end, such
            as that of a mixture's likelihood when one width shrinks to 0.
    """

    first: Any
    prefers_verified = True

    def __init__(self, function: CountedFunction) -> None:
        self.function, self.parameters = function, function.parameters

    @property
    @abstractmethod
    def lowest(self) -> Sample:
        """Of all the points seen."""

    @abstractmethod
    def value(self, x: Array) -> float:
        """Infinite outside the bounds or the function's domain."""

    @abstractmethod
    def fresh_value(self, x: Array) -> float:
        """The same from a new call, and never from memory."""

    @abstractmethod
    def result(self, x: Array) -> Any:
        """The number or vector that the value comes from, in which noise is measured."""

    @abstractmethod
    def optimize(self, x: Array, floor: float = 0.0, *, cautious: bool = False) -> Optimum:
        """Search from `x` for a verified optimum. A `cautious` search takes another route."""

    @abstractmethod
    def refit(self, near: Optimum, x: Array, free: Array) -> Sample:
        """A quick search of the `free` variables, for a value to compare with that of `near`."""


def spreads(axes: Array) -> Array:
    """Each variable's standard error, or its like, with no square that could overflow."""
    return np.asarray(np.hypot.reduce(axes, axis=0, initial=0.0))


def taking_part(level: Array, error: float) -> Array:
    """Which variables move along these orthonormal directions, which may be off by `error`."""
    share = np.linalg.norm(level, axis=0)
    return np.asarray(share > np.clip(error, _LEAST_SHARE, _LARGEST_ERROR))


def embed(rows: Array, chosen: Array) -> Array:
    """Directions among the chosen variables, as directions among all."""
    full = np.zeros((len(rows), len(chosen)))
    full[:, chosen] = rows
    return full


def without(axes: Array, held: Array) -> Array:
    """The axes that are left if some variables are held."""
    if not (moving := held & axes.any(axis=0)).any():
        return axes
    mixtures = np.linalg.qr(axes[:, moving], "complete").Q.T[np.count_nonzero(moving) :]
    return np.asarray(mixtures @ axes * ~held)
