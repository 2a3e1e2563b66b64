"""Winograd's F(2 × 2, 3 × 3) convolution (Lavin and Gray, 2016), forwards and backwards.

Each 2 × 2 tile of the output is Aᵀ[(G g Gᵀ) ⊙ (Bᵀ d B)]A, for a filter g and the 4 × 4 patch d.
Summed over channels, the 16 places of ⊙ are 16 matrix products, where the plain way takes 36. The
backward pass is the same chain transposed.
"""

from typing import Any, NamedTuple

import numpy as np

from downslope._checks import Array
from downslope._compiled.deferred import native, types
from downslope._compiled.lanes import Lanes
from downslope._compiled.policy import Function, instruction, part
from downslope._compiled.vectors import Memory, lanes_of
from downslope.engine.buffers import Buffer, Space, Tensor
from downslope.engine.graph import Graph
from downslope.engine.kernels.elementwise import add_column_sums
from downslope.engine.kernels.multiplier import Multiplier, multiplier, multiply_by_panels
from downslope.engine.kernels.tiles import ADD, OVERWRITE
from downslope.engine.kernels.transposition import transpose_rows
from downslope.engine.kernels.updates import gradient_sums
from downslope.engine.layer import Backward, Node
from downslope.engine.operations import Operation, Span
from downslope.engine.panels import Panels, side_by_side
from downslope.engine.parameters import parameter
from downslope.layers.parts.frames import Frame, offsets
from downslope.layers.parts.window import Slide

_BT = np.array([[1, 0, -1, 0], [0, 1, 1, 0], [0, -1, 1, 0], [0, 1, 0, -1]])
_G = np.array([[1, 0, 0], [0.5, 0.5, 0.5], [0.5, -0.5, 0.5], [0, 0, 1]])
_AT = np.array([[1, 1, 1, 0], [0, 1, -1, -1]])
_PLACES = 16
_EVEN_PLACE = 5  # (1, 1) adds alike to all four outputs, so it carries the bias.
_GROUP = 48  # tiles at a time: a multiple of the product's heights, that stays in the cache
_FEWEST_CHANNELS = 12  # With fewer, on either side, the transforms cost what the products save.


def pays(x: Tensor, window: tuple[Slide, Slide], filters: int) -> bool:
    fits = all(axis.size == 3 and axis.stride == 1 and axis.stops > 3 for axis in window)
    return fits and not x.is_flat and min(x.channels, filters) >= _FEWEST_CHANNELS


class _Squares(NamedTuple):
    """Square t has its line of channels (i, j) at data[starts[t] + i · down + j · across]."""

    data: Any
    starts: Any
    down: int
    across: int


def _combination(weights: Array, items: list[Lanes]) -> Lanes:
    terms = [(w, item) for w, item in zip(weights.tolist(), items, strict=True) if w]
    (weight, total), *rest = sorted(terms, key=lambda term: -term[0])
    total = total if weight == 1 else total * weight
    for weight, item in rest:
        total = total + item if weight == 1 else total + item * weight
    return total


def _transformer(matrix: Array, *, adds: bool = False) -> Function:
    """Makes `transform(source, target, count, width)`: square s becomes matrix · s · matrixᵀ."""

    def define(typing: Any, source: Any, origin: Any, target: Any, goal: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
            def index(place: Any, i: int, j: int) -> list[Any]:
                start, down, across = (builder.extract_value(place, k) for k in range(3))
                steps = builder.mul(down, start.type(i)), builder.mul(across, start.type(j))
                return [builder.add(start, builder.add(*steps))]

            reading = Memory(context, builder, source, values[0])
            writing = Memory(context, builder, target, values[2])
            lanes, side = native.Vector(source.dtype).count, range(matrix.shape[1])
            lines = [[reading.load(index(values[1], i, j), lanes) for j in side] for i in side]
            columns = [[_combination(weights, line) for line in lines] for weights in matrix]
            for i, weights in enumerate(matrix):
                for j, column in enumerate(columns):
                    at, value = index(values[3], i, j), _combination(weights, column)
                    writing.store(at, value + writing.load(at, lanes) if adds else value)

        place = types.UniTuple(types.intp, 3)
        return types.void(source, place, target, place), emit

    one_square = instruction(define)

    def transform(source: _Squares, target: _Squares, count: int, width: int) -> None:
        for t in range(count):
            for c in range(0, width, lanes_of(source.data)):
                origin = source.starts[t] + c, source.down, source.across
                goal = target.starts[t] + c, target.down, target.across
                one_square(source.data, origin, target.data, goal)

    return part(transform)


_from_filters, _to_filters = _transformer(_G), _transformer(_G.T, adds=True)
_from_patches, _to_patches = _transformer(_BT), _transformer(_BT.T, adds=True)
_to_tiles, _from_tiles = _transformer(_AT), _transformer(_AT.T)


class _Transformed(NamedTuple):
    """Sixteen matrices with `width` columns, one below another; also seen as squares."""

    data: Any
    height: int
    width: int
    panels: Panels
    squares: _Squares


@part
def _later(squares: _Squares, first: int) -> _Squares:
    return _Squares(squares.data, squares.starts[first:], squares.down, squares.across)


@Operation
def _transform_filters(weights: _Squares, filters: _Transformed) -> None:
    _from_filters(weights, filters.squares, len(weights.starts), filters.width)


@Operation
def _transpose_filters(filters: Panels, channels: int, transposed: _Transformed) -> None:
    for place in range(_PLACES):
        first = place * (len(filters.data) // _PLACES)
        transpose_rows(filters, first, channels, transposed.data[place * transposed.height :], 0)


class _Work(NamedTuple):
    """Scratch space for a group of tiles."""

    patches: _Transformed
    tiles: _Transformed
    in_an_image: int  # tiles
    by: Multiplier


@part
def _product(
    work: _Work,
    left: Array,
    right: Array,
    like: _Transformed,
    result: Array,
    mode: int,
    other: Array,
) -> None:
    """The result is as wide as the matrices in `like`."""
    multiply_by_panels(work.by, left, Panels(right, *like.panels[1:]), result, mode, other)


@part
def _group_size(tiles: int) -> int:
    """For the fewest groups, all alike."""
    return -(-tiles // -(-tiles // _GROUP))


@Operation
def _forward(
    span: Span, x: _Squares, filters: _Transformed, biases: Array, work: _Work, y: _Squares
) -> None:
    patches, tiles, count = work.patches, work.tiles, (span.stop - span.first) * work.in_an_image
    for first in range(0, count, _group_size(count)):
        rows = min(_group_size(count), count - first)
        _from_patches(_later(x, first), patches.squares, rows, patches.width)
        for place in range(_PLACES):
            left = patches.data[place * patches.height :][:, : patches.width]
            right = filters.data[place * filters.height :]
            result = tiles.data[place * tiles.height :][:rows]
            mode = ADD if place == _EVEN_PLACE else OVERWRITE
            _product(work, left, right, tiles, result, mode, biases)
        _to_tiles(tiles.squares, _later(y, first), rows, tiles.width)


@Operation
def _backward(
    span: Span,
    dy: _Squares,
    x: _Squares,
    transposed: _Transformed,
    work: _Work,
    of_filters: _Transformed,
    of_weights: _Squares,
    of_biases: Array,
    dx: _Squares,
) -> None:
    patches, tiles, count = work.patches, work.tiles, (span.stop - span.first) * work.in_an_image
    for first in range(0, count, _group_size(count)):
        rows = min(_group_size(count), count - first)
        _from_tiles(_later(dy, first), tiles.squares, rows, tiles.width)
        add_column_sums(tiles.data[_EVEN_PLACE * tiles.height :][:rows], of_biases)
        _from_patches(_later(x, first), patches.squares, rows, patches.width)
        for place in range(_PLACES):
            inputs = patches.data[place * patches.height :][:rows]
            gradient = tiles.data[place * tiles.height :]
            sums = of_filters.data[place * of_filters.height :][: patches.width]
            _product(work, inputs.T, gradient, tiles, sums, ADD if first else OVERWRITE, sums)
            if len(dx.data):  # The patches are done with, and their gradient takes their place.
                right = transposed.data[place * transposed.height :]
                _product(
                    work, gradient[:, : tiles.width], right, patches, inputs, OVERWRITE, inputs
                )
        if len(dx.data):
            _to_patches(patches.squares, _later(dx, first), rows, patches.width)
    _to_filters(of_filters.squares, of_weights, patches.width, tiles.width)


def _scratch(graph: Graph, rows: int, width: int, *, reusable: bool) -> _Transformed:
    # An odd height keeps the sixteen matrices out of one another's cache sets.
    height, stride = rows | 1, graph.padded(width)
    data = graph.array((_PLACES * height, stride), Space.PRIVATE, reusable=reusable)
    squares = _Squares(
        data.flat, offsets(graph, (rows, stride)), 4 * height * stride, height * stride
    )
    return _Transformed(data, height, width, side_by_side(data, rows, width), squares)


def convolve(
    graph: Graph, node: Node, x: Tensor, window: tuple[Slide, Slide]
) -> tuple[Tensor, Backward]:
    """As `Layer.forward`."""
    weights, biases = (parameter(graph, node.slot(name)) for name in ("weights", "biases"))
    y, (down, across) = graph.tensor(node.output_shape), window
    block_rows = min(x.data.block_rows, y.data.block_rows)
    stops = -(-down.stops // 2), -(-across.stops // 2)
    # An odd side gets one more line of outputs, which is then cut off.
    margins = ((axis.before, axis.after + axis.stops % 2) for axis in window)
    x_frame = Frame(graph, x, next(margins), next(margins), block_rows)
    y_frame = Frame(graph, y, (0, down.stops % 2), (0, across.stops % 2), block_rows)
    x_corners, y_corners = (frame.corners(stops, (2, 2)) for frame in (x_frame, y_frame))

    def patches(framed: Buffer) -> _Squares:
        return _Squares(framed.flat, x_corners, *x_frame.spacing[1:])

    def tiles(framed: Buffer) -> _Squares:
        return _Squares(framed.flat, y_corners, *y_frame.spacing[1:])

    def taps(matrix: Buffer) -> _Squares:
        step = x.channels * matrix.strides[0]
        return _Squares(
            matrix.flat, offsets(graph, (x.channels, matrix.strides[0])), 3 * step, step
        )

    def new_work() -> _Work:
        parts = (_scratch(graph, _GROUP, z.channels, reusable=True) for z in (x, y))
        return _Work(next(parts), next(parts), stops[0] * stops[1], multiplier(graph))

    filters = _scratch(graph, graph.padded(x.channels), y.channels, reusable=False)
    graph.prepare(_transform_filters, taps(weights.values), filters)
    is_even = not (down.stops % 2 or across.stops % 2)
    source, result = x_frame.around(x), y.data if is_even else y_frame.blank(zeros=False)
    graph.add(
        _forward, patches(source), filters, biases.values.repeated(), new_work(), tiles(result)
    )

    def backward(dy: Tensor) -> Tensor | None:
        transposed = _scratch(graph, graph.padded(y.channels), x.channels, reusable=False)
        as_panels = side_by_side(filters.data, x.channels, y.channels)
        graph.prepare(_transpose_filters, as_panels, x.channels, transposed)
        gradient, source = y_frame.around(dy), x_frame.around(x)
        dx = x_frame.blank(zeros=True) if x.needs_gradient else graph.nothing(2)
        graph.add(
            _backward,
            tiles(gradient),
            patches(source),
            transposed,
            new_work(),
            of_filters=_scratch(graph, x.channels, y.channels, reusable=True),
            of_weights=taps(gradient_sums(graph, weights)),
            of_biases=gradient_sums(graph, biases),
            dx=patches(dx),
        )
        return x_frame.cropped(dx) if x.needs_gradient else None

    return y if is_even else y_frame.cropped(result), backward
