"""One epoch through `ds.train`, beside scikit-learn, PyTorch (eager and compiled) and JAX.

Each time is the best of several epochs, after one that pays for compilation. scikit-learn and
PyTorch get their better thread count. All must reach a like loss in their second epoch.
"""

import argparse
import statistics
import time
from dataclasses import replace

import numpy as np
import torch
from matplotlib.figure import Figure

from benchmarks import peers
from benchmarks.peers import CORES, Case, dense
from benchmarks.timing import best_seconds, duration, print_table
from downslope import layers as L
from downslope.layers.activation import ACTIVATIONS

SHAPES = [
    Case("textbook", (784,), dense((50, 10)), 100, "sgd", 60_000),
    Case("image", (784,), dense((100, 10)), 200, "adam", 60_000),
    Case("small table", (16,), dense((64, 64, 8)), 32, "adam", 51_200),
    Case("table", (16,), dense((128, 128, 8)), 256, "adam", 51_200),
    Case("wide", (784,), dense((512, 256, 10)), 250, "adam", 60_000),
]


def variations(case):
    """A table shape with each kind of norm, with a residual block, and with Muon."""
    units = case.network().sizes[1:]
    block = L.Residual([L.LayerNorm(), *dense((units[0], units[0]))])
    changes = {
        "BatchNorm": {"layers": dense(units, before=[L.BatchNorm()])},
        "LayerNorm": {"layers": dense(units, before=[L.LayerNorm()])},
        "residual": {"layers": (L.Dense(units[0]), block, L.Dense(units[-1]))},
        "Muon": {"rule": "muon", "rows": case.rows // 4},
    }
    return [
        replace(case, name=f"{case.name}, {name}", **change) for name, change in changes.items()
    ]


UNLIKE = []  # the cases in which the libraries did not reach a like loss
PEERS = ["scikit-learn", "PyTorch", "PyTorch compiled", "JAX"]


def peak_flops(dtype):
    """The best rate at which NumPy's or PyTorch's BLAS multiplies two large matrices."""
    a = np.random.default_rng().random((2048, 2048), np.dtype(dtype))
    torch.set_num_threads(CORES)
    return 2 * 2048**3 / min(best_seconds(lambda m=m: m @ m, 25) for m in (a, torch.from_numpy(a)))


def timed(epoch, repeats):
    if epoch is None:
        return np.inf, np.nan
    time.sleep(0.2)  # The last library's threads are still spinning.
    losses = []
    return best_seconds(lambda: losses.append(epoch()), repeats, at_least=0), losses[1]


def measure(case, rng, compiled, rounds):
    """Seconds and loss for Downslope and each peer."""
    X, y = case.data(rng)
    # The two close rivals take turns, so that a slow spell of the machine hits both.
    close = {"Downslope": peers.with_downslope(case, X, y), "JAX": peers.with_jax(case, X, y)}
    turns = [{name: timed(epoch, 2) for name, epoch in close.items()} for _ in range(rounds)]
    results = {name: (min(turn[name][0] for turn in turns), turns[0][name][1]) for name in close}
    results["scikit-learn"] = min(
        timed(peers.with_scikit_learn(case, X, y, n), 2) for n in {1, CORES}
    )
    results["PyTorch"], threads = min(
        (timed(peers.with_pytorch(case, X, y, n), 2), n) for n in {1, CORES}
    )
    results["PyTorch compiled"] = timed(
        peers.with_pytorch(case, X, y, threads, True) if compiled else None, 2
    )
    # scikit-learn sums a regression's gradient over the outputs.
    left_out = "scikit-learn" if case.regression else None
    compare_losses(case, {name: found for name, found in results.items() if name != left_out})
    return results


def compare_losses(case, results):
    ours = results["Downslope"][1]
    for name, (_, loss) in results.items():
        if abs(loss - ours) > 0.15 * max(loss, ours) + 0.02:
            print(f"Unlike losses on {case.name}: {name} {loss:.4f}, Downslope {ours:.4f}")
            UNLIKE.append(case)


def random_case(rng, index):
    def spread(low, high):
        return round(np.exp(rng.uniform(np.log(low), np.log(high))))

    outputs, batch = spread(1, 200), spread(1, 512)
    hidden = [spread(8, 255) | 1 for _ in range(rng.integers(1, 7))]
    inputs, activation = spread(2, 500), list(ACTIVATIONS)[index % len(ACTIVATIONS)]
    before = [[], [], [L.LayerNorm()], [L.BatchNorm()] * (batch >= 8)][rng.integers(4)]
    after = [L.Dropout(0.2)] * (rng.random() < 0.3)
    layers = dense((*hidden, outputs), activation, before, after)
    if rng.random() < 0.3:
        block = L.Residual(dense((spread(8, 255), hidden[-1]), activation, before))
        layers = *layers[:-1], block, layers[-1]
    extras = sorted({type(layer).__name__ for layer in layers} - {"Dense", "Activation"})
    return Case(
        " ".join(["-".join(map(str, (inputs, *hidden, outputs))), activation, *extras]),
        (inputs,),
        layers,
        batch,
        str(rng.choice(["sgd", "adam"])),
        batch * min(1000, 25_600 // batch),
        str(rng.choice(["float32", "float64"])),
        bool(outputs == 1 or rng.random() < 0.3),
    )


def rows(cases, rng, compiled, measured):
    peak = {dtype: peak_flops(dtype) for dtype in {case.dtype for case in cases}}
    for case in cases:
        results = measure(case, rng, compiled, 6 if case in SHAPES else 2)
        seconds = [results[name][0] for name in ("Downslope", *PEERS)]
        shares = [case.operations() / peak[case.dtype] / s for s in seconds]
        cells = [
            f"{duration(s)} ({share:.0%})" if share else ""
            for s, share in zip(seconds, shares, strict=True)
        ]
        measured[case] = seconds
        job = [f"batch {case.batch}", case.rule, case.dtype]
        job += ["regression"] * case.regression
        losses = f"{results['Downslope'][1]:.3f} / {results['JAX'][1]:.3f}"
        yield (
            case.name,
            ", ".join(job),
            *cells,
            losses,
            f"{min(seconds[1:]) / seconds[0]:.2f}×",
        )
    print(
        "\nPeak:", ", ".join(f"{rate / 1e9:.0f} GFLOP/s in {dtype}" for dtype, rate in peak.items())
    )


def draw(measured, path):
    figure = Figure(figsize=(8, 3.6), layout="constrained")
    ax, places = figure.subplots(), np.arange(len(measured))
    speeds = np.array(
        [[case.operations() / s / 1e9 for s in seconds] for case, seconds in measured.items()]
    )
    colours = "#1f66c2", "#d5d9df", "#b0b7c1", "#848e9c", "#4d5663"
    for index, name in enumerate(["Downslope", *PEERS]):
        if not speeds[:, index].any():
            continue
        ax.bar(
            places + 0.16 * (index - 2), speeds[:, index], 0.15, label=name, color=colours[index]
        )
    ax.set_xticks(places, [case.name for case in measured])
    ax.set(ylabel="useful GFLOP/s", title="Speed of one training epoch (higher is better)")
    ax.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside lower center", ncols=5, frameon=False)
    figure.savefig(path, dpi=100)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--random", type=int, metavar="N", help="draw N shapes at random instead")
    parser.add_argument("--layers", action="store_true", help="vary the table shapes instead")
    parser.add_argument("--seed", type=int, default=int(time.time()))
    parser.add_argument("--eager-only", action="store_true", help="leave out torch.compile")
    parser.add_argument("--chart", metavar="PNG", help="draw the times into this file")
    arguments = parser.parse_args()
    rng, measured = np.random.default_rng(arguments.seed), {}
    cases = [random_case(rng, i) for i in range(arguments.random or 0)] or SHAPES
    if arguments.layers:
        cases = [variation for case in SHAPES[2:4] for variation in variations(case)]
    header = ["Shape", "Job", "Downslope", *PEERS, "Loss: ours / JAX", "Speed-up"]
    print_table(header, rows(cases, rng, not arguments.eager_only, measured))
    speed_ups = [min(seconds[1:]) / seconds[0] for seconds in measured.values()]
    if arguments.chart:
        draw(measured, arguments.chart)
    mean = statistics.geometric_mean(speed_ups)
    print(f"Seed {arguments.seed}: geometric mean {mean:.2f}×, lowest {min(speed_ups):.2f}×")
    raise SystemExit("The losses were not all alike." if UNLIKE else 0)
