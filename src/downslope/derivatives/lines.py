"""Many one-variable functions that are evaluated together, and their derivatives."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from downslope._checks import Array
from downslope.derivatives.precision import DOUBLE


@dataclass
class Lines:
    """Functions of one variable each, such as a function along each of its coordinates.

    Attributes:
        evaluate: Takes line numbers and a point on each; returns a row of outputs for each.
        centre: The outputs at each line's origin, with shape (lines, outputs).
        scale: The first guess at the distance over which each line changes character.
        precision: The relative spacing of the outputs, as far as their type tells.
        storage: The relative spacing of the points.
        related: Whether the lines cross one function, so that their derivatives can be compared.
    """

    evaluate: Callable[[Array, Array], Array]
    origin: Array
    centre: Array
    lower: Array
    upper: Array
    scale: Array
    precision: float
    storage: float = DOUBLE
    related: bool = True

    def select(self, chosen: Array) -> "Lines":
        return replace(
            self,
            evaluate=lambda index, points: self.evaluate(chosen[index], points),
            origin=self.origin[chosen],
            centre=self.centre[chosen],
            lower=self.lower[chosen],
            upper=self.upper[chosen],
            scale=self.scale[chosen],
        )

    def sample(self, index: Array, points: Array) -> Array:
        """Outputs with shape (nodes, lines, outputs) at `points` with shape (nodes, lines).

        A line with any point out of bounds is not evaluated, and gives NaN.
        """
        inside = ((points >= self.lower[index]) & (points <= self.upper[index])).all(axis=0)
        shape = (len(points), -1, self.centre.shape[1])
        if inside.all():
            return self.evaluate(np.tile(index, len(points)), points.ravel()).reshape(shape)
        values = np.full((*points.shape, shape[2]), np.nan)
        if inside.any():
            values[:, inside] = self.sample(index[inside], points[:, inside])
        return values


class Derivatives(NamedTuple):
    """Derivatives with shape (lines, outputs); `PolynomialFit` explains `steepness`."""

    value: Array
    error: Array
    status: Array
    step: Array
    steepness: Array

    @classmethod
    def unknown(cls, shape: tuple[int, ...]) -> "Derivatives":
        value, error, step, steepness = np.zeros((4, *shape))
        return cls(value, error, np.zeros(shape, np.int8), step, steepness)

    def adopt(self, index: Array, other: "Derivatives", where: Array) -> None:
        """Take the entries of `other`, which covers the lines `index`, where the mask says so."""
        for mine, theirs in zip(self, other, strict=True):
            mine[index] = np.where(where, theirs, mine[index])
