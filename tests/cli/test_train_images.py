import io
import unicodedata
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn.datasets import load_digits

import downslope as ds

DIGITS = load_digits(n_class=3)
IMAGES, LABELS = (DIGITS.images[:240] * 15).astype(np.uint8), DIGITS.target[:240]
NAMES = ["None", "=하나", "train"]


@pytest.fixture
def training_options():
    return ["--epochs", "6", "--threads", "1"]


def write_pictures(folder, positions):
    for at in positions:
        path = Path(folder, unicodedata.normalize("NFD", NAMES[LABELS[at]]), f"{at:03}.PNG")
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(IMAGES[at]).resize((8, 8) if at % 7 else (30, 20)).save(path)


def test_folder_is_trained_on_scored_and_predicted(run):
    write_pictures("set/train", range(180))
    write_pictures("set/test", range(180, 240))
    Path("set/train/None/Thumbs.db").touch()
    Image.fromarray(IMAGES[0]).save("set/test/train/really a zero.png")

    record = run("train set --model m --report r.html --json").json
    assert (record["classes"], record["image_shape"]) == (sorted(NAMES), [8, 8, 1])
    assert (record["test_rows"], record["flip"]) == (61, False)
    assert record["metrics"]["accuracy"] > 0.9
    assert "train/None/Thumbs.db" in record["notes"][0]
    assert 'alt="set/test/train/really a zero.png"' in Path("r.html").read_text("utf-8")
    assert isinstance(ds.load("m"), ds.ImageClassifier)
    assert run("evaluate m set --json").json["metrics"] == pytest.approx(record["metrics"])

    output = run("predict m set/test/train set/train/None/000.PNG").out
    table = pd.read_csv(io.StringIO(output), keep_default_na=False)
    assert table.file[0].startswith("set/test/train/")
    assert table.iloc[-1][["file", "prediction"]].tolist() == ["set/train/None/000.PNG", "None"]
    assert len(table) == np.sum(LABELS[180:] == 2) + 2


def test_layers_give_a_dense_network_that_reads_pictures(run):
    write_pictures("set", range(240))
    assert run("train set --layers 32 --image-size 10 --model m --json").json["test_rows"] == 48
    assert isinstance(ds.load("m"), ds.MLPClassifier)
    assert ds.load("m").n_features_in_ == 100
    assert run("evaluate m set --json").json["metrics"]["accuracy"] > 0.9


def test_bad_pictures_and_wrong_uses_are_named(run):
    write_pictures("set", range(30))
    Path("set/train/cut.jpg").write_bytes(b"\xff\xd8\xff")
    run("train set").refused("set/train/cut.jpg", "damaged")
    run("train set/None").refused("no classes")
    run("train set/None/000.PNG").refused("not a folder")
    run("train set --target y").refused("subfolders")
    ds.MLPClassifier(max_iter=1, n_networks=1).fit(np.eye(4), [0, 1, 0, 1]).save("m")
    run("predict m set/None/000.PNG").refused("did not learn from images")
    run("predict m a.csv b.csv").refused("a.csv is no picture")


def test_table_of_pixels_is_images_and_is_matched_by_name(run):
    frame = pd.DataFrame(IMAGES.reshape(240, -1)).add_prefix("pixel")
    frame.assign(label=np.r_[(LABELS[:20] + 1) % 3, LABELS[20:]]).to_csv("a.csv", index=False)
    frame.iloc[:, ::-1].to_csv("b.csv", index=False)
    record = run("train a.csv --target label --model m --report r.html --json").json
    assert record["image_shape"] == [8, 8, 1]
    assert "data:image/png" in Path("r.html").read_text("utf-8")
    predicted = run("predict m b.csv")
    assert predicted.err == ""
    assert (pd.read_csv(io.StringIO(predicted.out)).prediction == LABELS).mean() > 0.9
    assert (ds.load("m").predict(IMAGES) == ds.load("m").predict(frame)).all()
    assert run("evaluate m a.csv --json").json["metrics"]["accuracy"] > 0.8


def test_square_table_of_other_numbers_stays_a_table(run):
    frame = pd.DataFrame(np.random.default_rng(0).random((100, 64)).cumsum(axis=1)).add_prefix("t")
    frame.assign(label=frame.t0 > 0.5).to_csv("a.csv", index=False)
    assert "image_shape" not in run("train a.csv --target label --networks 1 --json").json


def test_npz_with_channels_first(run):
    planes = np.stack([IMAGES, IMAGES // 2, 255 - IMAGES], axis=1)
    np.savez("a.npz", X=planes, y=LABELS)
    np.savez("last.npz", X=np.moveaxis(planes, 1, 3), y=LABELS)
    np.savez("other.npz", X=planes.reshape(240, 12, 16), y=LABELS)
    record = run("train a.npz --model m --report r.html --cv 2 --json").json
    assert record["image_shape"] == [8, 8, 3]
    assert record["cross_validation"]["accuracy"]["mean"] > 0.9
    assert run("predict m a.npz").out == run("predict m last.npz").out
    assert ds.load("m").score(planes.reshape(240, -1), LABELS) > 0.9
    run("predict m other.npz").refused("8 × 8 × 3")
