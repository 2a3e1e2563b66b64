"""An encoder whose rows are a backbone's features of the images."""

import os
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from downslope._checks import Array
from downslope._compiled.threads import thread_count
from downslope._progress import progress_bar
from downslope.backbones.backbone import Backbone
from downslope.backbones.parts import Pooled
from downslope.data.encoding import Encoded
from downslope.data.images.encoding import ImageEncoder, Images
from downslope.data.images.pixels import listed_pictures

_READ_AT_ONCE = 64  # pictures: enough to keep the threads busy
_RUN_AT_ONCE = 4  # pictures; the activations of more would fall out of the cache
_DIM = 0.5  # Images that use under this share of their range, as 12 bits of 16 do, are stretched.
# What each encoder has compiled is kept apart from it, since that cannot be pickled.
_COMPILED: weakref.WeakKeyDictionary[Any, dict[Any, Any]] = weakref.WeakKeyDictionary()


@dataclass(eq=False, kw_only=True)
class PretrainedEncoder(ImageEncoder):
    backbone: Backbone
    size: tuple[int, int]  # the height and width at which the backbone sees them

    def __post_init__(self) -> None:
        super().__post_init__()
        self.number_width = self.backbone.width

    def typed(self, X: Any) -> Images:
        """Picture files stay unread, but a long list is checked now and not after much work."""
        if pictures := listed_pictures(X):
            from downslope.data.images.pictures import check_pictures

            if len(pictures) > _READ_AT_ONCE:
                check_pictures(pictures)
            return Images.unread(self, pictures)
        images = super().typed(X)
        return images if images.encoder is self else Images(self, images.stored)

    def transform(self, X: Any, threads: int | None = None) -> Encoded:
        features = self.with_features(X, threads).features
        assert features is not None
        return Encoded(features, None)

    def with_features(self, X: Any, threads: int | None = None, *, verbose: bool = False) -> Images:
        """Only a few pictures are in memory at a time."""
        images = self.typed(X)
        if images.features is not None:
            return images
        features = np.empty((len(images), self.backbone.width), np.float32)
        with progress_bar(verbose, self.backbone.name) as progress:
            for row, found in enumerate(self._each(type(self).features, images, threads)):
                features[row] = found
                if progress:
                    progress(row / len(images))
        return replace(images, features=features)

    def each_by_place(self, images: Images, threads: int | None) -> Iterator[Array]:
        """For each image, a coarse grid of height × width × features, whose mean they are."""
        return self._each(type(self)._grids, images, threads)

    def features(self, images: Any) -> Any:
        """Of a symbol for images as `pixels` describes them, with the channels last."""
        return np.concatenate([part.features for part in self._forward(images)], axis=1)

    def _grids(self, images: Any) -> Any:
        grids = [part.grid for part in self._forward(images)]
        down, across = grids[-1].shape[1:3]
        blocks = (
            g.reshape(-1, down, g.shape[1] // down, across, g.shape[2] // across, g.shape[3])
            for g in grids
        )
        return np.concatenate([block.mean(axis=(2, 4)) for block in blocks], axis=3)

    def _forward(self, images: Any) -> list[Pooled]:
        pixels, planes = self.pixels, images.transpose(0, 3, 1, 2)
        black = min(0.0, pixels.least)
        white = pixels.white if pixels.greatest > _DIM * pixels.white else pixels.greatest
        planes = (planes - black) * (1 / (white - black or 1))
        if pixels.shape[:2] != self.size:
            down, across = map(_resampling, pixels.shape[:2], self.size)
            planes = down.T @ (planes @ across)
        return self.backbone.forward(planes)

    def _each(
        self, method: Callable[[Any, Any], Any], images: Images, threads: int | None
    ) -> Iterator[Array]:
        """What a method of symbols gives for each image."""
        from downslope.backbones.runtime import compiled  # It is slow to import.

        threads, known = thread_count(threads), _COMPILED.setdefault(self, {})
        key = method, threads, os.getpid()  # A fork has none of its parent's threads.
        if key not in known:
            known[key] = compiled(lambda x: method(self, x), self.pixels.shape, threads)
        for start in range(0, len(images), _READ_AT_ONCE):
            rows = images[start : start + _READ_AT_ONCE].pixels(threads)
            for first in range(0, len(rows), _RUN_AT_ONCE):
                yield from known[key](rows[first : first + _RUN_AT_ONCE])


def _resampling(given: int, wanted: int) -> Array:
    """The given × wanted matrix by which Pillow would resize a line."""
    from PIL import Image

    identity = Image.fromarray(np.eye(given, dtype=np.float32))
    return np.asarray(identity.resize((wanted, given), Image.Resampling.BICUBIC))
