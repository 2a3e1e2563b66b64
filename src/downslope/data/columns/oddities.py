"""Slips and habits in training columns: a category in two spellings, a number that marks gaps."""

from dataclasses import replace

import numpy as np

from downslope._checks import Array
from downslope.data.columns.cells import Coded
from downslope.data.columns.values import MANY_VALUES
from downslope.data.notes import Notes
from downslope.data.spelling.words import loose_name

_COMPARED_CATEGORIES = 10_000
_SLIP_SHARE = 0.2  # A spelling more common than this, beside its twin, may mean something else.
_SHORTEST_WORD = 3  # Case tells short codes apart, as Co and CO.
_SURVEYED_ROWS = 20_000
# A gap's marker lies this many widths of the other values' range from them; one, if they are many.
_FAR_WIDTHS = 3


def without_slips(name: str, column: Coded, notes: Notes) -> Coded:
    """Take a rare "PARIS" or "Paris." for the common "Paris", and note any twins that remain."""
    names = column.distinct
    if len(names) > _COMPARED_CATEGORIES or len(set(map(loose_name, names))) == len(names):
        return column
    counts, meant = column.counts(), np.arange(len(names))
    commonest: dict[str, int] = {}
    slips, twins = [], []
    for code in sorted(range(len(names)), key=lambda code: (-counts[code], names[code])):
        key = loose_name(names[code])
        if (first := commonest.setdefault(key, code)) == code or not counts[code]:
            continue
        pair = f"{names[code]!r:.40}", f"{names[first]!r:.40}"
        if len(key) >= _SHORTEST_WORD and counts[code] <= _SLIP_SHARE * counts[first]:
            meant[code] = first
            slips.append(pair)
        else:
            twins.append(pair)
    if slips:
        notes.add(
            f"in {name!r}, took rare spellings such as {' for '.join(slips[0])}; `categorical`"
            " keeps them apart"
        )
    if twins:
        notes.add(f"{name!r} has both {' and '.join(twins[0])}, which are kept apart")
    kept, codes = np.unique(meant, return_inverse=True)
    merged = column.spread(codes.tolist(), -1, np.int32)
    return replace(column, codes=merged, distinct=[names[code] for code in kept])


def note_lone_value(name: str, numbers: Array, notes: Notes) -> None:
    """Note a value, such as -200 or 9999, that many cells hold and that is far from the rest."""
    sample = np.sort(numbers[:: len(numbers) // _SURVEYED_ROWS + 1])
    sample = sample[np.isfinite(sample)]
    many = max(5, len(sample) // 200)
    for end, inner in ((0, many - 1), (-1, -many)) if len(sample) > many else ():
        if (value := float(sample[end])) == 0 or sample[inner] != value:
            continue
        rest = sample[sample != value]
        if (values := np.count_nonzero(rest[1:] != rest[:-1]) + 1) < 4:
            continue
        low, high = float(rest[0]), float(rest[-1])
        widths = min(abs(low - value), abs(high - value)) / (high - low)
        only_negative = value <= -9 and low >= 0
        if widths > _FAR_WIDTHS or (values > MANY_VALUES and (widths > 1 or only_negative)):
            notes.add(
                f"{name!r} holds {value:.10g}, far from its other values, in"
                f" {np.mean(numbers == value):.1%} of its cells; if that marks a gap, name it in"
                " `missing`"
            )
