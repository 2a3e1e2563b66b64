"""The defaults: how to build and train the networks for a table of a given size."""

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from downslope.descent.rules import SGD, Adam, Optimizer
from downslope.descent.schedules import LearningRate, OneCycle

_MOST_RAMPS = 1200
_WORK_AT_1000_ROWS = 1e11  # floating-point operations: about a second on two cores
_FEW_ENOUGH_FOR_SEVERAL = 500_000  # rows; past this, averaging networks gains little
_SIZES = ("hidden_layer_sizes", "embedding_bins")


class Shape(NamedTuple):
    """All that the defaults may know about the data."""

    rows: int
    numbers: int
    sparse_width: int
    entries: float  # sparse ones in a row
    outputs: int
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
        sparsity=choices.get("sparsity", 0.0),  # Its default suits a table of known size.
        weight_averaging=0.0,
    )


class Plan(NamedTuple):
    recipes: list[Recipe]  # rivals, to be told apart on validation rows
    networks: int
    validation_fraction: float


def plan_for(shape: Shape, choices: Mapping[str, Any]) -> Plan:
    """The defaults. `choices` are the user's own settings, which some of the defaults follow."""
    rows = shape.rows
    batch = int(_clip(2 ** round(math.log2(2 * rows**0.5)), 32, 256 if rows < 200_000 else 512))
    plan = _for_pixels(shape, batch) if shape.pixels else _for_a_table(shape, batch, choices)
    if choices.get("solver") == "sgd":
        # The lasso's strength is set in units of Adam's steps.
        recipes = [
            replace(r, learning_rate_init=0.05, weight_decay=0.001, sparsity=0.0)
            for r in plan.recipes
        ]
        return plan._replace(recipes=recipes)
    return plan


def _clip(value: float, low: float, high: float) -> float:
    return min(max(value, low), high)


def _for_pixels(shape: Shape, batch: int) -> Plan:
    """Every pixel matters a little, so wide layers, with no embeddings and no selection."""
    recipe = Recipe(
        hidden_layer_sizes=(192, 192),
        activation="gelu",
        embedding_bins=0,
        learning_rate_init=0.005,
        batch_size=batch,
        max_iter=round(_clip(14 * (60_000 / shape.rows) ** 0.4, 1, 100)),
        weight_decay=0.05,
        dropout=0.1,
        label_smoothing=0.1,
        weight_averaging=0.0,
    )
    return Plan([recipe], 1 if shape.rows > 10_000 else 2, min(0.1, 1000 / shape.rows))


def _for_a_table(shape: Shape, batch: int, choices: Mapping[str, Any]) -> Plan:
    """Two rivals: one can follow any column's bumps, the other is smooth and uses few columns."""
    rows = shape.rows
    epochs = round(_clip(min(70 * (800 / rows) ** 0.1, 52 * (16_000 / rows) ** 0.6), 1, 100))
    epochs = choices.get("max_iter", epochs)
    # A useless input's gradients average out to about this share of their size. The lasso acts
    # once an epoch, so it needs enough epochs for the network to adapt.
    chance = min(1.0, choices.get("batch_size", batch) / rows) ** 0.5 if epochs >= 15 else 0.0
    bins = min(32, _MOST_RAMPS // max(1, shape.numbers), rows // 10)
    detailed = Recipe(
        hidden_layer_sizes=(64, 128, 128) if shape.outputs <= 64 else (128, 128, 256),
        activation="silu",
        embedding_bins=bins if bins >= 4 and shape.numbers else 0,
        learning_rate_init=0.012,
        batch_size=batch,
        max_iter=epochs,
        weight_decay=0.02,
        dropout=_clip(0.15 * (1000 / rows) ** 0.35, 0, 0.15) if rows < 200_000 else 0.0,
        label_smoothing=0.0,
        weight_averaging=0.1,
        sparsity=0.17 * chance,
        n_iter_no_change=max(10, epochs // 2),
    )
    smooth = replace(detailed, embedding_bins=0, dropout=0.0, sparsity=0.45 * chance)

    work = _work(shape, replace(detailed, **{k: v for k, v in choices.items() if k in _SIZES}))
    affordable = _WORK_AT_1000_ROWS * (rows / 1000) ** 0.8 / work
    fraction = min(0.1 if rows > 2000 else 0.125, 20_000 / rows)
    if rows > _FEW_ENOUGH_FOR_SEVERAL or affordable < 0.5:
        return Plan([detailed], 1, fraction)
    networks = 2 * round(_clip(affordable, 2, 8) / 2)
    return Plan([detailed, smooth], networks, fraction)


def _work(shape: Shape, recipe: Recipe) -> float:
    """Floating-point operations to train one network, or their equivalent in time."""
    dense = shape.numbers * (1 + min(recipe.embedding_bins, 20))
    sizes = [dense + 4 * shape.entries, *recipe.hidden_layer_sizes, shape.outputs]
    in_a_row = 6 * sum(a * b for a, b in itertools.pairwise(sizes))
    return recipe.max_iter * (shape.rows * in_a_row + 1000 * shape.sparse_width * sizes[1])
