"""Gradients from forward passes and central differences alone.

Rows are independent, so a unit's input can be nudged in all rows at once. Only the later layers
then run again, and the differences of the row losses are the deltas that backpropagation would
have found. The weights' gradients follow from the same product as ever.
"""

from collections.abc import Callable, Sequence

import numpy as np

from downslope._checks import Array
from downslope.network.engine.inference import activated
from downslope.network.objective import Objective, Targets

_STEP = np.finfo(np.float64).eps ** (1 / 3)  # balances truncation against rounding
_ELEMENTS = 1 << 18  # in the nudged copies held at once


def _slopes(
    z: Array,
    width: int,
    logits_after: Callable[[slice, Array], Array],
    objective: Objective,
    targets: Targets,
) -> Array:
    """The derivative of each row's loss in each column of `z`.

    `logits_after` takes some units and their nudged inputs, shaped 2 × units × rows, and returns
    the logits of every copy. `width` is that of the widest layer on the way.
    """
    rows, units = z.shape
    slopes = np.empty((units, rows))
    group = max(1, _ELEMENTS // (2 * rows * width))
    for first in range(0, units, group):
        chosen = slice(first, first + group)
        inputs = z.T[chosen]
        step = _STEP * np.maximum(abs(inputs), 1)
        nudged = np.array((inputs + step, inputs - step))
        copies = targets.repeated(2 * len(inputs))
        losses = objective.row_losses(logits_after(chosen, nudged), copies).reshape(nudged.shape)
        slopes[chosen] = (losses[0] - losses[1]) / (nudged[0] - nudged[1])
    return slopes.T


def output_slopes(logits: Array, objective: Objective, targets: Targets) -> Array:
    """The derivative of each row's loss in its float64 logits."""
    outputs = logits.shape[1]

    def logits_after(chosen: slice, nudged: Array) -> Array:
        if outputs == 1:
            return nudged.reshape(-1, 1)
        copies = np.empty((*nudged.shape, outputs))
        copies[:] = logits
        units = np.arange(nudged.shape[1])
        copies[:, units, :, chosen.start + units] = nudged.swapaxes(0, 1)
        return copies.reshape(-1, outputs)

    return _slopes(logits, outputs, logits_after, objective, targets)


def hidden_slopes(
    z: Array,
    next_z: Array,
    later: Sequence[tuple[Array, Array]],
    activation: str,
    objective: Objective,
    targets: Targets,
) -> Array:
    """The same for a hidden layer's inputs `z`, given the `later` layers' weights and biases."""
    unchanged = activated(activation, z).T

    def logits_after(chosen: slice, nudged: Array) -> Array:
        # One unit changed, so the next layer's inputs move along that unit's weights.
        change = activated(activation, nudged) - unchanged[chosen]
        signal: Array = np.einsum("sur,uo->suro", change, later[0][0][chosen])
        signal += next_z
        signal = signal.reshape(-1, next_z.shape[1])
        for weights, biases in later[1:]:
            signal = activated(activation, signal) @ weights + biases
        return signal

    width = max(len(biases) for _, biases in later)
    return _slopes(z, width, logits_after, objective, targets)
