import numpy as np
import pytest

from downslope.descent.curves import blow_up_limit, read_curve, read_validation

T = np.linspace(0, 1, 3000)
HEALTHY = {
    "levels off": lambda t: 0.2 + 2 * np.exp(-8 * t),
    "falls at once": lambda t: 0.2 + 2 * np.exp(-300 * t),
    "still falling": lambda t: 2.3 - 1.8 * t,
    "to zero": lambda t: np.exp(-30 * t),
}
SICK = {
    "diverged": lambda t: 2 * np.exp(5 * t),
    "oscillating": lambda t: 1 + 0.6 * np.cos(25 * t),
    "too_slow": lambda t: 2.3 - 0.2 * t,
    "plateau": lambda t: 2.3 + 0 * t,
}


def kinds(findings):
    return [finding.kind for finding in findings]


def batches(curve, size, random):
    """Means of squared Gaussian errors: skewed and heavy-tailed in small batches."""
    return curve * random.gamma(size / 2, 2 / size, len(curve))


@pytest.mark.parametrize("kind", SICK)
@pytest.mark.parametrize("noisy", [False, True])
def test_each_fault_is_named(kind, noisy):
    curve = SICK[kind](T)
    curve = batches(curve, 500, np.random.default_rng(0)) if noisy else curve
    assert kinds(read_curve(curve, noisy=noisy)) == [kind]


@pytest.mark.parametrize("shape", HEALTHY)
def test_mini_batch_noise_raises_no_alarm(shape):
    random = np.random.default_rng(0)
    for steps in (1, 2, 5, 24, 30, 100, 1000, 20_000):
        curve = HEALTHY[shape](np.arange(steps) / steps)
        assert read_curve(curve) == []
        for size in (1, 4, 32, 1000):
            for offset in (0, -1.5):
                for _ in range(10):
                    assert read_curve(batches(curve, size, random) + offset, noisy=True) == []


@pytest.mark.parametrize("last", [np.nan, np.inf, -np.inf, 2 * blow_up_limit(3)])
def test_a_blow_up_is_seen_in_the_shortest_curve(last):
    (finding,) = read_curve([3, last], rate=1.0, noisy=True)
    assert (finding.kind, finding.suggested_learning_rate) == ("diverged", 0.1)
    assert "try 0.1" in str(finding)


def test_a_lucky_first_batch_does_not_set_a_low_limit():
    assert min(blow_up_limit(first) for first in (0, 1e-30, -5)) > 1e6


def test_suggestions_point_the_right_way():
    assert read_curve(SICK["too_slow"](T), rate=0.01)[0].suggested_learning_rate > 0.01
    assert read_curve(SICK["oscillating"](T), rate=0.01)[0].suggested_learning_rate < 0.01
    assert read_curve(SICK["too_slow"](T))[0].suggested_learning_rate is None


def test_a_spike_that_ends_on_a_plateau_blames_the_rate():
    curve = np.concatenate([[2.3, 400, 900, 50], np.full(500, 2.3)])
    (finding,) = read_curve(batches(curve, 500, np.random.default_rng(0)), rate=1, noisy=True)
    assert (finding.kind, finding.suggested_learning_rate) == ("plateau", 0.1)


def test_overfitting():
    epochs = np.arange(40)
    train = np.exp(-epochs / 8)
    (finding,) = read_validation(train, 0.5 + (epochs - 10) ** 2 / 1000)
    assert finding.kind == "overfitting"
    assert "epoch 11" in finding.message
    assert read_validation(train[::-1], train[::-1]) == []  # both rise: not overfitting
    assert read_validation([], []) == read_curve([]) == []
    random = np.random.default_rng(0)
    for _ in range(200):
        assert read_validation(train, 0.5 + train + 0.05 * random.standard_normal(40)) == []


def test_a_run_that_kept_its_best_epoch_reports_only_a_large_rise():
    train, rise = np.linspace(1, 0.1, 40), np.linspace(0, 1, 40)
    assert read_validation(train, 1 + rise / 2, kept_best=True) == []
    (finding,) = read_validation(train, 1 + 2 * rise, kept_best=True)
    assert "best epoch was kept" in finding.message
