"""CSV and its relatives to blocks of cells."""

import codecs
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, pairwise
from pathlib import Path

from downslope._checks import InputError
from downslope.data.files.body import Body, Lines
from downslope.data.files.encodings import as_utf8, not_text
from downslope.data.files.grids import Grid, Request
from downslope.data.files.headers import TOP_ROWS, Header, find_header
from downslope.data.files.plain import number_types, read_plain
from downslope.data.files.records import (
    has_lone_return,
    parse,
    peek,
    require_closed,
    unfinished_from,
)
from downslope.data.files.separators import SEPARATORS, likely_separator
from downslope.data.files.shapes import Row, is_comment
from downslope.data.files.streams import FIRST_BYTES
from downslope.data.limits import MAX_RECORD_BYTES, require_few_columns, require_loadable
from downslope.data.names import name_key
from downslope.data.schema import Schema

_GLANCED_LINES = 12


def open_delimited(chunks: Iterator[bytes], request: Request, file: Path | None) -> Grid:
    """Find the encoding, the separator and the header. `file` is where the chunks come from."""
    encoding, chunks = as_utf8(chunks, request)
    chunks, text = _with_line_feeds(chunks), b"\n"
    for chunk in chunks:
        text += chunk
        if _end_of_line(text, request.options.first_row + _GLANCED_LINES) < len(text):
            break
    separator, top, header = _layout(text, request)
    above, sample = top[: header.first_data - 1], top[header.first_data - 1 :]
    # A row is more than one line if a cell of it holds a line feed.
    start = _end_of_line(text, sum("".join(row).count("\n") + 1 for row in above))
    _require_utf8(text[:start], encoding)
    for row, cells in {header.row: header.cells, **header.below}.items():
        require_closed(cells, row)
    body = Body(header, request)
    numbers = number_types(body.names, sample, request)
    is_direct = request.in_memory and len(above) == 1 and encoding.startswith("utf-8")
    direct = file if is_direct and file and _is_long(file, text[1 : start + 1]) else None

    def plain(source: bytes | Path, row: int) -> Lines | None:
        # Spaces part cells in runs, which Polars does not know.
        return None if separator == " " else read_plain(source, separator, body.names, numbers, row)

    def parts() -> Iterator[Lines]:
        row, first = header.first_data, text[start:] or b"\n"
        if direct and (whole := plain(direct, row)):
            yield whole
            return
        if request.in_memory:
            first = b"".join([first, *chunks])
        for piece, is_last in _pieces(first, chunks, separator):
            if direct or not (part := plain(piece, row)):
                _require_utf8(piece, encoding)
                trust = request.options.separator is not None
                part = parse(piece, separator, body.names, row, trust=trust)
            yield part._replace(is_last=is_last)
            row += len(part.lengths)

    return body.grid(Schema("csv", encoding, separator, header_row=header.row), parts())


def _is_long(file: Path, first_line: bytes) -> bool:
    """Whether a file goes on beyond its first chunk, and is stored as the text that it holds."""
    if (size := file.stat().st_size) <= FIRST_BYTES:
        return False
    require_loadable(size)
    with file.open("rb") as stream:
        return stream.readline(FIRST_BYTES).removeprefix(codecs.BOM_UTF8) == first_line


def _with_line_feeds(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """End each line with a line feed, maybe after a return, and refuse endless lines."""
    held, unended = b"", 0
    for given in chunks:
        chunk = held + given
        held = b"\r" if chunk.endswith(b"\r") else b""  # Its line feed may come next.
        if has_lone_return(chunk := chunk.removesuffix(held)):
            chunk = chunk.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        unended = 0 if b"\n" in chunk else unended + len(chunk)
        if unended > MAX_RECORD_BYTES:
            raise InputError(f"it has a line longer than the limit of {MAX_RECORD_BYTES >> 20} MiB")
        yield chunk
    if held:
        yield b"\n"


def _pieces(text: bytes, chunks: Iterator[bytes], separator: str) -> Iterator[tuple[bytes, bool]]:
    """Yield whole records, and whether they are the last. Those are many, to show the foot."""
    rest = text
    for chunk, following in pairwise(chain(chunks, [None])):
        if following is not None:
            cut = unfinished_from(rest[: rest.rfind(b"\n") + 1], separator)
            if len(rest) - cut > MAX_RECORD_BYTES:  # No cell is so long, so its quote is a stray.
                cut = rest.rfind(b"\n")
            yield rest[: cut + 1], False
            rest = rest[cut:]
        rest += chunk or b""
    yield rest, True


def _require_utf8(text: bytes, encoding: str) -> None:
    try:
        text.decode()
    except UnicodeDecodeError:
        raise not_text(encoding) from None


def _end_of_line(text: bytes, count: int) -> int:
    """The position of the line feed that ends the first `count` lines, or the text's length."""
    end = 0
    for _ in range(count):
        if (end := text.find(b"\n", end + 1)) < 0:
            return len(text)
    return end


def _layout(text: bytes, request: Request) -> tuple[str, list[Row], Header]:
    """Return the separator, the first rows and the header. For most files a glance will do."""
    first_row = request.options.first_row
    glanced = _end_of_line(text, first_row + _GLANCED_LINES)
    end = len(text.rstrip()) if len(text) <= FIRST_BYTES else text.rfind(b"\n")
    with suppress(InputError):
        separator, top, header = found = _top_layout(text[:glanced], request)
        is_simple = (header.row, header.first_data) == (1, 2) and all(header.cells[1:])
        is_simple &= bool(header.shapes.figures) and not any(map(is_comment, top))
        last = peek(text[text.rfind(b"\n", 0, end) : end] + b"\n", separator)
        if is_simple and {*map(len, top + last)} == {len(header.cells)} != {1}:
            return found
    most = max(glanced, text.rfind(b"\n", 0, FIRST_BYTES)) if len(text) > FIRST_BYTES else len(text)
    return _top_layout(text[: min(most, _end_of_line(text, first_row + TOP_ROWS))], request)


def _top_layout(top: bytes, request: Request) -> tuple[str, list[Row], Header]:
    options, known = request.options, request.known
    top = top.replace(b"\r", b"").removesuffix(b"\n") + b"\n"
    lines = top[1:-1].split(b"\n")
    first = lines[0].decode(errors="replace")
    if first.count("\0") * 3 > len(first) > 3:
        raise not_text(options.encoding or "utf-8")
    require_few_columns("the table", max(map(first.count, SEPARATORS)) + 1)
    declared = re.fullmatch(r'"?sep=([\t -~])"?\s*', first)
    separator = options.separator or (declared[1] if declared else None)
    if separator is None and known and name_key(first) in map(name_key, known.kinds):
        separator = "\t"  # One column, so its commas belong to its cells.
    if separator is None:
        named = [line for row, line in enumerate(lines, 1) if options.names_row(row, len(lines))]
        separator = likely_separator(named)
    rows = peek(top, separator)
    if declared:
        rows[0] = ["#"]  # It is skipped as a comment is.
    return separator, rows, find_header(rows, request)
