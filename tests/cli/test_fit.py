"""`downslope fit`, against SciPy and closed forms."""

import unicodedata

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize, stats

import downslope as ds
from downslope.workflow.formula import read_formula

ENZYME = "rate ~ Vm * conc / (K + conc)"


def saturating(conc, Vm, K):
    return Vm * conc / (K + conc)


@pytest.fixture
def enzyme(tmp_path):
    random = np.random.default_rng(0)
    conc = np.tile(np.geomspace(0.02, 2, 12), 2)
    frame = pd.DataFrame({"conc": conc, "sd": random.uniform(3, 6, 24).round(1)})
    frame["state"] = np.repeat(["treated", "plain"], 12)
    frame["rate"] = saturating(conc, np.repeat([210, 160], 12), 0.06) + random.normal(0, frame.sd)
    frame.to_csv(tmp_path / "d.csv", index=False)
    return frame


def by_scipy(frame, **options):
    found, covariance = optimize.curve_fit(
        saturating, frame.conc, frame.rate, [200, 0.1], **options
    )
    return found, np.sqrt(np.diag(covariance))


def agrees(figures, expected, at=()):
    found = [[np.array(v)[at] for v in figures[key].values()] for key in ("x", "standard_errors")]
    return np.allclose(found, expected, rtol=2e-4)


def test_estimates_are_scipys_and_intervals_are_pythons(run, enzyme):
    figures = run("fit d.csv --json", ENZYME).json
    assert figures["status"] == "converged"
    assert agrees(figures, by_scipy(enzyme))
    fit = ds.curve_fit(saturating, enzyme.conc, enzyme.rate)
    assert figures["intervals"]["K"] == pytest.approx(fit.interval("K"), rel=1e-5)
    text = run("fit d.csv", ENZYME).out
    assert "95% interval" in text
    assert "Parameters    Vm, K" in text


def test_a_line_has_students_interval(run, enzyme):
    line = stats.linregress(np.log(enzyme.conc), np.log(enzyme.rate))
    figures = run("fit d.csv --json --level 0.9", "log(rate) = a + b * ln(conc)").json
    half = stats.t.ppf(0.95, 22) * line.stderr
    assert figures["intervals"]["b"] == pytest.approx([line.slope - half, line.slope + half], 1e-4)


@pytest.mark.parametrize("is_absolute", [True, False])
def test_sigma(run, enzyme, is_absolute):
    figures = run("fit d.csv --json --sigma sd" + " --relative-sigma" * (not is_absolute), ENZYME)
    assert agrees(figures.json, by_scipy(enzyme, sigma=enzyme.sd, absolute_sigma=is_absolute))


def test_groups(run, enzyme, tmp_path):
    figures = run("fit d.csv --json --by state -o out.csv", ENZYME).json
    assert figures["groups"] == ["plain", "treated"]
    assert figures["status"] == ["converged"] * 2
    for at, (_, rows) in enumerate(enzyme.groupby("state")):
        assert agrees(figures, by_scipy(rows), at)
    written = pd.read_csv(tmp_path / "out.csv")
    assert np.allclose(written[["K_lower", "K_upper"]], figures["intervals"]["K"])


def test_shared_parameters(run, enzyme):
    figures = run("fit d.csv --json --by state --shared K", ENZYME).json
    is_treated = enzyme.state == "treated"
    expected = optimize.curve_fit(
        lambda c, a, b, K: saturating(c, np.where(is_treated, b, a), K), enzyme.conc, enzyme.rate
    )[0]
    assert [*figures["x"]["Vm"], figures["x"]["K"]] == pytest.approx(expected, rel=1e-4)
    assert np.shape(figures["intervals"]["Vm"]) == (2, 2)
    assert "Vm[treated]" in run("fit d.csv --by state --shared K", ENZYME).out


def test_many_groups_are_in_numeric_order_and_get_no_intervals(run, tmp_path):
    well, x = np.divmod(np.arange(300 * 5), 5)
    y = well * x + np.random.default_rng(0).normal(0, 0.01, len(x))
    pd.DataFrame({"well": well, "x": x, "y": y}).to_csv(tmp_path / "d.csv", index=False)
    figures = run("fit d.csv --json --by well", "y ~ a * x + b").json
    assert figures["groups"] == [*range(300)]
    assert figures["x"]["a"] == pytest.approx(range(300), abs=0.02)
    assert figures["intervals"] is None
    assert "--output" in figures["notes"][0]


def test_starts_bounds_and_fixed_parameters(run, enzyme):
    figures = run("fit d.csv --json --start K=0.1 --start Vm=100 --fixed K --upper Vm=150", ENZYME)
    assert figures.json["x"] == {"Vm": 150, "K": 0.1}
    assert figures.json["standard_errors"] == {"Vm": None, "K": 0}


@pytest.mark.parametrize(
    ("header", "formula"),
    [
        ("기질 농도,반응 속도", "반응 속도 ~ 최대 * 기질 농도 / (반 + 기질 농도)"),
        ("농도,속도", unicodedata.normalize("NFD", "속도 ～ 최대＊농도／（반＋농도）")),
        ("[S] (mM),v (nmol/s)", "v (nmol/s) ~ Vm * [S] (mM) / (K + [S] (mM))"),
        ("T-cell count,2020", "`2020` ~ Vm*T-cell count/(K+`t-cell count`)"),
        ("in,lambda", "lambda ~ if / (1 + else / in)"),
    ],
)
def test_columns_may_have_any_name(run, enzyme, tmp_path, header, formula):
    rows = enzyme[["conc", "rate"]].to_csv(index=False, header=False)
    (tmp_path / "d.csv").write_text(f"{header}\n{rows}", "utf-8")
    assert agrees(run("fit d.csv --json --header-row 1", formula).json, by_scipy(enzyme))


def test_other_formats_and_gaps(run, enzyme, tmp_path):
    enzyme.loc[3, "rate"] = enzyme.loc[7, "conc"] = enzyme.loc[9, "sd"] = None
    enzyme.to_parquet(tmp_path / "d.parquet")
    enzyme.to_csv(tmp_path / "d.csv", sep=";", decimal=",", index=False)
    for name in ("d.parquet", "d.csv"):
        figures = run(f"fit {name} --json", ENZYME).json
        assert agrees(figures, by_scipy(enzyme.drop([3, 7])))
        assert "left out 2 rows with a gap" in figures["notes"][-1]


def test_dates_are_days_and_several_predictors_are_drawn(run, plants, tmp_path):
    figures = run("fit plants.csv --json --plot f.svg", "price ~ a + b*height + c*day + d*watered")
    X = np.c_[np.ones(300), plants.height, np.arange(300), plants.watered == "Yes"]
    assert [*figures.json["x"].values()] == pytest.approx(np.linalg.lstsq(X, plants.price)[0], 1e-5)
    assert "days since 2024-01-01" in figures.json["notes"][0]
    assert "fitted value" in (tmp_path / "f.svg").read_text()


@pytest.mark.parametrize("options", ["", "--by state", "--by state --shared K --sigma sd"])
def test_plot(run, enzyme, tmp_path, options):
    assert run(f"fit d.csv --plot f.png {options}", ENZYME).status == 0
    assert (tmp_path / "f.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("formula", "words"),
    [
        ("rate ~ Vm * conc / (K + cnoc)", "did you mean 'conc'"),
        ("rate ~ Vm * conc / (K + Conc)", "did you mean 'conc'"),
        ("rate ~ Vm * conc / (K + concc)", "did you mean 'conc'"),
        ("rate ~ a * conc + b * SD", "did you mean 'sd'"),
        ("rate ~ a * sd + b * con", "did you mean 'conc'"),
        ("Rate ~ a * conc", "did you mean 'rate'"),
        ("speed ~ a * conc", "no column 'speed'"),
        ("rate ~ a * x", "none of the columns"),
        ("rate ~ 2 * conc", "nothing is left to fit"),
        ("a * conc", "one ~"),
        ("rate ~ ", "cannot read"),
        ("rate ~ 2conc + a", "each product has its *"),
        ("rate ~ a * (conc", "brackets"),
        ("rate ~ a(conc + 1)", "no function"),
        ("rate ~ a * exp(conc, 2)", "one value"),
        ("rate ~ a * e^(-k * conc)", "exp(x)"),
        ("rate ~ a * conc² + b * conc", "'²'"),
        ("rate ~ a * state", "holds text"),
        ("log(rate - 100) ~ a * conc", "no finite value in row 2"),
        ("rate ~ a * conc + open('made', 'w')", "no function"),
        ("rate ~ a * conc[0]", "cannot have '['"),
        ("rate ~ a * conc" + " + 1" * 400, "400 names"),
        ("rate ~ a * conc * 9^9^9^9", "not finite"),
    ],
)
def test_a_wrong_formula_is_refused(run, enzyme, formula, words):
    run("fit d.csv", formula).refused(words)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--start k=1", "not in the formula"),
        ("--start conc=1", "is a column"),
        ("--start 0.1", "--start cannot be"),
        ("--start balanced", "--start cannot be"),
        ("--fixed K", "--start"),
        ("--shared K", "--by"),
        ("--by stat", "did you mean 'state'"),
        ("--level 95", "--level"),
        ("--plot d.txt", ".png"),
        ("--output d.csv", "overwrite an input"),
    ],
)
def test_a_wrong_option_is_refused(run, enzyme, options, words):
    run(f"fit d.csv {options}", ENZYME).refused(words)


def test_a_fit_that_fails_says_so_in_its_status(run, enzyme):
    result = run("fit d.csv --json", "rate ~ 0 * a + conc")
    assert result.json["status"] == "flat"
    result.refused("could not be fitted")


def test_a_name_that_is_like_no_column_is_caught_if_it_is_redundant(run, enzyme):
    figures = run("fit d.csv --json", "rate ~ Vm * conc / (K + conc) + b * temperature").json
    assert "misspelt column" in figures["warnings"][0]


@pytest.mark.parametrize(
    "right", ["A * exp(-t / T)", "a * (t - t0)", "dose / (dose50 + dose)", "b_dose * dose"]
)
def test_usual_parameters_are_not_taken_for_columns(right):
    assert read_formula(f"y ~ {right}", ["y", "t", "dose"], ())[1].parameters


@pytest.mark.parametrize(
    "right", ["-" * 390 + "a * x", "a" + "^1" * 195 + " * x", "a*x" + "+0" * 195]
)
def test_the_longest_formulas_are_read(right):
    assert read_formula(f"y ~ {right}", ["x", "y"], ())[1].evaluate({"a": 2, "x": 3}) == 6


_TERMS = st.recursive(
    st.sampled_from(["a", "x", "2.", ".5", "1e-1", "pi"]),
    lambda inner: st.one_of(
        st.tuples(inner, st.sampled_from(["+", " - ", "*", "/", "^", " ** "]), inner).map("".join),
        st.tuples(st.sampled_from(["-", "sin", "exp", ""]), inner).map("{0[0]}({0[1]})".format),
        inner.map("-{}".format),
    ),
    max_leaves=8,
)


@settings(derandomize=True, max_examples=200, deadline=None, database=None)
@given(_TERMS)
def test_a_formula_means_what_python_would(term):
    values, text = {"a": np.float64(1.3), "x": np.float64(0.7)}, f"a * x + {term}"
    source = text.replace("^", "**")
    for number in ("2.", ".5", "1e-1"):
        source = source.replace(number, f"float64({number})")
    with np.errstate(all="ignore"):
        expected = eval(source, vars(np) | values | {"pi": np.float64(np.pi)})
        found = read_formula(f"y ~ {text}", ["x", "y"], ())[1].evaluate(values)
    np.testing.assert_equal(found, expected)


def test_a_slip_in_hangul_is_no_parameter():
    with pytest.raises(ds.InputError, match="did you mean '농도'"):
        read_formula("속도 ~ 최대 * 농도 / (반 + 농돈)", ["농도", "속도"], ())
