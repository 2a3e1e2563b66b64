import pickle
from pathlib import Path

import model_samples
import numpy as np
import pandas as pd
import pytest
from reference import blobs
from scipy import sparse

import downslope as ds
from downslope import storage

QUICK = {"hidden_layer_sizes": (8,), "n_networks": 2, "max_iter": 5, "random_state": 0}
X, y = blobs(120, 4)
FRAME = pd.DataFrame(X, columns=list("abcd")).assign(색=np.where(X[:, 0] > 0, "빨강", None))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "모델.downslope"


@pytest.mark.parametrize("table", [X, FRAME, sparse.csr_array(X)])
@pytest.mark.parametrize("labels", [y, y > 0, np.array(["가", "b", "c"], dtype=object)[y], X > 0])
def test_a_loaded_classifier_predicts_and_trains_on_alike(table, labels, path):
    model = ds.MLPClassifier(**QUICK).fit(table, labels)
    model.save(path)
    twins = ds.load(path), pickle.loads(pickle.dumps(model))
    expected = model.predict(table), model.partial_fit(table, labels).predict_proba(table)
    for twin in twins:
        assert twin.get_params() == model.get_params()
        np.testing.assert_array_equal(twin.predict(table), expected[0], strict=True)
        assert (twin.partial_fit(table, labels).predict_proba(table) == expected[1]).all()


@pytest.mark.parametrize("classes", [np.array([1, 2, 5], "m8[D]"), ["가".encode(), b"b", b"c"]])
@pytest.mark.parametrize("sizes", [range(8, 4, -2), pd.Series([8, 6])])
def test_unusual_labels_and_sizes_survive(path, classes, sizes):
    model = ds.MLPClassifier(**QUICK | {"hidden_layer_sizes": sizes}).fit(X, np.take(classes, y))
    model.save(path)
    np.testing.assert_array_equal(ds.load(path).predict(X), model.predict(X), strict=True)
    assert ds.load(path).hidden_layer_sizes == (8, 6)


def test_options_that_are_not_plain_numbers_survive(path):
    loss = ds.softmax_cross_entropy.with_options(label_smoothing=0.2)
    ds.MLPClassifier(loss=loss, class_weight={1: 2.0}, **QUICK).fit(X, y).save(path)
    loaded = ds.load(path)
    assert (repr(loaded.loss), loaded.class_weight) == (repr(loss), {1: 2.0})


def test_an_own_loss_must_be_passed_again_to_train_on(path):
    def quartic(outputs, target):
        return (outputs - target) ** 4

    model = ds.MLPRegressor(loss=quartic, **QUICK).fit(X, X[:, 0])
    model.save(path)
    loaded = ds.load(path)
    with pytest.raises(ValueError, match=r"set_params\(loss="):
        loaded.partial_fit(X, X[:, 0])
    loaded.set_params(loss=quartic).partial_fit(X, X[:, 0])
    assert (loaded.predict(X) == model.partial_fit(X, X[:, 0]).predict(X)).all()


def test_a_bare_network(path):
    network = ds.Network([4, 5, 3], "gelu", output="softmax", dtype=np.float64)
    network.save(path)
    assert repr(ds.load(path)) == repr(network)
    assert (ds.load(path)(X) == network(X)).all()


@pytest.mark.parametrize(
    "spoil",
    [
        lambda model: model.pop("outputs"),
        lambda model: model["encoder"].update(n_features=400),
        lambda model: model["members"][0]["network"]["layers"][0].update(units=800),
        lambda model: model["members"][0]["network"]["features"]["picks"].fill(99),
    ],
)
def test_a_file_whose_parts_do_not_fit_is_refused(spoil, path):
    ds.MLPClassifier(embedding_bins=4, **QUICK).fit(X, y).save(path)
    tree = storage.read_tree(path)
    spoil(tree["model"])
    storage.write_tree(path, tree)
    with pytest.raises(ValueError, match="damaged"):
        ds.load(path)


def test_files_of_format_1_still_open_whole():
    folder = Path(__file__).parent / "format_1"
    model, frame = ds.load(folder / "classifier.downslope"), pd.read_csv(folder / "rows.csv")
    np.testing.assert_allclose(model.predict_proba(frame)[:, 0], frame.before, atol=1e-5)
    model.set_params(dropout=0).partial_fit(frame, frame.label)
    np.testing.assert_allclose(model.predict_proba(frame)[:, 0], frame.after, atol=1e-4)
    network = ds.load(folder / "network.downslope")
    np.testing.assert_allclose(network(frame[["a", "b"]])[:, 0], frame.network, atol=1e-5)


@pytest.mark.parametrize("name", model_samples.CASES)
@pytest.mark.parametrize("version", range(1, storage.FORMAT_VERSION + 1))
def test_each_formats_samples_predict_and_train_on_as_they_did(version, name, tmp_path):
    if version < {"images": 2, "dinov2": 3, "mobilenet": 3}.get(name, 1):
        pytest.skip("that format had no such model")
    sample = Path(__file__).parent / f"format_{version}" / f"{name}.downslope"
    assert storage.read(sample).version == version
    found = model_samples.behaviour(sample)
    np.testing.assert_allclose(found, np.load(sample.with_suffix(".npy")), atol=2e-4)
    ds.load(sample).save(tmp_path / sample.name)
    assert (model_samples.behaviour(tmp_path / sample.name) == found).all()


@pytest.mark.parametrize("name", model_samples.COMMANDS)
@pytest.mark.parametrize("version", range(2, storage.FORMAT_VERSION + 1))
def test_samples_give_the_intervals_and_explanations_that_they_gave(version, name, tmp_path):
    sample = Path(__file__).parent / f"format_{version}" / f"{name}.downslope"
    assert storage.read(sample).version == version
    ds.load(sample).save(tmp_path / sample.name)
    expected = pd.read_csv(
        sample.with_suffix(".csv"), dtype={"prediction": str} if name == "fraud" else {}
    )
    for path in (sample, tmp_path / sample.name):
        found = pd.read_csv(
            model_samples.command_output(path, tmp_path), dtype=dict(expected.dtypes)
        )
        pd.testing.assert_frame_equal(found, expected, atol=1e-4)


def test_a_format_1_history_comes_whole():
    sample = Path(__file__).parent / "format_1" / "frame.downslope"
    model, old = ds.load(sample), storage.read_tree(sample)["model"]["members"][0]
    assert model.history_.message == old["history"]["message"]
    assert (model.history_.loss == old["history"]["loss"]).all()
    assert (model.best_epoch_, model.validation_scores_) == (old["best_epoch"], [*old["scores"]])


def keys_of(tree, path=""):
    """The path of every key in a tree, apart from the names that users or NumPy choose."""
    if isinstance(tree, list):
        return {key for item in tree for key in keys_of(item, path)}
    if not isinstance(tree, dict) or path.endswith(
        ("layers", "parameters", "generator", "rule_state", "backbone/weights")
    ):
        return set()
    return {
        found
        for key, value in tree.items()
        for found in {f"{path}/{key}", *keys_of(value, f"{path}/{key}")}
    }


def test_the_keys_of_a_file_are_those_of_its_format_and_its_docs(path):
    """Fields are keys, so renaming, adding or removing one needs a new format."""
    saved, written = set(), set()
    for sample in (Path(__file__).parent / f"format_{storage.FORMAT_VERSION}").glob("*.downslope"):
        ds.load(sample).save(path)
        saved |= keys_of(storage.read_tree(sample))
        written |= keys_of(storage.read_tree(path))
    assert written == saved
    docs = (Path(__file__).parents[2] / "docs").glob("*.md")
    text = "".join(d.read_text("utf-8") for d in docs if d.stem in ("model-files", "estimators"))
    assert sorted(key for key in saved if f"`{key.rpartition('/')[2]}`" not in text) == []
