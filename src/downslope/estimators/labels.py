"""Check an estimator's targets, and work out the task that they pose."""

import warnings
from collections.abc import Mapping
from typing import Any, NamedTuple, cast

import numpy as np
from sklearn.exceptions import DataConversionWarning

from downslope._checks import Array, InputError, real_array, require_finite
from downslope.data.columns.typed import Table, TypedColumns
from downslope.data.notes import Notes
from downslope.data.wild_targets import wild_rows
from downslope.estimators.targets import TargetTransform
from downslope.losses.domains import NON_NEGATIVE, PROBABILITIES
from downslope.losses.inputs import sample_weights

NO_CLASSES = np.empty(0)


class Labels(NamedTuple):
    task: str
    y: Array
    classes: Array


def _array(y: Any) -> Array:
    if y is None:
        raise InputError("fit requires y to be passed, but the target y is None")
    values = np.asarray(y.toarray() if hasattr(y, "toarray") else y)
    if values.dtype.kind in "SU" and isinstance(y, list | tuple):
        given = np.array(y, object)  # NumPy has turned any NaN or number among the text into text.
        values = values if all(isinstance(item, str | bytes) for item in given.flat) else given
    if values.dtype.kind == "c":
        raise InputError("Complex data not supported: y must hold real numbers or labels")
    if values.ndim not in (1, 2) or not values.size:
        raise InputError(
            f"y must have one value or one row for each sample, but has shape {values.shape}"
        )
    return values


def regression_targets(y: Any) -> Labels:
    values = real_array(_array(y), "y").astype(np.float64, copy=False)
    require_finite(values, "y")
    return Labels("regression", values, NO_CLASSES)


def without_wild(X: object, labels: Labels, sample_weight: object) -> tuple[Labels, object]:
    """A regression's rows with a wild target lose their weight, and a warning names them."""
    if labels.task != "regression":
        return labels, sample_weight
    y, typed, notes = labels.y, X.columns if isinstance(X, Table) else X, Notes()
    weights = np.ones(len(y))
    if sample_weight is not None:
        weights[:] = sample_weights(sample_weight, [(len(y),)])[0]
    if not len(counted := np.flatnonzero(weights)):
        return labels, sample_weight
    is_numbered = isinstance(typed, TypedColumns) and len(typed) == len(y)
    numbers = cast(TypedColumns, typed).row_numbers[counted] if is_numbered else counted
    if not len(wild := counted[wild_rows(y[counted], numbers, notes)]):
        return labels, sample_weight
    notes.warn()
    y, weights[wild] = y.copy(), 0
    y[wild] = y[np.flatnonzero(weights)[0]]  # Even with no weight, it might overflow.
    return labels._replace(y=y), weights


def class_targets(y: Any, soft: bool) -> Labels:
    values = _array(y)
    if soft:
        values = real_array(values, "y")
        PROBABILITIES.require(values, "y")
        if values.ndim != 2 or not np.allclose(values.sum(axis=1), 1, atol=0.01):
            raise InputError(
                "with soft_labels=True, each row of y must hold class probabilities that sum to 1"
            )
        return Labels("soft", values, np.arange(values.shape[1]))
    if values.ndim == 2 and values.shape[1] > 1:
        if values.dtype.kind in "SU" or not np.isin(values, (0, 1)).all():
            raise InputError(
                "Unknown label type: a 2-D y must hold 0 and 1, one column for each label; for"
                " rows of class probabilities pass soft_labels=True"
            )
        return Labels("multilabel", values.astype(np.float32), np.arange(values.shape[1]))
    if values.ndim == 2:
        message = "A column-vector y was passed when a 1d array was expected; it is read as labels"
        warnings.warn(message, DataConversionWarning, stacklevel=4)
    values = values.reshape(-1)
    classes = _distinct(values)
    if classes.dtype.kind == "f" and (classes != np.rint(classes)).any():
        raise InputError(
            "Unknown label type: y holds continuous values; use MLPRegressor for those"
        )
    return Labels("classes", values, classes)


def _distinct(labels: Array) -> Array:
    if labels.dtype != object:
        require_finite(labels, "y")
        return np.unique(labels)
    found = set(labels.tolist())  # Far faster than sorting the objects.
    if all(isinstance(label, str) for label in found):
        return np.array(sorted(found), dtype=object)
    if all(isinstance(label, int | np.integer | np.bool_) for label in found):
        return np.array(sorted(found))
    odd = next((label for label in found if not isinstance(label, str | int)), "both")
    raise InputError(
        f"Unknown label type: y must be all text or all whole numbers, but holds {odd}; drop the"
        " rows that have no label"
    )


def class_weights(class_weight: Any, transform: TargetTransform, totals: Array) -> Array:
    """One weight for each class, from a dict by label or "balanced" for classes of these totals."""
    if transform.task == "multilabel":
        raise InputError(
            "class_weight needs one class in a row; use sample_weight for multi-label y"
        )
    if isinstance(class_weight, Mapping):
        known = transform.classes.tolist()
        if (unknown := class_weight.keys() - known) and not set(known) <= class_weight.keys():
            raise InputError(
                f"class_weight names {unknown.pop()!r}, which is not among the classes {known[:20]}"
            )
        by_class = real_array([class_weight.get(label, 1) for label in known], "class_weight")
        NON_NEGATIVE.require(by_class, "class_weight")
        return by_class.astype(np.float64)
    if not (isinstance(class_weight, str) and class_weight == "balanced"):
        raise InputError(f'class_weight must be "balanced", a dict or None, not {class_weight!r}')
    shares = totals / (totals.sum() or 1)
    balanced: Array = 1 / np.where(shares > 0, transform.n_outputs * shares, 1)
    return balanced
