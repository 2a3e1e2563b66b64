"""Each layer's forward pass in plain NumPy, and random lists of layers.

The passes accept complex numbers, so the complex step gives exact derivatives.
"""

import contextlib

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from reference import ACTIVATIONS

import downslope as ds
from downslope import layers as L


def _pair(sides):
    return np.broadcast_to(sides, 2).tolist()


def _windows(x, size, stride, padding, fill):
    """Shaped rows × height × width × channels × window."""
    size, stride = _pair(size), _pair(stride)
    margins = [((k - 1) // 2, k // 2) for k in size]
    margins = margins if padding == "same" else [(p, p) for p in _pair(padding)]
    padded = np.pad(x, [(0, 0), *margins, (0, 0)], constant_values=fill)
    windows = sliding_window_view(padded, size, axis=(1, 2))[:, :: stride[0], :: stride[1]]
    return windows.reshape(*windows.shape[:4], -1)


def _pooled(layer, x):
    size = layer.size or x.shape[1:3]
    where = size, layer.stride or size, layer.padding
    if isinstance(layer, L.MaxPool):
        windows = _windows(x, *where, -np.inf)
        y = np.take_along_axis(windows, windows.real.argmax(-1)[..., None], -1)[..., 0]
    else:
        y = _windows(x, *where, 0).sum(-1) / _windows(np.ones(x.shape), *where, 0).sum(-1)
    return y if layer.size else y[:, 0, 0]


def _standardized(x, axes, epsilon):
    centred = x - x.mean(axes, keepdims=True)
    return centred / np.sqrt((centred**2).mean(axes, keepdims=True) + epsilon)


def _output(layer, x, take, training):
    match layer:
        case L.Dense():
            return x.reshape(len(x), -1) @ take("weights") + take("biases")
        case L.Conv():
            windows = _windows(x, layer.kernel_size, layer.stride, layer.padding, 0)
            weights = take("weights").reshape(-1, x.shape[-1], layer.filters)
            return np.tensordot(windows, weights, ([4, 3], [0, 1])) + take("biases")
        case L.Activation():
            return ACTIVATIONS[layer.name](x)
        case L.MaxPool() | L.AveragePool():
            return _pooled(layer, x)
        case L.LayerNorm():
            return _standardized(x, -1, layer.epsilon) * take("scales") + take("shifts")
        case L.BatchNorm():
            z = (x - take("means")) / np.sqrt(take("variances") + layer.epsilon)
            z = _standardized(x, tuple(range(x.ndim - 1)), layer.epsilon) if training else z
            return z * take("scales") + take("shifts")
        case L.Residual():
            return x + _outputs(layer.layers, x, take, training)[-1]
        case L.PeriodicEmbedding():
            x = x.reshape(len(x), -1)
            chosen = x[:, None, slice(*layer.columns or (None,))]
            waves = np.cos(2 * np.pi * (chosen * take("frequencies") + take("phases")))
            return np.c_[x, np.einsum("rkc,wkc->rwc", waves, take("mixing")).reshape(len(x), -1)]
        case L.Dropout() | L.Augment():
            return x


def _outputs(layers, x, take, training):
    return [x := _output(layer, x, take, training) for layer in layers]


def activations(network, X, training=False, arrays=None):
    left = {name: array * 1.0 for name, array in (arrays or network.arrays).items()}

    def take(kind):
        return left.pop(next(name for name in left if name.startswith(f"{kind}[")))

    return _outputs(network.layers, np.asarray(X, float), take, training)


def squared_error(network, X, y, arrays=None):
    outputs = activations(network, X, True, arrays)[-1]
    return ((outputs.reshape(y.shape) - y) ** 2).mean()


def random_layers(rng, shape, count, *, batch_norm=True, dropout=True, depth=0):
    """Layers that fit one another, with odd sizes."""

    def sides(low, high):
        return tuple(int(rng.integers(low, min(high, side) + 1)) for side in shape[:2])

    def residual():
        inner = random_layers(
            rng, shape, 2, batch_norm=batch_norm, dropout=dropout, depth=depth + 1
        )
        return L.Residual([*inner, L.Conv(shape[2], 3, 1, 1) if is_image else L.Dense(shape[0])])

    def pooling():
        size = sides(1, 3)
        stride = sides(1, 3) if rng.random() < 0.5 else None
        return rng.choice([L.MaxPool, L.AveragePool])(size, stride, int(rng.integers(min(size))))

    layers = []
    for _ in range(count):
        is_image, width = len(shape) == 3, int(rng.choice([3, 7, 16, 21, 32, 70]))
        makers = [
            lambda: L.Activation(str(rng.choice(["relu", "tanh", "silu"]))),
            lambda: L.Dropout(0.2 * dropout),
            L.LayerNorm,
            *[L.BatchNorm] * batch_norm,
            *[residual] * (depth < 2),
        ]
        if is_image:
            makers += [lambda n=width: L.Conv(n, sides(1, 4), 1, "same"), L.Augment]
        if is_image and not depth:
            makers += [lambda n=width: L.Conv(n, sides(1, 5), sides(1, 3), sides(0, 2))] * 2
            makers += [pooling, pooling, rng.choice([L.MaxPool, L.AveragePool])]
        if not (is_image and depth):
            makers += [lambda n=width: L.Dense(n)] * (1 if is_image else 3)
        if not is_image:
            makers += [lambda n=shape[0]: L.PeriodicEmbedding(3, 2, 0.3, (n // 3, n))]
        layers.append(makers[rng.integers(len(makers))]())
        shape = ds.Network.from_layers(shape, layers[-1:]).structure.nodes[0].output_shape
    return layers


def degenerate_network(seed, dtype=np.float64):
    """Like `random_network`, on tiny images, under windows that may be larger, and 1 to 3 rows."""
    rng = np.random.default_rng(seed)

    def sides(low, high):
        return tuple(rng.integers(low, high + 1, 2).tolist())

    def channels():  # around every target's vector width
        return int(rng.choice([1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 33]))

    def conv():
        return L.Conv(channels(), sides(1, 5), sides(1, 2), sides(0, 3))

    def pooling():
        kind, size = rng.choice([L.MaxPool, L.AveragePool]), sides(1, 4)
        return kind(size, sides(1, 4), tuple(rng.integers(size).tolist()))

    def residual():
        return L.Residual([L.Activation("tanh"), L.Conv(shape[2], sides(1, 4), 1, "same")])

    makers = [conv, conv, pooling, pooling, residual, L.LayerNorm, L.BatchNorm]
    makers += [lambda: L.Conv(channels(), 3, padding=int(rng.integers(1, 4)))]
    makers += [lambda: L.Activation(str(rng.choice(["relu", "tanh", "silu"])))]
    first = shape = (*rng.choice([1, 1, 1, 2, 3, 6], 2).tolist(), channels())
    layers = []
    for _ in range(rng.integers(3, 8)):
        layer = makers[rng.integers(len(makers))]()
        if isinstance(layer, L.LayerNorm | L.BatchNorm):
            layer = type(layer)(epsilon=0.1)  # The spread of one or two numbers is mostly rounding.
        with contextlib.suppress(ValueError):  # It does not fit.
            shape = ds.Network.from_layers(shape, [layer]).structure.nodes[0].output_shape
            layers.append(layer)
    network = ds.Network.from_layers(first, [*layers, L.Dense(3)], dtype=dtype, random_state=0)
    network.values += rng.uniform(-0.05, 0.05, len(network.values))
    rows = rng.integers(2 if network.structure.row_mixer else 1, 4)
    return network, rng.normal(size=(rows, *first)), rng.normal(size=(rows, 3))


def random_network(seed, dtype=np.float64, **options):
    """With values away from their starting ones, and rows and targets for it."""
    rng = np.random.default_rng(seed)
    shape = (int(rng.integers(2, 40)),)
    if seed % 3:
        shape = (int(rng.integers(1, 12)), int(rng.integers(2, 14)), int(rng.choice([2, 3, 18])))
    layers = [*random_layers(rng, shape, rng.integers(1, 7), **options), L.Dense(3)]
    network = ds.Network.from_layers(shape, layers, dtype=dtype, random_state=0)
    network.values += rng.uniform(-0.05, 0.05, len(network.values))
    rows = rng.integers(3, 40)
    return network, rng.normal(size=(rows, *shape)), rng.normal(size=(rows, 3))
