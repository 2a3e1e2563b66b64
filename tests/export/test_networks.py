"""Bare networks in ONNX Runtime, against the tests' own NumPy reference."""

from dataclasses import dataclass

import numpy as np
import pytest
from reference_layers import activations, random_network

import downslope as ds
from downslope import layers as L
from downslope.layers.activation import ACTIVATIONS


@pytest.mark.parametrize("seed", range(90))
def test_random_lists_of_layers(serve, seed):
    network, X, _ = random_network(seed, np.float32 if seed % 2 else np.float64)
    expected = activations(network, X, False)[-1]
    np.testing.assert_allclose(serve(network)(X)["prediction"], expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("name", ACTIVATIONS)
@pytest.mark.parametrize("output", [None, "softmax", "sigmoid"])
def test_activations_and_outputs(serve, name, output):
    network = ds.Network.from_layers(5, [L.Activation(name)], output=output)
    X = np.outer([1e4, 90, 9, 1, 1e-3, 0], [-1, -0.3, 0, 0.4, 1]).astype(np.float32)
    np.testing.assert_allclose(serve(network)(X)["prediction"], network(X), rtol=1e-5, atol=1e-6)


def test_derivatives_are_left_out(serve):
    operators = serve(ds.Network([4, 8, 2])).operators
    assert operators == ["MatMul", "Add", "Relu", "MatMul", "Add", "Identity"]
    assert "Sub" not in serve(ds.Network([4, 8, 2], "mish")).operators  # Its derivative has one.


@dataclass(frozen=True)
class Own(L.Dropout):
    formula: object = None

    def predict(self, x, arrays, inner):
        return self.formula(x)


@pytest.mark.parametrize(
    "formula",
    [
        lambda x: np.clip(x[:, ::-1], -1, 0.5) ** 2,
        lambda x: np.clip(x, 0, None) + np.clip(x, None, 1),
        lambda x: np.where((x > 0) & ~(x >= 1), np.tanh(x), x[..., 2:3]),
        lambda x: x[:, [3, 0, 1, 1]] - np.max(x, axis=1)[:, None],
        lambda x: np.cumsum(x, axis=1),
        lambda x: x.reshape(x.shape[0], 2, -1).transpose(0, 2, 1).reshape(-1, 4),
    ],
)
def test_a_layer_of_ones_own_needs_no_code_for_export(serve, formula):
    X = np.random.default_rng(0).normal(size=(7, 4)).astype(np.float32)
    served = serve(ds.Network.from_layers(4, [Own(0.0, formula)]))
    np.testing.assert_allclose(served(X)["prediction"], formula(X), atol=1e-6)


@pytest.mark.parametrize(
    ("formula", "cause"),
    [
        (np.sort, "numpy.sort"),
        (lambda x: x - x.mean(axis=0), "a mean over the rows"),
        (lambda x: np.cumsum(x, axis=0), "a cumsum over the rows"),
        (lambda x: x % 2, "the remainder of a float"),
        (lambda x: x / len(x), "counts them"),
        (lambda x: x[::-1], "chooses rows"),
    ],
)
def test_what_cannot_be_traced_is_named(tmp_path, formula, cause):
    with pytest.raises(TypeError, match=cause):
        ds.Network.from_layers(4, [Own(0.0, formula)]).to_onnx(tmp_path / "network.onnx")
    assert not list(tmp_path.iterdir())
