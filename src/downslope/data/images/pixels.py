"""How an array holds its images: their shape, the place of the channels, and the scale."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from downslope._checks import Array, InputError, require_finite
from downslope.data.notes import Notes

_SAMPLED_PIXELS, _FEWEST_SAMPLED_IMAGES = 1 << 20, 64
SMALLEST_SIDE = 8  # of what is taken for an image unasked
# In an image, a pixel differs from the one below it by at most this share of how it differs from
# one half a line away. In a table they are alike, and in a smooth signal it is the other way round.
_LINE_RESEMBLANCE = 0.75
_CHECKED_IMAGES = 16
_OTHER_SCALE = 30  # times the training values' range, up or down; 1 against 255 is the usual slip


def sample_of(images: Array) -> Array:
    """Return evenly spaced images, as a view."""
    count = max(_FEWEST_SAMPLED_IMAGES, _SAMPLED_PIXELS // images[0].size)
    return images[:: 1 + (len(images) - 1) // count]


def are_pictures(X: object) -> bool:
    """Whether `X` lists picture files or Pillow images."""
    is_list = isinstance(X, list | tuple) or getattr(X, "ndim", 0) == 1
    first = next(iter(X), None) if is_list else None  # type: ignore[call-overload]
    return isinstance(first, str | os.PathLike) or hasattr(first, "getexif")


@dataclass(frozen=True)
class PixelFormat:
    """The training images. Their values ran from `least` to `greatest`, where `white` is full."""

    shape: tuple[int, int, int]  # height, width, channels
    channels_first: bool
    least: float
    greatest: float
    white: float

    @classmethod
    def of(cls, images: Array, shape: Sequence[int] | None = None) -> Self:
        """Learn it from images or flat rows. `shape` is what each flat row stands for."""
        sample = sample_of(images)
        if not np.isfinite(sample).all():
            require_finite(images, "X")
        stored = tuple(shape or images.shape[1:])
        if len(stored) == 1:
            stored = _stored_square(sample)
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

    def read(self, pictures: Sequence[Any]) -> Array:
        """Return picture files as images of this shape and on this scale."""
        from downslope.data.images.pictures import read_pictures

        images = read_pictures(pictures, self.shape)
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


def square_shape(values: int) -> tuple[int, int, int] | None:
    """Return the grey or colour square that has so many values, if there is one."""
    for channels in (1, 3):
        side = math.isqrt(values // channels)
        if side * side * channels == values > 0:
            return side, side, channels
    return None


def look_like_images(rows: Array) -> bool:
    """Whether flat rows are square images, by how their lines resemble one another."""
    shape, sample = square_shape(rows.shape[1]), sample_of(rows)
    if shape is None or shape[0] < SMALLEST_SIDE or not np.isfinite(sample).all():
        return False
    images = PixelFormat.of(sample).rows(sample).reshape(len(sample), *shape).astype(np.float64)
    images -= images.mean(axis=0)
    half_a_line_away = np.roll(images, shape[1] // 2, axis=2)
    distant = np.abs(images - half_a_line_away).mean()
    return all(np.abs(np.diff(images, axis=a)).mean() < _LINE_RESEMBLANCE * distant for a in (1, 2))


def _stored_square(rows: Array) -> tuple[int, int, int]:
    """The shape of flat rows. Colours are planes, as in CIFAR, if the images are smoother so."""
    if (shape := square_shape(rows.shape[1])) is None:
        raise InputError(
            f"X has {rows.shape[1]} feature(s) in each row, which make no square image; give"
            " rows × height × width, with any channels last, or set image_shape"
        )
    side, _, channels = shape
    values = rows.astype(np.float64)
    planes = np.moveaxis(values.reshape(-1, channels, side, side), 1, 3)
    as_planes, as_pixels = (
        sum(np.abs(np.diff(images, axis=axis)).sum() for axis in (1, 2))
        for images in (planes, values.reshape(-1, *shape))
    )
    are_planes = channels > 1 and side >= SMALLEST_SIDE and as_planes < as_pixels
    return (channels, side, side) if are_planes else shape
