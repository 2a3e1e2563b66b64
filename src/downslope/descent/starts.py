"""Descents from several starts, and the distinct minima that they find."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, overload

import numpy as np
from numpy.typing import ArrayLike

from downslope._checks import InputError, real_array, require_finite
from downslope.derivatives.calling.policy import UndefinedError
from downslope.derivatives.calling.workers import Workers, mapper
from downslope.descent.minimization import minimize
from downslope.descent.result import Result, describe
from downslope.problem.objective import Function
from downslope.problem.parameters import flatten

# Two level floors are one if their heights differ by less than this share of a run's fall.
_SAME_FLOOR = 1e-12


@dataclass(frozen=True, eq=False)
class Minima(Sequence[Result]):
    """The distinct minima as a sequence of results, the lowest first.

    Attributes:
        minima: The best run that reached each minimum.
        counts: How many starts led to each.
        runs: Every run, in the order of the starts; None where f was not finite at the start.
    """

    minima: list[Result]
    counts: list[int]
    runs: list[Result | None]

    @overload
    def __getitem__(self, index: int) -> Result: ...
    @overload
    def __getitem__(self, index: slice) -> list[Result]: ...
    def __getitem__(self, index: int | slice) -> Result | list[Result]:
        return self.minima[index]

    def __len__(self) -> int:
        return len(self.minima)

    def __repr__(self) -> str:
        lines = [f"{sum(self.counts)} of {len(self.runs)} starts converged. Distinct minima:"]
        for found, count in zip(self.minima, self.counts, strict=True):
            x = describe(found.x, precision=6)
            lines.append(f"  f = {found.value:.8g} at x = {x}, from {count}")
        return "\n".join(lines)


def find_minima(
    f: Function,
    starts: ArrayLike | Sequence[Mapping[Any, ArrayLike]],
    grad: Function | bool | None = None,
    *,
    workers: Workers = None,
    **options: Any,
) -> Minima:
    """Run `minimize` from each row or dict in `starts`, and list the distinct minima.

    >>> [round(found.x, 6) for found in find_minima(lambda x: (x * x - 1) ** 2 + x, [-2, 0.9, -3])]
    [-1.10716, 0.837565]

    `workers` shares out the starts: a count of joblib workers (−1 for every core), or a `map`
    function such as a Dask client's. `options` go to `minimize`.
    """
    points: Any = starts
    if not (isinstance(starts, Sequence) and starts and isinstance(starts[0], Mapping)):
        points = real_array(starts, "starts")
        if points.ndim == 0 or len(points) == 0:
            raise InputError("starts must list at least one starting point, one to a row")
        require_finite(points, "starts")
    options.setdefault("suggest_rate", False)
    with mapper(workers) as run_all:
        runs = run_all(partial(_run_from, f, grad, options), list(points))
    if all(run is None for run in runs):
        raise InputError("f or its gradient is not finite at any of the starts")
    converged = sorted((run for run in runs if run and run.converged), key=lambda run: run.value)
    return Minima(*_distinct(converged), runs)


def _run_from(
    f: Function, grad: Function | bool | None, options: dict[str, Any], start: Any
) -> Result | None:
    try:
        return minimize(f, start, grad, **options)
    except UndefinedError:
        return None


def _fall(run: Result) -> float:
    return float(run.path_values[0] - run.value + abs(run.value))


def _distinct(runs: list[Result]) -> tuple[list[Result], list[int]]:
    """Two runs found the same minimum if the values of f cannot tell their ends apart."""
    if not runs:
        return [], []
    ends = np.array([flatten(run.x) for run in runs])
    reaches = 2 * np.array([flatten(run.resolution) for run in runs])
    leaders: list[int] = []
    counts: list[int] = []
    for index, (end, reach) in enumerate(zip(ends, reaches, strict=True)):
        # Along a level valley the resolution is infinite, so its floor counts as one minimum.
        same = (np.abs(ends[leaders] - end) <= reaches[leaders] + reach).all(axis=1)
        if np.isinf(reach).any():
            gaps = np.array([abs(runs[leader].value - runs[index].value) for leader in leaders])
            same &= gaps <= _SAME_FLOOR * _fall(runs[index])
        if same.any():
            counts[same.argmax()] += 1
        else:
            leaders.append(index)
            counts.append(1)
    return [runs[index] for index in leaders], counts
