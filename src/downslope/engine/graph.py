"""The graph that layers write: buffers, and calls of operations on them, phase by phase."""

import enum
import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from downslope._checks import Array
from downslope.descent.rules.optimizer import StepFormula
from downslope.engine.buffers import (
    BLOCK_POSITIONS,
    Allocation,
    Buffer,
    Shape,
    Space,
    Tensor,
    lanes_in,
    rounded_up,
    spread_stride,
)
from downslope.engine.operations import Operation, leaves


class Sweep(enum.IntEnum):
    """How often a thread calls an operation in a phase."""

    ONCE = 0
    BY_ROWS = 1  # for each block of its rows
    BY_CHUNKS = 2  # for each block of each of its chunks


class When(enum.IntEnum):
    """Two threads may keep a copy each of a small network's weights; see `programs.py`."""

    ALWAYS = 0
    MIRRORED = 1
    NOT_MIRRORED = 2


@dataclass(frozen=True)
class Call:
    operation: Operation
    arguments: tuple[Any, ...]
    sweep: Sweep
    block_rows: int
    when: When

    @property
    def buffers(self) -> list[Buffer]:
        return [leaf for leaf in leaves(self.arguments) if isinstance(leaf, Buffer)]


@dataclass(eq=False)
class Phase:
    """Calls between two barriers. Within a phase, no thread may read what another writes."""

    opening: list[Call] = field(default_factory=list)
    calls: list[Call] = field(default_factory=list)


@dataclass(eq=False)
class Graph:
    """One step on up to `batch_size` rows. With a `formula`, it trains."""

    dtype: np.dtype[Any]
    batch_size: int
    formula: StepFormula | None = None
    is_random: bool = False  # whether dropout and augmentation act
    is_packed: bool = True  # or whether the weights are read from the network's own array
    chunks: int = 1
    may_mirror: bool = False
    skips_idle_inputs: bool = False  # see `kernels/sparse.py`
    before: Phase = field(default_factory=Phase)
    phases: list[Phase] = field(default_factory=lambda: [Phase()])
    closing: Phase = field(default_factory=Phase)  # runs when the weights are read out
    updates: list[Callable[[], None]] = field(default_factory=list)  # to add after the passes
    constants: dict[Allocation, Array] = field(default_factory=dict)
    packing: list[tuple[Allocation, Any]] = field(default_factory=list)  # see `parameters.py`
    random_streams: int = 0
    # Sees each layer's node, output and backward pass, and returns the output to go on with.
    watch: Callable[[Any, Tensor, Any], Tensor] | None = None

    @property
    def is_training(self) -> bool:
        return self.formula is not None

    @property
    def lanes(self) -> int:
        return lanes_in(self.dtype)

    def padded(self, width: int) -> int:
        return rounded_up(width, self.lanes)

    def add(
        self,
        operation: Operation,
        *arguments: Any,
        when: When = When.ALWAYS,
        to: list[Call] | None = None,
        **named: Any,
    ) -> None:
        """Call `operation` next, or at the end of the list `to`. Its buffers say how often."""
        call = Call(operation, operation.ordered(*arguments, **named), Sweep.ONCE, 0, when)
        blocks = [buffer.block_rows for buffer in call.buffers if buffer.per_row]
        block_rows = min(blocks, default=self.batch_size)
        # Images always go by chunks, so that neighbouring operations take a block in one sweep.
        by_chunks = min(blocks, default=BLOCK_POSITIONS) < BLOCK_POSITIONS
        if by_chunks or any(buffer.chunk_step for buffer in call.buffers):
            call = replace(call, sweep=Sweep.BY_CHUNKS, block_rows=block_rows)
        elif blocks:
            call = replace(call, sweep=Sweep.BY_ROWS, block_rows=block_rows)
        (self.phases[-1].calls if to is None else to).append(call)

    def prepare(self, operation: Operation, *arguments: Any, **named: Any) -> None:
        """Call `operation` at the start of this phase."""
        self.add(operation, *arguments, to=self.phases[-1].opening, **named)

    def barrier(self) -> None:
        """Wait for all threads."""
        self.phases.append(Phase())

    def new_random_stream(self) -> int:
        """A number to add to `span.key`, so that no two layers draw the same."""
        self.random_streams += 1
        return self.random_streams - 1

    def tensor(self, shape: Shape, *, flat: bool = False, reusable: bool = True) -> Tensor:
        """A new tensor. If it is not `reusable`, whatever no operation writes stays zero."""
        positions = math.prod(shape[:-1])
        lines, width = (1, math.prod(shape)) if flat else (positions, shape[-1])
        stride = self.padded(width) if lines > 1 else spread_stride(width, self.dtype)
        data = self.per_row((lines, self.padded(width)), stride, reusable=reusable)
        return Tensor(shape, replace(data, block_rows=-(-BLOCK_POSITIONS // lines)))

    def like(self, x: Tensor) -> Tensor:
        """A new tensor with the shape and layout of `x`."""
        if x.sparse_width:
            dense = self.tensor((x.size - x.sparse_width,))
            return replace(dense, shape=x.shape, sparse_width=x.sparse_width)
        return self.tensor(x.shape, flat=x.is_flat)

    def in_place_of(self, x: Tensor) -> Tensor:
        """For the output of an elementwise layer: the memory of `x` if it is spare."""
        data = x.data if x.is_spare and not self.watch else self.like(x).data
        return Tensor(x.shape, data, is_spare=True)

    def per_row(
        self, shape: Shape, stride: int | None = None, dtype: Any = None, *, reusable: bool = True
    ) -> Buffer:
        """A vector or matrix of this `shape` for each row of the batch."""
        strides = (stride or shape[1], 1) if len(shape) == 2 else (1,)
        size, dtype = shape[0] * strides[0], np.dtype(dtype or self.dtype)
        memory = Allocation(Space.SHARED, dtype, size, per_row=True, reusable=reusable)
        return Buffer(memory, shape, strides, per_row=True)

    def array(
        self, shape: Shape, space: Space, dtype: Any = None, *, reusable: bool = False
    ) -> Buffer:
        """A vector or matrix that does not depend on the rows."""
        memory = Allocation(
            space, np.dtype(dtype or self.dtype), math.prod(shape), reusable=reusable
        )
        return Buffer(memory, shape, (*shape[1:], 1))

    def per_chunk(self, rows: int, width: int) -> Buffer:
        """A matrix for each chunk of the batch."""
        whole = self.array((self.chunks * rows, width), Space.SHARED)
        return replace(whole.rows(0, rows), chunk_step=rows * width)

    def constant(self, values: Array) -> Buffer:
        buffer = self.array(values.shape, Space.CONSTANTS, values.dtype)
        self.constants[buffer.allocation] = values
        return buffer

    def filled(self, value: float, width: int) -> Buffer:
        """A matrix of any height that holds one value."""
        return self.constant(np.full((1, width), value, self.dtype)).repeated()

    def nothing(self, dimensions: int, dtype: Any = None) -> Buffer:
        """Stands for an array that is not given."""
        return self.array((0,) * dimensions, Space.CONSTANTS, dtype)
