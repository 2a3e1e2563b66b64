"""Rows with their targets, in memory or in shards."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from downslope._checks import Array
from downslope.network.rows import Rows


class Dataset(NamedTuple):
    """`y` and `weights` are numbered like all of `rows`, of which a subset may be in use."""

    rows: Rows
    y: Array
    weights: Array | None = None

    def subset(self, indices: Array) -> "Dataset":
        """Some of the rows. Nothing is copied."""
        return self._replace(rows=self.rows._replace(subset=indices))

    @property
    def used_y(self) -> Array:
        return self.y[self.rows.subset] if len(self.rows.subset) else self.y

    @property
    def used_weights(self) -> Array | None:
        if self.weights is None or not len(self.rows.subset):
            return self.weights
        weights: Array = self.weights[self.rows.subset]
        return weights


class Shards(NamedTuple):
    """Training rows that do not fit in memory at once, each shard a random sample of the whole."""

    sizes: Sequence[int]
    load: Callable[[int], tuple[Any, Any, Any]]  # X, y and the sample weights or None


def spread_sample(rows: Rows, count: int) -> Rows:
    """From `count` to twice as many rows, evenly spaced, or all if there are fewer."""
    return rows._replace(subset=rows.indices(step=max(1, rows.used // count)))
