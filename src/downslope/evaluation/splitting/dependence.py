"""Find out whether neighbours in time, or rows of the same person or thing, give the target away.

Both checks look at what the other columns leave unexplained. If neighbours share that, a model can
look it up from them, which it cannot do for later rows or for new people.
"""

from collections.abc import Mapping

import numpy as np

from downslope._checks import Array
from downslope.data import hints
from downslope.data.columns.cells import Coded
from downslope.data.columns.identifiers import named_as_identifier
from downslope.data.columns.typed import Values, as_numbers, filled
from downslope.data.columns.values import has_fractions

# These five keep a check quick, whatever the table's size.
_MOST_ROWS = 30_000
_MOST_COLUMNS = 100
_MOST_CLASSES = 6  # the commonest ones
_MOST_PANELS = 5  # columns that are tried as the names of a panel's series
_MOST_JOINT = 20  # columns whose effect is also taken together with the strongest's
_FEWEST_PAIRS = 30  # of neighbours; fewer give no correlation to speak of
_BINS = 16  # of a column of numbers, each with a mean effect of its own
_TREND_BINS = 32  # finer for the time itself, so that a smooth trend is not taken for a leak
_ROWS_IN_A_BIN = 20  # at least, or the bins would absorb what neighbours share
_SWEEPS = 4  # of backfitting; correlated columns need a few
_PRIOR_ROWS = 3  # shrinks the effect of a rare value

_FEWEST_MOMENTS = 20  # A few years or waves are a category, and a test set would hold one or two.
_MOST_TURNS = 0.1  # steps against a clock's direction, for each one with it
_WEEKS = 53  # A number that starts again and has no more values than this is a day or a week.
_FEWEST_GROUPS = 40  # Fewer are kinds, all of which will be seen again.
_FEWEST_NAMED_GROUPS = 8  # A name such as "patient" is evidence too, so fewer will do.
_LARGEST_GROUP = 8  # times the mean size. Brands and countries have a few values that dominate.
_LEAST_CORRELATION = 0.1
_STANDARD_ERRORS = 4  # Several columns and orders are tried, so two would raise false alarms.
_LEAST_SHARE = 0.004  # of the target's variance; a binned smooth trend leaves a little


def _may_be_time(name: str, kind: str) -> bool:
    if kind == "date":
        return not hints.BIRTH.search(name)
    return kind == "number" and bool(hints.CLOCK.search(name))


class Dependence:
    """The checks on one table. `y` holds class indices, or numbers."""

    def __init__(
        self, columns: Mapping[str, Values], kinds: Mapping[str, str], y: Array, by_class: bool
    ) -> None:
        self._columns, self._kinds, self._y, self._by_class = columns, kinds, y, by_class

    def time(self, *, only_in_order: bool = False) -> str | None:
        """The column of dates in whose order neighbours give the target away, if any does.

        A column of numbers counts if it is named like a time. `only_in_order` passes over a column
        by which the rows are not sorted.
        """
        strengths = {}
        for name, column in self._columns.items():
            if isinstance(column, Coded) or not _may_be_time(name, self._kinds[name]):
                continue
            dated = self._kinds[name] == "date"
            present = np.flatnonzero(filled(column))
            moments = len(np.unique(column[present]))
            ordered = _runs(column[present])
            # The day of a month, or a car's year, is no clock. A clock runs down the file.
            any_order = dated and not only_in_order and not hints.TRAIT.search(name)
            if moments >= _FEWEST_MOMENTS and (ordered or any_order):
                rows = present[np.argsort(column[present], kind="stable")][-_MOST_ROWS:]
                if dated or _is_sorted(column[present]) or moments > _WEEKS:
                    strengths[name] = self._along_time(name, rows, ordered)
        return _strongest(strengths)

    def groups(self) -> str | None:
        """The column of people or things whose rows give one another's target away, if any."""
        strengths = {}
        for name, column in self._columns.items():
            named = named_as_identifier(name) or hints.ENTITY.search(name)
            if self._kinds[name] not in (("category", "number") if named else ("category",)):
                continue
            values, rows = as_numbers(column), np.flatnonzero(filled(column))
            if has_fractions(values) or not len(rows):
                continue
            sizes = np.unique(values[rows], return_counts=True)[1]
            many = len(sizes) >= (_FEWEST_NAMED_GROUPS if named else _FEWEST_GROUPS)
            even = named or sizes.max() <= _LARGEST_GROUP * sizes.mean()
            if many and even and sizes[sizes > 1].sum() > len(values) / (4 if named else 2):
                rows = np.random.default_rng(0).permutation(rows)
                rows = rows[np.argsort(values[rows], kind="stable")][:_MOST_ROWS]
                # A second name for the same people would explain away what they share.
                others = [
                    other
                    for other, found in self._columns.items()
                    if other != name and not _has_many_values(found, len(sizes) // 2)
                ]
                residuals = self._residuals(rows, others)
                strengths[name] = _shared(residuals, values[rows[1:]] == values[rows[:-1]])
        return _strongest(strengths)

    def _along_time(self, name: str, rows: Array, ordered: bool) -> float:
        # In a log a trend counts too, since later rows lie beyond it. Otherwise the date may be a
        # trait, such as the day of hiring, and only what is local to it counts.
        others = [other for other in self._columns if other != name]
        residuals = self._residuals(rows, others, trend=None if ordered else name)
        strengths = [_shared(residuals, np.ones(len(rows) - 1, bool))]
        # In a panel, a row's neighbours are those of its own series.
        series = [
            as_numbers(column)[rows]
            for other, column in self._columns.items()
            if isinstance(column, Coded) or named_as_identifier(other) or hints.ENTITY.search(other)
        ]
        for codes in sorted(series, key=lambda codes: -len(np.unique(codes)))[:_MOST_PANELS]:
            order = np.argsort(codes, kind="stable")
            within, codes = residuals[order], codes[order]
            levels = np.unique(codes, return_inverse=True)[1]
            within -= _means(levels, within, 0)[levels]
            strengths.append(_shared(within, codes[1:] == codes[:-1]))
        return max(strengths)

    def _residuals(self, rows: Array, names: list[str], trend: str | None = None) -> Array:
        """What a sum of simple effects of the columns leaves of the target, whose variance is 1."""
        y = self._y[rows]
        if self._by_class:
            targets = y[:, None] == np.argsort(-np.bincount(y), kind="stable")[:_MOST_CLASSES]
        else:  # Ranks, so that a few large values do not decide.
            y = y.reshape(len(y), -1)[:, 0]
            targets = np.searchsorted(np.sort(y), y)[:, None]
        residuals: Array = targets - targets.mean(axis=0)
        residuals /= np.sqrt(residuals.var(axis=0).sum()) or 1
        affordable = max(2, len(rows) // _ROWS_IN_A_BIN)
        names = names[: min(_MOST_COLUMNS, affordable)]
        levels = [_levels(self._columns[name], rows, min(_BINS, affordable)) for name in names]
        if trend:
            levels.append(_levels(self._columns[trend], rows, min(_TREND_BINS, len(rows) // 5)))
        if not levels:
            return residuals
        # What the strongest column does together with each other would drown what neighbours share.
        main = max(levels, key=lambda c: _means(c, residuals, _PRIOR_ROWS)[c].var(axis=0).sum())
        joint = [main * (codes.max() + 1) + codes for codes in levels[:_MOST_JOINT]]
        for codes in levels * _SWEEPS + [cells for cells in joint if cells.max() < affordable]:
            residuals -= _means(codes, residuals, _PRIOR_ROWS)[codes]
        return residuals


def _has_many_values(column: Values, count: int) -> bool:
    return isinstance(column, Coded) and len(column.distinct) > max(count, _FEWEST_GROUPS)


def _is_sorted(values: Array) -> bool:
    steps = np.diff(values)
    return bool((steps >= 0).all() or (steps <= 0).all())


def _runs(values: Array) -> bool:
    """Whether the values nearly always move one way, as in a log or in one series after another."""
    steps = np.diff(values)
    forwards, backwards = np.count_nonzero(steps > 0), np.count_nonzero(steps < 0)
    return bool(min(forwards, backwards) <= _MOST_TURNS * max(forwards, backwards))


def _levels(column: Values, rows: Array, bins: int) -> Array:
    values = as_numbers(column)[rows]
    distinct, codes = np.unique(values, return_inverse=True)
    if isinstance(column, Coded) or len(distinct) <= 2 * bins:
        return codes
    return np.searchsorted(np.sort(values), values) * max(1, bins) // len(values)


def _means(codes: Array, values: Array, prior_rows: float) -> Array:
    sums = np.column_stack([np.bincount(codes, column) for column in values.T])
    means: Array = sums / (np.bincount(codes) + prior_rows)[:, None]
    return means


def _shared(residuals: Array, paired: Array) -> float:
    """The correlation of each `paired` row with the next, or 0 if it is slight or may be chance."""
    products = (residuals[1:] * residuals[:-1]).sum(axis=1)[paired]
    if len(products) < _FEWEST_PAIRS:
        return 0.0
    covariance, variance = products.mean(), residuals.var(axis=0).sum()
    noise = _STANDARD_ERRORS * products.std() / len(products) ** 0.5
    telling = covariance > max(noise, _LEAST_SHARE, _LEAST_CORRELATION * variance)
    return float(covariance / variance) if telling else 0.0


def _strongest(strengths: dict[str, float]) -> str | None:
    best = max(strengths, key=lambda name: strengths[name], default=None)
    return best if best is not None and strengths[best] else None
