"""Bring rows of the caller's array into the first layer, converting and scaling them on the way."""

import functools
from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.core import cgutils

from downslope._checks import Array
from downslope._compiled.lanes import Lanes, maximum, minimum, where
from downslope._compiled.policy import array_type, instruction, kernel
from downslope._compiled.prefetch import prefetch, start_of
from downslope._compiled.tracing import lanewise
from downslope._compiled.vectors import (
    Memory,
    Vector,
    filled,
    lanes_of,
    load,
    store,
    store_first,
    sum_lanes,
)
from downslope.network.engine.layout import LAYER

OFFSET, SCALE, LOW, HIGH, SOFTNESS, FILL = range(6)  # the rows of `Source.shaping`
_PREFETCH_BYTES = 2048


class Source(NamedTuple):
    """The inputs, as the kernels see them.

    `numbers` is typed as bytes, with the shape and strides of the real array, so that only the
    kernel at `read` depends on its dtype.
    """

    numbers: Array
    centres: Array  # subtracted from each column in float64; empty if rows are used as they are
    picks: Array  # the column behind each input that follows the columns themselves
    shaping: Array
    row_starts: Array  # these three are the sparse inputs, in CSR form
    columns: Array
    values: Array
    read: int


def source_type(dtype: Any, stored: Any = np.uint8) -> Any:
    def given(kind: Any, dimensions: int = 1) -> Any:
        return array_type(kind, dimensions, writable=False)

    dense = given(stored, 2), given(np.float64), given(np.int64), given(dtype, 2)
    sparse = given(np.int64), given(np.int32), given(dtype)
    return types.NamedTuple([*dense, *sparse, types.int64], Source)


@instruction
def _load_converted(typing: Any, numbers: Any, index: Any, centres: Any, like: Any) -> Any:
    """A vector of `like`'s dtype from a row of `numbers`, less the `centres` if given."""
    kind = Vector(like.dtype)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        at = cgutils.unpack_tuple(builder, values[1])
        x = Memory(context, builder, numbers, values[0]).load(at, kind.count)
        result_type = context.get_value_type(kind)
        if centres == types.none:
            return x.converted(result_type, numbers.dtype).value
        centre = Memory(context, builder, centres, values[2]).load(at[1:], kind.count)
        return (x.converted(centre.value.type, numbers.dtype) - centre).converted(result_type).value

    return kind(numbers, types.UniTuple(types.intp, 2), centres, like), emit


@lanewise
def _shaped(x: Lanes, shaping: tuple[Lanes, ...]) -> Lanes:
    offset, scale, low, high, _, fill = shaping
    u = minimum(maximum((x - offset) * scale, low), high)
    return where(x != x, fill, u)


_softened = lanewise(lambda u, softness: u / (1 + (u * softness) * (u * softness)) ** 0.5)
_spoiled_by_infinity = lanewise(lambda flag, x: where(abs(x) == np.inf, np.nan, flag))
_spoiled = lanewise(lambda flag, x: flag + x * 0)


@functools.cache
def read_kernel(dtype: np.dtype[Any], stored: np.dtype[Any], shaped: bool) -> Any:
    """Reads rows into the signals. Returns NaN if one has infinity or, unless `shaped`, NaN."""
    itemsize = stored.itemsize

    def read(source: Source, chosen: Array, layers: Array, signals: Array, first: int) -> float:
        numbers, centres, picks, shaping = (
            source.numbers,
            source.centres,
            source.picks,
            source.shaping,
        )
        width, stride, columns = layers[0].fan_in, layers[0].input_stride, numbers.shape[1]
        start, lanes = layers[0].inputs + first * stride, lanes_of(signals)
        whole = columns - columns % lanes if numbers.strides[1] == itemsize else 0
        ahead = 1 + _PREFETCH_BYTES // max(64, columns * itemsize)
        flag, scalar_flag = filled(signals, 0), 0.0
        for i in range(len(chosen)):
            row, later = chosen[i], chosen[min(i + ahead, len(chosen) - 1)]
            coming = start_of(numbers) + later * numbers.strides[0]
            at = start + i * stride
            for column in range(0, whole, lanes):
                prefetch(coming + column * itemsize)
                if shaped:
                    x = _load_converted(numbers, (row, column), centres, signals)
                else:
                    x = _load_converted(numbers, (row, column), None, signals)
                    flag = _spoiled(flag, x)
                store(signals, at + column, x)
            prefetch(coming + whole * itemsize)
            prefetch(coming + columns * itemsize - 1)
            for column in range(whole, columns):
                if shaped:
                    signals[at + column] = numbers[row, column] - centres[column]
                else:
                    signals[at + column] = numbers[row, column]
                    if not abs(signals[at + column]) < np.inf:
                        scalar_flag = np.nan
            for j in range(len(picks)):
                signals[at + columns + j] = signals[at + picks[j]]
            signals[at + width] = 1
        if shaped:
            for column in range(0, width, lanes):
                terms = (
                    load(shaping, (OFFSET, column)),
                    load(shaping, (SCALE, column)),
                    load(shaping, (LOW, column)),
                    load(shaping, (HIGH, column)),
                    load(shaping, (SOFTNESS, column)),
                    load(shaping, (FILL, column)),
                )
                soft = sum_lanes(terms[SOFTNESS]) > 0
                for at in range(start + column, start + len(chosen) * stride, stride):
                    x = load(signals, at)
                    flag, x = _spoiled_by_infinity(flag, x), _shaped(x, terms)
                    x = _softened(x, terms[SOFTNESS]) if soft else x
                    store_first(signals, at, x, width - column)
        return float(sum_lanes(flag) + scalar_flag)

    indices, flat = array_type(np.int64, writable=False), array_type(dtype)
    arguments = source_type(dtype, stored), indices, array_type(LAYER), flat, types.int64
    return kernel(read, types.float64(*arguments), f"{dtype}_{stored}_{shaped}")
