"""Dates and times of day as people and spreadsheets write them."""

import datetime as dt

import polars as pl

from downslope.data.schema import DATE_ORDERS

_MONTHS = (
    "january|jan|januar|janvier|janv|enero|ene",
    "february|feb|februar|février|févr|febrero",
    "march|mar|märz|mär|mrz|mars|marzo",
    "april|apr|avril|avr|abril|abr",
    "may|mai|mayo",
    "june|jun|juni|juin|junio",
    "july|jul|juli|juillet|juil|julio",
    "august|aug|août|agosto|ago",
    "september|sep|sept|septembre|septiembre",
    "october|oct|oktober|okt|octobre|octubre",
    "november|nov|novembre|noviembre",
    "december|dec|dezember|dez|décembre|déc|diciembre|dic",
)
_MONTH_NUMBERS = {name: n for n, names in enumerate(_MONTHS, 1) for name in names.split("|")}
_WEEKDAY = (
    r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? | ?\([월화수목금토일月火水木金土日]\)| .요일"
)
_CLOCK = (
    r"(?<before>오전|오후|午前|午後)? ?(?<hour>\d{1,4}):(?<minute>[0-5]\d)"
    r"(?::(?<second>[0-5]\d(?:[.,]\d+)?))? ?(?<after>[ap]\.?m\.?)?"
)
_MOMENT = (
    rf"^(?<date>.+?)(?:(?:,? |t| at ){_CLOCK} ?(?:z|utc|gmt)?"
    r"(?:(?<sign>[-+])(?<zone_hour>\d\d):?(?<zone_minute>\d\d)?)?)?$"
)
_DAY = r"(?<d>\d\d?)(?:st|nd|rd|th)?"
_UNMISTAKABLE = (
    r"(?<y>[1-9]\d{3})[-/.年년] ?(?<m>\d\d?)[-/.月월] ?(?<d>\d\d?)[.日일]?",
    r"(?<y>(?:19|20)\d\d)(?<m>\d\d)(?<d>\d\d)",
    r"(?<y>(?:19|20)\d\d)[-/](?<m>\d\d)(?<d>)",
    r"(?<y>[1-9]\d{3})[年년] ?(?<m>\d\d?)[月월](?<d>)",
    _DAY + r"[-/. ]*(?<m>\p{L}{3,10})[-/., ]*(?<y>[1-9]\d{3}|\d\d)",
    r"(?<m>\p{L}{3,10})[-/. ]+" + _DAY + r"[-/, ]+(?<y>[1-9]\d{3}|\d\d)",
    r"(?<y>[1-9]\d{3})[-/. ](?<m>\p{L}{3,10})[-/. ]" + _DAY,
    r"(?<m>\p{L}{3,10})[-. ]+(?<y>[1-9]\d{3})(?<d>)",
)
_BY_ORDER = {
    "dmy": r"(?<d>\d\d?)[-/.] ?(?<m>\d\d?)[-/.] ?(?<y>[1-9]\d{3}|\d\d)",
    "mdy": r"(?<m>\d\d?)[-/.] ?(?<d>\d\d?)[-/.] ?(?<y>[1-9]\d{3}|\d\d)",
    "ymd": r"(?<y>\d\d)[-/.] ?(?<m>\d\d?)[-/.] ?(?<d>\d\d?)\.?",
}
_ISO_FORMATS = {10: "%Y-%m-%d", 16: "%Y-%m-%d %H:%M", 19: "%Y-%m-%d %H:%M:%S"}
_VERSION = r"^(?:\d\.\d\d?|\d\d\.\d)\.\d\d$"
MOMENT = pl.Datetime("us")
COMPACT_RANGE = (19_000_101, 20_991_231)
SERIAL_RANGE = (20_000, 60_000)  # Days as a spreadsheet counts them, from 1954 to 2064.
_SERIAL_OF_1970 = 25_569


def plain_dates(text: pl.Series) -> pl.Series:
    """Return the cells in the ISO form of the first, and null for others. This is the fast path."""
    first = text.drop_nulls().first()
    if not isinstance(first, str) or first[4:5] != "-" or not first[:4].isdigit():
        return pl.repeat(None, len(text), dtype=MOMENT, eager=True)
    form = _ISO_FORMATS.get(len(first), "%Y-%m-%d %H:%M:%S%.f")
    form = form.replace(" ", "T") if "T" in first else form
    moments = text.str.to_datetime(form, time_unit="us", strict=False, cache=len(first) == 10)
    # Polars would also take 31-01-24 as a day in the year 31.
    return moments.set((moments < dt.datetime(1000, 1, 1)).fill_null(False), None)


def written_dates(words: pl.Series, order: str | None) -> pl.Series:
    """Read tidy lower-case cells as moments, in UTC if they name an offset; null for others."""
    parts = words.str.replace(_WEEKDAY, "").str.extract_groups(_MOMENT).struct.unnest()
    days = parts["date"].unique().drop_nulls()
    patterns = [*_UNMISTAKABLE, *([_BY_ORDER[order]] if order else [])]
    read = days.to_frame().select(pl.coalesce(map(_day, patterns))).to_series()
    day = pl.col("date").replace_strict(days, read, default=None, return_dtype=MOMENT)
    zone = (_count("zone_hour") * 60 + _count("zone_minute")) * 60
    offset = pl.when(pl.col("sign") == "-").then(-zone).otherwise(zone)
    moment = pl.when(_count("hour") <= 24).then(day + _as_duration(_seconds() - offset))
    serial = pl.col("date").cast(pl.Float64, strict=False)
    seconds = ((serial - _SERIAL_OF_1970) * 86_400).round().cast(pl.Int64, strict=False)
    counted = pl.when(serial.is_between(*SERIAL_RANGE)).then((seconds * 1_000_000).cast(MOMENT))
    return parts.select(pl.coalesce(moment, counted)).to_series()


def written_durations(words: pl.Series) -> pl.Series:
    """Read "9:30", "9:30:15" and "9:30 pm" as the time since midnight; null for others."""
    # Spreadsheets store a time of day as a moment on their day zero.
    clock = words.str.extract_groups(rf"^(?:1899-12-3[01] )?{_CLOCK}$").struct.unnest()
    return clock.select(
        pl.when(pl.col("hour").is_not_null()).then(_as_duration(_seconds()))
    ).to_series()


def possible_orders(words: pl.Series, expected: str | None = None) -> list[str]:
    """Return the orders that read the most of dates such as 1/2/2024, or none if there are none.

    If `expected` is among them it is the only one.
    """
    days = words.str.extract(r"^(?:[a-z]+,? )?(\d\d?[-/.] ?\d\d?[-/.] ?\d{1,4})").alias("date")
    days = days.drop_nulls().unique()
    if days.is_empty():
        return []
    read = days.to_frame().select(**{order: _day(_BY_ORDER[order]) for order in DATE_ORDERS})
    most = max(column.count() for column in read)
    orders = [column.name for column in read if column.count() == most > 0]
    dotted = days.str.contains(".", literal=True).all()  # No country writes month.day.year.
    if expected in orders and not (dotted and expected == "mdy" and "dmy" in orders):
        return [expected]
    if len(orders) > 1 and "ymd" in orders:
        # A day taken for the year scatters the dates over three decades.
        spans = read.select(pl.all().max() - pl.all().min()).row(0, named=True)
        orders = ["ymd"] if 3 * spans["ymd"] < spans[orders[0]] else orders[:-1]
    return ["dmy"] if dotted and orders == ["dmy", "mdy"] else orders


def _day(pattern: str) -> pl.Expr:
    text = pl.when(~pl.col("date").str.contains(_VERSION)).then("date")
    parts = text.str.extract_groups(f"^{pattern}$").struct
    year = parts.field("y").cast(pl.Int32, strict=False)
    century = pl.when(year < 69).then(2000).when(year < 100).then(1900).otherwise(0)
    month = parts.field("m").replace({name: str(n) for name, n in _MONTH_NUMBERS.items()})
    iso = pl.format("{}-{}-{}", year + century, month, parts.field("d").replace("", "1"))
    return iso.str.to_datetime("%Y-%m-%d", time_unit="us", strict=False)


def _count(group: str) -> pl.Expr:
    return pl.col(group).str.replace(",", ".").cast(pl.Float64, strict=False).fill_null(0)


def _seconds() -> pl.Expr:
    half = pl.coalesce("before", "after")
    afternoon = half.str.contains("^(?:p|오후|午後)").cast(pl.Int32)
    hour = _count("hour")
    hour = pl.when(half.is_null() | (hour > 12)).then(hour).otherwise(hour % 12 + 12 * afternoon)
    return hour * 3600 + _count("minute") * 60 + _count("second")


def _as_duration(seconds: pl.Expr) -> pl.Expr:
    return (seconds * 1e6).round().cast(pl.Int64).cast(pl.Duration("us"))
