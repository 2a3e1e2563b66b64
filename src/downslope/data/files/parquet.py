"""Parquet files to blocks of cells, a slice at a time."""

import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import polars as pl

from downslope._checks import InputError
from downslope.data.columns.frames import require_polars_threads
from downslope.data.files.grids import Block, Grid, numbered
from downslope.data.limits import require_few_columns, require_loadable
from downslope.data.names import distinct_names
from downslope.data.schema import Schema

_BLOCK_CELLS = 1 << 22
# Without this, Polars panics at a fixed offset, such as the +05:30 that pandas writes.
_ANY_TIME_ZONE = "POLARS_IGNORE_TIMEZONE_PARSE_ERROR"
_ENVIRONMENT = threading.Lock()


class ParquetFile:
    """A Parquet file of which only the footer has been read."""

    def __init__(self, file: Path | bytes) -> None:
        with _reading():
            # An absolute Path is never taken for a URL, nor its folders for partitions.
            where = file.resolve() if isinstance(file, Path) else file
            scan = pl.scan_parquet(where, glob=False, hive_partitioning=False)
            stored = scan.collect_schema().names()
            scan = scan.with_columns(
                pl.selectors.datetime(time_zone="*").dt.convert_time_zone("UTC")
            )
            require_few_columns("the table", len(stored))
            self.rows: int = scan.select(pl.len()).collect().item()
        self.names = distinct_names(stored)
        self._scan = scan.rename(dict(zip(stored, self.names, strict=True)))

    def grid(self, *, in_memory: bool) -> Grid:
        """Return every row, in one block if it is all to be held anyway."""
        step = max(1, self.rows if in_memory else _BLOCK_CELLS // max(1, len(self.names)))
        blocks = (self.block(start, step) for start in range(0, self.rows, step))
        return Grid(Schema("parquet"), self.names, set(), blocks)

    def block(self, start: int, length: int, names: Sequence[str] | None = None) -> Block:
        """Return up to `length` rows from `start`. Only the row groups that hold them are read."""
        require_loadable(8 * min(length, self.rows) * len(names or self.names))
        scan = self._scan if names is None else self._scan.select(pl.selectors.by_name(names))
        with _reading():
            return numbered(scan.slice(start, length).collect(), start)


@contextmanager
def _reading() -> Iterator[None]:
    require_polars_threads()
    with _ENVIRONMENT:
        borrowed = _ANY_TIME_ZONE not in os.environ
        os.environ.setdefault(_ANY_TIME_ZONE, "1")
        try:
            yield
        except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
            reason = str(error).partition("\n")[0]
            raise InputError(f"the Parquet file is cut off or damaged ({reason})") from None
        finally:
            if borrowed:
                del os.environ[_ANY_TIME_ZONE]
