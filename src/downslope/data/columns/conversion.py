"""Cells to values of a known kind. A typed cell keeps its value, and only text is parsed."""

import numpy as np

from downslope._checks import Array
from downslope.data.columns.categories import CategoryReader
from downslope.data.columns.cells import Cells, Coded, Numeric
from downslope.data.columns.dates import DateReader
from downslope.data.columns.gaps import ODD, Gaps
from downslope.data.columns.numbers import NumberReader
from downslope.data.columns.samples import Sample
from downslope.data.options import ReadOptions
from downslope.data.schema import Field, Schema
from downslope.data.spelling.dates import DAY, read_duration
from downslope.data.spelling.words import TRUTH, word


class Converter:
    """A reader for each kind of column, for one table: a first one, or one after a `known` one."""

    def __init__(self, options: ReadOptions, source: Schema, known: Schema | None) -> None:
        self.gaps = Gaps([*(known.missing if known else ()), *options.missing])
        self.numbers = NumberReader(self.gaps, options.decimal, source, known)
        self.dates = DateReader(self.gaps, options.date_order, known is not None)
        self.names = CategoryReader(self.gaps, (known or source).target)
        self._readers: dict[str, NumberReader | DateReader] = {
            "number": self.numbers,
            "date": self.dates,
        }

    def guess(self, name: str, cells: Cells, forced: str | None) -> Field:
        """Return the `forced` kind, or the first whose reader takes half of a sample."""
        if forced == "category" or (isinstance(cells, Coded) and cells.stored and not forced):
            return Field(name, "category")
        if isinstance(cells, Numeric):
            return Field(name, forced or cells.kind, lenient=bool(forced))
        sample = Sample(cells, self.gaps.markers)
        return (
            self.numbers.guess(name, sample, bool(forced))
            or _guess_clock(name, sample)
            or self.dates.guess(name, sample)
            or Field(name, "category")
        )

    def observe(self, cells: Cells, field: Field) -> None:
        """Show each column of a block before any is converted, since one may settle another."""
        if field.kind in self._readers:
            self._readers[field.kind].observe(cells, field)

    def learn(self, cells: Cells, field: Field) -> tuple[Field, Array]:
        """Return what `measured` does, and the field with the habits that the cells show."""
        if field.kind in self._readers:
            return self._readers[field.kind].learn(cells, field)
        return field, self.measured(cells, field)

    def measured(self, cells: Cells, field: Field) -> Array:
        """Return a column of any kind but "category": NaN in the gaps, and `ODD` for odd cells."""
        if field.kind in self._readers:
            return self._readers[field.kind].read(cells, field)
        if field.kind == "empty":
            return np.full(len(cells), np.nan)
        parse = TRUTH.get if field.kind == "boolean" else read_duration
        values = self.gaps.read(cells, field.kind, lambda cell: parse(word(cell)))
        if field.kind == "boolean" and values.dtype != bool:
            return np.where((values == 0) | (values == 1) | np.isnan(values), values, ODD)
        if field.kind == "time":
            return np.where((values < 0) | (values > DAY), ODD, np.where(values == DAY, 0, values))
        return values

    def categories(self, cells: Cells, field: Field) -> Coded:
        """Return a column as codes into distinct tidy names, with -1 for every kind of gap."""
        return self.names.read(cells.coded, field)


def _guess_clock(name: str, sample: Sample) -> Field | None:
    clocks = [text for text in sample.figures if read_duration(text.lower()) is not None]
    if not sample.is_mostly(
        "duration", sample.kinds["time"] + sum(map(sample.figures.__getitem__, clocks))
    ):
        return None
    elapsed = sample.kinds["duration"] or any(
        "d" in text or "pt" in text for text in map(str.lower, clocks)
    )
    return Field(name, "duration" if elapsed else "time")
