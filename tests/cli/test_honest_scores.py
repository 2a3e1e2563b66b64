import io
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import downslope as ds

TINY = {"max_iter": 20, "hidden_layer_sizes": 8, "n_networks": 1, "random_state": 0}


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def table(result):
    assert result.status == 0, result.err
    return pd.read_csv(io.StringIO(result.out))


def saved(frame, streamed):
    """The arguments of `train` for this frame."""
    frame.to_csv("t.csv", index=False)
    frame.to_parquet("t.parquet", index=False)
    return "t.parquet --stream" if streamed else "t.csv"


@pytest.mark.parametrize("streamed", [False, True])
def test_repeated_rows_are_not_scored_from_memory(run, rng, streamed):
    frame = pd.DataFrame(rng.normal(size=(300, 20))).add_prefix("x").assign(y=np.arange(300) % 2)
    data = saved(pd.concat([frame] * 3).sample(frac=1, random_state=0), streamed)
    found = run(f"train {data} --target y --layers 64 --no-early-stopping --json").json
    assert found["metrics"]["accuracy"] < 0.65
    assert "copies" in found["split"]["text"]


@pytest.mark.parametrize("streamed", [False, True])
def test_a_random_walk_is_scored_on_later_rows(run, rng, streamed):
    days = pd.date_range("2020-01-01", periods=1000)
    data = saved(pd.DataFrame({"date": days, "y": rng.normal(size=1000).cumsum()}), streamed)
    found = run(f"train {data} --target y --json", *["--cv", "2"] * (not streamed)).json
    assert (found["split"]["kind"], found["test_rows"]) == ("time", 200)
    assert f"from {days[800].date()}" in found["split"]["text"]
    assert found["metrics"]["r2"] < 0.3
    assert streamed or found["cross_validation"]["r2"]["mean"] < 0.3


@pytest.fixture
def people(rng):
    person, x = np.arange(100).repeat(8), rng.normal(size=800)
    y = x + 2 * rng.normal(size=100)[person] + rng.normal(0, 0.3, 800)
    names = [f"Kim {chr(65 + k % 26)}{chr(97 + k // 26)}" for k in rng.permutation(100)[person]]
    return pd.DataFrame({"person": names, "year": 1980 + np.arange(800) % 8, "x": x, "y": y})


def test_the_score_on_unseen_people_stands_beside_the_headline(run, people):
    found = run(f"train {saved(people, False)} --target y --json").json
    unseen = found["split"]["unseen_groups"]
    assert (found["split"]["kind"], unseen["column"]) == ("random", "person")
    assert unseen["metrics"]["r2"] < 0.4 < 0.7 < found["metrics"]["r2"]


@pytest.mark.parametrize("streamed", [False, True])
def test_group_and_time_options(run, people, streamed):
    line = f"train {saved(people, streamed)} --target y --model m --json --refit"
    found = run(line, "--group", "Person").json
    assert (found["split"]["kind"], found["test_rows"] % 8) == ("group", 0)
    assert found["metrics"]["r2"] < 0.4
    people[["x", "year"]].to_csv("new.csv", index=False)
    assert len(table(run("predict m new.csv"))) == 800
    found = run(line, "--time", "year", "--drop", "year", "--group", "person").json
    assert (found["split"]["column"], found["test_rows"]) == ("year", 200)
    assert list(found["columns"]) == ["person", "x"]
    assert found["split"]["unseen_groups"]["column"] == "person"


def test_splits_that_cannot_be_made_are_refused(run, people):
    line = f"train {saved(people.assign(one='a'), False)} --target y"
    run(line, "--time", "person").refused("--time", "dates or numbers")
    run(line, "--group", "y").refused("target")
    run(line, "--group", "persn").refused("'person'")
    run(line, "--group", "one").refused("too few")


def test_a_plain_table_raises_no_alarm_and_a_sum_does(run, plants):
    found = run("train plants.csv --target price --json").json
    assert (found["split"]["kind"], found["warnings"]) == ("random", [])
    assert "unseen_groups" not in found["split"]
    saved(plants.assign(rest=plants.price - 100 * plants.height), False)
    (warning,) = run("train t.csv --target price --json").json["warnings"]
    assert warning.startswith("'height', 'rest' together")
    assert warning.endswith("--drop")


def test_thresholds(run, plants, trained):
    written = table(run("predict m.downslope plants.csv --threshold 0.95"))
    flagged = written.probability_tall >= 0.95
    assert (written.prediction == "tall").tolist() == flagged.tolist()
    found = run("evaluate m.downslope plants.csv --threshold 0.95 --json").json
    assert found["metrics"]["recall"] == metrics.recall_score(plants.kind == "tall", flagged) < 0.99
    assert found["by_class"]["tall"]["rows"] == (plants.kind == "tall").sum()
    written = table(run("predict m.downslope plants.csv --threshold 0.01 --positive low"))
    assert (written.prediction == "low").tolist() == (written.probability_low >= 0.01).tolist()
    run("predict m.downslope plants.csv --threshold 50").refused("--threshold", "0 to 1")
    run("predict m.downslope plants.csv --positive short").refused("low, tall")
    run("predict m.downslope plants.csv --interval 0.9").refused("numbers")
    run("train plants.csv --target soil --model s")
    run("evaluate s plants.csv --threshold 0.5").refused("3 classes", "--positive")


def test_intervals_and_reasons(run, plants, trained):
    run("train plants.csv --target price --drop kind --model p")
    written = table(run("predict p plants.csv --interval 0.8 --explain 2"))
    inside = plants.price.between(written.lower, written.upper).mean()
    found = run("evaluate p plants.csv --interval 0.8 --json").json
    assert found["intervals"][0]["covered"] == inside > 0.65
    total = written.baseline + written.filter(like="contribution").sum(axis=1)
    np.testing.assert_allclose(total, written.prediction, rtol=1e-6)
    assert set(written.reason_1) == {"height", "watered", "soil"}
    written = table(run("predict m.downslope plants.csv --explain 9"))
    assert set(written.explained) == {"probability_tall"}
    total = written.baseline + written.filter(like="contribution").sum(axis=1)
    np.testing.assert_allclose(total, written.probability_tall, atol=1e-6)
    run("predict p plants.csv --interval 90").refused("--interval", "0.9")
    run("predict p plants.csv --threshold 0.5").refused("--threshold", "numbers")
    line = "main('predict p plants.csv --interval 0.8 --explain 2 -o o.csv'.split())"
    script = (
        f"import sys; from downslope.cli import main; sys.exit({line} or 'sklearn' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_note_counts_each_row_once(run, plants):
    run("train plants.csv --target price --drop kind --model p")
    plants[:2].assign(soil="chalk").to_csv("new.csv", index=False)
    plain = run("predict p new.csv").err
    assert plain.endswith("rows 2, 3\n")
    assert run("predict p new.csv --interval 0.8 --explain 2").err == plain
    assert "rows 2, 3\n" in run("evaluate p new.csv --interval 0.8").out


def test_reasons_for_images(run, rng):
    images, y = rng.integers(40, size=(120, 12, 12), dtype=np.uint8), np.arange(120) % 2
    images[y == 1, :4, :4] = 255
    np.savez("a.npz", X=images, y=y)
    run("train a.npz --model m --no-flip")
    written = table(run("predict m a.npz --explain 1 --pictures why"))
    assert set(written.reason_1) == {"top left"}
    assert Path(written.picture[119]).read_bytes().startswith(b"\x89PNG")
    run("predict m a.npz --explain 1 --pictures why").refused("empty folder")


@pytest.mark.parametrize("form", ["csv", "npz"])
@pytest.mark.parametrize("task", ["multilabel", "soft", "outputs"])
def test_evaluate_takes_every_estimator(run, rng, task, form):
    X = rng.normal(size=(200, 2))
    y = {"multilabel": (X > 0) * 1, "soft": ds.softmax(X), "outputs": X * 2}[task]
    kind = ds.MLPRegressor if task == "outputs" else ds.MLPClassifier
    model = kind(**TINY, **{"soft_labels": True} if task == "soft" else {}).fit(X, y)
    model.save("m")
    np.savez("t.npz", X=X, y=y)
    pd.DataFrame(np.c_[y, X], columns=list("abuv")).to_csv("t.csv", index=False)
    found = run(f"evaluate m t.{form} --json" + " --target a,b" * (form == "csv")).json["metrics"]
    if task == "outputs":
        assert found["mae"] == pytest.approx(abs(model.predict(X) - y).mean(), rel=1e-4)
    elif task == "soft":
        assert found["accuracy"] == model.score(X, y)
    else:
        assert found["roc_auc"] == pytest.approx(metrics.roc_auc_score(y, model.predict_proba(X)))


def test_evaluate_takes_a_bare_network(run, rng):
    X, y = rng.normal(size=(200, 2)), rng.integers(3, size=200)
    np.savez("t.npz", X=X, y=y)
    pd.DataFrame(X, columns=["u", "v"]).assign(y=y).to_csv("t.csv", index=False)
    (network := ds.Network([2, 5, 3], random_state=0)).save("n")
    for data in ("t.npz", "t.csv --target y"):
        found = run(f"evaluate n {data} --json").json["metrics"]
        assert found["cross_entropy"] == pytest.approx(metrics.log_loss(y, ds.softmax(network(X))))
    (network := ds.Network([2, 1], random_state=0)).save("n")
    found = run("evaluate n t.npz --json").json["metrics"]
    assert found["mae"] == pytest.approx(abs(network(X)[:, 0] - y).mean())
    np.testing.assert_allclose(table(run("predict n t.npz")), network(X), atol=1e-6)
