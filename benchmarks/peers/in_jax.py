"""A `Case` in JAX. In training it keeps no running statistics, which is in its favour."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import lax

from downslope import layers as L
from downslope.layers.parts.window import pair


def _forward(nodes, arrays, x, key):
    """With no `key`, it predicts."""
    for node in nodes:
        layer, own = node.layer, {name: arrays[slot.start] for name, slot in node.slots}
        match layer:
            case L.Dense():
                x = x.reshape(len(x), -1) @ own["weights"] + own["biases"]
            case L.Conv():
                window = pair(layer.stride), [(p, p) for p in pair(layer.padding)]
                order = "NHWC", "HWIO", "NHWC"
                x = lax.conv_general_dilated(x, own["weights"], *window, dimension_numbers=order)
                x += own["biases"]
            case L.Activation():
                x = getattr(jax.nn, layer.name)(x)
            case L.Dropout() if key is not None:
                key = jax.random.fold_in(key, 1)
                kept = jax.random.bernoulli(key, 1 - layer.rate, x.shape)
                x = jnp.where(kept, x / (1 - layer.rate), 0)
            case L.BatchNorm() if key is None:
                x = (x - own["means"]) * lax.rsqrt(own["variances"] + layer.epsilon)
                x = x * own["scales"] + own["shifts"]
            case L.BatchNorm() | L.LayerNorm():
                axes = -1 if isinstance(layer, L.LayerNorm) else tuple(range(x.ndim - 1))
                x = (
                    jax.nn.standardize(x, axes, epsilon=layer.epsilon) * own["scales"]
                    + own["shifts"]
                )
            case L.Residual():
                x = x + _forward(node.inner, arrays, x, key)
            case L.AveragePool(size=None):
                x = x.mean(axis=(1, 2))
            case L.MaxPool() | L.AveragePool():
                # Reshaping is several times faster than reduce_window here.
                (height, width, channels), size = node.output_shape, layer.size
                x = x[:, : height * size, : width * size]
                x = x.reshape(-1, height, size, width, size, channels)
                x = x.max(axis=(2, 4)) if isinstance(layer, L.MaxPool) else x.mean(axis=(2, 4))
    return x


def _start(case):
    jax.config.update("jax_enable_x64", case.dtype == "float64")
    network = case.network()
    slots = network.structure.slots.values()
    return network.structure, {slot.start: jnp.array(slot.view(network.values)) for slot in slots}


def _optimizer(case, structure):
    if case.rule != "muon":
        return getattr(optax, case.rule)(case.rate)
    matrix = optax.contrib.MuonDimensionNumbers()
    hidden = {slot.start: matrix if slot.is_hidden else None for slot in structure.slots.values()}
    return optax.contrib.muon(
        case.rate, adam_b1=0.95, consistent_rms=0.2, muon_weight_dimension_numbers=hidden
    )


def with_jax(case, X, y, whole_epoch=True):
    """The `whole_epoch` in one `lax.scan`, or a jitted call for each step."""
    (structure, arrays), rng = _start(case), np.random.default_rng()
    optimizer, on_device = _optimizer(case, structure), jax.device_put((X, y))
    carry = arrays, optimizer.init(arrays), jax.random.key(0)
    is_random = "Dropout" in structure.summary()

    def loss(arrays, x, target, key):
        z = _forward(structure.nodes, arrays, x, key)
        if case.regression:
            return ((z - target) ** 2).mean()
        return optax.softmax_cross_entropy_with_integer_labels(z, target).mean()

    @jax.jit
    def step(carry, rows, X, y):
        arrays, state, key = carry
        key = jax.random.fold_in(key, 0) if is_random else key
        value, gradient = jax.value_and_grad(loss)(arrays, X[rows], y[rows], key)
        updates, state = optimizer.update(gradient, state, arrays)
        return (optax.apply_updates(arrays, updates), state, key), value

    @jax.jit
    def scan(carry, batches, X, y):
        return lax.scan(lambda carry, rows: step(carry, rows, X, y), carry, batches)

    def epoch():
        nonlocal carry
        batches, losses = rng.permutation(len(X)).reshape(-1, case.batch), []
        if whole_epoch:
            carry, losses = scan(carry, batches, *on_device)
        for rows in () if whole_epoch else batches:
            carry, value = step(carry, rows, *on_device)
            losses.append(value)
        return float(np.mean(np.asarray(losses)))

    return epoch


def jax_predictor(case, X, block):
    """Gives the outputs for all of X, `block` rows at a time."""
    structure, arrays = _start(case)
    forward = jax.jit(lambda x: _forward(structure.nodes, arrays, x, None))
    parts = [jax.device_put(X[start : start + block]) for start in range(0, len(X), block)]
    return lambda: np.concatenate([forward(part) for part in parts])
