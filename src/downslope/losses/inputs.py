"""Check the targets and weights of a loss, and bring them into the shapes that kernels take."""

from collections.abc import Mapping

import numpy as np

from downslope._checks import Array, InputError, real_array, require_finite
from downslope.losses.domains import NON_NEGATIVE


def class_labels(values: Array, classes: int, name: str) -> Array:
    """`values` as a flat int64 array of indices below `classes`."""
    labels = np.ascontiguousarray(values.reshape(-1))
    if labels.dtype.kind == "f":
        require_finite(labels, name)
        if (broken := labels != np.rint(labels)).any():
            raise InputError(
                f"{name} has one value for each row, so it must hold whole class indices, but has"
                f" {labels[broken.argmax()]}; for soft labels or several outputs give {classes}"
                " values for each row"
            )
    indices = np.clip(labels, -1, classes) if labels.dtype.kind == "f" else labels
    indices = indices.astype(np.int64, copy=False)
    unsigned = indices.view(np.uint64)  # Negative labels turn huge, so one pass finds both kinds.
    if unsigned[row := unsigned.argmax()] >= classes:
        raise InputError(
            f"{name} has the label {labels[row]} in row {row}, outside the {classes} classes;"
            f" labels must run from 0 to {classes - 1}"
        )
    return indices


def sample_weights(values: object, shapes: list[tuple[int, ...]]) -> tuple[Array, float]:
    """The weights in float64, if they have one of `shapes`, and their sum."""
    weights = real_array(values, "sample_weight")
    if weights.shape not in shapes and not (weights.shape == (1,) and () in shapes):
        expected = " or ".join(map(str, dict.fromkeys(shapes)))
        raise InputError(f"sample_weight has shape {weights.shape}, but must have shape {expected}")
    NON_NEGATIVE.require(weights, "sample_weight")
    weights = np.ascontiguousarray(weights, np.float64)
    return weights, float(weights.sum())


def class_weights(values: object, classes: int) -> Array:
    """One weight for each class, from a sequence or from a mapping in which 1 is the default."""
    if isinstance(values, Mapping):
        if unknown := [key for key in values if key not in range(classes)]:
            raise InputError(
                f"class_weight has the key {unknown[0]!r}; classes run from 0 to {classes - 1}"
            )
        values = [values.get(index, 1.0) for index in range(classes)]
    weights = real_array(values, "class_weight")
    if weights.shape != (classes,):
        raise InputError(
            f"class_weight has shape {weights.shape}, but needs one weight for each of the"
            f" {classes} classes"
        )
    NON_NEGATIVE.require(weights, "class_weight")
    return weights.astype(np.float64)
