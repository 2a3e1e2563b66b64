"""The matrix product, built from tiles of the result that stay in vector registers.

At the sizes of small networks BLAS spends much of its time repacking its operands. Here the right
one already lies in panels, strips as wide as a tile, and nothing is copied. The left one may be
gathered through tables of offsets, which makes the same tiles a convolution.
"""

import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from downslope._compiled.calls import Callee, callee
from downslope._compiled.deferred import cgutils, ir, native, types
from downslope._compiled.lanes import Lanes
from downslope._compiled.policy import array_type, instruction, kernel
from downslope._compiled.prefetch import emit_prefetch
from downslope._compiled.vectors import Memory

OVERWRITE, ADD, MULTIPLY = range(3)  # what a product does with its `other` operand

_PLANNED_ROWS = 32  # The heights for the last rows are chosen together.
_BUSY_SUMS = 8  # Two units with a latency of four are idle with fewer.


class Gathered(NamedTuple):
    """The matrix whose element (i, j) is data[rows[i] + columns[j]]."""

    data: Any
    rows: Any
    columns: Any


class Scattered(NamedTuple):
    """The matrix whose element (i, j) is data[rows[i] + j]. Its rows may overlap."""

    data: Any
    rows: Any


def _tallest() -> dict[int, int]:
    """For each width in vectors, the height of the tallest tile.

    Its sums, a row of the panel and one broadcast number fill the vector registers, or else its
    rows' addresses fill the others.
    """
    return {1: 8, 2: 8, 3: 8, 4: 6} if native.VECTOR_REGISTERS == 32 else {1: 8, 2: 6, 3: 4}


def _pieces() -> int:
    """Widths are rounded up to such pieces of a vector; half of a 512-bit one is worth saving."""
    return 2 if native.VECTOR_BYTES == 64 else 1


def panel_width(columns: int, dtype: np.dtype[Any]) -> int:
    """The width that cuts `columns` into the fewest panels, and those as evenly as it can."""
    lanes = native.VECTOR_BYTES // dtype.itemsize
    vectors = max(1, -(-columns // lanes))
    return lanes * -(-vectors // -(-vectors // max(_tallest())))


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


def _int(value: Any) -> Any:
    return cgutils.intp_t(value) if isinstance(value, int) else value


def _opaque(x: Lanes) -> Lanes:
    """Hide that `x` is a broadcast, or LLVM makes its half first and widens that with a shuffle."""
    kind = ir.FunctionType(x.value.type, [x.value.type])
    return x.new(x.builder.asm(kind, "", "=v,0", [x.value], side_effect=False))


class _Operand:
    """A strided, gathered or scattered matrix, as instructions are emitted."""

    def __init__(self, context: Any, builder: Any, kind: Any, value: Any) -> None:
        self.builder, self.is_strided = builder, isinstance(kind, types.Array)
        kinds = [kind] if self.is_strided else list(kind)
        values = [value] if self.is_strided else cgutils.unpack_tuple(builder, value)
        self.data, *self._tables = (
            Memory(context, builder, *pair) for pair in zip(kinds, values, strict=True)
        )

    def length(self, axis: int) -> Any:
        array, axis = (self.data, axis) if self.is_strided else (self._tables[axis], 0)
        return self.builder.extract_value(array.array.shape, axis)

    def _offset(self, axis: int, index: Any) -> Any:
        entry = self.builder.load(self._tables[axis].pointer([index], _int(1)))
        return self.builder.sext(entry, cgutils.intp_t)

    def index(self, row: Any, column: int) -> list[Any]:
        """For the `Memory` of a matrix whose rows are contiguous."""
        if self.is_strided:
            return [row, _int(column)]
        return [self.builder.add(self._offset(0, row), _int(column))]

    def row_start(self, row: Any) -> Any:
        return self.data.pointer([row, _int(0)] if self.is_strided else self.index(row, 0), None)

    def along_row(self, column: Any) -> Callable[[Any], Any]:
        """What takes the start of a row to its element in this column."""
        builder = self.builder
        if self.is_strided:
            step = builder.mul(column, builder.extract_value(self.data.array.strides, 1))
            return lambda start: builder.bitcast(
                builder.gep(builder.bitcast(start, cgutils.voidptr_t), [step]), start.type
            )
        offset = self._offset(1, column)
        return lambda start: builder.gep(start, [offset])


class _Product:
    """Emits a loop over tiles for each width."""

    def __init__(self, context: Any, builder: Any, signature: Any, values: Any) -> None:
        self.builder = builder
        self.left, self.right, self.result, self.other = (
            _Operand(context, builder, signature.args[i], values[i]) for i in (0, 1, 2, 5)
        )
        self.width, self.mode, self.pace = values[3], values[4], values[7]
        self.ahead = Memory(context, builder, signature.args[6], values[6])
        self.is_plain = self.left.is_strided and self.result.is_strided
        self.lanes = native.Vector(signature.args[1].dtype).count
        self.row, self.tiles = (cgutils.alloca_once_value(builder, _int(0)) for _ in range(2))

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

    def emit(self) -> Any:
        builder, piece = self.builder, self.lanes // _pieces()
        pieces = builder.udiv(builder.add(self.width, _int(piece - 1)), _int(piece))
        self._switch(pieces, {n: n for n in range(1, max(_tallest()) * _pieces() + 1)}, self._loop)
        return builder.load(self.tiles)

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
        test, body, end = (builder.append_basic_block() for _ in range(3))
        builder.branch(test)
        builder.position_at_end(test)
        rows = (self.result if self.result.is_strided else self.left).length(0)
        remaining = builder.sub(rows, builder.load(self.row))
        builder.cbranch(builder.icmp_signed(">", remaining, _int(0)), body, end)
        builder.position_at_end(body)
        is_near_the_end = builder.icmp_signed("<", remaining, _int(_PLANNED_ROWS))
        key = builder.select(is_near_the_end, remaining, _int(_PLANNED_ROWS))
        self._switch(key, choices, functools.partial(self._tile, widths))
        builder.branch(test)
        builder.position_at_end(end)

    def _prefetching(self) -> tuple[Any, Any]:
        """The address that this tile starts to prefetch from, and the step for each depth."""
        builder, tiles = self.builder, self.builder.load(self.tiles)
        builder.store(builder.add(tiles, _int(1)), self.tiles)
        is_due = builder.icmp_signed("<", tiles, builder.extract_value(self.ahead.array.shape, 0))
        entry = builder.select(is_due, builder.gep(self.ahead.array.data, [tiles]), self.idle)
        return builder.load(entry), builder.select(is_due, self.pace, _int(0))

    @functools.cached_property
    def idle(self) -> Any:
        """Holds an address that is harmless to prefetch."""
        with self.builder.goto_entry_block():
            slot = self.builder.alloca(cgutils.intp_t)
            self.builder.store(self.builder.ptrtoint(slot, cgutils.intp_t), slot)
        return slot

    def _tile(self, widths: list[int], height: int) -> None:
        builder, lanes, first = self.builder, self.lanes, self.builder.load(self.row)
        builder.store(builder.add(first, _int(height)), self.row)
        rows = [builder.add(first, _int(i)) for i in range(height)]
        starts = [self.left.row_start(row) for row in rows]
        kinds = [ir.VectorType(self.right.data.element, width) for width in widths]
        sums = [[cgutils.alloca_once_value(builder, kind(None)) for kind in kinds] for _ in rows]
        ahead, pace = self._prefetching() if self.is_plain else (None, None)
        with cgutils.for_range(builder, self.left.length(1)) as loop:
            if self.is_plain:
                emit_prefetch(builder, builder.add(ahead, builder.mul(loop.index, pace)))
            panel_row = [
                self.right.data.load(self.right.index(loop.index, j * lanes), width)
                for j, width in enumerate(widths)
            ]
            in_this_column = self.left.along_row(loop.index)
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
def _product(
    typing: Any,
    left: Any,
    right: Any,
    result: Any,
    width: Any,
    mode: Any,
    other: Any,
    ahead: Any,
    pace: Any,
) -> Any:
    signature = types.int64(left, right, result, width, mode, other, ahead, pace)
    return signature, lambda *context: _Product(*context).emit()


def _multiply(
    left: Any, right: Any, result: Any, width: int, mode: int, other: Any, ahead: Any, pace: int
) -> Any:
    """Multiply `left`, which may be transposed, by the first `width` columns of a panel.

    By `mode`, the product goes into `result` alone, plus `other` or times `other`; gathered and
    scattered products always add. A table may list more rows than are used. Rows are written up to
    the next whole vector.

    The arithmetic hides waits for memory: each tile of a plain product prefetches from one address
    in `ahead`, moving on by `pace` bytes for each unit of depth. Returns the number of tiles.
    """
    return _product(left, right, result, width, mode, other, ahead, pace)


@functools.cache
def multiplier(dtype: np.dtype[Any], form: type | None = None) -> Callee:
    """`_multiply` for plain matrices, a `Gathered` left one or a `Scattered` result."""
    matrix, flat, table = array_type(dtype, 2), array_type(dtype), array_type(np.int32)
    left = types.NamedTuple([flat, table, table], Gathered) if form is Gathered else matrix
    result = types.NamedTuple([flat, table], Scattered) if form is Scattered else matrix
    whole = types.int64
    signature = whole(left, matrix, result, whole, whole, result, array_type(np.int64), whole)
    name = f"{dtype}_{form.__name__ if form else 'plain'}"
    return callee(kernel(_multiply, signature, name, for_python=False))
