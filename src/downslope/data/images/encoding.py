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
from downslope.data.images.pixels import PixelFormat, listed_pictures
from downslope.data.names import quoted


@dataclass(eq=False, kw_only=True)
class ImageEncoder(Encoder):
    """An encoder whose rows are images. A table's columns are their pixels, in order."""

    pixels: PixelFormat

    @classmethod
    def learn(cls, X: Any, shape: Sequence[int] | None = None) -> tuple[Self, "Images"]:
        """Learn the images' format. `shape` is needed for flat rows that are not square."""
        if pictures := listed_pictures(X):
            from downslope.data.images.pictures import read_pictures

            X, shape = read_pictures(pictures, shape), None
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
        encoder = cls(**fields_of(columns), pixels=PixelFormat.of(images, shape))
        return encoder, encoder.typed(images)

    def typed(self, X: Any) -> "Images":
        """Picture files are brought to the training images' size and scale."""
        if isinstance(X, Images):
            if not X.are_unread or X.encoder is self:
                return X
            X = X.stored
        if pictures := listed_pictures(X):
            X = self.pixels.read(pictures)
        rows = self.pixels.rows(self._columns.transform(X).numbers if _is_table(X) else _array(X))
        require_finite(rows, "X")
        self.pixels.check_scale(rows)
        return Images(self, rows)

    def transform(self, X: Any, threads: int | None = None) -> Encoded:
        return Encoded(self.typed(X).pixels(threads), None)

    @cached_property
    def _columns(self) -> Encoder:
        """The same encoder without the pixels, which reads a table's columns as numbers."""
        return Encoder(**fields_of(self))


@dataclass(frozen=True, eq=False)
class Images:
    """The estimators take these as X, and keep their encoder. Index them as an array's rows."""

    encoder: ImageEncoder
    stored: Array  # flat rows with the channels last, or a column of pictures to read when needed
    features: Array | None = None  # that the encoder's backbone has found

    @classmethod
    def unread(cls, encoder: ImageEncoder, pictures: Sequence[Any]) -> Self:
        return cls(encoder, np.fromiter(pictures, object, len(pictures)))

    @property
    def are_unread(self) -> bool:
        return self.stored.ndim == 1

    def pixels(self, threads: int | None = None) -> Array:
        """Flat rows, with the channels last."""
        if not self.are_unread:
            return self.stored
        return self.encoder.pixels.read(list(self.stored), threads).reshape(len(self), -1)

    def __len__(self) -> int:
        return len(self.stored)

    def __getitem__(self, rows: Array | slice) -> Self:
        features = None if self.features is None else self.features[rows]
        return replace(self, stored=self.stored[rows], features=features)

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        known = [part.features for part in parts if part.features is not None]
        features = np.concatenate(known) if len(known) == len(parts) else None
        return cls(parts[0].encoder, np.concatenate([part.stored for part in parts]), features)


def fields_of(encoder: Encoder, kind: type[Encoder] = Encoder) -> dict[str, Any]:
    """The arguments that make an encoder of this `kind` from one that has all of its fields."""
    return {field.name: getattr(encoder, field.name) for field in fields(kind)}


def _is_table(X: Any) -> bool:
    if isinstance(X, np.ndarray) or is_sparse(X):
        return False
    return isinstance(X, Table | TypedColumns) or frame_columns(X) is not None


def _array(X: Any) -> Array:
    if is_sparse(X):
        raise InputTypeError("images cannot be a sparse matrix; give X.toarray()")
    return real_array(X, "X")


def _of_pixel_columns(columns: Encoder) -> Encoder:
    """Pixels share one scale, so no column keeps a centre or a range of its own."""
    if others := [field.name for field in columns.schema.features if field.kind != "number"]:
        raise InputError(
            f"every column must be a pixel, but these hold no numbers: {quoted(others)}"
        )
    numbers = [replace(number, centre=0.0) for number in columns.numbers]
    return replace(columns, numbers=numbers, ranges=Ranges([None] * len(numbers)))
