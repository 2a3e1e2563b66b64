"""Axes, legends and sampling, shared by the pictures."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np
from matplotlib import rcParams
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.font_manager import get_font_names
from matplotlib.text import Text

from downslope._checks import Array, InputError, InputTypeError, number
from downslope.derivatives.calling.policy import call_at_trial_point, real_or_nan

Function: TypeAlias = Callable[[Any], Any]
Limits: TypeAlias = tuple[float, float]

# Matplotlib's own font has no Hangul or kana; it falls back on whichever of these is installed.
_EAST_ASIAN_FONTS = (
    "Noto Sans CJK KR",
    "Noto Sans CJK JP",
    "Apple SD Gothic Neo",
    "Hiragino Sans",
    "Malgun Gothic",
    "Yu Gothic",
    "NanumGothic",
    "IPAGothic",
)


def axes(ax: Axes | None, xlabel: str, ylabel: str, projection: str | None = None) -> Axes:
    """`ax`, or new axes in a new figure, with labels."""
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.figure(layout="constrained").add_subplot(projection=projection)
    elif not isinstance(ax, Axes):
        raise InputTypeError(f"ax must be one Matplotlib Axes, not {type(ax).__name__}")
    ax.set(xlabel=xlabel, ylabel=ylabel)
    return ax


def legend(ax: Axes, handles: Sequence[Artist], **placing: Any) -> None:
    """A legend whose labels stay plain text, whatever dollar signs or underscores they hold."""
    box = ax.legend(handles, ["label"] * len(handles), fontsize="small", **placing)
    for text, handle in zip(box.get_texts(), handles, strict=True):
        plain_text(text, handle.get_label())


def plain_text(text: Text, words: object) -> None:
    installed = set(get_font_names())
    fonts = [*rcParams["font.family"], *(name for name in _EAST_ASIAN_FONTS if name in installed)]
    text.set(text=words, parse_math=False, fontfamily=fonts)


def interval(limits: Limits, name: str) -> Limits:
    if np.shape(limits) != (2,):
        raise InputError(f"{name} must be a pair (low, high), not {limits!r}")
    low = number(limits[0], f"{name}[0]")
    return low, number(limits[1], f"{name}[1]", above=low)


def sample(f: Function, points: Iterable[Any]) -> Array:
    """f at each point in turn, so it need not be vectorised; NaN outside its domain."""
    with np.errstate(all="ignore"):
        results, refusals = zip(*(call_at_trial_point(f, point) for point in points), strict=True)
    values = real_or_nan(results, "the value of f")
    if values.size != len(values):
        raise InputError(f"f must return one number, not an array of shape {values.shape[1:]}")
    if not np.isfinite(values).any():
        raise InputError("f is not finite anywhere in the range to be drawn") from refusals[0]
    return np.where(np.isfinite(values), values, math.nan).ravel()
