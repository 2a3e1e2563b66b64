"""Layer normalisation (Ba, Kiros and Hinton, 2016)."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from downslope._checks import Array, number
from downslope._compiled.tracing import add_scaled, lanewise, plus, times
from downslope._compiled.vectors import filled, lane_numbers, lanes_of, load, store, sum_lanes
from downslope.engine.buffers import Shape, Tensor
from downslope.engine.graph import Graph
from downslope.engine.kernels.elementwise import accumulate, first_lanes
from downslope.engine.kernels.updates import gradient_sums
from downslope.engine.layer import Backward, Layer, Node
from downslope.engine.operations import Operation
from downslope.engine.parameters import parameter


@Operation
def _forward(
    x: Array,
    scales: Array,
    shifts: Array,
    channels: int,
    epsilon: float,
    means: Array,
    inverse_spreads: Array,
    normalized: Array,
    y: Array,
) -> None:
    # Each pass takes all rows, so that the processor can work on several sums at once.
    lane, lanes, share = lane_numbers(x), lanes_of(x), 1 / channels
    for row in range(len(x)):
        total = filled(x, 0)
        for column in range(0, channels, lanes):
            total = plus(total, first_lanes(load(x, (row, column)), lane, channels - column))
        means[row] = sum_lanes(total) * share
    for row in range(len(x)):
        squares, mean = filled(x, 0), means[row]
        for column in range(0, channels, lanes):
            centred = first_lanes(plus(load(x, (row, column)), -mean), lane, channels - column)
            store(normalized, (row, column), centred)
            squares = add_scaled(squares, centred, centred)
        inverse_spreads[row] = 1 / math.sqrt(sum_lanes(squares) * share + epsilon)
    for row in range(len(x)):
        inverse_spread = inverse_spreads[row]
        for column in range(0, channels, lanes):
            value = times(load(normalized, (row, column)), inverse_spread)
            store(normalized, (row, column), value)
            scale, shift = load(scales, (0, column)), load(shifts, (0, column))
            store(y, (row, column), add_scaled(shift, scale, value))


_input_gradient = lanewise(
    lambda g, normalized, mean, mean_along, inverse_spread: (
        (g - mean - normalized * mean_along) * inverse_spread
    )
)


@Operation
def _backward(
    dy: Array,
    scales: Array,
    channels: int,
    inverse_spreads: Array,
    normalized: Array,
    scale_gradient: Array,
    shift_gradient: Array,
    dx: Array,
) -> None:
    lane, lanes, share = lane_numbers(dy), lanes_of(dy), 1 / channels
    for row in range(len(dy)):
        total, along = filled(dy, 0), filled(dy, 0)
        for column in range(0, channels, lanes):
            gradient, value = load(dy, (row, column)), load(normalized, (row, column))
            accumulate(scale_gradient, (0, column), times(gradient, value))
            accumulate(shift_gradient, (0, column), gradient)
            g = times(gradient, load(scales, (0, column)))
            total, along = plus(total, g), add_scaled(along, g, value)
        mean, mean_along = sum_lanes(total) * share, sum_lanes(along) * share
        for column in range(0, channels, lanes):
            at = row, column
            g = times(load(dy, at), load(scales, (0, column)))
            g = _input_gradient(g, load(normalized, at), mean, mean_along, inverse_spreads[row])
            store(dx, at, first_lanes(g, lane, channels - column))


@dataclass(frozen=True)
class LayerNorm(Layer):
    """Standardises each row, or each pixel, over its channels; then scales and shifts each."""

    epsilon: float = 1e-5

    def __post_init__(self) -> None:
        self.settle(epsilon=number(self.epsilon, "epsilon", above=0))

    def parameter_shapes(self, shape: Shape) -> Mapping[str, Shape]:
        return {"scales": shape[-1:], "shifts": shape[-1:]}

    def initialize(
        self, arrays: Mapping[str, Array], rng: np.random.Generator, gain: float
    ) -> None:
        arrays["scales"][:] = 1

    def predict(self, x: Array, arrays: Mapping[str, Array], inner: Array) -> Array:
        centred = x - x.mean(axis=-1, keepdims=True)
        variance = (centred * centred).mean(axis=-1, keepdims=True)
        y: Array = centred / np.sqrt(variance + self.epsilon) * arrays["scales"] + arrays["shifts"]
        return y

    def forward(self, graph: Graph, node: Node, x: Tensor) -> tuple[Tensor, Backward]:
        scales, shifts = (parameter(graph, node.slot(name)) for name in ("scales", "shifts"))
        means, inverse_spreads = graph.per_row((x.positions,)), graph.per_row((x.positions,))
        normalized, y = graph.like(x).data, graph.like(x)
        graph.add(
            _forward,
            x.data,
            scales.values,
            shifts.values,
            x.channels,
            self.epsilon,
            means,
            inverse_spreads,
            normalized,
            y.data,
        )

        def backward(dy: Tensor) -> Tensor:
            dx, sums = graph.like(x), (gradient_sums(graph, p) for p in (scales, shifts))
            saved = inverse_spreads, normalized
            graph.add(_backward, dy.data, scales.values, x.channels, *saved, *sums, dx.data)
            return dx

        return replace(y, is_spare=True), backward
