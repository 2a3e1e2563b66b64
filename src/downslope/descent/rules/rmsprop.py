"""RMSprop (Tieleman and Hinton, 2012)."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from downslope._checks import Array, number
from downslope.descent.rules.optimizer import Optimizer, StepFormula
from downslope.descent.schedules import LearningRate


def rmsprop_step(
    x: Any, gradient: Any, square: Any, rate: Any, kept: Any, square_share: Any, epsilon: Any
) -> tuple[Any, ...]:
    square = square + square_share * (gradient * gradient - square)
    return kept * x - rate * gradient / (square**0.5 + epsilon), square


@dataclass(frozen=True)
class RMSprop(Optimizer):
    """Steps scaled by the recent size of each gradient.

    v ← ρv + (1 − ρ)g², then x ← (1 − rate · λ)x − rate · g / (√v + ε).
    """

    learning_rate: LearningRate = 0.001
    rho: float = 0.99
    epsilon: float = 1e-8
    weight_decay: float = 0.0

    formula = StepFormula("rmsprop", rmsprop_step, ("square",))

    def __post_init__(self) -> None:
        super().__post_init__()
        number(self.rho, "rho", at_least=0, below=1)
        number(self.epsilon, "epsilon", above=0)

    def _own_coefficients(self, updates: Array) -> Mapping[str, Any]:
        return {"square_share": 1 - self.rho, "epsilon": self.epsilon}
