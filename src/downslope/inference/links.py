"""From logits to probabilities, without loading the compiler just for that."""

from typing import Any

import numpy as np

from downslope._checks import Array
from downslope._compiled import elementary
from downslope._compiled.deferred import is_numba_loaded
from downslope.losses import sigmoid, softmax


def _softmax(z: Any) -> Any:
    odds = np.exp(z - z.max(axis=-1, keepdims=True))
    return odds / odds.sum(axis=-1, keepdims=True)


_COMPILED = {"softmax": softmax, "sigmoid": sigmoid}
_IN_NUMPY = {"softmax": _softmax, "sigmoid": elementary.sigmoid}


def linked(link: str, logits: Array) -> Array:
    """The "softmax" or "sigmoid" of rows of logits, which export may be tracing."""
    # Only the kernels give infinite logits their limits, and explain a NaN.
    if isinstance(logits, np.ndarray) and (is_numba_loaded() or not np.isfinite(logits).all()):
        return _COMPILED[link](logits)
    probabilities: Array = _IN_NUMPY[link](logits)
    return probabilities
