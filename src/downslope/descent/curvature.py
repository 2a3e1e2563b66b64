"""The noise and the curvature of f around a point."""

import math
from typing import NamedTuple

import numpy as np

from downslope._checks import Array
from downslope.descent.objective import Objective, Point, largest

# Up to this many variables, every direction is measured; beyond, a Krylov subspace.
DIRECTIONS = 40
_SUBSPACE = 16
_SUBSPACE_NUMBERS = 1 << 22


class Hints(NamedTuple):
    """What a run knows that helps to pick the directions worth measuring in a large problem."""

    drift: Array  # its recent movement, which is rich in slow directions
    scales: Array  # units for the variables in which f is about equally curved along each


class Curvature(NamedTuple):
    """Conjugate directions, one to a row, from the least curved to the most.

    A unit along a direction moves no variable by more than its typical length.
    """

    directions: Array
    gradient_changes: Array  # for each unit along a direction
    bends: Array  # the second derivative along each
    errors: Array  # of the bends

    @property
    def firm(self) -> Array:
        """Which directions clearly curve upwards."""
        return self.bends > self.errors

    def newton_step(self, gradient: Array) -> Array:
        """The step to the foot of the bowl that the firm directions span."""
        directions = self.directions[self.firm]
        step: Array = -(directions @ gradient / self.bends[self.firm]) @ directions
        return step


def measure_noise(objective: Objective, point: Point) -> float:
    """How far rounding moves f near `point`, from fourth differences of values very close by."""
    lengths = objective.lengths(point.x)
    sizes = np.minimum(lengths, np.where(point.x == 0, lengths, np.abs(point.x)))
    # Away from zero, where domains tend to end, and to one side, so that no kink lies between.
    spacing = (
        1e-7 * np.copysign(sizes, point.x) * np.random.default_rng(0).uniform(0.5, 1, len(sizes))
    )
    for _ in range(12):
        values = np.array([objective.value(point.x + k * spacing) for k in range(1, 9)])
        if len(set(values)) > 4 or largest(spacing / lengths) > 3e-5:
            break
        spacing *= 100
    # A fourth difference multiplies noise by √70, and the margin is about four deviations.
    measured = largest(np.diff(values, 4)) / 3
    return objective.rounding(point.value) + (measured if math.isfinite(measured) else 0.0)


def measure_curvature(
    objective: Objective, point: Point, noise: float, hints: Hints
) -> Curvature | None:
    """Difference the gradient around `point`. None if that cannot be done inside f's domain."""
    lengths = objective.lengths(point.x)
    small = len(lengths) <= DIRECTIONS
    scales = lengths if small else hints.scales / largest(hints.scales / lengths)
    differ = _Differ(objective, point, noise, scales)
    if small:
        basis = np.eye(len(lengths))
        changes = np.array([differ(axis) for axis in basis])
    else:
        # The search may cost up to half as much as the descent did.
        budget = max(objective.gradient_evaluations // 4, 20 if objective.numerical else 100)
        softest = _softest_direction(differ, len(lengths), budget)
        basis, changes = _krylov(differ, [softest, hints.drift / scales, point.gradient * scales])
    if not np.isfinite(changes).all():
        return None
    matrix = basis @ changes.T
    # On a unit diagonal, small eigenvalues survive variables of very different scales.
    diagonal = np.abs(matrix.diagonal())
    units = 1 / np.sqrt(np.maximum(diagonal, 1e-30 * diagonal.max()) + (diagonal.max() == 0))
    matrix = matrix * units * units[:, None]
    if not np.isfinite(matrix).all():
        return None
    bends, vectors = np.linalg.eigh((matrix + matrix.T) / 2)
    errors = np.abs((matrix - matrix.T) @ vectors).max(axis=0) + 1e-14 * largest(bends)
    weights = vectors.T * units
    if not small:
        # A basis vector may itself be a level direction, whose rounding the units have magnified.
        errors += 1e-10 * diagonal.max() * (weights * weights).sum(axis=1)
    directions = weights @ basis * scales
    sizes = np.abs(directions / lengths).max(axis=1)
    return Curvature(
        directions / sizes[:, None],
        weights @ changes / sizes[:, None] / scales,
        bends / sizes / sizes,
        errors / sizes / sizes,
    )


class _Differ:
    """Hessian-vector products, with each variable measured in its own scale."""

    def __init__(self, objective: Objective, point: Point, noise: float, scales: Array) -> None:
        self._objective, self._point, self._scales = objective, point, scales
        self._steps = objective.lengths(point.x) * objective.epsilon ** (1 / 3)
        if objective.numerical:
            self._steps = self._steps_above(noise)

    def __call__(self, direction: Array) -> Array:
        reach = 1 / largest(direction * self._scales / self._steps)
        change = self._difference(direction, reach)
        for _ in range(6):
            if np.isfinite(change).all():
                break
            reach /= 100
            # Once back inside the domain, keep well clear of its edge.
            if np.isfinite(self._difference(direction, reach)).all():
                return self._difference(direction, reach / 100)
        return change

    def _difference(self, direction: Array, reach: float) -> Array:
        objective, move = self._objective, reach * direction * self._scales
        sides = self._point.x + move, self._point.x - move
        if objective.numerical:
            ahead, behind = (objective.central_gradient(x, self._steps) for x in sides)
        else:
            ahead, behind = (objective.gradient(x) for x in sides)
        change: Array = (ahead - behind) / (2 * reach) * self._scales
        return change

    def _steps_above(self, noise: float) -> Array:
        """For each variable, a step over which f bends by far more than its noise."""
        steps: Array = self._steps.copy()
        for index, length in enumerate(self._objective.lengths(self._point.x)):
            while not math.isfinite(bend := self._bend(index, 3 * steps[index])):
                if steps[index] < 1e-15 * length:
                    break
                steps[index] /= 100
            while bend < 1e7 * noise and steps[index] < 0.01 * max(length, 1.0):
                bend = self._bend(index, 12 * steps[index])
                steps[index] *= 4 if math.isfinite(bend) else 1
        return steps

    def _bend(self, index: int, step: float) -> float:
        move = np.zeros_like(self._scales)
        move[index] = step
        x, value = self._point.x, self._objective.value
        return abs(value(x + move) + value(x - move) - 2 * self._point.value)


def _softest_direction(differ: _Differ, size: int, budget: int) -> Array:
    """A direction of negative curvature if one is found, else one of little curvature.

    Conjugate gradients cannot solve Hv = b for a random b without meeting any negative curvature
    there is, even in directions that the descent never touched.
    """
    direction = residual = np.asarray(np.random.default_rng(0).standard_normal(size))
    solution, square, unit = np.zeros(size), float(residual @ residual), 0.0
    for _ in range(budget):
        change = differ(direction)
        unit = unit or largest(change)
        change = change / unit
        bend = direction @ change
        if not bend > 0:
            return direction
        solution += square / bend * direction
        residual = residual - square / bend * change
        earlier, square = square, float(residual @ residual)
        if square < 1e-4:
            break
        direction = residual + square / earlier * direction
    return solution


def _krylov(differ: _Differ, seeds: list[Array]) -> tuple[Array, Array]:
    """An orthonormal basis from the seeds and powers of the last, and H times each vector."""
    size = len(seeds[0])
    count = min(_SUBSPACE, max(5, _SUBSPACE_NUMBERS // size))
    basis, changes = np.empty((2, count, size))
    random = np.random.default_rng(1)
    for index in range(count):
        vector = _orthogonal(
            seeds[index] if index < len(seeds) else changes[index - 1], basis[:index]
        )
        while vector is None:
            vector = _orthogonal(random.standard_normal(size), basis[:index])
        basis[index], changes[index] = vector, differ(vector)
    return basis, changes


def _orthogonal(vector: Array, basis: Array) -> Array | None:
    """The unit vector along the part of `vector` outside `basis`, unless that is only rounding."""
    vector = vector / largest(vector)
    for _ in range(2):
        vector = vector - (basis @ vector) @ basis
    return vector / np.linalg.norm(vector) if largest(vector) > 1e-8 else None
