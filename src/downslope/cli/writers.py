"""Write a table that arrives in parts, so that a spreadsheet can safely open it."""

import gzip
import io
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import polars as pl

from downslope._checks import InputError
from downslope.cli.destinations import writing
from downslope.data.columns.frames import from_polars
from downslope.storage import replacing, scratch_folder

PREDICTION, PROBABILITY = "prediction", "probability_"

_FORMULA = r"^\s*[=+\-@＝＋－＠]|^[\t\r]"
# Signed numbers, with any marks, and a lone dash: a spreadsheet runs none of them.
_HARMLESS = r"^ *(?:[+-]\p{Sc}?[.,]?[0-9][0-9., ]*(?:[eE][+-]?[0-9]+)? ?[%\p{Sc}]?|-) *$"


def require_known_format(path: Path | None) -> None:
    if path and (suffix := path.suffix.lower()) in (".xlsx", ".xls", ".json", ".npz", ".npy"):
        raise InputError(f"--output cannot be {suffix}; use .csv, .tsv or .parquet")


def write_table(parts: Iterator[pl.DataFrame], path: Path | None) -> None:
    """The file's name gives its format. It replaces an earlier file only once it is whole."""
    if path is None:
        _write_text(parts, sys.stdout.buffer, ",")
        return
    suffixes = [suffix.lower() for suffix in path.suffixes[-2:]]
    with writing(path), replacing(path) as partial:
        if suffixes[-1:] == [".parquet"]:
            _write_parquet(parts, partial)
            return
        with gzip.open(partial, "wb", 1) if ".gz" in suffixes[-1:] else partial.open("wb") as file:
            _write_text(parts, file, "\t" if ".tsv" in suffixes else ",")


def _write_text(parts: Iterator[pl.DataFrame], file: Any, separator: str) -> None:
    for index, part in enumerate(parts):
        names = as_plain_text(pl.Series(part.columns))
        frame = pl.DataFrame(dict(zip(names, map(_writable, part), strict=True)))
        # Written by Python, so that a full disk or a closed pipe raises the usual errors.
        text = io.BytesIO()
        frame.write_csv(text, include_header=not index, separator=separator)
        file.write(text.getbuffer())


def _writable(cells: pl.Series) -> pl.Series:
    if isinstance(cells.dtype, pl.BaseExtension):  # Such as pandas' periods.
        values = from_polars(cells).coded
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
