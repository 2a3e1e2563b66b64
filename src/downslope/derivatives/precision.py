"""How finely a function's values are rounded, and the accuracy worth asking of it."""

from typing import Any

import numpy as np

from downslope._checks import Array

DOUBLE = float(np.finfo(np.float64).eps)
SINGLE = float(np.finfo(np.float32).eps)
TINY = float(np.finfo(np.float64).smallest_subnormal)

# The typical rounding error of a value, in units of its size times the precision.
ROUNDING = 0.25
# Noise is judged from as few as two residuals, so error bounds take a wide multiple of it.
SAFETY = 10.0
# Residuals up to this multiple of the typical rounding error need no other explanation.
EXPLAINED = 12.0


def precision_of(dtype: np.dtype[Any]) -> float:
    """The relative spacing of numbers of this type, once they are held as float64."""
    return max(float(np.finfo(dtype).eps), DOUBLE) if dtype.kind == "f" else DOUBLE


def looks_single(values: Array) -> Array:
    """Whether each column was computed in float32, whatever its type says.

    A constant, or short numbers such as −1 and 6, fit a float32 by chance.
    """
    fits: Array = (values.astype(np.float32) == values).all(axis=0)
    if fits.any():
        is_long = np.frexp(values)[0] * 2**12 % 1 > 0
        fits &= (is_long & (values != values[0])).any(axis=0)
    return fits


def goal(precision: Any, order: int) -> Any:
    """The relative error bound at which to stop: for float64 2e-10, or 2e-9 at second order."""
    return precision ** (0.62 if order == 1 else 0.555)
