"""A backbone's features, against NumPy and by every way in."""

import numpy as np
import pytest
import reference_backbones as reference
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import downslope as ds
from downslope.backbones.choice import checked_backbone, images_for
from downslope.evaluation.explaining.shapley import Outputs, of_places
from downslope.evaluation.splitting.near_copies import near_copies
from downslope.network.rows import Rows

RNG = np.random.default_rng(0)


def features(X, folder, shape=None):
    images = images_for(X, checked_backbone(folder), 1.0, shape)
    return images.encoder.with_features(images).features, images.encoder


@pytest.mark.parametrize(
    ("forward", "weights", "size"),
    [
        (reference.dinov2, reference.dinov2_weights(128, 2), (140, 280)),
        (reference.mobilenet, reference.mobilenet_weights(), (192, 256)),
    ],
)
@pytest.mark.parametrize("channels", [1, 3])
def test_the_forward_pass_is_the_published_one(forward, weights, size, channels, tmp_path):
    X = RNG.integers(256, size=(5, *size, channels), dtype=np.uint8)
    found, encoder = features(X, reference.write_folder(tmp_path / "weights", weights))
    assert encoder.size == size
    np.testing.assert_allclose(found, [forward(image, weights) for image in X], atol=1e-4)
    grids = encoder.each_by_place(encoder.typed(X), None)
    np.testing.assert_allclose([grid.mean((0, 1)) for grid in grids], found, atol=1e-4)


@pytest.mark.parametrize("side", [32, 300])
def test_arrays_are_resized_as_pillow_would(side, folders):
    X = RNG.integers(100, 201, (2, side, side), dtype=np.uint8)
    found, encoder = features(X, folders["mobilenet"])
    resized = [Image.fromarray(x.astype("f4")).resize(encoder.size, Image.BICUBIC) for x in X]
    weights = reference.mobilenet_weights()
    expected = [reference.mobilenet(np.asarray(x)[..., None], weights) for x in resized]
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_the_pixels_scale_and_layout_do_not_matter(folders):
    X = RNG.integers(256, size=(3, 40, 40, 3), dtype=np.uint8)
    expected, twelve_bits = features(X, folders["dinov2"])[0], X.astype(np.uint16) * 16
    for same in (X / 255, X / 127.5 - 1, X.transpose(0, 3, 1, 2), twelve_bits):
        np.testing.assert_allclose(features(same, folders["dinov2"])[0], expected, atol=1e-4)


def test_files_are_read_at_the_backbones_size_or_as_asked(fruit, folders):
    for shape, read, seen in [
        (None, (168, 224), (168, 224)),
        ((70, 70), (70, 70), (196, 196)),
        ((280, 280), (280, 280), (280, 280)),
    ]:
        encoder = features(fruit[0][:3], folders["dinov2"], shape)[1]
        assert (encoder.pixels.shape, encoder.size) == ((*read, 3), seen)


@pytest.mark.parametrize(
    "change",
    [
        lambda weights: weights | {"embeddings.register_tokens": np.zeros((1, 4, 64))},
        lambda weights: {k: v for k, v in weights.items() if k != "layernorm.bias"},
        lambda weights: {"other.weight": np.zeros(3)},
    ],
)
def test_weights_of_another_architecture_are_refused(change, tmp_path):
    folder = reference.write_folder(tmp_path / "weights", change(reference.dinov2_weights()))
    with pytest.raises(ds.InputError, match="is not DINOv2"):
        features(np.zeros((2, 40, 40)), folder)


@settings(derandomize=True, deadline=None, max_examples=30)
@given(st.integers(8, 60), st.integers(1, 12), st.sampled_from([0, 0.2]), st.integers(0, 99))
def test_near_copies_are_the_bursts(scenes, longest, noise, seed):
    rng = np.random.default_rng(seed)
    scene = rng.permutation(np.arange(2 * scenes).repeat(rng.integers(1, longest + 1, 2 * scenes)))
    rows = (
        50 + rng.normal(size=(2 * scenes, 300))[scene] + noise * rng.normal(size=(len(scene), 300))
    )
    found = near_copies(rows.astype(np.float32), scene % 2)
    assert (found is None) == (longest == 1)
    assert found is None or np.array_equal(found[:, None] == found, scene[:, None] == scene)


def test_a_class_that_is_one_long_film_can_still_be_split():
    frames = RNG.normal(size=(200, 300)).cumsum(axis=0).astype(np.float32)
    found = near_copies(np.r_[frames, frames[:1]], np.zeros(201, int))
    assert found[0] == found[-1]
    assert np.bincount(found).max() <= 100


def test_a_linear_head_is_explained_by_each_cells_own_term():
    grid, start, weights = RNG.normal(size=(3, 5, 4)), RNG.normal(size=(1, 4)), RNG.normal(size=4)
    outputs, rows = Outputs(lambda rows: rows.numbers @ weights), Rows(grid.mean((0, 1))[None])
    baseline, values = of_places(outputs, rows, [grid], Rows(start), (3, 5, 1))
    assert baseline == pytest.approx(start @ weights[:, None])
    assert values.reshape(3, 5) == pytest.approx((grid - start) @ weights / 15)
