"""What the user says about a table, where detection would be wrong or cannot decide."""

import codecs
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from downslope._checks import InputError, one_of, whole_number

DATE_ORDERS = ("dmy", "mdy", "ymd")
_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}
_DECIMAL_NAMES = {"point": ".", "dot": ".", "comma": ","}
_ROW_RANGE = re.compile(r"([1-9][0-9]{0,17})(?:(-)(?:([0-9]{1,18})|end-([0-9]{1,18})|end)?)?")


class RowRange(NamedTuple):
    """The rows from `first` to `last`. A `last` of -1 is the file's last, and -2 the one before."""

    first: int
    last: int


@dataclass
class ReadOptions:
    """Settings that override detection."""

    encoding: str | None = None
    separator: str | None = None
    decimal: str | None = None
    date_order: str | None = None
    header_row: int | None = None  # Counted from 1; 0 says that there is no header.
    sheet: str | None = None
    categorical: Sequence[str] = ()
    numeric: Sequence[str] = ()
    missing: Sequence[str] = ()
    drop: Sequence[str] = ()
    table_rows: str | None = None  # The header and the data: "1,4-120", "3-" or "3-end-2".

    def __post_init__(self) -> None:
        if self.encoding is not None:
            try:
                "".encode(self.encoding)
            except (LookupError, UnicodeError):
                raise InputError(
                    f"`encoding` {self.encoding!r} is unknown; try utf-8, cp949, cp932 or cp1252"
                ) from None
            self.encoding = codecs.lookup(self.encoding).name
        if self.separator is not None:
            self.separator = given = _SEPARATOR_NAMES.get(self.separator.lower(), self.separator)
            if len(given.encode()) != 1 or given in '"\r\n\0':
                raise InputError(f"`separator` must be one character, tab or space, not {given!r}")
        if self.decimal is not None:
            self.decimal = _DECIMAL_NAMES.get(self.decimal.lower(), self.decimal)
            one_of(self.decimal, "`decimal`", (".", ","))
        if self.date_order is not None:
            self.date_order = self.date_order.lower()
            one_of(self.date_order, "`date_order`", DATE_ORDERS)
        if self.header_row is not None:
            whole_number(self.header_row, "`header_row`", minimum=0)
        if (ranges := self.row_ranges) and self.header_row not in (None, 0, ranges[0].first):
            raise InputError("`table_rows` starts with the header's row, so leave out `header_row`")
        for option in ("categorical", "numeric", "missing", "drop"):
            if isinstance(value := getattr(self, option), str):
                setattr(self, option, (value,))

    @property
    def first_row(self) -> int:
        """The row above which the options say that there is no table."""
        return self.row_ranges[0].first if self.table_rows else self.header_row or 1

    def names_row(self, rows: Any, end: float) -> Any:
        """Whether the options let a row, or each of an array, be the table's. `end` is the last."""
        if not self.table_rows:
            return rows >= self.first_row
        ends = {-1: math.inf}
        return (
            sum(
                (rows >= first) & (rows <= (last if last > 0 else ends.get(last, end + last + 1)))
                for first, last in self.row_ranges
            )
            > 0
        )

    @property
    def row_ranges(self) -> list[RowRange]:
        """The parts of `table_rows`."""
        ranges: list[RowRange] = []
        parts = [] if self.table_rows is None else str(self.table_rows).split(",")
        for part in parts:
            if match := _ROW_RANGE.fullmatch("".join(part.lower().replace("–", "-").split())):
                first, dash, last, left_out = match.groups()
                end = int(last or first) if last or not dash else -1 - int(left_out or 0)
                follows = not ranges or 0 < ranges[-1].last < int(first)
                if follows and not 0 <= end < int(first):
                    ranges.append(RowRange(int(first), end))
        if len(ranges) < len(parts):
            raise InputError(
                "`table_rows` must list rows in rising order, as 1,4-120 does, or 3- (to the end),"
                f" or 3-end-2 (all but the last two), not {self.table_rows!r}"
            )
        return ranges


def row_ranges_text(first: int, left_out: Sequence[int], last: int) -> str:
    """Return the `table_rows` for the rows from `first` to `last`, less the sorted `left_out`."""
    parts, start = [], first
    for row in left_out:
        if row > start:
            parts.append(f"{start}-{row - 1}" if row > start + 1 else str(start))
        start = max(start, row + 1)
    return ",".join([*parts, f"{start}-"] if start <= last else parts)
