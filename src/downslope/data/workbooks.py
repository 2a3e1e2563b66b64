"""One sheet of an xlsx workbook to a block of text cells."""

import io
import re
import zipfile
from collections.abc import Iterator
from typing import IO

import fastexcel
import polars as pl

from downslope.data.archives import open_archive
from downslope.data.layout import TOP_ROWS, Source, find_header, grid_source, numbered
from downslope.data.limits import MAX_SHEET_CELLS
from downslope.data.names import resolve_column
from downslope.data.schema import Notes, ReadOptions, Schema
from downslope.data.streams import CHUNK_BYTES

# The place of a cell that holds something. Cells with a style alone close at once, with "/>".
_CELL = re.compile(rb"""[<:]c\s[^<>]*?\br\s*=\s*["']([A-Za-z]{1,9})(\d{1,12})[^<>]*+(?<!/)>""")
_ROW = re.compile(rb"""[<:]row\s[^<>]*?\br\s*=\s*["'](\d{1,12})[^<>]*+(?<!/)>""")
_CELL_TAG = re.compile(rb"[<:]c(?:>|\s(?![^<>]*?\br\s*=))")
_CLAIM = re.compile(rb"""uniqueCount\s*=\s*["'](\d{1,30})""")


def open_workbook(
    content: bytes, options: ReadOptions, known: Schema | None, notes: Notes
) -> Source:
    """Choose a sheet, find its header, and return the rows below it."""
    with open_archive(io.BytesIO(content)) as archive:
        _require_workbook(archive)
    try:
        workbook = fastexcel.read_excel(content)
        sheet, grid = _chosen_sheet(workbook, options.sheet, known)
        grid = _with_all_digits(grid, _load(workbook, sheet, "float"))
    except (Exception, pl.exceptions.PanicException) as error:
        if type(error) is ValueError:
            raise
        reason = str(error).partition("\n")[0]
        raise ValueError(f"the workbook is damaged ({reason})") from None
    if len(workbook.sheet_names) > 1 and options.sheet is None:
        notes.add(f"read sheet {sheet!r} of {len(workbook.sheet_names)}; --sheet picks another")
    top = grid.head(TOP_ROWS + (options.header_row or 0)).fill_null("").rows()
    header = find_header([list(row) for row in top], options.header_row, known, notes)
    body = numbered(grid[header.rows_above_data :], header.rows_above_data)
    return grid_source(
        Schema("xlsx", sheet=sheet, header_row=header.row), header, iter([body]), notes
    )


def _require_workbook(archive: zipfile.ZipFile) -> None:
    if "xl/workbook.xml" not in archive.namelist():
        raise ValueError("it is a zip archive, but not an xlsx workbook; unpack the table first")
    for member in archive.infolist():
        with archive.open(member) as part:
            if _claimed_cells(part) > MAX_SHEET_CELLS:
                raise ValueError(
                    f"a sheet spans more than the limit of {MAX_SHEET_CELLS:,} cells; clear stray"
                    " cells far from the table, or save it as CSV"
                )


def _claimed_cells(part: IO[bytes]) -> int:
    """The rectangle from A1 to the farthest cell, all of which the parser would allocate."""
    last_row = row_tags = width = unplaced = strings = 0
    for xml in _whole_tags(part):
        places = _CELL.findall(xml)
        numbers = {number for _, number in places} | set(_ROW.findall(xml))
        last_row = max([last_row, *map(int, numbers)])
        width = max([width, *map(_column_number, {letters for letters, _ in places})])
        strings = max([strings, *map(int, _CLAIM.findall(xml))])
        row_tags += xml.count(b"<row") + xml.count(b":row")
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


def _chosen_sheet(
    workbook: fastexcel.ExcelReader, asked: str | None, known: Schema | None
) -> tuple[str, pl.DataFrame]:
    names = workbook.sheet_names
    if asked is not None:
        by_position = {str(position): name for position, name in enumerate(names, 1)}
        if asked in names or asked not in by_position:
            name = resolve_column(asked, names, "sheet")
        else:
            name = by_position[asked]
        return name, _load(workbook, name, "string")
    # A cover sheet or a page of notes is one column wide.
    narrow = None
    for name in sorted(names, key=lambda name: known is None or name != known.sheet):
        grid = _load(workbook, name, "string", hidden=False)
        if grid.width > 1 and grid.height > 1:
            return name, grid
        if narrow is None and grid.width:
            narrow = name, grid
    if narrow is None:
        raise ValueError("it is empty")
    return narrow


def _load(
    workbook: fastexcel.ExcelReader, name: str, dtype: fastexcel.DType, hidden: bool = True
) -> pl.DataFrame:
    sheet = workbook.load_sheet(name, header_row=None, skip_rows=0, dtypes=dtype)
    return sheet.to_polars() if hidden or sheet.visible == "visible" else pl.DataFrame()


def _with_all_digits(text: pl.DataFrame, numbers: pl.DataFrame) -> pl.DataFrame:
    """fastexcel writes numbers as text with nine decimals, which turns 1.5e-12 into 0."""
    columns = []
    for cells, exact in zip(text, numbers, strict=True):
        rounded = (cells.cast(pl.Float64, strict=False) != exact).fill_null(False)
        columns.append(exact.cast(pl.String).zip_with(rounded, cells) if rounded.any() else cells)
    return pl.DataFrame(columns)
