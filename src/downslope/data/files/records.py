"""CSV text to cells. Polars parses it, after one pass that rewrites untidy quotes as RFC 4180's.

Text is UTF-8 here, and starts and ends with a line feed, so that every cell lies between two marks.
"""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from downslope._checks import Array, InputError
from downslope.data.files.body import Lines
from downslope.data.files.grids import Block
from downslope.data.files.shapes import is_figure

_QUOTE, _LINE_FEED = b'"\n'
_STRAY = b"\xff"  # Stands for a quote that is never closed. UTF-8 has no such byte.
_UNCLOSED = 'row {} opens a quote (") that is not closed; close or remove it'
_CELLS_AT_ONCE = 1 << 23
NARROW = 32  # columns, to which any lines can be padded in a modest multiple of their bytes


def require_closed(cells: list[str], row: int) -> None:
    """Refuse a row from `peek` that has a stray quote."""
    if any(cell.startswith(_STRAY.decode(errors="surrogateescape")) for cell in cells):
        raise InputError(_UNCLOSED.format(row))


def has_regular_quotes(text: bytes, separator: str) -> bool:
    """Whether each quote opens a cell, closes one, or is doubled within one."""
    if b'"' not in text:
        return True
    codes = np.frombuffer(text, np.uint8)
    quotes = np.flatnonzero(codes == _QUOTE)
    outer = codes.take(quotes[::2] - 1), codes.take(quotes[1::2] + 1)
    marks = f'{separator}"\r\n'.encode()
    return len(quotes) % 2 == 0 and not any(side.tobytes().translate(None, marks) for side in outer)


def has_lone_return(text: bytes) -> bool:
    """Whether a line ends in a carriage return alone, which Polars does not take for a line end."""
    if b"\r" not in text:
        return False
    codes = np.frombuffer(text, np.uint8)
    return bool(((codes[:-1] == ord("\r")) & (codes[1:] != _LINE_FEED)).any()) or text[-1:] == b"\r"


def regular(text: bytes, separator: str) -> bytes:
    """Return the same cells on the same lines, in a form that Polars cannot misread."""
    text = text.replace(b"\r", b"")
    if not has_regular_quotes(text, separator):
        text = _quoted_cell(separator).sub(_requoted, text)
    if separator != " ":
        return text
    parts = text.split(b'"')
    outside = re.sub(rb"  +", b" ", b'"'.join(parts[::2]).replace(b"\t", b" "))
    parts[::2] = outside.replace(b" \n", b"\n").replace(b"\n ", b"\n").split(b'"')
    return b'"'.join(parts)


def _quoted_cell(separator: str) -> re.Pattern[bytes]:
    """A cell that holds a quote, in each of the ways that one is written."""
    ends = r" \t\n" if separator == " " else re.escape(separator) + r"\n"
    padding = {" ": "", "\t": " *+"}.get(separator, r"[ \t]*+")
    forms = (
        rf'{padding}"(?P<backslashed>(?:[^"\\\n]|\\[^"\n])*+\\"(?:[^"\\\n]|\\.)*+)"{padding}',
        rf'{padding}"(?P<doubled>(?:[^"]++|"")*+)"{padding}',
        rf'{padding}"(?P<stray>(?:[^"{ends}]|"")*+)',
        rf'(?P<bare>[^"{ends}]*+"[^{ends}]*+)',  # 5" disk
    )
    return re.compile(rf"(?<=[{ends}])(?:{'|'.join(forms)})\r?(?=[{ends}])".encode())


def _requoted(cell: re.Match[bytes]) -> bytes:
    form = str(cell.lastgroup)
    text = cell[form]
    if form == "backslashed":
        text = re.sub(rb'\\(["\\])', rb"\1", text)
    if form != "doubled":
        text = text.replace(b'"', b'""')
    return b'"%b%b"' % (_STRAY if form == "stray" else b"", text)


def unfinished_from(text: bytes, separator: str) -> int:
    """Return the line feed before a record whose quote may be closed in the text that follows."""
    last = text.rfind(b"\n")
    if not has_regular_quotes(text, separator):
        closed = _quoted_cell(separator).finditer(text)
        starts = [cell for cell in closed if cell.lastgroup == "stray" or b"\n" in cell[0]]
        is_open = re.compile(rb'(?:[^"]++|"")*+\Z').match
        for cell in reversed(starts):
            if cell.end() > last or (cell.lastgroup == "stray" and is_open(text, cell.end())):
                last = text.rfind(b"\n", 0, cell.start())
    return last


def peek(text: bytes, separator: str) -> list[list[str]]:
    """Return the cells of a few lines, to find the table by. A call to Polars would cost more."""
    lines = regular(text, separator)[1:-1].decode(errors="surrogateescape")
    if '"' not in lines:
        return [line.split(separator) for line in lines.split("\n")]
    records: list[list[str]] = [[]]
    mark = re.escape(separator)
    cell = rf'(?:"((?:[^"]++|"")*+)"|([^{mark}\n]*+))([{mark}\n])'
    for quoted, bare, end in re.findall(cell, lines + "\n"):
        records[-1].append(bare or quoted.replace('""', '"'))
        if end == "\n":
            records.append([])
    return records[:-1]


def polars_cells(
    text: bytes | Path, separator: str, types: Mapping[str, pl.DataType], **options: Any
) -> pl.DataFrame:
    """Return a row for each record of regular text, but for its first line."""
    return pl.read_csv(
        text,
        has_header=False,
        skip_lines=1,
        separator=separator,
        schema=types,
        missing_columns="insert",
        raise_if_empty=False,
        glob=False,
        **options,
    )


def parse(text: bytes, separator: str, names: list[str], first_row: int, *, trust: bool) -> Lines:
    """Return every record as text cells. With `trust`, any cell may span lines."""
    is_ended, width = text.endswith(b"\n"), len(names)
    text = regular(text if is_ended else text + b"\n", separator)
    codes = np.frombuffer(text, np.uint8)
    ends, marks = np.flatnonzero(codes == _LINE_FEED), codes == ord(separator)
    line_count = len(ends)
    if b'"' in text:
        outside = ~np.logical_xor.accumulate(codes == _QUOTE)
        ends, marks = ends[outside[ends]], marks & outside
    separators = np.flatnonzero(marks)
    firsts = np.searchsorted(separators, ends)
    lengths = np.diff(firsts) + 1
    if width > NARROW and len(lengths) * width > _CELLS_AT_ONCE + 4 * len(text):
        raise InputError(f"most of its rows have far fewer than the header's {width} cells")

    faults, blank = {}, f'{separator} \t"'.encode()
    for at in np.flatnonzero(lengths > width).tolist():
        if text[separators[firsts[at] + width - 1] : ends[at + 1]].strip(blank):
            faults[at] = (
                f"row {first_row + at} has {lengths[at]} cells, but the header has {width}; put"
                f" quotes around cells that hold {separator!r}, or set `separator`"
            )
        else:
            lengths[at] = width
    short = np.flatnonzero((lengths > 1) & (lengths < width))
    if not is_ended and short[:1].tolist() == [at := len(lengths) - 1]:
        faults[at] = (
            f"it looks cut off: row {first_row + at} ends after {lengths[at]} of {width} cells"
        )
    if _STRAY in text:
        for at in (np.searchsorted(ends, np.flatnonzero(codes == _STRAY[0])) - 1).tolist():
            faults[at] = _UNCLOSED.format(first_row + at)
        text = text.replace(_STRAY, b'""')
    if line_count > len(ends) and not trust:
        _require_no_swallowed_rows(text, separator, width, first_row)
    cells = polars_cells(text, separator, dict.fromkeys(names, pl.String()), extra_columns="ignore")
    if b'""' in text:
        cells = cells.select(pl.all().replace("", None))
    rows: Array = np.arange(first_row, first_row + len(lengths))
    return Lines(Block(cells, rows), lengths, faults)


def _require_no_swallowed_rows(text: bytes, separator: str, width: int, first_row: int) -> None:
    """Two stray quotes in one column, such as ditto marks, look like one cell of several lines."""
    mark = separator.encode()
    for row, record in enumerate(re.findall(rb'((?:[^"\n]++|"[^"]*+")*+)\n', text[1:]), first_row):
        count = record.count(b"\n") + 1
        if count == 1 or width == 1 or record.count(mark) != count * (width - 1):
            continue
        split = (line.split(separator) for line in record.decode().split("\n"))
        shapes = {tuple(is_figure(cell.strip()) for cell in cells) for cells in split}
        # Prose has a space after its commas, and no figures in the same places.
        if len(shapes) == 1 and (any(*shapes) or (width > 2 and mark + b" " not in record)):
            raise InputError(
                f'row {row} opens a quote (") that would make one cell of {count} lines that'
                " each look like a row; remove it, or set `separator` if that is meant"
            )
