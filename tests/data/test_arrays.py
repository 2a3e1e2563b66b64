import gzip

import numpy as np
import pytest

from downslope.data.arrays import holds_arrays, read_arrays

IMAGES = np.arange(5 * 6, dtype=np.uint8).reshape(5, 2, 3)
LABELS = np.arange(5, dtype=np.uint8)
STANDARD = "{split}-{role}-idx{rank}-ubyte"


def idx(array):
    return bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes() + array.tobytes()


def write_set(folder, name=STANDARD, test="t10k"):
    for split, rows in (("train", 5), (test, 2)):
        for role, array in (("images", IMAGES), ("labels", LABELS)):
            path = folder / name.format(split=split, role=role, rank=array.ndim)
            path.parent.mkdir(parents=True, exist_ok=True)
            content = idx(array[:rows])
            path.write_bytes(gzip.compress(content) if name.endswith(".gz") else content)


def assert_whole_set(arrays):
    expected = (IMAGES.reshape(5, 6), LABELS, IMAGES[:2].reshape(2, 6), LABELS[:2], (2, 3))
    np.testing.assert_equal(tuple(arrays), expected)
    assert arrays.X.dtype == np.uint8 and arrays.X.flags.writeable


@pytest.mark.parametrize(
    ("name", "test"),
    [
        (STANDARD, "t10k"),
        (STANDARD + ".gz", "t10k"),
        ("{split}-{role}.idx{rank}-ubyte", "t10k"),
        ("emnist-digits-" + STANDARD + ".gz", "test"),
        ("MNIST/raw/" + STANDARD, "t10k"),
    ],
)
def test_mnist_folders(tmp_path, name, test):
    write_set(tmp_path, name, test)
    assert holds_arrays(tmp_path) and not holds_arrays("table.csv") and not holds_arrays("-")
    assert_whole_set(read_arrays(tmp_path))


def test_one_file_of_images_finds_its_labels(tmp_path):
    write_set(tmp_path)
    arrays = read_arrays(tmp_path / "t10k-images-idx3-ubyte")
    assert (arrays.X.shape, arrays.y.tolist(), arrays.X_test) == ((2, 6), [0, 1], None)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (idx(LABELS)[:-1], "labels-idx1-ubyte: it is cut off"),
        (idx(LABELS) + b"!", "longer than it should be"),
        (idx(LABELS[:4]), "5 train examples, but labels of shape"),
        (b"<html>Not found</html>", "not an MNIST-format"),
        (bytes([0, 0, 8, 3]) + b"\xff" * 12, "limit of 16 GiB"),
        (None, "no train labels"),
    ],
)
def test_bad_mnist_files(tmp_path, content, message):
    write_set(tmp_path)
    path = tmp_path / "train-labels-idx1-ubyte"
    path.write_bytes(content) if content else path.unlink()
    with pytest.raises(ValueError, match=message):
        read_arrays(tmp_path)


def test_folder_with_no_set_or_two(tmp_path):
    with pytest.raises(ValueError, match="no MNIST-format images"):
        read_arrays(tmp_path)
    write_set(tmp_path, "a-" + STANDARD)
    write_set(tmp_path, "b-" + STANDARD)
    with pytest.raises(ValueError, match="several data sets"):
        read_arrays(tmp_path)


@pytest.mark.parametrize(
    "keys",
    [
        "x_train y_train x_test y_test",
        "train_images train_labels test_images test_labels",
        "trainX trainY testX testY",
        "X y X_test y_test",
    ],
)
def test_npz_with_a_test_set(tmp_path, keys):
    arrays = (IMAGES, LABELS[:, None], IMAGES[:2], LABELS[:2])
    np.savez_compressed(tmp_path / "a.npz", **dict(zip(keys.split(), arrays, strict=True)))
    assert_whole_set(read_arrays(tmp_path / "a.npz"))


def test_other_npz_layouts(tmp_path):
    path = tmp_path / "a.npz"
    np.savez(path, IMAGES, LABELS.astype(str))
    assert read_arrays(path).y.tolist() == list("01234")
    np.savez(path, data=IMAGES, target=LABELS, about=np.array([{}]))
    assert read_arrays(path).y.tolist() == LABELS.tolist()
    np.savez(path, pixels=IMAGES)
    assert read_arrays(path).y is None
    np.savez(path, pixels=IMAGES, digit=LABELS)
    assert read_arrays(path, target="digit").X.shape == (5, 6)
    with pytest.raises(ValueError, match="name them X and y"):
        read_arrays(path)


def test_pickled_arrays_are_refused(tmp_path):
    np.savez(tmp_path / "a.npz", X=IMAGES, y=LABELS.astype(object))
    with pytest.raises(ValueError, match="only pickle can load"):
        read_arrays(tmp_path / "a.npz")
