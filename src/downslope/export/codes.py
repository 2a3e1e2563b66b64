"""The prefixes of codes such as "SW1A 1AA", found as `Vocabulary.encode` finds them.

No operator gives a string's characters, so a regular expression asks for each bit of each one.
"""

import string
from typing import Any

import numpy as np

from downslope.data.encoding.text import LONGEST_PREFIX, Vocabulary, hash_factors
from downslope.export.operators import take
from downslope.export.patterns import any_of, padding, visible
from downslope.export.strings import looked_up, matches, required
from downslope.export.symbols import Symbol

_CHARACTERS = string.digits + string.ascii_lowercase + string.punctuation  # ASCII, tidied
_BITS = 7  # of an ASCII character
_HALF = 2**32  # The hash is summed in two halves of 32 bits, so that int64 cannot overflow.


def readable() -> str:
    """The pattern of the codes that the file can read: ASCII, in any width."""
    return f"{padding()}{any_of(_CHARACTERS + ' ')}*{padding()}"


def prefix_places(given: Symbol, is_gap: Any, vocabulary: Vocabulary) -> Any:
    """For each length of prefix, its place in the vocabulary, or -1."""
    message = f"column {given.name!r} needs codes in ASCII"
    zeros = required(is_gap | matches(given, readable()), message).astype(np.int64)
    points: Any = np.stack([_point(given, at) + zeros for at in range(LONGEST_PREFIX)], axis=1)
    points = _with_leading_zeros(given, _without_point_zero(given, points), vocabulary.digits)
    factors = hash_factors(LONGEST_PREFIX)
    low: Any = np.cumsum(points * (factors % _HALF).astype(np.int64), axis=1)
    high = np.cumsum(points * (factors // _HALF).astype(np.int64), axis=1)
    carry = low.emit("Div", [low, np.int64(_HALF)], low.example)
    hashes: Any = np.where((points > 0) & ~is_gap[:, None], (high + carry) % _HALF, -1)
    return looked_up(hashes, vocabulary.hashes.tolist(), range(len(vocabulary)), -1)


def _point(code: Symbol, position: int) -> Any:
    """The code point at `position` in the tidied code, or 0 past its end."""
    spaces = any_of(" ") + "+"
    before = _first(position)
    if position > 1:
        before = f"({before}|{_first(position - 1)}{spaces})"
    point = 0
    for bit in range(_BITS):
        has_bit = any_of(c for c in _CHARACTERS if ord(c) >> bit & 1)
        point = point + matches(code, f"(?s){before}{has_bit}.*").astype(np.int64) * 2**bit
    if position:  # Spaces count as one, and only if something follows them.
        is_space = matches(code, f"(?s){_first(position)}{spaces}{visible()}.*")
        point = point + is_space.astype(np.int64) * ord(" ")
    return point


def _first(count: int) -> str:
    """The pattern of a tidied code's first `count` characters, if the last is no space."""
    if count < 3:
        return padding() + visible() * count
    return f"({_first(count - 1)}|{_first(count - 2)}{any_of(' ')}+){visible()}"


def _without_point_zero(code: Symbol, points: Any) -> Any:
    """A category "12.0" is "12"."""
    number = f"{any_of('-')}*{any_of(string.digits)}+{any_of('.')}{any_of('0')}"
    is_float = matches(code, padding() + number + padding())
    is_past_point = np.cumsum((points == ord(".")).astype(np.int64), axis=1) > 0
    return np.where(is_float[:, None] & is_past_point, 0, points)


def _with_leading_zeros(code: Symbol, points: Any, digits: int) -> Any:
    """A whole number of fewer than `digits` digits is filled up with zeros from the left."""
    if digits < 2:
        return points
    digit, end = any_of(string.digits), f"({any_of('.')}{any_of('0')})?{padding()}"
    are_short = (matches(code, f"{padding()}{digit}{{1,{n}}}{end}") for n in range(1, digits))
    lacking: Any = sum(is_short.astype(np.int64) for is_short in are_short)
    sources = np.arange(LONGEST_PREFIX) - np.arange(digits)[:, None]  # for each count of zeros
    places: Any = take(sources, lacking)
    moved = points.emit("GatherElements", [points, np.maximum(places, 0)], points.example, axis=1)
    return np.where(places < 0, ord("0"), moved)
