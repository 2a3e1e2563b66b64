"""The one splitter: for test rows, cross-validation, streams and each network's validation."""

import itertools
import math
from typing import Any, NamedTuple

import numpy as np

from downslope._checks import Array, InputError
from downslope.data.columns.typed import Values, as_numbers, at_rows, filled
from downslope.evaluation.splitting.repeats import lots, row_keys

_STRATIFIED_UP_TO = 1_000_000  # units; past this, chance shares the classes out well enough


class SplitKeys(NamedTuple):
    """What binds rows together. Each has a value for every row, or is None."""

    groups: Values | None = None  # A row with a gap is a group of its own.
    time: Array | None = None  # A row with a gap is never held out.
    copies: Array | None = None  # from `repeats.copies`

    def of_rows(self, rows: Array) -> "SplitKeys":
        groups = None if self.groups is None else at_rows(self.groups, rows)
        return SplitKeys(groups, *(None if part is None else part[rows] for part in self[1:]))


class Fold(NamedTuple):
    """Row indices, in order."""

    training: Array
    held: Array


class Splitter:
    """Puts units in an order, and holds out stretches of it.

    A unit is a group; failing that, the rows of one moment, a row with its copies, or a row. With a
    time the latest come first. Without, the order is random, and each of the `labels` is spread
    evenly along it. A class with under `fewest_of_a_class` rows is never held out, and no class is
    held out whole. Rows that are not `usable` are on neither side.
    """

    def __init__(
        self,
        usable: Array,
        labels: Array | None,
        keys: SplitKeys,
        seed: int,
        fewest_of_a_class: int = 2,
    ) -> None:
        self._usable, self._labels, self._by_time = usable, labels, keys.time is not None
        eligible = usable if keys.time is None else usable & ~np.isnan(keys.time)
        self._units = units = _units(keys, len(usable))
        by_unit = None
        if labels is not None and keys.time is None:
            counts = np.bincount(labels[usable], minlength=labels.max() + 1)
            by_unit = _rarest_labels(units, labels, counts)
            eligible = eligible & (counts >= fewest_of_a_class)[by_unit[units]]
        sizes = np.bincount(units[eligible], minlength=len(units))
        order = np.flatnonzero(sizes)
        if keys.time is None:
            order = _shuffled(order, by_unit, np.random.default_rng(seed))
        else:
            totals = np.bincount(units[eligible], keys.time[eligible], len(units))
            order = order[np.argsort(-totals[order] / sizes[order], kind="stable")]
        self._edges = np.r_[0, sizes[order].cumsum()]
        places = np.full(len(units), -1)
        places[order] = np.arange(len(order))
        self._places = np.where(eligible, places[units], -1)
        self.n_units = len(order)

    def stretch(self, number: int, size: int) -> Fold:
        """Hold out the `number`-th run of about `size` rows. The runs go round and round."""
        total = int(self._edges[-1])
        if size < 1 or self.n_units < 2:
            return self._fold(np.zeros(len(self._places), bool), self._usable)
        start = number * size % total
        first, last = self._nearest(start), self._nearest((start + size) % total)
        count = min(
            max(1, last - first + self.n_units * ((start + size) // total)), self.n_units - 1
        )
        held = ((self._places - first) % self.n_units < count) & (self._places >= 0)
        return self._fold(held, self._usable)

    def partition(self, count: int) -> list[Fold]:
        """Cross-validation. With a time, each fold trains only on what came before it."""
        parts = count + self._by_time
        if self.n_units < parts:
            raise InputError(
                f"{count} folds need at least {parts} rows, groups or moments to hold out, but"
                f" there are {self.n_units}"
            )
        cuts, places = [0], self._places
        for part in range(1, count + 1):
            cut = self._nearest(self._edges[-1] * part / parts)
            cuts.append(min(max(cut, cuts[-1] + 1), self.n_units - parts + part))
        return [
            self._fold(
                (places >= first) & (places < last),
                self._usable & ((places >= last) | (places < 0) | (not self._by_time)),
            )
            for first, last in itertools.pairwise(cuts)
        ]

    def _nearest(self, rows: float) -> int:
        """How many units come closest to so many rows."""
        after = max(1, int(np.searchsorted(self._edges, rows)))
        return after - int(rows - self._edges[after - 1] < self._edges[after] - rows)

    def _fold(self, held: Array, allowed: Array) -> Fold:
        training = allowed & ~held
        if (labels := self._labels) is not None:
            learned = np.bincount(labels[training], minlength=labels.max() + 1) > 0
            lost = np.flatnonzero(self._usable & ~learned[labels])
            back = lost[np.unique(labels[lost], return_index=True)[1]]
            if len(back):
                training |= self._usable & np.isin(self._units, self._units[back])
        return Fold(np.flatnonzero(training), np.flatnonzero(held & ~training))


class StreamSplitter:
    """The same rules for rows that come in batches. `sample` has the keys of rows from all over."""

    def __init__(self, sample: SplitKeys, fraction: float, seed: int) -> None:
        self._fraction, self._seed, self._has_copies = fraction, seed, sample.copies is not None
        self._cut = math.inf
        if sample.time is not None:
            usable, rows = np.ones(len(sample.time), bool), len(sample.time)
            size = math.ceil(fraction * rows)
            latest = Splitter(usable, None, SplitKeys(time=sample.time), seed).stretch(0, size).held
            self._cut = sample.time[latest].min(initial=math.inf) if fraction < 1 else -math.inf

    def holds(self, X: Any, row_numbers: Array, keys: SplitKeys) -> Array:
        """A mask of the rows of a batch that are held out. It is the same on every reading."""
        if keys.time is not None and keys.groups is None:
            return keys.time >= self._cut
        hashes = row_keys(X if self._has_copies else row_numbers)
        if keys.groups is not None:
            hashes = np.where(filled(keys.groups), row_keys(keys.groups), hashes)
        return lots(hashes, self._seed) < self._fraction

    def portable(self, X: Any, keys: SplitKeys) -> SplitKeys:
        """A batch's keys as numbers that mean the same in every batch."""
        groups = keys.groups
        if groups is not None:
            groups = np.where(filled(groups), row_keys(groups), np.nan)
        return SplitKeys(groups, keys.time, row_keys(X) if self._has_copies else None)


def _units(keys: SplitKeys, rows: int) -> Array:
    """A number below `rows` for each row's unit."""
    column = keys.time if keys.groups is None else keys.groups
    column = keys.copies if column is None else column
    if column is None:
        return np.arange(rows)
    _, firsts, inverse = np.unique(as_numbers(column), return_index=True, return_inverse=True)
    # Numbered by first row, so that the split does not depend on how the groups are named.
    return np.where(filled(column), firsts[inverse], np.arange(rows))


def _rarest_labels(units: Array, labels: Array, counts: Array) -> Array:
    by_rarity = np.argsort(counts, kind="stable")
    ranks = np.full(len(units), len(counts) - 1)
    np.minimum.at(ranks, units, np.argsort(by_rarity)[labels])
    return by_rarity.take(ranks)


def _shuffled(units: Array, labels: Array | None, rng: np.random.Generator) -> Array:
    order = rng.permutation(units)
    if labels is None or len(order) > _STRATIFIED_UP_TO:
        return order
    # Spread each class evenly along the order, so that every stretch has its share.
    order = order[np.argsort(labels[order], kind="stable")]
    counts = np.bincount(labels[order])
    ranks = np.arange(len(order)) - (counts.cumsum() - counts).repeat(counts)
    places = (ranks + rng.random(len(counts)).repeat(counts)) / counts.repeat(counts)
    return order[np.argsort(places)]
