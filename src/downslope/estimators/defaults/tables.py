"""The defaults for tables, and for images that come as a table of pixels.

The figures in the recipes were tuned together, on validation rows of the table benchmark.
"""

import functools
import itertools
import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from downslope._checks import Array
from downslope.estimators.defaults.pixels import plan_for_pixels
from downslope.estimators.defaults.recipe import ROWS_TO_CALIBRATE, Plan, Recipe
from downslope.estimators.defaults.scaling import ColumnSample, with_steps
from downslope.estimators.defaults.table_layers import FREQUENCIES, WAVES, untrained_network
from downslope.estimators.defaults.thresholds import find_steps
from downslope.network import Network
from downslope.network.rows import Features
from downslope.network.training.datasets import Dataset

_SMALL = 2000  # rows: so few that a larger share must be held out
_PLENTY = 10_000  # rows: enough to fill wider layers
_LARGE = 200_000  # rows: enough for larger batches, and to do without dropout
_VALIDATION_ROWS = 1500  # enough to choose on, so a larger table holds out a smaller share
_SMALL_VALIDATION_SHARE = 0.125  # one fold for each of eight networks
_USUAL_VALIDATION_SHARE = 0.1  # until that gives `_VALIDATION_ROWS`
_LEAST_VALIDATION_SHARE = 0.04  # so that the held-out rows still grow with a large table
_MOST_VALIDATION_ROWS = 20_000  # They are scored after every epoch.

_RATE = 0.02  # at the peak of its cycle
_SMALLEST_BATCH = 32  # The batch is near 2 · √rows, but smaller ones are slow for each row.
_LARGEST_BATCH = 512  # Larger ones leave too few steps, unless the table is `_LARGE`.
_EPOCHS = 30  # between the next two counts of rows
_FEW_ROWS = 5000  # Fewer need more epochs, to get steps enough.
_MANY_ROWS = 40_000  # More have steps enough in fewer epochs.
_FEW_ROWS_EXPONENT = 0.3  # The epochs rise slowly, since a small table soon overfits.
_MANY_ROWS_EXPONENT = 0.6  # They fall more slowly than the rows grow, so the steps still rise.
_MOST_EPOCHS = 100  # however few rows there are

_MOST_BINS = 48  # for one column, in the piecewise-linear embedding
_MOST_BINS_IN_ALL = 1200  # The first layer's cost follows the total.
_FEWEST_BINS = 4  # Fewer add nothing that the hidden layers cannot learn.
_ROWS_IN_A_BIN = 10  # at least, to learn its weights from
_MOST_PERIODIC_COLUMNS = 300  # Among more, no column's own shape is worth that much.
_SCALE_SPEED = 3.0  # The scales must move faster than the weights, to pick columns in time.

_DROPOUT = 0.1  # at `_FEW_ROWS`; more rows overfit less, and get less
_MOST_DROPOUT = 0.15  # however few rows there are
_LASSO = 0.11  # times √(batch / rows), to which a useless input's gradient falls over an epoch
_EPOCHS_FOR_THE_LASSO = 15  # It acts once an epoch, and the network needs time to adapt.
_TOTAL_DECAY = 2.0  # Over the whole run, weight decay alone would shrink a weight by e².
_MOST_DECAY = 0.4  # A short run would otherwise decay too much in each step.
_SMOOTHING = 0.05  # of the labels; it bounds the logits of a network that overfits
_WORDY_ENTRIES = 10  # sparse ones in a row, to count as text, which needs more regularisation
_WORDY_DROPOUT = 0.15  # is added to the dropout, for text
_WORDY_LASSO = 1.6  # multiplies the lasso, for text

_WORK_AT_1000_ROWS = 1.3e11  # floating-point operations: about half a second on two cores
_WORK_EXPONENT = 0.7  # The budget grows more slowly than the rows.
_MOST_NETWORKS = 8  # at an effort of 1; averaging more gains little
_LONGER_EXPONENT = 0.25  # The epochs grow with this power of an effort above 1.
_SHORTEST_RUN = 0.4  # of the usual epochs, at a low effort
_SPARSE_ENTRY_COST = 4  # A sparse entry takes as long as so many dense inputs.
_SPARSE_WEIGHT_COST = 300  # operations in an epoch, for its updates and its copies
_COSINE_COST = 150  # operations, with its gradient
_NS_STEPS = 3  # Newton–Schulz steps; Muon's usual five gain nothing on matrices this small
_MOST_MUON_COST = 4  # in passes over a batch; beyond that, Adam gets further in the same time

# The lasso and the extra layers are tuned for steps of Adam's size, which RMSprop and Muon share.
_UNLIKE_ADAM = {"sparsity": 0.0, "scale_speed": 0.0, "periodic_sigma": 0.0}
_FOR_SOLVER: dict[str, dict[str, Any]] = {
    "sgd": {"learning_rate_init": 0.05, "weight_decay": 0.001, **_UNLIKE_ADAM},
    "adagrad": {"learning_rate_init": 0.1, "weight_decay": 0.002, **_UNLIKE_ADAM},
}
_AFFECTS_WORK = ("hidden_layer_sizes", "embedding_bins", "batch_size", "max_iter")


def _clip(value: float, low: float, high: float) -> float:
    return min(max(value, low), high)


class TableDefaults:
    """The `Defaults` for these training rows, or for a larger table that they are a sample of."""

    def __init__(self, dataset: Dataset, n_outputs: int, are_classes: bool, seed: int) -> None:
        self._rows = rows = dataset.rows
        self._n_outputs = n_outputs
        self._rarest = np.bincount(dataset.y).min() / rows.used if are_classes else 0.0
        self._steps = functools.cache(lambda: find_steps(dataset, are_classes, seed))
        self._columns = rows.numbers.shape[1]
        self._sample = ColumnSample.of(rows.numbers, np.random.default_rng(seed))
        self._features_by_bins: dict[int, Features] = {}

    def plan(self, rows: int, choices: Mapping[str, Any]) -> Plan:
        largest = _LARGEST_BATCH if rows < _LARGE else 2 * _LARGEST_BATCH
        batch = int(_clip(2 ** round(math.log2(2 * rows**0.5)), _SMALLEST_BATCH, largest))
        if self._sample.are_pixels:
            plan = plan_for_pixels(rows, batch, choices.get("effort", 1.0))
        else:
            plan = self._plan_for_a_table(rows, choices.get("batch_size", batch), choices)
        changes = _FOR_SOLVER.get(choices.get("solver", ""), {})
        return plan._replace(recipes=[replace(recipe, **changes) for recipe in plan.recipes])

    def _plan_for_a_table(self, rows: int, batch: int, choices: Mapping[str, Any]) -> Plan:
        """As many networks as the budget allows; if that is under two, shorter runs."""
        effort = choices.get("effort", 1.0)
        budget = effort * _WORK_AT_1000_ROWS * (rows / 1000) ** _WORK_EXPONENT
        if_few = _EPOCHS * max(1, _FEW_ROWS / rows) ** _FEW_ROWS_EXPONENT
        epochs = min(if_few, _EPOCHS * (_MANY_ROWS / rows) ** _MANY_ROWS_EXPONENT, _MOST_EPOCHS)
        epochs *= max(1, effort) ** _LONGER_EXPONENT
        recipes = self._recipes(rows, batch, epochs, choices)
        affordable = budget / float(np.mean([self._work(rows, recipe) for recipe in recipes]))
        if affordable < 2 and effort < 1:
            epochs *= max(affordable / 2, min(_SHORTEST_RUN, 4 * effort))
            recipes = self._recipes(rows, batch, epochs, choices)
        most = max(2, _MOST_NETWORKS * effort / max(1, effort) ** _LONGER_EXPONENT)
        networks = 1 if affordable < 0.5 else 2 * round(_clip(affordable, 2, most) / 2)
        rivals = max(2, choices["n_networks"]) if "n_networks" in choices else networks
        share = _clip(_VALIDATION_ROWS / rows, _LEAST_VALIDATION_SHARE, _USUAL_VALIDATION_SHARE)
        share = share if rows > _SMALL else _SMALL_VALIDATION_SHARE
        fraction = min(share, _MOST_VALIDATION_ROWS / rows)
        return Plan(recipes[:rivals], networks, fraction)

    def _recipes(
        self, rows: int, batch: int, epochs: float, choices: Mapping[str, Any]
    ) -> list[Recipe]:
        """The ensemble's recipes, with the most useful first.

        Networks that see a column in different ways err differently, so they average well.
        """
        epochs = choices.get("max_iter", max(1, round(epochs)))
        lasso = _LASSO * min(1.0, batch / rows) ** 0.5 if epochs >= _EPOCHS_FOR_THE_LASSO else 0.0
        bins = min(_MOST_BINS, _MOST_BINS_IN_ALL // max(1, self._columns), rows // _ROWS_IN_A_BIN)
        bins = bins if bins >= _FEWEST_BINS and self._columns else 0
        is_periodic = 0 < self._columns <= _MOST_PERIODIC_COLUMNS
        sigma = float(is_periodic and choices.get("embedding_bins") != 0)
        steps = epochs * math.ceil(rows / batch)
        decay = min(_TOTAL_DECAY / (steps * _RATE / 2), _MOST_DECAY)
        dropout = min(_DROPOUT * (_FEW_ROWS / rows) ** 0.5, _MOST_DROPOUT) if rows < _LARGE else 0.0
        patience = None  # No early stop: the last epoch is good only once the rate has decayed.
        if self._is_wordy(rows):
            dropout, lasso = dropout + _WORDY_DROPOUT, lasso * _WORDY_LASSO
            patience = max(10, epochs // 2)
        # Smoothing adds at most a third to the rarest class, which a temperature can still undo.
        smoothing = min(_SMOOTHING, self._rarest * self._n_outputs / 3)
        wide = 64 if rows < _PLENTY else 128
        last = 256 if self._n_outputs > 64 else 128 if self._n_outputs > 16 else 64
        binned = Recipe(
            hidden_layer_sizes=(64, 64, max(last, wide)),
            activation="silu",
            embedding_bins=bins,
            learning_rate_init=_RATE,
            batch_size=batch,
            max_iter=epochs,
            weight_decay=decay,
            dropout=dropout,
            label_smoothing=smoothing if rows >= ROWS_TO_CALIBRATE else 0.0,
            weight_averaging=0.1,
            sparsity=lasso,
            n_iter_no_change=patience,
            solver="muon",
            scale_speed=_SCALE_SPEED,
            elementwise_first=True,
            ns_steps=_NS_STEPS,
        )
        both = replace(
            binned,
            embedding_bins=bins // 3 if bins >= 3 * _FEWEST_BINS else 0,
            periodic_sigma=sigma,
            elementwise_first=False,
        )
        # With little regularisation it overfits alone, but it has the detail that the others lack.
        periodic = replace(
            binned,
            hidden_layer_sizes=(128, wide, max(last, wide)),
            embedding_bins=0,
            periodic_sigma=1.5 * sigma,
            learning_rate_init=0.012,
            batch_size=2 * batch,
            weight_decay=decay / 6,
            dropout=0.0,
            sparsity=0.0,
            elementwise_first=rows < _PLENTY,
        )
        smooth = replace(
            binned,
            hidden_layer_sizes=(128, 64, max(last, wide)),
            embedding_bins=0,
            dropout=0.0,
            sparsity=2 * lasso,
            elementwise_first=False,
        )
        recipes = [binned, both, periodic, smooth]
        if choices.get("effort", 1.0) > 1:
            recipes += _variants(recipes)[: round(2 * math.log2(choices["effort"]))]
        own = {name: choices[name] for name in _AFFECTS_WORK if name in choices}
        return [self._with_solver(replace(recipe, **own), choices) for recipe in recipes]

    def _is_wordy(self, rows: int) -> bool:
        """Whether the sparse inputs, as those of text, are enough to learn the rows by heart."""
        return self._rows.sparse_width > rows / 2 and self._rows.entries_in_a_row > _WORDY_ENTRIES

    def _with_solver(self, recipe: Recipe, choices: Mapping[str, Any]) -> Recipe:
        """Adam takes the place of Muon where the layers are too wide for the batches."""
        in_passes = self._muon_work(recipe) / (recipe.batch_size * self._row_work(recipe))
        suits = in_passes <= _MOST_MUON_COST and choices.get("gradient") != "numerical"
        return replace(recipe, solver=choices.get("solver", "muon" if suits else "adam"))

    def _matrices(self, recipe: Recipe) -> list[tuple[int, int]]:
        """The shapes of the weights, without the sparse inputs."""
        inputs = self._columns + len(self._features(recipe.embedding_bins).picks)
        inputs += WAVES * self._columns * bool(recipe.periodic_sigma)
        return list(itertools.pairwise([inputs, *recipe.hidden_layer_sizes, self._n_outputs]))

    def _row_work(self, recipe: Recipe) -> float:
        matrices = self._matrices(recipe)
        sparse = _SPARSE_ENTRY_COST * self._rows.entries_in_a_row * matrices[0][1]
        cosines: int = FREQUENCIES * self._columns * bool(recipe.periodic_sigma)
        dense: int = sum(a * b for a, b in matrices)
        return 1 + 6 * (sparse + dense) + _COSINE_COST * cosines

    def _muon_work(self, recipe: Recipe) -> float:
        """In one step: three products for each matrix in each Newton–Schulz iteration."""
        shapes = map(sorted, self._matrices(recipe)[recipe.elementwise_first : -1])
        return float(
            _NS_STEPS * sum((4 * long + 2 * short) * short * short for short, long in shapes)
        )

    def _work(self, rows: int, recipe: Recipe) -> float:
        """Floating-point operations to train one network, or their equivalent in time."""
        muon = self._muon_work(recipe) / recipe.batch_size if recipe.solver == "muon" else 0
        sparse_weights = self._rows.sparse_width * self._matrices(recipe)[0][1]
        in_an_epoch = rows * (self._row_work(recipe) + muon) + _SPARSE_WEIGHT_COST * sparse_weights
        return recipe.max_iter * in_an_epoch

    def _features(self, bins: int) -> Features:
        if bins not in self._features_by_bins:
            plain = self._sample.features(bins)
            self._features_by_bins[bins] = with_steps(plain, self._steps()) if bins else plain
        return self._features_by_bins[bins]

    def network(self, recipe: Recipe, biases: Array, output: str | None, seed: int) -> Network:
        features = self._features(recipe.embedding_bins)
        return untrained_network(recipe, features, self._rows, biases, output, seed)


def _variants(recipes: list[Recipe]) -> list[Recipe]:
    """For a high effort: each recipe wider, for detail, and more regularised, for noise."""
    wider = [
        replace(
            recipe,
            hidden_layer_sizes=tuple(2 * units for units in recipe.hidden_layer_sizes),
            batch_size=2 * recipe.batch_size,
            periodic_sigma=2 * recipe.periodic_sigma,
            sparsity=recipe.sparsity / 2,
        )
        for recipe in recipes
    ]
    stricter = [
        replace(
            recipe,
            dropout=recipe.dropout + 0.1,
            weight_decay=2 * recipe.weight_decay,
            periodic_sigma=recipe.periodic_sigma / 3,
            sparsity=2 * recipe.sparsity,
        )
        for recipe in recipes
    ]
    return [recipe for pair in zip(wider, stricter, strict=True) for recipe in pair]
