"""Prediction intervals on the plain regression tables, beside CatBoost's conformalised quantiles.

    python -m benchmarks.intervals FOLDER [--tables A,B] [--catboost]

CatBoost learns the four quantiles at once on four fifths of the training rows, and is calibrated on
the rest (Romano, Patterson and Candès, 2019). A score is the interval score over the target's
standard deviation, so lower is better.
"""

import argparse
import math
import time
import warnings
from unittest import mock

import numpy as np

import downslope as ds
from benchmarks.datasets import PLAIN_TABLES, split
from downslope.estimators.ensemble import fit
from downslope.evaluation.scores.metrics import interval_metrics

COVERAGES = (0.8, 0.95)


def with_downslope(X, y, X_test):
    """The bounds at each coverage, and the time that they add as a share of the fit without."""
    keep_evidence, spent = fit.keep_evidence, []

    def timed(*arguments):
        started = time.perf_counter()
        keep_evidence(*arguments)
        spent.append(time.perf_counter() - started)

    with mock.patch.object(fit, "keep_evidence", timed):
        started = time.perf_counter()
        model = ds.MLPRegressor(random_state=0).fit(X, y)
        total = time.perf_counter() - started
    return [model.predict_interval(X_test, c) for c in COVERAGES], spent[0] / (total - spent[0])


def with_catboost(X, y, X_test):
    from catboost import CatBoostRegressor

    categories = list(X.select_dtypes(exclude=["number", "bool"]))
    X, X_test = (part.fillna(dict.fromkeys(categories, "")) for part in (X, X_test))
    levels = sorted(round((1 + sign * c) / 2, 4) for c in COVERAGES for sign in (-1, 1))
    model = CatBoostRegressor(
        loss_function=f"MultiQuantile:alpha={','.join(map(str, levels))}",
        cat_features=categories,
        random_seed=0,
        verbose=False,
        allow_writing_files=False,
    )
    cut = len(y) * 4 // 5
    model.fit(X[:cut], y[:cut])
    held, test, bounds = model.predict(X[cut:]), model.predict(X_test), []
    for coverage in COVERAGES:
        low, high = (levels.index(round((1 + sign * coverage) / 2, 4)) for sign in (-1, 1))
        misses = np.sort(np.maximum(held[:, low] - y[cut:], y[cut:] - held[:, high]))
        margin = misses[math.ceil((len(misses) + 1) * coverage) - 1]
        bounds.append((test[:, low] - margin, test[:, high] + margin))
    return bounds


def figures(bounds, y):
    found = [interval_metrics(y, pair, c) for pair, c in zip(bounds, COVERAGES, strict=True)]
    return [100 * f["covered"] for f in found] + [f["score"] / y.std() for f in found]


def show(name, row):
    cells = [f"{value:.3f}" if at % 4 > 1 else f"{value:.1f}%" for at, value in enumerate(row)]
    print("|", " | ".join([name, *cells]), "|", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("--tables", type=lambda names: names.split(","))
    parser.add_argument("--catboost", action="store_true", help="takes several minutes")
    options = parser.parse_args()
    names = options.tables or [n for n, spec in PLAIN_TABLES.items() if spec.task == "regress"]
    warnings.simplefilter("ignore", ds.DataWarning)
    columns = [f"{what} at {c:.0%}" for what in ("Covers", "Score") for c in COVERAGES]
    columns += [f"CatBoost: {column}" for column in columns if options.catboost]
    print("| Table |", " | ".join(columns), "| Adds to the fit |")
    print("|---" * (len(columns) + 2) + "|")
    with_downslope(*split(options.folder, names[0])[:3])  # compiles
    rows = []
    for name in names:
        X, y, X_test, y_test = split(options.folder, name)
        bounds, added = with_downslope(X, y, X_test)
        peer = figures(with_catboost(X, y, X_test), y_test) if options.catboost else []
        rows.append([*figures(bounds, y_test), *peer, 100 * added])
        show(name, rows[-1])
    are_scores = np.arange(len(rows[0])) % 4 > 1
    show(
        "Mean (geometric for scores)",
        np.where(are_scores, np.exp(np.log(rows).mean(0)), np.mean(rows, 0)),
    )


if __name__ == "__main__":
    main()
