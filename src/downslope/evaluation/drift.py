"""Errors that wander off with time, as those of a random walk do, and so grow with the horizon."""

from dataclasses import dataclass

import numpy as np

from downslope._checks import Array

# Each held-out stretch is cut into periods. The lags stay well within it, since errors return to
# zero at its ends, where training rows lie.
_PERIODS_IN_A_STRETCH = 32
_FEWEST_PERIODS = 24  # three times the longest lag
_ROWS_IN_A_PERIOD = 4
# From the short lags to the long, a walk's mean squared change more than doubles. That of errors
# which return to their level stays the same.
_SHORT_LAGS = (2, 3)
_LONG_LAGS = (5, 6, 7, 8)
_LEAST_GROWTH = 1.45
_LEAST_SHARE = 0.4  # of the errors' variance; less is a season or a spell, and will pass
_SAME_COLUMN = 0.9999  # the correlation of an input with the time, if it is the time


@dataclass(frozen=True, eq=False)
class Drift:
    column: int  # the dense input that holds the time
    latest: float  # its last value in training
    steps: Array  # for each output, the standard deviation that one unit of time brings

    @classmethod
    def find(cls, numbers: Array, time: Array, errors: Array, stretches: int) -> "Drift | None":
        """None if the errors keep their level, or if no input tells a new row's time."""
        if not np.ptp(time):
            return None
        with np.errstate(all="ignore"):
            likeness = [np.corrcoef(column, time)[0, 1] for column in numbers.T]
        clocks = np.flatnonzero(np.nan_to_num(likeness) > _SAME_COLUMN)
        count = min(_PERIODS_IN_A_STRETCH * stretches, len(time) // _ROWS_IN_A_PERIOD)
        if not len(clocks) or count < _FEWEST_PERIODS:
            return None
        clock = numbers[:, clocks[0]].astype(np.float64)
        length, size = np.ptp(clock) / count, abs(errors).max(axis=0).clip(1e-300)
        period = np.unique(((clock - clock.min()) / length).astype(int), return_inverse=True)[1]
        if period.max() < _FEWEST_PERIODS:
            return None
        means = np.array([np.bincount(period, e) / np.bincount(period) for e in (errors / size).T])
        short, long = (
            np.mean([((means[:, k:] - means[:, :-k]) ** 2).mean(axis=1) for k in lags], axis=0)
            for lags in (_SHORT_LAGS, _LONG_LAGS)
        )
        wanders = long > np.maximum(
            _LEAST_GROWTH * short, _LEAST_SHARE * (errors / size).var(axis=0)
        )
        if not wanders.any():
            return None
        variance = long / (np.mean(_LONG_LAGS) * length)
        return cls(int(clocks[0]), float(clock.max()), wanders * size * np.sqrt(variance))

    def deviations(self, numbers: Array) -> Array:
        """Rows × outputs: how far the level may have moved by each row's time."""
        ahead = np.fmax(numbers[:, self.column].astype(np.float64) - self.latest, 0)
        deviations: Array = np.sqrt(ahead)[:, None] * self.steps
        return deviations
