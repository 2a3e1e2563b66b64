"""Find the header in a grid of text: below any title, and above any row of units."""

import re
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from downslope._checks import InputError
from downslope.data.files.grids import Request
from downslope.data.limits import require_few_columns
from downslope.data.names import name_key
from downslope.data.schema import Schema
from downslope.data.spelling.words import MISSING_MARKERS

TOP_ROWS = 120
_EXAMINED_COLUMNS = 200
_LATE_ROWS = 20  # of the top ones, which are surely data and show the columns of figures
_LONGEST_FIGURE, _LONGEST_UNIT = 59, 15  # characters
_RISING_NAMES = 8  # So many numbers in a row seldom rise by chance, but wavelengths do.
_FIGURE = re.compile(r"[-+−(]?[$€£¥₩]?\s?[.,]?\d[-+\d\s.,:/'’eETZ%)€년월일年月日원円]*")
REMARK = re.compile(
    r"#\s|```|※|\*\s*\w|\(\d+ rows?\b|(sources?|notes?|출처|자료|주|出典|資料|注)\s*[:：)]", re.I
)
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
        raise InputError("it is empty")
    figures = _figure_columns(list(rows.values()))
    if header_row == 0:
        return Header([""] * width, 0, 0)
    if header_row and header_row not in rows:
        raise InputError(f"`header_row` is {header_row}, but that row is empty")
    given = header_row or _row_naming(known, rows)
    start, has_header = (given, True) if given else _likely_start(rows, figures)
    notes.rows("skipped above the table", [number for number in rows if number < start])
    if not has_header:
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


def is_figure(cell: str) -> bool:
    """Whether a cell looks like a number or a date."""
    return len(cell) <= _LONGEST_FIGURE and _FIGURE.fullmatch(cell) is not None


def is_word(cell: str) -> bool:
    """Whether a cell is neither a figure nor a gap."""
    return cell.lower() not in MISSING_MARKERS and not is_figure(cell)


def _at(row: list[str], columns: Sequence[int]) -> list[str]:
    return [row[column] if column < len(row) else "" for column in columns]


def _figure_columns(rows: list[list[str]]) -> list[int]:
    """The columns that hold numbers or dates, judged by the later rows."""
    later = rows[len(rows) // 2 :][-_LATE_ROWS:]
    columns = range(max(map(len, later)))
    by_column = zip(*(_at(row, columns) for row in later), strict=True)
    return [column for column, cells in enumerate(by_column) if _mostly_figures(cells)]


def _mostly_figures(cells: Sequence[str]) -> bool:
    filled = [cell for cell in cells if cell.lower() not in MISSING_MARKERS]
    return 2 * sum(map(is_figure, filled)) > len(filled)


def _row_naming(known: Schema | None, rows: dict[int, list[str]]) -> int | None:
    """The first row that holds most of the names seen in training."""
    if known is None:
        return None
    keys = {name_key(name) for name in known.kinds}
    for number, row in rows.items():
        if 2 * len(keys & set(map(name_key, row))) > min(len(keys), _EXAMINED_COLUMNS):
            return number
    return None


def _likely_start(rows: dict[int, list[str]], figures: list[int]) -> tuple[int, bool]:
    """Return the table's first row, and whether that is a header."""
    filled = {number: sum(map(bool, row)) for number, row in rows.items()}
    usual = sorted(filled.values())[len(filled) // 2]
    # A pandas index has no name, so a header may lack its first cell.
    wide = [n for n, row in rows.items() if 2 * (filled[n] + (not row[0])) > usual]
    wide = [n for n in wide if not REMARK.match(rows[n][0]) or filled[n] >= usual > 1] or wide
    if not figures:
        return next((n for n in wide[:10] if filled[n] + (not rows[n][0]) >= usual), wide[0]), True
    wide = [n for n in wide if not rows[n][0].endswith(":") or n == wide[-1]]
    first_data = next((n for n in wide if _mostly_figures(_at(rows[n], figures))), wide[-1] + 1)
    if above := [number for number in wide if number < first_data]:
        return max(above, key=lambda number: len(set(filter(is_word, rows[number])))), True
    later = [row for number, row in rows.items() if number > first_data]
    return first_data, _figures_are_names(rows[first_data], later, figures)


def _figures_are_names(row: list[str], later: list[list[str]], figures: list[int]) -> bool:
    """Whether a row of figures is a header all the same: 0, 1, 2, or years, or wavelengths."""
    cells = _at(row, figures)
    if not later or len(set(cells)) < len(cells):
        return False
    if any(is_word(cell) and not any(map(str.isdigit, cell)) for cell in cells):
        return True

    def counts_up(cells: list[str]) -> bool:
        values = [float(cell) for cell in cells if re.fullmatch(r"\d+(\.\d+)?", cell)]
        if not values or any(a >= b for a, b in pairwise(values)):
            return False
        from_zero = len(values) > 1 and values == list(range(len(values)))
        are_years = all(value in _YEARS for value in values)
        return from_zero or are_years or len(values) >= _RISING_NAMES

    return counts_up(cells) and not any(counts_up(_at(other, figures)) for other in later[:5])


def _holds_units(row: list[str], figures: list[int]) -> bool:
    """Whether the row below the header is one of units, or a ruled line."""
    cells = _at(row, figures)
    if not any(cells) or any(map(is_figure, cells)):
        return False
    if not "".join(row).strip("-=:"):  # A lone dash in every cell is a row of gaps.
        return max(map(len, row)) > 1 or (cells.count("-") > 1 and not all(row))
    units = [cell for cell in cells if is_word(cell) and len(cell) <= _LONGEST_UNIT]
    others = [cell for column, cell in enumerate(row) if column not in figures and is_word(cell)]
    bracketed = bool(units) and all(unit[0] in "([" for unit in units)
    return bracketed or len(units) > (max(2, len(figures) // 2) if others else 1)
