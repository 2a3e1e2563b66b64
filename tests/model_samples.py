"""Sample model files, with what each predicts as saved and after training on.

    python tests/model_samples.py tests/estimators/format_2

writes those of the current format. Once a format is released, its samples are never made again.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse

import downslope as ds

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
}


def behaviour(path):
    """A sample's outputs as saved, after `partial_fit`, and after a warm start."""
    _, _, X, y = CASES[path.stem]
    models = [
        ds.load(path),
        ds.load(path).partial_fit(X, y),
        ds.load(path).set_params(warm_start=True).fit(X, y),
    ]
    return np.array([getattr(model, "predict_proba", model.predict)(X) for model in models])


def write_samples(folder):
    folder.mkdir(exist_ok=True)
    for name, (method, estimator, X, y) in CASES.items():
        path = folder / f"{name}.downslope"
        getattr(estimator, method)(X, y).save(path)
        np.save(path.with_suffix(".npy"), behaviour(path).astype(np.float32))


if __name__ == "__main__":
    write_samples(Path(sys.argv[1]))
