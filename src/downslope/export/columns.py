"""A table's raw columns to the numbers and sparse entries that its encoder makes of them."""

import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from downslope._checks import Array, InputError
from downslope.data.columns.cells import Coded
from downslope.data.columns.conversion import Converter
from downslope.data.encoding import Encoder, Indicators
from downslope.data.encoding.features import CategoryFeature
from downslope.data.names import quoted
from downslope.data.notes import Notes
from downslope.data.options import ReadOptions
from downslope.data.schema import Field
from downslope.data.spelling.words import TRUTH
from downslope.export import codes, dates
from downslope.export.entries import Entries
from downslope.export.graph import OnnxGraph
from downslope.export.operators import take
from downslope.export.strings import looked_up
from downslope.export.symbols import Symbol

_ABOUT = {
    "number": "a number",
    "empty": "a number, which is not used",
    "duration": "a number of seconds",
    "boolean": "true or false, yes or no, 1 or 0",
    "category": "a category",
    **{kind: f"a {kind} such as {example}" for kind, example in dates.EXAMPLES.items()},
}
_NUMERIC_KINDS = ("number", "empty", "duration")
_MIXED_CASE_GAPS = ("NaN", "NaT")
_UNSEEN = "\ufffd a text that no column has held \ufffd"


class TableInputs:
    """Gives `graph` an input for each of the encoder's columns."""

    def __init__(self, graph: OnnxGraph, encoder: Encoder) -> None:
        self._encoder, schema = encoder, encoder.schema
        self._converter = Converter(ReadOptions(), schema, schema)
        self._fields = {field.name: field for field in schema.fields}
        self._inputs = {name: _input(graph, field) for name, field in self._fields.items()}
        self._gap_markers = [*self._converter.gaps.markers, *schema.missing, *_MIXED_CASE_GAPS]

    def numbers(self) -> Any:
        """The dense columns, or None if there are none."""
        columns = []
        for feature in self._encoder.numbers:
            values = self._measured(self._fields[feature.name])
            columns += [values, *(phase.astype(float) for phase in dates.phases(feature, values))]
        if not columns:
            return None
        return (np.stack(columns, axis=1) - self._encoder.centres).astype(np.float32)

    def entries(self, known_text_only: bool) -> Entries | None:
        """The sparse columns, or None if there are none."""
        features, width = self._encoder.categories, self._encoder.indicator_width
        names = [feature for feature in features if feature.vocabulary and not _is_code(feature)]
        _require_no_text(names, known_text_only)
        if not width:
            return None
        ones: list[Any] = []  # for each entry whose value is 1, its column in each row
        several: list[tuple[Any, Any]] = []  # columns and values, with several in each row
        first = 0
        for feature in features:
            given, is_code = self._inputs[feature.name], _is_code(feature)
            own = replace(feature, vocabulary=None) if is_code else feature
            texts, columns, values = self._entries_by_text(own)
            columns = np.where(values, first + columns, width)
            if own.vocabulary:
                several.append(_rows_for(given, texts, columns, values))
            else:
                *known, unseen = columns[:, 0].tolist()
                ones.append(looked_up(given, texts, known, unseen))
            if feature.vocabulary and is_code:
                places = codes.prefix_places(given, self._is_gap(feature.name), feature.vocabulary)
                prefixes = np.where(places < 0, width, first + own.width + places)
                ones += [prefixes[:, length] for length in range(prefixes.shape[1])]
            first += feature.width
        if ones:
            stacked = np.stack(ones, axis=1)
            several.append((stacked, np.full_like(stacked, 1, np.float32)))
        joined: list[Any] = [np.concatenate(parts, axis=1) for parts in zip(*several, strict=True)]
        return Entries(joined[0], joined[1] if names else None, width)

    def _measured(self, field: Field) -> Any:
        given: Any = self._inputs[field.name]
        if field.kind == "empty":
            return np.full_like(given, np.nan)
        if field.kind == "boolean":
            texts = _spellings(TRUTH)
            answers = self._converter.measured(_column(texts), field)
            table = np.append(np.where(np.isfinite(answers), answers, np.nan), np.nan)
            return take(table, looked_up(given, texts, range(len(texts)), len(texts)))
        if field.kind in dates.EXAMPLES:
            return dates.seconds_of(given, self._is_gap(field.name), field.kind)
        for sentinel in self._converter.gaps.sentinels if field.kind == "number" else ():
            given = np.where(given == sentinel, np.nan, given)
        return given

    def _is_gap(self, name: str) -> Any:
        texts = _spellings(self._gap_markers)
        gaps = self._converter.categories(_column(texts), self._fields[name]).codes < 0
        return looked_up(self._inputs[name], texts, gaps.astype(int).tolist(), 0).astype(bool)

    def _entries_by_text(self, feature: CategoryFeature) -> tuple[list[str], Array, Array]:
        """Texts, and a row of columns and one of values for each. The last rows are a new text's.

        ONNX cannot tidy a string, so the encoder is asked here about each likely spelling.
        """
        texts = _spellings([*feature.categories, *self._gap_markers])
        cells = self._converter.categories(_column([*texts, _UNSEEN]), self._fields[feature.name])
        found = feature.indicators(cells, np.arange(len(texts) + 1), Notes())
        columns, values = _padded(found)
        values[-1, int(feature.rare) :] = 0  # It has the rare slot, but not the stand-in's terms.
        return texts, columns, values


def _padded(indicators: Indicators) -> tuple[Array, Array]:
    """The columns and the values of each row's entries, with zeros after its last."""
    starts, columns, values, _ = indicators
    lengths = np.diff(starts)
    present = np.arange(lengths.max(initial=1)) < lengths[:, None]
    padded = np.zeros(present.shape, np.int64), np.zeros(present.shape, np.float32)
    padded[0][present], padded[1][present] = columns, values
    return padded


def _rows_for(given: Symbol, texts: list[str], columns: Array, values: Array) -> tuple[Any, Any]:
    """Each text's row of both tables. The spellings of a name share one in the file."""
    both = np.c_[columns, values]
    _, kept, rows = np.unique(both, return_index=True, return_inverse=True, axis=0)
    *known, unseen = rows.ravel().tolist()
    places = looked_up(given, texts, known, unseen)
    return take(columns[kept], places), take(values[kept], places)


def _input(graph: OnnxGraph, field: Field) -> Symbol:
    is_numeric = field.kind in _NUMERIC_KINDS
    unit = ", as a fraction" if field.unit == "%" else f", in {field.unit}" if field.unit else ""
    about = f"{_ABOUT[field.kind]}{unit}; {'NaN' if is_numeric else 'empty'} for a gap"
    return Symbol.input(graph, field.name, float if is_numeric else str, about=about)


def _is_code(feature: CategoryFeature) -> bool:
    """Whether it is read by prefixes that the file can find."""
    is_code = feature.vocabulary is not None and feature.vocabulary.is_code
    return is_code and all(re.fullmatch(codes.PLAIN, name) for name in feature.categories)


def _require_no_text(texts: list[CategoryFeature], known_text_only: bool) -> None:
    if free := [feature.name for feature in texts if feature.is_open]:
        raise InputError(
            f"the model reads {quoted(free)} as free text, which ONNX's standard operators cannot"
            " split into letters and words; to export it, train without such columns"
        )
    if texts and not known_text_only:
        raise InputError(
            f"the model reads rare and new categories of {quoted([f.name for f in texts])} by their"
            " spelling, which ONNX's standard operators cannot do; set `known_text_only` for a file"
            " that takes them all as one rare category, or train without such columns"
        )


def _spellings(names: Iterable[str]) -> list[str]:
    """As they are, in each case, padded, and as a whole number that became a float."""
    cases: tuple[Callable[[str], str], ...] = (str.lower, str.upper, str.title, str.capitalize)
    found: set[str] = set()
    for name in names:
        found.update([name, f" {name}", f"{name} "], (case(name) for case in cases))
        if name.lstrip("-").isdigit():
            found.update([f"{name}.0", name.lstrip("0") or "0"])
    # A string in ONNX is UTF-8, which has no lone surrogates.
    return sorted(text for text in found if text == text.encode(errors="ignore").decode())


def _column(texts: list[str]) -> Coded:
    return Coded(np.arange(len(texts)), texts)
