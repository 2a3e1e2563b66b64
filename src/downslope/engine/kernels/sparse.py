"""Inputs that come as sparse rows, at a cost that follows their non-zeros.

Stepping the weights of every input, as for dense ones, could cost far more than that. If so, the
graph `skips_idle_inputs`: an input's weights are stepped only when a batch uses it, after they have
caught up with the momentum and the decay of the steps that they missed.
"""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from downslope._checks import Array
from downslope._compiled.lanes import Lanes
from downslope._compiled.policy import part
from downslope._compiled.tracing import add_scaled, lanewise
from downslope._compiled.vectors import lanes_of, load, store
from downslope.descent.rules.optimizer import StepFormula
from downslope.engine.buffers import Given, Space, Tensor
from downslope.engine.graph import Graph
from downslope.engine.kernels.elementwise import set_to_zero
from downslope.engine.kernels.matrices import COEFFICIENTS, unless_faint
from downslope.engine.kernels.reading import ORDER
from downslope.engine.kernels.stacks import first_items, load_stack
from downslope.engine.kernels.updates import Destination, apply_block, destination_of
from downslope.engine.operations import Operation, Span, operation_for, share_of, source_key
from downslope.engine.parameters import Parameter

_REALS = np.dtype(np.float64)


class SparseRows(NamedTuple):
    """In CSR form, with the `order` in which the run takes them."""

    order: Any
    starts: Any
    columns: Any
    values: Any


class Past(NamedTuple):
    """The steps since the weights were loaded, up to the last of this call."""

    coefficients: Any
    log_kept: Any  # for each number of steps, the logarithm of what weight decay has left
    log_fading: Any  # with no gradient, of the factor by which a step and each state shrink
    steps_taken: Any  # by each input
    done: Any  # holds the number of steps, which Ctrl-C could keep Python from counting


def _sparse_rows(graph: Graph) -> SparseRows:
    starts, columns = Given("starts", np.dtype(np.int64)), Given("columns", np.dtype(np.int32))
    return SparseRows(ORDER, starts, columns, Given("values", graph.dtype))


@part
def _entries(span: Span, rows: SparseRows, index: int) -> Any:
    """Those of the batch's row `index`."""
    row = rows.order[span.start + index]
    return range(rows.starts[row], rows.starts[row + 1])


@Operation
def _densify(span: Span, rows: SparseRows, dense: Array, sparse_width: int, x: Array) -> None:
    set_to_zero(x)
    for i in range(len(x)):
        for entry in _entries(span, rows, span.first + i):
            x[i, rows.columns[entry]] = rows.values[entry]
        for column in range(dense.shape[1]):
            x[i, sparse_width + column] = dense[i, column]


def densified(graph: Graph, x: Tensor) -> Tensor:
    result, dense = graph.tensor(x.shape, flat=True), x.data.columns(x.size - x.sparse_width)
    graph.add(_densify, _sparse_rows(graph), dense, x.sparse_width, result.data)
    return result


@Operation
def _add_product(span: Span, rows: SparseRows, weights: Array, y: Array) -> None:
    for i in range(len(y)):
        for entry in _entries(span, rows, span.first + i):
            unit, value = rows.columns[entry], rows.values[entry]
            for column in range(0, y.shape[1], lanes_of(y)):
                total = add_scaled(load(y, (i, column)), value, load(weights, (unit, column)))
                store(y, (i, column), total)


def add_sparse_product(graph: Graph, weights: Parameter, y: Tensor) -> None:
    graph.add(_add_product, _sparse_rows(graph), weights.values, y.data)


@Operation
def _add_gradient(span: Span, rows: SparseRows, dy: Array, gradient: Array) -> None:
    top, bottom = share_of(span, len(gradient))
    for i in range(span.rows):
        for entry in _entries(span, rows, i):
            unit, value = rows.columns[entry], rows.values[entry]
            for column in range(0, dy.shape[1] if top <= unit < bottom else 0, lanes_of(dy)):
                total = add_scaled(load(gradient, (unit, column)), value, load(dy, (i, column)))
                store(gradient, (unit, column), total)


@part
def _step_inputs(
    span: Span, destination: Destination, gradient: Array, top: int, bottom: int
) -> None:
    block = gradient[top:bottom]
    apply_block(span, destination, (top, 0), block)
    set_to_zero(block)


@Operation
def _step_all(span: Span, destination: Destination, gradient: Array) -> None:
    top, bottom = share_of(span, len(gradient))
    _step_inputs(span, destination, gradient, top, bottom)


@Operation
def _step_used(
    span: Span, rows: SparseRows, destination: Destination, gradient: Array, past: Past
) -> None:
    now = len(past.coefficients) - len(destination.coefficients) + span.step
    top, bottom = share_of(span, len(gradient))
    for i in range(span.rows):
        for entry in _entries(span, rows, i):
            unit = rows.columns[entry]
            if top <= unit < bottom and past.steps_taken[unit] == now:
                _step_inputs(span, destination, gradient, unit, unit + 1)
                past.steps_taken[unit] = now + 1
    if span.share == 0:
        past.done[0] = now + 1


@functools.cache
def _catching_up(formula: StepFormula) -> tuple[Operation, Operation]:
    """For the inputs that the coming batch uses, and for all of them.

    With no gradient a rule's state, and with it each step, shrinks by a steady factor. So the
    missed steps are the first of them times the sum of a geometric series.
    """
    levels, factor_count = 1 + len(formula.state_names), len(formula.coefficient_names)

    @lanewise
    def caught_up(before: list[Lanes], factors: list[Lanes], kept: Lanes, series: Lanes) -> Any:
        zero = kept.like(0)
        return kept * before[0] + series * formula.step(zero, zero, *before[1:], *factors)[0]

    faded = lanewise(lambda state, factor: unless_faint(state * factor))

    @part
    def catch_up(stack: Array, unit: int, now: int, past: Past) -> None:
        then, height = past.steps_taken[unit], len(stack) // levels
        if then == now:
            return
        past.steps_taken[unit] = now
        factors = first_items(past.coefficients[then], factor_count)
        kept = math.exp(past.log_kept[now] - past.log_kept[then])
        series = math.expm1((now - then) * past.log_fading[0]) / math.expm1(past.log_fading[0])
        for column in range(0, stack.shape[1], lanes_of(stack)):
            before = load_stack(stack, (unit, column), levels)
            store(stack, (unit, column), caught_up(before, factors, kept, series * kept))
        for level in range(1, levels):
            row, factor = unit + level * height, math.exp((now - then) * past.log_fading[level])
            for column in range(0, stack.shape[1], lanes_of(stack)):
                store(stack, (row, column), faded(load(stack, (row, column)), factor))

    variant = f"{formula.name}_{source_key(formula.step)}"

    @operation_for(variant)
    def used(span: Span, rows: SparseRows, stack: Array, past: Past, this_call: Array) -> None:
        now = len(past.coefficients) - len(this_call) + span.step
        top, bottom = share_of(span, len(past.steps_taken))
        for i in range(span.rows):
            for entry in _entries(span, rows, i):
                if top <= rows.columns[entry] < bottom:
                    catch_up(stack, rows.columns[entry], now, past)

    @operation_for(variant)
    def everyone(stack: Array, past: Past) -> None:
        for unit in range(len(past.steps_taken)):
            catch_up(stack, unit, len(past.coefficients), past)
            past.steps_taken[unit] = 0

    return used, everyone


def sparse_weight_gradient(graph: Graph, weights: Parameter, dy: Tensor) -> None:
    """Learn the weights of the sparse inputs."""
    rows, gradient = _sparse_rows(graph), graph.array(weights.values.shape, Space.SHARED)

    def add_update() -> None:
        destination = destination_of(graph, weights)
        graph.add(_add_gradient, rows, dy.data.for_batch(graph.batch_size), gradient)
        if not graph.skips_idle_inputs:
            graph.add(_step_all, destination, gradient)
            return
        past = Past(
            Given("past coefficients", _REALS, 2),
            Given("log kept", _REALS),
            Given("log fading", _REALS),
            graph.array(gradient.shape[:1], Space.SHARED, np.int64),
            Given("steps done", np.dtype(np.int64)),
        )
        used, everyone = _catching_up(graph.formula)
        graph.add(used, rows, weights.stack, past, COEFFICIENTS, to=graph.before.calls)
        graph.add(_step_used, rows, destination, gradient, past)
        graph.add(everyone, weights.stack, past, to=graph.closing.calls)

    graph.updates.append(add_update)


class MissedSteps:
    """Keeps the given arrays of a `Past`."""

    def __init__(self, formula: StepFormula) -> None:
        self._formula, self._done = formula, np.zeros(1, np.int64)
        self._coefficients = np.empty((0, len(formula.coefficient_names)))
        self._log_kept = np.zeros(1)

    @property
    def count(self) -> int:
        return int(self._done[0])

    def given(self, coming: Array) -> dict[str, Array]:
        """The arrays for a call that takes steps with these coefficients."""
        start, end = self.count, self.count + len(coming)
        if end > len(self._coefficients):
            self._coefficients = np.resize(self._coefficients, (2 * end, coming.shape[1]))
            self._log_kept = np.resize(self._log_kept, 2 * end + 1)
        self._coefficients[start:end] = coming
        logs = np.log(coming[:, 1].clip(np.finfo(float).tiny))
        self._log_kept[start + 1 : end + 1] = self._log_kept[start] + logs.cumsum()
        return self._arrays(end)

    def settled(self) -> dict[str, Array]:
        """The arrays with which all inputs catch up. The count then starts again."""
        end, self._done[0] = self.count, 0
        return self._arrays(end)

    def _arrays(self, end: int) -> dict[str, Array]:
        return {
            "past coefficients": self._coefficients[:end],
            "steps done": self._done,
            "log kept": self._log_kept[: end + 1],
            "log fading": self._log_fading(self._coefficients[end - 1]),
        }

    def _log_fading(self, coefficients: Array) -> Array:
        """Measured on the formula itself, by two steps with no gradient."""
        step, unit_rate = self._formula.step, (1.0, *coefficients[1:])
        first, *state = step(0.0, 0.0, *[1.0] * len(self._formula.state_names), *unit_rate)
        second = step(0.0, 0.0, *state, *unit_rate)[0]
        factors = np.array([second / first if first else 0, *state])
        logs: Array = np.log(factors.clip(np.finfo(float).tiny, 1 - np.finfo(float).eps))
        return logs
