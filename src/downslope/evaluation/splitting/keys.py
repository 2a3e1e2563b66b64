"""The user's groups and times as the keys that rows are split by."""

from typing import Any

import numpy as np

from downslope._checks import Array, InputError
from downslope.data.columns.cells import Coded, Numeric, from_array
from downslope.data.columns.typed import Values
from downslope.data.encoding import Encoder
from downslope.evaluation.splitting.folds import SplitKeys


def given_keys(groups: Any, time: Any, rows: int) -> SplitKeys:
    """`fit`'s arguments: any labels for the groups; numbers, dates or their text for the time."""
    for name, given in (("groups", groups), ("time", time)):
        if given is not None and np.shape(given) not in ((rows,), (rows, 1)):
            raise InputError(
                f"{name} must have one value for each of the {rows} rows, as in"
                f" {name}=X[column], but has shape {np.shape(given)}"
            )
    keys = SplitKeys()
    if groups is not None:
        keys = SplitKeys(groups=from_array(np.ravel(groups)).coded)
    if time is not None:
        cells = from_array(time := np.ravel(time))
        if isinstance(cells, Numeric):
            return keys._replace(time=moments("time", cells.values))
        column = Encoder.learn({"time": time})[1].values["time"]
        keys = keys._replace(time=moments("time", column))
    return keys


def moments(name: str, column: Values) -> Array:
    if isinstance(column, Coded):
        example = column.sample(1)[:1] or column.distinct[:1]
        raise InputError(f"{name} must hold dates or numbers, not text such as {example[0]!r:.40}")
    return column.astype(np.float64, copy=False)
