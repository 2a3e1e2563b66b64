"""Find columns that give the target away, alone or together."""

import itertools
from collections.abc import Iterator, Mapping

import numpy as np

from downslope._checks import Array
from downslope.data.columns.cells import Coded
from downslope.data.columns.typed import TypedColumns, Values, as_numbers
from downslope.data.names import quoted

_SAMPLED_ROWS = 5000
_SAMPLED_CELLS = 2_000_000
_FEWEST_PAIRS = 25  # of neighbouring rows; fewer can agree by chance
_CLASS_RESIDUAL = 0.02  # the share of the target's variation that a telltale column leaves, at most
_NUMBER_RESIDUAL = 0.002
_FORMULA_RESIDUAL = 1e-4  # and that a formula leaves: rounding, but no noise
_MOSTLY_TIED = 0.9  # With this share of equal neighbours, numbers count as categories.
_MOST_TERMS = 12
_ROWS_FOR_A_TERM = 4
_MOST_CANDIDATES = 300  # columns that are tried in a formula
_MOST_PAIRED = 30  # columns of which every pair is tried
_EXCEPTIONS = 0.03  # the share of rows that may break a formula, as corrections and typing slips do
_MOST_GAPS = 0.2  # the share of its rows that a column of a formula may lack
_MOST_VALUES = 100  # of a column that is paired as a category; a pair's code must fit in int16


def leak_warnings(X: TypedColumns, y: Array, classes: int, time: str | None) -> list[str]:
    """`time` is the column that splits the rows. What it gives away, later rows do not get."""
    return [
        f"{names[0]!r} alone gives the target away; if it will not be known when you predict, leave"
        " it out with `drop`"
        if len(names) == 1
        else f"{quoted(names)} together give the target away; if they will not be known when you"
        " predict, leave them out with `drop`"
        for names in leaks(X, y, classes)
        if names != [time]
    ]


def leaks(X: TypedColumns, y: Array, classes: int) -> list[list[str]]:
    """Each column that gives the target away alone; then a set of the others that do together."""
    count = min(_SAMPLED_ROWS, max(200, _SAMPLED_CELLS // len(X.values)))
    chosen = np.random.default_rng(0).choice(len(y), min(count, len(y)), replace=False)
    columns, y = X.features()[chosen].values, y[chosen]
    if len(y) <= _FEWEST_PAIRS:
        return []
    ranks = y if classes else np.searchsorted(np.sort(y), y)
    alone = [name for name, column in columns.items() if _tells(column, ranks, classes)]
    rest = {name: column for name, column in columns.items() if name not in alone}
    numbers = {
        name: column.astype(np.float64)
        for name, column in rest.items()
        if not isinstance(column, Coded) and np.isnan(column).mean() <= _MOST_GAPS
    }
    together = [] if classes else _formula(numbers, y) or _formula(*_logarithms(numbers, y))
    if not together:
        pairs = _combinations(rest, numbers if classes else {})
        together = next((pair for pair, joint in pairs if _tells(joint, ranks, classes)), [])
    return [[name] for name in alone] + [together] * bool(together)


def _tells(column: Values, y: Array, classes: int) -> bool:
    """Whether, in the column's order, each row has nearly the same target as the next."""

    def changes(values: Array) -> Array:
        return np.diff(values) != 0 if classes else np.diff(values) ** 2.0

    allowed = changes(y).mean() * (_CLASS_RESIDUAL if classes else _NUMBER_RESIDUAL)
    values = as_numbers(column)
    order = np.argsort(values, kind="stable")
    ordered = np.nan_to_num(values[order], nan=np.inf)
    steps, tied = changes(y[order]), ordered[1:] == ordered[:-1]
    if isinstance(column, Coded) or tied.mean() > _MOSTLY_TIED:
        # Categories have no order, so only rows of the same one are neighbours.
        steps, borders = steps[tied], 0
    else:
        borders = min(max(0, classes - 1), len(steps) // 20)
    enough = len(steps) >= max(_FEWEST_PAIRS, len(y) // 2)
    return bool(enough and steps.sum() - borders < allowed * len(steps))


def _combinations(
    columns: Mapping[str, Values], numbers: Mapping[str, Array]
) -> Iterator[tuple[list[str], Values]]:
    """Pairs of columns as one: which of two numbers is larger, and both of two categories."""
    for first, second in itertools.combinations(list(numbers)[:_MOST_PAIRED], 2):
        signs = np.nan_to_num(np.sign(numbers[first] - numbers[second]), nan=2)
        yield [first, second], Coded(signs.astype(np.int8), [])
    codes = {}
    for name, column in columns.items():
        distinct, inverse = np.unique(as_numbers(column), return_inverse=True)
        if 1 < len(distinct) <= min(len(inverse) ** 0.5 / 3, _MOST_VALUES):
            codes[name] = inverse.astype(np.int16)  # which NumPy sorts by radix
    for first, second in itertools.combinations(list(codes)[:_MOST_PAIRED], 2):
        yield [first, second], Coded(codes[first] * _MOST_VALUES + codes[second], [])


def _logarithms(numbers: Mapping[str, Array], y: Array) -> tuple[dict[str, Array], Array]:
    """In which a product or a ratio is a sum."""

    def logarithm(values: Array) -> Array:
        return np.log(np.where(values > 0, values, np.nan))

    positive = {name: v for name, v in numbers.items() if (v > 0).mean() >= 1 - _MOST_GAPS}
    return {name: logarithm(values) for name, values in positive.items()}, logarithm(y)


def _formula(numbers: Mapping[str, Array], y: Array) -> list[str]:
    """The few columns of which the target is a weighted sum in nearly all rows, if any."""
    known = ~np.isnan(y)
    if len(numbers) < 2 or known.sum() <= max(_FEWEST_PAIRS, len(y) // 2):
        return []
    table = np.column_stack([*numbers.values(), y])[known]
    gaps = np.isnan(table)
    table[gaps] = 0  # A gap in a term of a sum mostly stands for none.
    table /= abs(table).max(axis=0).clip(1e-300)
    table -= table.mean(axis=0)
    table /= table.std(axis=0).clip(1e-12)
    X, y = table[:, :-1], table[:, -1]
    terms = np.argsort(-abs(y @ X))[: min(_MOST_CANDIDATES, len(y) // _ROWS_FOR_A_TERM)]
    weights, _ = _exact_weights(X[:, terms], y)
    needed = terms[np.argsort(-abs(weights))][:_MOST_TERMS]
    for count in range(2, len(needed) + 1):
        rows = ~gaps[:, needed[:count]].any(axis=1)
        if rows.sum() > _FEWEST_PAIRS and _exact_weights(X[rows][:, needed[:count]], y[rows])[1]:
            return [name for index, name in enumerate(numbers) if index in needed[:count]]
    return []


def _exact_weights(X: Array, y: Array) -> tuple[Array, bool]:
    """Least squares without the worst rows, and whether it leaves no more than rounding."""
    X, rows = np.column_stack((X, np.ones(len(y)))), np.arange(len(y))
    for _ in range(3):
        kept = X[rows]
        weights = np.linalg.solve(kept.T @ kept + 1e-8 * np.eye(X.shape[1]), y[rows] @ kept)
        misses = (y - X @ weights) ** 2
        rows = np.argsort(misses)[: int(len(y) * (1 - _EXCEPTIONS))]
    variance = y[rows].var()
    return weights[:-1], bool(
        variance > 1e-9 and misses[rows].mean() < _FORMULA_RESIDUAL * variance
    )
