"""The tables that the benchmarks use, and how they are split and scored.

The folder holds `tables/NAME.csv` or `.tsv`, gzipped or not: copies of public data sets. The UCI
repository and PMLB have most of them, and `docs/performance.md` lists the sources.
"""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd


class TableSpec(NamedTuple):
    task: str
    target: str = "target"
    dropped: tuple[str, ...] = ()
    separator: str = ","


PLAIN_TABLES = {
    "titanic": TableSpec("classify", "survived", ("alive",)),
    "german-credit": TableSpec("classify", "default"),
    "mfeat-factors": TableSpec("classify"),
    "splice": TableSpec("classify"),
    "bank-marketing": TableSpec("classify", "y", ("duration",), ";"),
    "spambase": TableSpec("classify"),
    "phoneme": TableSpec("classify"),
    "satimage": TableSpec("classify"),
    "telco-churn": TableSpec("classify", "Churn", ("customerID",)),
    "thyroid": TableSpec("classify"),
    "coil2000": TableSpec("classify"),
    "coupons": TableSpec("classify", "Y"),
    "magic": TableSpec("classify"),
    "letter": TableSpec("classify", "letter"),
    "credit-default": TableSpec("classify", "default"),
    "adult": TableSpec("classify", "income_bin"),
    "concrete": TableSpec("regress", "strength"),
    "insurance": TableSpec("regress", "charges"),
    "ames": TableSpec("regress", "Sale_Price", ("rownames",)),
    "abalone": TableSpec("regress", "rings"),
    "winequality-white": TableSpec("regress", "quality", (), ";"),
    "wind": TableSpec("regress"),
    "cpu-act": TableSpec("regress"),
    "miami-housing": TableSpec("regress", "SALE_PRC", ("PARCELNO",)),
    "pol": TableSpec("regress"),
    "bike-hour": TableSpec("regress", "cnt", ("instant", "dteday", "casual", "registered")),
    "california-housing": TableSpec("regress", "median_house_value"),
    "house-16h": TableSpec("regress"),
    "protein": TableSpec("regress", "RMSD"),
    "traffic": TableSpec("regress", "traffic_volume"),
    "diamonds": TableSpec("regress", "price", ("rownames",)),
}
TEXT_TABLES = {
    "midwest-survey": TableSpec(
        "classify", "Census_Region", ("RespondentID", "In_what_ZIP_code_is_your_home_located")
    ),
    "sms-spam": TableSpec("classify", "type"),
    "videogames": TableSpec("classify", "Genre", ("Rank",)),
    "employee-salaries": TableSpec("regress", "current_annual_salary"),
}
TABLES = PLAIN_TABLES | TEXT_TABLES | {"fraud": TableSpec("classify", "fraud_flag")}


def split(folder, name, seed=0):
    """Training and test rows: shuffled, then four fifths and the rest."""
    _, target, dropped, separator = TABLES[name]
    if not (path := next(Path(folder).glob(f"*/{name}.[ct]sv*"), None)):
        raise FileNotFoundError(f"{folder} has no tables/{name}.csv or .tsv")
    frame = pd.read_csv(
        path,
        sep="\t" if ".tsv" in path.suffixes else separator,
        skipinitialspace=True,
        keep_default_na=False,
        na_values=["", "?", "NA", "N/A"],
    )
    order = np.random.default_rng(seed).permutation(len(frame))
    frame = frame.drop(columns=list(dropped)).iloc[order]
    y, cut = frame.pop(target).to_numpy(), len(frame) * 4 // 5
    return frame.iloc[:cut], y[:cut], frame.iloc[cut:], y[cut:]


def error_of(predicted, truth):
    """The root of the squared error over that of the mean. Classes come as one-hot rows."""
    return float(np.sqrt(((predicted - truth) ** 2).sum() / ((truth - truth.mean(0)) ** 2).sum()))
