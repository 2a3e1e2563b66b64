"""The defaults for tables, and for images that come as a table of pixels.

The figures in the recipes were tuned together on the table benchmark.
"""

import itertools
import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from downslope._checks import Array
from downslope.estimators.defaults.recipe import Plan, Recipe
from downslope.estimators.defaults.scaling import ColumnSample
from downslope.network import Network
from downslope.network.rows import Features, Rows

_LARGE = 200_000  # rows: enough for larger batches, and to do without dropout
_FEW_ENOUGH_FOR_SEVERAL = 500_000  # rows; past this, averaging networks gains little
_MOST_VALIDATION_ROWS = 20_000  # More would choose the same epoch.

# Bins of the piecewise-linear embedding. The first layer's cost follows their total.
_MOST_BINS, _MOST_BINS_IN_ALL = 32, 1200
_FEWEST_BINS = 4  # Fewer add nothing that the hidden layers cannot learn.
_ROWS_IN_A_BIN = 10

# The lasso, as a multiple of the level to which a useless input's gradients average out.
_DETAILED_LASSO, _SMOOTH_LASSO = 0.17, 0.45
_EPOCHS_FOR_THE_LASSO = 15  # It acts once an epoch, and the network needs time to adapt.

_WORK_AT_1000_ROWS = 1e11  # floating-point operations: about a second on two cores
_WORK_EXPONENT = 0.8  # The budget grows more slowly than the rows: large tables get fewer networks.
_SPARSE_ENTRY_COST = 4  # in dense inputs
_SPARSE_WEIGHT_COST = 1000  # operations in an epoch, for its updates and its copies

# The first layer starts small, so that what it learns soon outweighs its noise; categories and
# embeddings start smaller still, since each is seen in few rows.
_FIRST_LAYER_SCALE, _SPARSE_SCALE, _EMBEDDING_SCALE = 0.6, 0.5, 0.1

# RMSprop and Muon take steps of Adam's size, in which the lasso is measured; these two do not.
_FOR_SOLVER: dict[str, dict[str, Any]] = {
    "sgd": {"learning_rate_init": 0.05, "weight_decay": 0.001, "sparsity": 0.0},
    "adagrad": {"learning_rate_init": 0.1, "weight_decay": 0.002, "sparsity": 0.0},
}


def _clip(value: float, low: float, high: float) -> float:
    return min(max(value, low), high)


class TableDefaults:
    """The `Defaults` for these training rows, or for a larger table that they are a sample of."""

    def __init__(self, rows: Rows, n_outputs: int, seed: int) -> None:
        self._rows, self._n_outputs = rows, n_outputs
        self._columns = rows.numbers.shape[1]
        self._sample = ColumnSample.of(rows.numbers, np.random.default_rng(seed))
        self._features: dict[int, Features] = {}  # by the number of bins

    def plan(self, rows: int, choices: Mapping[str, Any]) -> Plan:
        batch = int(_clip(2 ** round(math.log2(2 * rows**0.5)), 32, 256 if rows < _LARGE else 512))
        if self._sample.are_pixels():
            plan = _plan_for_pixels(rows, batch)
        else:
            plan = self._plan_for_a_table(rows, batch, choices)
        changes = _FOR_SOLVER.get(choices.get("solver", ""), {})
        return plan._replace(recipes=[replace(recipe, **changes) for recipe in plan.recipes])

    def _plan_for_a_table(self, rows: int, batch: int, choices: Mapping[str, Any]) -> Plan:
        """Two rivals: one can follow any column's bumps, the other is smooth and uses few."""
        # Epochs fall slowly with the rows, and faster once an epoch has steps enough.
        epochs = round(_clip(min(70 * (800 / rows) ** 0.1, 52 * (16_000 / rows) ** 0.6), 1, 100))
        epochs = choices.get("max_iter", epochs)
        noise = min(1.0, choices.get("batch_size", batch) / rows) ** 0.5
        lasso = noise if epochs >= _EPOCHS_FOR_THE_LASSO else 0.0
        bins = min(_MOST_BINS, _MOST_BINS_IN_ALL // max(1, self._columns), rows // _ROWS_IN_A_BIN)
        detailed = Recipe(
            hidden_layer_sizes=(64, 128, 128) if self._n_outputs <= 64 else (128, 128, 256),
            activation="silu",
            embedding_bins=bins if bins >= _FEWEST_BINS and self._columns else 0,
            learning_rate_init=0.012,
            batch_size=batch,
            max_iter=epochs,
            weight_decay=0.02,
            dropout=_clip(0.15 * (1000 / rows) ** 0.35, 0, 0.15) if rows < _LARGE else 0.0,
            label_smoothing=0.0,
            weight_averaging=0.1,
            sparsity=_DETAILED_LASSO * lasso,
            n_iter_no_change=max(10, epochs // 2),
        )
        smooth = replace(detailed, embedding_bins=0, dropout=0.0, sparsity=_SMOOTH_LASSO * lasso)

        sizes = {k: choices[k] for k in ("hidden_layer_sizes", "embedding_bins") if k in choices}
        budget = _WORK_AT_1000_ROWS * (rows / 1000) ** _WORK_EXPONENT
        affordable = budget / self._work(rows, replace(detailed, **sizes))
        fraction = min(0.1 if rows > 2000 else 0.125, _MOST_VALIDATION_ROWS / rows)
        if rows > _FEW_ENOUGH_FOR_SEVERAL or affordable < 0.5:
            return Plan([detailed], 1, fraction)
        return Plan([detailed, smooth], 2 * round(_clip(affordable, 2, 8) / 2), fraction)

    def _work(self, rows: int, recipe: Recipe) -> float:
        """Floating-point operations to train one network, or their equivalent in time."""
        dense = self._columns * (1 + min(recipe.embedding_bins, 20))  # Few columns fill more bins.
        inputs = dense + _SPARSE_ENTRY_COST * self._rows.entries_in_a_row
        sizes = [inputs, *recipe.hidden_layer_sizes, self._n_outputs]
        in_a_row = 6 * sum(a * b for a, b in itertools.pairwise(sizes))
        sparse_weights = self._rows.sparse_width * sizes[1]
        return recipe.max_iter * (rows * in_a_row + _SPARSE_WEIGHT_COST * sparse_weights)

    def network(self, recipe: Recipe, biases: Array, output: str | None, seed: int) -> Network:
        if (bins := recipe.embedding_bins) not in self._features:
            self._features[bins] = self._sample.features(bins)
        features, columns, sparse = self._features[bins], self._columns, self._rows.sparse_width
        sizes = [sparse + columns + len(features.picks), *recipe.hidden_layer_sizes, len(biases)]
        network = Network(
            sizes, recipe.activation, output=output, features=features, random_state=seed
        )
        first = network.weights[0]
        # Only some inputs are non-zero at a time, so the usual scale for this many is too small.
        active = max(1.0, columns + self._rows.entries_in_a_row)
        first *= _FIRST_LAYER_SCALE * (len(first) / active) ** 0.5
        first[:sparse] *= _SPARSE_SCALE
        first[sparse + columns :] *= _EMBEDDING_SCALE
        network.weights[-1][:], network.biases[-1][:] = 0, biases
        return network


def _plan_for_pixels(rows: int, batch: int) -> Plan:
    """Every pixel matters a little, so wide layers, with no embeddings and no selection."""
    recipe = Recipe(
        hidden_layer_sizes=(192, 192),
        activation="gelu",
        embedding_bins=0,
        learning_rate_init=0.005,
        batch_size=batch,
        max_iter=round(_clip(14 * (60_000 / rows) ** 0.4, 1, 100)),
        weight_decay=0.05,
        dropout=0.1,
        label_smoothing=0.1,
        weight_averaging=0.0,
    )
    return Plan([recipe], 1 if rows > 10_000 else 2, min(0.1, 1000 / rows))
