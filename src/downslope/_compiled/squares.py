"""Squares of vectors: as many as a vector has lanes, which a kernel holds in a tuple."""

import operator
from collections.abc import Callable
from typing import Any

from downslope._compiled.deferred import cgutils, native, types
from downslope._compiled.lanes import Lanes, maximum
from downslope._compiled.policy import Function, instruction
from downslope._compiled.tracing import lanewise
from downslope._compiled.vectors import index_type, place_of


def _square_type(array: Any) -> Any:
    vector = native.Vector(array.dtype)
    return types.UniTuple(vector, vector.count)


def _lines(builder: Any, corner: list[Any], lanes: int) -> list[list[Any]]:
    """One below another in a matrix, and one after another in a flat array."""
    first, step = corner[0], lanes if len(corner) == 1 else 1
    return [[builder.add(first, first.type(i * step)), *corner[1:]] for i in range(lanes)]


@instruction
def load_square(typing: Any, array: Any, corner: Any) -> Any:
    kind = _square_type(array)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        memory, start = place_of(context, builder, signature, values)
        lines = [memory.load(at, kind.count).value for at in _lines(builder, start, kind.count)]
        return context.make_tuple(builder, kind, lines)

    return kind(array, index_type(array)), emit


@instruction
def store_square(typing: Any, array: Any, corner: Any, square: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        memory, start = place_of(context, builder, signature, values)
        lines = cgutils.unpack_tuple(builder, values[2])
        for at, line in zip(_lines(builder, start, len(lines)), lines, strict=True):
            memory.store(at, Lanes(builder, line))

    return types.void(array, index_type(array), _square_type(array)), emit


square_of = lanewise(lambda line: [line] * line.count)


def _swapped(a: Lanes, b: Lanes, bit: int) -> tuple[Lanes, Lanes]:
    """Exchange the lanes of `a` that have this bit in their number with `b`'s that do not."""
    low = [a.count + j - bit if j & bit else j for j in range(a.count)]
    return a.shuffle(low, b), a.shuffle([position + bit for position in low], b)


@lanewise
def transposed(rows: list[Lanes]) -> list[Lanes]:
    for bit in (1 << n for n in range(len(rows).bit_length() - 1)):
        for i in (i for i in range(len(rows)) if not i & bit):
            rows[i], rows[i + bit] = _swapped(rows[i], rows[i + bit], bit)
    return rows


def _reduction_of_each(combine: Callable[[Lanes, Lanes], Lanes]) -> Function:
    """Makes a function of a square, whose lane i combines all of line i."""

    def reduce(rows: list[Lanes]) -> Lanes:
        while half := len(rows) // 2:
            rows = [combine(*_swapped(rows[i], rows[i + half], half)) for i in range(half)]
        return rows[0]

    return lanewise(reduce)


sum_of_each = _reduction_of_each(operator.add)
max_of_each = _reduction_of_each(maximum)
