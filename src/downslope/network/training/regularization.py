"""What is done to the weights between epochs: the group lasso, and averaging."""

import numpy as np

from downslope._checks import Array
from downslope.network.network import Network

_NOT_ZERO = 1e-30  # keeps an input that has already dropped out from dividing 0 by 0


def shrink_inputs(network: Network, amount: float) -> None:
    """The group lasso's proximal step, on the first layer that has weights.

    The root mean square of each input's weights falls by `amount`, and stops at zero, so inputs
    that the loss does not hold up drop out altogether.
    """
    weights = network.weights[0]
    sizes = np.sqrt(np.einsum("...j,...j->...", weights, weights) / weights.shape[-1])
    weights *= (np.maximum(sizes - amount, 0) / (sizes + _NOT_ZERO))[..., None]


def running_average(average: Array | None, values: Array, share: float, epochs: int) -> Array:
    """`average` with one more epoch's `values`: a mean over about the last `share` of `epochs`."""
    if average is None:
        return values.copy()
    updated: Array = average + (values - average) / max(1, share * epochs)
    return updated
