"""Sample model files, with what each predicts as saved and after training on.

    python tests/model_samples.py tests/estimators/format_3

writes those of the current format. Once a format is released, its samples are never made again.
"""

import contextlib
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import reference_backbones
from scipy import sparse

import downslope as ds
from downslope.cli import main

ROWS = pd.read_csv(Path(__file__).parent / "estimators" / "format_1" / "rows.csv")
FRAME = ROWS.drop(columns=["label", "before", "after", "network"])
NUMBERS = ROWS[["a", "b"]].fillna(0).to_numpy()
IMAGES = (np.arange(len(ROWS) * 144) ** 2 % 251).astype(np.uint8).reshape(-1, 6, 8, 3)
SMALL = {"hidden_layer_sizes": (6, 5), "n_networks": 2, "max_iter": 16, "random_state": 0}

# For each sample: how it is first trained, the estimator, X and y.
CASES = {
    "frame": ("fit", ds.MLPClassifier(class_weight="balanced", **SMALL), FRAME, ROWS.label),
    "sparse": ("fit", ds.MLPRegressor(solver="sgd", **SMALL), sparse.csr_array(NUMBERS), NUMBERS),
    "counts": ("fit", ds.MLPRegressor(loss="poisson", **SMALL), NUMBERS, abs(NUMBERS[:, 0])),
    "multilabel": ("fit", ds.MLPClassifier(solver="sgd", momentum=0, **SMALL), FRAME, NUMBERS > 0),
    "online": ("partial_fit", ds.MLPRegressor(**SMALL), NUMBERS[:20], NUMBERS[:20, 0]),
    "images": (
        "fit",
        ds.ImageClassifier(
            2, shift=1, flip=True, solver="sgd", hidden_layer_sizes=3, max_iter=2, random_state=0
        ),
        IMAGES,
        ROWS.label,
    ),
    **{
        name: (
            "fit",
            ds.ImageClassifier(backbone=name, n_networks=2, max_iter=4, random_state=0),
            IMAGES,
            ROWS.label,
        )
        for name in reference_backbones.WEIGHTS
    },
}


def behaviour(path):
    """A sample's outputs as saved, after `partial_fit`, and after a warm start."""
    _, _, X, y = CASES[path.stem]
    models = [
        ds.load(path),
        # Releases may draw other dropout masks.
        ds.load(path).set_params(dropout=0).partial_fit(X, y),
        ds.load(path).set_params(dropout=0, warm_start=True).fit(X, y),
    ]
    return np.array([getattr(model, "predict_proba", model.predict)(X) for model in models])


def write_sales(path):
    """Dated sales with a column of every kind, written as a German spreadsheet would."""
    rng, rows = np.random.default_rng(0), 700
    shop, price = rng.integers(4, size=rows), rng.uniform(1, 90, rows)
    codes, words = (
        rng.integers(1000, 1300, rows),
        rng.choice([*["red", "blue", "big", "old", "new"]], (rows, 4)),
    )
    sold = np.cumsum(rng.normal(size=rows)) + 3 * shop - price / 9 + codes / 99
    table = {
        "day": pd.date_range("2021-01-13", periods=rows).strftime("%d.%m.%y"),
        "shop": np.take(["Ulm", "서울", "None", ""], shop),
        "price": [f"{value:.2f} €".replace(".", ",") for value in price],
        "share": [f"{value}%" for value in rng.integers(100, size=rows)],
        "open": rng.choice(["yes", "no"], rows),
        "zip": [f"0{code}" for code in codes],
        "note": list(map(" ".join, words)),
        "sold": sold.round(2),
        "fraud": np.where(price > 75, "+01", "+02"),
    }
    pd.DataFrame(table).to_csv(path, sep=";", decimal=",", index=False)


# For each model that the command line trained on those: the options of its `predict`.
COMMANDS = {
    "sold": ["--interval", "0.8", "--explain", "3"],
    "fraud": ["--threshold", "0.2", "--explain", "3"],
}


def command_output(model, folder):
    """What `predict` writes for the first sales."""
    write_sales(sales := folder / "sales.csv")
    sales.write_text("".join(sales.read_text("utf-8").splitlines(True)[:21]), "utf-8")
    output = folder / "predicted.csv"
    assert main(["predict", str(model), str(sales), "-o", str(output), *COMMANDS[model.stem]]) == 0
    return output


def write_command_samples(folder):
    for name in COMMANDS:
        with tempfile.TemporaryDirectory() as work:
            write_sales(sales := Path(work, "sales.csv"))
            path = folder / f"{name}.downslope"
            options = ["--layers", "4", "--networks", "2", "--epochs", "16", "--model", str(path)]
            assert main(["train", str(sales), "--target", name, *options]) == 0
            shutil.copy(command_output(path, Path(work)), path.with_suffix(".csv"))


def write_samples(folder):
    folder.mkdir(exist_ok=True)
    write_command_samples(folder)
    for name, (method, estimator, X, y) in CASES.items():
        path = folder.resolve() / f"{name}.downslope"
        with tempfile.TemporaryDirectory() as work, contextlib.chdir(work):
            reference_backbones.write_folders(Path())
            getattr(estimator, method)(X, y).save(path)
        np.save(path.with_suffix(".npy"), behaviour(path).astype(np.float32))


if __name__ == "__main__":
    write_samples(Path(sys.argv[1]))
