"""Accuracy and time on images: the default classifier, and the textbook's run by differences."""

import argparse
import time
import warnings

import numpy as np
from sklearn.neural_network import MLPClassifier

import downslope as ds
from benchmarks.timing import print_table
from downslope.data.arrays import read_arrays


def timed_fit(models, X, y, X_test, y_test):
    start = time.perf_counter()
    for model in models:
        model.fit(X, y)
    seconds = (time.perf_counter() - start) / len(models)
    scores = [model.score(X_test, y_test) for model in models]
    return f"{np.mean(scores):.2%} ({', '.join(f'{s:.2%}' for s in scores)})", f"{seconds:.2f} s"


def textbook_run(X, y, X_test, y_test):
    def run(rows, epochs):
        network = ds.Network([784, 50, 10], "sigmoid", random_state=0)
        options = {"optimizer": ds.SGD(0.1), "batch_size": 100, "gradient": "numerical"}
        ds.train(network, X[:rows], y[:rows], epochs=epochs, random_state=0, **options)
        return network

    run(100, 1)
    start = time.perf_counter()
    network = run(None, 17)
    seconds = time.perf_counter() - start
    return f"{np.mean(network(X_test).argmax(axis=1) == y_test):.2%}", f"{seconds:.1f} s"


def rows(mnist, fashion, with_peer):
    for name, folder in (("MNIST", mnist), ("Fashion-MNIST", fashion)):
        X, y, X_test, y_test, _ = read_arrays(folder)
        ds.MLPClassifier(max_iter=1).fit(X, y)  # Compilation is measured elsewhere.
        models = [ds.MLPClassifier(random_state=seed) for seed in range(3)]
        yield name, "default `MLPClassifier`", *timed_fit(models, X, y, X_test, y_test)
        scaled = X / np.float32(255), y, X_test / np.float32(255), y_test
        if name == "MNIST":
            yield name, "784-50-10 by numerical gradients", *textbook_run(*scaled)
        elif with_peer:
            with warnings.catch_warnings(action="ignore"):
                yield (
                    name,
                    "scikit-learn's default",
                    *timed_fit([MLPClassifier(random_state=0)], *scaled),
                )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mnist")
    parser.add_argument("fashion")
    parser.add_argument("--no-peer", action="store_true")
    arguments = parser.parse_args()
    header = ["Images", "Model", "Test accuracy", "Fit time"]
    print_table(header, rows(arguments.mnist, arguments.fashion, not arguments.no_peer))
