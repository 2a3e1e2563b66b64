"""A table's usual networks, in the form that ONNX Runtime runs quickest.

A runtime makes a pass over memory for each operator, and only its products are quick. So:

- Values are laid out as networks × units × rows. Flat columns then stack without a transposition,
  picking a column is one copy, and networks of one shape share their operators.
- Each kind of input gets only the operators that it needs, and a product with its own weights.
- Gaps are filled once, in the columns, and not in each of their bins.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import astuple
from typing import Any

import numpy as np

from downslope._checks import Array
from downslope.engine.kernels.reading import (
    FILL,
    HIGH,
    LOW,
    OFFSET,
    SCALE,
    SOFTNESS,
    clipped,
    softened,
)
from downslope.export.activations import native
from downslope.export.entries import Entries
from downslope.export.operators import flipped, rows_last
from downslope.inference.features import Features
from downslope.inference.table_network import TableNetwork


def has_usual_features(network: TableNetwork) -> bool:
    """Whether a gap counts as the column's centre, and each further input is a ramp through 0."""
    own, extra = np.split(network.features.shaping, [len(network.features.centres)], axis=1)
    are_ramps = (extra[LOW] <= 0) & (extra[HIGH] >= 0) & (extra[SOFTNESS] == 0)
    return bool(are_ramps.all() and not _gap_effects(own).any())


def table_logits(networks: Iterable[TableNetwork], numbers: Any, entries: Entries | None) -> Any:
    """The sum of their outputs, as rows × outputs."""
    alike: dict[tuple[Any, ...], list[TableNetwork]] = {}
    for network in networks:
        features = (array.tobytes() for array in astuple(network.features))
        shapes = (array.shape for array in [*network.weights, *(network.waves or {}).values()])
        alike.setdefault((*features, *shapes, network.activations), []).append(network)
    first, *others = (_outputs(group, numbers, entries) for group in alike.values())
    return flipped(sum(others, first))


def _outputs(networks: Sequence[TableNetwork], numbers: Any, entries: Entries | None) -> Any:
    weights = [*map(_stacked, zip(*(n.weights for n in networks), strict=True))]
    biases = [*map(_stacked, zip(*([b[None] for b in n.biases] for n in networks), strict=True))]
    products = [] if numbers is None else [*_dense_products(networks, weights[0], numbers)]
    if entries:
        products.append(entries.times(_stacked([n.sparse_weights for n in networks])))
    x: Any = sum(products, biases[0])
    for depth, activation in enumerate(networks[0].activations, 1):
        x = weights[depth] @ native(activation).predict(x, {}, x) + biases[depth]
    return x.emit("ReduceSum", [x, [0]], x.example[0], keepdims=0)


def _stacked(weights: Sequence[Array]) -> Array:
    """As networks × outputs × inputs."""
    return np.array([matrix.T for matrix in weights], np.float32)


def _dense_products(
    networks: Sequence[TableNetwork], weights: Array, numbers: Any
) -> Iterator[Any]:
    features = networks[0].features
    own, extra, waves = np.split(weights, [len(features.centres), features.shaping.shape[1]], 2)
    x = flipped((numbers - features.centres).astype(np.float32))
    gaps = np.isnan(x)
    x = np.where(gaps, 0, x)
    shaping = features.shaping[:, : len(features.centres), None].astype(np.float32)
    scaled = np.clip((x - shaping[OFFSET]) * shaping[SCALE], shaping[LOW], shaping[HIGH])
    scaled = softened(scaled, shaping[SOFTNESS]) if shaping[SOFTNESS].any() else scaled
    yield own @ scaled
    yield from _ramp_products(features, extra, x, gaps)
    if networks[0].waves:
        yield _wave_product(networks, waves, scaled)


def _ramp_products(features: Features, weights: Array, x: Any, gaps: Any) -> Iterator[Any]:
    """The first layer's products with the bins, and with the flags for gaps.

    A bin runs from `LOW` ≤ 0 to `HIGH` ≥ 0. Each side of 0 is written as a ramp from 0 to 1, and
    its height moves into the weights, so that one `Clip` with the same two bounds serves all bins.
    """
    shaping, picks = features.shaping[:, len(features.centres) :], features.picks
    sides, inputs = np.nonzero(shaping[[LOW, HIGH]])
    if len(inputs):
        ends = shaping[[LOW, HIGH]][sides, inputs]
        offsets = shaping[OFFSET, inputs, None].astype(np.float32)
        scales = (shaping[SCALE, inputs] / ends)[:, None].astype(np.float32)
        ramps = (_lines(x, picks[inputs]) - offsets) * scales
        ramps = ramps.emit("Clip", [ramps, np.float32(0), np.float32(1)], ramps.example)
        yield (weights[..., inputs] * ends).astype(np.float32) @ ramps
    effects = _gap_effects(shaping)
    if len(columns := np.unique(picks[effects != 0])):
        by_column = weights @ (effects[:, None] * (picks[:, None] == columns))
        yield by_column.astype(np.float32) @ _lines(gaps, columns).astype(np.float32)


def _gap_effects(shaping: Array) -> Array:
    """By how much each input differs between a gap and the column's centre."""
    effects: Array = shaping[FILL] - clipped(np.zeros(shaping.shape[1]), shaping)
    return effects


def _wave_product(networks: Sequence[TableNetwork], weights: Array, scaled: Any) -> Any:
    """The first layer's product with what `PeriodicEmbedding` appends, regrouped by column."""
    frequencies, phases, mixing = (
        np.array([np.moveaxis(n.waves[name], -1, 0) for n in networks if n.waves])
        for name in ("frequencies", "phases", "mixing")
    )
    count, columns, width, _ = mixing.shape
    by_column = np.arange(width * columns).reshape(width, columns).T.ravel()
    x = rows_last(scaled, columns, 1)
    cosines = np.cos(x * (2 * np.pi * frequencies[..., None]) + 2 * np.pi * phases[..., None])
    return weights[..., by_column] @ rows_last(mixing @ cosines, count, columns * width)


def _lines(x: Any, chosen: Array) -> Any:
    return x.emit("Gather", [x, chosen], x.example[chosen])
