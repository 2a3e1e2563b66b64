"""Judge a network's validation outputs with one of scikit-learn's scorers."""

from typing import Any

from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.metrics import get_scorer

from downslope._checks import Array
from downslope.estimators.coding import Coding


class _Outputs(BaseEstimator):  # type: ignore[misc]
    """An estimator whose X is a network's outputs, so a scorer does not run the network again."""

    def __init__(self, coding: Coding) -> None:
        self.coding, self.classes_ = coding, coding.classes

    def predict(self, X: Array) -> Array:
        return self.coding.predictions(X)


class _RegressorOutputs(RegressorMixin, _Outputs):  # type: ignore[misc]
    pass


class _ClassifierOutputs(ClassifierMixin, _Outputs):  # type: ignore[misc]
    def predict_proba(self, X: Array) -> Array:
        return self.coding.values(X)


class Score:
    def __init__(self, scoring: Any, coding: Coding, truth: Array, weights: Array | None) -> None:
        self._scorer, self._truth = get_scorer(scoring), truth
        self._weights = {} if weights is None else {"sample_weight": weights}
        kind = _RegressorOutputs if coding.task == "regression" else _ClassifierOutputs
        self._estimator = kind(coding)

    def __call__(self, outputs: Array) -> float:
        return float(self._scorer(self._estimator, outputs, self._truth, **self._weights))
