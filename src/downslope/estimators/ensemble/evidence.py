"""What a model keeps of its rows after training: a background to explain by, and its errors."""

from dataclasses import replace

import numpy as np

from downslope._checks import Array
from downslope.estimators.ensemble.folds import FoldData, Folds
from downslope.estimators.member import Member
from downslope.estimators.model import Model
from downslope.evaluation import intervals
from downslope.evaluation.encoded import stacked, taken
from downslope.evaluation.intervals import HeldOutErrors, Intervals
from downslope.network.rows import Rows
from downslope.network.training.datasets import Dataset

_FEWEST_ROWS = 2  # One error has no spread.


def keep_evidence(model: Model, dataset: Dataset, folds: Folds, threads: int | None) -> None:
    if dataset.weights is not None:
        dataset = dataset.subset(np.flatnonzero(dataset.weights))
    model.background = model.background_from(dataset.rows, threads)
    if model.target.kind == "regression" and model.n_outputs <= intervals.MOST_OUTPUTS:
        model.intervals = _intervals(model, folds, threads)


def _intervals(model: Model, folds: Folds, threads: int | None) -> Intervals | None:
    holders: dict[int, tuple[FoldData, list[Member]]] = {}
    splits = {fold: folds(fold) for fold in sorted({member.fold for member in model.members})}
    for member in model.members:  # With the user's own validation rows, all hold out the same.
        holders.setdefault(id(splits[member.fold]), (splits[member.fold], []))[1].append(member)
    parts, chosen, seen = [], [], np.empty(0, np.int64)
    for held, members in holders.values():
        if held.validation is None:
            continue
        indices = held.validation.rows.indices()
        # Many folds go round the rows more than once.
        new = np.flatnonzero(~np.isin(indices, seen))
        if (weights := held.validation.used_weights) is not None:
            new = new[weights[new] > 0]  # The user's own validation rows may have none.
        new = new[:: 1 + len(new) * len(holders) // intervals.MOST_ROWS]
        if len(new):
            seen = np.r_[seen, indices]
            chosen.append(indices[new])
            parts.append(_errors(model, members, held, new, threads))
    if sum(map(len, chosen)) < _FEWEST_ROWS:
        return None
    rows, *columns = zip(*parts, strict=True)
    errors = HeldOutErrors(stacked(rows), *map(np.concatenate, columns))
    if not np.isfinite(errors.predicted).all():
        return None
    keys = held.candidates.keys.of_rows(np.concatenate(chosen))
    return Intervals.learn(errors, keys, len(parts), model.split_seed)


def _errors(
    model: Model, holders: list[Member], fold: FoldData, chosen: Array, threads: int | None
) -> HeldOutErrors:
    assert fold.validation is not None
    rows = taken(fold.validation.rows, fold.validation.rows.indices()[chosen])
    predicted, weights = _predicted(model, holders, rows, threads), fold.validation.used_weights
    disagreement = np.zeros_like(predicted)
    if others := [member for member in model.members if member not in holders]:
        compared = others if len(others) > 1 else model.members
        unit = model.outputs.scale  # Squares must not overflow.
        spread = np.std([_predicted(model, [m], rows, threads) / unit for m in compared], 0, ddof=1)
        disagreement = unit * spread * (1 / len(holders) - 1 / len(model.members)) ** 0.5
    return HeldOutErrors(
        rows,
        predicted,
        fold.held_y[chosen].reshape(predicted.shape).astype(np.float64),
        np.ones(len(chosen)) if weights is None else weights[chosen].astype(np.float64),
        disagreement,
    )


def _predicted(model: Model, members: list[Member], rows: Rows, threads: int | None) -> Array:
    logits = replace(model, members=members).mean_logits(rows, threads)
    return model.outputs.values(logits).reshape(rows.used, -1)
