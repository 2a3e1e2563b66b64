"""What the rows of a table look like, and so whether some row is one of them.

A row is a list of stripped cells. It is taken for something else only on several signs at once.
"""

import re
from itertools import chain

from downslope.data.spelling.words import MISSING_MARKERS

Row = list[str]

RUN = 3  # So many rows in a row, each with its figures, are no titles.
EXAMINED_COLUMNS = 200
COMMENT = re.compile(r"(?:#+|%+|//+|!)(?:\s|$)")
_SAMPLED_ROWS = 20
_MOST = 0.75  # of a column's cells. The sample may take in a total or a slip.
_SENTENCE = 3  # words
_FIGURE = re.compile(
    r"(?P<number>(?!\d+\.\d\d?\.\d)[-+−(<>≤≥]?[$€£¥₩]?\s?[.,]?\d[\d\s.,'’]*+"
    r"(?:[eE][-+]?\d+)?[-%)€원円]?|-?[Ii]nf)|(?P<date>\d[-+\d\s.,:/TZ년월일年月日]*+(?:[AP]M)?)"
)
_REMARK = re.compile(
    rf"{COMMENT.pattern}|```|※|\*+\s|\(\d+ rows?\b|.*[:：]$"
    r"|(?:sources?|notes?|legend|출처|자료|주|出典|資料|注)\s*[:：)]",
    re.IGNORECASE,
)
_UNIT = re.compile(r"[(\[{].*[)\]}]|[$€£¥₩%]")


def kind(cell: str) -> str:
    """Return "number" or "date", which are the figures, or "word", or "" for a gap."""
    if figure := _FIGURE.fullmatch(cell):
        return str(figure.lastgroup)
    return "" if cell.lower() in MISSING_MARKERS else "word"


def is_figure(cell: str) -> bool:
    return _FIGURE.fullmatch(cell) is not None


def filled(row: Row) -> int:
    return len(row) - row.count("")


def is_comment(row: Row) -> bool:
    """Whether a row is marked as one, or is a label and its value. It may be data all the same."""
    if filled(row) == 1:
        return row[0].startswith("#") or _REMARK.match(row[0]) is not None
    return _REMARK.match(row[0]) is not None and not row[-1].endswith(":")


class Shapes:
    """Learns from the first rows of a file, titles and all, which columns hold figures."""

    def __init__(self, numbered: dict[int, Row]) -> None:
        rows = list(numbered.values())
        # A few narrow rows of words after the last empty row would blur the shapes: a legend.
        end = max(at for at, number in enumerate(numbered) if number - 1 not in numbered)
        is_narrow = 2 * end > len(rows) and max(map(filled, rows[end:])) <= filled(rows[end - 1])
        rows = rows[:end] if is_narrow and not any(map(_has_figure, rows[end:])) else rows
        rows = [row for row in rows if not is_comment(row)] or rows
        counts = list(map(filled, rows))
        # The table is as broad as most rows are, or as a broader run of rows with figures.
        self.breadth = sorted(counts)[len(rows) // 2]
        runs = {at: min(counts[at : at + RUN]) for at in range(len(rows) - RUN + 1)}
        starts = sorted((at for at in runs if runs[at] >= self.breadth), key=lambda at: -runs[at])
        run = next((at for at in starts if all(map(_has_figure, rows[at : at + RUN]))), None)
        if run is None:
            broad = [row for row in rows if 2 * filled(row) > self.breadth]
        else:
            self.breadth = runs[run]
            broad = [row for row in rows[:run] if filled(row) == self.breadth]
            broad += [
                row
                for row in rows[run:]
                if (filled(row) == self.breadth and row not in broad)
                or (2 * filled(row) > self.breadth and _has_figure(row))
            ]
        self._sample = broad[len(broad) // 2 :][:_SAMPLED_ROWS]
        self.length = max(map(len, self._sample))
        self.is_even = all(len(row) == self.length for row in self._sample)
        self.figures: dict[int, str] = {}  # The kind of each column that holds figures.
        self.used: list[int] = []  # The columns that hold anything.
        for at in range(self.length):
            kinds = list(filter(None, map(kind, self._column(at))))
            self.used += [at] * bool(kinds)
            for figure in ("number", "date"):
                if kinds.count(figure) > _MOST * len(kinds):
                    self.figures[at] = figure

    def fits(self, row: Row) -> bool:
        """Whether a row has figures where the table has them, more than it has anything else."""
        found = [(kind(row[at]), wanted) for at, wanted in self.figures.items() if at < len(row)]
        return sum(1 if has == wanted else -1 for has, wanted in found if has) > 0

    def is_whole(self, row: Row) -> bool:
        """Whether a row is beyond doubt one of the table's."""
        fits = self.fits(row) or not self.figures
        return fits and not self._is_ragged(row) and filled(row) >= min(2, self.length)

    def has_figures(self, row: Row) -> bool:
        """Whether a row has a figure in the right place, or nothing there but the likes of 5kg."""
        cells = self.over_figures(row)
        return any(map(is_figure, cells)) or (bool(cells) and all(c[0].isdigit() for c in cells))

    def shares_values(self, row: Row) -> bool:
        """Whether a word of a row is also in its column in another row."""
        pairs = (zip(row, other, strict=False) for other in self._sample if other != row)
        return any(a == b and kind(a) == "word" for a, b in chain.from_iterable(pairs))

    def is_heading(self, row: Row, *, to_predict: bool) -> bool:
        """Whether a row without figures, below the header, is surely more of it: units, say."""
        if not "".join(row).strip("-=:"):  # A ruled line, unless a dash is how it spells gaps.
            return not to_predict or set(row) != {"-"}
        words = self.over_figures(row)
        others = [at for at, cell in enumerate(row) if kind(cell) and at not in self.figures]
        if not (words or others) or self.shares_values(row):
            return False
        if all(map(_UNIT.fullmatch, words or [row[at] for at in others])):
            return not any(map(_UNIT.fullmatch, chain(*(r for r in self._sample if r != row))))
        # A new value in a column whose values repeat is a sign too, as a word over figures is.
        new = sum(len(set(self._column(at))) < len(self._column(at)) for at in others)
        return bool(words) and (len(set(words)) + new >= RUN if others else self.length > 1)

    def is_remark(self, row: Row, *, apart: bool, to_predict: bool) -> bool:
        """Whether a row among or below the data is surely none. `apart` is after an empty row."""
        first, ragged = row[0], self._is_ragged(row)
        marked = _REMARK.match(first) is not None
        misfit = "word" in map(kind, self.over_figures(row))
        if self.has_figures(row):
            return (marked and (apart or ragged)) or (misfit and apart and ragged)
        if not (marked or ragged) and self.shares_values(row):
            return False
        is_alone = filled(row) == 1 and first != ""
        is_sentence = len(first.split()) >= _SENTENCE and (is_alone or ragged)
        if is_alone and misfit:
            marked = marked or is_sentence or not first[0].isalnum()
        elif is_alone and (not marked or ":" in first):
            misfit = self._is_wordy(first)
        if is_alone and not to_predict and (marked or (misfit and is_sentence)):
            return True  # With no target or no features, it is no loss to training.
        return marked + (misfit or (apart and is_sentence)) + (apart or ragged) >= 2

    def over_figures(self, row: Row) -> list[str]:
        """Return a row's cells in the columns of figures, less the gaps."""
        return [row[at] for at in self.figures if at < len(row) and kind(row[at])]

    def _is_wordy(self, cell: str) -> bool:
        """Whether a first cell has far more words than the others of its column."""
        most = max((len(other.split()) for other in self._column(0)), default=0)
        return len(cell.split()) > 2 * most or (":" in cell and most == 1)

    def _is_ragged(self, row: Row) -> bool:
        return len(row) > self.length or (len(row) < self.length and self.is_even)

    def _column(self, at: int) -> list[str]:
        return [row[at] for row in self._sample if at < len(row) and row[at]]


def _has_figure(row: Row) -> bool:
    return any(map(is_figure, row))
