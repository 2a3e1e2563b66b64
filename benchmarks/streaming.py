"""Memory and speed of the command line on files that it never holds whole.

Usage: python -m benchmarks.streaming [--rows 20000000]. The training file is sorted by class.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import polars as pl

from benchmarks.command_line import run_python, synthetic
from benchmarks.timing import duration, print_table

PART_ROWS = 500_000
IN_MEMORY = """
import sys
import polars as pl
from downslope.estimators.files import open_model
model, source, output = open_model(sys.argv[1]), *sys.argv[2:]
frame = pl.read_csv(source) if source.endswith("csv") else pl.read_parquet(source)
chances, labels = model.predict_proba(frame), model.classes.tolist()
result = pl.DataFrame(chances.astype("float32"), schema=labels)
result.with_columns(prediction=pl.Series(labels)[chances.argmax(axis=1)]).write_csv(output)
"""
# A child starts with its parent's peak memory, so the files are made in a process of their own.
MAKE = "import sys; from benchmarks.streaming import write_files; write_files(*sys.argv[1:])"


def write_files(rows: str, work: str) -> None:
    parts = []
    for start in range(0, int(rows), PART_ROWS):
        parts.append(Path(work, f"part{start}.parquet"))
        synthetic(min(PART_ROWS, int(rows) - start), start + 1).write_parquet(parts[-1])
    scan = pl.scan_parquet(parts)
    by_class = [scan.filter(pl.col("grade") == grade) for grade in ("high", "low", "middle")]
    pl.concat(by_class).sink_parquet(Path(work, "rows.parquet"))
    scan.sink_csv(Path(work, "rows.csv"))
    synthetic(50_000).write_csv(Path(work, "test.csv"))


def accuracy(model: Path, test: Path) -> str:
    command = [sys.executable, "-m", "downslope", "evaluate", model, test, "--json"]
    return f"{json.loads(subprocess.check_output(command))['metrics']['accuracy']:.1%}"


def compared(job: str, streamed: tuple[float, int], whole: tuple[float, int]) -> list[str]:
    cells = [(duration(seconds), f"{peak / 1e9:.2f} GB") for seconds, peak in (streamed, whole)]
    return [job, *cells[0], *cells[1], f"{whole[0] / streamed[0]:.2f}×"]


def runs(work: Path, epochs: int):
    network = ("--target", "grade", "--layers", "64,64", "--networks", 1, "--epochs", epochs)
    train = ("-m", "downslope", "train", *network)
    run_python(*train, work / "test.csv", "--model", work / "warm")
    models = [work / "stream", work / "no-stream"]
    times = [
        run_python(*train, work / "rows.parquet", f"--{model.name}", "--model", model)
        for model in models
    ]
    scores = " and ".join(accuracy(model, work / "test.csv") for model in models)
    yield compared(f"`train`, Parquet (accuracy {scores})", *times)
    for name in ("parquet", "csv"):
        files, output = (models[0], work / f"rows.{name}"), work / "out.csv"
        streamed = run_python("-m", "downslope", "predict", *files, "--output", output)
        yield compared(f"`predict`, {name}", streamed, run_python("-c", IN_MEMORY, *files, output))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=2_000_000)
    parser.add_argument("--epochs", type=int, default=2)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as work:
        run_python("-c", MAKE, options.rows, work)
        header = [f"{options.rows:,} rows", "Streamed", "Peak", "In memory", "Peak", "Speed"]
        print_table(header, runs(Path(work), options.epochs))


if __name__ == "__main__":
    main()
