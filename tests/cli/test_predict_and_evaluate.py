import io
import re
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.special import huber
from sklearn import metrics

import downslope as ds
from downslope.cli.writers import as_plain_text

TINY = {"max_iter": 5, "hidden_layer_sizes": 8, "n_networks": 1, "random_state": 0}


def frame(result):
    assert result.status == 0, result.err
    return pd.read_csv(io.StringIO(result.out))


def test_columns_go_by_name_and_rows_keep_their_order(run, plants, trained):
    plants[::-1][["soil", "price", "day", "watered", "height"]].to_csv("new.csv", index=False)
    forward = frame(run("predict m.downslope plants.csv"))
    backward = frame(run("predict m.downslope new.csv --keep-columns"))[::-1]
    assert [*backward.columns[5:]] == ["prediction", "probability_low", "probability_tall"]
    assert backward.price.tolist() == plants.price.tolist()
    np.testing.assert_allclose(backward.probability_low, forward.probability_low, atol=1e-6)


def test_refusals(run, plants, trained):
    plants.drop(columns=["soil", "day"]).to_csv("few.csv", index=False)
    Path("out.csv").write_text("earlier")
    run("predict m.downslope few.csv -o out.csv").refused("'soil'", "'day'")
    assert Path("out.csv").read_text() == "earlier"
    Path("link.csv").symlink_to("plants.csv")
    run("predict m.downslope plants.csv -o link.csv").refused("overwrite")
    run("predict plants.csv plants.csv").refused("plants.csv")
    run("predict absent plants.csv").refused("absent")
    plants.assign(kind="odd").to_csv("odd.csv", index=False)
    run("evaluate m.downslope odd.csv").refused("'odd'", "low, tall")


def test_a_command_line_model_works_on_pandas(run, plants):
    plants.assign(soil=" " + plants.soil, kind=plants.kind == "low").to_csv("p.csv", index=False)
    run("train p.csv --target kind --model m")
    model, table = ds.load("m"), pd.read_csv("p.csv")
    written = frame(run("predict m p.csv"))
    np.testing.assert_allclose(model.predict_proba(table), written.iloc[:, 1:], atol=1e-6)
    assert (
        model.score(table, table.kind) == run("evaluate m p.csv --json").json["metrics"]["accuracy"]
    )


def test_a_python_model_works_on_the_command_line(run, plants):
    plants["soil"] = plants.soil.replace({"clay": " ?", "sand": " sand"})
    plants.to_csv("p.csv", index=False)
    X = plants.drop(columns="kind").assign(day=pd.to_datetime(plants.day, utc=True))
    model = ds.MLPClassifier(**TINY).fit(X, plants.kind)
    model.save("m")
    chances = model.predict_proba(X)
    np.testing.assert_allclose(frame(run("predict m p.csv")).iloc[:, 1:], chances, atol=1e-6)
    run("evaluate m p.csv").refused("--target")
    assert run("evaluate m p.csv --target kind --json").json["metrics"] == pytest.approx(
        {
            "accuracy": model.score(X, plants.kind),
            "cross_entropy": metrics.log_loss(plants.kind, chances),
            "roc_auc": metrics.roc_auc_score(plants.kind, chances[:, 1]),
            "average_precision": metrics.average_precision_score(
                plants.kind, chances[:, 1], pos_label="tall"
            ),
        }
    )


def test_a_model_of_an_array_takes_columns_by_position(run, plants):
    X = plants[["height"]].to_numpy()
    model = ds.MLPRegressor(**TINY).fit(X, plants.price)
    model.save("m")
    plants[["price", "height"]].to_csv("two.csv", index=False)
    found = run("evaluate m two.csv --target price --json").json["metrics"]
    assert found["r2"] == pytest.approx(model.score(X, plants.price), abs=1e-5)
    run("predict m two.csv").refused("1 unnamed")


@pytest.mark.parametrize(
    ("low", "tall", "written"), [("-1", "+1", {"-1", "+1"}), ("=A1", "낮음", {"'=A1", "낮음"})]
)
def test_labels_keep_their_spelling_but_never_run(run, plants, low, tall, written):
    plants.assign(kind=plants.kind.map({"low": low, "tall": tall})).to_csv("p.csv", index=False)
    run("train p.csv --target kind --model m")
    run("predict m p.csv -o out.csv")
    assert set(pd.read_csv("out.csv", dtype=str).prediction) == written
    direct = run("evaluate m p.csv --json").json["metrics"]
    for columns in ("", "--predicted prediction"):
        again = run(f"evaluate out.csv p.csv --target kind {columns} --json").json["metrics"]
        assert again["accuracy"] == direct["accuracy"]


def test_formulas_become_text_and_numbers_do_not():
    risky = ["=1+1", "+cmd|x", "-2+3", "@SUM(A1)", " =A1", "\t1"]
    plain = ["-1", "+1", "-1,5", "-1e-3", "-5%", "-", "a=b", None]
    assert as_plain_text(pl.Series(risky + plain)).to_list() == ["'" + r for r in risky] + plain


def test_scores_predictions_made_elsewhere(run):
    rng = np.random.default_rng(0)
    y, guess, p = rng.normal(size=50), rng.normal(size=50), rng.dirichlet([1, 1, 1], 50)
    label, yes = rng.integers(3, size=50), rng.integers(2, size=50)
    columns = {"y": y, "guess": guess, "label": label, "yes": yes, "hard": p.argmax(axis=1)}
    pd.DataFrame(columns | {f"p{k}": p[:, k] for k in range(3)}).to_csv("s.csv", index=False)
    logistic = metrics.log_loss(yes, 1 / (1 + np.exp(-guess)))
    for target, predicted, loss, name, expected in [
        ("y", "guess", "huber", "huber", huber(1, y - guess).mean()),
        ("y", "guess", "sum_squared_error", "sum_squared_error", ((y - guess) ** 2).mean() / 2),
        ("y", "guess", None, "r2", metrics.r2_score(y, guess)),
        ("label", "p2,p0,p1", "kl_divergence", "kl_divergence", metrics.log_loss(label, p)),
        ("label", "hard", None, "accuracy", (label == p.argmax(axis=1)).mean()),
        ("yes", "p0", None, "cross_entropy", metrics.log_loss(yes, p[:, 0])),
        ("yes", "p0", "mean_squared_error", "mean_squared_error", ((yes - p[:, 0]) ** 2).mean()),
        ("yes", "guess", "sigmoid_cross_entropy", "sigmoid_cross_entropy", logistic),
        ("yes", "guess", "softmax_cross_entropy", "softmax_cross_entropy", logistic),
    ]:
        line = f"evaluate s.csv --target {target} --predicted {predicted} --json"
        found = run(line + f" --loss {loss}" * bool(loss)).json["metrics"]
        assert found[name] == pytest.approx(expected), (predicted, loss)
    run("evaluate s.csv --target yes --predicted guess --loss cross_entropy").refused("predictions")


def test_categories_match_despite_case_and_new_ones_are_noted(run, plants, trained):
    expected = run("predict m.downslope plants.csv").out.splitlines()
    plants.loc[:3, "soil"] = plants.soil[0].upper(), plants.soil[1] + ".", "loam", None
    plants.to_csv("new.csv", index=False)
    result = run("predict m.downslope new.csv")
    assert result.out.splitlines()[:3] == expected[:3]
    assert re.search(r"despite their spelling, such as .*: rows 2, 3\n", result.err)
    assert "has not learned, such as 'loam': row 4\n" in result.err
    assert "took rare spellings" in run("train new.csv --target kind").out
    scored = run("train plants.csv --test new.csv --target price --model p --json").json["metrics"]
    assert run("evaluate p new.csv --json").json["metrics"] == pytest.approx(scored)


def test_periods_are_kept_as_their_start(run, plants):
    plants.assign(day=pd.period_range("2000-01", periods=300, freq="M")).to_parquet("p.parquet")
    run("train p.parquet --target kind --model m")
    assert frame(run("predict m p.parquet --keep-columns")).day[1] == "2000-02-01 00:00:00"
