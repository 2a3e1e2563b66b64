"""Whether rows are images."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from downslope.data import hints
from downslope.data.columns.typed import TypedColumns
from downslope.data.images.encoding import ImageEncoder
from downslope.data.images.grids import SMALLEST_SIDE, are_square_images, may_be_square_images
from downslope.data.images.pixels import PixelFormat, sample_of, sample_step


def image_encoder(X: Any, item_shape: Sequence[int] = ()) -> ImageEncoder | None:
    """The encoder for typed columns or flat rows that hold images, each stored in `item_shape`."""
    if isinstance(X, TypedColumns):
        are_images = _are_pixel_columns(X)
    elif len(item_shape) in (2, 3):
        are_images = min(PixelFormat.of(X, item_shape).shape[:2]) >= SMALLEST_SIDE
    else:
        are_images = len(item_shape) == 1 and are_square_images(sample_of(X))
    shape = item_shape if len(item_shape) > 1 else None
    return ImageEncoder.learn(X, shape)[0] if are_images else None


def _are_pixel_columns(X: TypedColumns) -> bool:
    """Any other column, such as one that names groups, would be lost among pixels."""
    numbers = [field.name for field in X.schema.features if field.kind == "number"]
    if not may_be_square_images(len(numbers)) or set(numbers) != set(X.values):
        return False
    columns = [np.asarray(X.values[name]) for name in numbers]
    if any(np.isnan(column).any() for column in columns):
        return False
    # The values alone miss some tiny images, such as digits of 8 × 8 in only two classes.
    if all(map(hints.PIXEL.fullmatch, numbers)):
        return True
    step = sample_step(len(X), len(columns))
    return are_square_images(np.column_stack([column[::step] for column in columns]))
