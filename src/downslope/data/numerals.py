"""Numbers as people and spreadsheets write them."""

import polars as pl

_CURRENCY = r"[$€£¥₩₹원円]|\b(?:us|r)\$|\b(?:usd|eur|gbp|jpy|krw|chf)\b"


def plain_numbers(text: pl.Series, decimal: str) -> pl.Series:
    """Return the cells that are bare numbers, and null for all others. This is the fast path."""
    if decimal == ",":
        text = text.str.replace_many({",": ".", ".": "!"})
    return text.cast(pl.Float64, strict=False)


def written_numbers(words: pl.Series, decimal: str, unit: str = "") -> pl.Series:
    """Read tidy lower-case cells such as "$1,200.50", "(3)", "4-" and "12 %"; null for others."""
    group = "," if decimal == "." else r"\."
    whole = rf"\d*|[1-9]\d{{0,2}}(?:(?:{group}\d\d)*(?:{group}\d{{3}})+|(?:[ '’]\d{{3}})+)"
    bare = (
        pl.first()
        .str.strip_suffix(unit)
        .str.replace(_CURRENCY, "")
        .str.strip_chars()
        .str.replace(r"""^(?:'|="(.*)"$)""", "${1}")
        .str.replace_all("[−–▲△]", "-")
        .str.replace(r"^\( ?(.*?) ?\)$|^(.*\d) ?-$|^- (.*)$", "-${1}${2}${3}")
    )
    cell = pl.first()
    well_formed = cell.str.contains(rf"^[-+]?(?:{whole})(?:[{decimal}]\d*)?(?:e[-+]?\d+)? ?%?$")
    digits = cell.str.replace_all(rf"{group}|[ '’%]", "").str.replace(",", ".", literal=True)
    # An exponent, and not a division, so that 12.3% is the very number 0.123.
    scaled = pl.when(cell.str.ends_with("%")).then(digits + "e-2").otherwise(digits)
    value = pl.when(well_formed).then(scaled.cast(pl.Float64, strict=False))
    return words.to_frame().select(bare).select(value).to_series()


def proven_decimals(text: pl.Series) -> set[str]:
    """Return the marks that some cell shows to be decimal. 1,234 and 1.234 show nothing."""
    return {
        mark
        for mark, other in ((".", ","), (",", "."))
        if text.str.contains(
            rf"^[^.,]*\d[{mark}](?:\d\d?|\d{{4,}})(?:[^\d.,][^.,]*)?$"
            rf"|^[^\d.,]*(?:0?|\d{{4,}}|[\d '’]+[ '’]\d{{3}})[{mark}]\d+[^.,]*$"
            rf"|\d[{other}]\d{{3}}[{mark}]\d|\d[{other}]\d{{2,3}}[{other}]\d{{3}}"
        ).any()
    }


def shared_unit(words: pl.Series) -> str:
    """Return the word that follows the number in every cell, as in "70 kg", or ""."""
    units = words.str.extract(r"^[-+−]?\d[\d.,]* ?([\p{L}°][\p{L}°/]{0,11}[23]?)$").unique()
    return (units[0] or "") if len(units) == 1 else ""
