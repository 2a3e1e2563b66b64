"""Gradients from forward passes and central differences alone.

Rows are independent, so one output of a layer can be nudged in all rows at once. Only the later
layers then run again, and the differences of the row losses are the gradient that backpropagation
would have brought to that layer. Its parameters' gradients follow from that as ever.
"""

from collections.abc import Callable, Mapping

import numpy as np

from downslope._checks import Array
from downslope.engine.buffers import Tensor
from downslope.engine.programs import Architecture, probing_program
from downslope.engine.session import Session
from downslope.network.objective import LogitLoss, Targets

_STEP = np.finfo(np.float64).eps ** (1 / 3)  # balances truncation against rounding
_ELEMENTS = 1 << 18  # in the nudged copies held at once, so that they stay in the cache


def _group(rows: int, width: int) -> int:
    """How many units to nudge at once, if a row's copy has `width` elements."""
    return max(1, _ELEMENTS // (2 * rows * width))


def _slopes(
    z: Array,
    group: int,
    logits_after: Callable[[Array, Array], Array],
    objective: LogitLoss,
    targets: Targets,
) -> Array:
    """The derivative of each row's loss in each column of `z`.

    `logits_after` takes some columns' numbers and their nudged values, shaped 2 × columns × rows,
    and returns the logits of every copy.
    """
    rows, units = z.shape
    slopes = np.empty((units, rows))
    for first in range(0, units, group):
        chosen = np.arange(first, min(first + group, units))
        inputs = z.T[chosen]
        step = _STEP * np.maximum(abs(inputs), 1)
        nudged = np.array((inputs + step, inputs - step))
        copies = targets.repeated(2 * len(inputs))
        losses = objective.row_losses(logits_after(chosen, nudged), copies).reshape(nudged.shape)
        slopes[chosen] = (losses[0] - losses[1]) / (nudged[0] - nudged[1])
    return slopes.T


def _write_nudged(copies: Array, columns: Array, nudged: Array) -> None:
    by_copy = copies.reshape(*nudged.shape, -1)
    by_copy[:, np.arange(len(columns)), :, columns] = nudged.swapaxes(0, 1)


def output_slopes(logits: Array, objective: LogitLoss, targets: Targets) -> Array:
    """The derivative of each row's loss in its float64 logits."""

    def logits_after(chosen: Array, nudged: Array) -> Array:
        if logits.shape[1] == 1:
            return nudged.reshape(-1, 1)
        copies = np.tile(logits, (2 * len(chosen), 1))
        _write_nudged(copies, chosen, nudged)
        return copies

    return _slopes(logits, _group(*logits.shape), logits_after, objective, targets)


def element_columns(x: Tensor) -> Array | slice:
    """Where each element of a row lies in `x.data.by_row`."""
    if x.is_flat:
        return slice(x.size - x.sparse_width)
    starts = np.arange(x.positions)[:, None] * x.position_step
    return (starts + np.arange(x.channels)).ravel()


class Prober:
    """Finds the same for the output of every layer that has parameters."""

    def __init__(self, architecture: Architecture, batch_size: int) -> None:
        later_units = architecture.units - architecture.dense_inputs
        self._group = min(_group(batch_size, later_units), later_units)
        self._probing = probing_program(architecture, 2 * self._group * batch_size)
        self.session = Session(self._probing.program)

    def slopes(
        self, given: Mapping[str, Array], batch: Array, objective: LogitLoss, targets: Targets
    ) -> list[Array]:
        """At the weights that are packed in `session`."""
        session, probing, rows = self.session, self._probing, len(batch)
        session.give({**given, "order": np.tile(batch, 2 * self._group)})
        session.run(rows)
        logits = session.view(probing.logits)[:, : objective.outputs]
        unchanged = [
            [(view, view[:rows].copy()) for view in map(session.view, buffers)]
            for buffers in probing.carried
        ]
        outputs = [session.view(y.data.by_row) for y in probing.outputs]
        columns = [np.r_[element_columns(y)] for y in probing.outputs]
        values = [y[:rows, own] for y, own in zip(outputs, columns, strict=True)]

        def slopes_of(layer: int) -> Array:
            def logits_after(chosen: Array, nudged: Array) -> Array:
                for view, original in unchanged[layer]:
                    view[: nudged.size].reshape(-1, *original.shape)[:] = original
                _write_nudged(outputs[layer][: nudged.size], columns[layer][chosen], nudged)
                session.run(nudged.size, phase_starts=session.program.phase_starts[layer + 1 :])
                return logits[: nudged.size]

            return _slopes(values[layer], self._group, logits_after, objective, targets)

        return [slopes_of(layer) for layer in range(len(outputs))]
