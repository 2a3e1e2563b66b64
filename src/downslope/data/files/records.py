"""Split the lines of a CSV file into cells, and refuse quotes that would swallow rows."""

import csv
import io
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain

import numpy as np
import polars as pl

from downslope.data.files.grids import Block, Request, numbered
from downslope.data.files.headers import is_figure
from downslope.data.files.rows import BLANK
from downslope.data.files.streams import not_text
from downslope.data.limits import MAX_RECORD_BYTES

_CELLS_AT_ONCE = 1 << 23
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
        self._separator_given = request.options.separator is not None
        self._schema = {str(position): pl.String for position in range(width)}

    def blocks(self, pieces: Iterator[bytes]) -> Iterator[Block]:
        unfinished = b""
        for piece in pieces:
            self._require_filled(piece)
            text, unfinished = unfinished + piece, b""
            if regular := self._regular(text):
                cells, blank = regular
            else:
                cells, blank, unfinished = self._irregular(text)
            yield self._without_blank_lines(numbered(cells, self._rows), blank)
            self._rows += cells.height
            if len(unfinished) > MAX_RECORD_BYTES:
                break
        if unfinished:
            raise self._unclosed(self._rows + 1)

    def _require_filled(self, piece: bytes) -> None:
        """Refuse a wide header above millions of near-empty lines, each padded to its width."""
        if self._width > 32 and _count(piece, "\n") * self._width > _CELLS_AT_ONCE + 4 * len(piece):
            raise ValueError(
                f"most of its rows have far fewer than the header's {self._width} cells"
            )

    def _without_blank_lines(self, block: Block, blank: list[int]) -> Block:
        """A line with no separator is no row, unless the table has only one column."""
        if not blank or self._width == 1:
            return block
        self._notes.rows("skipped as empty", block.rows[blank].to_numpy())
        kept = pl.repeat(True, len(block.rows), eager=True).scatter(blank, False)
        return Block(block.cells.filter(kept), block.rows.filter(kept))

    def _regular(self, text: bytes) -> tuple[pl.DataFrame, list[int]] | None:
        """Return the cells and the positions of the blank lines, or None if it takes more care."""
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
                return cells, []
            blank = (
                [] if b"\n\n" not in text and text[:1] != b"\n" else _blank_lines(text, spanning)
            )
            if self._all_full(text, cells, quoted, len(blank)):
                return cells, blank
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

    def _irregular(self, text: bytes) -> tuple[pl.DataFrame, list[int], bytes]:
        lines = split_lines(text, self._encoding)
        records, line_ends = split_records(lines, self._separator)
        short: list[int] = []
        blank: list[int] = []
        start = 0
        for row, (record, end) in enumerate(zip(records, line_ends, strict=True), self._rows + 1):
            if end - start > 1:
                self._require_closed(lines[start:end], row)
            if any(map(str.strip, record[self._width :])):
                raise ValueError(
                    f"row {row} has {len(record)} cells, but the header has {self._width}; put"
                    f" quotes around cells that hold {self._separator!r}, or set `separator` or"
                    " `header_row`"
                )
            if 1 < len(record) < self._width:
                if not lines[end - 1].endswith("\n") and not short:
                    raise ValueError(
                        f"it looks cut off: row {row} ends after {len(record)} of"
                        f" {self._width} cells"
                    )
                short.append(row)
            elif len(record) <= 1 and not "".join(record).strip(BLANK):
                blank.append(row - self._rows - 1)
            elif len(record) == 1 < self._width:
                self._notes.rows("found only one cell", [row])
            record[self._width :] = []
            record += [""] * (self._width - len(record))
            start = end
        self._notes.rows("took the last cells of a short row as missing", short)
        cells = pl.DataFrame(records, schema=self._schema, orient="row")
        return cells.select(pl.all().replace("", None)), blank, "".join(lines[start:]).encode()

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
            raise ValueError(
                f'row {row} opens a quote (") that would make one cell of {len(lines)} lines that'
                " each look like a row; remove it, or set `separator` if that is meant"
            )

    def _unclosed(self, row: int) -> ValueError:
        return ValueError(f'row {row} opens a quote (") that is not closed; close or remove it')
