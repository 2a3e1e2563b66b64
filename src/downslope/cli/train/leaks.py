"""Find columns that give the target away."""

import numpy as np

from downslope._checks import Array
from downslope.data.columns.cells import Coded
from downslope.data.columns.typed import TypedColumns

_SAMPLED_ROWS = 5000
_SAMPLED_CELLS = 2_000_000
_FEWEST_PAIRS = 25
_CLASS_DOUBT = 0.02  # the share of the target's variation that a telltale column leaves, at most
_NUMBER_DOUBT = 0.002


def giveaways(X: TypedColumns, y: Array, classes: int) -> list[str]:
    """The columns in whose order each row has nearly the same target as the next."""
    count = min(_SAMPLED_ROWS, max(200, _SAMPLED_CELLS // len(X.values)))
    chosen = np.random.default_rng(0).choice(len(y), min(count, len(y)), replace=False)
    y = y[chosen] if classes else np.searchsorted(np.sort(y[chosen]), y[chosen])
    if len(y) <= _FEWEST_PAIRS:
        return []

    def changes(values: Array) -> Array:
        return np.diff(values) != 0 if classes else np.diff(values) ** 2.0

    allowed = changes(y).mean() * (_CLASS_DOUBT if classes else _NUMBER_DOUBT)
    found = []
    for name, column in X[chosen].values.items():
        values = column.codes if isinstance(column, Coded) else column
        ranks = np.unique(values, return_inverse=True)[1]
        order = np.argsort(ranks, kind="stable")
        steps, tied = changes(y[order]), np.diff(ranks[order]) == 0
        if isinstance(column, Coded) or tied.mean() > 0.9:
            # Categories have no order, so only rows of the same one are neighbours.
            steps, borders = steps[tied], 0
        else:
            borders = min(max(0, classes - 1), len(steps) // 20)
        enough = len(steps) >= max(_FEWEST_PAIRS, len(y) // 2)
        if enough and steps.sum() - borders < allowed * len(steps):
            found.append(name)
    return found
