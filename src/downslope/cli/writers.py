"""Write a table that arrives in parts, so that a spreadsheet can safely open it."""

import gzip
import io
import sys
from collections.abc import Iterator
from pathlib import Path

import polars as pl

from downslope._checks import InputError
from downslope.data.columns.series import from_series
from downslope.storage import replacing, scratch_folder
from downslope.workflow.destinations import writing

_FORMULA = r"^\s*[=+\-@＝＋－＠]|^[\t\r]"
# Signed numbers, with any marks, and a lone dash: a spreadsheet runs none of them.
_HARMLESS = r"^ *(?:[+-]\p{Sc}?[.,]?[0-9][0-9., ]*(?:[eE][+-]?[0-9]+)? ?[%\p{Sc}]?|-) *$"


def write_table(parts: Iterator[pl.DataFrame], path: Path | None) -> None:
    """The file's name gives its format. It replaces an earlier file only once it is whole."""
    if path is None:
        for text in _as_text(parts, ","):
            if hasattr(sys.stdout, "buffer"):
                sys.stdout.buffer.write(text)
            else:  # as in a notebook
                sys.stdout.write(str(text, "utf-8"))
        return
    if (suffix := path.suffix.lower()) in (".xlsx", ".xls", ".json", ".npz", ".npy"):
        raise InputError(f"--output cannot be {suffix}; use .csv, .tsv or .parquet")
    with writing(path), replacing(path) as partial:
        if suffix == ".parquet":
            _write_parquet(parts, partial)
            return
        separator = "\t" if ".tsv" in map(str.lower, path.suffixes[-2:]) else ","
        with gzip.open(partial, "wb", 1) if suffix == ".gz" else partial.open("wb") as file:
            file.writelines(_as_text(parts, separator))


def _as_text(parts: Iterator[pl.DataFrame], separator: str) -> Iterator[memoryview]:
    """Python writes these, so that a full disk or a closed pipe raises the usual errors."""
    for index, part in enumerate(parts):
        names = as_plain_text(pl.Series(part.columns))
        frame = pl.DataFrame(dict(zip(names, map(_writable, part), strict=True)))
        frame.write_csv(text := io.BytesIO(), include_header=not index, separator=separator)
        yield text.getbuffer()


def _writable(cells: pl.Series) -> pl.Series:
    if isinstance(cells.dtype, pl.BaseExtension):  # Such as pandas' periods.
        values = from_series(cells).coded
        texts = values.spread(list(map(str, values.distinct)), None, object)
        return as_plain_text(pl.Series(texts.tolist(), dtype=pl.String))
    if cells.dtype.is_nested() or cells.dtype in (pl.Binary, pl.Object):
        raise InputError(f"column {cells.name!r} does not fit in a CSV file; write .parquet")
    if cells.dtype == pl.Duration:
        return as_plain_text(cells.dt.to_string("iso"))
    if cells.dtype in (pl.String, pl.Categorical, pl.Enum):
        return as_plain_text(cells.cast(pl.String))
    return cells


def as_plain_text(cells: pl.Series) -> pl.Series:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    risky = cells.filter(cells.str.contains(_FORMULA)).unique()
    risky = risky.filter(~risky.str.contains(_HARMLESS))
    return cells.replace(risky, "'" + risky) if len(risky) else cells


def _write_parquet(parts: Iterator[pl.DataFrame], path: Path) -> None:
    with scratch_folder() as folder:
        files = []
        try:
            for index, part in enumerate(parts):
                files.append(folder / f"{index}.parquet")
                part.write_parquet(files[-1], compression="uncompressed", statistics=False)
            pl.scan_parquet(files, glob=False).sink_parquet(path, compression="lz4")
        except pl.exceptions.ComputeError as error:  # Polars reports a full disk like this.
            raise OSError(str(error).partition("\n")[0]) from None
