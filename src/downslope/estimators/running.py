"""What `partial_fit` remembers of the rows that it has seen: totals and moments, never rows."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from downslope._checks import Array


class Moments(NamedTuple):
    """The count, mean and standard deviation of each column's finite values."""

    counts: Array
    mean: Array
    deviation: Array

    @classmethod
    def empty(cls, columns: int) -> "Moments":
        return cls(np.zeros(columns), np.zeros(columns), np.zeros(columns))

    def with_rows(self, rows: Array) -> "Moments":
        """Chan's merge of two sets' moments, in a form in which no square can overflow."""
        present = np.isfinite(rows)
        added = present.sum(axis=0)
        count = self.counts + added
        divisor = np.maximum(count, 1)
        # Offsets from a column's own value are exactly 0 if it is constant, so its spread is too.
        first = rows[present.argmax(axis=0), np.arange(rows.shape[1])]
        origin = np.where((self.counts > 0) | (added == 0), self.mean, first)
        offsets = np.where(present, rows - origin, 0)
        shift = offsets.sum(axis=0) / divisor
        earlier = np.hypot(self.deviation, shift) * np.sqrt(self.counts)
        later = np.hypot.reduce((offsets - shift) * present, axis=0, initial=0)
        return Moments(count, origin + shift, np.hypot(earlier, later) / np.sqrt(divisor))


@dataclass(frozen=True, eq=False)
class RunningStatistics:
    rows: int = 0
    steps: int = 0
    weight: float = 0.0  # of all those rows, class weights included
    # These are set only while the scaling still follows the rows.
    columns: Array | None = None  # the numbers of the dense columns that it follows
    column_moments: Moments | None = None
    target_moments: Moments | None = None
    sparse_maxima: Array | None = None
