"""One converter for the columns of a table, whatever their kinds."""

import numpy as np

from downslope._checks import Array, InputError
from downslope.data.columns.cells import Cells, Coded, Numeric
from downslope.data.columns.conversion.dates import DateConverter, is_zoned
from downslope.data.columns.conversion.numbers import NumberConverter
from downslope.data.columns.conversion.outcomes import ODD, Gaps, as_stored
from downslope.data.options import ReadOptions
from downslope.data.schema import Field, Schema
from downslope.data.spelling.dates import DAY, read_duration
from downslope.data.spelling.words import TRUTH, word


class Converter:
    """Converts the columns of one table, and holds to each choice through all of its blocks."""

    def __init__(self, options: ReadOptions, source: Schema, known: Schema | None) -> None:
        self.gaps = Gaps([*(known.missing if known else ()), *options.missing])
        self.numbers = NumberConverter(self.gaps, options.decimal, source, known)
        self.dates = DateConverter(self.gaps, options.date_order)

    def measured(self, cells: Cells, field: Field) -> Array:
        """Return a column of any kind but "category": NaN in the gaps, and `ODD` for odd cells."""
        if field.kind == "empty":
            return np.full(len(cells), np.nan)
        if field.zoned is not None and is_zoned(cells) is (not field.zoned):
            had, has = ("a", "none") if field.zoned else ("no", "one")
            raise InputError(
                f"column {field.name!r} had {had} time zone in training, but now has {has}"
            )
        if field.kind == "number":
            return self.numbers.convert(cells, field)
        if field.kind == "date":
            return self.dates.convert(cells, field)
        read = TRUTH.get if field.kind == "boolean" else read_duration
        if isinstance(cells, Numeric):
            values = as_stored(cells, field.kind)
        else:
            values = self.gaps.read_each(cells.coded, field.kind, lambda cell: read(word(cell)))
        if field.kind == "boolean" and values.dtype != bool:
            return np.where((values == 0) | (values == 1) | np.isnan(values), values, ODD)
        if field.kind == "time":
            odd = (values < 0) | (values > DAY)
            return np.where(odd, ODD, np.where(values == DAY, 0, values))
        return values

    def categories(self, cells: Cells, field: Field) -> Coded:
        """Return a column as codes into distinct tidy names, with -1 for every kind of gap."""
        coded = cells.coded
        names, verbatim = coded.names, set(field.verbatim)
        # An Arrow dictionary may hold a value twice.
        unchanged = names is coded.distinct and coded.stored is None
        if unchanged and not coded.special_names and not (self.gaps.missing or field.written):
            return coded
        if verbatim:  # Models of format 1 kept " a" apart from "a".
            pairs = zip(coded.distinct, names, strict=True)
            names = [c if isinstance(c, str) and c in verbatim else name for c, name in pairs]
        if written := dict(field.written):
            names = [written.get(*pair) for pair in zip(coded.distinct, names, strict=True)]
        gaps = self.gaps.markers - (set(map(word, verbatim)) - self.gaps.own_markers)
        index: dict[str, int] = {}
        codes = [
            -1
            if name.lower() in gaps or (not name and cell != "")
            else index.setdefault(name, len(index))
            for cell, name in zip(coded.distinct, names, strict=True)
        ]
        return Coded(coded.spread(codes, -1, np.int32), list(index), coded.stored)
