"""What every update rule has: a formula, named state, and coefficients for each step."""

import functools
import inspect
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from downslope._checks import Array, number
from downslope.descent.schedules import LearningRate, Schedule, rates_at

Step = Callable[..., tuple[Any, ...]]


@dataclass(frozen=True)
class StepFormula:
    """`step(x, gradient, *state, rate, kept, *coefficients)` returns the new x and state.

    It is plain arithmetic, so it runs as it stands on floats, on NumPy arrays and on the engine's
    vector registers. `kept` is the share of x that weight decay leaves. State starts at zero.

    A rule that looks at shapes also has a `matrix_step` with the same arguments. It gets whole
    matrices, and may use `+`, `-`, `@`, `.T`, `.shape`, `normalized` and products with numbers.
    """

    name: str  # stored beside the state, in model files
    step: Step
    state_names: tuple[str, ...] = ()
    matrix_step: Step | None = None

    @functools.cached_property
    def coefficient_names(self) -> tuple[str, ...]:
        return tuple(inspect.signature(self.step).parameters)[2 + len(self.state_names) :]

    def takes_as_matrix(self, shape: Sequence[int]) -> bool:
        """Whether `matrix_step` serves an array, whose last axis then gives the columns."""
        return bool(self.matrix_step and shape and min(math.prod(shape[:-1]), shape[-1]) > 1)

    def flat_step(self, shapes: Sequence[Sequence[int]]) -> Step:
        """The step on a flat vector that holds arrays of these `shapes`, one after another."""
        ends = np.cumsum([math.prod(shape) for shape in shapes]).tolist()
        matrices = [
            (slice(end - math.prod(shape), end), shape[-1])
            for shape, end in zip(shapes, ends, strict=True)
            if self.takes_as_matrix(shape)
        ]
        count = 2 + len(self.state_names)

        def step(*arguments: Any) -> tuple[Any, ...]:
            assert self.matrix_step is not None
            results = self.step(*arguments)
            for span, columns in matrices:
                parts = (array[span].reshape(-1, columns) for array in arguments[:count])
                stepped = self.matrix_step(*parts, *arguments[count:])
                for result, matrix in zip(results, stepped, strict=True):
                    result[span] = matrix.ravel()
            return results

        return step if matrices else self.step


@functools.singledispatch
def normalized(matrix: Any) -> Any:
    """A matrix divided by its Frobenius norm; zeros stay zeros."""
    scaled = matrix / max(abs(matrix).max(), np.finfo(float).tiny)  # Squares must not overflow.
    return scaled / (np.linalg.norm(scaled) or 1)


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
    def formula(self) -> StepFormula: ...

    @abstractmethod
    def _own_coefficients(self, updates: Array) -> Mapping[str, Any]:
        """The formula's coefficients by name, for the updates with these numbers, from 1."""

    @property
    def rule(self) -> str:
        return self.formula.name

    @property
    def state_names(self) -> tuple[str, ...]:
        return self.formula.state_names

    def coefficients(self, steps: Array, total: int, earlier: int = 0) -> Array:
        """One row for each of `steps` in a run of `total`; the first column is the rate.

        `earlier` counts the updates that the state saw before this run began.
        """
        rates = rates_at(self.learning_rate, steps, total)
        columns = {"rate": rates, "kept": 1 - rates * self.weight_decay}
        columns |= self._own_coefficients(earlier + steps + 1)
        names = self.formula.coefficient_names
        table = np.empty((len(steps), len(names)))
        for index, name in enumerate(names):
            table[:, index] = columns[name]
        return table
