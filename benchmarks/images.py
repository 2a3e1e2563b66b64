"""Images: the default classifiers' accuracy and time, a folder of pictures, and growth with size.

python -m benchmarks.images --mnist FOLDER --fashion FOLDER --pictures FOLDER_OR_TAR [PART...]
"""

import argparse
import json
import multiprocessing
import resource
import shutil
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
from sklearn.neural_network import MLPClassifier

import downslope as ds
from benchmarks.timing import print_table
from downslope.data.arrays import read_arrays

SCORE_HEADER = ["Images", "Model", "Test accuracy", "Fit time"]


def timed_fit(models, X, y, X_test, y_test):
    start = time.perf_counter()
    for model in models:
        model.fit(X, y)
    seconds = (time.perf_counter() - start) / len(models)
    scores = [model.score(X_test, y_test) for model in models]
    return f"{np.mean(scores):.2%} ({', '.join(f'{s:.2%}' for s in scores)})", f"{seconds:.2f} s"


def defaults(kind, arguments):
    for name, folder in (("MNIST", arguments.mnist), ("Fashion-MNIST", arguments.fashion)):
        if folder:
            X, y, X_test, y_test, _ = read_arrays(folder)
            kind(max_iter=1).fit(X, y)  # Compilation is measured elsewhere.
            models = [kind(random_state=seed) for seed in range(arguments.seeds)]
            yield name, f"default `{kind.__name__}`", *timed_fit(models, X, y, X_test, y_test)


def scaled(folder):
    X, y, X_test, y_test, _ = read_arrays(folder)
    return X / np.float32(255), y, X_test / np.float32(255), y_test


def peer(arguments):
    with warnings.catch_warnings(action="ignore"):
        figures = timed_fit([MLPClassifier(random_state=0)], *scaled(arguments.fashion))
    yield "Fashion-MNIST", "scikit-learn's default", *figures


def textbook(arguments):
    X, y, X_test, y_test = scaled(arguments.mnist)

    def run(rows, epochs):
        network = ds.Network([784, 50, 10], "sigmoid", random_state=0)
        options = {"optimizer": ds.SGD(0.1), "batch_size": 100, "gradient": "numerical"}
        ds.train(network, X[:rows], y[:rows], epochs=epochs, random_state=0, **options)
        return network

    run(100, 1)
    start = time.perf_counter()
    network = run(None, 17)
    seconds = time.perf_counter() - start
    accuracy = np.mean(network(X_test).argmax(axis=1) == y_test)
    yield "MNIST", "784-50-10 by numerical gradients", f"{accuracy:.2%}", f"{seconds:.1f} s"


def pictures(arguments):
    """`downslope train` on a folder, and the dense default on the same pixels."""
    from downslope.data.images.folders import find_labelled
    from downslope.data.images.pictures import read_pictures

    with tempfile.TemporaryDirectory() as scratch:
        folder = arguments.pictures
        if not Path(folder).is_dir():
            shutil.unpack_archive(folder, folder := f"{scratch}/pictures", filter="data")
        command = [sys.executable, "-m", "downslope", "train", folder, "--json", "--backbone=none"]
        start = time.perf_counter()
        output = subprocess.check_output([*command, "--model", f"{scratch}/model"])
        seconds, record = time.perf_counter() - start, json.loads(output)
        times = f"{record['seconds']:.2f} s; the whole command {seconds:.1f} s"
        yield (
            "pictures",
            "`downslope train --backbone none`",
            f"{record['metrics']['accuracy']:.2%}",
            times,
        )

        training, test, _ = find_labelled(folder)
        images = read_pictures(training.files + test.files)
        X, X_test = np.split(images.reshape(len(images), -1), [len(training.files)])
        figures = timed_fit(
            [ds.MLPClassifier(random_state=0)], X, training.labels, X_test, test.labels
        )
        yield "pictures", "default `MLPClassifier`", *figures


def one_epoch(count):
    """In a process of its own: the seconds, the peak memory, and the images' share of it."""
    rng = np.random.default_rng(0)
    X, y = rng.integers(256, size=(count, 64, 64, 3), dtype=np.uint8), rng.integers(10, size=count)
    model = ds.ImageClassifier(max_iter=1, batch_size=128, shift=4, flip=True, random_state=0)
    model.fit(X[:400], y[:400])
    start = time.perf_counter()
    model.fit(X, y)
    seconds = time.perf_counter() - start
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return seconds, peak * (1 if sys.platform == "darwin" else 1024), X.nbytes


def scaling(arguments):
    counts = arguments.most_images // 10, arguments.most_images
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        # The first run only compiles.
        _, small, large = np.array(pool.map(one_epoch, (400, *counts), chunksize=1))
    for count, (seconds, peak, size) in zip(counts, (small, large), strict=True):
        yield f"{count:,}", f"{seconds:.2f} s", f"{peak / 1e6:.0f} MB", f"{size / 1e6:.0f} MB"
    _, more_memory, more_images = (large - small) / 1e6
    yield (
        "growth",
        f"{large[0] / small[0]:.1f}×",
        f"+{more_memory:.0f} MB",
        f"+{more_images:.0f} MB",
    )


# For each part: its rows, and the options of which it needs one.
SCORED_PARTS = {
    "accuracy": (lambda arguments: defaults(ds.ImageClassifier, arguments), ["mnist", "fashion"]),
    "dense": (lambda arguments: defaults(ds.MLPClassifier, arguments), ["mnist", "fashion"]),
    "peer": (peer, ["fashion"]),
    "textbook": (textbook, ["mnist"]),
    "pictures": (pictures, ["pictures"]),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    known = [*SCORED_PARTS, "scaling"]
    parser.add_argument(
        "parts", nargs="*", help=f"of {known}; by default, all that have their data"
    )
    parser.add_argument("--mnist")
    parser.add_argument("--fashion")
    parser.add_argument("--pictures", help="train/ and test/, each with a subfolder for each class")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--most-images", type=int, default=100_000)
    arguments = parser.parse_args()
    parts = arguments.parts or known
    if unknown := set(parts) - set(known):
        parser.error(f"no such part: {', '.join(unknown)}")
    scored = [
        rows
        for part, (rows, needs) in SCORED_PARTS.items()
        if part in parts and any(vars(arguments)[option] for option in needs)
    ]
    if scored:
        print_table(SCORE_HEADER, (row for rows in scored for row in rows(arguments)))
    if "scaling" in parts:
        header = ["Images of 64 × 64 × 3", "A fit of one epoch", "Peak memory", "The images' bytes"]
        print_table(header, scaling(arguments))


if __name__ == "__main__":
    main()
