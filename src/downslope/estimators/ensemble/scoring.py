"""Score members on their validation rows with the user's `scoring`."""

import importlib
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.metrics import get_scorer
from sklearn.utils import _safe_indexing  # public, despite its name

from downslope._checks import Array
from downslope.data.columns.typed import Table, TypedColumns
from downslope.estimators.ensemble.folds import FoldData
from downslope.estimators.ensemble.jobs import ValidationScorer
from downslope.estimators.member import Member
from downslope.estimators.model import Model
from downslope.network.training.metrics import takes_sample_weight

# These compare classes with one another, so a class with no rows is left out of them.
_RANKING_METRICS = ("roc_auc_score", "average_precision_score")
# These refuse a prediction below zero, which a network may well make in its first epochs.
_POSITIVE_METRICS = ("squared_log_error", "poisson_deviance", "gamma_deviance")
_TINY = float(np.finfo(np.float32).tiny)


def _metric_of(scorer: object) -> Any:
    """The metric inside one of scikit-learn's own scorers, which has no public name."""
    return getattr(scorer, "_score_func", None)


def needs_given_rows(scoring: object) -> bool:
    """Whether `scoring` is a function of the user's, which may look at X."""
    return callable(scoring) and _metric_of(scoring) is None


def scorer_for(
    scoring: Any, model: Model, split: FoldData, as_estimator: Callable[[Model], object]
) -> ValidationScorer | None:
    """None if the validation loss is to be the score."""
    if scoring is None or scoring == "loss" or split.validation is None:
        return None
    model = replace(model, members=[])
    if needs_given_rows(scoring):
        return _FunctionScorer(scoring, model, split, as_estimator)
    scorer = _MetricScorer(get_scorer(scoring), model, split)
    return scorer if scorer.is_defined else None


class _FunctionScorer:
    """scikit-learn's contract: `scoring(estimator, X, y)`, with a fitted estimator and raw rows."""

    def __init__(
        self, scoring: Any, model: Model, split: FoldData, as_estimator: Callable[[Model], object]
    ) -> None:
        assert split.validation is not None
        self._scoring, self._model, self._as_estimator = scoring, model, as_estimator
        self._X, self._y = split.given_X, split.given_y
        weights = split.validation.used_weights
        asked = weights is not None and takes_sample_weight(scoring)
        self._options = {"sample_weight": weights} if asked else {}

    def __call__(self, members: Sequence[Member]) -> float:
        estimator = self._as_estimator(replace(self._model, members=list(members)))
        return float(self._scoring(estimator, self._X, self._y, **self._options))


class _Predictions(BaseEstimator):  # type: ignore[misc]
    """An estimator whose X is its predictions already, so that rows are not encoded again."""

    def predict(self, X: Array) -> Array:
        return X


class _PredictedValues(RegressorMixin, _Predictions):  # type: ignore[misc]
    pass


class _PredictedClasses(ClassifierMixin, _Predictions):  # type: ignore[misc]
    def __init__(self, classes: Array, multilabel: bool) -> None:
        self.classes = self.classes_ = classes
        self.multilabel = multilabel

    def predict(self, X: Array) -> Array:
        return (X > 0.5).astype(np.int64) if self.multilabel else self.classes_[X.argmax(axis=1)]

    def predict_proba(self, X: Array) -> Array:
        return X


class _MetricScorer:
    """One of scikit-learn's scorers, on validation rows that may lack a class."""

    def __init__(self, scorer: Any, model: Model, split: FoldData) -> None:
        assert split.validation is not None
        assert split.given_y is not None
        self._scorer, self._model, self._rows = scorer, model, split.validation.rows
        self._truth, self._weights = split.given_y, split.validation.used_weights
        self._columns: Array | None = None  # of the classes that are scored, if not of all
        self._padding, self.is_defined = 0, True
        self._estimator: _Predictions = _PredictedValues()
        if model.task == "multilabel":
            self._estimator = _PredictedClasses(model.classes, multilabel=True)
        elif model.task != "regression":
            coded = split.validation.used_y
            self._prepare_classes(coded if coded.ndim == 1 else coded.argmax(axis=1))
        metric = _metric_of(scorer)
        self._positive = getattr(metric, "__name__", "").endswith(_POSITIVE_METRICS)
        if not takes_sample_weight(metric) or scorer._kwargs.get("multi_class") == "ovo":
            self._weights = None

    def _prepare_classes(self, indices: Array) -> None:
        metric, options = _metric_of(self._scorer), self._scorer._kwargs
        classes = self._model.classes
        positive = inspect.signature(metric).parameters.get("pos_label")
        named = "pos_label" in options or "labels" in options
        if positive and not named and positive.default not in classes.tolist():
            classes = np.arange(len(classes))  # So the later class is the positive one, as for AUC.
        present = np.bincount(indices, minlength=len(classes)) > 0
        self.is_defined = present.sum() > 1
        self._truth = classes[indices]
        if present.all() or self._scorer._response_method == "predict" or "labels" in options:
            pass
        elif getattr(metric, "__name__", "") in _RANKING_METRICS:
            self._columns, classes = np.flatnonzero(present), classes[present]
        elif takes_sample_weight(metric):  # A row of no weight for each absent class names it.
            self._padding = int((~present).sum())
            weights = np.ones(len(indices)) if self._weights is None else self._weights
            self._weights = np.pad(weights, (0, self._padding))
            self._truth = np.concatenate([self._truth, classes[~present]])
        self._estimator = _PredictedClasses(classes, multilabel=False)

    def __call__(self, members: Sequence[Member]) -> float:
        outputs = replace(self._model, members=list(members)).mean_logits(self._rows, 1)
        values = self._model.targets.values(outputs)
        if self._columns is not None:
            values = values[:, self._columns].clip(_TINY)
            values /= values.sum(axis=1, keepdims=True)
        elif self._positive:
            values = values.clip(_TINY)
        elif self._padding:
            values = np.pad(values, ((0, self._padding), (0, 0)), "edge")
        options = {} if self._weights is None else {"sample_weight": self._weights}
        return float(self._scorer(self._estimator, values, self._truth, **options))


def take_rows(X: Any, indices: Array) -> Any:
    """Some rows of X, in the form in which the user gave them."""
    if isinstance(X, Table | TypedColumns):
        return (X.columns if isinstance(X, Table) else X)[indices]
    if isinstance(X, Mapping):
        return {name: take_rows(column, indices) for name, column in X.items()}
    return _safe_indexing(X.tocsr() if sparse.issparse(X) else X, indices)


def join_rows(parts: Sequence[Any]) -> Any:
    """The rows of each of several results of `take_rows`, in turn."""
    first = parts[0]
    if isinstance(first, TypedColumns):
        return TypedColumns.joined(parts)
    if isinstance(first, Mapping):
        return {name: join_rows([part[name] for part in parts]) for name in first}
    if sparse.issparse(first):
        return sparse.vstack(parts)
    if isinstance(first, np.ndarray):
        return np.concatenate(parts)
    if isinstance(first, list):
        return [row for part in parts for row in part]
    package = importlib.import_module(type(first).__module__.partition(".")[0])
    if package.__name__ == "pyarrow":
        return package.concat_tables([package.table(part) for part in parts])
    return package.concat(parts)  # pandas or Polars
