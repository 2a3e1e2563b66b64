"""What the user says about a table, where detection would be wrong or cannot decide."""

import codecs
from collections.abc import Sequence
from dataclasses import dataclass

from downslope._checks import InputError, one_of, whole_number

DATE_ORDERS = ("dmy", "mdy", "ymd")
_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}
_DECIMAL_NAMES = {"point": ".", "dot": ".", "comma": ","}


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
        for option in ("categorical", "numeric", "missing", "drop"):
            if isinstance(value := getattr(self, option), str):
                setattr(self, option, (value,))
