"""Calling the user's function on many points, and checking what comes back."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from downslope._checks import Array, real_array
from downslope.derivatives.precision import precision_of

# What a function raises outside its domain; LinAlgError and OverflowError are among them.
DOMAIN_ERRORS = (ValueError, ArithmeticError)

_NOT_COMPLEX = (
    'method="complex" needs a function that carries complex numbers through, but f {}.'
    " Use NumPy or cmath in place of math, avoid abs and casts, or use the default method"
)


def value_at_centre(f: Callable[[Any], Any], point: Any) -> tuple[Array, float]:
    """Return f at the point as a float64 array of its own, and the precision of its type."""
    if not callable(f):
        raise TypeError(f"f must be a function, not {type(f).__name__}")
    try:
        result = f(point)
    except DOMAIN_ERRORS as error:
        if isinstance(error, ValueError) and "math domain" not in str(error):
            raise
        raise ValueError(f"f is not finite at x: it raised {error!r}") from error
    if result is None:
        raise TypeError("f returned None; it must return a number or an array")
    array = real_array(result, "the value of f")
    return array.astype(np.float64), precision_of(array.dtype)


def require_finite_centre(values: Array) -> None:
    if not np.isfinite(values).all():
        found = values[~np.isfinite(values)].flat[0]
        raise ValueError(f"f is not finite at x (it gives {found}), so it has no derivative there")


def _undefined(shape: tuple[int, ...], is_complex: bool) -> Array:
    return np.full(shape, complex(math.nan, math.nan) if is_complex else math.nan)


@dataclass(frozen=True)
class Caller:
    """Calls `f`, whose values have this `shape`. A point outside its domain gives NaN."""

    f: Callable[[Any], Any]
    shape: tuple[int, ...]

    def each(self, points: Iterable[Any], is_complex: bool = False) -> list[Any]:
        """One call for each point."""
        f, is_scalar, values = self.f, not (self.shape or is_complex), []
        for point in points:
            try:
                value = f(point)
            except DOMAIN_ERRORS:
                value = _undefined(self.shape, is_complex)
            except TypeError as error:
                if is_complex:
                    raise TypeError(_NOT_COMPLEX.format(f"raised {error!r}")) from error
                raise
            if not (is_scalar and isinstance(value, float)):
                value = self._checked(value, self.shape, is_complex)
            values.append(value)
        return values

    def together(self, points: Array, restore: Callable[[Array], Any]) -> Array:
        """One call for all the points, halved until a domain error is pinned on single points."""
        is_complex = points.dtype.kind == "c"
        try:
            values = self.f(restore(points.copy() if points.ndim == 1 else points))
        except DOMAIN_ERRORS:
            if len(points) == 1:
                return _undefined((1, *self.shape), is_complex)
            halves = np.array_split(points, 2)
            return np.concatenate([self.together(half, restore) for half in halves])
        return self._checked(values, (len(points), *self.shape), is_complex)

    def _checked(self, value: Any, shape: tuple[int, ...], is_complex: bool) -> Array:
        array = np.asarray(value)
        if array.shape != shape:
            raise ValueError(
                f"f returned shape {array.shape} where shape {shape} was expected;"
                " its shape must be the same at every point"
            )
        if is_complex:
            if array.dtype.kind != "c":
                raise TypeError(_NOT_COMPLEX.format("returned real ones"))
            return array.astype(np.complex128)
        if array.dtype.kind == "c":  # Python's (-1.0) ** 0.5, outside the real domain.
            return np.where(array.imag == 0, array.real, math.nan)
        # A copy, since f may write its next result into the same array.
        return real_array(array, "the value of f").astype(np.float64)
