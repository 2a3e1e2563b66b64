"""Parquet files to blocks of cells, a slice at a time."""

import base64
import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

from downslope._checks import InputError
from downslope.data.columns.cells import Cells
from downslope.data.columns.frames import require_polars_threads
from downslope.data.files.grids import Block, Grid, stored_cells
from downslope.data.limits import require_few_columns, require_loadable
from downslope.data.names import distinct_names
from downslope.data.schema import Schema

_BLOCK_CELLS = 1 << 22
_DECIMAL_DIGITS = 38  # the most that Polars reads
# A time zone such as +05:30, as a string of six bytes in the file's Arrow schema.
_PART_OF_AN_HOUR = re.compile(rb"(?<=\x06\0\0\0)[-+]\d\d:(?!00)\d\d(?=\0)")


class ParquetFile:
    """A Parquet file of which only the footer has been read."""

    def __init__(self, file: Path | bytes) -> None:
        with _reading():
            # An absolute Path is never taken for a URL, nor its folders for partitions.
            where = file.resolve() if isinstance(file, Path) else file
            metadata = pl.read_parquet_metadata(where)
            where = _with_known_zones(where, metadata.get("ARROW:schema", ""))
            open_scan = partial(pl.scan_parquet, where, glob=False, hive_partitioning=False)
            stored = open_scan().collect_schema()
            require_few_columns("the table", len(stored))
            # Spark's INT96 times pass for nanoseconds, which end in 2262, unless told otherwise.
            doubtful = None if "ARROW:schema" in metadata else pl.Datetime("ns", None)
            types = {
                name: pl.Datetime("us") if doubtful and dtype == doubtful else dtype
                for name, dtype in stored.items()
                if not (isinstance(dtype, pl.Decimal) and dtype.precision > _DECIMAL_DIGITS)
            }
            casts = pl.ScanCastOptions(datetime_cast="nanosecond-downcast")
            scan = open_scan(schema=types, cast_options=casts, extra_columns="ignore")
            self.rows: int = scan.select(pl.len()).collect().item()
        self.names = distinct_names(list(stored))
        named = dict(zip(stored, self.names, strict=True))
        self._categories = {named.get(name) for name in _pandas_categories(metadata)}
        in_utc = pl.selectors.datetime(time_zone="*").dt.convert_time_zone("UTC")
        self._scan = scan.rename(named, strict=False).with_columns(in_utc)

    def grid(self, *, in_memory: bool) -> Grid:
        """Return every row, in one block if it is all to be held anyway."""
        step = max(1, self.rows if in_memory else _BLOCK_CELLS // max(1, len(self.names)))
        blocks = (self.block(start, step) for start in range(0, self.rows, step))
        return Grid(Schema("parquet"), self.names, blocks, self._cells)

    def block(self, start: int, length: int, names: Sequence[str] | None = None) -> Block:
        """Return up to `length` rows from `start`. Only the row groups that hold them are read."""
        require_loadable(8 * min(length, self.rows) * len(names or self.names))
        wanted = pl.selectors.by_name(names or self.names, require_all=False)
        with _reading():
            cells = self._scan.select(wanted).slice(start, length).collect()
        return Block(cells, np.arange(start, min(start + length, self.rows)) + 1)

    def _cells(self, block: Block, name: str) -> Cells:
        if name not in block.cells:
            raise InputError(
                f"holds decimals of over {_DECIMAL_DIGITS} digits, which cannot be read; store it"
                " as floats or text, or leave it out with `drop`"
            )
        cells = stored_cells(block, name)
        return replace(cells.coded, stored="category") if name in self._categories else cells


def _with_known_zones(file: Path | bytes, arrow_schema: str) -> Path | bytes:
    """Polars panics at a zone such as +05:30. Times are stored in UTC, so a copy can say +00:00."""
    try:
        mended, count = _PART_OF_AN_HOUR.subn(b"+00:00", base64.b64decode(arrow_schema))
    except ValueError:
        raise InputError("the Parquet file is damaged (its Arrow schema is no base64)") from None
    if not count:
        return file
    require_loadable(file.stat().st_size if isinstance(file, Path) else 0)
    content = file.read_bytes() if isinstance(file, Path) else file
    return content.replace(arrow_schema.encode(), base64.b64encode(mended))


def _pandas_categories(metadata: dict[str, str]) -> list[str]:
    """Parquet has categories only of text. pandas records its others beside the table."""
    with suppress(ValueError, LookupError, TypeError, RecursionError):
        columns = json.loads(metadata["pandas"])["columns"]
        return [str(c["field_name"]) for c in columns if c["pandas_type"] == "categorical"]
    return []


@contextmanager
def _reading() -> Iterator[None]:
    require_polars_threads()
    try:
        yield
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        reason = str(error).partition("\n")[0]
        raise InputError(f"the Parquet file is cut off or damaged ({reason})") from None
