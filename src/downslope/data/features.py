"""What is learned about one column, and how its cells become numbers or category slots."""

import datetime as dt
import math
import unicodedata
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from downslope._checks import Array
from downslope.data.cells import ZONED, Cells, Coded, Measured, measure
from downslope.data.limits import MAX_CATEGORIES
from downslope.data.markers import GAP_MARKERS, MISSING_MARKERS

MANY_CATEGORIES = 32
_PERIODS = {"year": 365.2425 * 86400, "week": 7 * 86400.0, "day": 86400.0}
_CYCLES = {"datetime": tuple(_PERIODS), ZONED: tuple(_PERIODS), "time": ("day",)}
_QUANTITIES = ("number", "boolean")
_LARGEST = float(np.finfo(np.float32).max)
_NO_SLOT = -1


@dataclass(frozen=True)
class Column:
    """One input column as the encoder learned it.

    `kind` is "number", "boolean", "datetime", "zoned datetime", "duration", "time", "category", or
    "empty" for one that had no values. A category's slots are its `categories` in order, then one
    for gaps if `missing`, then one for everything else if `rare`.
    """

    name: str
    kind: str
    categories: tuple[str, ...] = ()
    missing: bool = False
    rare: bool = False
    centre: float = 0.0
    cycles: tuple[str, ...] = ()

    @property
    def width(self) -> int:
        """How many numbers, or for a category how many slots, the column becomes."""
        if self.kind == "category":
            return len(self.categories) + self.missing + self.rare
        return 1 + 2 * len(self.cycles)

    def numbers(self, cells: Cells) -> list[Array]:
        """Return the centred values, then a sine and a cosine for each cycle, all in float32."""
        values = self._values(cells)
        _require_in_range(values)
        centred = np.empty(len(values), np.float32)
        np.subtract(values, self.centre, out=centred, dtype=np.float64, casting="same_kind")
        parts: list[Array] = [centred]
        for cycle in self.cycles:
            angle = _angle(values, cycle)
            parts += [np.sin(angle), np.cos(angle)]
        return parts

    def slots(self, cells: Cells, first: int) -> Array:
        """Return each row's slot, counted from `first`, or -1 for a row that has none."""
        if isinstance(cells, Measured):
            cells = self._as_categories(cells)
        # pandas reads the category "None" as a gap, unless it is told not to.
        gap = len(self.categories) if self.missing else self._slot_of.get("None", _NO_SLOT)
        other = self.width - 1 if self.rare else _NO_SLOT
        labels = map(self._known_label, cells.distinct)
        slots = [gap if label is None else self._slot_of.get(label, other) for label in labels]
        lookup = [slot if slot == _NO_SLOT else first + slot for slot in [*slots, gap]]
        return np.array(lookup, np.int32).take(cells.codes)

    @cached_property
    def _slot_of(self) -> dict[str, int]:
        return {category: slot for slot, category in enumerate(self.categories)}

    @cached_property
    def _spellings(self) -> dict[tuple[str, float], list[str]]:
        """The categories that read as each number, boolean or date: "01" and "1.0" both as 1."""
        spellings: dict[tuple[str, float], list[str]] = {}
        for category in self.categories:
            if (reading := _read_text(category))[0] not in ("text", "empty"):
                spellings.setdefault(reading, []).append(category)
        return spellings

    def _known_label(self, value: object) -> str | None:
        label = _label(value)
        if label is None or label in self._slot_of:
            return label
        if isinstance(value, str):  # Perhaps training read it without padding, or as a gap.
            bare = label.strip()
            return None if bare not in self._slot_of and bare.lower() in GAP_MARKERS else bare
        return self._spelling(*measure(value)) or label

    def _spelling(self, kind: str, size: float) -> str | None:
        found = self._spellings.get((kind, size), [])
        if len(found) > 1:
            raise ValueError(f"holds {size:g}, which could be any of {found}; pass it as text")
        return found[0] if found else None

    def _as_categories(self, cells: Measured) -> Coded:
        distinct, codes = np.unique(cells.values, return_inverse=True)
        values = distinct.tolist()
        if not np.isnan(distinct).all() and all(kind != cells.kind for kind, _ in self._spellings):
            if self.categories:
                raise TypeError(
                    f"held categories such as {self.categories[0]!r} in training, but now holds"
                    f" {cells.kind} values"
                )
        elif cells.kind != "number":
            values = [self._spelling(cells.kind, value) or value for value in values]
        return Coded(codes, values)

    def _values(self, cells: Cells) -> Array:
        if self.kind == "empty":
            return np.full(len(cells.codes if isinstance(cells, Coded) else cells.values), np.nan)
        if isinstance(cells, Measured):
            if not self._accepts(cells.kind) and not np.isnan(cells.values).all():
                raise TypeError(
                    f"held {self.kind} values in training, but now holds {cells.kind} values"
                )
            return cells.values
        readings = [_read(value) for value in cells.distinct]
        for code, (kind, _) in enumerate(readings):
            if not self._accepts(kind) and (cells.codes == code).any():
                raise TypeError(
                    f"held {self.kind} values in training, but now holds"
                    f" {cells.distinct[code]!r:.60} in row {np.argmax(cells.codes == code)}"
                )
        return _spread(readings, cells.codes)

    def _accepts(self, kind: str) -> bool:
        return kind in (self.kind, "empty") or (kind in _QUANTITIES and self.kind in _QUANTITIES)


def learn_column(name: str, cells: Cells, *, untyped: bool) -> Column:
    """Learn a column from training cells. `untyped` says that even numbers would arrive as text."""
    if isinstance(cells, Coded):
        measured = None if cells.declared else _as_measured(cells, untyped)
        if measured is None:
            return _learn_categories(name, cells)
        cells = measured
    values = cells.values
    _require_in_range(values)
    present = values[~np.isnan(values)].astype(np.float64, copy=False)
    if not len(present):
        return Column(name, "empty")
    cycles = tuple(cycle for cycle in _CYCLES.get(cells.kind, ()) if _varies(present, cycle))
    return Column(name, cells.kind, centre=_median(present), cycles=cycles)


def _median(values: Array) -> float:
    """Reorders `values`. One partition is several times faster than the two in np.median."""
    middle = len(values) // 2
    values.partition(middle)
    below = values[middle] if len(values) % 2 else values[:middle].max()
    return float((below + values[middle]) / 2)


def _learn_categories(name: str, cells: Coded) -> Column:
    counts: Counter[str | None] = Counter()
    rows = np.bincount(cells.codes.astype(np.intp) + 1, minlength=len(cells.distinct) + 1)
    for value, count in zip([None, *cells.distinct], rows.tolist(), strict=True):
        if count:
            counts[_label(value)] += count
    seen = [label for label in counts if label is not None]
    if not seen:
        return Column(name, "empty")
    kept = [label for label in seen if counts[label] > 1] if len(seen) > MANY_CATEGORIES else seen
    if len(kept) > MAX_CATEGORIES:
        raise ValueError(
            f"has {len(kept):,} repeated categories; the limit is {MAX_CATEGORIES:,}. Drop it, or"
            " group its values"
        )
    return Column(name, "category", tuple(sorted(kept)), None in counts, len(kept) < len(seen))


def _as_measured(cells: Coded, untyped: bool) -> Measured | None:
    """Return objects as numbers or dates if they plainly are, and None if they are categories."""
    readings = []
    odd: list[int] = []
    for code, value in enumerate(cells.distinct):
        readings.append(_read(value))
        if readings[-1][0] == "text":
            odd.append(code)
            if len(odd) > len(cells.distinct) // 50:
                return None
    kinds = {kind for kind, _ in readings} - {"empty", "text"}
    kind = "number" if kinds == set(_QUANTITIES) else next(iter(kinds), None)
    if kind is None or (len(kinds) > 1 and kinds != set(_QUANTITIES)):
        return None
    # Text that reads as whole numbers may be codes, such as postcodes. Fractions and dates are not.
    typed = any(measure(value)[0] in kinds for value in cells.distinct)
    continuous = len(readings) > MANY_CATEGORIES and (
        kind != "number" or any(size % 1 > 0 for _, size in readings)
    )
    if not (typed or untyped or continuous):
        return None
    if odd:
        if not continuous or np.isin(cells.codes, odd).mean() > 0.02:
            return None
        raise ValueError(
            f"holds {kind} values, but also {cells.distinct[odd[0]]!r:.60} in row"
            f" {np.argmax(cells.codes == odd[0])}; correct that, or give the column a"
            " categorical type"
        )
    return Measured(kind, _spread(readings, cells.codes))


def _spread(readings: list[tuple[str, float]], codes: Array) -> Array:
    return np.array([*(size for _, size in readings), np.nan]).take(codes)


def _read(value: Any) -> tuple[str, float]:
    if isinstance(value, bytes):
        value = _label(value)
    return _read_text(value) if isinstance(value, str) else measure(value)


def _read_text(text: str) -> tuple[str, float]:
    word = text.strip().lower()
    if word in MISSING_MARKERS:
        return "empty", math.nan
    if word in ("true", "false"):
        return "boolean", float(word == "true")
    try:
        if word[4:5] == "-" and word[7:8] == "-":
            return measure(dt.datetime.fromisoformat(word.upper()))
        if word[2:3] == ":":
            return measure(dt.time.fromisoformat(word))
        if "_" not in word:  # Python alone reads 1_2 as twelve.
            return "number", float(word)
    except ValueError:
        pass
    return "text", math.nan


def _label(value: Any) -> str | None:
    """One spelling for a category, whatever type it came in: 2, 2.0 and "2" are the same."""
    if isinstance(value, str):
        return unicodedata.normalize("NFC", str.__str__(value))
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    kind, size = measure(value)
    if kind == "empty":
        return None
    return str(int(value)) if kind == "number" and size.is_integer() else str(value)


def _angle(seconds: Array, cycle: str) -> Array:
    turns = seconds / _PERIODS[cycle]
    angle: Array = ((turns - np.floor(turns)) * math.tau).astype(np.float32)
    return angle


def _varies(seconds: Array, cycle: str) -> bool:
    """Whether values go round a cycle. A mere drift, as of 1 January by leap years, does not."""
    angle = _angle(seconds, cycle)
    means = (part.mean(dtype=np.float64) for part in (np.sin(angle), np.cos(angle)))
    return math.hypot(*means) < 0.99


def _require_in_range(values: Array) -> None:
    if values.dtype.kind != "f":
        return
    beyond = np.abs(values) > np.float64(_LARGEST / 2)  # Half, so that centring cannot overflow.
    if beyond.any():
        row = int(np.argmax(beyond))
        if np.isinf(values[row]):
            raise ValueError(f"contains infinity in row {row}; use NaN for a missing value")
        raise ValueError(
            f"contains {values[row]:g} in row {row}, too large for float32; rescale it"
        )
