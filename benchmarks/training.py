"""One epoch through `ds.train`, beside scikit-learn, PyTorch (eager and compiled) and JAX.

Downslope and the fastest peer get the median of ten calls, and the others the better of two.
scikit-learn and PyTorch get their better thread count. All must reach a like loss in their second
epoch.
"""

import argparse
import statistics
import time
from dataclasses import replace

import numpy as np
from matplotlib.figure import Figure

from benchmarks import peers
from benchmarks.peers import CORES, Case, dense
from benchmarks.timing import duration, print_table, seconds_of_calls
from downslope import layers as L
from downslope.data.arrays import read_arrays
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


def race(case, ours, rivals):
    """The median seconds for Downslope and each of the `rivals`, which have several settings each.

    Every setting gets two epochs. Then the fastest and Downslope take turns for ten each, so that
    a slow spell of the machine hits both.
    """
    ours()
    loss, best = ours(), {}
    for name, settings in rivals.items():
        for epoch in filter(None, settings):
            losses = []
            seconds = min(seconds_of_calls(lambda f=epoch, to=losses: to.append(f()), 2))
            if seconds < best.get(name, (np.inf,))[0]:
                best[name] = seconds, epoch
            its_loss = losses[1]
            # scikit-learn sums a regression's gradient over the outputs.
            is_comparable = not (case.regression and name == "scikit-learn")
            if is_comparable and abs(its_loss - loss) > 0.15 * max(its_loss, loss) + 0.02:
                print(f"Unlike losses on {case.name}: {name} {its_loss:.4f}, Downslope {loss:.4f}")
                UNLIKE.append(case)
    fastest = min(best, key=lambda name: best[name][0])
    turns = [[seconds_of_calls(epoch, 2) for epoch in (ours, best[fastest][1])] for _ in range(5)]
    medians = np.median(np.concatenate(turns, axis=1), axis=1)
    seconds = {name: best.get(name, (np.inf,))[0] for name in rivals}
    return {"Downslope": medians[0], **seconds, fastest: medians[1]}


def measure(case, X, y, wanted):
    threads = sorted({1, CORES})
    rivals = {
        "scikit-learn": (peers.with_scikit_learn(case, X, y, n) for n in threads),
        "PyTorch": (peers.with_pytorch(case, X, y, n) for n in threads),
        "PyTorch compiled": (peers.with_pytorch(case, X, y, n, True) for n in threads),
        "JAX": [peers.with_jax(case, X, y)],
    }
    rivals = {name: rivals[name] for name in wanted}
    return race(case, peers.with_downslope(case, X, y), rivals)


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


def with_data(cases, image_sets, rng):
    """Each case with its rows: random ones or, if it has 784 inputs, each set of images."""
    for case in cases:
        if case not in SHAPES or case.shape != (784,) or not image_sets:
            yield case, *case.data(rng)
            continue
        for name, folder in image_sets.items():
            X, y, *_ = read_arrays(folder)
            pixels = X.reshape(len(X), -1) / np.float32(255)
            yield replace(case, name=f"{case.name}, {name}"), pixels, y.astype(np.int64)


def row(case, X, y, wanted, measured):
    measured[case] = seconds = list(measure(case, X, y, wanted).values())
    job = [f"batch {case.batch}", case.rule, case.dtype] + ["regression"] * case.regression
    cells = [duration(s) if s < np.inf else "" for s in seconds]
    return case.name, ", ".join(job), *cells, f"{min(seconds[1:]) / seconds[0]:.2f}×"


def draw(measured, names, path):
    figure = Figure(figsize=(8, 3.6), layout="constrained")
    ax, places = figure.subplots(), np.arange(len(measured))
    speeds = np.array(
        [[case.operations() / s / 1e9 for s in seconds] for case, seconds in measured.items()]
    )
    colours = "#1f66c2", "#d5d9df", "#b0b7c1", "#848e9c", "#4d5663"
    for index, name in enumerate(names):
        ax.bar(
            places + 0.8 * ((index + 0.5) / len(names) - 0.5),
            speeds[:, index],
            0.75 / len(names),
            label=name,
            color=colours[index],
        )
    ax.set_xticks(places, [case.name.replace(", ", ",\n") for case in measured], fontsize=8)
    ax.set(ylabel="useful GFLOP/s", title="Speed of one training epoch (higher is better)")
    ax.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside lower center", ncols=5, frameon=False)
    figure.savefig(path, dpi=100)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--random", type=int, metavar="N", help="draw N shapes at random instead")
    parser.add_argument("--layers", action="store_true", help="vary the table shapes instead")
    parser.add_argument("--fashion", metavar="FOLDER", help="Fashion-MNIST, for the 784 inputs")
    parser.add_argument("--mnist", metavar="FOLDER", help="MNIST, likewise")
    parser.add_argument("--seed", type=int, default=int(time.time()))
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=PEERS)
    parser.add_argument("--chart", metavar="PNG", help="draw the times into this file")
    arguments = parser.parse_args()
    rng, measured = np.random.default_rng(arguments.seed), {}
    cases = [random_case(rng, i) for i in range(arguments.random or 0)] or SHAPES
    if arguments.layers:
        cases = [variation for case in SHAPES[2:4] for variation in variations(case)]
    folders = {"Fashion-MNIST": arguments.fashion, "MNIST": arguments.mnist}
    jobs = with_data(cases, {name: path for name, path in folders.items() if path}, rng)
    print_table(
        ["Shape", "Job", "Downslope", *arguments.peers, "Speed-up"],
        (row(*job, arguments.peers, measured) for job in jobs),
    )
    speed_ups = [min(seconds[1:]) / seconds[0] for seconds in measured.values()]
    if arguments.chart:
        draw(measured, ["Downslope", *arguments.peers], arguments.chart)
    mean = statistics.geometric_mean(speed_ups)
    print(f"Seed {arguments.seed}: geometric mean {mean:.2f}×, lowest {min(speed_ups):.2f}×")
    raise SystemExit("The losses were not all alike." if UNLIKE else 0)
