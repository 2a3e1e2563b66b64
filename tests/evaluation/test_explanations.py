import itertools
import math
import warnings
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import downslope as ds
from downslope.evaluation.explaining import explainer, shapley, terms

QUICK = {"hidden_layer_sizes": 32, "max_iter": 25, "n_networks": 1, "random_state": 0, "threads": 1}
X = np.random.default_rng(0).normal(size=(1500, 4))


def test_known_effects_are_recovered(tmp_path):
    rng = np.random.default_rng(1)
    city, day = rng.integers(3, size=1500), rng.integers(1000, size=1500)
    frame = pd.DataFrame(X, columns=["slope", "bowl", "noise", "gappy"]).assign(
        id=range(1500),
        city=np.array(["서울", "Lima", "Oslo"])[city],
        bought=pd.Timestamp("2020") + pd.to_timedelta(day, "D"),
        gappy=lambda f: f.gappy.where(f.gappy < 1),
    )
    effects = {
        "slope": 2 * X[:, 0],
        "bowl": X[:, 1] ** 2,
        "gappy": 3.0 * (X[:, 3] >= 1),
        "city": np.array([0, 4, -1])[city],
        "bought": day / 300,
    }
    with pytest.warns(ds.DataWarning, match="identifiers"):
        ds.MLPRegressor(**QUICK).fit(frame, sum(effects.values())).save(tmp_path / "m")
    model = ds.load(tmp_path / "m")
    why = model.explain(frame[:200])
    assert why.columns == list(frame)
    np.testing.assert_allclose(why.output, model.predict(frame[:200]), atol=1e-5)
    found = pd.DataFrame(why.values, columns=why.columns)
    for name, effect in effects.items():
        assert abs(found[name] - (effect - effect.mean())[:200]).mean() < 0.2, name
    assert abs(found.noise).mean() < 0.05
    assert not found.id.any()
    np.testing.assert_allclose(model.explain(frame[7:8]).values[0], why.values[7], atol=1e-5)


def exact_shapley(output, rows, background):
    width, values = rows.shape[1], np.zeros(rows.shape)
    for subset in map(np.array, itertools.product([False, True], repeat=width)):
        mixed = np.where(subset, rows[:, None], background).reshape(-1, width)
        worth, size = output(mixed).reshape(len(rows), -1).mean(axis=1), subset.sum()
        for column, inside in enumerate(subset):
            weight = 1 / (width * math.comb(width - 1, size - inside))
            values[:, column] += worth * (weight if inside else -weight)
    return values


def test_probabilities_agree_with_exact_shapley_values():
    model = ds.MLPClassifier(**QUICK).fit(X, np.where(X[:, 0] * X[:, 1] + X[:, 2] > 0, "b", "a"))
    exact = exact_shapley(lambda rows: model.predict_proba(rows)[:, 1], X[:40], X[:500])
    why = model.explain(X[:40])
    assert set(why.classes) == {"b"}
    assert np.corrcoef(why.values.ravel(), exact.ravel())[0, 1] > 0.97
    np.testing.assert_allclose(model.explain(X[:40], output="a").values, -why.values, atol=1e-6)
    given = model.explain(X[:40], background=X[50:70])
    np.testing.assert_allclose(given.baseline, model.predict_proba(X[50:70])[:, 1].mean(), 1e-5)


def test_several_classes_outputs_and_labels_add_up():
    model = ds.MLPClassifier(**QUICK).fit(X, X[:, :3].argmax(axis=1))
    why = model.explain(X[:30])
    assert why.classes.tolist() == model.predict(X[:30]).tolist()
    np.testing.assert_allclose(why.output, model.predict_proba(X[:30]).max(axis=1), atol=1e-6)
    with pytest.raises(ValueError, match="output"):
        model.explain(X, output="dog")
    model = ds.MLPClassifier(**QUICK).fit(X, (X[:, :2] > 0) * 1)
    why = model.explain(X[:30])
    np.testing.assert_allclose(why.output, model.predict_proba(X[:30]), atol=1e-6)
    assert abs(why.values).mean(axis=0).argmax(axis=0).tolist() == [0, 1]


@pytest.mark.parametrize("width", [1, 300])
def test_narrow_and_wide_tables(width):
    wide = np.random.default_rng(0).normal(size=(600, width))
    model = ds.MLPRegressor(**QUICK).fit(wide, wide[:, -1])
    why = model.explain(wide[:5])
    np.testing.assert_allclose(why.output, model.predict(wide[:5]), atol=1e-5)
    assert abs(why.values).mean(axis=0).argmax() == width - 1


@pytest.mark.parametrize("columns", [["a", "b", "when", "town", "note", "id"], ["town", "note"]])
@pytest.mark.parametrize("outputs", ["classes", "numbers"])
def test_terms_give_what_whole_predictions_give(monkeypatch, columns, outputs):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"a": X[:, 0], "b": np.where(X[:, 1] < 1, X[:, 1], np.nan)}).assign(
        when=pd.Timestamp("2020") + pd.to_timedelta(rng.integers(900, size=1500), "D"),
        town=rng.choice(["Lima", "Oslo", None], 1500),
        note=[" ".join(words) for words in rng.choice(["red", "old", "big", "tin"], (1500, 5))],
        id=range(1500),
    )[columns]
    y = X[:, :3].argmax(axis=1) if outputs == "classes" else X[:, :2]
    kind = ds.MLPClassifier if outputs == "classes" else ds.MLPRegressor
    with warnings.catch_warnings(action="ignore", category=ds.DataWarning):
        model = kind(max_iter=2, n_networks=4, random_state=0, threads=1).fit(frame, y)
    monkeypatch.setattr(terms, "_UNITS_AT_ONCE", 1)
    with mock.patch.object(shapley, "_mixed", side_effect=AssertionError):
        found = model.explain(frame[:80])
    monkeypatch.setattr(explainer, "_CELLS_FOR_TERMS", np.inf)
    np.testing.assert_allclose(found.values, model.explain(frame[:80]).values, atol=1e-6)


def test_sparse_rows_are_explained_against_zeros():
    matrix = sparse.random_array((800, 50), density=0.05, rng=0, format="csr")
    model = ds.MLPRegressor(**QUICK).fit(matrix, 5 * matrix[:, [3]].toarray().ravel())
    why = model.explain(matrix[:100])
    assert why.values.nnz == matrix[:100].nnz
    np.testing.assert_allclose(why.output, model.predict(matrix[:100]), atol=1e-5)
    assert abs(why.values).sum(axis=0).argmax() == 3


def test_a_column_of_text_is_one_column():
    rng = np.random.default_rng(0)
    words = rng.choice(
        [a + b for a in ("pl", "tr", "sk", "gr") for b in ("ain", "ate", "ill", "im")], (600, 6)
    )
    y = rng.integers(2, size=600)
    texts = [" ".join([*row, ("awful", "superb")[k]]) for row, k in zip(words, y, strict=True)]
    frame = pd.DataFrame({"review": texts, "x": X[:600, 0]})
    model = ds.MLPClassifier(**QUICK).fit(frame, y)
    why = model.explain(frame[:20])
    np.testing.assert_allclose(why.output, model.predict_proba(frame[:20])[:, 1], atol=1e-6)
    assert np.corrcoef(why.values[:, 0], y[:20])[0, 1] > 0.9


def test_the_saved_background_holds_no_training_row():
    background = ds.MLPRegressor(**QUICK).fit(X, X[:, 0]).model_.background.numbers
    assert (background[:, None] == X).sum(axis=2).max() == 1


def test_a_model_without_a_background_asks_for_one():
    model = ds.MLPRegressor(random_state=0).partial_fit(X, X[:, 0])
    with pytest.raises(ValueError, match="background="):
        model.explain(X[:3])
    why = model.explain(X[:3], background=X)
    np.testing.assert_allclose(why.output, model.predict(X[:3]), atol=1e-5)


def test_an_image_is_explained_by_a_picture():
    rng = np.random.default_rng(0)
    images, y = rng.integers(40, size=(300, 12, 16, 3), dtype=np.uint8), np.arange(300) % 2
    images[y == 1, 1:4, 12:15] = 255
    model = ds.ImageClassifier(8, max_iter=8, n_networks=1, shift=0, flip=False, random_state=0)
    why = model.fit(images, y).explain(images[1:4:2])
    np.testing.assert_allclose(why.output, model.predict_proba(images[1:4:2])[:, 1], atol=1e-5)
    assert why.pictures.shape == (2, 12, 16)
    assert why.pictures[:, 1:4, 12:15].sum() > 0.6 * why.values.sum()
    regions = why.by_region()
    assert regions.columns[regions.strongest(1)[0][0, 0]] == "top right"
