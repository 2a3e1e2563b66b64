"""Shuffle more rows than fit in memory, by dealing them at random into files."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from downslope._checks import Array, InputError
from downslope.data.targets import TargetValues
from downslope.estimators.ensemble.folds import Candidates, comparable, found_keys
from downslope.estimators.ensemble.given import join_rows, take_rows
from downslope.estimators.ensemble.scoring import is_users_own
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


class Stream(Sequence[Examples]):
    """About `rows` rows, dealt into shards in `folder`, each of which is a random sample of them.

    One shard's worth also stays in memory, as candidates to be held out: whole groups, or the
    latest rows. Unless `groups` or `time` is given, the `sample` shows what binds rows together.
    """

    def __init__(
        self,
        setup: Setup,
        sample: tuple[object, Any, TargetValues],  # X as given, X typed, and y
        rows: int,
        folder: Path,
        groups: OfRows | None,
        time: OfRows | None,
    ) -> None:
        (X, typed, y), self._setup, self._functions = sample, setup, (groups, time)
        examples = setup.examples(typed, y)
        self._time_column: str | None = None
        if groups or time:
            self._sample_keys = self._keys(X, typed, len(y))
        else:
            self._sample_keys, self._time_column = found_keys(typed, examples, setup.target)
        sizes = examples.rows.numbers[0].nbytes + examples.y[:1].nbytes + _OTHER_BYTES
        count = 1 + int(
            rows * (sizes + _ENTRY_BYTES * examples.rows.entries_in_a_row) / SHARD_BYTES
        )
        self._files, self._held = (
            _ShardFiles(folder / "all", count),
            _ShardFiles(folder / "held", 1),
        )

    def read(self, batches: Iterable[tuple[object, TargetValues, object]], seed: int) -> Candidates:
        files, held, setup = self._files, self._held, self._setup
        splitter = StreamSplitter(self._sample_keys, 1 / len(files.sizes), seed)
        rng, keys, given_X = np.random.default_rng(seed), [], []
        for X, y, sample_weight in batches:
            typed, positions = setup.encoder.typed(X), files.sizes.sum() + np.arange(len(y))
            examples = setup.examples(typed, y, sample_weight)
            if examples.row_numbers[0] == 0:  # Frames and arrays count from their own start.
                examples = examples._replace(row_numbers=positions)
            compared, own_keys = comparable(typed, examples), self._keys(X, typed, len(y))
            chosen = np.flatnonzero(splitter.holds(compared, positions, own_keys))
            places = np.full(len(y), -1)
            places[chosen] = held.sizes[0] + np.arange(len(chosen))
            files.deal(examples, places, rng.permutation(len(y)))
            held.deal(examples, places, chosen)
            keys.append(splitter.portable(compared, own_keys).of_rows(chosen))
            if len(chosen) and is_users_own(setup.settings.parameters["scoring"]):
                given_X.append(take_rows(X, chosen))
        if not (rows := int(files.sizes.sum())):
            raise InputError("the batches hold no rows")
        if not held.sizes[0]:  # None of a few groups was drawn. One row is too few to be held out.
            held.deal(examples, places, np.arange(1))
        joined = (
            None if parts[0] is None else np.concatenate(parts) for parts in zip(*keys, strict=True)
        )
        return Candidates(
            held.load(0), SplitKeys(*joined), join_rows(given_X) if given_X else None, rows
        )

    def _keys(self, X: object, typed: Any, rows: int) -> SplitKeys:
        groups, time = (function(X) if function else None for function in self._functions)
        return given_keys(
            groups, typed.values[self._time_column] if self._time_column else time, rows
        )

    def __len__(self) -> int:
        return int(np.count_nonzero(self._files.sizes))

    def __getitem__(self, shard: Any) -> Any:
        return self._files.load(range(len(self))[shard])

    def all_but(self) -> Callable[[Array], Shards]:
        """A function from some of the candidates to the shards of all other rows of any weight."""
        totals, shard_of = [], np.full(self._held.sizes[0], -1)
        for shard in range(len(self)):
            _, usable, places = self._usable(shard)
            totals.append(len(usable))
            shard_of[places[places >= 0]] = shard

        def shards(held: Array) -> Shards:
            sizes = np.array(totals) - np.bincount(shard_of[held], minlength=len(self))
            filled = np.flatnonzero(sizes).tolist()

            def load(position: int) -> Dataset:
                dataset, usable, places = self._usable(filled[position])
                return dataset.subset(usable[~np.isin(places, held)])

            return Shards(sizes[filled].tolist(), load)

        return shards

    def _usable(self, shard: int) -> tuple[Dataset, Array, Array]:
        """A shard, its rows of any weight, and their places among the candidates or else -1."""
        dataset = self._setup.dataset(self[shard])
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
