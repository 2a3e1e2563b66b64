"""The weights' gradients and their update. Threads take different weights, over the whole batch.

Each gradient is thus summed in one fixed order, so the result has the same bits on any number of
threads, and a block of it can be applied while it is still in the first-level cache.
"""

import functools
from typing import Any, NamedTuple

import numpy as np
from numba import types

from downslope._checks import Array
from downslope._compiled.lanes import Lanes, where
from downslope._compiled.policy import array_type, call, kernel
from downslope._compiled.prefetch import CACHE_LINE, start_of
from downslope._compiled.tracing import lanewise_from
from downslope._compiled.vectors import filled, lanes_of, load, on_stack, store
from downslope.descent.rules import SGD, AdaGrad, Adam, RMSprop
from downslope.descent.rules.optimizer import Formula
from downslope.network.engine.layout import Model, model_type, panel_width
from downslope.network.engine.passes import add_scaled
from downslope.network.engine.reading import Source, source_type
from downslope.network.engine.tiles import ADD, OVERWRITE

RULES = {o.rule: o.formula for o in (SGD(1), SGD(1, 0.5), Adam(), RMSprop(), AdaGrad())}
BLOCK_ROWS = 48
DEPTH = 512  # batch rows in one product
_MOST_PREFETCHED = 256
GRADIENT, UPDATE = 8, 16  # stages; `steps.py` has the others


class Updater(NamedTuple):
    moments: Array  # one row for each of the rule's moments, laid out like the weights
    gradients: Array  # laid out like the weights; zero between steps where inputs are sparse
    touched: Array  # a flag for each sparse input; empty if all of them move in every step
    apply: int
    halved: bool  # whether the halves of a batch are summed apart
    other_half: int = (
        0  # how far on in `gradients` the second half's sums lie, if they are kept apart
    )


def updater_type(dtype: Any) -> Any:
    fields = array_type(dtype, 2), array_type(dtype), array_type(np.uint8), types.int64
    return types.NamedTuple([*fields, types.boolean, types.int64], Updater)


def _stepped(rule: Formula, weight: Lanes, gradient: Lanes, moments: Any, factors: Any) -> Any:
    """The rule's step. Moments that fade on a dead unit are cut off before they turn subnormal."""
    weight, *changed = rule.step(
        weight, gradient, *moments[: len(rule.state_names)], *factors[: len(rule.coefficient_names)]
    )
    faint = float(weight.info.smallest_normal) * 2.0**20
    return weight, *(where(abs(m) < faint, 0.0, m) for m in changed), *moments[len(changed) :]


_step = lanewise_from({name: functools.partial(_stepped, rule) for name, rule in RULES.items()})


@functools.cache
def rule_kernel(name: str, dtype: np.dtype[Any]) -> Any:
    """Applies a rule to some rows of a panel, whose gradient has the same row stride."""
    count = len(RULES[name].state_names)

    def apply_rule(
        weights: Array,
        moments: Array,
        start: int,
        gradient: Array,
        gradient_at: tuple[int, int],
        shape: tuple[int, int, int],
        coefficients: Array,
    ) -> float:
        (rows, width, stride), c = shape, coefficients
        factors = c[0], c[1], c[2], c[3], c[4], c[5]
        first = second = filled(weights, 0)
        if width > stride - lanes_of(weights):
            rows, width = 1, rows * stride
        for row in range(rows):
            for offset in range(row * stride, row * stride + width, lanes_of(weights)):
                at = start + offset
                if count > 0:
                    first = load(moments, (0, at))
                if count > 1:
                    second = load(moments, (1, at))
                g = load(gradient, gradient_at[0] + offset)
                if gradient_at[1]:
                    g = add_scaled(g, 1, load(gradient, gradient_at[0] + gradient_at[1] + offset))
                weight, first, second = _step(name, load(weights, at), g, (first, second), factors)
                store(weights, at, weight)
                if count > 0:
                    store(moments, (0, at), first)
                if count > 1:
                    store(moments, (1, at), second)
        return 0.0

    flat, index, three = array_type(dtype), types.int64, types.UniTuple(types.int64, 3)
    arguments = (
        flat,
        array_type(dtype, 2),
        index,
        flat,
        types.UniTuple(index, 2),
        three,
        array_type(np.float64),
    )
    return kernel(apply_rule, types.float64(*arguments), f"{name}_{dtype}")


def _signature(dtype: np.dtype[Any]) -> Any:
    flat, pair = array_type(dtype), types.UniTuple(types.int64, 2)
    given = model_type(dtype), source_type(dtype), updater_type(dtype), array_type(np.int64)
    return types.float64(
        *given, array_type(np.int64), flat, flat, array_type(np.float64), pair, pair, types.int64
    )


@functools.cache
def dense_update_kernel(dtype: np.dtype[Any]) -> Any:
    """Runs the GRADIENT and UPDATE `stages` on one share of the weights of the dense inputs."""
    panel = panel_width(dtype)

    def update_dense(
        model: Model,
        source: Source,
        updater: Updater,
        batch: Array,
        next_rows: Array,
        signals: Array,
        scratch: Array,
        coefficients: Array,
        part: tuple[int, int],
        span: tuple[int, int],
        stages: int,
    ) -> float:
        (share, shares), fused = part, bool(stages & GRADIENT) and bool(stages & UPDATE)
        weights, moments = model.weights, updater.moments
        gradient = scratch if fused else updater.gradients
        # The rows of the next step arrive from memory during these products, one in each tile.
        numbers, coming, fetched = source.numbers, on_stack(batch, _MOST_PREFETCHED), 0
        row_bytes = numbers.shape[1] * numbers.strides[1]
        coming = coming[: min(len(next_rows), _MOST_PREFETCHED)]
        for i in range(len(coming)):
            coming[i] = start_of(numbers) + next_rows[i] * numbers.strides[0]
        middle = len(batch) // 2 if updater.halved else 0
        pace = min(CACHE_LINE, 1 + (row_bytes + CACHE_LINE) // (middle or min(DEPTH, len(batch))))
        for layer in model.layers:
            height, step = layer.fan_in + 1, layer.row_step
            top = (height * share // shares) & ~1
            bottom = height if share == shares - 1 else (height * (share + 1) // shares) & ~1
            for column in range(0, layer.fan_out, panel):
                start = (
                    layer.weights + column // panel * layer.panel_step + layer.sparse_rows * step
                )
                width, unit = min(panel, layer.fan_out - column), top
                while unit < bottom:
                    rows = BLOCK_ROWS if bottom - unit >= BLOCK_ROWS + 4 else bottom - unit
                    at = start + unit * step
                    result = 0 if fused else at, step
                    first, last = span[0], span[0] - 1
                    while stages & GRADIENT and last < span[1]:
                        last = min(middle if first < middle else first + DEPTH, span[1])
                        inputs = (
                            layer.inputs + first * layer.input_stride + unit,
                            1,
                            layer.input_stride,
                        )
                        deltas = (
                            layer.deltas + first * layer.output_stride + column,
                            layer.output_stride,
                        )
                        shape = rows, last - first, width
                        mode = ADD if first > span[0] else OVERWRITE

                        fetched += int(
                            call(
                                model.multiply,
                                (
                                    signals,
                                    inputs,
                                    signals,
                                    deltas,
                                    gradient,
                                    result,
                                    shape,
                                    mode,
                                    coming[fetched:],
                                    pace,
                                ),
                            )
                        )
                        first = last
                    if stages & UPDATE:
                        block = rows, width, step
                        call(
                            updater.apply,
                            (
                                weights,
                                moments,
                                at,
                                gradient,
                                (result[0], updater.other_half),
                                block,
                                coefficients,
                            ),
                        )
                    unit += rows
        return 0.0

    return kernel(update_dense, _signature(dtype), str(dtype))


@functools.cache
def sparse_update_kernel(dtype: np.dtype[Any]) -> Any:
    """The same for the weights of the sparse inputs, at a cost that follows the non-zeros."""
    panel = panel_width(dtype)

    def update_sparse(
        model: Model,
        source: Source,
        updater: Updater,
        batch: Array,
        next_rows: Array,
        signals: Array,
        scratch: Array,
        coefficients: Array,
        part: tuple[int, int],
        span: tuple[int, int],
        stages: int,
    ) -> float:
        layer, gradients, touched = model.layers[0], updater.gradients, updater.touched
        (share, shares), step, lanes = part, layer.row_step, lanes_of(signals)
        top, bottom = layer.sparse_rows * share // shares, layer.sparse_rows * (share + 1) // shares

        def apply(start: int, rows: int, width: int) -> None:
            weights, moments, block = model.weights, updater.moments, (rows, width, step)
            call(
                updater.apply, (weights, moments, start, gradients, (start, 0), block, coefficients)
            )
            for at in range(start, start + rows * step, lanes):
                store(gradients, at, filled(gradients, 0))

        for column in range(0, layer.fan_out, panel):
            start = layer.weights + column // panel * layer.panel_step
            width = min(panel, layer.fan_out - column)
            for i in range(len(batch) if stages & GRADIENT else 0):
                deltas = layer.deltas + i * layer.output_stride + column
                for entry in range(source.row_starts[batch[i]], source.row_starts[batch[i] + 1]):
                    unit = source.columns[entry]
                    if (unit >= top) & (unit < bottom):
                        for j in range(0, width, lanes):
                            at, delta = start + unit * step + j, load(signals, deltas + j)
                            store(
                                gradients,
                                at,
                                add_scaled(load(gradients, at), source.values[entry], delta),
                            )
            if not stages & UPDATE:
                continue
            if not len(touched):
                apply(start + top * step, bottom - top, width)
                continue
            # The first sweep moves each input once; the second clears the flags that saw to that.
            for sweep in (1, 0):
                for row in batch:
                    for entry in range(source.row_starts[row], source.row_starts[row + 1]):
                        unit = source.columns[entry]
                        if (unit >= top) & (unit < bottom):
                            if sweep and not touched[unit]:
                                apply(start + unit * step, 1, width)
                            touched[unit] = sweep
        return 0.0

    return kernel(update_sparse, _signature(dtype), str(dtype))
