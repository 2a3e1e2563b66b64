"""A table's raw columns to the numbers and sparse entries that its encoder makes of them."""

import re
from collections.abc import Callable
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np

from downslope._checks import Array, InputError
from downslope.data.columns.cells import Coded
from downslope.data.columns.conversion import Converter
from downslope.data.encoding import Encoder
from downslope.data.encoding.features import CategoryFeature
from downslope.data.encoding.matrices import padded
from downslope.data.names import quoted
from downslope.data.notes import Notes
from downslope.data.options import ReadOptions
from downslope.data.schema import Field
from downslope.data.spelling.words import TRUTH
from downslope.export import codes, dates
from downslope.export.entries import Entries
from downslope.export.graph import OnnxGraph
from downslope.export.operators import take
from downslope.export.patterns import any_word
from downslope.export.strings import looked_up, matches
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
_FULL_WIDTH = {point: point + 0xFEE0 for point in range(ord("!"), ord("~") + 1)}
_UNSEEN = "\ufffd a text that no column has held \ufffd"


class TableInputs:
    """Gives `graph` an input for each of the encoder's columns."""

    def __init__(self, graph: OnnxGraph, encoder: Encoder) -> None:
        self._encoder, schema = encoder, encoder.schema
        self._converter = Converter(ReadOptions(), schema, schema)
        self._fields = {field.name: field for field in schema.fields}
        self._inputs = {name: _input(graph, field) for name, field in self._fields.items()}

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
        names = [f for f in features if f.vocabulary and not self._is_code(f)]
        _require_no_text(names, known_text_only)
        if not width:
            return None
        ones: list[Any] = []  # for each entry whose value is 1, its column in each row
        several: list[tuple[Any, Any]] = []  # columns and values, with several in each row
        first = 0
        for feature in features:
            is_code = self._is_code(feature)
            own = replace(feature, vocabulary=None) if is_code else feature
            texts, columns, values = self._entries_by_text(own)
            columns = np.where(values, first + columns, np.int64(width))
            if own.vocabulary:  # The spellings of a name share one row of both tables in the file.
                both = np.c_[columns, values]
                _, kept, rows = np.unique(both, return_index=True, return_inverse=True, axis=0)
                places = self._looked_up(feature.name, texts, rows.ravel())
                several.append((take(columns[kept], places), take(values[kept], places)))
            else:
                ones.append(self._looked_up(feature.name, texts, columns[:, 0]))
            if feature.vocabulary and is_code:
                given, is_gap = self._inputs[feature.name], self._is_gap(feature.name)
                places = codes.prefix_places(given, is_gap, feature.vocabulary)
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
            words = list(TRUTH)
            answers = self._converter.measured(_column(words), field)
            no, yes = (matches(given, any_word(compress(words, answers == n))) for n in (0, 1))
            return np.where(yes | no, yes.astype(float), np.nan)
        if field.kind in dates.EXAMPLES:
            return dates.seconds_of(given, self._is_gap(field.name), field.kind)
        for sentinel in self._converter.gaps.sentinels if field.kind == "number" else ():
            given = np.where(given == sentinel, np.nan, given)
        return given

    def _is_gap(self, name: str) -> Any:
        markers = list(self._converter.gaps.markers)
        markers += [f"{marker}.0" for marker in markers if marker.lstrip("-").isdigit()]
        are_gaps = self._converter.categories(_column(markers), self._fields[name]).codes < 0
        return matches(self._inputs[name], any_word(compress(markers, are_gaps)))

    def _is_code(self, feature: CategoryFeature) -> bool:
        """Whether it is read by prefixes that the file can find."""
        if not (feature.vocabulary and feature.vocabulary.is_code):
            return False
        return all(map(re.compile(codes.readable()).fullmatch, self._known_texts(feature)))

    def _known_texts(self, feature: CategoryFeature) -> list[str]:
        """The categories, and the ways in which training spelled them."""
        return [*feature.categories, *(text for text, _ in self._fields[feature.name].written)]

    def _entries_by_text(self, feature: CategoryFeature) -> tuple[list[str], Array, Array]:
        """Texts, and a row of columns and one of values for each, for a gap, and for a new text.

        ONNX cannot tidy a string, so the encoder is asked here about each likely spelling.
        """
        texts = _spellings(self._known_texts(feature))
        count = len(texts)
        cells = Coded(np.r_[:count, -1, count], [*texts, _UNSEEN])
        named = self._converter.categories(cells, self._fields[feature.name])
        columns, values = padded(feature.indicators(named, np.arange(len(cells)), Notes()))
        values[-1, int(feature.rare) :] = 0  # A new text has the rare slot, but no known terms.
        return texts, columns, values

    def _looked_up(self, name: str, texts: list[str], answers: Array) -> Any:
        """`answers` has one for each of `texts`, then one for a gap, and one for any other text."""
        *known, gap, unseen = answers.tolist()
        found = looked_up(self._inputs[name], texts, known, unseen)
        if gap == unseen:
            return found
        return np.where((found == unseen) & self._is_gap(name), gap, found)


def _input(graph: OnnxGraph, field: Field) -> Symbol:
    is_numeric = field.kind in _NUMERIC_KINDS
    unit = ", as a fraction" if field.unit == "%" else f", in {field.unit}" if field.unit else ""
    about = f"{_ABOUT[field.kind]}{unit}; {'NaN' if is_numeric else 'empty'} for a gap"
    return Symbol.input(graph, field.name, float if is_numeric else str, about=about)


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


def _spellings(names: list[str]) -> list[str]:
    """As they are, in each case, padded, in full width, and for a whole number as a float."""
    cases: tuple[Callable[[str], str], ...] = (str.lower, str.upper, str.title, str.capitalize)
    found = {""}  # A column may have no categories, but a look-up needs a key.
    for name in names:
        found.update([name, f" {name}", f"{name} ", name.translate(_FULL_WIDTH)])
        found.update(case(name) for case in cases)
        if name.lstrip("-").isdigit():
            found.update([f"{name}.0", name.lstrip("0") or "0"])
    # A string in ONNX is UTF-8, which has no lone surrogates.
    return sorted(text for text in found if text == text.encode(errors="ignore").decode())


def _column(texts: list[str]) -> Coded:
    return Coded(np.arange(len(texts)), texts)
