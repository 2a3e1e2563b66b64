"""Leave out the rows below a header that hold no data: empty ones, comments, totals, remarks."""

import math
from collections.abc import Iterator
from itertools import takewhile

import polars as pl

from downslope.data.files.grids import Block, Grid, Request, joined
from downslope.data.files.headers import REMARK, Header, is_figure, is_word
from downslope.data.names import distinct_names, name_key, tidy
from downslope.data.notes import Notes
from downslope.data.schema import Schema
from downslope.data.spelling.words import TOTALS

BLANK = " \t\n\xa0\u3000\x1a"
_FOOTER_ROWS = 20
_ROUNDED_SUM = 1e-3  # by which a total of rounded cells may differ from their sum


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
            yield _noting_gaps(held.part(slice(cut)), request)
            block = joined([held.part(slice(cut, None)), block])
            whole = False
        held = block
    if held is not None:
        yield _noting_gaps(_without_footer(held, request, whole=whole), request)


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
    if gaps:
        comments = lines.str.starts_with("# ") & lines.str.ends_with(gaps)
        if comments.any() and not _could_be_value("#", first.filter(first >= "$"), request):
            reasons["skipped as a comment"] = comments
        repeated = lines == "\0".join(map(str.strip, header.cells))
        reasons["skipped as a copy of the header"] = repeated & ~empty
    skipped = {reason: suspects.filter(found) for reason, found in reasons.items()}
    for reason, positions in skipped.items():
        request.notes.rows(reason, rows[positions].to_numpy())
    return block.without(pl.concat(skipped.values())) if skipped else block


def _could_be_value(remark: str, others: pl.Series, request: Request) -> bool:
    """Whether what looks like a remark may be a row to predict, as `*Star` among names is.

    `others` are cells of its column. In training such a row has no target, so nothing is lost.
    """
    if not request.every_row:
        return False
    fields = request.known.fields if request.known else ()
    if any(name_key(f.name) == name_key(others.name) and f.kind != "category" for f in fields):
        return False
    cells = others.drop_nulls().tail(_FOOTER_ROWS).str.strip_chars().to_list()
    words = list(filter(is_word, cells))
    if cells and not words:
        return False
    return remark[0] in "*#" or not words or any(" " in cell for cell in words)


def _rows_of_gaps(cells: pl.DataFrame) -> pl.Series:
    if not all(column.null_count() for column in cells):
        return pl.Series(dtype=pl.Int64)
    return cells.select(pl.all_horizontal(pl.all().is_null())).to_series().arg_true()


def _noting_gaps(block: Block, request: Request) -> Block:
    if request.every_row:
        gaps = block.rows[_rows_of_gaps(block.cells)]
        request.notes.rows("kept a row of nothing but gaps", gaps.to_numpy())
    return block


def _without_leftovers(block: Block, notes: Notes) -> Block:
    """Drop a run of bare separators at the end, which is how a spreadsheet saves cleared rows."""
    gaps = _rows_of_gaps(block.cells)
    end = block.cells.height - len(gaps)
    if len(gaps) < 2 or gaps[0] < end or end < _FOOTER_ROWS or block.cells.width < 3:
        return block
    notes.rows("skipped as empty", block.rows[end:].to_numpy())
    return block.part(slice(end))


def _without_footer(block: Block, request: Request, *, whole: bool) -> Block:
    """Drop the remarks below the table, and then a total."""
    block = _without_leftovers(block, request.notes) if request.every_row else block
    end = _first_remark(block, request)
    if _ends_in_total(block.cells[:end], request, whole=whole):
        end -= 1
    request.notes.rows("skipped as a total or remark below the table", block.rows[end:].to_numpy())
    return block.part(slice(end))


def _first_remark(block: Block, request: Request) -> int:
    """Its position, or the block's length. Remarks fill one cell, and are set apart or marked."""
    cells, rows = block
    if cells.width == 1:
        return cells.height
    last_rows = range(cells.height - 1, max(0, cells.height - _FOOTER_ROWS), -1)
    lone = list(takewhile(lambda row: not any(_stripped(cells, row)[1:]), last_rows))
    above, end = cells.to_series()[: cells.height - len(lone)], cells.height
    for row in lone:
        first = _stripped(cells, row)[0]
        after_gap = rows[row] > rows[row - 1] + 1 or not any(_stripped(cells, row - 1))
        # Where rows of gaps count, it takes more than a name of two words to be a remark.
        is_sentence = cells.width > 2 and first.count(" ") > (1 if request.every_row else 0)
        if REMARK.match(first):
            is_remark = (after_gap and " " in first) or not _could_be_value(first, above, request)
        elif first:
            is_remark = after_gap and is_sentence
        else:
            is_remark = end == row + 1 < cells.height  # the empty row that sets a remark apart
        if is_remark:
            end = row
    return end


def _stripped(cells: pl.DataFrame, row: int) -> list[str]:
    return [(cell or "").strip() for cell in cells.row(row)]


def _ends_in_total(cells: pl.DataFrame, request: Request, *, whole: bool) -> bool:
    """Total is also a brand. `whole` says that `cells` are all the rows, so that sums can tell."""
    if cells.height < 3:
        return False
    row, above = _stripped(cells, -1), cells[:-1]
    first, *rest = [cell for cell in row if cell] or [""]
    label = first.rstrip(" :").lower()
    if not rest or label not in TOTALS or any(map(is_word, rest)):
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
        is_sum = math.isclose(total or 0, summed, rel_tol=_ROUNDED_SUM)
        if (
            total
            and (numbers[:-1] != 0).sum() > 1
            and (is_sum or (not whole and total > summed > 0))
        ):
            return True
    return False
