"""CSV and its relatives to blocks of text cells."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice

import numpy as np
import polars as pl

from downslope.data.layout import TOP_ROWS, Block, Source, find_header, grid_source, numbered
from downslope.data.limits import MAX_COLUMNS, MAX_RECORD_BYTES, require_few_columns
from downslope.data.names import name_key
from downslope.data.schema import Notes, ReadOptions, Schema
from downslope.data.streams import as_utf8, not_text

# A tie goes to the first: "Weight, kg;Height, m" above "1,5;2,5" splits evenly at commas too.
_SEPARATORS = "\t;|,"
_SNIFFED_BYTES = 1 << 20
_CELLS_AT_ONCE = 1 << 23
_END = "\ufffe\n"  # A last line that only an unclosed quote can swallow.


def open_delimited(
    chunks: Iterator[bytes], options: ReadOptions, known: Schema | None, notes: Notes
) -> Source:
    """Find the encoding, separator and header, and return the rows below them."""
    encoding, text = as_utf8(chunks, options.encoding, known.encoding if known else None)
    pieces = _whole_lines(text)
    start = next(pieces, b"")
    lines = _top_lines(start, TOP_ROWS + (options.header_row or 0), encoding)
    declared = re.fullmatch(r'"?sep=(.)"?\s*', lines[0]) if lines else None
    if declared and declared[1].isascii():
        notes.rows("skipped above the table", [1])
        separator = options.separator or declared[1]
    elif known and lines and name_key(lines[0]) in map(name_key, known.kinds):
        separator = options.separator or "\t"  # One column, so its commas belong to its cells.
    else:
        separator = options.separator or _likely_separator(lines)
    top, line_ends = _records(lines, separator)
    if declared and top:
        top[0] = []
    header = find_header(top, options.header_row, known, notes)
    if header.row and _has_row_names(header.cells, top[header.rows_above_data :]):
        header = header._replace(cells=["", *header.cells])
    consumed = [0, *line_ends][header.rows_above_data]
    body = chain([start[len("".join(lines[:consumed]).encode()) :]], pieces)
    parser = _Parser(separator, len(header.cells), header.rows_above_data, encoding, notes)
    schema = Schema("csv", encoding, separator, header_row=header.row)
    return grid_source(schema, header, parser.blocks(body), notes)


def _whole_lines(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """Yield text cut at line ends, but for the last piece."""
    rest = b""
    held = next(chunks, b"")
    for chunk in chunks:
        if cut := held.rfind(b"\n") + 1:
            yield b"".join((rest, memoryview(held)[:cut]))
            rest = b""
        rest, held = rest + held[cut:], chunk
        if len(rest) > MAX_RECORD_BYTES:
            raise ValueError(f"it has a line longer than the limit of {MAX_RECORD_BYTES >> 20} MiB")
    yield rest + held


def _top_lines(start: bytes, count: int, encoding: str) -> list[str]:
    lines: list[str] = []
    size = quotes = records = 0
    for line in io.BytesIO(start):
        lines += _lines(line, encoding)
        size, quotes = size + len(line), quotes + line.count(b'"')
        records += quotes % 2 == 0
        if records >= count or (size > _SNIFFED_BYTES and len(lines) > count - TOP_ROWS + 10):
            break
    if any(line.count("\0") * 3 > len(line) > 3 for line in lines[:1]):
        raise not_text(encoding)
    for separator in _SEPARATORS:
        if lines and lines[0].count(separator) >= MAX_COLUMNS:
            require_few_columns("the table", lines[0].count(separator) + 1)
    return lines


def _lines(text: bytes, encoding: str) -> list[str]:
    try:
        return io.StringIO(text.decode(), newline="\n").readlines()
    except UnicodeDecodeError:
        raise not_text(encoding) from None


def _records(lines: list[str], separator: str) -> tuple[list[list[str]], list[int]]:
    """Return the complete records in `lines`, and the number of lines up to the end of each."""
    padding = " " if separator == " " else ""
    ended = (line.rstrip("\n" + padding) + "\n" for line in lines)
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


def _likely_separator(lines: list[str]) -> str:
    def evenness(separator: str) -> float:
        widths = Counter(len(record) for record in _records(lines, separator)[0] if record)
        if not widths:
            return 0
        most = max((count for width, count in widths.items() if width > 1), default=0)
        # Rows may stop short of their empty last cells, so having the separator at all counts too.
        return (most + widths.total() - widths[1]) / (2 * widths.total()) if most else 0

    text = "".join(lines)
    scores = {separator: evenness(separator) for separator in _SEPARATORS if separator in text}
    if max(scores.values(), default=0) >= 0.4:
        return max(scores, key=scores.__getitem__)
    spaced_numbers = any(re.search(r"\d +[-+]?\d", line) for line in islice(lines, 3))
    return " " if spaced_numbers and evenness(" ") > 0.9 else ","


def _has_row_names(header: list[str], rows: list[list[str]]) -> bool:
    """Whether this is R's layout, where the header leaves out the first column."""
    rows = [row for row in rows if row]
    one_longer = all(len(row) == len(header) + 1 for row in rows)
    counted = [row[0] for row in rows] == [str(number + 1) for number in range(len(rows))]
    return len(rows) > 2 and one_longer and counted and any(row[-1].strip() for row in rows)


def _count(text: bytes, character: str) -> int:
    """Several times quicker than bytes.count."""
    return int(np.count_nonzero(np.frombuffer(text, np.uint8) == ord(character)))


class _Parser:
    """Parses regular text with Polars, and text that Polars refuses or might misread with `csv`."""

    def __init__(self, separator: str, width: int, rows: int, encoding: str, notes: Notes) -> None:
        self._separator = separator
        self._width = width
        self._rows = rows
        self._encoding = encoding
        self._notes = notes
        self._schema = {str(position): pl.String for position in range(width)}

    def blocks(self, pieces: Iterator[bytes]) -> Iterator[Block]:
        unfinished = b""
        for piece in pieces:
            self._require_filled(piece)
            text, unfinished = unfinished + piece, b""
            cells = self._regular(text)
            if cells is None:
                cells, unfinished = self._irregular(text)
            yield numbered(cells, self._rows)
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

    def _regular(self, text: bytes) -> pl.DataFrame | None:
        separator = self._separator.encode()
        quoted = b'"' in text
        if separator == b" " or (quoted and (separator + b' "' in text or _count(text, '"') % 2)):
            return None
        # A header of our own keeps Polars from guessing the width, or a compression, from row one.
        header = self._separator.join(f'"{name}"' for name in self._schema).encode() + b"\n"
        with suppress(pl.exceptions.PolarsError):
            cells = pl.read_csv(header + text, separator=self._separator, schema=self._schema)
            if not cells.to_series(-1).null_count() or self._all_full(text, cells, quoted):
                return cells
        return None

    def _all_full(self, text: bytes, cells: pl.DataFrame, quoted: bool) -> bool:
        """Whether no row is short. Polars fills those with nulls, and says nothing."""
        between = _count(text, self._separator)
        if quoted:
            inside = pl.all().str.count_matches(self._separator, literal=True).sum()
            between -= sum(cells.select(inside).row(0))
        lacking = cells.height * (self._width - 1) - between
        return not lacking or lacking == len(re.findall(rb"\n(?=\n)", text)) * (self._width - 1)

    def _irregular(self, text: bytes) -> tuple[pl.DataFrame, bytes]:
        lines = _lines(text, self._encoding)
        records, line_ends = _records(lines, self._separator)
        short: list[int] = []
        start = 0
        for row, (record, end) in enumerate(zip(records, line_ends, strict=True), self._rows + 1):
            if end - start > 1:
                self._require_closed(lines[start:end], row)
            if any(map(str.strip, record[self._width :])):
                raise ValueError(
                    f"row {row} has {len(record)} cells, but the header has {self._width}; put"
                    f" quotes around cells that hold {self._separator!r}, or set --separator or"
                    " --header-row"
                )
            if 1 < len(record) < self._width:
                if not lines[end - 1].endswith("\n") and not short:
                    raise ValueError(
                        f"it looks cut off: row {row} ends after {len(record)} of"
                        f" {self._width} cells"
                    )
                short.append(row)
            elif len(record) == 1 < self._width and record[0].strip():
                self._notes.rows("found only one cell", [row])
            record[self._width :] = []
            record += [""] * (self._width - len(record))
            start = end
        self._notes.rows("took the last cells of a short row as missing", short)
        cells = pl.DataFrame(records, schema=self._schema, orient="row")
        return cells.select(pl.all().replace("", None)), "".join(lines[start:]).encode()

    def _require_closed(self, lines: list[str], row: int) -> None:
        """A stray quote would otherwise swallow every row up to the next one."""
        separator = re.escape(self._separator)
        cell = rf' *+(?:"(?:[^"]++|"")*+" *+|(?!")[^{separator}\n]*+)'
        if not re.fullmatch(rf"{cell}(?:(?:{separator}|(?<= )(?=\S)){cell})*+\n?", "".join(lines)):
            raise self._unclosed(row)

    def _unclosed(self, row: int) -> ValueError:
        return ValueError(f'row {row} opens a quote (") that is not closed; close or remove it')
