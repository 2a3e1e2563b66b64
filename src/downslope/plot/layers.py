"""Pictures of what is inside a network: its activations, and its filters."""

import math
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes

from downslope._checks import InputError, require_finite, whole_number
from downslope.layers import Activation
from downslope.plot.canvas import axes

if TYPE_CHECKING:
    from downslope.network import Network

_BINS = 40


def activation_histograms(network: "Network", X: object, *, ax: Axes | None = None) -> Axes:
    """A histogram of each `Activation` layer's outputs on `X`, one above another, on one scale."""
    outputs = [
        values.ravel()
        for layer, values in zip(network.layers, network.activations(X), strict=True)
        if isinstance(layer, Activation)
    ]
    if not outputs:
        raise InputError("the network has no Activation layer outside a Residual")
    for values in outputs:
        require_finite(values, "an activation")
    # From zero, so that values that have all shrunk to nothing look like it.
    low, high = min(0, *(v.min() for v in outputs)), max(1, *(v.max() for v in outputs))
    edges = np.linspace(low, high, _BINS + 1)
    ax = axes(ax, "activation", "layer")
    for number, values in enumerate(outputs, 1):
        counts = np.histogram(values, edges)[0]
        ax.stairs(number + 0.9 * counts / counts.max(), edges, baseline=number, fill=True)
    ax.set_yticks(range(1, len(outputs) + 1))
    return ax


def filters(network: "Network", index: int = 0, *, ax: Axes | None = None) -> Axes:
    """The filters of a `Conv` layer, by default the first, in a grid. Zero is middle grey.

    Three input channels are drawn as colours; any other number is averaged.
    """
    convolutions = [weights for weights in network.weights if weights.ndim == 4]
    if whole_number(index, "index", 0) >= len(convolutions):
        raise InputError(f"index is {index}, but the network has {len(convolutions)} Conv layers")
    tiles = np.moveaxis(convolutions[index], 3, 0)
    tiles = tiles if tiles.shape[3] == 3 else tiles.mean(axis=3, keepdims=True)
    tiles = 0.5 + 0.5 * tiles / (np.abs(tiles).max() or 1)
    count, height, width, _ = tiles.shape
    across = math.ceil(count**0.5)
    sheet = np.ones((math.ceil(count / across) * (height + 1) - 1, across * (width + 1) - 1, 3))
    for number, tile in enumerate(tiles):
        top, left = number // across * (height + 1), number % across * (width + 1)
        sheet[top : top + height, left : left + width] = tile
    ax = axes(ax, "", "")
    ax.imshow(sheet, interpolation="nearest")
    ax.set_axis_off()
    return ax
