"""The one policy for calling the user's function, in derivatives, descents, fits and pictures.

A point is outside the function's domain if the function gives NaN, infinity or a complex number
there, or raises one of `DOMAIN_ERRORS`. Only the exception's type counts, never its words. At the
caller's own point that is an error; at a point that Downslope chose, the value is NaN. Every other
exception passes through.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from downslope._checks import Array, InputError, InputTypeError, real_array
from downslope.derivatives.precision import precision_of

# What a function raises outside its domain; LinAlgError and OverflowError are among them.
DOMAIN_ERRORS = (ValueError, ArithmeticError)

_NOT_COMPLEX = (
    'method="complex" needs a function that carries complex numbers through, but f {}.'
    " Use NumPy or cmath in place of math, avoid abs and casts, or use the default method"
)


class UndefinedError(InputError):
    """The function, or its gradient, is not finite at the caller's own point."""


@dataclass(frozen=True)
class WithArgs:
    """Unlike a closure, this can be sent to another process by any pickler."""

    f: Callable[..., Any]
    args: tuple[Any, ...]

    def __call__(self, x: Any) -> Any:
        return self.f(x, *self.args)


def with_args(f: Callable[..., Any], args: object, name: str = "f") -> Callable[[Any], Any]:
    """`f` as a function of x alone. As in SciPy, `args` that is no tuple is one argument."""
    if not callable(f):
        raise InputTypeError(f"{name} must be a function, not {type(f).__name__}")
    extra = args if isinstance(args, tuple) else (args,)
    return WithArgs(f, extra) if extra else f


def call_at_given_point(f: Callable[[Any], Any], point: Any, name: str, place: str) -> Any:
    try:
        return f(point)
    except DOMAIN_ERRORS as error:
        raise UndefinedError(
            f"{name} has a fault or is not finite at {place}: it raised"
            f" {type(error).__name__}: {error}"
        ) from error


def call_at_trial_point(f: Callable[[Any], Any], point: Any) -> tuple[Any, Exception | None]:
    """What `f` returns; or NaN, and the exception by which it refused the point."""
    try:
        value = f(point)
    except DOMAIN_ERRORS as error:
        return math.nan, error
    return value, None


def real_or_nan(value: Any, name: str) -> Array:
    """A float64 copy, since f may write its next result into the same array."""
    if type(value) is np.ndarray and value.dtype.kind == "f":
        return value.astype(np.float64)
    if np.iscomplexobj(value):  # Python's (-1.0) ** 0.5, outside the real domain.
        return np.where(np.imag(value) == 0, np.real(value), math.nan).astype(np.float64)
    return real_array(value, name).astype(np.float64)


def value_at_centre(f: Callable[[Any], Any], point: Any) -> tuple[Array, float]:
    """Return f at the point as a float64 array of its own, and the precision of its type."""
    result = call_at_given_point(f, point, "f", "x")
    if result is None:
        raise InputTypeError("f returned None; it must return a number or an array")
    array = real_array(result, "the value of f")
    return array.astype(np.float64), precision_of(array.dtype)


def require_finite_centre(values: Array) -> None:
    if not np.isfinite(values).all():
        found = values[~np.isfinite(values)].flat[0]
        raise UndefinedError(
            f"f is not finite at x (it gives {found}), so it has no derivative there"
        )


def _undefined(shape: tuple[int, ...], is_complex: bool) -> Array:
    return np.full(shape, complex(math.nan, math.nan) if is_complex else math.nan)


@dataclass(frozen=True)
class Caller:
    """Calls `f`, whose values have this `shape`. A point outside its domain gives NaN."""

    f: Callable[[Any], Any]
    shape: tuple[int, ...]

    def each(self, points: Iterable[Any], is_complex: bool = False) -> list[Any]:
        """One call for each point."""
        f, is_scalar = self.f, not (self.shape or is_complex)
        values: list[Any] = []
        plain = np.dtype(np.complex128 if is_complex else np.float64), self.shape
        for point in points:
            try:
                value = f(point)
            except DOMAIN_ERRORS:
                value = _undefined(self.shape, is_complex)
            except TypeError as error:
                if is_complex:
                    raise InputTypeError(_NOT_COMPLEX.format(f"raised {error!r}")) from error
                raise
            if is_scalar and isinstance(value, float):
                values.append(value)
            elif type(value) is np.ndarray and (value.dtype, value.shape) == plain:
                values.append(value.copy())
            else:
                values.append(self._checked(value, self.shape, is_complex))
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
            raise InputError(
                f"f returned shape {array.shape} where shape {shape} was expected;"
                " its shape must be the same at every point"
            )
        if is_complex:
            if array.dtype.kind != "c":
                raise InputTypeError(_NOT_COMPLEX.format("returned real ones"))
            return array.astype(np.complex128)
        return real_or_nan(array, "the value of f")
