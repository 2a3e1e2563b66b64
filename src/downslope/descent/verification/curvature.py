"""The curvature of f around a point, from differences of its gradient."""

import math
from typing import NamedTuple

import numpy as np

from downslope._checks import Array
from downslope.derivatives.vectors import largest
from downslope.descent.problem.noise import second_difference
from downslope.descent.problem.objective import Objective, Point

# Up to this many variables, every direction is measured; beyond, a Krylov subspace.
DIRECTIONS = 40
# The subspace has between these many vectors, and within them at most this many numbers.
_SUBSPACE, _SUBSPACE_NUMBERS = (5, 16), 1 << 22
# Products that a search for negative curvature may always spend: numerical ones cost far more.
_LEAST_NUMERICAL_PRODUCTS, _LEAST_PRODUCTS = 20, 100
# Shares of the largest: a diagonal entry that is as good as zero, the rounding of an eigenvalue,
# and that of a product in the subspace.
_ZERO_DIAGONAL, _EIGENVALUE_ROUNDING, _PRODUCT_ROUNDING = 1e-30, 1e-14, 1e-10
# A direction may be level if its eigenvalue on a unit diagonal is below the first share of the
# largest, or its second derivative below the second.
_SOFT_EIGENVALUE, _SOFT_CURVATURE = 1e-7, 1e-13
# A step that left the domain is cut by this factor, this often at most.
_RETREAT, _MOST_RETREATS = 100, 6
# Differences of differences get seven digits over a step at which f bends by this much noise.
_CLEAR_OF_NOISE = 1e7
# The limits of such a step, as shares of a typical length, and its growth at each try.
_NARROWEST, _WIDEST, _GROWTH = 1e-15, 0.01, 4
_STEPS_SPANNED = 3  # differences of differences reach two steps, and a third is the margin
# Conjugate gradients stop at this squared residual, where each entry began near 1.
_SOLVED = 1e-4
_INDEPENDENT = 1e-8  # what is left of a vector after orthogonalising, if it is more than rounding


class SubspaceHints(NamedTuple):
    """What a run knows that helps to pick the directions worth measuring in a large problem."""

    drift: Array  # its recent movement, which is rich in slow directions
    scales: Array  # units for the variables in which f is about equally curved along each


class Curvature(NamedTuple):
    """Conjugate directions, one to a row, from the least curved to the most.

    A unit along a direction moves no variable by more than its typical length.
    """

    directions: Array
    gradient_changes: Array  # for each unit along a direction
    second_derivatives: Array
    positive: Array  # which directions clearly curve upwards
    soft: Array  # which curve so little that they may be level

    def newton_step(self, gradient: Array, among: Array | None = None) -> Array:
        """The step to the foot of the bowl that the positive directions span, or some of them."""
        chosen = self.positive if among is None else self.positive & among
        directions = self.directions[chosen]
        step: Array = -(directions @ gradient / self.second_derivatives[chosen]) @ directions
        return step


def measure_curvature(
    objective: Objective, point: Point, noise: float, hints: SubspaceHints, free: Array
) -> Curvature | None:
    """The curvature among the `free` variables. None if f's domain leaves no room to measure it."""
    lengths = objective.lengths(point.x)[free]
    if not free.any():
        nothing = np.zeros((0, len(free)))
        return Curvature(nothing, nothing, np.zeros(0), np.zeros(0, bool), np.zeros(0, bool))
    small = len(lengths) <= DIRECTIONS
    scales = lengths if small else hints.scales[free] / largest(hints.scales[free] / lengths)
    product = _HessianProduct(objective, point, noise, scales, free)
    if small:
        basis = np.eye(len(lengths))
        changes = np.array([product(axis) for axis in basis])
    else:
        # The search may cost up to half as much as the descent did.
        least = _LEAST_NUMERICAL_PRODUCTS if objective.numerical else _LEAST_PRODUCTS
        budget = max(objective.gradient_evaluations // 4, least)
        softest = _softest_direction(product, len(lengths), budget)
        seeds = [softest, hints.drift[free] / scales, point.gradient[free] * scales]
        basis, changes = _krylov(product, seeds)
    if not np.isfinite(changes).all():
        return None
    matrix = basis @ changes.T
    # On a unit diagonal, small eigenvalues survive variables of very different scales.
    diagonal = np.abs(matrix.diagonal())
    top = diagonal.max()
    units = 1 / np.sqrt(np.maximum(diagonal, _ZERO_DIAGONAL * top) + (top == 0))
    matrix = matrix * units * units[:, None]
    if not np.isfinite(matrix).all():
        return None
    eigenvalues, vectors = np.linalg.eigh((matrix + matrix.T) / 2)
    errors = np.abs((matrix - matrix.T) @ vectors).max(axis=0)
    errors += _EIGENVALUE_ROUNDING * largest(eigenvalues)
    weights = vectors.T * units
    if not small:
        # A basis vector may itself be a level direction, whose rounding the units have magnified.
        errors += _PRODUCT_ROUNDING * top * (weights * weights).sum(axis=1)
    moves = weights @ basis * scales
    sizes = np.abs(moves / lengths).max(axis=1)
    directions, gradient_changes = np.zeros((2, len(basis), len(free)))
    directions[:, free] = moves / sizes[:, None]
    gradient_changes[:, free] = weights @ changes / sizes[:, None] / scales
    second_derivatives, positive = eigenvalues / sizes / sizes, eigenvalues > errors
    soft = ~positive | (eigenvalues < _SOFT_EIGENVALUE * largest(eigenvalues))
    soft |= second_derivatives < _SOFT_CURVATURE * largest(second_derivatives)
    return Curvature(directions, gradient_changes, second_derivatives, positive, soft)


class _HessianProduct:
    """Hessian-vector products among the free variables, each measured in its own scale."""

    def __init__(
        self, objective: Objective, point: Point, noise: float, scales: Array, free: Array
    ) -> None:
        self._objective, self._scales, self._free = objective, scales, free
        self._steps = objective.lengths(point.x) * objective.epsilon ** (1 / 3)
        if objective.noise_steps is not None:
            self._steps = objective.noise_steps
        elif objective.numerical:
            self._steps = self._steps_above(point, noise)
        # Beside a bound, the curvature is that of a point just inside.
        box = objective.box
        margin = np.minimum(_STEPS_SPANNED * self._steps, box.widths / 2)
        self._centre = np.where(free, point.x.clip(box.lower + margin, box.upper - margin), point.x)

    def __call__(self, direction: Array) -> Array:
        reach = 1 / largest(direction * self._scales / self._steps[self._free])
        change = self._difference(direction, reach)
        for _ in range(_MOST_RETREATS):
            if np.isfinite(change).all():
                break
            reach /= _RETREAT
            # Once back inside the domain, keep well clear of its edge.
            if np.isfinite(self._difference(direction, reach)).all():
                return self._difference(direction, reach / _RETREAT)
        return change

    def _difference(self, direction: Array, reach: float) -> Array:
        objective, move = self._objective, np.zeros_like(self._centre)
        move[self._free] = reach * direction * self._scales
        sides = self._centre + move, self._centre - move
        if objective.numerical:
            ahead, behind = (objective.central_gradient(x, self._steps) for x in sides)
        else:
            ahead, behind = (objective.gradient(x) for x in sides)
        change: Array = (ahead - behind)[self._free] / (2 * reach) * self._scales
        return change

    def _steps_above(self, point: Point, noise: float) -> Array:
        """For each variable, a step over which f bends by far more than its noise."""
        steps: Array = self._steps.copy()
        box, lengths = self._objective.box, self._objective.lengths(point.x)
        widest = _WIDEST * np.minimum(np.maximum(lengths, 1.0), box.widths)
        difference = second_difference(self._objective, point)
        for index in np.flatnonzero(self._free).tolist():
            while not math.isfinite(rise := difference(index, _STEPS_SPANNED * steps[index])):
                if steps[index] < _NARROWEST * lengths[index]:
                    break
                steps[index] /= _RETREAT
            while rise < _CLEAR_OF_NOISE * noise and steps[index] < widest[index]:
                rise = difference(index, _STEPS_SPANNED * _GROWTH * steps[index])
                steps[index] *= _GROWTH if math.isfinite(rise) else 1
        return steps


def _softest_direction(product: _HessianProduct, size: int, budget: int) -> Array:
    """A direction of negative curvature if one is found, else one of little curvature.

    Conjugate gradients cannot solve Hv = b for a random b without meeting any negative curvature
    there is, even in directions that the descent never touched.
    """
    direction = residual = np.asarray(np.random.default_rng(0).standard_normal(size))
    solution, square, unit = np.zeros(size), float(residual @ residual), 0.0
    for _ in range(budget):
        change = product(direction)
        unit = unit or largest(change)
        change = change / unit
        curvature = direction @ change
        if not curvature > 0:
            return direction
        solution += square / curvature * direction
        residual = residual - square / curvature * change
        earlier, square = square, float(residual @ residual)
        if square < _SOLVED:
            break
        direction = residual + square / earlier * direction
    return solution


def _krylov(product: _HessianProduct, seeds: list[Array]) -> tuple[Array, Array]:
    """An orthonormal basis from the seeds and powers of the last, and H times each vector."""
    size = len(seeds[0])
    count = min(_SUBSPACE[1], max(_SUBSPACE[0], _SUBSPACE_NUMBERS // size))
    basis, changes = np.empty((2, count, size))
    random = np.random.default_rng(1)
    for index in range(count):
        vector = _orthogonal(
            seeds[index] if index < len(seeds) else changes[index - 1], basis[:index]
        )
        while vector is None:
            vector = _orthogonal(random.standard_normal(size), basis[:index])
        basis[index], changes[index] = vector, product(vector)
    return basis, changes


def _orthogonal(vector: Array, basis: Array) -> Array | None:
    """The unit vector along the part of `vector` outside `basis`, unless that is only rounding."""
    vector = vector / largest(vector)
    for _ in range(2):
        vector = vector - (basis @ vector) @ basis
    return vector / np.linalg.norm(vector) if largest(vector) > _INDEPENDENT else None
