"""Whether a column's texts are words, codes or keys."""

import re
from collections import Counter
from collections.abc import Sequence

_LONGEST_CODE = 12  # characters
_JUDGED_CHARACTERS = 200  # of a text
_DIGIT = re.compile(r"\d")
_WORD = re.compile(r"[!-~]+|[^\s!-~]+")
_KEY = re.compile(r"\d|[a-z][A-Z]{2}")  # a digit, or capitals at random
# Three letters that are not all hexadecimal digits, or two of a wide script.
_LETTERS = re.compile(r"(?i)(?<![^\W\d_])(?=[a-f]*[^\W\d_a-f])(?:[^\W\d_]{3,}|[^\W\x00-\u2e7f]{2})")
_SHARING = 0.2  # of the texts. Random keys share a run of letters far less often.


def are_codes(texts: Sequence[str]) -> bool:
    """Whether most are short and hold a digit, as "SW1A 1AA", "02134" and "E11.9" do."""
    short = [text for text in texts if len(text) <= _LONGEST_CODE]
    return 5 * len(list(filter(_DIGIT.search, short))) >= 4 * len(texts)


def are_words(texts: Sequence[str]) -> bool:
    """Whether these are sentences, names or titles, and not keys such as "C0042" or a UUID."""
    words = [word for text in texts for word in _WORD.findall(text[:_JUDGED_CHARACTERS])]
    spelled = sum(len(word) for word in words if not _KEY.search(word))
    return _share_words(texts) or (not are_codes(texts) and 2 * spelled > sum(map(len, words)))


def _share_words(texts: Sequence[str]) -> bool:
    """Whether words come again, as in "LAMPS #9070 08/17". One that all have tells nothing."""
    found = [set(_LETTERS.findall(text[:_JUDGED_CHARACTERS])) for text in texts]
    counts = Counter(word for words in found for word in words)
    shared = {word for word, count in counts.items() if 1 < count < len(texts)}
    return sum(not shared.isdisjoint(words) for words in found) >= _SHARING * len(texts)
