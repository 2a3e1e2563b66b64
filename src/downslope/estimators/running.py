"""What `partial_fit` remembers of the rows that it has seen: totals and moments, never rows."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from downslope._checks import Array


class Moments(NamedTuple):
    """The count, mean and standard deviation of each column's finite values."""

    count_of: Array
    mean: Array
    deviation: Array

    @classmethod
    def empty(cls, columns: int) -> "Moments":
        return cls(np.zeros(columns), np.zeros(columns), np.zeros(columns))

    def with_rows(self, rows: Array) -> "Moments":
        """Chan's merge of two sets' moments, in a form in which no square can overflow."""
        present = np.isfinite(rows)
        added = present.sum(axis=0)
        count = self.count_of + added
        divisor = np.maximum(count, 1)
        # Numeric from one of its own values, a constant column has no rounding to pass for spread.
        first = rows[present.argmax(axis=0), np.arange(rows.shape[1])]
        origin = np.where((self.count_of > 0) | (added == 0), self.mean, first)
        offsets = np.where(present, rows - origin, 0)
        shift = offsets.sum(axis=0) / divisor
        earlier = np.hypot(self.deviation, shift) * np.sqrt(self.count_of)
        later = np.hypot.reduce((offsets - shift) * present, axis=0, initial=0)
        return Moments(count, origin + shift, np.hypot(earlier, later) / np.sqrt(divisor))

    def to_tree(self) -> dict[str, Any]:
        return {"count": self.count_of, "mean": self.mean, "deviation": self.deviation}

    @classmethod
    def from_tree(cls, tree: Mapping[str, Any]) -> "Moments":
        return cls(tree["count"], tree["mean"], tree["deviation"])


@dataclass(frozen=True, eq=False)
class RunningStatistics:
    rows: int = 0
    steps: int = 0
    weight: float = 0.0  # of all those rows, class weights included
    class_totals: Array | None = None  # for class_weight="balanced"
    # These are set only while the scaling still follows the rows.
    columns: Array | None = None  # the numbers of the dense columns that it follows
    column_moments: Moments | None = None
    target_moments: Moments | None = None
    sparse_maxima: Array | None = None

    def to_tree(self) -> dict[str, Any]:
        return {
            "rows": self.rows,
            "steps": self.steps,
            "weight": self.weight,
            "class_totals": self.class_totals,
            "columns": self.columns,
            "column_moments": self.column_moments and self.column_moments.to_tree(),
            "target_moments": self.target_moments and self.target_moments.to_tree(),
            "sparse_maxima": self.sparse_maxima,
        }

    @classmethod
    def from_tree(cls, tree: Mapping[str, Any]) -> "RunningStatistics":
        return cls(
            rows=tree["rows"],
            steps=tree["steps"],
            weight=tree["weight"],
            class_totals=tree["class_totals"],
            columns=tree["columns"],
            column_moments=tree["column_moments"] and Moments.from_tree(tree["column_moments"]),
            target_moments=tree["target_moments"] and Moments.from_tree(tree["target_moments"]),
            sparse_maxima=tree["sparse_maxima"],
        )
