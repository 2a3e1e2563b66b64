"""Read CSV, Parquet, xlsx and frames as typed columns: whole, in batches or by slices."""

import os
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from downslope._checks import InputError, InputTypeError, whole_number
from downslope.data.columns.cells import Cells
from downslope.data.columns.frames import (
    RawColumns,
    frame_columns,
    require_polars_threads,
)
from downslope.data.columns.reader import ColumnReader
from downslope.data.columns.series import from_series
from downslope.data.columns.typed import Table
from downslope.data.files.delimited import open_delimited
from downslope.data.files.grids import Block, Grid, Request
from downslope.data.files.parquet import ParquetFile
from downslope.data.files.streams import PathLike, about, read_chunks
from downslope.data.names import resolve_column
from downslope.data.notes import DataWarning
from downslope.data.options import ReadOptions
from downslope.data.schema import Field, Schema

__all__ = [
    "DataWarning",
    "Field",
    "ParquetTable",
    "ReadOptions",
    "Schema",
    "Table",
    "identifier_columns",
    "is_parquet",
    "read_batches",
    "read_table",
    "resolve_column",
]

_PARQUET = b"PAR1"
_OTHER_FORMATS = {
    b"\xd0\xcf\x11\xe0": "an old or password-protected Excel file; save it as a plain xlsx",
    b"\xfd7zXZ": "packed with xz; unpack it, or pack it with gzip",
    b"\x28\xb5\x2f\xfd": "packed with Zstandard; unpack it, or pack it with gzip",
    b"BZh91AY": "packed with bzip2; unpack it, or pack it with gzip",
    b"\x93NUMPY": "a single NumPy array; save X and y together with numpy.savez",
    b"%PDF-": "a PDF, not a table",
    b'{"': "JSON; save it as CSV or Parquet",
    b"[{": "JSON; save it as CSV or Parquet",
}
_SAMPLED_SLICES = 32


def read_table(
    path: PathLike | Any,
    options: ReadOptions | None = None,
    *,
    target: str | None = None,
    task: str | None = None,
    schema: Schema | None = None,
    every_row: bool | None = None,
) -> Table:
    """Read a whole table from a file, from standard input for "-", or from a frame.

    Given the `schema` of an earlier table, return that table's columns, of the same kinds. With
    `task="classification"`, labels such as 1.1 and 1.10 stay apart. `every_row` keeps rows of
    nothing but gaps, which is the default for a schema without a target.
    """
    every_row = _is_to_predict(schema) if every_row is None else every_row
    request = Request(options or ReadOptions(), schema, target, task, every_row, in_memory=True)
    if isinstance(path, str | os.PathLike):
        (table,) = _tables(path, request)
        return table
    if (source := frame_columns(path)) is None:
        raise InputTypeError(f"expected a path, a data frame or dicts, not {type(path).__name__}")
    if not source.height:
        raise InputError("the table has no rows")
    reader = _reader(Schema("frame"), list(map(str, source.labels or ())), request)
    return reader.read_table(source, np.arange(source.height), path)


def read_batches(
    path: PathLike, options: ReadOptions | None = None, *, schema: Schema
) -> Iterator[Table]:
    """Yield a table a few megabytes at a time, as the kinds in `schema`. Notes accumulate."""
    request = Request(options or ReadOptions(), schema, every_row=_is_to_predict(schema))
    return _tables(path, request)


def identifier_columns(frame: Any, target: str | None = None) -> list[str]:
    """Return the columns of keys, row numbers or text that never repeats. Never every feature."""
    return list(read_table(frame, target=target).schema.identifiers)


def is_parquet(path: PathLike) -> bool:
    """Whether `path` is a Parquet file on disk, which `ParquetTable` can open."""
    if path == "-" or not Path(path).is_file():
        return False
    with about(path), Path(path).open("rb") as file:
        return file.read(len(_PARQUET)) == _PARQUET


class ParquetTable:
    """A Parquet file of any size, read by slices in any order.

    `sample` holds about `sample_rows` rows from all over the file; the kinds come from them.
    """

    def __init__(
        self,
        path: PathLike,
        options: ReadOptions | None = None,
        *,
        target: str | None = None,
        task: str | None = None,
        schema: Schema | None = None,
        sample_rows: int = 100_000,
    ) -> None:
        self._path = path
        with about(path):
            self._file = ParquetFile(Path(path))
            self.rows = self._file.rows
            self._grid = self._file.grid(in_memory=False)
            request = Request(options or ReadOptions(), schema, target, task)
            self._reader = _reader(self._grid.schema, self._grid.names, request)
            stride = max(1, -(-self.rows // (_SAMPLED_SLICES if self.rows > sample_rows else 1)))
            length = max(1, min(stride, sample_rows * stride // max(1, self.rows)))
            blocks = _filled(self._block(start, length) for start in range(0, self.rows, stride))
            # Copied, so that a few rows do not keep their whole row group alive.
            cells, rows = zip(*((b.cells[range(len(b.rows))], b.rows) for b in blocks), strict=True)
            sampled = Block(pl.concat(cells), np.concatenate(rows))
            self.sample = _table(self._reader, self._grid, sampled)
        self.schema = self.sample.schema

    def slice(self, start: int, length: int) -> Table:
        """Return up to `length` rows from position `start`, counted from 0."""
        if whole_number(start, "start", minimum=0) >= self.rows:
            raise InputError(f"start must be below the {self.rows:,} rows, not {start:,}")
        with about(self._path):
            block = self._block(start, whole_number(length, "length"))
            return _table(self._reader, self._grid, block)

    def _block(self, start: int, length: int) -> Block:
        return self._file.block(start, length, list(self._reader.sources.values()))


def _is_to_predict(schema: Schema | None) -> bool:
    return schema is not None and schema.target is None


def _reader(source: Schema, names: list[str], request: Request) -> ColumnReader:
    known, target, task = request.known, request.target, request.task
    return ColumnReader(
        source, names, request.options, request.notes, known=known, target=target, task=task
    )


def _tables(path: PathLike, request: Request) -> Iterator[Table]:
    with about(path):
        grid = _open(path, request)
        try:
            blocks = _filled(grid.blocks)
            first = next(blocks)  # Its faults come before those of the columns' names.
            reader = _reader(grid.schema, grid.names, request)
            yield from (_table(reader, grid, block) for block in chain([first], blocks))
        except InputError as error:
            error.args = (f"{error}{grid.advice(error)}",)
            raise


def _table(reader: ColumnReader, grid: Grid, block: Block) -> Table:
    def columns(cells: Callable[[str], Cells]) -> RawColumns:
        names = grid.names
        return RawColumns(names, len(block.rows), len(names), lambda at: cells(names[at]))

    source = columns(partial(grid.cells, block))
    table = reader.read_table(source, block.rows, block.written or block.cells)
    if written := block.written:  # Whoever reads a column again, as labels say, needs its text.
        source = columns(lambda name: from_series(written()[name]))
        table = replace(table, source=source, cells=partial(reader.cells, source))
    # A separator at the end of every line makes a column with no name and no values.
    blank = {f.name for f in table.schema.features if f.kind == "empty"} & grid.unnamed
    return table.with_schema(table.schema.without(blank)) if blank else table


def _open(path: PathLike, request: Request) -> Grid:
    """Tell the format by the first bytes, since names lie and standard input has none."""
    require_polars_threads()
    file = Path(path).absolute() if path != "-" and Path(path).is_file() else None
    rest = read_chunks(path, in_memory=request.in_memory)
    first = next(rest, b"")
    chunks = chain([first], rest)
    if first.startswith(_PARQUET):
        parquet = ParquetFile(file if file and is_parquet(file) else b"".join(chunks))
        return parquet.grid(in_memory=request.in_memory)
    if first.startswith(b"PK\x03\x04"):
        from downslope.data.files.workbooks import open_workbook

        return open_workbook(b"".join(chunks), request)
    for signature, description in _OTHER_FORMATS.items():
        if first.startswith(signature):
            raise InputError(f"it is {description}")
    return open_delimited(chunks, request, file)


def _filled(blocks: Iterator[Block]) -> Iterator[Block]:
    found = False
    for block in blocks:
        if len(block.rows):
            found = True
            yield block
    if not found:
        raise InputError("it has a header, but no rows of data")
