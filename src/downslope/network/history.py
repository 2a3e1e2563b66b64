"""The record of a training run."""

from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np

from downslope._checks import Array
from downslope.descent.curves import Finding


class TrainingState(NamedTuple):
    """All that the next step depends on, apart from the weights."""

    rule: str
    moments: Array  # one row for each of the rule's moments, in the order of `Network.parameters`
    updates: int
    generator: dict[str, Any]  # the state of the shuffling


@dataclass(repr=False, eq=False)
class History:
    """What `train` returns, and what a callback sees after each epoch."""

    steps_per_epoch: int
    epoch_loss: list[float] = field(default_factory=list)
    validation_loss: list[float] = field(default_factory=list)
    status: Literal["running", "finished", "stopped", "interrupted", "diverged"] = "running"
    message: str = ""
    findings: list[Finding] = field(default_factory=list)
    _steps: list[Array] = field(default_factory=lambda: [np.empty((2, 0))])
    _state: TrainingState | Callable[[], TrainingState] | None = None

    def record(self, losses: Array, rates: Array) -> None:
        self._steps.append(np.array((losses, rates)))

    def _joined(self, row: int) -> Array:
        if len(self._steps) > 1:
            self._steps = [np.concatenate(self._steps, axis=1)]
        values: Array = self._steps[0][row]
        return values

    @property
    def loss(self) -> Array:
        """The loss of each step's mini-batch, before that step's update."""
        return self._joined(0)

    @property
    def learning_rate(self) -> Array:
        """The rate of each step."""
        return self._joined(1)

    @property
    def epochs(self) -> int:
        """How many epochs are complete."""
        return len(self.epoch_loss)

    @property
    def state(self) -> TrainingState | None:
        """Pass this as `state=` to train on with the same moments. None after a divergence."""
        return self._state() if callable(self._state) else self._state

    @state.setter
    def state(self, state: TrainingState | Callable[[], TrainingState] | None) -> None:
        self._state = state

    def __getstate__(self) -> dict[str, Any]:
        """A snapshot as plain data, for pickles and model files alike."""
        state = self.state
        return {
            "steps_per_epoch": self.steps_per_epoch,
            "epoch_loss": np.array(self.epoch_loss),
            "validation_loss": np.array(self.validation_loss),
            "status": self.status,
            "message": self.message,
            "findings": [asdict(finding) for finding in self.findings],
            "loss": self.loss,
            "learning_rate": self.learning_rate,
            "state": state and state._asdict(),
        }

    def __setstate__(self, tree: Mapping[str, Any]) -> None:
        self.steps_per_epoch = tree["steps_per_epoch"]
        self.epoch_loss = tree["epoch_loss"].tolist()
        self.validation_loss = tree["validation_loss"].tolist()
        self.status, self.message = tree["status"], tree["message"]
        self.findings = [Finding(**finding) for finding in tree["findings"]]
        self._steps = [np.array((tree["loss"], tree["learning_rate"]))]
        self._state = tree["state"] and TrainingState(**tree["state"])

    @classmethod
    def from_tree(cls, tree: Mapping[str, Any]) -> "History":
        history = cls(0)
        history.__setstate__(tree)
        return history

    def __repr__(self) -> str:
        return f"History({self.status}, {len(self.loss)} steps: {self.message})"
