"""AdaGrad (Duchi, Hazan and Singer, 2011)."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from downslope._checks import Array, number
from downslope.descent.rules.optimizer import Optimizer, StepFormula
from downslope.descent.schedules import LearningRate


def adagrad_step(
    x: Any, gradient: Any, sum_of_squares: Any, rate: Any, kept: Any, epsilon: Any
) -> tuple[Any, ...]:
    sum_of_squares = sum_of_squares + gradient * gradient
    return kept * x - rate * gradient / (sum_of_squares**0.5 + epsilon), sum_of_squares


@dataclass(frozen=True)
class AdaGrad(Optimizer):
    """Steps that shrink with all the gradients so far.

    h ← h + g², then x ← (1 − rate · λ)x − rate · g / (√h + ε).
    """

    learning_rate: LearningRate = 0.01
    epsilon: float = 1e-10
    weight_decay: float = 0.0

    formula = StepFormula("adagrad", adagrad_step, ("sum_of_squares",))

    def __post_init__(self) -> None:
        super().__post_init__()
        number(self.epsilon, "epsilon", above=0)

    def _own_coefficients(self, updates: Array) -> Mapping[str, Any]:
        return {"epsilon": self.epsilon}
