"""`downslope fit`: a formula, fitted to the rows of a table."""

from collections.abc import Collection
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from downslope._checks import Array, InputError, number
from downslope.data.columns.cells import Coded
from downslope.data.columns.typed import Column, filled
from downslope.data.columns.values import has_fractions
from downslope.data.names import listed, resolve_column, tidy
from downslope.data.tables import Table, read_table
from downslope.fitting import CurveFit, CurveFits, curve_fit, table
from downslope.storage import replacing
from downslope.workflow.batches import unlabelled_note
from downslope.workflow.destinations import writing
from downslope.workflow.formula import Side, read_formula
from downslope.workflow.options import Fitting
from downslope.workflow.transcript import Transcript

_MOST_INTERVALS = 400  # Each takes a dozen more fits; these cover a plate of 96 dose responses.
_DAY = 86_400  # seconds
_PICTURES = (".png", ".svg", ".pdf", ".jpg", ".jpeg")


class _Rows(NamedTuple):
    """Those that have all the values that the fit needs."""

    x: Array  # the one predictor, or a row for each
    y: Array
    sigma: Array | None
    groups: Array | None


def fit_formula(data: str, formula: str, options: Fitting, transcript: Transcript) -> table.Table:
    """Fit, say what was found, draw it if asked, and return the estimates."""
    number(options.level, "`level`", above=0, below=1)
    if options.plot and options.plot.suffix.lower() not in _PICTURES:
        raise InputError(f"`plot` must end in one of {listed(_PICTURES)}")
    if options.shared and not options.by:
        raise InputError("`shared` ties parameters across groups, so it needs `by`")
    read = read_table(data, options.read_options())
    start, lower, upper = (
        {tidy(name): value for name, value in (given or {}).items()}
        for given in (options.start, options.lower, options.upper)
    )
    fixed, shared = ([*map(tidy, given)] for given in (options.fixed, options.shared))
    left, right = read_formula(formula, [*read.schema.kinds], start)
    _require_parameters([*start, *lower, *upper, *fixed, *shared], right)
    for name in set(fixed) - set(start):
        raise InputError(f"{name} is `fixed`, so give its value with `start`")
    transcript.note(*read.notes)
    rows = _rows(read, left, right, options, transcript)
    transcript.say("Data", f"{data}: {len(rows.y):,} rows", rows=len(rows.y))
    transcript.say("Columns", listed(columns := [*left.columns, *right.columns]), columns=columns)
    transcript.say("Parameters", listed(right.parameters))

    def model(x: Array, *parameters: Any) -> Any:
        values = [*(x if len(right.columns) > 1 else [x]), *parameters]
        return right.evaluate(dict(zip([*right.columns, *right.parameters], values, strict=True)))

    fit = curve_fit(
        model,
        rows.x,
        rows.y,
        {name: start.get(name) for name in right.parameters},
        rows.sigma,
        absolute_sigma=rows.sigma is not None and not options.relative_sigma,
        bounds={name: (lower.get(name), upper.get(name)) for name in right.parameters},
        fixed=fixed,
        by=rows.groups,
        shared=shared,
        progress=transcript.shows_progress,
    )
    estimates = _estimates(fit, options.level, transcript)
    transcript.show(estimates, **_figures(fit, estimates, options.level))
    if isinstance(fit, CurveFit) and fit.converged and fit.undetermined:
        transcript.say(
            "Warning",
            "some parameters are undetermined; is one a misspelt column, or a product without *?",
        )
    if options.plot:
        _draw(fit, left, right, options.level, options.plot)
        transcript.say("Plot", str(options.plot), plot=str(options.plot))
    if not np.any(fit.converged):
        transcript.close()
        raise InputError(f"the formula could not be fitted. {fit.message}")
    return estimates


def _require_parameters(names: Collection[str], right: Side) -> None:
    for name in names:
        if name not in right.parameters:
            what = "is a column" if name in right.columns else "is not in the formula"
            raise InputError(f"{name!r} {what}; the parameters are {listed(right.parameters)}")


def _rows(read: Table, left: Side, right: Side, options: Fitting, transcript: Transcript) -> _Rows:
    sigma, by = (n and resolve_column(n, [*read.schema.kinds]) for n in (options.sigma, options.by))
    numeric = dict.fromkeys([*left.columns, *right.columns, *filter(None, [sigma])])
    values = {name: _numbers(read.column(name), transcript) for name in numeric}
    needed = [*values.values(), *([read.column(by).values] if by else [])]
    is_whole = np.logical_and.reduce([*map(filled, needed)])
    if not is_whole.any():
        raise InputError(f"no row has a value in each of {listed([*values, *filter(None, [by])])}")
    transcript.note(*unlabelled_note(read.columns.row_numbers[~is_whole], "a gap"))
    values = {name: column[is_whole] for name, column in values.items()}
    with np.errstate(all="ignore"):
        y, row_numbers = left.evaluate(values), read.columns.row_numbers[is_whole]
    for row in row_numbers[~np.isfinite(y)][:1]:
        raise InputError(f"{left.text} has no finite value in row {row}")
    for row in row_numbers[values[sigma] <= 0][:1] if sigma else ():
        raise InputError(f"`sigma` must be positive, but is not in row {row}")
    x = np.array([values[name] for name in right.columns])
    groups = _groups(read.column(by), is_whole) if by else None
    return _Rows(x if len(x) > 1 else x[0], y, values[sigma] if sigma else None, groups)


def _numbers(column: Column, transcript: Transcript) -> Array:
    name, values = column.name, column.values
    if isinstance(values, Coded):
        raise InputError(
            f"the column {name!r} holds text such as {values.distinct[0]!r:.40}, but a formula"
            " needs numbers; name it in `numeric` to take the other cells as gaps, or in `by`"
        )
    if column.kind == "date":
        first = column.cells[int(np.nanargmin(values))]
        transcript.note(f"took {name!r} as days since {first}")
        return np.asarray((values - np.nanmin(values)) / _DAY)
    if column.kind in ("time", "duration"):
        transcript.note(f"took {name!r} as seconds")
    return values.astype(np.float64)


def _groups(column: Column, rows: Array) -> Array:
    """Numbers stay numbers, so that 2 comes before 10."""
    if column.kind == "number" and not isinstance(column.values, Coded):
        values = column.values[rows]
        is_whole = not has_fractions(values) and np.abs(values).max() < 2**63
        return values.astype(np.int64) if is_whole else values
    labels = column.labels()
    return np.array(labels.distinct)[labels.codes[rows]]


def _estimates(fit: CurveFit | CurveFits, level: float, transcript: Transcript) -> table.Table:
    if (count := sum(map(np.size, fit.x.values()))) > _MOST_INTERVALS:
        transcript.note(
            f"{count:,} estimates are too many for intervals; `output` writes them all, with their"
            " standard errors"
        )
    elif np.any(fit.converged):
        try:
            return fit.table(level)
        except (InputError, RuntimeError) as error:
            transcript.say("Warning", f"there are no intervals: {error}")
    return fit.table()


def _figures(fit: CurveFit | CurveFits, estimates: table.Table, level: float) -> dict[str, Any]:
    """With groups, a figure that is not shared is a list in their order."""
    names = "x", "standard_errors", "status", "message", "value", "degrees_of_freedom", "groups"
    figures, columns = {name: getattr(fit, name) for name in names}, estimates.columns
    intervals = None
    if isinstance(fit, CurveFits) and f"{fit.names[0]}_lower" in columns:
        intervals = {n: np.transpose([columns[f"{n}_lower"], columns[f"{n}_upper"]]) for n in fit.x}
    elif isinstance(fit, CurveFit) and "lower" in columns:
        ends = np.transpose([columns["lower"], columns["upper"]])
        parts = np.split(ends, np.cumsum([*map(np.size, fit.x.values())]))
        pairs = zip(fit.x.items(), parts, strict=False)
        intervals = {name: part.reshape(*np.shape(x), 2) for (name, x), part in pairs}
    return figures | {"level": level, "intervals": intervals}


def _draw(fit: CurveFit | CurveFits, left: Side, right: Side, level: float, path: Path) -> None:
    from matplotlib.figure import Figure

    from downslope import plot
    from downslope.plot.canvas import plain_text

    ax = plot.fit(fit, level=level, ax=(figure := Figure(layout="constrained")).add_subplot())
    plain_text(ax.yaxis.label, left.text)
    if len(right.columns) == 1:
        plain_text(ax.child_axes[0].xaxis.label, right.columns[0])
    with writing(path), replacing(path) as partial:
        figure.savefig(partial, dpi=150, format=path.suffix[1:].lower())
