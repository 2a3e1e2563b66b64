"""The quick way for a tidy CSV file: straight to Polars, with its numbers parsed as numbers.

It gives what `records.parse` and `Body` would, and declines any text of which that is not sure.
"""

import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import polars as pl

from downslope._checks import Array
from downslope.data.files.body import Lines
from downslope.data.files.grids import Block, Request
from downslope.data.files.headers import Header
from downslope.data.files.records import has_lone_return, has_regular_quotes, polars_cells
from downslope.data.files.shapes import EXAMINED_COLUMNS, Row
from downslope.data.names import name_key
from downslope.data.spelling.numerals import proven_decimals
from downslope.data.spelling.words import TOTALS

_STRETCH_BYTES = 1 << 18  # Looked at in one go, while they are in the processor's cache.
_EXACT_BELOW = 1e15  # A longer whole number may be a code, whose last digits a float would lose.
_NUMBER = r" ?-?(?:0|[1-9][0-9]{0,14}+)(?:\.[0-9]++)?(?:[eE][-+]?[0-9]++)?\n"
_NUMBERS = re.compile(rf"(?:\n|NA\n)*+{_NUMBER}(?:{_NUMBER}|\n|NA\n)*+")
_FRACTION = re.compile(r"\.0*[1-9]")


@dataclass
class _Survey:
    """What one pass over the bytes shows."""

    lines: int = 0
    separators: int = 0
    has_quotes: bool = False
    has_other_commas: bool = False  # in a file that has another separator
    has_na: bool = False
    has_leading_zeros: bool = False


class PlainReader:
    """Reads the parts of one file. `sample` is its first rows of data."""

    def __init__(
        self, separator: str, names: list[str], header: Header, sample: list[Row], request: Request
    ) -> None:
        self._separator, self._names, self._header = separator, names, header
        target = request.known.target if request.known else request.target
        self._targets = [n for n in names if name_key(n) == name_key(target)] if target else []
        is_even = {*map(len, sample)} == {len(names)} and header.shapes.is_even
        is_usable = is_even and not request.options.table_rows and request.options.decimal != ","
        columns = zip(names, zip(*sample, strict=True), strict=True) if is_usable else ()
        numbers = self._bare_numbers({n: "\n".join(cells) + "\n" for n, cells in columns}, request)
        # 1.234 may be over a thousand, unless some number shows that a point marks decimals.
        self._decimal = "." if any(map(proven_decimals, numbers.values())) else None
        self._numbers = [name for name, text in numbers.items() if self._decimal or "." not in text]
        self._fractions = [name for name in self._numbers if _FRACTION.search(numbers[name])]

    def _bare_numbers(self, columns: dict[str, str], request: Request) -> dict[str, str]:
        """The columns of bare numbers whose spelling is not needed. A cell is a line of text."""
        bare = {name: text for name, text in columns.items() if _NUMBERS.fullmatch(text)}
        if "," in proven_decimals("".join(columns[name] for name in columns.keys() - bare)):
            return {}
        if request.known:
            wanted = {name_key(f.name) for f in request.known.fields if f.kind == "number"}
            bare = {name: text for name, text in bare.items() if name_key(name) in wanted}
        elif named := {*map(name_key, [*request.options.categorical, *request.options.drop])}:
            bare = {name: text for name, text in bare.items() if name_key(name) not in named}
        return {name: text for name, text in bare.items() if name not in self._targets}

    def read(self, text: bytes | Path, first_row: int) -> Block | Lines | None:
        """Return the rows after the first line of some text or a file, or None if not plain."""
        # NumPy reads a large file several times quicker than Python does.
        content = np.fromfile(text, np.uint8) if isinstance(text, Path) else text
        codes = np.frombuffer(content, np.uint8)
        survey = _survey(codes, self._separator, len(self._fractions) < len(self._numbers))
        if not survey or not 0 < survey.lines * len(self._names) <= len(codes):
            return None
        rows = np.arange(first_row, first_row + survey.lines)
        numbers = self._fractions if survey.has_leading_zeros else self._numbers  # 007 is a code.
        if numbers and (cells := self._cells(text, survey, numbers)) is not None:
            values = cells[numbers].to_numpy()
            if self._is_exact(cells, values, survey) and self._is_data(cells, numbers, values):
                written = cache(lambda: self._parsed(codes.tobytes(), survey, []))
                parsed = dict(zip(numbers, values.T.astype(float, copy=False), strict=True))
                return Block(cells, rows, parsed, self._decimal, written)
        cells = self._cells(text, survey, [])
        return None if cells is None else Lines(cells, rows, np.full(len(rows), cells.width), {})

    def _parsed(self, text: bytes | Path, survey: _Survey, numbers: list[str]) -> pl.DataFrame:
        number = pl.Float64() if self._decimal else pl.Int64()
        types = dict.fromkeys(self._names, pl.String()) | dict.fromkeys(numbers, number)
        # Looking for NA takes Polars a quarter longer.
        gaps = dict.fromkeys(numbers, "NA") if numbers and survey.has_na else None
        cells = polars_cells(text, self._separator, types, null_values=gaps)
        if survey.has_quotes:
            return cells.with_columns(pl.col(pl.String).replace("", None))
        return cells

    def _cells(
        self, text: bytes | Path, survey: _Survey, numbers: list[str]
    ) -> pl.DataFrame | None:
        """The cells, if each line is one full row. Polars refuses a long row, but pads a short."""
        try:
            cells = self._parsed(text, survey, numbers)
        except (pl.exceptions.PolarsError, OSError):
            return None
        spare = survey.separators - survey.lines * (cells.width - 1)
        is_full = not cells.to_series(-1).null_count()
        if survey.has_quotes and not is_full:
            quoted = pl.col(pl.String).str.count_matches(self._separator, literal=True).sum()
            spare -= int(cells.select(quoted).to_numpy().sum())
        return cells if (is_full or not spare) and cells.height == survey.lines else None

    def _is_exact(self, cells: pl.DataFrame, values: Array, survey: _Survey) -> bool:
        """Whether the numbers lose no digit, and the other columns are read alike beside them."""
        low, high = np.fmin.reduce(values, None), np.fmax.reduce(values, None)
        # Whether a target's NA is a class depends on how the other columns spell their gaps.
        doubts = [pl.col(self._targets).str.contains("NA")] if survey.has_na else []
        quoted = self._separator == "," and survey.separators > survey.lines * (cells.width - 1)
        if self._decimal and (quoted or survey.has_other_commas):  # They may mark decimals.
            doubts.append(pl.col(pl.String).str.contains(r"^\D{0,9}[\d. ']*,\d"))
        is_doubtful = any(cells.select(doubt.any()).to_numpy().any() for doubt in doubts)
        return bool(max(-low, high) < _EXACT_BELOW) and not is_doubtful

    def _is_data(self, cells: pl.DataFrame, names: list[str], values: Array) -> bool:
        """Whether no row is empty, a remark, a total, or a copy of a header of numbers."""
        shapes = self._header.shapes
        figures = {self._names[at] for at in shapes.figures if at < len(self._names)}
        gaps = np.ones(len(values), bool)
        for at, name in enumerate(names):
            if name in figures and not (gaps := gaps & np.isnan(values[:, at])).any():
                break
        last = ["" if cell is None else str(cell).strip() for cell in cells.row(-1)]
        if gaps.any() or any(cell.rstrip(" :").lower() in TOTALS for cell in last):
            return False
        header = pl.Series(names).cast(pl.Float64, strict=False).to_numpy()
        alike = values[values[:, -1] == header[-1]]
        is_copy = ((alike == header) | np.isnan(header)).all(axis=1)
        return shapes.is_whole(last[:EXAMINED_COLUMNS]) and not is_copy.any()


def _survey(codes: Array, separator: str, wants_zeros: bool) -> _Survey | None:
    """Return None if a quote or a line end is irregular, or runs of spaces part the cells."""
    found, start = _Survey(), codes[:_STRETCH_BYTES].tobytes().find(b"\n")
    if start < 0 or separator == " ":
        return None
    while start < len(codes) - 1:
        text = codes[start : start + _STRETCH_BYTES].tobytes()
        is_last = start + len(text) == len(codes)
        text = text.removesuffix(b"\n") + b"\n" if is_last else text[: text.rfind(b"\n") + 1]
        if text == b"\n" or has_lone_return(text) or not has_regular_quotes(text, separator):
            return None
        part = np.frombuffer(text, np.uint8)
        is_separator = part == ord(separator)
        found.lines += int(np.count_nonzero(part == ord("\n"))) - 1
        found.separators += int(np.count_nonzero(is_separator))
        found.has_quotes |= b'"' in text
        found.has_other_commas |= separator != "," and b"," in text
        if not found.has_na and b"N" in text:
            found.has_na = b"A" in part[1:][part[:-1] == ord("N")].tobytes()
        if wants_zeros and not found.has_leading_zeros:
            starts = (is_separator[:-3] | (part[:-3] < ord("-"))) & (part[1:-2] == ord("0"))
            if (starts := starts & (part[2:-1] - ord("0") < 10)).any():  # Not as in 01/02 or 01:30.
                found.has_leading_zeros = part[3:][starts].tobytes().strip(b"-./:") != b""
        start += len(text) - 1
    return found
