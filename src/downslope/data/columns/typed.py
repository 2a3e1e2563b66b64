"""Columns that have been read, with the schema that says what they are."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from downslope._checks import Array, InputError
from downslope.data.columns.cells import Cells, Coded, Numeric
from downslope.data.columns.frames import RawColumns
from downslope.data.columns.values import as_object, as_text
from downslope.data.schema import Schema
from downslope.data.spelling.words import class_positions

if TYPE_CHECKING:
    import polars as pl

# Categories, or for every other kind numbers with NaN in the gaps. Times are in seconds.
Values = Array | Coded


@dataclass(frozen=True, eq=False)
class TypedColumns:
    """The estimators take these as X, and keep their schema. Index them as an array's rows."""

    schema: Schema
    values: dict[str, Values]
    row_numbers: Array  # Where each row is: counted from 1 in a file, and from 0 in a frame.

    def __len__(self) -> int:
        return len(self.row_numbers)

    def __getitem__(self, rows: Array | slice) -> Self:
        values = {name: at_rows(column, rows) for name, column in self.values.items()}
        return replace(self, values=values, row_numbers=self.row_numbers[rows])

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        """Return the rows of several parts, which have the columns of the first.

        The result lists only the categories that its rows hold, so it keeps no large batch alive.
        """
        values = {name: _joined([part.values[name] for part in parts]) for name in parts[0].values}
        return cls(parts[0].schema, values, np.concatenate([part.row_numbers for part in parts]))

    def features(self) -> Self:
        """Return the columns that a model learns from."""
        return replace(self, values={f.name: self.values[f.name] for f in self.schema.features})

    def cell(self, row: int, name: str) -> Any:
        """Return one value as a Python object, or None for a gap."""
        column = self.values[name]
        if isinstance(column, Coded):
            return column[row]
        return as_object(self.schema.kinds[name], float(column[row]))

    def to_polars(self) -> "pl.DataFrame":
        """Return the columns with one Polars type for each kind."""
        import polars as pl

        kinds = self.schema.kinds
        return pl.DataFrame([_series(name, c, kinds[name]) for name, c in self.values.items()])


class Column(NamedTuple):
    """One column's values, beside the cells that they were read from."""

    name: str
    kind: str
    values: Values
    cells: Cells

    def labels(self) -> Coded:
        """Return the column as text, each value in the commonest of its spellings."""
        values, written = self._coded(), self.cells.coded
        read_as = np.full(len(written.distinct) + 1, -1)
        read_as[written.codes] = values.codes
        spellings = [""] * (len(values.distinct) + 1)  # In both, the last place takes the gaps' -1.
        texts = [str(c).lower() if isinstance(c, bool) else as_text(c) for c in written.distinct]
        counted = zip((-written.counts()).tolist(), map(str, texts), read_as.tolist(), strict=False)
        for _, text, code in sorted(counted, reverse=True):  # The commonest is written last.
            spellings[code] = text.strip()
        return Coded(values.codes, spellings[:-1])

    def spellings(self) -> dict[object, str]:
        """Return the spelling of each distinct value."""
        return dict(zip(self._coded().distinct, self.labels().distinct, strict=True))

    def _coded(self) -> Coded:
        values = self.values
        return values if isinstance(values, Coded) else Numeric(self.kind, values).coded


@dataclass(frozen=True, eq=False)
class Table:
    """Rows of a file or frame, and what was understood of them. The estimators take it as X."""

    columns: TypedColumns
    lazy_raw: Any  # `raw`, or a function that returns it
    notes: list[str]
    source: RawColumns
    cells: Callable[[str], Cells]  # One of the schema's columns, as the source holds it.

    @property
    def schema(self) -> Schema:
        return self.columns.schema

    def __getitem__(self, rows: Array | slice) -> TypedColumns:
        return self.columns[rows]

    @property
    def row_numbers(self) -> "pl.Series":
        import polars as pl

        return pl.Series("row", self.columns.row_numbers)

    @cached_property
    def raw(self) -> Any:
        """Every column as it was written, under the file's own names: a Polars frame."""
        return self.lazy_raw() if callable(self.lazy_raw) else self.lazy_raw

    @cached_property
    def frame(self) -> "pl.DataFrame":
        """The typed columns, under the names in `schema`."""
        return self.columns.to_polars()

    def column(self, name: str | None = None) -> Column:
        """Return one column, by default the target."""
        if (name := name or self.schema.target) is None:
            raise InputError("the table was read without a target")
        return Column(name, self.schema.kinds[name], self.columns.values[name], self.cells(name))

    def labels(self) -> "pl.Series":
        """Return the target as text, each value spelled as in training, and null in the gaps."""
        found = self.column().labels()
        known = next(f.spellings for f in self.schema.fields if f.name == self.schema.target)
        places = zip(found.distinct, class_positions(found.distinct, known), strict=True)
        spellings = [label if place < 0 else known[place] for label, place in places]
        return _series(str(self.schema.target), Coded(found.codes, spellings), "category")

    def with_schema(self, schema: Schema) -> Self:
        """Return the table under a schema that has some or all of its fields."""
        values = {name: self.columns.values[name] for name in schema.kinds}
        return replace(self, columns=replace(self.columns, schema=schema, values=values))

    def as_columns(self, names: Sequence[str], kinds: Sequence[str]) -> RawColumns:
        """Return some columns for another schema: as read where `kinds` agree, else as written."""
        read_as = self.schema.kinds

        def cells(at: int) -> Cells:
            values = self.columns.values[names[at]]
            if isinstance(values, Coded) or read_as[names[at]] != kinds[at]:
                return self.cells(names[at])
            return Numeric(kinds[at], values)

        return RawColumns(None, len(self.columns), len(names), cells)


def at_rows(column: Values, rows: Array | slice) -> Values:
    return replace(column, codes=column.codes[rows]) if isinstance(column, Coded) else column[rows]


def as_numbers(column: Values) -> Array:
    """Return the numbers, or the codes of categories."""
    return column.codes if isinstance(column, Coded) else column


def filled(column: Values) -> Array:
    """Return whether each row has a value."""
    return column.codes >= 0 if isinstance(column, Coded) else ~np.isnan(column)


def _joined(parts: list[Any]) -> Values:
    if not isinstance(parts[0], Coded):
        return np.concatenate(parts)
    index: dict[str, int] = {}
    codes = []
    for part in parts:
        recoded = np.full(len(part.distinct) + 1, -1, np.int32)  # The last is for the gaps' -1.
        used = np.flatnonzero(part.counts()).tolist()
        recoded[used] = [index.setdefault(part.distinct[code], len(index)) for code in used]
        codes.append(recoded.take(part.codes))
    by_value = frozenset(name for part in parts for name in part.by_value if name in index)
    return Coded(np.concatenate(codes), list(index), parts[0].stored, by_value)


def _series(name: str, column: Values, kind: str) -> "pl.Series":
    import polars as pl

    if isinstance(column, Coded):
        names = pl.Series(name, [*column.distinct, None], dtype=pl.String)
        return names.gather(pl.Series(column.codes))  # A gap's -1 takes the last.
    numbers = pl.Series(name, column.astype(np.float64, copy=False), nan_to_null=True)
    if kind in ("number", "empty", "boolean"):
        return numbers.cast(pl.Boolean) if kind == "boolean" else numbers
    microseconds = (numbers * 1e6).round().cast(pl.Int64)
    if kind == "time":
        return (microseconds * 1000).cast(pl.Time)
    return microseconds.cast(pl.Datetime("us") if kind == "date" else pl.Duration("us"))
