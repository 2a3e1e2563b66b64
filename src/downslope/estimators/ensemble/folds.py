"""Which rows each network holds out, whether the others are in memory or on disk."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from downslope._checks import Array, InputError
from downslope.backbones.encoding import PretrainedEncoder
from downslope.data.columns.typed import TypedColumns
from downslope.data.images.encoding import Images
from downslope.data.targets import Target
from downslope.estimators.ensemble.given import take_rows
from downslope.estimators.ensemble.setup import Examples, Setup
from downslope.evaluation.splitting.dependence import Dependence
from downslope.evaluation.splitting.folds import SplitKeys, Splitter
from downslope.evaluation.splitting.near_copies import near_copies
from downslope.evaluation.splitting.repeats import copies
from downslope.network.rows import Rows
from downslope.network.training.datasets import Dataset, Shards

_FEWEST_VALIDATION_ROWS = 5  # fewer would choose an epoch by chance
_MOST_HELD = 0.5  # of a stream's candidates, so that the folds differ
_FEWEST_OF_A_CLASS = 3  # a rarer class keeps all its rows for training


class Candidates(NamedTuple):
    """The rows that may be held out. In `fit` that is all of them."""

    examples: Examples
    keys: SplitKeys
    given_X: object  # as the user gave it, or None if no scorer looks at it
    all_rows: int  # how many there are, with those that are no candidates


class FoldData(NamedTuple):
    """The rows of one network. The validation rows are a subset of `candidates`."""

    training: Dataset | Shards
    validation: Dataset | None
    candidates: Candidates

    @property
    def held_y(self) -> Array:
        """The target's values for the validation rows, unscaled."""
        assert self.validation is not None
        y: Array = self.candidates.examples.y[self.validation.rows.indices()]
        return y

    @property
    def held_X(self) -> object:
        assert self.validation is not None
        X, subset = self.candidates.given_X, self.validation.rows.subset
        return take_rows(X, subset) if len(subset) else X


Folds: TypeAlias = Callable[[int], FoldData]  # from a member's fold


def found_keys(typed: Any, examples: Examples, target: Target) -> tuple[SplitKeys, str | None]:
    """Keys for rows that were given none, and the column of their time if they have one.

    Rows that come in the order of a date are a record over time. Shuffled ones are a sample.
    """
    if isinstance(typed, TypedColumns):
        columns, by_class = typed.features().values, target.kind == "classes"
        if name := Dependence(columns, typed.schema.kinds, examples.y, by_class).time(
            only_in_order=True
        ):
            return SplitKeys(time=np.asarray(columns[name], np.float64)), name
    if isinstance(typed, Images) and isinstance(typed.encoder, PretrainedEncoder):
        return SplitKeys(copies=near_copies(examples.rows.numbers, examples.y)), None
    return SplitKeys(copies=copies(comparable(typed, examples), examples.y)), None


def comparable(typed: Any, examples: Examples) -> TypedColumns | Rows:
    """What tells whether two rows are copies. Encoding makes rare categories alike."""
    return typed if isinstance(typed, TypedColumns) else examples.rows


def given_fold(setup: Setup, training: Dataset | Shards, validation: Candidates) -> Folds:
    """Every network is judged on the user's own rows."""
    fold = FoldData(training, setup.held_dataset(validation.examples), validation)
    return lambda _: fold


def validation_folds(
    setup: Setup,
    candidates: Candidates,
    fraction: float,
    all_but: Callable[[Array], Shards] | None,
) -> Folds:
    """Each fold holds out another `fraction` of the rows, so each row trains the other networks.

    For a stream, `all_but` gives all its rows less some of the candidates.
    """
    model, keys, dataset = setup.model, candidates.keys, setup.dataset(candidates.examples)
    share = len(dataset.y) / candidates.all_rows
    usable = np.ones(len(dataset.y), bool) if dataset.weights is None else dataset.weights > 0
    fraction = min(fraction / share, max(fraction, _MOST_HELD))
    size = round(fraction * np.count_nonzero(usable))

    def fold_data(kept: Array, held: Array) -> FoldData:
        training = dataset if len(kept) == len(usable) else dataset.subset(kept)
        validation = dataset.subset(held) if len(held) else None
        return FoldData(all_but(held) if all_but else training, validation, candidates)

    if size < _FEWEST_VALIDATION_ROWS:
        everything = fold_data(np.flatnonzero(usable), np.empty(0, np.intp))
        return lambda fold: everything
    labels = dataset.y if model.target.kind == "classes" else None
    splitter = Splitter(usable, labels, keys, model.split_seed, _FEWEST_OF_A_CLASS)
    is_keyed = keys.groups is not None or keys.time is not None
    if splitter.n_units < 2 and is_keyed and share == 1:
        raise InputError(
            f"{'time' if keys.groups is None else 'groups'} needs two or more different values, so"
            " that some rows can be held out"
        )
    return lambda fold: fold_data(*splitter.stretch(fold, size))
