"""Values that the data's own scales suggest for a parameter whose meaning is unknown."""

import math

import numpy as np

from downslope._checks import Array
from downslope.fitting.curves.blocks import Task
from downslope.fitting.curves.data import Block

_NEGATIVE = 0.2  # the share of sizes that get a minus sign; most parameters are meant as positive
_DECADES = 9  # on each side of 1, for a parameter that no scale of the data explains
_WIDEST = 3  # times the range of x
_FINER_FREQUENCIES = 4  # than the plain Fourier transform has, so that a peak is not missed


class Guesses:
    """Random values for one curve. What a fit has left says where a peak or a wave is missing."""

    def __init__(self, block: Block, random: np.random.Generator) -> None:
        predictors = block.predictors()[:, 0]
        self._is_kept = block.weights[0, : predictors.shape[1]] > 0
        self._predictors, self._random = predictors[:, self._is_kept], random
        self._y = np.abs(block.y[0, block.weights[0] > 0])
        y = block.y[0] - np.median(block.y[0, block.weights[0] > 0])
        self.residuals = y * block.weights[0]

    def starts(self, count: int, task: Task, given: Array) -> Array:
        """One to a row, within the bounds, and with the fixed parameters as `given`."""
        random, box, shape = self._random, task.box, (count, len(given))
        each = -(-math.prod(shape) // len(self._predictors))
        pool = np.concatenate([self._values(x, each) for x in self._predictors])
        values = random.choice(pool[np.isfinite(pool)], shape)
        # A value beyond a bound becomes a distance from it, or else any point between the two.
        inward = np.where(
            values < box.lower, box.lower + np.abs(values), box.upper - np.abs(values)
        )
        for other in (inward, box.lower + random.random(shape) * box.widths):
            values = np.where((values < box.lower) | (values > box.upper), other, values)
        return np.where(np.isin(range(len(given)), task.free), values, given)

    def _values(self, x: Array, count: int) -> Array:
        random = self._random
        left = np.square(self.residuals.reshape(-1, len(self._is_kept))[:, self._is_kept]).sum(0)
        places = np.concatenate([self._draw(x, left, count), random.choice(x, count)])
        span = float(np.ptp(x)) or 1.0
        lengths = span * self._between(0.5 / len(x), _WIDEST, 2 * count)
        lengths = np.concatenate([lengths, np.abs(random.choice(x, count // 2))])
        frequencies = self._frequencies(x, span, count // 2)
        sizes = [
            lengths,
            1 / lengths,
            random.choice(lengths, count) ** random.choice([2.0, -2.0, -3.0], count),
            self._between(0.1, 10, 3 * count),
            random.choice(self._y, count) * self._between(0.3, 3, count),
            10 ** random.uniform(-_DECADES, _DECADES, count // 2),
        ]
        signed = np.concatenate(sizes)
        signed[random.random(len(signed)) < _NEGATIVE] *= -1
        logarithms = np.log(np.abs(random.choice(x, count // 2)))
        logarithms /= random.choice([1, math.log(10), -math.log(10)], len(logarithms))
        waves = frequencies, math.tau * frequencies, 1 / frequencies
        return np.concatenate([places, signed, logarithms, *waves])

    def _frequencies(self, x: Array, span: float, count: int) -> Array:
        """In cycles for each unit of x, as likely as their power in the residuals."""
        order, size = x.argsort(), _FINER_FREQUENCIES * len(x)
        residuals = self.residuals[: len(self._is_kept)][self._is_kept]
        even = np.interp(np.linspace(x.min(), x.max(), len(x)), x[order], residuals[order])
        power = np.abs(np.fft.rfft(even - even.mean(), size)[1:]) ** 2
        return self._draw(np.fft.rfftfreq(size, span / max(len(x) - 1, 1))[1:], power, count)

    def _draw(self, values: Array, weights: Array, count: int) -> Array:
        total = weights.sum()
        return self._random.choice(values, count, p=weights / total if 0 < total < np.inf else None)

    def _between(self, low: float, high: float, count: int) -> Array:
        return np.asarray(np.exp(self._random.uniform(math.log(low), math.log(high), count)))
