"""Muon (Jordan and others, 2024), scaled so that Adam's rates suit it (Liu and others, 2025)."""

from dataclasses import dataclass
from typing import Any

from downslope.descent.rules.adam import Adam, adam_step
from downslope.descent.rules.optimizer import Formula, normalized
from downslope.descent.schedules import LearningRate

# Five rounds of s ← as + bs³ + cs⁵ bring every singular value above 0.002 to between 0.68 and 1.21.
_NEWTON_SCHULZ, _ROUNDS = (3.4445, -4.7750, 2.0315), 5
_ADAM_STEP_SIZE = 0.2  # the usual root mean square of Adam's step, in units of the rate


def orthogonalized(matrix: Any) -> Any:
    """The matrix with the same singular vectors, and singular values near 1."""
    is_wide = matrix.shape[0] < matrix.shape[1]
    x = normalized(matrix.T if is_wide else matrix)
    a, b, c = _NEWTON_SCHULZ
    for _ in range(_ROUNDS):
        gram = x.T @ x
        x = a * x + x @ (b * gram + c * (gram @ gram))
    return x.T if is_wide else x


def muon_step(
    x: Any, gradient: Any, mean: Any, square: Any, rate: Any, kept: Any, mean_share: Any, *_: Any
) -> tuple[Any, ...]:
    mean = mean + mean_share * (gradient - mean)
    direction = orthogonalized(mean + mean_share * (gradient - mean))
    return kept * x - rate * (_ADAM_STEP_SIZE * max(x.shape) ** 0.5 * direction), mean, square


@dataclass(frozen=True)
class Muon(Adam):
    """Orthogonalised momentum for matrices, and Adam for everything else.

    For an r × c matrix, m ← β₁m + (1 − β₁)g. Then O is β₁m + (1 − β₁)g with its singular values
    brought near 1, and x ← (1 − rate · λ)x − rate · 0.2 √max(r, c) · O. In a network, the last
    weights and those of sparse inputs take Adam's steps too.
    """

    learning_rate: LearningRate = 0.005
    beta_1: float = 0.95

    formula = Formula("muon", adam_step, ("mean", "square"), muon_step)
