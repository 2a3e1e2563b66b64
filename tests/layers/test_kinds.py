"""What single kinds of layer promise, and what a list of them refuses."""

import pickle
import tracemalloc
from dataclasses import dataclass, replace

import numpy as np
import pytest
from reference import blobs
from scipy import signal, sparse

import downslope as ds
from downslope import layers as L
from downslope._compiled.vectors import lanes_of, load, store
from downslope.data.encoding.matrices import as_indicators
from downslope.engine.kernels.elementwise import times
from downslope.engine.operations import Operation
from downslope.engine.session import Session
from downslope.network.rows import Rows

STILL = {"loss": ds.mean_squared_error, "optimizer": ds.SGD(1e-30), "random_state": 0}


def network_of(shape, *layers, **options):
    return ds.Network.from_layers(shape, layers, random_state=0, **options)


def test_sizes_are_shorthand_for_a_list():
    listed = network_of(5, L.Dense(7), L.Activation("tanh"), L.Dense(2))
    short = ds.Network([5, 7, 2], "tanh", random_state=0)
    assert (short.layers, short.sizes, short.activation) == (listed.layers, (5, 7, 2), "tanh")
    assert (short.parameters == listed.parameters).all()


def test_the_summary_and_the_repr():
    block = L.Residual([L.LayerNorm(), L.Dense(6)])
    network = network_of((4, 6, 1), L.Conv(2, (1, 3), padding="same"), L.Dense(6), block)
    assert str(network).splitlines() == [
        "Layer                            Output     Parameters",
        "Input                            4 × 6 × 1",
        "Conv(2, (1, 3), padding='same')  4 × 6 × 2           8",
        "Dense(6)                         6                 294",
        "Residual                         6",
        "  LayerNorm()                    6                  12",
        "  Dense(6)                       6                  42",
        "Total                                              356",
    ]
    assert eval(repr(network), {"Network": ds.Network, **vars(L)}).layers == network.layers


@pytest.mark.parametrize(
    ("init", "spread"), [("he", 0.1), ("xavier", 0.05), (0.01, 0.01), (0, 0), ("auto", 0.1)]
)
def test_initialisations(init, spread):
    assert ds.Network([200, 600, 3], init=init).weights[0].std() == pytest.approx(spread, rel=0.02)
    conv = network_of((5, 5, 8), L.Conv(24, 5, init=init), L.BatchNorm(), L.Activation("relu"))
    assert conv.weights[0].std() == pytest.approx(spread, rel=0.05)


def test_a_convolution_is_scipys_correlation():
    network, image = network_of((9, 14, 1), L.Conv(1, (3, 4)), dtype=float), blobs(9, 14)[0]
    expected = signal.correlate2d(image, network.weights[0][:, :, 0, 0], "valid")
    np.testing.assert_allclose(network(image), expected.ravel(), atol=1e-13)


def test_batch_norm_keeps_running_statistics_also_far_from_zero():
    X = (1e4 + np.random.default_rng(0).normal(0, [1, 0.1], (250, 2))).astype(np.float32)
    network, mean, variance = network_of(2, L.BatchNorm(0.3)), 0, 1
    ds.train(network, X, X, batch_size=100, epochs=12, shuffle=False, **STILL)
    for batch in np.split(X.astype(float), [100, 200]) * 12:
        share = 0.3 * len(batch) / 100
        mean += share * (batch.mean(axis=0) - mean)
        variance += share * (batch.var(axis=0, ddof=1) - variance)
    np.testing.assert_allclose(network.arrays["means[0]"], mean, rtol=1e-6)
    np.testing.assert_allclose(network.arrays["variances[0]"], variance, rtol=2e-3)


def test_a_last_batch_of_one_row_leaves_batch_norm_whole():
    X, y = blobs(33)
    network = network_of(12, L.Dense(8), L.BatchNorm(), L.Activation("relu"), L.Dense(3))
    history = ds.train(network, X, y, optimizer=ds.Adam(0.03), batch_size=16, epochs=40)
    assert history.status == "finished"
    assert np.mean(network(X).argmax(axis=1) == y) > 0.9


def test_a_gradient_leaves_the_statistics_alone():
    network = network_of(12, L.BatchNorm(), L.Dense(3))
    before = network.values.copy()
    network.value_and_grad(*blobs(2000))
    assert (network.values == before).all()


@pytest.mark.parametrize("before", [[], [L.Conv(2, 1)]])
def test_augmentation_draws_each_shift_and_flip_alike(before):
    image = np.arange(60.0).reshape(5, 6, 2)
    network = network_of(
        image.shape, *before, L.Augment((1, 2), flip=True), L.Conv(2, 1), dtype=float
    )
    for weights in network.weights:
        weights[:] = np.eye(2)
    seen = []

    def watch(outputs, target):
        if len(outputs) == 600:
            seen.extend(map(tuple, outputs))
        return outputs[:, 0]

    X = np.tile(image, (600, 1, 1, 1))
    loss = ds.OwnLoss(watch, lambda outputs, target: np.eye(60)[[0] * len(outputs)])
    ds.train(network, X, np.zeros(600), batch_size=600, epochs=1, **STILL | {"loss": loss})
    framed = np.pad(image, [(1, 1), (2, 2), (0, 0)], "edge")
    moved = [framed[i : i + 5, j : j + 6] for i in range(3) for j in range(5)]
    counts = [seen.count(tuple(m[:, ::way].ravel())) for m in moved for way in (1, -1)]
    assert sum(counts) == 600
    assert min(counts) > 7
    np.testing.assert_allclose(network(image), image.ravel(), atol=1e-20)


def dropped(rate, shape, rows, dtype=np.float32):
    """Which elements are zeroed, shaped steps × rows × elements."""
    layers = L.LayerNorm(), L.Dropout(rate)
    network, seen = network_of(shape, *layers, dtype=dtype), []
    network.arrays["shifts[0]"][:] = 1

    def watch(outputs, target):
        if len(outputs) == rows:
            seen.append(outputs.copy())
        return 0 * outputs[:, 0]

    loss = ds.OwnLoss(watch, lambda outputs, target: 0 * outputs)
    X = np.zeros((2 * rows, network.n_outputs))
    ds.train(network, X, X, batch_size=rows, epochs=2, **STILL | {"loss": loss})
    outputs = np.array(seen[-4:])
    np.testing.assert_allclose(outputs[outputs != 0], 1 / (1 - rate), rtol=1e-6)
    return outputs == 0


@pytest.mark.parametrize("rate", [1e-5, 1e-4, 2e-4, 0.1, 0.5, 0.9999])
def test_dropout_keeps_to_its_rate(rate):
    zeros = dropped(rate, 20_000, 50)
    assert abs(zeros.sum() - rate * zeros.size) < 4 * np.sqrt(zeros.size * rate * (1 - rate))


@pytest.mark.parametrize(("shape", "rows"), [(16_384, 40), (3, 20_000), ((9, 7, 5), 300)])
def test_dropouts_draws_are_independent_across_units_rows_and_steps(shape, rows):
    signs = 2.0 * dropped(0.5, shape, rows).ravel() - 1
    # At every distance at once, the products of two signs must add up as coin tosses do.
    sums = signal.correlate(signs, signs, method="fft")[len(signs) :]
    assert (abs(sums) < 6 * np.sqrt(np.arange(len(sums), 0, -1))).all()


def test_dropout_draws_alike_in_either_precision():
    assert (dropped(0.3, (2, 3, 5), 50) == dropped(0.3, (2, 3, 5), 50, float)).all()


@pytest.mark.parametrize("layer", [L.Augment(1, flip=True), L.Dropout(0.4)])
def test_a_random_layers_backward_pass_follows_its_forward_pass(layer):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(20, 4, 5, 2)), rng.normal(size=(20, 3))
    start = network_of(
        (4, 5, 2), L.Conv(3, 1), L.Activation("tanh"), layer, L.Dense(3), dtype=float
    )

    def step(shift, rate):
        network = start.copy()
        network.parameters += shift
        history = ds.train(network, X, y, epochs=1, **STILL | {"optimizer": ds.SGD(rate)})
        return history.loss[0], (start.parameters - network.parameters) / rate

    direction = 1e-6 * rng.normal(size=len(start.parameters))
    rise = step(direction, 1e-3)[0] - step(-direction, 1e-3)[0]
    assert rise == pytest.approx(2 * step(0, 1e-3)[1] @ direction, rel=1e-6)


def test_mapped_bytes_are_read_in_place(tmp_path):
    pixels = np.random.default_rng(0).integers(256, size=(3000, 32, 32, 3), dtype=np.uint8)
    np.save(tmp_path / "images.npy", pixels)
    mapped, y = np.load(tmp_path / "images.npy", mmap_mode="r"), np.arange(3000) % 2
    start = network_of(
        (32, 32, 3), L.Conv(4, 4, stride=4), L.BatchNorm(), L.AveragePool(), L.Dense(2)
    )

    def trained(X):
        network = start.copy()
        ds.train(network, X, y[: len(X)], batch_size=20, epochs=1, random_state=0)
        return np.r_[network.values, network(X).ravel()]

    expected, _ = trained(pixels.astype(np.float32)), trained(mapped[:300])
    tracemalloc.start()
    found, peak = trained(mapped), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (found == expected).all()
    assert peak < 0.8 * pixels.nbytes


@Operation
def _scale(x, factor, y):
    for row in range(len(x)):
        for column in range(0, x.shape[1], lanes_of(x)):
            store(y, (row, column), times(load(x, (row, column)), factor))


@dataclass(frozen=True)
class Times(L.Layer):
    factor: float

    def forward(self, graph, node, x):
        def scaled(tensor):
            result = graph.like(tensor)
            graph.add(_scale, tensor.data, self.factor, result.data)
            return result

        return scaled(x), scaled


def test_a_new_kind_needs_nothing_else(tmp_path):
    X, y = blobs(30)
    network = network_of(12, L.Dense(5), Times(3.0), L.Dense(3))
    np.testing.assert_allclose(network.activations(X)[1], 3 * X @ network.weights[0], atol=1e-5)
    assert network.check_gradient(X, y).ok
    assert (network.copy()(X) == network(X)).all()
    with pytest.raises(ValueError, match=r"your own layer Times\(3.0\)"):
        network.save(tmp_path / "network.downslope")


@dataclass(frozen=True)
class WrongInFloat32(L.Layer):
    """Passes its input on, and in float32 multiplies the gradient by `factor`."""

    factor: float

    def forward(self, graph, node, x):
        def backward(dy):
            dx, factor = graph.like(x), self.factor if graph.dtype == np.float32 else 1.0
            graph.add(_scale, dy.data, factor, dx.data)
            return dx

        return replace(x, slope=None), backward


@pytest.mark.parametrize("inputs", [5, 200])
@pytest.mark.parametrize("factor", [1.0, 1.003, 2.0, np.nan])
def test_the_gradient_check_covers_the_precision_that_trains(factor, inputs):
    network = network_of(inputs, L.Dense(6), WrongInFloat32(factor), L.Dense(3))
    X, y = blobs(20, inputs)
    check = network.check_gradient(X, y)
    assert check.verdict == ("ok" if factor == 1 else "wrong")
    assert factor == 1 or "[0]" in check.message
    assert network.copy(float).check_gradient(X, y).ok


@pytest.mark.parametrize("first", [L.BatchNorm(), L.LayerNorm(), L.Activation("identity")])
@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1, 1e4), (100, 0)])
def test_rounding_in_float32_is_no_wrong_gradient(first, scale, offset):
    network = network_of(12, first, L.Dense(5), first, L.Activation("tanh"), L.Dense(3))
    X, y = blobs(200)
    X = scale * X + offset
    assert network.check_gradient(X, y).ok
    # At an exact fit, the whole gradient is rounding.
    assert network.check_gradient(X, network(X), loss=ds.mean_squared_error).verdict != "wrong"


def test_a_pickle_keeps_the_statistics():
    network = network_of(3, L.BatchNorm())
    network.arrays["means[0]"][:] = 5
    assert pickle.loads(pickle.dumps(network))([5, 5, 5]).tolist() == [0, 0, 0]


def nested(depth):
    layer = L.Dense(3)
    for _ in range(depth):
        layer = L.Residual([layer])
    return layer


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (
            lambda: network_of(9, L.Dense(4), L.Conv(2, 3)),
            r"layers\[1\], Conv\(2, 3\).*\(4,\).*height",
        ),
        (lambda: network_of((28, 28), L.Conv(2, 3)), "a grey image has 1 channel"),
        (lambda: network_of((4, 4, 1), L.MaxPool(2), L.Conv(2, 3)), r"layers\[1\].*larger than"),
        (lambda: network_of(9, L.Residual([L.Dense(4)])), r"layers\[0\], Residual.*\(9,\).*\(4,\)"),
        (lambda: network_of(9, L.Residual([L.MaxPool()])), r"layers\[0\]\.layers\[0\], MaxPool"),
        (lambda: network_of(9, L.PeriodicEmbedding(columns=(2, 10))), "only 9 columns"),
        (lambda: network_of((4, 4, 1), L.Augment(4)), "out of view"),
        (lambda: network_of(9), "at least one layer"),
        (lambda: network_of(9, L.BatchNorm), r"layers\[0\] must be a layer"),
        (lambda: network_of(3, nested(5000)), "nested too deeply"),
        (lambda: network_of(3, *[L.Dense(3)] * 2001), "too many layers"),
        (lambda: network_of((9000, 9000, 1), L.Conv(64, 3)), "past the limit"),
        (lambda: network_of((900, 900, 1), L.MaxPool(300, 1)), "windows would cover"),
        (lambda: L.Conv(4, (3, 3, 3)), "a pair"),
        (lambda: L.Conv(4, 3, stride=0), "stride"),
        (lambda: L.Conv(4, 3, padding="valid"), "same"),
        (lambda: L.MaxPool(2, padding=2), "less than the window"),
        (lambda: L.Dense(4, init="lecun"), "xavier"),
        (lambda: L.Dropout(1), "below 1"),
        (lambda: network_of((8, 8, 3), L.Dense(2))(np.zeros((5, 3, 8, 8))), "channels last"),
        (lambda: ds.train(network_of(12, L.Dropout(0.1)), *blobs()), "no parameters"),
        (
            lambda: ds.train(network_of(12, L.BatchNorm()), *blobs(), batch_size=1),
            "at least 2 rows",
        ),
        (
            lambda: ds.train(network_of(12, L.BatchNorm()), *blobs(), gradient="numerical"),
            "BatchNorm makes each row depend on the others",
        ),
    ],
)
def test_misfits_are_named(make, words):
    with pytest.raises((ValueError, TypeError), match=words):
        make()


@pytest.mark.parametrize("sparse_width", [0, 3])
def test_scale_multiplies_the_dense_inputs_and_has_the_right_gradient(sparse_width):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(9, 21)), rng.integers(2, size=9)
    wide = 21 + 2 * (21 - sparse_width)
    embedding = L.PeriodicEmbedding(2, 2, 0.3, (sparse_width, 21))
    layers = [embedding, L.Scale(3, sparse_width), L.Dense(2)]
    network = ds.Network.from_layers(21, layers, dtype="float64", random_state=0)
    offsets = network.structure.slots["offsets[0]"].view(network.values)
    offsets[:] = rng.normal(size=wide - sparse_width)
    if sparse_width:
        X = Rows(X[:, sparse_width:], tuple(as_indicators(X[:, :sparse_width]).indicators))
    else:
        embedded, scaled, _ = network.activations(X)
        np.testing.assert_allclose(scaled, embedded * (1 + 3 * offsets))
    assert network.check_gradient(X, y).ok


def test_ctrl_c_after_a_call_leaves_idle_sparse_inputs_in_step(monkeypatch):
    X = sparse.random_array((3000, 5000), density=0.002, rng=0, format="csr")
    y, start = np.arange(3000) % 3, ds.Network([5000, 40, 3], random_state=0)
    options = {"batch_size": 16, "epochs": 1, "threads": 1, "random_state": 0}
    whole, cut, run = start.copy(), start.copy(), Session.run
    ds.train(whole, X, y, **options)

    def interrupted(session, rows, **arguments):
        done = run(session, rows, **arguments)
        if rows > 2000:
            raise KeyboardInterrupt
        return done

    monkeypatch.setattr(Session, "run", interrupted)
    assert ds.train(cut, X, y, **options).status == "interrupted"
    np.testing.assert_array_equal(cut.parameters, whole.parameters)
