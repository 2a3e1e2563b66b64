"""Split the lines of a CSV file into cells, and refuse quotes that would swallow rows."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain
from typing import NamedTuple

import numpy as np
import polars as pl

from downslope._checks import InputError
from downslope.data.files.grids import Block, Request, numbered
from downslope.data.files.headers import REMARK, is_figure
from downslope.data.files.rows import BLANK
from downslope.data.files.streams import not_text
from downslope.data.limits import MAX_RECORD_BYTES

_CELLS_AT_ONCE = 1 << 23
_NARROW = 32  # columns, to which any lines can be padded in a modest multiple of their bytes
_END = "\ufffe\n"  # A last line that only an unclosed quote can swallow.


def split_lines(text: bytes, encoding: str) -> list[str]:
    """Return the lines of UTF-8 text, which was `encoding` in the file."""
    try:
        return io.StringIO(text.decode(), newline="\n").readlines()
    except UnicodeDecodeError:
        raise not_text(encoding) from None


def split_records(lines: list[str], separator: str) -> tuple[list[list[str]], list[int]]:
    """Return the complete records in `lines`, and the number of lines up to the end of each."""
    ended = (_standard(line, separator) for line in lines)
    reader = csv.reader(chain(ended, [_END]), delimiter=separator, skipinitialspace=True)
    records, line_ends = [], []
    limit = csv.field_size_limit(1 << 30)
    try:
        for record in reader:
            records.append(record)
            line_ends.append(reader.line_num)
    finally:
        csv.field_size_limit(limit)
    return records[:-1], line_ends[:-1]


def _standard(line: str, separator: str) -> str:
    """Return a line with one line end, no tabs as padding, and its quotes escaped by doubling."""
    line = " ".join(line.split("\t")).strip() if separator == " " else line.rstrip("\n")
    if separator != "\t" and '\t"' in line:
        line = re.sub(rf'(^|{re.escape(separator)}) *\t+"', r'\1"', line)
    if '\\"' in line and not _well_formed(line, separator, strict=True):
        doubled = re.sub(r'\\(["\\])', lambda escape: '""' if escape[1] == '"' else "\\", line)
        line = doubled if _well_formed(doubled, separator, strict=True) else line
    return line + "\n"


def _well_formed(record: str, separator: str, *, strict: bool = False) -> bool:
    """Whether every quoted cell is closed. `strict` allows no quote in the other cells."""
    separator, quote = re.escape(separator), '"' * strict
    cell = rf' *+(?:"(?:[^"]++|"")*+" *+|(?!")[^{quote}{separator}\n]*+)'
    return bool(re.fullmatch(rf"{cell}(?:(?:{separator}|(?<= )(?=\S)){cell})*+\n?", record))


def _count(text: bytes, character: str) -> int:
    """Several times quicker than bytes.count."""
    return int(np.count_nonzero(np.frombuffer(text, np.uint8) == ord(character)))


def _has_odd_quotes(text: bytes, separator: str) -> bool:
    """Whether a quote is unpaired, escaped by a backslash, or padded, which Polars misreads."""
    codes = np.frombuffer(text, np.uint8)
    quotes = np.flatnonzero(codes == ord('"'))
    before, second_before = (codes.take(quotes - back, mode="clip") for back in (1, 2))
    odd = (before == ord("\\")) | ((before == ord(" ")) & (second_before == ord(separator)))
    if separator != "\t":
        odd |= before == ord("\t")
    return bool(len(quotes) % 2 or odd.any())


def _blank_lines(text: bytes, spanning: bool) -> list[int]:
    """The positions of the empty records. With `spanning`, a line end may be within quotes."""
    codes = np.frombuffer(text, np.uint8)
    ends = np.flatnonzero(codes == ord("\n"))
    if spanning:
        ends = ends[np.searchsorted(np.flatnonzero(codes == ord('"')), ends) % 2 == 0]
    blank: list[int] = np.flatnonzero(np.diff(ends, prepend=-1) == 1).tolist()
    return blank


class _Parsed(NamedTuple):
    """The cells of some text, the positions of the lines that are no rows, and what is left."""

    cells: pl.DataFrame
    blank: Sequence[int] = ()
    remarks: Sequence[int] = ()
    unfinished: bytes = b""


class RecordParser:
    """Parses regular text with Polars, and text that Polars refuses or might misread with `csv`."""

    def __init__(
        self, separator: str, width: int, rows: int, encoding: str, request: Request
    ) -> None:
        self._separator = separator
        self._width = width
        self._rows = rows
        self._encoding = encoding
        self._notes = request.notes
        self._every_row = request.every_row
        self._separator_given = request.options.separator is not None
        self._schema = {str(position): pl.String for position in range(width)}

    def blocks(self, pieces: Iterator[bytes]) -> Iterator[Block]:
        unfinished = b""
        for piece in pieces:
            self._require_filled(piece)
            text = unfinished + piece
            parsed = self._regular(text) or self._irregular(text)
            yield self._rows_of(parsed)
            self._rows += parsed.cells.height
            unfinished = parsed.unfinished
            if len(unfinished) > MAX_RECORD_BYTES:
                break
        if unfinished:
            raise self._unclosed(self._rows + 1)

    def _require_filled(self, piece: bytes) -> None:
        """Refuse a wide header above millions of near-empty lines, each padded to its width."""
        padded_cells = _count(piece, "\n") * self._width if self._width > _NARROW else 0
        if padded_cells > _CELLS_AT_ONCE + 4 * len(piece):
            raise InputError(
                f"most of its rows have far fewer than the header's {self._width} cells"
            )

    def _rows_of(self, parsed: _Parsed) -> Block:
        """A line with no separator is no row, unless the table has only one column."""
        block = numbered(parsed.cells, self._rows)
        if not (parsed.blank or parsed.remarks) or self._width == 1:
            return block
        for reason, positions in (("empty", parsed.blank), ("a remark", parsed.remarks)):
            self._notes.rows(f"skipped as {reason}", [self._rows + 1 + at for at in positions])
        return block.without([*parsed.blank, *parsed.remarks])

    def _regular(self, text: bytes) -> _Parsed | None:
        """Parse with Polars, or return None if the text takes more care."""
        quoted = b'"' in text
        if self._separator == " " or (quoted and _has_odd_quotes(text, self._separator)):
            return None
        # A header of our own keeps Polars from guessing the width, or a compression, from row one.
        header = self._separator.join(f'"{name}"' for name in self._schema).encode() + b"\n"
        with suppress(pl.exceptions.PolarsError):
            cells = pl.read_csv(header + text, separator=self._separator, schema=self._schema)
            spanning = quoted and cells.height != _count(text, "\n") + (not text.endswith(b"\n"))
            if spanning and self._may_swallow(text, cells):
                return None
            if not cells.to_series(-1).null_count():
                return _Parsed(cells)
            may_have_blank = b"\n\n" in text or text.startswith(b"\n")
            blank = _blank_lines(text, spanning) if may_have_blank else []
            if self._all_full(text, cells, quoted, len(blank)):
                return _Parsed(cells, blank)
        return None

    def _may_swallow(self, text: bytes, cells: pl.DataFrame) -> bool:
        """Whether the cells that span lines may come of stray quotes."""
        separator = f"\\x{ord(self._separator):02x}"
        cell = rf'(?:"(?:[^"]|"")*"|[^"{separator}\n]*)'
        whole = rf"^{cell}(?:[{separator}\n]{cell})*$"
        breaks = pl.all().str.count_matches("\n", literal=True)
        inside = pl.all().str.count_matches(self._separator, literal=True)
        like_rows = cells.select(((breaks > 0) & (inside == breaks * (self._width - 1))).any())
        return any(like_rows.row(0)) or not pl.Series([text.decode()]).str.contains(whole).item()

    def _all_full(self, text: bytes, cells: pl.DataFrame, quoted: bool, blank: int) -> bool:
        """Whether no row is short. Polars fills those with nulls, and says nothing."""
        between = _count(text, self._separator)
        if quoted:
            inside = pl.all().str.count_matches(self._separator, literal=True).sum()
            between -= sum(cells.select(inside).row(0))
        return between == (cells.height - blank) * (self._width - 1)

    def _irregular(self, text: bytes) -> _Parsed:
        lines = split_lines(text, self._encoding)
        records, line_ends = split_records(lines, self._separator)
        short: list[int] = []
        blank: list[int] = []
        remarks: list[int] = []
        start = 0
        for row, (record, end) in enumerate(zip(records, line_ends, strict=True), self._rows + 1):
            if end - start > 1:
                self._require_closed(lines[start:end], row)
            if any(map(str.strip, record[self._width :])):
                raise InputError(
                    f"row {row} has {len(record)} cells, but the header has {self._width}; put"
                    f" quotes around cells that hold {self._separator!r}, or set `separator` or"
                    " `header_row`"
                )
            if 1 < len(record) < self._width:
                if not lines[end - 1].endswith("\n") and not short:
                    raise InputError(
                        f"it looks cut off: row {row} ends after {len(record)} of"
                        f" {self._width} cells"
                    )
                short.append(row)
            elif len(record) <= 1 and not "".join(record).strip(BLANK):
                blank.append(row - self._rows - 1)
            elif len(record) == 1 < self._width:
                # Later, such a line could not be told from a row to predict that has many gaps.
                if self._every_row and REMARK.match(record[0]) and record[0][0] != "*":
                    remarks.append(row - self._rows - 1)
                else:
                    self._notes.rows("found only one cell", [row])
            record[self._width :] = []
            record += [""] * (self._width - len(record))
            start = end
        self._notes.rows("took the last cells of a short row as missing", short)
        cells = pl.DataFrame(records, schema=self._schema, orient="row")
        cells = cells.select(pl.all().replace("", None))
        return _Parsed(cells, blank, remarks, "".join(lines[start:]).encode())

    def _require_closed(self, lines: list[str], row: int) -> None:
        """A stray quote would otherwise swallow every row up to the next one."""
        if not _well_formed("".join(_standard(n, self._separator) for n in lines), self._separator):
            raise self._unclosed(row)
        split = [line.split(self._separator) for line in lines]
        shapes = {tuple(is_figure(cell.strip()) for cell in cells) for cells in split}
        # Prose has a space after its commas, and no figures in the same places.
        unspaced = self._width > 2 and f"{self._separator} " not in "".join(lines)
        alike = len(shapes) == 1 and len(split[0]) == self._width > 1 and (unspaced or any(*shapes))
        if alike and not self._separator_given:
            raise InputError(
                f'row {row} opens a quote (") that would make one cell of {len(lines)} lines that'
                " each look like a row; remove it, or set `separator` if that is meant"
            )

    def _unclosed(self, row: int) -> InputError:
        return InputError(f'row {row} opens a quote (") that is not closed; close or remove it')
