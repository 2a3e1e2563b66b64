"""A trained model's results on the rows that it was scored on."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from downslope._checks import Array
from downslope.data.columns.typed import TypedColumns
from downslope.network import History
from downslope.report.scores import number, row_losses

_FEW_ROWS = 30


@dataclass(eq=False)
class Run:
    source: str
    target: str
    labels: list[str]  # none for regression
    X: Any  # `TypedColumns` or a matrix
    y: Array  # class indices, or numbers
    row_numbers: Array
    values: Array  # class probabilities, or numbers
    predict: Callable[[Any], Array]
    metrics: dict[str, float]
    baseline: dict[str, float]
    history: History
    held_out: bool = True
    item_shape: tuple[int, ...] = ()
    files: Sequence[str] = ()  # the picture behind each row number, from 1

    @property
    def columns(self) -> list[str]:
        """The names of a table's columns. A matrix has none."""
        return list(self.X.values) if isinstance(self.X, TypedColumns) else []

    @cached_property
    def losses(self) -> Array:
        return row_losses(self.values, self.y, bool(self.labels))

    @property
    def beats_baseline(self) -> bool:
        """Whether the gain in loss is more than twice its standard error."""
        trivial = self.baseline["cross_entropy"] if self.labels else self.baseline["rmse"] ** 2
        noise = 2 * float(self.losses.std()) / math.sqrt(len(self.y))
        return bool(self.losses.mean() + min(noise, 0.1 * trivial) < 0.99 * trivial)

    @property
    def verdict(self) -> str:
        rows = f"{len(self.y):,} {'held-out' if self.held_out else 'training'} rows"
        if self.labels:
            right = int(np.count_nonzero(self.values.argmax(axis=1) == self.y))
            trivial = round(self.baseline["accuracy"] * len(self.y))
            text = f"It gets {right:,} of {rows} right; the commonest class would get {trivial:,}."
        else:
            text = (
                f"Its typical error on {rows} is {number(self.metrics['rmse'])}; always guessing"
                f" the mean gives {number(self.baseline['rmse'])}."
            )
        if not self.beats_baseline:
            text += " That is not clearly better than guessing."
        return text + " So few rows make this a rough figure." * (len(self.y) < _FEW_ROWS)

    def worst(self, count: int) -> Array:
        """The positions of the largest mistakes."""
        wrong = self.values.argmax(axis=1) != self.y if self.labels else self.losses > 0
        positions = np.flatnonzero(wrong)
        return positions[np.argsort(-self.losses[positions], kind="stable")[:count]]

    @property
    def image_shape(self) -> tuple[int, ...] | None:
        """Height, width and channels in their stored order, if the rows are pictures."""
        shape = tuple(size for size in self.item_shape if size > 1)
        coloured = len(shape) == 3 and 3 in (shape[0], shape[2])
        return shape if len(shape) == 2 or coloured else None
