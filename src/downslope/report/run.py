"""A trained model's results on the rows that it was scored on."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from downslope._checks import Array
from downslope.data.columns.typed import TypedColumns
from downslope.evaluation.explaining.explanation import Explanation
from downslope.evaluation.scores.assessment import Assessment
from downslope.evaluation.scores.metrics import Scorecard
from downslope.evaluation.splitting.ties import SplitSummary
from downslope.network import History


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

    @property
    def card(self) -> Scorecard:
        return self.assessment.card

    @property
    def columns(self) -> list[str]:
        """The names of a table's inputs. A matrix has none."""
        return [f.name for f in self.X.schema.features] if isinstance(self.X, TypedColumns) else []

    @property
    def time_column(self) -> str | None:
        """The column that split the rows in time, or else the first of dates."""
        dated = (name for name in self.columns if self.X.schema.kinds[name] == "date")
        return self.split.column if self.split.kind == "time" else next(dated, None)

    @property
    def image_shape(self) -> tuple[int, ...] | None:
        """Height, width and channels in their stored order, if the rows are pictures."""
        shape = tuple(size for size in self.item_shape if size > 1)
        coloured = len(shape) == 3 and 3 in (shape[0], shape[2])
        return shape if len(shape) == 2 or coloured else None
