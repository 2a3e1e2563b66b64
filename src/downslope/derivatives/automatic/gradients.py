"""`grad` and `value_and_grad`, and the traced gradient that `minimize` and the fits try."""

import traceback
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from downslope._checks import Array, InputError, InputTypeError, is_traced
from downslope.derivatives.automatic.stand_ins import with_stand_ins
from downslope.derivatives.calling.layout import PointLayout
from downslope.derivatives.calling.policy import value_at_centre, with_args
from downslope.derivatives.check.checking import check_gradient

_MOST_ENTRYWISE = 50  # After an escape, so few entries are each checked. More go by directions.
# Times, in units of the work on one entry of an array: to begin a plain or traced operation.
_PLAIN_COST = 700
_TRACED_COST = 7000
_TRACED_PASSES = 3  # over the entries: forward, and backward to both operands
_NAMED_LINES = 3
_SAME_VALUE = 1e-5  # relative. Stand-ins round differently, and may do so in float32.
_ADVICE = (
    "float(), math functions, np.array, np.asarray and writing into a plain array all hide a slope;"
    " NumPy's functions, np.stack and np.zeros_like(x) keep it"
)


class TracingError(InputError):
    """The function's gradient could not be followed. The message names the line."""


class TracedGradient(NamedTuple):
    """What one traced call gave. Its arrays are flat."""

    value: float
    gradient: Array
    escapes: Sequence[tuple[str, int]]  # the files and lines at which values left the trace
    sizes: Sequence[int]  # of the result of each operation
    ignores_unused: bool
    has_stand_ins: bool = False

    def is_cheaper(self, variables: int) -> bool:
        """Than differences. It is judged by counts, so that a run never depends on a clock."""
        plain = _PLAIN_COST * len(self.sizes) + sum(self.sizes)
        return variables * plain > _TRACED_COST * len(self.sizes) + _TRACED_PASSES * plain

    def fault(self) -> TracingError:
        """What to say if differences disagree."""
        from downslope.derivatives.automatic.traced import described

        lines = [described(*escape) for escape in self.escapes[:_NAMED_LINES]]
        if not lines:
            return TracingError(
                "the traced gradient disagrees with differences, as if f were random"
            )
        return TracingError(f"{', or '.join(lines)} could not be followed")


def traced_gradient(
    f: Callable[..., Any], layout: PointLayout, x: Array, last: TracedGradient | None = None
) -> TracedGradient:
    """The unchecked gradient of the sum of `f` at `x`, which has the entries of `layout`.

    The `last` gradient tells which of the slower ways are needed: stand-ins, and mending NaN.
    """
    followed = with_stand_ins(f) if last is None or last.has_stand_ins else f
    for ignores_unused in (True,) if last and last.ignores_unused else (False, True):
        found = _traced(followed, layout, x, ignores_unused)
        if not np.isnan(found.gradient).any():
            break
    return found._replace(has_stand_ins=followed is not f)


def _traced(
    f: Callable[..., Any], layout: PointLayout, x: Array, ignores_unused: bool
) -> TracedGradient:
    from autograd import make_vjp

    from downslope.derivatives.automatic.traced import Trace, Traced, described, own_lines

    trace = Trace(ignores_unused)

    def boxed(flat: Any) -> Any:
        whole: Any = Traced(flat, trace)
        result = trace.recovered(f(layout.restore(whole)))
        if not isinstance(result, Traced) or result.box is result.plain:
            result = np.sum(0 * whole) + np.sum(getattr(result, "plain", result))
        return (np.sum(result) if result.ndim else result).box

    try:
        with np.errstate(all="ignore"):
            pull_back, value = make_vjp(boxed)(x.copy())
            gradient = pull_back(np.ones_like(value))
        sizes, escapes = (
            [array.plain.size for array in trace.arrays],
            [*dict.fromkeys(trace.escapes)],
        )
        gradient = np.asarray(gradient, float)
        return TracedGradient(float(value), gradient, escapes, sizes, ignores_unused)
    except Exception as error:
        lines = own_lines(traceback.walk_tb(error.__traceback__))
        place = described(*lines[-1]) if lines else "it"
        raise TracingError(f"{place} could not be followed ({error!r:.200})") from error
    finally:
        trace.close()


def _require_agreement(
    found: TracedGradient, f: Callable[[Array], Any], x: Array, value: float
) -> None:
    entrywise = bool(found.escapes) and len(x) <= _MOST_ENTRYWISE
    verdict = check_gradient(f, lambda _: found.gradient, x, entrywise=entrywise).verdict
    slack = _SAME_VALUE * (abs(value) + np.abs(found.gradient * x).sum())
    # A kink or noise can hide a lost term, so after an escape only a clear "ok" will do.
    if (
        verdict == "wrong"
        or (verdict != "ok" and found.escapes)
        or abs(found.value - value) > slack
    ):
        raise found.fault()


def value_and_grad(f: Callable[..., Any]) -> Callable[..., tuple[float, Any]]:
    """Return a function of (x, *args) that gives f and its exact gradient in x.

    `f` is plain NumPy, and returns one number. `x` is a number, an array or a dict of them, and the
    gradient has its form. Each gradient is checked by differences along a few directions, which
    takes some dozens of calls of `f`. An error names any line that could not be followed.

    >>> value_and_grad(lambda x: x @ x)([3, 4])
    (25.0, array([6., 8.]))
    """
    with_args(f, ())

    def both(x: Any, *args: Any) -> tuple[float, Any]:
        if is_traced(x):
            raise InputTypeError("a gradient cannot be traced again; use downslope.hessian")
        layout, call = PointLayout(x), with_args(f, args)
        value, _ = value_at_centre(call, layout.point())
        if value.size != 1 or not np.isfinite(value).all():
            shown = value.item() if value.size == 1 else f"an array of shape {value.shape}"
            raise InputError(f"f must return one finite number, not {shown}")
        try:
            found = traced_gradient(call, layout, layout.flat)
            if not np.isfinite(found.gradient).all():
                entry = int(np.isfinite(found.gradient).argmin())
                raise InputError(f"f has no finite slope along {layout.label(entry)}")
            _require_agreement(
                found, lambda flat: call(layout.restore(flat)), layout.flat, value.item()
            )
        except TracingError as error:
            error.args = (f"f has no automatic gradient: {error}. {_ADVICE}",)
            raise
        return value.item(), layout.shaped(found.gradient)

    return both


def grad(f: Callable[..., Any]) -> Callable[..., Any]:
    """Return a function of (x, *args) that gives f's exact gradient in x. See `value_and_grad`.

    >>> grad(lambda p: p["a"] * np.sin(p["b"]))({"a": 2, "b": 0})
    {'a': 0.0, 'b': 2.0}
    """
    both = value_and_grad(f)
    return lambda x, *args: both(x, *args)[1]
