"""The matrix product, built from tiles of the result that stay in vector registers.

At the sizes of small networks BLAS spends much of its time repacking its operands. Here the right
one already lies in panels, which are a few tiles wide, and nothing is copied. The left one may be
gathered through tables of offsets, which makes the same tiles a convolution.
"""

import functools
from collections.abc import Callable, Mapping
from typing import Any

from downslope._compiled.deferred import cgutils, ir, native, types
from downslope._compiled.lanes import Lanes
from downslope._compiled.policy import Function, instruction
from downslope._compiled.prefetch import emit_next_prefetches
from downslope._compiled.vectors import Memory
from downslope.engine.kernels.operands import Operand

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


class Product:
    """Emits a product's loops. Its arguments begin with those that `multiplier.py` describes."""

    def __init__(self, context: Any, builder: Any, kinds: Any, values: Any) -> None:
        self.builder = builder
        self.left, self.right, self.result, self.other = (
            Operand(context, builder, kinds[i], values[i]) for i in (0, 1, 2, 5)
        )
        self.width, self.mode = values[3:5]
        self.upcoming = Memory(context, builder, kinds[6], values[6])
        self.is_plain = self.left.is_strided and self.result.is_strided
        self.lanes = native.Vector(kinds[1].dtype).count

    def emit(self) -> None:
        raise NotImplementedError

    @classmethod
    def as_instruction(cls) -> Function:
        def define(typing: Any, *operands: Any) -> Any:
            def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
                cls(context, builder, operands, cgutils.unpack_tuple(builder, values[0])).emit()

            return types.void(types.StarArgTuple.from_types(operands)), emit

        return instruction(define)

    def switch(self, value: Any, cases: Mapping[int, int], emit: Callable[[int], None]) -> None:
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

    def repeat_while(self, is_due: Callable[[], Any], emit: Callable[[], None]) -> None:
        builder = self.builder
        test, body, end = (builder.append_basic_block() for _ in range(3))
        builder.branch(test)
        builder.position_at_end(test)
        builder.cbranch(is_due(), body, end)
        builder.position_at_end(body)
        emit()
        builder.branch(test)
        builder.position_at_end(end)


class Tile:
    """The sums for some rows, in vectors of these `widths` from a `column` on."""

    def __init__(self, product: Product, rows: list[Any], column: Any, widths: list[int]) -> None:
        self.product, self.rows, self.widths = product, rows, widths
        self.builder = builder = product.builder
        self.columns = [builder.add(column, _int(j * product.lanes)) for j in range(len(widths))]
        self.starts = [product.left.row_start(row) for row in rows]
        kinds = [ir.VectorType(product.right.data.element, width) for width in widths]
        self.sums = [
            [cgutils.alloca_once_value(builder, kind(None)) for kind in kinds] for _ in rows
        ]
        if product.is_plain:
            emit_next_prefetches(product.upcoming)

    def add_term(self, term: Any) -> None:
        builder, right, widths = self.builder, self.product.right, self.widths
        panel_row = [
            right.data.load(right.index(term, column), width)
            for column, width in zip(self.columns, widths, strict=True)
        ]
        in_this_column = self.product.left.along_row(term)
        for start, slots in zip(self.starts, self.sums, strict=True):
            x = Lanes.repeat(builder, builder.load(in_this_column(start)), self.product.lanes)
            if widths[0] > widths[-1]:
                x = x.opaque()  # Or LLVM broadcasts a half first, and widens that with a shuffle.
            for w, slot in zip(panel_row, slots, strict=True):
                total = x.new(builder.load(slot)) + x.shuffle([*range(w.count)]) * w
                builder.store(total.value, slot)

    def write(self) -> None:
        product = self.product
        if product.is_plain:
            product.switch(product.mode, {m: m for m in (OVERWRITE, ADD, MULTIPLY)}, self._write)
        else:
            self._write(ADD)

    def _write(self, mode: int) -> None:
        result, other, lanes = self.product.result, self.product.other, self.product.lanes
        for row, slots in zip(self.rows, self.sums, strict=True):
            for column, slot in zip(self.columns, slots, strict=True):
                total = Lanes(self.builder, self.builder.load(slot))
                if total.count < lanes:
                    total = total.shuffle([*range(lanes)], total.like(0))
                if mode != OVERWRITE:
                    given = other.data.load(other.index(row, column), lanes)
                    total = given + total if mode == ADD else given * total
                result.data.store(result.index(row, column), total)


class _Tiled(Product):
    """Takes the panel in strips as wide as a tile, and each strip from top to bottom."""

    def emit(self) -> None:
        builder, piece = self.builder, self.lanes // _pieces()
        self.column, self.row = (cgutils.alloca_once_value(builder, _int(0)) for _ in range(2))
        # A tile of one vector is slow, so the last two strips share it out.
        choices, most = {}, max(_tallest()) * _pieces()
        for pieces in range(1, most + _pieces() + 2):
            choices[pieces] = (
                most - _pieces() if 0 < pieces - most <= _pieces() else min(pieces, most)
            )

        def remaining() -> Any:
            return builder.sub(self.width, builder.load(self.column))

        def next_strip() -> None:
            pieces = builder.udiv(builder.add(remaining(), _int(piece - 1)), _int(piece))
            self._choose(pieces, choices, self._strip)

        self.repeat_while(lambda: builder.icmp_signed(">", remaining(), _int(0)), next_strip)

    def _choose(self, count: Any, choices: Mapping[int, int], emit: Callable[[int], None]) -> None:
        """The last choice stands for all larger counts."""
        last = _int(max(choices))
        key = self.builder.select(self.builder.icmp_signed("<", count, last), count, last)
        self.switch(key, choices, emit)

    def _strip(self, pieces: int) -> None:
        builder, lanes, column = self.builder, self.lanes, self.builder.load(self.column)
        widths = [lanes] * (pieces // _pieces()) + [lanes // _pieces()] * (pieces % _pieces())
        builder.store(builder.add(column, _int(sum(widths))), self.column)
        builder.store(_int(0), self.row)
        heights = {_tallest()[len(widths)], 4, 2, 1}
        if not self.left.is_strided and 10 * len(widths) < native.VECTOR_REGISTERS:
            heights.add(9)  # the taps of a 3 × 3 filter
        choices = {
            rows: _best_heights(rows, len(widths), tuple(heights))[1]
            for rows in range(1, _PLANNED_ROWS)
        }
        choices[_PLANNED_ROWS] = _tallest()[len(widths)]
        rows = (self.result if self.result.is_strided else self.left).length(0)

        def remaining() -> Any:
            return builder.sub(rows, builder.load(self.row))

        self.repeat_while(
            lambda: builder.icmp_signed(">", remaining(), _int(0)),
            lambda: self._choose(
                remaining(), choices, functools.partial(self._tile, column, widths)
            ),
        )

    def _tile(self, column: Any, widths: list[int], height: int) -> None:
        builder, first = self.builder, self.builder.load(self.row)
        builder.store(builder.add(first, _int(height)), self.row)
        tile = Tile(self, [builder.add(first, _int(i)) for i in range(height)], column, widths)
        with cgutils.for_range(builder, self.left.length(1)) as loop:
            tile.add_term(loop.index)
        tile.write()


multiply_tiles = _Tiled.as_instruction()
