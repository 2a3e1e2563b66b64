"""Find columns that give the target away."""

import numpy as np
import polars as pl

from downslope._checks import Array

_SAMPLED_ROWS = 5000
_SAMPLED_CELLS = 2_000_000
_FEWEST_PAIRS = 25
_CLASS_DOUBT = 0.02  # the share of the target's variation that a telltale column leaves, at most
_NUMBER_DOUBT = 0.002


def giveaways(X: pl.DataFrame, y: Array, classes: int) -> list[str]:
    """The columns in whose order each row has nearly the same target as the next."""
    count = min(_SAMPLED_ROWS, max(200, _SAMPLED_CELLS // X.width))
    chosen = np.random.default_rng(0).choice(len(y), min(count, len(y)), replace=False)
    y = y[chosen] if classes else np.searchsorted(np.sort(y[chosen]), y[chosen])
    if len(y) <= _FEWEST_PAIRS:
        return []

    def changes(values: Array) -> Array:
        return np.diff(values) != 0 if classes else np.diff(values) ** 2.0

    allowed = changes(y).mean() * (_CLASS_DOUBT if classes else _NUMBER_DOUBT)
    sample, found = X[chosen], []
    for column, ranks in zip(
        sample, sample.select(pl.all().rank("dense").fill_null(0)), strict=True
    ):
        order = np.argsort(ranks.to_numpy(), kind="stable")
        steps, tied = changes(y[order]), np.diff(ranks.to_numpy()[order]) == 0
        if column.dtype == pl.String or tied.mean() > 0.9:
            # Categories have no order, so only rows of the same one are neighbours.
            steps, borders = steps[tied], 0
        else:
            borders = min(max(0, classes - 1), len(steps) // 20)
        if len(steps) >= max(_FEWEST_PAIRS, len(y) // 2) and steps.sum() - borders < allowed * len(
            steps
        ):
            found.append(column.name)
    return found
