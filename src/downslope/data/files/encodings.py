"""Choose among the readings that charset-normalizer finds, or stop and show them."""

import codecs
import re
from itertools import islice

_UNICODE = ["ascii", "utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32"]
# Offered more code pages, short Western files tie with Central European and Urdu.
_PAGES = ["cp949", "cp932", "cp1252"]
# The symbols and Hangul of KS X 1001; the symbols, kana and first-level kanji of JIS X 0208.
_EVERYDAY = {
    "cp949": re.compile(rb"[\xa1-\xc8][\xa1-\xfe]"),
    "cp932": re.compile(rb"[\x81-\x98].", re.DOTALL),
}
_WORD = re.compile(r"([A-Za-z]?)([^\x00-\x7f]+)(?=([@-~]?))")
_BROKEN = re.compile("\ufffd|[ÂÃâ].")  # A byte of no character, or UTF-8 in a file that is not.
# Half-width kana are in use, but any Western byte reads as one, and any Korean or Chinese
# character as two. These are their weights in words of even and of odd length.
_HALF_WIDTH_KANA = (0.4, 0.7)
_CLEAR_LEAD = 0.2
_JUDGED_LINES = 300


def likely_encoding(start: bytes, expected: str | None) -> str:
    """Return the encoding of a file's first bytes. Valid UTF-8 is always UTF-8."""
    import charset_normalizer

    matches = charset_normalizer.from_bytes(
        start, threshold=float("inf"), cp_isolation=[*_UNICODE, *_PAGES], preemptive_behaviour=False
    )
    found = [name for match in matches for name in match.could_be_from_charset]
    wide = found and found[0].startswith(("utf_16", "utf_32"))
    if wide and (matches[0].bom or 10 * start[:1000].count(0) > len(start[:1000])):
        return codecs.lookup(found[0]).name
    if {"ascii", "utf_8"}.intersection(found):
        return "utf-8"
    if b"\0" in start or not found:
        raise ValueError("not a table in CSV, Parquet or xlsx; if it is text, set `encoding`")
    # The library does not list Windows-1252 once an Asian page fits, as one does for "São Paulo".
    pages = [page for page in _PAGES if page in found or page == "cp1252"]
    if expected in found and expected in pages:
        return expected
    lines = (line for line in start.split(b"\n") if not line.isascii())
    sample = b"\n".join(line[:1000] for line in islice(lines, _JUDGED_LINES))
    readings = {page: sample.decode(page, "replace") for page in pages}
    shares = {page: _everyday_share(text, page) for page, text in readings.items()}
    best, second, *_ = [*sorted(shares.values(), reverse=True), 0]
    if best > 0.5 and best - second >= _CLEAR_LEAD:
        return max(shares, key=shares.__getitem__)
    shown = "; ".join(
        f"`encoding` {page} gives {_excerpt(text)!r}" for page, text in readings.items()
    )
    raise ValueError(
        f"its encoding is unclear, so set `encoding`, to one of these or another: {shown}"
    )


def _everyday_share(text: str, page: str) -> float:
    """The share of the characters outside ASCII that stand as they do in real words."""
    everyday, words = 0.0, _WORD.findall(text)
    for before, word, after in words:
        in_latin_word = (
            before.islower() or after.islower() or (before.isalpha() and after.isalpha())
        )
        if page == "cp1252":
            whole = not _BROKEN.match(word) and after not in ("@", "\\", "^", "`", "{", "}", "~")
            everyday += len(word) * (whole and len(word) <= (3 if in_latin_word else 1))
        elif len(word) > 1 or not in_latin_word:
            codes = (character.encode(page, "replace") for character in word)
            everyday += sum(_EVERYDAY[page].fullmatch(code) is not None for code in codes)
            everyday += _HALF_WIDTH_KANA[len(word) % 2] * len(re.findall("[ｦ-ﾟ]", word))
    return everyday / max(1, sum(len(word) for _, word, _ in words))


def _excerpt(text: str) -> str:
    match = re.search(r"[^,;\t\n]{0,12}[^\x00-\x7f][^,;\t\n]{0,12}", text)
    return match[0] if match else ""
