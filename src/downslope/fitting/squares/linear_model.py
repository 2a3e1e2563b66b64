"""The linear model of the residuals: its steps within the bounds, and what it determines.

Only the Gram matrix of the Jacobian is factored, so that a step costs the same for any number of
residuals. The Jacobian itself is factored only if the Gram matrix would lose too many digits.
"""

import math
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dposv, dpotrf, dpotrs

from downslope._checks import Array
from downslope.derivatives.precision import DOUBLE
from downslope.derivatives.vectors import norm
from downslope.fitting.kernels.trust import DAMPINGS, NEAR_RADIUS, next_damping
from downslope.fitting.squares.jacobian import POOR_ERROR
from downslope.problem.box import Box
from downslope.verification.criterion import embed, taking_part

MARGIN = 5  # by which a singular value, or a change of the cost, must exceed its error
# The Gram matrix squares the condition number. Up to this one, ten digits are left.
_WELL_CONDITIONED = 1e3
_RIDGE = 4 * DOUBLE  # for each variable; it outweighs the rounding of a singular Gram matrix
_FAINT = 1e-12  # a curvature that the Gram matrix's rounding and ridge would distort
_ROOT_RIDGE = 1e-26  # where the Jacobian itself is factored; for condition numbers up to 1e13
_RELEASES = 3  # from the bounds, for each variable; rounding could make them go round in circles


class Directions(NamedTuple):
    """As in `Information`, but with each variable in the model's units."""

    axes: Array
    level: Array
    undetermined: Array


class LinearModel:
    """Half the squared length of `residuals + (move / units) @ columns`, for a move from `x`.

    Each row of `columns` has a length of 1, or of 0 if its variable has no effect.
    """

    def __init__(self, x: Array, box: Box, columns: Array, units: Array, gradient: Array) -> None:
        """`gradient` is `columns @ residuals`."""
        self._x, self._box = x, box
        self._columns, self.units, self._gradient = columns, units, gradient
        self._gram = columns.dot(columns.T)
        self._is_used = self._gram.diagonal().astype(bool)
        self._directions: dict[bytes, Directions] = {}

    def fall(self, move: Array) -> float:
        """By how much the model falls."""
        shift = move / self.units
        curvature = shift.dot(self._gram.dot(shift))
        if curvature < _FAINT * shift.dot(shift):
            curvature = norm(self._root.dot(shift)) ** 2
        return -float(shift.dot(self._gradient) + curvature / 2)

    def damped_step(
        self, free: Array, scales: Array, radius: float, share: float
    ) -> tuple[Array, bool]:
        """The best move within `radius` scales, and whether that radius shortened it.

        It goes at most this `share` of the way to a bound.
        """
        weights, is_damped = self.units / scales, False

        def solve(moving: Array, gradient: Array) -> Array:
            nonlocal is_damped
            shift, is_damped = self._within_radius(moving, gradient, weights, radius)
            return shift

        return self._within(share, free & self._is_used, solve), is_damped

    def gauss_newton_step(self, errors: Array) -> tuple[Array, float]:
        """The best move along the directions that are determined, and the residuals it removes."""

        def solve(moving: Array, gradient: Array) -> Array:
            axes = self.directions(moving, errors).axes
            return np.asarray(-axes.dot(gradient).dot(axes))

        move = self._within(1.0, np.ones(len(errors), bool), solve)
        return move, norm(self._root.dot(move / self.units))

    def directions(self, free: Array, errors: Array) -> Directions:
        """Singular vectors. A singular value that the columns' `errors` could explain is 0."""
        key = free.tobytes()
        if key not in self._directions:
            self._directions[key] = _decomposed(self._root, errors, free)
        return self._directions[key]

    def is_conditioned_within(self, limit: float) -> bool:
        """Whether the columns that have an effect have no singular value below 1 / `limit`."""
        lowered = self._gram.copy()
        lowered.flat[:: len(lowered) + 1] = 1 - limit**-2
        return not dpotrf(lowered)[1]

    @cached_property
    def _root(self) -> Array:
        """A matrix with no more rows than variables, and with the same Gram matrix."""
        if self.is_conditioned_within(_WELL_CONDITIONED):
            return np.asarray(dpotrf(self._gram + np.diag(~self._is_used))[0] * self._is_used)
        return np.asarray(np.linalg.qr(self._columns.T, "r"))

    def _within(self, share: float, free: Array, solve: Callable[[Array, Array], Array]) -> Array:
        """An active-set search: a variable stays on a bound that it meets, until drawn away."""
        unbounded: Array = solve(free, self._gradient) * self.units
        if not self._box.is_bounded or self._box.holds(self._x + unbounded / share):
            return unbounded
        # The limits of the move reach a little too far, so that clipping lands on the bounds.
        share *= 1 + 2 * DOUBLE
        room = Box(share * (self._box.lower - self._x), share * (self._box.upper - self._x))
        move, releases = np.zeros(len(free)), _RELEASES * len(free)
        moving = free & ~room.blocks(move, -self._gradient)
        while True:
            held = move * ~moving
            wanted: Array = held + solve(moving, self._gradient_at(held)) * self.units
            allowed = room.clip(wanted)
            if (crossing := ((allowed != wanted) & moving).nonzero()[0]).size:
                shares = ((allowed - move) / (wanted - move))[crossing]
                first = crossing[shares.argmin()]
                move = room.clip(move + shares.min() * (wanted - move))
                moving[first], move[first] = False, allowed[first]
                continue
            if not (is_held := free & ~moving).any():
                return wanted
            move, releases = wanted, releases - 1
            away = np.abs(room.feasible(move, -self._gradient_at(move))) * is_held
            if not (releases and away.max() > 0):
                return move
            moving[away.argmax()] = True

    def _gradient_at(self, move: Array) -> Array:
        return np.asarray(self._gradient + self._gram.dot(move / self.units))

    def _within_radius(
        self, moving: Array, gradient: Array, weights: Array, radius: float
    ) -> tuple[Array, bool]:
        """Levenberg and Marquardt's step. Its damping is Newton's root of 1/length − 1/radius."""
        matrix, downhill, damping = self._gram.copy(), -gradient, 0.0
        if np.count_nonzero(moving) < len(moving):
            matrix, downhill = matrix * moving * moving[:, None], downhill * moving
        for _ in range(DAMPINGS):
            added = (math.sqrt(damping) * weights) ** 2 if damping else 0.0
            matrix.flat[:: len(gradient) + 1] = 1 + _RIDGE * len(gradient) + added
            factor, shift, failed = dposv(matrix, downhill)
            if failed or downhill.dot(shift) < _FAINT * shift.dot(shift):
                below = np.diag(np.sqrt(_ROOT_RIDGE + added + ~moving))
                factor = np.linalg.qr(np.vstack([self._root * moving, below]), "r")
                shift = dpotrs(factor, downhill)[0] * moving
            length = norm(scaled := shift * weights)
            if not length > NEAR_RADIUS * radius:
                return shift, damping > 0
            slope = scaled / length * weights
            shortening = slope.dot(dpotrs(factor, slope)[0])
            damping = next_damping(damping, np.float64(length), radius, shortening)
        return shift * radius / norm(shift * weights), True


def _decomposed(root: Array, errors: Array, free: Array) -> Directions:
    _, values, vectors = np.linalg.svd(root[:, free])
    if (count := len(vectors)) > len(values):
        values = np.pad(values, (0, count - len(values)))
    vectors = embed(vectors, free)
    doubts = np.sqrt((vectors * vectors).dot(errors * errors)) + count * DOUBLE
    # Large errors are bounds on a solver's worst jumps, and need no further margin.
    kept = values > np.where(doubts > POOR_ERROR, 1, MARGIN) * doubts
    undetermined = np.zeros(len(free), bool)
    if kept.all():
        return Directions(vectors / values[:, None], vectors[:0], undetermined)
    doubt = MARGIN * doubts[~kept].max() / values[kept].min(initial=1.0)
    undetermined = taking_part(vectors[~kept], doubt)
    axes = vectors[kept] / values[kept, None]
    return Directions(axes, vectors[~kept] * undetermined, undetermined)
