"""Sentences, names and codes as tf-idf weights of their words, character n-grams and prefixes.

Each term is known by a hash, which is found for all the texts at once from running sums over their
code points. That needs no knowledge of a script, and nothing but NumPy.
"""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np

from downslope._checks import Array
from downslope.data.encoding.matrices import Indicators
from downslope.data.spelling.prose import are_codes

MAX_CHARACTERS = 2000  # of a text; the rest is not read
MAX_TERMS = 20_000  # in a column's vocabulary: those in the most texts

_NGRAMS = (3, 4)
_WIDE_NGRAMS = (1, 2)  # A Hangul syllable or a Chinese character says as much as several letters.
_FIRST_WIDE = 0x2E80  # Kana, Hangul syllables and Chinese characters all lie above this.
LONGEST_PREFIX = 6
_LEARNED_CHARACTERS = 4_000_000  # More text would choose the same vocabulary.
_BLOCK_CHARACTERS = 1 << 16  # read at a time, so that the work stays in a core's cache
_BUCKET_BITS = 18  # of a hash, which leave most terms of a full vocabulary a bucket each

_SPACE = " "
_BORDER = "A"  # Parts the texts of a block, whose own capitals are gone by then.
_BASE = 0x9E3779B97F4A7C15  # of the polynomial hash; odd, so that it has an inverse modulo 2⁶⁴
_INVERSE = pow(_BASE, -1, 1 << 64)
_MARKS = re.compile(r"([!-/:-@\[-`{-¿\u2010-\u205e\u20a0-\u20bf\u3001-\u3003\u3008-\u3011])")


class _Spans(NamedTuple):
    """Terms of one kind, as stretches of the joined texts."""

    starts: Array
    stops: Array


@dataclass(frozen=True, eq=False)
class Vocabulary:
    """The terms that several of a column's texts share. Of a code, the terms are its prefixes."""

    hashes: Array  # sorted
    weights: Array  # inverse document frequencies
    is_code: bool
    digits: int = 0  # A code of fewer digits than this has lost its leading zeros.

    @classmethod
    def learn(cls, texts: Sequence[str]) -> Self:
        """From distinct texts."""
        texts = texts[:: int(_sizes(texts).sum()) // _LEARNED_CHARACTERS + 1]
        is_code = are_codes(texts)
        lengths = [len(text) for text in texts if text.isdecimal()] if is_code else []
        blank = cls(np.empty(0), np.empty(0), is_code, int(np.median(lengths)) if lengths else 0)
        found = [blank._hashes_once_a_text(block) for block in _blocks(texts)]
        hashes, counts = np.unique(np.concatenate(found), return_counts=True)
        kept = np.argsort(-counts, kind="stable")[:MAX_TERMS]
        kept = np.sort(kept[(counts[kept] > 1) & (counts[kept] < len(texts))])
        weights = 1 + np.log(len(texts) / counts[kept])
        # A short prefix is common, and is what tells most about a code that is new.
        weights = np.ones(len(kept)) if is_code else weights
        return cls(hashes[kept], weights.astype(np.float32), is_code, blank.digits)

    def __len__(self) -> int:
        return len(self.hashes)

    def encode(self, texts: Sequence[str]) -> Indicators:
        """A row for each text: of length 1, or for a code a 1 for each known prefix."""
        blocks = map(self._encode_block, _blocks(texts))
        lengths, indices, values = map(np.concatenate, zip(*blocks, strict=True))
        return Indicators(np.append(0, lengths.cumsum()), indices, values, len(self))

    def _hashes_once_a_text(self, texts: Sequence[str]) -> Array:
        owners, hashes = self._terms(texts)
        return _distinct(owners.astype(np.int64) << 32 | hashes).astype(np.uint32)

    def _encode_block(self, texts: Sequence[str]) -> tuple[Array, Array, Array]:
        """How many known terms each text has, and their places and weights."""
        owners, hashes = self._terms(texts)
        places = self._places(hashes)
        known = np.flatnonzero(self.hashes.take(places, mode="clip") == hashes)
        keys = _distinct(owners.take(known) * len(self) + places.take(known))
        owners = keys // len(self)
        places = keys - owners * len(self)
        weights = self.weights.take(places)
        if not self.is_code:
            weights = weights / np.sqrt(np.bincount(owners, weights * weights)).take(owners)
        return np.bincount(owners, minlength=len(texts)), places, weights.astype(np.float32)

    def _places(self, hashes: Array) -> Array:
        """What `searchsorted` gives, which is many times slower on values in no order."""
        places: Array = self._bucket_starts.take(hashes >> (32 - _BUCKET_BITS))
        later = np.flatnonzero(self.hashes.take(places, mode="clip") < hashes)
        places[later] = self.hashes.searchsorted(hashes[later])
        return places

    @cached_property
    def _bucket_starts(self) -> Array:
        buckets = (self.hashes >> (32 - _BUCKET_BITS)).astype(np.intp)
        widths = np.diff(buckets, prepend=-1, append=(1 << _BUCKET_BITS) - 1)
        return np.arange(len(self) + 1, dtype=np.int32).repeat(widths)

    def _joined(self, texts: Sequence[str]) -> str:
        """In one case and width, with one space on each side of every word, mark and border."""
        folded = [unicodedata.normalize("NFKC", text[:MAX_CHARACTERS]).casefold() for text in texts]
        if self.digits:
            folded = [text.zfill(self.digits) if text.isdecimal() else text for text in folded]
        joined = f" {_BORDER} ".join(["", *folded, ""])
        return _SPACE.join((joined if self.is_code else _SPACE.join(_MARKS.split(joined))).split())

    def _terms(self, texts: Sequence[str]) -> tuple[Array, Array]:
        """For each occurrence of a term, the number of its text and its hash."""
        points = np.frombuffer(self._joined(texts).encode("utf-32-le", "surrogatepass"), np.uint32)
        is_border = points == ord(_BORDER)
        owners = is_border.cumsum(dtype=np.int32) - 1
        kinds = _prefixes(is_border) if self.is_code else _words_and_ngrams(points)
        starts, stops = map(np.concatenate, zip(*kinds, strict=True))
        inside = owners.take(starts) == owners.take(stops - 1)
        starts, stops = starts[inside], stops[inside]
        return owners.take(starts), _hashes(points, starts, stops)


def _sizes(texts: Sequence[str]) -> Array:
    """The characters that are read of each text, with a space on each side."""
    lengths: Array = np.fromiter(map(len, texts), np.int64, len(texts))
    return np.minimum(lengths, MAX_CHARACTERS) + 2


def _blocks(texts: Sequence[str]) -> list[Sequence[str]]:
    """At least one, even of no texts."""
    cuts = np.flatnonzero(np.diff(_sizes(texts).cumsum() // _BLOCK_CHARACTERS)) + 1
    return [texts[start:stop] for start, stop in pairwise([0, *cuts.tolist(), len(texts)])]


def _prefixes(is_border: Array) -> Iterator[_Spans]:
    borders = np.flatnonzero(is_border)
    starts, stops = borders[:-1] + 2, borders[1:] - 1
    for size in range(1, LONGEST_PREFIX + 1):
        longer = starts[starts + size <= stops]
        yield _Spans(longer, longer + size)


def _words_and_ngrams(points: Array) -> Iterator[_Spans]:
    """Words and pairs of words, with the spaces round them, and the n-grams within each word."""
    is_space = points == ord(_SPACE)
    spaces = np.flatnonzero(is_space)
    for words in (1, 2):
        yield _Spans(spaces[:-words], spaces[words:] + 1)
    is_wide = points >= _FIRST_WIDE
    for sizes, may_start in ((_NGRAMS, ~is_wide), (_WIDE_NGRAMS, is_wide)):
        for size in sizes:
            fits = may_start[: max(0, len(points) - size + 1)]
            for inner in range(1, size - 1):
                fits = fits & ~is_space[inner:][: len(fits)]
            starts = np.flatnonzero(fits)
            yield _Spans(starts, starts + size)


def _hashes(points: Array, starts: Array, stops: Array) -> Array:
    """The top 32 bits of Σ point · baseᵏ modulo 2⁶⁴, with k counted from 2 in each stretch."""
    powers, inverses = (
        np.full(len(points), base, np.uint64).cumprod() for base in (_BASE, _INVERSE)
    )
    sums = np.concatenate((np.zeros(1, np.uint64), (points * powers).cumsum()))
    inverses *= np.uint64(_BASE**2 % (1 << 64))
    whole = (sums.take(stops) - sums.take(starts)) * inverses.take(starts)
    hashes: Array = (whole >> np.uint64(32)).astype(np.uint32)
    return hashes


def hash_factors(length: int) -> Array:
    """What `_hashes` multiplies the first points of a stretch by."""
    return np.full(length + 1, _BASE, np.uint64).cumprod()[1:]


def _distinct(keys: Array) -> Array:
    """In order, and without repeats: a term counts once in a text. `np.unique` is far slower."""
    keys = np.sort(keys)
    return keys.compress(np.diff(keys, prepend=keys[:1] - 1) != 0)
