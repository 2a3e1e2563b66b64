"""CSV and its relatives to blocks of text cells."""

import io
import re
from collections import Counter
from collections.abc import Iterator
from itertools import chain

from downslope._checks import InputError
from downslope.data.files.grids import Grid, Request
from downslope.data.files.headers import TOP_ROWS, find_header
from downslope.data.files.records import RecordParser, split_lines, split_records
from downslope.data.files.rows import named_grid
from downslope.data.files.streams import as_utf8, not_text
from downslope.data.limits import MAX_COLUMNS, MAX_RECORD_BYTES, require_few_columns
from downslope.data.names import name_key
from downslope.data.schema import Schema

# A tie goes to the first: "Weight, kg;Height, m" above "1,5;2,5" splits evenly at commas too.
_SEPARATORS = "\t;|,"
_SNIFFED_BYTES = 1 << 20
# The `_evenness` that a separator needs. Spaces stand in any text, so they need more: where no mark
# splits the lines, where numbers are aligned beside a tab, and where tabs split only most lines.
_EVEN_ENOUGH = 0.4
_SPACES_ALONE, _SPACES_IF_ALIGNED, _SPACES_OVER_TABS = 0.9, 0.97, 0.999


def open_delimited(chunks: Iterator[bytes], request: Request) -> Grid:
    """Find the encoding, separator and header, and return the rows below them."""
    options, known, notes, _ = request
    encoding, text = as_utf8(chunks, options.encoding, known.encoding if known else None, notes)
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
    top, line_ends = split_records(lines, separator)
    if declared and top:
        top[0] = []
    header = find_header(top, request)
    if header.row and _has_row_names(header.cells, top[header.rows_above_data :]):
        header = header._replace(cells=["", *header.cells])
    consumed = [0, *line_ends][header.rows_above_data]
    body = chain([start[len("".join(lines[:consumed]).encode()) :]], pieces)
    parser = RecordParser(separator, len(header.cells), header.rows_above_data, encoding, request)
    schema = Schema("csv", encoding, separator, header_row=header.row)
    return named_grid(schema, header, parser.blocks(body), request)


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
            raise InputError(f"it has a line longer than the limit of {MAX_RECORD_BYTES >> 20} MiB")
    yield rest + held


def _top_lines(start: bytes, count: int, encoding: str) -> list[str]:
    lines: list[str] = []
    size = quotes = records = 0
    for line in io.BytesIO(start):
        lines += split_lines(line, encoding)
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


def _likely_separator(lines: list[str]) -> str:
    text = "".join(lines)
    scores = {mark: _evenness(lines, mark) for mark in _SEPARATORS if mark in text}
    if "\t" in scores and _tabs_are_padding(lines):
        scores["\t"] = min(scores["\t"], _EVEN_ENOUGH)
    best = max(scores, key=scores.__getitem__, default=",")
    if scores.get(best, 0) < _EVEN_ENOUGH:
        spaced = any(re.search(r"\d +[-+]?\d", line) for line in lines[:3])
        return " " if spaced and _evenness(lines, " ") > _SPACES_ALONE else ","
    if best != "\t":
        return best
    # Numbers in aligned columns may have a tab before a last one of text. "1 234" is one number.
    aligned = re.compile(r"\d\.?  +[-+.]?\d|(?<!\S)[-+]?\d+\.\d+ [-+]?[\d.]+\s")
    spaced = 2 * sum(aligned.search(line) is not None for line in lines) > len(lines)
    if not spaced and scores[best] == 1:
        return best
    # Tabs that align columns are doubled here and there, so only runs of them split evenly.
    needed = _SPACES_IF_ALIGNED if spaced else _SPACES_OVER_TABS
    return " " if _evenness(lines, " ") > needed else best


def _tabs_are_padding(lines: list[str]) -> bool:
    """Whether tabs stand only at the ends of lines, or beside another separator."""
    parting = sum(re.search(r"[^\s,;|] *\t+ *[^\s,;|]", line) is not None for line in lines)
    return 10 * parting < len(lines) and not re.search(r"\S\t+\S", lines[0].replace(",\t", ","))


def _evenness(lines: list[str], separator: str) -> float:
    widths = Counter(len(record) for record in split_records(lines, separator)[0] if record)
    most = max((count for width, count in widths.items() if width > 1), default=0)
    # Rows may stop short of their empty last cells, so having the separator at all counts too.
    return (most + widths.total() - widths[1]) / (2 * widths.total()) if most else 0


def _has_row_names(header: list[str], rows: list[list[str]]) -> bool:
    """Whether this is R's layout, where the header leaves out the first column."""
    rows = [row for row in rows if row]
    one_longer = all(len(row) == len(header) + 1 for row in rows)
    counted = [row[0] for row in rows] == [str(number + 1) for number in range(len(rows))]
    return len(rows) > 2 and one_longer and counted and any(row[-1].strip() for row in rows)
