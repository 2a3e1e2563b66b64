"""Starting weights."""

import math
from typing import TypeAlias

import numpy as np

from downslope._checks import Array, number, one_of

Init: TypeAlias = str | float


def checked_init(init: Init) -> Init:
    if isinstance(init, str):
        one_of(init, "init, unless it is a standard deviation,", ("auto", "he", "xavier"))
        return init
    return number(init, "init", at_least=0)


def draw_weights(weights: Array, init: Init, rng: np.random.Generator, gain: float) -> None:
    """Fill `weights`, shaped (any window, inputs, outputs).

    "auto" is uniform, with the variance that the next activation's `gain` asks for. The others are
    normal: He's variance is 2 / inputs, and Xavier's 2 / (inputs + outputs).
    """
    fan_in = math.prod(weights.shape[:-1])
    fan_out = weights.size // weights.shape[-2]
    if init == "auto":
        rng.random(out=weights, dtype=weights.dtype)
        weights -= 0.5
        weights *= (12 * gain / fan_in) ** 0.5
        return
    rng.standard_normal(out=weights, dtype=weights.dtype)
    variances = {"he": 2 / fan_in, "xavier": 2 / (fan_in + fan_out)}
    weights *= variances[init] ** 0.5 if isinstance(init, str) else init
