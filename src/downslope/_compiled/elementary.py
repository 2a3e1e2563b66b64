"""exp, log and their relatives on vectors, right to a few units in the last place."""

import functools
import math
from collections.abc import Sequence

import numpy as np

from downslope._compiled.lanes import Lanes, copysign, maximum, minimum, on_arrays, where

# ln 2 in two parts. The first is short, so its product with any exponent is exact.
_LN2_HIGH = 355 / 512
_LN2_LOW = -2.1219444005469058277e-4
_STEP = 64  # binary digits; more than the subnormal numbers span


def polynomial(x: Lanes, coefficients: Sequence[float]) -> Lanes:
    """Horner's scheme in x², which waits half as long. The constant term comes first."""
    terms, square = [x.like(coefficient) for coefficient in coefficients], x * x
    pairs = [low + x * high for low, high in zip(terms[::2], terms[1::2], strict=False)]
    pairs += terms[2 * len(pairs) :]
    return functools.reduce(lambda high, low: low + square * high, reversed(pairs))


def _rounder(x: Lanes) -> Lanes:
    """Adding this rounds to a whole number, which then sits in the low bits of the sum."""
    return x.like(1.5 * 2.0**x.info.nmant)


@functools.cache
def _exp_terms(bits: int) -> list[float]:
    """Of (exp(r) − 1 − r) / r², for |r| up to ½ ln 2: Taylor's series, economised."""
    taylor = np.polynomial.Polynomial([1 / math.factorial(k) for k in range(2, 20)])
    series = taylor.convert([-0.35, 0.35], np.polynomial.Chebyshev)
    return [*map(float, series.truncate(5 if bits == 32 else 10).convert(kind=type(taylor)).coef)]


def _exp_parts(x: Lanes) -> tuple[Lanes, Lanes]:
    """q and n, such that exp(x) = 2ⁿ(1 + q). n is in the low bits, with a float's exponent bias."""
    rounder = x.like(1.5 * 2.0**x.info.nmant + x.info.maxexp - 1)
    shifted = x * (1 / math.log(2)) + rounder
    whole = shifted - rounder
    rest = (x - whole * _LN2_HIGH) - whole * _LN2_LOW
    return rest + rest * rest * polynomial(rest, _exp_terms(x.info.bits)), shifted


def _power_of_two(n: Lanes) -> Lanes:
    return (n.reinterpreted() << n.info.nmant).reinterpreted()


@on_arrays(np.exp)
def exp(x: Lanes) -> Lanes:
    limit = 105.0 if x.info.bits == 32 else 747.0
    excess, n = _exp_parts(minimum(maximum(x, -limit), limit))
    # Scaling in two steps lets the result overflow and underflow by itself.
    step = where(x < 0, x.like(-_STEP), _STEP)
    power, last = _power_of_two(n - step), where(x < 0, x.like(2.0**-_STEP), 2.0**_STEP)
    # An outright zero, because underflow is very slow on some processors.
    return (power * excess + power) * where(x < -limit, 0.0, last)


@on_arrays(np.exp)
def moderate_exp(x: Lanes) -> Lanes:
    """Quicker, for results that are normal numbers."""
    excess, n = _exp_parts(x)
    return _power_of_two(n) * excess + _power_of_two(n)


@on_arrays(np.expm1)
def moderate_expm1(x: Lanes) -> Lanes:
    """exp(x) − 1, in the same range."""
    excess, n = _exp_parts(x)
    return _power_of_two(n) * excess + (_power_of_two(n) - 1)


def log_shortfall(x: Lanes) -> Lanes:
    """x − log(1 + x) for x from −0.3 to 0.42, by the series of 2 artanh(x / (2 + x))."""
    ratio = x / (2 + x)
    square = ratio * ratio
    terms = [2 / (2 * k + 1) for k in range(1, 5 if x.info.bits == 32 else 11)]
    return ratio * (x - square * polynomial(square, terms))


def log(x: Lanes) -> Lanes:
    info, rounder = x.info, _rounder(x)
    subnormal = x < info.smallest_normal
    bits = where(subnormal, x * 2.0**info.nmant, x).reinterpreted()
    # x = 2ⁿ(1 + fraction), with 1 + fraction between √½ and √2.
    exponent = (bits - x.like(math.sqrt(0.5)).reinterpreted()) >> info.nmant
    fraction = (bits - (exponent << info.nmant)).reinterpreted() - 1
    whole = (exponent + rounder.reinterpreted()).reinterpreted() - rounder
    whole = where(subnormal, whole - info.nmant, whole)
    result = whole * math.log(2) + (fraction - log_shortfall(fraction))
    at_the_ends = where(x == 0, -math.inf, where(x > 0, x, math.nan))
    return where((x > 0) & (x < math.inf), result, at_the_ends)


def log_of_sum(a: Lanes, b: Lanes) -> Lanes:
    """log(a + b), keeping the digits of a small b that the sum rounds away when a is near 1."""
    rounded = a + b
    lost = b - (rounded - a)
    # The correction is lost / rounded; near 1, where it matters, 2 − rounded is close enough.
    return log(rounded) + where(abs(rounded - 1) < 0.5, lost * (2 - rounded), 0.0)


def log1p(x: Lanes) -> Lanes:
    return log_of_sum(x.like(1), x)


def log_of_ratio(a: Lanes, b: Lanes) -> Lanes:
    """log(a / b), also where a / b itself would overflow."""
    return 2 * log(a**0.5 / b**0.5)


def sigmoid(x: Lanes) -> Lanes:
    small = exp(-abs(x))
    return where(x < 0, small, 1.0) / (1 + small)


def sine_and_cosine(turns: Lanes) -> tuple[Lanes, Lanes]:
    """Of the angle 2π · turns, to a few units in the last place of 1."""
    rounder = _rounder(turns)
    rest = turns - ((turns + rounder) - rounder)
    count = 6 if turns.info.bits == 32 else 11
    terms = [(-1) ** k * math.tau ** (2 * k + 1) / math.factorial(2 * k + 1) for k in range(count)]
    to_the_peak = maximum(0.25 - abs(rest), -0.25)
    quarters = copysign(0.25 - abs(to_the_peak), rest), to_the_peak
    sine, cosine = (x * polynomial(x * x, terms) for x in quarters)
    return sine, cosine
