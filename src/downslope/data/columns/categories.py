"""Columns of categories: their names, which of them are gaps, and slips in their spelling."""

import unicodedata
from dataclasses import replace

import numpy as np

from downslope.data.columns.cells import Coded
from downslope.data.columns.gaps import Gaps
from downslope.data.columns.values import MANY_CATEGORIES, MANY_VALUES, as_text, measure
from downslope.data.notes import Notes
from downslope.data.schema import Field
from downslope.data.spelling import words
from downslope.data.spelling.words import DOUBTFUL_MARKERS, GAP_MARKERS, SPECIAL, loose_name, word

_CLASS_SHARE = 0.05  # A class holds more of the rows than slips in labelling do.
_COMPARED_CATEGORIES = 10_000  # More are keys or sentences, which are not sorted or mended.
_SLIP_SHARE = 0.2  # A spelling more common than this, beside its twin, may mean something else.
_SHORTEST_WORD = 3  # Case tells short codes apart, as Co and CO.


class CategoryReader:
    """Takes any column. The classes of the `target` lose only their padding, so none merge."""

    def __init__(self, gaps: Gaps, target: str | None) -> None:
        self._gaps, self._target = gaps, target

    def learn(self, cells: Coded, name: str, forced: bool, notes: Notes) -> tuple[Field, Coded]:
        """Return a field of categories, or else one of booleans or an empty one, and the names."""
        is_target, names = name == self._target, self._names(cells, name)
        special = _special(names)
        markers = {text for text in special if text.lower() not in self._gaps.own_markers}
        kept = {text for text in markers if text.lower() not in GAP_MARKERS}
        # "None" is a gap if it marks gaps among the table's numbers, and nothing else does here.
        doubtful = sorted({text.lower() for text in kept} & DOUBTFUL_MARKERS & self._gaps.seen)
        if doubtful and not is_target and kept == markers and cells.codes.min() >= 0:
            kept = {text for text in kept if text.lower() != doubtful[0]}
        if len(names) <= MANY_VALUES + len(markers):
            answers = {word(text) for text in names if text in kept or text not in special}
            if not answers or (not forced and words.are_truths(answers)):
                return Field(name, "boolean" if answers else "empty"), cells
        for marker in markers - kept:
            is_class = is_target and marker == "NA" and (forced or self._is_class(cells, names))
            if is_class or _is_name(marker, names, special):
                kept.add(marker)
        field = Field(name, "category", verbatim=tuple(sorted(kept)))
        column = self._coded(cells, names, special, field)
        if is_target:
            return field, column
        slips = {} if forced or cells.stored else _slips(name, column, notes)
        if slips or names is not cells.distinct:
            field = replace(field, written=_written(cells, names, slips, column))
        return field, self._coded(cells, names, special, field) if slips else column

    def read(self, cells: Coded, field: Field) -> Coded:
        """Return a column as codes into distinct tidy names, with -1 for every kind of gap."""
        names = self._names(cells, field.name)
        return self._coded(cells, names, _special(names), field)

    def _names(self, cells: Coded, column: str) -> list[str]:
        """Each distinct cell as a category, with "" for a gap."""
        if set(map(type, cells.distinct)) <= {str} and words.are_category_names(cells.distinct):
            return cells.distinct
        name = words.class_name if column == self._target else words.category_name
        return [name(as_text(cell) or "") for cell in cells.distinct]

    def _coded(self, cells: Coded, names: list[str], special: set[str], field: Field) -> Coded:
        """Few names are put in order, so that their codes do not depend on the source."""
        is_few = len(names) <= _COMPARED_CATEGORIES
        is_tidy = names is cells.distinct and not (special or field.written or self._gaps.missing)
        # An Arrow dictionary may hold a value twice.
        if is_tidy and (names == sorted(set(names)) if is_few else not cells.stored):
            return cells
        # Models of format 1 kept " a" apart from "a", by listing it as verbatim.
        known = {text: text for text in field.verbatim} | dict(field.written)
        gaps = self._gaps.markers - (set(map(word, field.verbatim)) - self._gaps.own_markers)
        found, by_value = [], set()
        for cell, name in zip(cells.distinct, names, strict=True):
            if isinstance(cell, str):
                name = known.get(cell, name)
            elif measure(cell)[0] not in ("text", "empty"):
                by_value.add(name)
            is_gap = unicodedata.normalize("NFKC", name).lower() in gaps or not (name or cell == "")
            found.append(None if is_gap else name)
        distinct = [name for name in dict.fromkeys(found) if name is not None]
        distinct = sorted(distinct) if is_few else distinct
        code_of = {name: code for code, name in enumerate(distinct)}
        codes = cells.spread(
            [-1 if name is None else code_of[name] for name in found], -1, np.int32
        )
        return Coded(codes, distinct, cells.stored, frozenset(by_value))

    def _is_class(self, cells: Coded, names: list[str]) -> bool:
        """Whether NA is a class: no gap is spelled so, and it is common or beside gaps."""
        is_common = (
            cells.spread([name == "NA" for name in names], False, bool).mean() >= _CLASS_SHARE
        )
        return "na" not in self._gaps.seen and bool(is_common or cells.codes.min() < 0)


def _special(names: list[str]) -> set[str]:
    """The names that could pass for gaps or totals."""
    if SPECIAL.isdisjoint(map(str.lower, names)):
        return set()
    return {name for name in names if name.lower() in SPECIAL}


def _is_name(marker: str, names: list[str], special: set[str]) -> bool:
    """Whether a gap's marker looks like its neighbours: NA by ZA and BW, Na by Cl, Nan by Ann."""
    if marker not in ("NA", "na", "Na", "Nan"):
        return False
    others = set(names) - special
    if marker.istitle():
        return any(map(str.istitle, others))
    codes = [o for o in others if len(o) <= 5 and o.isascii() and o.isupper() == marker.isupper()]
    longest = 5 if marker == "NA" else 2
    alike = [code for code in codes if 2 <= len(code) <= longest]
    return 5 * len(codes) >= 4 * len(others) and 2 * len(alike) > len(others)


def _slips(name: str, column: Coded, notes: Notes) -> dict[str, str]:
    """Map a rare "PARIS" or "Paris." to the common "Paris", and note any twins that remain."""
    names = column.distinct
    if len(names) > _COMPARED_CATEGORIES or len(set(map(loose_name, names))) == len(names):
        return {}
    counts = dict(zip(names, column.counts().tolist(), strict=True))
    commonest: dict[str, str] = {}
    slips: dict[str, str] = {}
    twins: dict[str, str] = {}
    for text in sorted(names, key=lambda text: -counts[text]):
        if (usual := commonest.setdefault(key := loose_name(text), text)) != text:
            is_slip = len(key) >= _SHORTEST_WORD and counts[text] <= _SLIP_SHARE * counts[usual]
            (slips if is_slip else twins)[text] = usual
    for text, usual in list(slips.items())[:1]:
        notes.add(
            f"in {name!r}, took rare spellings such as {text!r:.40} for {usual!r:.40};"
            " `categorical` keeps them apart"
        )
    for text, usual in list(twins.items())[:1]:
        notes.add(f"{name!r} has both {text!r:.40} and {usual!r:.40}, which are kept apart")
    return slips


def _written(
    cells: Coded, names: list[str], slips: dict[str, str], column: Coded
) -> tuple[tuple[str, str], ...]:
    """The other spellings of the categories that a model knows by name, so not of sentences."""
    named = set(column.distinct)
    if len(named) > MANY_CATEGORIES:
        named = {column.distinct[code] for code in np.flatnonzero(column.counts() > 1).tolist()}
    pairs = zip(cells.distinct, map(slips.get, names, names), strict=True)
    return tuple(
        sorted({(str(t), n) for t, n in pairs if isinstance(t, str) and t != n and n in named})
    )
