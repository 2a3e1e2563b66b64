"""Shuffle more rows than fit in memory, by dealing them at random into files."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from downslope._checks import Array, InputError, InputTypeError
from downslope.estimators.ensemble.fit import EnsembleBuilder
from downslope.estimators.ensemble.folds import FEWEST_VALIDATION_ROWS, FoldData, copied_rows
from downslope.estimators.ensemble.scoring import join_rows, take_rows
from downslope.estimators.labels import Labels
from downslope.evaluation.encoded import taken
from downslope.evaluation.splitting.folds import SplitKeys, StreamSplitter
from downslope.evaluation.splitting.ties import given_keys
from downslope.network.rows import Rows
from downslope.network.training.datasets import Dataset, Shards

SHARD_BYTES = 64 << 20

OfRows: TypeAlias = Callable[[Any], Any]  # from a batch's X to a value for each of its rows


def split_stream(
    builder: EnsembleBuilder,
    batches: Iterable[tuple[object, Labels, object]],
    rows: int,
    fraction: float,
    folder: Path,
    *,
    sample_X: object,
    groups: OfRows | None,
    time: OfRows | None,
) -> FoldData:
    """Read about `rows` rows once, into shards in `folder`, and hold out about `fraction`."""

    def ties_of(X: object, count: int) -> SplitKeys:
        return given_keys(groups(X) if groups else None, time(X) if time else None, count)

    if not all(function is None or callable(function) for function in (groups, time)):
        raise InputTypeError("in fit_stream, groups and time are functions of a batch's X")
    sample, rng = builder.dataset, np.random.default_rng(builder.seed)
    row_bytes = sample.rows.numbers[0].nbytes + 8 * sample.rows.entries_in_a_row
    shards = 1 + int(rows * (row_bytes + sample.y[:1].nbytes + 16) / SHARD_BYTES)
    fraction = min(fraction, 0.5 / shards)  # The held-out rows stay in memory.
    fraction = fraction if fraction * rows >= FEWEST_VALIDATION_ROWS else 0
    training, validation = _ShardFiles(folder / "training", shards), _ShardFiles(folder / "held", 1)
    ties = ties_of(sample_X, sample.rows.used)._replace(copies=copied_rows(sample, builder.model))
    fold, given_X, given_y, read = StreamSplitter(ties, fraction, builder.seed), [], [], 0
    for X, labels, sample_weight in batches:
        batch = builder.encode(X, labels, sample_weight)
        order = rng.permutation(batch.rows.used)
        order = order if batch.weights is None else order[batch.weights[order] > 0]
        numbers, read = read + np.arange(batch.rows.used), read + batch.rows.used
        is_held = fold.holds(batch.rows, numbers, ties_of(X, len(numbers)))[order]
        held, kept = order[is_held], order[~is_held]
        training.deal(batch, kept)
        if len(held):
            validation.deal(batch, held)
            given_y.append(labels.y[held])
            given_X += [take_rows(X, held)] if builder.keeps_given_rows else []
    if given_y and (validation.sizes[0] < FEWEST_VALIDATION_ROWS or not training.sizes.any()):
        training.deal(validation.load(0), np.arange(validation.sizes[0]))
        given_y = []
    if not training.sizes.any():
        raise InputError("the batches hold no rows, or none with a weight above zero")
    filled = Shards([int(size) for size in training.sizes if size], training.load)
    if not given_y:
        return FoldData(filled)
    X = join_rows(given_X) if given_X else None
    return FoldData(filled, validation.load(0), X, np.concatenate(given_y))


def _fields(dataset: Dataset, chosen: Array) -> dict[str, Array]:
    """Some rows as plain arrays. Batches may differ in dtype, and some may have no weights."""
    rows, y, weights = dataset
    numbers, sparse, _ = taken(rows, chosen)
    fields = {
        "numbers": numbers.astype(np.result_type(numbers, np.float32), copy=False),
        "y": y.take(chosen, 0).astype(y.dtype if y.ndim == 1 else np.float64, copy=False),
        "weights": np.ones(len(chosen)) if weights is None else weights[chosen].astype(float),
    }
    if sparse is None:
        return fields
    return fields | {"lengths": np.diff(sparse[0]), "columns": sparse[1], "values": sparse[2]}


class _ShardFiles:
    """A file for each field of each shard. Its forms are those of the first rows dealt."""

    def __init__(self, stem: Path, shards: int) -> None:
        self._stem, self.sizes = stem, np.zeros(shards, np.int64)
        self._forms: dict[str, tuple[np.dtype[Any], tuple[int, ...]]] = {}
        self._weighted, self._sparse_width = False, 0

    def _path(self, shard: int, name: str) -> Path:
        return self._stem.with_suffix(f".{shard}.{name}")

    def deal(self, dataset: Dataset, order: Array) -> None:
        """Deal these rows round the shards, which keeps them equal in size."""
        self._weighted |= dataset.weights is not None
        self._sparse_width = dataset.rows.sparse_width
        shards, first = len(self.sizes), int(self.sizes.argmin())
        for hand in range(min(shards, len(order))):
            shard, chosen = (first + hand) % shards, order[hand::shards]
            self.sizes[shard] += len(chosen)
            for name, array in _fields(dataset, chosen).items():
                dtype, _ = self._forms.setdefault(name, (array.dtype, array.shape[1:]))
                with self._path(shard, name).open("ab") as file:
                    np.asarray(array, dtype).tofile(file)

    def load(self, shard: int) -> Dataset:
        def read(name: str) -> Array:
            dtype, shape = self._forms[name]
            flat = np.fromfile(self._path(shard, name), dtype)
            return flat.reshape(self.sizes[shard], *shape) if shape else flat

        sparse = None
        if "lengths" in self._forms:
            starts = np.concatenate(([0], read("lengths").cumsum()))
            sparse = starts, read("columns"), read("values"), self._sparse_width
        weights = read("weights") if self._weighted else None
        return Dataset(Rows(read("numbers"), sparse), read("y"), weights)
