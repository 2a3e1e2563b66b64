"""From logits to probabilities."""

from typing import cast

import numpy as np
from numpy.typing import ArrayLike

from downslope._checks import Array, InputError, is_traced, real_array
from downslope.losses import kernels
from downslope.losses.catalogue import sigmoid_cross_entropy, softmax_cross_entropy
from downslope.losses.kernels import NO_LABELS, NO_WEIGHTS, Operands
from downslope.losses.loss import Loss


def softmax(logits: ArrayLike, axis: int = -1) -> Array:
    """exp(z) / Σ exp(z) along `axis`, for logits of any size."""
    if is_traced(logits):
        p = softmax(logits.plain, axis)
        return cast(
            Array,
            logits.through(lambda _: (p, lambda g: p * (g - np.sum(g * p, axis, keepdims=True)))),
        )
    z = real_array(logits, "logits")
    if z.ndim == 0:
        raise InputError("softmax needs a row of logits, not a single number")
    z = z.swapaxes(axis, -1)
    return _link("softmax_cross_entropy", softmax_cross_entropy, z, z.shape[-1]).swapaxes(axis, -1)


def sigmoid(logits: ArrayLike) -> Array:
    """1 / (1 + exp(−z)) for each element."""
    if is_traced(logits):
        return cast(
            Array, logits.through(lambda z: (sigmoid(z), lambda g: g * sigmoid(z) * sigmoid(-z)))
        )
    z = real_array(logits, "logits")
    return _link("sigmoid", sigmoid_cross_entropy, z, z.size)[()]


def _link(formula: str, loss: Loss, z: Array, columns: int) -> Array:
    """A link is the gradient of its loss when no target is given."""
    dtype = np.dtype(np.float32 if z.dtype.kind == "f" and z.itemsize <= 4 else np.float64)
    result, nothing = np.empty(z.shape, dtype), kernels.absent(dtype)
    if z.size:
        operands = Operands(
            z.reshape(-1, columns),
            nothing,
            NO_LABELS,
            NO_WEIGHTS,
            nothing,
            nothing,
            loss.settings(1).numbers,
            1.0,
            nothing,
            result.reshape(-1, columns),
        )
        total = kernels.run(kernels.Variant.of_link(formula, dtype, columns), operands)
        if total != total:
            loss.explain_refusal(z, None)
    return result
