"""Default estimators on twelve tables: test error, cross-entropy and fit time, beside the peers.

Under 5,000 training rows, errors and times are means over three seeds. The summary error is the
geometric mean of (error + 0.01). RealMLP takes about a quarter of an hour for each seed.
"""

import argparse
import logging
import statistics
import time
import warnings

import numpy as np
import pandas as pd
from pytabkit import RealMLP_TD_Classifier, RealMLP_TD_Regressor
from sklearn.compose import (
    TransformedTargetRegressor,
    make_column_selector,
    make_column_transformer,
)
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.impute import SimpleImputer
from sklearn.metrics import log_loss
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler

import downslope as ds
from benchmarks.datasets import TABLES, error_of, split
from benchmarks.timing import print_table


def one_hot(for_numbers):
    return make_column_transformer(
        (for_numbers, make_column_selector(dtype_include="number")),
        remainder=OneHotEncoder(handle_unknown="ignore", sparse_output=False),
    )


def downslope(classify, seed, X):
    return (ds.MLPClassifier if classify else ds.MLPRegressor)(random_state=seed)


def boosting(classify, seed, X):
    kind = HistGradientBoostingClassifier if classify else HistGradientBoostingRegressor
    return make_pipeline(one_hot("passthrough"), kind(random_state=seed))


def scikit_learn_mlp(classify, seed, X):
    model = MLPClassifier(random_state=seed)
    if not classify:
        model = TransformedTargetRegressor(
            MLPRegressor(random_state=seed), transformer=StandardScaler()
        )
    numbers = make_pipeline(SimpleImputer(strategy="median"), StandardScaler())
    return make_pipeline(one_hot(numbers), model)


def realmlp(classify, seed, X):
    medians = X.median(numeric_only=True)
    text = {name: X[name].dropna().unique() for name in X.select_dtypes(exclude="number")}

    def prepared(frame):
        codes = {name: pd.Index(seen).get_indexer(frame[name]) + 1 for name, seen in text.items()}
        return frame.fillna(medians).assign(**codes).astype(dict.fromkeys(text, "category"))

    kind = RealMLP_TD_Classifier if classify else RealMLP_TD_Regressor
    return make_pipeline(
        FunctionTransformer(prepared), kind(device="cpu", random_state=seed, verbosity=0)
    )


MODELS = {f.__name__: f for f in (downslope, boosting, scikit_learn_mlp, realmlp)}


def measure(folder, table, name, seeds):
    X, y, X_test, y_test = split(folder, table)
    task, results = TABLES[table][0], []
    for seed in range(seeds if len(y) < 5000 else 1):
        model, start = MODELS[name](task == "classify", seed, X), time.perf_counter()
        model.fit(X, y)
        seconds = time.perf_counter() - start
        entropy = log_loss(y_test, model.predict_proba(X_test)) if task == "classify" else np.nan
        results.append((*error_of(task, model.predict(X_test), y_test), entropy, seconds))
    return pd.Series(np.mean(results, axis=0), ["error", "spread", "entropy", "seconds"])


def rows(folder, names, seeds):
    for kind in (ds.MLPClassifier, ds.MLPRegressor):  # Compilation is measured elsewhere.
        kind(max_iter=1).fit(*split(folder, "titanic")[:2])
    results = {name: [] for name in names}
    for table in TABLES:
        for name in names:
            results[name].append(measure(folder, table, name, seeds))
        latest = [results[name][-1] for name in names]
        yield (
            table,
            f"{latest[0].spread:.3f}",
            *(f"{r.error:.4f}, {r.seconds:.2f} s" for r in latest),
        )
    frames = [pd.DataFrame(results[name]) for name in names]
    yield "Summary error", "", *(f"{statistics.geometric_mean(f.error + 0.01):.4f}" for f in frames)
    yield (
        "Cross-entropy",
        "",
        *(f"{statistics.geometric_mean(f.entropy.dropna()):.4f}" for f in frames),
    )
    yield "Time to fit all", "", *(f"{f.seconds.sum():.1f} s" for f in frames)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    header = ["Table", "Standard error", *arguments.models]
    print_table(header, rows(arguments.folder, arguments.models, arguments.seeds))
