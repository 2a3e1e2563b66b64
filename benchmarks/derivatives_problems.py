"""Generated differentiation problems, each written once for NumPy and for mpmath."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import mpmath
import numpy as np

NUMPY = SimpleNamespace(
    **{name: getattr(np, name) for name in ("sin", "cos", "tan", "exp", "log", "sqrt", "tanh")},
    atan=np.arctan,
    asin=np.arcsin,
    acosh=np.arccosh,
)
Formula = Callable[[Any, Any], Any]


@dataclass(frozen=True)
class Problem:
    """`formula(x, m)` takes its functions from the module `m`."""

    kind: str
    formula: Formula
    x: float

    def f(self, x: Any) -> Any:
        return self.formula(x, NUMPY)

    def truth(self, order: int = 1) -> float:
        with mpmath.workdps(120):
            x = mpmath.mpf(self.x)
            step = (min(abs(x), 1) or 1) * mpmath.mpf(10) ** -40
            return float(mpmath.diff(lambda t: self.formula(t, mpmath), x, order, h=step))


class Draw:
    def __init__(self, seed: int) -> None:
        self.random = np.random.default_rng(seed)

    def between(self, low: float, high: float) -> float:
        return float(self.random.uniform(low, high))

    def decades(self, low: float, high: float) -> float:
        return 10 ** self.between(low, high)

    def sign(self) -> int:
        return self.pick(-1, 1)

    def pick(self, *choices: Any) -> Any:
        return choices[self.random.integers(len(choices))]


def pole(draw: Draw) -> tuple[Formula, float]:
    at, power = draw.pick(0.0, 1.0, draw.between(-5, 5)), draw.pick(1, 2, 3)
    gap = draw.sign() * draw.decades(-9, -2)
    return draw.pick(
        (lambda x, m: 1 / (at - x) ** power, at + gap),
        (lambda x, m: m.exp(x) / (x - at), at + gap),
        (lambda x, m: m.tan(x), np.pi / 2 + gap),
    )


def domain_edge(draw: Draw) -> tuple[Formula, float]:
    gap, tiny = draw.decades(-10, -2), draw.decades(-20, -3)
    return draw.pick(
        (lambda x, m: m.log(x), tiny),
        (lambda x, m: m.sqrt(x), tiny),
        (lambda x, m: x * m.log(x), tiny),
        (lambda x, m: m.log(1 - x), 1 - gap),
        (lambda x, m: m.sqrt(x - 2), 2 + gap),
        (lambda x, m: m.asin(x), 1 - gap),
        (lambda x, m: m.acosh(x), 1 + gap),
    )


def fast_oscillation(draw: Draw) -> tuple[Formula, float]:
    rate = draw.pick(draw.decades(1.5, 6), 2 * np.pi * 2 ** draw.pick(4, 8, 10, 14))
    x = draw.between(-2, 2)
    return draw.pick(
        (lambda x, m: m.sin(rate * x), x),
        (lambda x, m: m.exp(-x) * m.cos(rate * x), x),
        (lambda x, m: x * x + m.sin(rate * x) / rate, x),
        (lambda x, m: m.sin(1 / x), draw.decades(-5, -1)),
    )


def narrow_peak(draw: Draw) -> tuple[Formula, float]:
    at, width = draw.pick(0.0, 1.0, draw.between(-5, 5)), draw.decades(-9, -2)
    formula = draw.pick(
        lambda x, m: m.exp(-(((x - at) / width) ** 2)),
        lambda x, m: 1 / (1 + ((x - at) / width) ** 2),
        lambda x, m: m.tanh((x - at) / width),
        lambda x, m: m.cos(x) + m.exp(-(((x - at) / width) ** 2)),
        lambda x, m: m.sqrt((x - at) ** 2 + width**2),
    )
    return formula, at + draw.sign() * draw.between(0.1, 2.5) * width


def huge_argument(draw: Draw) -> tuple[Formula, float]:
    return draw.pick(
        (lambda x, m: m.sin(x), draw.decades(4, 13)),
        (lambda x, m: m.sin(x + 0.3), draw.decades(2, 6)),
        (lambda x, m: x * m.cos(x), draw.decades(4, 11)),
        (lambda x, m: x * x, draw.decades(6, 20)),
        (lambda x, m: m.log(x), draw.decades(6, 20)),
        (lambda x, m: 1 / m.sqrt(x), draw.decades(6, 20)),
        (lambda x, m: m.exp(x), draw.sign() * draw.between(50, 700)),
    )


def nearly_flat(draw: Draw) -> tuple[Formula, float]:
    length, height, x = draw.decades(3, 12), draw.decades(-5, -2), draw.between(-3, 3)
    return draw.pick(
        (lambda x, m: m.exp(-x / length), x),
        (lambda x, m: m.sin(1 + x / length), x),
        (lambda x, m: m.log(length + x), x),
        (lambda x, m: 1 + height * m.sin(x), x),
        (lambda x, m: length + x * x, x),
        (lambda x, m: m.tanh(x), draw.between(3, 7)),
        (lambda x, m: m.atan(x), draw.decades(2, 5)),
    )


def composition(draw: Draw) -> tuple[Formula, float]:
    """A random expression, moved to a random scale: shapes that nobody chose."""

    def grow(depth: int) -> Formula:
        a, b = draw.between(0.3, 2) * draw.sign(), draw.between(-1, 1)
        if depth == 0:
            return lambda t, m: a * t + b
        left, right = grow(depth - 1), grow(depth - 1)
        return draw.pick(
            lambda t, m: left(t, m) + right(t, m),
            lambda t, m: left(t, m) * right(t, m),
            lambda t, m: left(t, m) / (1 + right(t, m) ** 2),
            lambda t, m: m.sin(3 * left(t, m)),
            lambda t, m: m.exp(m.atan(left(t, m))),
            lambda t, m: m.log(b * b + left(t, m) ** 2),
            lambda t, m: m.sqrt(b * b + left(t, m) ** 2),
        )

    shape, width, height = grow(3), draw.decades(-8, 8), draw.decades(-20, 20)
    at = draw.pick(0.0, width * draw.decades(0, 6))
    return lambda x, m: height * shape((x - at) / width, m), at + width * draw.between(-2, 2)


# Arguments stay between 1e-20 and 1e20: much further out, jacobi never returns.
KINDS = (pole, domain_edge, fast_oscillation, narrow_peak, huge_argument, nearly_flat, composition)


def hard_problems(each: int, seed: int) -> Iterator[Problem]:
    draw = Draw(seed)
    for kind in KINDS:
        for _ in range(each):
            yield Problem(kind.__name__.replace("_", " "), *kind(draw))


def awkward_points() -> Iterator[Problem]:
    """Cases that users of other libraries have reported."""
    yield Problem("reported", lambda x, m: x * x, 1e13)
    yield Problem("reported", lambda x, m: m.sin(x), 1e10)
    yield Problem("reported", lambda x, m: m.log(x), 1e-8)
    yield Problem("reported", lambda x, m: 1 / (1 - x), 0.999)
    yield Problem("reported", lambda x, m: 0.01 * x**2 + 0.1 * x, 5.0)


def literature(table: Path) -> Iterator[Problem]:
    """The rows of a Markdown table whose second and third columns are `f(x)` and x."""

    def formula(text: str) -> Formula:
        code = compile(text.strip(" `").replace("^", "**"), table.name, "eval")
        if not set(code.co_names) <= {"x", *vars(NUMPY)}:
            raise ValueError(f"{table} has a formula with unknown names: {text}")
        return lambda x, m: eval(code, {name: getattr(m, name) for name in vars(NUMPY)}, {"x": x})

    for row in table.read_text(encoding="utf-8").splitlines():
        cells = row.split("|")
        if len(cells) > 4 and "`" in cells[2]:
            yield Problem("literature", formula(cells[2]), float(cells[3]))
