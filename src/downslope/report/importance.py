"""Permutation importance: how much worse the model gets when an input is shuffled."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from downslope._checks import Array
from downslope.data.columns.typed import TypedColumns
from downslope.evaluation.scores.metrics import Scorecard
from downslope.report.pictures import channels_last
from downslope.report.run import Run

_ROWS = 2000
_CELLS = 1_000_000
_GROUPS = 100  # Wider tables are shuffled in runs of columns, so that the time stays linear.
_PATCHES = 8


class Importance(NamedTuple):
    """The rise in cross-entropy or RMSE for each name, or for each patch of an image."""

    names: list[str]
    rises: Array


def importance(run: Run) -> Importance:
    rng, width = np.random.default_rng(0), len(run.columns) or run.X.shape[1]
    # Few rows are repeated, each time with other partners, which steadies the figures.
    count = min(_ROWS, max(100, _CELLS // width))
    chosen = np.resize(rng.permutation(len(run.card.y)), count)
    X, y, donors = run.X[chosen], run.card.y[chosen], run.X[rng.permutation(chosen)]

    def loss(rows: Any) -> float:
        mean = float(Scorecard(run.predict(rows), y, run.card.labels).losses.mean())
        return mean if run.card.labels else math.sqrt(mean)

    intact = loss(X)
    if run.image_shape:
        pixels = channels_last(np.arange(width).reshape(run.image_shape))
        bands = np.array_split(pixels, min(_PATCHES, pixels.shape[0]))
        patches = [np.array_split(band, min(_PATCHES, band.shape[1]), axis=1) for band in bands]
        rises = [[loss(_mixed(X, donors, p.ravel())) - intact for p in row] for row in patches]
        return Importance([], np.array(rises))
    names = run.columns or [f"x{i}" for i in range(width)]
    groups = np.array_split(np.arange(width), min(width, _GROUPS))
    return Importance(
        [names[g[0]] if len(g) == 1 else f"{names[g[0]]} to {names[g[-1]]}" for g in groups],
        np.array([loss(_mixed(X, donors, group)) - intact for group in groups]),
    )


def _mixed(X: Any, donors: Any, columns: Array) -> Any:
    if isinstance(X, TypedColumns):
        names = [field.name for field in X.schema.features]
        return replace(X, values=X.values | {names[at]: donors.values[names[at]] for at in columns})
    mixed = X.copy()
    mixed[:, columns] = donors[:, columns]
    return mixed
