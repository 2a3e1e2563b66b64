import io
import math
from types import SimpleNamespace

import matplotlib
import numpy as np
import pytest
from matplotlib import pyplot
from matplotlib.figure import Figure
from matplotlib.quiver import Quiver
from scipy.special import log_softmax

import downslope as ds

matplotlib.use("agg")


@pytest.fixture
def ax():
    return Figure().add_subplot()


def bowl(x):
    return x[0] ** 2 + x[1] ** 2


def labels(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def render(ax):
    ax.figure.savefig(io.BytesIO(), format="png", dpi=30)


PICTURES = {
    "log_loss": (),
    "tangent": (math.sin, 1),
    "step_error": (math.log, 1),
    "surface": (bowl,),
    "gradient_field": (bowl,),
    "descent_path": (bowl, [-3, 4]),
    "loss_curve": ([3, 2, 1],),
    "learning_rate_search": (
        SimpleNamespace(rates=[1, 2, 3], losses=[2, 1, np.inf], suggestion=1),
    ),
}


@pytest.mark.parametrize("name", PICTURES)
def test_each_draws_on_given_axes_or_makes_its_own(name, ax):
    draw, open_figures = getattr(ds.plot, name), pyplot.get_fignums()
    assert draw(*PICTURES[name], ax=ax) is ax
    assert pyplot.get_fignums() == open_figures
    fresh = draw(*PICTURES[name])
    pyplot.close(fresh.figure)
    for drawn in (ax, fresh):
        assert drawn.has_data()
        assert drawn.get_xlabel()
        render(drawn)


def test_log_loss(ax):
    p, loss = ds.plot.log_loss(ax=ax).lines[0].get_data()
    np.testing.assert_allclose(np.exp(-loss), p)


def test_tangent_and_secants_have_the_textbook_slopes(ax):
    ds.plot.tangent(lambda x: 0.01 * x**2 + 0.1 * x, 5, step=0.1, ax=ax)
    lines = [line for line in ax.lines if "slope" in line.get_label()]
    slopes = [np.polyfit(*line.get_data(), 1)[0] for line in lines]
    np.testing.assert_allclose(slopes, [0.2, 0.201, 0.2])


def test_step_error_is_least_where_theory_says(ax):
    forward, central = ds.plot.step_error(np.exp, 1, ax=ax).lines
    steps = forward.get_xdata()
    assert 1e-10 < steps[forward.get_ydata().argmin()] < 1e-7
    assert 1e-7 < steps[central.get_ydata().argmin()] < 1e-4
    assert central.get_ydata()[-1] == pytest.approx(np.e * (np.sinh(1) - 1))


def test_arrows_point_downhill_and_skip_what_is_outside_the_domain(ax):
    ds.plot.gradient_field(lambda x: bowl(x) + 0 * math.log(x[0] + 2), ax=ax)
    (arrows,) = (item for item in ax.collections if isinstance(item, Quiver))
    assert -2 < arrows.X.min() < -1.5
    np.testing.assert_allclose(arrows.U * arrows.Y, arrows.V * arrows.X, atol=1e-7)
    assert (arrows.U * arrows.X + arrows.V * arrows.Y <= 0).all()


def test_a_diverged_path_does_not_stretch_the_frame(ax):
    ds.plot.descent_path(bowl, [-3, 4], [0.1, 1, 10], ax=ax)
    assert labels(ax) == ["rate 0.1: converged", "rate 1: oscillating", "rate 10: diverged"]
    np.testing.assert_allclose(ax.lines[0].get_xydata()[:2], [[-3, 4], [-2.4, 3.2]])
    assert np.abs([*ax.get_xlim(), *ax.get_ylim()]).max() < 10
    render(ax)


def test_a_path_of_one_point(ax):
    ds.plot.descent_path(bowl, ds.minimize(bowl, [0, 0]), ax=ax)
    assert ax.get_xlim()[0] < 0 < ax.get_xlim()[1]


def test_names_stay_text(ax):
    ds.plot.loss_curve({"_cost $\\oops{$": [1, 1e-5], "b": ds.minimize(bowl, [3, 4])}, ax=ax)
    assert labels(ax) == ["_cost $\\oops{$", "b"]
    assert ax.get_yscale() == "log"
    render(ax)


def test_a_long_curve_is_averaged(ax):
    steps, losses = ds.plot.loss_curve(np.arange(1_000_003) - 5000.0, ax=ax).lines[0].get_data()
    assert len(steps) <= 2000
    np.testing.assert_allclose(losses, steps - 5000)
    assert ax.get_yscale() == "linear"


@pytest.mark.parametrize("losses", [[], [np.nan], [1, np.inf, np.nan], [0, 0]])
def test_curves_with_little_to_show_still_render(ax, losses):
    render(ds.plot.loss_curve(losses, ax=ax))
    assert len(ax.lines[0].get_xdata()) == len(losses)


@pytest.fixture
def task():
    random = np.random.default_rng(0)
    X = random.standard_normal((40, 3))
    return ds.Network([3, 5, 3], random_state=0), X, X.argmax(axis=1)


def test_validation_losses_stand_at_the_ends_of_epochs(ax, task):
    network, X, y = task
    options = {"optimizer": ds.SGD(0.1), "batch_size": 10, "epochs": 3, "validation": (X, y)}
    history = ds.train(network, X, y, loss=ds.softmax_cross_entropy, **options)
    ds.plot.loss_curve(history, ax=ax)
    assert labels(ax) == ["training", "validation"]
    np.testing.assert_allclose(ax.lines[-1].get_data(), [[4, 8, 12], history.validation_loss])


def test_loss_and_accuracy_leave_the_network_alone(ax, task):
    network, X, y = task
    before = network.parameters.copy()
    assert ds.plot.loss_and_accuracy(network, X, y, ax=ax) is ax
    np.testing.assert_array_equal(network.parameters, before)
    losses, accuracies = ax.lines[0].get_ydata(), ax.figure.axes[1].lines[0].get_ydata()
    logits = network(X)
    assert losses[150] == pytest.approx(-log_softmax(logits, axis=1)[range(40), y].mean(), rel=1e-5)
    assert accuracies[150] == np.mean(logits.argmax(axis=1) == y)
    assert len(set(accuracies)) <= 41 < len(set(losses))


@pytest.mark.parametrize(("width", "output"), [(1, None), (1, "sigmoid"), (2, "softmax")])
def test_loss_and_accuracy_suit_the_outputs(ax, task, width, output):
    X, y = task[1], (task[2] == 0).astype(int)
    network = ds.Network([3, width], output=output, random_state=0)
    ds.plot.loss_and_accuracy(network, X, y, ax=ax)
    logits = X @ network.weights[0] + network.biases[0]
    margins = (logits[:, -1] - (width - 1) * logits[:, 0]) * (2 * y - 1)
    assert ax.lines[0].get_ydata()[150] == pytest.approx(np.logaddexp(0, -margins).mean(), rel=1e-5)
    assert ax.figure.axes[1].lines[0].get_ydata()[150] == np.mean(margins > 0)


@pytest.mark.parametrize(
    ("draw", "words"),
    [
        (lambda ax: ds.plot.tangent(math.log, 1, step=2, ax=ax), "finite at x and x ± step"),
        (lambda ax: ds.plot.surface(lambda x: x, ax=ax), "one number"),
        (lambda ax: ds.plot.surface(lambda x: np.nan, ax=ax), "not finite anywhere"),
        (lambda ax: ds.plot.surface(bowl, xlim=(1, 1), ax=ax), "xlim"),
        (lambda ax: ds.plot.descent_path(bowl, [1, 2, 3], ax=ax), "two variables"),
        (lambda ax: ds.plot.descent_path(bowl, {}, ax=ax), "at least one"),
        (lambda ax: ds.plot.loss_curve([[1, 2], [3, 4]], ax=ax), "dict"),
        (lambda ax: ds.plot.learning_rate_search(0.1, ax=ax), "result of"),
        (lambda ax: ds.plot.log_loss(ax=[ax, ax]), "one Matplotlib Axes"),
    ],
)
def test_bad_input(ax, draw, words):
    with pytest.raises((ValueError, TypeError), match=words):
        draw(ax)


def test_descent_path_draws_plain_arrays_of_points():
    points = np.array([-3, 4]) * 0.8 ** np.arange(10)[:, None]
    for given in (points, points.tolist(), list(points), {"mine": points}, [points, points / 2]):
        ax = ds.plot.descent_path(lambda x: x @ x, given)
        np.testing.assert_array_equal(ax.lines[0].get_xydata(), points)
    blown_up = np.array([-3, 4]) * (-19.0) ** np.arange(30)[:, None]
    assert max(ds.plot.descent_path(lambda x: x @ x, blown_up).get_xlim()) < 100
    with pytest.raises(ValueError, match="two variables"):
        ds.plot.descent_path(np.sum, np.ones((4, 3)))


def test_a_fitted_curve_is_right_on_a_logarithmic_axis():
    x = np.geomspace(1e-3, 1e3, 13)
    result = ds.least_squares(lambda k: x / (0.1 + x) - x / (k + x), 1)
    ax = ds.plot.fit(result, lambda k, x: x / (k + x), x, x / (0.1 + x))
    drawn = max((line.get_xydata() for line in ax.lines), key=len)
    between = np.geomspace(1e-3, 1e3, 100)
    shown = np.interp(np.log(between), np.log(drawn[:, 0]), drawn[:, 1])
    np.testing.assert_allclose(shown, between / (0.1 + between), atol=1e-3)


def test_a_fit_is_drawn_with_the_textbook_band_and_its_residuals():
    x = np.arange(10.0)
    y = 1 + 2 * x + np.random.default_rng(0).normal(size=10)
    result = ds.least_squares(lambda p: y - p["$a"] - p["b"] * x, {"$a": 0, "b": 0})
    ax = ds.plot.fit(result, lambda p, x: p["$a"] + p["b"] * x, x, y)
    np.testing.assert_allclose(ax.child_axes[0].lines[1].get_ydata(), result.residuals)
    band = ax.collections[-1].get_paths()[0].vertices
    half = 2.306004 * result.standard_errors["$a"]  # Student's t for 8 degrees of freedom
    assert np.ptp(band[band[:, 0] == 0, 1]) == pytest.approx(2 * half)
    ax = ds.plot.profile(result, "$a")
    ax.figure.canvas.draw()
    np.testing.assert_allclose(ax.lines[0].get_ydata(), ax.lines[1].get_ydata(), atol=1e-6)
    with pytest.raises(TypeError, match="least_squares"):
        ds.plot.profile(ds.minimize(np.square, 1.0), 0)


def test_a_curve_fit_is_drawn_from_what_it_knows():
    def line(x, a, b):
        return a * np.log(x) + b

    x = np.geomspace(0.01, 100, 9)
    Y = line(x, np.arange(1, 13)[:, None], 2) + np.cos(x)
    one = ds.curve_fit(line, x, Y[0], sigma=0.5)
    ax = ds.plot.fit(one)
    grid, curve = ax.lines[-1].get_data()
    assert ax.get_xscale() == "log"
    assert curve == pytest.approx(one.predict(grid))
    assert ax.child_axes[0].lines[-1].get_ydata() == pytest.approx(one.residuals)
    assert ds.plot.fit(ds.curve_fit(line, x, Y)).get_title() == "The first 10 of 12 curves"
    both = ds.plot.fit(ds.curve_fit(lambda x, a: a * (1 + 1j * x), x, Y[0] + 1j * x))
    assert [text.get_text() for text in both.get_legend().texts] == ["fit, real", "fit, imaginary"]
