"""Picture files for a saved model."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from downslope._checks import Array
from downslope.data.arrays import Arrays
from downslope.data.images.encoding import ImageEncoder
from downslope.estimators.model import Model

_PIXELS_IN_A_PART = 1 << 26


def picture_parts(model: Model, files: Sequence[Path]) -> Iterator[tuple[slice, Array]]:
    """Which files each part holds, and their images, at the model's size and on its scale."""
    if not isinstance(model.encoder, ImageEncoder):
        raise ValueError(f"the model did not learn from images, so it cannot read {files[0]}")
    pixels = model.encoder.pixels
    step = max(1, _PIXELS_IN_A_PART // pixels.size)
    for start in range(0, len(files), step):
        part = slice(start, start + step)
        yield part, pixels.read(files[part])


def shaped_for(model: Model, arrays: Arrays) -> Array:
    """The examples to score. Images get their shape back, so that another one is refused."""
    X = arrays.for_scoring()[0]
    return X.reshape(len(X), *arrays.item_shape) if isinstance(model.encoder, ImageEncoder) else X
