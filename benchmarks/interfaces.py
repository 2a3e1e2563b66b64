"""The other calls that users make, small and large, beside the best peer or a baseline."""

import contextlib
import dataclasses
import subprocess
import sys
import tempfile
import tracemalloc
import warnings
from functools import partial
from pathlib import Path

import joblib
import numpy as np
import torch
from scipy import sparse
from sklearn.neural_network import MLPClassifier

import downslope as ds
from benchmarks import peers
from benchmarks.timing import best_seconds, duration, print_table
from benchmarks.training import SHAPES

rng = np.random.default_rng()
TEXTBOOK, _, SMALL_TABLE, TABLE, _ = SHAPES


def compared(name, ours, peer_name, *peer_calls, repeats=3):
    seconds = best_seconds(ours, 2 * repeats)
    other = min(best_seconds(call, repeats) for call in peer_calls)
    return name, duration(seconds), f"{peer_name}: {duration(other)}", f"{other / seconds:.2f}×"


def like_sized(X, y, sizes):
    ours = ds.MLPClassifier(sizes, "relu", n_networks=1, embedding_bins=0, batch_size=200)
    return ours.partial_fit(X, y), MLPClassifier(sizes).partial_fit(X, y, classes=np.unique(y))


def estimators():
    X = rng.standard_normal((1_000_000, 20), np.float32)
    y = X[:, :4].argmax(axis=1)
    ours, peer = like_sized(X[:5000], y[:5000], (128, 128))
    for rows in (1, len(X)):
        part = X[:rows]
        calls = (lambda model=model, part=part: model.predict(part) for model in (ours, peer))
        yield compared(f"`predict`, {rows:,} rows", next(calls), "scikit-learn", *calls)
    for rows in (200, 100_000):
        batch = X[:rows], y[:rows]
        calls = (
            lambda model=model, batch=batch: model.partial_fit(*batch) for model in (ours, peer)
        )
        yield compared(f"`partial_fit`, {rows:,} rows", next(calls), "scikit-learn", *calls)
    for sizes in ((128, 128), (2048, 2048)):
        ours, peer = like_sized(X[:200], y[:200], sizes)
        with tempfile.TemporaryDirectory() as folder:
            path, pickled = Path(folder, "model"), Path(folder, "pickle")
            yield compared(
                f"`save`, {sizes}",
                partial(ours.save, path),
                "joblib",
                partial(joblib.dump, peer, pickled),
            )
            yield compared(
                f"`load`, {sizes}", partial(ds.load, path), "joblib", partial(joblib.load, pickled)
            )


def sparse_input():
    for columns, entries in ((5_000, 20), (50_000, 20), (50_000, 200)):
        X = sparse.random_array(
            (5_000, columns), density=entries / columns, format="csr", dtype=np.float32
        )
        y = rng.integers(2, size=5_000)
        network, peer = ds.Network([columns, 64, 2]), MLPClassifier((64,))
        yield compared(
            f"a sparse epoch, {columns:,} columns, {entries} in a row",
            partial(ds.train, network, X, y, batch_size=200, epochs=1),
            "scikit-learn",
            partial(peer.partial_fit, X, y, classes=[0, 1]),
            repeats=1,
        )


def own_loss():
    def pinball(outputs, target, library=np):
        error = target - outputs
        return library.maximum(0.9 * error, -0.1 * error)

    def in_torch(outputs, target):
        return pinball(outputs, target, torch).mean()

    for shape in (SMALL_TABLE, TABLE):
        case = dataclasses.replace(
            shape, layers=(*shape.layers[:-1], ds.layers.Dense(1)), regression=True
        )
        X, y = case.data(rng)
        rivals = [peers.with_pytorch(case, X, y, n, loss=in_torch) for n in {1, peers.CORES}]
        ours = peers.with_downslope(case, X, y, loss=pinball)
        yield compared(f"an epoch with a NumPy loss, {case.name}", ours, "PyTorch", *rivals)


@contextlib.contextmanager
def busy_cores(count):
    spinners = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(count)]
    try:
        yield
    finally:
        for spinner in spinners:
            spinner.kill()
            spinner.wait()


def contention():
    def five(epoch):
        return lambda: [epoch() for _ in range(5)]

    for case in (SMALL_TABLE, TEXTBOOK):
        X, y = case.data(rng)
        default, alone = (five(peers.with_downslope(case, X, y, threads)) for threads in (None, 1))
        for count in sorted({1, peers.CORES}):
            with busy_cores(count):
                yield compared(
                    f"5 epochs beside {count} busy processes, {case.name}",
                    default,
                    "one thread",
                    alone,
                    alone,
                    repeats=1,
                )


def growth():
    small, large = (dataclasses.replace(TABLE, rows=rows) for rows in (200_000, 2_000_000))
    X, y = large.data(rng)
    epochs = [peers.with_downslope(case, X[: case.rows], y[: case.rows]) for case in (small, large)]
    seconds = [best_seconds(epoch, 3) for epoch in epochs]
    yield (
        "an epoch of 2,000,000 rows",
        duration(seconds[1]),
        f"a tenth of the rows: {duration(seconds[0])}",
        f"grows {seconds[1] / seconds[0]:.1f}×",
    )
    X, y = TEXTBOOK.data(rng)
    tracemalloc.start()
    peers.with_downslope(TEXTBOOK, X, y)()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    yield (
        "memory allocated by `train`",
        f"{peak / 1e6:.1f} MB",
        f"X itself: {X.nbytes / 1e6:.0f} MB",
        "",
    )


PARTS = {f.__name__: f for f in (estimators, sparse_input, own_loss, contention, growth)}

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    chosen = sys.argv[1:] or PARTS
    print_table(
        ["Call", "Downslope", "Beside", "Speed-up"],
        (row for name in chosen for row in PARTS[name]()),
    )
