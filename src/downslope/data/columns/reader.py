"""The one way from a source's columns to typed ones, for files and frames alike."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from downslope._checks import Array, InputError
from downslope.data.columns import oddities
from downslope.data.columns.cells import Cells, Numeric
from downslope.data.columns.conversion import Converter
from downslope.data.columns.frames import RawColumns
from downslope.data.columns.identifiers import find_identifiers
from downslope.data.columns.numbers import other_unit
from downslope.data.columns.typed import Column, Table, TypedColumns, Values
from downslope.data.columns.values import as_text, count_distinct
from downslope.data.names import match_columns, resolve_column
from downslope.data.notes import Notes
from downslope.data.options import ReadOptions
from downslope.data.schema import Field, Schema
from downslope.data.spelling import numerals

_FEW_LABELS = 100
_LABEL_ROWS = 10_000  # are looked at to find a target's few labels


class ColumnReader:
    """Types the blocks of one table: as a `known` schema says, or else as the first block suggests.

    `source` holds the table's format and habits, and `names` are its columns.
    """

    def __init__(
        self,
        source: Schema,
        names: Sequence[str],
        options: ReadOptions,
        notes: Notes,
        *,
        known: Schema | None = None,
        target: str | None = None,
        task: str | None = None,
    ) -> None:
        self._classes, self._options, self._notes = task == "classification", options, notes
        if known is None:
            target = None if target is None else resolve_column(target, names)
            dropped = {resolve_column(name, names) for name in options.drop}
            if target in dropped:
                raise InputError(f"the target {target!r} cannot also be in `drop`")
            self.sources = {name: name for name in names if name not in dropped}
            if not self.sources:
                raise InputError("no columns are left to read")
            self._forced = {resolve_column(name, names): "number" for name in options.numeric}
            self._forced |= {resolve_column(n, names): "category" for n in options.categorical}
            self.schema = source = replace(source, target=target)
        else:
            optional = [f.name for f in known.fields if f.optional or f.kind == "empty"]
            self.sources = match_columns(list(known.kinds), names, optional)
            self._forced = {resolve_column(n, list(known.kinds)): "number" for n in options.numeric}
            self.schema = known
        self._positions = {name: position for position, name in enumerate(names)}
        if len(self._positions) < len(names):
            counts = Counter(names)
            if twice := [name for name in self.sources.values() if counts[name] > 1]:
                raise InputError(
                    f"it has duplicate columns named {twice[0]!r}; give each its own name"
                )
        self._converter = Converter(options, source, known)

    def cells(self, columns: RawColumns, name: str) -> Cells:
        """Return one of the schema's columns as the source holds it."""
        if name not in self.sources:
            return Numeric("number", np.full(columns.height, np.nan))
        try:
            return columns.cells(self._positions[self.sources[name]])
        except (TypeError, ValueError) as error:
            error.args = (f"column {name!r} {error}",)
            raise

    def read(self, columns: RawColumns, rows: Array) -> TypedColumns:
        """Return a block's columns as numbers, booleans, dates and categories."""
        cells = {name: self.cells(columns, name) for name in self.schema.kinds or self.sources}
        guess = self._converter.guess
        fields = self.schema.fields or [guess(n, c, self._forced.get(n)) for n, c in cells.items()]
        for field in fields:
            self._converter.observe(cells[field.name], field)
        lacking = self._lacking(columns, rows)
        if not self.schema.fields:
            return self._first_block(fields, cells, rows, lacking, columns.labels is not None)
        values = {field.name: self._convert(field, cells[field.name], rows) for field in fields}
        return TypedColumns(self.schema, values, rows)

    def read_table(self, columns: RawColumns, rows: Array, raw: object) -> Table:
        """Return what `read` does, with the notes and the cells behind it.

        `raw` is the frame of cells as they were written, or a function that returns it.
        """
        learning = not self.schema.fields
        typed = self.read(columns, rows)
        table = Table(typed, raw, self._notes.sentences(), columns, partial(self.cells, columns))
        if learning and (name := self.schema.target):
            labels = _few_labels(table, name)
            fields = (
                replace(f, spellings=labels) if f.name == name else f for f in self.schema.fields
            )
            self.schema = replace(self.schema, fields=tuple(fields))
        return table.with_schema(self.schema)

    def _lacking(self, columns: RawColumns, rows: Array) -> set[str]:
        """The columns that some dicts lack. After training, only those that it lacked too."""
        places = {self._positions[s]: name for name, s in self.sources.items() if columns.lacking}
        lacking = {places[at]: row for at, row in columns.lacking.items() if at in places}
        for field in self.schema.fields if lacking else ():
            if field.name in lacking and not field.optional and field.kind != "empty":
                raise InputError(
                    f"in row {rows[lacking[field.name]]}, a column seen in training is missing:"
                    f" {field.name!r}; give None for a gap"
                )
        return set(lacking)

    def _first_block(
        self,
        guesses: Sequence[Field],
        cells: dict[str, Cells],
        rows: Array,
        lacking: set[str],
        named: bool,
    ) -> TypedColumns:
        """Learn the schema, by which all further blocks are read."""
        # Categories come last, since the numbers show how the table spells its gaps.
        in_turn = sorted(guesses, key=lambda field: field.kind == "category")
        learned = {field.name: self._learn(field, cells[field.name], rows) for field in in_turn}
        values = {name: learned[name][1] for name in cells}
        fields = [learned[name][0] for name in cells]
        kinds = {f.name: f.kind for f in fields if f.name != self.schema.target}
        found = find_identifiers({n: values[n] for n in kinds}, kinds) if named else []
        self.schema = replace(
            self.schema,
            decimal=self._converter.numbers.decimal,
            missing=self._converter.gaps.missing,
            fields=tuple(replace(f, optional=True) if f.name in lacking else f for f in fields),
            identifiers=tuple(name for name in found if name not in self._forced),
        )
        self._converter = Converter(self._options, self.schema, self.schema)
        return TypedColumns(self.schema, values, rows)

    def _learn(self, field: Field, cells: Cells, rows: Array) -> tuple[Field, Values]:
        """Read a whole column as its sample suggested, and think again if the rest disagrees."""
        name, as_categories = field.name, partial(self._learn_categories, field.name, cells, rows)
        if field.kind == "category":
            return as_categories()
        is_target, is_free = name == self.schema.target, name not in self._forced
        field, values = self._converter.learn(cells, field)
        if field.kind == "number" and is_free and not field.unit and not is_target:
            if oddities.are_dates(field, values):
                return self._learn(Field(name, "date"), Numeric("number", values), rows)
            if oddities.are_codes(field, cells, values):
                return as_categories()
        if is_target and self._classes and is_free and oddities.are_spelled_apart(cells, values):
            return as_categories()
        if count := np.count_nonzero(odd := np.isinf(values)):
            if field.kind == "time":
                return self._learn(Field(name, "duration"), cells, rows)
            if is_free and oddities.are_categories(field, cells, values):
                if count < np.isfinite(values).sum():
                    self._notes.add(
                        f"read {name!r} as categories, because not every cell is a {field.kind}:"
                        f" one is {cells[int(odd.argmax())]!r:.40}"
                    )
                return as_categories()
            values = self._without_odd(field, cells, values, rows)
        if np.isnan(values[0]) and np.isnan(values).all():
            return Field(name, "empty"), values
        if field.kind == "number":
            oddities.note_lone_value(name, values, self._notes)
        return field, values

    def _learn_categories(self, name: str, cells: Cells, rows: Array) -> tuple[Field, Values]:
        forced = name in self._forced
        field, column = self._converter.names.learn(cells.coded, name, forced, self._notes)
        return field, column if field.kind == "category" else self._convert(field, cells, rows)

    def _convert(self, field: Field, cells: Cells, rows: Array) -> Values:
        if field.kind == "category":
            return self._converter.categories(cells, field)
        return self._without_odd(field, cells, self._converter.measured(cells, field), rows)

    def _without_odd(self, field: Field, cells: Cells, values: Array, rows: Array) -> Array:
        """Refuse cells that are not of the column's kind, or take them as gaps where allowed."""
        if not (count := np.count_nonzero(odd := np.isinf(values))):
            return values
        name, first, unit = field.name, int(odd.argmax()), field.cased_unit or field.unit
        # A third answer beside yes and no is a new category, and those are allowed.
        new_answer = field.kind == "boolean" and name != self.schema.target
        if new_answer or field.lenient or self._forced.get(name) == "number":
            wanted = f"{field.kind} in {unit}" if unit else field.kind
            self._notes.rows(
                f"took cells of {name!r} that are not a {wanted} as missing", rows[odd]
            )
            return np.where(odd, np.nan, values)
        cell = str(as_text(cells[first])).strip()
        more = f" ({count - 1:,} more like it)" if count > 1 else ""
        held, fixes = f"{field.kind}s", [f"set `missing` to {cell[:200]!r} to take it as a gap"]
        if (other := other_unit(cell, field)) is not None:
            held += f" in {unit!r}" if unit else " without a unit"
            held += f", not {other!r}" if other else ", not bare ones"
            fixes = ["name the column in `numeric` to take other units as gaps"]
        elif field.kind == "number" and numerals.proven_decimals(cell):
            fixes.append("set `decimal`")
        if field.date_order:
            fixes.append("set `date_order`")
        if not self.schema.fields:
            fixes.append("name the column in `categorical` or `drop`")
        raise InputError(
            f"row {rows[first]} has {cell[:40]!r} in column {name!r}, which holds {held}{more};"
            f" correct it, or {', or '.join(fixes)}"
        )


def _few_labels(table: Table, name: str) -> tuple[str, ...]:
    """How a target of a few numbers or booleans is spelled."""
    values, kind = table.columns.values[name], table.schema.kinds[name]
    if not isinstance(values, np.ndarray):
        return ()
    some = slice(None, None, len(values) // _LABEL_ROWS + 1)
    if count_distinct(values[some][~np.isnan(values[some])]) > _FEW_LABELS:
        return ()
    if isinstance(cells := table.cells(name), Numeric):  # Each value has but one spelling.
        values, cells = values[some], Numeric(cells.kind, cells.values[some])
    return tuple(Column(name, kind, values, cells).labels().distinct[:_FEW_LABELS])
