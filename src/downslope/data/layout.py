"""Find the table in a grid of text: its header below any title, its rows above any footer."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import polars as pl

from downslope.data.limits import require_few_columns
from downslope.data.markers import MISSING_MARKERS
from downslope.data.names import distinct_names, name_key, tidy
from downslope.data.schema import Notes, Schema

TOP_ROWS = 120
_FOOTER_ROWS = 20
_EXAMINED_COLUMNS = 200
_FIGURE = re.compile(r"[-+−(]?[$€£¥₩]?\s?[.,]?\d[-+\d\s.,:/'’eETZ%)€년월일年月日원円]*")
_REMARK = re.compile(
    r"#\s|```|※|\*\s*\w|\(\d+ rows?\b|(sources?|notes?|출처|자료|주|出典|資料|注)\s*[:：)]", re.I
)
_TOTAL = re.compile(r"((grand )?totals?|sum|summe|gesamt|합 ?계|총 ?계|合計|総計)\s*:?", re.I)
_BLANK = " \t\n\xa0\u3000\x1a"
_YEARS = range(1900, 2101)


class Header(NamedTuple):
    """The header's cells, its row (from 1; 0 if there is none), and the rows above the data."""

    cells: list[str]
    row: int
    rows_above_data: int


class Block(NamedTuple):
    """Consecutive rows of a file, and the number that a spreadsheet would show beside each."""

    cells: pl.DataFrame
    rows: pl.Series


class Source(NamedTuple):
    """An opened table: its format, its column names, and its rows yet to be read."""

    schema: Schema
    names: list[str]
    unnamed: set[str]
    blocks: Iterator[Block]


def numbered(cells: pl.DataFrame, rows_before: int) -> Block:
    """Return `cells` with the numbers of their rows."""
    first = rows_before + 1
    return Block(cells, pl.int_range(first, first + cells.height, eager=True).alias("row"))


def joined(blocks: Sequence[Block]) -> Block:
    """Return several blocks as one."""
    cells, rows = zip(*blocks, strict=True)
    return Block(pl.concat(cells, rechunk=False), pl.concat(rows, rechunk=False))


def find_header(
    top: list[list[str]], header_row: int | None, known: Schema | None, notes: Notes
) -> Header:
    """Choose the header among the first rows of a grid."""
    width = max(map(len, top), default=0)
    require_few_columns("the table", width)
    rows = {
        number: [cell.strip() for cell in row[:_EXAMINED_COLUMNS]]
        for number, row in enumerate(top, 1)
        if any(map(str.strip, row))
    }
    if not rows:
        raise ValueError("it is empty")
    figures = _figure_columns(list(rows.values()))
    if header_row is None:
        header_row = _row_naming(known, rows) or _likely_header(rows, figures)
    elif header_row and header_row not in rows:
        raise ValueError(f"--header-row is {header_row}, but that row is empty")
    elif not header_row:
        return Header([""] * width, 0, 0)
    start = abs(header_row)
    notes.rows("skipped above the table", [number for number in rows if number < start])
    if header_row < 0:
        notes.add("found no header, so columns are column_1 and so on; --header-row names one")
        return Header([""] * width, 0, start - 1)
    if _holds_units(rows.get(start + 1, []), figures):
        notes.rows("skipped as units below the header", [start + 1])
        return Header(top[start - 1], start, start + 1)
    return Header(top[start - 1], start, start)


def grid_source(schema: Schema, header: Header, blocks: Iterator[Block], notes: Notes) -> Source:
    """Name the columns of a grid, and leave out the rows below its header that hold no data."""
    names = distinct_names(header.cells)
    unnamed = set()
    for cell, name in zip(map(tidy, header.cells), names, strict=True):
        if not cell:
            unnamed.add(name)
        elif len(cell) < len(name):
            notes.add(f"the header repeats {cell!r}; the later one is called {name!r}")
    return Source(schema, names, unnamed, _data_blocks(blocks, header, names, notes))


def _is_figure(cell: str) -> bool:
    return len(cell) < 60 and _FIGURE.fullmatch(cell) is not None


def _is_word(cell: str) -> bool:
    return cell.lower() not in MISSING_MARKERS and not _is_figure(cell)


def _at(row: list[str], columns: Sequence[int]) -> list[str]:
    return [row[column] if column < len(row) else "" for column in columns]


def _figure_columns(rows: list[list[str]]) -> list[int]:
    """The columns that hold numbers or dates, judged by the later rows."""
    later = rows[len(rows) // 2 :][-20:]
    columns = range(max(map(len, later)))
    by_column = zip(*(_at(row, columns) for row in later), strict=True)
    return [
        column
        for column, cells in enumerate(by_column)
        if sum(map(_is_figure, cells)) > sum(map(_is_word, cells))
    ]


def _row_naming(known: Schema | None, rows: dict[int, list[str]]) -> int | None:
    """The first row that holds most of the names seen in training."""
    if known is None:
        return None
    keys = {name_key(name) for name in known.kinds}
    for number, row in rows.items():
        if 2 * len(keys & set(map(name_key, row))) > min(len(keys), _EXAMINED_COLUMNS):
            return number
    return None


def _likely_header(rows: dict[int, list[str]], figures: list[int]) -> int:
    """Return the header's row or, if there is no header, minus the first row of data."""
    filled = {number: sum(map(bool, row)) for number, row in rows.items()}
    usual = sorted(filled.values())[len(filled) // 2]
    # A pandas index has no name, so a header may lack its first cell.
    wide = [n for n, row in rows.items() if 2 * (filled[n] + (not row[0])) > usual]
    wide = [n for n in wide if not _REMARK.match(rows[n][0]) or filled[n] >= usual > 1] or wide
    if not figures:
        return next((n for n in wide[:10] if filled[n] + (not rows[n][0]) >= usual), wide[0])

    def is_data(row: list[str]) -> bool:
        cells = _at(row, figures)
        return sum(map(_is_figure, cells)) > sum(map(_is_word, cells))

    wide = [n for n in wide if not rows[n][0].endswith(":") or n == wide[-1]]
    first_data = next((number for number in wide if is_data(rows[number])), wide[-1] + 1)
    if above := [number for number in wide if number < first_data]:
        return max(above, key=lambda number: len(set(filter(_is_word, rows[number]))))
    later = [row for number, row in rows.items() if number > first_data]
    return first_data if _figures_are_names(rows[first_data], later, figures) else -first_data


def _figures_are_names(row: list[str], later: list[list[str]], figures: list[int]) -> bool:
    """Whether a row of figures is a header all the same: 0, 1, 2, or years, or wavelengths."""
    cells = _at(row, figures)
    if not later or len(set(cells)) < len(cells):
        return False
    if any(_is_word(cell) and not any(map(str.isdigit, cell)) for cell in cells):
        return True

    def counts_up(cells: list[str]) -> bool:
        values = [float(cell) for cell in cells if re.fullmatch(r"\d+(\.\d+)?", cell)]
        if not values or any(a >= b for a, b in pairwise(values)):
            return False
        from_zero = len(values) > 1 and values == list(range(len(values)))
        return from_zero or len(values) >= 8 or all(value in _YEARS for value in values)

    return counts_up(cells) and not any(counts_up(_at(other, figures)) for other in later[:5])


def _holds_units(row: list[str], figures: list[int]) -> bool:
    """Whether the row below the header is one of units, or a ruled line."""
    cells = _at(row, figures)
    if not any(cells) or any(map(_is_figure, cells)):
        return False
    if not "".join(row).strip("-=:"):
        return True
    units = [cell for cell in cells if _is_word(cell) and len(cell) < 16]
    others = [cell for column, cell in enumerate(row) if column not in figures and _is_word(cell)]
    bracketed = bool(units) and all(unit[0] in "([" for unit in units)
    return bracketed or len(units) > (max(2, len(figures) // 2) if others else 1)


def _data_blocks(
    blocks: Iterator[Block], header: Header, names: list[str], notes: Notes
) -> Iterator[Block]:
    held = None
    for block in blocks:
        block.cells.columns = names
        block = _without_empty_rows(block, header, notes)
        if held is not None:
            # The last rows wait for the next block, so that a footer is judged in one piece.
            cut = max(0, len(held.rows) - _FOOTER_ROWS)
            yield Block(held.cells[:cut], held.rows[:cut])
            block = joined([Block(held.cells[cut:], held.rows[cut:]), block])
        held = block
    if held is not None:
        yield _without_footer(held, notes)


def _without_empty_rows(block: Block, header: Header, notes: Notes) -> Block:
    """Drop empty rows, comments, and the copies of the header that joining files leaves."""
    cells, rows = block
    first, name = cells.to_series(), header.cells[0]
    # Spaces and "#" sort before "$", and comparing is much quicker than stripping every cell.
    suspects = ((first < "$") | (first == name)).fill_null(True).arg_true()
    starts = first[suspects].fill_null("").str.strip_chars(_BLANK)
    suspects = suspects.filter(starts.is_in(["", name.strip()]) | starts.str.starts_with("# "))
    if suspects.is_empty():
        return block
    text = pl.concat_str(pl.all().fill_null("").str.strip_chars(_BLANK), separator="\0")
    lines = cells[suspects].select(text).to_series()
    gaps = "\0" * (cells.width - 1)
    empty = lines == gaps
    reasons = {"skipped as empty": empty}
    if gaps:
        reasons["skipped as a comment"] = lines.str.starts_with("# ") & lines.str.ends_with(gaps)
        repeated = lines == "\0".join(map(str.strip, header.cells))
        reasons["skipped as a copy of the header"] = repeated & ~empty
    keep = pl.repeat(True, cells.height, eager=True)
    for reason, found in reasons.items():
        notes.rows(reason, rows[suspects.filter(found)].to_list())
        keep.scatter(suspects.filter(found), False)
    return Block(cells.filter(keep), rows.filter(keep))


def _without_footer(block: Block, notes: Notes) -> Block:
    """Drop remarks, which fill one cell and are set apart or look the part, and then a total."""
    cells, rows = block
    end = cells.height
    for last in range(end - 1, max(0, end - _FOOTER_ROWS), -1):
        first, *rest = ((cell or "").strip() for cell in cells.row(last))
        if not rest or any(rest):
            break
        set_apart = rows[last] > rows[last - 1] + 1 and len(rest) > 1 and " " in first
        if set_apart or _REMARK.match(first):
            end = last
    end -= _ends_in_total(cells[:end])
    notes.rows("skipped as a total or remark below the table", rows[end:].to_list())
    return Block(cells[:end], rows[:end])


def _ends_in_total(cells: pl.DataFrame) -> bool:
    if cells.height < 3:
        return False
    row = [(cell or "").strip() for cell in cells.row(-1)]
    first, *rest = [cell for cell in row if cell] or [""]
    if not rest or not _TOTAL.fullmatch(first) or any(map(_is_word, rest)):
        return False
    return (cells.to_series(row.index(first)).str.strip_chars() == first).sum() == 1
