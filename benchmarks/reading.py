"""Reading files and encoding frames, tidy and untidy, beside the usual tool for each.

Usage: python -m benchmarks.reading [--rows N] [--only REGEX]

It takes about two minutes.
"""

import argparse
import re
import tempfile
import warnings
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

REPEATS = 5
rng = np.random.default_rng(0)


def files(rows, work):
    """Each file's name, its path, and how Polars or pandas would be asked to read it."""

    def csv(frame, **options):
        frame.write_csv(path := work / "table.csv", **options)
        return path

    plain = synthetic(rows)
    moments = pl.Series(rng.integers(10**8, 10**9, rows) * 10**6).cast(pl.Datetime("us"))
    yield "CSV, plain", csv(plain), pl.read_csv
    yield "CSV, plain, only numbers", csv(plain[NUMBERS]), pl.read_csv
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


def compared(options):
    for name, ours, peer in chain(reading(options.rows), encoding(options.rows)):
        if re.search(options.only, name):
            seconds, beside = best_seconds(ours, REPEATS), ""
            if peer:
                theirs = best_seconds(peer, REPEATS)
                beside = f"{duration(theirs)} ({theirs / seconds:.2f}×)"
            yield name, duration(seconds), beside


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--only", default="")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    header = ["Job", "Downslope", "Polars; pandas for xlsx; scikit-learn for encoding"]
    print_table(header, compared(options))


if __name__ == "__main__":
    main()
