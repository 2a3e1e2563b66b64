"""Where a network's weights and signals lie in the engine's flat arrays.

A layer is one matrix whose last row is the bias, and each row of its input ends in a 1. The first
layer's matrix starts with the rows that belong to sparse inputs.
"""

import functools
import itertools
from typing import Any, NamedTuple

import numba
import numpy as np
from numba import types

from downslope._checks import Array
from downslope._compiled.policy import array_type, kernel
from downslope._compiled.prefetch import CACHE_LINE
from downslope._compiled.vectors import VECTOR_BYTES
from downslope.network.engine.tiles import PANEL_VECTORS

LAYER = np.dtype(
    [
        (name, np.int64)
        for name in (
            "sparse_rows",
            "fan_in",  # dense inputs, without the bias
            "fan_out",
            "weights",  # weight (k, j) of panel p is at weights + p · panel_step + k · row_step + j
            "panel_step",
            "row_step",
            "inputs",  # these three are starts in the signals
            "outputs",
            "deltas",
            "input_stride",
            "output_stride",
        )
    ],
    align=True,
)


class Model(NamedTuple):
    """A network as the kernels see it."""

    layers: Array
    weights: Array
    multiply: int  # addresses of kernels
    activate: int


def model_type(dtype: Any) -> Any:
    return types.NamedTuple([array_type(LAYER), array_type(dtype), types.int64, types.int64], Model)


class Architecture(NamedTuple):
    sizes: tuple[int, ...]
    activation: str
    dtype: np.dtype[Any]
    sparse_rows: int  # how many of the inputs come as sparse rows


class Layout(NamedTuple):
    layers: Array
    weight_count: int
    signal_count: int


def _rounded(count: int, unit: int) -> int:
    return -(-count // unit) * unit


def line_of(dtype: np.dtype[Any]) -> int:
    """The elements in a cache line, which is at least one vector."""
    return CACHE_LINE // dtype.itemsize


def stride_for(width: int, dtype: np.dtype[Any]) -> int:
    """Room for `width` and the 1, in an odd number of lines so that rows use all cache sets."""
    return (width // line_of(dtype) + 1 | 1) * line_of(dtype)


def panel_width(dtype: np.dtype[Any]) -> int:
    return PANEL_VECTORS * VECTOR_BYTES // dtype.itemsize


@functools.lru_cache(256)
def lay_out(architecture: Architecture, rows: int, packed: bool) -> Layout:
    """The layout for up to `rows` rows, with weights `packed` in panels or as users see them."""
    sizes, _, dtype, sparse_rows = architecture
    layers, panel = np.zeros(len(sizes) - 1, LAYER), panel_width(dtype)
    weights, inputs, input_stride = 0, 0, stride_for(sizes[0] - sparse_rows, dtype)
    end = rows * input_stride
    for index, (fan_in, fan_out) in enumerate(itertools.pairwise(sizes)):
        sparse, stride = (0 if index else sparse_rows), stride_for(fan_out, dtype)
        row_step, panel_step, size = fan_out, panel, (fan_in + 1) * fan_out
        if packed:
            row_step = min(panel, _rounded(fan_out, VECTOR_BYTES // dtype.itemsize))
            panel_step = _rounded((fan_in + 1) * row_step, line_of(dtype))
            size = panel_step * -(-fan_out // panel)
        deltas = end + rows * stride if packed else end
        layers[index] = (
            *(sparse, fan_in - sparse, fan_out, weights, panel_step, row_step),
            *(inputs, end, deltas, input_stride, stride),
        )
        weights, inputs, input_stride, end = weights + size, end, stride, deltas + rows * stride
    return Layout(layers, weights, end)


def spare(dtype: np.dtype[Any]) -> int:
    """How far past the last weight the transposition of a whole square may read."""
    return line_of(dtype) * panel_width(dtype)


def zeros(count: int, dtype: np.dtype[Any]) -> Array:
    """Zeros that start on a cache line, with spare room for vectors that reach past `count`."""
    memory = np.zeros(count + spare(dtype) + line_of(dtype), dtype)
    start = -memory.ctypes.data % CACHE_LINE // dtype.itemsize
    return memory[start : start + count + spare(dtype)]


@functools.cache
def repack_kernel(dtype: np.dtype[Any]) -> Any:
    """Copies between users' flat parameters and panels; returns NaN if any is not finite."""
    panel = panel_width(dtype)

    def repack(layers: Array, packed: Array, flat: Array, into_packed: bool) -> float:
        start, finite = 0, True
        for layer in layers:
            rows, columns = layer.sparse_rows + layer.fan_in + 1, layer.fan_out
            for row in range(rows):
                for first in range(0, columns, panel):
                    at = layer.weights + first // panel * layer.panel_step + row * layer.row_step
                    count = min(panel, columns - first)
                    source, result = packed[at : at + count], flat[start : start + count]
                    if into_packed:
                        source, result = result, source
                    for j in range(count):
                        result[j] = source[j]
                        finite &= abs(source[j]) < np.inf
                    start += count
        return 0.0 if finite else np.nan

    flat = array_type(dtype)
    return kernel(repack, types.float64(array_type(LAYER), flat, flat, numba.boolean), str(dtype))


def split_layers(flat: Array, sizes: tuple[int, ...]) -> list[tuple[Array, Array]]:
    """Views of each layer's weights, shaped inputs × outputs, and biases in flat parameters."""
    layers, start = [], 0
    for fan_in, fan_out in itertools.pairwise(sizes):
        matrix = flat[start : start + (fan_in + 1) * fan_out].reshape(-1, fan_out)
        layers.append((matrix[:-1], matrix[-1]))
        start += matrix.size
    return layers
