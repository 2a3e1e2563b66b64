"""Checks on the arrays and numbers that callers pass in."""

import math
from collections.abc import Collection
from contextvars import ContextVar
from numbers import Integral, Real
from typing import Any, TypeAlias, TypeGuard

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]

_BLOCK_ELEMENTS = 1 << 20

# While this holds a list, each mean that a loss returns is added to it.
watched_means: ContextVar[list[float] | None] = ContextVar("watched_means", default=None)


class InputError(ValueError):
    """Data or a setting that cannot be used. The message names the cause."""


class InputTypeError(InputError, TypeError):
    """Input of the wrong type, which Python's convention makes a TypeError too."""


def is_traced(values: object) -> TypeGuard[Any]:
    """Whether this stands in for an array while a gradient is traced. It imports no tracer."""
    return hasattr(values, "through")


def real_array(values: object, name: str) -> Array:
    """Return `values` as an array of booleans, integers or floats, without a copy if it is one."""
    is_plain = type(values) is np.ndarray  # NumPy imports `ma` on first use.
    if not is_plain and isinstance(values, np.ma.MaskedArray) and np.ma.is_masked(values):
        raise InputError(f"{name} has masked entries; fill or remove them first")
    try:
        array = np.asarray(values)
        if array.dtype == object and not any(isinstance(item, str) for item in array.flat):
            array = array.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"{name} must hold only numbers, in rows of equal length ({error})"
        ) from None
    if array.dtype.kind not in "biuf":
        found = "text" if array.dtype.kind in "OSTU" else f"{array.dtype} values"
        raise InputTypeError(f"{name} must hold real numbers, but holds {found}")
    return array


def require_finite(array: Array, name: str, *, allow_nan: bool = False) -> None:
    """Raise a ValueError that points at the first NaN or infinity, scanning in small blocks."""
    if array.dtype.kind != "f" or array.size == 0:
        return
    rows = np.atleast_1d(array)
    block = max(1, _BLOCK_ELEMENTS * len(rows) // rows.size)
    for start in range(0, len(rows), block):
        part = rows[start : start + block]
        finite = ~np.isinf(part) if allow_nan else np.isfinite(part)
        if not finite.all():
            first, *rest = (int(i) for i in np.argwhere(~finite)[0])
            index = (start + first, *rest)
            found = "NaN" if np.isnan(rows[index]) else "an infinite value"
            place = f" at {list(index)}" if array.ndim else ""
            raise InputError(f"{name} contains {found}{place}; every value must be finite")


def whole_number(value: object, name: str, minimum: int = 1) -> int:
    """Return `value` as an int of at least `minimum`."""
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise InputTypeError(f"{name} must be a whole number, not {value!r}")
    if int(value) < minimum:
        raise InputError(f"{name} must be at least {minimum}, not {value}")
    return int(value)


def number(
    value: object,
    name: str,
    *,
    above: float | None = None,
    at_least: float | None = None,
    below: float | None = None,
    at_most: float | None = None,
) -> float:
    """Return `value` as a finite float within the given limits."""
    if isinstance(value, bool) or not isinstance(value, float | Real):
        raise InputTypeError(f"{name} must be a number, not {value!r}")
    result = float(value)
    if not math.isfinite(result):
        raise InputError(f"{name} must be finite, not {result}")
    if above is not None and result <= above:
        raise InputError(f"{name} must be above {above:g}, not {result:g}")
    if at_least is not None and result < at_least:
        raise InputError(f"{name} must be at least {at_least:g}, not {result:g}")
    if below is not None and result >= below:
        raise InputError(f"{name} must be below {below:g}, not {result:g}")
    if at_most is not None and result > at_most:
        raise InputError(f"{name} must be at most {at_most:g}, not {result:g}")
    return result


def one_of(value: object, name: str, choices: Collection[object]) -> None:
    """Raise a ValueError that lists the choices unless `value` is among them."""
    if value not in list(choices):
        raise InputError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")


def sparse_parts(matrix: Any, name: str, dtype: type) -> tuple[Array, Array, Array, int]:
    """The row starts, sorted columns, finite values and width of a SciPy sparse matrix."""
    rows = matrix.tocsr()
    if rows.ndim != 2 or rows.dtype.kind not in "biuf" or rows.shape[1] >= 2**31:
        raise InputError(f"{name} must be a real matrix with under 2³¹ columns")
    # SciPy trusts the indices that it is given, and so will compiled code from here on.
    if len(rows.indices) and (rows.indices.min() < 0 or rows.indices.max() >= rows.shape[1]):
        raise InputError(
            f"{name} is a broken sparse matrix: it has column indices outside its shape"
        )
    if (np.diff(rows.indptr, prepend=0, append=min(len(rows.indices), len(rows.data))) < 0).any():
        raise InputError(f"{name} is a broken sparse matrix: its row pointers are out of order")
    if not rows.has_canonical_format:
        rows = rows.copy()
        rows.sum_duplicates()
    with np.errstate(over="ignore"):
        values: Array = np.ascontiguousarray(rows.data, dtype)
    if not (finite := np.isfinite(values)).all():
        entry = np.argmin(finite)
        found = (
            "NaN"
            if np.isnan(values[entry])
            else f"infinity or a value too large for {values.dtype}"
        )
        raise InputError(
            f"{name} contains {found} at [{np.searchsorted(rows.indptr, entry, 'right') - 1},"
            f" {rows.indices[entry]}]; sparse input must be finite"
        )
    starts = np.ascontiguousarray(rows.indptr, np.int64)
    return starts, np.ascontiguousarray(rows.indices, np.int32), values, rows.shape[1]
