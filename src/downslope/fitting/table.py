"""A fit in words and as a table."""

import math
from collections.abc import Iterable
from itertools import combinations
from typing import Any, Literal, Protocol, Self

import numpy as np
from rich.cells import cell_len
from scipy.special import chdtr, chdtrc

from downslope._checks import Array
from downslope.derivatives.vectors import largest
from downslope.problem.parameters import Parameters, flatten
from downslope.verification.asymptotes import has_escaped
from downslope.verification.criterion import Criterion, Optimum

FitStatus = Literal["converged", "diverged", "flat", "stuck", "max_evaluations"]

_SENTENCES: dict[FitStatus, str] = {
    "converged": "The fit reached an optimum in {calls:,} calls.",
    "diverged": "The fit has no optimum in this direction: it only levels off as {undetermined} run"
    " away, as with separable classes or a model that saturates. Try another start, bounds, a"
    " penalty or a simpler model.",
    "flat": "No parameter changes the fit here. Start nearer to the data, and check that the"
    " function uses its argument.",
    "stuck": "No optimum could be verified in {calls:,} calls, so there are no errors. The function"
    " may have a kink or noise here, or level off without end; the best point is kept.",
    "max_evaluations": "No optimum was verified within {calls:,} calls; the best point is kept."
    " Raise max_evaluations.",
}
_IMPLAUSIBLE = 1e-3  # the chance of so large or small a χ² below which it is pointed out
_MOST_IN_MATRIX = 8  # Correlations print as a matrix up to this many parameters,
_MOST_PAIRS = 10  # and beyond that as the strongest pairs.
_ERROR_DIGITS = 3  # An estimate has as many decimals as its error,
_LEAST_DIGITS = 6  # and at least this many digits.


class Tabulated(Protocol):
    """The parts of a `FitResult` that are shown."""

    x: Any
    standard_errors: Any
    correlation: Array
    names: list[Any]
    undetermined: list[Any]
    at_bound: list[Any]
    status: FitStatus
    message: str
    evaluations: int
    value: float
    log_likelihood: float
    chi_square: float
    degrees_of_freedom: float
    aic: float
    bic: float

    def interval(self, name: Any, level: float) -> tuple[float, float]: ...


class Table(str):
    """A printed table that is also its columns: `to_pandas()`, `to_polars()` or `columns`."""

    columns: dict[str, Any]

    @classmethod
    def of(cls, text: str, columns: dict[str, Any]) -> Self:
        table = cls(text)
        table.columns = columns
        return table

    def to_pandas(self) -> Any:
        import pandas as pd

        return pd.DataFrame(self.columns)

    def to_polars(self) -> Any:
        import polars as pl

        return pl.DataFrame({name: np.asarray(c).tolist() for name, c in self.columns.items()})


def status_of(criterion: Criterion, optimum: Optimum) -> FitStatus:
    x, start = optimum.x, criterion.parameters.start
    if optimum.kind == "max_evaluations":
        return "max_evaluations"
    if optimum.kind in ("asymptote", "unbounded"):
        return "diverged"
    if optimum.kind == "flat":
        return "flat" if np.array_equal(x, start) else "stuck" if optimum.is_noisy else "diverged"
    if optimum.information:
        return "converged"
    return "diverged" if largest(x) > largest(start) and has_escaped(criterion, x) else "stuck"


def explain(fit: Tabulated, criterion: Criterion, optimum: Optimum) -> str:
    undetermined, at_bound = optimum.undetermined, optimum.at_bound
    listed = criterion.parameters.listed
    sentences = [
        _SENTENCES[fit.status].format(calls=fit.evaluations, undetermined=listed(undetermined))
    ]
    if fit.status == "diverged" and not undetermined.any():
        sentences = [
            "The function keeps falling as the parameters run away. Check its sign, or add bounds."
        ]
    elif undetermined.sum() == 1:
        sentences[0] = sentences[0].replace(" run away", " runs away")
    is_noisy = optimum.is_noisy or optimum.floor > 0
    if undetermined.any() and fit.status == "converged" and not is_noisy:
        sentences.append(
            f"The data do not determine {listed(undetermined)}: other values fit as well."
        )
    if at_bound.any():
        sentences.append(f"On a bound, where only an interval is meaningful: {listed(at_bound)}.")
    if fit.status == "stuck" and optimum.obstacle:
        sentences.append(
            f"Just beyond, it raises {optimum.obstacle!r}; if that is no bug, add bounds."
        )
    if fit.status == "converged" and optimum.is_local:
        sentences.append("This optimum is local: elsewhere the function falls without an end.")
    is_drowned = optimum.information is not None and np.isnan(optimum.information.axes).any()
    if fit.status == "converged" and optimum.information and optimum.information.is_smoothed:
        sentences.append(
            "The function is jagged or has a kink, so the errors come from its trend and have a"
            " digit or two; for more, tighten any solver in it."
        )
    elif fit.status != "max_evaluations" and (is_drowned or is_noisy):
        sentences.append(
            "The function is noisy or jagged, which blurs or hides the errors; use float64 in it,"
            " and tighten any solver."
        )
    freedom = fit.degrees_of_freedom
    if freedom <= 0 and math.isnan(fit.chi_square):
        sentences.append("No points are left over to estimate the errors from; pass sigma=.")
    elif freedom > 0 and chdtrc(freedom, fit.chi_square) < _IMPLAUSIBLE:
        sentences.append("χ² is too large for chance: the model is wrong, or sigma is too small.")
    elif freedom > 0 and chdtr(freedom, fit.chi_square) < _IMPLAUSIBLE:
        sentences.append("χ² is too small for chance: sigma is too large, and so are the errors.")
    return " ".join(sentences)


def tabulate(
    fit: Tabulated, parameters: Parameters, labels: list[str], level: float | None
) -> Table:
    estimates, errors = flatten(fit.x), flatten(fit.standard_errors)
    rows = [headings(level)]
    columns = {"parameter": labels, "estimate": estimates, "standard_error": errors}
    if level is not None:
        columns["lower"], columns["upper"] = limits = np.array([estimates, estimates])
    for entry, name in enumerate(fit.names):
        ends: tuple[float, ...] = ()
        if level is not None and entry in parameters.free:
            limits[:, entry] = ends = fit.interval(name, level)
        estimate, error, interval = estimate_cells(estimates[entry], errors[entry], ends)
        if entry not in parameters.free:
            error = "fixed"
        elif name in fit.undetermined or name in fit.at_bound:
            error = "undetermined" if name in fit.undetermined else "at bound"
        rows.append([labels[entry], estimate, error, interval])
    known = np.flatnonzero(np.isfinite(errors) & (errors > 0)).tolist()
    parts = (
        f"{fit.status}: {fit.message}",
        aligned(rows),
        _correlations(fit, labels, known),
        _scores(fit),
    )
    return Table.of("\n\n".join(filter(None, parts)), columns)


def headings(level: float | None) -> list[str]:
    interval = "" if level is None else f"{100 * level:g}% interval"
    return ["parameter", "estimate", "standard error", interval]


def estimate_cells(estimate: float, error: float, ends: Iterable[float]) -> list[str]:
    """An estimate, its error and its interval, with the digits that the error makes meaningful."""
    digits = _digits(estimate, error)
    shown = "none" if math.isnan(error) else f"{error:#.{_ERROR_DIGITS}g}".rstrip(".")
    return [f"{estimate:.{digits}g}", shown, " to ".join(f"{end:.{digits}g}" for end in ends)]


def _digits(estimate: float, error: float) -> int:
    if not (estimate and 0 < error < math.inf):
        return _LEAST_DIGITS
    needed = math.floor(math.log10(abs(estimate))) - math.floor(math.log10(error)) + _ERROR_DIGITS
    return min(max(needed, _LEAST_DIGITS), np.finfo(float).precision)


def _correlations(fit: Tabulated, labels: list[str], known: list[int]) -> str:
    if len(known) < 2:
        return ""
    matrix = fit.correlation
    if len(known) <= _MOST_IN_MATRIX:
        rows = [[labels[i], *(f"{matrix[i, j]:z.3f}" for j in known if j < i)] for i in known[1:]]
        return aligned([["correlation", *(labels[j] for j in known[:-1])], *rows])
    pairs = sorted(combinations(known, 2), key=lambda pair: -abs(matrix[pair]))[:_MOST_PAIRS]
    rows = [[f"{labels[i]}, {labels[j]}", f"{matrix[i, j]:z.3f}"] for i, j in pairs]
    return aligned([["strongest correlations", ""], *rows])


def _scores(fit: Tabulated) -> str:
    scores = {"log-likelihood": fit.log_likelihood, "AIC": fit.aic, "BIC": fit.bic}
    if not math.isnan(fit.degrees_of_freedom):
        name = "sum of squares" if math.isnan(fit.chi_square) else "χ²"
        name = "loss" if math.isnan(fit.aic) else name
        scores = {name: fit.value, "degrees of freedom": fit.degrees_of_freedom, **scores}
    return ", ".join(
        f"{name} {value:.7g}" for name, value in scores.items() if not math.isnan(value)
    )


def aligned(rows: list[list[str]]) -> str:
    """Names to the left and numbers to the right. Hangul and kana are two cells wide."""
    widths = [max(cell_len(row[i]) for row in rows if i < len(row)) for i in range(len(rows[0]))]
    lines = []
    for name, *cells in rows:
        padded = [
            " " * (width - cell_len(cell)) + cell
            for cell, width in zip(cells, widths[1:], strict=False)
        ]
        lines.append("  ".join([name + " " * (widths[0] - cell_len(name)), *padded]).rstrip())
    return "\n".join(lines)
