"""Permutation importance: how much worse the model gets when an input is shuffled."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from downslope._checks import Array
from downslope.data.columns.typed import TypedColumns
from downslope.evaluation.scores.metrics import Scorecard
from downslope.report.run import Run

_ROWS = 2000
_CELLS = 1_000_000
_MOST_SHUFFLES = 100  # Each predicts the whole width, so one for each column would not scale.
_CANDIDATES = 30  # of a wider table; half as many again as the page shows
_PATCHES = 8


class Importance(NamedTuple):
    """The rise in cross-entropy or RMSE for each name, or for each patch of an image."""

    names: list[str]
    rises: Array
    left_out: int = 0  # columns that were not shuffled


def importance(run: Run) -> Importance:
    rng, width = np.random.default_rng(0), run.width
    # Few rows are repeated, each time with other partners, which steadies the figures.
    count = min(_ROWS, max(100, _CELLS // width))
    chosen = np.resize(rng.permutation(len(run.card.y)), count)
    X, y, donors = run.X[chosen], run.card.y[chosen], run.X[rng.permutation(chosen)]

    def loss(rows: Any) -> float:
        mean = float(Scorecard(run.predict(rows), y, run.card.labels).losses.mean())
        return mean if run.card.labels else math.sqrt(mean)

    intact = loss(X)
    if run.image_shape:
        pixels = np.arange(width).reshape(run.image_shape)
        bands = np.array_split(pixels, min(_PATCHES, pixels.shape[0]))
        patches = [np.array_split(band, min(_PATCHES, band.shape[1]), axis=1) for band in bands]
        rises = [[loss(_mixed(X, donors, p.ravel())) - intact for p in row] for row in patches]
        return Importance([], np.array(rises))
    names, groups = run.columns or [f"x{i}" for i in range(width)], _shuffled_together(run)
    return Importance(
        [names[g[0]] if len(g) == 1 else f"{names[g[0]]} to {names[g[-1]]}" for g in groups],
        np.array([loss(_mixed(X, donors, group)) - intact for group in groups]),
        width - sum(map(len, groups)),
    )


def _shuffled_together(run: Run) -> list[Array]:
    """Each column alone; of a wide table, those that contribute most, or else runs of columns."""
    if run.width <= _MOST_SHUFFLES or not run.model.background:
        return np.array_split(np.arange(run.width), min(run.width, _MOST_SHUFFLES))
    why = run.explained_sample(run.card.positive)
    squares = (why.values / (abs(why.values).max() or 1)) ** 2
    sizes = squares.reshape(len(squares), len(why.columns), -1).sum(axis=(0, 2))
    if run.columns:  # Test rows from another file may have their columns in another order.
        by_name = dict(zip(why.columns, sizes, strict=True))
        sizes = np.array([by_name.get(name, 0) for name in run.columns])
    return list(np.argsort(-sizes, kind="stable")[:_CANDIDATES, None])


def _mixed(X: Any, donors: Any, columns: Array) -> Any:
    if isinstance(X, TypedColumns):
        names = [field.name for field in X.schema.features]
        return replace(X, values=X.values | {names[at]: donors.values[names[at]] for at in columns})
    mixed = X.copy()
    mixed[:, columns] = donors[:, columns]
    return mixed
