"""Convolutional networks beside PyTorch and JAX: one epoch of Adam, and prediction.

PyTorch runs in both memory formats, eager and compiled; JAX takes a jitted step at a time. Epochs
are timed as in `training.py`, and predictions as the best of several.
"""

import argparse
import statistics
import time

import numpy as np

from benchmarks import peers
from benchmarks.peers import CORES, Case, dense
from benchmarks.timing import best_seconds, duration, print_table
from benchmarks.training import UNLIKE, race
from downslope import layers as L

RELU, POOL, GREY = L.Activation("relu"), L.MaxPool(2), (28, 28, 1)
IN_PYTORCH = {  # whether it is compiled, and has its channels last
    "PyTorch": (False, False),
    "channels last": (False, True),
    "compiled": (True, False),
    "compiled, channels last": (True, True),
}


def blocks(*filters):
    return [x for n in filters for x in (L.Conv(n, 3, padding=1), L.BatchNorm(), RELU, POOL)]


LENET = L.Conv(6, 5), RELU, POOL, L.Conv(16, 5), RELU, POOL, *dense((120, 84, 10))
TEXTBOOK = L.Conv(30, 5), RELU, POOL, *dense((100, 10))
NETWORKS = [
    Case("lenet", GREY, LENET, 128, "adam", 12_800),
    Case("textbook conv", GREY, TEXTBOOK, 100, "adam", 8000),
    Case("three blocks", GREY, (*blocks(16, 32, 64), L.Dense(10)), 128, "adam", 5120),
    Case("colour", (32, 32, 3), (*blocks(32, 64, 64), L.Dense(10)), 128, "adam", 2560),
]


def random_case(rng):
    """One to four convolutions of any width, with strides, norms, shortcuts and either pooling."""
    shape = (*rng.integers(8, 49, 2).tolist(), int(rng.choice([1, 3])))
    layers, words, side = [], [], min(shape[:2])
    activation = L.Activation(str(rng.choice(["relu", "relu", "silu", "gelu"])))
    norm = [L.BatchNorm()] * int(rng.integers(2))
    for depth in range(rng.integers(1, 5)):
        size = int(rng.choice([k for k in (1, 3, 3, 3, 5) if k <= side]))
        filters, stride = int(rng.integers(4, 24 * (depth + 1) + 12)), int(rng.choice([1, 1, 1, 2]))
        padding = size // 2 * int(rng.random() < 0.7)
        layers += [L.Conv(filters, size, stride, padding), *norm, activation]
        words.append(f"{filters}@{size}" + "/2" * (stride > 1))
        side = (side + 2 * padding - size) // stride + 1
        if side >= 4 and rng.random() < 0.6:
            layers.append(rng.choice([L.MaxPool, L.MaxPool, L.AveragePool])(2))
            side, words = side // 2, [*words, "pool"]
        if rng.random() < 0.2:
            layers.append(L.Residual([L.Conv(filters, 3, padding=1), *norm, activation]))
            words.append("res")
    layers += [L.AveragePool()] if rng.random() < 0.3 else []
    layers += dense([*rng.integers(16, 129, rng.integers(2)).tolist(), int(rng.integers(2, 30))])
    batch, name = int(rng.choice([32, 64, 128, 256])), "×".join(map(str, shape))
    name = f"{name} {' '.join(words)}{', BatchNorm' * bool(norm)}, batch {batch}"
    sized = Case(name, shape, tuple(layers), batch, "adam", batch)
    steps = int(np.clip(2e10 // sized.operations(), 4, 40))  # about a second for the slowest peer
    return Case(name, shape, tuple(layers), batch, "adam", batch * steps)


def epoch_row(case, rng, compiled, speed_ups):
    X, y = case.data(rng)
    rivals = {"JAX": [peers.with_jax(case, X, y, whole_epoch=False)]}
    for name, (is_compiled, last) in IN_PYTORCH.items():
        wanted = compiled or not is_compiled
        rivals[name] = [wanted and peers.with_pytorch(case, X, y, CORES, is_compiled, None, last)]
    results = race(case, peers.with_downslope(case, X, y), rivals)
    seconds = [epoch / case.rows for epoch in results.values()]
    speed_ups.append(min(seconds[1:]) / seconds[0])
    rate = case.operations() / case.rows / seconds[0] / 1e9
    cells = [duration(s) if s < np.inf else "" for s in seconds]
    return case.name, *cells, f"{rate:.0f}", f"{speed_ups[-1]:.2f}×"


def prediction_row(case, rng, count):
    X, network = rng.standard_normal((count, *case.shape), np.float32), case.network()
    blocks, threads = {min(count, 100), min(count, 500)}, {CORES, 1 if count == 1 else CORES}
    rivals = {
        "PyTorch": [
            peers.pytorch_predictor(case, X, n, block, last)
            for n in threads
            for block in blocks
            for last in (False, True)
        ],
        "JAX": [peers.jax_predictor(case, X, block) for block in blocks],
    }
    seconds = [best_seconds(lambda: network(X), 3)]
    for predictors in rivals.values():
        np.testing.assert_allclose(predictors[0](), network(X), atol=1e-3)
        seconds.append(min(best_seconds(call, 5 if count == 1 else 1) for call in predictors))
        time.sleep(0.2)  # Its threads are still spinning.
    return case.name, f"{count:,}", *map(duration, seconds), f"{min(seconds[1:]) / seconds[0]:.2f}×"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--random", type=int, metavar="N", help="draw N networks at random instead")
    parser.add_argument("--seed", type=int, default=int(time.time()))
    parser.add_argument("--eager-only", action="store_true", help="leave out torch.compile")
    parser.add_argument("--predict", action="store_true", help="time prediction instead")
    arguments = parser.parse_args()
    rng, speed_ups = np.random.default_rng(arguments.seed), []
    cases = [random_case(rng) for _ in range(arguments.random or 0)] or NETWORKS
    if arguments.predict:
        rows = (prediction_row(case, rng, count) for case in cases for count in (1, 10_000))
        print_table(["Network", "Images", "Downslope", "PyTorch", "JAX", "Speed-up"], rows)
        raise SystemExit
    print_table(
        ["Network", "Downslope", "JAX", *IN_PYTORCH, "Our GFLOP/s", "Speed-up"],
        (epoch_row(case, rng, not arguments.eager_only, speed_ups) for case in cases),
    )
    mean = statistics.geometric_mean(speed_ups)
    print(f"Seed {arguments.seed}: geometric mean {mean:.2f}×, lowest {min(speed_ups):.2f}×")
    raise SystemExit("The losses were not all alike." if UNLIKE else 0)
