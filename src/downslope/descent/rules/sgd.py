"""Gradient descent, plain or with momentum."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from downslope._checks import Array, InputError, number
from downslope.descent.rules.optimizer import Optimizer, StepFormula
from downslope.descent.schedules import LearningRate


def plain_step(x: Any, gradient: Any, rate: Any, kept: Any) -> tuple[Any, ...]:
    return (kept * x - rate * gradient,)


def momentum_step(
    x: Any,
    gradient: Any,
    velocity: Any,
    rate: Any,
    kept: Any,
    momentum: Any,
    of_gradient: Any,
    of_velocity: Any,
) -> tuple[Any, ...]:
    velocity = momentum * velocity + gradient
    return kept * x - rate * (of_gradient * gradient + of_velocity * velocity), velocity


PLAIN = StepFormula("plain", plain_step)
_MOMENTUM = StepFormula("momentum", momentum_step, ("velocity",))


@dataclass(frozen=True)
class SGD(Optimizer):
    """Gradient descent: x ← x − rate · g.

    With momentum μ: v ← μv + g, then x ← x − rate · v, or x − rate · (g + μv) if `nesterov`.
    `weight_decay` λ first multiplies x by 1 − rate · λ.
    """

    learning_rate: LearningRate
    momentum: float = 0.0
    nesterov: bool = False
    weight_decay: float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        number(self.momentum, "momentum", at_least=0, below=1)
        if self.nesterov and not self.momentum:
            raise InputError("nesterov=True needs a momentum above 0, such as momentum=0.9")

    @property
    def formula(self) -> StepFormula:
        return _MOMENTUM if self.momentum else PLAIN

    def _own_coefficients(self, updates: Array) -> Mapping[str, Any]:
        return {
            "momentum": self.momentum,
            "of_gradient": 1 if self.nesterov else 0,
            "of_velocity": self.momentum if self.nesterov else 1,
        }
