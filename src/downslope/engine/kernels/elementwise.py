"""Loops that take a formula over whole matrices: element by element, or down the columns."""

from dataclasses import replace
from typing import Any

from downslope._checks import Array
from downslope._compiled.lanes import where
from downslope._compiled.policy import Function, part
from downslope._compiled.tracing import lanewise, plus, times
from downslope._compiled.vectors import filled, lanes_of, load, store
from downslope.engine.buffers import Tensor
from downslope.engine.graph import Graph
from downslope.engine.operations import Operation

first_lanes = lanewise(lambda x, lane, count: where(lane < count, x, 0.0))
_plus_pairs = lanewise(lambda a, b: (a[0] + b[0], a[1] + b[1]))


def _pairwise(formula: Function, name: str) -> Operation:
    def combine(a: Array, b: Array, result: Array) -> None:
        for row in range(len(result)):
            for column in range(0, result.shape[1], lanes_of(result)):
                at = row, column
                store(result, at, formula(load(a, at), load(b, at)))

    return Operation(combine, name)


_add, _multiply = _pairwise(plus, "plus"), _pairwise(times, "times")


def added(graph: Graph, a: Tensor, b: Tensor) -> Tensor:
    total = graph.like(a)
    graph.add(_add, a.data, b.data, total.data)
    return total


def through_slope(graph: Graph, y: Tensor, dy: Tensor) -> Tensor:
    """The gradient in the input of the elementwise layer that made `y`. It replaces the slope."""
    if dy.has_slope:
        return replace(dy, has_slope=False)
    assert y.slope is not None
    graph.add(_multiply, dy.data, y.slope, y.slope)
    return Tensor(dy.shape, y.slope)


@part
def set_to_zero(matrix: Array) -> None:
    for row in range(len(matrix)):
        for column in range(0, matrix.shape[1], lanes_of(matrix)):
            store(matrix, (row, column), filled(matrix, 0))


@Operation
def clear(matrix: Array) -> None:
    set_to_zero(matrix)


@part
def accumulate(sums: Array, at: tuple[int, int], vector: Any) -> None:
    store(sums, at, plus(load(sums, at), vector))


def column_sums(terms: Function) -> Function:
    """Makes `sums(a, b, column, extra)`, which adds up the pair `terms(a, b, extra)` over the rows.

    Four running sums keep the adder busy.
    """
    add = lanewise(
        lambda sums, *row: tuple(s + term for s, term in zip(sums, terms(*row), strict=True))
    )

    def sums(a: Array, b: Array, column: int, extra: Any) -> Any:
        first = second = third = fourth = filled(a, 0), filled(a, 0)
        whole = len(a) - len(a) % 4
        for row in range(0, whole, 4):
            first = add(first, load(a, (row, column)), load(b, (row, column)), extra)
            second = add(second, load(a, (row + 1, column)), load(b, (row + 1, column)), extra)
            third = add(third, load(a, (row + 2, column)), load(b, (row + 2, column)), extra)
            fourth = add(fourth, load(a, (row + 3, column)), load(b, (row + 3, column)), extra)
        for row in range(whole, len(a)):
            first = add(first, load(a, (row, column)), load(b, (row, column)), extra)
        return _plus_pairs(_plus_pairs(first, second), _plus_pairs(third, fourth))

    return part(sums)


_plain_sums = column_sums(lambda x, *_: (x, x))


@part
def add_column_sums(matrix: Array, sums: Array) -> None:
    for column in range(0, matrix.shape[1], lanes_of(matrix)):
        accumulate(sums, (0, column), _plain_sums(matrix, matrix, column, 0)[0])
