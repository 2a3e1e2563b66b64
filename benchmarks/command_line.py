"""The commands as whole processes, and one row in a process that serves a saved model.

Usage: python -m benchmarks.command_line FOLDER [starts] [first] [row] [large], where FOLDER holds
tables/penguins.csv (from github.com/allisonhorst/palmerpenguins) and the tables of datasets.py.
"""

import argparse
import multiprocessing
import os
import pickle
import subprocess
import sys
import tempfile
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from unittest import mock

import numpy as np
import polars as pl

from benchmarks.timing import best_seconds, duration, print_table

PEER = """
import pickle, sys
import pandas as pd
model = pickle.load(open(sys.argv[1], "rb"))
chances = model.predict_proba(pd.read_csv(sys.argv[2], engine=sys.argv[4]))
result = pd.DataFrame(chances, columns=model.classes_)
result.insert(0, "prediction", model.classes_[chances.argmax(axis=1)])
result.to_csv(sys.argv[3], index=False)
"""
NUMBERS = [f"x{index}" for index in range(8)]
LAYERS = (128, 128)
ROW_TABLES = ("titanic", "insurance", "german-credit", "ames")


def synthetic(rows: int, seed: int = 0) -> pl.DataFrame:
    """Eight numbers, a category, and one of three classes."""
    rng = np.random.default_rng(seed)
    X, shop = rng.normal(size=(rows, 8)).round(3), rng.integers(5, size=rows)
    score = X[:, 0] * X[:, 1] + X[:, 2] + shop % 2 + rng.normal(0, 0.3, rows)
    return pl.DataFrame(X, schema=NUMBERS).with_columns(
        shop=pl.Series(["north", "south", "east", "west", "web"])[shop],
        grade=pl.Series(["low", "middle", "high"])[np.digitize(score, [0, 1])],
    )


def run_python(*arguments: object) -> tuple[float, int]:
    """The seconds and the peak bytes of a process."""
    environment = {k: v for k, v in os.environ.items() if k != "PYTHONDONTWRITEBYTECODE"}
    command, start = [sys.executable, *map(str, arguments)], time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, env=environment) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(f"{command} failed")
    return time.perf_counter() - start, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def downslope(*arguments: object, repeats: int = 3) -> float:
    return min(run_python("-m", "downslope", *arguments)[0] for _ in range(repeats))


def with_empty_cache(work: Path, *arguments: object) -> float:
    with mock.patch.dict(os.environ, NUMBA_CACHE_DIR=tempfile.mkdtemp(dir=work)):
        return downslope(*arguments, repeats=1)


def starts(penguins: Path, work: Path):
    model, peer = work / "penguins.downslope", work / "penguins.pickle"
    train = ("train", penguins, "--target", "species", "--model", model)
    importing = min(run_python("-c", "import downslope")[0] for _ in range(5))
    yield "`import downslope`", duration(importing)
    yield "`--help`", duration(downslope("--help", repeats=5))
    yield "`train` on penguins", duration(downslope(*train, repeats=2))
    reporting = downslope(*train, "--report", work / "report.html", repeats=2)
    yield "the same with `--report`", duration(reporting)
    save_peer(pl.read_csv(penguins, null_values="NA"), "species", peer)
    predict, output = ("predict", model, penguins, "--output", work / "ours.csv"), work / "peer.csv"
    rounds = [
        (
            downslope(*predict, repeats=1),
            with_empty_cache(work, *predict),
            run_python("-c", PEER, peer, penguins, output, "c")[0],
        )
        for _ in range(5)
    ]
    warm, cold, theirs = np.min(rounds, axis=0)
    yield "`predict` on penguins", duration(warm)
    yield "the same with an empty cache", duration(cold)
    yield "the peer's script on penguins", duration(theirs)


def first_runs(penguins: Path, work: Path):
    train = ("train", penguins, "--target", "species", "--model", work / "first.downslope")
    yield "a first `train` on penguins", duration(with_empty_cache(work, *train))
    files = ("--report", work / "d.html", "--picture", work / "d.png", "--model", work / "d")
    yield "a first `demo`", duration(with_empty_cache(work, "demo", *files))


def one_row_seconds(model: Path, rows: list[dict]) -> list[float]:
    """In a new process: before anything has loaded Numba, and after."""
    import downslope as ds

    loaded, seconds = ds.load(model), []
    for has_numba in (False, True):
        with warnings.catch_warnings(action="ignore"):
            seconds.append(best_seconds(lambda: [*map(loaded.predict, rows)]) / len(rows))
        assert ("numba" in sys.modules) == has_numba
        ds.softmax([0.0])
    return seconds


def one_row(folder: Path, work: Path):
    import catboost

    import downslope as ds
    from benchmarks.datasets import TABLES, split

    for name in ROW_TABLES:
        X, y, X_test, _ = split(folder, name)
        kind = "Regressor" if TABLES[name].task == "regress" else "Classifier"
        with warnings.catch_warnings(action="ignore"):
            getattr(ds, f"MLP{kind}")(max_iter=2, random_state=0).fit(X, y).save(work / name)
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            ours = pool.submit(
                one_row_seconds, work / name, X_test[:50].to_dict("records")
            ).result()
        text = [column for column in X if X[column].dtype.kind == "O"]
        X, X_test = (part.fillna(dict.fromkeys(text, "missing")) for part in (X, X_test))
        options = {"verbose": 0, "allow_writing_files": False}
        peer = getattr(catboost, f"CatBoost{kind}")(cat_features=text, **options).fit(X, y)
        frames = [X_test[row : row + 1] for row in range(50)]
        theirs = best_seconds(lambda p=peer, f=frames: [*map(p.predict, f)]) / len(frames)
        yield name, *map(duration, (*ours, theirs)), f"{theirs / max(ours):.1f}×"


def save_peer(frame: pl.DataFrame, target: str, path: Path) -> None:
    from sklearn.compose import make_column_transformer
    from sklearn.impute import SimpleImputer
    from sklearn.neural_network import MLPClassifier
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler

    X = frame.drop(target).to_pandas()
    numbers = list(X.select_dtypes("number"))
    gaps = [SimpleImputer()] * int(X[numbers].isna().any(axis=None))
    columns = make_column_transformer(
        (make_pipeline(*gaps, StandardScaler()), numbers),
        (OneHotEncoder(handle_unknown="ignore"), list(X.columns.difference(numbers))),
    )
    peer = make_pipeline(
        columns, FunctionTransformer(np.float32), MLPClassifier(LAYERS, max_iter=1)
    )
    with warnings.catch_warnings(action="ignore"):
        peer.fit(X, frame[target].to_numpy())
    path.write_bytes(pickle.dumps(peer))


def large_runs(rows: int, work: Path):
    few, many, model, peer = (work / name for name in ("few.csv", "many.csv", "model", "peer"))
    synthetic(5000).write_csv(few)
    synthetic(rows, 1).drop("grade").write_csv(many)
    network = ("--layers", ",".join(map(str, LAYERS)), "--networks", 1, "--epochs", 1)
    downslope("train", few, "--target", "grade", "--model", model, *network, repeats=1)
    save_peer(synthetic(5000), "grade", peer)
    ours = downslope("predict", model, many, "--output", work / "ours.csv", repeats=2)
    theirs = min(
        run_python("-c", PEER, peer, many, work / "theirs.csv", "pyarrow")[0] for _ in range(2)
    )
    yield f"`predict` {rows:,} rows", duration(ours), duration(theirs), f"{theirs / ours:.2f}×"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("parts", nargs="*", default=["starts", "first", "row", "large"])
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        penguins, work = options.folder / "tables" / "penguins.csv", Path(name)
        process = ["Process", "Time"]
        row = ["One row from a dict", "Without Numba", "With Numba", "CatBoost, from a frame"]
        tables = {
            "starts": (process, starts(penguins, work)),
            "first": (process, first_runs(penguins, work)),
            "row": ([*row, "Speed-up"], one_row(options.folder, work)),
            "large": (["Job", "Downslope", "Peer", "Speed-up"], large_runs(options.rows, work)),
        }
        for part in options.parts:
            print_table(*tables[part])
    print("\nThe peer of `predict` is pandas and scikit-learn, with the same layers in float32.")


if __name__ == "__main__":
    main()
