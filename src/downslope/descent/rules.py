"""Update rules, shared by `minimize` and `train`.

Each formula is plain arithmetic, so it runs as it stands on floats, on NumPy arrays and on the
vector registers of the compiled engine. It takes a parameter, its gradient, the rule's moments and
the step's coefficients, and returns the new parameter and moments.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from downslope._checks import Array, number
from downslope.descent.schedules import LearningRate, Schedule, rates_at

COEFFICIENTS = 6
Terms = Sequence[Any]


def plain_step(parameter: Any, gradient: Any, moments: Terms, coefficients: Terms) -> Terms:
    rate, kept = coefficients[:2]
    return (kept * parameter - rate * gradient,)


def momentum_step(parameter: Any, gradient: Any, moments: Terms, coefficients: Terms) -> Terms:
    rate, kept, momentum, of_gradient, of_velocity = coefficients[:5]
    velocity = momentum * moments[0] + gradient
    return kept * parameter - rate * (of_gradient * gradient + of_velocity * velocity), velocity


def adam_step(parameter: Any, gradient: Any, moments: Terms, coefficients: Terms) -> Terms:
    rate, kept, new_mean, new_square, correction, epsilon = coefficients
    mean = moments[0] + new_mean * (gradient - moments[0])
    square = moments[1] + new_square * (gradient * gradient - moments[1])
    return kept * parameter - (rate * correction) * mean / (square**0.5 + epsilon), mean, square


class Rule(NamedTuple):
    """A formula, and how many moments it keeps for each parameter."""

    step: Callable[[Any, Any, Terms, Terms], Terms]
    moments: int


RULES = {
    "plain": Rule(plain_step, 0),
    "momentum": Rule(momentum_step, 1),
    "adam": Rule(adam_step, 2),
}


class Optimizer(ABC):
    """The settings of a rule. It holds no state, so one optimiser can serve many runs."""

    learning_rate: LearningRate
    weight_decay: float

    def __post_init__(self) -> None:
        if not (isinstance(self.learning_rate, Schedule) or callable(self.learning_rate)):
            number(self.learning_rate, "learning_rate", above=0)
        number(self.weight_decay, "weight_decay", at_least=0)

    @property
    @abstractmethod
    def rule(self) -> str:
        """The key of this optimiser's formula in `RULES`."""

    @abstractmethod
    def _own_coefficients(self, updates: Array) -> Terms:
        """The coefficients after the rate and the share of each weight that decay keeps."""

    def coefficients(self, steps: Array, total: int, earlier: int = 0) -> Array:
        """One row for each of `steps` in a run of `total`; the first column is the rate.

        `earlier` counts the updates that the moments saw before this run began.
        """
        rates = rates_at(self.learning_rate, steps, total)
        columns = rates, 1 - rates * self.weight_decay, *self._own_coefficients(earlier + steps + 1)
        table = np.zeros((len(steps), COEFFICIENTS))
        for index, column in enumerate(columns):
            table[:, index] = column
        return table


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
            raise ValueError("nesterov=True needs a momentum above 0, such as momentum=0.9")

    @property
    def rule(self) -> str:
        return "momentum" if self.momentum else "plain"

    def _own_coefficients(self, updates: Array) -> Terms:
        return (self.momentum, 1, self.momentum) if self.nesterov else (self.momentum, 0, 1)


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

    def __post_init__(self) -> None:
        super().__post_init__()
        number(self.beta_1, "beta_1", at_least=0, below=1)
        number(self.beta_2, "beta_2", at_least=0, below=1)
        number(self.epsilon, "epsilon", above=0)

    @property
    def rule(self) -> str:
        return "adam"

    def _own_coefficients(self, updates: Array) -> Terms:
        # Both corrections fold into the rate and ε, which saves two divisions for each weight.
        root = np.sqrt(1 - float(self.beta_2) ** updates)
        correction = root / (1 - float(self.beta_1) ** updates)
        return 1 - self.beta_1, 1 - self.beta_2, correction, self.epsilon * root
