"""The forward pass alone, over any number of rows, in blocks that stay in the cache."""

import functools
from typing import Any

import numpy as np
from numba import types

from downslope._checks import Array
from downslope._compiled.policy import address, array_type, call, kernel, unchecked
from downslope._compiled.threads import map_in_threads, thread_count
from downslope._compiled.vectors import lanes_of, load, on_stack, store_first
from downslope.network.engine import layout
from downslope.network.engine.activations import activation_kernel
from downslope.network.engine.layout import Architecture, Model, model_type
from downslope.network.engine.passes import forward_kernel
from downslope.network.engine.reading import Source, source_type
from downslope.network.engine.tiles import product_kernel

_BLOCK_ROWS = 96
_PACK_FROM_ROWS = 192  # fewer rows do not repay copying the weights into panels
_THREADED_WORK = 2e7  # multiplications
_CALL_WORK = 2e9


@functools.cache
def _infer_kernel(dtype: np.dtype[Any]) -> Any:
    def infer(
        model: Model,
        source: Source,
        forward: int,
        subset: Array,
        first: int,
        signals: Array,
        outputs: Array,
    ) -> float:
        chosen, last, verdict = on_stack(subset, _BLOCK_ROWS), model.layers[-1], 0.0
        for start in range(0, len(outputs), _BLOCK_ROWS):
            rows = min(_BLOCK_ROWS, len(outputs) - start)
            for i in range(rows):
                chosen[i] = subset[first + start + i] if len(subset) else first + start + i
            verdict += call(forward, (model, source, chosen[:rows], signals, 0, signals[:0], 0))
            for i in range(rows):
                for column in range(0, last.fan_out, lanes_of(signals)):
                    z = load(signals, last.outputs + i * last.output_stride + column)
                    store_first(outputs, (start + i, column), z, last.fan_out - column)
        return verdict

    whole, indices = types.int64, array_type(np.int64, writable=False)
    given = model_type(dtype), source_type(dtype), whole, indices, whole
    return kernel(infer, types.float64(*given, array_type(dtype), array_type(dtype, 2)), str(dtype))


@functools.cache
def _addresses(activation: str, dtype: np.dtype[Any]) -> tuple[int, int, int]:
    activate = activation_kernel(activation, dtype, "nothing")
    return address(product_kernel(dtype)), address(activate), address(forward_kernel(dtype))


def infer(
    architecture: Architecture,
    weights: Array,
    source: Source,
    subset: Array,
    count: int,
    threads: int | None,
) -> tuple[Array, bool]:
    """The logits of `count` rows, and whether all inputs were finite.

    `weights` are the flat parameters, with spare room after them. An empty `subset` means all rows.
    """
    sizes, activation, dtype, sparse_rows = architecture
    run = unchecked(_infer_kernel(dtype))
    multiply, activate, forward = _addresses(activation, dtype)
    packed = count >= _PACK_FROM_ROWS and sparse_rows < count
    plan = layout.lay_out(architecture, min(count, _BLOCK_ROWS), packed)
    work = count * (plan.weight_count - sparse_rows * sizes[1] + 500)
    if packed:
        flat, weights = weights, layout.zeros(plan.weight_count, dtype)
        layout.repack_kernel(dtype)(plan.layers, weights, flat, True)
    model, outputs = (
        Model(plan.layers, weights, multiply, activate),
        np.empty((count, sizes[-1]), dtype),
    )
    if count < 4:  # Aligned memory would cost more than it saves.
        signals = np.zeros(plan.signal_count, dtype)
        return outputs, run(model, source, forward, subset, 0, signals, outputs) == 0

    threads = thread_count(threads) if work > _THREADED_WORK else 1
    step = -(-count // (threads * (1 + int(work / _CALL_WORK))))

    def run_block(first: int) -> float:
        signals = layout.zeros(plan.signal_count, dtype)
        return float(
            run(model, source, forward, subset, first, signals, outputs[first : first + step])
        )

    return outputs, sum(map_in_threads(run_block, range(0, count, step), threads)) == 0


def activated(activation: str, z: Array) -> Array:
    """The activation of each element of a float array."""
    signals = layout.zeros(z.size, z.dtype)
    signals[: z.size] = z.reshape(-1)
    activation_kernel(activation, z.dtype, "nothing")(
        signals, (0, 0, 0), (1, z.size), signals[:0], 0
    )
    return signals[: z.size].reshape(z.shape)
