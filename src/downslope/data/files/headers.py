"""Find where a table starts: its header is the best row of names above its first run of data."""

import math
import re
from itertools import pairwise, takewhile
from typing import NamedTuple

from downslope._checks import InputError
from downslope.data.files.grids import Request
from downslope.data.files.shapes import EXAMINED_COLUMNS, RUN, Row, Shapes, filled, is_comment, kind
from downslope.data.limits import require_few_columns
from downslope.data.names import distinct_names, name_key
from downslope.data.schema import Schema

TOP_ROWS = 1000
_RISING_NAMES = 8  # So many numbers in a row seldom rise by chance, but wavelengths do.
_YEARS = range(1900, 2101)


class Header(NamedTuple):
    """The start of a table. Rows are counted from 1."""

    cells: list[str]
    row: int  # 0 if there is no header
    first_data: int
    shapes: Shapes
    above: list[int]  # titles and comments
    below: dict[int, Row]  # units, and other further rows of the header


def find_header(top: list[Row], request: Request) -> Header:
    """Choose the header among the first rows of a file or sheet."""
    options, known = request.options, request.known
    require_few_columns("the table", max(map(len, top), default=0))
    rows = {number: tidy_row(row, request) for number, row in enumerate(top, 1)}
    rows = {number: row for number, row in rows.items() if any(row)}
    if not rows:
        raise InputError("it is empty")
    named = {number: row for number, row in rows.items() if options.names_row(number, math.inf)}
    if (options.header_row or options.table_rows) and options.first_row not in named:
        option = "`table_rows` starts at" if options.table_rows else "`header_row` is"
        raise InputError(f"{option} {options.first_row}, but that row is empty")

    shapes = Shapes(named)
    if options.header_row is not None or options.table_rows:
        row = 0 if options.header_row == 0 else options.first_row
    else:
        row = _row_of_known_names(rows, known) or _likely_header(rows, shapes)
    if row:
        cells = top[row - 1]
        if _has_row_names(cells, [top[number - 1] for number in named if number > row]):
            cells = ["", *cells]
    else:
        whole = [number for number in named if shapes.is_whole(rows[number])]
        cells = [""] * max(len(top[number - 1]) for number in whole or named)
    if options.table_rows:
        return Header(cells, row, row + 1, shapes, [], {})
    if not row:
        above = list(takewhile(lambda number: _is_title(rows[number], shapes), rows))
        return Header(cells, 0, max(above, default=0) + 1, shapes, above, {})

    _adopt_kinds(shapes, cells, known)
    later = [number for number in rows if number > row][:RUN]
    unsure = list(takewhile(lambda number: not shapes.has_figures(rows[number]), later))
    sure = [n for n in unsure if shapes.is_heading(rows[n], to_predict=request.every_row)]
    last = max(sure, default=row)
    below = {number: rows[number] for number in unsure if number <= last}
    for other in (row - 1, *below):
        if filled(rows.get(other, [])) > 1 and not is_comment(rows[other]):
            cells = _completed(cells, top[other - 1], shapes, known)
    return Header(cells, row, last + 1, shapes, [n for n in rows if n < row], below)


def tidy_row(cells: Row, request: Request) -> Row:
    """Return the cells that are examined, stripped, with the user's own markers as a gap's."""
    row = list(map(str.strip, cells[:EXAMINED_COLUMNS]))
    markers = {*request.options.missing, *(request.known.missing if request.known else ())}
    return ["NA" if cell and cell in markers else cell for cell in row] if markers else row


def _row_of_known_names(rows: dict[int, Row], known: Schema | None) -> int | None:
    """The first row that holds most of training's names, or a better one right below it."""
    if known is None:
        return None
    keys = set(map(name_key, known.kinds))

    def count(number: int) -> int:
        return len(keys.intersection(map(name_key, rows.get(number, ()))))

    first = next((n for n in rows if 2 * count(n) > min(len(keys), EXAMINED_COLUMNS)), None)
    return first and max(first, first + 1, key=count)


def _likely_header(rows: dict[int, Row], shapes: Shapes) -> int:
    """Return its row, or 0 if there is none."""
    # A pandas index has no name, so a header may lack its first cell.
    counts = {number: filled(row) + (not row[0]) for number, row in rows.items()}
    broad = [number for number in rows if 2 * counts[number] >= shapes.breadth]
    plain = [number for number in broad if not is_comment(rows[number])] or broad
    if not shapes.figures:
        return next((n for n in plain[:10] if counts[n] >= shapes.breadth), plain[0])

    def is_data(number: int) -> bool:
        return shapes.fits(rows[number])

    def merit(number: int) -> tuple[int, ...]:
        row = rows[number]
        names = {at for at in shapes.used if at < len(row) and kind(row[at]) in ("word", "date")}
        return (
            number in plain,
            len(names) - filled(row[shapes.length :]),
            len(names.intersection(shapes.figures)),
            len({row[at] for at in names}),
            number - broad.index(number),  # Empty and narrow rows set titles apart.
        )

    def may_name(number: int) -> bool:
        row = rows[number]
        is_gappy = not shapes.over_figures(row) and (
            shapes.shares_values(row) or not any(map(kind, row))
        )
        # NumPy writes its header as a comment.
        return not is_gappy and (number in plain or len(row) == shapes.length)

    runs = (n for at, n in enumerate(plain) if all(map(is_data, plain[at : at + RUN])))
    run = next(runs, math.inf)
    above = [n for n in broad if n < run and not is_data(n) and may_name(n)]
    best = max(above, key=merit, default=0)
    # A row of figures has to be fuller than the best row of words, by two if that comes first.
    fuller = [n for n in plain if n <= run and counts[n] > counts.get(best, 0) + (0 < best < n)]
    first = next(filter(is_data, fuller), 0)
    later = [rows[number] for number in plain if number > first]
    return first if first and _figures_are_names(rows[first], later, shapes) else best


def _figures_are_names(row: Row, later: list[Row], shapes: Shapes) -> bool:
    """Whether a row that fits is a header all the same: 0, 1, 2, or years, or wavelengths."""
    cells = shapes.over_figures(row)
    if not later or len(set(cells)) < len(cells):
        return False
    if any(kind(cell) == "word" and not any(map(str.isdigit, cell)) for cell in cells):
        return True

    def counts_up(row: Row) -> bool:
        values = [float(cell) for cell in row if re.fullmatch(r"\d+(\.\d+)?", cell)]
        if not values or any(a >= b for a, b in pairwise(values)):
            return False
        from_zero = len(values) > 1 and values == list(range(len(values)))
        return from_zero or all(value in _YEARS for value in values) or len(values) >= _RISING_NAMES

    return counts_up(row) and not any(map(counts_up, later[:5]))


def _is_title(row: Row, shapes: Shapes) -> bool:
    """Whether a row above a table without a header is none of its rows."""
    return not shapes.is_whole(row) and shapes.is_remark(row, apart=True, to_predict=True)


def _has_row_names(header: Row, rows: list[Row]) -> bool:
    """Whether this is R's layout, where the header leaves out a first column that counts rows."""
    counted = all(len(r) == len(header) + 1 and r[0] == str(n) for n, r in enumerate(rows, 1))
    return len(rows) > 2 and counted and any(row[-1].strip() for row in rows)


def _adopt_kinds(shapes: Shapes, header: Row, known: Schema | None) -> None:
    """Training saw more rows. A word among its categories is one, however many are figures."""
    if known is None:
        return
    kinds = {name_key(f.name): "category" if f.lenient else f.kind for f in known.fields}
    for at, cell in enumerate(header[:EXAMINED_COLUMNS]):
        if (found := kinds.get(name_key(cell))) == "category":
            shapes.figures.pop(at, None)
        elif found == "number":
            shapes.figures[at] = found


def _completed(header: Row, other: Row, shapes: Shapes, known: Schema | None) -> Row:
    """In a header of two rows, a column may be named in the other one alone."""
    names, cells = distinct_names(header), list(header)
    for at in shapes.used if len(other) == len(header) >= shapes.length else ():
        if not cells[at].strip() and not (known and names[at] in known.kinds):
            cells[at] = other[at]
    return cells
