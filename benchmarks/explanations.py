"""`explain` beside exact Shapley values, and beside shap's model-agnostic explainer.

    python -m benchmarks.explanations FOLDER [--tables A,B] [--rows 20]

shap calls the same fitted model, on categories as integer codes, and is timed with its default
background of 100 training rows. Up to 11 columns it can also try every subset, which gives exact
values: those are taken over 400 training rows. Wider tables are held against its permutations.
"""

import argparse
import functools
import time
import warnings

import numpy as np
import pandas as pd
import shap

import downslope as ds
from benchmarks.datasets import TABLES, split
from benchmarks.timing import print_table

NAMES = "concrete,insurance,abalone,california-housing,phoneme,magic,german-credit,cpu-act,spambase"
TRAINING_ROWS, EXACT_COLUMNS = 4000, 11


def coded(X, X_test):
    both = pd.concat([X, X_test])
    for name in both.select_dtypes(exclude="number"):
        both[name] = pd.factorize(both[name])[0]
    return np.split(both.to_numpy(float), [len(X)])


def timed(explain, X):
    """The values, and seconds for each row, after a first call that compiles."""
    explain(X[:1])
    started = time.perf_counter()
    values = explain(X).values
    return values, (time.perf_counter() - started) / len(X)


def compare(folder, name, rows):
    X, y, X_test, _ = split(folder, name)
    X, X_test = coded(X[:TRAINING_ROWS], X_test[:rows])
    regress = TABLES[name].task == "regress"
    model = (ds.MLPRegressor if regress else ds.MLPClassifier)(random_state=0).fit(X, y[: len(X)])
    output = model.predict if regress else lambda X: model.predict_proba(X)[:, 1]

    def peer(algorithm, background):
        masker = shap.maskers.Independent(X[:background], max_samples=background)
        explainer = shap.Explainer(output, masker, algorithm=algorithm, seed=0)
        return functools.partial(explainer, silent=True)

    own, seconds = timed(model.explain, X_test)
    reference, by_permutations = timed(peer("permutation", 100), X_test)
    by_subsets, kind = "", " (sampled)"
    if X.shape[1] <= EXACT_COLUMNS:
        by_subsets = f"{timed(peer('exact', 100), X_test[:5])[1] / seconds:.0f}×"
        reference, kind = peer("exact", 400)(X_test).values, ""
    agreement = f"{np.corrcoef(own.ravel(), reference.ravel())[0, 1]:.3f}{kind}"
    speed = f"{1000 * seconds:.2f}", f"{by_permutations / seconds:.0f}×", by_subsets
    return name, X.shape[1], agreement, *speed


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("--tables", default=NAMES)
    parser.add_argument("--rows", type=int, default=20)
    options = parser.parse_args()
    warnings.simplefilter("ignore", ds.DataWarning)
    speed = ["ms a row", "Against permutations", "Against subsets"]
    rows = (compare(options.folder, name, options.rows) for name in options.tables.split(","))
    print_table(["Table", "Columns", "Correlation", *speed], rows)


if __name__ == "__main__":
    main()
