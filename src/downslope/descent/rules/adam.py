"""Adam (Kingma and Ba, 2015), with decoupled weight decay (Loshchilov and Hutter, 2019)."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from downslope._checks import Array, number
from downslope.descent.rules.optimizer import Optimizer, StepFormula
from downslope.descent.schedules import LearningRate


def adam_step(
    x: Any,
    gradient: Any,
    mean: Any,
    square: Any,
    rate: Any,
    kept: Any,
    mean_share: Any,
    square_share: Any,
    correction: Any,
    epsilon: Any,
) -> tuple[Any, ...]:
    mean = mean + mean_share * (gradient - mean)
    square = square + square_share * (gradient * gradient - square)
    return kept * x - (rate * correction) * mean / (square**0.5 + epsilon), mean, square


@dataclass(frozen=True)
class Adam(Optimizer):
    """Adam with decoupled weight decay (AdamW).

    m ← β₁m + (1 − β₁)g and v ← β₂v + (1 − β₂)g², then x ← (1 − rate · λ)x − rate · m̂ / (√v̂ + ε),
    where m̂ and v̂ are corrected for their start at zero.
    """

    learning_rate: LearningRate = 0.001
    beta_1: float = 0.9
    beta_2: float = 0.999
    epsilon: float = 1e-8
    weight_decay: float = 0.0

    formula = StepFormula("adam", adam_step, ("mean", "square"))

    def __post_init__(self) -> None:
        super().__post_init__()
        number(self.beta_1, "beta_1", at_least=0, below=1)
        number(self.beta_2, "beta_2", at_least=0, below=1)
        number(self.epsilon, "epsilon", above=0)

    def _own_coefficients(self, updates: Array) -> Mapping[str, Any]:
        # Both corrections fold into the rate and ε, which saves two divisions for each weight.
        root = (1 - float(self.beta_2) ** updates) ** 0.5
        return {
            "mean_share": 1 - self.beta_1,
            "square_share": 1 - self.beta_2,
            "correction": root / (1 - float(self.beta_1) ** updates),
            "epsilon": self.epsilon * root,
        }
