"""Joins a network, a loss and some rows to the engine, and takes steps on them."""

import math
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from downslope._checks import Array, one_of
from downslope.descent.rules import Optimizer
from downslope.losses.loss import Loss
from downslope.network import differences
from downslope.network.engine import session, steps
from downslope.network.engine.layout import Architecture, split_layers
from downslope.network.engine.session import Session
from downslope.network.engine.updates import GRADIENT, RULES
from downslope.network.objective import BuiltinObjective, Objective, Targets, builtin_loss
from downslope.network.own_loss import OwnLoss, OwnObjective, RowFunction
from downslope.network.rows import Rows, refuse_values, source_of

if TYPE_CHECKING:
    from downslope.network.network import Network

AnyLoss: TypeAlias = Loss | OwnLoss | RowFunction

MAX_SIGNALS = 4_000_000_000  # batch rows × units


def objective_for(loss: object, network: "Network", rows: Rows, dtype: np.dtype[Any]) -> Objective:
    shape = network.sizes[-1], network.output, dtype
    if builtin := builtin_loss(loss):
        return BuiltinObjective(builtin, *shape)
    if not (isinstance(loss, OwnLoss) or callable(loss)):
        raise TypeError(
            f"loss must be a loss such as downslope.softmax_cross_entropy, or a function of outputs"
            f" and target, not {loss!r}"
        )
    sample = network.logits(rows._replace(subset=rows.indices(0, 8)))
    return OwnObjective(loss if isinstance(loss, OwnLoss) else OwnLoss(loss), *shape, sample)


class Stepper:
    """Works on its own copy of the weights, from `load` until `unload`.

    With no `rule`, a step leaves the weights alone and keeps their gradient.
    """

    def __init__(
        self,
        network: "Network",
        rows: Rows,
        loss: object,
        batch_size: int,
        optimizer: Optimizer | str | None,
        gradient: str = "backprop",
        dropout: float = 0.0,
        threads: int | None = None,
    ) -> None:
        rule = optimizer.rule if isinstance(optimizer, Optimizer) else optimizer
        self.batch_size, self.is_random = batch_size, dropout > 0
        self._state_names = RULES[rule or "plain"].state_names
        one_of(gradient, "gradient", ("backprop", "numerical"))
        if batch_size * (sum(network.sizes) - rows.sparse_width) > MAX_SIGNALS:
            raise ValueError(f"a batch of {batch_size:,} rows is too large for this network")
        self.network, self._numerical = network, gradient == "numerical"
        if self._numerical and dropout:
            raise ValueError('dropout needs gradient="backprop"')
        # float32 would leave differences with three digits or fewer.
        self.dtype = np.dtype(np.float64) if self._numerical else network.dtype
        self.objective = objective_for(loss, network, rows, self.dtype)
        phases: tuple[int, ...] = session.COMPILED_STEP
        if self._numerical:
            phases = session.PYTHON_DELTAS_STEP
        elif isinstance(self.objective, OwnObjective):
            phases = session.PYTHON_LOSS_STEP
        self._in_python = phases != session.COMPILED_STEP
        self.session = Session(
            Architecture(network.sizes, network.activation, self.dtype, rows.sparse_width),
            batch_size,
            rule or "plain",
            phases if rule else (*phases[:-1], GRADIENT),
            entries_in_a_row=rows.entries_in_a_row,
            dropout=dropout,
            threads=threads,
        )
        layers = range(len(network.sizes) - 1)
        self._logits = self.session.matrix(-1, "outputs")
        self._deltas = [self.session.matrix(layer, "deltas") for layer in layers]

    @property
    def steps_in_a_call(self) -> int:
        return self.session.pace.steps

    @property
    def rule_state(self) -> dict[str, Array]:
        state = {
            name: np.empty(len(self.network.parameters), self.dtype) for name in self._state_names
        }
        for packed, flat in zip(self.session.updater.moments, state.values(), strict=True):
            self.session.unpack(packed, flat)
        return state

    @rule_state.setter
    def rule_state(self, state: dict[str, Array]) -> None:
        for packed, name in zip(self.session.updater.moments, self._state_names, strict=True):
            self.session.pack(state[name], packed)

    def reset_rule_state(self) -> None:
        self.session.updater.moments[:] = 0

    def use(self, rows: Rows, targets: Targets) -> None:
        """Take the next steps on these rows."""
        self.rows, self.targets = rows, targets
        self._source = source_of(rows, self.network.features, self.dtype)
        scorer = Objective.scorer if self._in_python else type(self.objective).scorer
        self._scorer = scorer(self.objective, targets, self._logits, self._deltas[-1])

    def load(self) -> None:
        if not self.session.pack(self.network.parameters, self.session.model.weights):
            raise ValueError("the network's parameters contain NaN or infinite values")

    def unload(self) -> Array | None:
        """The parameters as they now stand, or None if the network could not hold them."""
        parameters = np.empty(len(self.network.parameters), self.dtype)
        finite = self.session.unpack(self.session.model.weights, parameters)
        if finite and self.dtype != self.network.dtype:
            finite = abs(parameters).max() < np.finfo(self.network.dtype).max
        return parameters if finite else None

    def run(
        self,
        order: Array,
        coefficients: Array,
        losses: Array,
        limit: float = math.inf,
        key: int = 0,
    ) -> tuple[int, bool]:
        """Take some steps. Returns how many, and whether the next one's loss passed `limit`."""
        done, halt = self.session.run(
            self._source,
            self._scorer,
            order.astype(np.int64, copy=False),
            np.c_[coefficients, np.zeros((len(coefficients), 6 - coefficients.shape[1]))],
            losses,
            limit,
            key,
            self._fill_in if self._in_python else None,
        )
        if halt == steps.BAD_INPUT:
            refuse_values(self.rows, self.network.features, self.dtype)
        return done, bool(halt)

    def _fill_in(self, batch: Array) -> None:
        """The part of a step that runs in Python: the row losses, and the deltas."""
        count, targets = len(batch), self.targets.take(batch)
        logits = self._logits[:count]
        with np.errstate(all="ignore"):  # A blow-up is reported once, by the run's status.
            self.session.row_losses[0, :count] = self.objective.weighted_losses(logits, targets)
            if self._numerical:
                slopes = self._numerical_slopes(logits, targets)
            else:
                assert isinstance(self.objective, OwnObjective)
                slopes = [self.objective.slopes(logits, targets)]
            for deltas, slope in zip(self._deltas[-len(slopes) :], slopes, strict=True):
                if len(targets.weights):
                    weights = targets.weights[:, None]
                    slope = np.where(weights > 0, slope * weights, 0)
                np.divide(slope, count, out=deltas[:count])

    def _numerical_slopes(self, logits: Array, targets: Targets) -> list[Array]:
        parameters = np.empty(len(self.network.parameters))
        self.session.unpack(self.session.model.weights, parameters)
        layers = split_layers(parameters, self.network.sizes)
        # In this mode the forward pass leaves each hidden layer's inputs where its deltas go.
        z = [*(kept[: len(logits)] for kept in self._deltas[:-1]), logits]
        return [
            *(
                differences.hidden_slopes(
                    z[i],
                    z[i + 1],
                    layers[i + 1 :],
                    self.network.activation,
                    self.objective,
                    targets,
                )
                for i in range(len(z) - 1)
            ),
            differences.output_slopes(logits, self.objective, targets),
        ]
