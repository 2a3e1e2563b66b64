"""The tables that the benchmarks use, and how they are split and scored.

The folder holds `tables/NAME.csv`, copies of public data sets: the UCI repository has most of them,
and `docs/performance.md` lists the sources.
"""

from pathlib import Path

import numpy as np
import pandas as pd

# name: (task, target, columns to drop)
TABLES = {
    "titanic": ("classify", "survived", ["alive"]),
    "german-credit": ("classify", "default", []),
    "bank-marketing": ("classify", "y", ["duration"]),
    "telco-churn": ("classify", "Churn", ["customerID"]),
    "letter": ("classify", "letter", []),
    "adult": ("classify", "income_bin", []),
    "concrete": ("regress", "strength", []),
    "ames": ("regress", "Sale_Price", ["rownames"]),
    "abalone": ("regress", "rings", []),
    "winequality-white": ("regress", "quality", []),
    "bike-hour": ("regress", "cnt", ["instant", "dteday", "casual", "registered"]),
    "california-housing": ("regress", "median_house_value", []),
}


def split(folder, name):
    """Training and test rows: shuffled with seed 0, then four fifths and the rest."""
    _, target, dropped = TABLES[name]
    path = Path(folder, "tables", f"{name}.csv")
    separator = ";" if name in ("bank-marketing", "winequality-white") else ","
    frame = pd.read_csv(
        path, sep=separator, skipinitialspace=True, keep_default_na=False, na_values=["", "?", "NA"]
    )
    frame = frame.drop(columns=dropped).iloc[np.random.default_rng(0).permutation(len(frame))]
    y, cut = frame.pop(target).to_numpy(), len(frame) * 4 // 5
    return frame.iloc[:cut], y[:cut], frame.iloc[cut:], y[cut:]


def error_of(task, predicted, truth):
    """The share of wrong classes, or the RMSE over the targets' spread; and its standard error."""
    misses = predicted != truth if task == "classify" else (predicted - truth) ** 2 / truth.var()
    mean, spread = misses.mean(), misses.std() / len(misses) ** 0.5
    return (mean, spread) if task == "classify" else (mean**0.5, spread / (2 * mean**0.5))
