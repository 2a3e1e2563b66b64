"""Classifiers on a backbone, through Python and the command line."""

import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import polars as pl
import pytest
from PIL import Image

import downslope as ds
from downslope.backbones import hub
from downslope.backbones.choice import images_for
from downslope.backbones.encoding import PretrainedEncoder
from downslope.cli import main
from downslope.data.images.pictures import read_pictures

pytestmark = pytest.mark.usefixtures("published")


def classifier(**parameters):
    return ds.ImageClassifier(n_networks=2, random_state=0, **parameters)


@pytest.fixture
def seen(monkeypatch):
    """How many pictures went through a backbone in each pass."""
    counts, each = [], PretrainedEncoder._each

    def counted(self, method, images, threads):
        counts.append(len(images))
        return each(self, method, images, threads)

    monkeypatch.setattr(PretrainedEncoder, "_each", counted)
    return counts


@pytest.mark.parametrize(
    ("shape", "count", "effort", "expected"),
    [
        ((100, 80, 3), 300, 1, hub.ACCURATE),
        ((200, 200, 1), 300, 1, hub.ACCURATE),
        ((100, 80, 3), 30, 0.1, hub.QUICK),
        ((32, 32, 3), 5000, 1, hub.QUICK),
        ((32, 32, 3), 5000, 2, hub.ACCURATE),
        ((100, 80, 3), 50_000, 1, hub.QUICK),
        ((32, 32, 3), 50_000, 1, None),
        ((28, 28, 1), 300, 1, None),
        ((1, 5000, 3), 300, 1, None),
        ((100, 80, 5), 300, 1, None),
    ],
)
def test_the_choice(shape, count, effort, expected):
    encoder = images_for(np.ones((2, *shape)), "auto", effort, count=count).encoder
    assert (encoder.backbone.name if hasattr(encoder, "backbone") else None) == expected


@pytest.mark.parametrize("parameters", [{"backbone": None}, {"filters": 4}, {"flip": True}])
def test_asking_for_convolutions_trains_from_nothing(parameters, fruit):
    model = classifier(max_iter=1, **parameters).fit(*fruit)
    assert model.backbone_ is None
    assert model.embed(fruit[0]).shape == (80, 128)


def test_none_means_no_backbone_in_an_experiment_too(fruit):
    assert ds.experiment("fruit", backbone=None, epochs=1).model.backbone_ is None


def test_a_trial_finds_where_a_backbone_fails():
    rng = np.random.default_rng(0)
    X, y = rng.integers(100, size=(200, 32, 32, 3), dtype=np.uint8), np.arange(200) % 2
    for image, left in zip(X, 6 + 10 * y + rng.integers(6, size=200), strict=True):
        image[rng.integers(6, 22) :][:4, left : left + 4] = 255  # Only its place tells the class.
    assert classifier(effort=0.3).fit(X, y).backbone_ is None
    assert classifier(effort=0.3, backbone=hub.QUICK).fit(X, y).backbone_ == hub.QUICK


def test_weights_that_cannot_be_had(published, fruit, capfd):
    del published[hub.ACCURATE]
    with pytest.warns(ds.DataWarning, match="dinov2-small .404., so timm/.* is used"):
        assert classifier().fit(*fruit).backbone_ == hub.QUICK
    published.clear()
    assert main(["train", "fruit", "--epochs", "1", "--json"]) == 0
    figures = json.loads(capfd.readouterr().out)
    assert figures["backbone"] is None
    assert "trained from nothing" in figures["warnings"][0]


@pytest.mark.parametrize("name", ["dinov2", "mobilenet"])
def test_every_way_in_gives_the_same_answers(name, folders, fruit, published):
    files, labels = fruit
    folder = shutil.copytree(folders[name], Path("own"))
    model = classifier(backbone=folder).fit(files[20:], labels[20:])
    assert (model.backbone_, model.score(files[:20], labels[:20])) == ("own", 1)
    model.save("saved")
    shutil.rmtree(folder)
    published.clear()
    files, loaded = files[:7], ds.load("saved")
    expected, pixels = model.predict_proba(files), read_pictures(files, model.model_.image_shape)
    assert main(["predict", "saved", *map(str, files), "--output", "found.csv"]) == 0
    assert main(["export", "saved", "saved.onnx"]) == 0
    session = onnxruntime.InferenceSession("saved.onnx")
    for found in (
        loaded.predict_proba(pl.Series(list(map(str, files)))),
        loaded.set_params(threads=1).predict_proba(pixels),
        np.vstack([loaded.predict_proba(file) for file in files]),
        np.vstack([loaded.predict_proba(Image.open(file)) for file in files]),
        pickle.loads(pickle.dumps(model)).predict_proba(files[::-1])[::-1],
        pl.read_csv("found.csv").select("^probability_.*$").to_numpy(),
        session.run(["probabilities"], {"X": pixels.astype(np.float32)})[0],
    ):
        np.testing.assert_allclose(found, expected, atol=1e-5)
    np.testing.assert_array_equal(loaded.embed(files), model.embed(files))


@pytest.mark.parametrize("backbone", hub.PUBLISHED)
def test_an_explanation_adds_up_and_points_at_the_patch(backbone, fruit):
    files, labels = fruit
    model = classifier(backbone=backbone).fit(files, labels)
    why = model.explain(files[:2], background=files)
    np.testing.assert_allclose(why.output, model.predict_proba(files[:2])[:, 1], atol=1e-5)
    assert why.pictures.shape == (2, *model.model_.image_shape[:2])
    if backbone == hub.ACCURATE:  # Random convolutions respond mostly to the picture's border.
        regions = why.by_region()
        assert regions.columns[(regions.values[1] - regions.values[0]).argmax()] == "top left"


def test_training_on_and_streams(fruit):
    files, labels = fruit
    model = classifier()
    for start in range(0, 60, 2):
        model.partial_fit(files[start : start + 2], labels[start : start + 2])
    assert model.score(files[60:], labels[60:]) == 1
    assert model.set_params(warm_start=True).fit(files, labels).backbone_ == hub.ACCURATE
    batches = [(files[:30], labels[:30]), (files[30:60], labels[30:60])]
    model = classifier().fit_stream(batches, rows=60, sample=batches[0])
    assert model.score(files[60:], labels[60:]) == 1


def test_a_checkpoint_resumes(fruit):
    def interrupt(history):
        if history.epochs == 3 and not Path("once").exists():
            Path("once").touch()
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        classifier(checkpoint="kept", callback=interrupt).fit(*fruit)
    resumed = classifier(checkpoint="kept", callback=interrupt).fit(*fruit)
    expected = classifier().fit(*fruit).predict_proba(fruit[0][:4])
    np.testing.assert_array_equal(resumed.predict_proba(fruit[0][:4]), expected)


def test_the_commands(fruit, seen, capfd):
    shutil.copy(fruit[0][0], "fruit/사과/mislabelled.png")
    train = ["train", "fruit", "--networks", "2", "--model", "saved"]
    assert main([*train, "--cv", "2", "--refit"]) == 0
    assert f"{hub.ACCURATE}, pretrained, at 224 × 168" in capfd.readouterr().out
    assert seen == [81]
    assert main([*train, "--test", "fruit", "--backbone", hub.QUICK, "--report", "page.html"]) == 0
    page = Path("page.html").read_text("utf-8")
    assert "mislabelled.png" in page or "00.png" in page
    assert "What spoke for" in page
    capfd.readouterr()
    assert main(["evaluate", "saved", "fruit", "--json"]) == 0
    assert json.loads(capfd.readouterr().out)["metrics"]["accuracy"] == pytest.approx(80 / 81)
    assert main(["predict", "saved", str(fruit[0][1]), "--explain", "1", "--pictures", "why"]) == 0
    assert ",probability_사과,why/1.png," in capfd.readouterr().out.replace("\\", "/")
    assert Image.open("why/1.png").size == (256, 192)


def test_near_copies_stay_on_one_side(fruit):
    for file in fruit[0]:
        Image.open(file).point(lambda value: value - 2).save(file.with_suffix(".bmp"))
    held = ds.experiment("fruit", networks=1).predictions["file"]
    assert set(np.unique([Path(file).stem for file in held], return_counts=True)[1]) == {2}


def test_a_damaged_file_is_named_before_any_long_work(fruit, seen, capfd):
    model = classifier().fit(*fruit)
    seen.clear()
    shutil.copytree("fruit", "test")
    damaged = Path("test/사과/79.png")
    damaged.write_bytes(damaged.read_bytes()[:-300])
    files = [*fruit[0][:-1], damaged]
    for work in (lambda: classifier().fit(files, fruit[1]), lambda: model.predict(files)):
        with pytest.raises(ds.InputError, match=r"79\.png"):
            work()
    assert main(["train", "fruit", "--test", "test"]) == 1
    assert "79.png" in capfd.readouterr().err
    assert not seen


@pytest.mark.parametrize(
    ("parameters", "X", "words"),
    [
        ({"backbone": "resnet"}, np.ones((2, 40, 40)), "backbone must be .*dinov2-small"),
        ({"backbone": True}, np.ones((2, 40, 40)), "backbone must be"),
        ({"backbone": hub.QUICK, "filters": 8}, np.ones((2, 40, 40)), "`filters` is for"),
        ({"backbone": hub.QUICK}, np.ones((2, 40, 40, 2)), "not 2 channels"),
        ({}, np.ones((3, 40, 40)), "X has 3 rows, but y has 2"),
    ],
)
def test_bad_input_is_named(parameters, X, words):
    with pytest.raises(ds.InputError, match=words):
        classifier(**parameters).fit(X, [0, 1])


def test_an_experiment_takes_a_folder_of_weights(fruit, folders):
    run = ds.experiment("fruit", backbone=folders["mobilenet"], networks=1)
    assert run.model.backbone_ == "mobilenet"
