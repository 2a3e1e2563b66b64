"""`explain`, `predict_interval`, export and the report on narrow and wide tables, beside peers.

    python -m benchmarks.calls [PART...] [--columns 20 200 2000]

The parts are explain, interval, export, report and commands. The tables are random, with a category
in every tenth column, and the models have the default settings.

- shap permutes the inputs of the same model, against as many background rows as we use.
- CatBoost predicts two quantiles with 1,000 trees, which are grown carelessly to save time.
- skl2onnx converts scaling, one-hot columns and networks with our hidden layers but no embeddings.
- skrub's TableReport describes the same table. It has no model to examine.
"""

import argparse
import contextlib
import functools
import io
import tempfile
import time
import warnings
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd

import downslope as ds
from benchmarks.command_line import downslope
from benchmarks.timing import best_seconds, duration, print_table

TRAINING_ROWS, MANY_ROWS, EXPLAINED_ROWS = 3000, 10_000, 50


def table(rows, columns, seed):
    rng, categories = np.random.default_rng(seed), columns // 10
    numbers = pd.DataFrame(rng.normal(size=(rows, columns - categories)).round(3))
    letters = pd.DataFrame(rng.choice(list("abcdef"), (rows, categories)))
    X = pd.concat([numbers.add_prefix("n"), letters.add_prefix("c")], axis=1)
    y = X.n0 * X.n1 + np.sin(2 * X.n2) + 2 * X.n3 + (X.c0 == "a") + rng.normal(0, 0.3, rows)
    return X, y.to_numpy()


class Case:
    def __init__(self, columns, work):
        self.columns, self.work = columns, work
        self.X, self.y = table(TRAINING_ROWS, columns, 0)
        self.new = table(MANY_ROWS, columns, 1)[0]
        self.categories = list(self.X.select_dtypes(exclude="number"))

    @functools.cached_property
    def model(self):
        return ds.MLPRegressor(random_state=0).fit(self.X, self.y)

    def written(self, frame, name):
        frame.to_csv(self.work / name, index=False)
        return self.work / name


def seconds(call, *arguments, repeats=3):
    return best_seconds(functools.partial(call, *arguments), repeats)


def once(call, *arguments):
    started = time.perf_counter()
    result = call(*arguments)
    return time.perf_counter() - started, result


def explain(case):
    import shap

    def coded(frame):  # shap needs numbers.
        return frame.assign(**{c: frame[c].map(ord) for c in case.categories}).to_numpy(float)

    X, new = coded(case.X), coded(case.new[:EXPLAINED_ROWS])
    model = ds.MLPRegressor(random_state=0).fit(X, case.y)
    explainer = shap.PermutationExplainer(model.predict, X[: model.model_.background.used], seed=0)
    peer = functools.partial(explainer, max_evals=max(500, 2 * case.columns + 1), silent=True)
    shap.PermutationExplainer(lambda x: x.sum(axis=1), X[:100, :3])(new[:1, :3])  # compiles
    theirs = min(once(peer, new[:1])[0] for _ in range(1 + 400 // case.columns))
    yield "`explain`, 1 row", seconds(model.explain, new[:1]), "shap", theirs
    ours = seconds(model.explain, new, repeats=1) / len(new)
    yield f"`explain`, each of {len(new)} rows", ours, "shap", theirs


def interval(case):
    from catboost import CatBoostRegressor

    peer = CatBoostRegressor(
        loss_function="MultiQuantile:alpha=0.05,0.95",
        cat_features=case.categories,
        one_hot_max_size=10,
        rsm=10 / case.columns,
        border_count=16,
        verbose=False,
        allow_writing_files=False,
    ).fit(case.X[:200], case.y[:200])
    for rows in (case.new[:1], case.new):
        ours, theirs = (seconds(call, rows) for call in (case.model.predict_interval, peer.predict))
        yield f"`predict_interval`, {counted(rows)}", ours, "CatBoost", theirs


def counted(rows):
    return "1 row" if len(rows) == 1 else f"{len(rows):,} rows"


def like_sized_pipeline(case):
    from sklearn.compose import make_column_transformer
    from sklearn.ensemble import VotingRegressor
    from sklearn.neural_network import MLPRegressor
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OneHotEncoder, StandardScaler

    columns = make_column_transformer(
        (StandardScaler(), list(case.X.select_dtypes("number"))),
        (OneHotEncoder(handle_unknown="ignore", sparse_output=False), case.categories),
    )
    sizes = [[len(biases) for biases in n.biases[:-1]] for n in case.model.networks_]
    networks = [
        (str(at), MLPRegressor(hidden_layer_sizes=s, max_iter=1)) for at, s in enumerate(sizes)
    ]
    return make_pipeline(columns, VotingRegressor(networks)).fit(case.X[:200], case.y[:200])


def export(case):
    from onnxruntime import InferenceSession
    from skl2onnx import to_onnx

    def in_float32(frame):
        return frame.astype(dict.fromkeys(frame.select_dtypes("number"), np.float32))

    def convert():
        theirs.write_bytes(to_onnx(pipeline, example).SerializeToString())

    ours, theirs = case.work / "ours.onnx", case.work / "theirs.onnx"
    pipeline = like_sized_pipeline(case)
    example = in_float32(case.X[:1]).astype(dict.fromkeys(case.categories, object))
    exporting = seconds(case.model.to_onnx, ours, repeats=1)
    yield "`to_onnx`", exporting, "skl2onnx", min(once(convert)[0] for _ in range(2))
    (opening, own), (peer_opening, peer) = (once(InferenceSession, p) for p in (ours, theirs))
    yield "ONNX Runtime opens the file", opening, "skl2onnx's file", peer_opening
    for rows in (case.new[:1], case.new):
        flat = {name: column.to_numpy() for name, column in rows.items()}
        tall = {name: column.to_numpy()[:, None] for name, column in in_float32(rows).items()}
        times = seconds(own.run, None, flat), seconds(peer.run, None, tall)
        yield f"ONNX Runtime, {counted(rows)}", times[0], "skl2onnx's file", times[1]


def report(case):
    from skrub import TableReport

    from downslope.cli import main
    from downslope.report import page

    def timed(path, run, *rest):  # A copy of the run remembers nothing of the first call.
        spent.append(seconds(lambda: write_report(path, replace(run), *rest), repeats=1))

    frame, write_report, spent = case.X.assign(y=case.y), page.write_report, []
    data, files = case.written(frame, "train.csv"), (case.work / "m", case.work / "report.html")
    with mock.patch.object(page, "write_report", timed), contextlib.redirect_stdout(io.StringIO()):
        main(["train", f"{data}", "--target=y", f"--model={files[0]}", f"--report={files[1]}"])
    TableReport(frame.iloc[:9, :2], verbose=0).html()  # imports
    yield "the report", spent[0], "skrub", once(lambda: TableReport(frame, verbose=0).html())[0]


def commands(case):
    """Whole processes, beside the plain `predict` of the same rows."""
    case.model.save(model := case.work / "model.downslope")
    for option, value, rows in (
        ("--explain", 3, case.new[:EXPLAINED_ROWS]),
        ("--interval", 0.9, case.new[:TRAINING_ROWS]),
    ):
        predict = "predict", model, case.written(rows, "new.csv"), "--output", case.work / "out.csv"
        ours, plain = (downslope(*predict, *more, repeats=1) for more in ((option, value), ()))
        yield f"`downslope predict {option}`, {counted(rows)}", ours, "without it", plain
    yield (
        "`downslope export`",
        downslope("export", model, case.work / "m.onnx", repeats=1),
        "",
        None,
    )


def results(parts, widths, work):
    for columns in widths:
        case = Case(columns, work)
        for part in parts:
            for call, ours, peer, theirs in part(case):
                beside = (
                    (f"{peer}: {duration(theirs)}", f"{theirs / ours:.2f}×") if peer else ("", "")
                )
                yield f"{columns:,}", call, duration(ours), *beside


def main():
    parts = {part.__name__: part for part in (explain, interval, export, report, commands)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--columns", type=int, nargs="+", default=[20, 200, 2000])
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as work, warnings.catch_warnings(action="ignore"):
        rows = results([parts[name] for name in options.parts], options.columns, Path(work))
        print_table(["Columns", "Call", "Downslope", "Peer", "Speed-up"], rows)


if __name__ == "__main__":
    main()
