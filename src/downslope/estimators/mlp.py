"""The estimators for tables."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from downslope.estimators.base import Auto, NetworkClassifier, NetworkEstimator, NetworkRegressor
from downslope.estimators.defaults.recipe import Defaults
from downslope.estimators.defaults.tables import TableDefaults
from downslope.estimators.model import Model
from downslope.network.training.datasets import Dataset


@dataclass(eq=False, repr=False, kw_only=True)
class _MLP(NetworkEstimator):
    hidden_layer_sizes: Iterable[int] | int | Auto = field(default="auto", kw_only=False)
    activation: str = field(default="auto", kw_only=False)
    embedding_bins: int | Auto = "auto"

    def _defaults(self, dataset: Dataset, model: Model, seed: int) -> Defaults:
        return TableDefaults(dataset, model.n_outputs, model.task == "classes", seed)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags


@dataclass(eq=False, repr=False, kw_only=True)
class MLPClassifier(NetworkClassifier, _MLP):
    """Networks that classify the rows of a table, with defaults that follow the data.

    `y` holds labels of any kind, or a 0/1 column for each label, or with `soft_labels=True` a row
    of class probabilities. docs/estimators.md describes every parameter.
    """


@dataclass(eq=False, repr=False, kw_only=True)
class MLPRegressor(NetworkRegressor, _MLP):
    """Networks that predict one or several numbers for each row, with defaults to suit the data.

    docs/estimators.md describes every parameter.
    """
