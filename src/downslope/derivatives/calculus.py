"""The public functions: derivatives, gradients, Jacobians and Hessians."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple, TypeAlias, TypedDict, Unpack

import numpy as np

from downslope._checks import Array, one_of
from downslope.derivatives.adaptive.sampler import LineSampler, drive
from downslope.derivatives.adaptive.search import search
from downslope.derivatives.calling.bounds import read_bounds
from downslope.derivatives.calling.evaluator import Evaluator, evaluator_for, require_room
from downslope.derivatives.calling.layout import PointLayout
from downslope.derivatives.calling.policy import (
    Caller,
    require_finite_centre,
    value_at_centre,
    with_args,
)
from downslope.derivatives.calling.workers import Workers
from downslope.derivatives.estimate import STATUSES, Estimate
from downslope.derivatives.lines import Lines
from downslope.derivatives.methods import Method, check_method, differentiate
from downslope.derivatives.mixed_partials import second_derivatives
from downslope.derivatives.precision import DOUBLE

Function: TypeAlias = Callable[..., Any]
_Found: TypeAlias = tuple[Array, ...]  # begins with the values, the errors and the statuses

_NOT_SCALAR = "sum its values, or use jacobian"
_STATUS_NAMES = np.array(STATUSES, dtype=object)


def derivative(
    f: Function,
    x: Any,
    order: int = 1,
    method: Method = "adaptive",
    step: Any = None,
    bounds: Any = None,
    *,
    args: Any = (),
    vectorized: bool = False,
    workers: Workers = None,
) -> Estimate:
    """The first or second derivative of a function of one number, at a point or at many.

    Args:
        f: Takes one number. If `x` is one number, it may return an array.
        x: A number, or an array or dict of points that are treated one by one.
        order: 1 or 2.
        method: "adaptive" finds the function's scale and noise, and reports kinks and jumps.
            "central", "forward" and "backward" are the plain formulas. "complex" is exact to
            rounding, for analytic functions that accept complex numbers.
        step: The absolute step of a formula, or the farthest that "adaptive" may probe.
        bounds: Limits outside which `f` is never called: (lower, upper), a list with a pair for
            each entry, a `scipy.optimize.Bounds`, or {key: (lower, upper)}. None is no bound.
        args: Further arguments for `f`.
        vectorized: Whether `f` takes an array of points and returns a value for each.
        workers: A number of processes, or a function like `map`, to share out the evaluations.

    >>> round(derivative(math.log, 1e-8))
    100000000
    """
    one_of(order, "order", (1, 2))
    check_method(method)
    f = with_args(f, args)
    plain = step is None and bounds is None and workers is None and not vectorized
    if plain and method == "adaptive" and isinstance(x, float | int) and math.isfinite(x):
        estimate = _at_one_number(f, float(x), order)
        if estimate is not None:
            return estimate
    layout = PointLayout(x)
    (lower, upper), steps = read_bounds(bounds, layout), layout.steps(step)
    if layout.size == 0:
        return _estimate(layout.restore, (layout.flat, layout.flat, np.zeros(0, int)), 0)
    with evaluator_for(
        f, layout, vectorized=vectorized, workers=workers, elementwise=True
    ) as evaluator:
        if layout.size > 1:
            evaluator.require_scalar("derivative works element by element, so see jacobian")
        derivatives = differentiate(evaluator.coordinates(lower, upper), order, method, steps)
    shape = evaluator.shape if layout.size == 1 else ()
    return _by_output(evaluator, shape, derivatives)


def _at_one_number(f: Function, x: float, order: int) -> Estimate | None:
    """The commonest call, without the array handling that would be most of its cost."""
    with np.errstate(all="ignore"):
        centre, precision = value_at_centre(f, np.float64(x))
        if centre.ndim:
            return None
        if not math.isfinite(centre):
            require_finite_centre(centre)
        line = LineSampler(
            x, float(centre), -math.inf, math.inf, max(abs(x), 1), precision, DOUBLE, order
        )
        each = Caller(f, ()).each
        found = drive(search(line), lambda points: list(map(float, each(map(np.float64, points)))))
    status = STATUSES[found.status]
    return Estimate(found.value, found.error, len(line.known), status, status)


class Options(TypedDict, total=False):
    """The options of the functions of many variables; `gradient` describes them."""

    method: Method
    step: Any
    bounds: Any
    args: Any
    vectorized: bool
    workers: Workers
    in_place: bool


def gradient(f: Function, x: Any, **options: Unpack[Options]) -> Estimate:
    """The gradient of a function that returns one number, in the form of `x`.

    Args:
        f: Takes a float64 copy of `x`.
        x: A number, a list, an array of any shape, or a dict of them.
        **options: `method`, `step`, `bounds`, `args` and `workers` as for `derivative`; a step or
            a bound may have a value for each entry. With `vectorized=True`, `f` takes points
            stacked along a new first axis. With `in_place=True`, the arrays of `x` are themselves
            changed and put back, for an `f` that reads them and ignores its argument.

    >>> gradient(lambda x: x[0] ** 2 + x[1] ** 2, [3, 4]).round(9)
    array([6., 8.])
    """
    with _Problem.of(f, PointLayout(x), **options) as problem:
        problem.evaluator.require_scalar(_NOT_SCALAR)
        return _by_output(problem.evaluator, (), problem.first_derivatives())


def jacobian(f: Function, x: Any, **options: Unpack[Options]) -> Estimate:
    """The derivative of each output by each input, with shape `f(x).shape + x.shape`.

    If `x` is a dict, so is the result. The options are those of `gradient`.
    """
    with _Problem.of(f, PointLayout(x), **options) as problem:
        return _by_output(problem.evaluator, problem.evaluator.shape, problem.first_derivatives())


def partial_derivative(f: Function, x: Any, index: Any, **options: Unpack[Options]) -> Estimate:
    """The derivative by the one entry `x[index]`; for a dict, `index` is `(key, *position)`.

    The options are those of `gradient`.
    """
    layout = PointLayout(x)
    entry = layout.entry_at(index)
    with _Problem.of(f, layout, **options) as (evaluator, axes, method, steps):
        step = None if steps is None else steps[[entry]]
        found = differentiate(axes.select(np.array([entry])), 1, method, step)
        if not found.value.any():
            evaluator.refuse_ignored_argument([layout.block_of(entry)], axes.lower, axes.upper)
    return _estimate(lambda flat: flat.reshape(evaluator.shape)[()], found, evaluator.evaluations)


def hessian(f: Function, x: Any, **options: Unpack[Options]) -> Estimate:
    """The symmetric second derivatives of a function that returns one number.

    The shape is `x.shape + x.shape`; for a dict, `result[a][b]` is the block of keys a and b.
    The options are those of `gradient`.
    """
    layout = PointLayout(x)
    require_room(layout.size**2)
    with _Problem.of(f, layout, **options) as problem:
        problem.evaluator.require_scalar(_NOT_SCALAR)
        found = problem.unless_ignored(second_derivatives(*problem))
    return _estimate(partial(_by_pair, layout), found, problem.evaluator.evaluations)


class _Problem(NamedTuple):
    """A function of many variables along each of its coordinates, with the checked options."""

    evaluator: Evaluator
    axes: Lines
    method: Method
    steps: Array | None

    @staticmethod
    @contextmanager
    def of(
        f: Function,
        layout: PointLayout,
        *,
        method: Method = "adaptive",
        step: Any = None,
        bounds: Any = None,
        args: Any = (),
        vectorized: bool = False,
        workers: Workers = None,
        in_place: bool = False,
    ) -> Iterator["_Problem"]:
        check_method(method, in_place)
        f = with_args(f, args)
        (lower, upper), steps = read_bounds(bounds, layout), layout.steps(step)
        with evaluator_for(
            f, layout, vectorized=vectorized, workers=workers, in_place=in_place
        ) as evaluator:
            yield _Problem(evaluator, evaluator.coordinates(lower, upper), method, steps)

    def first_derivatives(self) -> _Found:
        return self.unless_ignored(differentiate(self.axes, 1, self.method, self.steps))

    def unless_ignored(self, found: _Found) -> _Found:
        blocks = self.evaluator.layout.blocks
        idle = [block for block in blocks if not found[0][block.start : block.stop].any()]
        self.evaluator.refuse_ignored_argument(idle, self.axes.lower, self.axes.upper)
        return found


def _by_output(evaluator: Evaluator, shape: tuple[int, ...], found: _Found) -> Estimate:
    def arrange(flat: Array) -> Any:
        return evaluator.layout.restore(np.ascontiguousarray(flat.T).reshape(*shape, len(flat)))

    return _estimate(arrange, found, evaluator.evaluations)


def _by_pair(layout: PointLayout, matrix: Array) -> Any:
    rows = {
        block.key: layout.restore(
            matrix[block.start : block.stop].reshape(*block.shape, len(matrix))
        )
        for block in layout.blocks
    }
    return rows if layout.is_dict else rows[None]


def _estimate(arrange: Callable[[Array], Any], found: _Found, evaluations: int) -> Estimate:
    value, error, status = found[:3]
    values, errors = (
        float(item) if isinstance(item, np.floating) else item
        for item in (arrange(value), arrange(error))
    )
    worst = STATUSES[status.max(initial=0)]
    return Estimate(values, errors, evaluations, worst, arrange(_STATUS_NAMES[status]))
