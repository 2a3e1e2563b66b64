"""The gradients in a dense layer's weights and biases, each applied as soon as it is made.

A batch is summed in parts, whose totals are then added in order. Two threads with mirrored weights
take one part each; otherwise each thread takes all parts for some of the weights.
"""

from downslope._checks import Array
from downslope._compiled.calls import call
from downslope._compiled.policy import part
from downslope._compiled.prefetch import HEIGHT, PACE
from downslope.engine.buffers import Buffer, Space, Tensor
from downslope.engine.graph import Graph, When
from downslope.engine.kernels.elementwise import add_column_sums, set_to_zero
from downslope.engine.kernels.multiplier import (
    Multiplier,
    ZeroFinder,
    multiplier,
    multiply,
    multiply_into_panels,
    skipping_zeros,
    zero_finder,
)
from downslope.engine.kernels.tiles import ADD, OVERWRITE
from downslope.engine.kernels.updates import Destination, destination_of, update_from_sums
from downslope.engine.kernels.zeros import GROUP
from downslope.engine.operations import Operation, Span, share_of
from downslope.engine.panels import Panels, panel_of
from downslope.engine.parameters import Parameter

_BLOCK_ROWS = 48  # of a gradient, which is applied while it is in the first-level cache
_DEPTH = 512  # batch rows in one product, so that their panel stays in the cache
_TILE_ROWS = 6  # at most, in all but the narrowest tiles


@part
def _count_parts(rows: int, by_halves: int) -> int:
    return min(2, rows) if by_halves else -(-rows // _DEPTH)


@part
def _spread_prefetches(by: Multiplier, weights: Panels, rows: int) -> None:
    """Over the tiles of products that have so many `rows` in all, with each panel."""
    if by.upcoming[HEIGHT]:
        tiles = (1 + rows // _TILE_ROWS) * weights.number
        by.upcoming[PACE] = 1 + by.upcoming[HEIGHT] // tiles


@Operation
def _chunk_gradient(x: Array, dy: Array, sums: Panels, by: Multiplier, finder: ZeroFinder) -> None:
    inputs = x[: len(dy)].T
    by = skipping_zeros(by, finder, inputs)
    _spread_prefetches(by, sums, sums.rows)
    multiply_into_panels(by, inputs, dy, sums, OVERWRITE)


@Operation
def _gradient_and_update(
    span: Span,
    x: Array,
    dy: Array,
    weights: Panels,
    destination: Destination,
    by_halves: int,
    scratch: Array,
    by: Multiplier,
    finder: ZeroFinder,
) -> None:
    """Each block of this thread's weights gets its gradient over the whole batch, and its step.

    The finder's room is shared out among the parts, whose lists then serve every panel.
    """
    top, bottom = share_of(span, weights.rows)
    parts = _count_parts(span.rows, by_halves)
    coefficients = destination.coefficients[span.step]
    _spread_prefetches(by, weights, parts * (bottom - top))
    groups = room = len(finder.room) // parts  # `groups` is how many have lists in every part.
    for i in range(parts if room else 0):
        inputs = x[span.rows * i // parts : span.rows * (i + 1) // parts, top:bottom].T
        own = ZeroFinder(finder.kernel, finder.room[i * room :][:groups])
        groups = len(skipping_zeros(by, own, inputs).lists)
    for index in range(weights.number):
        (column, width, row, left), unit = panel_of(weights, index), top
        while unit < bottom:
            height = _BLOCK_ROWS if bottom - unit > len(scratch) else bottom - unit
            block, group = scratch[:height], (unit - top) // GROUP
            for i in range(parts):
                first, last = span.rows * i // parts, span.rows * (i + 1) // parts
                lists = finder.room[i * room :][:groups][group : group + height // GROUP]
                listed, inputs = Multiplier(by.kernel, lists, by.upcoming), x[first:last, unit:].T
                mode = ADD if i else OVERWRITE
                multiply(listed, inputs, dy[first:, column:], block, width, mode, block)
            at, shape = (row + unit, left), (height, width)
            call(destination.apply, destination.stack, at, shape, block, (1, 0), coefficients)
            unit += height


def weight_gradient(
    graph: Graph, weights: Parameter, x: Buffer, dy: Tensor, upcoming: Buffer | None = None
) -> None:
    """Learn `weights` from the gradient xᵀ · dy, where both have one line for each row."""
    panels, by = weights.panels, multiplier(graph, upcoming=upcoming)
    parts = _count_parts(graph.batch_size, graph.may_mirror)
    terms = -(-graph.batch_size // 2) if graph.may_mirror else min(graph.batch_size, _DEPTH)

    def add_update() -> None:
        if graph.may_mirror:
            sums = graph.per_chunk(*weights.values.shape)
            finder = zero_finder(graph, panels.rows, terms, panels.columns)
            arguments = x, dy.data, panels.over(sums), by, finder
            graph.add(_chunk_gradient, *arguments, when=When.MIRRORED, to=graph.phases[-2].calls)
            update_from_sums(graph, weights, sums, When.MIRRORED)
        # The last block takes a few rows more, rather than leave them to a slow, flat tile.
        shape = _BLOCK_ROWS + 3, panels.width
        graph.add(
            _gradient_and_update,
            x.for_batch(graph.batch_size),
            dy.data.for_batch(graph.batch_size),
            panels,
            destination_of(graph, weights),
            by_halves=int(graph.may_mirror),
            scratch=graph.array(shape, Space.PRIVATE, reusable=True),
            by=by,
            finder=zero_finder(graph, parts * panels.rows, terms, panels.columns),
            when=When.NOT_MIRRORED if graph.may_mirror else When.ALWAYS,
        )

    graph.updates.append(add_update)


@Operation
def _chunk_sums(dy: Array, sums: Array) -> None:
    set_to_zero(sums)
    add_column_sums(dy, sums)


@Operation
def _sums_and_update(
    span: Span, dy: Array, destination: Destination, by_halves: int, sums: Array
) -> None:
    if span.share:
        return
    parts, coefficients = _count_parts(span.rows, by_halves), destination.coefficients[span.step]
    set_to_zero(sums)
    for i in range(parts):
        add_column_sums(dy[span.rows * i // parts : span.rows * (i + 1) // parts], sums)
    call(destination.apply, destination.stack, (0, 0), sums.shape, sums, (1, 0), coefficients)


def bias_gradient(graph: Graph, biases: Parameter, dy: Tensor) -> None:
    """Learn `biases` from the sum of the lines of `dy`."""

    def add_update() -> None:
        if graph.may_mirror:
            sums = graph.per_chunk(*biases.values.shape)
            graph.add(_chunk_sums, dy.data, sums, when=When.MIRRORED, to=graph.phases[-2].calls)
            update_from_sums(graph, biases, sums, When.MIRRORED)
        graph.add(
            _sums_and_update,
            dy.data.for_batch(graph.batch_size),
            destination_of(graph, biases),
            by_halves=int(graph.may_mirror),
            sums=graph.array(biases.values.shape, Space.PRIVATE, reusable=True),
            when=When.NOT_MIRRORED if graph.may_mirror else When.ALWAYS,
        )

    graph.updates.append(add_update)
