"""Where to sample a function, and the matrix that fits a polynomial to the samples.

One product with the matrix gives the polynomial's Taylor coefficients at the point, and the
*spectrum*: the samples' components along orthonormal polynomials of degree 1, 2, and so on. The
spectrum of a smooth function falls quickly until it meets the noise, so its last entries, the
*tail*, measure truncation and noise together.
"""

import math
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any

import numpy as np

from downslope._checks import Array

# Nodes are whole numbers up to SPAN, so that points can be placed without rounding. They are
# irregular, so that no periodic function, and no pattern of rounding, is in step with them all.
SPAN = 4096
# Steps are powers of two times this number, whose digits have no pattern.
_IRREGULAR = 2**0.25
# The standard tail starts at this degree, so its truncation grows as this power of the step.
TAIL_DEGREE = 7
LARGEST_STEP = 1e300  # leaves room to add it to x
# A step counts as another one if it differs by this factor, which is less than the ladder's.
DISTINCT = 1.5


@dataclass(frozen=True, eq=False)
class Stencil:
    """Nodes, of which the first is the point itself, and the degree of the fit through them."""

    nodes: tuple[float, ...]
    degree: int
    tail: int
    side: int
    matrix: Array
    gains: tuple[float, ...]  # How much each Taylor coefficient amplifies noise.


@lru_cache(maxsize=256)
def stencil(nodes: tuple[float, ...], degree: int, tail: int) -> Stencil:
    side = (min(nodes) >= 0) - (max(nodes) <= 0)
    places = np.array(nodes) / SPAN * (1 + abs(side)) - side
    orthonormal, triangle = np.linalg.qr(np.polynomial.chebyshev.chebvander(places, len(nodes) - 1))
    orthonormal, triangle = _with_positive_diagonal(orthonormal, triangle)
    kept = slice(degree + 1)
    taylor = _chebyshev_to_taylor(degree, side) @ np.linalg.solve(
        triangle[kept, kept], orthonormal.T[kept]
    )
    gains = tuple(np.linalg.norm(taylor, axis=1).tolist())
    return Stencil(nodes, degree, tail, side, np.vstack([taylor, orthonormal.T[1:]]), gains)


def _with_positive_diagonal(orthonormal: Array, triangle: Array) -> tuple[Array, Array]:
    """Fix the signs that QR leaves open, so that spectra on different nodes can be compared."""
    signs = np.copysign(1.0, np.diag(triangle))
    return orthonormal * signs, triangle * signs[:, None]


@cache
def _chebyshev_to_taylor(degree: int, side: int) -> Array:
    chebyshev = np.polynomial.chebyshev
    basis = np.eye(degree + 1)
    return np.array(
        [
            chebyshev.chebval(-side, chebyshev.chebder(basis, power, scl=1 + abs(side)))
            / math.factorial(power)
            for power in range(degree + 1)
        ]
    )


def _mirrored(*nodes: int) -> tuple[int, ...]:
    return (0, *(sign * node for node in nodes for sign in (1, -1)))


_STANDARD = _mirrored(1301, 2579, 3541, 4093)
_ONE_SIDED = (0, 179, 613, 1259, 2053, 2843, 3499, 3929, 4093)
_DENSE = _mirrored(331, 727, 1129, 1571, 2027, 2459, 2879, 3253, 3581, 3847, 4013, 4093)


@cache
def standard(side: int = 0) -> Stencil:
    """Eight points around the centre (side 0), above it (1) or below it (−1)."""
    return stencil(tuple(side * node for node in _ONE_SIDED) if side else _STANDARD, 8, 2)


@cache
def dense() -> Stencil:
    """Reaches further and averages more, for functions whose noise limits the accuracy."""
    return stencil(_DENSE, 12, 13)


@cache
def quick() -> Stencil:
    """The fewest points that confirm a smooth slope. Node 1 watches for narrow features."""
    return stencil((0, 1, 1789, 3203, 4093, -2237, -4091), 5, 2)


@cache
def guarded() -> Stencil:
    """The standard nodes, and one that watches for narrow features."""
    return stencil((*_STANDARD, 1), 8, 3)


def ladder_step(step: float) -> float:
    """The nearest step on a fixed ladder, so that searches along one line share their points."""
    return math.ldexp(_IRREGULAR, round(math.log2(step / _IRREGULAR)))


def node_spacing(step: Any, grid: Any) -> Any:
    """About `step / SPAN`, as an odd multiple of the spacing `grid` of floating-point numbers.

    An even multiple could leave a product such as 1000·x with the same rounding error at every
    node, where no residual would reveal it.
    """
    return (step / SPAN // (2 * grid) * 2 + 1) * grid
