"""Fitted estimators in ONNX Runtime, from raw columns, against their own predictions."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import downslope as ds
from downslope.cli import main
from downslope.estimators.defaults import scaling
from downslope.network.rows import Features

pytestmark = pytest.mark.filterwarnings("ignore::downslope.DataWarning")

TINY = {"max_iter": 4, "n_networks": 2, "batch_size": 32, "random_state": 0, "threads": 1}
ROWS = 300


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    moments = pd.Timestamp("2019-12-01") + pd.to_timedelta(rng.integers(4e7, size=ROWS), "s")
    frame = pd.DataFrame(
        {
            "size (m²)": rng.lognormal(size=ROWS),
            "reading": 1e12 + rng.normal(size=ROWS),
            "town": rng.choice(["Paris", "New York", "서울", "None"], ROWS),
            "floor": pd.Categorical(rng.choice(["1", "2", "03"], ROWS)),
            "lift": rng.choice(["Yes", "No"], ROWS),
            "sold": moments.strftime("%Y-%m-%d %H:%M:%S"),
            "opens": moments.strftime("%H:%M"),
            "wait": pd.to_timedelta(rng.integers(1e6, size=ROWS), "s"),
            "nothing": np.nan,
        }
    )
    score = np.log(frame["size (m²)"]) + (frame.town == "Paris") + (frame.lift == "Yes")
    return frame.mask(rng.random(frame.shape) < 0.1), score.to_numpy() + moments.hour.to_numpy() / 9


def raw(frame):
    """As a service would send it."""
    columns = {}
    for name, column in frame.items():
        column = column.dt.total_seconds() if column.dtype.kind == "m" else column
        columns[name] = column if column.dtype.kind == "f" else column.astype(object).fillna("")
    return columns


def assert_agreement(served, model, X):
    found = served(raw(X) if isinstance(X, pd.DataFrame) else X)
    expected = {"prediction": model.predict(X)}
    if hasattr(model, "predict_proba"):
        expected["probabilities"] = model.predict_proba(X)
    assert found.keys() == expected.keys()
    for name, values in expected.items():
        assert found[name].shape == values.shape
        if values.dtype.kind == "f":
            assert np.ptp(values) > 1e-2
            np.testing.assert_allclose(found[name], values, rtol=1e-5, atol=1e-5)
        else:
            assert found[name].tolist() == values.tolist()


@pytest.fixture(scope="module")
def regressor(table):
    return ds.MLPRegressor(**TINY).fit(*table)


@pytest.mark.parametrize(
    ("estimator", "target"),
    [
        (ds.MLPClassifier(), lambda s: np.array(["low", "中", "high"])[np.digitize(s, [1, 2.5])]),
        (ds.MLPClassifier(), lambda s: s > 2),
        (ds.MLPClassifier(loss="sigmoid_cross_entropy"), lambda s: 10 * np.digitize(s, [1, 2.5])),
        (ds.MLPClassifier(), lambda s: np.c_[s > 1, s > 2, s < 3].astype(int)),
        (ds.MLPClassifier(soft_labels=True), lambda s: np.c_[s > 2, s <= 2] * 0.8 + 0.1),
        (ds.MLPRegressor(embedding_bins=4), lambda s: np.c_[s, 100 - s]),
        (ds.MLPRegressor(loss="poisson_nll"), lambda s: np.exp(s / 2).round()),
    ],
    ids=["text", "boolean", "one-vs-rest", "multilabel", "soft", "two-numbers", "counts"],
)
def test_each_task(serve, table, estimator, target):
    X, score = table
    model = estimator.set_params(**TINY).fit(X, target(score))
    served = serve(model)
    assert_agreement(served, model, X)
    metadata = served.session.get_modelmeta().custom_metadata_map
    if hasattr(model, "classes_"):
        assert json.loads(metadata["classes"]) == model.classes_.tolist()


def test_an_ensemble_of_every_recipe_and_no_rows(serve, table):
    model = ds.MLPRegressor(**TINY | {"n_networks": 8}).fit(*table)
    served = serve(model)
    assert "Cos" in served.operators and "Einsum" not in served.operators
    assert_agreement(served, model, table[0])
    assert served(raw(table[0][:0]))["prediction"].shape == (0,)


def test_rows_at_both_ends_of_a_narrow_bin(serve):
    X = np.random.default_rng(0).choice([-900.001, -900, 0, 1, 2, 900, 900.001], (ROWS, 2))
    model = ds.MLPRegressor(**TINY).fit(X, X[:, 0] % 1 > 0)
    assert_agreement(serve(model), model, X)


@pytest.mark.parametrize("hours", [[0], range(24), [9, 15]])
@pytest.mark.parametrize("is_old", [False, True])
def test_moments_whose_phases_differ_only_by_rounding(serve, monkeypatch, hours, is_old):
    if is_old:  # The first release put bins between such values.
        monkeypatch.setattr(scaling, "_ROUNDING_GAP", 0)
    rng = np.random.default_rng(0)
    elapsed = 24 * rng.integers(300, size=2000) + rng.choice(hours, 2000)
    moments = pd.Timestamp("1969-12-29") + pd.to_timedelta(elapsed, "h")
    X = pd.DataFrame({"when": moments.strftime("%Y-%m-%d %H:%M")})
    y = rng.normal(size=(7, 24))[moments.day_of_week, moments.hour]
    model = ds.MLPRegressor(**TINY).fit(X, y)
    served = serve(model)
    alone = [served(raw(X[row : row + 1]))["prediction"][0] for row in range(200)]
    np.testing.assert_allclose(alone, model.predict(X[:200]), atol=1e-4)


def test_gaps_after_the_centres_have_moved(serve):
    X = np.random.default_rng(0).normal(size=(ROWS, 3))
    model = ds.MLPRegressor(**TINY, embedding_bins=4).partial_fit(X[:40], X[:40, 0])
    model.partial_fit(X + 50, X[:, 0])
    assert model.networks_[0].features.centres.min() > 10
    assert_agreement(serve(model), model, np.where(X > 1, np.nan, X + 50 * (X > 0)))


@pytest.mark.parametrize(("term", "place", "value"), [(5, 0, 1), (2, 2, 0.5), (4, 2, 1), (5, 2, 1)])
def test_features_of_ones_own(serve, term, place, value):
    shaping = np.array([[0.0, 1, -1, 2, 0, 0]] * 3).T
    shaping[term, place] = value
    features = Features(np.array([0.1, 2]), np.array([1]), shaping)
    network = ds.Network([3, 4, 2], features=features, random_state=0)
    X = np.array([[np.nan, 1], [3, np.nan], [-2, 2.7], [0, 9]])
    np.testing.assert_allclose(serve(network)(X)["prediction"], network(X), atol=1e-5)


def test_new_categories_gaps_and_other_spellings(serve, table, regressor):
    served, X = serve(regressor), table[0][:8].copy()
    assert list(served.inputs) == list(X)
    X["town"] = ["Lyon", "NEW YORK", " Paris", "Ｐａｒｉｓ", "NA", "", "None", "?"]
    X["floor"] = ["1.0", "3", "4", "03", "", "n/a", "2 ", "x"]
    X["lift"] = ["True", "no", "1", "0.0", "maybe", "", "Y", "FALSE"]
    X["size (m²)"] = [np.nan, 0, -5, 1e30, -1e30, 1e-30, 3, 4]
    assert_agreement(served, regressor, X)


def respelled(texts, rng):
    """Each text in some mix of cases and widths, and with other spaces in it and round it."""

    def spaces(least):
        return "".join(rng.choice([*" \t\u3000\xa0"], rng.integers(least, 3)))

    def form(character):
        wide = chr(ord(character) + 0xFEE0) if "!" <= character <= "~" else character
        return spaces(1) if character == " " else rng.choice([character, character.upper(), wide])

    return [spaces(0) + "".join(map(form, text)) + spaces(0) for text in texts]


def test_categories_spelled_as_in_training(serve):
    names = [
        "㈜한국",
        "Ａ型",
        "m²",
        "New  York",
        " ｿｳﾙ\u3000",
        "e\u0301te\u0301",
        "x\u200by",
        "２.０",
    ]
    which = np.arange(ROWS) % len(names)
    X = pd.DataFrame({"name": np.array(names)[which]})
    model = ds.MLPRegressor(**TINY).fit(X, which)
    assert len(set(model.predict(X[: len(names)]))) == len(names)
    assert_agreement(serve(model), model, X)


def test_gaps_and_booleans_in_any_spelling(serve, table, regressor):
    rng, X = np.random.default_rng(0), table[0].copy()
    gaps = ["", "na", "n/a", "null", "not available", "#div/0!", "-", "해당 없음"]
    X["town"] = respelled(rng.choice([*gaps, "lyon"], ROWS), rng)
    X["lift"] = respelled(rng.choice([*gaps, "yes", "no", "true", "f", "1", "はい"], ROWS), rng)
    X["sold"] = X.sold.fillna(pd.Series(respelled(rng.choice(gaps, ROWS), rng)))
    assert_agreement(serve(regressor), regressor, X)


def test_every_node_has_its_own_name(serve, regressor):
    names = [node.name for node in serve(regressor).file.graph.node]
    assert all(names) and len(set(names)) == len(names)


def test_dates_as_iso_writes_them(serve, table, regressor):
    X = table[0][:10].copy()
    X["sold"] = [
        *("2020-02-29", "2020-03-01T00:00", "2019-12-31T23:59:59.250Z", "1900-03-01", "2100-01-01"),
        *("2020-06-01 09:30:00+09:00", "2020-06-01T09:30-03:30", "2021-01-01 7:05", "", "NaT"),
    ]
    assert_agreement(serve(regressor), regressor, X)


@pytest.mark.parametrize("date", ["31/01/2020", "2021-02-29", "2020-13-01", "2020-01-01T25:00"])
def test_any_other_date_stops_the_run(serve, table, regressor, date):
    with pytest.raises(Exception, match="column 'sold' needs dates such as 2024-01-31"):
        serve(regressor)(raw(table[0][:1].assign(sold=date)))


def test_many_categories_are_looked_up(serve):
    rng = np.random.default_rng(0)
    shops = np.arange(2000) % 80
    X = pd.DataFrame({"shop": [f"shop {n}" for n in shops], "x": rng.normal(size=2000)})
    for columns in (["shop", "x"], ["shop"]):
        model = ds.MLPRegressor(**TINY | {"max_iter": 1}).fit(X[columns], shops % 3 + X.x)
        served = serve(model)
        assert "ScatterElements" not in served.operators
        assert_agreement(served, model, X[columns].replace({"shop 3": "new", "shop 4": ""}))


@pytest.mark.parametrize("spell", ["{:05}".format, lambda n: f"{'AB'[n % 2]}{n // 90} {n % 7}x"])
def test_new_codes_are_read_by_their_prefixes(serve, spell):
    numbers = np.random.default_rng(0).integers(3000, size=ROWS + 60)
    X = pd.DataFrame({"zip": pd.Categorical([*map(spell, numbers)])})
    model = ds.MLPRegressor(**TINY).fit(X[:ROWS], numbers[:ROWS] // 1000)
    assert model.model_.encoder.categories[0].vocabulary.is_code
    odd = ["", "NA", "7", "2999", " 1203.0 ", "-12", "1.5", "a1", " b12 3Y ", "A1 ", "~\\]^"]
    served = serve(model)
    assert_agreement(served, model, pd.DataFrame({"zip": [*X.zip, *odd]}))
    rare = sorted({*X.zip, *odd} - set(model.model_.encoder.categories[0].categories))
    others = respelled([*rare, "a b c d", "ab c de", "17.0"], np.random.default_rng(0))
    assert_agreement(served, model, pd.DataFrame({"zip": [*others, "a¹2", "\ufeff12"]}))
    with pytest.raises(Exception, match="column 'zip' needs codes in ASCII"):
        served({"zip": ["12가34"]})


def test_codes_spelled_as_in_training(serve):
    rng = np.random.default_rng(0)
    numbers = rng.integers(400, size=ROWS)
    X = pd.DataFrame(
        {"zip": pd.Categorical(respelled([f"k{n // 9} {n % 9}" for n in numbers], rng))}
    )
    model = ds.MLPRegressor(**TINY).fit(X, numbers // 90)
    assert model.model_.encoder.categories[0].vocabulary.is_code
    assert_agreement(serve(model), model, X)


def test_text_is_refused_by_name(serve):
    rng = np.random.default_rng(0)
    words = ["senior", "junior", "police", "fire", "officer", "clerk", "nurse", "chief"]
    X = pd.DataFrame({"job": [" ".join(rng.choice(words, 2)) for _ in range(ROWS)]})
    y = X.job.str.len()
    model = ds.MLPRegressor(**TINY).fit(X, y)
    with pytest.raises(ValueError, match=r"'job' by their spelling.*known_text_only"):
        serve(model)
    served = serve(model, known_text_only=True)
    assert_agreement(served, model, X[X.job.duplicated(keep=False)])
    assert_agreement(served, model, pd.DataFrame({"job": ["zzz", "", X.job.mode()[0]]}))
    X["job"] = [" ".join(rng.choice(words, 6)) for _ in range(ROWS)]
    with pytest.raises(ValueError, match="'job' as free text"):
        serve(ds.MLPRegressor(**TINY).fit(X, y), known_text_only=True)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_a_matrix_is_one_input(serve, form):
    X = np.random.default_rng(0).normal(size=(ROWS, 5)).clip(0) * [1, 10, 100, 1, 1]
    model = ds.MLPClassifier(**TINY).fit(form(X), X[:, 0] > X[:, 3])
    assert_agreement(serve(model), model, X)


def test_images(serve):
    images = np.random.default_rng(0).integers(128, size=(90, 10, 12, 3), dtype=np.uint8)
    images[::2, :5] += 100
    model = ds.ImageClassifier(4, **TINY).fit(images, np.arange(90) % 2)
    assert_agreement(serve(model), model, images)


def test_a_model_from_the_first_release(serve):
    folder = Path(__file__).parents[1] / "estimators" / "format_1"
    model, X = ds.load(folder / "frame.downslope"), pd.read_csv(folder / "rows.csv")
    assert_agreement(serve(model), model, X)


def test_a_bare_network_with_features_and_sparse_columns(serve, table, regressor):
    network, rows = regressor.networks_[0], regressor.model_.rows(table[0])
    starts, columns, values, width = rows.sparse
    X = np.c_[sparse.csr_array((values, columns, starts), (ROWS, width)).toarray(), rows.numbers]
    np.testing.assert_allclose(serve(network)(X)["prediction"], network(rows), atol=1e-5)


def test_a_column_cannot_take_an_outputs_name(tmp_path, table):
    X = table[0][["reading"]].rename(columns={"reading": "prediction"})
    with pytest.raises(ValueError, match="column 'prediction'"):
        ds.MLPRegressor(**TINY).fit(X, table[1]).to_onnx(tmp_path / "model.onnx")


def test_the_command(tmp_path, monkeypatch, capfd, regressor):
    monkeypatch.chdir(tmp_path)
    regressor.save("saved")
    regressor.to_onnx("expected.onnx")
    assert main(["export", "saved", "found.onnx"]) == 0
    assert (tmp_path / "found.onnx").read_bytes() == (tmp_path / "expected.onnx").read_bytes()
    assert main(["export", "found.onnx", "saved"]) == 1
    assert "must end in .onnx" in capfd.readouterr().err
