"""Read CSV, Parquet, xlsx and frames as typed columns: whole, in batches or by slices."""

import os
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from downslope._checks import InputError, InputTypeError, whole_number
from downslope.data.columns.frames import RawColumns, frame_columns, require_polars_threads
from downslope.data.columns.reader import ColumnReader
from downslope.data.columns.typed import Table
from downslope.data.files.delimited import open_delimited
from downslope.data.files.grids import Block, Grid, Request, joined
from downslope.data.files.parquet import ParquetFile
from downslope.data.files.streams import PathLike, about, read_chunks
from downslope.data.names import resolve_column
from downslope.data.notes import DataWarning, Notes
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
    request = _request(options, schema, every_row)
    if not isinstance(path, str | os.PathLike):
        return _frame_table(path, request, target, task)
    with about(path):
        grid = _open(path, request, in_memory=True)
        return _GridReader(grid, request, target, task).table(joined(list(_filled(grid.blocks))))


def read_batches(
    path: PathLike, options: ReadOptions | None = None, *, schema: Schema
) -> Iterator[Table]:
    """Yield a table a few megabytes at a time, as the kinds in `schema`. Notes accumulate."""
    request = _request(options, schema)
    with about(path):
        grid = _open(path, request, in_memory=False)
        yield from map(_GridReader(grid, request).table, _filled(grid.blocks))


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
            grid = self._file.grid(in_memory=False)
            self._reader = _GridReader(grid, _request(options, schema), target, task)
            stride = max(1, -(-self.rows // (_SAMPLED_SLICES if self.rows > sample_rows else 1)))
            length = max(1, min(stride, sample_rows * stride // max(1, self.rows)))
            blocks = (self._block(start, length) for start in range(0, self.rows, stride))
            # Copied, so that a few rows do not keep their whole row group alive.
            copies = (Block(cells[range(len(cells))], rows) for cells, rows in blocks)
            self.sample = self._reader.table(joined(list(_filled(copies))))
        self.schema = self.sample.schema

    def slice(self, start: int, length: int) -> Table:
        """Return up to `length` rows from position `start`, counted from 0."""
        if whole_number(start, "start", minimum=0) >= self.rows:
            raise InputError(f"start must be below the {self.rows:,} rows, not {start:,}")
        with about(self._path):
            return self._reader.table(self._block(start, whole_number(length, "length")))

    def _block(self, start: int, length: int) -> Block:
        return self._file.block(start, length, list(self._reader.sources.values()))


class _GridReader(ColumnReader):
    """Makes a `Table` of each block of one file."""

    def __init__(
        self, grid: Grid, request: Request, target: str | None = None, task: str | None = None
    ) -> None:
        options, known, notes, _ = request
        super().__init__(
            grid.schema, grid.names, options, notes, known=known, target=target, task=task
        )
        self._grid = grid

    def table(self, block: Block) -> Table:
        grid, names = self._grid, self._grid.names
        source = RawColumns(
            names, len(block.rows), len(names), lambda at: grid.cells(block, names[at])
        )
        table = self.read_table(source, block.rows.to_numpy(), block.cells)
        # A separator at the end of every line makes a column with no name and no values.
        blank = {f.name for f in table.schema.features if f.kind == "empty"} & grid.unnamed
        return table.with_schema(table.schema.without(blank))


def _request(
    options: ReadOptions | None, known: Schema | None, every_row: bool | None = None
) -> Request:
    if every_row is None:
        every_row = known is not None and known.target is None
    return Request(options or ReadOptions(), known, Notes(), every_row)


def _frame_table(frame: Any, request: Request, target: str | None, task: str | None) -> Table:
    if (source := frame_columns(frame)) is None:
        raise InputTypeError(f"expected a path, a data frame or dicts, not {type(frame).__name__}")
    if not source.height:
        raise InputError("the table has no rows")
    options, known, notes, _ = request
    names = list(map(str, source.labels or ()))
    reader = ColumnReader(
        Schema("frame"), names, options, notes, known=known, target=target, task=task
    )
    return reader.read_table(source, np.arange(source.height), frame)


def _open(path: PathLike, request: Request, *, in_memory: bool) -> Grid:
    """Tell the format by the first bytes, since names lie and standard input has none."""
    require_polars_threads()
    if is_parquet(path):
        return ParquetFile(Path(path)).grid(in_memory=in_memory)
    rest = read_chunks(path, in_memory=in_memory)
    first = next(rest, b"")
    chunks = chain([first], rest)
    if first.startswith(_PARQUET + b"\x15"):
        return ParquetFile(b"".join(chunks)).grid(in_memory=in_memory)
    if first.startswith(b"PK\x03\x04"):
        from downslope.data.files.workbooks import open_workbook

        return open_workbook(b"".join(chunks), request)
    for signature, description in _OTHER_FORMATS.items():
        if first.startswith(signature):
            raise InputError(f"it is {description}")
    return open_delimited(chunks, request)


def _filled(blocks: Iterator[Block]) -> Iterator[Block]:
    found = False
    for block in blocks:
        if len(block.rows):
            found = True
            yield block
    if not found:
        raise InputError("it has a header, but no rows of data")
