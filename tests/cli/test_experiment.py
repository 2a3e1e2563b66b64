"""`ds.experiment` is `downslope train`, from Python."""

import inspect
import io
import pickle
import pydoc
import re
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from PIL import Image
from sklearn.datasets import load_digits

import downslope as ds

SMALL = {"epochs": 30, "layers": (16,), "networks": 1, "learning_rate": 0.02, "threads": 1}
CASES = {
    "classes": ("--target kind --drop price", {"target": "kind", "drop": ["price"]}),
    "numbers": ("--target price --seed 3", {"target": "price", "seed": 3}),
    "time": (
        "--target price --time day --refit",
        {"target": "price", "time": "day", "refit": True},
    ),
    "groups": ("--target kind --group bed", {"target": "kind", "group": "bed"}),
    "cv": ("--target price --cv 3", {"target": "price", "cv": 3}),
    "weights": (
        "--target watered --class-weight Yes=5 --test-fraction 0.3",
        {"target": "watered", "class_weight": {True: 5.0}, "test_fraction": 0.3},
    ),
}


@pytest.fixture
def beds(run, plants):
    frame = plants.assign(bed=[f"bed {row // 15}" for row in range(300)])
    frame.to_csv("beds.csv", index=False)
    return frame


def comparable(figures):
    left_out = ("seconds", "model", "encoding", "notes", "warnings")
    return {key: value for key, value in figures.items() if key not in left_out}


@pytest.mark.filterwarnings("ignore::downslope.DataWarning")
@pytest.mark.parametrize("case", CASES)
def test_paths_and_frames_give_what_the_command_does(run, beds, case):
    line, options = CASES[case]
    expected = run(f"train beds.csv {line} --model m --json").json
    frames = beds, pl.from_pandas(beds), pa.table(beds), beds.to_dict("records")
    for data in ("beds.csv", Path("beds.csv"), *frames):
        result = ds.experiment(data, **options, **SMALL)
        assert (result.metrics, result.verdict) == (expected["metrics"], expected["verdict"])
        assert result.against_baseline == expected["against_baseline"]
        assert result.split.text == expected["split"]["text"]
        assert result.cross_validation == expected.get("cross_validation")
        assert comparable(result.figures) == comparable(expected)
        assert np.array_equal(result.model.predict(beds), ds.load("m").predict(beds))
        if isinstance(data, Path):
            result.model.save("again")
            assert Path("again").read_bytes() == Path("m").read_bytes()


@pytest.mark.parametrize("training_options", [["--epochs", "4", "--threads", "1"]])
@pytest.mark.parametrize("cv", [None, 2])
def test_pictures_give_what_the_command_does(run, cv):
    digits = load_digits(n_class=2)
    for at, (image, label) in enumerate(zip(digits.images[:100], digits.target, strict=False)):
        path = Path("set", "train" if at < 80 else "test", str(label), f"{at}.png")
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray((15 * image).astype(np.uint8)).save(path)
    expected = run("train set --model m --json", *["--cv", "2"] * bool(cv)).json
    result = ds.experiment("set", epochs=4, threads=1, cv=cv)
    assert (result.metrics, result.verdict) == (expected["metrics"], expected["verdict"])
    result.model.save("again")
    assert Path("again").read_bytes() == Path("m").read_bytes()
    assert len(result.predictions) == (80 if cv else 20)
    for file, label in result.predictions.select("file", "class").rows():
        assert Path(file).parts[1:3] == ("train" if cv else "test", label)


@pytest.mark.filterwarnings("ignore::downslope.DataWarning")
@pytest.mark.parametrize("target", ["kind", "price"])
def test_predictions_are_those_of_predict_for_the_held_out_rows(run, plants, target):
    found = ds.experiment("plants.csv", target, model="m", **SMALL).predictions
    written = pd.read_csv(io.StringIO(run("predict m plants.csv").out))
    assert found.columns == ["row", target, *written.columns]
    positions = found["row"].to_numpy() - 2  # The header is row 1.
    assert (len(found), found[target].to_list()) == (60, plants[target][positions].tolist())
    expected = written.iloc[positions].reset_index(drop=True)
    pd.testing.assert_frame_equal(found[:, 2:].to_pandas(), expected, check_dtype=False, atol=1e-5)
    assert ds.experiment(plants, target, **SMALL).predictions["row"].to_list() == positions.tolist()


def test_with_cv_every_row_is_predicted_by_a_model_that_did_not_see_it():
    rng = np.random.default_rng(0)
    noise = pd.DataFrame(rng.normal(size=(120, 30))).add_prefix("x").assign(y=np.arange(120) % 2)
    result = ds.experiment(noise, "y", cv=3, **SMALL | {"early_stopping": False})
    found = result.predictions
    assert found["row"].to_list() == list(range(120))
    assert found["y"].cast(int).to_list() == noise.y.tolist()
    accuracy = (found["prediction"] == found["y"]).mean()
    assert accuracy == pytest.approx(result.cross_validation["accuracy"]["mean"])
    assert accuracy < 0.65 < 0.8 < result.model.score(noise, noise.y)


def test_test_rows_may_be_a_frame_or_a_file(run, plants):
    plants[200:].to_csv("later.csv", index=False)
    results = [
        ds.experiment(plants[:200], "price", test=test, refit=True, **SMALL)
        for test in (plants[200:], Path("later.csv"), pl.read_csv("later.csv")[:, ::-1])
    ]
    assert results[0].metrics == results[1].metrics == results[2].metrics
    assert (results[0].split.kind, len(results[0].predictions)) == ("given", 100)


def test_it_is_silent_and_writes_only_when_asked(run, plants, capfd):
    with pytest.warns(ds.DataWarning, match="'price' alone .* with `drop`") as caught:
        result = ds.experiment(plants.assign(id=range(300)), "kind", **SMALL)
    assert caught[0].filename == __file__
    assert result.warnings == [str(warning.message) for warning in caught]
    assert "identifiers: id" in result.notes[0]
    assert (capfd.readouterr(), [path.name for path in Path().iterdir()]) == (
        ("", ""),
        ["plants.csv"],
    )
    assert result.verdict in str(result) and result.verdict in repr(result)
    assert "--" not in str(result)
    pickle.loads(pickle.dumps(result)).report("r.html")
    page = Path("r.html").read_text("utf-8")
    assert "ds.experiment(" in page and "gives the target away" in page


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"target": None}, "`target`: height"),
        ({"epoch": 3}, "no option 'epoch'; did you mean 'epochs'"),
        ({"max_iter": 3}, "no option 'max_iter'"),
        ({"epochs": 0}, "`epochs` must be"),
        ({"learning_rate": -1}, "`learning_rate` must be"),
        ({"schedule": "fast"}, "`schedule` must be one of"),
        ({"layers": "128,64"}, "`layers` must be a tuple"),
        ({"cv": 1}, "`cv` must be at least 2"),
        ({"cv": True}, "`cv` must be a whole number"),
        ({"test_fraction": float("nan")}, "`test_fraction` must be"),
        ({"refit": "no"}, "`refit` must be one of"),
        ({"group": np.arange(300)}, "`group` must be one name"),
        ({"class_weight": {"short": 2}}, "`class_weight` names 'short'"),
        ({"class_weight": "even"}, "`class_weight` must be"),
        ({"stream": True}, "`stream` needs a Parquet file"),
        ({"resume": True}, "`checkpoint`"),
        ({"test": np.ones((3, 5))}, "a data frame"),
        ({"report": True}, "`report` must be one name"),
        ({"model": "nowhere/m"}, "nowhere"),
    ],
)
def test_errors_speak_of_the_arguments(run, plants, options, words):
    with pytest.raises(ds.InputError, match=re.escape(words)) as caught:
        ds.experiment(plants, **{"target": "kind"} | options)
    assert "--" not in str(caught.value)


def test_the_options_are_the_command_s_and_help_explains_them(run):
    flags = re.findall(r"^  --([\w-]+)", run("train --help").out, re.MULTILINE)
    options = {flag.replace("-", "_") for flag in flags} - {"json", "debug"}
    assert options | {"data"} == set(inspect.signature(ds.experiment).parameters)
    text = pydoc.render_doc(ds.experiment)
    assert all(f"{option}: " in text for option in options)
