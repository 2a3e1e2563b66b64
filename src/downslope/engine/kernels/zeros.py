"""The matrix product without the terms that are zero.

Most pixels of a digit are zero, and so are half the outputs of a ReLU. A word holds a bit for each
of a row's terms, and a tile of one row, as wide as the whole panel, visits the bits that are set.
A sum has the same bits without its zero terms, so the choice is only a matter of speed.
"""

import functools
import itertools
from typing import Any

from downslope._checks import Array
from downslope._compiled.deferred import cgutils, ir, types
from downslope._compiled.lanes import Lanes, where
from downslope._compiled.policy import instruction, part
from downslope._compiled.prefetch import CACHE_LINE
from downslope._compiled.vectors import Memory, lanes_of, on_stack
from downslope.engine.kernels.tiles import Product, Tile, multiply_tiles
from downslope.engine.panels import widest_panel

_TERMS = 64  # in a word. So many rows of a panel stay in the first-level cache,
_ROWS = 32  # and serve so many rows of the left factor.
_SUMS = _ROWS * 128  # room for the widest panel
_SAMPLES = 8
_GOLDEN = 40503  # Over 2¹⁶, its multiples spread evenly, whatever the period of the data.

# Costs are counted in multiplications of a vector.
_COST_OF_A_WORD = 60  # finding its bits, and the mispredicted end of its loop
_LEAST_COST_OF_A_TERM = 7  # since it waits for the one before
_LEAST_TO_SAMPLE = 4096
_MARGIN = 0.9  # Loads are dearer on some processors.


@part
def _height(vectors: int) -> int:
    """Rows of a narrow panel go together, to have enough sums. They skip what all can skip."""
    return 1 if vectors > 5 else 2 if vectors > 2 else 4


def _nonzeros(matrix: Memory, row: Any, column: Any) -> Lanes:
    """For a cache line's worth of elements. Every buffer has so much room after its end."""
    kind = ir.VectorType(matrix.element, CACHE_LINE // matrix.itemsize)
    pointer = matrix.builder.bitcast(matrix.pointer([row, column], row.type(1)), kind.as_pointer())
    return Lanes(matrix.builder, matrix.builder.load(pointer, align=matrix.itemsize)) != 0


@instruction
def _bits_along(typing: Any, matrix: Any, row: Any, column: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        found = _nonzeros(Memory(context, builder, matrix, values[0]), *values[1:])
        return builder.zext(builder.bitcast(found.value, ir.IntType(found.count)), cgutils.intp_t)

    return types.intp(matrix, types.intp, types.intp), emit


@instruction
def _bits_down(typing: Any, matrix: Any, column: Any, words: Any) -> Any:
    """Store the words of a cache line's worth of columns."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        source, size = Memory(context, builder, matrix, values[0]), matrix.dtype.bitwidth
        narrow, wide = (
            ir.VectorType(ir.IntType(bits), CACHE_LINE // source.itemsize) for bits in (size, 64)
        )
        rows, words_found = builder.extract_value(source.array.shape, 0), Lanes(builder, wide(None))
        for first in range(0, _TERMS, size):  # Lanes as narrow as the numbers need no shuffles.
            found = cgutils.alloca_once_value(builder, narrow(None))
            bit = cgutils.alloca_once_value(builder, narrow([1] * narrow.count))
            start, stop = rows.type(first), rows.type(first + size)
            stop = builder.select(builder.icmp_signed("<", rows, stop), rows, stop)
            with cgutils.for_range(builder, stop, start) as loop:
                before, own = (Lanes(builder, builder.load(slot)) for slot in (found, bit))
                before |= where(_nonzeros(source, loop.index, values[1]), own, 0)
                builder.store(before.value, found)
                builder.store((own + own).value, bit)
            words_found |= Lanes(builder, builder.zext(builder.load(found), wide)) << first
        Memory(context, builder, words, values[2]).store([values[1]], words_found)

    return types.void(matrix, types.intp, words), emit


@instruction
def _count_ones(typing: Any, bits: Any) -> Any:
    return bits(bits), lambda _, builder, __, values: builder.ctpop(values[0])


@part
def _find_words(left: Array, words: Array) -> None:
    (rows, terms), step = left.shape, CACHE_LINE // left.itemsize
    if left.strides[1] != left.itemsize:
        for row in range(0, rows, step):
            _bits_down(left.T, row, words)
        return
    for row in range(rows):
        word = 0
        for term in range(0, terms, step):
            word |= _bits_along(left, row, term) << term
        words[row] = word & ((2 << terms - 1) - 1)


class _ByRows(Product):
    """Adds a word's terms to each row. The sums wait in `kept` from one word to the next."""

    def __init__(self, context: Any, builder: Any, kinds: Any, values: Any) -> None:
        super().__init__(context, builder, kinds, values)
        self.words, self.kept = (Memory(context, builder, kinds[i], values[i]) for i in (7, 8))
        self.resumes, self.pauses = values[9:]

    def emit(self) -> None:
        builder, lanes = self.builder, self.width.type(self.lanes)
        vectors = builder.udiv(builder.add(self.width, lanes.type(self.lanes - 1)), lanes)
        self.switch(vectors, {n: n for n in range(1, widest_panel() + 1)}, self._rows)

    def _rows(self, vectors: int) -> None:
        builder, number, lanes = self.builder, cgutils.intp_t, self.lanes
        height = _height(vectors)
        with cgutils.for_range_slice(builder, number(0), self.result.length(0), number(height)) as (
            top,
            _,
        ):
            rows = [builder.add(top, number(i)) for i in range(height)]
            tile, start = (
                Tile(self, rows, number(0), [lanes] * vectors),
                builder.mul(top, number(vectors * lanes)),
            )
            slots = {
                builder.add(start, number(i * lanes)): slot
                for i, slot in enumerate(itertools.chain(*tile.sums))
            }
            with builder.if_then(self.resumes):
                for place, slot in slots.items():
                    builder.store(self.kept.load([place], lanes).value, slot)
            words = (builder.load(self.words.pointer([row], number(1))) for row in rows)
            self._add_terms(tile, functools.reduce(builder.or_, words))
            with builder.if_else(self.pauses) as (pause, finish):
                with pause:
                    for place, slot in slots.items():
                        self.kept.store([place], Lanes(builder, builder.load(slot)))
                with finish:
                    tile.write()

    def _add_terms(self, tile: Tile, word: Any) -> None:
        builder, slot = self.builder, cgutils.alloca_once_value(self.builder, word)

        def add_lowest() -> None:
            bits = builder.load(slot)
            tile.add_term(builder.cttz(bits, cgutils.true_bit))
            builder.store(builder.and_(bits, builder.sub(bits, bits.type(1))), slot)

        self.repeat_while(lambda: cgutils.is_true(builder, builder.load(slot)), add_lowest)


_add_words = _ByRows.as_instruction()


def multiply_skipping_zeros(
    left: Array, right: Array, result: Array, width: int, mode: int, other: Array, upcoming: Array
) -> None:
    """The kernel. As a part of another, all its tiles would be optimised twice."""
    words, kept, terms = on_stack(upcoming, _ROWS), on_stack(right, _SUMS), left.shape[1]
    rows = _rows_for_skipping(left, len(result), width)
    for top in range(0, rows, _ROWS):
        own, given = result[top : min(top + _ROWS, rows)], other[top:]
        for first in range(0, terms, _TERMS):
            block, panel = left[top : top + len(own), first : first + _TERMS], right[first:]
            _find_words(block, words)
            resumes, pauses = first > 0, first + _TERMS < terms
            _add_words(
                block, panel, own, width, mode, given, upcoming, words, kept, resumes, pauses
            )
    if rows < len(result):
        multiply_tiles(left[rows:], right, result[rows:], width, mode, other[rows:], upcoming)


@part
def _rows_for_skipping(left: Array, rows: int, width: int) -> int:
    """How many of the first `rows` gain by skipping, to judge by a sample."""
    terms, vectors, step = left.shape[1], -(-width // lanes_of(left)), CACHE_LINE // left.itemsize
    height = _height(vectors)
    if rows == height == 1:  # Narrower tiles would wait for their few sums.
        return int(terms >= step)
    matrix = left[:rows] if left.strides[1] == left.itemsize else left[:rows].T
    if rows * terms * vectors < _LEAST_TO_SAMPLE or matrix.shape[1] < step:
        return 0
    found = 0
    for i in range(_SAMPLES):
        column = (i * _GOLDEN & 0xFFFF) * (matrix.shape[1] - step) >> 16
        found += _count_ones(_bits_along(matrix, i * len(matrix) // _SAMPLES, column))
    skipped = 1.0
    for _ in range(height):
        skipped *= 1 - found / (_SAMPLES * step)
    per_term = max(height * vectors, height + vectors, _LEAST_COST_OF_A_TERM)
    cost = terms * (1 - skipped) * per_term + -(-terms // _TERMS) * _COST_OF_A_WORD
    return rows & -height if cost < _MARGIN * terms * height * vectors else 0
