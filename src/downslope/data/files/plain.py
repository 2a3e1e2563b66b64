"""The quick way for a tidy CSV file: straight to Polars, with its numbers parsed as numbers.

It gives what `records.parse` would, and declines any text of which that is not sure.
"""

import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import numpy as np
import polars as pl

from downslope._checks import Array
from downslope.data.columns.values import EXACT_INTEGERS, largest
from downslope.data.files.body import Lines
from downslope.data.files.grids import Block, Request
from downslope.data.files.records import NARROW, has_lone_return, has_regular_quotes, polars_cells
from downslope.data.files.shapes import Row
from downslope.data.names import name_key
from downslope.data.spelling.numerals import proven_decimals

Types = dict[str, pl.DataType]

_STRETCH_BYTES = 1 << 18  # Looked at in one go, while they are in the processor's cache.
_NUMBER = r" ?-?[0-9]{1,15}+(?:\.[0-9]++)?(?:[eE][-+]?[0-9]++)?"
_NUMBERS = re.compile(rf"\n*+(?:{_NUMBER}\n++)++")  # a line for each cell, of which some are empty
_LINE_FEED = re.compile(b"\n")
_FRACTION = re.compile(r"\.0*[1-9]")


def number_types(names: list[str], sample: list[Row], request: Request) -> Types:
    """The columns that hold bare numbers in the first rows, and whose spelling is not needed."""
    options, known = request.options, request.known
    if {*map(len, sample)} != {len(names)} or options.decimal == ",":
        return {}
    as_text = [*options.categorical, (known.target if known else request.target) or ""]
    as_text += [field.name for field in known.fields if field.kind != "number"] if known else []
    keys, types = set(map(name_key, as_text)), Types()
    for name, cells in zip(names, zip(*sample, strict=True), strict=True):
        text, is_name_bare = "\n".join([*cells, ""]), _NUMBERS.match(f"{name}\n")
        # Under a number for a name, a copy of the header would pass for data.
        if not _NUMBERS.fullmatch(text) or is_name_bare or name_key(name) in keys:
            continue
        if "." not in text:
            types[name] = pl.Int64()
        elif _FRACTION.search(text) and proven_decimals(text):  # 1.234 may be over a thousand.
            types[name] = pl.Float64()
    return types


def read_plain(
    source: bytes | Path, separator: str, names: list[str], numbers: Types, first_row: int
) -> Lines | None:
    """Return the rows after the first line of some text or a file, or None if it is not plain."""
    # NumPy reads a large file several times quicker than Python does.
    content = np.fromfile(source, np.uint8) if isinstance(source, Path) else source
    codes = np.frombuffer(content, np.uint8)
    fractions = {name: dtype for name, dtype in numbers.items() if dtype.is_float()}
    has_quotes = False
    for text in _stretches(codes):
        if has_lone_return(text) or not has_regular_quotes(text, separator):
            return None
        if len(names) > NARROW and _occurrences(text, "\n") * len(names) > 2 * len(text):
            return None  # Its rows are far too short, and padding them could exhaust the memory.
        if len(numbers) > len(fractions) and _has_leading_zeros(text, separator):
            numbers = fractions  # 007 is a code.
        has_quotes |= b'"' in text

    def parsed(source: bytes | Path, types: Types) -> pl.DataFrame:
        cells = polars_cells(source, separator, dict.fromkeys(names, pl.String()) | types)
        return cells.with_columns(pl.col(pl.String).replace("", None)) if has_quotes else cells

    def in_cells(cells: pl.DataFrame, mark: str) -> int:
        counts = pl.col(pl.String).str.count_matches(mark, literal=True).sum()
        return int(cells.select(counts).to_numpy().sum()) if has_quotes else 0

    # A later cell may be no whole number that a float can hold, or no number at all.
    for types in {len(types): types for types in (numbers, fractions, {})}.values():
        try:
            cells = parsed(source, types)
        except (pl.exceptions.PolarsError, OSError):
            continue
        if in_cells(cells, "\n"):
            return None
        if cells.to_series(-1).null_count():  # Polars refuses a long row, but pads a short one.
            separators = sum(_occurrences(text, separator) for text in _stretches(codes))
            if separators - in_cells(cells, separator) != cells.height * (cells.width - 1):
                return None
        # Together, the columns are copied on all cores.
        values = dict(zip(types, cells[:, list(types)].to_numpy().T, strict=True))
        if all(largest(values[name]) < EXACT_INTEGERS for name in types.keys() - fractions):
            rows = np.arange(first_row, first_row + cells.height)
            written = cache(lambda: parsed(codes.tobytes(), {})) if types else None
            return Lines.even(Block(cells, rows, values, written))
    return None


def _stretches(codes: Array) -> Iterator[bytes]:
    """The lines after the first, some at a time, between two line feeds."""

    def line_end(start: int) -> int:
        found = _LINE_FEED.search(codes.data, start)
        return found.start() if found else len(codes)

    start = line_end(0)
    while start < len(codes) - 1:
        end = line_end(start + _STRETCH_BYTES)
        text = codes[start : end + 1].tobytes()
        yield text if text.endswith(b"\n") else text + b"\n"
        start = end


def _has_leading_zeros(text: bytes, separator: str) -> bool:
    """Whether a cell starts like 007, and not like the date 01/02 or the time 01:30."""
    codes = np.frombuffer(text, np.uint8)
    # Spaces, quotes, commas and line feeds all come before the minus sign.
    follows_mark = (codes[:-3] == ord(separator)) | (codes[:-3] < ord("-"))
    starts = follows_mark & (codes[1:-2] == ord("0")) & (codes[2:-1] - ord("0") < 10)
    return bool(starts.any()) and codes[3:][starts].tobytes().strip(b"-./:") != b""


def _occurrences(text: bytes, mark: str) -> int:
    """Several times quicker than `bytes.count`."""
    return int(np.count_nonzero(np.frombuffer(text, np.uint8) == ord(mark)))
