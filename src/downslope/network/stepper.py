"""Joins a network, a loss and some rows to the engine, and takes steps on them."""

import math
import time
from collections.abc import Mapping
from typing import Any, Generic, TypeAlias, TypeVar

import numpy as np

from downslope._checks import Array, InputError, InputTypeError, one_of
from downslope._compiled.threads import thread_count
from downslope.descent.rules.optimizer import Optimizer, StepFormula
from downslope.engine.driver import BAD_INPUT
from downslope.engine.kernels.sparse import MissedSteps
from downslope.engine.pace import pace_of
from downslope.engine.programs import Architecture, TrainingSetup, training_program
from downslope.engine.session import Session
from downslope.losses.loss import Loss
from downslope.network.differences import Prober, element_columns
from downslope.network.forward import ForwardNetwork
from downslope.network.objective import (
    DEFAULT_LOSS,
    BuiltinLogitLoss,
    DefaultLogitLoss,
    LogitLoss,
    Targets,
    builtin_loss,
)
from downslope.network.own_loss import OwnLogitLoss, OwnLoss, RowFunction
from downslope.network.rows import Rows, given_arrays, refuse_values

AnyLoss: TypeAlias = Loss | OwnLoss | RowFunction
AnyNetwork = TypeVar("AnyNetwork", bound=ForwardNetwork)

MAX_BATCH_UNITS = 4_000_000_000  # batch rows × units


def objective_for(
    loss: object, network: ForwardNetwork, rows: Rows, dtype: np.dtype[Any]
) -> LogitLoss:
    shape = network.n_outputs, network.output, dtype
    if loss is DEFAULT_LOSS:
        return DefaultLogitLoss(*shape)
    if builtin := builtin_loss(loss):
        return BuiltinLogitLoss(builtin, *shape)
    if not (isinstance(loss, OwnLoss) or callable(loss)):
        raise InputTypeError(
            f"loss must be a loss such as downslope.softmax_cross_entropy, or a function of outputs"
            f" and target, not {loss!r}"
        )
    sample = network.logits(rows._replace(subset=rows.indices(0, 8)))
    return OwnLogitLoss(loss if isinstance(loss, OwnLoss) else OwnLoss(loss), *shape, sample)


class Stepper(Generic[AnyNetwork]):
    """Works on its own copy of the network's values, from `load` until `unload`.

    Call `use` first. With a bare formula for an optimiser, there is no dropout or augmentation.
    """

    def __init__(
        self,
        network: AnyNetwork,
        rows: Rows,
        loss: object,
        batch_size: int,
        optimizer: Optimizer | StepFormula,
        gradient: str = "backprop",
        dropout: float = 0.0,
        threads: int | None = None,
    ) -> None:
        one_of(gradient, "gradient", ("backprop", "numerical"))
        self.network, self.batch_size = network, batch_size
        self._threads, self._dropout, self._is_numerical = threads, dropout, gradient == "numerical"
        self._is_learning = isinstance(optimizer, Optimizer)
        self._formula = optimizer.formula if isinstance(optimizer, Optimizer) else optimizer
        # float32 would leave differences with three digits or fewer.
        self.dtype = np.dtype(np.float64) if self._is_numerical else network.dtype
        architecture = network.architecture(rows.numbers.dtype, rows, self.dtype, dropout)
        self.is_random = self._is_learning and architecture.is_random
        self._refuse_misfits(architecture)
        self.objective = objective_for(loss, network, rows, self.dtype)
        # A power of two, so that runs on like rows share a program.
        self._entries = 1 << int(rows.entries_in_a_row).bit_length() >> 1
        self._limit = np.empty(1)
        self._key: object = None

    def _refuse_misfits(self, architecture: Architecture) -> None:
        if not len(self.network.parameters):
            raise InputError("the network has no parameters to learn; add a layer such as Dense")
        if self.batch_size * architecture.units > MAX_BATCH_UNITS:
            raise InputError(f"a batch of {self.batch_size:,} rows is too large for this network")
        if self._is_numerical and self.is_random:
            raise InputError('dropout and augmentation need gradient="backprop"')
        if self._is_numerical and (mixer := self.network.structure.row_mixer):
            raise InputError(
                f"{type(mixer).__name__} makes each row depend on the others in its batch, so it"
                ' needs gradient="backprop"'
            )

    def use(self, rows: Rows, targets: Targets) -> None:
        """Take the next steps on these rows."""
        self.rows, self.targets = rows, targets
        self._given = given_arrays(rows, self.network.features, self.dtype)
        stored = self._given["numbers"].dtype
        architecture = self.network.architecture(stored, rows, self.dtype, self._dropout)
        training = TrainingSetup(
            self.batch_size,
            self._formula,
            scoring=None if self._is_numerical else self.objective.scoring(targets),
            is_numerical=self._is_numerical,
            is_learning=self._is_learning,
            entries_in_a_row=self._entries,
        )
        if self._key != (architecture, training):
            self._start_session(architecture, training)
        losses = self.objective.given_arrays(targets, self.batch_size)
        self._session.give({**self._given, **losses, "limit": self._limit})

    def _start_session(self, architecture: Architecture, training: TrainingSetup) -> None:
        """Rows that are stored in another way need another program, which takes over the state."""
        earlier = (self._values(), self.rule_state) if self._key else None
        self._key = architecture, training
        self._plan = plan = training_program(architecture, training)
        threads = (
            min(plan.most_threads, thread_count(self._threads)) if plan.most_threads > 1 else 1
        )
        self._session = Session(plan.program, threads)
        self._pace = pace_of(self._key, plan.step_work, threads)
        self._missed = MissedSteps(self._formula) if plan.skips_idle_inputs else None
        self._prober = Prober(architecture, self.batch_size) if self._is_numerical else None
        self._in_python = training.scoring is None
        if self._in_python:
            view = self._session.view
            self._logits = view(plan.logits)[:, : self.objective.outputs]
            self._row_losses = view(plan.row_losses)[:, 0]
            self._gradients = [(view(dy.data.by_row), element_columns(dy)) for dy in plan.gradients]
        if earlier:
            self._session.pack(earlier[0])
            self.rule_state = earlier[1]

    @property
    def steps_in_a_call(self) -> int:
        return self._pace.steps

    def _catch_up(self) -> None:
        if self._missed and self._missed.count:
            self._session.give(self._missed.settled())
            self._session.run(1, phase_starts=self._plan.program.closing_starts)

    def _values(self, level: int = 0) -> Array:
        self._catch_up()
        flat = np.empty(len(self.network.parameters if level else self.network.values), self.dtype)
        self._are_finite = self._session.unpack(flat, level)
        return flat

    @property
    def rule_state(self) -> dict[str, Array]:
        """Each part of the rule's state, in the order of the network's parameters."""
        names = self._formula.state_names
        return {name: self._values(level) for level, name in enumerate(names, 1)}

    @rule_state.setter
    def rule_state(self, state: Mapping[str, Array]) -> None:
        self._catch_up()
        for level, name in enumerate(self._formula.state_names, 1):
            self._session.pack(state[name], level)

    def reset_rule_state(self) -> None:
        zeros = np.zeros(len(self.network.parameters), self.dtype)
        self.rule_state = dict.fromkeys(self._formula.state_names, zeros)

    def load(self) -> None:
        self._catch_up()
        if not self._session.pack(self.network.values):
            raise InputError("the network's parameters contain NaN or infinite values")

    def unload(self) -> Array | None:
        """The values as they now stand, or None if the network could not hold them."""
        values, finite = self._values(), self._are_finite
        if finite and self.dtype != self.network.dtype:
            finite = abs(values).max() < np.finfo(self.network.dtype).max
        return values if finite else None

    def run(
        self,
        order: Array,
        coefficients: Array,
        losses: Array,
        limit: float = math.inf,
        key: int = 0,
    ) -> tuple[int, bool]:
        """Take up to one step for each row of `coefficients`, on the rows in `order`.

        Returns how many were taken, and whether the next one's loss passed `limit`.
        """
        session, size, started = self._session, self.batch_size, time.perf_counter()
        order = np.ascontiguousarray(order[: len(coefficients) * size], np.int64)
        self._limit[0] = limit
        session.give({"order": order, "coefficients": coefficients, "losses": losses})
        if self._missed:
            session.give(self._missed.given(coefficients))

        def fill_in(step: int) -> None:
            self._fill_in(order[step * size : (step + 1) * size])

        shares = session.shares if self._pace.wants_team(len(coefficients)) else 1
        pause = (self._plan.pause, fill_in) if self._in_python else None
        done, halt = session.run(
            len(order), shares=shares, key=key, patience=self._pace.patience, pause=pause
        )
        self._pace.report(shares > 1, done, time.perf_counter() - started)
        if halt == BAD_INPUT:
            refuse_values(self.rows, self.network.features, self.dtype)
        return done, bool(halt)

    def _fill_in(self, batch: Array) -> None:
        """The part of a step that runs in Python: the row losses, and their gradients."""
        count, targets = len(batch), self.targets.take(batch)
        logits = self._logits[:count]
        with np.errstate(all="ignore"):  # A blow-up is reported once, by the run's status.
            self._row_losses[:count] = self.objective.weighted_losses(logits, targets)
            if self._prober:
                self._prober.session.pack(self._values())
                slopes = self._prober.slopes(self._given, batch, self.objective, targets)
            else:
                assert isinstance(self.objective, OwnLogitLoss)
                slopes = [self.objective.slopes(logits, targets)]
            for (gradient, columns), slope in zip(self._gradients, slopes, strict=True):
                if len(targets.weights):
                    weights = targets.weights[:, None]
                    slope = np.where(weights > 0, slope * weights, 0)
                gradient[:count, columns] = slope / count
