"""Value and gradient of each loss through the public call, beside PyTorch and jitted JAX.

The peers get their own tensors ready made, and PyTorch its better thread count. "Memory" is the
time to read the same inputs and fill one new array, on both cores, with no arithmetic to speak of.
"""

import argparse
import itertools
import math
import os
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
import torch
from jax.scipy.special import entr, gammaln, xlog1py, xlogy
from scipy.special import softmax
from torch.nn import functional

import downslope as ds
from benchmarks.timing import best_seconds, duration, print_table, seconds_of_calls

SHAPES = [(100, 10), (1_000_000, 10), (8192, 1000)]
SOFTMAX_SHAPES = [
    (500_000, 7),
    (300_000, 10),
    (300_000, 21),
    (100_000, 50),
    (50_000, 130),
    (20_000, 400),
    (5000, 1500),
    (1500, 5000),
    (1000, 10),
    (256, 1000),
]
CORES = len(os.sched_getaffinity(0))
POOL = ThreadPoolExecutor(CORES)

# name: (prediction, target, PyTorch, JAX)
CASES = {
    "softmax_cross_entropy": (
        "logits",
        "labels",
        functional.cross_entropy,
        lambda z, t: optax.softmax_cross_entropy_with_integer_labels(z, t).mean(),
    ),
    "softmax_cross_entropy, soft": (
        "logits",
        "soft",
        functional.cross_entropy,
        lambda z, t: optax.softmax_cross_entropy(z, t).mean(),
    ),
    "cross_entropy": (
        "probabilities",
        "labels",
        lambda y, t: -y.gather(1, t[:, None]).log().mean(),
        lambda y, t: -jnp.log(jnp.take_along_axis(y, t[:, None], 1)).mean(),
    ),
    "cross_entropy, soft": (
        "probabilities",
        "soft",
        lambda y, t: -(t * y.log()).sum() / len(y),
        lambda y, t: -xlogy(t, y).sum() / len(y),
    ),
    "binary_cross_entropy": (
        "probabilities",
        "binary",
        functional.binary_cross_entropy,
        lambda y, t: -(xlogy(t, y) + xlog1py(1 - t, -y)).mean(),
    ),
    "sigmoid_cross_entropy": (
        "logits",
        "binary",
        functional.binary_cross_entropy_with_logits,
        lambda z, t: optax.sigmoid_binary_cross_entropy(z, t).mean(),
    ),
    "kl_divergence": (
        "probabilities",
        "soft",
        lambda y, t: functional.kl_div(y.log(), t, reduction="batchmean"),
        lambda y, t: xlogy(t, t / y).sum() / len(y),
    ),
    "entropy": (
        "probabilities",
        None,
        lambda y, t: -(y * y.log()).sum() / len(y),
        lambda y, t: entr(y).sum() / len(y),
    ),
    "sum_squared_error": (
        "logits",
        "soft",
        lambda y, t: functional.mse_loss(y, t, reduction="sum") / (2 * len(y)),
        lambda y, t: optax.l2_loss(y, t).sum() / len(y),
    ),
    "mean_squared_error": (
        "logits",
        "soft",
        functional.mse_loss,
        lambda y, t: ((y - t) ** 2).mean(),
    ),
    "mean_absolute_error": ("logits", "soft", functional.l1_loss, lambda y, t: abs(y - t).mean()),
    "huber": ("logits", "soft", functional.huber_loss, lambda y, t: optax.huber_loss(y, t).mean()),
    "gaussian_nll": (
        "logits",
        "soft",
        lambda y, t: (functional.mse_loss(y, t) + math.log(2 * math.pi)) / 2,
        lambda y, t: -jax.scipy.stats.norm.logpdf(t, y).mean(),
    ),
    "poisson_nll": (
        "probabilities",
        "counts",
        lambda y, t: (y - t * y.log() + torch.lgamma(t + 1)).mean(),
        lambda y, t: (y - xlogy(t, y) + gammaln(t + 1)).mean(),
    ),
}


def make_arrays(shape, dtype):
    rng = np.random.default_rng()
    logits = rng.standard_normal(shape, dtype)
    return {
        "logits": logits,
        "probabilities": softmax(logits, 1),
        "labels": rng.integers(shape[1], size=shape[0]),
        "soft": softmax(rng.standard_normal(shape, dtype), 1),
        "binary": rng.integers(2, size=shape).astype(dtype),
        "counts": rng.integers(20, size=shape).astype(dtype),
    }


def memory_traffic(y, t):
    result = np.empty_like(y)
    other = t if t is not None and t.shape == y.shape else y
    step = -(-len(y) // CORES)
    blocks = [slice(start, start + step) for start in range(0, len(y), step)]
    list(POOL.map(lambda block: np.add(y[block], other[block], out=result[block]), blocks))


def measure(name, arrays):
    predicted, target, in_torch, in_jax = CASES[name]
    y, t = arrays[predicted], arrays.get(target)
    loss, repeats = getattr(ds, name.split(",")[0]), 5 if y.size < 1e6 else 3
    y_torch, t_torch = torch.from_numpy(y).requires_grad_(), t if t is None else torch.from_numpy(t)
    jitted, on_device = jax.jit(jax.value_and_grad(in_jax)), jax.device_put((y, t))
    for peer_value in (in_torch(y_torch, t_torch).item(), float(jitted(*on_device)[0])):
        np.testing.assert_allclose(peer_value, loss(y, target=t), rtol=1e-3)

    def with_torch(threads):
        torch.set_num_threads(threads)
        return best_seconds(lambda: torch.autograd.grad(in_torch(y_torch, t_torch), y_torch), 2)

    pytorch = min(map(with_torch, {1, CORES} if y.size < 1e6 else {CORES}))
    by_jax = best_seconds(lambda: jax.block_until_ready(jitted(*on_device)), repeats)
    ours = best_seconds(lambda: loss.value_and_grad(y, target=t), 2 * repeats)
    memory = f"{ours / best_seconds(lambda: memory_traffic(y, t)):.2f}×" if y.size > 1e6 else ""
    return *map(duration, (ours, pytorch, by_jax)), f"{min(pytorch, by_jax) / ours:.2f}×", memory


def softmax_rows(dtypes):
    """Softmax cross-entropy on labels, as the median of ten calls that take turns."""
    _, _, in_torch, in_jax = CASES["softmax_cross_entropy"]
    jitted, rng = jax.jit(jax.value_and_grad(in_jax)), np.random.default_rng()
    for dtype, (count, classes) in itertools.product(dtypes, SOFTMAX_SHAPES):
        jax.config.update("jax_enable_x64", dtype == "float64")
        z, t = rng.standard_normal((count, classes), dtype), rng.integers(classes, size=count)
        z_torch, t_torch = torch.from_numpy(z).requires_grad_(), torch.from_numpy(t)
        calls = [
            partial(ds.softmax_cross_entropy.value_and_grad, z, target=t),
            lambda z=z_torch, t=t_torch: torch.autograd.grad(in_torch(z, t), z),
            lambda given=jax.device_put((z, t)): jax.block_until_ready(jitted(*given)),  # noqa: B008
            z.copy,
        ]
        turns = [[seconds_of_calls(call, 5) for call in calls] for _ in range(2)]
        ours, *others, copy = np.median(np.concatenate(turns, axis=1), axis=1)
        cells = map(duration, (ours, *others))
        yield (
            dtype,
            f"{count:,}×{classes:,}",
            *cells,
            f"{min(others) / ours:.2f}×",
            f"{ours / copy:.2f}×",
        )


def rows(names, dtypes):
    for dtype in dtypes:
        jax.config.update("jax_enable_x64", dtype == "float64")
        for shape in SHAPES:
            arrays = make_arrays(shape, np.dtype(dtype))
            for name in names:
                yield name, dtype, f"{shape[0]:,}×{shape[1]:,}", *measure(name, arrays)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="run the losses whose names contain this")
    parser.add_argument("--dtype", nargs="+", default=["float32", "float64"])
    parser.add_argument("--softmax", action="store_true", help="time it on rows of many lengths")
    arguments = parser.parse_args()
    if arguments.softmax:
        header = ["Type", "Shape", "Downslope", "PyTorch", "JAX", "Speed-up", "Time ÷ a copy's"]
        print_table(header, softmax_rows(arguments.dtype))
        raise SystemExit
    print_table(
        ["Loss", "Type", "Shape", "Downslope", "PyTorch", "JAX", "Speed-up", "Time ÷ memory"],
        rows([name for name in CASES if arguments.only in name], arguments.dtype),
    )
