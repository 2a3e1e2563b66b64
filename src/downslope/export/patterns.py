"""Regular expressions for text in any case, width and padding, since ONNX cannot normalise it."""

import functools
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable

_BLANK = " \ufeff\u200b"  # with a byte-order mark, and a space of no width


@functools.cache
def _forms() -> dict[str, str]:
    """The characters that NFKC and lower case turn into another one, under that one."""
    # All of the basic plane but the surrogates, and NUL, which parts them here.
    characters = [*map(chr, range(1, 0xD800)), *map(chr, range(0xE000, 0x10000))]
    folded = unicodedata.normalize("NFKC", "\0".join(characters)).lower().split("\0")
    forms: dict[str, str] = defaultdict(str)
    for character, plain in zip(characters, folded, strict=True):
        if plain.isspace():
            forms[" "] += character
        elif plain != character:
            forms[plain] += character
    return dict(forms)


def _listed(characters: Iterable[str]) -> str:
    return re.escape("".join(c + _forms().get(c, "") for c in characters))


def any_of(characters: Iterable[str]) -> str:
    """One of these lower-case characters, in any form. A space stands for all white space."""
    return f"[{_listed(characters)}]"


def padding() -> str:
    return f"[{_listed(_BLANK)}]*"


def visible() -> str:
    """One character that is no padding."""
    return f"[^{_listed(_BLANK)}]"


def any_word(words: Iterable[str]) -> str:
    """A text that is one of `words` once it is tidied and in lower case."""
    each = ("".join(any_of(c) + "+" * (c == " ") for c in word) for word in sorted(words))
    return f"{padding()}({'|'.join(each)}){padding()}"
