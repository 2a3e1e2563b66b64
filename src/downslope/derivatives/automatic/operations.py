"""What follows each of NumPy's functions: autograd's version of it, or one made of those."""

import functools
import math
import operator
import sys
from collections.abc import Callable
from typing import Any

import autograd.numpy as anp
import numpy as np
from autograd import make_vjp
from autograd.extend import SparseObject, defvjp, defvjp_argnum, primitive, vspace
from autograd.tracer import getval
from numpy.lib.stride_tricks import sliding_window_view

Operation = Callable[..., Any]

# These take a list of arrays. In any other's arguments, a list stands for one array.
JOINING = {np.concatenate, np.stack, np.hstack, np.vstack, np.column_stack, np.linalg.multi_dot}
# These are constant between their jumps, so their plain results lose no slope.
STEPS = {np.sign, np.floor, np.ceil, np.trunc, np.rint, np.round, np.around, np.floor_divide}
STEPS |= {np.heaviside, np.zeros_like, np.ones_like, np.empty_like}
# These only move entries about, so the same call on their positions says where each goes.
_MOVING = {np.flip, np.take, np.take_along_axis, np.delete, np.resize, np.diagonal, np.repeat}
_MOVING |= {np.broadcast_to, sliding_window_view}
_COPYING_PADS: dict[str, Any] = {mode: mode for mode in ("edge", "wrap", "reflect", "symmetric")}
_MODULES = {"numpy": anp, "numpy.linalg": anp.linalg, "numpy.fft": anp.fft}


@functools.cache
def operation_for(function: Any, method: str = "__call__") -> Operation | None:
    """What follows a function, or a method of a ufunc. None if nothing does."""
    if method == "outer" and (each := operation_for(function)):
        return lambda a, b: each(anp.reshape(a, np.shape(a) + (1,) * np.ndim(b)), b)
    if method != "__call__":
        along = _REDUCTIONS.get((function, method))
        return along and (lambda x, axis=0, **options: along(x, axis=axis, **options))
    if function in _COMPOSED:
        return _COMPOSED[function]
    if function in _MOVING:
        return lambda x, *more, **options: _at(x, function(_places(x), *more, **options))
    name = function.__name__
    if name in _SPECIAL and getattr(sys.modules.get("scipy.special"), name, None) is function:
        return _with_slopes(function, *_SPECIAL[name])
    module = getattr(function, "__module__", "numpy")
    is_numpys = getattr(sys.modules.get(module), name, None) is function
    return getattr(_MODULES.get(module), name, None) if is_numpys else None


def _with_slopes(ufunc: Any, *slopes: Operation) -> Operation:
    """`slopes` has the derivative in each argument, as a function of scipy.special and all."""
    special = sys.modules["scipy.special"]
    followed: Operation = primitive(lambda *x: ufunc(*x))

    def pullback(at: int, _: Any, x: Any, __: Any) -> Operation:
        return lambda g: _summed_to(g * slopes[at](special, *x), np.shape(x[at]))

    defvjp_argnum(followed, pullback)
    return followed


@functools.cache
def ignoring_unused(operation: Operation) -> Operation:
    """The same elementwise operation, in which an unused result gives 0, and not 0 × ∞ = NaN."""
    followed: Operation = primitive(lambda *x: operation(*x))

    def pullback(at: int, _: Any, x: Any, __: Any) -> Operation:
        usual = make_vjp(operation, at)(*(1.0 * a for a in np.broadcast_arrays(*x)))[0]
        return lambda g: _summed_to(np.where(g == 0, 0, usual(g)), np.shape(x[at]))

    defvjp_argnum(followed, pullback)
    return followed


def _summed_to(values: Any, shape: tuple[int, ...]) -> Any:
    """The reverse of broadcasting."""
    values = np.sum(values, tuple(range(np.ndim(values) - len(shape))))
    ones = tuple(axis for axis, size in enumerate(shape) if size == 1)
    return np.sum(values, ones, keepdims=True)


indexed = primitive(operator.getitem)


def _indexed_pullback(_: Any, x: Any, index: Any) -> Operation:
    def added_to(total: Any, g: Any) -> Any:
        parts = index if isinstance(index, tuple) else (index,)
        # np.add.at allows for repeated positions, but is ten times slower on slices.
        if any(isinstance(part, np.ndarray | list) for part in parts):
            np.add.at(total, index, g)
        else:
            total[index] += g
        return total

    return lambda g: SparseObject(vspace(x), lambda total: added_to(total, g))


defvjp(indexed, _indexed_pullback)


def assigned(x: Any, index: Any, values: Any) -> Any:
    """A copy of `x` after `x[index] = values`."""
    places = _places(x)
    places[index] = places.size + _places(values)
    return _at(anp.concatenate([anp.ravel(x), anp.ravel(values)]), places)


def through(x: Any, function: Callable[[Any], tuple[Any, Operation]]) -> Any:
    """Follow a `function` that returns its result, and what pulls a gradient back through it."""
    result, pullback = function(getval(x))
    followed = primitive(lambda _: result)
    defvjp(followed, lambda *_: pullback)
    return followed(x)


def _places(x: Any) -> Any:
    return np.arange(np.size(getval(x))).reshape(np.shape(getval(x)))


def _at(x: Any, places: Any) -> Any:
    return indexed(anp.ravel(x), places)


def _pad(x: Any, widths: Any, mode: str = "constant", **options: Any) -> Any:
    if mode != "constant":
        return _at(x, np.pad(_places(x), widths, _COPYING_PADS[mode]))
    places = np.pad(_places(x), widths, constant_values=-1)
    return anp.where(places < 0, np.pad(getval(x), widths, **options), _at(x, places))


def _sort(x: Any, axis: int = -1) -> Any:
    return _at(x, np.take_along_axis(_places(x), np.argsort(getval(x), axis), axis))


def _clip(x: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    for limit, bounded in (
        (a_min, anp.maximum),
        (min, anp.maximum),
        (a_max, anp.minimum),
        (max, anp.minimum),
    ):
        x = x if limit is None else bounded(x, limit)
    return x


def _where(condition: Any, *sides: Any) -> Any:
    """autograd's own does not reverse broadcasting."""
    zeros = np.zeros(np.broadcast_shapes(*(np.shape(getval(a)) for a in (condition, *sides))), bool)
    return anp.where(getval(condition), *(side + zeros for side in sides))


def _median(x: Any) -> Any:
    ranked = _sort(anp.ravel(x))
    return (ranked[len(ranked) // 2] + ranked[(len(ranked) - 1) // 2]) / 2


def _average(x: Any, axis: Any = None, weights: Any = None) -> Any:
    weights = np.ones(np.shape(x)) if weights is None else weights
    if np.ndim(weights) < np.ndim(x):
        x, axis = anp.moveaxis(x, axis, -1), -1
    return anp.sum(x * weights, axis) / anp.sum(weights, axis)


def _norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    is_of_vectors = np.ndim(x) == 1 or isinstance(axis, int)
    if ord in (None, "fro") or (ord == 2 and is_of_vectors):
        return _ROOT(anp.sum(anp.abs(x) ** 2, axis, keepdims=keepdims))
    if ord in (1, math.inf) and is_of_vectors:
        return (anp.sum if ord == 1 else anp.max)(anp.abs(x), axis, keepdims=keepdims)
    return anp.linalg.norm(x, ord, axis)


def _trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Any:
    y, widths = anp.moveaxis(y, axis, -1), dx if x is None else anp.diff(x)
    return anp.sum((y[..., 1:] + y[..., :-1]) * widths, -1) / 2


def _convolve(a: Any, v: Any, mode: str = "full") -> Any:
    a, v = (a, v) if len(a) >= len(v) else (v, a)
    reach = len(v) - 1
    margins = {"full": (reach, reach), "same": (reach - reach // 2, reach // 2), "valid": 0}[mode]
    padded = _pad(a, margins)
    return anp.dot(_at(padded, sliding_window_view(_places(padded), len(v))), v[::-1])


def _interp(x: Any, xp: Any, fp: Any) -> Any:
    x = _clip(x, xp[0], xp[-1])
    left = np.searchsorted(getval(xp), getval(x), "right").clip(1, len(xp) - 1) - 1
    xp, fp = (part if part is not getval(part) else np.asarray(part) for part in (xp, fp))
    return fp[left] + (x - xp[left]) * (fp[left + 1] - fp[left]) / (xp[left + 1] - xp[left])


def _cumprod(x: Any, axis: int | None = None) -> Any:
    signs = np.cumprod(np.sign(getval(x)), axis)
    return signs * anp.exp(anp.cumsum(anp.log(anp.abs(x)), axis))


# The diagonal of a table of distances is 0, where the root has no slope. It is seldom used.
_ROOT = ignoring_unused(anp.sqrt)
_COMPOSED: dict[Any, Operation] = {
    np.average: _average,
    np.cbrt: lambda x: np.sign(getval(x)) * anp.abs(x) ** (1 / 3),
    np.clip: _clip,
    np.convolve: _convolve,
    np.copy: lambda x: x * 1,
    np.copysign: lambda size, sign: anp.abs(size) * np.copysign(1, getval(sign)),
    np.cumprod: _cumprod,
    np.float_power: anp.power,
    np.interp: _interp,
    np.linalg.multi_dot: lambda matrices: functools.reduce(anp.dot, matrices),
    np.linalg.eigvalsh: lambda matrix: anp.linalg.eigh(matrix)[0],
    np.linalg.norm: _norm,
    np.median: _median,
    np.pad: _pad,
    np.polyval: lambda p, x: functools.reduce(lambda y, term: y * x + term, p, 0 * x),
    np.positive: lambda x: x * 1,
    np.ptp: lambda x, axis=None: anp.max(x, axis) - anp.min(x, axis),
    np.sort: _sort,
    np.trapezoid: _trapezoid,
    np.where: _where,
    np.vdot: lambda a, b: anp.sum(anp.conj(anp.ravel(a)) * anp.ravel(b)),
}
_REDUCTIONS: dict[Any, Operation] = {
    (np.add, "reduce"): anp.sum,
    (np.add, "accumulate"): anp.cumsum,
    (np.multiply, "reduce"): anp.prod,
    (np.maximum, "reduce"): anp.max,
    (np.minimum, "reduce"): anp.min,
}
_ROOT_OF_PI = math.sqrt(math.pi)
# autograd's own rules for these would import scipy.stats, which takes longer than most descents.
_SPECIAL: dict[str, list[Operation]] = {
    "expit": [lambda s, x: s.expit(x) * s.expit(-x)],
    "log_expit": [lambda s, x: s.expit(-x)],
    "logit": [lambda s, p: 1 / (p * (1 - p))],
    "gamma": [lambda s, x: s.gamma(x) * s.psi(x)],
    "gammaln": [lambda s, x: s.psi(x)],
    "loggamma": [lambda s, x: s.psi(x)],
    "psi": [lambda s, x: s.polygamma(1, x)],
    "betaln": [lambda s, a, b: s.psi(a) - s.psi(a + b), lambda s, a, b: s.psi(b) - s.psi(a + b)],
    "erf": [lambda s, x: 2 * np.exp(-x * x) / _ROOT_OF_PI],
    "erfc": [lambda s, x: -2 * np.exp(-x * x) / _ROOT_OF_PI],
    "ndtr": [lambda s, x: np.exp(-x * x / 2) / math.sqrt(math.tau)],
    "log_ndtr": [lambda s, x: np.exp(-x * x / 2 - s.log_ndtr(x)) / math.sqrt(math.tau)],
    "xlogy": [lambda s, x, y: np.log(y), lambda s, x, y: np.where(x == 0, 0, x / y)],
    "xlog1py": [lambda s, x, y: np.log1p(y), lambda s, x, y: np.where(x == 0, 0, x / (1 + y))],
    "entr": [lambda s, p: -1 - np.log(p)],
    "rel_entr": [lambda s, p, q: 1 + np.log(p / q), lambda s, p, q: np.where(p == 0, 0, -p / q)],
    "i0": [lambda s, x: s.i1(x)],
    "j0": [lambda s, x: -s.j1(x)],
}
