"""A trained model's results on the rows that it was scored on."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from downslope._checks import Array
from downslope.data.columns.typed import TypedColumns
from downslope.evaluation.explaining.explanation import Explanation
from downslope.evaluation.scores.assessment import Assessment
from downslope.evaluation.scores.metrics import Scorecard
from downslope.evaluation.splitting.ties import SplitSummary
from downslope.network import History

_EXPLAINED_CELLS, _EXPLAINED_ROWS = 16_000, (40, 200)


@dataclass(eq=False, kw_only=True)
class Run:
    source: str
    target: str
    X: Any  # `TypedColumns` or a matrix
    row_numbers: Array
    assessment: Assessment
    split: SplitSummary
    predict: Callable[[Any], Array]
    explain: Callable[[Any, int | None], Explanation] | None  # from rows, and a class or None
    history: History
    item_shape: tuple[int, ...] = ()
    files: Sequence[str] = ()  # the picture behind each row number, from 1
    _explained: dict[int | None, Explanation] = field(default_factory=dict, init=False)

    @property
    def card(self) -> Scorecard:
        return self.assessment.card

    @cached_property
    def columns(self) -> list[str]:
        """The names of a table's inputs. A matrix has none."""
        return [f.name for f in self.X.schema.features] if isinstance(self.X, TypedColumns) else []

    @property
    def width(self) -> int:
        return len(self.columns) or int(self.X.shape[1])

    @property
    def time_column(self) -> str | None:
        """The column that split the rows in time, or else the first of dates."""
        dated = (name for name in self.columns if self.X.schema.kinds[name] == "date")
        return self.split.column if self.split.kind == "time" else next(dated, None)

    @property
    def image_shape(self) -> tuple[int, ...] | None:
        """Height, width and any colours, if the rows are pictures."""
        shape = tuple(size for size in self.item_shape if size > 1)
        return shape if len(shape) == 2 or shape[2:] == (3,) else None

    @cached_property
    def sample(self) -> Any:
        """The rows to explain. A wide table gets fewer, since each takes longer."""
        rows = len(self.card.y)
        count = min(rows, np.clip(_EXPLAINED_CELLS // self.width, *_EXPLAINED_ROWS))
        return self.X[np.sort(np.random.default_rng(0).choice(rows, count, replace=False))]

    def explained_sample(self, output: int | None) -> Explanation:
        assert self.explain is not None
        if output not in self._explained:
            self._explained[output] = self.explain(self.sample, output)
        return self._explained[output]
