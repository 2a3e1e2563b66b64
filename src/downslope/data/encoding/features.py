"""What is learned about one typed column, and how it becomes numbers or category slots."""

import math
import zlib
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from downslope._checks import Array, InputError
from downslope.data.columns.cells import Coded
from downslope.data.columns.values import MANY_CATEGORIES
from downslope.data.encoding.matching import CategoryMatcher
from downslope.data.encoding.matrices import Indicators, joined, one_hot, take_rows
from downslope.data.encoding.text import Vocabulary
from downslope.data.limits import MAX_CATEGORIES
from downslope.data.notes import Notes
from downslope.data.schema import Field
from downslope.data.spelling.dates import DAY
from downslope.data.spelling.words import category_name

_REMEMBERED_RARE = 20_000  # More checksums than this would swell the model's file.
_FEW_ROWS = 20  # A category with fewer teaches little by itself.
_TEXT_SHARE = 0.03  # With this share of the rows in such categories, their spelling is read too.
_OPEN_SHARE = 0.1  # With this share of the rows in a category of their own, new ones are expected.
PERIODS = {"year": 365.2425 * DAY, "week": 7 * DAY, "day": DAY}
_CYCLES = {"date": tuple(PERIODS), "time": ("day",)}
_STEADY_PHASE = 0.99  # The mean of unit vectors is this long if they lie within about 8° of it.
_NO_SLOT = -1


@dataclass(frozen=True)
class NumberFeature:
    """A column of any kind but "category": its value less `centre`, then its phase in `cycles`."""

    name: str
    centre: float = 0.0
    cycles: tuple[str, ...] = ()

    @classmethod
    def learn(cls, field: Field, values: Array) -> Self:
        present = values[~np.isnan(values)].astype(np.float64, copy=False)
        if not len(present):
            return cls(field.name)
        cycles = tuple(cycle for cycle in _CYCLES.get(field.kind, ()) if _varies(present, cycle))
        return cls(field.name, _median(present), cycles)

    @property
    def width(self) -> int:
        return 1 + 2 * len(self.cycles)

    def phases(self, seconds: Array) -> list[Array]:
        """Return a sine and a cosine for each cycle."""
        angles = [_angle(seconds, cycle) for cycle in self.cycles]
        return [wave(angle) for angle in angles for wave in (np.sin, np.cos)]


@dataclass(frozen=True)
class CategoryFeature:
    """A slot for each of `categories`, then one for gaps if `missing`, then the rest if `rare`.

    After those comes one for each term of the `vocabulary`, through which a rare or new category
    shares what is learned of those that are spelled like it.
    """

    name: str
    categories: tuple[str, ...]
    missing: bool
    rare: bool
    # Checksums tell the rare categories from new ones. None if there were too many to keep.
    rare_checksums: frozenset[int] | None
    vocabulary: Vocabulary | None = None
    is_open: bool = False  # whether new categories are the rule, as new sentences are
    # Models of formats 1 and 2 took a gap for the category "None", if training had no gaps.
    gaps_are_none: bool = True

    @classmethod
    def learn(cls, field: Field, column: Coded) -> Self:
        counts = column.counts()
        least = 2 if np.count_nonzero(counts) > MANY_CATEGORIES else 1
        kept = [column.distinct[code] for code in np.flatnonzero(counts >= least).tolist()]
        if len(kept) > MAX_CATEGORIES:
            raise InputError(
                f"column {field.name!r} has {len(kept):,} repeated categories; the limit is"
                f" {MAX_CATEGORIES:,}. Drop it, or group its values"
            )
        rare = np.flatnonzero((counts > 0) & (counts < least)).tolist()
        checksums = (_checksum(column.distinct[code]) for code in rare)
        vocabulary = None
        if least > 1 and counts[counts < _FEW_ROWS].sum() >= _TEXT_SHARE * counts.sum():
            seen = sorted(column.distinct[code] for code in np.flatnonzero(counts).tolist())
            vocabulary = Vocabulary.learn(seen) or None
        return cls(
            field.name,
            tuple(sorted(kept)),
            missing=bool(counts.sum() < len(column)),
            rare=bool(rare),
            rare_checksums=frozenset(checksums) if len(rare) <= _REMEMBERED_RARE else None,
            vocabulary=vocabulary,
            is_open=bool(vocabulary and len(rare) >= _OPEN_SHARE * counts.sum()),
            gaps_are_none=False,
        )

    @property
    def width(self) -> int:
        return self._slot_count + len(self.vocabulary or ())

    @property
    def _slot_count(self) -> int:
        return len(self.categories) + self.missing + self.rare

    def indicators(self, column: Coded, rows: Array, notes: Notes) -> Indicators:
        """Return each row's slot and terms."""
        own = one_hot(self._slots(column, rows, notes), self._slot_count)
        if self.vocabulary is None:
            return own
        # Some rows of a larger table still list all of its texts. A gap's code, -1, sorts first.
        used, codes = np.unique(column.codes, return_inverse=True)
        texts = [column.distinct[code] if code >= 0 else "" for code in used.tolist()]
        return joined([own, take_rows(self.vocabulary.encode(texts), codes)])

    def _slots(self, column: Coded, rows: Array, notes: Notes) -> Array:
        """Return each row's slot, or -1 for a row that has none."""
        slots = [self._slot_of.get(name) for name in column.distinct]
        if None in slots:
            self._place_unknown(slots, column, rows, notes)
        slots.append(len(self.categories) if self.missing else None)
        if not self.missing and "None" in self._slot_of:
            if self.gaps_are_none:
                slots[-1] = self._slot_of["None"]
            else:
                text = (
                    f"{self.name!r} has gaps, which are not its category 'None'; pandas turns that"
                    " into a gap unless it reads with keep_default_na=False"
                )
                notes.rows(text, rows[column.codes < 0])
        lookup = [_NO_SLOT if slot is None else slot for slot in slots]
        return np.array(lookup, np.int32).take(column.codes)

    @cached_property
    def _slot_of(self) -> dict[str, int]:
        return {category: slot for slot, category in enumerate(self.categories)}

    @cached_property
    def _for_text(self) -> CategoryMatcher:
        return CategoryMatcher(self.categories, typed=False)

    @cached_property
    def _for_typed(self) -> CategoryMatcher:
        return CategoryMatcher(self.categories, typed=True)

    def _place_unknown(
        self, slots: list[int | None], column: Coded, rows: Array, notes: Notes
    ) -> None:
        """Fill in the slots of names that are no category: that of one meant, or the rare one."""
        are_values = column.by_value.issuperset(column.distinct)
        if are_values and not self.rare and self._for_typed.knows_only_words:
            raise InputError(
                f"column {self.name!r} held categories such as {self.categories[0]!r:.40} in"
                " training, but now holds numbers, booleans or dates"
            )
        rare_slot = self._slot_count - 1 if self.rare else None
        checksums, respelled, new = self.rare_checksums, [], []
        for code, name in enumerate(column.distinct):
            if slots[code] is not None:
                continue
            slots[code] = rare_slot
            if checksums and _checksum(name) in checksums:
                continue
            typed = name in column.by_value
            meant = (self._for_typed if typed else self._for_text).meant_by(name)
            if len(meant) == 1:
                slots[code] = self._slot_of[meant[0]]
                if not typed and category_name(meant[0]) != name:
                    respelled.append(code)
            elif meant and typed:
                raise InputError(
                    f"column {self.name!r} holds {name}, which could be any of {meant}; pass it as"
                    " text"
                )
            elif checksums is not None and not self.is_open:
                new.append(code)
        for codes, text in (
            (respelled, f"matched categories of {self.name!r} despite their spelling"),
            (new, f"{self.name!r} has new categories, which the model has not learned"),
        ):
            if codes and len(at := np.flatnonzero(np.isin(column.codes, codes))):
                notes.rows(text, rows[at], f"{column[at[0]]!r:.40}")


def _checksum(name: str) -> int:
    return zlib.crc32(name.encode(errors="surrogatepass"))


def _median(values: Array) -> float:
    """Reorders `values`. One partition is several times faster than the two in np.median."""
    middle = len(values) // 2
    values.partition(middle)
    below = values[middle] if len(values) % 2 else values[:middle].max()
    return float(below / 2 + values[middle] / 2)


def _angle(seconds: Array, cycle: str) -> Array:
    turns = seconds / PERIODS[cycle]
    angle: Array = ((turns - np.floor(turns)) * math.tau).astype(np.float32)
    return angle


def _varies(seconds: Array, cycle: str) -> bool:
    """Whether values go round a cycle. A mere drift, as of 1 January by leap years, does not."""
    angle = _angle(seconds, cycle)
    means = (part.mean(dtype=np.float64) for part in (np.sin(angle), np.cos(angle)))
    return math.hypot(*means) < _STEADY_PHASE
