"""A saved model, and the files that it is given."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from downslope._checks import Array, InputError
from downslope.data.arrays import Arrays
from downslope.data.images.encoding import ImageEncoder
from downslope.data.tables import ReadOptions, Table, read_batches, read_table
from downslope.data.targets import Target
from downslope.estimators.bare import model_around
from downslope.estimators.files import open_model
from downslope.estimators.model import Model

_PIXELS_IN_A_PART = 1 << 26


def saved_model(path: str, targets: Callable[[], str] = lambda: "several") -> Model:
    """A model from `train` or from Python. `targets` is asked for a bare network's sake."""
    opened = open_model(path)
    return opened if isinstance(opened, Model) else model_around(opened, targets())


def tables_for(
    model: Model, path: str, options: ReadOptions, target: Target | None = None
) -> Iterator[Table]:
    """A table in parts, with the model's columns, and the target's if one is given."""
    encoder = model.encoder
    if encoder.names is None:  # It learned from an array, so columns go by position.
        name, task = (target.name, target.task) if target else (None, None)
        return iter([read_table(path, options, target=name, task=task, every_row=not target)])
    schema = target.added_to(encoder.schema) if target else encoder.schema
    return read_batches(path, options, schema=schema)


def picture_parts(model: Model, files: Sequence[Path]) -> Iterator[tuple[slice, Array]]:
    """Which files each part holds, and their images, at the model's size and on its scale."""
    if not isinstance(model.encoder, ImageEncoder):
        raise InputError(f"the model did not learn from images, so it cannot read {files[0]}")
    pixels = model.encoder.pixels
    step = max(1, _PIXELS_IN_A_PART // pixels.size)
    for start in range(0, len(files), step):
        part = slice(start, start + step)
        yield part, pixels.read(files[part])


def shaped_for(model: Model, arrays: Arrays) -> Array:
    """The examples to score. Images get their shape back, so that another one is refused."""
    X = arrays.for_scoring()[0]
    return X.reshape(len(X), *arrays.item_shape) if isinstance(model.encoder, ImageEncoder) else X
