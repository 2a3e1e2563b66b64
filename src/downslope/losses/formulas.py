"""Each loss for one element, beside its derivative.

A formula takes the prediction y, the target t and the loss's options, and returns the loss and its
derivative in y. Softmax cross-entropy couples the elements of a row, and has its own loop.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from downslope._compiled import elementary
from downslope._compiled.elementary import (
    exp,
    log,
    log1p,
    log_of_ratio,
    log_of_sum,
    log_shortfall,
    moderate_expm1,
    polynomial,
)
from downslope._compiled.lanes import Lanes, copysign, where
from downslope.losses.domains import FINITE, LOGITS, NON_NEGATIVE, PROBABILITIES, Domain

Options = Sequence[Lanes]
Terms = tuple[Lanes, ...]

_LOG_TWO_PI = math.log(2 * math.pi)
_CLOSE = 0.29  # below this, series replace the differences that would cancel
_STIRLING_FROM = 8
_STIRLING_TERMS = (1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360, 1 / 156)


def times(weight: Lanes, x: Lanes) -> Lanes:
    """weight · x, where 0 · ∞ = 0."""
    return where(weight == 0, 0.0, weight * x)


def half_squared_error(y: Lanes, t: Lanes, options: Options) -> Terms:
    error = y - t
    return 0.5 * error * error, error


def squared_error(y: Lanes, t: Lanes, options: Options) -> Terms:
    error = y - t
    return error * error, 2 * error


def absolute_error(y: Lanes, t: Lanes, options: Options) -> Terms:
    error = y - t
    return abs(error), where(error == 0, 0.0, copysign(y.like(1), error))


def huber(y: Lanes, t: Lanes, options: Options) -> Terms:
    error, delta = y - t, options[0]
    slope = where(abs(error) <= delta, error, copysign(delta, error))
    return slope * (error - 0.5 * slope), slope


def gaussian(y: Lanes, t: Lanes, options: Options) -> Terms:
    error, variance = y - t, options[0]
    slope = error / variance
    return 0.5 * (_LOG_TWO_PI + log(variance)) + 0.5 * error * slope, slope


def cross_entropy(y: Lanes, t: Lanes, options: Options) -> Terms:
    eps = options[0]
    return times(t, -log_of_sum(y, eps)), where(t == 0, 0.0, -t / (y + eps))


def entropy(y: Lanes, t: Lanes, options: Options) -> Terms:
    surprise = -log(y)
    return times(y, surprise), surprise - 1


def kl_divergence(y: Lanes, t: Lanes, options: Options) -> Terms:
    """The loss comes in two parts that are summed apart: one that is never negative, and t − y.

    The second parts cancel across a row, and their rounding would bury a tiny divergence.
    """
    gap = (y - t) / t
    far = times(t, log_of_ratio(t, y)) + (y - t)
    loss = where(abs(gap) < _CLOSE, t * log_shortfall(gap), far)
    return loss, where(t == 0, 0.0, -t / y), t - y


def binary_cross_entropy(y: Lanes, t: Lanes, options: Options) -> Terms:
    eps, weight_0, weight_1 = options
    positive, negative = weight_1 * t, weight_0 * (1 - t)
    other = 1 - y
    other_lost = (1 - other) - y
    loss = times(positive, -log_of_sum(y, eps))
    loss += times(negative, -log_of_sum(other, other_lost + eps))
    # −positive / y + negative / (1 − y), over one denominator so that y ≈ t does not cancel.
    mixed = weight_0 * (y - t) + (weight_0 - weight_1) * t * other + eps * (negative - positive)
    above = where(positive == 0, negative, where(negative == 0, -positive, mixed))
    below = where(positive == 0, 1.0, y + eps) * where(negative == 0, 1.0, other + eps)
    return loss, above / below


def sigmoid_cross_entropy(z: Lanes, t: Lanes, options: Options) -> Terms:
    _, weight_0, weight_1 = options
    positive, negative = weight_1 * t, weight_0 * (1 - t)
    agreeing, opposed = where(z > 0, positive, negative), where(z > 0, negative, positive)
    odds = exp(-abs(z))
    loss = (positive + negative) * log1p(odds) + times(opposed, abs(z))
    near_zero = (opposed - agreeing) - agreeing * moderate_expm1(-abs(z))
    outward = where(abs(z) < _CLOSE, near_zero, opposed - agreeing * odds) / (1 + odds)
    return loss, where(z > 0, outward, -outward)


def _poisson_loss(rate: Lanes, t: Lanes, log_rate_over: Callable[[Lanes], Lanes]) -> Lanes:
    """rate − t log(rate) + log t!, arranged so that the large terms of a large count cancel."""
    small = t < _STIRLING_FROM
    count = where(small, t + _STIRLING_FROM, t)
    log_count, inverse = log(count), 1 / count
    # log count! = count · (log count − 1) + remainder
    remainder = inverse * polynomial(inverse * inverse, _STIRLING_TERMS)
    remainder += 0.5 * (_LOG_TWO_PI + log_count)
    climb = math.prod((t + k for k in range(2, _STIRLING_FROM + 1)), start=t + 1)
    log_factorial = where(t == 0, 0.0, count * (log_count - 1) + remainder - log(climb))
    linear = rate - times(t, log_rate_over(where(small, 1.0, t)))
    gap = (rate - t) * inverse
    deviance = where(abs(gap) < _CLOSE, t * log_shortfall(gap), linear - t)
    return where(small, linear + log_factorial, deviance + remainder)


def poisson(rate: Lanes, t: Lanes, options: Options) -> Terms:
    loss = _poisson_loss(rate, t, lambda scale: log_of_ratio(rate, scale))
    return loss, where(t == 0, 1.0, (rate - t) / rate)


def poisson_from_log(z: Lanes, t: Lanes, options: Options) -> Terms:
    rate = exp(z)
    loss = where(rate == math.inf, rate, _poisson_loss(rate, t, lambda scale: z - log(scale)))
    return loss, where(abs(z) < _CLOSE, (1 - t) + moderate_expm1(z), rate - t)


def sigmoid(z: Lanes, t: Lanes, options: Options) -> Terms:
    """The sigmoid is a derivative too, so `ds.sigmoid` shares the loop. Its loss is not used."""
    return z.like(0), elementary.sigmoid(z)


class Formula(NamedTuple):
    terms: Callable[[Lanes, Lanes, Options], Terms]
    predicted: Domain
    target: Domain


FORMULAS = {
    formula.terms.__name__: formula
    for formula in (
        Formula(half_squared_error, FINITE, FINITE),
        Formula(squared_error, FINITE, FINITE),
        Formula(absolute_error, FINITE, FINITE),
        Formula(huber, FINITE, FINITE),
        Formula(gaussian, FINITE, FINITE),
        Formula(cross_entropy, PROBABILITIES, PROBABILITIES),
        Formula(entropy, PROBABILITIES, PROBABILITIES),
        Formula(kl_divergence, PROBABILITIES, PROBABILITIES),
        Formula(binary_cross_entropy, PROBABILITIES, PROBABILITIES),
        Formula(sigmoid_cross_entropy, LOGITS, PROBABILITIES),
        Formula(poisson, NON_NEGATIVE, NON_NEGATIVE),
        Formula(poisson_from_log, LOGITS, NON_NEGATIVE),
        Formula(sigmoid, LOGITS, PROBABILITIES),
    )
}
