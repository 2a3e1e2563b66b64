"""Learn how to scale and embed the numbers of the training rows."""

import itertools
from typing import NamedTuple

import numpy as np

from downslope._checks import Array, require_finite
from downslope.data.encoding import Indicators
from downslope.data.images.grids import are_pixels
from downslope.engine.kernels.reading import OFFSET, SCALE, SOFTNESS
from downslope.network.rows import Features

QUARTILE_RANGE = 1.349  # of a normal distribution, in standard deviations

_SAMPLE_ROWS = 50_000  # Quantiles gain nothing from more.
_SAMPLE_ELEMENTS = 2_000_000  # A wide table gets fewer rows, to bound the time spent sorting.
_FEWEST_SAMPLE_ROWS = 256  # however wide it is
_FAR = 1e6  # in spreads; the soft clip has long been flat, and its square is still finite
_SOFT_CLIP = 1 / 3  # RealMLP's soft clip, which keeps a value within 3 spreads
_BIN_HEIGHT = 0.7  # tuned on the table benchmark; it sets how fast a bin's weights take effect
_STEP_HEIGHT = 2.0  # about three bins' worth, since a tree's threshold is far likelier to matter
_SMALLEST_SPREAD = 1e-30  # whose inverse float32 can hold
_ROUNDING_GAP = 1e-6  # Two values this close may be one float32 sine, rounded in two ways.
_ROUNDING_SHARE = 1e-3  # They count as one only if their gap is this share of the gaps beside it.
_FEWEST_ENTRIES = 4  # in a sparse column, for its largest to tell its size


class _Input(NamedTuple):
    """One column of `Features.shaping`."""

    offset: float = 0.0
    scale: float = 0.0
    low: float = 0.0
    high: float = 0.0
    softness: float = 0.0
    fill: float = 0.0

    @classmethod
    def ramp(cls, low: float, high: float, height: float) -> "_Input":
        """It rises by `height` from `low` to `high`, and is 0 at the centre and in a gap."""
        middle, slope = min(max(0, low), high), height / max(high - low, _SMALLEST_SPREAD)
        return cls(middle, slope, slope * (low - middle), slope * (high - middle))


class ColumnSample(NamedTuple):
    """Some training rows, one column to a row, with NaN in the gaps."""

    columns: Array
    has_gaps: Array
    are_pixels: bool

    @classmethod
    def of(cls, numbers: Array, rng: np.random.Generator) -> "ColumnSample":
        count = min(
            _SAMPLE_ROWS, max(_FEWEST_SAMPLE_ROWS, _SAMPLE_ELEMENTS // max(1, numbers.shape[1]))
        )
        rows = numbers
        if len(numbers) > count:
            rows = numbers[np.sort(rng.choice(len(numbers), count, replace=False))]
        if np.isinf(rows).any():
            require_finite(numbers, "X", allow_nan=True)
        columns = np.array(rows.T, np.float64, order="C")
        return cls(columns, np.asarray(np.isnan(columns).any(axis=1)), are_pixels(columns.T))

    def features(self, bins: int) -> Features:
        if bins or not self.are_pixels:
            return _table_features(self, bins)
        # A scale for each pixel would blow up the noise in the corners.
        return pixel_features(self.columns.mean(axis=1), 1 / np.ptp(self.columns, axis=1).max())


def pixel_features(centres: Array, scales: Array | float) -> Features:
    """Centred and scaled, with no soft clip."""
    shaping = _shaping([_Input(low=-_FAR, high=_FAR)]).repeat(len(centres), axis=1)
    shaping[SCALE] = scales
    return Features(centres, np.empty(0, np.int64), shaping)


def _table_features(sample: ColumnSample, bins: int) -> Features:
    """Each column robustly scaled and softly clipped, a flag for its gaps, and an embedding.

    The embedding is piecewise linear: each of its inputs rises across one of the `bins` and is flat
    outside it, so the first layer can give a column any shape, which a plain network learns slowly.
    """
    centres, own, picks, extra = [], [], [], []
    for index, column in enumerate(sample.columns):
        values = np.sort(column[~np.isnan(column)])
        centre, spread = _centre_and_spread(values)
        centres.append(centre)
        own.append(_Input(scale=1 / spread, low=-_FAR, high=_FAR, softness=_SOFT_CLIP))
        added = [_Input(fill=1)] if sample.has_gaps[index] and len(values) else []
        edges = (_edges(values, bins) - centre).tolist() if bins else []
        added += [_Input.ramp(low, high, _BIN_HEIGHT) for low, high in itertools.pairwise(edges)]
        extra += added
        picks += [index] * len(added)
    return Features(np.array(centres), np.array(picks, np.int64), _shaping(own + extra))


def with_steps(features: Features, steps: Array) -> Features:
    """With one more input for each row of `find_steps`."""
    picks = steps[:, 0].astype(np.int64)
    ends = (steps[:, 1:] - features.centres[picks, None]).tolist()
    ramps = _shaping([_Input.ramp(low, high, _STEP_HEIGHT) for low, high in ends])
    shaping = np.hstack([features.shaping, ramps])
    return Features(features.centres, np.r_[features.picks, picks], shaping)


def _shaping(inputs: list[_Input]) -> Array:
    return np.array(inputs, np.float64).reshape(-1, len(_Input._fields)).T.copy()


def _centre_and_spread(values: Array) -> tuple[float, float]:
    if not len(values):
        return 0.0, 1.0
    low, centre, high = values[(len(values) - 1) * np.array([1, 2, 3]) // 4]
    spread = high - low
    if spread == 0:  # Mostly one value: measure by the others.
        others = abs(values[values != centre] - centre)
        spread = np.median(others) if len(others) else max(abs(centre), 1.0)
    return float(centre), max(float(spread), _SMALLEST_SPREAD)


def ranked(values: Array) -> tuple[Array, Array]:
    """The distinct values, and each value's rank among them. Gaps rank last.

    Values that differ only by rounding, as the cosines of 1:00 and 23:00 do, count as one.
    Otherwise a bin could lie between them, and a prediction would depend on the last bit.
    """
    distinct, ranks = np.unique(values, return_inverse=True)
    with np.errstate(all="ignore"):
        gaps, is_new = np.diff(distinct), np.ones(len(distinct), bool)
    beside = np.minimum(gaps[:-2], gaps[2:])
    is_new[2:-1] = ~(gaps[1:-1] < np.minimum(_ROUNDING_GAP, _ROUNDING_SHARE * beside))
    return distinct[is_new], (is_new.cumsum() - 1)[ranks]


def _edges(values: Array, bins: int) -> Array:
    """The edges of bins that hold about equally many rows.

    A common value counts for at most one bin's rows, or the rare values would share too few bins.
    """
    distinct, ranks = ranked(values)
    if len(distinct) < 3:
        return np.empty(0)
    if len(distinct) <= bins + 1:
        return distinct
    mass = np.cumsum(np.minimum(np.bincount(ranks), len(values) / bins))
    return np.unique(
        distinct[[*np.searchsorted(mass, np.linspace(0, mass[-1], bins, endpoint=False)), -1]]
    )


def is_shared(features: Features) -> bool:
    """Whether these are `pixel_features`, with one scale for all columns."""
    return not features.shaping[SOFTNESS].any()


def centres_and_spreads(features: Features, columns: Array) -> tuple[Array, Array]:
    return features.centres[columns], 1 / features.shaping[SCALE, columns]


def rescaled(features: Features, columns: Array, centres: Array, spreads: Array) -> Features:
    """A table's features with new centres and spreads for some columns. Bins stay put."""
    all_centres, shaping = features.centres.copy(), features.shaping.copy()
    all_centres[columns] = centres
    shaping[SCALE, columns] = 1 / np.maximum(spreads, _SMALLEST_SPREAD)
    shaping[OFFSET, len(all_centres) :] -= (all_centres - features.centres)[features.picks]
    return Features(all_centres, features.picks, shaping)


def sparse_maxima(sparse: Indicators) -> Array:
    """The largest size in each column."""
    maxima = np.zeros(sparse.width, np.float32)
    np.maximum.at(maxima, sparse.indices, abs(sparse.values))
    return maxima


def likely_maxima(sparse: Indicators) -> Array:
    """The same, but at least the usual size for a column whose few values may be small by luck."""
    maxima, counts = sparse_maxima(sparse), np.bincount(sparse.indices, minlength=sparse.width)
    usual = np.median(maxima[counts > 0]) if counts.any() else np.float32(0)
    return np.where(counts < _FEWEST_ENTRIES, np.maximum(maxima, usual), maxima)


def sparse_scale(maxima: Array) -> Array:
    """Factors that bring each sparse column's largest size to 1, and keep its zeros."""
    scale: Array = 1 / np.where(maxima > _SMALLEST_SPREAD, maxima, np.float32(1))
    return scale
