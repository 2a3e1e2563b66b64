"""The public functions: derivatives, gradients, Jacobians and Hessians."""

import math
from collections.abc import Callable
from typing import Any, TypeAlias, TypedDict, Unpack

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
from downslope.derivatives.methods import Method, check_method, differentiate
from downslope.derivatives.mixed_partials import second_derivatives
from downslope.derivatives.precision import DOUBLE

Function: TypeAlias = Callable[..., Any]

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
        return _estimate(layout.restore, layout.flat, layout.flat, np.zeros(0, int), 0)
    with evaluator_for(
        f, layout, vectorized=vectorized, workers=workers, elementwise=True
    ) as evaluator:
        if layout.size > 1:
            evaluator.require_scalar("derivative works element by element, so see jacobian")
        derivatives = differentiate(evaluator.coordinates(lower, upper), order, method, steps)
    shape = evaluator.shape if layout.size == 1 else ()
    return _by_output(evaluator, shape, derivatives.value, derivatives.error, derivatives.status)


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
    return _of_many(f, PointLayout(x), "gradient", None, **options)


def jacobian(f: Function, x: Any, **options: Unpack[Options]) -> Estimate:
    """The derivative of each output by each input, with shape `f(x).shape + x.shape`.

    If `x` is a dict, so is the result. The options are those of `gradient`.
    """
    return _of_many(f, PointLayout(x), "jacobian", None, **options)


def partial_derivative(f: Function, x: Any, index: Any, **options: Unpack[Options]) -> Estimate:
    """The derivative by the one entry `x[index]`; for a dict, `index` is `(key, *position)`.

    The options are those of `gradient`.
    """
    layout = PointLayout(x)
    return _of_many(f, layout, "partial", layout.entry_at(index), **options)


def hessian(f: Function, x: Any, **options: Unpack[Options]) -> Estimate:
    """The symmetric second derivatives of a function that returns one number.

    The shape is `x.shape + x.shape`; for a dict, `result[a][b]` is the block of keys a and b.
    The options are those of `gradient`.
    """
    layout = PointLayout(x)
    require_room(layout.size**2)
    return _of_many(f, layout, "hessian", None, **options)


def _of_many(
    f: Function,
    layout: PointLayout,
    kind: str,
    entry: int | None,
    *,
    method: Method = "adaptive",
    step: Any = None,
    bounds: Any = None,
    args: Any = (),
    vectorized: bool = False,
    workers: Workers = None,
    in_place: bool = False,
) -> Estimate:
    check_method(method, in_place)
    f = with_args(f, args)
    (lower, upper), steps = read_bounds(bounds, layout), layout.steps(step)
    with evaluator_for(
        f, layout, vectorized=vectorized, workers=workers, in_place=in_place
    ) as evaluator:
        if kind in ("gradient", "hessian"):
            evaluator.require_scalar("sum its values, or use jacobian")
        axes = evaluator.coordinates(lower, upper)
        if kind == "hessian":
            value, error, status = second_derivatives(evaluator, axes, method, steps)
        else:
            if entry is not None:
                axes, steps = (
                    axes.select(np.array([entry])),
                    None if steps is None else steps[[entry]],
                )
            value, error, status, _, _ = differentiate(axes, 1, method, steps)
        if entry is None:
            idle = [block for block in layout.blocks if not value[block.start : block.stop].any()]
        else:
            idle = [] if value.any() else [layout.block_of(entry)]
        evaluator.refuse_ignored_argument(idle, lower, upper)
    if kind == "hessian":
        return _estimate(
            lambda flat: _by_pair(layout, flat), value, error, status, evaluator.evaluations
        )
    if entry is not None:
        shape = evaluator.shape
        return _estimate(
            lambda flat: flat.reshape(shape)[()], value, error, status, evaluator.evaluations
        )
    return _by_output(
        evaluator, evaluator.shape if kind == "jacobian" else (), value, error, status
    )


def _by_output(
    evaluator: Evaluator, shape: tuple[int, ...], value: Array, error: Array, status: Array
) -> Estimate:
    def arrange(flat: Array) -> Any:
        return evaluator.layout.restore(np.ascontiguousarray(flat.T).reshape(*shape, len(flat)))

    return _estimate(arrange, value, error, status, evaluator.evaluations)


def _by_pair(layout: PointLayout, matrix: Array) -> Any:
    rows = {
        block.key: layout.restore(
            matrix[block.start : block.stop].reshape(*block.shape, len(matrix))
        )
        for block in layout.blocks
    }
    return rows if layout.is_dict else rows[None]


def _estimate(
    arrange: Callable[[Array], Any], value: Array, error: Array, status: Array, evaluations: int
) -> Estimate:
    values, errors = (
        float(item) if isinstance(item, np.floating) else item
        for item in (arrange(value), arrange(error))
    )
    worst = STATUSES[status.max(initial=0)]
    return Estimate(values, errors, evaluations, worst, arrange(_STATUS_NAMES[status]))
