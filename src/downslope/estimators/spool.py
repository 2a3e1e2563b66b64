"""Shuffle more rows than fit in memory, by dealing them at random into files."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from downslope._checks import Array
from downslope.estimators.folds import FEWEST_VALIDATION_ROWS
from downslope.estimators.member import Examples
from downslope.network.rows import Rows
from downslope.network.training import Shards

SHARD_BYTES = 64 << 20


def shard_count(sample: Examples, total_rows: int) -> int:
    rows, y, _ = sample.taken()
    row_bytes = rows.numbers[0].nbytes + 8 * rows.entries_in_a_row + y[:1].nbytes + 16
    return 1 + int(total_rows * row_bytes / SHARD_BYTES)


def _parts(examples: Examples, chosen: Array) -> list[Array]:
    """Some rows' numbers, targets and weights, then their sparse lengths, columns and values."""
    rows, y, weights = examples.taken()
    parts = [
        rows.numbers.take(chosen, 0),
        y.take(chosen, 0),
        np.empty(0) if weights is None else weights[chosen],
    ]
    if rows.sparse is None:
        return parts
    starts, columns, values, _ = rows.sparse
    lengths = starts[chosen + 1] - starts[chosen]
    entries = np.repeat(starts[chosen] - (lengths.cumsum() - lengths), lengths) + np.arange(
        lengths.sum()
    )
    return [*parts, lengths, columns[entries], values[entries]]


class Spool:
    """Each shard is a random sample of all rows, however they were sorted. `folder` holds them."""

    def __init__(self, batches: Iterable[Examples], shards: int, folder: Path, seed: int) -> None:
        self._folder, rng = folder, np.random.default_rng(seed)
        self.sizes = np.zeros(shards, np.int64)
        self._forms: list[tuple[np.dtype[Any], tuple[int, ...]]] = []
        for batch in batches:
            assert isinstance(batch.rows, Rows)
            self._sparse_width = batch.rows.sparse_width
            # Dealing round the table keeps the shards equal in size.
            order, first = rng.permutation(batch.rows.used), int(self.sizes.argmin())
            for hand in range(min(shards, len(order))):
                shard, chosen = (first + hand) % shards, order[hand::shards]
                parts = _parts(batch, chosen)
                # Batches may differ in dtype, but a file must not.
                self._forms = self._forms or [
                    (np.result_type(p, np.float32) if i == 0 else p.dtype, p.shape[1:])
                    for i, p in enumerate(parts)
                ]
                self.sizes[shard] += len(chosen)
                for index, part in enumerate(parts):
                    with (folder / f"{shard}.{index}").open("ab") as file:
                        file.write(np.ascontiguousarray(part, self._forms[index][0]).data)
        if not self.sizes.any():
            raise ValueError("the batches hold no rows")

    def load(self, shard: int) -> Examples:
        size = int(self.sizes[shard])
        return self._examples(
            np.fromfile(self._folder / f"{shard}.{index}", dtype).reshape(
                (size, *shape) if shape else -1
            )
            for index, (dtype, shape) in enumerate(self._forms)
        )

    def _examples(self, parts: Iterable[Array]) -> Examples:
        numbers, y, weights, *sparse = parts
        rows = Rows(numbers)
        if sparse:
            starts = np.concatenate(([0], sparse[0].cumsum()))
            rows = Rows(numbers, (starts, sparse[1], sparse[2], self._sparse_width))
        return Examples(rows, y, weights if len(weights) else None)

    def split(self, fraction: float) -> tuple[Examples, Examples | None]:
        """All the rows, less some of the first shard's, which stay in memory for validation."""
        sizes, first = [int(size) for size in self.sizes if size], self.load(0)
        held = min(round(fraction * sum(sizes)), sizes[0] // 2)
        if held < FEWEST_VALIDATION_ROWS:
            return Examples(Shards(sizes, self.load), None, None), None
        order = np.random.default_rng(0).permutation(sizes[0])
        validation = self._examples(_parts(first, order[:held]))

        def load(shard: int) -> Examples:
            examples = self.load(shard)
            rows = examples.taken()[0]
            return examples if shard else examples._replace(rows=rows._replace(subset=order[held:]))

        return Examples(Shards([sizes[0] - held, *sizes[1:]], load), None, None), validation
