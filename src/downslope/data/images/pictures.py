"""Read picture files into one array, upright and at one size."""

import math
import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from io import BufferedReader, FileIO
from typing import Any, TypeAlias

import numpy as np
from PIL import ExifTags, Image, ImageChops, ImageFile, UnidentifiedImageError

from downslope._checks import Array, InputError
from downslope._compiled.threads import map_in_threads, thread_count
from downslope.data.images.grids import LARGEST_SIDE, side_of, with_area
from downslope.data.limits import require_loadable

Picture: TypeAlias = str | os.PathLike[str] | Image.Image

_FORMATS = ("PNG", "JPEG", "WEBP", "AVIF", "BMP", "TIFF", "GIF")
_MEASURED_PICTURES = 48  # enough for a median size
_THREADED_PIXELS = 96 * 96  # Smaller pictures are mostly Python's work, and threads slow that down.
_SIDEWAYS = (5, 6, 7, 8)  # the EXIF orientations that swap width and height
_TURNS = {  # by the EXIF orientation that they undo
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_WHITE_IS_ZERO = 0  # a TIFF's photometric interpretation
_NAMED_FAULTS = 20  # in an error; the rest are counted
_CHECKED_SIDE = 8  # A check decodes each picture whole, but keeps only enough to show any colour.
_BLOCK = 64  # pictures that are checked for colour at once
_DEEP_WHITE = 65535  # in 16 bits
_TO_DEEP = _DEEP_WHITE // 255  # the factor from 8 bits to 16


def read_pictures(
    pictures: Sequence[Picture],
    shape: Sequence[int] | None = None,
    *,
    side: int | None = None,
    threads: int | None = None,
) -> Array:
    """Return pictures × height × width × channels, in uint8, or uint16 if any picture is that deep.

    `shape` is (height, width) or (height, width, channels). By default it is the pictures' usual
    size, shrunk to at most 64 × 64 pixels' area, with one channel if all of them are grey. With
    `side`, the area is that of such a square.
    """
    if not len(pictures):
        raise InputError("there are no pictures to read")
    sizes = _sampled_sizes(pictures)
    usual = _usual_size(sizes)
    height, width, *channels = shape or with_area(usual, side or min(side_of(usual), LARGEST_SIDE))
    if channels not in ([], [1], [3]):
        raise InputError(f"pictures have 1 channel or 3, but {channels[0]} are needed")
    threaded = len(pictures) > 1 and sizes.prod(axis=1).mean() >= _THREADED_PIXELS
    threads = thread_count(threads) if threaded else 1
    pixels = _read_all(pictures, (height, width, *(channels or [3])), threads)
    return pixels[..., :1].copy() if not channels and _are_grey(pixels) else pixels


def usual_size(pictures: Sequence[Picture]) -> tuple[float, float]:
    """The upright height and width that are typical of them."""
    return _usual_size(_sampled_sizes(pictures))


def check_pictures(pictures: Sequence[Picture], threads: int | None = None) -> int:
    """Name any that cannot be read. Returns their channels: 1 if all are grey, and otherwise 3."""
    return int(read_pictures(pictures, (_CHECKED_SIDE,) * 2, threads=threads).shape[3])


def _are_grey(pixels: Array) -> bool:
    blocks = (pixels[start : start + _BLOCK] for start in range(0, len(pixels), _BLOCK))
    return all(np.array_equal(block[..., 0], block[..., c]) for block in blocks for c in (1, 2))


def _sampled_sizes(pictures: Sequence[Picture]) -> Array:
    """The upright width and height of some pictures, from their headers alone."""
    sizes = []
    for picture in pictures[:: 1 + len(pictures) // _MEASURED_PICTURES]:
        # A picture that cannot be read is named later, with all the others.
        with suppress(ValueError), _opened(picture) as image:
            # Pillow gives a TIFF's size upright.
            orientation = _orientation(image)
            is_sideways = orientation in _SIDEWAYS and image.format != "TIFF"
            sizes.append(image.size[::-1] if is_sideways else image.size)
    return np.array(sizes or [(1, 1)], float)


def _usual_size(sizes: Array) -> tuple[float, float]:
    widths, heights = sizes.T
    side, aspect = np.median(np.sqrt(widths * heights)), np.median(widths / heights) ** 0.5
    return float(side / aspect), float(side * aspect)


def _read_all(pictures: Sequence[Picture], shape: tuple[int, ...], threads: int) -> Array:
    require_loadable(len(pictures) * math.prod(shape))
    pixels: Array = np.zeros((len(pictures), *shape), np.uint8)
    deep: dict[int, Array] = {}
    # One Pillow image may be listed twice, and two threads cannot decode it at once.
    locks = {id(picture): threading.Lock() for picture in pictures}

    def read(position: int) -> str | None:
        """Return what is wrong with the picture, if anything."""
        try:
            with locks[id(pictures[position])]:
                image = _pixels(pictures[position], *shape)
        except ValueError as error:
            return f"{_name(pictures[position])} ({error})"
        (pixels if image.dtype == np.uint8 else deep)[position] = image
        return None

    if faults := list(filter(None, map_in_threads(read, range(len(pictures)), threads))):
        more = len(faults) - _NAMED_FAULTS
        raise InputError(
            f"{len(faults):,} of {len(pictures):,} pictures cannot be read; mend or remove"
            f" {'; '.join(faults[:_NAMED_FAULTS])}" + f"; and {more:,} more" * (more > 0)
        )
    if deep:
        pixels = pixels * np.uint16(_TO_DEEP)
        for position, image in deep.items():
            pixels[position] = image
    return pixels


def _pixels(picture: Picture, height: int, width: int, channels: int) -> Array:
    """Height × width × channels, where one channel may stand for three."""
    image = _upright(picture, max(height, width))
    is_deep = image.mode.startswith(("I", "F"))
    if is_deep:  # Pillow would clip these to 255. Floats run from 0 to 1.
        scale = _DEEP_WHITE if image.mode == "F" else 1
        values = np.asarray(image, np.float32) * scale
        if not (values.min() >= 0 and values.max() <= _DEEP_WHITE):
            raise InputError(f"its values are not all from 0 to {_DEEP_WHITE // scale}")
        image = Image.fromarray(values)
    else:
        image = _opaque(image)
        mode = "L" if channels == 1 or image.mode == "L" else "RGB"
        image = image if image.mode == mode else image.convert(mode)
    if image.size != (width, height):
        image = image.resize((width, height), Image.Resampling.BILINEAR, reducing_gap=2)
    pixels = np.asarray(image).reshape(height, width, -1)
    return pixels.round().astype(np.uint16) if is_deep else pixels


def _upright(picture: Picture, side: int) -> Image.Image:
    """The decoded picture, turned as its EXIF says. A large JPEG is decoded only near `side`."""
    with _opened(picture) as image:
        if image is not picture:
            image.draft(None, (side, side))
        _load_unmapped(image)
        turn = _TURNS.get(_orientation(image))  # Pillow has turned a TIFF, and dropped its tag.
        tags = getattr(image, "tag_v2", {})
        # Pillow inverts such a TIFF only up to 8 bits.
        if (
            tags.get(ExifTags.Base.PhotometricInterpretation) == _WHITE_IS_ZERO
            and image.mode[0] == "I"
        ):
            image = Image.fromarray(~np.asarray(image))
        return image if turn is None else image.transpose(turn)


def _orientation(image: Image.Image) -> Any:
    """None if the metadata are unreadable. A PNG's own `getexif` would decode it."""
    with suppress(Exception):  # Pillow's parser raises many kinds.
        return Image.Image.getexif(image).get(ExifTags.Base.Orientation)


def _load_unmapped(image: Image.Image) -> None:
    """Decode without a memory map, through which Pillow scrambles a rotated, uncompressed TIFF.

    It maps a file only if it knows the path.
    """
    if isinstance(image, ImageFile.ImageFile) and image.tile:
        path, image.filename = image.filename, ""
        try:
            image.load()
        finally:
            image.filename = path


@contextmanager
def _opened(picture: Picture) -> Iterator[Image.Image]:
    """Yield the picture, not yet decoded. Whatever goes wrong with it is a ValueError."""
    if not isinstance(picture, str | os.PathLike | Image.Image):
        raise InputError("it is neither a path nor a Pillow image")
    try:
        if isinstance(picture, Image.Image):
            yield picture
        else:
            with BufferedReader(FileIO(picture)) as file:  # No path: see `_load_unmapped`.
                yield Image.open(file, formats=_FORMATS)
        return
    except Image.DecompressionBombError:
        fault = f"it has more than the limit of {2 * (Image.MAX_IMAGE_PIXELS or 0):,} pixels"
    except UnidentifiedImageError:
        fault = "it is damaged, or not a PNG, JPEG, WebP, AVIF, BMP, TIFF or GIF picture"
    except Exception as error:  # Pillow's decoders raise many kinds.
        fault = getattr(error, "strerror", None) or f"it is damaged: {error}"
    raise InputError(fault)


def _opaque(image: Image.Image) -> Image.Image:
    """The picture on white, as a viewer shows it; or on black, if it is drawn in white alone."""
    if not image.has_transparency_data:
        return image
    image = image if image.mode == "RGBA" else image.convert("RGBA")
    for ground in ("white", "black"):
        flat = Image.new("RGB", image.size, ground)
        flat.paste(image, mask=image)
        if ImageChops.invert(flat).getbbox() or not image.getbbox():
            break
    return flat


def _name(picture: Picture) -> str:
    return os.fspath(picture) if isinstance(picture, str | os.PathLike) else repr(picture)
