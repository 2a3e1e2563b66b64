"""The forward and backward passes over some rows of a batch. Threads take different rows."""

import functools
from typing import Any

import numpy as np
from numba import types

from downslope._checks import Array
from downslope._compiled.policy import array_type, call, kernel
from downslope._compiled.tracing import lanewise
from downslope._compiled.vectors import lanes_of, load, store, transpose_square
from downslope.network.engine.layout import Model, model_type, panel_width
from downslope.network.engine.reading import Source, source_type
from downslope.network.engine.tiles import MULTIPLY, OVERWRITE

add_scaled = lanewise(lambda total, factor, x: total + factor * x)


@functools.cache
def forward_kernel(dtype: np.dtype[Any]) -> Any:
    """Takes the rows `chosen` to the outputs, in the signals from row `first` on.

    It returns NaN if an input is not finite.
    """
    panel = panel_width(dtype)

    def forward(
        model: Model,
        source: Source,
        chosen: Array,
        signals: Array,
        first: int,
        masks: Array,
        key: int,
    ) -> float:
        layers, weights, rows = model.layers, model.weights, len(chosen)
        verdict: float = call(source.read, (source, chosen, layers, signals, first))
        for index in range(len(layers)):
            layer = layers[index]
            stride, fan_out = layer.output_stride, layer.fan_out
            inputs = layer.inputs + first * layer.input_stride, layer.input_stride, 1
            outputs = layer.outputs + first * stride

            for column in range(0, fan_out, panel):
                start = layer.weights + column // panel * layer.panel_step
                dense = start + layer.sparse_rows * layer.row_step, layer.row_step
                width = min(panel, fan_out - column)
                shape, result = (rows, layer.fan_in + 1, width), (outputs + column, stride)
                call(
                    model.multiply,
                    (
                        signals,
                        inputs,
                        weights,
                        dense,
                        signals,
                        result,
                        shape,
                        OVERWRITE,
                        chosen[:0],
                        0,
                    ),
                )
                for i in range(rows if layer.sparse_rows else 0):
                    at = outputs + i * stride + column
                    for entry in range(
                        source.row_starts[chosen[i]], source.row_starts[chosen[i] + 1]
                    ):
                        row = start + source.columns[entry] * layer.row_step
                        for j in range(0, width, lanes_of(signals)):
                            total, w = load(signals, at + j), load(weights, row + j)
                            store(signals, at + j, add_scaled(total, source.values[entry], w))
            if index < len(layers) - 1:
                place = outputs, layer.deltas + first * stride, stride
                layer_key = ((key * len(layers) + index) << 24) + first
                call(model.activate, (signals, place, (rows, fan_out), masks, layer_key))
        return verdict

    flat, indices = array_type(dtype), array_type(np.int64, writable=False)
    arguments = model_type(dtype), source_type(dtype), indices, flat, types.int64, flat, types.int64
    return kernel(forward, types.float64(*arguments), str(dtype))


@functools.cache
def backward_kernel(dtype: np.dtype[Any]) -> Any:
    """Takes the deltas back from the last layer. Until then a layer's deltas hold its slopes."""
    panel = panel_width(dtype)

    def backward(
        model: Model, signals: Array, first: int, rows: int, scratch: Array, nothing: Array
    ) -> float:
        weights, lanes = model.weights, lanes_of(signals)
        for index in range(len(model.layers) - 1, 0, -1):
            layer, earlier = model.layers[index], model.layers[index - 1]
            deltas = layer.deltas + first * layer.output_stride, layer.output_stride, 1
            for unit in range(0, layer.fan_in, panel):
                # One panel of the transposed weights at a time, so that it stays in the cache.
                width = min(panel, layer.fan_in - unit)
                for column in range(0, layer.fan_out, lanes):
                    start = layer.weights + column // panel * layer.panel_step + column % panel
                    for j in range(0, width, lanes):
                        square = start + (unit + j) * layer.row_step
                        transpose_square(
                            weights, square, layer.row_step, scratch, column * panel + j, panel
                        )
                result = (
                    earlier.deltas + first * earlier.output_stride + unit,
                    earlier.output_stride,
                )
                shape = rows, layer.fan_out, width
                call(
                    model.multiply,
                    (
                        signals,
                        deltas,
                        scratch,
                        (0, panel),
                        signals,
                        result,
                        shape,
                        MULTIPLY,
                        nothing,
                        0,
                    ),
                )
        return 0.0

    flat = array_type(dtype)
    signature = types.float64(
        model_type(dtype), flat, types.int64, types.int64, flat, array_type(np.int64)
    )
    return kernel(backward, signature, str(dtype))


@functools.cache
def chain_kernel(dtype: np.dtype[Any]) -> Any:
    """Turns a gradient in probabilities into one in the logits behind them, in place."""

    def chain(probabilities: Array, gradient: Array, softmax: bool) -> float:
        for row in range(len(gradient)):
            mean = 0.0
            for column in range(gradient.shape[1]):
                p = probabilities[row, column]
                gradient[row, column] *= p if softmax else p * (1 - p)
                mean += gradient[row, column]
            for column in range(gradient.shape[1] if softmax else 0):
                gradient[row, column] -= probabilities[row, column] * mean
        return 0.0

    matrix = array_type(dtype, 2)
    return kernel(chain, types.float64(matrix, matrix, types.boolean), str(dtype))
