"""Arrays as a program is written: their shapes are known, and their memory comes later."""

import enum
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from downslope._compiled.deferred import native
from downslope._compiled.policy import part
from downslope._compiled.prefetch import CACHE_LINE

Shape = tuple[int, ...]

# An operation takes about this many positions at a time: enough to repay its start, and few
# enough that the next operation finds them in the cache.
BLOCK_POSITIONS = 256


class Space(enum.IntEnum):
    """The blocks of memory that a session has."""

    SHARED = 0
    PRIVATE = 1  # one for each thread's share of the work
    # The batch's rows. Two threads with mirrored weights get one each, or else each one's
    # prefetcher would run on into the other's rows, and take them from its cache.
    BATCH = 2
    WEIGHTS = 3  # the parameters and the rule's state
    CONSTANTS = 4


@dataclass(eq=False)
class Allocation:
    """Memory for one buffer and its views. It starts as zeros."""

    space: Space
    dtype: np.dtype[Any]
    size: int  # in elements; for each row of the batch if `per_row`
    per_row: bool = False
    reusable: bool = False  # whether others may have its memory before and after its use
    is_exposed: bool = False  # whether Python reads or writes it
    start: int = 0  # in bytes, once placed
    holds_all_rows: bool = True  # or only the block at hand


@dataclass(frozen=True, eq=False)
class Buffer:
    """A vector or a matrix in an allocation. Offsets and strides count elements.

    The first axis of a buffer that is `per_row` is given for one row of the batch, and an operation
    sees it for the rows at hand. Of a buffer with a `chunk_step`, it sees the part of its chunk.
    """

    allocation: Allocation
    shape: Shape
    strides: Shape
    offset: int = 0
    per_row: bool = False
    chunk_step: int = 0
    block_rows: int = BLOCK_POSITIONS

    def rows(self, start: int, stop: int) -> "Buffer":
        shape = stop - start, *self.shape[1:]
        return replace(self, shape=shape, offset=self.offset + start * self.strides[0])

    def columns(self, count: int) -> "Buffer":
        return replace(self, shape=(self.shape[0], count))

    def repeated(self) -> "Buffer":
        """The first row, as often as anyone asks."""
        return replace(self, shape=(1 << 40, self.shape[1]), strides=(0, 1))

    def for_batch(self, rows: int) -> "Buffer":
        """All rows of the batch at once."""
        return replace(self, shape=(rows * self.shape[0], *self.shape[1:]), per_row=False)

    def for_all_chunks(self, chunks: int) -> "Buffer":
        """The chunks' parts, one below another."""
        return replace(self, shape=(chunks * self.shape[0], *self.shape[1:]), chunk_step=0)

    @property
    def by_row(self) -> "Buffer":
        """A matrix with one line for each row of the batch, padding included."""
        return replace(self, shape=(1, self.allocation.size), strides=(self.allocation.size, 1))

    @property
    def flat(self) -> "Buffer":
        reach = max(0, self.shape[1] - self.strides[0])  # of vectors, past unpadded rows
        return replace(self, shape=(self.shape[0] * self.strides[0] + reach,), strides=(1,))


@dataclass(frozen=True)
class Given:
    """An array of the caller's, which a session reads or writes in place."""

    name: str
    dtype: np.dtype[Any]
    dimensions: int = 1


@dataclass(frozen=True)
class Tensor:
    """What one layer hands to the next, or its gradient.

    `data` has a line for each position (such as a pixel) of each row, holding its channels and then
    padding up to a whole vector. Or it is flat: a line for each row. With one position it is both.
    Padding must never change a result, and in a gradient it is zero.
    """

    shape: Shape
    data: Buffer
    needs_gradient: bool = False
    sparse_width: int = 0  # the leading inputs that are not in `data`, but come as sparse rows
    # If an elementwise layer made this tensor, its slope. A backward pass that can multiply its
    # result by it for free does so, and says `has_slope`.
    slope: Buffer | None = None
    has_slope: bool = False
    is_spare: bool = False  # whether the layer that gets it may overwrite it
    # Adds the operations that make this tensor once more, if that is cheaper than keeping it.
    again: Callable[[], "Tensor"] | None = None
    upcoming: Buffer | None = None  # of the input: see `kernels/reading.py`

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def channels(self) -> int:
        return self.shape[-1]

    @property
    def positions(self) -> int:
        return math.prod(self.shape[:-1])

    @property
    def is_flat(self) -> bool:
        return self.data.shape[0] == 1

    @property
    def position_step(self) -> int:
        """The room for a position: whole vectors, unless several share a flat line."""
        return self.channels if self.is_flat and self.positions > 1 else self.data.strides[0]


@part
def rounded_up(count: int, unit: int) -> int:
    return -(-count // unit) * unit


def lanes_in(dtype: np.dtype[Any]) -> int:
    return native.VECTOR_BYTES // dtype.itemsize


def spread_stride(width: int, dtype: np.dtype[Any]) -> int:
    """Room for `width` in an odd number of cache lines, so that a column uses all cache sets."""
    line = CACHE_LINE // dtype.itemsize
    return (rounded_up(width, line) // line | 1) * line
