"""Check the y that an estimator is given, and work out its target."""

import warnings
from typing import Any

import numpy as np
from sklearn.exceptions import DataConversionWarning

from downslope._checks import Array, InputError, real_array, require_finite
from downslope.data.targets import Target, TargetValues
from downslope.losses.domains import PROBABILITIES


def regression_targets(y: Any) -> TargetValues:
    values = real_array(_array(y), "y").astype(np.float64, copy=False)
    require_finite(values, "y")
    return TargetValues(Target(), values)


def class_targets(y: Any, soft: bool) -> TargetValues:
    values = _array(y)
    if soft:
        values = real_array(values, "y")
        PROBABILITIES.require(values, "y")
        if values.ndim != 2 or not np.allclose(values.sum(axis=1), 1, atol=0.01):
            raise InputError(
                "with soft_labels=True, each row of y must hold class probabilities that sum to 1"
            )
        return TargetValues(Target("", "soft", np.arange(values.shape[1])), values)
    if values.ndim == 2 and values.shape[1] > 1:
        if values.dtype.kind in "SU" or not np.isin(values, (0, 1)).all():
            raise InputError(
                "Unknown label type: a 2-D y must hold 0 and 1, one column for each label; for"
                " rows of class probabilities pass soft_labels=True"
            )
        target = Target("", "multilabel", np.arange(values.shape[1]))
        return TargetValues(target, values.astype(np.float32))
    if values.ndim == 2:
        message = "A column-vector y was passed when a 1d array was expected; it is read as labels"
        warnings.warn(message, DataConversionWarning, stacklevel=5)
    classes = _distinct(values := values.reshape(-1))
    if classes.dtype.kind == "f" and (classes != np.rint(classes)).any():
        raise InputError(
            "Unknown label type: y holds continuous values; use MLPRegressor for those"
        )
    return TargetValues(Target("", "classes", classes), np.searchsorted(classes, values))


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
