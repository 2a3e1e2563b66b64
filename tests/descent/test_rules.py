import math

import numpy as np
import pytest
import reference
from scipy.optimize import rosen, rosen_der

import downslope as ds
from downslope.descent.schedules import rates_at

START = np.array([-1.2, 1.0])


def path(optimizer, steps=40):
    result = ds.minimize(rosen, START, rosen_der, optimizer, steps, tol=0, suggest_rate=False)
    return result.path


def test_plain_steps_are_the_textbooks_to_the_bit():
    points = [START]
    for _ in range(40):
        points.append(points[-1] - 1e-3 * rosen_der(points[-1]))
    np.testing.assert_array_equal(path(ds.SGD(1e-3)), points)


@pytest.mark.parametrize("nesterov", [False, True])
@pytest.mark.parametrize("decay", [0, 0.5])
def test_momentum(nesterov, decay):
    x, velocity = START, 0
    for _ in range(40):
        velocity = 0.9 * velocity + rosen_der(x)
        direction = rosen_der(x) + 0.9 * velocity if nesterov else velocity
        x = x * (1 - 1e-4 * decay) - 1e-4 * direction
    np.testing.assert_allclose(path(ds.SGD(1e-4, 0.9, nesterov, decay))[-1], x, rtol=1e-12)


@pytest.mark.parametrize("decay", [0, 0.1])
def test_adam_as_published(decay):
    x, mean, square = START, 0, 0
    for t in range(1, 41):
        mean = 0.8 * mean + 0.2 * rosen_der(x)
        square = 0.95 * square + 0.05 * rosen_der(x) ** 2
        direction = mean / (1 - 0.8**t) / (np.sqrt(square / (1 - 0.95**t)) + 0.01)
        x = x - 0.02 * (direction + decay * x)
    np.testing.assert_allclose(path(ds.Adam(0.02, 0.8, 0.95, 0.01, decay))[-1], x, rtol=1e-11)


@pytest.mark.parametrize(
    ("schedule", "expected"),
    [
        (0.3, [0.3] * 4),
        (ds.CosineDecay(1, 0.2), [0.6 + 0.4 * math.cos(math.pi * k / 4) for k in range(4)]),
        (ds.ExponentialDecay(1, 0.25, every=2), [1, 0.5, 0.25, 0.125]),
        (ds.StepDecay(1, 0.25, every=2), [1, 1, 0.25, 0.25]),
        (ds.OneCycle(3, warmup=0.5), [1, 2, 3, 1.5]),
        (lambda step: 1 / (step + 1), [1, 1 / 2, 1 / 3, 1 / 4]),
    ],
)
def test_schedules_give_the_rates_that_minimize_uses(schedule, expected):
    np.testing.assert_allclose(rates_at(schedule, np.arange(4), 4), expected)
    result = ds.minimize(lambda x: -x, 0.0, lambda x: -1.0, ds.SGD(schedule), max_steps=4)
    np.testing.assert_allclose(np.diff(result.path), expected)


def test_a_schedule_spans_a_long_run():
    optimizer = ds.SGD(ds.CosineDecay(1))
    result = ds.minimize(lambda x: -x, 0.0, lambda x: -1.0, optimizer, max_steps=3000)
    assert result.x == pytest.approx(3001 / 2)


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: ds.SGD(0), "learning_rate must be above 0"),
        (lambda: ds.SGD(math.nan), "finite"),
        (lambda: ds.SGD("0.1"), "must be a number"),
        (lambda: ds.SGD(0.1, momentum=1), "momentum must be below 1"),
        (lambda: ds.SGD(0.1, nesterov=True), "needs a momentum"),
        (lambda: ds.Adam(beta_2=1), "beta_2"),
        (lambda: ds.Adam(weight_decay=-1), "weight_decay"),
        (lambda: ds.OneCycle(1, warmup=1), "warmup"),
        (lambda: ds.StepDecay(1, 0.5, every=0), "every"),
        (lambda: path(ds.SGD(lambda step: -1.0)), "learning rate at step 0"),
    ],
)
def test_bad_settings(make, words):
    with pytest.raises((ValueError, TypeError), match=words):
        make()


def test_rmsprop_and_adagrad_as_published():
    x, z, square, total = START, START, 0, 0
    for _ in range(40):
        square = 0.9 * square + 0.1 * rosen_der(x) ** 2
        x = x - 0.01 * (rosen_der(x) / (np.sqrt(square) + 0.01) + 0.1 * x)
        total = total + rosen_der(z) ** 2
        z = z - 0.1 * (rosen_der(z) / (np.sqrt(total) + 0.01) + 0.1 * z)
    np.testing.assert_allclose(path(ds.RMSprop(0.01, 0.9, 0.01, 0.1))[-1], x, rtol=1e-10)
    np.testing.assert_allclose(path(ds.AdaGrad(0.1, 0.01, 0.1))[-1], z, rtol=1e-10)


@pytest.mark.parametrize("shape", [(3, 7), (7, 3), (2, 3, 4)])
def test_muon_moves_a_matrix_along_its_singular_vectors(shape):
    target = np.random.default_rng(0).normal(size=shape)
    x, mean = np.zeros(shape).reshape(-1, shape[-1]), 0
    for _ in range(6):
        gradient = 2 * (x - target.reshape(x.shape))
        mean = 0.95 * mean + 0.05 * gradient
        x = x - 0.1 * (reference.muon_direction(0.95 * mean + 0.05 * gradient) + 0.2 * x)
    result = ds.minimize(
        lambda x: ((x - target) ** 2).sum(),
        np.zeros(shape),
        lambda x: 2 * (x - target),
        ds.Muon(0.1, weight_decay=0.2),
        max_steps=6,
        tol=0,
    )
    np.testing.assert_allclose(result.path[-1], x.reshape(shape), rtol=1e-9)


def test_muon_is_adam_on_a_vector():
    np.testing.assert_array_equal(path(ds.Muon(0.02)), path(ds.Adam(0.02, 0.95)))
