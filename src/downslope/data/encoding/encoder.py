"""Learn from the training rows how any rows become numbers."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self, cast

import numpy as np

from downslope._checks import Array, InputError
from downslope.data.columns.cells import Coded
from downslope.data.columns.frames import RawColumns, array_columns, only_row
from downslope.data.columns.oddities import note_lone_value
from downslope.data.columns.typed import Table, TypedColumns
from downslope.data.encoding.features import CategoryFeature, NumberFeature
from downslope.data.encoding.inputs import FRAME, as_rows, default_names, read_frame, require_filled
from downslope.data.encoding.matrices import (
    Encoded,
    as_indicators,
    is_sparse,
    joined,
)
from downslope.data.encoding.one_row import RowEncoder
from downslope.data.encoding.ranges import Ranges, require_float32, surveyed_rows
from downslope.data.limits import MAX_ARRAY_COLUMNS, MAX_INDICATORS, require_few_columns
from downslope.data.names import quoted
from downslope.data.notes import Notes
from downslope.data.schema import Field, Schema

_BLOCK_ROWS = 2500  # are transposed at a time, while they are in the processor's cache
_TABLES = (Table, TypedColumns, RawColumns)


@dataclass(eq=False)
class Encoder:
    """Turns rows into numbers in the way that `Encoder.fit` learned from the training rows.

    `layout` is "dense" for a numeric array, which passes through untouched, "sparse" for a SciPy
    matrix, and "table" for anything that is read column by column, as `schema` says.
    """

    layout: str
    n_features: int
    schema: Schema = FRAME
    inputs: Sequence[str] = ()  # A table's columns in their order, identifiers included.
    matching: str = "position"  # Or "name"; or "label", if pandas' labels were not all text.
    numbers: Sequence[NumberFeature] = ()
    categories: Sequence[CategoryFeature] = ()
    ranges: Ranges = Ranges()  # noqa: RUF009

    def __post_init__(self) -> None:
        self.names = list(self.inputs) if self.matching == "name" else None
        self.number_width = sum(feature.width for feature in self.numbers)
        self.indicator_width = sum(feature.width for feature in self.categories)
        if self.indicator_width > MAX_INDICATORS:
            raise InputError(
                f"X has {self.indicator_width:,} categories in all; the limit is {MAX_INDICATORS:,}"
            )
        if self.layout == "dense":
            self.number_width = self.n_features
        elif self.layout == "sparse":
            self.indicator_width = self.n_features

    @classmethod
    def learn(cls, X: Any) -> tuple[Self, Any]:
        """Learn each column's kind, centre and categories, and return X as `typed` would."""
        rows, notes = as_rows(X), Notes()
        require_filled(rows)
        if isinstance(rows, Table | TypedColumns):
            typed = rows.columns if isinstance(rows, Table) else rows
            return cls._of_columns(typed, [f.name for f in typed.schema.features], "name"), typed
        if isinstance(rows, RawColumns):
            learned = cls._of_frame(rows, notes)
        else:
            learned = cls._of_matrix(rows, notes), rows
        notes.warn()
        return learned

    @classmethod
    def fit(cls, X: Any) -> Self:
        return cls.learn(X)[0]

    @classmethod
    def _of_matrix(cls, matrix: Any, notes: Notes) -> Self:
        width = matrix.shape[1]
        require_few_columns("X", width, MAX_ARRAY_COLUMNS)
        if is_sparse(matrix):
            return cls("sparse", width)
        surveyed = surveyed_rows(matrix)
        columns = list(np.ascontiguousarray(matrix[:: surveyed.step].T)) if surveyed else []
        for name, column in zip(default_names(len(columns)), columns, strict=True):
            note_lone_value(name, column, notes)
        return cls("dense", width, ranges=Ranges.of(columns))

    @classmethod
    def _of_frame(cls, frame: RawColumns, notes: Notes) -> tuple[Self, TypedColumns]:
        require_few_columns("X", frame.width)
        names = list(map(str, frame.labels or default_names(frame.width)))
        typed = read_frame(frame, names, notes, known=None)
        if identifiers := typed.schema.identifiers:
            notes.add(
                f"left out as identifiers: {quoted(identifiers)}; a categorical type keeps one"
            )
        named = all(isinstance(label, str) for label in frame.labels or ())
        matching = "position" if not frame.labels else "name" if named else "label"
        return cls._of_columns(typed, names, matching), typed

    @classmethod
    def _of_columns(cls, typed: TypedColumns, inputs: list[str], matching: str) -> Self:
        numbers, categories, measured = [], [], []
        for field in typed.schema.features:
            column = typed.values[field.name]
            if isinstance(column, Coded):
                categories.append(CategoryFeature.learn(field, column))
            else:
                require_float32(field.name, column, typed.row_numbers)
                numbers.append(NumberFeature.learn(field, column))
                measured.append(column)
        schema = replace(typed.schema, fields=tuple(typed.schema.features), target=None)
        ranges = Ranges.of(measured)
        return cls("table", len(inputs), schema, inputs, matching, numbers, categories, ranges)

    def transform(self, X: Any, threads: int | None = None) -> Encoded:
        """Encode rows. Frames and dicts are matched by name if the training rows had names.

        New categories, and values far outside the training range, give a `DataWarning`. Only
        pictures have a use for `threads`.
        """
        row = only_row(X) if self.matching == "name" else None
        if row and (encoded := self._row_encoder.encode(row)):
            return encoded
        rows, notes = self.typed(X), Notes()
        if not isinstance(rows, TypedColumns):
            if self.layout == "sparse":
                return as_indicators(rows)
            rows = rows.toarray() if is_sparse(rows) else rows
            self.ranges.survey(rows)
            return Encoded(rows, None)
        encoded = self._by_columns._encode(rows, notes)
        notes.warn()
        return as_indicators(encoded.numbers) if self.layout == "sparse" else encoded

    def typed(self, X: Any) -> Any:
        """Return X as `TypedColumns` of the model's kinds, or as a matrix if it is one."""
        rows, notes = as_rows(X), Notes()
        if not isinstance(rows, _TABLES):
            self._require_width(rows.shape[1])
            if self.layout != "table":
                return rows
            rows = array_columns(rows.toarray() if is_sparse(rows) else rows)
        typed = self._by_columns._typed(rows, notes)
        notes.warn()
        return typed

    @cached_property
    def _row_encoder(self) -> RowEncoder:
        return RowEncoder(self.schema, self.numbers, self.categories, self.ranges)

    @cached_property
    def centres(self) -> Array:
        """What is subtracted from each of a table's dense columns: nothing from a phase."""
        centres = np.zeros(self.number_width)
        centres[self._starts] = [number.centre for number in self.numbers]
        return centres

    @cached_property
    def _starts(self) -> Array:
        """Where each of `numbers` has its own value, before any phases."""
        return np.cumsum([0, *(number.width for number in self.numbers)])[:-1]

    @cached_property
    def _by_columns(self) -> "Encoder":
        """This encoder, or for a matrix's one, an equal that takes columns of numbers."""
        if self.layout == "table":
            return self
        names = default_names(self.n_features)
        return Encoder(
            "table",
            self.n_features,
            replace(FRAME, fields=tuple(Field(name, "number") for name in names)),
            names,
            numbers=[NumberFeature(name) for name in names],
            ranges=self.ranges if self.ranges.ends else Ranges([None] * len(names)),
        )

    def _require_width(self, width: int) -> None:
        if width != self.n_features:
            raise InputError(
                f"X has {width} features, but Downslope is expecting {self.n_features} features as"
                " input, as in training"
            )

    def _typed(self, rows: Table | TypedColumns | RawColumns, notes: Notes) -> TypedColumns:
        """Columns that are already of the model's kinds are not typed again."""
        known = self.schema
        if isinstance(rows, TypedColumns):
            if not known.kinds.items() <= rows.schema.kinds.items():
                raise InputError("X was not read with this model's schema")
            return rows
        if isinstance(rows, Table):
            if self.matching == "name" and set(rows.schema.fields).issuperset(known.fields):
                return rows.columns
            by_name = self.matching == "name" or self._are_labels(rows.schema.kinds)
            rows = rows.source if by_name else self._by_position(rows)
        names = list(map(str, rows.labels or ()))
        if not (self._are_labels(names) or (self.matching == "name" and rows.labels is not None)):
            self._require_width(rows.width)
            if len(set(names)) < len(names):
                raise InputError("X has duplicate columns; give each its own name")
            names = list(self.inputs)
        return read_frame(rows, names, notes, known=known)

    def _by_position(self, table: Table) -> RawColumns:
        names = [name for name in table.schema.kinds if name != table.schema.target]
        if len(names) != self.n_features:
            raise InputError(
                f"the model learned from an array of {self.n_features} unnamed columns or"
                f" pixels, so the table must have just those, in order; it has {len(names)}"
            )
        return table.as_columns(names, [self.schema.kinds.get(n, "") for n in self.inputs])

    def _are_labels(self, names: Iterable[str]) -> bool:
        return self.matching == "label" and set(names).issuperset(self.schema.kinds)

    def _encode(self, typed: TypedColumns, notes: Notes) -> Encoded:
        numbers, rows = self._dense(typed, notes), typed.row_numbers
        blocks = [
            c.indicators(cast(Coded, typed.values[c.name]), rows, notes) for c in self.categories
        ]
        return Encoded(numbers, joined(blocks) if blocks else None)

    def _dense(self, typed: TypedColumns, notes: Notes) -> Array:
        rows, values = typed.row_numbers, cast(dict[str, Array], typed.values)
        columns = []
        for number in self.numbers:
            columns.append(values[number.name])
            if number.cycles:
                columns += number.phases(columns[-1])
        matrix, far = np.empty((len(rows), len(columns)), np.float32), set[int]()
        for top in range(0, len(rows) if columns else 0, _BLOCK_ROWS):
            block = np.array([column[top : top + _BLOCK_ROWS] for column in columns], float)
            ends = np.array([np.fmin.reduce(block, axis=1), np.fmax.reduce(block, axis=1)])
            far.update(self.ranges.passed_by(ends.take(self._starts, axis=1)))
            block -= self.centres[:, None]
            with np.errstate(over="ignore"):  # It is refused below.
                matrix[top : top + _BLOCK_ROWS] = block.T
        for position in sorted(far):
            name = self.numbers[position].name
            require_float32(name, values[name], rows)
            self.ranges.note(position, name, values[name], rows, notes)
        return matrix
