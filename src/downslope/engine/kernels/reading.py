"""Bring rows of the caller's array into the first layer, converting and scaling them on the way."""

import functools
import math
from dataclasses import replace
from typing import Any

import numpy as np

from downslope._checks import Array
from downslope._compiled.deferred import cgutils, native, types
from downslope._compiled.lanes import maximum, minimum, where
from downslope._compiled.policy import instruction
from downslope._compiled.prefetch import BOTTOM, CACHE_LINE, HEIGHT, PIECE_BYTES, prefetch, start_of
from downslope._compiled.tracing import lanewise
from downslope._compiled.vectors import Memory, filled, lanes_of, load, store, sum_lanes
from downslope.engine.buffers import Given, Shape, Space, Tensor
from downslope.engine.driver import BAD_INPUT
from downslope.engine.graph import Graph
from downslope.engine.operations import Operation, Span, operation_for, share_of

OFFSET, SCALE, LOW, HIGH, SOFTNESS, FILL = range(6)  # the rows of `Features.shaping`
ORDER = Given("order", np.dtype(np.int64))  # the rows of a run, in the order of its steps
_PREFETCH_BYTES = 2048  # how far ahead rows are asked for as they are read
_MOST_UPCOMING, _MOST_PIECES = 256, 4096  # More rows, or bytes, would leave the cache again.


@instruction
def _load_converted(typing: Any, numbers: Any, index: Any, centres: Any, like: Any) -> Any:
    """A vector of `like`'s dtype from a row of `numbers`, less the `centres` if given."""
    kind = native.Vector(like.dtype)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        at = cgutils.unpack_tuple(builder, values[1])
        x = Memory(context, builder, numbers, values[0]).load(at, kind.count)
        result_type = context.get_value_type(kind)
        if centres == types.none:
            return x.converted(result_type, numbers.dtype).value
        centre = Memory(context, builder, centres, values[2]).load(at[1:], kind.count)
        return (x.converted(centre.value.type, numbers.dtype) - centre).converted(result_type).value

    return kind(numbers, types.UniTuple(types.intp, 2), centres, like), emit


def clipped(x: Any, shaping: Any) -> Any:
    offset, scale, low, high, _, fill = shaping
    u = minimum(maximum((x - offset) * scale, low), high)
    return where(x != x, fill, u)


def softened(u: Any, softness: Any) -> Any:
    ratio = u * softness
    return u / (1 + ratio * ratio) ** 0.5


_shaped, _softened = lanewise(clipped), lanewise(softened)
_spoiled_by_infinity = lanewise(lambda flag, x: where(abs(x) == np.inf, np.nan, flag))
_spoiled = lanewise(lambda flag, x: flag + x * 0)


@functools.cache
def _reader(shaped: bool) -> Operation:
    @operation_for(str(shaped))
    def read(span: Span, numbers: Array, order: Array, centres: Array, x: Array) -> int:
        """Less the `centres` if `shaped`; otherwise any value that is not finite halts the run."""
        columns, lanes, itemsize = numbers.shape[1], lanes_of(x), numbers.itemsize
        whole = columns - columns % lanes if numbers.strides[1] == itemsize else 0
        ahead = 1 + _PREFETCH_BYTES // max(64, columns * itemsize)
        flag, scalar_flag = filled(x, 0), 0.0
        for i in range(len(x)):
            place = span.start + span.first + i
            row, later = order[place], order[min(place + ahead, span.start + span.rows - 1)]
            coming = start_of(numbers) + later * numbers.strides[0]
            for column in range(0, whole, lanes):
                prefetch(coming + column * itemsize)
                if shaped:
                    values = _load_converted(numbers, (row, column), centres, x)
                else:
                    values = _load_converted(numbers, (row, column), None, x)
                    flag = _spoiled(flag, values)
                store(x, (i, column), values)
            prefetch(coming + whole * itemsize)
            prefetch(coming + columns * itemsize - 1)
            for column in range(whole, columns):
                if shaped:
                    x[i, column] = numbers[row, column] - centres[column]
                else:
                    x[i, column] = numbers[row, column]
                    if not abs(x[i, column]) < np.inf:
                        scalar_flag = np.nan
        return 0 if sum_lanes(flag) + scalar_flag == 0 else BAD_INPUT

    return read


@Operation
def _shape(picks: Array, shaping: Array, width: int, x: Array) -> int:
    """Apply `Features` to centred columns. An infinity halts the run."""
    for i in range(len(x)):
        for j in range(len(picks)):
            x[i, width - len(picks) + j] = x[i, picks[j]]
    flag = filled(x, 0)
    for column in range(0, width, lanes_of(x)):
        terms = (
            load(shaping, (OFFSET, column)),
            load(shaping, (SCALE, column)),
            load(shaping, (LOW, column)),
            load(shaping, (HIGH, column)),
            load(shaping, (SOFTNESS, column)),
            load(shaping, (FILL, column)),
        )
        soft = sum_lanes(terms[SOFTNESS]) > 0
        for i in range(len(x)):
            values = load(x, (i, column))
            flag, values = _spoiled_by_infinity(flag, values), _shaped(values, terms)
            store(x, (i, column), _softened(values, terms[SOFTNESS]) if soft else values)
    return 0 if sum_lanes(flag) == 0 else BAD_INPUT


@Operation
def _list_upcoming(span: Span, numbers: Array, order: Array, upcoming: Array) -> None:
    """Prefetch this thread's rows of the next batch, or if they are long, stack their addresses.

    Those are then asked for during the first layer's gradient.
    """
    (top, bottom), height = share_of(span, span.rows), 0
    size = numbers.shape[1] * numbers.strides[1]
    for i in range(min(bottom, top + _MOST_UPCOMING) - 1, top - 1, -1):
        row = order[min(span.start + span.rows + i, len(order) - 1)]
        start = start_of(numbers) + row * numbers.strides[0]
        if size <= 2 * CACHE_LINE:
            prefetch(start)
            prefetch(start + size // 2)
            prefetch(start + size - 1)
        elif size + CACHE_LINE <= (len(upcoming) - BOTTOM - height) * PIECE_BYTES:
            for piece in range((start % CACHE_LINE + size - 1) // PIECE_BYTES, -1, -1):
                upcoming[BOTTOM + height] = start + piece * PIECE_BYTES
                height += 1
    upcoming[HEIGHT] = height


def read_rows(
    graph: Graph, shape: Shape, stored: np.dtype[Any], has_features: bool, sparse_width: int
) -> Tensor:
    """The network's input, from the given array "numbers" of the `stored` dtype."""
    numbers, width = Given("numbers", stored, 2), math.prod(shape) - sparse_width
    x = graph.tensor((width,) if sparse_width else shape, flat=True, reusable=False)
    centres = Given("centres", np.dtype(np.float64)) if has_features else graph.nothing(1, float)
    graph.add(_reader(has_features), numbers, ORDER, centres, x.data)
    if has_features:
        picks, shaping = Given("picks", np.dtype(np.int64)), Given("shaping", graph.dtype, 2)
        graph.add(_shape, picks, shaping, width, x.data)
    upcoming = None
    if graph.is_training:
        upcoming = graph.array((BOTTOM + _MOST_PIECES,), Space.PRIVATE, np.int64)
        graph.prepare(_list_upcoming, numbers, ORDER, upcoming)
    return replace(x, shape=shape, sparse_width=sparse_width, upcoming=upcoming)
