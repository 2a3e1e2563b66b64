"""ONNX Runtime beside `predict`: their largest difference, and their times.

python -m benchmarks.export FOLDER [NAME...] [--images FOLDER...] [--full]

FOLDER is as in benchmarks/datasets.py. Its mnist/ and its archives of pictures in trials/ are used
if they are there. Models get two epochs on 2,000 rows, unless --full asks for the defaults.
"""

import argparse
import shutil
import tempfile
import warnings
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd

import downslope as ds
from benchmarks.datasets import TABLES, split
from benchmarks.timing import best_seconds, duration, print_table
from downslope.data.arrays import read_arrays

HEADER = [
    "Data",
    "Export",
    "Largest difference",
    "Other labels",
    "Rows",
    "ONNX Runtime",
    "`predict`",
]
TOLERANCE = 1e-4  # in a probability, or as a share of the targets' standard deviation
TEST_ROWS = 1000


def spoiled(frame, encoder, new_names):
    """With a gap in a tenth of the cells, and a new category in another tenth."""
    rng, frame = np.random.default_rng(0), frame.copy()
    for feature in encoder.categories:
        if frame[feature.name].dtype.kind == "O" and (new_names or not feature.vocabulary):
            frame.loc[rng.random(len(frame)) < 0.1, feature.name] = "Z9 never seen"
    return frame.mask(rng.random(frame.shape) < 0.1)


def with_known_names(frame, encoder):
    """`known_text_only` promises nothing for other names, so they become gaps."""
    names = [f for f in encoder.categories if f.vocabulary and not f.vocabulary.is_code]
    return frame.assign(
        **{f.name: frame[f.name].where(frame[f.name].isin(f.categories)) for f in names}
    )


def feed(session, X, encoder):
    if not isinstance(X, pd.DataFrame):
        return {"X": X.reshape(-1, *session.get_inputs()[0].shape[1:]).astype(np.float32)}
    inputs = {}
    for given in session.get_inputs():
        column = X[given.name]
        if encoder.schema.kinds[given.name] == "date":
            column = pd.to_datetime(column).dt.strftime("%Y-%m-%dT%H:%M:%S")
        if given.type == "tensor(string)":
            inputs[given.name] = np.array(["" if pd.isna(v) else str(v) for v in column], object)
        else:
            inputs[given.name] = column.to_numpy(float)
    return inputs


def compared(name, model, X, spread, work):
    path, encoder, export = work / "model.onnx", model.model_.encoder, "whole"
    try:
        model.to_onnx(path)
    except ValueError:
        try:
            model.to_onnx(path, known_text_only=True)
        except ValueError as error:
            return name, f"refused: {str(error).partition(',')[0]}", *[""] * 5
        export, X = "`known_text_only`", with_known_names(X, encoder)
    if isinstance(X, pd.DataFrame):
        X = pd.concat([X, spoiled(X, encoder, export == "whole")])
    session = onnxruntime.InferenceSession(path)
    inputs = feed(session, X, encoder)
    found = session.run(None, inputs)
    if spread:
        difference, others = abs(found[0] - model.predict(X)).max() / spread, ""
    else:
        difference = abs(found[1] - model.predict_proba(X)).max()
        others = np.count_nonzero(found[0] != model.predict(X))
    calls = lambda: session.run(None, inputs), lambda: model.predict(X)
    times = [duration(best_seconds(call, 1)) for call in calls]
    verdict = "" if difference <= TOLERANCE else " (too large)"
    return name, export, f"{difference:.1e}{verdict}", others, len(X), *times


def image_sets(arguments, work):
    for folder in (arguments.folder / "mnist", *arguments.images):
        if folder.exists() and is_chosen(folder.name, arguments):
            X, y, X_test, *_ = read_arrays(folder)
            yield folder.name, X, y, X_test[:TEST_ROWS]
    for archive in arguments.folder.glob("trials/*.tar*"):
        if is_chosen(name := archive.name.partition(".")[0], arguments):
            shutil.unpack_archive(archive, work / name, filter="data")
            files = np.random.default_rng(0).permutation(sorted((work / name).rglob("*/*.*")))
            yield name, [*files], np.array([f.parent.name for f in files]), [*files[:TEST_ROWS]]


def is_chosen(name, arguments):
    return not arguments.names or name in arguments.names


def results(arguments, work):
    options, rows = ({}, None) if arguments.full else ({"max_iter": 2}, 2000)
    for name, spec in TABLES.items():
        if is_chosen(name, arguments):
            X, y, X_test, _ = split(arguments.folder, name)
            kind, spread = (
                (ds.MLPRegressor, y.std()) if spec.task == "regress" else (ds.MLPClassifier, 0)
            )
            model = kind(random_state=0, **options).fit(X[:rows], y[:rows])
            yield compared(name, model, X_test[:TEST_ROWS], spread, work)
    for name, X, y, X_test in image_sets(arguments, work):
        model = ds.ImageClassifier(backbone=None, random_state=0, **options).fit(X[:rows], y[:rows])
        pixels = model.model_.encoder.transform(X_test).numbers
        yield compared(name, model, pixels, 0, work)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--images", type=Path, nargs="*", default=[], help="more sets like MNIST")
    parser.add_argument("--full", action="store_true")
    with tempfile.TemporaryDirectory() as work, warnings.catch_warnings(action="ignore"):
        print_table(HEADER, results(parser.parse_args(), Path(work)))


if __name__ == "__main__":
    main()
