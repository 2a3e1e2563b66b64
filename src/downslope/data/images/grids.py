"""Whether flat rows lie on a grid, as images and signals do: neighbouring values are alike."""

import math
from collections.abc import Sequence

import numpy as np

from downslope._checks import Array, InputError

SMALLEST_SIDE = 8  # of what is taken for an image unasked
LARGEST_SIDE = 64  # of pictures to learn from nothing; larger ones cost more than they teach

_FEWEST_PIXELS = 48  # Fewer columns are a table, however alike they are.
# In a table on one range, neighbouring columns differ about as much as distant ones. In mean
# squares, the share is 0.74 for digits of 8 × 8, and about 0.25 for MNIST and photographs.
_NEIGHBOURS_SHARE = 0.85
_SHARE_OF_RANGE = 0.9  # Most pixels run from nearly black to nearly white.


def side_of(size: Sequence[float]) -> float:
    """The side of a square with the area of this height and width."""
    return math.sqrt(size[0] * size[1])


def with_area(size: Sequence[float], side: float, step: int = 1) -> tuple[int, int]:
    """A height and width in the same proportion, with about that square's area, in whole steps."""
    height, width = (step * max(1, round(n * side / side_of(size) / step)) for n in size[:2])
    return height, width


def are_pixels(sample: Array) -> bool:
    """Whether flat rows are images of any shape, or signals, with all columns on one range."""
    if sample.shape[1] < _FEWEST_PIXELS or not np.isfinite(sample).all():
        return False
    spans = np.ptp(sample.astype(np.float64, copy=False), axis=0)
    if not np.median(spans) > _SHARE_OF_RANGE * spans.max():
        return False
    return _are_neighbours_alike(sample[:, :, None]) or are_square_images(sample)


def may_be_square_images(columns: int) -> bool:
    shape = _square_shape(columns)
    return shape is not None and shape[0] >= SMALLEST_SIDE


def are_square_images(sample: Array) -> bool:
    """Whether flat rows are square images, which are smooth both across and down."""
    if not may_be_square_images(sample.shape[1]) or not np.isfinite(sample).all():
        return False
    images = sample.reshape(-1, *stored_square(sample))
    are_planes = images.shape[1] < SMALLEST_SIDE
    return _are_neighbours_alike(np.moveaxis(images, 1, 3) if are_planes else images)


def _are_neighbours_alike(grids: Array) -> bool:
    """`grids` is rows × positions × channels, or rows × height × width × channels."""
    values = grids - grids.mean(axis=0, dtype=np.float64)
    # What all of a row's values share, as answers on one scale often do, says nothing of order.
    values -= values.mean(axis=tuple(range(1, values.ndim)), keepdims=True)
    values /= abs(values).max() or 1  # Squares must not overflow.

    def difference(steps: int, axis: int) -> float:
        return float(np.mean((values - np.roll(values, steps, axis)) ** 2))

    distant = 2 * float(np.mean(values**2))  # between any two of a row's values
    if values.ndim == 4:  # In a signal cut into lines, half a line is less far than a line down.
        distant = min(distant, difference(values.shape[2] // 2, axis=2))
    axes = range(1, values.ndim - 1)
    return all(difference(1, axis) < _NEIGHBOURS_SHARE * distant for axis in axes)


def stored_square(sample: Array) -> tuple[int, int, int]:
    """Each flat row's shape. Colours are planes, as in CIFAR, if the images are smoother so."""
    if (shape := _square_shape(sample.shape[1])) is None:
        raise InputError(
            f"X has {sample.shape[1]} feature(s) in each row, which make no square image; give"
            " rows × height × width, with any channels last, or set image_shape"
        )
    side, _, channels = shape
    if channels == 1 or side < SMALLEST_SIDE:
        return shape
    values = sample.astype(np.float64)
    planes = np.moveaxis(values.reshape(-1, channels, side, side), 1, 3)
    as_planes, as_pixels = (
        sum(np.abs(np.diff(images, axis=axis)).sum() for axis in (1, 2))
        for images in (planes, values.reshape(-1, *shape))
    )
    return (channels, side, side) if as_planes < as_pixels else shape


def _square_shape(values: int) -> tuple[int, int, int] | None:
    """The grey or colour square that has so many values, if there is one."""
    for channels in (1, 3):
        side = math.isqrt(values // channels)
        if side * side * channels == values > 0:
            return side, side, channels
    return None
