"""The convolution: a matrix product whose left factor is gathered from the image's patches."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from downslope._checks import Array, one_of, whole_number
from downslope.engine.buffers import Shape, Space, Tensor, spread_stride
from downslope.engine.graph import Graph
from downslope.engine.kernels.elementwise import add_column_sums
from downslope.engine.kernels.multiplier import (
    Multiplier,
    multiplier,
    multiply,
    multiply_by_panels,
    multiply_into_panels,
)
from downslope.engine.kernels.operands import Gathered, Scattered
from downslope.engine.kernels.tiles import ADD
from downslope.engine.kernels.transposition import transpose_rows
from downslope.engine.kernels.updates import gradient_sums
from downslope.engine.layer import Backward, Layer, Node
from downslope.engine.operations import Operation, part_of
from downslope.engine.panels import Panels, panel_of, side_by_side
from downslope.engine.parameters import parameter
from downslope.layers.parts import winograd
from downslope.layers.parts.frames import Frame, offsets
from downslope.layers.parts.initialization import Init, checked_init, draw_weights
from downslope.layers.parts.window import Sides, axes, checked_sides, correlate, pair

_DEPTH_BYTES = 24 << 10  # of dy in one product, so that it stays in the first-level cache


@Operation
def _forward(patches: Gathered, weights: Panels, biases: Array, y: Array, by: Multiplier) -> None:
    multiply_by_panels(by, patches, weights, y, ADD, biases)


@Operation
def _parameter_gradients(
    patches: Gathered, dy: Array, of_weights: Panels, of_biases: Array, by: Multiplier
) -> None:
    """Add patchesᵀ · dy, and the sums of dy."""
    pieces = 1 + len(dy) * of_weights.width * dy.itemsize // _DEPTH_BYTES
    for piece in range(pieces):
        first, last = part_of(len(dy), piece, pieces)
        transposed = Gathered(patches.data, patches.columns, patches.rows[first:last])
        multiply_into_panels(by, transposed, dy[first:], of_weights, ADD)
        add_column_sums(dy[first:last], of_biases)


@Operation
def _transpose_filters(weights: Panels, channels: int, step: int, transposed: Array) -> None:
    """Give each tap `step` columns. Those past its `channels` only ever reach padding."""
    for tap in range(weights.rows // channels):
        transpose_rows(weights, tap * channels, channels, transposed, tap * step)


@Operation
def _input_gradient(
    dy: Array, filters: Panels, lines: int, line_step: int, dx: Scattered, by: Multiplier
) -> None:
    """Add dy · weightsᵀ to the patches of dx, a line of the window at a time."""
    for line in range(lines):
        for index in range(filters.number):
            column, width, _, _ = panel_of(filters, index)
            panel = filters.data[:, line * filters.columns + column :]
            target = Scattered(dx.data[line * line_step + column :], dx.rows)
            multiply(by, dy, panel, target, width, ADD, target)


@dataclass(frozen=True)
class Conv(Layer):
    """Slides `filters` windows of `kernel_size` over an image, without flipping them.

    Sizes are a number or (height, width). `padding` adds zeros on each side; "same" adds enough to
    keep the size at stride 1. The weights are shaped height × width × channels × filters.
    """

    filters: int
    kernel_size: Sides
    stride: Sides = 1
    padding: Sides | str = 0
    init: Init = "auto"

    takes = "either"

    def __post_init__(self) -> None:
        self.settle(
            filters=whole_number(self.filters, "filters"),
            kernel_size=checked_sides(self.kernel_size, "kernel_size"),
            stride=checked_sides(self.stride, "stride"),
            init=checked_init(self.init),
        )
        if isinstance(self.padding, str):
            one_of(self.padding, "padding, unless it is a number or a pair,", ("same",))
        else:
            self.settle(padding=checked_sides(self.padding, "padding", 0))

    def output_shape(self, shape: Shape, inner_shape: Shape) -> Shape:
        down, across = axes(shape, self.kernel_size, self.stride, self.padding)
        return down.stops, across.stops, self.filters

    def parameter_shapes(self, shape: Shape) -> Mapping[str, Shape]:
        weights = *pair(self.kernel_size), shape[-1], self.filters
        return {"weights": weights, "biases": (self.filters,)}

    def initialize(
        self, arrays: Mapping[str, Array], rng: np.random.Generator, gain: float
    ) -> None:
        draw_weights(arrays["weights"], self.init, rng, gain)

    def predict(self, x: Array, arrays: Mapping[str, Array], inner: Array) -> Array:
        window = axes(x.shape[1:], self.kernel_size, self.stride, self.padding)
        y: Array = correlate(x, arrays["weights"], window) + arrays["biases"]
        return y

    def forward(self, graph: Graph, node: Node, x: Tensor) -> tuple[Tensor, Backward]:
        down, across = window = axes(x.shape, self.kernel_size, self.stride, self.padding)
        if winograd.pays(x, window, self.filters):
            return winograd.convolve(graph, node, x, window)
        weights = parameter(graph, node.slot("weights"), for_product=True)
        biases, y = parameter(graph, node.slot("biases")), graph.tensor(node.output_shape)
        block_rows = min(x.data.block_rows, y.data.block_rows)
        frame = Frame(
            graph, x, (down.before, down.after), (across.before, across.after), block_rows
        )
        _, line_step, step = frame.spacing
        corners = frame.corners((down.stops, across.stops), (down.stride, across.stride))
        taps = offsets(graph, (down.size, line_step), (across.size, step), (x.channels, 1))
        patches, by = Gathered(frame.around(x).flat, corners, taps), multiplier(graph, Gathered)
        graph.add(_forward, patches, weights.panels, biases.values.repeated(), y.data, by)

        def backward(dy: Tensor) -> Tensor | None:
            graph.add(
                _parameter_gradients,
                Gathered(frame.around(x).flat, corners, taps),
                dy.data,
                of_weights=weights.panels.over(gradient_sums(graph, weights)),
                of_biases=gradient_sums(graph, biases),
                by=by,
            )
            if not x.needs_gradient:
                return None
            assert step % graph.lanes == 0  # or a line's last vector would add to the next line
            width = spread_stride(down.size * across.size * step, graph.dtype)
            transposed = graph.array((graph.padded(self.filters), width), Space.PRIVATE)
            graph.prepare(_transpose_filters, weights.panels, x.channels, step, transposed)
            dx = frame.blank(zeros=True)
            graph.add(
                _input_gradient,
                dy.data.columns(self.filters),
                side_by_side(transposed, self.filters, across.size * step),
                down.size,
                line_step,
                Scattered(dx.flat, corners),
                multiplier(graph, Scattered),
            )
            return frame.cropped(dx)

        return y, backward
