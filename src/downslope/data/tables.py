"""Read CSV, Parquet and xlsx files as typed Polars frames: whole, in batches or by slices."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

import polars as pl

from downslope._checks import whole_number
from downslope.data.conversion import Converter, as_text
from downslope.data.delimited import open_delimited
from downslope.data.identifiers import identifier_columns
from downslope.data.inference import Typist
from downslope.data.layout import Block, Source, joined
from downslope.data.names import match_columns, resolve_column
from downslope.data.parquet import ParquetFile
from downslope.data.schema import Field, Notes, ReadOptions, Schema
from downslope.data.streams import PathLike, about, read_chunks

__all__ = [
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
_REMEMBERED_LABELS = 10_000
_SAMPLED_SLICES = 32


@dataclass(frozen=True)
class Table:
    """Rows of a file, and what was understood of them."""

    frame: pl.DataFrame  # The typed columns, under the names in `schema`.
    raw: pl.DataFrame  # Every column of the file as it was written, under the file's own names.
    row_numbers: pl.Series  # Where each row is in the file, counted from 1.
    schema: Schema
    notes: list[str]
    raw_names: dict[str, str]  # The name in `raw` of each column of `frame`.

    def labels(self) -> pl.Series:
        """Return the target as text, each value spelled as in training, and null in the gaps."""
        target = self.schema.target
        if target is None:
            raise ValueError("the table was read without a target")
        known = next(field.labels for field in self.schema.fields if field.name == target)
        keys = as_text(self.frame[target])
        spellings = _spellings(keys, self.raw[self.raw_names[target]]) | known
        return keys.replace_strict(spellings, default=None, return_dtype=pl.String)


def read_table(
    path: PathLike,
    options: ReadOptions | None = None,
    *,
    target: str | None = None,
    schema: Schema | None = None,
) -> Table:
    """Read a whole table from a file, or from standard input for "-".

    Given the `schema` of an earlier table, return that table's columns, of the same kinds.
    """
    options, notes = options or ReadOptions(), Notes()
    with about(path):
        source = _open(path, options, schema, notes, in_memory=True)
        reader = _Reader(source, options, schema, target, notes)
        return reader.table(joined(list(_filled(source.blocks))))


def read_batches(
    path: PathLike, options: ReadOptions | None = None, *, schema: Schema
) -> Iterator[Table]:
    """Yield a table a few megabytes at a time, as the kinds in `schema`. Notes accumulate."""
    options, notes = options or ReadOptions(), Notes()
    with about(path):
        source = _open(path, options, schema, notes, in_memory=False)
        yield from map(_Reader(source, options, schema, None, notes).table, _filled(source.blocks))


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
        schema: Schema | None = None,
        sample_rows: int = 100_000,
    ) -> None:
        self._path = path
        with about(path):
            self._file = ParquetFile(Path(path))
            self.rows = self._file.rows
            source = self._file.source(in_memory=False)
            self._reader = _Reader(source, options or ReadOptions(), schema, target, Notes())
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
            raise ValueError(f"start must be below the {self.rows:,} rows, not {start:,}")
        with about(self._path):
            return self._reader.table(self._block(start, whole_number(length, "length")))

    def _block(self, start: int, length: int) -> Block:
        return self._file.block(start, length, list(self._reader.raw_names.values()))


class _Reader:
    """Picks the wanted columns of one source, and makes a `Table` of each block."""

    def __init__(
        self,
        source: Source,
        options: ReadOptions,
        known: Schema | None,
        target: str | None,
        notes: Notes,
    ) -> None:
        forced: dict[str, str] = {}
        if known is None:
            names = source.names
            target = None if target is None else resolve_column(target, names)
            dropped = {resolve_column(name, names) for name in options.drop}
            if target in dropped:
                raise ValueError(f"the target {target!r} cannot also be in --drop")
            self.raw_names = {name: name for name in names if name not in dropped}
            forced |= {resolve_column(name, names): "number" for name in options.numeric}
            forced |= {resolve_column(name, names): "category" for name in options.categorical}
        else:
            target = known.target
            present = set(source.names)
            needed = [n for n, kind in known.kinds.items() if kind != "empty" or n in present]
            self.raw_names = match_columns(needed, source.names)
            forced |= {resolve_column(name, needed): "number" for name in options.numeric}
        if not self.raw_names:
            raise ValueError("no columns are left to read")
        fields = {field.name: field for field in known.fields} if known else {}
        self._order = list(fields or self.raw_names)
        self._source, self._target, self._notes = source, target, notes
        self._converter = Converter(options, source.schema, known)
        self._typist = Typist(self._converter, fields, notes, target=target, forced=forced)

    def table(self, block: Block) -> Table:
        fields, target = self._typist.fields, self._target
        learning = not fields
        raw = {column.name: column for column in block.cells}
        absent = pl.repeat(None, len(block.rows), dtype=pl.String, eager=True)
        cells = [raw.get(self.raw_names.get(name, ""), absent).alias(name) for name in self._order]
        frame = self._typist.typed(pl.DataFrame(cells), block.rows)
        if learning and target is not None and frame[target].n_unique() <= _REMEMBERED_LABELS:
            labels = _spellings(as_text(frame[target]), raw[target])
            fields[target] = replace(fields[target], labels=labels)
        # A separator at the end of every line makes a column with no name and no values.
        blank = {n for n in self._source.unnamed if n in fields and fields[n].kind == "empty"}
        schema = replace(
            self._source.schema,
            decimal=self._converter.decimal,
            missing=self._converter.missing,
            target=target,
            fields=[fields[name] for name in self._order if name not in blank or name == target],
        )
        frame = frame.drop(pl.selectors.by_name(blank - {target or ""}))
        return Table(
            frame, block.cells, block.rows, schema, self._notes.sentences(), self.raw_names
        )


def _open(
    path: PathLike, options: ReadOptions, known: Schema | None, notes: Notes, *, in_memory: bool
) -> Source:
    """Tell the format by the first bytes, since names lie and standard input has none."""
    if is_parquet(path):
        return ParquetFile(Path(path)).source(in_memory=in_memory)
    rest = read_chunks(path, in_memory=in_memory)
    first = next(rest, b"")
    chunks = chain([first], rest)
    if first.startswith(_PARQUET + b"\x15"):
        return ParquetFile(b"".join(chunks)).source(in_memory=in_memory)
    if first.startswith(b"PK\x03\x04"):
        from downslope.data.workbooks import open_workbook

        return open_workbook(b"".join(chunks), options, known, notes)
    for signature, description in _OTHER_FORMATS.items():
        if first.startswith(signature):
            raise ValueError(f"it is {description}")
    return open_delimited(chunks, options, known, notes)


def _filled(blocks: Iterator[Block]) -> Iterator[Block]:
    found = False
    for block in blocks:
        if len(block.rows):
            found = True
            yield block
    if not found:
        raise ValueError("it has a header, but no rows of data")


def _spellings(keys: pl.Series, raw: pl.Series) -> dict[str, str]:
    """The commonest way in which each value is written."""
    pairs = pl.DataFrame({"key": keys, "spelling": as_text(raw)}).drop_nulls()
    counted = pairs.group_by("key", "spelling").len()
    best = counted.sort("len", "spelling", descending=[True, False]).unique("key", keep="first")
    best = best.sort("key")
    return dict(zip(best["key"], best["spelling"].str.strip_chars(), strict=True))
