"""Sentences, names and codes as tf-idf weights of their words, character n-grams and prefixes.

Each term is known by a hash, which is found for all the texts at once from running sums over their
code points. That needs no knowledge of a script, and nothing but NumPy.
"""

import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from downslope._checks import Array
from downslope.data.matrices import Indicators

MAX_CHARACTERS = 2000  # of a text; the rest is not read
MAX_TERMS = 20_000  # in a column's vocabulary: those in the most texts

_NGRAMS = (3, 4)
_WIDE_NGRAMS = (1, 2)  # A Hangul syllable or a Chinese character says as much as several letters.
_FIRST_WIDE = 0x2E80  # Kana, Hangul syllables and Chinese characters all lie above this.
LONGEST_PREFIX = 6
_LONGEST_CODE = 12  # characters
_LEARNED_CHARACTERS = 4_000_000  # More text would choose the same vocabulary.
_BLOCK_CHARACTERS = 1 << 18  # read at a time, which bounds the memory

_SPACE = ord(" ")
_BASE = 0x9E3779B97F4A7C15  # of the polynomial hash; odd, so that it has an inverse modulo 2⁶⁴
_INVERSE = pow(_BASE, -1, 1 << 64)
_MARKS = re.compile(r"[!-/:-@\[-`{-¿\u2010-\u205e\u20a0-\u20bf\u3001-\u3003\u3008-\u3011]")
_DIGIT = re.compile(r"\d")
_WORD = re.compile(r"[!-~]+|[^\s!-~]+")
_KEY = re.compile(r"\d|[a-z][A-Z]{2}")  # a digit, or capitals at random


class _Spans(NamedTuple):
    """Terms of one kind, as stretches of the joined texts."""

    starts: Array
    stops: Array


def are_codes(texts: Sequence[str]) -> bool:
    """Whether most are short and hold a digit, as "SW1A 1AA", "02134" and "E11.9" do."""
    codes = sum(len(text) <= _LONGEST_CODE and bool(_DIGIT.search(text)) for text in texts)
    return 5 * codes >= 4 * len(texts)


def are_words(texts: Sequence[str]) -> bool:
    """Whether these are sentences, names or titles, and not keys such as "C0042" or a UUID."""
    words = [word for text in texts for word in _WORD.findall(text[:MAX_CHARACTERS])]
    spelled = sum(len(word) for word in words if not _KEY.search(word))
    return not are_codes(texts) and 2 * spelled > sum(map(len, words))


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
        texts = texts[:: sum(map(_length, texts)) // _LEARNED_CHARACTERS + 1]
        is_code = are_codes(texts)
        lengths = [len(text) for text in texts if is_code and text.isdecimal()]
        blank = cls(np.empty(0), np.empty(0), is_code, int(np.median(lengths)) if lengths else 0)
        found = [_distinct_pairs(*blank._terms(block))[1] for block in _blocks(texts)]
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
        lengths, indices, values = [np.zeros(1, np.int64)], [np.empty(0, int)], [np.empty(0)]
        for block in _blocks(texts):
            owners, hashes = _distinct_pairs(*self._terms(block))
            places = np.searchsorted(self.hashes, hashes).clip(max=len(self) - 1)
            known = self.hashes[places] == hashes
            owners, places = owners[known], places[known]
            weights = self.weights[places]
            if not self.is_code:
                weights = weights / np.sqrt(np.bincount(owners, weights * weights))[owners]
            lengths.append(np.bincount(owners, minlength=len(block)))
            indices.append(places)
            values.append(weights)
        return Indicators(
            np.concatenate(lengths).cumsum(),
            np.concatenate(indices, dtype=np.int32),
            np.concatenate(values, dtype=np.float32),
            len(self),
        )

    def to_dict(self) -> dict[str, Any]:
        return {
            "hashes": self.hashes.tolist(),
            "weights": self.weights.tolist(),
            "is_code": self.is_code,
            "digits": self.digits,
        }

    @classmethod
    def from_dict(cls, tree: Mapping[str, Any]) -> Self:
        hashes, weights = np.array(tree["hashes"], np.uint32), np.array(tree["weights"], np.float32)
        return cls(hashes, weights, tree["is_code"], tree["digits"])

    def _tidy(self, text: str) -> str:
        """In one case and width, with a space on each side of every word and mark."""
        text = unicodedata.normalize("NFKC", text[:MAX_CHARACTERS]).casefold()
        if self.is_code:
            text = text.zfill(self.digits) if text.isdecimal() else text
        else:
            text = _MARKS.sub(_spaced, text)
        return f" {' '.join(text.split())} "

    def _terms(self, texts: Sequence[str]) -> tuple[Array, Array]:
        """For each occurrence of a term, the number of its text and its hash."""
        tidy = [self._tidy(text) for text in texts]
        points = np.frombuffer("".join(tidy).encode("utf-32-le", "surrogatepass"), np.uint32)
        lengths = np.array([len(text) for text in tidy])
        owners = np.arange(len(tidy)).repeat(lengths)
        kinds = _prefixes(lengths) if self.is_code else _words_and_ngrams(points)
        starts, stops = map(np.concatenate, zip(*kinds, strict=True))
        inside = owners[starts] == owners[stops - 1]
        starts, stops = starts[inside], stops[inside]
        return owners[starts], _hashes(points, starts, stops)


def _length(text: str) -> int:
    return min(len(text), MAX_CHARACTERS) + 2


def _spaced(mark: re.Match[str]) -> str:
    return f" {mark[0]} "


def _blocks(texts: Sequence[str]) -> Iterator[Sequence[str]]:
    start = size = 0
    for stop, text in enumerate(texts, 1):
        size += _length(text)
        if size >= _BLOCK_CHARACTERS or stop == len(texts):
            yield texts[start:stop]
            start, size = stop, 0


def _prefixes(lengths: Array) -> Iterator[_Spans]:
    starts = lengths.cumsum() - lengths + 1
    for size in range(1, LONGEST_PREFIX + 1):
        longer = starts[lengths - 2 >= size]
        yield _Spans(longer, longer + size)


def _words_and_ngrams(points: Array) -> Iterator[_Spans]:
    """Words and pairs of words, with the spaces round them, and the n-grams within each word."""
    is_space = points == _SPACE
    spaces = np.flatnonzero(is_space)
    for words in (1, 2):
        yield _Spans(spaces[:-words], spaces[words:] + 1)
    is_wide, spaces_so_far = points >= _FIRST_WIDE, is_space.cumsum()
    for sizes, may_start in ((_NGRAMS, ~is_wide), (_WIDE_NGRAMS, is_wide)):
        for size in sizes:
            starts = np.flatnonzero(may_start[: max(0, len(points) - size + 1)])
            starts = starts[spaces_so_far[starts + max(0, size - 2)] == spaces_so_far[starts]]
            yield _Spans(starts, starts + size)


def _hashes(points: Array, starts: Array, stops: Array) -> Array:
    """The top 32 bits of Σ point · baseᵏ modulo 2⁶⁴, with k counted from 2 in each stretch."""
    powers, inverses = (
        np.full(len(points), base, np.uint64).cumprod() for base in (_BASE, _INVERSE)
    )
    sums = np.concatenate((np.zeros(1, np.uint64), (points * powers).cumsum()))
    whole = (sums[stops] - sums[starts]) * inverses[starts] * np.uint64(_BASE**2 % (1 << 64))
    hashes: Array = (whole >> np.uint64(32)).astype(np.uint32)
    return hashes


def hash_factors(length: int) -> Array:
    """What `_hashes` multiplies the first points of a stretch by."""
    return np.full(length + 1, _BASE, np.uint64).cumprod()[1:]


def _distinct_pairs(owners: Array, hashes: Array) -> tuple[Array, Array]:
    """In order, and without repeats: a term counts once in a text."""
    keys = np.sort(owners.astype(np.int64) << 32 | hashes)
    keys = keys[np.diff(keys, prepend=-1) != 0]
    return keys >> 32, keys.astype(np.uint32)
