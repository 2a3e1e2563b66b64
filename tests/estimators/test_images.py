import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy import ndimage
from sklearn.base import clone
from sklearn.datasets import load_digits

import downslope as ds
from downslope.estimators.defaults.symmetry import is_mirror_symmetric, place_decides

DIGITS = load_digits()
IMAGES, LABELS = DIGITS.images.astype(np.uint8), DIGITS.target
X, y = IMAGES[:400], LABELS[:400]
COLOURED = np.stack([X, X // 2, 16 - X], axis=3)


def small(**parameters):
    quick = {"filters": (16,), "hidden_layer_sizes": 16, "max_iter": 3, "random_state": 0}
    return ds.ImageClassifier(**quick | parameters)


def recipe(model):
    return model.model_.members[0].recipe


def textures(count, side=24):
    """Clouds that are drawn out down or across, which a mirror cannot change."""
    rng = np.random.default_rng(0)
    labels = np.arange(count) % 2
    noise = rng.normal(size=(count, side, side, 1))
    sigmas = [(2, 1, 0), (1, 2, 0)]
    return np.array(
        [ndimage.gaussian_filter(n, sigmas[k]) for n, k in zip(noise, labels, strict=True)]
    ), labels


def test_defaults_learn_a_few_hundred_digits_without_flipping():
    model = ds.ImageClassifier(random_state=0).fit(IMAGES[::5], LABELS[::5])
    assert model.score(IMAGES[1::5], LABELS[1::5]) > 0.96
    assert not recipe(model).flip
    assert not model.history_.findings


def test_textures_are_flipped_and_shifted():
    images, labels = textures(200)
    model = small(max_iter=8, filters=(16, 16)).fit(images, labels)
    assert (recipe(model).flip, recipe(model).shift) == (True, 1)
    assert model.score(np.flip(images, 1), labels) > 0.9
    assert not recipe(small(max_iter=8, filters=(16, 16), flip=False).fit(images, labels)).flip


def test_what_a_mirror_or_a_shift_would_spoil_is_noticed():
    rng = np.random.default_rng(0)
    clouds, labels = textures(1200)
    scattered = clouds.copy()
    for image, digit, (top, left) in zip(
        scattered, IMAGES, rng.integers(16, size=(1200, 2)), strict=False
    ):
        image[top : top + 8, left : left + 8, 0] += digit / 8
    assert not is_mirror_symmetric(scattered, LABELS[:1200], rng)

    # Two of twelve classes are each other's mirror images, so the whole set is symmetric.
    many, slanted = np.arange(1200) % 12, clouds.copy()
    slanted[many == 0] += np.eye(24)[..., None]
    slanted[many == 1] += np.eye(24)[:, ::-1, None]
    assert is_mirror_symmetric(clouds, many, rng)
    assert not is_mirror_symmetric(slanted, many, rng)
    assert not is_mirror_symmetric(clouds[:30], labels[:30], rng)

    gauges = clouds.copy()
    gauges[np.arange(1200), 2 * many] += 1
    assert place_decides(gauges, many, 2, rng)
    assert not place_decides(clouds, labels, 2, rng)


def test_every_layout_gives_the_same_model(tmp_path):
    np.save(tmp_path / "X.npy", COLOURED)
    mapped, planes = np.load(tmp_path / "X.npy", mmap_mode="r"), np.moveaxis(COLOURED, 3, 1)
    model = small().fit(COLOURED, y)
    expected = model.predict_proba(COLOURED)
    assert np.shares_memory(model.model_.rows(mapped).numbers, mapped)
    flat = COLOURED.reshape(400, -1)
    for given in mapped, planes, flat, planes.reshape(400, -1), pd.DataFrame(flat).add_prefix("p"):
        np.testing.assert_allclose(small().fit(given, y).predict_proba(given), expected, atol=1e-5)
    for one in COLOURED[7], planes[7], COLOURED[7:8], list(COLOURED[7:8]):
        np.testing.assert_allclose(model.predict_proba(one), expected[7:8], atol=1e-5)


@pytest.mark.parametrize("shape", [(1, 1), (1, 90, 6), (50, 3), (13, 47, 2), (130, 140)])
def test_any_shape_is_learned(shape):
    labels = np.arange(40) % 2
    images = np.random.default_rng(0).normal(size=(*shape, 40)) + 8 * labels
    images = np.moveaxis(images, -1, 0)
    model = small(filters="auto", max_iter=8, batch_size=4).fit(images, labels)
    assert model.score(images, labels) == 1


def test_a_saved_model_predicts_and_trains_on_as_the_original(tmp_path):
    model = small(shift=1, flip=True, class_weight="balanced").fit(X, y.astype(str))
    model.save(tmp_path / "m")
    loaded = ds.load(tmp_path / "m")
    assert (type(loaded), loaded.get_params()) == (ds.ImageClassifier, model.get_params())
    for each in model, loaded:
        each.set_params(warm_start=True).fit(X, y.astype(str)).partial_fit(X[:9], y[:9].astype(str))
    assert (loaded.predict_proba(X) == model.predict_proba(X)).all()
    with pytest.raises(ValueError, match="filters cannot change"):
        loaded.set_params(filters=(32,)).fit(X, y.astype(str))


def test_weights_validation_scorers_and_streams():
    weighted = small(max_iter=8).fit(X, y, sample_weight=y != 3, X_val=X[:50], y_val=y[:50])
    assert 3 not in weighted.predict(X)
    shapes = set()
    small(scoring=lambda model, X, y: shapes.add(X.shape) or model.score(X, y)).fit(X, y)
    assert shapes == {(40, 8, 8)}
    batches = ((X[at : at + 50], y[at : at + 50]) for at in range(0, 400, 50))
    assert small(max_iter=8).fit_stream(batches, rows=400, sample=(X, y)).score(X, y) > 0.9
    online = small()
    for at in range(400):
        online.partial_fit(X[at : at + 1], y[at : at + 1], classes=range(10))
    assert online.score(X, y) > 0.5


def test_a_checkpoint_resumes_to_the_same_weights(tmp_path):
    def interrupt(history):
        if history.epochs == 2:
            raise KeyboardInterrupt

    model = small(shift=1, max_iter=4, checkpoint=tmp_path / "c")
    with pytest.raises(KeyboardInterrupt):
        clone(model).set_params(callback=interrupt).fit(X, y)
    whole = small(shift=1, max_iter=4).fit(X, y)
    assert (model.fit(X, y).predict_proba(X) == whole.predict_proba(X)).all()


def test_pictures_meet_the_scale_of_the_training_arrays(tmp_path):
    files = [tmp_path / f"{at}.png" for at in range(60)]
    for file, image in zip(files, X * 15, strict=False):
        Image.fromarray(image).save(file)
    model = small(max_iter=8).fit(X / 16, y)
    assert np.mean(model.predict(files) == model.predict(X[:60] / 16)) > 0.95
    with pytest.warns(ds.DataWarning, match="in training they ran from 0 to 1"):
        model.predict(X * 15)
    from_files, from_array = small().fit(files, y[:60]), small().fit(X[:60] * 15, y[:60])
    assert (from_files.predict_proba(files) == from_array.predict_proba(X[:60] * 15)).all()


@pytest.mark.parametrize(
    ("parameters", "given", "words"),
    [
        ({}, np.zeros((400, 10)), "no square image"),
        ({}, np.zeros((400, 2, 8, 8, 3)), "each row is"),
        ({}, np.zeros((0, 8, 8)), "empty"),
        ({}, np.where(X == 16, np.nan, X), "NaN"),
        ({}, [*X[1:], X[0, :7]], "equal length"),
        ({}, "pictures/", "list of picture files"),
        ({"image_shape": (7, 9)}, X.reshape(400, 64), "7 × 9 × 1"),
        ({"image_shape": 8}, X, "image_shape must be"),
        ({"filters": ()}, X, "use MLPClassifier"),
        ({"flip": "no"}, X, "flip must be"),
    ],
)
def test_bad_input_is_named(parameters, given, words):
    with pytest.raises((TypeError, ValueError), match=words):
        small(**parameters).fit(given, y)
