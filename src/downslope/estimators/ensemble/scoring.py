"""Score members on their validation rows with the user's `scoring`."""

import functools
import itertools
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.metrics import get_scorer

from downslope._checks import Array
from downslope.estimators.ensemble.folds import FoldData
from downslope.estimators.ensemble.jobs import ValidationScorer
from downslope.estimators.member import Member
from downslope.estimators.model import Model
from downslope.estimators.settings import EstimatorSettings
from downslope.network.training.metrics import takes_sample_weight

# A scorer's repr names its metric. These compare classes, so a class with no rows is left out.
_RANKING = re.compile("roc_auc|average_precision")
# These refuse a prediction below zero, which a network may well make in its first epochs.
_POSITIVE = re.compile("squared_log_error|poisson_deviance|gamma_deviance")
_TINY = float(np.finfo(np.float32).tiny)


def is_users_own(scoring: object) -> bool:
    """Whether `scoring` may look at X. scikit-learn's scorers need only the predictions."""
    return callable(scoring) and not type(scoring).__module__.startswith("sklearn.")


def scorer_for(
    settings: EstimatorSettings, model: Model, fold: FoldData
) -> ValidationScorer | None:
    """None if the validation loss is to be the score."""
    scoring, model = settings.parameters["scoring"], replace(model, members=[])
    if scoring is None or scoring == "loss" or fold.validation is None:
        return None
    y, weights, kind = fold.held_y, fold.validation.used_weights, model.target.kind
    if is_users_own(scoring):
        asked = weights is not None and takes_sample_weight(scoring)
        options = {"sample_weight": weights} if asked else {}
        score = functools.partial(scoring, **options)
        return functools.partial(
            _by_function, score, fold.held_X, model.target.decode(y), settings, model
        )
    y = y.argmax(axis=1) if kind == "soft" else y
    if kind in ("classes", "soft") and not np.ptp(y):
        return None
    metric = _usable_metric(get_scorer(scoring), model, y, weights)
    return functools.partial(_by_metric, metric, fold.validation.rows, model)


def _by_function(
    score: Any,
    X: object,
    y: Array,
    settings: EstimatorSettings,
    model: Model,
    members: Sequence[Member],
) -> float:
    estimator = settings.kind.from_model(replace(model, members=list(members)), settings.parameters)
    return float(score(estimator, X, y))


def _by_metric(
    metric: Callable[[Array], float], rows: Any, model: Model, members: Sequence[Member]
) -> float:
    return metric(model.outputs.values(replace(model, members=list(members)).mean_logits(rows, 1)))


def _usable_metric(scorer: Any, model: Model, y: Array, weights: Array | None) -> "_Metric":
    """The plainest form of the rows that the scorer accepts.

    One may need a positive class called 1, or a row of every class, or may take no weights.
    """
    namings, errors = (model.classes, np.arange(len(model.classes))), []
    probe = model.outputs.values(np.random.default_rng(0).normal(size=(len(y), model.n_outputs)))
    for used, classes, padded in itertools.product((weights, None), namings, (False, True)):
        metric = _Metric(scorer, model.target.kind, classes, y, used, padded)
        try:
            metric(probe)
        except (ValueError, TypeError) as error:
            errors.append(error)
        else:
            return metric
    raise errors[0]


class _Metric:
    """A scorer as a function of the predictions. `padded` adds a weightless row of each class."""

    def __init__(
        self, scorer: Any, kind: str, classes: Array, y: Array, weights: Array | None, padded: bool
    ) -> None:
        self._scorer, self._columns, self._padding = scorer, None, 0
        self._least = _TINY if _POSITIVE.search(repr(scorer)) else -np.inf
        if kind in ("classes", "soft"):
            truth = classes[y]
            if padded:
                weights = np.pad(np.ones(len(y)) if weights is None else weights, (0, len(classes)))
                truth, self._padding = np.concatenate([truth, classes]), len(classes)
            elif _RANKING.search(repr(scorer)) and len(present := np.unique(y)) < len(classes):
                self._columns, self._least, classes = present, _TINY, classes[present]
            y = truth
        self._y, self._options = y, {} if weights is None else {"sample_weight": weights}
        self._estimator = (
            _Values() if kind == "regression" else _Classes(classes, kind == "multilabel")
        )

    def __call__(self, values: Array) -> float:
        values = values.clip(self._least)
        if self._columns is not None:
            values = values[:, self._columns] / values[:, self._columns].sum(axis=1, keepdims=True)
        elif self._padding:
            values = np.pad(values, ((0, self._padding), (0, 0)), "edge")
        return float(self._scorer(self._estimator, values, self._y, **self._options))


class _Values(RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """An estimator whose X is its predictions already, so that rows are not encoded again."""

    def predict(self, X: Array) -> Array:
        return X


class _Classes(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """The same, where X holds probabilities."""

    def __init__(self, classes: Array, multilabel: bool) -> None:
        self.classes = self.classes_ = classes
        self.multilabel = multilabel

    def predict(self, X: Array) -> Array:
        return (X > 0.5).astype(np.int64) if self.multilabel else self.classes_[X.argmax(axis=1)]

    def predict_proba(self, X: Array) -> Array:
        return X
