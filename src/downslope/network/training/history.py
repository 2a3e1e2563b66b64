"""The record of a training run, and the state that another run can go on from."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from downslope._checks import Array
from downslope.descent.curves import Finding
from downslope.storage import from_tree, to_tree

Status: TypeAlias = Literal["running", "finished", "stopped", "interrupted", "diverged"]


class KeptWeights(NamedTuple):
    """Copies of `Network.values` that a run keeps beside those it trains. None is ever changed."""

    average: Array | None = None
    best: Array | None = None  # on the validation rows
    best_score: float = -np.inf
    latest: Array | None = None  # once the network has been given the average or the best instead
    # To go back to after a blow-up: those with which an epoch opened at the lowest loss.
    fallback: Array | None = None
    fallback_loss: float = np.inf
    fallback_epoch: int = 0


class TrainingState(NamedTuple):
    """All that the next step depends on, apart from the network."""

    rule: str
    rule_state: dict[str, Array]  # each in the order of `Network.parameters`
    updates: int
    generator: dict[str, Any]  # the state of the shuffling
    kept: KeptWeights | None = None  # needed only to resume the same run


class _SavedHistory(NamedTuple):
    """The attributes of a `History` that a file holds."""

    steps_per_epoch: int
    loss: Array
    learning_rate: Array
    epoch_loss: list[float]
    validation_loss: list[float]
    metrics: dict[str, list[float]]
    validation_metrics: dict[str, list[float]]
    validation_score: list[float]
    best_epoch: int
    status: Status
    outcome: str
    findings: list[Finding]
    state: TrainingState | None


@dataclass(repr=False, eq=False)
class History:
    """What `train` returns, and what a callback sees after each epoch."""

    steps_per_epoch: int
    epoch_loss: list[float] = field(default_factory=list)
    validation_loss: list[float] = field(default_factory=list)
    metrics: dict[str, list[float]] = field(default_factory=dict)
    validation_metrics: dict[str, list[float]] = field(default_factory=dict)
    validation_score: list[float] = field(default_factory=list)  # `monitor`; higher is better
    best_epoch: int = 0  # whose weights the run keeps, counted from 1
    status: Status = "running"
    outcome: str = ""
    interruption: KeyboardInterrupt | None = None  # for a caller that wants to raise it again
    _steps: Array = field(default_factory=lambda: np.empty((2, 0)))  # losses, rates; spare room
    _count: int = 0
    _findings: list[Finding] = field(default_factory=list)
    _refine: Callable[[list[Finding]], list[Finding]] | None = None
    _state: TrainingState | Callable[[], TrainingState] | None = None

    def record(self, losses: Array, rates: Array) -> None:
        start, end = self._count, self._count + len(losses)
        if end > self._steps.shape[1]:
            grown = np.empty((2, max(2 * start, end)))
            grown[:, :start] = self._steps[:, :start]
            self._steps = grown
        self._steps[0, start:end], self._steps[1, start:end] = losses, rates
        self._count = end

    @property
    def loss(self) -> Array:
        """The loss of each step's mini-batch, before that step's update."""
        return self._steps[0, : self._count]

    @property
    def learning_rate(self) -> Array:
        """The rate of each step."""
        return self._steps[1, : self._count]

    @property
    def epochs(self) -> int:
        """How many epochs are complete."""
        return len(self.epoch_loss)

    def report(
        self,
        findings: list[Finding],
        refine: Callable[[list[Finding]], list[Finding]] | None = None,
    ) -> None:
        """Set the findings. `refine` is costly, so it runs only if someone reads them."""
        self._findings, self._refine = findings, refine

    @property
    def findings(self) -> list[Finding]:
        """What went wrong, if anything did."""
        if self._refine is not None:
            self.report(self._refine(self._findings))
        return self._findings

    @property
    def message(self) -> str:
        """The outcome and the findings, in plain sentences."""
        return " ".join([self.outcome, *map(str, self.findings)])

    @property
    def state(self) -> TrainingState | None:
        """Pass this as `state=` to train on with the same moments. None after a divergence."""
        return self._state() if callable(self._state) else self._state

    @state.setter
    def state(self, state: TrainingState | Callable[[], TrainingState] | None) -> None:
        self._state = state

    def compacted(self) -> "History":
        """This record, with no hold on the training rows or on the weights that resuming needs."""
        state = self.state
        return replace(
            self, interruption=None, _refine=None, _state=state and state._replace(kept=None)
        )

    def to_tree(self) -> dict[str, Any]:
        """A snapshot as plain data, which later epochs do not change."""
        parts = (getattr(self, name) for name in _SavedHistory._fields)
        tree: dict[str, Any] = to_tree(_SavedHistory(*parts))
        return tree

    @classmethod
    def from_tree(cls, tree: Mapping[str, Any]) -> "History":
        parts = from_tree(_SavedHistory, tree)._asdict()
        losses, rates = parts.pop("loss"), parts.pop("learning_rate")
        history = cls(_findings=parts.pop("findings"), _state=parts.pop("state"), **parts)
        history.record(losses, rates)
        return history

    def __reduce__(self) -> tuple[Any, ...]:
        return History.from_tree, (self.to_tree(),)

    def __repr__(self) -> str:
        return f"History({self.status}, {self._count} steps: {self.message})"
