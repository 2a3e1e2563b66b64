"""Whether a column's texts are words, codes or keys."""

import re
from collections.abc import Sequence

_LONGEST_CODE = 12  # characters
_JUDGED_CHARACTERS = 200  # of a text
_DIGIT = re.compile(r"\d")
_WORD = re.compile(r"[!-~]+|[^\s!-~]+")
_KEY = re.compile(r"\d|[a-z][A-Z]{2}")  # a digit, or capitals at random


def are_codes(texts: Sequence[str]) -> bool:
    """Whether most are short and hold a digit, as "SW1A 1AA", "02134" and "E11.9" do."""
    short = [text for text in texts if len(text) <= _LONGEST_CODE]
    return 5 * len(list(filter(_DIGIT.search, short))) >= 4 * len(texts)


def are_words(texts: Sequence[str]) -> bool:
    """Whether these are sentences, names or titles, and not keys such as "C0042" or a UUID."""
    words = [word for text in texts for word in _WORD.findall(text[:_JUDGED_CHARACTERS])]
    spelled = sum(len(word) for word in words if not _KEY.search(word))
    return not are_codes(texts) and 2 * spelled > sum(map(len, words))
