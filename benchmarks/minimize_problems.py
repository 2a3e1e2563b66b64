"""Standard problems for `minimize`, each with its exact gradient and known least value.

The least-squares problems and their minima are from Moré, Garbow and Hillstrom, "Testing
unconstrained optimization software" (1981): those that need no table of data.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import expit
from sklearn.datasets import load_breast_cancer, load_digits


@dataclass
class Problem:
    name: str
    f: Callable
    grad: Callable
    x0: np.ndarray
    minima: tuple[float, ...]  # the values at the known local minima

    @cached_property
    def first_value(self) -> float:
        return self.f(self.x0)

    def solved_by(self, value: float) -> bool:
        """Has all but 1e-7 of the possible fall been made, and is f right to 1e-5?"""
        return any(
            value - least <= min(1e-7 * (self.first_value - least), 1e-5 * max(abs(least), 1e-3))
            for least in self.minima
        )


def least_squares(name, residuals, x0, *minima):
    """Σ r², with a gradient by complex steps, which is exact to rounding.

    `residuals` takes one point in each column.
    """

    def f(x):
        return float(np.sum(np.square(residuals(x[:, None]))))

    def grad(x):
        values = np.asarray(residuals(x[:, None] + 1e-100j * np.eye(len(x))))
        return 2e100 * np.sum(values.real * values.imag, axis=0)

    return Problem(name, f, grad, np.array(x0, dtype=float), minima or (0.0,))


def rows(count):
    return np.arange(1.0, count + 1)[:, None]


def rosenbrock(x):
    return np.vstack([10 * (x[1::2] - x[::2] ** 2), 1 - x[::2]])


def freudenstein_roth(x):
    return [x[0] - 13 + ((5 - x[1]) * x[1] - 2) * x[1], x[0] - 29 + ((x[1] + 1) * x[1] - 14) * x[1]]


def powell_badly_scaled(x):
    return [1e4 * x[0] * x[1] - 1, np.exp(-x[0]) + np.exp(-x[1]) - 1.0001]


def brown_badly_scaled(x):
    return [x[0] - 1e6, x[1] - 2e-6, x[0] * x[1] - 2]


def beale(x):
    return [y - x[0] * (1 - x[1] ** i) for i, y in enumerate((1.5, 2.25, 2.625), 1)]


def jennrich_sampson(x):
    return 2 + 2 * rows(10) - np.exp(rows(10) * x[0]) - np.exp(rows(10) * x[1])


def helical_valley(x):
    turn = np.arctan(x[1] / x[0]) / (2 * np.pi) + 0.5 * (x[0].real < 0)
    return [10 * (x[2] - 10 * turn), 10 * (np.sqrt(x[0] ** 2 + x[1] ** 2) - 1), x[2]]


def box(x):
    t = rows(10) / 10
    return np.exp(-t * x[0]) - np.exp(-t * x[1]) - x[2] * (np.exp(-t) - np.exp(-10 * t))


def powell_singular(x):
    a, b, c, d = x[::4], x[1::4], x[2::4], x[3::4]
    return np.vstack([a + 10 * b, 5**0.5 * (c - d), (b - 2 * c) ** 2, 10**0.5 * (a - d) ** 2])


def wood(x):
    a, b, c, d = x
    coupling = [10**0.5 * (b + d - 2), (b - d) / 10**0.5]
    return [10 * (b - a**2), 1 - a, 90**0.5 * (d - c**2), 1 - c, *coupling]


def brown_dennis(x):
    t = rows(20) / 5
    return (x[0] + t * x[1] - np.exp(t)) ** 2 + (x[2] + x[3] * np.sin(t) - np.cos(t)) ** 2


def biggs(x):
    t = rows(13) / 10
    y = np.exp(-t) - 5 * np.exp(-10 * t) + 3 * np.exp(-4 * t)
    return x[2] * np.exp(-t * x[0]) - x[3] * np.exp(-t * x[1]) + x[5] * np.exp(-t * x[4]) - y


def watson(x):
    powers = (rows(29) / 29) ** np.arange(len(x))
    fit = powers[:, :-1] @ (rows(len(x) - 1) * x[1:]) - (powers @ x) ** 2 - 1
    return np.vstack([fit, x[0], x[1] - x[0] ** 2 - 1])


def penalty(x):
    return np.vstack([1e-5**0.5 * (x - 1), np.sum(x**2, axis=0) - 0.25])


def variably_dimensioned(x):
    total = np.sum(rows(len(x)) * (x - 1), axis=0)
    return np.vstack([x - 1, total, total**2])


def trigonometric(x):
    return len(x) - np.cos(x).sum(axis=0) + rows(len(x)) * (1 - np.cos(x)) - np.sin(x)


def boundary_value(x):
    padded, h = np.pad(x, ((1, 1), (0, 0))), 1 / (len(x) + 1)
    return 2 * x - padded[:-2] - padded[2:] + h**2 * (x + h * rows(len(x)) + 1) ** 3 / 2


def broyden_tridiagonal(x):
    padded = np.pad(x, ((1, 1), (0, 0)))
    return (3 - 2 * x) * x - padded[:-2] - 2 * padded[2:] + 1


def quadratic(size, condition):
    """A bowl whose axes are turned at random, so that scaling each variable does not help."""
    random = np.random.default_rng(size)
    turn = np.linalg.qr(random.standard_normal((size, size))).Q
    matrix = turn * np.geomspace(1, condition, size) @ turn.T
    foot = random.standard_normal(size)
    return Problem(
        f"quadratic, condition {condition:.0e}",
        lambda x: (x - foot) @ matrix @ (x - foot) / 2,
        lambda x: matrix @ (x - foot),
        np.zeros(size),
        (0.0,),
    )


def logistic(name, features, labels, penalty=1e-3):
    """Its least value comes from Newton's method on the exact Hessian."""
    signed = np.column_stack([features, np.ones(len(labels))]) * np.where(labels, 1, -1)[:, None]

    def f(w):
        return np.logaddexp(0, -signed @ w).mean() + penalty * w @ w / 2

    def grad(w):
        return penalty * w - expit(-signed @ w) @ signed / len(signed)

    w = np.zeros(signed.shape[1])
    for _ in range(30):
        p = expit(signed @ w)
        hessian = (signed.T * p * (1 - p)) @ signed / len(signed) + penalty * np.eye(len(w))
        w = w - np.linalg.solve(hessian, grad(w))
    return Problem(f"logistic, {name}", f, grad, np.zeros(len(w)), (f(w),))


def standard_problems():
    cancer, malignant = load_breast_cancer(return_X_y=True)
    pixels, digits = load_digits(return_X_y=True)
    grid = np.arange(1, 11) / 11
    return [
        least_squares("Rosenbrock", rosenbrock, [-1.2, 1]),
        least_squares("Freudenstein and Roth", freudenstein_roth, [0.5, -2], 0, 48.9842537),
        least_squares("Powell badly scaled", powell_badly_scaled, [0, 1]),
        least_squares("Brown badly scaled", brown_badly_scaled, [1, 1]),
        least_squares("Beale", beale, [1, 1]),
        least_squares("Jennrich and Sampson", jennrich_sampson, [0.3, 0.4], 124.362182),
        least_squares("helical valley", helical_valley, [-1, 0, 0]),
        least_squares("Box three-dimensional", box, [0, 10, 20]),
        least_squares("Powell singular", powell_singular, [3, -1, 0, 1]),
        least_squares("Wood", wood, [-3, -1, -3, -1]),
        least_squares("Brown and Dennis", brown_dennis, [25, 5, -5, -1], 85822.2016),
        least_squares("Biggs EXP6", biggs, [1, 2, 1, 1, 1, 1], 0, 5.65565e-3),
        least_squares("Watson", watson, np.zeros(6), 2.28767e-3),
        least_squares("extended Rosenbrock", rosenbrock, [-1.2, 1] * 25),
        least_squares("penalty I", penalty, np.arange(1, 11), 7.08765e-5),
        least_squares("variably dimensioned", variably_dimensioned, 1 - np.arange(1, 11) / 10),
        least_squares("trigonometric", trigonometric, np.full(10, 0.1), 0, 2.79506e-5),
        least_squares("discrete boundary value", boundary_value, grid * (grid - 1)),
        least_squares("Broyden tridiagonal", broyden_tridiagonal, -np.ones(10)),
        quadratic(10, 1e6),
        quadratic(100, 1e4),
        logistic("breast cancer", (cancer - cancer.mean(0)) / cancer.std(0), malignant),
        logistic("breast cancer unscaled", cancer, malignant),
        logistic("odd digits", pixels / 16, digits % 2),
    ]
