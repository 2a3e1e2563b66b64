"""NIST's nonlinear regression problems, read from their .dat files."""

import re
from dataclasses import dataclass
from functools import reduce
from pathlib import Path

import numpy as np
from numpy import arctan, cos, exp, pi, sin


def gauss(b, x):
    peaks = (b[i] * exp(-(((x - b[i + 1]) / b[i + 2]) ** 2)) for i in (2, 5))
    return b[0] * exp(-b[1] * x) + sum(peaks)


def polynomial(coefficients, x):
    return reduce(lambda total, c: total * x + c, coefficients[::-1])


def rational(b, x):
    above = (len(b) + 1) // 2
    return polynomial(b[:above], x) / (1 + x * polynomial(b[above:], x))


def enso(b, x):
    cycles = (12, b[1], b[2]), b[3:6], b[6:9]
    return b[0] + sum(c * cos(2 * pi * x / t) + s * sin(2 * pi * x / t) for t, c, s in cycles)


# By a file's name, with or without its last character.
MODELS = {
    "Bennett5": lambda b, x: b[0] * (b[1] + x) ** (-1 / b[2]),
    "BoxBOD": lambda b, x: b[0] * (1 - exp(-b[1] * x)),
    "Chwirut": lambda b, x: exp(-b[0] * x) / (b[1] + b[2] * x),
    "DanWood": lambda b, x: b[0] * x ** b[1],
    "ENSO": enso,
    "Eckerle4": lambda b, x: b[0] / b[1] * exp(-0.5 * ((x - b[2]) / b[1]) ** 2),
    "Gauss": gauss,
    "Hahn1": rational,
    "Kirby2": rational,
    "Lanczos": lambda b, x: sum(b[i] * exp(-b[i + 1] * x) for i in (0, 2, 4)),
    "MGH09": lambda b, x: b[0] * (x**2 + x * b[1]) / (x**2 + x * b[2] + b[3]),
    "MGH10": lambda b, x: b[0] * exp(b[1] / (x + b[2])),
    "MGH17": lambda b, x: b[0] + b[1] * exp(-x * b[3]) + b[2] * exp(-x * b[4]),
    "Misra1a": lambda b, x: b[0] * (1 - exp(-b[1] * x)),
    "Misra1b": lambda b, x: b[0] * (1 - (1 + b[1] * x / 2) ** -2),
    "Misra1c": lambda b, x: b[0] * (1 - (1 + 2 * b[1] * x) ** -0.5),
    "Misra1d": lambda b, x: b[0] * b[1] * x / (1 + b[1] * x),
    "Nelson": lambda b, x: b[0] - b[1] * x[0] * exp(-b[2] * x[1]),
    "Rat42": lambda b, x: b[0] / (1 + exp(b[1] - b[2] * x)),
    "Rat43": lambda b, x: b[0] / (1 + exp(b[1] - b[2] * x)) ** (1 / b[3]),
    "Roszman1": lambda b, x: b[0] - b[1] * x - arctan(b[2] / (x - b[3])) / pi,
    "Thurber": rational,
}


@dataclass
class Regression:
    name: str
    x: np.ndarray
    y: np.ndarray
    starts: np.ndarray
    certified: np.ndarray
    errors: np.ndarray

    def model(self, b, x):
        return (MODELS.get(self.name) or MODELS[self.name[:-1]])(b, x)

    def residuals(self, b):
        return self.y - self.model(b, self.x)

    @property
    def is_above_rounding(self) -> bool:
        """Whether float64 leaves the residuals enough digits to give the errors four."""
        return np.std(self.residuals(self.certified)) > 1e-10 * np.abs(self.y).max()


def regressions(folder: Path) -> list[Regression]:
    found = []
    for path in sorted(folder.glob("*.dat")):
        text = path.read_text(encoding="ascii")
        table = np.loadtxt(re.findall(r"^ *b\d+ *=(.*)$", text, re.MULTILINE)).T
        y, *x = np.loadtxt(text.splitlines()[60:]).T
        y = np.log(y) if "log[y]" in text else y
        found.append(Regression(path.stem, np.squeeze(x), y, table[:2], *table[2:]))
    return found
