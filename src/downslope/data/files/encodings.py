"""Take the reading that chardet clearly prefers, or stop and show those that tie."""

import codecs

from downslope._checks import InputError

_WESTERN = "cp1252"
_LATIN = (_WESTERN, "cp1250", "cp1254")
# Of code pages that give the same text, the first names it.
_PAGES = (*_LATIN, "cp932", "cp949", "cp1251", "cp1253", "euc_jis_2004", "gb18030", "big5hkscs")
_WIDE = ("utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be")
_NOISE = 0.01  # Signs such as £ and °, which belong to no language, score up to this in any page.
_CLEAR_LEAD = 2.5  # A few Chinese or Japanese words can score twice as well when read as Korean.
_TWO_CHARACTERS = 6  # In bytes, with spaces. chardet scores no two-byte page on a single one.
_SAMPLED_WORDS = 5000
# No code page has a digit or ASCII's first punctuation marks as the second byte of a letter.
_WORDS_APART = bytes.maketrans(bytes(range(ord("@"))), b" " * ord("@"))


def likely_encoding(chunk: bytes, expected: str | None) -> str:
    """Return the encoding of a chunk of a file. `expected` settles a tie."""
    has_zeros = b"\0" in chunk
    if has_zeros and (wide := _scores(chunk, _WIDE)):
        return next(iter(wide))
    if _decodes(chunk, "utf-8"):
        return "utf-8"
    if has_zeros:
        raise InputError("not a table in CSV, Parquet or xlsx; if it is text, set `encoding`")
    words = _words_outside_ascii(chunk)
    # UTF-8 with a stray byte is still UTF-8, and the read stops at that byte.
    if 2 * sum(_decodes(word, "utf-8") for word in words) >= len(words):
        return "utf-8"
    return _code_page(words, expected)


def _code_page(words: list[bytes], expected: str | None) -> str:
    sample = b" ".join([b"", *words, b""])
    # chardet takes °C for Korean and à for Russian, whose words have two such bytes or more.
    accents = sum(byte > 127 for byte in sample) / len(words)
    sample *= 2 if len(sample) < _TWO_CHARACTERS else 1
    readings = _readings(sample, _PAGES if accents >= 2 else (*_LATIN, "cp932"))
    likeliest = next(iter(readings), "")
    best, second, *_ = [*readings.values(), 0, 0]
    if best > _CLEAR_LEAD * second + _NOISE:
        return likeliest
    if expected in _PAGES and expected != _WESTERN and _decodes(sample, expected):
        return expected
    # A sign or an accent fits all the Latin pages, of which this is by far the commonest.
    if accents <= 2 and likeliest in _LATIN and readings.get(_WESTERN, -1) >= best - _NOISE:
        return _WESTERN
    example = b" ".join(words[:3])
    shown = "".join(f"; `encoding` {page} gives {example.decode(page)[:20]!r}" for page in readings)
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


def _readings(sample: bytes, pages: tuple[str, ...]) -> dict[str, float]:
    """One code page for each text that the sample could be, with its score, best first."""
    scores = _scores(sample, pages)
    alike: dict[str, list[str]] = {}
    for page in pages:
        if _decodes(sample, page):
            alike.setdefault(sample.decode(page), []).append(page)
    best = {same[0]: max(scores.get(page, 0) for page in same) for same in alike.values()}
    return dict(sorted(best.items(), key=lambda reading: -reading[1]))


def _words_outside_ascii(chunk: bytes) -> list[bytes]:
    """Figures, and a category repeated in every row, would drown out the evidence."""
    words = dict.fromkeys(chunk.translate(_WORDS_APART).split())
    return [word for word in words if not word.isascii()][:_SAMPLED_WORDS]


def _decodes(text: bytes, encoding: str) -> bool:
    try:
        text.decode(encoding)
    except UnicodeDecodeError:
        return False
    return True
