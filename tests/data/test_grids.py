"""Which rows are images, which are signals, and which are a table."""

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy import ndimage
from sklearn.datasets import load_digits

import downslope as ds
from downslope.data.encoding import Encoder
from downslope.data.images import pictures
from downslope.data.images.detection import image_encoder
from downslope.data.images.encoding import ImageEncoder
from downslope.data.images.grids import are_pixels

DIGITS = load_digits()
ROWS = 300


def noise(*shape):
    return np.random.default_rng(0).normal(size=(ROWS, *shape))


def smooth(shape, blur):
    """Flat rows from 0 to 1, blurred by so much along each axis."""
    values = ndimage.gaussian_filter(noise(*shape), (0, *blur))
    return (0.5 + values / values.std() / 3).clip(0, 1).reshape(ROWS, -1)


# For each: the rows, whether they get the pixel recipe, and their shape as images.
CASES = {
    "digits": (DIGITS.data, True, (8, 8, 1)),
    "bright digits": (DIGITS.data + 20 * (np.arange(64) % 8 < 4), True, (8, 8, 1)),
    "interleaved colours": (smooth((12, 12, 3), (2, 2, 0)), True, (12, 12, 3)),
    "planes of colour": (smooth((3, 12, 12), (0, 2, 2)), True, (12, 12, 3)),
    "black and white": ((smooth((16, 16), (2, 2)) > 0.5) * 1.0, True, (16, 16, 1)),
    "oblong images": (smooth((10, 14), (2, 2)), True, None),
    "spectra": (smooth((256,), (20,)), True, None),
    "a short signal": (smooth((64,), (1,)), True, None),
    "flags": ((noise(1024) > 0) * 1.0, False, None),
    "flags with a common cause": ((noise(1024) + 2 * noise(1) > 0) * 1.0, False, None),
    "one-hot columns": (np.eye(4)[noise(64, 4).argmax(axis=2)].reshape(ROWS, -1), False, None),
    "a table scaled to one range": (np.random.default_rng(0).random((ROWS, 64)), False, None),
    "many scales": (smooth((64,), (3,)) * 2 ** (np.arange(64) % 7), False, None),
    "a constant": (np.ones((ROWS, 64)), False, None),
}


@pytest.mark.parametrize(("rows", "is_on_a_grid", "shape"), CASES.values(), ids=CASES)
def test_an_array_and_a_frame_get_one_answer(rows, is_on_a_grid, shape):
    encoder, typed = Encoder.learn(pd.DataFrame(rows).add_prefix("c"))
    assert are_pixels(rows) == are_pixels(encoder.transform(typed).numbers) == is_on_a_grid
    for found in (image_encoder(rows, rows.shape[1:]), image_encoder(typed)):
        assert (found and found.pixels.shape) == shape


@pytest.mark.parametrize("name", ["digits", "spectra", "flags"])
def test_the_defaults_follow_that_answer(name):
    rows, is_on_a_grid, _ = CASES[name]
    model = ds.MLPClassifier(max_iter=1, n_networks=1).fit(rows, np.arange(len(rows)) % 2)
    assert (model.model_.members[0].recipe.activation == "gelu") == is_on_a_grid
    assert model.networks_[0].features.shaping[4].any() != is_on_a_grid  # the soft clip


def test_names_settle_images_too_small_to_tell():
    frame = pd.DataFrame(DIGITS.data[np.isin(DIGITS.target, (0, 2))])
    assert not image_encoder(Encoder.learn(frame.add_prefix("c"))[1])
    assert image_encoder(Encoder.learn(frame.add_prefix("pixel"))[1]).pixels.shape == (8, 8, 1)


def test_learning_decodes_each_picture_once(monkeypatch):
    decoded, decode = [], pictures._pixels
    monkeypatch.setattr(pictures, "_pixels", lambda *args: decoded.append(1) or decode(*args))
    images = (DIGITS.images[:20] * 15).astype(np.uint8)
    _, typed = ImageEncoder.learn([Image.fromarray(image) for image in images])
    assert len(decoded) == 20
    assert (typed.pixels() == images.reshape(20, -1)).all()
