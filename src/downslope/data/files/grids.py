"""What every kind of file is opened as: named columns, and blocks of numbered rows."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import polars as pl

from downslope._checks import Array, InputError
from downslope.data.columns.cells import Cells, Numeric
from downslope.data.columns.series import from_series
from downslope.data.notes import Notes
from downslope.data.options import ReadOptions
from downslope.data.schema import Schema


@dataclass
class Request:
    """How a table is to be read."""

    options: ReadOptions
    known: Schema | None
    target: str | None = None
    task: str | None = None
    every_row: bool = False  # Whether rows are to be predicted, so that one of gaps counts too.
    in_memory: bool = False  # Whether all rows are wanted in one block.
    notes: Notes = field(default_factory=Notes)


class Block(NamedTuple):
    """Rows of a table, and the number that a spreadsheet would show beside each."""

    cells: pl.DataFrame
    rows: Array
    numbers: Mapping[str, Array] = {}  # Columns of text that were parsed as numbers straight away.
    written: Callable[[], pl.DataFrame] | None = None  # If any were parsed: all cells as text.

    def filtered(self, kept: Array) -> "Block":
        numbers = {name: column[kept] for name, column in self.numbers.items()}
        text = self.written
        written = None if text is None else lambda: text().filter(kept)
        return Block(self.cells.filter(kept), self.rows[kept], numbers, written)


def stored_cells(block: Block, name: str) -> Cells:
    """Return a column, of the type that it has in the block."""
    cells = block.cells.get_column(name)
    if name in block.numbers:
        return Numeric(
            "number", block.numbers[name], decimal="." if cells.dtype.is_float() else None
        )
    if cells.dtype.is_nested():
        raise InputError(f"holds {cells.dtype.base_type()} values; leave it out with `drop`")
    return from_series(cells)


class Grid(NamedTuple):
    """An opened table: its format, its column names, and its rows yet to be read."""

    schema: Schema
    names: list[str]
    blocks: Iterator[Block]
    cells: Callable[[Block, str], Cells] = stored_cells
    unnamed: frozenset[str] = frozenset()  # The columns for which the header has no name.
    # What to add to an error, in case its cause is that the table lies elsewhere.
    advice: Callable[[InputError], str] = lambda _: ""
