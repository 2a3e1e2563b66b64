"""Shuffle more rows than fit in memory, by dealing them at random into files."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from downslope._checks import Array, InputError
from downslope.data.columns.typed import TypedColumns
from downslope.data.encoding import Encoder
from downslope.data.targets import Target, TargetValues
from downslope.estimators.ensemble.folds import Candidates, found_keys
from downslope.estimators.ensemble.given import join_rows, take_rows
from downslope.estimators.ensemble.setup import Examples, Setup
from downslope.evaluation.encoded import taken
from downslope.evaluation.splitting.folds import SplitKeys, StreamSplitter
from downslope.evaluation.splitting.keys import given_keys
from downslope.network.rows import Rows
from downslope.network.training.datasets import Dataset, Shards

OfRows: TypeAlias = Callable[[Any], Any]  # from a batch's X to a value for each of its rows

SHARD_BYTES = 64 << 20
_ENTRY_BYTES = 8  # a sparse entry's column and value
_OTHER_BYTES = 32  # a row's weight, number, place and length


class Batch(NamedTuple):
    given_X: object  # or None, if no scorer looks at it
    compared: Any  # what tells whether two rows are copies
    examples: Examples
    keys: SplitKeys


class BatchReader:
    """Encodes the batches of one stream, and gives them keys as `fit` would."""

    def __init__(
        self,
        encoder: Encoder,
        target: Target,
        groups: OfRows | None,
        time: OfRows | None,
        keeps_X: bool,
    ) -> None:
        self._encoder, self._target, self._keeps_X = encoder, target, keeps_X
        self._functions, self._time_column = (groups, time), ""

    def sample(self, X: object, typed: Any, y: TargetValues) -> Batch:
        """Read this first: unless keys are given, it shows which the rows have."""
        batch = self._read(X, typed, y, None)
        if any(self._functions):
            return batch
        keys, column = found_keys(typed, batch.examples, self._target.kind == "classes")
        self._time_column = column or ""
        return batch._replace(keys=keys)

    def batch(self, X: object, y: TargetValues, sample_weight: object) -> Batch:
        return self._read(X, self._encoder.typed(X), y, sample_weight)

    def _read(self, X: object, typed: Any, y: TargetValues, sample_weight: object) -> Batch:
        examples = Examples.of(self._encoder, self._target, typed, y, sample_weight)
        groups, time = (function(X) if function else None for function in self._functions)
        keys = given_keys(
            groups, typed.values[self._time_column] if self._time_column else time, len(y)
        )
        compared = typed if isinstance(typed, TypedColumns) else examples.rows
        return Batch(X if self._keeps_X else None, compared, examples, keys)


class Stream(Sequence[Examples]):
    """About `rows` rows like those of `sample`, read once into shards in `folder`.

    Each shard is a random sample of the rows. One shard's worth also stays in memory, as the
    `candidates` to be held out: whole groups, or the latest rows.
    """

    def __init__(
        self, batches: Iterable[Batch], sample: Batch, rows: int, folder: Path, seed: int
    ) -> None:
        numbers, y = sample.examples.rows.numbers[0], sample.examples.y[:1]
        entries = sample.examples.rows.entries_in_a_row
        row_bytes = numbers.nbytes + _ENTRY_BYTES * entries + y.nbytes + _OTHER_BYTES
        count = 1 + int(rows * row_bytes / SHARD_BYTES)
        self._files, held = _ShardFiles(folder / "all", count), _ShardFiles(folder / "held", 1)
        splitter, rng = StreamSplitter(sample.keys, 1 / count, seed), np.random.default_rng(seed)
        keys, given_X = [], []
        for X, compared, examples, batch_keys in batches:
            positions = self._files.sizes.sum() + np.arange(len(examples.y))
            if examples.row_numbers[0] == 0:  # Frames and arrays count from their own start.
                examples = examples._replace(row_numbers=positions)
            chosen = np.flatnonzero(splitter.holds(compared, positions, batch_keys))
            places = np.full(len(positions), -1)
            places[chosen] = held.sizes[0] + np.arange(len(chosen))
            self._files.deal(examples, places, rng.permutation(len(places)))
            held.deal(examples, places, chosen)
            keys.append(splitter.portable(compared, batch_keys).of_rows(chosen))
            given_X += [] if X is None or not len(chosen) else [take_rows(X, chosen)]
        self.rows = int(self._files.sizes.sum())
        if not self.rows:
            raise InputError("the batches hold no rows")
        if held.sizes[0]:
            joined = [
                None if parts[0] is None else np.concatenate(parts)
                for parts in zip(*keys, strict=True)
            ]
            X = join_rows(given_X) if given_X else None
            share = held.sizes[0] / self.rows
            self.candidates = Candidates(held.load(0), SplitKeys(*joined), X, share)
        else:  # The groups are so few that none was drawn, so no row is held out.
            self.candidates = Candidates(self[0], SplitKeys(), None, share=np.inf)

    def __len__(self) -> int:
        return int(np.count_nonzero(self._files.sizes))

    def __getitem__(self, shard: Any) -> Any:
        return self._files.load(range(len(self))[shard])

    def all_but(self, setup: Setup) -> Callable[[Array], Shards]:
        """A function from some of the candidates to the shards of all other rows of any weight."""
        totals, shard_of = [], np.full(len(self.candidates.examples.y), -1)
        for shard in range(len(self)):
            _, usable, places = self._usable(shard, setup)
            totals.append(len(usable))
            shard_of[places[places >= 0]] = shard

        def shards(held: Array) -> Shards:
            sizes = np.array(totals) - np.bincount(shard_of[held], minlength=len(self))
            filled = np.flatnonzero(sizes).tolist()

            def load(position: int) -> Dataset:
                dataset, usable, places = self._usable(filled[position], setup)
                return dataset.subset(usable[~np.isin(places, held)])

            return Shards(sizes[filled].tolist(), load)

        return shards

    def _usable(self, shard: int, setup: Setup) -> tuple[Dataset, Array, Array]:
        """A shard, its rows of any weight, and their places among the candidates or else -1."""
        dataset = setup.dataset(self[shard])
        usable = np.flatnonzero(
            np.ones(len(dataset.y)) if dataset.weights is None else dataset.weights
        )
        return dataset, usable, self._files.read(shard, "places")[usable]


class _ShardFiles:
    """A file for each field of each shard. Its forms are those of the first rows dealt."""

    def __init__(self, stem: Path, shards: int) -> None:
        self._stem, self.sizes = stem, np.zeros(shards, np.int64)
        self._forms: dict[str, tuple[np.dtype[Any], tuple[int, ...]]] = {}
        self._weighted, self._sparse_width = False, 0

    def deal(self, examples: Examples, places: Array, order: Array) -> None:
        """Deal these rows round the shards, which keeps them equal in size."""
        self._weighted |= examples.weights is not None
        self._sparse_width = examples.rows.sparse_width
        shards, first = len(self.sizes), int(self.sizes.argmin())
        for hand in range(min(shards, len(order))):
            shard, chosen = (first + hand) % shards, order[hand::shards]
            self.sizes[shard] += len(chosen)
            for name, array in (_fields(examples, chosen) | {"places": places[chosen]}).items():
                dtype, _ = self._forms.setdefault(name, (array.dtype, array.shape[1:]))
                with self._stem.with_suffix(f".{shard}.{name}").open("ab") as file:
                    np.asarray(array, dtype).tofile(file)

    def read(self, shard: int, name: str) -> Array:
        dtype, shape = self._forms[name]
        flat = np.fromfile(self._stem.with_suffix(f".{shard}.{name}"), dtype)
        return flat.reshape(self.sizes[shard], *shape) if shape else flat

    def load(self, shard: int) -> Examples:
        def read(name: str) -> Array:
            return self.read(shard, name)

        sparse = None
        if "lengths" in self._forms:
            starts = np.concatenate(([0], read("lengths").cumsum()))
            sparse = starts, read("columns"), read("values"), self._sparse_width
        weights = read("weights") if self._weighted else None
        return Examples(Rows(read("numbers"), sparse), read("y"), weights, read("row_numbers"))


def _fields(examples: Examples, chosen: Array) -> dict[str, Array]:
    """Some rows as plain arrays. Batches may differ in dtype, and some may have no weights."""
    rows, y, weights, row_numbers = examples
    numbers, sparse, _ = taken(rows, chosen)
    fields = {
        "numbers": numbers.astype(np.result_type(numbers, np.float32), copy=False),
        "y": y.take(chosen, 0).astype(y.dtype if y.ndim == 1 else np.float64, copy=False),
        "weights": np.ones(len(chosen)) if weights is None else weights[chosen].astype(float),
        "row_numbers": row_numbers[chosen].astype(np.int64),
    }
    if sparse is None:
        return fields
    return fields | {"lengths": np.diff(sparse[0]), "columns": sparse[1], "values": sparse[2]}
