"""The prefixes of codes such as "SW1A 1AA", found as `Vocabulary.encode` finds them.

No operator gives a string's characters, so a regular expression asks for each bit of each one.
"""

import re
from typing import Any

import numpy as np

from downslope.data.encoding.text import LONGEST_PREFIX, Vocabulary, hash_factors
from downslope.export.operators import take
from downslope.export.strings import looked_up, matches, pieces, required
from downslope.export.symbols import Symbol

PLAIN = r" *([!-~]+( [!-~]+)*)? *"  # ASCII with single spaces, whose tidy form is its lower case
_CHARACTERS = [chr(point) for point in range(ord(" "), ord("~") + 1)]
_BITS = 7
_HALF = 2**32  # The halves of a 64-bit sum are exact in float64.


def prefix_places(given: Symbol, is_gap: Any, vocabulary: Vocabulary) -> Any:
    """For each length of prefix, its place in the vocabulary, or -1."""
    message = f"column {given.name!r} needs codes in ASCII, with single spaces"
    zeros = required(is_gap | matches(given, PLAIN), message)
    code = np.where(is_gap, "", _with_zeros(given, vocabulary.digits))
    points: Any = np.stack([_point(code, at) + zeros for at in range(LONGEST_PREFIX)], axis=1)
    # The product with a triangle sums each prefix at once.
    low, high = (
        points @ np.triu(np.outer(half, np.ones(LONGEST_PREFIX)))
        for half in (hash_factors(LONGEST_PREFIX) % _HALF, hash_factors(LONGEST_PREFIX) // _HALF)
    )
    top = high + np.floor(low / _HALF)
    hashes = np.where(points > 0, top - _HALF * np.floor(top / _HALF), -1).astype(np.int64)
    return looked_up(hashes, vocabulary.hashes.tolist(), range(len(vocabulary)), -1)  # type: ignore[arg-type]


def _with_zeros(given: Any, digits: int) -> Any:
    """Whole numbers lose any ".0", and get back their leading zeros."""
    bare = pieces(pieces(given, "", 1)[:, 0], ".", 1)[:, 0]
    code: Any = np.where(matches(given, r" *-?\d+(\.0)? *"), bare, given)
    if digits < 2:
        return code
    lacking: Any = sum(
        matches(code, rf"\d{{1,{most}}}").astype(np.int64) for most in range(1, digits)
    )
    zeros = take(np.array(["0" * count for count in range(digits)]), lacking)
    return code.emit("StringConcat", [zeros, code], code.example)


def _point(code: Any, position: int) -> Any:
    """The code point of a character in lower case, or 0 past the end. Padding does not count."""
    before = f" *[!-~].{{{position - 1}}}" if position else " *"
    total = 0
    for bit in range(_BITS):
        having = "".join(c for c in _CHARACTERS[1:] if ord(c.lower()) >> bit & 1)
        inner_space = "| [!-~]" if position and ord(" ") >> bit & 1 else ""
        has_bit = matches(code, f"{before}([{re.escape(having)}]{inner_space}).*")
        total = total + has_bit.astype(float) * 2**bit
    return total
