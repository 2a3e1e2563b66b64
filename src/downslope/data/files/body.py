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
    """Consecutive rows of a file, data or not, cut or padded to the header's width."""

    block: Block
    lengths: Array  # How many cells each had.
    faults: dict[int, str]  # By position: why it cannot be read, if it is a row of the table.
    is_last: bool = True

    @classmethod
    def even(cls, block: Block) -> "Lines":
        return cls(block, np.broadcast_to(block.cells.width, len(block.rows)), {})


class Body:
    """The rows below one header."""

    def __init__(self, header: Header, request: Request) -> None:
        self.names = distinct_names(header.cells)
        self._header, self._request, self._notes = header, request, request.notes
        self._skipped = [np.array([*header.above, *header.below], int)]
        self._faults: dict[int, str] = {}
        self._latest: Block | None = None

    def grid(self, schema: Schema, parts: Iterator[Lines]) -> Grid:
        """Return the table."""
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

    def _blocks(self, parts: Iterator[Lines]) -> Iterator[Block]:
        for part in parts:
            self._latest = part.block
            block = self._data(part)
            if self._faults:
                raise InputError(self._faults[min(self._faults)])
            yield block

    def _data(self, lines: Lines) -> Block:
        block, lengths, faults, is_last = lines
        rows, width, options = block.rows, block.cells.width, self._request.options
        kept = np.ones(len(rows), bool)

        def skip(reason: str, positions: Array | Sequence[int]) -> None:
            positions = np.asarray(positions, int)
            self._notes.rows(f"skipped as {reason}", rows[positions[kept[positions]]])
            kept[positions] = False

        empty, copies, odd = self._suspects(lines)
        end = len(rows)  # after the last row that is not empty
        for at in empty[::-1].tolist():
            end -= at == end - 1
        if options.table_rows:
            kept &= self._in_ranges(rows, int(rows[end - 1]) if is_last and end else math.inf)
        # To predict, a row of gaps counts. A blank line is one only in a table of one column.
        gaps = empty[((lengths[empty] > 1) | (width == 1)) & self._request.every_row]
        skip("empty", blank := np.setdiff1d(empty, gaps))
        if not options.table_rows:
            skip("a copy of the header", copies)
            # A spreadsheet saves the rows that were cleared as a run of bare separators.
            if is_last and len(gaps) > 1 and width >= RUN and gaps[0] >= max(end, _CLEARED_AFTER):
                skip("empty", gaps)
            foot = self._foot(lines, end, set(empty.tolist())) if is_last else []
            skip("a total or remark below the table", foot)
            skip("a comment", [at for at in odd if kept[at] and self._is_remark(lines, at)])
            blank = np.setdiff1d(blank, foot)
        self._faults |= {int(rows[at]): fault for at, fault in faults.items() if kept[at]}
        short = np.flatnonzero(lengths < width)
        self._notes.rows("took the last cells of a short row as missing", rows[short[kept[short]]])
        self._notes.rows("kept a row of nothing but gaps", rows[gaps[kept[gaps]]])
        if kept.all():
            return block
        self._skipped.append(rows[np.setdiff1d(np.flatnonzero(~kept), blank)])
        return block.filtered(kept)

    def _suspects(self, lines: Lines) -> tuple[Array, Array, list[int]]:
        """Return the positions of empty rows, of copies of the header, and of possible remarks."""
        cells, shapes = lines.block.cells, self._header.shapes
        headings = [self._header.cells, *self._header.below.values()]
        # A row of a few figures may equal a header of figures by chance.
        headings = [row for row in headings if len(row) > 2 * RUN or "word" in map(kind, row)]
        starts = [row[0] for row in headings]
        first, odd = cells.to_series(), np.flatnonzero(lines.lengths == 1 if shapes.is_even else ())
        suspected = first.is_null()
        if first.dtype == pl.String:
            # Spaces and the marks of comments sort early, and comparing is quicker than stripping.
            suspected |= (first < "&") | first.is_in(starts)
            if 0 in shapes.figures:  # Letters sort after digits.
                odd = np.union1d(odd, ((first >= "A") & cells.to_series(-1).is_null()).arg_true())
        at = suspected.arg_true()
        start = first[at].cast(str).fill_null("").str.strip_chars(_BLANK)
        odd = np.union1d(odd, at.filter(start.str.contains(r"^[#%!]")))
        empty = copies = np.empty(0, int)
        if len(at := at.filter(start.is_in(["", *map(str.strip, starts)]))):
            stripped = pl.all().cast(str).fill_null("").str.strip_chars(_BLANK)
            text = cells[at].select(pl.concat_str(stripped, separator="\0")).to_series()
            text = text.str.strip_chars_end("\0")
            empty = np.setdiff1d(at.filter(text == "").cast(int), np.array([*lines.faults], int))
            joined = ["\0".join(map(str.strip, row)).rstrip("\0") for row in headings]
            copies = at.filter(text.is_in(joined)).to_numpy()
        return (empty, copies, odd.tolist()) if cells.width > 1 else (empty, copies[:0], [])

    def _in_ranges(self, rows: Array, end: float) -> Array:
        """`end` is the number of the file's last row, if that is among these."""
        last = self._request.options.row_ranges[-1].last
        starts_late = len(rows) and rows[0] > self._header.first_data
        if starts_late and last < 0 and end + last + 1 < rows[0]:
            raise InputError("`table_rows` leaves out too many last rows; give the last's number")
        return np.asarray(self._request.options.names_row(rows, end))

    def _foot(self, lines: Lines, end: int, empty: set[int]) -> list[int]:
        """The positions of the remarks below the last whole row, and of a total above them."""
        filled = [at for at in range(max(0, end - _FOOT_ROWS), end) if at not in empty]
        loose: list[int] = []
        while filled and not self._header.shapes.is_whole(self._row(lines, filled[-1])):
            loose.insert(0, filled.pop())
        # An empty row sets nothing apart if the rows of the table are spaced too.
        can_be_apart = bool(filled) and empty.isdisjoint(range(filled[-RUN:][0], filled[-1]))
        foot: list[int] = []
        apart = False
        for at in loose if len(self.names) > 1 else ():
            apart = apart or (can_be_apart and at - 1 in empty)
            if not self._is_remark(lines, at, apart=apart):
                if not apart or self._request.every_row or any(self._row(lines, at)[1:]):
                    filled.append(at)
            elif apart:  # It is part of a legend, whose other lines may look like anything.
                foot += range(max([*filled, *foot]) + 1, len(lines.lengths))
                break
            else:
                foot.append(at)
        if len(filled) >= RUN and self._is_total(lines, filled[-1]):
            foot.insert(0, filled[-1])
        return foot

    def _row(self, lines: Lines, at: int) -> Row:
        cells = ["" if cell is None else str(cell) for cell in lines.block.cells.row(at)]
        cells += ["…"] * (at in lines.faults)
        return tidy_row(cells[: lines.lengths[at]], self._request)

    def _is_remark(self, lines: Lines, at: int, *, apart: bool = False) -> bool:
        row, to_predict = self._row(lines, at), self._request.every_row
        return self._header.shapes.is_remark(row, apart=apart, to_predict=to_predict)

    def _is_total(self, lines: Lines, at: int) -> bool:
        """A row named Total may be data, so check its column and the sums."""
        row, known = self._row(lines, at), self._request.known
        first, *rest = list(filter(None, row)) or [""]
        label = first.rstrip(" :").lower()
        if not rest or label not in TOTALS or "word" in map(kind, rest):
            return False
        labels = (
            lines.block.cells.to_series(row.index(first))[:at]
            .cast(str)
            .str.strip_chars()
            .drop_nulls()
        )
        fields = known.fields if known else ()
        if (labels == first).any() or any(label in map(str.lower, f.verbatim) for f in fields):
            return False
        if all(map(is_figure, labels.tail(_CLEARED_AFTER))):
            return True
        whole = lines.block.rows[0] == self._header.first_data
        if any(_adds_up(column[: at + 1], whole=whole) for column in lines.block.cells):
            return True
        return not self._request.every_row and len(rest) + 1 < len(self.names)

    def _advice(self, rest: Iterator[Lines], error: InputError) -> str:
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
        for lines in rest:  # The advice has to cover the whole file.
            part = lines.block
            doubtful += self._doubtful(self._data(lines))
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

    def _doubtful(self, part: Block) -> list[int]:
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
        digits = column.cast(str).str.replace_all(grouping, "").str.replace(",", ".")
        numbers = digits.cast(pl.Float64, strict=False)
        total, summed = numbers[-1] or 0, float(numbers[:-1].sum())
        is_sum = math.isclose(total, summed, rel_tol=_ROUNDED_SUM)
        may_be_sum = is_sum or (not whole and total > summed > 0)
        if total and may_be_sum and (numbers[:-1] != 0).sum() > 1:
            return True
    return False
