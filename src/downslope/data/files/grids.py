"""What every kind of file is opened as: named columns, and blocks of numbered rows."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import polars as pl

from downslope._checks import InputError
from downslope.data.columns.cells import Cells
from downslope.data.columns.frames import from_polars
from downslope.data.notes import Notes
from downslope.data.options import ReadOptions
from downslope.data.schema import Schema


class Request(NamedTuple):
    """How a file is to be read. With `every_row`, a row of nothing but gaps is a row too."""

    options: ReadOptions
    known: Schema | None
    notes: Notes
    every_row: bool


class Block(NamedTuple):
    """Consecutive rows of a file, and the number that a spreadsheet would show beside each."""

    cells: pl.DataFrame
    rows: pl.Series

    def part(self, rows: slice) -> "Block":
        return Block(self.cells[rows], self.rows[rows])

    def without(self, positions: Sequence[int] | pl.Series) -> "Block":
        kept = pl.repeat(True, len(self.rows), eager=True).scatter(positions, False)
        return Block(self.cells.filter(kept), self.rows.filter(kept))


def _stored_cells(block: Block, name: str) -> Cells:
    cells = block.cells.get_column(name)
    if cells.dtype.is_nested():
        raise InputError(f"holds {cells.dtype.base_type()} values; leave it out with `drop`")
    return from_polars(cells)


class Grid(NamedTuple):
    """An opened table: its format, its column names, and its rows yet to be read."""

    schema: Schema
    names: list[str]
    unnamed: set[str]
    blocks: Iterator[Block]
    cells: Callable[[Block, str], Cells] = _stored_cells


def numbered(cells: pl.DataFrame, rows_before: int) -> Block:
    """Return `cells` with the numbers of their rows."""
    first = rows_before + 1
    return Block(cells, pl.int_range(first, first + cells.height, eager=True).alias("row"))


def joined(blocks: Sequence[Block]) -> Block:
    """Return several blocks as one."""
    cells, rows = zip(*blocks, strict=True)
    return Block(pl.concat(cells, rechunk=False), pl.concat(rows, rechunk=False))
