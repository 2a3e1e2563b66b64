"""Arrays of images, tables of pixels and picture files to the rows that a network reads."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from downslope._checks import Array, InputError, InputTypeError, real_array, require_finite
from downslope.data.columns.frames import frame_columns
from downslope.data.columns.typed import Table, TypedColumns
from downslope.data.encoding import Encoded, Encoder
from downslope.data.encoding.matrices import is_sparse
from downslope.data.encoding.ranges import Ranges
from downslope.data.images.pixels import PixelFormat, are_pictures
from downslope.data.names import quoted


@dataclass(eq=False, kw_only=True)
class ImageEncoder(Encoder):
    """An encoder whose rows are images. A table's columns are their pixels, in order."""

    pixels: PixelFormat

    @classmethod
    def learn(cls, X: Any, shape: Sequence[int] | None = None) -> tuple[Self, "Images"]:
        """Learn the images' format. `shape` is needed for flat rows that are not square."""
        if are_pictures(X):
            from downslope.data.images.pictures import read_pictures

            X, shape = read_pictures(list(X), shape), None
        if _is_table(X):
            columns, typed = Encoder.learn(X)
            columns = _of_pixel_columns(columns)
            images = columns.transform(typed).numbers
        else:
            images = _array(X)
            if images.ndim < 2 or not images.size:
                raise InputError(
                    f"X is empty, or its rows are no images: its shape is {images.shape}"
                )
            columns = replace(Encoder.fit(images[:1].reshape(1, -1)), ranges=Ranges())
        encoder = cls(**_encoder_fields(columns), pixels=PixelFormat.of(images, shape))
        return encoder, encoder.typed(images)

    def typed(self, X: Any) -> "Images":
        """Picture files are brought to the training images' size and scale."""
        if isinstance(X, Images):
            return X
        if are_pictures(X):
            X = self.pixels.read(list(X))
        rows = self.pixels.rows(self._columns.transform(X).numbers if _is_table(X) else _array(X))
        require_finite(rows, "X")
        self.pixels.check_scale(rows)
        return Images(self, rows)

    def transform(self, X: Any) -> Encoded:
        return Encoded(self.typed(X).pixels, None)

    @cached_property
    def _columns(self) -> Encoder:
        """The same encoder without the pixels, which reads a table's columns as numbers."""
        return Encoder(**_encoder_fields(self))


@dataclass(frozen=True, eq=False)
class Images:
    """The estimators take these as X, and keep their encoder. Index them as an array's rows."""

    encoder: ImageEncoder
    pixels: Array  # flat rows, with the channels last

    def __len__(self) -> int:
        return len(self.pixels)

    def __getitem__(self, rows: Array | slice) -> Self:
        return replace(self, pixels=self.pixels[rows])

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        return cls(parts[0].encoder, np.concatenate([part.pixels for part in parts]))


def _encoder_fields(encoder: Encoder) -> dict[str, Any]:
    return {field.name: getattr(encoder, field.name) for field in fields(Encoder)}


def _is_table(X: Any) -> bool:
    if isinstance(X, np.ndarray) or is_sparse(X):
        return False
    return isinstance(X, Table | TypedColumns) or frame_columns(X) is not None


def _array(X: Any) -> Array:
    if is_sparse(X):
        raise InputTypeError("images cannot be a sparse matrix; give X.toarray()")
    if isinstance(X, str) or hasattr(X, "__fspath__"):
        raise InputTypeError(
            "X must be images, or a list of picture files; find_pictures and find_labelled in"
            " downslope.data.images.folders list those of a folder"
        )
    return real_array(X, "X")


def _of_pixel_columns(columns: Encoder) -> Encoder:
    """Pixels share one scale, so no column keeps a centre or a range of its own."""
    if others := [field.name for field in columns.schema.features if field.kind != "number"]:
        raise InputError(
            f"every column must be a pixel, but these hold no numbers: {quoted(others)}"
        )
    numbers = [replace(number, centre=0.0) for number in columns.numbers]
    return replace(columns, numbers=numbers, ranges=Ranges([None] * len(numbers)))
