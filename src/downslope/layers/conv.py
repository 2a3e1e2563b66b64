"""The convolution: a matrix product whose left factor is gathered from the image's patches."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from downslope._checks import Array, one_of, whole_number
from downslope._compiled.calls import call
from downslope._compiled.vectors import lanes_of
from downslope.engine.buffers import Buffer, Shape, Space, Tensor, spread_stride
from downslope.engine.graph import Graph
from downslope.engine.kernels.copies import Grid, copy, grid_of
from downslope.engine.kernels.elementwise import accumulate, clear, column_sums
from downslope.engine.kernels.products import affine
from downslope.engine.kernels.tiles import ADD, Gathered, Scattered, multiplier
from downslope.engine.kernels.transposition import transpose_rows
from downslope.engine.kernels.updates import gradient_sums
from downslope.engine.layer import Backward, Layer, Node
from downslope.engine.operations import Operation
from downslope.engine.parameters import Panels, Parameter, corner, parameter, side_by_side
from downslope.layers.initialization import Init, checked_init, draw_weights
from downslope.layers.window import Axis, Sides, axes, checked_sides, pair

_DEPTH_BYTES = 24 << 10  # of dy in one product, so that it stays in the first-level cache
_sums = column_sums(lambda dy, *_: (dy, dy))


@Operation
def _parameter_gradients(
    patches: Gathered,
    dy: Array,
    of_weights: Panels,
    of_biases: Array,
    multiply: Any,
    nothing: Array,
) -> None:
    """Add patchesᵀ · dy, and the sums of dy."""
    pieces = 1 + len(dy) * of_weights.width * dy.itemsize // _DEPTH_BYTES
    for piece in range(pieces):
        first, last = len(dy) * piece // pieces, len(dy) * (piece + 1) // pieces
        transposed = Gathered(patches.data, patches.columns, patches.rows[first:last])
        for index, column in enumerate(range(0, of_weights.columns, of_weights.width)):
            top, left = corner(of_weights, index)
            sums = of_weights.data[top : top + of_weights.rows, left:]
            width = min(of_weights.width, of_weights.columns - column)
            call(multiply, transposed, dy[first:, column:], sums, width, ADD, sums, nothing, 0)
        for column in range(0, dy.shape[1], lanes_of(dy)):
            accumulate(of_biases, (0, column), _sums(dy[first:last], dy[first:], column, 0)[0])


@Operation
def _transpose_filters(weights: Panels, channels: int, step: int, transposed: Array) -> None:
    """Give each tap `step` columns. Those past its `channels` only ever reach padding."""
    for tap in range(weights.rows // channels):
        transpose_rows(weights, tap * channels, channels, transposed, tap * step)


@Operation
def _input_gradient(
    dy: Array,
    filters: Panels,
    lines: int,
    line_step: int,
    dx: Scattered,
    multiply: Any,
    nothing: Array,
) -> None:
    """Add dy · weightsᵀ to the patches of dx, a line of the window at a time."""
    for line in range(lines):
        for column in range(0, filters.columns, filters.width):
            panel = filters.data[:, line * filters.columns + column :]
            width = min(filters.width, filters.columns - column)
            target = Scattered(dx.data[line * line_step + column :], dx.rows)
            call(multiply, dy, panel, target, width, ADD, target, nothing, 0)


class _Frame:
    """An image within its padding, and where the patches lie in a block of such images."""

    def __init__(self, graph: Graph, x: Tensor, down: Axis, across: Axis, block_rows: int) -> None:
        self.graph, self.x, self.is_padded = graph, x, bool(down.after or across.after)
        self._block_rows, step = block_rows, x.position_step
        line_step = (across.before + across.length + across.after) * step
        self.grid = Grid(down.before * line_step + across.before * step, line_step, step)
        self.size = graph.padded((down.before + down.length + down.after) * line_step)
        if not self.is_padded:
            self.size = x.data.allocation.size
        self.corners = self._offsets(
            (min(block_rows, graph.batch_size), self.size),
            (down.stops, down.stride * line_step),
            (across.stops, across.stride * step),
        )
        self.taps = self._offsets((down.size, line_step), (across.size, step), (x.channels, 1))

    def _offsets(self, *counts_and_steps: tuple[int, int]) -> Buffer:
        grids = np.ix_(*(np.arange(count) * step for count, step in counts_and_steps))
        return self.graph.constant((grids[0] + grids[1] + grids[2]).astype(np.int32).ravel())

    def new(self, *, reusable: bool) -> Buffer:
        memory = self.graph.per_row((1, self.size), reusable=reusable)
        return replace(memory, block_rows=self._block_rows)

    def patches(self) -> Gathered:
        """A matrix with a line for each output position."""
        image = self.x.data
        if self.is_padded:
            image = self.new(reusable=False)
            copy(self.graph, self.x, (self.x.data, grid_of(self.x)), (image, self.grid))
        return Gathered(image.flat, self.corners, self.taps)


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

    def forward(self, graph: Graph, node: Node, x: Tensor) -> tuple[Tensor, Backward]:
        weights = parameter(graph, node.slot("weights"), for_product=True)
        biases, y = parameter(graph, node.slot("biases")), graph.tensor(node.output_shape)
        block_rows = min(x.data.block_rows, y.data.block_rows)
        window = axes(x.shape, self.kernel_size, self.stride, self.padding)
        frame = _Frame(graph, x, *window, block_rows)
        affine(graph, frame.patches(), weights, biases, y)

        def backward(dy: Tensor) -> Tensor | None:
            graph.add(
                _parameter_gradients,
                frame.patches(),
                dy.data,
                of_weights=weights.panels.over(gradient_sums(graph, weights)),
                of_biases=gradient_sums(graph, biases),
                multiply=multiplier(graph.dtype, Gathered),
                nothing=graph.nothing(1, np.int64),
            )
            return self._backward_to_input(frame, weights, dy) if x.needs_gradient else None

        return y, backward

    def _backward_to_input(self, frame: _Frame, weights: Parameter, dy: Tensor) -> Tensor:
        graph, x, (lines, taps) = frame.graph, frame.x, pair(self.kernel_size)
        step = frame.grid.position_step
        shape = graph.padded(self.filters), spread_stride(lines * taps * step, graph.dtype)
        transposed, framed = graph.array(shape, Space.PRIVATE), frame.new(reusable=True)
        graph.prepare(_transpose_filters, weights.panels, x.channels, step, transposed)
        graph.add(clear, framed)
        graph.add(
            _input_gradient,
            dy.data.columns(self.filters),
            side_by_side(graph, transposed, self.filters, taps * step),
            lines,
            frame.grid.line_step,
            Scattered(framed.flat, frame.corners),
            multiplier(graph.dtype, Scattered),
            graph.nothing(1, np.int64),
        )
        dx = graph.like(x)
        copy(graph, x, (framed, frame.grid), (dx.data, grid_of(dx)))
        return dx
