"""Move a tensor between layouts: flat, by position, or framed by a margin of zeros."""

from typing import NamedTuple

from downslope._checks import Array
from downslope._compiled.vectors import lanes_of, load_first, store_first
from downslope.engine.buffers import Buffer, Given, Tensor
from downslope.engine.graph import Graph
from downslope.engine.operations import Operation, Span


class Spacing(NamedTuple):
    """Where position (i, j) starts within a row: at start + i · line_step + j · position_step."""

    start: int
    line_step: int
    position_step: int


def spacing_of(x: Tensor) -> Spacing:
    return Spacing(0, x.shape[-2] * x.position_step, x.position_step)


@Operation
def _copy(
    source: Array,
    origin: Spacing,
    target: Array,
    goal: Spacing,
    shape: tuple[int, int, int],
    room: int,
) -> None:
    lines, positions, channels = shape
    for row in range(len(target)):
        for i in range(lines):
            for j in range(positions):
                start = origin.start + i * origin.line_step + j * origin.position_step
                at = goal.start + i * goal.line_step + j * goal.position_step
                for c in range(0, channels, lanes_of(target)):
                    values = load_first(source, (row, start + c), channels - c, 0)
                    store_first(target, (row, at + c), values, room - c)


def copy(
    graph: Graph, like: Tensor, source: tuple[Buffer, Spacing], target: tuple[Buffer, Spacing]
) -> None:
    """Copy the positions of a tensor shaped `like`, and zero any padding after their channels."""
    (data, origin), (result, goal) = source, target
    shape = like.positions // like.shape[-2], like.shape[-2], like.channels
    room = min(goal.position_step, graph.padded(like.channels))
    if origin.position_step == goal.position_step == like.channels:
        room = shape[1] * like.channels
        shape = shape[0], 1, room
    graph.add(_copy, data.by_row, origin, result.by_row, goal, shape, room)


def laid_out(graph: Graph, x: Tensor, *, flat: bool) -> Tensor:
    """`x` itself or a copy of it, flat or by position."""
    if x.positions == 1 or x.is_flat == flat:
        return x
    result = graph.tensor(x.shape, flat=flat, reusable=not flat)
    copy(graph, x, (x.data, spacing_of(x)), (result.data, spacing_of(result)))
    return result


@Operation
def _write_rows(span: Span, x: Array, outputs: Array) -> None:
    width = outputs.shape[1]
    for row in range(len(x)):
        for column in range(0, width, lanes_of(x)):
            values = load_first(x, (row, column), width - column, 0)
            store_first(outputs, (span.start + span.first + row, column), values, width - column)


def write_out(graph: Graph, x: Tensor, name: str) -> None:
    """Copy `x` into the given matrix `name`, which has a line for each row of the run."""
    graph.add(_write_rows, laid_out(graph, x, flat=True).data, Given(name, graph.dtype, 2))
