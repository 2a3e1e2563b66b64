"""The estimator for images."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Literal, Self

import numpy as np

from downslope._checks import Array, InputError, whole_number
from downslope.backbones.choice import images_for
from downslope.backbones.encoding import PretrainedEncoder
from downslope.data.encoding import Encoder
from downslope.data.images.encoding import ImageEncoder, Images, fields_of
from downslope.data.targets import TargetValues
from downslope.estimators.base import Auto
from downslope.estimators.classifier import NetworkClassifier
from downslope.estimators.defaults.heads import HeadDefaults
from downslope.estimators.defaults.images import ImageDefaults
from downslope.estimators.defaults.recipe import Defaults
from downslope.estimators.model import Model
from downslope.estimators.settings import backbone_of
from downslope.evaluation.splitting.folds import SplitKeys, Splitter
from downslope.evaluation.splitting.near_copies import near_copies
from downslope.network.training.datasets import Dataset

_TRIED_IMAGES = 1200  # in the trial of a backbone against training from nothing
_TRIAL_HOLDS_OUT = 0.25
_GOOD_ENOUGH = 0.1  # A backbone with a smaller share of errors is not worth the trial's seconds.
_EMBEDDED_AT_ONCE = 256  # images, since every layer's output is kept for them


@dataclass(eq=False, repr=False, kw_only=True)
class ImageClassifier(NetworkClassifier):
    """Classifies a pretrained backbone's features, or trains a convolutional network from nothing.

    `X` is rows × height × width, with or without an axis of channels; flat rows of pixels; or a
    list of picture files. `y` is as for `MLPClassifier`. docs/images.md describes the parameters.
    """

    filters: Iterable[int] | int | Auto = field(default="auto", kw_only=False)
    hidden_layer_sizes: Iterable[int] | int | Auto = "auto"
    activation: str = "auto"
    shift: int | Auto = "auto"
    flip: bool | Auto = "auto"
    image_shape: tuple[int, ...] | None = None
    backbone: str | os.PathLike[str] | None = "auto"
    solver: Literal["adam", "sgd", "muon", "rmsprop", "adagrad"] = "muon"

    def _learn_encoder(self, X: object, y: TargetValues, rows: int) -> tuple[Encoder, Any]:
        backbone, shape = backbone_of(self._parameters()), self._checked_shape()
        images = X if isinstance(X, Images) else images_for(X, backbone, self.effort, shape, rows)
        if isinstance(images.encoder, PretrainedEncoder):
            y.require_rows(len(images))
            images = images.encoder.with_features(images, self.threads, verbose=self.verbose)
            if backbone == "auto" and self._learns_better_from_nothing(images, y):
                images = self._without_backbone(images)
        return images.encoder, images

    def _checked_shape(self) -> list[int] | None:
        if (shape := self.image_shape) is None:
            return None
        if not isinstance(shape, tuple | list) or len(shape) not in (2, 3):
            raise InputError(
                f"image_shape must be (height, width) or (height, width, channels), not {shape!r}"
            )
        return [whole_number(side, "image_shape") for side in shape]

    def _without_backbone(self, images: Images) -> Images:
        if images.are_unread:
            return ImageEncoder.learn(images.stored, self._checked_shape())[1]
        return Images(ImageEncoder(**fields_of(images.encoder, ImageEncoder)), images.stored)

    def _learns_better_from_nothing(self, images: Images, y: TargetValues) -> bool:
        """Try both on a sample. A backbone is poor at digits, signs and where things lie."""
        if y.target.kind != "classes":
            return False
        sample = np.sort(np.random.default_rng(0).permutation(len(y))[:_TRIED_IMAGES])
        images, labels = images[sample], y.values[sample]
        assert images.features is not None
        keys = SplitKeys(copies=near_copies(images.features, labels))
        splitter = Splitter(np.ones(len(sample), bool), labels, keys, seed=0)
        training, held = splitter.stretch(0, int(_TRIAL_HOLDS_OUT * len(sample)))
        if not len(held) or not np.ptp(labels):
            return False

        def mistakes(given: Images, **settings: Any) -> Array:
            # Typed images keep their encoder, so None here only rules out a trial within this one.
            rival = ImageClassifier(backbone=None, threads=self.threads, random_state=0, **settings)
            rival.fit(given[training], labels[training])
            wrong: Array = rival.predict(given[held]) != labels[held]
            return wrong

        if (pretrained := mistakes(images, n_networks=1)).mean() < _GOOD_ENOUGH:
            return False
        from_nothing = mistakes(self._without_backbone(images), effort=min(self.effort, 1))
        standard_error = np.count_nonzero(pretrained != from_nothing) ** 0.5
        return bool(pretrained.sum() - from_nothing.sum() > standard_error)

    def _defaults(self, dataset: Dataset, model: Model, seed: int) -> Defaults:
        assert isinstance(model.encoder, ImageEncoder)
        if model.backbone:
            return HeadDefaults(dataset, seed)
        return ImageDefaults(dataset, model.encoder.pixels.shape, model.n_outputs, seed)

    def _adopt(self, model: Model) -> Self:
        self.backbone_ = model.backbone
        return super()._adopt(model)

    def embed(self, X: object) -> Array:
        """A row of numbers for each image, which is near that of any similar image.

        These are the backbone's features; without one, what the first network's last layer reads.
        """
        model = self._fitted()
        rows = model.rows(X, self.threads).numbers
        if model.backbone:
            return rows
        blocks = (
            rows[at : at + _EMBEDDED_AT_ONCE] for at in range(0, len(rows), _EMBEDDED_AT_ONCE)
        )
        hidden = [model.members[0].network.activations(block)[-2] for block in blocks]
        return np.concatenate(hidden).reshape(len(rows), -1)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        return tags
