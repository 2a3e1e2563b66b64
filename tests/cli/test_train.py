import gzip
import io
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest

import downslope as ds
from downslope.cli import main
from downslope.data.files import parquet
from downslope.data.targets import array_column, likely_task

KIND = "train plants.csv --target kind --drop price"


def test_classifies_and_says_what_it_understood(trained):
    assert (trained["task"], trained["rows"], trained["test_rows"]) == ("classification", 300, 60)
    assert [*trained["columns"].values()] == ["number", "boolean", "category", "date"]
    assert trained["metrics"]["accuracy"] > 0.85 > trained["baseline"]["accuracy"]


def test_every_kind_of_network_in_the_ensemble_is_named(plants, tmp_path, capfd):
    model = tmp_path / "m.downslope"
    options = ["--target", "kind", "--epochs", "2", "--networks", "4", "--model", str(model)]
    assert main(["train", str(tmp_path / "plants.csv"), *options]) == 0
    (line,) = [line for line in capfd.readouterr().out.splitlines() if line.startswith("Networks")]
    recipes = [member.recipe for member in ds.load(model).model_.members]
    assert len({(recipe.hidden_layer_sizes, recipe.activation) for recipe in recipes}) > 1
    for recipe in recipes:
        assert "-".join(map(str, recipe.hidden_layer_sizes)) in line
        assert recipe.activation in line


def test_regresses_and_never_replaces_a_model_unasked(run, plants):
    first, second = (run("train plants.csv --target price --json").json for _ in range(2))
    assert first["metrics"]["r2"] > 0.9
    assert first["metrics"] == second["metrics"]
    assert (first["model"], second["model"]) == ("plants.downslope", "plants-2.downslope")


def _european(frame):
    frame = frame.assign(day=pd.to_datetime(frame.day).dt.strftime("%d.%m.%Y"))
    return frame.to_csv(index=False, sep=";", decimal=",").encode()


FORMS = {
    "semicolons": _european,
    "bom, crlf": lambda f: f.to_csv(index=False, lineterminator="\r\n").encode("utf-8-sig"),
    "utf-16 tsv": lambda f: f.to_csv(index=False, sep="\t").encode("utf-16"),
    "gzip": lambda f: gzip.compress(f.to_csv(index=False).encode()),
    "title": lambda f: b"Plants\n\n" + f.to_csv(index=False).replace("low,", "low ,").encode(),
    "capitals": lambda f: f.rename(columns=str.upper).to_csv(index=False).encode(),
    "booleans": lambda f: f.assign(watered=f.watered == "Yes").to_csv(index=False).encode(),
    "parquet": lambda f: f.to_parquet(),
    "xlsx": lambda f: pl.from_pandas(f).write_excel(file := io.BytesIO()) and file.getvalue(),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_model(run, plants, trained, form, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(FORMS[form](plants))))
    other = run("train - --target kind --drop price --json").json
    assert other["metrics"] == trained["metrics"]
    expected = run("predict m.downslope plants.csv").out
    assert run("predict model.downslope plants.csv").out == expected


def test_identifiers_leaks_and_missing_targets_are_named(run, plants):
    plants = plants.assign(id=range(300), copy=plants.kind.str.upper())
    plants.loc[[4, 9], "kind"] = None
    plants.drop(columns="price").to_csv("p.csv", index=False)
    found = run("train p.csv --target kind --json").json
    assert (found["rows"], found["rows_without_target"], found["identifiers"]) == (298, 2, ["id"])
    assert [warning.split()[0] for warning in found["warnings"]] == ["'copy'"]
    assert "id" in run("train p.csv --target kind --numeric id --json").json["columns"]


def test_the_saved_model_is_the_one_scored_until_refit(run, plants):
    plants[:200].to_csv("a.csv", index=False)
    plants[200:].to_csv("b.csv", index=False)
    line = "train a.csv --test b.csv --target price --model m --json"
    scored = run(line).json["metrics"]
    assert run("evaluate m b.csv --json").json["metrics"] == pytest.approx(scored)
    assert run(line, "--refit").json["metrics"] == scored
    assert run("evaluate m b.csv --json").json["metrics"] != pytest.approx(scored)


def test_class_weights_shift_the_predictions(run, plants, trained):
    run(KIND, "--class-weight", "low=50", "--model", "w")
    plain, weighted = (ds.load(name).predict(plants) == "low" for name in ("m.downslope", "w"))
    assert weighted.sum() > plain.sum()
    assert ds.load("w").class_weight == {"low": 50}


def test_cross_validation_is_the_same_in_other_processes(run, plants):
    here, there = (run(f"{KIND} --cv 3 --jobs {jobs} --json").json for jobs in (1, 2))
    assert here["cross_validation"] == there["cross_validation"]
    assert here["cross_validation"]["accuracy"]["mean"] > 0.85


def test_numerical_gradients_follow_backpropagation(run, plants):
    back, numerical = (
        run(f"{KIND} --dropout 0 --gradient {name} --model m --json").json["metrics"]
        for name in ("backprop", "numerical")
    )
    assert numerical == pytest.approx(back, abs=0.02)
    assert ds.load("m").gradient == "numerical"


def test_mnist_folder_is_scored_on_its_test_files(run):
    rng = np.random.default_rng(0)
    Path("set").mkdir()
    for split, count in (("train", 200), ("t10k", 50)):
        labels = rng.integers(3, size=count).astype(np.uint8)
        images = rng.integers(60, size=(count, 4, 4)).astype(np.uint8)
        images[np.arange(count), labels] = 255
        for name, array in (("images-idx3", images), ("labels-idx1", labels)):
            head = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes()
            Path(f"set/{split}-{name}-ubyte.gz").write_bytes(gzip.compress(head + array.tobytes()))
    found = run("train set --model m --json").json
    assert (found["rows"], found["test_rows"], found["metrics"]["accuracy"]) == (250, 50, 1)
    assert run("evaluate m set --json").json["metrics"] == found["metrics"]
    assert pd.read_csv(io.StringIO(run("predict m set").out)).prediction.tolist() == [*labels]
    run("train set --model set/t10k-labels-idx1-ubyte.gz").refused("overwrite an input")


def test_npz_with_several_outputs_and_bad_values(run):
    X = np.random.default_rng(0).normal(size=(300, 3))
    np.savez("a.npz", X=X, y=X[:, :2] * 2)
    assert run("train a.npz --model m --report r.html --json").json["metrics"]["r2"] > 0.9
    assert run("predict m a.npz").out.startswith("prediction_1,prediction_2\n")
    X[7, 1] = np.nan
    np.savez("b.npz", X=X, y=X[:, 0] > 0)
    run("train b.npz").refused("NaN")


def test_streams_parquet_that_is_sorted_by_class(run, monkeypatch):
    monkeypatch.setattr(parquet, "_BLOCK_CELLS", 3000)
    monkeypatch.setattr("downslope.workflow.sources._SAMPLE_CELLS", 1)
    y = np.repeat([0, 1, 2], 3000)
    labels = np.array(["a", "b", "c"], object)[y]
    labels[[200, 201]] = "rare", None
    x = y + np.random.default_rng(0).normal(0, 0.2, len(y))
    pl.DataFrame({"x": x, "y": labels.tolist()}).write_parquet("s.parquet", row_group_size=500)
    found = run("train s.parquet --target y --stream --epochs 3 --refit --model m --json").json
    assert (found["rows"], found["classes"]) == (8999, ["a", "b", "c", "rare"])
    assert found["metrics"]["accuracy"] > 0.97
    run("predict m s.parquet --keep-columns -o out.parquet")
    run("predict m s.parquet --keep-columns -o out.csv")
    for written in (pl.read_parquet("out.parquet"), pl.read_csv("out.csv")):
        assert written["x"].to_list() == x.tolist()
        assert (written["prediction"] == written["y"]).mean() > 0.97


def test_divergence_is_reported_and_saves_nothing(run, plants):
    result = run(
        "train plants.csv --target price --optimizer sgd --learning-rate 1e6 --model m --json"
    )
    result.refused("diverged")
    assert result.json["status"] == "diverged"
    assert not Path("m").exists()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("", "--target height"),
        ("--target knid", "mean 'kind'"),
        ("--target kind --learning-rate -1", "--learning-rate -1"),
        ("--target kind --layers wide", "--layers"),
        ("--target kind --activation rleu", "--activation relu"),
        ("--target kind --epochs many", "--epochs"),
        ("--target kind --task regression", "numbers"),
        ("--target day", "dates"),
        ("--target kind --class-weight short=2", "short low"),
        ("--target kind --model plants.csv", "overwrite"),
        ("--target kind --model a --report a", "same"),
        ("--target kind --report nowhere/r.html", "nowhere"),
        ("--target kind --resume", "--checkpoint"),
        ("--target kind --stream", "Parquet"),
        ("--target kind --test absent.csv", "absent.csv"),
    ],
)
def test_bad_input_gets_one_line_before_training(run, plants, options, words):
    result = run(f"train plants.csv {options}")
    result.refused(*words.split())
    assert "Training" not in result.out


@pytest.mark.parametrize(
    ("name", "values", "task"),
    [
        ("default", [1, 2], "classification"),
        ("y", range(10), "classification"),
        ("glass type", [1, 2, 5, 7], "classification"),
        ("quality", range(3, 10), "regression"),
        ("item count", range(5), "regression"),
        ("y", [0.5, 1, 2], "regression"),
    ],
)
def test_task(name, values, task):
    assert likely_task(array_column(name, np.array([*values] * 20, float))) == task


def test_table_rows_settle_a_file_and_never_cut_off_test_rows(run, plants):
    for name, rows in (("a.csv", plants[:100]), ("b.csv", plants[100:])):
        header, data = rows.to_csv(index=False).split("\n", 1)
        Path(name).write_text(f"{header}\nHow tall?,Wet?,Soil?,When?,Kind?,Price?\n{data}")
    line = "train a.csv --target price --model m --json --table-rows"
    assert run(line, "1,3-52").json["rows"] == 50
    run(line, "1,3-102", "--test", "b.csv").refused("--table-rows", "1,4-")
    assert run(line, "1,3-", "--test", "b.csv").json["test_rows"] == 200
    assert run("evaluate m b.csv --table-rows 1,3-12 --json").json["rows"] == 10
