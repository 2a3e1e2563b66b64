"""Generated curves of the kinds that laboratories fit, each in units of its own."""

import inspect
from collections.abc import Callable
from typing import NamedTuple

import numpy as np


class Curve(NamedTuple):
    model: Callable
    x: np.ndarray
    y: np.ndarray
    truth: np.ndarray


def parameter_names(model):
    parameters = list(inspect.signature(model).parameters.values())[1:]
    return [each.name for each in parameters if each.kind is each.POSITIONAL_OR_KEYWORD]


# `xp` lets JAX run the same formula.
def decay(t, height, rate, floor, *, xp=np):
    return height * xp.exp(-rate * t) + floor


def peak(x, height, centre, width, floor, *, xp=np):
    return height * xp.exp(-0.5 * ((x - centre) / width) ** 2) + floor


def hill(dose, bottom, top, half, slope, *, xp=np):
    return bottom + (top - bottom) / (1 + (half / dose) ** slope)


def ringing(t, height, rate, omega, phase, floor, *, xp=np):
    return height * xp.exp(-rate * t) * xp.cos(omega * t + phase) + floor


def doublet(x, h1, c1, w1, h2, c2, w2, *, xp=np):
    return h1 * xp.exp(-0.5 * ((x - c1) / w1) ** 2) + h2 * xp.exp(-0.5 * ((x - c2) / w2) ** 2)


def switch(x, height, centre, width, floor, *, xp=np):
    return height * xp.tanh((x - centre) / width) + floor


def onset(t, height, delay, rate, floor, *, xp=np):
    return floor + height * (1 - xp.exp(-rate * xp.maximum(t - delay, 0)))


def edge(x, height, centre, width, floor, *, xp=np):
    return height * xp.arctan((x - centre) / width) + floor


def slit(x, height, centre, width, floor, *, xp=np):
    return height * xp.sinc((x - centre) / width) ** 2 + floor


def wave(t, height, frequency, phase, floor):
    return height * np.sin(2 * np.pi * frequency * t + phase) + floor


def log_hill(dose, bottom, top, log_half, slope):
    return bottom + (top - bottom) / (1 + 10 ** ((log_half - np.log10(dose)) * slope))


def two_gaussians(x, h1, c1, w1, h2, c2, w2, floor):
    return doublet(x, h1, c1, w1, h2, c2, w2) + floor


def three_gaussians(x, h1, c1, w1, h2, c2, w2, h3, c3, w3, floor):
    return doublet(x, h1, c1, w1, h2, c2, w2) + peak(x, h3, c3, w3, floor)


def two_lorentzians(x, h1, c1, w1, h2, c2, w2, floor):
    return h1 * w1**2 / ((x - c1) ** 2 + w1**2) + h2 * w2**2 / ((x - c2) ** 2 + w2**2) + floor


def three_lorentzians(x, h1, c1, w1, h2, c2, w2, h3, c3, w3, floor):
    return two_lorentzians(x, h1, c1, w1, h2, c2, w2, floor) + h3 / (1 + ((x - c3) / w3) ** 2)


def _noisy(random, model, x, truth):
    y = model(x, *truth)
    noise = random.uniform(0.005, 0.05) * np.ptp(y)
    return Curve(model, x, y + random.normal(0, noise, len(x)), np.array(truth))


def sinusoid(random):
    (span, size), points = 10 ** random.uniform(-6, 6, 2), random.integers(60, 400)
    t = span * (np.linspace(0, 1, points) if random.random() < 0.7 else random.random(points))
    frequency = random.uniform(1, points / 8) / span
    phase, floor = random.uniform(-3, 3), size * random.normal(0, 3)
    if random.random() < 0.5:
        return _noisy(random, wave, t, [size, frequency, phase, floor])
    rate = random.uniform(0.5, 4) / span
    return _noisy(random, ringing, t, [size, rate, 2 * np.pi * frequency, phase, floor])


def dose_response(random):
    half, size = 10 ** random.uniform(-10, 3), 10 ** random.uniform(-4, 6)
    doses = np.logspace(-random.uniform(1.5, 3), random.uniform(1.5, 3), random.integers(7, 13))
    x = np.repeat(half * doses, random.integers(1, 4))
    ends, slope = random.permutation([size * random.uniform(0, 0.3), size]), random.uniform(0.6, 3)
    if random.random() < 0.5:
        return _noisy(random, hill, x, [*ends, half, slope])
    return _noisy(random, log_hill, x, [*ends, np.log10(half), slope])


def spectrum(random):
    (span, size), count = 10 ** random.uniform(-6, 6, 2), random.integers(2, 4)
    first = span * random.choice([0, -0.5, 1, 20])
    x = first + span * np.linspace(0, 1, random.integers(100, 1000))
    centres = (np.arange(count) + random.uniform(0.25, 0.75, count)) / count
    widths = random.uniform(0.01, 0.07, count)
    peaks = [size * random.uniform(0.2, 1, count), first + span * centres, span * widths]
    models = [two_gaussians, two_lorentzians], [three_gaussians, three_lorentzians]
    model = models[count - 2][random.integers(2)]
    return _noisy(random, model, x, [*np.ravel(peaks, "F"), size * random.uniform(0, 1)])


KINDS = {"Sinusoids": sinusoid, "Dose-response curves": dose_response, "Spectra": spectrum}

# A model, its x, and its typical parameters.
BATCHES = {
    "a decay": (decay, np.linspace(0, 4, 64), [3, 1.3, 0.5]),
    "a peak": (peak, np.linspace(-4, 4, 25), [3, 0.3, 0.9, 0.5]),
    "dose-response": (hill, np.logspace(-2, 2, 30), [0.5, 3, 1, 1.3]),
    "a damped wave": (ringing, np.linspace(0, 4, 100), [3, 0.6, 4, 0.5, 0.5]),
    "two peaks": (doublet, np.linspace(-5, 5, 200), [3, -1.5, 0.6, 2, 1.5, 0.8]),
    "a tanh": (switch, np.linspace(-4, 4, 120), [2, 0.5, 1.2, 1]),
    "a delayed rise": (onset, np.linspace(0, 6, 80), [3, 1.5, 1.1, 0.5]),
    "an arctangent": (edge, np.linspace(-4, 4, 60), [2, 0.5, 0.8, 1]),
    "a sinc, which is not traced": (slit, np.linspace(-4, 4, 50), [3, 0.5, 1.5, 0.5]),
}


def batch(random, model, x, typical, count):
    """Curves whose parameters lie within a fifth of the typical ones."""
    truths = typical * random.uniform(0.8, 1.2, (count, len(typical)))
    return model(x, *truths.T[..., None]) + random.normal(0, 0.05, (count, len(x)))
