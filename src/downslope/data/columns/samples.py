"""A few cells of a column, by which each reader takes the column or declines it."""

import re
from collections import Counter
from collections.abc import Iterable

from downslope.data.columns.cells import Cells, Numeric
from downslope.data.columns.values import as_text, measure
from downslope.data.names import tidy

SAMPLED_CELLS = 300
# How a number, a date or a time can start. No reader needs to try other text.
_FIGURES = re.compile(r"(?i)[\W_]*\d|([^\W\d_]{1,10}[$., -]+){1,2}\d|[午오].\s?\d|-?pt?\d")


class Sample:
    """`kinds` counts the cells that are no gaps, and `figures` the texts that may be values."""

    def __init__(self, cells: Cells, markers: frozenset[str]) -> None:
        self.kinds: Counter[str] = Counter()
        self.figures: Counter[str] = Counter()
        if not isinstance(cells, Numeric):
            self._count(cells.sample(SAMPLED_CELLS), markers)
            if not self.kinds:
                self._count(cells.coded.distinct[:SAMPLED_CELLS], markers)

    def _count(self, cells: Iterable[object], markers: frozenset[str]) -> None:
        for cell, count in Counter(cells).items():
            kind = "text" if type(cell) is str else measure(cell)[0]
            text = tidy(str(as_text(cell)), "NFKC") if kind == "text" else None
            if kind != "empty" and (text is None or text.lower() not in markers):
                self.kinds[kind] += count
                if text and _FIGURES.match(text):
                    self.figures[text] += count

    def is_mostly(self, kind: str, more: int) -> bool:
        """Whether the cells of a kind, and so many more, are at least half of all."""
        return 2 * (self.kinds[kind] + more) >= self.kinds.total() > 0
