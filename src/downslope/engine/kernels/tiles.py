"""The matrix product, built from tiles of the result that stay in vector registers.

At the sizes of small networks BLAS spends much of its time repacking its operands. Here the right
one already lies in panels, strips as wide as a tile, and nothing is copied. The left one may be
gathered through tables of offsets, which makes the same tiles a convolution.
"""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from downslope._compiled.calls import Callee, callee
from downslope._compiled.deferred import cgutils, ir, native, types
from downslope._compiled.lanes import Lanes
from downslope._compiled.policy import array_type, instruction, kernel
from downslope._compiled.prefetch import emit_next_prefetches
from downslope._compiled.vectors import Memory
from downslope.engine.kernels.operands import Gathered, Operand, Scattered
from downslope.engine.kernels.zeros import COLUMN_NUMBER, GROUP

OVERWRITE, ADD, MULTIPLY = range(3)  # what a product does with its `other` operand

_PLANNED_ROWS = 32  # The heights for the last rows are chosen together.
_BUSY_SUMS = 8  # Two units with a latency of four are idle with fewer.


def _tallest() -> dict[int, int]:
    """For each width in vectors, the height of the tallest tile.

    Its sums, a row of the panel and one broadcast number fill the vector registers, or else its
    rows' addresses fill the others.
    """
    return {1: 8, 2: 8, 3: 8, 4: 6} if native.VECTOR_REGISTERS == 32 else {1: 8, 2: 6, 3: 4}


def _pieces() -> int:
    """Widths are rounded up to such pieces of a vector; half of a 512-bit one is worth saving."""
    return 2 if native.VECTOR_BYTES == 64 else 1


def widest_tile() -> int:
    """In vectors."""
    return max(_tallest())


@functools.cache
def _best_heights(rows: int, vectors: int, heights: tuple[int, ...]) -> tuple[int, int]:
    """The least time in which tiles cover `rows`, and the height of the first."""
    if not rows:
        return 0, 0
    time, shortness = min(
        (max(_BUSY_SUMS, h * vectors) + 1 + _best_heights(rows - h, vectors, heights)[0], -h)
        for h in heights
        if h <= rows
    )
    return time, -shortness


def _int(value: int) -> Any:
    return cgutils.intp_t(value)


def _opaque(x: Lanes) -> Lanes:
    """Hide that `x` is a broadcast, or LLVM makes its half first and widens that with a shuffle."""
    kind = ir.FunctionType(x.value.type, [x.value.type])
    return x.new(x.builder.asm(kind, "", "=v,0", [x.value], side_effect=False))


class _Product:
    """Emits a loop over tiles for each width."""

    def __init__(self, context: Any, builder: Any, kinds: Any, values: Any) -> None:
        self.builder = builder
        self.left, self.right, self.result, self.other = (
            Operand(context, builder, kinds[i], values[i]) for i in (0, 1, 2, 5)
        )
        self.width, self.mode = values[3:5]
        self.lists, self.upcoming = (Memory(context, builder, kinds[i], values[i]) for i in (6, 7))
        self.is_plain = self.left.is_strided and self.result.is_strided
        self.lanes = native.Vector(kinds[1].dtype).count
        self.row = cgutils.alloca_once_value(builder, _int(0))

    def _switch(self, value: Any, cases: Mapping[int, int], emit: Callable[[int], None]) -> None:
        """Emit `emit(cases[value])`, with one copy of the code for equal choices."""
        builder, end = self.builder, self.builder.append_basic_block()
        switch = builder.switch(value, end)
        blocks = {choice: builder.append_basic_block() for choice in sorted({*cases.values()})}
        for key, choice in cases.items():
            switch.add_case(key, blocks[choice])
        for choice, block in blocks.items():
            builder.position_at_end(block)
            emit(choice)
            builder.branch(end)
        builder.position_at_end(end)

    def emit(self) -> None:
        builder, piece = self.builder, self.lanes // _pieces()
        pieces = builder.udiv(builder.add(self.width, _int(piece - 1)), _int(piece))
        self._switch(pieces, {n: n for n in range(1, widest_tile() * _pieces() + 1)}, self._loop)

    def _loop(self, pieces: int) -> None:
        builder, lanes = self.builder, self.lanes
        widths = [lanes] * (pieces // _pieces()) + [lanes // _pieces()] * (pieces % _pieces())
        heights = {_tallest()[len(widths)], 4, 2, 1}
        if not self.left.is_strided and 10 * len(widths) < native.VECTOR_REGISTERS:
            heights.add(9)  # the taps of a 3 × 3 filter
        choices = {
            rows: _best_heights(rows, len(widths), tuple(heights))[1]
            for rows in range(1, _PLANNED_ROWS)
        }
        choices[_PLANNED_ROWS] = _tallest()[len(widths)]
        rows = (self.result if self.result.is_strided else self.left).length(0)
        if self.is_plain:
            listed = builder.extract_value(self.lists.array.shape, 0)
            with cgutils.for_range(builder, listed) as groups:
                self._tile(widths, GROUP, groups.index)
        test, body, end = (builder.append_basic_block() for _ in range(3))
        builder.branch(test)
        builder.position_at_end(test)
        remaining = builder.sub(rows, builder.load(self.row))
        builder.cbranch(builder.icmp_signed(">", remaining, _int(0)), body, end)
        builder.position_at_end(body)
        is_near_the_end = builder.icmp_signed("<", remaining, _int(_PLANNED_ROWS))
        key = builder.select(is_near_the_end, remaining, _int(_PLANNED_ROWS))
        self._switch(key, choices, functools.partial(self._tile, widths))
        builder.branch(test)
        builder.position_at_end(end)

    def _listed(self, group: Any, position: Any) -> Any:
        entry = self.builder.load(self.lists.pointer([group, position], _int(1)))
        return self.builder.zext(entry, cgutils.intp_t)

    def _tile(self, widths: list[int], height: int, group: Any = None) -> None:
        """With a `group`, the sums run over only the columns in its list."""
        builder, lanes, first = self.builder, self.lanes, self.builder.load(self.row)
        builder.store(builder.add(first, _int(height)), self.row)
        rows = [builder.add(first, _int(i)) for i in range(height)]
        starts = [self.left.row_start(row) for row in rows]
        kinds = [ir.VectorType(self.right.data.element, width) for width in widths]
        sums = [[cgutils.alloca_once_value(builder, kind(None)) for kind in kinds] for _ in rows]
        if self.is_plain:
            emit_next_prefetches(self.upcoming)
        terms = self.left.length(1) if group is None else self._listed(group, _int(0))
        with cgutils.for_range(builder, terms) as loop:
            depth = loop.index
            if group is not None:
                depth = self._listed(group, builder.add(depth, _int(1)))
            panel_row = [
                self.right.data.load(self.right.index(depth, j * lanes), width)
                for j, width in enumerate(widths)
            ]
            in_this_column = self.left.along_row(depth)
            for start, slots in zip(starts, sums, strict=True):
                x = Lanes.repeat(builder, builder.load(in_this_column(start)), lanes)
                x = _opaque(x) if widths[0] > widths[-1] else x
                for w, slot in zip(panel_row, slots, strict=True):
                    total = x.new(builder.load(slot)) + x.shuffle([*range(w.count)]) * w
                    builder.store(total.value, slot)
        write = functools.partial(self._write, rows, sums)
        if self.is_plain:
            self._switch(self.mode, {mode: mode for mode in (OVERWRITE, ADD, MULTIPLY)}, write)
        else:
            write(ADD)

    def _write(self, rows: list[Any], sums: list[list[Any]], mode: int) -> None:
        for row, slots in zip(rows, sums, strict=True):
            for j, slot in enumerate(slots):
                total = Lanes(self.builder, self.builder.load(slot))
                if total.count < self.lanes:
                    total = total.shuffle([*range(self.lanes)], total.like(0))
                if mode != OVERWRITE:
                    other = self.other.data.load(self.other.index(row, j * self.lanes), self.lanes)
                    total = other + total if mode == ADD else other * total
                self.result.data.store(self.result.index(row, j * self.lanes), total)


@instruction
def _product(typing: Any, *operands: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        _Product(context, builder, operands, cgutils.unpack_tuple(builder, values[0])).emit()

    return types.void(types.StarArgTuple.from_types(operands)), emit


def _multiply(
    left: Any, right: Any, result: Any, width: int, mode: int, other: Any, lists: Any, upcoming: Any
) -> None:
    _product(left, right, result, width, mode, other, lists, upcoming)


@functools.cache
def tile_kernel(dtype: np.dtype[Any], form: type | None) -> Callee:
    """For plain matrices, a `Gathered` left one or a `Scattered` result; see `multiplier.py`."""
    matrix, flat, table = array_type(dtype, 2), array_type(dtype), array_type(np.int32)
    left = types.NamedTuple([flat, table, table], Gathered) if form is Gathered else matrix
    result = types.NamedTuple([flat, table], Scattered) if form is Scattered else matrix
    hints = array_type(COLUMN_NUMBER, 2), array_type(np.int64)
    signature = types.void(left, matrix, result, types.int64, types.int64, result, *hints)
    name = f"{dtype}_{form.__name__ if form else 'plain'}"
    return callee(kernel(_multiply, signature, name, for_python=False))
