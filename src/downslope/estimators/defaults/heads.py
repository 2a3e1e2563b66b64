"""The defaults for the networks that classify a backbone's features.

The figures were chosen on rows cut from the training pictures of four sets, and matter little.
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from downslope._checks import Array
from downslope.estimators.defaults.recipe import ROWS_TO_CALIBRATE, Plan, Recipe
from downslope.estimators.defaults.scaling import ColumnSample
from downslope.layers import Activation, Dense, Layer
from downslope.network import Network
from downslope.network.training.datasets import Dataset

_NETWORKS = 10  # Each holds out a tenth, so every picture both trains and calibrates.
_EPOCHS = 20
_FEWEST_STEPS = 300  # A small set needs more epochs for these.
_BATCHES = 8  # in an epoch, within the next two limits
_SMALLEST_BATCH = 16
_LARGEST_BATCH = 128
_RATE_TIMES_FEATURES = 1.0  # Adam moves every weight alike, so this is about a logit's step.
_SMOOTHING = 0.1
_DECAY_IN_A_RUN = 1.0  # weight decay × peak rate × steps


class HeadDefaults:
    """The `Defaults` for these features: linear classifiers, unless the user asks for layers."""

    def __init__(self, dataset: Dataset, seed: int) -> None:
        numbers = dataset.rows.numbers
        self._features = ColumnSample.of(numbers, np.random.default_rng(seed)).features(0)
        self._width = numbers.shape[1]

    def plan(self, rows: int, choices: Mapping[str, Any]) -> Plan:
        batch = choices.get(
            "batch_size", min(max(rows // _BATCHES, _SMALLEST_BATCH), _LARGEST_BATCH)
        )
        steps = math.ceil(rows / batch)
        epochs = choices.get("max_iter", max(_EPOCHS, math.ceil(_FEWEST_STEPS / steps)))
        rate = _RATE_TIMES_FEATURES / self._width
        recipe = Recipe(
            hidden_layer_sizes=(),
            activation="gelu",
            embedding_bins=0,
            learning_rate_init=rate,
            batch_size=batch,
            max_iter=epochs,
            weight_decay=_DECAY_IN_A_RUN / (rate * max(_FEWEST_STEPS, epochs * steps)),
            dropout=0.0,
            label_smoothing=_SMOOTHING if rows >= ROWS_TO_CALIBRATE else 0.0,
            weight_averaging=0.0,
        )
        return Plan([recipe], _NETWORKS, 1 / _NETWORKS)

    def network(self, recipe: Recipe, biases: Array, output: str | None, seed: int) -> Network:
        layers: list[Layer] = []
        for units in recipe.hidden_layer_sizes:
            layers += [Dense(units), Activation(recipe.activation)]
        network = Network.from_layers(
            self._width,
            [*layers, Dense(len(biases))],
            output=output,
            features=self._features,
            random_state=seed,
        )
        network.weights[-1][:], network.biases[-1][:] = 0, biases
        return network
