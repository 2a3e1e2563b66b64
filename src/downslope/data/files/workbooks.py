"""One sheet of an xlsx workbook to a grid whose cells keep their types."""

import datetime as dt
import io
import re
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any, NamedTuple

import numpy as np
import polars as pl
from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from downslope._checks import InputError
from downslope.data.columns.cells import Cells, from_objects
from downslope.data.columns.values import measure
from downslope.data.files.archives import open_archive
from downslope.data.files.body import Body, Lines
from downslope.data.files.grids import Block, Grid, Request
from downslope.data.files.headers import TOP_ROWS, find_header
from downslope.data.files.streams import CHUNK_BYTES
from downslope.data.limits import MAX_SHEET_CELLS
from downslope.data.names import resolve_column
from downslope.data.schema import Schema

# The place of a cell that holds something. Cells with a style alone close at once, with "/>".
_CELL = re.compile(rb"""<c\s[^<>]*?\br\s*=\s*["']([A-Za-z]{1,9})(\d{1,12})[^<>]*+(?<!/)>""")
_ROW = re.compile(rb"""<row\s[^<>]*?\br\s*=\s*["'](\d{1,12})[^<>]*+(?<!/)>""")
_CELL_TAG = re.compile(rb"<c(?:>|\s(?![^<>]*?\br\s*=))")
_CLAIM = re.compile(rb"""uniqueCount\s*=\s*["'](\d{1,30})""")
_DAY_ZERO = {1900: dt.date(1899, 12, 31), 1904: dt.date(1904, 1, 1)}


class _Sheet(NamedTuple):
    """Python values from A1 on, with "" in the gaps, and the corners of the merged ranges."""

    name: str
    columns: list[list[Any]]
    merged: list[tuple[tuple[int, int], tuple[int, int]]]


def open_workbook(content: bytes, request: Request) -> Grid:
    """Choose a sheet, find its header, and return the rows below it."""
    with open_archive(io.BytesIO(content)) as archive:
        _require_workbook(archive)
    with _parsing():
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(content))
    sheet, sheets = _chosen_sheet(workbook, request), len(workbook.sheet_names)
    if sheets > 1 and request.options.sheet is None:
        request.notes.add(f"read sheet {sheet.name!r} of {sheets}; `sheet` picks another")
    _fill_downwards(sheet)
    columns = [column for column in sheet.columns if column.count("") < len(column)]
    # The text serves to find the table, and as its raw form. Values come from the typed cells.
    text = pl.DataFrame({str(at): _shown(column) for at, column in enumerate(columns)})
    top = text.head(request.options.first_row + TOP_ROWS).fill_null("").rows()
    header = find_header(list(map(list, top)), request)
    body, start = Body(header, request), header.first_data - 1
    _fill_across(sheet, start)
    text.columns = body.names
    by_name = dict(zip(body.names, columns, strict=True))
    lines = Lines.even(Block(text[start:], np.arange(start, text.height) + 1))

    def cells(block: Block, name: str) -> Cells:
        values = map(by_name[name].__getitem__, (block.rows - 1).tolist())
        return from_objects(_with_long_times([None if v == "" else v for v in values]))

    schema = Schema("xlsx", sheet=sheet.name, header_row=header.row)
    return body.grid(schema, iter([lines]))._replace(cells=cells)


@contextmanager
def _parsing() -> Iterator[None]:
    try:
        yield
    except (KeyboardInterrupt, MemoryError):
        raise
    except BaseException as error:  # A panic in Rust is no Exception.
        reason = str(error).partition("\n")[0]
        raise InputError(f"the workbook is damaged ({reason})") from None


def _shown(column: list[Any]) -> pl.Series:
    numbers = pl.Series([v if type(v) is float else None for v in column], dtype=pl.Float64)
    others = numbers.is_null().arg_true()
    values = map(column.__getitem__, others.to_list())
    shown = [str(v).lower() if type(v) is bool else str(v) or None for v in values]
    text = numbers.cast(pl.String).str.strip_suffix(".0")
    return text.scatter(others, pl.Series(shown, dtype=pl.String))


def _with_long_times(values: list[Any]) -> list[Any]:
    """30 hours under the format h:mm come as a moment in the first days of the calendar."""
    types = set(map(type, values))
    if dt.time not in types or types.isdisjoint((dt.date, dt.datetime)):
        return values

    def elapsed(value: Any) -> Any:
        if not isinstance(value, dt.date) or value.year not in _DAY_ZERO:
            return value
        return dt.timedelta(seconds=measure(value)[1] - measure(_DAY_ZERO[value.year])[1])

    return list(map(elapsed, values))


def _fill_downwards(sheet: _Sheet) -> None:
    """A merged range stores its value in its first cell alone."""
    for (top, left), (bottom, _) in sheet.merged:
        if left < len(sheet.columns) and top < len(column := sheet.columns[left]):
            column[top : bottom + 1] = [column[top]] * (min(bottom + 1, len(column)) - top)


def _fill_across(sheet: _Sheet, first_row: int) -> None:
    """Only rows of data are filled across, since a title would then pass for the header."""
    for (top, left), (bottom, right) in sheet.merged:
        for column in sheet.columns[left + 1 : right + 1] if top >= first_row else ():
            column[top : bottom + 1] = sheet.columns[left][top : bottom + 1]


def _require_workbook(archive: zipfile.ZipFile) -> None:
    if "xl/workbook.xml" not in archive.namelist():
        raise InputError("it is a zip archive, but not an xlsx workbook; unpack the table first")
    for member in archive.infolist():
        with archive.open(member) as part:
            if _claimed_cells(part) > MAX_SHEET_CELLS:
                raise InputError(
                    f"a sheet spans more than the limit of {MAX_SHEET_CELLS:,} cells; clear stray"
                    " cells far from the table, or save it as CSV"
                )


def _claimed_cells(part: IO[bytes]) -> int:
    """The rectangle from A1 to the farthest cell, all of which the parser would allocate."""
    last_row = row_tags = width = unplaced = strings = 0
    for xml in _whole_tags(part):
        # Without their prefixes, tags start with fixed bytes, which is far quicker to search for.
        xml = xml.replace(b":c", b"<c").replace(b":row", b"<row") if b":" in xml else xml
        places = _CELL.findall(xml)
        numbers = {number for _, number in places} | set(_ROW.findall(xml))
        last_row = max([last_row, *map(int, numbers)])
        width = max([width, *map(_column_number, {letters for letters, _ in places})])
        strings = max([strings, *map(int, _CLAIM.findall(xml))])
        row_tags += xml.count(b"<row")
        if _CELL_TAG.search(xml):  # Cells without a place follow one another.
            unplaced = max(unplaced, *(len(_CELL_TAG.findall(row)) for row in xml.split(b"row>")))
    return max(strings, (last_row + (row_tags if unplaced else 0)) * (width + unplaced))


def _whole_tags(part: IO[bytes]) -> Iterator[bytes]:
    rest = b""
    while chunk := part.read(CHUNK_BYTES):
        xml, end, rest = (rest[-CHUNK_BYTES:] + chunk).rpartition(b">")
        yield xml + end


def _column_number(letters: bytes) -> int:
    return sum((letter - 64) * 26**place for place, letter in enumerate(letters.upper()[::-1]))


def _chosen_sheet(workbook: CalamineWorkbook, request: Request) -> _Sheet:
    names, asked = workbook.sheet_names, request.options.sheet
    if asked is not None:
        by_position = {str(position): name for position, name in enumerate(names, 1)}
        if asked in names or asked not in by_position:
            return _load(workbook, resolve_column(asked, names, "sheet"))
        return _load(workbook, by_position[asked])
    visible = [
        sheet.name
        for sheet in workbook.sheets_metadata
        if sheet.visible == SheetVisibleEnum.Visible and sheet.typ == SheetTypeEnum.WorkSheet
    ]
    # A cover sheet or a page of notes is one column wide.
    narrow = None
    for name in sorted(visible, key=lambda name: not request.known or name != request.known.sheet):
        sheet = _load(workbook, name)
        width = sum(column.count("") < len(column) for column in sheet.columns)
        if width > 1 and len(sheet.columns[0]) > 1:
            return sheet
        if narrow is None and width:
            narrow = sheet
    if narrow is None:
        raise InputError("it is empty")
    return narrow


def _load(workbook: CalamineWorkbook, name: str) -> _Sheet:
    with _parsing():
        sheet = workbook.get_sheet_by_name(name, load_merged_cells=True)
        rows = sheet.to_python(skip_empty_area=False)
    return _Sheet(name, list(map(list, zip(*rows, strict=True))), sheet.merged_cell_ranges or [])
