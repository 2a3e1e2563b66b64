"""A trained model's results on the rows that it was scored on."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from downslope._checks import Array
from downslope.data.columns.typed import TypedColumns
from downslope.data.images.encoding import ImageEncoder, Images
from downslope.estimators.model import Model
from downslope.evaluation.explaining.explanation import Explanation
from downslope.evaluation.scores.assessment import Assessment
from downslope.evaluation.scores.metrics import Scorecard
from downslope.network import History

_EXPLAINED_CELLS, _EXPLAINED_ROWS = 16_000, (40, 200)


@dataclass(frozen=True)
class SplitSummary:
    kind: str  # "random", "time", "group", "given" (the user's own test rows) or "none"
    column: str | None
    text: str

    @property
    def kind_of_rows(self) -> str:
        return {"time": "later", "none": "training"}.get(self.kind, "held-out")


@dataclass(eq=False, kw_only=True)
class Run:
    source: str
    model: Model
    threads: int | None
    X: Any  # `TypedColumns`; a matrix, with any channels last; or `Images`, for a backbone
    row_numbers: Array
    assessment: Assessment
    split: SplitSummary
    item_shape: tuple[int, ...] = ()
    files: Sequence[str] = ()  # the picture behind each row number, from 1
    _explained: dict[int | None, Explanation] = field(default_factory=dict, init=False)

    @property
    def target(self) -> str:
        return self.model.target.name

    @property
    def history(self) -> History:
        history = self.model.members[0].history
        assert history is not None
        return history

    def predict(self, X: Any) -> Array:
        return self.model.predict_proba(self._typed(X), self.threads)

    def explain(self, X: Any, label: int | None) -> Explanation:
        """Only a model with a background can."""
        output = None if label is None else self.model.classes.tolist()[label]
        return self.model.explain(self._typed(X), output, threads=self.threads)

    def _typed(self, X: Any) -> Any:
        encoder = self.model.encoder
        if isinstance(encoder, ImageEncoder) and isinstance(X, np.ndarray):
            return Images(encoder, X)
        return X

    def pixels(self, position: int) -> Array:
        row = self.X[position : position + 1]
        pixels: Array = row.pixels() if isinstance(row, Images) else row
        return pixels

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
        if output not in self._explained:
            self._explained[output] = self.explain(self.sample, output)
        return self._explained[output]
