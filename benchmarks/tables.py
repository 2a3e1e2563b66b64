"""Default estimators beside gradient boosting: error and fit time on 35 tables.

Each model is fitted with seed 0 on four fifths of a table. Its error is the root of the squared
error on the rest over that of their mean; for classes, of probabilities against one-hot rows. The
summary is the geometric mean of (error + 0.01). The peers have their default settings and are told
which columns are categories; on the text tables they get skrub's TableVectorizer first.

`--tables fraud` gives the cross-entropy over five splits of a table with 1.5% positives, and
`--tables sizes` the time for generated tables of a thousand to a million rows.
"""

import argparse
import csv
import statistics
import time
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.metrics import log_loss
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import downslope as ds
from benchmarks.datasets import PLAIN_TABLES, TABLES, TEXT_TABLES, error_of, split
from benchmarks.timing import print_table

PEERS = ("catboost", "chimeraboost", "lightgbm")
FRAUD_SPLITS = [f"fraud:{seed}" for seed in range(5)]
SIZES = [f"rows:{rows}" for rows in (1000, 100_000, 1_000_000)]
GROUPS = {"plain": PLAIN_TABLES, "text": TEXT_TABLES, "fraud": FRAUD_SPLITS, "sizes": SIZES}


class Result(NamedTuple):
    error: float
    seconds: float


def booster(name, classify, X, text, threads):
    """A peer, after whatever it needs to take the raw columns."""
    categories = [] if text else list(X.select_dtypes(exclude=["number", "bool"]))
    if name == "catboost":
        from catboost import CatBoostClassifier, CatBoostRegressor

        kind = CatBoostClassifier if classify else CatBoostRegressor
        options = {"verbose": False, "allow_writing_files": False, "thread_count": threads or -1}
        model = kind(random_state=0, cat_features=categories, **options)
    elif name == "chimeraboost":
        from chimeraboost import ChimeraBoostClassifier, ChimeraBoostRegressor

        kind = ChimeraBoostClassifier if classify else ChimeraBoostRegressor
        places = [X.columns.get_loc(column) for column in categories]
        model = kind(random_state=0, cat_features=places or None, thread_count=threads)
    else:
        from lightgbm import LGBMClassifier, LGBMRegressor

        kind = LGBMClassifier if classify else LGBMRegressor
        model = kind(random_state=0, verbose=-1, n_jobs=threads)
    if text:
        from skrub import StringEncoder, TableVectorizer

        vectorizer = TableVectorizer(high_cardinality=StringEncoder(random_state=0))
        return make_pipeline(vectorizer, FunctionTransformer(np.asarray), model)

    def filled(frame):
        gaps = dict.fromkeys(categories, "missing")
        return frame.astype(dict.fromkeys(categories, object)).fillna(gaps)

    seen = filled(X)
    types = {column: pd.CategoricalDtype(sorted(set(seen[column]))) for column in categories}

    def prepared(frame):
        if name == "lightgbm":  # It refuses some characters in names.
            return filled(frame).astype(types).set_axis(range(frame.shape[1]), axis=1)
        return filled(frame)

    return make_pipeline(FunctionTransformer(prepared), model)


def generated(rows):
    """Twenty numbers and two categories, with a yes or no that depends on a few of them."""
    rng, count = np.random.default_rng(0), rows + 20_000
    numbers, shops = rng.normal(size=(count, 20)).astype(np.float32), rng.integers(50, size=count)
    a, b, c, d = numbers[:, :4].T
    y = np.sin(2 * a) + b * c + (d > 0.5) + np.cos(shops) > rng.logistic(size=count)
    X = pd.DataFrame(numbers).add_prefix("x")
    X["shop"] = np.array([f"shop {name}" for name in range(50)])[shops]
    X["colour"] = rng.choice(["red", "green", "blue"], count)
    return X[:rows], y[:rows].astype(int), X[rows:], y[rows:].astype(int)


def measure(folder, table, name, threads):
    kind, _, number = table.partition(":")
    classify = kind == "rows" or TABLES[kind].task == "classify"
    X, y, X_test, y_test = (
        generated(int(number)) if kind == "rows" else split(folder, kind, int(number or 0))
    )
    if name in PEERS:
        model = booster(name, classify, X, table in TEXT_TABLES, threads)
    else:
        estimator = ds.MLPClassifier if classify else ds.MLPRegressor
        model = estimator(effort=float(name.partition("=")[2]), threads=threads, random_state=0)
    start = time.perf_counter()
    model.fit(X, y)
    seconds = time.perf_counter() - start
    if not classify:
        return Result(error_of(model.predict(X_test), y_test), seconds)
    chances = model.predict_proba(X_test)
    if kind == "fraud":
        return Result(log_loss(y_test, chances), seconds)
    return Result(error_of(chances, y_test[:, None] == np.unique(y)), seconds)


class Results:
    """Measures what the file at `path` does not hold yet, and appends it there."""

    def __init__(self, folder, path, threads):
        self._folder, self._path, self._threads = folder, path, threads
        self._known, self._compiled = {}, set()
        if path and path.exists():
            with path.open(newline="") as file:
                for row in csv.DictReader(file, delimiter="\t"):
                    result = Result(float(row["error"]), float(row["fit_seconds"]))
                    self._known[row["table"], row["model"]] = result
        elif path:
            path.write_text("table\tmodel\terror\tfit_seconds\n")

    def of(self, table, name):
        if (table, name) not in self._known:
            self._compile(name if name in PEERS else "effort=0.1")
            result = self._known[table, name] = measure(self._folder, table, name, self._threads)
            if self._path:
                with self._path.open("a") as file:
                    print(
                        table,
                        name,
                        f"{result.error:.5f}\t{result.seconds:.3f}",
                        sep="\t",
                        file=file,
                    )
        return self._known[table, name]

    def _compile(self, name):
        """Compiling is measured elsewhere, so first meet each task, with and without text."""
        if name not in self._compiled and name not in ("catboost", "lightgbm"):
            for table in ("titanic", "insurance", "concrete", "splice", "midwest-survey"):
                measure(self._folder, table, name, self._threads)
        self._compiled.add(name)


def summary(group, tables, columns):
    """The last rows of a group. `columns` has each model's results."""
    if group == "sizes":
        return
    if group == "fraud":
        yield "Mean cross-entropy", *(f"{np.mean(c, axis=0)[0]:.4f}" for c in columns.values())
        return
    errors = {name: np.array([r.error for r in column]) for name, column in columns.items()}
    means = {name: statistics.geometric_mean(error + 0.01) for name, error in errors.items()}
    yield f"Summary error, {len(tables)} tables", *(f"{mean:.4f}" for mean in means.values())
    if best := min((means[name] for name in PEERS if name in means), default=None):
        yield "÷ the best booster's", *(f"{mean / best:.3f}" for mean in means.values())
    if "catboost" in errors:
        ratios = [error / errors["catboost"] for error in errors.values()]
        yield "Tables with less error than CatBoost", *(str((r < 1).sum()) for r in ratios)
        yield "Worst ÷ CatBoost's", *(f"{r.max():.3f} ({tables[r.argmax()]})" for r in ratios)
    yield "Time to fit all", *(f"{sum(r.seconds for r in c):.1f} s" for c in columns.values())


def rows(results, group, tables, names):
    for table in tables:
        found = (results.of(table, name) for name in names)
        yield table, *(f"{result.error:.4f}, {result.seconds:.2f} s" for result in found)
    yield from summary(group, tables, {n: [results.of(t, n) for t in tables] for n in names})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    choices = [*GROUPS, *PLAIN_TABLES, *TEXT_TABLES]
    parser.add_argument("--tables", nargs="+", choices=choices, default=["plain", "text"])
    models = ["downslope", *PEERS]
    parser.add_argument("--models", nargs="+", choices=models, default=models)
    parser.add_argument("--efforts", nargs="+", type=float, default=[1.0], help="Downslope's")
    parser.add_argument("--results", type=Path, help="a TSV file to go on from, and to append to")
    parser.add_argument("--threads", type=int)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    names = [
        f"effort={effort:g}" for effort in arguments.efforts if "downslope" in arguments.models
    ]
    names += [name for name in arguments.models if name in PEERS]
    results = Results(arguments.folder, arguments.results, arguments.threads)
    for group, members in GROUPS.items():
        if tables := [t for t in members if group in arguments.tables or t in arguments.tables]:
            print_table([group.capitalize(), *names], rows(results, group, tables, names))
