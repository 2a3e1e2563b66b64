"""How an array holds its images: their shape, the place of the channels, and the scale."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from downslope._checks import Array, InputError, InputTypeError, require_finite
from downslope.data.images.grids import SMALLEST_SIDE, stored_square
from downslope.data.notes import Notes

_SAMPLED_PIXELS = 1 << 20  # enough to tell the images' scale and layout
_FEWEST_SAMPLED_IMAGES = 64  # however large they are
_CHECKED_IMAGES = 16  # in each call, for their scale; more would slow a small prediction
_OTHER_SCALE = 30  # times the training values' range, up or down; 1 against 255 is the usual slip


def sample_step(count: int, size: int) -> int:
    """Of `count` images with `size` values, a sample takes one in so many."""
    return 1 + (count - 1) // max(_FEWEST_SAMPLED_IMAGES, _SAMPLED_PIXELS // size)


def sample_of(images: Array) -> Array:
    """Return evenly spaced images, as a view."""
    return images[:: sample_step(len(images), images[0].size)]


def listed_pictures(X: Any) -> list[Any]:
    """The picture files or Pillow images that `X` lists, or is. Empty if it is anything else."""
    is_list = isinstance(X, list | tuple) or len(getattr(X, "shape", ())) == 1
    items = X if is_list else [X]
    first = next(iter(items), None)
    if not (isinstance(first, str | os.PathLike) or hasattr(first, "getexif")):
        return []
    if not is_list and not hasattr(X, "getexif") and not Path(X).is_file():
        raise InputTypeError(
            f"X must be images or a list of picture files, and {os.fspath(X)} is no file;"
            " find_pictures and find_labelled in downslope.data.images.folders list a folder's"
        )
    return list(items)


@dataclass(frozen=True)
class PixelFormat:
    """The layout and the scale of the training images."""

    shape: tuple[int, int, int]  # height, width, channels
    channels_first: bool
    least: float  # of their values
    greatest: float
    white: float  # the value that a picture file's white is given

    @classmethod
    def of(cls, images: Array, shape: Sequence[int] | None = None) -> Self:
        """Learn it from images or flat rows. `shape` is what each flat row stands for."""
        sample = sample_of(images)
        if not np.isfinite(sample).all():
            require_finite(images, "X")
        stored = tuple(shape or images.shape[1:])
        if len(stored) == 1:
            stored = stored_square(sample)
        if len(stored) > 3:
            raise InputError(
                f"X must be rows × height × width, with any channels last, but each row is {stored}"
            )
        first = len(stored) == 3 and stored[0] in (1, 3, 4) and min(stored[1:]) >= SMALLEST_SIDE
        height, width, channels = (*stored[1:], stored[0]) if first else (*stored, 1)[:3]
        least, greatest = float(sample.min()), float(sample.max())
        white = np.iinfo(images.dtype).max if images.dtype in (np.uint8, np.uint16) else greatest
        return cls((height, width, channels), first, least, greatest, white)

    def rows(self, images: Array) -> Array:
        """Return flat rows with the channels last: a view, if the images are stored like that."""
        height, width, channels = self.shape
        flat, planes = (self.size,), (channels, height, width)
        pixels = (self.shape, (height, width)) if channels == 1 else (self.shape,)
        if images.shape in (*pixels, planes) and images.shape[1:] not in (*pixels, flat):
            images = images[None]  # a single image
        found = images.shape[1:]
        are_planes = found == planes or (found == flat and self.channels_first)
        if are_planes and found not in pixels:
            images = np.moveaxis(images.reshape(len(images), *planes), 1, 3)
        elif found not in (*pixels, flat):
            given = f"{found[0]} features" if len(found) == 1 else f"the shape {images.shape}"
            raise InputError(
                f"X has {given}, but Downslope is expecting {self.size} features as input: images"
                f" of {height} × {width} × {channels}"
            )
        return images.reshape(len(images), self.size)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def read(self, pictures: Sequence[Any], threads: int | None = None) -> Array:
        """Return picture files as images of this shape and on this scale."""
        from downslope.data.images.pictures import read_pictures

        images = read_pictures(pictures, self.shape, threads=threads)
        black, white = min(0.0, self.least), np.iinfo(images.dtype).max
        if (black, self.white) == (0, white):
            return images
        return black + images * np.float32((self.white - black) / white)

    def check_scale(self, rows: Array) -> None:
        """Warn of images on another scale, which would get confident and wrong answers."""
        are_full_bytes = self.white == 255 and self.greatest > 255 / _OTHER_SCALE
        if not len(rows) or (rows.dtype == np.uint8 and are_full_bytes):
            return
        first = rows[:_CHECKED_IMAGES]
        least, greatest = float(first.min()), float(first.max())
        span, usual = greatest - least, self.greatest - self.least
        if 0 < span * _OTHER_SCALE < usual or 0 < usual * _OTHER_SCALE < span:
            (notes := Notes()).add(
                f"the pixels run from {least:g} to {greatest:g}, but in training they ran from"
                f" {self.least:g} to {self.greatest:g}; scale them in the same way"
            )
            notes.warn()
