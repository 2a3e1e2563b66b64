"""Many curves: all descend in blocks, and those that end badly borrow the others' optima."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import chdtri

from downslope._checks import Array
from downslope._compiled.threads import map_in_threads, thread_count
from downslope.derivatives.calling.policy import UndefinedError
from downslope.fitting.curves.blocks import (
    EXACT,
    ITERATIONS,
    SIGNIFICANT,
    Verdicts,
    along_kinks,
    begin,
    confirms,
    descend,
    judge,
    residuals_at,
    roughness,
    squares_of,
)
from downslope.fitting.curves.data import Block, Curves
from downslope.fitting.curves.linear import linear_parameters, with_linear_solved
from downslope.fitting.curves.single import Setup, polish
from downslope.fitting.curves.starts import search
from downslope.fitting.kernels.steps import RUNNING, STUCK, VERIFIED
from downslope.problem.parameters import flatten

_GLANCE = 12  # iterations, after which a curve that fits no better than a constant is given up
_SAMPLED = 64  # curves, of which the smoothest is searched for a first start
_LENT = 16  # optima that the doubtful curves try in a round
_WORTHWHILE = 0.05  # Rounds go on while they mend this share of those curves.
_NOISIER = 2  # times the typical variance: a curve with less is not worth a search of its own
_CHANCE = 0.05  # that noise alone makes any of the curves look worth one
_MISSES = 2  # searches in a row that find nothing better show that the model itself is off
_CHUNKS_EACH = 2  # for each thread, so that none waits long for another
_FEWEST_SHARED = 1000  # curves; with fewer, threads would only wait for each other


class Estimates(NamedTuple):
    """Arrays with a row for each curve."""

    x: Array
    status: Array
    covariance: Array
    errors: Array
    squares: Array
    freedom: Array


def fit_many(
    setup: Setup, curves: Curves, given: Array, budget: float, progress: bool
) -> Estimates:
    """`given` has a row for each curve, and NaN for the parameters that have no start."""
    with _progress(progress) as track:
        fitter = _Fitter(setup, curves, given, budget, track)
        fitter.fit_all()
        fitter.mend()
        return fitter.finished()


Tracker = Callable[[str, int], Callable[[int], object]]


@contextmanager
def _progress(is_shown: bool) -> Iterator[Tracker]:
    """Gives a function that begins a stage of so many curves, and returns how to advance it."""
    if not is_shown:
        yield lambda *_: int
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True)) as display:
        task = display.add_task("Fitting")

        def track(description: str, total: int) -> Callable[[int], object]:
            display.reset(task, total=total, description=description)
            return lambda count: display.advance(task, count)

        yield track


class _Fitter:
    def __init__(
        self, setup: Setup, curves: Curves, given: Array, budget: float, track: Tracker
    ) -> None:
        self._setup, self._task, self._curves = setup, setup.task, curves
        self._given, self._track, self._random = given, track, np.random.default_rng(0)
        count, size = len(curves), len(setup.task.free)
        self._iterations = int(min(ITERATIONS, budget / (size + 1)))
        self._x, self._axes = given.copy(), np.zeros((count, size, size))
        self._status, self._counts = np.full(count, STUCK), np.zeros(count, np.int64)
        self._verdicts = Verdicts(*np.full((4, count), np.inf))
        self._units = np.ones(count)
        self._seed = self._smoothest()

    def fit_all(self) -> None:
        task, lengths, library = self._task, self._curves.lengths, None
        start = self._given[self._seed]
        if np.isnan(self._given).any():
            if np.isnan(start).any() and (found := self._search(self._seed)) is not None:
                start = found
            start = library = task.completed(start)
        # The shortest curve is padded, which a model that looks at all of x would notice.
        for rows in ([self._seed], [lengths.argmin(), lengths.argmax()]):
            task.check_blocks(self._curves.block(np.array(rows)), start)
        self._each("Fitting", np.arange(len(self._curves)), library, is_first=True)

    def mend(self) -> None:
        """Lend the optima of good curves, and of a search on the worst, to the doubtful ones."""
        searched, misses = np.zeros(len(self._x), bool), 0
        while misses < _MISSES and self._iterations == ITERATIONS:
            while (doubtful := self._doubtful()).any() and (good := self._good()).any():
                chosen = self._random.permutation(np.flatnonzero(good))[:_LENT]
                if self._lend(doubtful, self._x[chosen]) < _WORTHWHILE * doubtful.sum():
                    break
            verdicts, good = self._verdicts, self._good()
            variances = verdicts.variances / self._units**2
            typical = np.median(variances[good]) if good.any() else 0.0
            left = self._doubtful() & ~searched
            left[left] = variances[left] > typical * self._noisiest(self._counts[left])
            if not left.any():
                return
            worst = np.flatnonzero(left)[np.nan_to_num(verdicts.ratios[left]).argmin()]
            searched[worst], found = True, self._search(worst)
            misses = 0 if found is not None and self._lend(left, found[None]) else misses + 1

    def finished(self) -> Estimates:
        """Any curve with a signal that the blocks left unverified gets the general search."""
        free, status = self._task.free, self._statuses()
        has_data = status != "no_data"
        self._x[np.ix_(~has_data, free)] = np.nan
        # As in a single fit, a parameter on its bound is not estimated, and has no error.
        is_held = self._task.box.touches(self._x)[:, free]
        freedom = self._counts - len(free) + is_held.sum(axis=1)
        squares = np.where(has_data, self._verdicts.squares / self._units**2, np.nan)
        found = Estimates(self._x, status, *self._moments(freedom, is_held), squares, freedom)
        is_hard = (status == "no_signal") & self._verdicts.have_signal
        is_hard |= (self._setup.loss != "linear") & np.isfinite(squares)
        advance = self._track("Verifying", int(is_hard.sum())) if is_hard.any() else int
        for row in np.flatnonzero(is_hard).tolist():
            try:
                fit = polish(self._setup, self._curves.alone(row), self._x[row])
            except UndefinedError:
                status[row] = "stuck"
            else:
                found.x[row], found.errors[row] = flatten(fit.x), flatten(fit.standard_errors)
                status[row], found.covariance[row] = fit.status, fit.covariance
                squares[row], freedom[row] = fit.value, fit.degrees_of_freedom
            advance(1)
        return found

    def _statuses(self) -> Array:
        status = np.where(self._status == VERIFIED, "converged", "no_signal").astype("U15")
        status[np.isinf(self._verdicts.squares)] = "stuck"
        if self._iterations < ITERATIONS:
            status[self._status == RUNNING] = "max_evaluations"
        status[self._counts < max(len(self._task.free), 1)] = "no_data"
        return status

    def _moments(self, freedom: Array, is_held: Array) -> tuple[Array, Array]:
        """The covariances and the standard errors."""
        free, (count, width) = self._task.free, self._x.shape
        scale = np.sqrt(self._verdicts.squares / np.where(freedom > 0, freedom, np.nan))
        axes = self._axes * (self._units if self._setup.is_absolute else scale)[:, None, None]
        axes.mT[is_held | (self._status != VERIFIED)[:, None]] = np.nan
        covariance, errors = np.zeros((count, width, width)), np.zeros((count, width))
        covariance[:, free[:, None], free] = axes.mT @ axes
        errors[:, free] = np.sqrt(np.einsum("ijk,ijk->ik", axes, axes))
        return covariance, errors

    @cached_property
    def _linear(self) -> Array:
        given, block = self._given[self._seed], self._curves.block(np.array([self._seed]))
        return linear_parameters(self._task.within_reach(given), block, given)

    def _smoothest(self) -> int:
        rows = np.unique(np.linspace(0, len(self._x) - 1, _SAMPLED).astype(np.int64))
        ratios = np.full(len(self._x), np.inf)
        for chunk in self._curves.chunks(rows, 1):
            block = self._curves.block(chunk)
            changes = roughness(block, np.arange(len(chunk)), block.centred)
            is_usable = block.counts > len(self._task.free)
            ratios[chunk] = np.where(is_usable, changes / block.sizes[:, 1] ** 2, np.inf)
        return int(np.fmin(ratios, np.inf).argmin())

    def _search(self, row: int) -> Array | None:
        return search(self._task, self._curves.alone(row), self._given[row])

    def _noisiest(self, counts: Array) -> Array:
        """The multiple of the typical variance that chance gives to a curve among so many."""
        points, which = np.unique(counts, return_inverse=True)
        freedom = points - len(self._task.free)
        multiples = chdtri(freedom, _CHANCE / len(self._x)) / freedom
        return np.asarray(np.maximum(multiples, _NOISIER)[which])

    def _good(self) -> Array:
        return np.asarray((self._status == VERIFIED) & self._verdicts.are_trusted)

    def _doubtful(self) -> Array:
        verdicts, has_data = self._verdicts, self._counts > len(self._task.free)
        is_unsure = (self._status != VERIFIED) & verdicts.have_signal
        return np.asarray(has_data & (verdicts.are_structured | is_unsure))

    def _lend(self, chosen: Array, library: Array) -> int:
        return self._each("Trying other starts", np.flatnonzero(chosen), library)

    def _each(self, stage: str, rows: Array, library: Array | None, is_first: bool = False) -> int:
        """Fit these curves, and count those that gain."""
        advance = self._track(stage, len(rows))
        is_shared = self._task.model.broadcasts and len(rows) >= _FEWEST_SHARED
        threads = thread_count() if is_shared else 1
        linear = self._task.free if library is None else self._linear

        def fit(chunk: Array) -> int:
            with np.errstate(all="ignore"):
                gains = self._fit(chunk, library, linear, is_first)
            advance(len(chunk))
            return gains

        chunks = self._curves.chunks(rows, _CHUNKS_EACH * threads if is_shared else 1)
        return sum(map_in_threads(fit, chunks, threads))

    def _fit(self, rows: Array, library: Array | None, linear: Array, is_first: bool) -> int:
        task, block = self._task, self._curves.block(rows)
        self._counts[rows], self._units[rows] = block.counts, block.units
        curves = np.flatnonzero(block.counts >= max(len(task.free), 1))
        starts, old = self._given[rows[curves]], Verdicts(*(a[rows] for a in self._verdicts))
        if library is not None and len(curves):
            starts, squares = self._borrowed(block, curves, starts, np.atleast_2d(library), linear)
            is_worth = (squares < old.squares[curves]) | (self._status[rows[curves]] != VERIFIED)
            curves, starts = curves[is_worth], starts[is_worth]
        if not len(curves):
            return 0
        runs = begin(task, block, curves, starts)
        descend(task, block, runs, min(_GLANCE, self._iterations))
        squares = squares_of(runs)
        explained = np.abs(block.sizes[curves, 1] ** 2 - squares) / squares * block.counts[curves]
        runs.status[(runs.status == RUNNING) & (explained < SIGNIFICANT + len(task.free))] = STUCK
        along_kinks(task, block, descend(task, block, runs, self._iterations - _GLANCE))
        new = judge(task, block, curves, residuals_at(task.model, block, curves, runs.x))
        old = Verdicts(*(a[curves] for a in old))
        # A constant is matched exactly at any rate or place, which would then get an error of 0.
        is_level = block.sizes[curves, 1] ** 2 <= EXACT * block.sizes[curves, 0] ** 2
        is_doubted = ~confirms(runs, new.squares) | (is_level & (len(task.free) > 1))
        runs.status[(runs.status == VERIFIED) & is_doubted] = STUCK
        is_sounder = (runs.status == VERIFIED) & (self._status[rows[curves]] != VERIFIED)
        gains = old.are_beaten_by(new) | (is_sounder & (new.squares <= old.squares)) | is_first
        rows = rows[curves[gains]]
        self._x[rows], self._status[rows] = runs.x[gains], runs.status[gains]
        self._axes[rows] = runs.axes[gains]
        for kept, found in zip(self._verdicts, new, strict=True):
            kept[rows] = found[gains]
        return len(rows)

    def _borrowed(
        self, block: Block, curves: Array, given: Array, library: Array, linear: Array
    ) -> tuple[Array, Array]:
        """For each curve, the best of the library's optima once its linear parameters are set."""
        sets, free = np.repeat(given[:, None], len(library), axis=1), self._task.free
        sets[..., free] = library[:, free]
        repeated, flat = np.repeat(curves, len(library)), sets.reshape(-1, sets.shape[2])
        flat, squares = with_linear_solved(self._task, block, repeated, flat, linear)
        best = squares.reshape(len(curves), -1).argmin(1) + len(library) * np.arange(len(curves))
        return flat[best], squares[best]
