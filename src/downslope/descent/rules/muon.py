"""Muon (Jordan and others, 2024), scaled so that Adam's rates suit it (Liu and others, 2025)."""

import functools
from dataclasses import dataclass
from typing import Any

from downslope._checks import number, whole_number
from downslope.descent.rules.adam import Adam, adam_step
from downslope.descent.rules.optimizer import StepFormula, normalized
from downslope.descent.schedules import LearningRate

# Five steps of s ← as + bs³ + cs⁵ bring every singular value above 0.002 to between 0.68 and 1.21.
_NEWTON_SCHULZ = 3.4445, -4.7750, 2.0315
_MOST_STEPS = 100
_ADAM_STEP_SIZE = 0.2  # the usual root mean square of Adam's step, in units of the rate


def orthogonalized(matrix: Any, steps: int) -> Any:
    """The matrix with the same singular vectors, and singular values near 1."""
    is_wide = matrix.shape[0] < matrix.shape[1]
    x = normalized(matrix.T if is_wide else matrix)
    a, b, c = _NEWTON_SCHULZ
    for _ in range(steps):
        gram = x.T @ x
        x = a * x + x @ (b * gram + c * (gram @ gram))
    return x.T if is_wide else x


@functools.cache
def _formula(ns_steps: int) -> StepFormula:
    def muon_step(
        x: Any, gradient: Any, mean: Any, square: Any, rate: Any, kept: Any, share: Any, *_: Any
    ) -> tuple[Any, ...]:
        mean = mean + share * (gradient - mean)
        direction = orthogonalized(mean + share * (gradient - mean), ns_steps)
        return kept * x - rate * (_ADAM_STEP_SIZE * max(x.shape) ** 0.5 * direction), mean, square

    return StepFormula("muon", adam_step, ("mean", "square"), muon_step)


@dataclass(frozen=True)
class Muon(Adam):
    """Orthogonalised momentum for matrices, and Adam for everything else.

    For an r × c matrix, m ← β₁m + (1 − β₁)g. Then O is β₁m + (1 − β₁)g with its singular values
    brought near 1 by `ns_steps` Newton–Schulz steps, and x ← (1 − rate · λ)x − rate · 0.2
    √max(r, c) · O. In a network, the last weights and those of sparse inputs take Adam's steps too.
    """

    learning_rate: LearningRate = 0.005
    beta_1: float = 0.95
    ns_steps: int = 5

    def __post_init__(self) -> None:
        super().__post_init__()
        number(whole_number(self.ns_steps, "ns_steps"), "ns_steps", at_most=_MOST_STEPS)

    @property
    def formula(self) -> StepFormula:  # type: ignore[override]
        return _formula(self.ns_steps)
