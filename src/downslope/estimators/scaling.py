"""Learn how to scale and embed the numbers of the training rows."""

import itertools
from typing import NamedTuple

import numpy as np

from downslope._checks import Array, require_finite
from downslope.network.rows import Features

_SAMPLE_ROWS = 50_000
_SAMPLE_ELEMENTS = 2_000_000
_FEWEST_PIXELS, _SURELY_PIXELS = 48, 256
_FAR = 1e6  # in spreads; the soft clip has long been flat, and its square is still finite
_SOFTNESS = 1 / 3
_RAMP_HEIGHT = 0.7


class Sample(NamedTuple):
    """Some training rows, one column to a row, with NaN in the gaps."""

    columns: Array
    has_gaps: Array

    @classmethod
    def of(cls, numbers: Array, rng: np.random.Generator) -> "Sample":
        count = min(_SAMPLE_ROWS, max(256, _SAMPLE_ELEMENTS // max(1, numbers.shape[1])))
        rows = numbers
        if len(numbers) > count:
            rows = numbers[np.sort(rng.choice(len(numbers), count, replace=False))]
        if np.isinf(rows).any():
            require_finite(numbers, "X", allow_nan=True)
        columns = np.array(rows.T, np.float64, order="C")
        return cls(columns, np.asarray(np.isnan(columns).any(axis=1)))

    def are_pixels(self) -> bool:
        """Whether the columns are many readings on one bounded scale, as in an image."""
        if len(self.columns) < _FEWEST_PIXELS or self.has_gaps.any():
            return False
        spans = np.ptp(self.columns, axis=1)
        if not np.median(spans) > 0.9 * np.ptp(self.columns) > 0:
            return False
        if len(self.columns) >= _SURELY_PIXELS:
            return True
        # A table scaled to 0–1 has one range too, but its neighbouring columns are not alike.
        centred = self.columns - self.columns.mean(axis=1, keepdims=True)
        return bool((centred[1:] * centred[:-1]).sum() > 0.2 * (centred * centred).sum())

    def features(self, bins: int) -> Features:
        return (
            pixel_features(self) if not bins and self.are_pixels() else table_features(self, bins)
        )


def pixel_features(sample: Sample) -> Features:
    """Centred, on one scale: a scale for each pixel would blow up the noise in the corners."""
    shaping = np.array([0, 1 / np.ptp(sample.columns), -_FAR, _FAR, 0, 0])
    count = len(sample.columns)
    return Features(
        sample.columns.mean(axis=1), np.empty(0, np.int64), shaping.repeat(count).reshape(6, -1)
    )


def table_features(sample: Sample, bins: int) -> Features:
    """Each column robustly scaled and softly clipped, a flag for its gaps, and `bins` ramps.

    A ramp rises across one bin and is flat outside it. Together they let the first layer give a
    column any piecewise-linear shape, which a plain network is slow to learn.
    """
    centres, own, picks, extra = [], [], [], []
    for index, column in enumerate(sample.columns):
        values = np.sort(column[~np.isnan(column)])
        centre, spread = _centre_and_spread(values)
        centres.append(centre)
        own.append([0, 1 / spread, -_FAR, _FAR, _SOFTNESS, 0])
        added = [[0.0, 0, 0, 0, 0, 1]] if sample.has_gaps[index] and len(values) else []
        edges = _edges(values, bins) - centre
        for low, high in itertools.pairwise(edges.tolist()):
            # Zero at the median, where a gap is put too.
            middle, slope = min(max(0, low), high), _RAMP_HEIGHT / max(high - low, 1e-30)
            added.append([middle, slope, slope * (low - middle), slope * (high - middle), 0, 0])
        extra += added
        picks += [index] * len(added)
    shaping = np.array(own + extra, np.float64).reshape(-1, 6).T
    return Features(np.array(centres), np.array(picks, np.int64), np.ascontiguousarray(shaping))


def _centre_and_spread(values: Array) -> tuple[float, float]:
    if not len(values):
        return 0.0, 1.0
    low, centre, high = values[(len(values) - 1) * np.array([1, 2, 3]) // 4]
    spread = high - low
    if spread == 0:  # Mostly one value: measure by the others.
        others = abs(values[values != centre] - centre)
        spread = np.median(others) if len(others) else max(abs(centre), 1.0)
    return float(centre), max(float(spread), 1e-30)


def _edges(values: Array, bins: int) -> Array:
    """Bins that share out the rows, but leave no long stretch of rare values in one bin."""
    distinct, counts = np.unique(values, return_counts=True)
    if bins == 0 or len(distinct) < 3:
        return np.empty(0)
    if len(distinct) <= bins + 1:
        return distinct
    mass = np.cumsum(np.minimum(counts, len(values) / bins))
    return np.unique(
        distinct[[*np.searchsorted(mass, np.linspace(0, mass[-1], bins, endpoint=False)), -1]]
    )


def sparse_scale(columns: Array, values: Array, width: int) -> Array:
    """Factors that bring each sparse column's largest size to 1, and keep its zeros."""
    largest = np.zeros(width, np.float32)
    np.maximum.at(largest, columns, abs(values))
    scale: Array = 1 / np.where(largest > 1e-30, largest, np.float32(1))
    return scale
