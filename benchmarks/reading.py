"""Reading files and encoding frames, tidy and untidy, beside the usual tool for each.

Usage: python -m benchmarks.reading [--rows N] [--only REGEX] [--against OTHER_CHECKOUT]

It takes about a minute, and two with --against, which times another version on the same inputs.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import warnings
from contextlib import suppress
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from benchmarks.command_line import NUMBERS, synthetic
from benchmarks.timing import best_seconds, duration, print_table
from downslope.data.encoding import Encoder
from downslope.data.tables import read_table

REPEATS = 3
rng = np.random.default_rng(0)


def files(rows, work):
    """Each file's name, its path, and how Polars or pandas would be asked to read it."""

    def csv(frame, **options):
        frame.write_csv(path := work / "table.csv", **options)
        return path

    plain = synthetic(rows)
    moments = pl.Series(rng.integers(10**8, 10**9, rows) * 10**6).cast(pl.Datetime("us"))
    yield "CSV, plain", csv(plain), pl.read_csv
    yield "CSV, 300 rows", csv(plain[:300]), pl.read_csv
    gaps = plain.with_columns(pl.when(pl.col(name) < 2).then(name) for name in NUMBERS)
    yield "CSV, NA in the gaps", csv(gaps, null_value="NA"), partial(pl.read_csv, null_values="NA")
    european = {"separator": ";", "decimal_comma": True}
    yield "CSV, decimal commas", csv(plain, **european), partial(pl.read_csv, **european)
    for name, form in (("ISO", "%Y-%m-%d %H:%M:%S"), ("day first", "%d/%m/%Y %H:%M")):
        path = csv(plain.with_columns(at=moments), datetime_format=form)
        yield f"CSV, moments, {name}", path, partial(pl.read_csv, try_parse_dates=True)
    prices = pl.Series(f"${price:,.2f}" for price in rng.lognormal(7, 1, rows))
    yield (
        "CSV, prices as $1,234.50 (Polars leaves text)",
        csv(plain.with_columns(p=prices)),
        pl.read_csv,
    )
    keys = pl.Series(f"user-{key:x}" for key in rng.integers(2**40, size=rows))
    yield "CSV, a column of keys", csv(plain.with_columns(key=keys)), pl.read_csv
    wide = pl.DataFrame(rng.integers(256, size=(rows // 200, 2000)))
    yield "CSV, 2,000 columns", csv(wide), pl.read_csv
    plain.write_parquet(path := work / "table.parquet")
    yield "Parquet", path, pl.read_parquet
    plain[: rows // 50].write_excel(path := work / "table.xlsx")
    yield f"xlsx, {rows // 50:,} rows", path, partial(pd.read_excel, engine="calamine")


def read_and_encode(path):
    table = read_table(path)
    rows = table if hasattr(table, "columns") else table.frame  # Version 0.1 takes only frames.
    Encoder.fit(rows).transform(rows)


def reading(rows):
    with tempfile.TemporaryDirectory() as work:
        for name, path, peer in files(rows, Path(work)):
            yield name, lambda path=path: read_table(path).frame, partial(peer, path)
            yield f"{name}: read, learned and encoded", partial(read_and_encode, path), None


def encoding(rows):
    text = {f"t{i}": rng.choice([f"kind {k}" for k in range(20)], rows) for i in range(5)}
    frame = pd.DataFrame({f"n{i}": rng.random(rows) for i in range(10)} | text)
    peer = make_column_transformer((OneHotEncoder(), list(text)), remainder=StandardScaler())
    for library, table in (("pandas", frame), ("Polars", pl.from_pandas(frame))):
        name = f"learning the encoding, {library}"
        yield name, partial(Encoder.fit, table), partial(clone(peer).fit, table)
        encoder, fitted = Encoder.fit(table), clone(peer).fit(table[:1000])
        for part in (table[:1], table):
            name = f"encoding {len(part):,} rows, {library}"
            yield name, partial(encoder.transform, part), partial(fitted.transform, part)
    row = frame.iloc[0].to_dict()
    yield "encoding a dict", partial(encoder.transform, row), partial(fitted.transform, table[:1])


def jobs(options):
    for job in chain(reading(options.rows), encoding(options.rows)):
        if re.search(options.only, job[0]):
            yield job


def times_of(checkout, options):
    """Run this file's jobs on the sources in another checkout."""
    command = [sys.executable, "-m", "benchmarks.reading", "--as-json"]
    command += ["--rows", str(options.rows), "--only", options.only]
    environment = os.environ | {"PYTHONPATH": str(checkout / "src")}
    return json.loads(subprocess.check_output(command, env=environment))


def own_times(options):
    times = {}
    for name, ours, _ in jobs(options):
        with suppress(TypeError, ValueError):  # An earlier version may not take this input.
            times[name] = best_seconds(ours, REPEATS)
    return times


def compared(options, others):
    for name, ours, peer in jobs(options):
        seconds = best_seconds(ours, REPEATS)
        beside = [best_seconds(peer, 1) if peer else None, *(other.get(name) for other in others)]
        cells = [f"{duration(time)} ({time / seconds:.2f}×)" if time else "" for time in beside]
        yield name, duration(seconds), *cells


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--only", default="")
    parser.add_argument("--against", type=Path)
    parser.add_argument("--as-json", action="store_true", help="print only Downslope's seconds")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    if options.as_json:
        print(json.dumps(own_times(options)))
        return
    others = [times_of(options.against, options)] if options.against else []
    peers = "Polars; pandas for xlsx; scikit-learn for encoding"
    header = ["Job", "Downslope", peers, *["Other version"] * len(others)]
    print_table(header, compared(options, others))


if __name__ == "__main__":
    main()
