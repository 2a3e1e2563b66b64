"""Read picture files into one array, upright and at one size."""

import os
import warnings
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeAlias

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from downslope._checks import Array
from downslope.data.limits import require_loadable

Picture: TypeAlias = str | os.PathLike[str] | Image.Image

_FORMATS = ("PNG", "JPEG", "WEBP", "BMP", "TIFF", "GIF")
_LARGEST_SIDE = 64  # of a square with the most pixels; larger ones cost more than they teach
_MEASURED_PICTURES = 48
_PICTURES_IN_A_BLOCK = 512
_PICTURES_IN_A_JOB = 16
_NAMED_FAULTS = 20
_DEEP_WHITE = 65535
_TO_DEEP = _DEEP_WHITE // 255


def read_pictures(
    pictures: Sequence[Picture], shape: Sequence[int] | None = None, *, side: int | None = None
) -> Array:
    """Return pictures × height × width × channels, in uint8, or uint16 if any picture is that deep.

    `shape` is (height, width) or (height, width, channels). By default it is the pictures' usual
    size, shrunk to at most 64 × 64 pixels' area, with one channel if all of them are grey. With
    `side`, the area is that of such a square.
    """
    if not len(pictures):
        raise ValueError("there are no pictures to read")
    # Pillow warns of large pictures and odd metadata, and then reads them well.
    with warnings.catch_warnings(action="ignore"), ThreadPoolExecutor(os.cpu_count()) as pool:
        height, width, *channels = shape or _usual_size(pictures, side, pool)
        if channels not in ([], [1], [3]):
            raise ValueError(f"pictures have 1 channel or 3, but {channels[0]} are needed")
        pixels = _read_all(pictures, (height, width, *(channels or [3])), pool)
    if not channels and all((image[..., :1] == image).all() for image in pixels):
        return pixels[..., :1].copy()
    return pixels


def _usual_size(
    pictures: Sequence[Picture], side: int | None, pool: ThreadPoolExecutor
) -> tuple[int, int]:
    def measure(picture: Picture) -> tuple[int, int] | None:
        try:
            return _upright(picture, _LARGEST_SIDE).size
        except ValueError:  # It is named later, with all the others.
            return None

    sample = pictures[:: 1 + len(pictures) // _MEASURED_PICTURES]
    widths, heights = np.array([*filter(None, pool.map(measure, sample))] or [(1, 1)]).T
    length = side or min(np.median(np.sqrt(widths * heights)), _LARGEST_SIDE)
    aspect = np.median(widths / heights) ** 0.5
    return max(1, round(length / aspect)), max(1, round(length * aspect))


def _read_all(
    pictures: Sequence[Picture], shape: tuple[int, ...], pool: ThreadPoolExecutor
) -> Array:
    def read(job: range) -> list[Array | str]:
        return [_pixels_or_fault(pictures[position], shape) for position in job]

    require_loadable(len(pictures) * int(np.prod(shape)))
    pixels: Array = np.zeros((len(pictures), *shape), np.uint8)
    faults = []
    for start in range(0, len(pictures), _PICTURES_IN_A_BLOCK):
        block = range(start, min(start + _PICTURES_IN_A_BLOCK, len(pictures)))
        jobs = [block[at:][:_PICTURES_IN_A_JOB] for at in range(0, len(block), _PICTURES_IN_A_JOB)]
        images = (image for done in pool.map(read, jobs) for image in done)
        for position, image in zip(block, images, strict=True):
            if isinstance(image, str):
                faults.append(image)
                continue
            if image.itemsize > pixels.itemsize:
                pixels = pixels * np.uint16(_TO_DEEP)
            is_shallower = image.itemsize < pixels.itemsize
            pixels[position] = image * np.uint16(_TO_DEEP) if is_shallower else image
    if faults:
        more = len(faults) - _NAMED_FAULTS
        raise ValueError(
            f"{len(faults):,} of {len(pictures):,} pictures cannot be read; mend or remove"
            f" {'; '.join(faults[:_NAMED_FAULTS])}" + f"; and {more:,} more" * (more > 0)
        )
    return pixels


def _pixels_or_fault(picture: Picture, shape: tuple[int, ...]) -> Array | str:
    """Height × width × channels, where one channel may stand for three."""
    height, width, channels = shape
    try:
        image = _upright(picture, max(height, width))
    except ValueError as error:
        return str(error)
    is_deep = image.mode.startswith(("I", "F"))
    if is_deep:  # Pillow would clip these to 255. Floats run from 0 to 1.
        scale = _DEEP_WHITE if image.mode == "F" else 1
        values = np.asarray(image, np.float32) * scale
        if not (values.min() >= 0 and values.max() <= _DEEP_WHITE):
            return f"{_name(picture)} (its values are not all from 0 to {_DEEP_WHITE // scale})"
        image = Image.fromarray(values)
    else:
        image = _opaque(image).convert("L" if channels == 1 else "RGB")
    resized = image.resize((width, height), Image.Resampling.BILINEAR, reducing_gap=3)
    pixels = np.asarray(resized).reshape(height, width, -1)
    return pixels.round().astype(np.uint16) if is_deep else pixels


def _upright(picture: Picture, side: int) -> Image.Image:
    """The decoded picture, turned as its EXIF says. A large JPEG is decoded only near `side`."""
    try:
        if isinstance(picture, Image.Image):
            return ImageOps.exif_transpose(picture)
        # Given a path, Pillow maps an uncompressed TIFF into memory, and scrambles a turned one.
        with Path(picture).open("rb") as file, Image.open(file, formats=_FORMATS) as image:
            image.draft(None, (2 * side, 2 * side))
            return ImageOps.exif_transpose(image)
    except Image.DecompressionBombError:
        fault = f"it has more than the limit of {2 * (Image.MAX_IMAGE_PIXELS or 0):,} pixels"
    except UnidentifiedImageError:
        fault = "it is damaged, or not a PNG, JPEG, WebP, BMP, TIFF or GIF picture"
    except Exception as error:  # Pillow's decoders raise many kinds.
        fault = getattr(error, "strerror", None) or f"it is damaged: {error}"
    raise ValueError(f"{_name(picture)} ({fault})")


def _opaque(image: Image.Image) -> Image.Image:
    """The picture on white, as a viewer shows it; or on black, if it is drawn in white alone."""
    if not image.has_transparency_data:
        return image
    for ground in ("white", "black"):
        flat = Image.alpha_composite(Image.new("RGBA", image.size, ground), image.convert("RGBA"))
        if np.min(flat.getextrema()) < 255 or not image.convert("RGBA").getbbox():
            break
    return flat


def _name(picture: Picture) -> str:
    return repr(picture) if isinstance(picture, Image.Image) else os.fspath(picture)
