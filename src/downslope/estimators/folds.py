"""Which rows each network holds out."""

import numpy as np

from downslope._checks import Array
from downslope.estimators.member import Examples
from downslope.network.rows import Rows

FEWEST_VALIDATION_ROWS = 5  # fewer would choose an epoch by chance
_FEWEST_OF_A_CLASS = 3  # a rarer class keeps all its rows for training
_STRATIFIED_UP_TO = 1_000_000


class Folds:
    """Network k holds out the k-th stretch of one shuffled order, so each row trains the others."""

    def __init__(
        self, examples: Examples, labels: Array | None, fraction: float, seed: int
    ) -> None:
        assert isinstance(examples.rows, Rows)
        self._examples, self._rows = examples, examples.rows
        rng = np.random.default_rng(seed)
        self._usable = (
            np.ones(self._rows.used, bool) if examples.weights is None else examples.weights > 0
        )
        self._size = round(fraction * np.count_nonzero(self._usable))
        eligible = self._usable
        if labels is not None:
            eligible = (
                eligible
                & (np.bincount(labels[eligible], minlength=labels.max() + 1) >= _FEWEST_OF_A_CLASS)[
                    labels
                ]
            )
        order = rng.permutation(np.flatnonzero(eligible)) if self._size else np.empty(0, np.int64)
        if labels is not None and len(order) <= _STRATIFIED_UP_TO:
            # Spread each class evenly along the order, so that every stretch has its share.
            order = order[np.argsort(labels[order], kind="stable")]
            counts = np.bincount(labels[order])
            ranks = np.arange(len(order)) - (counts.cumsum() - counts).repeat(counts)
            order = order[
                np.argsort((ranks + rng.random(len(counts)).repeat(counts)) / counts.repeat(counts))
            ]
        self._order = order
        self._size = min(self._size, len(order) - 1)

    def split(self, index: int) -> tuple[Examples, Examples | None]:
        """The training and validation rows of a network."""
        kept, validation = self._usable.copy(), None
        if self._size >= FEWEST_VALIDATION_ROWS:
            held = self._order.take(
                np.arange(index * self._size, (index + 1) * self._size), mode="wrap"
            )
            kept[held], validation = False, self._part(np.sort(held))
        return self._examples if kept.all() else self._part(np.flatnonzero(kept)), validation

    def _part(self, subset: Array) -> Examples:
        return self._examples._replace(rows=self._rows._replace(subset=subset))
