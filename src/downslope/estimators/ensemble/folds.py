"""Which rows each network holds out."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from downslope._checks import Array, InputError
from downslope.estimators.model import Model
from downslope.evaluation.encoded import ColumnOwners, original_columns
from downslope.evaluation.splitting.dependence import Dependence, may_be_time
from downslope.evaluation.splitting.folds import SplitKeys, Splitter
from downslope.evaluation.splitting.repeats import copies
from downslope.evaluation.splitting.ties import given_keys
from downslope.network.training.datasets import Dataset, Shards

FEWEST_VALIDATION_ROWS = 5  # fewer would choose an epoch by chance
_FEWEST_OF_A_CLASS = 3  # a rarer class keeps all its rows for training


class FoldData(NamedTuple):
    """The rows of one network. A scorer sees the validation rows as the user gave them."""

    training: Dataset | Shards
    validation: Dataset | None = None
    given_X: object = None  # only for a scorer that needs it
    given_y: Array | None = None
    ties: SplitKeys = SplitKeys()  # numbered like the validation's `y`


FoldSource: TypeAlias = Callable[[int], FoldData]  # from a member's fold


def validation_splits(
    dataset: Dataset,
    model: Model,
    fraction: float,
    *,
    groups: Any,
    time: Any,
    given: Callable[[Array], tuple[object, Array]],
) -> FoldSource:
    """Each fold holds out another `fraction` of the rows, so each row trains the other networks.

    `given` returns some rows as the user gave them.
    """
    rows, ties = dataset.rows.used, given_keys(groups, time, dataset.rows.used)
    usable = np.ones(rows, bool) if dataset.weights is None else dataset.weights > 0
    size = round(fraction * np.count_nonzero(usable))
    everything = FoldData(dataset if usable.all() else dataset.subset(np.flatnonzero(usable)))
    if size < FEWEST_VALIDATION_ROWS:
        return lambda fold: everything
    if groups is None and time is None:
        ties = _found_ties(dataset, model)
    labels = dataset.y if model.task == "classes" else None
    folds = Splitter(usable, labels, ties, model.split_seed, _FEWEST_OF_A_CLASS)
    if folds.n_units < 2 and not (groups is None and time is None):
        raise InputError(
            f"{'time' if groups is None else 'groups'} needs two or more different values, so that"
            " some rows can be held out"
        )

    def split(fold: int) -> FoldData:
        kept, held = folds.stretch(fold, size)
        if not len(held):
            return everything
        return FoldData(dataset.subset(kept), dataset.subset(held), *given(held), ties)

    return split


def _found_ties(dataset: Dataset, model: Model) -> SplitKeys:
    """Rows that come in the order of a date are a record over time. Shuffled ones are a sample."""
    kinds = model.encoder.schema.kinds
    if any(may_be_time(name, kind) for name, kind in kinds.items()):
        columns = original_columns(dataset.rows, model.encoder)
        dependence = Dependence(columns, kinds, dataset.y, model.task == "classes")
        if name := dependence.time(only_in_order=True):
            return SplitKeys(time=np.asarray(columns[name], np.float64))
    return SplitKeys(copies=copied_rows(dataset, model))


def copied_rows(dataset: Dataset, model: Model) -> Array | None:
    is_table = model.encoder.layout == "table"
    return copies(
        dataset.rows, dataset.y, ColumnOwners.of_table(model.encoder).slots if is_table else None
    )
