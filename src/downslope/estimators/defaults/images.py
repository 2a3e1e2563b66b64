"""The defaults for images: a small convolutional network, and its training.

The figures were tuned together on validation rows of MNIST, Fashion-MNIST and a sample of CIFAR-10.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from downslope._checks import Array
from downslope.data.images.pixels import sample_of
from downslope.descent.rules import Muon, Optimizer
from downslope.descent.schedules import OneCycle
from downslope.estimators.defaults.recipe import Plan, Recipe
from downslope.estimators.defaults.scaling import pixel_features
from downslope.estimators.defaults.symmetry import is_mirror_symmetric, place_decides
from downslope.layers import Activation, Augment, BatchNorm, Conv, Dense, Layer, LayerNorm, MaxPool
from downslope.network import Network
from downslope.network.rows import Features
from downslope.network.training.datasets import Dataset

_FILTERS = (16, 48, 64, 128)  # The first layer sees the most positions, so it has few.
_VECTOR = 16  # floats; the engine rounds each layer's filters up to a multiple anyway
_LARGEST_LAST_SIDE = 5  # Pooling stops here, where a unit sees most of the image.
_SIDE_FOR_A_STRIDE = 64  # The first filters step one pixel for each such stretch of a side.
_UNITS = 128  # in the dense layer
_CLASSES_FOR_THOSE = 64  # More classes get twice the dense units.
_FEWEST_ROWS_FOR_A_NORM = 16  # in a batch; fewer give `BatchNorm` no statistics of a dense unit

_EPOCHS_AT_60000 = 6  # tuned on the two MNIST sets, which have so many images
_EPOCH_EXPONENT = 0.7  # The epochs fall more slowly than the images grow, so the steps still rise.
_FEWEST_EPOCHS = 4  # however many images there are
_MOST_EPOCHS = 40  # however few
# From so many epochs on, images shift by up to one part in so many of a side. A longer run needs
# more, since it has more time to learn its images by heart.
_SHIFTS = {24: 8, 12: 12, 4: 24}
_RATES = {"muon": 0.015, "adam": 0.005, "rmsprop": 0.003, "adagrad": 0.05, "sgd": 0.1}  # peaks
_DECAY_IN_A_RUN = 3.0  # weight decay × peak rate × steps, so that any run shrinks weights alike
_MOST_DECAY = 0.5  # at Muon's rate; a short run would otherwise decay too much in each step
_NEWTON_SCHULZ_STEPS = 3  # as accurate here as Muon's usual five
_MOST_VALIDATION_ROWS = 1000  # enough to fit a temperature


@dataclass(frozen=True)
class _Triangle(OneCycle):
    """A straight fall in place of the cosine, whose flat end would waste much of a short run."""

    def rates(self, steps: Array, total: int) -> Array:
        top = self.warmup * total
        shares = np.minimum((steps + 1) / (top + 1), (total - steps) / (total - top))
        rates: Array = self.peak * shares.clip(0)
        return rates


@dataclass(frozen=True, kw_only=True)
class ImageRecipe(Recipe):
    """`filters` has a size for each convolution; the `hidden_layer_sizes` come after those."""

    filters: tuple[int, ...]
    shift: int
    flip: bool

    def optimizer(self, slowdown: float = 1.0) -> Optimizer:
        optimizer = super().optimizer(slowdown)
        if not isinstance(optimizer, Muon):
            return optimizer
        rate = optimizer.learning_rate
        rate = _Triangle(rate.peak) if isinstance(rate, OneCycle) else rate
        return replace(optimizer, learning_rate=rate, ns_steps=_NEWTON_SCHULZ_STEPS)


class ImageDefaults:
    """The `Defaults` for these training images, or for a larger set that they are a sample of."""

    def __init__(
        self, dataset: Dataset, shape: tuple[int, int, int], n_outputs: int, seed: int
    ) -> None:
        self._images, y = dataset.rows.numbers.reshape(-1, *shape), dataset.y
        self._labels = (y if y.ndim == 1 else y.argmax(axis=1)).astype(np.int64)
        self._shape, self._n_outputs, self._seed = shape, n_outputs, seed
        self._longest, self._stride = max(shape[:2]), max(1, min(shape[:2]) // _SIDE_FOR_A_STRIDE)

    def plan(self, rows: int, choices: Mapping[str, Any]) -> Plan:
        effort = choices.get("effort", 1.0)
        # Twice the filters are four times the work, and the epochs take the rest of the effort.
        wider = 2.0 ** np.clip(math.floor(math.log(effort, 16) + 0.5), -1, 2).item()
        convolutions = max(3, _halvings(self._longest // self._stride))
        usual = _EPOCHS_AT_60000 * (60_000 / rows) ** _EPOCH_EXPONENT
        usual = min(max(usual, _FEWEST_EPOCHS), _MOST_EPOCHS)
        epochs = choices.get("max_iter", max(1, round(usual * effort / wider**2)))
        batch = choices.get("batch_size", min(max(2 ** round(math.log2(rows**0.5)), 32), 256))
        rate, steps = _RATES[choices.get("solver", "muon")], epochs * math.ceil(rows / batch)
        shift, flip = self._augmentation(epochs)
        recipe = ImageRecipe(
            filters=tuple(
                _VECTOR * math.ceil(n * wider / _VECTOR) for n in _FILTERS[:convolutions]
            ),
            shift=shift,
            flip=flip,
            hidden_layer_sizes=(_UNITS if self._n_outputs <= _CLASSES_FOR_THOSE else 2 * _UNITS,),
            activation="relu",
            embedding_bins=0,
            solver="muon",
            learning_rate_init=rate,
            batch_size=batch,
            max_iter=epochs,
            weight_decay=min(_DECAY_IN_A_RUN / (rate * steps), _MOST_DECAY * _RATES["muon"] / rate),
            dropout=0.0,
            label_smoothing=0.1,
            weight_averaging=0.1,  # It steadies the validation scores that choose the epoch.
        )
        return Plan([recipe], 1, min(0.1, _MOST_VALIDATION_ROWS / rows))

    def _augmentation(self, epochs: int) -> tuple[int, bool]:
        """The shift, and whether to flip."""
        if epochs < min(_SHIFTS):
            return 0, False
        images, labels, rng = self._images, self._labels, np.random.default_rng(self._seed)
        shift = self._longest // next(side for least, side in _SHIFTS.items() if epochs >= least)
        if shift and place_decides(images, labels, shift, rng):
            shift = 0
        return shift, is_mirror_symmetric(images, labels, rng)

    def network(self, recipe: Recipe, biases: Array, output: str | None, seed: int) -> Network:
        assert isinstance(recipe, ImageRecipe)
        layers = [*self._augmenting(recipe), *self._convolutions(recipe)]
        is_batched = min(recipe.batch_size, len(self._images)) >= _FEWEST_ROWS_FOR_A_NORM
        for units in recipe.hidden_layer_sizes:
            norm = BatchNorm() if is_batched else LayerNorm()
            layers += [Dense(units), norm, Activation(recipe.activation)]
        network = Network.from_layers(
            self._shape,
            [*layers, Dense(len(biases))],
            output=output,
            features=_standardizing(self._images),
            random_state=seed,
        )
        network.weights[-1][:], network.biases[-1][:] = 0, biases
        return network

    def _augmenting(self, recipe: ImageRecipe) -> list[Layer]:
        """Each side is shifted by the same share of its length."""
        down, across = (
            min(side - 1, round(recipe.shift * side / self._longest)) for side in self._shape[:2]
        )
        return [Augment((down, across), recipe.flip)] if down or across or recipe.flip else []

    def _convolutions(self, recipe: ImageRecipe) -> list[Layer]:
        """The first ones halve the image, and the last pools whatever is still too large."""
        layers: list[Layer] = []
        sides, stride = np.array(self._shape[:2]), self._stride
        for number, filters in enumerate(recipe.filters, 1):
            kernel = np.where(sides > 1, 2 * stride + 1, 1)
            layers.append(Conv(filters, tuple(kernel), stride, "same"))
            sides, stride = -(-sides // stride), 1
            halvings, is_last = np.array([*map(_halvings, sides)]), number == len(recipe.filters)
            steps = 2**halvings if is_last else np.where(halvings > 1, 2, 1)
            # Wider windows reach the lines that an odd side would leave over.
            pool = [MaxPool(tuple(steps + sides % steps), tuple(steps))] if steps.max() > 1 else []
            response = [BatchNorm(), Activation(recipe.activation)]
            # Pooling first leaves a quarter of the work; at the end there is little to save.
            layers += [*response, *pool] if is_last else [*pool, *response]
            sides //= steps
        return layers


def _halvings(side: int) -> int:
    return int(side // (_LARGEST_LAST_SIDE + 1)).bit_length()


def _standardizing(images: Array) -> Features:
    """One centre and spread for each channel: a filter must see the same values everywhere."""
    sample = sample_of(images).reshape(-1, images.shape[3]).astype(np.float64)
    spreads, pixels = sample.std(axis=0), images.shape[1] * images.shape[2]
    scales = 1 / np.where(spreads > 0, spreads, spreads.max() or 1)
    return pixel_features(np.tile(sample.mean(axis=0), pixels), np.tile(scales, pixels))
