"""Whether rows are images."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from downslope.data import hints
from downslope.data.columns.typed import TypedColumns
from downslope.data.images.encoding import ImageEncoder
from downslope.data.images.pixels import SMALLEST_SIDE, PixelFormat, look_like_images, square_shape

_SAMPLED_ROWS = 500


def image_encoder(X: Any, item_shape: Sequence[int] = ()) -> ImageEncoder | None:
    """The encoder for typed columns or flat rows that hold images, each stored in `item_shape`."""
    if isinstance(X, TypedColumns):
        are_images = _are_pixel_columns(X)
    elif len(item_shape) in (2, 3):
        are_images = min(PixelFormat.of(X, item_shape).shape[:2]) >= SMALLEST_SIDE
    else:
        are_images = len(item_shape) == 1 and look_like_images(X)
    return ImageEncoder.fit(X, item_shape if len(item_shape) > 1 else None) if are_images else None


def _are_pixel_columns(X: TypedColumns) -> bool:
    shape = square_shape(len(X.schema.features))
    if len(X.schema.features) < len(X.values):  # The split needs a column that pixels would lose.
        return False
    if not shape or shape[0] < SMALLEST_SIDE:
        return False
    if any(X.schema.kinds[name] != "number" for name in X.values):
        return False
    columns = list(map(np.asarray, X.values.values()))
    if any(np.isnan(column).any() for column in columns):
        return False
    if all(map(hints.PIXEL.fullmatch, X.values)):
        return True
    return look_like_images(np.column_stack([c[:: 1 + len(X) // _SAMPLED_ROWS] for c in columns]))
