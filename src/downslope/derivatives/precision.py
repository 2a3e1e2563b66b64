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
# A float32 has 24 significant bits. A number with at most half as many may fit one by chance.
SINGLE_BITS = 24
_DOUBLE_BITS = 53
# Powers of the precision at which a search stops, for each order: about what nine points can reach.
_GOAL_POWERS = {1: 0.62, 2: 0.555}


def precision_of(dtype: np.dtype[Any]) -> float:
    """The relative spacing of numbers of this type, once they are held as float64."""
    return max(float(np.finfo(dtype).eps), DOUBLE) if dtype.kind == "f" else DOUBLE


def looks_single(values: Array) -> Array:
    """Whether each column was computed in float32, whatever its type says.

    A constant, or short numbers such as −1 and 6, fit a float32 by chance.
    """
    fits: Array = (values.astype(np.float32) == values).all(axis=0)
    if fits.any():
        is_long = np.frexp(values)[0] * 2 ** (SINGLE_BITS // 2) % 1 > 0
        fits &= (is_long & (values != values[0])).any(axis=0)
    return fits


def common_grid(values: Array) -> Array:
    """For each column, the largest power of two that divides all its finite values."""
    fraction, exponent = np.frexp(np.where(np.isfinite(values), values, 0.0))
    digits = np.ldexp(fraction, _DOUBLE_BITS).astype(np.int64)
    lowest_bit = np.ldexp((digits & -digits).astype(float), exponent - _DOUBLE_BITS)
    grid: Array = np.min(lowest_bit, axis=0, where=digits != 0, initial=np.inf)
    return grid


def goal(precision: Any, order: int) -> Any:
    """The relative error bound at which to stop: for float64 2e-10, or 2e-9 at second order."""
    return precision ** _GOAL_POWERS[order]
