"""Tiny backbones with random weights, and their forward passes on one image in plain NumPy."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from safetensors.numpy import save_file
from scipy import special
from scipy.interpolate import CubicHermiteSpline

# For each block: its name, width and stride, and a kernel's side or those of two depthwise ones.
BLOCKS = [
    ("0.0", 8, 2, 3),
    ("0.1", 8, 1, 1),
    ("1.0", 8, 2, 3),
    ("2.0", 12, 2, (5, 3)),
    ("2.1", 12, 1, (0, 3)),
    ("3.0", 12, 2, (3, 0)),
    ("3.1", 12, 1, (0, 0)),
    ("4.0", 24, 1, 1),
]


def dinov2_weights(width=64, depth=1):
    rng = np.random.default_rng(0)
    weights = {
        "embeddings.cls_token": rng.normal(size=(1, 1, width)),
        "embeddings.mask_token": rng.normal(size=(1, width)),
        "embeddings.position_embeddings": rng.normal(size=(1, 1 + 17**2, width)),
    }
    shapes = {"embeddings.patch_embeddings.projection": (width, 3, 14, 14), "layernorm": (width,)}
    for name in (f"encoder.layer.{number}" for number in range(depth)):
        for part in ("attention.query", "attention.key", "attention.value", "output.dense"):
            shapes[f"{name}.attention.{part}"] = width, width
        shapes |= {f"{name}.mlp.fc1": (8, width), f"{name}.mlp.fc2": (width, 8)}
        for number in (1, 2):
            shapes[f"{name}.norm{number}"] = (width,)
            weights[f"{name}.layer_scale{number}.lambda1"] = rng.uniform(0.5, 1, width)
    for name, shape in shapes.items():
        weights[f"{name}.weight"] = rng.normal(size=shape) / np.prod(shape[1:]) ** 0.5
        weights[f"{name}.bias"] = rng.normal(0, 0.1, shape[0])
    return weights


def mobilenet_weights():
    rng, weights, inputs = np.random.default_rng(0), {"classifier.bias": np.zeros(5)}, 4

    def add(name, norm, *shape):
        weights[f"{name}.weight"] = rng.normal(size=shape) / np.prod(shape[1:]) ** 0.5
        for part in ("weight", "bias", "running_mean", "running_var"):
            low = 0.5 * (part in ("weight", "running_var"))
            weights[f"{norm}.{part}"] = rng.uniform(low, low + 0.5, shape[0])

    add("conv_stem", "bn1", inputs, 3, 3, 3)
    for name, width, _, sides in BLOCKS:
        if isinstance(sides, int):
            add(f"blocks.{name}.conv", f"blocks.{name}.bn1", width, inputs, sides, sides)
        else:
            for part, shape in {
                "dw_start": (inputs, 1, sides[0], sides[0]),
                "pw_exp": (16, inputs, 1, 1),
                "dw_mid": (16, 1, sides[1], sides[1]),
                "pw_proj": (width, 16, 1, 1),
            }.items():
                if shape[2]:
                    add(f"blocks.{name}.{part}.conv", f"blocks.{name}.{part}.bn", *shape)
        inputs = width
    return weights


WEIGHTS = {"dinov2": dinov2_weights, "mobilenet": mobilenet_weights}


def write_folder(folder, weights):
    folder.mkdir()
    save_file({k: v.astype(np.float32) for k, v in weights.items()}, folder / "model.safetensors")
    return folder


def write_folders(parent):
    return {name: write_folder(parent / name, make()) for name, make in WEIGHTS.items()}


def standardized(image):
    return (image / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]


def resampled(lines, count):
    """Keys' kernel with a = −0.75 is the Hermite spline whose slopes are 0.75 (yₙ₊₁ − yₙ₋₁)."""
    padded = np.concatenate([lines[[0, 0]], lines, lines[[-1, -1]]])
    slopes = 0.75 * (padded[2:] - padded[:-2])
    spline = CubicHermiteSpline(np.arange(-1, len(lines) + 1), padded[1:-1], slopes)
    return spline((np.arange(count) + 0.5) * len(lines) / count - 0.5)


def dinov2(image, weights):
    def dense(x, name):
        kernel = weights[f"{name}.weight"]
        return x @ kernel.reshape(len(kernel), -1).T + weights[f"{name}.bias"]

    def norm(x, name):
        x = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-6)
        return x * weights[f"{name}.weight"] + weights[f"{name}.bias"]

    patches = sliding_window_view(standardized(image), (14, 14), (0, 1))[::14, ::14]
    down, across = patches.shape[:2]
    x = dense(patches.reshape(down * across, -1), "embeddings.patch_embeddings.projection")
    first, *rest = weights["embeddings.position_embeddings"][0]
    places = resampled(resampled(np.reshape(rest, (17, 17, -1)), down).swapaxes(0, 1), across)
    x = x + places.swapaxes(0, 1).reshape(x.shape)
    x = np.vstack([weights["embeddings.cls_token"][0] + first, x])
    for name in sorted({key[:15] for key in weights if key.startswith("encoder")}):
        query, key, value = (
            np.split(
                dense(norm(x, f"{name}.norm1"), f"{name}.attention.attention.{part}"),
                x.shape[1] // 64,
                1,
            )
            for part in ("query", "key", "value")
        )
        heads = [
            special.softmax(q @ k.T / 8, 1) @ v for q, k, v in zip(query, key, value, strict=True)
        ]
        mixed = dense(np.hstack(heads), f"{name}.attention.output.dense")
        x = x + mixed * weights[f"{name}.layer_scale1.lambda1"]
        hidden = dense(norm(x, f"{name}.norm2"), f"{name}.mlp.fc1")
        mixed = dense(hidden * special.ndtr(hidden), f"{name}.mlp.fc2")
        x = x + mixed * weights[f"{name}.layer_scale2.lambda1"]
    x = norm(x, "layernorm")
    return np.r_[x[0], x[1:].mean(0)]


def mobilenet(image, weights):
    def layer(x, name, norm, stride=1):
        kernel = weights[f"{name}.weight"]
        margin = (kernel.shape[2] // 2,) * 2
        windows = sliding_window_view(np.pad(x, [margin, margin, (0, 0)]), kernel.shape[2:], (0, 1))
        equation = "yxcij,cdij->yxc" if "dw" in name else "yxcij,ocij->yxo"
        x = np.einsum(equation, windows[::stride, ::stride], kernel)
        x = (x - weights[f"{norm}.running_mean"]) / np.sqrt(weights[f"{norm}.running_var"] + 1e-5)
        return x * weights[f"{norm}.weight"] + weights[f"{norm}.bias"]

    def part(x, name, stride=1):
        return layer(x, f"blocks.{name}.conv", f"blocks.{name}.bn", stride)

    x, means = layer(standardized(image), "conv_stem", "bn1", 2).clip(0), {}
    for name, _, stride, sides in BLOCKS:
        if isinstance(sides, int):
            x = layer(x, f"blocks.{name}.conv", f"blocks.{name}.bn1", stride).clip(0)
        else:
            y = part(x, f"{name}.dw_start", 1 if sides[1] else stride) if sides[0] else x
            y = part(y, f"{name}.pw_exp").clip(0)
            y = part(y, f"{name}.dw_mid", stride).clip(0) if sides[1] else y
            if name[0] == "3":
                means[name] = y.mean((0, 1))
            x = part(y, f"{name}.pw_proj") + (x if stride == 1 else 0)
        means.pop(name[0], None)
        means[name[0]] = x.mean((0, 1))
    return np.concatenate(list(means.values()))
