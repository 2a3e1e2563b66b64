"""The estimators for tables."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Self

from numpy.typing import ArrayLike
from sklearn.base import RegressorMixin

from downslope._checks import Array
from downslope.data.targets import TargetValues
from downslope.estimators.base import Auto, NetworkEstimator
from downslope.estimators.classifier import NetworkClassifier
from downslope.estimators.defaults.recipe import Defaults
from downslope.estimators.defaults.tables import TableDefaults
from downslope.estimators.labels import regression_targets
from downslope.estimators.model import Model
from downslope.network.training.datasets import Dataset


@dataclass(eq=False, repr=False, kw_only=True)
class _MLP(NetworkEstimator):
    hidden_layer_sizes: Iterable[int] | int | Auto = field(default="auto", kw_only=False)
    activation: str = field(default="auto", kw_only=False)
    embedding_bins: int | Auto = "auto"

    def _defaults(self, dataset: Dataset, model: Model, seed: int) -> Defaults:
        return TableDefaults(dataset, model.n_outputs, model.target.kind == "classes", seed)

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
class MLPRegressor(RegressorMixin, _MLP):  # type: ignore[misc]
    """Networks that predict one or several numbers for each row, with defaults to suit the data.

    docs/estimators.md describes every parameter.
    """

    def _checked_y(self, y: object) -> TargetValues:
        return regression_targets(y)

    def partial_fit(self, X: object, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """One more epoch, on these rows."""
        return self._partial_fit(X, y, sample_weight)

    def predict_interval(self, X: object, coverage: float = 0.9) -> tuple[Array, Array]:
        """Lower and upper bounds that hold the true value in this share of the rows."""
        return self._fitted().predict_interval(X, coverage, self.threads)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags
