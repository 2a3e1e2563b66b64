"""The defaults for images: a small convolutional network, and its training.

The figures were tuned together on validation rows of MNIST, Fashion-MNIST and a sample of CIFAR-10.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from downslope._checks import Array
from downslope.data.images.pixels import sample_of
from downslope.estimators.defaults.recipe import Plan, Recipe
from downslope.estimators.defaults.symmetry import is_mirror_symmetric, place_decides
from downslope.layers import Activation, Augment, BatchNorm, Conv, Dense, Layer, LayerNorm, MaxPool
from downslope.network import Network
from downslope.network.rows import Features
from downslope.network.training.datasets import Dataset

_LAST_SIDE = 4  # Pooling stops here, where a unit sees most of the image.
_STRIDED_FROM = 64  # A first filter steps by one more pixel for each such stretch of a side.
_FILTERS = (16, 32, 64, 128)
_VECTOR = 16  # floats; the engine rounds each layer's filters up to a multiple anyway
_EPOCHS_AT_60000, _EPOCH_EXPONENT, _FEWEST_EPOCHS, _MOST_EPOCHS = 5, 0.75, 4, 60
_EPOCHS_FOR_AUGMENTATION = 8  # A shorter run has no time to learn its images by heart.
_PIXELS_FOR_A_SHIFT = 12  # of a side
_FEWEST_ROWS_FOR_A_NORM = (
    16  # A dense unit has one value for each row, so fewer give no statistics.
)
_FAR = 1e6  # in spreads; pixels are not clipped
_MOST_VALIDATION_ROWS = 1000  # enough to fit a temperature

_RATES = {"sgd": 0.1, "adagrad": 0.05, "adam": 0.005, "rmsprop": 0.003}


@dataclass(frozen=True, kw_only=True)
class ImageRecipe(Recipe):
    """`filters` has a size for each convolution; the `hidden_layer_sizes` come after those."""

    filters: tuple[int, ...]
    shift: int
    flip: bool

    def to_tree(self) -> dict[str, Any]:
        own = {"filters": list(self.filters), "shift": self.shift, "flip": self.flip}
        return super().to_tree() | own

    @classmethod
    def from_tree(cls, tree: Mapping[str, Any]) -> "ImageRecipe":
        shared = vars(Recipe.from_tree(tree))
        return cls(**shared, filters=tuple(tree["filters"]), shift=tree["shift"], flip=tree["flip"])


class ImageDefaults:
    """The `Defaults` for these training images, or for a larger set that they are a sample of."""

    def __init__(self, dataset: Dataset, shape: tuple[int, int, int], seed: int) -> None:
        self._images, self._y = dataset.rows.numbers.reshape(-1, *shape), dataset.y
        self._shape, self._seed = shape, seed

    def plan(self, rows: int, choices: Mapping[str, Any]) -> Plan:
        height, width, _ = self._shape
        effort = choices.get("effort", 1.0)
        # Work goes with the square of the width, so wider layers take about half of the effort.
        wider = 2 ** math.floor(math.log(effort, 16) + 0.5)
        convolutions = max(3, _halvings(max(height, width) // self._stride))
        filters = tuple(max(_VECTOR, round(count * wider)) for count in _FILTERS[:convolutions])
        epochs = _EPOCHS_AT_60000 * (60_000 / rows) ** _EPOCH_EXPONENT
        epochs = min(max(epochs, _FEWEST_EPOCHS), _MOST_EPOCHS) * effort / wider**2
        epochs = choices.get("max_iter", max(1, round(epochs)))
        augments = epochs >= _EPOCHS_FOR_AUGMENTATION and choices.get("gradient") != "numerical"
        labels = (self._y if self._y.ndim == 1 else self._y.argmax(axis=1)).astype(np.int64)
        shift, rng = max(height, width) // _PIXELS_FOR_A_SHIFT, np.random.default_rng(self._seed)
        recipe = ImageRecipe(
            filters=filters,
            shift=shift if augments and not place_decides(self._images, labels, shift, rng) else 0,
            flip=augments and is_mirror_symmetric(self._images, labels, rng),
            hidden_layer_sizes=(128,),
            activation="relu",
            embedding_bins=0,
            solver="muon",
            learning_rate_init=_RATES.get(choices.get("solver", ""), 0.01),
            batch_size=min(max(2 ** round(math.log2(rows**0.5)), 32), 256),
            max_iter=epochs,
            weight_decay=0.001 if choices.get("solver") in ("sgd", "adagrad") else 0.1,
            dropout=0.0,
            label_smoothing=0.1,
            weight_averaging=0.0,
        )
        return Plan([recipe], 1, min(0.1, _MOST_VALIDATION_ROWS / rows))

    @property
    def _stride(self) -> int:
        return max(1, min(self._shape[:2]) // _STRIDED_FROM)

    def network(self, recipe: Recipe, biases: Array, output: str | None, seed: int) -> Network:
        assert isinstance(recipe, ImageRecipe)
        layers, features = [*self._layers(recipe), Dense(len(biases))], _standardizing(self._images)
        network = Network.from_layers(
            self._shape, layers, output=output, features=features, random_state=seed
        )
        network.weights[-1][:], network.biases[-1][:] = 0, biases
        return network

    def _layers(self, recipe: ImageRecipe) -> list[Layer]:
        """The first convolutions and the last are pooled, down to about 4 × 4."""
        height, width, _ = self._shape
        # A short side, such as a signal's, moves no further than a square's would.
        reach = [
            min(side - 1, round(recipe.shift * side / max(height, width)))
            for side in (height, width)
        ]
        layers: list[Layer] = [Augment((reach[0], reach[1]), recipe.flip)] * (
            any(reach) or recipe.flip
        )
        activation, sides, stride = Activation(recipe.activation), (height, width), self._stride
        for position, filters in enumerate(recipe.filters, 1):
            kernel = [2 * stride + 1 if side > 1 else 1 for side in sides]
            layers.append(Conv(filters, (kernel[0], kernel[1]), stride, "same"))
            sides, stride = (-(-sides[0] // stride), -(-sides[1] // stride)), 1
            if position == len(recipe.filters):
                window = [2 ** _halvings(side) for side in sides]
                layers += [BatchNorm(), activation, *_pooling(window)]
            else:
                # Pooling first leaves a quarter of the work for the norm and the activation.
                window = [2 if _halvings(side) > 1 else 1 for side in sides]
                layers += [*_pooling(window), BatchNorm(), activation]
            sides = sides[0] // window[0], sides[1] // window[1]
        is_batched = min(recipe.batch_size, len(self._images)) >= _FEWEST_ROWS_FOR_A_NORM
        for units in recipe.hidden_layer_sizes:
            layers += [Dense(units), BatchNorm() if is_batched else LayerNorm(), activation]
        return layers


def _standardizing(images: Array) -> Features:
    """One centre and spread for each channel: a filter must see the same values everywhere."""
    sample = sample_of(images).reshape(-1, images.shape[3]).astype(np.float64)
    spreads, pixels = sample.std(axis=0), images.shape[1] * images.shape[2]
    scales = 1 / np.where(spreads > 0, spreads, spreads.max() or 1)
    shaping = np.zeros((6, images[0].size))
    shaping[1], shaping[2], shaping[3] = np.tile(scales, pixels), -_FAR, _FAR
    return Features(np.tile(sample.mean(axis=0), pixels), np.empty(0, np.int64), shaping)


def _halvings(side: int) -> int:
    return (side // (_LAST_SIDE + 2)).bit_length()


def _pooling(window: list[int]) -> list[Layer]:
    return [MaxPool((window[0], window[1]))] if max(window) > 1 else []
