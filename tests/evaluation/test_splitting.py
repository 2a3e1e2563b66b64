import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

import downslope as ds
from downslope.data.tables import read_table
from downslope.data.targets import Target, TargetValues
from downslope.evaluation.leaks import leaks
from downslope.evaluation.splitting.folds import SplitKeys, Splitter, StreamSplitter
from downslope.evaluation.splitting.repeats import copies
from downslope.network.rows import Rows
from downslope.workflow.batches import Batch
from downslope.workflow.splitting import SplitRule, held_out

TINY = {"hidden_layer_sizes": 4, "max_iter": 1, "n_networks": 1, "random_state": 0}
DAYS = pd.date_range("2020-01-01", periods=600)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    st.integers(0, 999), st.integers(30, 200), st.sampled_from(SplitKeys._fields), st.integers(2, 5)
)
def test_folds_never_cut_a_unit(seed, rows, kind, count):
    rng = np.random.default_rng(seed)
    units, usable = rng.integers(20, size=rows), rng.random(rows) < 0.9
    folds = Splitter(usable, None, SplitKeys(**{kind: units.astype(float)}), seed)
    parts = folds.partition(count)
    for training, held in [*parts, *(folds.stretch(k, rows // 5) for k in range(7))]:
        assert len(held)
        assert usable[np.r_[training, held]].all()
        assert set(units[training]).isdisjoint(units[held])
    scored = np.sort(np.concatenate([held for _, held in parts]))
    if kind == "time":
        assert all(units[training].max() < units[held].min() for training, held in parts)
    else:
        assert scored.tolist() == np.flatnonzero(usable).tolist()


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("kind", [None, "groups", "time"])
def test_every_class_stays_in_training(seed, kind):
    y = np.repeat(np.arange(6), [99, 1, 1, 2, 50, 1])
    ties = SplitKeys(**{kind: np.arange(len(y)) // 2.0} if kind else {})
    rows = Batch(y, TargetValues(Target.of_labels("y", "abcdef"), y), np.arange(len(y)))
    held = held_out(rows, ties, 0.5, seed)
    assert set(y[~held]) == set(y)
    assert kind or abs(np.count_nonzero(y[held] == 4) - 25) <= 1
    for fold in Splitter(np.ones(len(y), bool), y, ties, seed).partition(3):
        assert set(y[fold.training]) == set(y)


@pytest.mark.parametrize("form", ["numbers", "wide", "bits", "sparse"])
def test_copies_are_found(rng, form):
    X = rng.normal(size=(300, 3000 if form == "wide" else 12))
    X[X > 2] = np.nan if form == "numbers" else 0
    source = rng.permutation(np.r_[np.arange(300).repeat(2), np.arange(100)])
    X = (np.c_[X, X**2 - 1] > 0)[source] if form == "bits" else X[source]
    if form == "sparse":
        X = sparse.csr_array(X * (X < 0.5))
        X = Rows(np.empty((700, 0)), (X.indptr, X.indices, X.data, 12))
    found = copies(X, rng.integers(2, size=300)[source])
    assert (found[:, None] == found).tolist() == (source[:, None] == source).tolist()


def test_rows_that_are_equal_by_chance_are_no_copies(rng):
    X = rng.integers(5, size=(2000, 3))
    assert copies(X, X.sum(axis=1) % 2) is None
    products = rng.normal(size=(200, 3))[rng.integers(200, size=2000)]
    assert copies(products, rng.integers(2, size=2000)) is None


def rule_for(by_class=False, **columns):
    X = read_table(pd.DataFrame(columns), target="y").columns
    y = X.values["y"]
    return SplitRule().completed(X.features(), y.astype(int) if by_class else y, by_class)


def test_neighbours_in_time_are_noticed(rng):
    x, walk, order = rng.normal(size=600), rng.normal(size=600).cumsum(), rng.permutation(600)
    assert rule_for(when=DAYS, x=x, y=walk).time == "when"
    assert rule_for(when=DAYS[order], x=x, y=walk[order]).time == "when"
    assert rule_for(when=DAYS[::-1], x=x, y=walk + 20 * x).time == "when"
    assert rule_for(timestamp=1.6e9 + np.arange(600) * 60.5, x=x, y=walk).time == "timestamp"
    assert rule_for(True, when=DAYS, x=x, y=walk > np.median(walk)).time == "when"
    shops = {"shop": np.tile(list("abcdef"), 600), "y": rng.normal(size=(600, 6)).cumsum(0).ravel()}
    assert rule_for(when=DAYS.repeat(6), **shops).time == "when"


@pytest.mark.parametrize("seed", range(5))
def test_dates_and_codes_that_tell_nothing_raise_no_alarm(seed):
    rng = np.random.default_rng(seed)
    x, noise, order = *rng.normal(size=(2, 600)), rng.permutation(600)
    people = [f"p{k}" for k in rng.integers(100, size=600)]
    assert rule_for(when=DAYS, person=people, x=x, y=x + noise) == SplitRule()
    assert rule_for(bought=DAYS[order], x=x, y=order / 100 + noise / 3) == SplitRule()
    kinds = rng.integers(5, size=600)
    assert rule_for(kind=np.array(list("abcde"))[kinds], x=x, y=kinds + noise) == SplitRule()


@pytest.mark.parametrize(("name", "spelled"), [("nr", "{}"), ("who", "p{}x"), ("환자", "{}")])
def test_repeated_people_are_noticed(rng, name, spelled):
    person, x = np.arange(120).repeat(8), rng.normal(size=960)
    y = x + rng.normal(size=120)[person] + rng.normal(size=960)
    year, who = 1980 + np.arange(960) % 8, [spelled.format(3 * k + 13) for k in person]
    assert rule_for(**{name: who}, year=year, x=x, y=y) == SplitRule(also_unseen=name)


def found_leaks(y, classes=0, **columns):
    return leaks(read_table(pd.DataFrame(columns)).columns, np.asarray(y), classes)


def test_leaks_through_several_columns_are_named(rng):
    a, b, c, d, other = rng.gamma(2, 20, size=(5, 800)).round(2) + 1
    columns = {"a": a, "other": other, "b": b, "c": c, "d": d}
    assert found_leaks(a + b + c + d, **columns) == [["a", "b", "c", "d"]]
    assert found_leaks((a * b).round(2), **columns) == [["a", "b"]]
    assert found_leaks(a / c, **columns) == [["a", "c"]]
    assert found_leaks(b, start=1e4 * a, end=1e4 * a + b, other=other) == [["start", "end"]]
    assert found_leaks(np.where(np.arange(800) % 100, a + b, d), **columns) == [["a", "b"]]
    gappy = columns | {"a": np.where(np.arange(800) % 10, a, np.nan)}
    assert found_leaks(a + b, **gappy) == [["a", "b"]]
    assert found_leaks((a > d).astype(int), 2, **columns) == [["a", "d"]]
    first, second = rng.choice(list("xyz"), (2, 800))
    assert found_leaks((first == second).astype(int), 2, p=first, q=second, a=a) == [["p", "q"]]


def test_a_strong_relation_is_no_leak(rng):
    a, b = rng.normal(size=(2, 800))
    assert found_leaks(a + b + rng.normal(0, 0.05, 800), a=a, b=b) == []
    assert found_leaks(np.where(a > 2.2, b, 0), a=a, b=b) == []


def validation_rows(X, y, stream=False, **ties):
    seen = []

    def spy(estimator, X, y):
        seen.append(X)
        return 0.0

    model = ds.MLPRegressor(**TINY, scoring=spy)
    if stream:
        batches = [(X[at : at + 100], y[at : at + 100]) for at in range(0, len(X), 100)]
        model.fit_stream(batches, rows=len(X), sample=(X, y), **ties)
    else:
        model.fit(X, y, **ties)
    return seen[-1]


@pytest.mark.parametrize("stream", [False, True])
def test_the_estimators_validate_by_the_same_rules(rng, stream):
    X = np.c_[rng.permutation(600), np.arange(600) % 60, rng.normal(size=600)]
    y = rng.normal(size=600)

    def column(at):
        return (lambda X: X[:, at]) if stream else X[:, at]

    latest = validation_rows(X, y, stream, time=column(0))[:, 0]
    assert sorted(latest) == list(range(600 - len(latest), 600))
    groups = validation_rows(X, y, stream, groups=column(1))[:, 1]
    assert set(np.unique(groups, return_counts=True)[1]) == {10}
    repeated = validation_rows(np.tile(X[:200], (3, 1)), np.tile(y[:200], 3), stream)[:, 0]
    assert set(np.unique(repeated, return_counts=True)[1]) == {3}


def test_fit_takes_a_record_in_time_order_for_one(rng):
    X, y = pd.DataFrame({"when": DAYS}), rng.normal(size=600).cumsum()
    held = validation_rows(X, y).when
    assert held.min() == DAYS[-len(held)]
    shuffled = X.sample(frac=1, random_state=0)
    assert validation_rows(shuffled, y[shuffled.index]).when.min() < DAYS[100]
    for time in (shuffled.when.dt.strftime("%d/%m/%Y"), shuffled.when.dt.tz_localize("UTC")):
        assert validation_rows(shuffled, y, time=time).when.min() == held.min()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"groups": [1, 2]}, "one value for each of the 60 rows"),
        ({"groups": [1] * 60}, "two or more"),
        ({"time": "when"}, r"time=X\[column\]"),
        ({"time": ["soon", "late"] * 30}, "dates or numbers"),
        ({"time": range(60), "X_val": [[0.0]], "y_val": [0.0]}, "X_val"),
    ],
)
def test_bad_groups_and_times_are_refused(rng, arguments, words):
    with pytest.raises(ValueError, match=words):
        ds.MLPRegressor(**TINY).fit(rng.normal(size=(60, 1)), rng.normal(size=60), **arguments)


def test_a_stream_holds_out_its_share():
    numbers = np.arange(20_000)
    held = StreamSplitter(SplitKeys(), 0.2, 0).holds(None, numbers, SplitKeys())
    assert held.mean() == pytest.approx(0.2, abs=0.01)
    assert abs(np.corrcoef(held[1:], held[:-1])[0, 1]) < 0.03
