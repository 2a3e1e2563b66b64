"""The estimator for images."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Literal

from downslope._checks import InputError, whole_number
from downslope.data.encoding import Encoder
from downslope.data.images.encoding import ImageEncoder
from downslope.estimators.base import Auto
from downslope.estimators.classifier import NetworkClassifier
from downslope.estimators.defaults.images import ImageDefaults
from downslope.estimators.defaults.recipe import Defaults
from downslope.estimators.model import Model
from downslope.network.training.datasets import Dataset


@dataclass(eq=False, repr=False, kw_only=True)
class ImageClassifier(NetworkClassifier):
    """A convolutional network whose layers, augmentation and epochs follow the data.

    `X` is rows × height × width, with or without an axis of channels; flat rows of pixels; or a
    list of picture files. `y` is as for `MLPClassifier`. docs/images.md describes the parameters.
    """

    filters: Iterable[int] | int | Auto = field(default="auto", kw_only=False)
    hidden_layer_sizes: Iterable[int] | int | Auto = "auto"
    activation: str = "auto"
    shift: int | Auto = "auto"
    flip: bool | Auto = "auto"
    image_shape: tuple[int, ...] | None = None
    solver: Literal["adam", "sgd", "muon", "rmsprop", "adagrad"] = "muon"

    def _learn_encoder(self, X: object) -> tuple[Encoder, Any]:
        if (shape := self.image_shape) is None:
            return ImageEncoder.learn(X)
        if not isinstance(shape, tuple | list) or len(shape) not in (2, 3):
            raise InputError(
                f"image_shape must be (height, width) or (height, width, channels), not {shape!r}"
            )
        return ImageEncoder.learn(X, [whole_number(side, "image_shape") for side in shape])

    def _defaults(self, dataset: Dataset, model: Model, seed: int) -> Defaults:
        assert isinstance(model.encoder, ImageEncoder)
        return ImageDefaults(dataset, model.encoder.pixels.shape, model.n_outputs, seed)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        return tags
