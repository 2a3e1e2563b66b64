"""Learning-rate schedules: the rate as a function of the step."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from downslope._checks import Array, number, whole_number


class Schedule(ABC):
    """A rate for each step of a run whose length is known only when it starts."""

    @abstractmethod
    def rates(self, steps: Array, total: int) -> Array:
        """The rates at `steps`, counted from 0, in a run of `total` steps."""


LearningRate: TypeAlias = float | Schedule | Callable[[int], float]


@dataclass(frozen=True)
class CosineDecay(Schedule):
    """Half a cosine wave, from `initial` at the first step down to `final` at the end."""

    initial: float
    final: float = 0.0

    def __post_init__(self) -> None:
        number(self.initial, "the initial rate", above=0)
        number(self.final, "the final rate", at_least=0)

    def rates(self, steps: Array, total: int) -> Array:
        return self.final + (self.initial - self.final) * _falling(steps / total)


@dataclass(frozen=True)
class OneCycle(Schedule):
    """A straight rise to `peak` over the first `warmup` share of the run, then a cosine to 0."""

    peak: float
    warmup: float = 0.1

    def __post_init__(self) -> None:
        number(self.peak, "the peak rate", above=0)
        number(self.warmup, "warmup", at_least=0, below=1)

    def rates(self, steps: Array, total: int) -> Array:
        top = self.warmup * total
        rising: Array = (steps + 1) / (top + 1)
        return self.peak * np.where(steps < top, rising, _falling((steps - top) / (total - top)))


@dataclass(frozen=True)
class ExponentialDecay(Schedule):
    """initial · factor^(step / every)."""

    initial: float
    factor: float
    every: int = 1

    def __post_init__(self) -> None:
        number(self.initial, "the initial rate", above=0)
        number(self.factor, "factor", above=0)
        whole_number(self.every, "every")

    def rates(self, steps: Array, total: int) -> Array:
        return self.initial * self.factor ** (steps / self.every)


@dataclass(frozen=True)
class StepDecay(ExponentialDecay):
    """initial · factor^⌊step / every⌋."""

    def rates(self, steps: Array, total: int) -> Array:
        return super().rates(steps - steps % self.every, total)


def rates_at(learning_rate: LearningRate, steps: Array, total: int) -> Array:
    """The rates at `steps`, from a number, a schedule or a plain function of the step."""
    if isinstance(learning_rate, Schedule):
        return learning_rate.rates(steps, total)
    if callable(learning_rate):
        return np.array(
            [
                number(learning_rate(step), f"the learning rate at step {step}", at_least=0)
                for step in steps.tolist()
            ]
        )
    return np.full(len(steps), float(learning_rate))


def _falling(progress: Array) -> Array:
    share: Array = 0.5 + 0.5 * np.cos(np.pi * np.minimum(progress, 1))
    return share
