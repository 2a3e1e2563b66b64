"""Turn a rule's step on whole matrices into operations, by calling it with `TracedMatrix`.

Threads take different rows of each result. An operation that needs all rows of an operand goes
into the phase after the one that wrote it.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from downslope._checks import Array
from downslope._compiled.lanes import Lanes, maximum, where
from downslope._compiled.policy import part
from downslope._compiled.tracing import lanewise, times
from downslope._compiled.vectors import (
    add_wide,
    filled,
    lane_numbers,
    lanes_of,
    load,
    max_lanes,
    store,
    sum_lanes,
)
from downslope.descent.rules.optimizer import normalized
from downslope.engine.buffers import Buffer, Given, Space, spread_stride
from downslope.engine.graph import Graph
from downslope.engine.kernels.elementwise import first_lanes
from downslope.engine.kernels.multiplier import Multiplier, multiplier, multiply_by_panels
from downslope.engine.kernels.tiles import OVERWRITE
from downslope.engine.kernels.transposition import transpose_rows
from downslope.engine.operations import Operation, Span, share_of
from downslope.engine.panels import Panels, side_by_side
from downslope.engine.parameters import Parameter

COEFFICIENTS = Given("coefficients", np.dtype(np.float64), 2)


def unless_faint(x: Lanes) -> Lanes:
    """State that fades on a dead unit is cut off before it turns subnormal, and so slow."""
    return where(abs(x) < float(x.info.smallest_normal) * 2.0**20, 0.0, x)


class Factor(NamedTuple):
    """A constant, times one of the step's coefficients unless `index` is −1."""

    constant: float = 1.0
    index: int = -1  # type: ignore[assignment]


@part
def _value(factor: Factor, coefficients: Array) -> float:
    return factor.constant * (coefficients[factor.index] if factor.index >= 0 else 1.0)


_combined = lanewise(lambda a, of_a, b, of_b: unless_faint(a * of_a + b * of_b))
_largest = lanewise(lambda largest, x: maximum(largest, abs(x)))
_squared_share = lanewise(lambda x, factor: (x * factor) * (x * factor))


@Operation
def _combine(
    span: Span, a: Array, of_a: Factor, b: Array, of_b: Factor, result: Panels, coefficients: Array
) -> None:
    first, second = _value(of_a, coefficients[span.step]), _value(of_b, coefficients[span.step])
    lane, (top, bottom) = lane_numbers(a), share_of(span, result.rows)
    for row in range(top, bottom):
        for column in range(0, result.columns, lanes_of(a)):
            total = _combined(load(a, (row, column)), first, load(b, (row, column)), second)
            store(result.data, (row, column), first_lanes(total, lane, result.columns - column))


@Operation
def _product(
    span: Span, left: Array, transposed: int, right: Panels, result: Array, by: Multiplier
) -> None:
    top, bottom = share_of(span, len(result))
    rows, own = (left.T if transposed else left)[top:bottom], result[top:bottom]
    multiply_by_panels(by, rows, right, own, OVERWRITE, own)


@Operation
def _transpose(span: Span, matrix: Panels, result: Array) -> None:
    lanes = lanes_of(result)
    first, end = share_of(span, -(-matrix.rows // lanes))
    transpose_rows(matrix, first * lanes, (end - first) * lanes, result, first * lanes)


@Operation
def _normalize(span: Span, matrix: Panels, result: Array, wide: Array) -> None:
    x, lane, lanes = matrix.data, lane_numbers(result), lanes_of(result)
    largest, sums = filled(x, 1e-30), filled(wide, 0)
    for row in range(matrix.rows):
        for column in range(0, matrix.columns, lanes):
            values = first_lanes(load(x, (row, column)), lane, matrix.columns - column)
            largest = _largest(largest, values)
    shrink = 1 / max_lanes(largest)  # Squares must neither overflow nor vanish.
    for row in range(matrix.rows):
        for column in range(0, matrix.columns, lanes):
            values = first_lanes(load(x, (row, column)), lane, matrix.columns - column)
            sums = add_wide(sums, _squared_share(values, shrink))
    factor, (top, bottom) = shrink / (sum_lanes(sums) ** 0.5 or 1), share_of(span, matrix.rows)
    for row in range(top, bottom):
        for column in range(0, matrix.columns, lanes):
            store(result, (row, column), times(load(x, (row, column)), factor))


@dataclass(frozen=True, eq=False)
class TracedMatrix:
    """`factor` times the matrix in `stored`, or its transpose, as written in phase `phase`."""

    graph: Graph
    stored: Panels
    phase: int
    factor: Factor = Factor()  # noqa: RUF009
    is_transposed: bool = False

    @property
    def shape(self) -> tuple[int, int]:
        rows, columns = self.stored.rows, self.stored.columns
        return (columns, rows) if self.is_transposed else (rows, columns)

    @property
    def T(self) -> "TracedMatrix":
        return replace(self, is_transposed=not self.is_transposed)

    def _new(self, shape: tuple[int, int], phase: int) -> "TracedMatrix":
        graph = self.graph
        room = graph.padded(shape[0]), spread_stride(shape[1], graph.dtype)
        data = graph.array(room, Space.SHARED, reusable=True)
        return TracedMatrix(graph, side_by_side(data, *shape), phase)

    def _add(self, operation: Operation, *arguments: Any) -> None:
        """Add the operation that writes this matrix."""
        while len(self.graph.phases) <= self.phase:
            self.graph.barrier()
        self.graph.add(operation, *arguments, to=self.graph.phases[self.phase].calls)

    def _upright(self) -> "TracedMatrix":
        if not self.is_transposed:
            return self
        result = self._new(self.shape, self.phase + 1)
        result._add(_transpose, self.stored, result.stored.data)
        return replace(result, phase=result.phase + 1, factor=self.factor)

    def _with_constant_factor(self) -> "TracedMatrix":
        return self if self.factor.index < 0 else self + 0.0 * self

    def assign(self, a: "TracedMatrix", b: "TracedMatrix") -> None:
        """Write a + b here."""
        terms = a.stored.data, a.factor, b.stored.data, b.factor
        self._add(_combine, *terms, self.stored, COEFFICIENTS)

    def __add__(self, other: "TracedMatrix") -> "TracedMatrix":
        a, b = self._upright(), other._upright()
        result = self._new(a.shape, max(a.phase, b.phase))
        result.assign(a, b)
        return result

    def __sub__(self, other: "TracedMatrix") -> "TracedMatrix":
        return self + -1.0 * other

    def __mul__(self, number: "float | _Coefficient") -> "TracedMatrix":
        if not isinstance(number, _Coefficient):
            return replace(
                self, factor=self.factor._replace(constant=self.factor.constant * number)
            )
        plain = self._with_constant_factor()
        return replace(plain, factor=plain.factor._replace(index=number.index))

    __rmul__ = __mul__

    def __matmul__(self, other: "TracedMatrix") -> "TracedMatrix":
        left, right = self._with_constant_factor(), other._with_constant_factor()._upright()
        shape, graph = (left.shape[0], right.shape[1]), self.graph
        result = self._new(shape, max(left.phase + left.is_transposed, right.phase + 1))
        result._add(
            _product,
            left.stored.data.rows(0, left.stored.rows).columns(left.stored.columns),
            int(left.is_transposed),
            right.stored,
            result.stored.data.rows(0, shape[0]),
            multiplier(graph),
        )
        return result * (left.factor.constant * right.factor.constant)


@normalized.register
def _(matrix: TracedMatrix) -> TracedMatrix:
    x = matrix._with_constant_factor()._upright()
    result = x._new(x.shape, x.phase + (not matrix.is_transposed))
    result._add(_normalize, x.stored, result.stored.data, x.graph.nothing(1, np.float64))
    return result * float(np.sign(x.factor.constant))


@dataclass(frozen=True)
class _Coefficient:
    index: int


def add_matrix_step(graph: Graph, parameter: Parameter, gradient: Buffer, phase: int) -> None:
    """Step a parameter whose `gradient` was written in `phase`."""
    formula, height = graph.formula, parameter.values.shape[0]
    assert formula is not None
    assert formula.matrix_step is not None
    levels = range(0, parameter.stack.shape[0], height)
    stored = [parameter.stack.rows(top, top + height) for top in levels]
    x, *state, slope = (
        TracedMatrix(graph, parameter.panels.over(data), phase) for data in (*stored, gradient)
    )
    coefficients = map(_Coefficient, range(len(formula.coefficient_names)))
    results = [new._upright() for new in formula.matrix_step(x, slope, *state, *coefficients)]
    # Other threads may read the old values until the last product is done.
    last = max(new.phase for new in results)
    for old, new in zip((x, *state), results, strict=True):
        if new is not old:
            replace(old, phase=last).assign(new, 0.0 * new)
