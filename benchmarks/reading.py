"""Reading files and encoding frames, tidy and untidy, beside the usual tool for each.

Usage: python -m benchmarks.reading [--rows N]
"""

import argparse
import tempfile
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
from sklearn.compose import make_column_transformer
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from benchmarks.command_line import NUMBERS, synthetic
from benchmarks.timing import best_seconds, duration, print_table
from downslope.data.encoding import Encoder
from downslope.data.tables import read_table

rng = np.random.default_rng()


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
    Encoder.fit(table).transform(table)


def reading(rows, work):
    for name, path, peer in files(rows, work):
        calls = (
            lambda path=path: read_table(path).frame,
            partial(peer, path),
            partial(read_and_encode, path),
        )
        yield name, *(duration(best_seconds(call, 2)) for call in calls)


def encoding(rows):
    text = {f"t{i}": rng.choice([f"kind {k}" for k in range(20)], rows) for i in range(5)}
    frame = pd.DataFrame({f"n{i}": rng.random(rows) for i in range(10)} | text)
    peer = make_column_transformer((OneHotEncoder(), list(text)), remainder=StandardScaler())
    for library, table in (("pandas", frame), ("Polars", pl.from_pandas(frame))):
        yield (
            f"learning the encoding, {library}",
            partial(Encoder.fit, table),
            partial(peer.fit, table),
        )
        for part in (table[:1], table):
            name = f"encoding {len(part):,} rows, {library}"
            yield name, partial(Encoder.fit(table).transform, part), partial(peer.transform, part)
    row = frame.iloc[0].to_dict()
    yield (
        "encoding a dict",
        partial(Encoder.fit(frame).transform, row),
        partial(peer.transform, table[:1]),
    )


def timed(jobs):
    for name, ours, peer in jobs:
        seconds, other = best_seconds(ours, 3), best_seconds(peer, 1)
        yield name, duration(seconds), duration(other), f"{other / seconds:.2f}×"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    rows = parser.parse_args().rows
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as work:
        header = ["File", "`read_table`", "Polars; pandas for xlsx", "Read, learned and encoded"]
        print_table(header, reading(rows, Path(work)))
    print_table(["Frame", "Downslope", "scikit-learn", "Speed-up"], timed(encoding(rows)))


if __name__ == "__main__":
    main()
