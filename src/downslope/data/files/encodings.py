"""Bytes to UTF-8: as they are, or from the encoding that chardet clearly prefers, or a stop."""

import codecs
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain

from downslope._checks import InputError
from downslope.data.files import streams
from downslope.data.files.grids import Request

_WESTERN = "cp1252"
_MAC = "mac-roman"
_LATIN = (_WESTERN, "cp1250", "cp1254", _MAC)
# Of code pages that give the same text, the first names it.
_PAGES = (*_LATIN, "cp932", "cp949", "cp1251", "cp1253", "euc_jis_2004", "gb18030", "big5hkscs")
_WIDE = ("utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be")
# Windows added a euro sign to these, which Python's codecs, and so chardet, do not all know.
_EUROS = {"gbk": b"\x80", "gb18030": b"\x80", "big5": b"\xa3\xe1", "big5hkscs": b"\xa3\xe1"}
_NOISE = 0.01  # Signs such as £ and °, which belong to no language, score up to this in any page.
_CLEAR_LEAD = 2.5  # A few Chinese or Japanese words can score twice as well when read as Korean.
# What the words of other code pages look like in Windows-1252, and Western ones seldom do.
_GARBLED = re.compile(r"[^\0-\x7f]{4}|[ƒ†‡ˆ‰‹›˜ŒŠšŽžŸÐÝÞðýþ]|[”™¹³]\S")
_SAMPLED_WORDS = 5000
# No code page has a digit or ASCII's first punctuation marks as the second byte of a letter.
_WORDS_APART = bytes.maketrans(bytes(range(ord("@"))), b" " * ord("@"))


def as_utf8(chunks: Iterator[bytes], request: Request) -> tuple[str, Iterator[bytes]]:
    """Return the encoding of the first chunk, and all the text as UTF-8."""
    first, encoding = next(chunks, b""), request.options.encoding
    if encoding is None and first.isascii() and b"\0" not in first:
        return "utf-8", chain([first], _after_ascii(chunks, request))
    encoding = encoding or likely_encoding(first, request.known.encoding if request.known else None)
    if encoding.startswith("utf-8"):  # Whoever parses it finds any byte that is not.
        return encoding, chain([first.removeprefix(codecs.BOM_UTF8)], chunks)
    return encoding, _transcoded(chain([first], chunks), encoding)


def likely_encoding(chunk: bytes, expected: str | None) -> str:
    """Return the encoding of a chunk of a file. `expected`, the training file's, settles a tie."""
    if b"\0" in chunk and (wide := _scores(chunk, _WIDE)):
        return next(iter(wide))
    is_cut = len(chunk) >= min(streams.FIRST_BYTES, streams.CHUNK_BYTES)
    with suppress(UnicodeError):
        codecs.getincrementaldecoder("utf-8")().decode(chunk, final=not is_cut)
        return "utf-8"
    if b"\0" in chunk:
        raise InputError("not a table in CSV, Parquet or xlsx; if it is text, set `encoding`")
    # Figures, and a category that is repeated in every row, would drown out the evidence.
    words = [w for w in dict.fromkeys(chunk.translate(_WORDS_APART).split()) if not w.isascii()]
    if is_cut and len(words) > 1 and chunk.endswith(words[-1]):
        words.pop()  # It may end in half a character.
    words = words[:_SAMPLED_WORDS]
    # UTF-8 with a stray byte is still UTF-8, and the read stops at that byte.
    if 2 * sum(_reading(word, "utf-8") is not None for word in words) >= len(words):
        return "utf-8"
    return _code_page(words, expected)


def not_text(encoding: str) -> InputError:
    """The error for bytes that `encoding` cannot decode."""
    return InputError(f"not all of it is {encoding} text; set `encoding`")


def _code_page(words: list[bytes], expected: str | None) -> str:
    sample = b" ".join(words)
    # chardet takes °C for Korean and à for Russian, whose words have such bytes in a row.
    pages = _PAGES if re.search(rb"[\x80-\xff]{2}", sample) else (*_LATIN, "cp932")
    scored = [word for word in words if not any(euro in word for euro in _EUROS.values())]
    scores = _scores(b" ".join([b"", *(scored or words), b""]), pages)
    alike: dict[str, list[str]] = {}
    for page in pages:
        if text := _reading(sample, page):
            alike.setdefault(text, []).append(page)
    readings = {same[0]: max(scores.get(page, 0) for page in same) for same in alike.values()}
    ranked = sorted(readings, key=lambda page: -readings[page])
    # MacRoman reads any bytes as letters, so it may cast doubt by coming first, but never wins.
    best, second, *_ = [readings[ranked[0]], *(readings[p] for p in ranked[1:] if p != _MAC), 0]
    if best > _CLEAR_LEAD * second + _NOISE and ranked[0] != _MAC:
        return ranked[0]
    if expected in _PAGES and expected != _WESTERN and _reading(sample, expected):
        return expected
    # A sign or an accent fits all the Latin pages, of which this is by far the commonest.
    is_tie = ranked[0] in _LATIN and readings.get(_WESTERN, -1) >= best - _NOISE
    if is_tie and 2 * sum(bool(_GARBLED.search(w.decode(_WESTERN))) for w in words) < len(words):
        return _WESTERN
    example = b" ".join(words[:3])
    shown = "".join(f"; `encoding` {page} gives {_reading(example, page)!r:.24}" for page in ranked)
    raise InputError(f"its encoding is unclear, so set `encoding`{shown}")


def _scores(sample: bytes, encodings: tuple[str, ...]) -> dict[str, float]:
    import chardet

    found = chardet.detect_all(
        sample,
        ignore_threshold=True,
        include_encodings=encodings,
        no_match_encoding=None,
        compat_names=False,
    )
    return {codecs.lookup(r["encoding"]).name: r["confidence"] for r in found if r["encoding"]}


def _reading(text: bytes, encoding: str) -> str | None:
    try:
        return "".join(_decoded([text], encoding))
    except UnicodeError:
        return None


def _after_ascii(chunks: Iterator[bytes], request: Request) -> Iterator[bytes]:
    """ASCII is the same in every code page, so the first chunk that has more decides."""
    for chunk in chunks:
        if chunk.isascii():
            yield chunk
            continue
        encoding, text = as_utf8(chain([chunk], chunks), request)
        if encoding != "utf-8":
            request.notes.add(f"its first rows are plain ASCII, and later ones are {encoding}")
        yield from text


def _transcoded(chunks: Iterator[bytes], encoding: str) -> Iterator[bytes]:
    try:
        yield from map(str.encode, _decoded(chunks, encoding))
    except UnicodeError:
        raise not_text(encoding) from None


def _decoded(chunks: Iterable[bytes], encoding: str) -> Iterator[str]:
    return codecs.iterdecode(chunks, encoding, _EURO_ERRORS if encoding in _EUROS else "strict")


def _euro(error: UnicodeError) -> tuple[str, int]:
    """Python's hook for bytes that a codec lacks. Only a decoding that names it calls it."""
    if isinstance(error, UnicodeDecodeError):
        euro = _EUROS[error.encoding]
        if error.object.startswith(euro, error.start):
            return "€", error.start + len(euro)
    raise error


_EURO_ERRORS = "downslope.euro"
codecs.register_error(_EURO_ERRORS, _euro)
