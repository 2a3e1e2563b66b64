"""Which rows are held out. Every class keeps its share, and at least one row to learn from."""

import numpy as np

from downslope._checks import Array


def _order(y: Array, by_class: bool, seed: int) -> Array:
    order = np.random.default_rng(seed).permutation(len(y))
    return order[np.argsort(y[order], kind="stable")] if by_class else order


def held_out(y: Array, by_class: bool, fraction: float, seed: int) -> Array:
    """A mask of about `fraction` of the rows."""
    order, held = _order(y, by_class, seed), np.empty(len(y), bool)
    held[order] = np.diff(np.floor(np.arange(len(y) + 1) * fraction + 1e-9)) > 0
    if by_class:
        emptied = np.bincount(y[held], minlength=y.max() + 1) == np.bincount(y)
        firsts = order[np.diff(y[order], prepend=-1) > 0]
        held[firsts[emptied[y[firsts]]]] = False
    return held


def fold_numbers(y: Array, by_class: bool, folds: int, seed: int) -> Array:
    """The fold of each row, or -1 for the only row of a class, which every fold trains on."""
    order, numbers = _order(y, by_class, seed), np.full(len(y), -1)
    if by_class:
        order = order[np.bincount(y)[y[order]] > 1]
    if len(order) < folds:
        raise ValueError(f"--cv {folds} needs at least {folds} rows, but there are {len(order)}")
    numbers[order] = np.arange(len(order)) % folds
    return numbers
