"""Numbers as people and spreadsheets write them."""

import re

from downslope.data.names import tidy

PERCENT = "%"
_SPELLINGS = (
    *("$ us$ usd", "€ eur", "£ gbp", "¥ 円 jpy", "₩ 원 krw", "₹", "rs.", "a$ au$", "c$ ca$"),
    *("r$", "hk$", "nz$", "nt$", "s$", "chf", "₽", "₺", "₱", "₪", "฿", "₫", "₦", "₴"),
)
CURRENCIES = {name: names.split()[0] for names in _SPELLINGS for name in names.split()}
_CURRENCY = "|".join(map(re.escape, CURRENCIES))
_LETTER = r"[^\W\d_]"
_UNIT = rf"(?:{_LETTER}|°|/(?={_LETTER}))(?:(?:[ /.]|\. |/100 ?)?{_LETTER}|°){{0,11}}[23.]?"
_MINUS = "-−–▲△"
_NEGATIVE = {*_MINUS, "()"}
_LONGEST = 100  # Longer text is a sentence, unless it is all digits.
_PLAIN = re.compile(r"[-+]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?")
_TIMES = (
    r"k|(?-i:M)|mn|bn|mio\.?|thousand|million|billion|lakhs?|crores?"
    r"|[천백]?[만억]|천|[千百]?[万億亿]|千"
)
_MULTIPLIER = re.compile(rf"(?i)(?:{_CURRENCY})(?:{_TIMES}|m|mm|b)|(?:{_TIMES}) ?(?:{_CURRENCY}|)")
# Letter case tells milli from mega and pico from peta, and bits from bytes.
_PREFIXED = re.compile(r"(?i)([mp])(?:wh?|v|ah?|hz|j|n|pa|ω|g|m|l|s|t|)(?:/.+)?")
_BITS = re.compile(r"(?i)[kmgtp]i?(b)(?:/s|ps)?")


def _number_pattern(decimal: str, group: str) -> re.Pattern[str]:
    grouped = rf"[1-9]\d{{0,2}}(?:(?:[{group}]\d\d)*(?:[{group}]\d{{3}})+|(?:[ '’]\d{{3}})+)"
    return re.compile(
        rf"""(?i)(?:'|=")?([{_MINUS}+(]?) ?({_CURRENCY}|) ?([{_MINUS}+(]?)"""
        rf"((?:{grouped}|\d+)(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:e([-+]?\d{{1,3}}))?"
        rf""" ?(?:([{_MINUS})]) ?(?!{_LETTER}))?(%|{_CURRENCY}|{_UNIT}|) ?([{_MINUS})]?)"?"""
    )


def _proof_pattern(mark: str, other: str) -> re.Pattern[str]:
    return re.compile(
        rf"^[^.,\n]{{0,40}}\d[{mark}](?:\d\d?|\d{{4,}})(?:[^\d.,\n][^.,\n]*)?$"
        rf"|^[^\d.,\n]{{0,9}}(?:0?|\d{{4,}}|[\d '’]{{1,30}}[ '’]\d{{3}})[{mark}]\d[^.,\n]*$"
        rf"|\d[{other}]\d{{3}}[{mark}]\d|\d[{other}]\d{{2,3}}[{other}]\d{{3}}",
        re.MULTILINE,
    )


_NUMBER = {".": _number_pattern(".", ","), ",": _number_pattern(",", ".")}
_PROOF = {".": _proof_pattern(".", ","), ",": _proof_pattern(",", ".")}
_GROUPING = {".": str.maketrans("", "", ", '’"), ",": str.maketrans(",", ".", ". '’")}


def read_number(cell: str, decimal: str) -> tuple[float, str] | None:
    """Return the number and the unit of a cell such as "$1,200.50", "(3)" or "70 kg"."""
    if decimal == "." and _PLAIN.fullmatch(cell):
        return float(cell), ""
    text = tidy(cell, "NFKC")
    if len(text) > _LONGEST or not (match := _NUMBER[decimal].fullmatch(text)):
        return None
    lead, before, inner, digits, exponent, trail, after, end = match.groups("")
    sign, unit = lead + inner + trail + end, before + after
    if sign not in ("", "+") and sign not in _NEGATIVE:
        return None
    # An exponent, and not a division, so that 12.3% is the very number 0.123.
    power = int(exponent or 0) - 2 * (unit == PERCENT)
    size = float(f"{digits.translate(_GROUPING[decimal])}e{power}")
    return -size if sign in _NEGATIVE else size, CURRENCIES.get(unit.lower(), unit)


def is_symbol(unit: str) -> bool:
    """Whether a unit is one that a spreadsheet shows or hides as a matter of format."""
    return unit in ("", PERCENT) or unit in CURRENCIES


def is_multiplier(unit: str) -> bool:
    """Whether a unit scales its number, as in "55k", "$2m" and "3만"."""
    return _MULTIPLIER.fullmatch(unit) is not None


def unit_key(unit: str) -> tuple[str, str]:
    """Return a unit in lower case, and the letter whose case matters, if it has one."""
    cased = _PREFIXED.fullmatch(unit) or _BITS.fullmatch(unit)
    return unit.lower(), cased[1] if cased else ""


def proven_decimals(text: str) -> set[str]:
    """Return the marks that some line shows to be decimal. 1,234 and 1.234 show nothing."""
    if "," not in text and "." not in text:
        return set()
    # Without a comma, only 1.234.567 could prove it.
    marks = ".," if "," in text or re.search(r"\.\d{2,3}\.", text) else "."
    return {mark for mark in marks if _PROOF[mark].search(text)}
