"""Steps at the thresholds that the target depends on, which bins of equal mass would straddle."""

import numpy as np

from downslope._checks import Array
from downslope.estimators.defaults.scaling import ranked
from downslope.network.training.datasets import Dataset

_LEAVES = 32  # Each split adds an input to the network, so the tree is small.
_ROWS_IN_A_LEAF = 5  # at least, so that no split serves one outlier
_SAMPLE_ROWS = 10_000  # The tree must cost far less than a network.
_SAMPLE_ELEMENTS = 200_000  # For the same reason, a wide table gets fewer rows.
_FEWEST_ROWS = 500  # With fewer, most thresholds are chance.
_MOST_OUTPUTS = 32  # The tree's cost grows with them, and each gets fewer of its splits.


def find_steps(dataset: Dataset, are_classes: bool, seed: int) -> Array:
    """A row of (column, low, high) for each split of a small decision tree.

    `low` and `high` are the column's values on either side of the split. A tree also finds a
    threshold that matters only among some rows.
    """
    numbers, y, rng = dataset.rows.numbers, dataset.y, np.random.default_rng(seed)
    rows = np.arange(len(y)) if dataset.weights is None else np.flatnonzero(dataset.weights)
    count = min(len(rows), _SAMPLE_ROWS, _SAMPLE_ELEMENTS // max(1, numbers.shape[1]))
    outputs = y.max() + 1 if are_classes else y[0].size
    if count < _FEWEST_ROWS or not numbers.shape[1] or outputs > _MOST_OUTPUTS:
        return np.empty((0, 3))
    from sklearn.tree import DecisionTreeRegressor

    rows = np.sort(rng.choice(rows, count, replace=False))
    columns = np.array(numbers[rows].T, np.float64, order="C")
    # Ranks keep any size of number within the tree's float32.
    distinct, ranks = zip(*map(ranked, columns), strict=True)
    targets = np.eye(outputs)[y[rows]] if are_classes else y[rows]
    tree = DecisionTreeRegressor(
        max_leaf_nodes=_LEAVES, min_samples_leaf=_ROWS_IN_A_LEAF, random_state=seed
    )
    nodes = tree.fit(np.transpose(ranks), targets).tree_
    splits = {(c, int(t)) for c, t in zip(nodes.feature, nodes.threshold, strict=True) if c >= 0}
    steps = np.array([(c, *distinct[c][t : t + 2]) for c, t in sorted(splits)]).reshape(-1, 3)
    finite: Array = steps[np.isfinite(steps).all(axis=1)]
    return finite
