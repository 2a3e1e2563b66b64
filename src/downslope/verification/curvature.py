"""A quadratic model of f around a point, and its measurement from differences of gradients."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from downslope._checks import Array
from downslope.derivatives.vectors import largest, norm
from downslope.problem.objective import Objective
from downslope.problem.values import Point
from downslope.verification.criterion import Information, embed

MARGIN = 5  # by which a curvature must exceed its error
# Up to this many variables, every direction is measured. Beyond, a subspace is.
DIRECTIONS = 40
_POWERS_SHARE = 0.05  # Its products with the Hessian add this share to the descent's gradients,
_MOST_POWERS = 12  # up to this many,
_MOST_NUMBERS = 1 << 23  # and up to 64 MB.
_SAME_DIGITS = 9  # to which two variables agree, if they have moved alike
# Shares of the largest curvature.
_ZERO_DIAGONAL = 1e-30
_EIGENVALUE_ROUNDING = 1e-14
_INDEPENDENT = 1e-8  # what is left of a vector after orthogonalising, if it is more than rounding


class Hints(NamedTuple):
    """What a run knows that helps to pick the directions worth measuring in a large problem."""

    moves: list[Array]  # such as its recent drift, which is rich in slow directions
    scales: Array  # units for the variables in which f is about equally curved along each


class Curvature(NamedTuple):
    """Conjugate directions, one to a row, each as long as the step that measured it.

    Attributes:
        slopes, curvatures: The first and second derivatives, for a unit of each direction.
        errors: Of the curvatures.
        eigenvalues: Each curvature as a share of those of the lines that it mixes.
        units: For each variable, about the step over which the second difference is 1.
    """

    directions: Array
    slopes: Array
    curvatures: Array
    errors: Array
    eigenvalues: Array
    units: Array

    @property
    def positive(self) -> Array:
        return self.curvatures > MARGIN * self.errors

    @property
    def axes(self) -> Array:
        """The positive directions, each long enough for f to rise by ½."""
        positive = self.positive
        return np.asarray(self.directions[positive] / np.sqrt(self.curvatures[positive, None]))

    def newton_step(self) -> tuple[Array, float]:
        """The step to the minimum along the positive directions, and how far f should fall."""
        weights = np.where(self.positive, -self.slopes / self.curvatures, 0.0)
        return weights @ self.directions, -float(weights @ self.slopes) / 2

    def information(self, level: Array, undetermined: Array, at_bound: Array) -> Information:
        axes = self.axes[~level[self.positive]]
        return Information(axes, self.directions[level] * undetermined, undetermined, at_bound)


def is_measured_whole(objective: Objective, variables: int) -> bool:
    """A likelihood's errors need every direction, however many there are."""
    return variables <= DIRECTIONS or objective.is_likelihood


def from_gradients(
    objective: Objective, point: Point, free: Array, hints: Hints
) -> Curvature | None:
    """The curvature among the `free` variables. None if f's domain leaves no room to measure it."""
    x, box = point.x, point.box
    is_whole, steps = is_measured_whole(objective, int(free.sum())), point.steps
    if not objective.numerical:  # A small variable gets a small step, if f curves sharply along it.
        by_curvature = hints.scales / steps / largest((hints.scales / steps)[free])
        by_size = np.where(x == 0, 1, np.abs(x) / objective.parameters.lengths(x))
        steps = steps * np.fmax(by_curvature, by_size).clip(max=1)
    steps = np.minimum(steps, box.room(x) / 2)

    def product(vector: Array) -> Array:
        """The Hessian times a vector, in units of the steps."""
        move, size = embed(vector[None], free)[0] * steps, largest(vector)
        ahead = objective.gradient_beside(point, x + move / size)
        if is_whole:
            change = (ahead - objective.gradient_beside(point, x - move / size)) / 2
        else:
            change = ahead - point.gradient
        return np.asarray((change * steps)[free] * size)

    if is_whole:
        basis = np.eye(int(free.sum()))
        changes = np.array([*map(product, basis)]).reshape(basis.shape)
    else:
        seeds = [(move / steps)[free] for move in (*hints.moves, *_unexplored(objective, x))]
        powers = 1 + int(_POWERS_SHARE * objective.gradient_evaluations)
        powers = min(powers, _MOST_POWERS, _MOST_NUMBERS // len(x))
        basis, changes = _krylov(product, seeds, len(seeds) + powers)
    matrix = basis @ changes.T
    # On a unit diagonal, small eigenvalues survive variables of very different scales.
    diagonal = np.abs(matrix.diagonal())
    top = diagonal.max(initial=0.0)
    units = 1 / np.sqrt(np.maximum(diagonal, _ZERO_DIAGONAL * top) + (top == 0))
    matrix = matrix * units * units[:, None]
    if not np.isfinite(matrix).all():
        return None
    eigenvalues, vectors = np.linalg.eigh((matrix + matrix.T) / 2)
    errors = np.abs((matrix - matrix.T) @ vectors).max(axis=0, initial=0.0)
    errors += _EIGENVALUE_ROUNDING * largest(eigenvalues)
    mixtures = vectors.T * units @ basis
    sizes = np.abs(mixtures).max(axis=1, initial=0.0)
    directions = embed(mixtures / sizes[:, None], free) * steps
    curvatures = eigenvalues / sizes / sizes
    variable_units = np.ones(len(x))
    variable_units[free] = (units if is_whole else units.min()) * steps[free]
    slopes = directions @ np.where(free, point.gradient, 0.0)
    errors = errors / sizes / sizes
    return Curvature(directions, slopes, curvatures, errors, eigenvalues, variable_units)


def _unexplored(objective: Objective, x: Array) -> list[Array]:
    """Random moves that break any symmetry which the descent has kept.

    Short of chance, a descent ends on a saddle only if some variables never move, or move alike.
    """
    lengths = objective.parameters.lengths(x)
    move = np.random.default_rng(0).standard_normal(len(x))
    group = np.unique(np.abs(x / largest(lengths)).round(_SAME_DIGITS), return_inverse=True)[1]
    apart = (move - (np.bincount(group, move) / np.bincount(group))[group]) * np.sign(x)
    unmoved = move * (x == objective.parameters.start)
    return [each * lengths for each in (apart, unmoved) if each.any()] or [move * lengths]


def _krylov(
    product: Callable[[Array], Array], seeds: list[Array], count: int
) -> tuple[Array, Array]:
    """An orthonormal basis from the seeds and powers of the last, and the product of each."""
    basis, changes = np.empty((2, count, len(seeds[0])))
    random, vectors = np.random.default_rng(1), seeds[::-1]
    for index in range(count):
        while True:
            vector = vectors.pop() if vectors else random.standard_normal(basis.shape[1:])
            vector = vector / largest(vector)
            for _ in range(2):  # The second pass removes the rounding of the first.
                vector = vector - (basis[:index] @ vector) @ basis[:index]
            if largest(vector) > _INDEPENDENT:
                break
        basis[index] = vector / norm(vector)
        changes[index] = product(basis[index])
        vectors = vectors or [changes[index]]
    return basis, changes
