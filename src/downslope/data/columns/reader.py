"""The one way from a source's columns to typed ones, for files and frames alike."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from downslope._checks import Array, InputError
from downslope._compiled.threads import map_in_threads, thread_count
from downslope.data.columns import inference
from downslope.data.columns.cells import Cells, Coded, Numeric, Text
from downslope.data.columns.conversion import Ambiguous, Converter
from downslope.data.columns.frames import RawColumns
from downslope.data.columns.identifiers import find_identifiers
from downslope.data.columns.oddities import note_lone_value, without_slips
from downslope.data.columns.typed import Table, TypedColumns, Values, as_numbers
from downslope.data.columns.values import as_text
from downslope.data.names import match_columns, resolve_column
from downslope.data.notes import Notes
from downslope.data.options import ReadOptions
from downslope.data.schema import Field, Schema
from downslope.data.spelling import numerals
from downslope.data.spelling.words import word

_PARALLEL_ROWS = 20_000  # Below this, starting threads costs more than they save.
_FEW_LABELS = 100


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
        self._classes = task == "classification"
        self._forced: dict[str, str] = {}
        if known is None:
            target = None if target is None else resolve_column(target, names)
            dropped = {resolve_column(name, names) for name in options.drop}
            if target in dropped:
                raise InputError(f"the target {target!r} cannot also be in `drop`")
            self.sources = {name: name for name in names if name not in dropped}
            self._forced |= {resolve_column(name, names): "number" for name in options.numeric}
            self._forced |= {resolve_column(n, names): "category" for n in options.categorical}
            self.schema = replace(source, target=target)
        else:
            present = set(names)
            needed = [f.name for f in known.fields if f.kind != "empty" or f.name in present]
            self.sources = match_columns(needed, names)
            self._forced |= {resolve_column(name, needed): "number" for name in options.numeric}
            self.schema = known
        if not self.sources and known is None:
            raise InputError("no columns are left to read")
        if len(set(names)) < len(names):
            counts = Counter(names)
            if twice := [name for name in self.sources.values() if counts[name] > 1]:
                raise InputError(
                    f"it has duplicate columns named {twice[0]!r}; give each its own name"
                )
        self._positions = {name: position for position, name in enumerate(names)}
        self._notes = notes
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
        learning = not self.schema.fields
        names = self.sources if learning else self.schema.kinds
        cells = {name: self.cells(columns, name) for name in names}
        _read_ahead(cells.values())
        fields = [self._guess(*pair) for pair in cells.items()] if learning else self.schema.fields
        self._converter.numbers.observe(
            {f.name: cells[f.name] for f in fields if f.kind == "number"}
        )
        step = self._learn if learning else self._convert
        done = dict(_in_turn(fields, lambda field: step(field, cells[field.name], rows)))
        values = {name: done[name][1] for name in names}
        if learning:
            self._adopt(tuple(done[name][0] for name in names), values, columns.labels is not None)
            fields = [_with_written(f, cells[f.name], values[f.name]) for f in self.schema.fields]
            self.schema = replace(self.schema, fields=tuple(fields))
        return TypedColumns(self.schema, values, rows)

    def read_table(self, columns: RawColumns, rows: Array, raw: object) -> Table:
        """Return what `read` does, with the notes and the cells behind it."""
        learning = not self.schema.fields
        typed = self.read(columns, rows)
        table = Table(typed, raw, self._notes.sentences(), columns, partial(self.cells, columns))
        if learning and self.schema.target and self.schema.kinds[self.schema.target] != "category":
            target = table.column()
            if len(np.unique(as_numbers(target.values)[: 10 * _FEW_LABELS])) <= _FEW_LABELS:
                labels = tuple(target.labels().distinct[:_FEW_LABELS])
                fields = (
                    replace(f, spellings=labels) if f.name == target.name else f
                    for f in self.schema.fields
                )
                self.schema = replace(self.schema, fields=tuple(fields))
        return table.with_schema(self.schema)

    def _adopt(self, fields: tuple[Field, ...], values: dict[str, Values], named: bool) -> None:
        """Complete the schema, mend slips among the categories, and note what stands out."""
        kinds = {f.name: f.kind for f in fields if f.name != self.schema.target}
        found = find_identifiers({n: values[n] for n in kinds}, kinds) if named else []
        self.schema = replace(
            self.schema,
            decimal=self._converter.numbers.decimal,
            missing=self._converter.gaps.missing,
            fields=fields,
            identifiers=tuple(name for name in found if name not in self._forced),
        )
        for field in fields:
            column = values[field.name]
            if isinstance(column, Coded):
                if field.name not in self._forced and column.stored is None:
                    values[field.name] = without_slips(field.name, column, self._notes)
            elif field.kind == "number":
                note_lone_value(field.name, column, self._notes)

    def _guess(self, name: str, cells: Cells) -> Field:
        forced, markers = self._forced.get(name), self._converter.gaps.markers
        if forced == "category":
            return Field(name, forced)
        if isinstance(cells, Text) and cells.are_bare_numbers():
            return Field(name, "number", lenient=bool(forced))
        if not forced:
            return inference.likely_field(name, cells, markers)
        sample = {} if isinstance(cells, Numeric) else inference.filled_sample(cells, markers)
        unit = inference.commonest_unit(inference.unit_counts(sample))
        return Field(name, forced, unit=unit, lenient=True)

    def _learn(self, field: Field, cells: Cells, rows: Array) -> tuple[Field, Values]:
        name, converter = field.name, self._converter
        target, free = name == self.schema.target, name not in self._forced
        if field.kind == "category":
            field = inference.category_field(
                name, cells.coded, converter, target=target, forced=not free
            )
            return self._convert(field, cells, rows)
        values = converter.measured(cells, field)
        as_categories = Field(name, "category")
        if field.kind == "number" and free and not field.unit and not target:
            if inference.are_dates(name, values):
                return self._learn(Field(name, "date"), Numeric("number", values), rows)
            if inference.are_codes(name, cells, values):
                return self._learn(as_categories, cells, rows)
        if target and self._classes and free and inference.are_spelled_apart(cells, values):
            return self._learn(as_categories, cells, rows)
        odd = np.flatnonzero(np.isinf(values))
        if len(odd) and field.kind == "time":
            return self._learn(Field(name, "duration"), cells, rows)
        doubtful = len(odd) and free and not _other_unit(cells[odd[0]], field)
        if doubtful and inference.are_categories(name, cells, values, field.kind):
            if len(odd) < np.isfinite(values).sum():
                self._notes.add(
                    f"read {name!r} as categories, because not every cell is a {field.kind}:"
                    f" one is {cells[odd[0]]!r:.40}"
                )
            return self._learn(as_categories, cells, rows)
        values = self._without_odd(field, cells, values, rows)
        if np.isnan(values[0]) and np.isnan(values).all():
            return Field(name, "empty"), values
        field = inference.with_habits(field, cells, values, converter)
        if converter.dates.short_years.get(name):  # Their century is known only now.
            return self._convert(field, cells, rows)
        return field, values

    def _convert(self, field: Field, cells: Cells, rows: Array) -> tuple[Field, Values]:
        if field.kind == "category":
            return field, self._converter.categories(cells, field)
        return field, self._without_odd(field, cells, self._converter.measured(cells, field), rows)

    def _without_odd(self, field: Field, cells: Cells, values: Array, rows: Array) -> Array:
        """Refuse cells that are not of the column's kind, or take them as gaps where allowed."""
        if not np.count_nonzero(odd := np.isinf(values)):
            return values
        name, first, count = field.name, int(odd.argmax()), np.count_nonzero(odd)
        cell = str(as_text(cells[first])).strip()[:40]
        # A third answer beside yes and no is a new category, and those are allowed.
        new_answer = field.kind == "boolean" and name != self.schema.target
        if new_answer or field.lenient or self._forced.get(name) == "number":
            wanted = f"{field.kind} in {field.unit}" if field.unit else field.kind
            text = f"took cells of {name!r} that are not a {wanted} as missing"
            self._notes.rows(text, rows[odd])
            return np.where(odd, np.nan, values)
        more = f" ({count - 1:,} more like it)" if count > 1 else ""
        held, fixes = f"{field.kind}s", [f"set `missing` to {cell!r} to take it as a gap"]
        if unit := _other_unit(cell, field):
            held += f" in {field.unit!r}, not {unit!r}"
            fixes = ["name the column in `numeric` to take other units as gaps"]
        elif field.kind == "number" and numerals.proven_decimals(cell) == {","}:
            fixes.append("set `decimal`")
        if name in self._converter.dates.orders:
            fixes.append("set `date_order`")
        if not self.schema.fields:
            fixes.append("name the column in `categorical` or `drop`")
        raise InputError(
            f"row {rows[first]} has {cell!r} in column {name!r}, which holds {held}{more};"
            f" correct it, or {', or '.join(fixes)}"
        )


def _with_written(field: Field, cells: Cells, column: Values) -> Field:
    """Keep the spellings of the categories that a model knows by name."""
    if not isinstance(column, Coded) or column is cells.coded:
        return field
    read_as = np.full(len(cells.coded.distinct) + 1, -1)
    read_as[cells.coded.codes] = column.codes
    is_named = column.counts() >= (2 if len(column.distinct) > 32 else 1)
    written = (
        (text, column.distinct[code])
        for text, code in zip(cells.coded.distinct, read_as.tolist(), strict=False)
        if isinstance(text, str) and code >= 0 and is_named[code] and text != column.distinct[code]
    )
    return replace(field, written=tuple(sorted(written)))


def _in_turn(
    fields: Sequence[Field], step: Callable[[Field], tuple[Field, Values]]
) -> Iterator[tuple[str, tuple[Field, Values]]]:
    """Categories wait for numbers to show the gaps' spelling, and ambiguous dates for others."""
    waiting = []
    for field in fields:
        try:
            if field.kind != "category":
                yield field.name, step(field)
                continue
        except Ambiguous:
            pass
        waiting.append(field)
    yield from ((field.name, step(field)) for field in waiting)


def _read_ahead(columns: Collection[Cells]) -> None:
    """Share among the cores the work that long columns of text are about to need."""
    long = [cells for cells in columns if isinstance(cells, Text) and len(cells) > _PARALLEL_ROWS]
    if len(long) > 1:
        map_in_threads(Text.read_ahead, long, thread_count())


def _other_unit(cell: object, field: Field) -> str:
    """The unit of a cell, if the column has another."""
    words = {word(cell): 1} if field.unit and isinstance(cell, str) else {}
    unit = inference.commonest_unit(inference.unit_counts(words))
    return "" if unit == field.unit else unit
