"""Find the table in a grid of text: its header below any title, its rows above any footer."""

import math
import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import polars as pl

from downslope.data.files.grids import Block, Grid, Request, joined
from downslope.data.limits import require_few_columns
from downslope.data.names import distinct_names, name_key, tidy
from downslope.data.schema import Schema
from downslope.data.spelling.words import MISSING_MARKERS, TOTALS

TOP_ROWS = 120
_FOOTER_ROWS = 20
_EXAMINED_COLUMNS = 200
_FIGURE = re.compile(r"[-+−(]?[$€£¥₩]?\s?[.,]?\d[-+\d\s.,:/'’eETZ%)€년월일年月日원円]*")
_REMARK = re.compile(
    r"#\s|```|※|\*\s*\w|\(\d+ rows?\b|(sources?|notes?|출처|자료|주|出典|資料|注)\s*[:：)]", re.I
)
BLANK = " \t\n\xa0\u3000\x1a"
_YEARS = range(1900, 2101)


class Header(NamedTuple):
    """The header's cells, its row (from 1; 0 if there is none), and the rows above the data."""

    cells: list[str]
    row: int
    rows_above_data: int


def find_header(top: list[list[str]], request: Request) -> Header:
    """Choose the header among the first rows of a grid."""
    header_row, known, notes = request.options.header_row, request.known, request.notes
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
        raise ValueError(f"`header_row` is {header_row}, but that row is empty")
    elif not header_row:
        return Header([""] * width, 0, 0)
    start = abs(header_row)
    notes.rows("skipped above the table", [number for number in rows if number < start])
    if header_row < 0:
        notes.add("found no header, so columns are column_1 and so on; `header_row` names one")
        return Header([""] * width, 0, start - 1)
    markers = {*request.options.missing, *(known.missing if known else ())}
    below = ["" if cell in markers else cell for cell in rows.get(start + 1, [])]
    if known:  # A word among categories is one of them, however many others are figures.
        worded = {name_key(name) for name, kind in known.kinds.items() if kind == "category"}
        figures = [at for at in figures if name_key(_at(rows[start], [at])[0]) not in worded]
    if _holds_units(below, figures):
        notes.rows("skipped as units below the header", [start + 1])
        return Header(top[start - 1], start, start + 1)
    return Header(top[start - 1], start, start)


def named_grid(schema: Schema, header: Header, blocks: Iterator[Block], request: Request) -> Grid:
    """Name the columns of a grid, and leave out the rows below its header that hold no data."""
    names = distinct_names(header.cells)
    unnamed = set()
    for cell, name in zip(map(tidy, header.cells), names, strict=True):
        if not cell:
            unnamed.add(name)
        elif len(cell) < len(name):
            request.notes.add(f"the header repeats {cell!r}; the later one is called {name!r}")
    return Grid(schema, names, unnamed, _data_blocks(blocks, header, names, request))


def is_figure(cell: str) -> bool:
    """Whether a cell looks like a number or a date."""
    return len(cell) < 60 and _FIGURE.fullmatch(cell) is not None


def _is_word(cell: str) -> bool:
    return cell.lower() not in MISSING_MARKERS and not is_figure(cell)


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
        if sum(map(is_figure, cells)) > sum(map(_is_word, cells))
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
        return sum(map(is_figure, cells)) > sum(map(_is_word, cells))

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
    if not any(cells) or any(map(is_figure, cells)):
        return False
    if not "".join(row).strip("-=:") and max(map(len, row)) > 2:
        return True
    units = [cell for cell in cells if _is_word(cell) and len(cell) < 16]
    others = [cell for column, cell in enumerate(row) if column not in figures and _is_word(cell)]
    bracketed = bool(units) and all(unit[0] in "([" for unit in units)
    return bracketed or len(units) > (max(2, len(figures) // 2) if others else 1)


def _data_blocks(
    blocks: Iterator[Block], header: Header, names: list[str], request: Request
) -> Iterator[Block]:
    held, whole = None, True
    for block in blocks:
        block.cells.columns = names
        block = _without_empty_rows(block, header, request)
        if held is not None:
            # The last rows wait for the next block, so that a footer is judged in one piece.
            cut = max(0, len(held.rows) - _FOOTER_ROWS)
            yield Block(held.cells[:cut], held.rows[:cut])
            block = joined([Block(held.cells[cut:], held.rows[cut:]), block])
            whole = False
        held = block
    if held is not None:
        yield _without_footer(held, request, whole=whole)


def _without_empty_rows(block: Block, header: Header, request: Request) -> Block:
    """Drop empty rows, comments, and the copies of the header that joining files leaves."""
    cells, rows = block
    first, name = cells.to_series(), header.cells[0]
    # Spaces and "#" sort before "$", and comparing is much quicker than stripping every cell.
    suspects = ((first < "$") | (first == name)).fill_null(True).arg_true()
    starts = first[suspects].fill_null("").str.strip_chars(BLANK)
    suspects = suspects.filter(starts.is_in(["", name.strip()]) | starts.str.starts_with("# "))
    if suspects.is_empty():
        return block
    text = pl.concat_str(pl.all().fill_null("").str.strip_chars(BLANK), separator="\0")
    lines = cells[suspects].select(text).to_series()
    gaps = "\0" * (cells.width - 1)
    empty = lines == gaps
    reasons = {} if request.every_row else {"skipped as empty": empty}
    if request.every_row:
        request.notes.rows(
            "kept a row of nothing but gaps", rows[suspects.filter(empty)].to_numpy()
        )
    if gaps:
        reasons["skipped as a comment"] = lines.str.starts_with("# ") & lines.str.ends_with(gaps)
        repeated = lines == "\0".join(map(str.strip, header.cells))
        reasons["skipped as a copy of the header"] = repeated & ~empty
    keep = pl.repeat(True, cells.height, eager=True)
    for reason, found in reasons.items():
        request.notes.rows(reason, rows[suspects.filter(found)].to_numpy())
        keep.scatter(suspects.filter(found), False)
    return Block(cells.filter(keep), rows.filter(keep))


def _without_footer(block: Block, request: Request, *, whole: bool) -> Block:
    """Drop remarks, which fill one cell and are set apart or look the part, and then a total."""
    cells, rows = block
    end = cells.height
    for last in range(end - 1, max(0, end - _FOOTER_ROWS), -1):
        first, *rest = _stripped(cells, last)
        if not rest or any(rest):
            break
        # Where rows of gaps count, it takes more than a name of two words to be a remark.
        after_gaps = not any(_stripped(cells, last - 1)) and first.count(" ") > 1
        set_apart = (
            (rows[last] > rows[last - 1] + 1 or after_gaps) and len(rest) > 1 and " " in first
        )
        if set_apart or _REMARK.match(first) or (not first and end == last + 1 < cells.height):
            end = last
    end -= _ends_in_total(cells[:end], request, whole=whole)
    request.notes.rows("skipped as a total or remark below the table", rows[end:].to_numpy())
    return Block(cells[:end], rows[:end])


def _stripped(cells: pl.DataFrame, row: int) -> list[str]:
    return [(cell or "").strip() for cell in cells.row(row)]


def _ends_in_total(cells: pl.DataFrame, request: Request, *, whole: bool) -> bool:
    """Total is also a brand. `whole` says that `cells` are all the rows, so that sums can tell."""
    if cells.height < 3:
        return False
    row, above = _stripped(cells, -1), cells[:-1]
    first, *rest = [cell for cell in row if cell] or [""]
    label = first.rstrip(" :").lower()
    if not rest or label not in TOTALS or any(map(_is_word, rest)):
        return False
    labels = above.to_series(row.index(first)).str.strip_chars().drop_nulls()
    known = request.known.fields if request.known else ()
    if (labels == first).any() or any(label in map(str.lower, f.verbatim) for f in known):
        return False
    if all(map(is_figure, labels.tail(_FOOTER_ROWS))):
        return True
    if any(_adds_up(column, whole=whole) for column in cells):
        return True
    return not request.every_row and not all(row)


def _adds_up(column: pl.Series, *, whole: bool) -> bool:
    """Whether the last cell is the sum of the others, or of more rows than these."""
    for grouping in (r"[^-\d.]", r"[^-\d,]"):
        digits = column.str.replace_all(grouping, "").str.replace(",", ".")
        numbers = digits.cast(pl.Float64, strict=False)
        total, summed = numbers[-1], float(numbers[:-1].sum())
        summands = (numbers[:-1] != 0).sum()
        if (
            total
            and summands > 1
            and (math.isclose(total, summed, rel_tol=1e-3) or (not whole and total > summed > 0))
        ):
            return True
    return False
