"""What a network's own weights and activations say about a run, beyond its loss curve."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from downslope._checks import Array
from downslope.descent.curves import Finding
from downslope.engine.layer import Node, predict_layers, walk
from downslope.layers import Activation
from downslope.network.network import Network
from downslope.network.rows import Rows, dense_inputs
from downslope.network.training.datasets import spread_sample

_RELU = Activation("relu")
_GLANCED_ROWS = 16  # enough to clear a healthy network
_SAMPLE_ROWS = 1024
_SAMPLE_ACTIVATIONS = 1 << 24  # fewer rows of a network with large layers
_ACTIVATIONS_AT_ONCE = 1 << 20
_FEWEST_ROWS = 32
_DEAD_SHARE = 0.5  # Healthy deep ReLU layers often idle a third of their units.

# A layer's gain is the factor by which its weights scale their inputs: 1 to 2 when it starts well.
_SAMPLED_WEIGHTS = 64  # They give it to about a tenth.
_BAD_GAIN = 3.0  # or its inverse, in one layer
_BAD_TOTAL_GAIN = 100.0  # or its inverse, over all such layers
_VANISHING = 10.0  # A norm or a shortcut keeps the spread from falling by so much.
_SATURATING = 10.0  # the spread of inputs at which a sigmoid or tanh is mostly flat
_REMEDY = 'Keep the starting weights that Network gives, or choose "he" or "xavier".'


def glance(network: Network, rows: Rows) -> tuple[Rows, list[Array]]:
    """A few rows and their outputs: every layer's if units could be dead, or else the last's."""
    sample = spread_sample(rows, _GLANCED_ROWS)
    if _has_relu(network.structure.nodes):
        return sample, network.activations(sample)
    return sample, [network.logits(sample, 1)]


def _has_relu(nodes: Sequence[Node]) -> bool:
    return any(node.layer == _RELU for node in walk(nodes))


def with_causes(
    findings: list[Finding],
    network: Network,
    rows: Rows,
    start: Array | None,
    outputs: list[Array] | None,
) -> list[Finding]:
    """The curve's `findings`, with what the network shows. `start` is its initialisation, if known.

    `outputs` are from a `glance`, or None if the run diverged.
    A bad initialisation explains a bad curve and dead units, so it takes their place.
    """
    if outputs is not None:
        findings = findings + _dead_units(network, rows, outputs)
    symptoms = [finding for finding in findings if finding.kind != "overfitting"]
    cause = start is not None and _bad_initialization(network, rows, start, bool(symptoms))
    if not cause:
        return findings
    message = f"The initialisation is at fault: {cause}. {_REMEDY}"
    if outputs is None:
        return [Finding("diverged", f"{findings[0].observation or findings[0]} {message}")]
    return [Finding("initialization", message), *(f for f in findings if f not in symptoms)]


def _bad_initialization(network: Network, rows: Rows, start: Array, ailing: bool) -> str | None:
    """Weights that look wrong are a cause only if the activations bear it out."""
    hidden = network.weights[:-1]
    if not (ailing or any(map(_has_twins, hidden)) or _total_gain(hidden) < 1 / _BAD_TOTAL_GAIN):
        return None
    initial = network.copy()
    initial.values = start
    before = initial.weights[:-1]
    for layer, (old, new) in enumerate(zip(before, hidden, strict=True), 1):
        if _has_twins(old) and (
            _has_twins(new) or (ailing and not _hidden_spreads(initial, rows)[-1])
        ):
            found = "at zero" if not old.any() else "equal"
            return (
                f"the weights of layer {layer} all started {found}, so its units get the same"
                " gradients, or none, and cannot learn different things"
            )
    if len(start) > len(network.parameters):  # Batch normalisation undoes the weights' scale.
        return None
    # Few sparse inputs are non-zero at a time, so their weights are rightly larger.
    gain = _total_gain(before[1:] if rows.sparse_width else before)
    if 1 / _BAD_TOTAL_GAIN <= gain <= _BAD_TOTAL_GAIN:
        return None
    spreads = _hidden_spreads(initial, rows)
    if gain < 1 and spreads[-1] < spreads[0] / _VANISHING:
        return (
            f"the starting weights are too small for this depth, so the activations shrink to a"
            f" spread of {spreads[-1]:.1g} and the gradients vanish"
        )
    if gain > 1 and ailing and not max(spreads) < _SATURATING:
        return (
            f"the starting weights are too large, so the activations grow to a spread of"
            f" {max(spreads):.1g}, and the gradients explode or the units saturate"
        )
    return None


def _has_twins(weights: Array) -> bool:
    """Whether a layer's first and last units have the same weights, as then all have."""
    units = weights.shape[-1]
    if units < 2 or not math.isclose(weights.item(0), weights.item(units - 1), rel_tol=1e-3):
        return False
    return bool(np.allclose(weights[..., 0], weights[..., -1], rtol=1e-3, atol=0))


def _total_gain(layers: list[Array]) -> float:
    """The product of the gains that are far from 1."""
    total = 1.0
    for weights in layers:
        some = weights.reshape(-1)[:: 1 + weights.size // _SAMPLED_WEIGHTS].tolist()
        gain = math.hypot(*some) * math.sqrt(weights.size / weights.shape[-1] / len(some))
        total *= 1 if gain == 0 or 1 / _BAD_GAIN < gain < _BAD_GAIN else gain
    return total


def _hidden_spreads(network: Network, rows: Rows) -> list[float]:
    """How much each hidden layer's outputs vary from row to row. A last block has hidden layers."""
    outputs = network.activations(spread_sample(rows, _GLANCED_ROWS))
    outputs = outputs if network.layers[-1].inner else outputs[:-1]
    with np.errstate(all="ignore"):
        return [float(layer.std(axis=0, dtype=float).mean()) for layer in outputs]


def _dead_units(network: Network, rows: Rows, outputs: list[Array]) -> list[Finding]:
    """Name the first ReLU layer in which most units, or channels, are zero on every row."""
    if not _has_relu(network.structure.nodes) or rows.used < _FEWEST_ROWS:
        return []
    alive = [*map(_alive, _of_relus(network, spread_sample(rows, _GLANCED_ROWS), outputs))]
    if not any(map(_mostly_dead, alive)):
        return []
    size = sum(layer[0].size for layer in outputs)
    sample = spread_sample(rows, max(_FEWEST_ROWS, min(_SAMPLE_ROWS, _SAMPLE_ACTIVATIONS // size)))
    step = 1 + _ACTIVATIONS_AT_ONCE // size
    for start in range(0, sample.used, step):
        some = sample._replace(subset=sample.indices(start, start + step))
        found = _of_relus(network, some, network.activations(some))
        alive = [units | _alive(y) for units, y in zip(alive, found, strict=True)]
        if not any(map(_mostly_dead, alive)):
            return []
    layer, units = next(pair for pair in enumerate(alive, 1) if _mostly_dead(pair[1]))
    message = (
        f"{np.count_nonzero(~units)} of the {len(units)} units in hidden layer {layer} are dead:"
        f" they give zero on all {sample.used} rows tried, and no longer learn. Lower the learning"
        ' rate, standardise the inputs, or use a smooth activation such as "silu".'
    )
    return [Finding("dead_units", message)]


def _of_relus(network: Network, rows: Rows, outputs: list[Array]) -> Iterator[Array]:
    """The engine gives no `outputs` from within a block, so those are worked out in NumPy."""

    def within(nodes: Sequence[Node], x: Array) -> Iterator[Array]:
        for node in nodes:
            yield from within(node.inner, x)
            with np.errstate(all="ignore"):
                x = predict_layers([node], network.values, x)
            if node.layer == _RELU:
                yield x

    for place, node in enumerate(network.structure.nodes):
        if node.layer == _RELU:
            yield outputs[place]
        elif _has_relu(node.inner) and network.structure.can_predict:
            x = (
                outputs[place - 1]
                if place
                else dense_inputs(rows, network.features, network.dtype, "X")
            )
            yield from within(node.inner, x.reshape(-1, *node.input_shape))


def _mostly_dead(alive: Array) -> bool:
    return bool(np.count_nonzero(~alive) > _DEAD_SHARE * len(alive))


def _alive(outputs: Array) -> Array:
    """Whether each unit is other than zero anywhere."""
    return np.asarray(outputs.reshape(-1, outputs.shape[-1]).any(axis=0))
