"""The same rows get the same answer from every command, and from Python."""

import contextlib
import gc
import io
import json
import os
import sys
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_digits

import downslope as ds
from downslope.cli import main

TINY = {"max_iter": 20, "hidden_layer_sizes": 8, "n_networks": 1, "random_state": 0}


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize(("has_baseline", "positive"), [(True, "fraud"), (False, "ok")])
def test_predict_and_evaluate_threshold_the_same_class(run, rng, has_baseline, positive):
    frame = pd.DataFrame({"x": rng.normal(size=1000)})
    y = np.where(frame.x + rng.normal(0, 0.5, 1000) > 2.2, "fraud", "ok")
    frame.assign(y=y).to_csv("t.csv", index=False)
    estimator = ds.MLPClassifier(**TINY).fit(frame, y)
    if not has_baseline:  # as in a file of an earlier release
        model = estimator.model_
        model.outputs = replace(model.outputs, target=replace(model.target, baseline=None))
    estimator.save("m")
    written = pd.read_csv(io.StringIO(run("predict m t.csv --threshold 0.1").out))
    assert ((written.prediction == positive) == (written[f"probability_{positive}"] >= 0.1)).all()
    found = run("evaluate m t.csv --target y --threshold 0.1 --json").json
    assert found["positive"] == positive
    assert found["metrics"]["accuracy"] == (written.prediction == y).mean()


@pytest.mark.parametrize("stream", ["--stream", "--no-stream"])
def test_far_test_targets_are_scored_and_named(run, rng, stream):
    x = rng.normal(size=1000)
    y = (100 + 10 * x) * np.where(np.arange(1000) % 125 == 7, 1000, 1)
    frame = pd.DataFrame({"x": x, "y": y})
    frame[:500].to_parquet("a.parquet")
    frame[500:].to_parquet("b.parquet", index=False)
    trained = run(f"train a.parquet --test b.parquet --target y {stream} --model m --json").json
    evaluated = run("evaluate m b.parquet --json").json
    assert (trained["test_rows"], trained["metrics"]) == (500, pytest.approx(evaluated["metrics"]))
    assert trained["metrics"]["r2"] < 0
    assert trained["baseline"] == pytest.approx(evaluated["baseline"])
    assert trained["warnings"][-1] == evaluated["warnings"][0]
    assert "(without: R² 0.9" in evaluated["warnings"][0]
    assert evaluated["warnings"][0].endswith("rows 8, 133, 258 and 1 more")


@pytest.mark.parametrize("output", ["out.csv", "out.parquet"])
@pytest.mark.parametrize(
    "labels",
    [("+ve", "-ve", "(none)"), ("=a", "@b", "0"), ("1.1", "1.10", "2"), ("a", "a_2", "None")],
    ids=str,
)
def test_evaluate_reads_what_predict_wrote(run, rng, labels, output):
    y = np.arange(300) % 3
    frame = pd.DataFrame({"x": y + rng.normal(0, 0.25, 300), "y": np.array(labels)[y]})
    frame.assign(probability_of_rain=rng.random(300)).to_csv("t.csv", index=False)
    run("train t.csv --target y --task classification --model m")
    expected = run("evaluate m t.csv --json").json["metrics"]
    assert 0.9 < expected["accuracy"] < 1
    run(f"predict m t.csv --keep-columns -o {output}")
    for files in (output, f"{output} t.csv"):
        found = run(f"evaluate {files} --target y --json").json["metrics"]
        assert found == pytest.approx(expected, rel=1e-5)
    line = f"evaluate {output} --target y --predicted prediction --task classification --json"
    assert run(line).json["metrics"]["accuracy"] == expected["accuracy"]


@pytest.mark.parametrize(
    ("older", "newer"), [("kind", "kind"), ("price", "price"), ("kind", "price"), ("soil", "kind")]
)
def test_evaluate_scores_the_latest_of_several_predictions(run, plants, older, newer):
    run(f"train plants.csv --target {older} --epochs 1 --learning-rate 1e-5 --model old")
    run(f"train plants.csv --target {newer} --model new")
    run("predict old plants.csv --keep-columns -o first.csv")
    run("predict new first.csv --keep-columns -o second.csv")
    expected = run("evaluate new plants.csv --json").json["metrics"]
    found = run(f"evaluate second.csv --target {newer} --json").json["metrics"]
    assert found == pytest.approx(expected, rel=1e-3)


def test_columns_are_not_matched_to_classes_against_their_names(run):
    Path("t.csv").write_text("y,probability_dog,probability_puss\ncat,0.1,0.9\ndog,0.8,0.2\n")
    line = "evaluate t.csv --target y --json"
    run(line).refused("row 2", "--predicted")
    run(line, "--predicted", "probability_dog,probability_puss").refused("cannot match")
    found = run(line, "--predicted", "probability_puss,probability_dog").json
    assert found["metrics"]["accuracy"] == 1


def test_streamed_pixels_are_images_too(capfd, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("downslope.workflow.sources._LARGE_CELLS", 1000)
    monkeypatch.setattr("downslope.data.files.parquet._BLOCK_CELLS", 10_000)
    digits = load_digits(n_class=3)
    frame = pd.DataFrame(digits.data).add_prefix("pixel").assign(label=digits.target)
    frame.to_csv("t.csv", index=False)
    frame.to_parquet("t.parquet")
    networks = []
    for name in ("t.csv", "t.parquet"):
        assert main(f"train {name} --target label --epochs 6 --model m --refit --json".split()) == 0
        found = json.loads(capfd.readouterr().out)
        assert found["image_shape"] == [8, 8, 1]
        assert any("streamed" in note for note in found["notes"]) == (name == "t.parquet")
        assert found["metrics"]["accuracy"] > 0.9 < ds.load("m").score(frame, digits.target)
        networks.append([type(layer) for layer in ds.load("m").networks_[0].layers])
    assert networks[0] == networks[1]
    assert ds.layers.Conv in networks[0]


def test_a_gap_that_the_sample_missed_makes_streamed_pixels_a_table_too(run, rng, monkeypatch):
    monkeypatch.setattr("downslope.workflow.sources._SAMPLE_CELLS", 1)
    frame = pd.DataFrame(rng.random((3200, 64))).add_prefix("pixel").assign(y=np.arange(3200) % 2)
    frame.loc[99, "pixel9"] = np.nan  # The sample has the first third of each hundred rows.
    frame.to_parquet("t.parquet")
    for stream in ("--stream", "--no-stream"):
        assert (
            "image_shape" not in run(f"train t.parquet --target y {stream} --epochs 1 --json").json
        )


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("--help", "Usage"),
        ("--version", "downslope"),
        ("demo --epochs 1", "Picture"),
        ("train plants.csv --target kind --epochs 1 --networks 1 --cv 2 --report r", "2 folds"),
        ("evaluate m.downslope plants.csv", "Accuracy"),
        ("predict m.downslope plants.csv", "prediction,probability_low"),
        ("export m.downslope m.onnx", ""),
    ],
)
@pytest.mark.parametrize("is_file", [False, True])
def test_main_is_a_guest_in_the_callers_process(trained, line, words, is_file):
    def settings():
        streams = [(stream.encoding, stream.errors) for stream in (out, err)]
        hooks = warnings.showwarning, list(warnings.filters), sys.excepthook
        return streams, hooks, gc.get_threshold(), dict(os.environ), np.geterr()

    if line.startswith("export"):
        pytest.importorskip("onnx")
    out, err = (
        io.TextIOWrapper(io.BytesIO(), "cp1252") if is_file else io.StringIO() for _ in "12"
    )
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        before = settings()
        assert main(line.split()) == 0
        assert settings() == before
    assert words in (out.buffer.getvalue().decode() if is_file else out.getvalue())
