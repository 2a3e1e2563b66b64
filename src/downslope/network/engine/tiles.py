"""The matrix product, built from tiles of the result that stay in vector registers.

At the sizes of small networks BLAS spends much of its time repacking its operands. Here the
weights already lie in panels, strips as wide as a tile, and nothing is copied.
"""

import functools
from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils

from downslope._checks import Array
from downslope._compiled.lanes import Lanes
from downslope._compiled.policy import array_type, instruction, kernel
from downslope._compiled.prefetch import emit_prefetch, start_of
from downslope._compiled.vectors import VECTOR_BYTES, VECTOR_REGISTERS, Memory, Vector, lanes_of

# The sums, one row of the panel and one broadcast number must all fit in the registers.
PANEL_VECTORS, TALLEST = (4, 6) if VECTOR_REGISTERS == 32 else (3, 4)
# Widths are rounded up to this share of a vector; half of a 512-bit one is still worth saving.
_PIECES = 2 if VECTOR_BYTES == 64 else 1
OVERWRITE, ADD, MULTIPLY = range(3)


class _Tile:
    """Emits result[i, j] = Σₖ left[i, k] · right[k, j] for one height and any width."""

    def __init__(self, context: Any, builder: Any, signature: Any, values: Any) -> None:
        self.builder = builder
        self.height = signature.args[0].literal_value
        self.left, self.right, self.result = (
            Memory(context, builder, signature.args[i], values[i]) for i in (1, 3, 5)
        )
        self.left_at, self.right_at, self.result_at = (
            cgutils.unpack_tuple(builder, values[i]) for i in (2, 4, 6)
        )
        self.depth, self.pieces, self.mode = values[7:10]
        self.ahead = cgutils.unpack_tuple(builder, values[10])
        self.lanes = Vector(signature.args[1].dtype).count

    def _index(self, start: Any, *products: tuple[Any, Any]) -> list[Any]:
        for pair in products:
            a, b = (cgutils.intp_t(x) if isinstance(x, int) else x for x in pair)
            start = self.builder.add(start, self.builder.mul(a, b))
        return [start]

    def _switch(self, value: Any, cases: dict[int, Any]) -> None:
        builder = self.builder
        end = builder.append_basic_block()
        switch = builder.switch(value, end)
        for key, emit in cases.items():
            block = builder.append_basic_block()
            switch.add_case(key, block)
            builder.position_at_end(block)
            emit()
            builder.branch(end)
        builder.position_at_end(end)

    def emit(self) -> None:
        counts = range(1, PANEL_VECTORS * _PIECES + 1)
        self._switch(self.pieces, {n: functools.partial(self._of_width, n) for n in counts})

    def _of_width(self, pieces: int) -> None:
        builder, lanes = self.builder, self.lanes
        widths = [lanes] * (pieces // _PIECES) + [lanes // _PIECES] * (pieces % _PIECES)
        sums = {
            (i, j): cgutils.alloca_once_value(
                builder, Lanes.repeat(builder, self.result.element(0), width).value
            )
            for i in range(self.height)
            for j, width in enumerate(widths)
        }
        left_start, left_row, left_step = self.left_at
        right_start, right_step = self.right_at
        with cgutils.for_range(builder, self.depth) as loop:
            k = loop.index
            emit_prefetch(builder, *self._index(self.ahead[0], (k, self.ahead[1])))
            panel_row = [
                self.right.load(self._index(right_start, (k, right_step), (j, lanes)), width)
                for j, width in enumerate(widths)
            ]
            for i in range(self.height):
                x = self.left.repeat(self._index(left_start, (k, left_step), (i, left_row)), lanes)
                for j, w in enumerate(panel_row):
                    total = x.new(builder.load(sums[i, j])) + x.shuffle([*range(w.count)]) * w
                    builder.store(total.value, sums[i, j])
        modes = (OVERWRITE, ADD, MULTIPLY)
        self._switch(self.mode, {m: functools.partial(self._write, sums, m) for m in modes})

    def _write(self, sums: dict[tuple[int, int], Any], mode: int) -> None:
        start, stride = self.result_at
        for (i, j), slot in sums.items():
            index = self._index(start, (i, stride), (j, self.lanes))
            total = Lanes(self.builder, self.builder.load(slot))
            if mode != OVERWRITE:
                before = self.result.load(index, total.count)
                total = before + total if mode == ADD else before * total
            self.result.store(index, total)


@instruction
def _tile(
    typing: Any,
    height: Any,
    left: Any,
    left_at: Any,
    right: Any,
    right_at: Any,
    result: Any,
    result_at: Any,
    depth: Any,
    pieces: Any,
    mode: Any,
    ahead: Any,
) -> Any:
    if not isinstance(height, types.IntegerLiteral):
        return None
    arguments = height, left, left_at, right, right_at, result, result_at, depth, pieces, mode
    return types.void(*arguments, types.UniTuple(types.intp, 2)), lambda *context: _Tile(
        *context
    ).emit()


def _multiply_panel(
    left: Array,
    left_at: tuple[int, int, int],
    right: Array,
    right_at: tuple[int, int],
    result: Array,
    result_at: tuple[int, int],
    shape: tuple[int, int, int],
    mode: int,
    coming: Array,
    coming_step: int,
) -> float:
    """Multiply a rows × depth matrix by a depth × width panel, and return the number of tiles.

    Each `_at` is a start and a row stride, and `left_at` ends with a column stride, so that `left`
    may be read transposed. Rows of `right` and `result` are used up to the next whole vector.

    The arithmetic hides waits for memory: each tile prefetches from one address in `coming`, moving
    on by `coming_step` bytes for each unit of depth.
    """
    (rows, depth, width), (left_start, left_row, left_step) = shape, left_at
    piece = lanes_of(left) // _PIECES
    pieces, row, tiles = (width + piece - 1) // piece, 0, 0
    while row < rows:
        # Eight rows go as four and four, not as six and a slow two.
        remaining = rows - row
        height = 4 if remaining >= 4 else min(remaining, 2)
        height = TALLEST if remaining >= TALLEST and remaining >> 1 != 4 else height
        a = left_start + row * left_row, left_row, left_step
        c = result_at[0] + row * result_at[1], result_at[1]
        ahead = (coming[tiles], coming_step) if tiles < len(coming) else (start_of(left), 0)
        if height > 4:
            _tile(TALLEST, left, a, right, right_at, result, c, depth, pieces, mode, ahead)
        elif height == 4:
            _tile(4, left, a, right, right_at, result, c, depth, pieces, mode, ahead)
        elif height == 2:
            _tile(2, left, a, right, right_at, result, c, depth, pieces, mode, ahead)
        else:
            _tile(1, left, a, right, right_at, result, c, depth, pieces, mode, ahead)
        row, tiles = row + height, tiles + 1
    return tiles


@functools.cache
def product_kernel(dtype: Any) -> Any:
    flat, two, three = array_type(dtype), *(types.UniTuple(types.int64, n) for n in (2, 3))
    hints = array_type(np.int64), types.int64
    signature = types.float64(flat, three, flat, two, flat, two, three, types.int64, *hints)
    return kernel(_multiply_panel, signature, str(dtype))
