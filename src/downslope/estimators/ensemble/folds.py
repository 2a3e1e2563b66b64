"""Which rows each network holds out."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from downslope._checks import Array
from downslope.network.training.datasets import Dataset, Shards

FEWEST_VALIDATION_ROWS = 5  # fewer would choose an epoch by chance
_FEWEST_OF_A_CLASS = 3  # a rarer class keeps all its rows for training
_STRATIFIED_UP_TO = 1_000_000  # rows; past this, chance shares the classes out well enough


class Split(NamedTuple):
    """The rows of one network. A scorer sees the validation rows as the user gave them."""

    training: Dataset | Shards
    validation: Dataset | None = None
    given_X: object = None  # only for a scorer that needs it
    given_y: Array | None = None


Splitter: TypeAlias = Callable[[int], Split]  # from a member's fold


class Folds:
    """Fold k is the k-th stretch of one shuffled order, so each row trains the other networks."""

    def __init__(self, usable: Array, labels: Array | None, fraction: float, seed: int) -> None:
        rng = np.random.default_rng(seed)
        self._usable = eligible = usable
        size = round(fraction * np.count_nonzero(usable))
        if labels is not None:
            counts = np.bincount(labels[usable], minlength=labels.max() + 1)
            eligible = usable & (counts >= _FEWEST_OF_A_CLASS)[labels]
        order = rng.permutation(np.flatnonzero(eligible)) if size else np.empty(0, np.int64)
        if labels is not None and len(order) <= _STRATIFIED_UP_TO:
            # Spread each class evenly along the order, so that every stretch has its share.
            order = order[np.argsort(labels[order], kind="stable")]
            counts = np.bincount(labels[order])
            ranks = np.arange(len(order)) - (counts.cumsum() - counts).repeat(counts)
            places = (ranks + rng.random(len(counts)).repeat(counts)) / counts.repeat(counts)
            order = order[np.argsort(places)]
        self._order, self._size = order, min(size, len(order) - 1)

    def indices(self, fold: int) -> tuple[Array, Array]:
        """The training rows, and the validation rows, of which there may be none."""
        held = np.empty(0, np.int64)
        if self._size >= FEWEST_VALIDATION_ROWS:
            stretch = np.arange(fold * self._size, (fold + 1) * self._size)
            held = np.sort(self._order.take(stretch, mode="wrap"))
        kept = self._usable.copy()
        kept[held] = False
        return np.flatnonzero(kept), held
