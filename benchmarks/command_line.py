"""The commands as whole processes with a warm cache.

Usage: python -m benchmarks.command_line FOLDER, where FOLDER holds tables/penguins.csv (from
github.com/allisonhorst/palmerpenguins).
"""

import argparse
import os
import pickle
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path
from unittest import mock

import numpy as np
import polars as pl

from benchmarks.timing import duration, print_table

PEER = """
import pickle, sys
import pandas as pd
model = pickle.load(open(sys.argv[1], "rb"))
chances = model.predict_proba(pd.read_csv(sys.argv[2], engine="pyarrow"))
result = pd.DataFrame(chances, columns=model.classes_)
result.insert(0, "prediction", model.classes_[chances.argmax(axis=1)])
result.to_csv(sys.argv[3], index=False)
"""
NUMBERS = [f"x{index}" for index in range(8)]
LAYERS = (128, 128)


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


def small_runs(penguins: Path, work: Path):
    model = work / "penguins.downslope"
    train = ("train", penguins, "--target", "species", "--model", model)
    importing = min(run_python("-c", "import downslope")[0] for _ in range(5))
    yield "`import downslope`", duration(importing), "0.3 s"
    yield "`--help`", duration(downslope("--help", repeats=5)), "0.3 s"
    yield "`train` on penguins", duration(downslope(*train)), "4 s"
    with mock.patch.dict(os.environ, NUMBA_CACHE_DIR=str(work / "empty cache")):
        yield (
            "the same on a first run, which compiles",
            duration(downslope(*train, repeats=1)),
            "20 s",
        )
    reporting = downslope(*train, "--report", work / "report.html", repeats=2)
    yield "warm, with `--report`", duration(reporting), ""
    yield "`predict` on penguins", duration(downslope("predict", model, penguins)), "1.5 s"


def save_peer(frame: pl.DataFrame, path: Path) -> None:
    from sklearn.compose import make_column_transformer
    from sklearn.neural_network import MLPClassifier
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler

    columns = make_column_transformer((StandardScaler(), NUMBERS), (OneHotEncoder(), ["shop"]))
    peer = make_pipeline(
        columns, FunctionTransformer(np.float32), MLPClassifier(LAYERS, max_iter=1)
    )
    with warnings.catch_warnings(action="ignore"):
        peer.fit(frame.drop("grade").to_pandas(), frame["grade"].to_numpy())
    path.write_bytes(pickle.dumps(peer))


def large_runs(rows: int, work: Path):
    few, many, model, peer = (work / name for name in ("few.csv", "many.csv", "model", "peer"))
    synthetic(5000).write_csv(few)
    synthetic(rows, 1).drop("grade").write_csv(many)
    network = ("--layers", ",".join(map(str, LAYERS)), "--networks", 1, "--epochs", 1)
    downslope("train", few, "--target", "grade", "--model", model, *network, repeats=1)
    save_peer(synthetic(5000), peer)
    ours = downslope("predict", model, many, "--output", work / "ours.csv", repeats=2)
    theirs = min(run_python("-c", PEER, peer, many, work / "theirs.csv")[0] for _ in range(2))
    yield (
        f"`predict` {rows:,} rows",
        duration(ours),
        duration(theirs),
        f"{theirs / ours:.2f}×",
        "2×",
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rows", type=int, default=1_000_000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as work:
        penguins = options.folder / "tables" / "penguins.csv"
        print_table(["Process", "Time", "Target: under"], small_runs(penguins, Path(work)))
        header = ["Job", "Downslope", "Peer", "Speed-up", "Target"]
        print_table(header, large_runs(options.rows, Path(work)))
    print("\nThe peer of `predict` is pandas and scikit-learn, with the same layers in float32.")


if __name__ == "__main__":
    main()
