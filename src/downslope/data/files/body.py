"""Of the rows below a header, keep those of the table, and note which were skipped and why."""

import math
import re
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl

from downslope._checks import Array, InputError
from downslope.data.files.grids import Block, Grid, Request
from downslope.data.files.headers import Header, tidy_row
from downslope.data.files.shapes import RUN, Row, is_figure, kind
from downslope.data.names import distinct_names, tidy
from downslope.data.options import row_ranges_text
from downslope.data.schema import Schema
from downslope.data.spelling.words import MISSING_MARKERS, TOTALS

_BLANK = " \t\n\xa0\u3000\x1a"
_FOOT_ROWS = 200  # that are looked at, from the end
_CLEARED_AFTER = 20  # rows. In a shorter table, rows of gaps were probably typed on purpose.
_ROUNDED_SUM = 1e-3  # by which a total of rounded cells may differ from their sum
_LONGEST_ADVICE = 200  # characters


class Lines(NamedTuple):
    """Consecutive rows of a file as text, data or not, cut or padded to the header's width."""

    cells: pl.DataFrame
    rows: Array
    lengths: Array  # How many cells each had.
    faults: dict[int, str]  # By position: why it cannot be read, if it is a row of the table.
    is_last: bool = True


class Body:
    """The rows below one header."""

    def __init__(self, header: Header, request: Request) -> None:
        self.names = distinct_names(header.cells)
        self._header, self._request, self._notes = header, request, request.notes
        self._skipped = [np.array([*header.above, *header.below], int)]
        self._faults: dict[int, str] = {}
        self._latest: Lines | Block | None = None

    def grid(self, schema: Schema, parts: Iterator[Lines | Block]) -> Grid:
        """Return the table. A part that is a `Block` is known to hold nothing but data."""
        header, notes = self._header, self._notes
        notes.rows("skipped above the table", header.above)
        notes.rows("skipped as units below the header", list(header.below))
        if not header.row and self._request.options.header_row is None:
            notes.add("found no header, so columns are column_1 and so on; `header_row` names one")
        given = dict(zip(self.names, map(tidy, header.cells), strict=True))
        for name, cell in given.items():
            if 0 < len(cell) < len(name):
                notes.add(f"the header repeats {cell!r}; the later one is called {name!r}")
        unnamed = frozenset(name for name, cell in given.items() if not cell)
        advice = partial(self._advice, parts)
        return Grid(schema, self.names, self._blocks(parts), unnamed=unnamed, advice=advice)

    def _blocks(self, parts: Iterator[Lines | Block]) -> Iterator[Block]:
        for part in parts:
            self._latest = part
            block = self._data(part)
            if self._faults:
                raise InputError(self._faults[min(self._faults)])
            yield block

    def _data(self, lines: Lines | Block) -> Block:
        if isinstance(lines, Block):
            return lines
        cells, rows, lengths, faults, is_last = lines
        kept = np.ones(len(rows), bool)

        def skip(reason: str, positions: Array | Sequence[int]) -> None:
            positions = np.asarray(positions, int)
            self._notes.rows(f"skipped as {reason}", rows[positions[kept[positions]]])
            kept[positions] = False

        empty, copies, odd = self._suspects(lines)
        if is_given := self._request.options.table_rows:
            kept &= self._in_ranges(rows, empty, is_last)
        # To predict, a row of gaps counts. A blank line is one only in a table of one column.
        gaps = empty & ((lengths > 1) | (cells.width == 1)) & self._request.every_row
        skip("empty", np.flatnonzero(empty & ~gaps))
        if not is_given:
            skip("a copy of the header", copies)
            skip("empty", self._cleared(empty, gaps) if is_last else [])
            foot = self._foot(lines, empty) if is_last else []
            skip("a total or remark below the table", foot)
            skip("a comment", [at for at in odd if kept[at] and self._is_remark(lines, at)])
            empty[foot] = False

        self._skipped.append(rows[~kept & (~empty | gaps)])
        self._faults |= {int(rows[at]): fault for at, fault in faults.items() if kept[at]}
        short = rows[kept & (lengths < cells.width)]
        self._notes.rows("took the last cells of a short row as missing", short)
        self._notes.rows("kept a row of nothing but gaps", rows[kept & gaps])
        return Block(cells, rows) if kept.all() else Block(cells.filter(kept), rows[kept])

    def _suspects(self, lines: Lines) -> tuple[Array, Array, list[int]]:
        """Return which rows are empty, the copies of the header, and what may be remarks."""
        cells, first, shapes = lines.cells, lines.cells.to_series(), self._header.shapes
        headings = [self._header.cells, *self._header.below.values()]
        # A row of a few figures may equal a header of figures by chance.
        headings = [row for row in headings if len(row) > 2 * RUN or "word" in map(kind, row)]
        starts = [row[0] for row in headings]
        # Spaces and the marks of comments sort early, and comparing is quicker than stripping.
        at = ((first < "&") | first.is_in(starts)).fill_null(True).arg_true()
        start = first[at].fill_null("").str.strip_chars(_BLANK)
        marked = at.filter(start.str.contains(r"^[#%!]"))
        bare = (lines.lengths == 1) & shapes.is_even
        if 0 in shapes.figures:  # Letters sort after digits.
            bare |= ((first >= "A") & cells.to_series(-1).is_null()).fill_null(False).to_numpy()
        odd: list[int] = np.union1d(marked, np.flatnonzero(bare)).tolist() * (cells.width > 1)
        at = at.filter(start.is_in(["", *map(str.strip, starts)]))
        empty = np.zeros(len(first), bool)
        if at.is_empty():
            return empty, np.empty(0, int), odd
        joined = pl.concat_str(pl.all().fill_null("").str.strip_chars(_BLANK), separator="\0")
        text = cells[at].select(joined).to_series().str.strip_chars_end("\0")
        empty[at.filter(text == "").to_numpy()] = True
        empty[list(lines.faults)] = False
        copies = text.is_in(["\0".join(map(str.strip, row)).rstrip("\0") for row in headings])
        return empty, at.filter(copies & (cells.width > 1)).to_numpy(), odd

    def _in_ranges(self, rows: Array, empty: Array, is_last: bool) -> Array:
        ranges = self._request.options.row_ranges
        filled = rows[~empty]
        end = int(filled[-1]) if is_last and len(filled) else math.inf
        starts_late = len(rows) and rows[0] > self._header.first_data
        if starts_late and ranges[-1].last < 0 and end + ranges[-1].last + 1 < rows[0]:
            raise InputError("`table_rows` leaves out too many last rows; give the last's number")
        return np.asarray(self._request.options.names_row(rows, end))

    def _cleared(self, empty: Array, gaps: Array) -> Array:
        """A run of bare separators at the end, which is how a spreadsheet saves cleared rows."""
        at = np.flatnonzero(gaps)
        is_long = len(at) > 1 and len(self.names) >= RUN and at[0] >= _CLEARED_AFTER
        return at if is_long and empty[at[0] :].all() else at[:0]

    def _foot(self, lines: Lines, empty: Array) -> list[int]:
        """The positions of the remarks below the last whole row, and of a total above them."""
        shapes, filled = self._header.shapes, np.flatnonzero(~empty)[-_FOOT_ROWS:].tolist()
        loose: list[int] = []
        while filled and not shapes.is_whole(self._row(lines, filled[-1])):
            loose.insert(0, filled.pop())
        # An empty row sets nothing apart if the rows of the table are spaced too.
        can_be_apart = bool(filled) and not empty[filled[-RUN:][0] : filled[-1]].any()
        foot: list[int] = []
        apart = False
        for at in loose if len(self.names) > 1 else ():
            apart = apart or (can_be_apart and bool(empty[at - 1]))
            if self._is_remark(lines, at, apart=apart):
                # Below an empty row it is part of a legend, whose lines may look like anything.
                foot += range(max([*filled, *foot]) + 1, len(empty)) if apart else [at]
                if apart:
                    break
            elif not apart or self._request.every_row or any(self._row(lines, at)[1:]):
                filled.append(at)
        if len(filled) >= RUN and self._is_total(lines, filled[-1]):
            foot.insert(0, filled[-1])
        return foot

    def _row(self, lines: Lines, at: int) -> Row:
        cells = [cell or "" for cell in lines.cells.row(at)] + ["…"] * (at in lines.faults)
        return tidy_row(cells[: lines.lengths[at]], self._request)

    def _is_remark(self, lines: Lines, at: int, *, apart: bool = False) -> bool:
        row, to_predict = self._row(lines, at), self._request.every_row
        return self._header.shapes.is_remark(row, apart=apart, to_predict=to_predict)

    def _is_total(self, lines: Lines, at: int) -> bool:
        """A row named Total may be data, as Total is a brand, so its column and the sums decide."""
        row, known = self._row(lines, at), self._request.known
        first, *rest = list(filter(None, row)) or [""]
        label = first.rstrip(" :").lower()
        if not rest or label not in TOTALS or "word" in map(kind, rest):
            return False
        labels = lines.cells.to_series(row.index(first))[:at].str.strip_chars().drop_nulls()
        fields = known.fields if known else ()
        if (labels == first).any() or any(label in map(str.lower, f.verbatim) for f in fields):
            return False
        if all(map(is_figure, labels.tail(_CLEARED_AFTER))):
            return True
        whole = lines.rows[0] == self._header.first_data
        if any(_adds_up(column[: at + 1], whole=whole) for column in lines.cells):
            return True
        return not self._request.every_row and len(rest) + 1 < len(self.names)

    def _advice(self, rest: Iterator[Lines | Block], error: InputError) -> str:
        """Name the rows to read, if the error is about one that may be no row of the table."""
        header, named = self._header, re.search(r"\brow (\d+)", str(error))
        if header.above + list(header.below) and re.match(
            "there is no col|columns seen", str(error)
        ):
            return f" (the header was taken from row {header.row}; `header_row` names another)"
        if not named or (part := self._latest) is None:
            return ""
        doubtful = self._doubtful(part)
        if int(named[1]) not in {*doubtful, *self._faults}:
            return ""
        for part in rest:  # The advice has to cover the whole file.
            doubtful += self._doubtful(self._data(part))
        last, faults = int(part.rows.max(initial=0)), sorted(self._faults)
        if len(faults) > 1 and faults == list(range(faults[0], last + 1)):
            return (
                f". If the table starts there, set `table_rows` to '{faults[0]}-', and"
                " `header_row` to 0 if that row is no header"
            )
        left_out = np.union1d(np.concatenate(self._skipped), np.array(doubtful + faults, int))
        ranges = row_ranges_text(header.row or header.first_data, left_out.tolist(), last)
        if len(ranges) > _LONGEST_ADVICE or ranges in ("", str(header.row)):
            return ""
        headerless = "" if header.row else ", and `header_row` to 0"
        return f". If it is no row of the table, set `table_rows` to '{ranges}'{headerless}"

    def _doubtful(self, part: Lines | Block) -> list[int]:
        """The rows that have words in the columns of figures, and no more figures than words."""
        places = [at for at in self._header.shapes.figures if at < len(self.names)]
        if not places:
            return []
        cells = pl.nth(places).cast(pl.String).str.strip_chars().str.to_lowercase()
        figures = pl.sum_horizontal(cells.str.contains(r"^\W{0,3}\d"))
        words = pl.sum_horizontal(~cells.is_in(MISSING_MARKERS)) - figures
        found = part.cells.select((words > 0) & (words >= figures)).to_series()
        return list(part.rows[found.to_numpy()])


def _adds_up(column: pl.Series, *, whole: bool) -> bool:
    """Whether the last cell is the sum of the others, or of more rows than these."""
    for grouping in (r"[^-\d.]", r"[^-\d,]"):
        digits = column.str.replace_all(grouping, "").str.replace(",", ".")
        numbers = digits.cast(pl.Float64, strict=False)
        total, summed = numbers[-1] or 0, float(numbers[:-1].sum())
        is_sum = math.isclose(total, summed, rel_tol=_ROUNDED_SUM)
        may_be_sum = is_sum or (not whole and total > summed > 0)
        if total and may_be_sum and (numbers[:-1] != 0).sum() > 1:
            return True
    return False
