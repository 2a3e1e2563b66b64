"""The defaults: how to build and train the networks for a table of a given size."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from downslope.descent.rules import SGD, Adam, Optimizer
from downslope.descent.schedules import LearningRate, OneCycle


class Shape(NamedTuple):
    """All that the defaults may know about the data."""

    rows: int
    numbers: int
    sparse_width: int
    entries: float  # sparse ones in a row
    outputs: int
    regression: bool
    pixels: bool


@dataclass(frozen=True)
class Recipe:
    """One network and its training. The names are those of the estimators' parameters."""

    hidden_layer_sizes: tuple[int, ...]
    activation: str
    embedding_bins: int
    learning_rate_init: float
    batch_size: int
    max_iter: int
    weight_decay: float
    dropout: float
    label_smoothing: float
    weight_averaging: float
    sparsity: float = 0.0
    n_iter_no_change: int | None = None
    solver: str = "adam"
    learning_rate: str = "cycle"
    momentum: float = 0.9
    beta_1: float = 0.9
    beta_2: float = 0.95

    def optimizer(self, slowdown: float = 1.0) -> Optimizer:
        peak = self.learning_rate_init / slowdown
        rate: LearningRate = OneCycle(peak) if self.learning_rate == "cycle" else peak
        if self.solver == "sgd":
            return SGD(rate, self.momentum, self.momentum > 0, self.weight_decay)
        return Adam(rate, self.beta_1, self.beta_2, weight_decay=self.weight_decay)


def for_increments(recipe: Recipe, choices: Mapping[str, Any]) -> Recipe:
    """One epoch of `partial_fit`. With no end in sight, the rate is steady, and so lower."""
    steady = choices.get("learning_rate_init", recipe.learning_rate_init / 3)
    return replace(
        recipe,
        max_iter=1,
        learning_rate="constant",
        learning_rate_init=steady,
        weight_averaging=0.0,
    )


class Plan(NamedTuple):
    recipes: list[Recipe]  # rivals, to be told apart on validation rows
    networks: int
    validation_fraction: float


def plan_for(shape: Shape, choices: Mapping[str, Any]) -> Plan:
    return Plan([Recipe((128, 128), "silu", 16, 0.003, 128, 40, 0.02, 0.1, 0.0, 0.0)], 4, 0.1)
