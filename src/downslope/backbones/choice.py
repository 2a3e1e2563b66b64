"""Choose the backbone that suits some images, if one does, and make their encoder."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from downslope._checks import InputError, InputTypeError
from downslope.backbones import hub
from downslope.backbones.backbone import ARCHITECTURES, WEIGHTS_FILE, Backbone
from downslope.backbones.encoding import PretrainedEncoder
from downslope.data.images.encoding import ImageEncoder, Images, fields_of
from downslope.data.images.grids import LARGEST_SIDE, side_of, with_area
from downslope.data.images.pixels import listed_pictures
from downslope.data.notes import Notes

UNAVAILABLE_NOTE = "could not get the weights of"

_SHORTEST_SIDE = 24  # Anything thinner is a signal or an icon.
_TINY_GREY = 32  # Grey images up to this side are digits and the like, and no photographs.
_ENOUGH_SMALL_IMAGES = 20_000  # Training from nothing gains more than a backbone from further ones.
_MOST_FOR_ACCURATE = 3000  # pictures for each unit of effort: a minute or two on two cores
_LEAST_EFFORT_FOR_ACCURATE = 0.5  # Less asks for speed, however few the pictures are.
_SIDE_FOR_SMALL = 192  # Enlarging small images further only takes time.
_LARGEST_BACKBONE_SIDE = 518  # the largest that either was trained at
_SAMPLED = 64  # pictures, whose values stand for the rest


def checked_backbone(backbone: object) -> str | Path | None:
    """None, "auto", a published name, or the file of weights in the user's folder."""
    if backbone is None or (isinstance(backbone, str) and backbone in ("auto", *hub.PUBLISHED)):
        return backbone
    choices = f'"auto", None, {", ".join(hub.PUBLISHED)}, or a folder with {WEIGHTS_FILE} in it'
    if not isinstance(backbone, str | os.PathLike):
        raise InputTypeError(f"backbone must be {choices}, not {backbone!r}")
    if not (file := Path(backbone).expanduser() / WEIGHTS_FILE).is_file():
        raise InputError(f"backbone must be {choices}, not {os.fspath(backbone)!r}")
    return file


def images_for(
    X: Any,
    backbone: str | Path | None,
    effort: float,
    shape: Sequence[int] | None = None,
    count: int | None = None,
) -> Images:
    """Learn the format of `X`, which may be a sample of `count` images. `backbone` is checked.

    `shape` is as for `ImageEncoder.learn`. Any picture that cannot be read is named first.
    """
    if backbone is not None and (pictures := listed_pictures(X)):
        from downslope.data.images.pictures import usual_size

        if side_of(size := shape or usual_size(pictures)) > LARGEST_SIDE:
            return _large_pictures(pictures, size, shape, backbone, effort, count or len(pictures))
    images = X if isinstance(X, Images) else ImageEncoder.learn(X, shape)[1]
    found = _suiting(backbone, effort, images.encoder.pixels.shape, count or len(images))
    if found is None:
        return images
    size = _size_for(found, images.encoder.pixels.shape, is_asked=False)
    return Images(_encoder(images.encoder, found, size), images.stored)


def _large_pictures(
    pictures: list[Any],
    size: Sequence[Any],
    shape: Sequence[int] | None,
    backbone: str | Path,
    effort: float,
    count: int,
) -> Images:
    """With a backbone they stay unread, since all of them might not fit in memory at its size."""
    from downslope.data.images.pictures import check_pictures

    channels = check_pictures(pictures)
    if (found := _suiting(backbone, effort, (*size, channels)[:3], count)) is None:
        return ImageEncoder.learn(pictures, shape)[1]
    size = _size_for(found, size, is_asked=shape is not None)
    sample = pictures[:: 1 + len(pictures) // _SAMPLED]
    plain, _ = ImageEncoder.learn(sample, (*(shape or size), channels)[:3])
    return Images.unread(_encoder(plain, found, size), pictures)


def _encoder(plain: ImageEncoder, backbone: Backbone, size: tuple[int, int]) -> PretrainedEncoder:
    return PretrainedEncoder(**fields_of(plain, ImageEncoder), backbone=backbone, size=size)


def _size_for(backbone: Backbone, size: Sequence[float], *, is_asked: bool) -> tuple[int, int]:
    """The backbone's usual area, unless the user has asked for a larger one."""
    architecture = ARCHITECTURES[backbone.architecture]
    usual = architecture.side if side_of(size) > LARGEST_SIDE else _SIDE_FOR_SMALL
    side = max(usual, min(side_of(size), _LARGEST_BACKBONE_SIDE) * is_asked)
    return with_area(size, side, architecture.step)


def _suiting(
    backbone: str | Path | None, effort: float, shape: Sequence[float], count: int
) -> Backbone | None:
    if backbone is None or (backbone == "auto" and not _are_like_photographs(shape, count)):
        return None
    if shape[2] not in (1, 3):
        raise InputError(f"a backbone takes grey or colour images, not {shape[2]} channels")
    if isinstance(backbone, Path):
        return Backbone.read(backbone.absolute().parent.name, backbone)
    if backbone != "auto":
        return _first_available([backbone])
    is_affordable = effort >= _LEAST_EFFORT_FOR_ACCURATE and count <= _MOST_FOR_ACCURATE * effort
    return _first_available([hub.ACCURATE, hub.QUICK][:: 1 if is_affordable else -1])


def _are_like_photographs(shape: Sequence[float], count: int) -> bool:
    height, width, channels = shape
    if channels not in (1, 3) or min(height, width) < _SHORTEST_SIDE:
        return False
    if side_of(shape) > LARGEST_SIDE:
        return True
    return count <= _ENOUGH_SMALL_IMAGES and (channels == 3 or side_of(shape) > _TINY_GREY)


def _first_available(names: Sequence[str]) -> Backbone | None:
    found, faults = None, []
    for name in names:
        try:
            found = hub.fetched(name)
            break
        except hub.UnavailableError as error:
            faults.append(f"{UNAVAILABLE_NOTE} {name} ({error})")
    if faults:
        instead = f"{found.name} is used" if found else "the network is trained from nothing"
        (notes := Notes()).add(
            f"{faults[0]}, so {instead}; `backbone` can name a folder of weights"
        )
        notes.warn()
    return found
